"""Arithmetic, comparisons and activations."""

import math
from collections.abc import Callable
from functools import partial

from cotensor.importers.pytorch.casts import arithmetic, cast, ceil, floor, trunc
from cotensor.importers.pytorch.rules.table import Site, rule, unsupported
from cotensor.importers.pytorch.terms import Operand, Term, constant, phrase
from cotensor_world.dtypes import DType

_SAME = ("exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sigmoid", "sin", "cos", "abs", "relu", "silu")
_PHRASES = {
    **{name: f"{name}({{0}})" for name in _SAME},
    "round.default": "round({0})",
    "gelu": "gelu({0}, approximate={1})",
    "reciprocal": "1 / {0}",
    "square": "{0} * {0}",
    "exp2": f"exp({{0}} * {math.log(2)})",
    "log2": f"log({{0}}) * {1 / math.log(2)}",
    "log10": f"log({{0}}) * {1 / math.log(10)}",
    "tan": "sin({0}) / cos({0})",
    "cosh": "(exp({0}) + exp(-{0})) / 2",
    "sinh": "tanh({0}) * (exp({0}) + exp(-{0})) / 2",
    "erfc": "1 - erf({0})",
    "sign sgn": "({0} > 0) - ({0} < 0)",
    "isnan": "{0} != {0}",
    "isinf": "abs(f32({0})) == inf",
    "isfinite": "abs(f32({0})) < inf",
    "maximum max.other clamp_min": "maximum({0}, {1})",
    "minimum min.other clamp_max": "minimum({0}, {1})",
    "fmax": "where({0} != {0}, {1}, where({1} != {1}, {0}, maximum({0}, {1})))",
    "fmin": "where({0} != {0}, {1}, where({1} != {1}, {0}, minimum({0}, {1})))",
    "where.self where.ScalarSelf where.ScalarOther where.Scalar": "where({0}, {1}, {2})",
    "masked_fill": "where({1}, {2}, {0})",
    "bitwise_and __and__": "{0} & {1}",
    "bitwise_or __or__": "{0} | {1}",
    "bitwise_xor __xor__": "({0} | {1}) & ~({0} & {1})",
    "bitwise_not": "~{0}",
    "bitwise_right_shift __rshift__": "{0} >> clip({1}, 0, 63)",
    "logical_and": "bool({0}) & bool({1})",
    "logical_or": "bool({0}) | bool({1})",
    "logical_xor": "bool({0}) != bool({1})",
    "logical_not": "~bool({0})",
    "lerp": "{0} + {2} * ({1} - {0})",
    "addcmul": "{0} + {3} * {1} * {2}",
    "addcdiv": "{0} + {3} * {1} / {2}",
    "xlogy": "where(({0} == 0) & ({1} == {1}), 0.0, {0} * log({1}))",
    "relu6": "clip({0}, 0, 6)",
    "hardtanh": "clip({0}, {1}, {2})",
    "hardsigmoid": "clip({0} + 3, 0, 6) / 6",
    "hardswish": "{0} * clip({0} + 3, 0, 6) / 6",
    "leaky_relu": "where({0} > 0, {0}, {0} * {1})",
    "threshold": "where({0} <= {1}, {2}, {0})",
    "hardshrink": "where(abs({0}) <= {1}, 0.0, {0})",
    "softshrink": "{0} - clip({0}, -{1}, {1})",
    "_prelu_kernel": "where({0} > 0, {0}, {0} * {1})",
}
_RELATIONS = {
    "eq": "==",
    "ne": "!=",
    "lt less": "<",
    "le less_equal": "<=",
    "gt greater": ">",
    "ge greater_equal": ">=",
}
_SERIES_BELOW = 0.125


def _phrased(text: str, site: Site, *operands: object) -> Term:
    return phrase(text, *operands, dims=site.dims)


def _compared(relation: str, site: Site, left: Term, right: Operand) -> Term:
    """PyTorch rounds a number to the type of the tensor that it is compared with."""
    narrow = left.dtype.is_float and left.dtype is not DType.F32 and isinstance(right, int | float) and right != 0
    return phrase(f"{{0}} {relation} " + (f"{left.dtype}({{1}})" if narrow else "{1}"), left, right)


