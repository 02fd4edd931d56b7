"""Roots: the tensors that must reach memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cotensor_world.lowering.scalars import Access, Buffer, Index, Store
from cotensor_world.lowering.tracing import Tracer
from cotensor_world.region import Node, Op
from cotensor_world.sizes import product

MAX_PARTS = 8
"""An output that joins up to this many parts is written part by part."""
WIDE = 16
"""Runs of this many elements fill any vector."""


@dataclass(frozen=True)
class Root:
    node: Node
    buffer: Buffer
    views: tuple[tuple[Node, int], ...] = ()
    """The views between the node and the buffer, innermost first, each with the operand that leads here."""
    tally: Op | None = None
    supplies: bool = False
    """Whether other stages read the node from this buffer."""


def peeled(root: Root) -> Iterator[Root]:
    """Moves the views on top of an output into its stores, where these stay contiguous."""
    node = root.node
    last = len(node.shape) - 1
    if node.op is Op.CONCATENATE:
        (axis,) = node.axes
        runs = (product(part.shape[axis:]).constant or WIDE for part in node.args)
        peel = len(node.args) <= MAX_PARTS and min(runs) >= WIDE
    else:
        peel = node.op is Op.RESHAPE or (node.op is Op.TRANSPOSE and node.axes[-1] == last)
    if not peel:
        yield root
        return
    for part, operand in enumerate(node.args):
        yield from peeled(replace(root, node=operand, views=((node, part), *root.views)))


def store_of(tracer: Tracer, root: Root, index: Index) -> Store:
    value = tracer.value(root.node, index, computed=root.supplies)
    for view, part in root.views:
        index = tracer.above(view, part, index)
    dtype = root.buffer.dtype
    if not (dtype.is_float and value.dtype.is_float):
        value = tracer.cast(value, dtype)
    while dtype.is_float and value.op is Op.CAST and value.dtype is dtype and value.args[0].dtype.is_float:
        (value,) = value.args  # the store rounds
    return Store(Access(root.buffer, index), value)
