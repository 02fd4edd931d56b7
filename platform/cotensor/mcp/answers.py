"""What the tools return: the service's answers, cut down for a context window. Fields at their default are left out."""

from collections.abc import Mapping, Sequence

from pydantic import Field

from cotensor.service.messages import Check, Space
from cotensor_ui.candidates import CandidateSummary, ErrandSummary, EvidenceSummary
from cotensor_ui.inspection import GroupSummary
from cotensor_ui.rows import Stage
from cotensor_ui.summary import CampaignSummary, DesignSummary
from cotensor_world.contract import Choice, Contract, Objective
from cotensor_world.errors import CotensorError
from cotensor_world.history import dominates
from cotensor_world.quantities import Quantity
from cotensor_world.records import Built, Failed, KernelResources, Measured, Profiled, Result, Status
from cotensor_world.values import Value

SHORT_ID = 12
_TEXT, _SHAPES, _VARIABLES, _GROUPS, _DESIGNS, _WARNINGS = 400, 8, 48, 3, 6, 5
_HEADLINES = (*Objective, "speedup", "baseline_latency", "share_of_limit", "scratch")
_MEANINGFUL = (Stage.MEASURED, Stage.ADMITTED, Stage.INCONCLUSIVE)


def _clipped(text: str) -> str:
    return text if len(text) <= _TEXT else text[:_TEXT] + "..."


def _if_short(config: dict[str, Choice]) -> dict[str, Choice] | str:
    return config if len(config) <= _VARIABLES else f"{len(config)} variables: see read_candidate"


def _rounded(metrics: Mapping[str, Quantity]) -> dict[str, Quantity]:
    return {
        name: found.model_copy(
            update={"value": float(f"{found.value:.5g}"), "uncertainty": float(f"{found.uncertainty:.2g}")}
        )
        for name, found in metrics.items()
    }


class Refusal(Value):
    code: str
    cause: str
    remedy: str = ""
    path: str = ""

    @staticmethod
    def of(error: CotensorError) -> "Refusal":
        cause = f"{error.place}: {error.cause}" if error.place else error.cause
        return Refusal(code=error.code, cause=cause, remedy=error.remedy, path=".".join(error.key))

    def __str__(self) -> str:
        return f"[{self.code}] {self.path}{': ' * bool(self.path)}{self.cause}. {self.remedy}."


class Outcome(Value):
    """Of one proposal."""

    accepted: bool
    candidate: str = ""
    refusal: Refusal | None = None
    ignored: tuple[str, ...] = ()
    """Variables that do not exist under the others' values."""
    predicted: dict[str, Quantity] = Field(default_factory=dict)

    @staticmethod
    def of(check: Check) -> "Outcome":
        return Outcome(
            accepted=check.acceptable,
            candidate=(check.candidate or "")[:SHORT_ID],
            refusal=None if check.acceptable else Refusal(code=check.code or CotensorError.code, cause=check.reason),
            ignored=check.ignored,
            predicted=_rounded(check.predicted),
        )


class Outcomes(Value):
    outcomes: tuple[Outcome, ...]
    next: str


class CandidateBrief(Value):
    id: str
    status: Stage
    config: dict[str, Choice] | str
    author: str
    metrics: dict[str, Quantity] = Field(default_factory=dict)
    latency_by_shape: dict[str, Quantity] = Field(default_factory=dict)
    over_limit: tuple[str, ...] = ()
    failure: str = ""
    design: str | None = None

    @staticmethod
    def of(found: CandidateSummary, contract: Contract) -> "CandidateBrief":
        shapes = found.shapes if 1 < len(contract.tasks) <= _SHAPES else {}
        return CandidateBrief(
            id=found.id[:SHORT_ID],
            status=found.status,
            config=_if_short(found.config),
            author=found.author,
            metrics=_rounded({name: value for name, value in found.metrics.items() if name in contract.measured}),
            latency_by_shape=_rounded({label: metrics[Objective.LATENCY] for label, metrics in shapes.items()}),
            over_limit=_over_limit(found, contract),
            failure=_clipped(found.failure),
            design=found.design,
        )


