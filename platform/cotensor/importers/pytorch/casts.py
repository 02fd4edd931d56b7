"""PyTorch's conversions and integer arithmetic, in a language whose casts round and whose integers never wrap."""

from contextlib import suppress

from cotensor.importers.pytorch.terms import Kind, Operand, Term, constant, phrase
from cotensor.importers.pytorch.views import expand, repeat
from cotensor_world.dtypes import DType
from cotensor_world.errors import InputError

_HALF = 1 << 32


def floor(x: Term) -> Term:
    return phrase("{0} - ({0} > {1})", phrase("round({0})", x), x) if x.dtype.is_float else x


def ceil(x: Term) -> Term:
    return phrase("{0} + ({0} < {1})", phrase("round({0})", x), x) if x.dtype.is_float else x


def trunc(x: Term) -> Term:
    return phrase("where({0} < 0, {1}, {2})", x, ceil(x), floor(x)) if x.dtype.is_float and not _is_whole(x) else x


def _is_whole(x: Term) -> bool:
    core = x.core
    return core.text == "round({0})" or (_clamp(core) is not None and _is_whole(core.args[0]))


def _clamp(x: Term) -> tuple[int, ...] | None:
    """The whole numbers that a real was last clamped to."""
    core = x.core
    if core.text == "round({0})":
        return _clamp(core.args[0])
    return core.detail if core.kind is Kind.POINTWISE and core.detail else None


def wrapped(x: Term, dtype: DType) -> Term:
    low, high = dtype.limits
    if low <= x.limits[0] and x.limits[1] <= high:
        return x
    bits = x if x.limits[1] - low <= DType.I64.limits[1] else phrase("{0} & {1}", x, high - low)
    return phrase("(({0} + {1}) & {2}) - {1}", bits, -low, high - low)


def cast(x: Term, dtype: DType) -> Term:
    """As `Tensor.to` does it."""
    if x.kind is Kind.REPEAT:
        return repeat(cast(x.args[0], dtype), *x.detail)
    if x.kind is Kind.EXPAND:
        return expand(cast(x.args[0], dtype), x.shape)
    if x.dtype is dtype:
        return x
    if dtype.is_float or dtype is DType.BOOL:
        widens = dtype.is_float and x.dtype.is_float and dtype.bytes > x.dtype.bytes
        return phrase(f"{dtype}({{0}})", x, kind=Kind.WIDEN if widens else Kind.POINTWISE)
    if x.dtype.is_float:
        ends = _clamp(x)
        fits = ends is not None and dtype.limits[0] <= ends[0] and ends[1] <= dtype.limits[1]
        x = phrase(f"{dtype if fits else dtype.arithmetic}({{0}})", trunc(x))
    return x if x.dtype is dtype else phrase(f"{dtype}({{0}})", wrapped(x, dtype))


def halves(x: Term) -> tuple[Term, Term]:
    return phrase("{0} >> 32", x), phrase("{0} & {1}", x, _HALF - 1)


def from_halves(high: Term, low: Term) -> Term:
    """The i64 that `high * 2**32 + low` wraps to."""
    carried = wrapped(phrase("{0} + ({1} >> 32)", high, low), DType.I32)
    return phrase("{0} * {1} + ({2} & {3})", carried, _HALF, low, _HALF - 1)


def _signed_halves(x: Term) -> tuple[Term, Term]:
    low = wrapped(x, DType.I32)
    return wrapped(phrase("({0} >> 32) + ({1} < 0)", x, low), DType.I32), low


def arithmetic(symbol: str, left: Operand, right: Operand) -> Term:
    """`+`, `-` or `*`. Integers that could pass 64 bits are worked on in halves, so that they wrap."""
    text = f"{{0}} {symbol} {{1}}"
    dims = next(side.dims for side in (left, right) if isinstance(side, Term))
    first, second = constant(left, dims), constant(right, dims)
    if first.dtype.is_float or second.dtype.is_float:
        return phrase(text, left, right)
    with suppress(InputError):
        return phrase(text, left, right)
    if symbol != "*":
        return from_halves(*(phrase(text, a, b) for a, b in zip(halves(first), halves(second), strict=True)))
    (high, low), (other_high, other_low) = _signed_halves(first), _signed_halves(second)
    crossed = (wrapped(phrase(text, a, b), DType.I32) for a, b in ((high, other_low), (low, other_high)))
    return from_halves(phrase("{0} + {1}", *crossed), phrase(text, low, other_low))
