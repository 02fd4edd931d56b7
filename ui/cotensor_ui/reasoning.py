"""How a search went about its work: what a model contributed, what was retrieved, and what was concluded."""

from collections.abc import Mapping, Sequence

from rich.console import Console

from cotensor_ui.tables import table
from cotensor_world.history import History
from cotensor_world.quantities import format_amount, plural
from cotensor_world.reasoning import Conjecture, Ending, Exchange, Hypothesis, Minutes, Reasoning, Remark, Retrieval
from cotensor_world.records import Tool
from cotensor_world.values import Value

NEAR = 0.03
_SHOWN = 6


class ModelSummary(Value):
    name: str
    requests: int
    failed: int
    last_failure: str
    tokens: int
    estimated: bool
    """The server did not count all of them."""
    seconds: float
    """Summed over the requests, some of which overlap."""
    proposals: int
    """That it had a part in."""
    by_role: dict[str, int]
    refused: int


class HypothesisSummary(Value):
    statement: str
    conjecture: Conjecture
    scope: str
    confidence: float
    evidence: tuple[str, ...]
    stale: tuple[str, ...]


class PriorSummary(Value):
    source: str
    scope: str
    observations: int
    closeness: float
    weight: float


class ReasoningSummary(Value):
    model: ModelSummary | None
    """None if no request was made."""
    unadvised: bool
    """The search was meant to use a model, and no proposal came from one."""
    near_best_after: dict[str, int]
    """For each task that is searched alone, the evaluations until its time was within 3% of the best that was found."""
    priors: tuple[PriorSummary, ...]
    hypotheses: tuple[HypothesisSummary, ...]
    profiles: int
    remarks: tuple[Remark, ...]


def summarise_model(minutes: Minutes, advisers: Sequence[Sequence[str]]) -> ModelSummary | None:
    """`advisers` has, for each proposal, the roles that had a part in it."""
    if not (exchanges := minutes.exchanges):
        return None
    failed = [exchange for exchange in exchanges if exchange.ending is not Ending.COMPLETE]
    roles = dict.fromkeys(exchange.author for exchange in exchanges)
    return ModelSummary(
        name=", ".join(dict.fromkeys(exchange.model for exchange in exchanges)),
        requests=len(exchanges),
        failed=len(failed),
        last_failure=failed[-1].detail if failed else "",
        tokens=minutes.tokens,
        estimated=any(exchange.tokens.estimated for exchange in exchanges),
        seconds=sum(exchange.seconds for exchange in exchanges),
        proposals=sum(map(bool, advisers)),
        by_role={role: sum(role in some for some in advisers) for role in sorted(roles)},
        refused=sum(refusal.author in roles for refusal in minutes.refusals),
    )


def _near_best_after(history: History) -> dict[str, int]:
    found = {}
    for number, task in enumerate(history.contract.tasks):
        results = () if history.contract.technology else enumerate(history.evaluations(number), 1)
        if times := {place: seen.objectives["latency"] for place, seen in results if seen.objectives}:
            best = min(times.values())
            found[task.label] = next(place for place, time in times.items() if time <= (1 + NEAR) * best)
    return found


def _scope(history: History, tasks: Sequence[int]) -> str:
    return history.contract.tasks[tasks[0]].label if len(tasks) == 1 else plural(len(tasks), "layer")


def summarise_hypothesis(history: History, hypothesis: Hypothesis, versions: Mapping[str, str]) -> HypothesisSummary:
    scope = _scope(history, hypothesis.tasks)
    return HypothesisSummary(
        statement=str(hypothesis.conjecture).replace(f"{scope}/", ""),
        conjecture=hypothesis.conjecture,
        scope=scope,
        confidence=hypothesis.confidence,
        evidence=hypothesis.evidence,
        stale=tuple(history.staleness(hypothesis, versions)),
    )


def summarise_reasoning(history: History, versions: Mapping[str, str]) -> ReasoningSummary:
    minutes = history.minutes
    advisers = [entry.advisers for entry in history.all_entries.values()]
    return ReasoningSummary(
        model=summarise_model(minutes, advisers),
        unadvised=bool(minutes.exchanges or minutes.remarks) and not any(advisers),
        near_best_after=_near_best_after(history),
        priors=tuple(
            PriorSummary(scope=_scope(history, r.tasks), **r.model_dump(exclude={"kind", "tasks"}))
            for r in minutes.retrievals.values()
        ),
        hypotheses=tuple(
            summarise_hypothesis(history, h, versions)
            for h in sorted(minutes.hypotheses.values(), key=lambda h: -h.confidence)
            if h.held
        ),
        profiles=[seen.tool for seen in history.sightings.values()].count(Tool.PROFILE),
        remarks=tuple(dict.fromkeys(minutes.remarks)),
    )


def notice(record: Reasoning, earlier: Minutes) -> str | None:
    """A line of progress, for a record that deserves one."""
    match record:
        case Exchange(ending=Ending.COMPLETE):
            return f"{record.author} role: {record.tokens.total:,} tokens of {record.model} in {record.seconds:.1f} s"
        case Exchange():
            return f"{record.author} role: {record.ending}. {record.detail}"
        case Remark() if record not in earlier.remarks:
            return f"{record.author}: {record.text}"
        case Retrieval() if (record.tasks, record.source) not in earlier.retrievals:
            return f"prior: {plural(record.observations, 'result')} of {record.source}"
    return None


def describe_model(model: ModelSummary) -> str:
    roles = ", ".join(f"{role} {count}" for role, count in model.by_role.items())
    tokens = f"{'about ' * model.estimated}{model.tokens:,} tokens"
    failures = f"; {model.failed} failed, the last: {model.last_failure}" * bool(model.failed)
    return (
        f"{model.name} had a part in {plural(model.proposals, 'proposal')} ({roles}); {model.refused} refused. "
        f"{plural(model.requests, 'request')}, {tokens}, {format_amount(model.seconds, 's')}{failures}"
    )


def show_reasoning(console: Console, reasoning: ReasoningSummary) -> None:
    rows = [["model", describe_model(model)] for model in [reasoning.model] if model]
    rows += [
        ["pace", f"{label}: within {NEAR:.0%} of its best time after {plural(count, 'evaluation')}"]
        for label, count in list(reasoning.near_best_after.items())[:_SHOWN]
    ]
    rows += [
        ["prior", f"{p.scope}: {p.source}; closeness {p.closeness:.2f}, weight now {p.weight:.2f}"]
        for p in reasoning.priors[:_SHOWN]
    ]
    rows += [
        [
            "stale" if h.stale else "hypothesis",
            f"{h.scope}: {h.statement} (confidence {h.confidence:.2f}, from {plural(len(h.evidence), 'observation')})",
        ]
        for h in reasoning.hypotheses[:_SHOWN]
    ]
    rows += [["remark", f"{remark.author}: {remark.text}"] for remark in reasoning.remarks[-_SHOWN:]]
    if rows:
        console.print("\nSearch")
        table(console, ["", ""], rows)
