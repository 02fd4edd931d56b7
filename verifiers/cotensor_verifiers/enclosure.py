"""Interval arithmetic in float64: for each element, every value that an honest f32 kernel could give.

Each operation takes its operands' intervals to the exact range of the result, then allows for its own rounding: two
units of roundoff for add, subtract and multiply, eight for division and functions, and 2^-126 for underflow. A sum
of n terms is allowed min(n, 16 sqrt(n)) units on the sum of their sizes. Integers are exact, in int64.

Everything here works on NumPy or CuPy arrays alike.
"""

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from cotensor_world.dtypes import DType, Factor
from cotensor_world.region import COMPARISONS, VIEWS, Node, Op

Array = Any
ROUNDOFF, UNDERFLOW = 2.0**-24, 2.0**-126
_LARGEST, _HUGE, _INF = DType.F32.largest, 1e300, math.inf
_PRECISION = {DType.F8E4M3: (4, -6), DType.F16: (11, -14), DType.BF16: (8, -126), DType.F32: (24, -126)}
FACTOR_ROUNDOFF = {Factor.BF16: 2.0**-8, Factor.F16: 2.0**-11, Factor.TF32: 2.0**-11}
_FACTOR_UNDERFLOW = {Factor.F16: 2.0**-25}


@dataclass(frozen=True)
class Interval:
    """Both ends are NaN where the value must be NaN. They are one object where no rounding has happened yet."""

    low: Array
    high: Array
    wild: Array | None = None
    """Where anything could come out, NaN included: infinity less infinity after an overflow, say."""
    given: bool = False
    """These are the caller's own values, so even the sign of a zero is known."""

    @property
    def ends(self) -> tuple[Array, ...]:
        return (self.low,) if self.low is self.high else (self.low, self.high)

    def map(self, function: Callable[[Array], Array]) -> "Interval":
        """For a function that only moves elements about."""
        ends = [function(end) for end in self.ends]
        return Interval(ends[0], ends[-1], None if self.wild is None else function(self.wild), self.given)


def rounded(xp: Any, values: Array, dtype: DType) -> Array:
    """The nearest value of a floating type, ties to even, still as float64. A type with no infinity saturates."""
    digits, least_exponent = _PRECISION[dtype]
    if not dtype.has_infinity:
        values = xp.asarray(xp.minimum(xp.maximum(values, -dtype.largest), dtype.largest))
    binade = (values.view(xp.int64) & 0x7FF0000000000000).view(xp.float64)
    # Adding a number whose last place is the type's last place makes float64 do the rounding.
    shifter = xp.minimum(xp.maximum(binade, 2.0**least_exponent), 2.0**200) * (1.5 * 2.0 ** (53 - digits))
    result = values + shifter - shifter
    if dtype.has_infinity and not float(binade.max()) < dtype.largest / 2:
        result = xp.where(xp.abs(result) > dtype.largest, result * _INF, result)
    return result


def somewhere(mask: Array) -> bool:
    """`any`, by way of `max`, for which CuPy has a kernel ready and need not compile one."""
    return bool(mask.view("uint8").max())


def either(masks: Sequence[Array | None]) -> Array | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(lambda a, b: a | b, present) if present else None


@lru_cache(maxsize=4096)
def never_negative(node: Node) -> bool:
    if node.op is Op.CONSTANT or not node.dtype.is_float:
        return (node.value if node.dtype.is_float else node.limits[0]) >= 0
    if node.op in (Op.ABS, Op.EXP, Op.SQRT, Op.SIGMOID) or (node.op is Op.MUL and node.args[0] is node.args[1]):
        return True
    keeps_sign = node.op in VIEWS | {Op.TAKE, Op.CAST, Op.ADD, Op.MUL, Op.DIV, Op.SUM, Op.MAX, Op.MIN, Op.MINIMUM}
    signs = map(never_negative, node.sources)
    return any(signs) if node.op is Op.MAXIMUM else keeps_sign and all(signs)


