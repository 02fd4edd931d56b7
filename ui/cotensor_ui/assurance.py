"""A verdict as its reviewer reads it: obligations, and the graph of artefacts and checks beneath them."""

from collections.abc import Collection

from cotensor_world.assurance import dependants
from cotensor_world.records import Claim, Judgement, Result
from cotensor_world.values import Value


class ObligationSummary(Value):
    name: str
    horizon: str
    result: str
    evidence: str
    statement: str
    detail: str
    moved_to: str | None
    """The obligation that holds in its place, if it could not be decided ahead of time."""
    checks: int
    reused: int
    """Of those checks, how many were made for an earlier verdict."""
    stale: int


class Node(Value):
    id: str
    kind: str
    name: str
    digest: str
    version: str | None
    """Of a tool."""
    changed: str | None
    """How it differs now."""
    stale: bool
    """It has changed, or was made from something that has."""


class Edge(Value):
    """One check of one obligation."""

    key: str
    obligation: str
    scope: str
    horizon: str
    evidence: str
    guarantee: str
    assumptions: dict[str, tuple[str, ...]]
    """Each with the obligations that meet it."""
    checker: str
    trusted: tuple[str, ...]
    inputs: tuple[str, ...]
    makes: tuple[str, ...]
    result: str
    detail: str
    bounded_to: int | None
    """Cycles, if it is a bounded check."""
    seconds: float
    reused_from: int | None
    """The event of the verdict that it was made for."""
    stale: bool


class AssuranceGraph(Value):
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]


def summarise_obligations(judgement: Judgement, changed: Collection[str]) -> tuple[ObligationSummary, ...]:
    stale, still_open = dependants(judgement, changed)[0], {claim.obligation.name for claim in judgement.open_claims}

    def summary(claim: Claim) -> ObligationSummary:
        obligation = claim.obligation
        moved = claim.result is not Result.PASS and obligation.name not in still_open
        return ObligationSummary(
            **obligation.model_dump(include={"name", "horizon", "statement"}),
            result=claim.result,
            evidence=claim.evidence,
            detail=claim.detail,
            moved_to=obligation.moves_to if moved else None,
            checks=len(claim.checks),
            reused=sum(check.origin is not None for check in claim.checks),
            stale=sum(check.key in stale for check in claim.checks),
        )

    return tuple(map(summary, judgement.claims))


def assurance_graph(judgement: Judgement, changed: dict[str, str]) -> AssuranceGraph:
    """`changed` is as `History.changed` gives it."""
    stale, reached = dependants(judgement, changed)
    nodes = (
        Node(
            id=node.id,
            **node.model_dump(),
            version=judgement.versions.get(node.name) if node.kind == "tool" else None,
            changed=changed.get(node.id),
            stale=node.id in reached,
        )
        for node in judgement.artefacts
    )
    edges = (
        Edge(
            **check.model_dump(include={"key", "scope", "inputs", "result", "detail", "seconds"}),
            obligation=claim.obligation.name,
            horizon=claim.obligation.horizon,
            evidence=claim.obligation.evidence if check.cycles is None else claim.evidence,
            guarantee=claim.obligation.statement,
            assumptions={text: tuple(judgement.establishing(text)) for text in claim.obligation.assumes},
            checker=claim.obligation.checker,
            trusted=tuple(dict.fromkeys((*claim.obligation.trusted, *check.trusted))),
            makes=tuple(node.id for node in check.makes),
            bounded_to=check.cycles,
            reused_from=check.origin.event if check.origin else None,
            stale=check.key in stale,
        )
        for claim in judgement.claims
        for check in claim.checks
    )
    return AssuranceGraph(nodes=tuple(nodes), edges=tuple(edges))
