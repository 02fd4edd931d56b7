"""Nested loops over addresses."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


class Walk(NamedTuple):
    """The offsets `sum(index * strides)`, the outermost axis first."""

    extents: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(*axes: tuple[int, int]) -> "Walk":
        """From (extent, stride) pairs. A stride that is never taken counts as 0."""
        return Walk(tuple(extent for extent, _ in axes), tuple(stride * (extent > 1) for extent, stride in axes))

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    def split(self, axes: int) -> tuple["Walk", "Walk"]:
        return Walk(self.extents[:axes], self.strides[:axes]), Walk(self.extents[axes:], self.strides[axes:])

    def offsets(self) -> Numbers:
        """In the order that they are visited."""
        offsets = np.zeros(1, np.int64)
        for extent, stride in zip(self.extents, self.strides, strict=True):
            offsets = np.add.outer(offsets, stride * np.arange(extent)).ravel()
        return offsets


@lru_cache(maxsize=4096)
def ends(walk: Walk) -> tuple[int, int]:
    """The least and the greatest offset."""
    reaches = [(extent - 1) * stride for extent, stride in zip(*walk, strict=True)]
    return sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0)


def footprint(walk: Walk) -> Numbers:
    """Each offset once, in order, and counted from the least. The cost is that of the span, however many trips."""
    low, high = ends(walk)
    reached = np.zeros(high - low + 1, bool)
    reached[0] = True
    for extent, stride in zip(*walk, strict=True):
        done = 1
        while stride and done < extent:
            more = min(done, extent - done)
            reached[more * abs(stride) :] |= reached[: -more * abs(stride)]
            done += more
    return np.flatnonzero(reached)
