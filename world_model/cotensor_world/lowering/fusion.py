"""Cuts a region into stages.

Each tensor that must reach memory is a root. A root is traced in the frame of one of its reductions if that lets
the reduction be computed in place, and whatever it cannot compute becomes a root in turn. Roots then share a stage
wherever their frames agree and neither needs the other.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from cotensor_world.lowering.scalars import COL, PARTIALS, ROW, Access, Buffer, Home, Store, Tally
from cotensor_world.lowering.stage import Stage
from cotensor_world.lowering.tracing import Frame, Sources, Tracer
from cotensor_world.region import REDUCTIONS, TRANSCENDENTALS, Node, Op, Region, ordered
from cotensor_world.sizes import ONE, Quotient, Range, Size, product

MAX_CUT_CHOICES = 4
MAX_PARTS = 8
"""An output that joins up to this many parts is written part by part."""
WIDE = 16
"""Runs of this many elements fill any vector."""


@dataclass(frozen=True, eq=False)
class Fusion:
    name: str
    stages: tuple[Stage, ...]
    """In the order that they run."""
    scratch: tuple[Buffer, ...]


@dataclass(frozen=True)
class _Root:
    node: Node
    buffer: Buffer
    views: tuple[tuple[Node, int], ...] = ()
    """The views between the node and the buffer, innermost first, each with the operand that leads here."""
    tally: Op | None = None


@dataclass(frozen=True, eq=False)
class _Group:
    frame: Frame
    members: tuple[tuple[_Root, Frame], ...]
    stage: Stage
    tracer: Tracer

    @property
    def writes(self) -> set[Buffer]:
        return {root.buffer for root, _ in self.members}

    @property
    def reads(self) -> set[Buffer]:
        return {access.buffer for access in self.stage.loads}


def _product_as_sum(node: Node) -> Node:
    left, right = node.args
    *batch, rows, inner = left.shape
    cols = right.shape[-1]
    cube = (*batch, rows, inner, cols)
    factors = []
    for operand, shape in ((left, (*batch, rows, inner, ONE)), (right, (*batch, ONE, inner, cols))):
        factors.append(Node(Op.BROADCAST, (Node(Op.RESHAPE, (operand,), shape, operand.dtype),), cube, operand.dtype))
    terms = Node(Op.MUL, tuple(factors), cube, node.dtype)
    total = Node(Op.SUM, (terms,), (*batch, rows, ONE, cols), node.dtype, axes=(len(cube) - 2,))
    return Node(Op.RESHAPE, (total,), node.shape, node.dtype)


def _peeled(root: _Root) -> Iterator[_Root]:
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
        yield from _peeled(replace(root, node=operand, views=((node, part), *root.views)))


def _frame_of(reduction: Node) -> Frame:
    return Frame(reduction.args[0].shape, reduction.axes, reducing=True)


class _Fuser:
    def __init__(
        self, region: Region, products: dict[Node, Node], cuts: Sequence[Node], tallied: Sequence[Node]
    ) -> None:
        self.region = region
        self.buffers: dict[Node, Buffer] = {}
        self.tallies: dict[Node, Node] = {}
        substitutes = products | {node: self._from_partials(node) for node in tallied}
        dims = {**region.signature.dims, PARTIALS: Range(min=1, max=1 << 20)}
        self.sources = Sources(dims, region.labels, substitutes, frozenset(cuts), self._stored)

    def _from_partials(self, node: Node) -> Node:
        partials = Node(Op.INPUT, (), (Size.symbol(PARTIALS), node.elements), node.dtype)
        self.tallies[partials] = node
        total = Node(node.op, (partials,), (ONE, node.elements), node.dtype, axes=(0,))
        return Node(Op.RESHAPE, (total,), node.shape, node.dtype)

    def _stored(self, node: Node) -> Buffer:
        if node.name:
            return Buffer(node.name, Home.INPUT, node.dtype, node.shape)
        if node not in self.buffers:
            label = self.region.labels.get(node, "partials" if node in self.tallies else node.op.value)
            self.buffers[node] = Buffer(f"{label}_{len(self.buffers)}", Home.SCRATCH, node.dtype, node.shape)
        return self.buffers[node]

    def _trace(self, frame: Frame, members: Sequence[tuple[_Root, Frame]]) -> _Group:
        """Each member brings the frame that maps rows and columns to its elements; all have `frame`'s extents."""
        tracer = Tracer(frame, self.sources)
        stores: list[Store] = []
        row_stores: list[Store] = []
        tallies = []
        for root, own in members:
            tracer.frame = own
            per_row = own.reducing and root.node.elements == own.rows and not root.tally
            index = (tracer.per_row if per_row else tracer.per_element)(root.node.shape)
            value = tracer.value(root.node, index, computed=self.buffers.get(root.node) == root.buffer)
            if root.tally:
                tallies.append(Tally(root.tally, value, root.buffer))
                continue
            for view, part in root.views:
                index = tracer.above(view, part, index)
            dtype = root.buffer.dtype
            if not (dtype.is_float and value.dtype.is_float):
                value = tracer.cast(value, dtype)
            elif value.op is Op.CAST and value.dtype is dtype and value.args[0].dtype.is_float:
                (value,) = value.args  # the store rounds
            (row_stores if per_row else stores).append(Store(Access(root.buffer, index), value))
        stage = Stage(frame.rows, frame.cols, tuple(stores), tuple(row_stores), tuple(tallies))
        return _Group(frame, tuple(members), stage, tracer)

    def _precedence(self, reduction: Node) -> tuple[int, int]:
        """The largest reduction is the best to compute in place; of equals, the last, which may need the others."""
        return reduction.args[0].elements.bounds(self.sources.dims)[1], reduction.depth

    def _alone(self, root: _Root) -> _Group:
        shape = root.node.shape
        flat = Frame(shape, tuple(range(len(shape))), reducing=False)
        group = self._trace(flat, [(root, flat)])
        nearest = [node for node in group.tracer.loaded if node.op in REDUCTIONS]
        for reduction in sorted(nearest, key=self._precedence, reverse=True):
            frame = _frame_of(reduction)
            if root.node.elements in (frame.rows, frame.rows * frame.cols):
                fused = self._trace(frame, [(root, frame)])
                if reduction in fused.tracer.inlined:
                    return fused
        for first in range(1, len(shape)):
            if not _breaks_vectors(group.stage) or product(shape[first:]).bounds(self.sources.dims)[1] < 2 * WIDE:
                break
            frame = Frame(shape, tuple(range(first, len(shape))), reducing=False)
            group = self._trace(frame, [(root, frame)])
        return group

    def _producer(self, node: Node) -> _Group:
        if node not in self.tallies:
            return self._alone(_Root(node, self.buffers[node]))
        reduction = self.tallies[node]
        (operand,) = reduction.args
        frame = Frame(operand.shape, tuple(a for a in range(len(operand.shape)) if a not in reduction.axes), True)
        return self._trace(frame, [(_Root(operand, self.buffers[node], tally=reduction.op), frame)])

    def _complete(self, groups: list[_Group]) -> list[_Group]:
        """With a producer for everything that is read, and none for what is not, in an order that can run."""
        for group in groups:
            for node in group.tracer.loaded:
                if not node.name and not any(self.buffers[node] in other.writes for other in groups):
                    groups.append(self._producer(node))
        final = [group for group in groups if any(buffer.home is Home.OUTPUT for buffer in group.writes)]
        return list(ordered(final, lambda group: _suppliers(group, groups)))

    def _merged(self, host: _Group, guest: _Group) -> _Group | None:
        frame = host.frame
        alike = (frame.rows, frame.cols, frame.reducing) == (guest.frame.rows, guest.frame.cols, guest.frame.reducing)
        if alike and host.stage.across == guest.stage.across:
            return self._trace(frame, host.members + guest.members)
        sizes = (frame.rows * frame.cols, frame.rows) if frame.reducing else (frame.rows * frame.cols,)
        if guest.frame.reducing or any(root.node.elements not in sizes for root, _ in guest.members):
            return None
        moved = tuple((root, frame) for root, _ in guest.members)
        shared = set(self._trace(frame, moved).stage.loads).intersection(host.stage.loads)
        if not any(COL in access.offset.symbols for access in shared):
            return None
        return self._trace(frame, host.members + moved)

    def _merge_one(self, groups: list[_Group]) -> list[_Group] | None:
        needs = {group: set(ordered([group], lambda g: _suppliers(g, groups))) for group in groups}
        for host in groups:
            for guest in groups:
                if guest in needs[host] or host in needs[guest] or not (merged := self._merged(host, guest)):
                    continue
                # Tracing two roots together must not call for anything new to be stored.
                if merged.reads <= host.reads | guest.reads:
                    return self._complete([merged if g is host else g for g in groups if g is not guest])
        return None

    def groups(self, merge: bool) -> list[_Group]:
        roots: list[_Root] = []
        for tensor, node in zip(self.region.signature.outputs, self.region.results, strict=True):
            buffer = Buffer(tensor.name, Home.OUTPUT, tensor.dtype, tensor.shape)
            roots += _peeled(_Root(node.args[0] if node.op is Op.CAST else node, buffer))
        groups = self._complete([self._alone(root) for root in roots])
        while merge and (fewer := self._merge_one(groups)):
            groups = fewer
        return groups


