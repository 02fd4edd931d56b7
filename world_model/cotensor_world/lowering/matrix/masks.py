"""Takes a scale and a mask off attention's scores. The scale then costs nothing, and masked keys are never read."""

import math
import operator
from collections.abc import Callable

from cotensor_world.lowering.matrix.planes import stride
from cotensor_world.lowering.matrix.stage import Scores
from cotensor_world.lowering.scalars import DEPTH, ROW, Scalar
from cotensor_world.region import Op, ordered
from cotensor_world.sizes import ONE, ZERO, Ranges, Size

_ARITHMETIC: dict[Op, Callable[..., Size]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.NEG: operator.neg,
}
_KEEP_POSITIVE = frozenset({Op.CAST, Op.SQRT, Op.RSQRT, Op.MUL, Op.DIV})
_MODEST = 2.0**16
_MOST_PARTS = 32
"""Of a condition or a scale that is looked into."""


def scores_of(value: Scalar, ranges: Ranges) -> Scores:
    factors: list[Scalar] = []
    divisors: list[Scalar] = []
    masks = filter(None, map(_masked, ordered([value], lambda part: _carriers(part, ranges))))
    gaps = dict.fromkeys(gap for found, _ in masks for gap in found if gap is not None)
    while True:
        if (masked := _masked(value)) and None not in masked[0]:
            value = masked[1]
        elif scaled := _scaled(value, ranges):
            (factors if value.op is Op.MUL else divisors).append(scaled[0])
            value = scaled[1]
        else:
            break
    lows = tuple(-gap.substitute(DEPTH, ZERO) for gap in gaps if stride(gap, DEPTH) == ONE)
    highs = tuple(gap.substitute(DEPTH, ZERO) + 1 for gap in gaps if stride(gap, DEPTH) == -ONE)
    return Scores(value, tuple(factors), tuple(divisors), lows, highs)


def _carriers(value: Scalar, ranges: Ranges) -> tuple[Scalar, ...]:
    """The operands that make it -inf by being so."""
    if found := (value.op is Op.WHERE and _masked(value)) or _scaled(value, ranges):
        return (found[1],)
    keeps = value.dtype.has_infinity and value.op in (Op.ADD, Op.SUB, Op.CAST)
    return value.args[: 1 + (value.op is Op.ADD)] if keeps else ()


def _scaled(value: Scalar, ranges: Ranges) -> tuple[Scalar, Scalar] | None:
    """The scale, and the score."""
    pairs = {Op.MUL: (value.args[::-1], value.args), Op.DIV: (value.args[::-1],)}.get(value.op, ())
    return next(((scale, score) for scale, score in pairs if _is_scale(scale, ranges)), None)


def _is_small(scalar: Scalar) -> bool:
    sizes: dict[Scalar, int] = {}
    for part in ordered([scalar], lambda part: part.args):
        sizes[part] = 1 + sum(sizes[arg] for arg in part.args)
    return sizes[scalar] <= _MOST_PARTS


def _uncast(scalar: Scalar) -> Scalar:
    """Beneath the casts that keep a zero or an infinity."""
    while scalar.op is Op.CAST and scalar.dtype.has_infinity:
        (scalar,) = scalar.args
    return scalar


def _is(scalar: Scalar, value: float) -> bool:
    return (inner := _uncast(scalar)).op is Op.CONSTANT and inner.value == value


def _masked(value: Scalar) -> tuple[list[Size | None], Scalar] | None:
    """The gaps of the keys that it keeps, and the score."""
    if value.op is Op.WHERE:
        condition, first, second = value.args
        for keeps, kept, dropped in ((True, first, second), (False, second, first)):
            if _is(dropped, -math.inf):
                return _gaps(condition, keeps) if _is_small(condition) else [None], kept
    if value.op is Op.ADD:
        for score, bias in (value.args, value.args[::-1]):
            if _uncast(bias).op is Op.WHERE and (found := _masked(_uncast(bias))) and _is(found[1], 0):
                return found[0], score
    return None


def _is_scale(scalar: Scalar, ranges: Ranges) -> bool:
    def positive(part: Scalar) -> bool:
        if part.op in (Op.CONSTANT, Op.SIZE):
            least, most = part.size.bounds(ranges) if part.op is Op.SIZE else (part.value, part.value)
            return least >= 1 / _MODEST and most <= _MODEST
        return part.op in _KEEP_POSITIVE and part.dtype.has_infinity and all(map(positive, part.args))

    return not scalar.loops and _is_small(scalar) and positive(scalar)


def _gaps(condition: Scalar, holds: bool) -> list[Size | None]:
    """Sizes that are all at least 0 exactly where `condition` is `holds`; None for each part that bounds no keys."""
    if condition.op is Op.NOT:
        return _gaps(condition.args[0], not holds)
    if condition.op is (Op.AND if holds else Op.OR):
        return [gap for part in condition.args for gap in _gaps(part, holds)]
    if condition.op not in (Op.LT, Op.LE):
        return [None]
    lesser, greater = condition.args if holds else condition.args[::-1]
    either_sign = lesser.op is Op.ABS
    low, high = _size(lesser.args[0] if either_sign else lesser), _size(greater)
    if low is None or high is None:
        return [None]
    gaps = [high - end - int((condition.op is Op.LT) == holds) for end in (low, -low)[: 1 + either_sign]]
    return [gap if stride(gap, DEPTH) in (ONE, -ONE) and stride(gap, ROW) is not None else None for gap in gaps]


def _size(scalar: Scalar) -> Size | None:
    if scalar.dtype.is_float:
        return None
    if scalar.op in (Op.CONSTANT, Op.SIZE):
        return scalar.size + int(scalar.value)
    parts = [_size(arg) for arg in scalar.args] if scalar.op in _ARITHMETIC else [None]
    return None if None in parts else _ARITHMETIC[scalar.op](*parts)
