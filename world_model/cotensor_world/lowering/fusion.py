"""The ways to cut a region into stages that are worth offering to a search."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from cotensor_world.lowering.grouping import Group, RowGroup, grouped
from cotensor_world.lowering.matrix.rewriting import Graph, Units, rewritten, ways
from cotensor_world.lowering.matrix.tracing import UnfusableError, keeps_elements
from cotensor_world.lowering.scalars import COL, ROW, Buffer, Home
from cotensor_world.lowering.stage import AnyStage
from cotensor_world.region import PRODUCTS, REDUCTIONS, TRANSCENDENTALS, Node, Op, Region, Signature, ordered
from cotensor_world.sizes import ONE

MAX_CUT_CHOICES = 4


@dataclass(frozen=True, eq=False)
class Fusion:
    name: str
    stages: tuple[AnyStage, ...]
    """In the order that they run."""
    scratch: tuple[Buffer, ...]
    way: str
    """The name of the most fused of those that run the products as this one does."""


def _column_reductions(groups: Sequence[RowGroup], nodes: Sequence[Node]) -> list[Node]:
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
        if any(part.op in TRANSCENDENTALS for part in parts)
        and not any(part.op in REDUCTIONS | PRODUCTS for part in parts)
    ]


def _product_cuts(graph: Graph, groups: Sequence[Group]) -> list[Node]:
    """A product that must go through memory does so in the narrowest form on its way, with that much of an epilogue."""
    users: dict[Node, list[Node | None]] = defaultdict(list, {node: [None] for node in graph.results})
    for node in graph.nodes:
        for arg in dict.fromkeys(node.args):
            users[arg].append(node)
    cuts = []
    for node in (node for group in groups for node in group.tracer.loaded if node.op in PRODUCTS):
        chain = [node]
        while len(found := users[chain[-1]]) == 1 and found[0] and keeps_elements(found[0]):
            if found[0].op is Op.TRANSPOSE or found[0] in graph.copies:
                break
            chain.append(found[0])
        cuts.append(min(reversed(chain), key=lambda part: part.dtype.bytes))
    return cuts


def _cuttings(signature: Signature, graph: Graph) -> Iterator[tuple[str, list[Group]]]:
    """The most fused first."""
    always: list[Node] = []

    def fuse(cuts: Sequence[Node] = (), tallied: Sequence[Node] = (), merge: bool = True) -> list[Group]:
        return grouped(signature, graph, [*always, *cuts], tallied, merge)

    plain = fuse()
    if always := _product_cuts(graph, plain):
        plain = fuse()
    rows = [group for group in plain if isinstance(group, RowGroup)]
    reductions = [node for node in graph.nodes if any(node in group.tracer.inlined for group in rows)]
    name = "full"
    if tallied := _column_reductions(rows, reductions):
        both = fuse(tallied=tallied)
        if sum(bool(group.stage.tallies) for group in both if isinstance(group, RowGroup)) == 1:
            yield name, both
            name = "rows"
    yield name, plain
    broadcast = {node.args[0] for node in graph.nodes if node.op is Op.BROADCAST}
    reused = set(ordered(broadcast, lambda node: node.args))
    cuts = [node for node in reductions if node in reused]
    for number, node in enumerate((_costly_broadcasts(graph.nodes) + cuts)[:MAX_CUT_CHOICES], 1):
        yield f"cut{number}-{node.op}", fuse([node])
    yield "none", fuse(cuts, merge=False)


@lru_cache(maxsize=32)
def fusions(region: Region, units: Units) -> tuple[Fusion, ...]:
    """The distinct cuts of `region`, the most fused first. Only the first way to run its products is cut further."""
    found: dict[object, Fusion] = {}
    for way in ways(region, units):
        first = not found
        with suppress(UnfusableError):
            for name, groups in _cuttings(region.signature, rewritten(region, units, way)):
                written = dict.fromkeys(root.buffer for group in groups for root in group.roots)
                scratch = tuple(buffer for buffer in written if buffer.home is Home.SCRATCH)
                stages = tuple(group.stage for group in groups)
                key = tuple((*g.stage.extents.items(), len(g.stage.scalars), len(g.roots)) for g in groups)
                if not first:
                    found.setdefault(key, Fusion(way.value, stages, scratch, way.value))
                    break
                found.setdefault(key, Fusion(name, stages, scratch, "full"))
    return tuple(found.values())