def _unary(function: Callable[[Term], Term], site: Site, x: Term) -> Term:
    return function(x)


def log1p(x: Term) -> Term:
    """Near zero, the series of 2 atanh(x / (2 + x)), since 1 + x would lose the digits of x."""
    z = phrase("{0} / (2 + {0})", x)
    series = phrase("{0} * (2 + {1} * (2 / 3 + {1} * (2 / 5 + {1} * (2 / 7))))", z, phrase("{0} * {0}", z))
    return phrase("where(abs({0}) < {2}, {1}, log(1 + {0}))", x, series, _SERIES_BELOW)


def expm1(x: Term) -> Term:
    return phrase("where(abs({0}) < 0.5, 2 * {1} / (1 - {1}), exp({0}) - 1)", x, phrase("tanh({0} / 2)", x))


def softplus(x: Term) -> Term:
    return phrase("relu({0}) + {1}", x, log1p(phrase("exp(-abs({0}))", x)))


def _asinh(x: Term) -> Term:
    size = log1p(phrase("abs({0}) * (1 + abs({0}) / (1 + sqrt(1 + {0} * {0})))", x))
    return phrase("where({0} < 0, -{1}, {1})", x, size)


_FUNCTIONS: dict[str, Callable[[Term], Term]] = {
    "floor": floor,
    "ceil": ceil,
    "trunc fix": trunc,
    "frac": lambda x: phrase("{0} - {1}", x, trunc(x)),
    "log1p": log1p,
    "expm1": expm1,
    "neg": lambda x: phrase("-{0}", x) if x.dtype.is_float else arithmetic("-", 0, x),
    "atanh": lambda x: phrase("({0} - {1}) / 2", log1p(x), log1p(phrase("-{0}", x))),
    "asinh": _asinh,
    "acosh": lambda x: log1p(phrase("{0} - 1 + sqrt({0} - 1) * sqrt({0} + 1)", x)),
    "mish": lambda x: phrase("{0} * tanh({1})", x, softplus(x)),
    "log_sigmoid": lambda x: phrase("-{0}", softplus(phrase("-{0}", x))),
}
for _names, _text in _PHRASES.items():
    rule(_names, pointwise=True)(partial(_phrased, _text))
for _names, _text in _RELATIONS.items():
    rule(_names, pointwise=True)(partial(_compared, _text))
for _names, _function in _FUNCTIONS.items():
    rule(_names, pointwise=True)(partial(_unary, _function))


def scaled(x: Operand, factor: Operand) -> Operand:
    if isinstance(x, Term) or isinstance(factor, Term):
        return x if factor == 1 else arithmetic("*", x, factor)
    return x * factor  # type: ignore[operator]


@rule("add", pointwise=True)
def _add(site: Site, x: Operand, other: Operand, alpha: Operand = 1) -> Term:
    return arithmetic("+", x if isinstance(other, Term) else constant(x, site.dims), scaled(other, alpha))


@rule("sub", pointwise=True)
def _sub(site: Site, x: Operand, other: Operand, alpha: Operand = 1) -> Term:
    return arithmetic("-", x if isinstance(other, Term) else constant(x, site.dims), scaled(other, alpha))


@rule("rsub", pointwise=True)
def _rsub(site: Site, x: Term, other: Operand, alpha: Operand = 1) -> Term:
    return arithmetic("-", other, scaled(x, alpha))


@rule("mul", pointwise=True)
def _mul(site: Site, x: Operand, other: Operand) -> Term:
    return arithmetic("*", x if isinstance(other, Term) else constant(x, site.dims), other)


