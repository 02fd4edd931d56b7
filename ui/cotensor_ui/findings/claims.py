"""Every obligation of a contract, by horizon, with what a verdict says of it and the artefacts beneath it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from cotensor_ui.assurance import AssuranceGraph, Edge, Node, ObligationSummary, assurance_graph, summarise_obligations
from cotensor_ui.findings.view import View
from cotensor_world.obligations import Obligation
from cotensor_world.records import Judgement
from cotensor_world.space import Horizon
from cotensor_world.targets import TARGETS


@dataclass(frozen=True, eq=False)
class Entry:
    """One obligation. It has no summary if it was not judged."""

    obligation: Obligation
    summary: ObligationSummary | None = None
    checks: tuple[Edge, ...] = ()

    @property
    def name(self) -> str:
        return self.obligation.name

    @property
    def outcome(self) -> str:
        if not self.summary:
            return "not judged"
        return "moved" if self.summary.moved_to else self.summary.result

    @property
    def bounded_to(self) -> int | None:
        return min((check.bounded_to for check in self.checks if check.bounded_to is not None), default=None)

    @property
    def evidence(self) -> str:
        if self.bounded_to is not None:
            return "bounded check"
        return "no " * (self.outcome == "moved") + self.obligation.evidence.replace("_", " ")

    @property
    def stale(self) -> int:
        return self.summary.stale if self.summary else 0

    @property
    def origins(self) -> list[int]:
        """The events of the verdicts that its reused checks were made for."""
        return sorted({check.reused_from for check in self.checks if check.reused_from is not None})

    @cached_property
    def trusted(self) -> list[str]:
        return list(dict.fromkeys((*self.obligation.trusted, *(part for c in self.checks for part in c.trusted))))

    @cached_property
    def shared(self) -> list[str]:
        """The artefacts that every one of its checks rests on."""
        first = dict.fromkeys(self.checks[0].inputs) if self.checks else ()
        return [name for name in first if all(name in check.inputs for check in self.checks)]


@dataclass(frozen=True)
class Claims:
    entries: dict[str, Entry]
    """By name, those of the design horizon first."""
    meeting: dict[str, list[str]]
    """For each assumption of a claim, the obligations that passed and meet it."""
    graph: AssuranceGraph
    event: int | None
    """Of the verdict, if there is one."""

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.id: node for node in self.graph.nodes}

    @property
    def by_horizon(self) -> Iterator[tuple[Horizon, list[Entry]]]:
        for horizon in Horizon:
            if some := [entry for entry in self.entries.values() if entry.obligation.horizon is horizon]:
                yield horizon, some

    def assuming(self, assumption: str) -> list[str]:
        return [name for name, entry in self.entries.items() if assumption in entry.obligation.assumes]

    def trusting(self, part: str) -> list[str]:
        return [name for name, entry in self.entries.items() if part in entry.trusted]

    def unmet(self, entry: Entry) -> bool:
        return any(self.meeting.get(text) == [] for text in entry.obligation.assumes)


def claims_of(view: View, candidate: str, judgement: Judgement | None) -> Claims:
    found, meeting, graph = dict[str, Entry](), dict[str, list[str]](), AssuranceGraph(nodes=(), edges=())
    if judgement:
        graph = assurance_graph(judgement, changed := view.history.changed(judgement, view.versions))
        for claim, summary in zip(judgement.claims, summarise_obligations(judgement, changed), strict=True):
            checks = tuple(edge for edge in graph.edges if edge.obligation == summary.name)
            found[summary.name] = Entry(claim.obligation, summary, checks)
            meeting |= {text: judgement.establishing(text) for text in claim.obligation.assumes}
    for obligation in TARGETS[view.contract.target].obligations(view.contract, view.history.is_foreign(candidate)):
        if not obligation.optional:
            found.setdefault(obligation.name, Entry(obligation))
    ordered = sorted(found.values(), key=lambda entry: list(Horizon).index(entry.obligation.horizon))
    event = view.event_of(judgement) if judgement else None
    return Claims({entry.name: entry for entry in ordered}, meeting, graph, event)