def _over_limit(found: CandidateSummary, contract: Contract) -> tuple[str, ...]:
    seen = found.metrics
    return tuple(name for name, most in contract.bounds.items() if name in seen and seen[name].value > most)


def ranked(candidates: Sequence[CandidateSummary], contract: Contract) -> list[CandidateSummary]:
    """Those with a result: within the limits first, then the Pareto set, and each by the first objective."""
    found = [c for c in candidates if c.status in _MEANINGFUL and all(o in c.metrics for o in contract.objectives)]
    scores = {c.id: [c.metrics[name].value for name in contract.objectives] for c in found}
    found.sort(key=lambda c: (bool(_over_limit(c, contract)), scores[c.id]))
    front: dict[str, list[float]] = {}
    for candidate in found:
        if not any(dominates(other, scores[candidate.id]) for other in front.values()):
            front[candidate.id] = scores[candidate.id]
    return sorted(found, key=lambda c: (bool(_over_limit(c, contract)), c.id not in front))


class Candidates(Value):
    candidates: tuple[CandidateBrief, ...]
    total: int
    next_offset: int | None = None


class DesignBrief(Value):
    id: str
    candidate: str
    status: str
    review: str
    config: dict[str, Choice] | str
    metrics: dict[str, Quantity] = Field(default_factory=dict)
    """The verifier's own."""
    passed: tuple[str, ...] = ()
    unmet: dict[str, str] = Field(default_factory=dict)
    stale: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()

    @staticmethod
    def of(design: DesignSummary, *, caveats: bool) -> "DesignBrief":
        return DesignBrief(
            id=design.id,
            candidate=design.candidate[:SHORT_ID],
            status=design.status,
            review=design.review.standing,
            config=_if_short(design.config),
            metrics=_rounded({name: found for name, found in design.metrics.items() if name in _HEADLINES}),
            passed=tuple(o.name for o in design.obligations if o.result == Result.PASS),
            unmet={
                o.name: _clipped(f"{o.result}: {o.detail}")
                for o in design.obligations
                if o.result != Result.PASS and not o.moved_to
            },
            stale=design.stale,
            not_checked=design.not_checked if caveats else (),
        )


class Request(Value):
    """For an agent or a verdict."""

    id: int
    asked_for: str
    done: bool
    candidates: tuple[str, ...] = ()
    detail: str = ""

    @staticmethod
    def of(errand: ErrandSummary) -> "Request":
        subject = errand.candidate[:SHORT_ID] if errand.candidate else "the best"
        return Request(
            id=errand.id,
            asked_for=f"the agent {errand.agent}" if errand.agent else f"a verdict on {subject}",
            done=errand.done,
            candidates=tuple(name[:SHORT_ID] for name in errand.candidates),
            detail=_clipped(errand.detail),
        )


class Progress(Value):
    campaign: str
    name: str
    target: str
    device: str | None = None
    search: str
    status: str
    reason: str = ""
    idle: bool
    evaluations: int
    budget: int
    warnings: tuple[str, ...] = ()
    candidates: dict[Stage, int] = Field(default_factory=dict)
    """How many have reached each stage."""
    best: tuple[CandidateBrief, ...] = ()
    last_failure: CandidateBrief | None = None
    requests: tuple[Request, ...] = ()
    designs: tuple[DesignBrief, ...] = ()
    not_admitted: tuple[DesignBrief, ...] = ()
    next: str

    @staticmethod
    def of(summary: CampaignSummary) -> "Progress":
        designs = enumerate(summary.designs[:_DESIGNS])
        return Progress(
            **summary.model_dump(
                include={"campaign", "name", "target", "device", "search", "status", "idle", "evaluations", "budget"}
            ),
            reason=_clipped(summary.reason),
            warnings=tuple(map(_clipped, summary.warnings[:_WARNINGS])),
            designs=tuple(DesignBrief.of(design, caveats=rank == 0) for rank, design in designs),
            not_admitted=tuple(DesignBrief.of(design, caveats=False) for design in summary.not_admitted[-2:]),
            next=_next_move(summary),
        )


