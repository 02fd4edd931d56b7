"""Scalar expressions that have a cheaper form within the same tolerance."""

from collections.abc import Callable
from dataclasses import replace
from itertools import permutations

from cotensor_world.dtypes import DType
from cotensor_world.lowering.scalars import Scalar
from cotensor_world.region import Op


def _is(scalar: Scalar, value: float) -> bool:
    return scalar.op is Op.CONSTANT and scalar.value == value


def _gate_argument(scalar: Scalar) -> Scalar | None:
    """`u`, if it is `1 + tanh(u)`."""
    pairs = permutations(scalar.args) if scalar.op is Op.ADD else ()
    return next((other.args[0] for one, other in pairs if _is(one, 1) and other.op is Op.TANH), None)


def cheaper(scalar: Scalar, intern: Callable[[Scalar], Scalar]) -> Scalar:
    """`0.5 * x * (1 + tanh(u))`, as in GELU, needs no tanh. That takes five of the six roundings that it is allowed."""
    for pair, third in permutations(scalar.args) if scalar.op is Op.MUL and scalar.dtype is DType.F32 else ():
        for half, x, gate in permutations((*pair.args, third)) if pair.op is Op.MUL else ():
            if _is(half, 0.5) and (argument := _gate_argument(gate)):
                return replace(scalar, args=(x, intern(Scalar(Op.GATE, (argument,), DType.F32))))
    return scalar