def _suppliers(group: _Group, groups: Sequence[_Group]) -> list[_Group]:
    reads = group.reads
    return [other for other in groups if other is not group and not reads.isdisjoint(other.writes)]


def _breaks_vectors(stage: Stage) -> bool:
    """Whether some access is scattered, or changes course at columns that are not multiples of a vector."""
    return max(stage.jumps(COL).values(), default=0) >= WIDE or any(
        isinstance(atom, Quotient) and COL in atom.symbols and any(c % WIDE for _, c in atom.divisor.terms)
        for access in stage.accesses
        for monomial, _ in access.offset.terms
        for atom in monomial
    )


def _column_reductions(groups: Sequence[_Group], nodes: Sequence[Node]) -> list[Node]:
    """Reductions down the rows of a tensor that another stage already sweeps along its rows."""
    for host in groups:
        if host.stage.reduces and not host.stage.across:
            streamed = {access.buffer for access in host.stage.loads if {ROW, COL} <= access.offset.symbols}
            turned = (host.stage.cols, host.stage.rows)
            guests = [
                g for g in groups if g.stage.across and (g.stage.rows, g.stage.cols) == turned and g.reads & streamed
            ]
            if found := [n for n in nodes if n.op is not Op.ARGMAX and any(n in g.tracer.inlined for g in guests)]:
                return found
    return []


