"""All that a reviewer needs to decide on one design."""

from cotensor_world.review import Binding
from cotensor_world.values import Value


class Dossier(Value):
    binding: Binding
