"""Cuts a graph into stages, given where it must be cut.

A root is traced in the frame of one of its products or reductions if that lets it be computed in place, and whatever
it cannot compute becomes a root in turn. Roots then share a stage wherever their frames agree and neither needs the
other. An output in place that would destroy what is still to be read takes a detour: through scratch, and a last copy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cotensor_world.lowering.in_place import HazardError, with_readers_first
from cotensor_world.lowering.matrix.rewriting import Graph
from cotensor_world.lowering.matrix.stage import ProductStage
from cotensor_world.lowering.matrix.tracing import Anchor, ProductTracer, UnfusableError, anchor_of
from cotensor_world.lowering.roots import WIDE, Root, peeled, store_of
from cotensor_world.lowering.scalars import COL, PARTIALS, Access, Buffer, Home, Store, Tally, positions_in
from cotensor_world.lowering.stage import AnyStage, Stage
from cotensor_world.lowering.takes import separate_checks
from cotensor_world.lowering.tracing import Frame, RowTracer, Sources, Tracer
from cotensor_world.region import PRODUCTS, REDUCTIONS, Node, Op, Signature, ordered
from cotensor_world.sizes import ONE, Quotient, Range, Size, product
from cotensor_world.updates import written_parts


@dataclass(frozen=True, eq=False)
class Group:
    stage: AnyStage
    tracer: Tracer
    roots: tuple[Root, ...]

    @property
    def writes(self) -> set[Buffer]:
        return {root.buffer for root in self.roots}

    @property
    def reads(self) -> set[Buffer]:
        return {access.buffer for access in self.stage.loads}


@dataclass(frozen=True, eq=False)
class RowGroup(Group):
    stage: Stage
    frame: Frame
    members: tuple[tuple[Root, Frame], ...]


@dataclass(frozen=True, eq=False)
class ProductGroup(Group):
    stage: ProductStage
    members: tuple[tuple[Root, Anchor], ...]


def _frame_of(reduction: Node) -> Frame:
    return Frame(reduction.args[0].shape, reduction.axes, reducing=True)


def _flat(node: Node) -> Frame:
    return Frame(node.shape, tuple(range(len(node.shape))), reducing=False)


class Grouper:
    def __init__(
        self, signature: Signature, graph: Graph, cuts: Sequence[Node], tallied: Sequence[Node], detoured: Sequence[str]
    ) -> None:
        self.signature, self.graph, self.detoured = signature, graph, detoured
        self.wanted: set[Buffer] = set()
        """Those that must be written, whether or not a stage reads them."""
        self.buffers: dict[Node, Buffer] = {}
        self.tallies: dict[Node, Node] = {}
        self.checks = separate_checks(graph.results)
        substitutes = {node: self._from_partials(node) for node in tallied}
        dims = {**signature.dims, PARTIALS: Range(min=1, max=1 << 20)}
        self.sources = Sources(dims, graph.labels, substitutes, frozenset([*cuts, *graph.copies]), self._stored)

    def _from_partials(self, node: Node) -> Node:
        partials = Node(Op.INPUT, (), (Size.symbol(PARTIALS), node.elements), node.dtype)
        self.tallies[partials] = node
        total = Node(node.op, (partials,), (ONE, node.elements), node.dtype, axes=(0,))
        return Node(Op.RESHAPE, (total,), node.shape, node.dtype)

    def _stored(self, node: Node) -> Buffer:
        if node.name:
            return Buffer(node.name, Home.INPUT, node.dtype, node.shape)
        if node not in self.buffers:
            label = self.graph.labels.get(node, "partials" if node in self.tallies else node.op.value)
            shape = self.graph.copies.get(node, node.shape)
            self.buffers[node] = Buffer(f"{label}_{len(self.buffers)}", Home.SCRATCH, node.dtype, shape)
        return self.buffers[node]

    def _trace(self, frame: Frame, members: Sequence[tuple[Root, Frame]]) -> RowGroup:
        """Each member brings the frame that maps rows and columns to its elements; all have `frame`'s extents."""
        tracer = RowTracer(frame, self.sources)
        stores: list[Store] = []
        row_stores: list[Store] = []
        tallies = []
        for root, own in members:
            tracer.frame = own
            per_row = own.reducing and root.node.elements == own.rows and not root.tally
            index = (tracer.per_row if per_row else tracer.per_element)(root.node.shape)
            if root.tally:
                tallies.append(Tally(root.tally, tracer.value(root.node, index), root.buffer))
            else:
                (row_stores if per_row else stores).append(store_of(tracer, root, index))
        stage = Stage(frame.rows, frame.cols, tuple(stores), tuple(row_stores), tuple(tallies))
        return RowGroup(stage, tracer, tuple(root for root, _ in members), frame, tuple(members))

    def _trace_product(self, members: Sequence[tuple[Root, Anchor]]) -> ProductGroup | None:
        tracer = ProductTracer(members[0][1], self.sources)
        stage = tracer.stage(members)
        return ProductGroup(stage, tracer, tuple(root for root, _ in members), tuple(members)) if stage else None

    def _precedence(self, reduction: Node) -> tuple[int, int]:
        """The largest reduction is the best to compute in place; of equals, the last, which may need the others."""
        return reduction.args[0].elements.bounds(self.sources.dims)[1], reduction.depth

    def _as_epilogue(self, root: Root, loaded: Sequence[Node]) -> ProductGroup | None:
        """Of the last product that nothing else that the root reads depends on."""
        needed = set(ordered([arg for node in loaded for arg in node.args], lambda node: node.args))
        for node in sorted((node for node in loaded if node.op in PRODUCTS), key=lambda node: -node.depth):
            anchor = None if node in needed else anchor_of(root.node, node, self.sources.cuts)
            if anchor and (group := self._trace_product([(root, anchor)])):
                return group
        if root.supplies and root.node.op in PRODUCTS:
            raise UnfusableError
        return None

    def _alone(self, root: Root) -> Group:
        shape, flat = root.node.shape, _flat(root.node)
        group = self._trace(flat, [(root, flat)])
        if epilogue := self._as_epilogue(root, list(group.tracer.loaded)):
            return epilogue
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

    def _producer(self, node: Node) -> Group:
        if node not in self.tallies:
            return self._alone(Root(node, self.buffers[node], supplies=True))
        reduction = self.tallies[node]
        (operand,) = reduction.args
        frame = Frame(operand.shape, tuple(a for a in range(len(operand.shape)) if a not in reduction.axes), True)
        return self._trace(frame, [(Root(operand, self.buffers[node], tally=reduction.op), frame)])

    def _complete(self, groups: list[Group]) -> list[Group]:
        """With a producer for everything that is read, and none for what is not, in an order that can run."""
        for group in groups:
            for node in group.tracer.loaded:
                if not node.name and not any(self.buffers[node] in other.writes for other in groups):
                    groups.append(self._producer(node))
        final = [g for g in groups if not self.wanted.isdisjoint(g.writes)]
        return list(ordered(final, lambda group: _suppliers(group, groups)))

    def _merged(self, host: Group, guest: Group) -> Group | None:
        if isinstance(host, ProductGroup) and isinstance(guest, ProductGroup):
            alike = host.stage.extents == guest.stage.extents and type(host.stage) is type(guest.stage)
            return self._trace_product(host.members + guest.members) if alike else None
        if not (isinstance(host, RowGroup) and isinstance(guest, RowGroup)):
            return None
        frame = host.frame
        alike = (frame.rows, frame.cols, frame.reducing) == (guest.frame.rows, guest.frame.cols, guest.frame.reducing)
        if alike and host.stage.across == guest.stage.across:
            return self._trace(frame, host.members + guest.members)
        sizes = (frame.rows * frame.cols, frame.rows) if frame.reducing else (frame.rows * frame.cols,)
        if guest.frame.reducing or any(root.node.elements not in sizes for root in guest.roots):
            return None
        moved = tuple((root, frame) for root in guest.roots)
        shared = set(self._trace(frame, moved).stage.loads).intersection(host.stage.loads)
        if not any(COL in access.offset.symbols for access in shared):
            return None
        return self._trace(frame, host.members + moved)

    def _merge_one(self, groups: list[Group]) -> list[Group] | None:
        needs = {group: set(ordered([group], lambda g: _suppliers(g, groups))) for group in groups}
        for host in groups:
            for guest in groups:
                if guest in needs[host] or host in needs[guest] or not (merged := self._merged(host, guest)):
                    continue
                # Tracing two roots together must not call for anything new to be stored, or read what it writes.
                if merged.reads <= (host.reads | guest.reads) - merged.writes:
                    return self._complete([merged if g is host else g for g in groups if g is not guest])
        return None

    def _copying(self, copies: Sequence[Root]) -> list[Group]:
        """Those of one size share a stage."""
        members: dict[Size, list[tuple[Root, Frame]]] = {}
        for root in copies:
            members.setdefault(root.node.elements, []).append((root, _flat(root.node)))
        return [self._trace(alike[0][1], alike) for alike in members.values()]

    def _roots(self, root: Root) -> list[Root]:
        """What writes an output, or a part of one. Its store does the last cast, unless others read the result."""
        node = root.node
        if node in self.buffers or node.dtype is not root.buffer.dtype:
            return list(peeled(root))
        if node in self.sources.cuts and node.op not in REDUCTIONS and not root.views:
            self.buffers[node] = root.buffer
            return [replace(root, supplies=True)]
        return list(peeled(replace(root, node=node.args[0] if node.op is Op.CAST else node)))

    def groups(self, merge: bool) -> list[Group]:
        """Raises `HazardError`."""
        roots: list[Root] = []
        copies = []
        for tensor, result in zip(self.signature.outputs, self.graph.results, strict=True):
            output = Buffer(tensor.name, Home.OUTPUT, tensor.dtype, tensor.shape, tensor.into)
            for number, part in enumerate(written_parts(result, tensor.into)):
                root = Root(part.node, output, part.joins)
                if tensor.name in self.detoured:
                    copies.append(replace(root, node=(new := Node(Op.INPUT, (), part.node.shape, tensor.dtype))))
                    self.buffers[new] = Buffer(f"{tensor.name}_new{number or ''}", Home.SCRATCH, new.dtype, new.shape)
                    root = Root(part.node, self.buffers[new])
                roots += self._roots(root)
        roots += [Root(check, self._stored(check)) for check in self.checks]
        self.wanted = {root.buffer for root in roots}
        groups = self._complete([self._alone(root) for root in roots])
        while merge and (fewer := self._merge_one(groups)):
            groups = fewer
        by_stage = {group.stage: group for group in groups}
        needs = with_readers_first({group.stage: [g.stage for g in _suppliers(group, groups)] for group in groups})
        return [by_stage[stage] for stage in ordered(needs, needs.__getitem__)] + self._copying(copies)


