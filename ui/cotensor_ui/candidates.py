"""A campaign's candidates, their evidence, and the errands of outsiders, as plain values."""

from collections.abc import Iterable, Mapping

from cotensor_ui.rows import Row, Rows, Stage
from cotensor_world.contract import Choice
from cotensor_world.errors import InputError, excerpt
from cotensor_world.history import History
from cotensor_world.outlines import Entry
from cotensor_world.quantities import Quantity, total
from cotensor_world.reasoning import AgentRequest
from cotensor_world.records import Failed, Measured, Observation, Outcome, Proposal, Synthesised, Tool
from cotensor_world.values import Value


class CandidateSummary(Value):
    id: str
    status: Stage
    config: dict[str, Choice]
    author: str
    rationale: str
    parent: str | None
    metrics: dict[str, Quantity]
    """From the search, summed over the tuning shapes. A verdict has the verifier's own."""
    shapes: dict[str, dict[str, Quantity]]
    """The same for each tuning shape, or distinct layer, that has been measured."""
    failure: str
    design: str | None
    """The id of its verdict, once it has one."""


class EvidenceSummary(Value):
    key: str
    event: int
    """Where it stands in the ledger."""
    tool: Tool
    shape: str | None
    """None for what belongs to the hardware."""
    device: str
    versions: dict[str, str]
    outcome: Outcome
    seconds: float
    reused: bool
    stale: tuple[str, ...]


class ErrandSummary(Value):
    id: int
    author: str
    agent: str | None
    """None where a verdict was asked for."""
    candidate: str | None
    done: bool
    candidates: tuple[str, ...]
    """Those that were proposed, or judged."""
    detail: str


def find_proposal(proposals: Mapping[str, Proposal], prefix: str, key: tuple[str, ...] = ()) -> Proposal:
    wanted = prefix.strip().lower()
    found = [name for name in proposals if wanted and name.startswith(wanted)]
    if not found:
        cause = f"no candidate of this campaign has an id that starts with {excerpt(prefix)}"
        raise InputError(cause, "List the campaign's candidates", code="invalid" if key else "not_found", key=key)
    if len(found) > 1:
        raise InputError(f"{excerpt(prefix)} fits several candidates", "Give more of the id", key=key)
    return proposals[found[0]]


def summarise_candidate(history: History, proposal: Proposal, versions: Mapping[str, str]) -> CandidateSummary:
    return summarise_candidates(history, [history.all_entries[proposal.candidate.id]], versions)[0]


def summarise_candidates(
    history: History, entries: Iterable[Entry], versions: Mapping[str, str]
) -> list[CandidateSummary]:
    rows = list(map(Rows(history, versions).of, entries))
    history.prefetch(part for row in rows for part in (row.entry, *row.settled, row.synthesis))
    proposals = history.all_proposals
    return [_candidate(history, row, proposals[row.id]) for row in rows]


def _candidate(history: History, row: Row, proposal: Proposal) -> CandidateSummary:
    contract = history.contract
    outcomes = [seen.outcome if (seen := history.whole(part)) else None for part in (*row.settled, row.synthesis)]
    pairs = zip(contract.tasks, outcomes, strict=False)
    timings, metrics = [(task, outcome.metrics) for task, outcome in pairs if isinstance(outcome, Measured)], {}
    if len(timings) == len(contract.tasks):
        metrics = {
            name.value: total(found[name].times(task.count) for task, found in timings)
            for name in contract.measured
            if name in timings[0][1]
        }
        metrics |= outcomes[-1].metrics if isinstance(outcomes[-1], Synthesised) else {}
    return CandidateSummary(
        id=row.id,
        status=row.stage,
        config=proposal.config,
        author=proposal.author,
        rationale=proposal.rationale,
        parent=proposal.parent,
        metrics=metrics,
        shapes={task.label: found for task, found in timings},
        failure=next((outcome.reason for outcome in outcomes if isinstance(outcome, Failed)), ""),
        design=row.judgement.design if row.judgement else None,
    )


def summarise_evidence(history: History, proposal: Proposal, versions: Mapping[str, str]) -> list[EvidenceSummary]:
    """Stale observations too."""
    candidate = proposal.candidate
    labels: dict[str | None, str | None] = {candidate.hardware: None}
    labels |= {v.id: task.label for v, task in zip(candidate.variants, history.contract.tasks, strict=True)}

    def summary(seen: Observation) -> EvidenceSummary:
        return EvidenceSummary(
            key=seen.key,
            event=history.sightings[seen.key].sequence,
            tool=seen.tool,
            shape=labels[seen.subject],
            device=seen.context.device.name,
            versions=seen.context.versions,
            outcome=seen.outcome,
            seconds=seen.seconds,
            reused=seen.key in history.reused,
            stale=tuple(history.why_outdated(seen.context, versions)),
        )

    history.prefetch(found := [seen for seen in history.sightings.values() if seen.subject in labels])
    return [summary(history.observations[seen.key]) for seen in found]


def summarise_errand(history: History, event: int) -> ErrandSummary:
    errand, answer = history.errands[event], history.minutes.answers.get(event)
    dropped = not answer and event < history.stopped_at
    return ErrandSummary(
        id=event,
        author=errand.author,
        agent=errand.agent if isinstance(errand, AgentRequest) else None,
        candidate=None if isinstance(errand, AgentRequest) else errand.candidate,
        done=bool(answer or dropped),
        candidates=answer.candidates if answer else (),
        detail=answer.detail if answer else "the campaign ended first" * dropped,
    )