def _costly_broadcasts(nodes: Sequence[Node]) -> list[Node]:
    """Tensors worth computing once, because they are broadcast and take a transcendental function to make."""
    operands = dict.fromkeys(node.args[0] for node in nodes if node.op is Op.BROADCAST)
    beneath = {node: ordered([node], lambda n: n.args) for node in operands if node.elements != ONE}
    return [
        node
        for node, parts in beneath.items()
        if any(part.op in TRANSCENDENTALS for part in parts) and not any(part.op in REDUCTIONS for part in parts)
    ]


@lru_cache(maxsize=32)
def fusions(region: Region) -> tuple[Fusion, ...]:
    """The distinct ways to cut `region`, the most fused first."""
    products = {node: _product_as_sum(node) for node in region.nodes if node.op is Op.MATMUL}
    nodes = ordered(region.results, lambda node: (products[node],) if node in products else node.args)
    found: dict[object, Fusion] = {}

    def fuse(cuts: Sequence[Node] = (), tallied: Sequence[Node] = (), merge: bool = True) -> list[_Group]:
        return _Fuser(region, products, cuts, tallied).groups(merge)

    def offer(name: str, groups: Sequence[_Group]) -> None:
        written = dict.fromkeys(root.buffer for group in groups for root, _ in group.members)
        scratch = tuple(buffer for buffer in written if buffer.home is Home.SCRATCH)
        key = tuple(
            (group.stage.rows, group.stage.cols, len(group.stage.scalars), len(group.members)) for group in groups
        )
        found.setdefault(key, Fusion(name, tuple(group.stage for group in groups), scratch))

    plain = fuse()
    reductions = [node for node in nodes if any(node in group.tracer.inlined for group in plain)]
    if tallied := _column_reductions(plain, reductions):
        both = fuse(tallied=tallied)
        if sum(bool(group.stage.tallies) for group in both) == 1:
            offer("full", both)
    offer("rows" if found else "full", plain)
    broadcast = {node.args[0] for node in nodes if node.op is Op.BROADCAST}
    reused = set(ordered(broadcast, lambda node: node.args))
    cuts = [node for node in reductions if node in reused]
    for number, node in enumerate((_costly_broadcasts(nodes) + cuts)[:MAX_CUT_CHOICES], 1):
        offer(f"cut{number}-{node.op}", fuse([node]))
    offer("none", fuse(cuts, merge=False))
    return tuple(found.values())
