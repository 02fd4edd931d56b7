"""Makes views of a graph's nodes, and looks through them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from cotensor_world.lowering.scalars import BATCH, COL, ROW, Index
from cotensor_world.lowering.tracing import Indexer
from cotensor_world.region import Node, Op, unviewed
from cotensor_world.sizes import Ranges, Size, product


def view(op: Op, node: Node, shape: Sequence[Size]) -> Node:
    """A reshape or a broadcast."""
    source = node.args[0] if op is node.op else node
    return source if source.shape == tuple(shape) else Node(op, (source,), tuple(shape), node.dtype, limits=node.limits)


def transposed(node: Node, axes: tuple[int, ...]) -> Node:
    shape = tuple(node.shape[axis] for axis in axes)
    return Node(Op.TRANSPOSE, (node,), shape, node.dtype, axes=axes, limits=node.limits)


def turned(node: Node) -> Node:
    *batch, rows, cols = range(len(node.shape))
    return transposed(node, (*batch, cols, rows))


def views_of(node: Node) -> list[Node]:
    """Innermost first."""
    return [] if node is unviewed(node) else [*views_of(node.args[0]), node]


def viewed(node: Node, views: Sequence[Node]) -> Node:
    return reduce(lambda part, outer: replace(outer, args=(part,), dtype=part.dtype, limits=part.limits), views, node)


def index_beneath(matrices: Node, dims: Ranges) -> tuple[Index, Indexer]:
    """Where it lies in the tensor that it is a view of, with `ROW` and `COL` on its last two axes."""
    *batch, rows, cols = matrices.shape
    indexer = Indexer({BATCH: product(batch), ROW: rows, COL: cols}, dims)
    index = indexer.unflatten(Size.symbol(BATCH), batch) + indexer.loop(ROW) + indexer.loop(COL)
    for outer in reversed(views_of(matrices)):
        index = indexer.beneath(outer, index)
    return index, indexer
