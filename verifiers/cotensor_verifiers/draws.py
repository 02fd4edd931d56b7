"""Draws inputs, a piece at a time, on whichever device the verifier works."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cotensor_verifiers.distributions import Distribution, Pattern, products_in
from cotensor_verifiers.enclosure import Array, rounded
from cotensor_world.indices import Ends, declared, valid_ranges, within
from cotensor_world.region import Op, Region, Tensor, ordered
from cotensor_world.sizes import Shape

_PERIODS = (131_071, 130_987)  # primes
_FEW_TERMS = 4
_OCTAVES, _ROW_OCTAVES = 36, 8
"""On each side of 1. The first reaches past the 32-bit integers, and its cube is still finite."""
_UNMASKED = (
    Pattern.DENSE,
    Pattern.POSITIVE,
    Pattern.NEGATIVE,
    Pattern.TIES,
    Pattern.LANDMARKS,
    Pattern.MAGNITUDES,
    Pattern.HUGE,
    Pattern.UNEVEN_ROWS,
)


def _weights(region: Region, shape: Shape) -> Iterator[tuple[str, int]]:
    """Of each product, the largest input in its last operand that no product makes, and its depth."""
    for node in region.nodes:
        if node.terms.terms and (plain := [operand for operand in node.args if not products_in(operand)]):
            inputs = [part for part in ordered(plain[-1:], lambda part: part.args) if part.name]
            if inputs:
                yield max(inputs, key=lambda part: part.elements.at(shape)).name, node.terms.at(shape)


@dataclass(frozen=True)
class Landmarks:
    """Where a region's behaviour is likely to change: at its own constants, and for an index, within its extents."""

    reals: tuple[float, ...] = (0.0,)
    integers: tuple[int, ...] = (0,)
    extents: tuple[int, ...] = (1,)
    depths: Mapping[str, int] = field(default_factory=dict)
    """For the inputs that are a product's weights."""
    valid: Mapping[str, Ends] = field(default_factory=dict)
    """For the inputs that a take's indices are made from: the values that keep those in range."""
    usual: Mapping[str, Ends] = field(default_factory=dict)
    """Those that also need no wrapping or clipping."""

    @staticmethod
    def of(region: Region, shape: Shape) -> "Landmarks":
        constants = {0, *(node.value for node in region.nodes if node.op is Op.CONSTANT and abs(node.value) < 2**62)}
        extents = {1, *(extent for node in region.nodes for extent in node.extents(shape))}
        return Landmarks(
            tuple(sorted({float(value) * factor for value in constants for factor in (1, -1, 0.97, 1.03, 3, -3)})),
            tuple(sorted({int(value) + step for value in constants | extents for step in (-1, 0, 1)})),
            tuple(sorted(extents)),
            dict(_weights(region, shape)),
            valid_ranges(region.signature, region.takes, shape),
            valid_ranges(region.signature, region.takes, shape, usual=True),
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

    def _among(self, values: Sequence[float], count: int) -> Array:
        return self._xp.asarray(np.array(values))[(self.uniform(count) * len(values)).astype(self._xp.int64)]

    def values(
        self, tensor: Tensor, extents: Sequence[int], distribution: Distribution, landmarks: Landmarks, span: range
    ) -> Array:
        """The flat positions `span` of a tensor, as float64 or int64."""
        xp, count, pattern = self._xp, len(span), distribution.pattern
        if tensor.name in landmarks.valid and not tensor.dtype.is_float:
            return self._indices(tensor.name, distribution, landmarks, span, math.prod(extents))
        tensor = within(tensor, landmarks.valid)
        mask, scale = self._mask(distribution, span, extents), distribution.scale
        if distribution.weights and (depth := landmarks.depths.get(tensor.name)):
            mask, scale = self.uniform(count) < _FEW_TERMS / depth, distribution.weights
        if not tensor.dtype.is_float:
            low, high = map(int, declared(tensor))
            values = self._integers(low, high, distribution, landmarks, count)
            if mask is not None:
                values = xp.where(mask, values, high if pattern is Pattern.CONSTANT_LINES else 0)
            return xp.minimum(xp.maximum(values, low), high)
        values = self.normal(count) * scale + distribution.offset
        octaves = min(_OCTAVES, math.log2(tensor.dtype.largest) - 3)
        if pattern in (Pattern.POSITIVE, Pattern.NEGATIVE, Pattern.WINDOW):
            values = (xp.abs(values) + (0.5 if pattern is Pattern.WINDOW else 0.05)) * (
                -1.0 if pattern is Pattern.NEGATIVE else 1.0
            )
        elif pattern is Pattern.TIES:
            values = xp.minimum(xp.maximum(xp.rint(values * 2.0) * 0.5, -127.0), 127.0)
        elif pattern is Pattern.LANDMARKS:
            values = xp.minimum(
                xp.maximum(self._among(landmarks.reals, count), -tensor.dtype.largest), tensor.dtype.largest
            )
        elif pattern is Pattern.MAGNITUDES:
            values = values * xp.exp((self.uniform(count) * 2.0 - 1.0) * (octaves * math.log(2)))
        elif pattern is Pattern.HUGE:
            values = (self.uniform(count) + 6.0) * (distribution.offset * 2.0**octaves)
        elif pattern is Pattern.UNEVEN_ROWS:
            rows = xp.arange(span.start, span.stop, dtype=xp.int64) // extents[-1]
            octave = (rows * 7 % (2 * _ROW_OCTAVES + 1)).astype(xp.float64)
            values = values * xp.exp((_ROW_OCTAVES - octave) * math.log(2))
        if mask is not None:
            values = xp.where(mask, values, 0.7 if pattern is Pattern.CONSTANT_LINES else 0.0)
        return rounded(xp, self._into_range(tensor, values, distribution.ordinary), tensor.dtype)

    def _mask(self, distribution: Distribution, span: range, extents: Sequence[int]) -> Array | None:
        """Where the values are random. Elsewhere they are all the same."""
        pattern, row = distribution.pattern, extents[-1]
        if pattern is Pattern.SPARSE:
            return self.uniform(len(span)) < 0.01
        if pattern in _UNMASKED:
            return None
        position = self._xp.arange(span.start, span.stop, dtype=self._xp.int64)
        if pattern is Pattern.WINDOW:
            first, last = (round(share * math.prod(extents)) for share in distribution.window)
            return (position >= first) & (position < last)
        if pattern in (Pattern.ZERO_ROWS, Pattern.CONSTANT_LINES):
            odd_rows = position // row % 2 == 1
            return odd_rows if pattern is Pattern.ZERO_ROWS else odd_rows & (position % row % 2 == 1)
        if pattern is Pattern.ONE_HOT:  # moves along from row to row, so that enough rows try every position
            position = position - position // row + int(self.generator.integers(row))
        return position % row == (row - 1 if pattern is Pattern.LAST else 0)

    def _into_range(self, tensor: Tensor, values: Array, ordinary: bool) -> Array:
        xp, largest = self._xp, tensor.dtype.largest
        if tensor.min is None and tensor.max is None:
            return values
        low = -largest if tensor.min is None else float(tensor.min)
        high = largest if tensor.max is None else float(tensor.max)
        if tensor.min is None or tensor.max is None:
            inside = high - xp.abs(values) if tensor.min is None else xp.abs(values) + low
        else:
            # An end is often a pole, as for the log of a probability. A stress reaches past both, and so draws them.
            margin = min(0.01 * (high - low), 0.01)
            low, high, beyond = (low + margin, high - margin, 0.0) if ordinary else (low, high, 0.05)
            inside = (self.uniform(values.size) * (1 + 2 * beyond) - beyond) * (high - low) + low
        return xp.minimum(xp.maximum(xp.where((values < low) | (values > high), inside, values), low), high)

    def _integers(self, low: int, high: int, distribution: Distribution, landmarks: Landmarks, count: int) -> Array:
        xp = self._xp
        if distribution.offset:  # the ends, where a narrow accumulator overflows
            rare = self.uniform(count) < 0.05
            return xp.where(rare, high, low) if distribution.offset < 0 else xp.where(rare, low, high)
        if distribution.scale < 1:
            return xp.rint(self.normal(count) * 2.0).astype(xp.int64) + min(max(0, low + 2), high)
        if distribution.pattern is Pattern.LANDMARKS:
            return self._among([value for value in landmarks.integers if low <= value <= high] + [low, high], count)
        spread = xp.floor(self.uniform(count) * float(high - low + 1) + float(low))
        values = xp.minimum(spread, math.nextafter(2.0**63, 0)).astype(xp.int64)
        if high - low > 1 << 50:  # more bits than a float64 draws
            values = values ^ (self.uniform(count) * 65536.0).astype(xp.int64)
        if distribution.scale > 1:
            return values
        # Half could be positions or lengths, which a draw over all of the range would seldom hit.
        positions = (self.uniform(count) * self._among([n + 1.0 for n in landmarks.extents], count)).astype(xp.int64)
        return xp.where((self.uniform(count) < 0.5) & (positions >= low) & (positions <= high), positions, values)

    def _indices(self, name: str, distribution: Distribution, landmarks: Landmarks, span: range, total: int) -> Array:
        """Most are spread over the usual range. A tensor starts and ends with the ends of that, and has a repeat."""
        xp, count = self._xp, len(span)
        low, high = map(int, landmarks.valid[name])
        first, last = (min(max(int(end), low), high) for end in landmarks.usual[name])
        marks = [value for value in landmarks.integers if low <= value <= high] + [low, high, first, last] * 2
        kind, spread = self.uniform(count), Distribution("spread", scale=2)
        values = xp.where(kind < 0.15, self._among(marks, count), self._integers(low, high, spread, landmarks, count))
        values = xp.where(kind < 0.3, values, self._integers(first, last, spread, landmarks, count))
        if total > 4 and count > 2:
            ends = (first, last) if distribution.ordinary else (high, low)
            values[2:3] = values[1:2]
            if span.start == 0:
                values[:1] = ends[0]
            if span.stop == total:
                values[-1:] = ends[1]
        return xp.minimum(xp.maximum(values, low), high)

    def scalar(self, tensor: Tensor, distribution: Distribution, landmarks: Landmarks) -> float | int:
        generator, tensor = self.generator, within(tensor, landmarks.valid)
        if not tensor.dtype.is_float:
            return int(self.values(tensor, (1,), distribution, landmarks, range(1))[0])
        value = abs(generator.standard_normal()) * [1.0, 1.0, 1e-5, 8.0][generator.integers(4)]
        value *= -1 if distribution.offset < 0 or distribution.pattern is Pattern.NEGATIVE else 1
        if tensor.min is not None and tensor.max is not None:
            value = [tensor.min, tensor.max, generator.uniform(tensor.min, tensor.max)][generator.integers(3)]
        elif tensor.min is not None:
            value = value if value >= tensor.min else tensor.min + abs(value)
        elif tensor.max is not None:
            value = value if value <= tensor.max else tensor.max - abs(value)
        return float(rounded(np, np.array([float(value)]), tensor.dtype)[0])
