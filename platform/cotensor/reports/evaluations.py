"""Every evaluation of a campaign, read through the `Api`, so that it may be a server's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum, auto

from cotensor.client import every
from cotensor.service.api import Api
from cotensor_world.contract import Choice, Contract, Task
from cotensor_world.foreign import SOURCE
from cotensor_world.history import changes
from cotensor_world.quantities import Quantity
from cotensor_world.recorded import Provenance
from cotensor_world.records import (
    Context,
    Event,
    Failed,
    Judgement,
    Measured,
    Observation,
    Opened,
    Proposal,
    Result,
    Reuse,
    Started,
    Status,
    Synthesised,
    Tool,
    Variant,
    Verdict,
)
from cotensor_world.values import digest

NO_DEVICE = "it compiled, and there was no device to run it on"


class Standing(StrEnum):
    """What a verifier has said of a variant."""

    ADMITTED = auto()
    WRONG = auto()
    UNCHECKED = auto()


@dataclass(frozen=True)
class Evaluation:
    """One variant at one tuning shape, or hardware that could not be synthesised."""

    timestamp: str
    candidate: str
    """The first that had it."""
    author: str
    task: str
    device: str
    config: Mapping[str, Choice]
    tool: Tool
    """The last that it reached."""
    standing: Standing
    failure: str | None
    metrics: Mapping[str, Quantity]
    samples: Sequence[float]
    """Of the latency. One that failed has neither metrics nor samples."""
    compile_seconds: float | None
    timing_seconds: float
    reused: bool
    superseded: bool
    """The campaign has since moved to another device, or to other tools."""


@dataclass(frozen=True)
class Results:
    campaign: str
    contract: Contract
    evaluations: Sequence[Evaluation]
    provenance: Provenance | None
    """None unless all are from one device and one set of tools."""


def gather(api: Api, campaign: str) -> Results:
    events = list(every(api.events, campaign))
    contract = next(event.record.contract for event in events if isinstance(event.record, Opened))
    trusted = {(verdict.id, verdict.status) for verdict in every(api.verdicts, campaign)}
    judged = (Judgement.model_validate_json(e.record.signed.payload) for e in events if isinstance(e.record, Verdict))
    reading = _Reading(contract, [found for found in judged if (found.design, found.status) in trusted])
    for event in events:
        if isinstance(event.record, Reuse):
            reading.add(api.events(cursor=str(event.record.event - 1), limit=1).items[0], reused=True)
        else:
            reading.add(event, reused=False)
    evaluations, provenance = list(reading.evaluations()), None
    if evaluations and not any(found.superseded for found in evaluations):
        provenance = Provenance(
            contract=contract, device=reading.starts[-1].device, versions=reading.starts[-1].versions
        )
    return Results(campaign, contract, evaluations, provenance)


def _config(proposal: Proposal, variant: Variant | None) -> dict[str, Choice]:
    foreign = {SOURCE: digest(variant.foreign.source)[:12]} if variant and variant.foreign else {}
    return {**proposal.candidate.shared, **foreign, **(variant.config if variant else {})}


def _same_tools(context: Context, other: Started | Judgement | Context) -> bool:
    return context.device == other.device and not changes(context.versions, other.versions)


class _Reading:
    def __init__(self, contract: Contract, judgements: Sequence[Judgement]) -> None:
        self._tasks, self._judgements = contract.tasks, judgements
        self.starts: list[Started] = []
        self._proposals: dict[str, Proposal] = {}
        self._subjects: dict[str | None, tuple[Proposal, Task | None, Variant | None]] = {}
        self._seen: dict[str, tuple[Observation, float, bool]] = {}
        self._about: dict[tuple[Tool, str | None], list[Observation]] = {}

    def add(self, event: Event, *, reused: bool) -> None:
        match event.record:
            case Started() as started:
                self.starts.append(started)
            case Proposal(candidate=candidate) as proposal:
                self._proposals.setdefault(candidate.id, proposal)
                self._subjects.setdefault(candidate.hardware, (proposal, None, None))
                for task, variant in zip(self._tasks, candidate.variants, strict=True):
                    self._subjects.setdefault(variant.id, (proposal, task, variant))
            case Observation() as seen:
                self._seen[seen.key] = (seen, event.time, reused)
                self._about.setdefault((seen.tool, seen.subject), []).append(seen)

    def evaluations(self) -> Iterator[Evaluation]:
        for seen, time, reused in self._seen.values():
            if seen.subject in self._subjects and self._settles(seen):
                yield self._evaluation(seen, time, reused)

    def _settles(self, seen: Observation) -> bool:
        if seen.tool is Tool.COMPILE and not self._beside(Tool.MEASURE, seen.subject, seen):
            deviceless = any(start.unavailable and _same_tools(seen.context, start) for start in self.starts)
            return deviceless or isinstance(seen.outcome, Failed)
        return seen.tool is Tool.MEASURE or (seen.tool is Tool.SYNTHESISE and isinstance(seen.outcome, Failed))

    def _beside(self, tool: Tool, subject: str | None, seen: Observation) -> Observation | None:
        others = reversed(self._about.get((tool, subject), []))
        return next((other for other in others if _same_tools(seen.context, other.context)), None)

    def _standing(self, seen: Observation) -> tuple[Standing, str | None]:
        """With the reason, if it was found wrong."""
        standing = Standing.UNCHECKED
        for judgement in (found for found in self._judgements if _same_tools(seen.context, found)):
            for claim in judgement.claims:
                if claim.result is Result.FAIL and claim.variant == seen.subject:
                    return Standing.WRONG, f"{claim.obligation.name}: {claim.detail}"
            variants = self._proposals[judgement.candidate].candidate.variants
            if judgement.status is Status.ADMITTED and any(variant.id == seen.subject for variant in variants):
                standing = Standing.ADMITTED
        return standing, None

    def _evaluation(self, seen: Observation, time: float, reused: bool) -> Evaluation:
        (proposal, task, variant), outcome = self._subjects[seen.subject], seen.outcome
        standing, failure = self._standing(seen)
        metrics: dict[str, Quantity] = {}
        samples: Sequence[float] = ()
        if not isinstance(outcome, Measured):
            failure = outcome.reason if isinstance(outcome, Failed) else NO_DEVICE
        elif failure is None:
            hardware = self._beside(Tool.SYNTHESISE, proposal.candidate.hardware, seen)
            shared = hardware.outcome.metrics if hardware and isinstance(hardware.outcome, Synthesised) else {}
            metrics, samples = shared | outcome.metrics, outcome.samples.get("latency", ())
        compiled = self._beside(Tool.COMPILE, seen.subject, seen)
        return Evaluation(
            timestamp=datetime.fromtimestamp(time, UTC).isoformat(),
            candidate=proposal.candidate.id,
            author=proposal.author,
            task=task.label if task else "",
            device=seen.context.device.name,
            config=_config(proposal, variant),
            tool=seen.tool,
            standing=standing,
            failure=failure,
            metrics=metrics,
            samples=samples,
            compile_seconds=compiled.seconds if compiled else None,
            timing_seconds=seen.seconds if seen.tool is Tool.MEASURE else 0.0,
            reused=reused,
            superseded=not _same_tools(seen.context, self.starts[-1]),
        )
