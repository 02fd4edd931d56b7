"""The type in which matrix units may hold the operands of a product. It is part of what a region means."""

from cotensor_world.dtypes import DType, Factor
from cotensor_world.region import Node, Op, is_exact_in, ordered, unviewed

_HALVES = frozenset({Factor.BF16, Factor.F16})


def factor_of(left: Node, right: Node, result: DType, tf32: bool) -> Factor | None:
    """None for integers that are too wide for matrix units."""
    if not result.is_float:
        narrow = result is DType.I32 and is_exact_in(left, Factor.I8) and is_exact_in(right, Factor.I8)
        return Factor.I8 if narrow else None
    possible = _admitted(left, right) & _admitted(right, left)
    exact = [factor for factor in sorted(possible) if is_exact_in(left, factor) and is_exact_in(right, factor)]
    if exact or len(possible) == 1:
        return (exact or list(possible))[0]
    if possible and DType.F8E4M3 in _sources(left) | _sources(right):
        return Factor.BF16
    return Factor.TF32 if tf32 else Factor.F32


def _admitted(operand: Node, other: Node) -> frozenset[Factor]:
    """The 16-bit types that `operand` already fits, or else those of the tensors that it is computed from."""
    core = unviewed(operand)
    if exact := frozenset(factor for factor in _HALVES if is_exact_in(operand, factor)):
        widened = core.op is Op.CAST and core.dtype is DType.F32 and core.args[0].dtype.is_float
        return frozenset(factor for factor in exact if not widened or is_exact_in(other, factor))
    sources = _sources(core)
    halves = frozenset(factor for factor in _HALVES if factor.dtype in sources)
    return halves or (_HALVES if DType.F8E4M3 in sources or sources <= {DType.I8, DType.BOOL} else frozenset())


def _sources(operand: Node) -> set[DType]:
    return {node.dtype for node in ordered([operand], lambda node: node.sources) if _is_tensor_source(node)}


def _is_tensor_source(node: Node) -> bool:
    narrows = node.op is Op.CAST and node.dtype.is_float and node.dtype is not DType.F32
    return bool(node.shape) and (node.op is Op.INPUT or narrows)