class Arithmetic:
    def __init__(self, xp: Any, *, exact: bool = False) -> None:
        """With `exact`, nothing is allowed for rounding, and the intervals are plain float64 values."""
        self.xp, self.exact = xp, exact
        self.unit = 0.0 if exact else ROUNDOFF

    def size(self, low: Array, high: Array) -> Array:
        return self.xp.abs(low) if low is high else self.xp.maximum(-low, high)

    def settle(self, low: Array, high: Array, roundings: int, wild: Array | None = None) -> Interval:
        """Widens the exact range of a result by its own rounding, and by overflow."""
        xp, relative = self.xp, roundings * self.unit
        size = self.size(low, high)
        if wild is None and float(size.max()) < _LARGEST / 2:
            if not relative:
                return Interval(low, high)
            slack = size * relative + UNDERFLOW
            return Interval(low - slack, high + slack)
        if relative:
            low = low - (xp.minimum(xp.abs(low), _HUGE) * relative + UNDERFLOW)
            high = high + (xp.minimum(xp.abs(high), _HUGE) * relative + UNDERFLOW)
        if not self.exact:
            low, high = xp.where(low < -_LARGEST, -_INF, low), xp.where(high > _LARGEST, _INF, high)
        unknown = either([wild, xp.isnan(low) != xp.isnan(high), (low == -_INF) & (high == _INF)])
        if unknown is None or not somewhere(unknown):
            return Interval(low, high)
        return Interval(xp.where(unknown, -_INF, low), xp.where(unknown, _INF, high), unknown)

    def constant(self, value: float, dtype: DType, rank: int) -> Interval:
        xp, shape = self.xp, (1,) * rank
        if not dtype.is_float:
            whole = xp.asarray(np.full(shape, value, np.int64))
            return Interval(whole, whole)
        held = value if self.exact else float(np.float32(value))
        ends = [xp.asarray(np.full(shape, end)) for end in sorted({value, held})]
        return Interval(ends[0], ends[-1])

    def cast(self, value: Interval, source: Node, dtype: DType) -> Interval:
        xp = self.xp
        if dtype is DType.BOOL:
            zero = self.constant(0, source.dtype, value.low.ndim)
            equal = self._compare(Op.EQ, value, zero)
            return Interval(1 - equal.high, 1 - equal.low)
        if dtype.is_float:
            if not source.dtype.is_float:
                value = value.map(lambda end: end.astype(xp.float64))
                value = self.settle(value.low, value.high, 2 if max(map(abs, source.limits)) > 1 << 24 else 0)
                if dtype is DType.F32:
                    return replace(value, given=False)
            ends = [rounded(xp, end, dtype) for end in value.ends]
            if value.wild is not None and not dtype.has_infinity:  # a product knows a wild operand by its infinite ends
                ends = [xp.where(value.wild, -_INF, ends[0]), xp.where(value.wild, _INF, ends[-1])]
            return Interval(ends[0], ends[-1], value.wild)
        least, most = dtype.limits
        ends = []
        for end in value.ends:
            if source.dtype.is_float:
                whole = xp.rint(xp.where(xp.isnan(end), 0.0, end))
                inside = xp.minimum(xp.maximum(whole, float(least)), math.nextafter(most + 1, 0)).astype(xp.int64)
                ends.append(xp.where(whole >= float(most + 1), most, inside))
            else:
                ends.append(xp.minimum(xp.maximum(end, least), most))
        return Interval(ends[0], ends[-1])

    def as_factor(self, value: Interval, factor: Factor, relative: bool = True) -> Interval:
        """With room for one rounding to `factor`. Without `relative`, only for its underflow and overflow."""
        size = self.size(value.low, value.high)
        slack = size * (FACTOR_ROUNDOFF[factor] * relative) + _FACTOR_UNDERFLOW.get(factor, UNDERFLOW)
        if not float(size.max()) < factor.dtype.largest / 2:
            slack = self.xp.where(size * (1 + FACTOR_ROUNDOFF[factor]) > factor.dtype.largest, _INF, slack)
        return Interval(value.low - slack, value.high + slack)

    def apply(self, node: Node, operands: Sequence[Interval]) -> Interval:
        op, first = node.op, operands[0]
        if op is Op.CAST:
            return self.cast(first, node.args[0], node.dtype)
        if op in COMPARISONS:
            return self._compare(op, *operands)
        if op is Op.WHERE:
            return self._select(node, *operands)
        if not node.dtype.is_float:
            return Interval(*self._integer(node, operands))
        if op in (Op.SQRT, Op.RSQRT, Op.LOG) and never_negative(node.args[0]):  # rounding does not change a sign
            operands = [Interval(self.xp.maximum(first.low, 0.0), first.high, first.wild)]
        low, high, roundings, doubt = self._real(op, operands)
        return self.settle(low, high, roundings, either([doubt, *(operand.wild for operand in operands)]))

    def _hull(self, corners: Sequence[Array]) -> tuple[Array, Array]:
        """The low end ignores a NaN and the high end keeps it, so `settle` sees when only some corners are NaN."""
        return reduce(self.xp.fmin, corners), reduce(self.xp.maximum, corners)

    def _corners(self, function: Callable[[Array, Array], Array], a: Interval, b: Interval) -> tuple[Array, Array]:
        return self._hull([function(x, y) for x in a.ends for y in b.ends])

    def _shared(self, op: Op, operands: Sequence[Interval]) -> tuple[Array, Array]:
        """The exact range of the operations that integers and reals have in common."""
        xp, a, b = self.xp, operands[0], operands[-1]
        points = a.low is a.high and b.low is b.high
        if op is Op.ABS or (op is Op.MUL and a is b):
            high = self.size(a.low, a.high)
            low = high if points else xp.maximum(xp.maximum(a.low, -a.high), 0)
            if op is Op.ABS:
                return low, high
            square = high * high
            return square if points else low * low, square
        if op is Op.MUL:
            return self._corners(xp.multiply, a, b)
        if op is Op.NEG:
            return (low := -a.high), low if points else -a.low
        if op is Op.SUB:
            return (low := a.low - b.high), low if points else a.high - b.low
        function = {Op.ADD: xp.add, Op.MAXIMUM: xp.maximum, Op.MINIMUM: xp.minimum}[op]
        return (low := function(a.low, b.low)), low if points else function(a.high, b.high)

    def _integer(self, node: Node, operands: Sequence[Interval]) -> tuple[Array, Array]:
        xp, op, a, b = self.xp, node.op, operands[0], operands[-1]
        if op is Op.NOT:
            return (1 - a.high, 1 - a.low) if node.dtype is DType.BOOL else (~a.high, ~a.low)
        if op is Op.SHIFT:
            return self._corners(xp.right_shift, a, b)
        if op in (Op.AND, Op.OR):
            function = xp.bitwise_and if op is Op.AND else xp.bitwise_or
            low, high = function(a.low, b.low), function(a.high, b.high)
            unsure = False if node.dtype is DType.BOOL else (a.low != a.high) | (b.low != b.high)
        elif op is Op.FLOORDIV:
            low, high = self._corners(lambda x, y: xp.where(y == 0, 0, x // xp.where(y == 0, 1, y)), a, b)
            unsure = (b.low != b.high) & (b.low <= 0) & (b.high >= 0)
        else:
            return self._shared(op, operands)
        return (
            (low, high)
            if unsure is False
            else (xp.where(unsure, node.limits[0], low), xp.where(unsure, node.limits[1], high))
        )

    def _real(self, op: Op, operands: Sequence[Interval]) -> tuple[Array, Array, int, Array | None]:
        """The exact range, the roundings allowed, and where the range cannot be trusted."""
        xp, a, b = self.xp, operands[0], operands[-1]
        if op in (Op.DIV, Op.FLOORDIV):
            low, high = self._corners(xp.divide, a, b)
            pole = None if b.given or self.exact else self._where_any((b.low <= 0) & (b.high >= 0))
            if op is Op.DIV:
                return low, high, 8, pole
            quotient = self.settle(low, high, 8, pole)
            return xp.floor(quotient.low), xp.floor(quotient.high), 0, quotient.wild
        if op is Op.POW:
            return self._power(a, b)
        if op in (Op.SIN, Op.COS):
            centre, radius = getattr(xp, op)(a.low / 2 + a.high / 2), (a.high - a.low) / 2
            doubt = self._where_any((a.low < a.high) & xp.isinf(radius))
            return xp.maximum(centre - radius, -1.0), xp.minimum(centre + radius, 1.0), 8, doubt
        if op is Op.EXP:
            # The allowance on the argument is for computing exp(x) as exp2(x * log2(e)).
            slack = xp.minimum(self.size(a.low, a.high), 1e3) * (2 * self.unit)
            return xp.exp(a.low - slack), xp.exp(a.high + slack), 8, None
        if function := self._monotonic(op):
            ends = [function(end) for end in a.ends][:: -1 if op is Op.RSQRT else 1]
            # The root of a zero is infinite, with the zero's sign.
            pole = self._where_any((a.low <= 0) & (a.high >= 0)) if op is Op.RSQRT and not a.given else None
            return ends[0], ends[-1], 0 if op is Op.ROUND else 8, pole
        return *self._shared(op, operands), 2 if op in (Op.ADD, Op.SUB, Op.MUL) else 0, None

    def _monotonic(self, op: Op) -> Callable[[Array], Array] | None:
        xp = self.xp
        if op is Op.ERF:
            return importlib.import_module("scipy.special" if xp is np else "cupyx.scipy.special").erf  # type: ignore[no-any-return]
        functions: dict[Op, Callable[[Array], Array]] = {
            Op.LOG: xp.log,
            Op.SQRT: xp.sqrt,
            Op.TANH: xp.tanh,
            Op.ROUND: xp.rint,
            Op.RSQRT: lambda x: 1.0 / xp.sqrt(x),
            Op.SIGMOID: lambda x: 1.0 / (xp.exp(-x) + 1.0),
        }
        return functions.get(op)

    def _where_any(self, mask: Array) -> Array | None:
        return mask if somewhere(mask) else None

    def _power(self, a: Interval, b: Interval) -> tuple[Array, Array, int, Array | None]:
        xp = self.xp
        nearest_zero = xp.minimum(xp.maximum(a.low, 0.0), a.high)
        low, high = self._hull([xp.power(x, y) for x in (*a.ends, nearest_zero) for y in b.ends])
        pole = (a.low <= 0) & (a.high >= 0) & (b.low <= 0) & (b.high != 0)
        return low, high, 8, self._where_any(pole | ((a.low < 0) & (b.low < b.high)))

    def _compare(self, op: Op, a: Interval, b: Interval) -> Interval:
        if op is Op.EQ:
            surely, possibly = (a.low == b.high) & (a.high == b.low), (a.low <= b.high) & (b.low <= a.high)
        else:
            holds = self.xp.less if op is Op.LT else self.xp.less_equal
            surely, possibly = holds(a.high, b.low), holds(a.low, b.high)
        if (wild := either([a.wild, b.wild])) is not None:
            surely = surely & ~wild
        return Interval(surely.astype(self.xp.int64), possibly.astype(self.xp.int64))

    def _select(self, node: Node, condition: Interval, a: Interval, b: Interval) -> Interval:
        xp = self.xp
        can_be_a, must_be_a = condition.high != 0, condition.low != 0
        first = [xp.where(can_be_a, x, y) for x, y in ((a.low, b.low), (a.high, b.high))]
        second = [xp.where(must_be_a, x, y) for x, y in ((a.low, b.low), (a.high, b.high))]
        low, high = xp.fmin(first[0], second[0]), xp.maximum(first[1], second[1])
        if not node.dtype.is_float:
            return Interval(low, high)
        wild = either([None if a.wild is None else a.wild & can_be_a, None if b.wild is None else b.wild & ~must_be_a])
        return self.settle(low, high, 0, wild)

    def one_of(self, node: Node, a: Interval, b: Interval, unknown: Array) -> Interval:
        """Either of two values, and where `unknown` any at all."""
        xp = self.xp
        low, high = xp.fmin(a.low, b.low), xp.maximum(a.high, b.high)
        if node.dtype.is_float:
            return self.settle(low, high, 0, either([a.wild, b.wild, xp.broadcast_to(unknown, low.shape)]))
        return Interval(xp.where(unknown, node.limits[0], low), xp.where(unknown, node.limits[1], high))

    def summed(self, low: Array, high: Array, sizes: Array, terms: int, wild: Array | None) -> Interval:
        """From the sums of the terms' ends and of their sizes."""
        xp = self.xp
        if self.exact:
            return self.settle(low, high, 0, wild)
        # Terms of both signs that are large enough can overflow in one order of adding and not in another.
        risky = (sizes > _LARGEST) & (xp.minimum(xp.abs(low), xp.abs(high)) < 0.99 * sizes)
        slack = xp.minimum(sizes, _HUGE) * (min(terms, 16 * math.sqrt(terms)) * self.unit) + UNDERFLOW
        return self.settle(low - slack, high + slack, 0, either([wild, self._where_any(risky)]))
