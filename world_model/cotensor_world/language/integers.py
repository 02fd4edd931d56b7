"""The range of an integer expression, which decides its width and whether it could overflow."""

from collections.abc import Sequence

from cotensor_world.dtypes import DType
from cotensor_world.errors import InputError
from cotensor_world.region import Op

Limits = tuple[int, int]


def narrowest(limits: Limits) -> DType:
    """The arithmetic type that holds `limits`."""
    for dtype in (DType.I32, DType.I64):
        if dtype.limits[0] <= limits[0] and limits[1] <= dtype.limits[1]:
            return dtype
    raise InputError(
        "this integer arithmetic could overflow 64 bits",
        "Declare the inputs' ranges, as in {type: 'i64[n]', min: 0, max: 1000}, or cast to i32 or f32 first",
    )


def _hull(values: Sequence[int]) -> Limits:
    return min(values), max(values)


def limits_of(op: Op, operands: Sequence[Limits]) -> Limits:
    (low, high), last = operands[0], operands[-1]
    match op:
        case Op.NEG:
            return -high, -low
        case Op.NOT:
            return ~high, ~low
        case Op.ABS:
            return max(low, -high, 0), max(high, -low)
        case Op.ADD:
            return low + last[0], high + last[1]
        case Op.SUB:
            return low - last[1], high - last[0]
        case Op.MUL:
            return _hull([a * b for a in (low, high) for b in last])
        case Op.MAXIMUM:
            return max(low, last[0]), max(high, last[1])
        case Op.MINIMUM:
            return min(low, last[0]), min(high, last[1])
        case Op.FLOORDIV:
            divisors = [d for d in (*last, -1, 0, 1) if last[0] <= d <= last[1]]
            return _hull([a // d if d else 0 for a in (low, high) for d in divisors])
        case Op.SHIFT:
            if last[0] < 0 or last[1] > 63:
                raise InputError(f"the shift could be {last[0]} to {last[1]} bits", "Keep it within 0 to 63")
            return _hull([a >> b for a in (low, high) for b in last])
        case Op.AND if low >= 0 or last[0] >= 0:
            return 0, min(most for least, most in operands if least >= 0)
        case Op.AND | Op.OR:
            span = 1 << max(max(end, ~end).bit_length() for end in (low, high, *last))
            return (0 if min(low, last[0]) >= 0 else -span), span - 1
        case _:
            assert op is Op.WHERE, op
            return _hull([*operands[1], *last])
