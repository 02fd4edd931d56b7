"""A campaign's candidates, their evidence, and the errands of outsiders, as plain values."""

from collections.abc import Mapping
from enum import StrEnum, auto

from cotensor_world.contract import Choice
from cotensor_world.errors import InputError, excerpt
from cotensor_world.history import History, changes
from cotensor_world.quantities import Quantity, total
from cotensor_world.reasoning import AgentRequest
from cotensor_world.records import Failed, Measured, Observation, Outcome, Proposal, Synthesised, Tool
from cotensor_world.values import Value


class Stage(StrEnum):
    PENDING = auto()
    SKIPPED = auto()
    """The campaign ended first."""
    FAILED = auto()
    COMPILED = auto()
    """There is no device to time it on."""
    MEASURED = auto()
    ADMITTED = auto()
    REJECTED = auto()
    INCONCLUSIVE = auto()
    STALE = auto()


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
    candidate, contract = proposal.candidate, history.contract
    assert history.started
    settled = [history.evaluation(*item) for item in enumerate(candidate.variants)]
    timings = [
        (task, seen.outcome.metrics)
        for task, seen in zip(contract.tasks, settled, strict=True)
        if seen and isinstance(seen.outcome, Measured)
    ]
    settled += [history.synthesis(candidate.hardware)] if candidate.hardware else []
    outcomes, metrics = [seen.outcome for seen in settled if seen], {}
    if complete := len(timings) == len(contract.tasks):
        metrics = {
            name.value: total(found[name].times(task.count) for task, found in timings)
            for name in contract.measured
            if name in timings[0][1]
        }
        metrics |= next((outcome.metrics for outcome in outcomes if isinstance(outcome, Synthesised)), {})
    failure = next((outcome.reason for outcome in outcomes if isinstance(outcome, Failed)), "")
    judged = next((j for j in history.fresh_judgements(versions) if j.candidate == candidate.id), None)
    if judged:
        status = Stage(judged.status)
    elif candidate.id not in history.proposals or changes(history.started.versions, versions):
        status = Stage.STALE
    elif failure or not all(settled):
        status = Stage.FAILED if failure else Stage.SKIPPED if history.stopped else Stage.PENDING
    else:
        status = Stage.MEASURED if complete else Stage.COMPILED
    return CandidateSummary(
        id=candidate.id,
        status=status,
        config=proposal.config,
        author=proposal.author,
        rationale=proposal.rationale,
        parent=proposal.parent,
        metrics=metrics,
        shapes={task.label: found for task, found in timings},
        failure=failure,
        design=judged.design if judged else None,
    )


def summarise_evidence(history: History, proposal: Proposal, versions: Mapping[str, str]) -> list[EvidenceSummary]:
    """Stale observations too."""
    candidate = proposal.candidate
    labels: dict[str | None, str | None] = {candidate.hardware: None}
    labels |= {v.id: task.label for v, task in zip(candidate.variants, history.contract.tasks, strict=True)}

    def summary(seen: Observation) -> EvidenceSummary:
        assert history.started
        device = seen.context.device
        moved = [f"it was observed on {device.name}"] * (device != history.started.device)
        return EvidenceSummary(
            key=seen.key,
            tool=seen.tool,
            shape=labels[seen.subject],
            device=device.name,
            versions=seen.context.versions,
            outcome=seen.outcome,
            seconds=seen.seconds,
            reused=seen.key in history.reused,
            stale=(*changes(seen.context.versions, versions), *moved),
        )

    return [summary(history.observations[key]) for key, seen in history.sightings.items() if seen.subject in labels]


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
