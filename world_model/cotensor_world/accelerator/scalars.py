"""Arithmetic on numbers and scalar inputs alone. The driver works it out as it writes a call's program."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cotensor_world.accelerator.refusals import CannotRunError
from cotensor_world.accelerator.views import source_of
from cotensor_world.dtypes import DType
from cotensor_world.region import Node, Op
from cotensor_world.sizes import Shape

_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.FLOORDIV: operator.floordiv,
    Op.SHIFT: operator.rshift,
    Op.NEG: operator.neg,
    Op.POW: math.pow,
    Op.SQRT: math.sqrt,
    Op.RSQRT: lambda value: 1 / math.sqrt(value),
    Op.MAXIMUM: max,
    Op.MINIMUM: min,
}


class Formula(NamedTuple):
    op: Op
    dtype: DType
    operands: "tuple[Scalar, ...]"


Scalar = float | str | Formula
"""A number, the name of a scalar input, or a formula over those."""


def scalar_of(node: Node, shape: Shape) -> Scalar:
    source = source_of(node)
    if source.op in (Op.CONSTANT, Op.SIZE):
        return source.value if source.op is Op.CONSTANT else source.size.at(shape)
    if source.op is Op.INPUT and not source.shape:
        return source.name
    if source.op in _FUNCTIONS or (source.op is Op.CAST and source.dtype in (DType.I8, DType.I32, DType.I64)):
        return Formula(source.op, source.dtype, tuple(scalar_of(arg, shape) for arg in source.args))
    what = source.name or f"the result of {source.op}"
    raise CannotRunError(f"it combines the sums with {what}, which is neither a scalar nor a plain bias or scale")


def value_of(scalar: Scalar, inputs: Mapping[str, float]) -> float:
    if not isinstance(scalar, Formula):
        return inputs[scalar] if isinstance(scalar, str) else scalar
    values = [value_of(operand, inputs) for operand in scalar.operands]
    try:
        if scalar.op is Op.CAST:
            return min(max(round(values[0]), scalar.dtype.limits[0]), scalar.dtype.limits[1])
        result: float = _FUNCTIONS[scalar.op](*values)
    except (ArithmeticError, ValueError):
        raise CannotRunError(f"its {scalar.op} of scalars may have no finite value: declare their ranges") from None
    return result
