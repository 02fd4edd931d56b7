"""What is recorded of a workload that was made from code."""

from typing import Literal

from cotensor_world.values import Value


class ImportCheck(Value):
    """The owner's comparison of the imported regions with the code. It is a test, and no verifier's."""

    kind: Literal["import_check"] = "import_check"
