"""Inputs to test with. Each distribution is there because some wrong kernel passes all the others."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from cotensor_verifiers.enclosure import Array, rounded
from cotensor_world.region import Tensor

_PERIODS = (131_071, 130_987)  # primes


class Pattern(Enum):
    DENSE = auto()
    POSITIVE = auto()
    NEGATIVE = auto()
    SPARSE = auto()
    ONE_HOT = auto()
    FIRST = auto()
    LAST = auto()
    TIES = auto()


@dataclass(frozen=True)
class Distribution:
    name: str
    scale: float = 1.0
    offset: float = 0.0
    pattern: Pattern = Pattern.DENSE
    everywhere: bool = False
    """It applies to every input. Otherwise only the largest follow it, and weights stay normal."""


NORMAL = Distribution("normal")
DISTRIBUTIONS = (
    NORMAL,
    Distribution("normal × 100", 100),
    Distribution("one-hot", pattern=Pattern.ONE_HOT),
    Distribution("normal × 0.01", 0.01),
    Distribution("normal + 1000", offset=1000),
    Distribution("positive", pattern=Pattern.POSITIVE, everywhere=True),
    Distribution("1% sparse", pattern=Pattern.SPARSE),
    Distribution("normal + 30000", offset=30000),
    Distribution("exact ties", 40, pattern=Pattern.TIES, everywhere=True),
    Distribution("negative", pattern=Pattern.NEGATIVE),
    Distribution("normal − 3000", offset=-3000),
    Distribution("normal × 0.0001", 1e-4),
    Distribution("all inputs × 8", 8, everywhere=True),
    Distribution("first position only", pattern=Pattern.FIRST),
    Distribution("last position only", pattern=Pattern.LAST),
)


class Source:
    """Random arrays on any device, from a seed alone.

    Each is the sum of two tables with different prime periods, read from fresh positions: as fast as a copy, and
    with no period that a tensor could reach.
    """

    def __init__(self, xp: Any, seed: int, piece: int) -> None:
        self._xp, self.generator = xp, np.random.default_rng(seed)

        def tables(draw: Any) -> list[Array]:
            return [xp.tile(xp.asarray(draw(period)), piece // period + 2) for period in _PERIODS]

        self._normal, self._uniform = tables(self.generator.standard_normal), tables(self.generator.random)

    def _sum(self, tables: list[Array], count: int) -> Array:
        first, second = (
            table[(at := self.generator.integers(p)) : at + count] for table, p in zip(tables, _PERIODS, strict=True)
        )
        return first + second

    def normal(self, count: int) -> Array:
        return self._sum(self._normal, count) * math.sqrt(0.5)

    def uniform(self, count: int) -> Array:
        total = self._sum(self._uniform, count)
        return total - self._xp.floor(total)

    def values(self, tensor: Tensor, distribution: Distribution, span: range, row: int) -> Array:
        """The flat positions `span` of a tensor whose last axis has `row` elements, as float64 or int64."""
        xp, count = self._xp, len(span)
        mask = self._mask(distribution.pattern, span, row)
        if not tensor.dtype.is_float:
            return self._integers(tensor, distribution, count, mask)
        values = self.normal(count) * distribution.scale + distribution.offset
        if distribution.pattern in (Pattern.POSITIVE, Pattern.NEGATIVE):
            values = (xp.abs(values) + 0.05) * (1.0 if distribution.pattern is Pattern.POSITIVE else -1.0)
        elif distribution.pattern is Pattern.TIES:
            values = xp.minimum(xp.maximum(xp.rint(values * 2.0) * 0.5, -127.0), 127.0)
        if mask is not None:
            values = xp.where(mask, values, 0.0)
        return rounded(xp, self._into_range(tensor, values), tensor.dtype)

    def _mask(self, pattern: Pattern, span: range, row: int) -> Array | None:
        if pattern is Pattern.SPARSE:
            return self.uniform(len(span)) < 0.01
        if pattern not in (Pattern.ONE_HOT, Pattern.FIRST, Pattern.LAST):
            return None
        position = self._xp.arange(span.start, span.stop, dtype=self._xp.int64)
        if pattern is Pattern.ONE_HOT:  # moves along from row to row, so that enough rows try every position
            position = position - position // row + int(self.generator.integers(row))
        return position % row == (row - 1 if pattern is Pattern.LAST else 0)

    def _into_range(self, tensor: Tensor, values: Array) -> Array:
        xp, largest = self._xp, tensor.dtype.largest
        if tensor.min is None and tensor.max is None:
            return values
        low, high = (
            -largest if tensor.min is None else float(tensor.min),
            largest if tensor.max is None else float(tensor.max),
        )
        if tensor.min is None or tensor.max is None:
            inside = high - xp.abs(values) if tensor.min is None else xp.abs(values) + low
        else:  # a little past both ends, so that the ends themselves are drawn
            inside = (self.uniform(values.size) * 1.1 - 0.05) * (high - low) + low
        return xp.minimum(xp.maximum(xp.where((values < low) | (values > high), inside, values), low), high)

    def _integers(self, tensor: Tensor, distribution: Distribution, count: int, mask: Array | None) -> Array:
        xp = self._xp
        low, high = integer_range(tensor)
        if distribution.offset:  # the ends, where a narrow accumulator overflows
            rare = self.uniform(count) < 0.05
            values = xp.where(rare, high, low) if distribution.offset < 0 else xp.where(rare, low, high)
        elif distribution.scale < 1:
            values = xp.rint(self.normal(count) * 2.0).astype(xp.int64) + min(max(0, low + 2), high)
        else:
            spread = xp.floor(self.uniform(count) * float(high - low + 1) + float(low))
            values = xp.minimum(spread, math.nextafter(2.0**63, 0)).astype(xp.int64)
            if high - low > 1 << 50:  # more bits than a float64 draws
                values = values ^ (self.uniform(count) * 65536.0).astype(xp.int64)
        return xp.minimum(xp.maximum(values if mask is None else xp.where(mask, values, 0), low), high)

    def scalar(self, tensor: Tensor, distribution: Distribution) -> float | int:
        generator = self.generator
        if not tensor.dtype.is_float:
            low, high = integer_range(tensor)
            drawn = int(generator.integers(low, high, endpoint=True))
            return [drawn, low, high, min(max(drawn % 7, low), high)][generator.integers(4)]
        value = abs(generator.standard_normal()) * [1.0, 1.0, 1e-5, 8.0][generator.integers(4)]
        value *= -1 if distribution.offset < 0 or distribution.pattern is Pattern.NEGATIVE else 1
        if tensor.min is not None and tensor.max is not None:
            value = [tensor.min, tensor.max, generator.uniform(tensor.min, tensor.max)][generator.integers(3)]
        elif tensor.min is not None:
            value = value if value >= tensor.min else tensor.min + abs(value)
        elif tensor.max is not None:
            value = value if value <= tensor.max else tensor.max - abs(value)
        return float(rounded(np, np.array([float(value)]), tensor.dtype)[0])


def integer_range(tensor: Tensor) -> tuple[int, int]:
    low, high = tensor.dtype.limits
    return low if tensor.min is None else int(tensor.min), high if tensor.max is None else int(tensor.max)
