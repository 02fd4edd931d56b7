"""Student's intervals of 95%. Runs that share a space, or a seed, are not independent, so they count as one unit."""

import math
from collections.abc import Sequence
from enum import StrEnum, auto

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from cotensor_world.values import Value

Range = tuple[float, float]
SHARE, AMOUNT, DIFFERENCE = (0.0, 1.0), (0.0, math.inf), (-1.0, 1.0)
_LEVEL, _LEAST_SPACES = 0.95, 5


class Estimate(Value):
    value: float
    low: float | None = None
    high: float | None = None
    """Both are None if there is only one unit."""


class Units(StrEnum):
    SPACES = auto()
    SEEDS = auto()
    """A few spaces say next to nothing of others, so the intervals are then for those alone."""


class Sample:
    def __init__(self, cells: Sequence[tuple[int, int]]) -> None:
        """`cells` has the space and the seed of each run."""
        spaces, seeds = [space for space, _ in cells], [seed for _, seed in cells]
        many = len(set(spaces)) >= (_LEAST_SPACES if len(set(seeds)) > 1 else 2)
        self.units = Units.SPACES if many else Units.SEEDS
        self._owners = np.unique(spaces if many else seeds, return_inverse=True)[1]

    def ratio(self, parts: ArrayLike, wholes: ArrayLike, within: Range = SHARE) -> Estimate | None:
        """Of their sums over the runs. None if the wholes are all zero."""
        above, below = (np.bincount(self._owners, np.asarray(some, float)) for some in (parts, wholes))
        if not (units := np.count_nonzero(below)):
            return None
        value = above.sum() / below.sum()
        if units == 1:
            return Estimate(value=value)
        error = math.sqrt(np.square(above - value * below).sum() * units / (units - 1)) / below.sum()
        margin = error * stdtrit(units - 1, (1 + _LEVEL) / 2)
        return Estimate(value=value, low=max(value - margin, within[0]), high=min(value + margin, within[1]))

    def mean(self, values: ArrayLike, within: Range = SHARE) -> Estimate:
        found = self.ratio(values, np.ones(len(self._owners)), within)
        assert found
        return found
