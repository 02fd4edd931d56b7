"""Which design serves where."""

from typing import Literal

from cotensor_world.values import Value


class Deployment(Value):
    kind: Literal["deployment"] = "deployment"
