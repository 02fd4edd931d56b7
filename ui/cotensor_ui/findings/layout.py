"""Where each part of an assurance graph goes in its drawing.

A check joins many artefacts, so arrows between boxes would tangle. Instead everything has a row, in layers, and each
group of like artefacts has a rail that runs down from its row. A later row has a stop on each rail that it rests on.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from cotensor_ui.assurance import AssuranceGraph, Edge, Node
from cotensor_ui.findings.claims import Claims, Entry
from cotensor_world.assurance import BLOCK
from cotensor_world.records import Kind

_ROW, _TITLE, _GAP, _LABELS = 26, 26, 5, 124
"""Heights in pixels. The rails are named again above the claims."""
_FAMILIES = 4
"""The most rows that the artefacts of one kind, other than tools, are told apart into by their names."""


@dataclass(frozen=True, eq=False)
class Group:
    """Like artefacts. Those that have changed, or are stale, are never in one with those that are not."""

    column: int
    label: str
    members: list[Node]
    makers: list[Edge]

    @property
    def kind(self) -> str:
        return self.members[0].kind

    @property
    def state(self) -> str:
        return _state(self.members[0])

    @property
    def made_by(self) -> list[str]:
        return list(dict.fromkeys(edge.obligation for edge in self.makers))


@dataclass(frozen=True)
class Stop:
    group: Group
    used: int
    """Of its members."""


@dataclass(frozen=True)
class Row:
    it: Group | Entry
    y: int
    """Of its middle."""
    stops: list[Stop]
    """From left to right."""


@dataclass(frozen=True)
class Layer:
    name: str
    """`given`, `made` or a horizon."""
    top: int
    bottom: int
    rows: list[Row]


@dataclass(frozen=True)
class Layout:
    groups: list[Group]
    """Each after those that it was made from."""
    artefacts: list[Layer]
    horizons: list[Layer]
    ends: dict[int, int]
    """By column, how far down its rail runs. One that nothing rests on has none."""


def _state(node: Node) -> str:
    return "changed" if node.changed else "stale" if node.stale else ""


def _depths(graph: AssuranceGraph) -> dict[str, int]:
    """How many checks lie between each artefact and those that were given."""
    waiting, depths, depth = {name for edge in graph.edges for name in edge.makes}, Counter[str](), 0
    while waiting:
        depth += 1
        ready = {name for edge in graph.edges if waiting.isdisjoint(edge.inputs) for name in edge.makes} & waiting
        depths.update(dict.fromkeys(ready or waiting, depth))  # a check may give back the very bytes that it took
        waiting -= ready or waiting
    return depths


def _family(node: Node) -> str:
    """What "mapping of conv1" and "mapping of fc" have in common."""
    if node.kind in (Kind.REGION, Kind.TERMS):
        return node.kind
    return BLOCK.strip() if node.name.startswith(BLOCK) else node.name.partition(" of ")[0].partition(" at ")[0]


def _groups(graph: AssuranceGraph) -> list[Group]:
    depths, families = _depths(graph), defaultdict[tuple[int, str], set[str]](set)
    for node in graph.nodes:
        families[depths[node.id], node.kind].add(_family(node))
    alike: dict[tuple[int, int, str, str], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        apart = node.kind == Kind.TOOL or len(families[depths[node.id], node.kind]) <= _FAMILIES
        rank = list(Kind).index(Kind(node.kind))
        alike[depths[node.id], rank, _family(node) if apart else node.kind, _state(node)].append(node)
    groups = []
    for column, ((*_, family, _), members) in enumerate(sorted(alike.items())):
        names = {node.id for node in members}
        label = f"{family} × {len(members)}" if len(members) > 1 else members[0].name
        groups.append(Group(column, label, members, [e for e in graph.edges if not names.isdisjoint(e.makes)]))
    return groups


def _stops(checks: Iterable[Edge], groups: Sequence[Group]) -> list[Stop]:
    inputs = {name for check in checks for name in check.inputs}
    return [Stop(group, used) for group in groups if (used := sum(node.id in inputs for node in group.members))]


def _layers(parts: Iterable[tuple[str, Sequence[tuple[Group | Entry, list[Stop]]]]], top: int) -> Iterator[Layer]:
    for name, some in parts:
        if rows := [Row(it, top + _TITLE + _ROW * at + _ROW // 2, stops) for at, (it, stops) in enumerate(some)]:
            yield Layer(name, top, bottom := rows[-1].y + _ROW // 2 + _GAP, rows)
            top = bottom + _GAP


def lay_out(claims: Claims) -> Layout:
    groups = _groups(claims.graph)
    given = [(group, list[Stop]()) for group in groups if not group.makers]
    made = [(group, _stops(group.makers, groups[: group.column])) for group in groups if group.makers]
    artefacts = list(_layers([("given", given), ("made", made)], 0))
    judged = [(name, [(entry, _stops(entry.checks, groups)) for entry in some]) for name, some in claims.by_horizon]
    horizons = list(_layers(judged, artefacts[-1].bottom + _LABELS if artefacts else 0))
    ends = {stop.group.column: row.y for layer in artefacts + horizons for row in layer.rows for stop in row.stops}
    return Layout(groups, artefacts, horizons, ends)