@rule("div true_divide", pointwise=True)
def _div(site: Site, x: Operand, other: Operand, rounding: str | None = None) -> Term:
    x = constant(x, site.dims)
    if rounding is None or site.dtype.is_float:
        quotient = phrase("{0} / {1}", x, other)
        return quotient if rounding is None else floor(quotient) if rounding == "floor" else trunc(quotient)
    if rounding == "floor":
        return phrase("{0} // {1}", x, other)
    inexact = phrase("{0} != 0", _remainder(site, x, other))
    return arithmetic("+", phrase("{0} // {1}", x, other), phrase("{0} & (({1} < 0) != ({2} < 0))", inexact, x, other))


@rule("floor_divide", pointwise=True)
def _floor_divide(site: Site, x: Operand, other: Operand) -> Term:
    return _div(site, x, other, "floor")


@rule("remainder", pointwise=True)
def _remainder(site: Site, x: Operand, other: Operand) -> Term:
    if not site.dtype.is_float and isinstance(other, int) and other > 0 and other & (other - 1) == 0:
        return phrase("{0} & {1}", x, other - 1)
    rest = arithmetic("-", x, arithmetic("*", _div(site, x, other, "floor"), other))
    bounded = not site.dtype.is_float and isinstance(other, int) and other > 0
    return phrase("clip({0}, 0, {1} - 1)", rest, other) if bounded else rest


@rule("fmod", pointwise=True)
def _fmod(site: Site, x: Term, other: Operand) -> Term:
    return arithmetic("-", x, arithmetic("*", _div(site, x, other, "trunc"), other))


@rule("bitwise_left_shift __lshift__", pointwise=True)
def _left_shift(site: Site, x: Term, bits: Operand) -> Term:
    if not isinstance(bits, int) or not 0 <= bits < 63:
        raise unsupported("a shift to the left must be by a fixed number of bits")
    return arithmetic("*", x, 1 << bits)


@rule("pow", pointwise=True)
def _pow(site: Site, base: Operand, exponent: Operand) -> Term:
    if site.dtype.is_float and isinstance(exponent, Term):
        return phrase("f32({0}) ** f32({1})", base, exponent)
    return phrase("{0} ** {1}", base, exponent)


@rule("clamp clip", pointwise=True)
def _clamp(site: Site, x: Term, low: Operand | None, high: Operand | None) -> Term:
    if low is None or high is None:
        return phrase("minimum({0}, {1})", x, high) if low is None else phrase("maximum({0}, {1})", x, low)
    ends = [int(end) for end in (low, high) if isinstance(end, int | float) and float(end).is_integer()]
    return phrase("clip({0}, {1}, {2})", x, low, high, detail=ends if len(ends) == 2 else ())


@rule("elu", pointwise=True)
def _elu(site: Site, x: Term, alpha: float, scale: float, inner: float) -> Term:
    below = scaled(expm1(constant(scaled(x, inner), site.dims)), alpha * scale)
    return phrase("where({0} > 0, {1}, {2})", x, scaled(x, scale), below)


@rule("softplus", pointwise=True)
def _softplus(site: Site, x: Term, beta: float, threshold: float) -> Term:
    z = constant(scaled(x, beta), site.dims)
    return phrase("where({0} > {1}, {2}, {3})", z, threshold, x, scaled(softplus(z), 1 / beta))


@rule("log_sigmoid_forward")
def _log_sigmoid(site: Site, x: Term) -> tuple[Term, None]:
    return _FUNCTIONS["log_sigmoid"](x), None


@rule("nan_to_num", pointwise=True)
def _nan_to_num(site: Site, x: Term, nan: float | None, high: float | None, low: float | None) -> Term:
    if not x.dtype.is_float:
        return x
    ends = x.dtype.largest if high is None else high, -x.dtype.largest if low is None else low
    return phrase("where({0} != {0}, {1}, where({0} == inf, {2}, where({0} == -inf, {3}, {0})))", x, nan or 0.0, *ends)


@rule("_to_copy to type_as convert_element_type")
def _to(site: Site, x: Term, *_: object) -> Term:
    return cast(x, site.dtype)


@rule("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def _dropout(site: Site, x: Term, chance: float, training: bool) -> Term:
    if training and chance:
        raise unsupported("it draws random numbers: call .eval() on the module first")
    return x
