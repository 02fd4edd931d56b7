"""Moves scales and zero points from a product's operands to its result, where matrix units take the rest exactly."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import permutations

from cotensor_world.dtypes import DType, Factor
from cotensor_world.errors import InputError
from cotensor_world.language.builder import Builder
from cotensor_world.lowering.matrix.views import index_beneath, turned, viewed, views_of
from cotensor_world.lowering.scalars import COL
from cotensor_world.region import Node, Op, Region, Window, is_exact_in, unviewed
from cotensor_world.sizes import ONE, ZERO, Ranges

_Step = tuple[Op, Node]
"""An operation, and its second operand."""


def _outermost(operand: Node, ops: tuple[Op, Op], dims: Ranges) -> tuple[Node, _Step] | None:
    """The operand without its last step, if that is the same all along the depth. Only `ops[0]` commutes."""
    core, views = unviewed(operand), views_of(operand)
    args = [viewed(arg, views) for arg in core.args] if core.op in ops else []
    for rest, other in permutations(args) if args and core.op is ops[0] else [args] * bool(args):
        if not any(COL in position.symbols for position in index_beneath(other, dims)[0]):
            line = Builder(dims, False).slice(other, [Window(ZERO, 1)] * len(other.shape), (*other.shape[:-1], ONE))
            return rest, (core.op, line)
    return None


def _widens(node: Node) -> bool:
    return node.op is Op.CAST and (node.dtype is DType.F32 or (node.dtype, node.args[0].dtype) == (DType.I32, DType.I8))


def _stripped(operand: Node, ops: tuple[Op, Op], dims: Ranges) -> tuple[Node, list[_Step]]:
    """`operand` has the depth last. The steps come innermost first."""
    steps: list[_Step] = []
    while True:
        core = unviewed(operand)
        if _widens(core):
            operand = viewed(core.args[0], views_of(operand))
        elif found := _outermost(operand, ops, dims):
            operand, steps = found[0], [found[1], *steps]
        else:
            return operand, steps


def _hoisted_product(node: Node, dims: Ranges) -> Node:
    builder, last = Builder(dims, False), (len(node.shape) - 1,)
    (left, left_scales), (right, right_scales) = (
        _stripped(side, (Op.MUL, Op.DIV), dims) for side in (node.args[0], turned(node.args[1]))
    )
    whole = not (left.dtype.is_float or right.dtype.is_float)
    (bare_left, left_shifts), (bare_right, right_shifts) = (
        _stripped(side, (Op.ADD, Op.SUB), dims) if whole and not is_exact_in(side, Factor.I8) else (side, [])
        for side in (left, right)
    )
    total = builder.matmul(bare_left, turned(bare_right))
    factor, operands = total.factor, total.args
    if factor is None or factor is Factor.F32 or not all(is_exact_in(arg, factor) for arg in operands):
        return node
    # (a + p) @ (b + q) is a @ b + p * sum(b + q) + sum(a) * q.
    steps = [(op, builder.apply(Op.MUL, p, turned(builder.reduce(Op.SUM, right, last)))) for op, p in left_shifts]
    steps += [(op, builder.apply(Op.MUL, builder.reduce(Op.SUM, bare_left, last), turned(q))) for op, q in right_shifts]
    steps += [*left_scales, *((op, turned(scale)) for op, scale in right_scales)]
    for op, other in steps:
        total = builder.apply(op, total, other)
    narrower = any(new.dtype.bytes < old.dtype.bytes for new, old in zip(operands, node.args, strict=True))
    return builder.cast(total, node.dtype) if steps or narrower else node


@lru_cache(maxsize=32)
def hoisted(region: Region) -> Region:
    new: dict[Node, Node] = {}
    for old in region.nodes:
        args = tuple(new[arg] for arg in old.args)
        new[old] = node = old if args == old.args else replace(old, args=args)
        if node.op is Op.MATMUL:
            with suppress(InputError):  # the region is at the language's limits, and stays as it was written
                new[old] = _hoisted_product(node, region.signature.dims)
    labels = {new[node]: label for node, label in region.labels.items() if node in new}
    return Region(region.signature, tuple(new[node] for node in region.results), labels)


def factors(region: Region) -> set[Factor]:
    """Those that its kernels multiply in."""
    return {node.factor for node in hoisted(region).nodes if node.factor}
