"""What is recorded of a workload that was made from code."""

from typing import Literal

from cotensor_world.quantities import plural
from cotensor_world.sizes import describe_shape
from cotensor_world.values import Value


class ImportCheck(Value):
    """The owner's comparison of the imported regions with the code. It is a test, and no verifier's."""

    kind: Literal["import_check"] = "import_check"
    original: str = ""
    """The name of the function or module."""
    library: str = ""
    regions: tuple[str, ...] = ()
    """Their ids."""
    draws: int = 0
    """Sets of inputs on which the two agreed. None were tried if no size fitted in memory."""
    shapes: tuple[dict[str, int], ...] = ()
    float64: bool = True
    """Whether the code itself ran in float64. If not, its traced graph did, and it ran in its own types."""
    error: float = 0.0
    """The greatest, relative to an element's size and its tensor's."""
    tolerance: float = 0.0

    @property
    def description(self) -> str:
        if not self.draws:
            return f"not compared with {self.original}, which fits in memory at none of its sizes"
        sizes = f" at {'; '.join(map(describe_shape, self.shapes))}" if any(self.shapes) else ""
        how = "in float64" if self.float64 else "in its own types, and with its graph in float64"
        return (
            f"agrees with {self.original} ({self.library}) {how}, on {plural(self.draws, 'draw')}{sizes}: "
            f"error {self.error:.1e}, tolerance {self.tolerance:.0e}"
        )