def _next_move(summary: CampaignSummary) -> str:
    if summary.status == Status.RUNNING and summary.idle:
        if not summary.evaluations + summary.reused:
            return "Call read_space, then propose_candidates or run_agent"
        return "Call propose_candidates or run_agent for more, or request_verdict to finish"
    if summary.status == Status.RUNNING:
        return "Work is under way: call wait_for_results"
    if summary.status == Status.ADMITTED:
        return "It has ended with a design. read_source gives its code; only a person can approve it"
    if summary.status == Status.REJECTED:
        return "It has ended with no design. See the reason, and create a campaign that avoids it"
    return "It has stopped; see the reason. resume_campaign carries on"


class VariableBrief(Value):
    values: tuple[Choice, ...]
    meaning: str
    start: Choice | None = None
    only_if: tuple[str, ...] = ()


class GroupBrief(Value):
    group: int
    variables: dict[str, VariableBrief]
    rules: dict[str, str] = Field(default_factory=dict)
    coupled: tuple[str, ...] = ()

    @staticmethod
    def of(number: int, group: GroupSummary, start: Mapping[str, Choice]) -> "GroupBrief":
        variables = {
            v.name: VariableBrief(values=v.domain, meaning=v.meaning, start=start.get(v.name), only_if=v.exists_when)
            for v in group.variables
        }
        coupled = tuple(f"{', '.join(c.variables)}: {c.reason} ({c.kind})" for c in group.couplings)
        return GroupBrief(group=number, variables=variables, rules=group.rules, coupled=coupled)


class SpaceBrief(Value):
    device: str
    minimise: tuple[Objective, ...]
    limits: dict[str, Quantity] = Field(default_factory=dict)
    groups: tuple[GroupBrief, ...]
    next_group: int | None = None

    @staticmethod
    def of(space: Space, first: int) -> "SpaceBrief":
        shown, end = enumerate(space.groups[first : first + _GROUPS], first), first + _GROUPS
        return SpaceBrief(
            device=space.device,
            minimise=space.contract.objectives,
            limits=space.contract.limits,
            groups=tuple(GroupBrief.of(number, group, space.start) for number, group in shown),
            next_group=end if end < len(space.groups) else None,
        )


class EvidenceBrief(Value):
    tool: str
    shape: str | None = None
    outcome: str
    metrics: dict[str, Quantity] = Field(default_factory=dict)
    counters: dict[str, Quantity] = Field(default_factory=dict)
    """A profiler's, which explain a time and are not one."""
    resources: KernelResources | None = None
    limited_by: str | None = None
    failure: str = ""
    stale: tuple[str, ...] = ()

    @staticmethod
    def of(seen: EvidenceSummary) -> "EvidenceBrief":
        found = seen.outcome
        return EvidenceBrief(
            tool=seen.tool,
            shape=seen.shape,
            outcome=found.kind,
            metrics={} if isinstance(found, Built | Profiled | Failed) else _rounded(found.metrics),
            counters=_rounded(found.counters) if isinstance(found, Profiled) else {},
            resources=found.resources if isinstance(found, Built) else None,
            limited_by=found.limited_by if isinstance(found, Measured | Profiled) else None,
            failure=found.reason[: 5 * _TEXT] if isinstance(found, Failed) else "",
            stale=seen.stale,
        )


class CandidateReport(Value):
    candidate: CandidateBrief
    parent: str = ""
    rationale: str = ""
    verdict: DesignBrief | None = None
    evidence: tuple[EvidenceBrief, ...] = ()
    next_cursor: str | None = None


class Source(Value):
    part: str
    other_parts: tuple[str, ...] = ()
    admitted: bool
    text: str
    next_offset: int | None = None
