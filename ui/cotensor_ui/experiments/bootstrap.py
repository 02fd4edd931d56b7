"""Intervals of 95%, from drawing the spaces again, and then the seeds of each. Every arm gets the same draws."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, stdtrit

from cotensor_world.values import Value

_DRAWS, _LEVEL = 4000, 0.95


class Estimate(Value):
    value: float
    low: float | None = None
    high: float | None = None
    """Both are None if there is only one run."""


class Bootstrap:
    def __init__(self, spaces: Sequence[int]) -> None:
        """`spaces` has that of each run."""
        random, (_, owners, sizes) = (
            np.random.default_rng(0),
            np.unique(spaces, return_inverse=True, return_counts=True),
        )
        # Draws from a few are less spread than new ones would be, so the ends lie where Student's t puts them.
        units = max(len(sizes) if len(sizes) > 1 else len(spaces), 2)
        self._tail = float(ndtr((units / (units - 1)) ** 0.5 * stdtrit(units - 1, (1 - _LEVEL) / 2)))
        chosen = random.multinomial(len(sizes), np.full(len(sizes), 1 / len(sizes)), _DRAWS)
        self._counts = np.ones((1 + _DRAWS, len(spaces)))
        """How often each run counts in each draw. The first row is the runs as they are."""
        for space, size in enumerate(sizes.tolist()):
            self._counts[1:, owners == space] = random.multinomial(chosen[:, space] * size, np.full(size, 1 / size))

    def _estimate(self, draws: np.typing.NDArray[np.float64]) -> Estimate:
        if self._counts.shape[1] == 1:
            return Estimate(value=draws[0])
        low, high = np.nanquantile(draws, (self._tail, 1 - self._tail)).tolist()
        return Estimate(value=draws[0], low=low, high=high)

    def means(self, values: ArrayLike) -> list[Estimate]:
        """Of each column, where a row is a run."""
        return list(
            map(self._estimate, (self._counts @ np.asarray(values, float) / self._counts.sum(axis=1, keepdims=True)).T)
        )

    def mean(self, values: ArrayLike) -> Estimate:
        return self.means(np.reshape(values, (-1, 1)))[0]

    def ratio(self, parts: Sequence[float], wholes: Sequence[float]) -> Estimate | None:
        """None if the wholes are all zero."""
        with np.errstate(invalid="ignore"):
            return self._estimate((self._counts @ parts) / (self._counts @ wholes)) if any(wholes) else None