def grouped(
    signature: Signature, graph: Graph, cuts: Sequence[Node], tallied: Sequence[Node], merge: bool
) -> list[Group]:
    """In the order that they run."""
    detoured: list[str] = []
    while True:
        try:
            return Grouper(signature, graph, cuts, tallied, detoured).groups(merge)
        except HazardError as hazard:
            detoured.append(hazard.output)


def _suppliers(group: Group, groups: Sequence[Group]) -> list[Group]:
    reads = group.reads
    return [other for other in groups if other is not group and not reads.isdisjoint(other.writes)]


def _gathers_runs(access: Access) -> bool:
    """Whether it reads one element at a time what could be whole vectors, were each index a row's."""
    return access.leaps(COL) and COL in access.index[-1].symbols and not positions_in(access.index[-1])


def _breaks_vectors(stage: Stage) -> bool:
    """Whether some access is scattered, or changes course at columns that are not multiples of a vector."""
    return (
        max(stage.jumps(COL).values(), default=0) >= WIDE
        or any(map(_gathers_runs, stage.loads))
        or any(
            isinstance(atom, Quotient) and COL in atom.symbols and any(c % WIDE for _, c in atom.divisor.terms)
            for access in stage.accesses
            for monomial, _ in access.offset.terms
            for atom in monomial
        )
    )
