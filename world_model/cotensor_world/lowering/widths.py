"""Which integer type each index of a kernel is worked out in."""

from dataclasses import dataclass

from cotensor_world.dtypes import DType
from cotensor_world.sizes import Ranges, Size

NARROW = 1 << 30
"""Indices below this fit an int, with room for a loop to step past the end."""


@dataclass(frozen=True)
class Widths:
    ranges: Ranges
    narrow: int
    """An index that stays below this takes 32 bits. With 0, every variable has 64, and nothing needs widening."""

    def of(self, size: Size) -> DType:
        reach = sum(max(map(abs, Size((term,)).bounds(self.ranges))) for term in size.terms)
        return DType.I32 if reach < self.narrow else DType.I64

    def is_natural(self, numerator: Size) -> bool:
        """Whether it is divided without its sign, which is cheaper."""
        return numerator.bounds(self.ranges)[0] >= 0
