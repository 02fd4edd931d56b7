"""One campaign's state, folded from its events. Nothing else is remembered, so a campaign resumes from this."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TypeVar

from cotensor_world.assurance import changed_artefacts
from cotensor_world.contract import EXTERNAL, Contract, Objective
from cotensor_world.errors import CotensorError
from cotensor_world.imports import ImportCheck
from cotensor_world.outlines import Entry, Outline, Shelf, Sighting, outline
from cotensor_world.reasoning import OUTSIDER, Errand, Exchange, Hypothesis, Minutes, Reasoning, VerdictRequest
from cotensor_world.recorded import Provenance
from cotensor_world.records import (
    CancelRequested,
    Candidate,
    Context,
    Event,
    Judgement,
    Measured,
    Observation,
    Opened,
    Proposal,
    Record,
    Result,
    Resumed,
    Reuse,
    Started,
    Status,
    Stopped,
    Synthesised,
    Tool,
    Variant,
    Verdict,
    Waiting,
    Widening,
    observation_key,
)
from cotensor_world.review import Review

R = TypeVar("R", Proposal, Observation)


def changes(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Why evidence made under the versions `then` is stale."""
    return [f"the {name} changed from {old} to {now[name]}" for name, old in then.items() if now.get(name, old) != old]


@dataclass
class History:
    campaign: str
    contract: Contract
    opened: float
    position: int
    """The last event that has been folded in."""
    fetch: Callable[[Collection[int]], Mapping[int, Event]] = lambda _: {}
    """Reads events of which only the outlines were added."""
    owner: str = ""
    served: bool = False
    started: Started | None = None
    settled_on_device: bool = False
    """It has started since it was last opened or resumed."""
    waiting: str = ""
    stopped: Stopped | None = None
    cancel_requested: bool = False
    rechecking: tuple[str, ...] = ()
    """The candidates that it was last resumed for, if it was not to search."""
    rebuilt_at: int = 0
    """The last event that put an end to the builds before it."""
    contexts: tuple[Context, ...] = ()
    """One for each task, as of the last start."""
    entries: dict[str, Entry] = field(default_factory=dict)
    """By candidate id. Only those made for the present device and versions."""
    earlier_entries: dict[str, Entry] = field(default_factory=dict)
    sightings: dict[str, Sighting] = field(default_factory=dict)
    """By key, stale ones included: these are never looked up, as their contexts differ."""
    reused: set[str] = field(default_factory=set)
    elapsed: dict[str, float] = field(default_factory=dict)
    """For each of those keys, the seconds of search until then."""
    baselines: set[str] = field(default_factory=set)
    """Their names."""
    journal: list[Event] = field(default_factory=list)
    """All its events that are about neither a proposal nor an observation."""
    judgements: list[Judgement] = field(default_factory=list)
    """Only those whose signature verified."""
    signers: list[str] = field(default_factory=list)
    """The key of each of those."""
    judged_at: list[int] = field(default_factory=list)
    """And its event."""
    verdicts: int = 0
    """All of them, whoever signed."""
    reviews: list[tuple[float, Review]] = field(default_factory=list)
    """Each with its time."""
    errands: dict[int, Errand] = field(default_factory=dict)
    """By event."""
    stopped_at: int = 0
    """The last event that stopped it. Errands from before are not run."""
    minutes: Minutes = field(default_factory=Minutes)
    search_seconds: float = 0.0
    model_seconds: float = 0.0
    """The part of the search that was spent waiting for a language model."""
    clock: float = 0.0
    """The time of its last event."""
    outside_notes: int = 0
    """How many records outsiders have added, besides proposals."""
    _charged: float = 0.0
    _settled: dict[str, Sighting | None] = field(default_factory=dict)
    """By variant, which is of one task only."""
    _records: dict[int, Record] = field(default_factory=dict)

    def apply(self, event: Event) -> None:
        if outlined := outline(event):
            self._records[event.sequence] = event.record
            self.add(outlined)
            return
        if not isinstance(event.record, Reuse):
            self.journal.append(event)
        match event.record:
            case Opened(owner=owner, served=served):
                self.owner, self.served = owner, served
            case Resumed(served=served) as resumed:
                self.served, self.stopped, self.cancel_requested, self.settled_on_device = served, None, False, False
                self.rechecking = resumed.recheck
                self.rebuilt_at = event.sequence if resumed.rebuild else self.rebuilt_at
                if resumed.technology:
                    self.contract = self.contract.model_copy(update={"technology": resumed.technology})
            case Waiting(reason=reason):
                self.waiting = reason
            case Started() as started:
                self._start(started)
            case CancelRequested():
                self.cancel_requested = True
            case Stopped() as stopped:
                self.stopped, self.stopped_at, self.waiting = stopped, event.sequence, ""
            case Widening(kernel=kernel) if self.contract.policy.foreign:
                self.contract = self.contract.widened(kernel)
            case Verdict():
                self.verdicts += 1
            case Review() as review:
                self.reviews.append((event.time, review))
            case record if isinstance(record, Errand):
                self.errands[event.sequence] = record
            case record if isinstance(record, Reasoning):
                self.minutes.add(record)
        record, author = event.record, getattr(event.record, "author", "")
        self.outside_notes += author.startswith(OUTSIDER)
        worked = record.seconds if isinstance(record, Exchange) else 0.0
        seconds = self._advance(event, author, worked, searching=isinstance(record, Reasoning))
        self.model_seconds += seconds * isinstance(record, Exchange)

    def add(self, outlined: Outline) -> None:
        if isinstance(outlined, Entry):
            self.entries.setdefault(outlined.candidate, outlined)
            self._advance(outlined, outlined.author, 0.0, searching=True)
        else:
            self._advance(outlined, "", outlined.seconds, searching=True)
            self._sight(outlined)

    def reuse(self, sighting: Sighting, record: Record | None = None) -> None:
        """Follows the event that names it."""
        self._sight(sighting._replace(time=self.clock))
        self.reused.add(sighting.key)
        if record:
            self._records[sighting.sequence] = record

    def _sight(self, sighting: Sighting) -> None:
        self.sightings[sighting.key], self.elapsed[sighting.key] = sighting, self.search_seconds
        self._settled.pop(sighting.subject, None)
        if sighting.tool == Tool.BASELINE:
            self.baselines.add(sighting.subject)

    def _advance(self, event: Event | Outline, author: str, worked: float, *, searching: bool) -> float:
        """Returns the seconds that the event cost."""
        self.position, self.clock = event.sequence, event.time
        if author.startswith(OUTSIDER):  # it may have come while nothing ran
            return 0.0
        seconds, self._charged = event.time - self._charged, event.time
        if self.contract.search == EXTERNAL:  # outsiders think on their own time
            seconds = worked
        if searching and not self.waiting:
            self.search_seconds += seconds
        return seconds

    def _start(self, started: Started) -> None:
        if started != self.started:
            self.earlier_entries |= self.entries
            self.entries.clear()
            self._settled.clear()
            self.minutes.retrievals.clear()  # they were chosen for another device, or other tools
            self.search_seconds = self.model_seconds = 0.0
        self.started, self.settled_on_device, self.waiting = started, True, ""
        self.contexts = tuple(
            Context(
                region=task.source.id,
                shape=dict(task.shape),
                device=started.device,
                versions=started.versions,
                measured=self.contract.measured,
            )
            for task in self.contract.tasks
        )

    @property
    def provenance(self) -> Provenance:
        assert self.started
        return Provenance(contract=self.contract, device=self.started.device, versions=self.started.versions)

    def commitment(self, code_versions: Mapping[str, str]) -> Started | None:
        """The device and tools that it must keep, as a move would drop its proposals. New code leaves no choice."""
        kept = self.started if self.settled_on_device else None
        return None if kept is None or kept.unavailable or changes(kept.versions, code_versions) else kept

    def _read(self, sequences: Collection[int]) -> None:
        self._records |= {sequence: event.record for sequence, event in self.fetch(sequences).items()}

    def prefetch(self, outlines: Iterable[Outline | None]) -> None:
        """Reads their records together, which is far quicker than one by one."""
        self._read({found.sequence for found in outlines if found and found.sequence not in self._records})

    def _record(self, kind: type[R], sequence: int) -> R:
        if sequence not in self._records:
            self._read([sequence])
        if not isinstance(record := self._records.get(sequence), kind):
            raise CotensorError(f"event {sequence} does not match its outline", "Run cotensor audit --rebuild")
        return record

    @property
    def all_entries(self) -> dict[str, Entry]:
        return self.earlier_entries | self.entries if self.earlier_entries else self.entries

    @property
    def proposals(self) -> Mapping[str, Proposal]:
        return Shelf(self.entries, partial(self._record, Proposal))

    @property
    def earlier_proposals(self) -> Mapping[str, Proposal]:
        return Shelf(self.earlier_entries, partial(self._record, Proposal))

    @property
    def all_proposals(self) -> Mapping[str, Proposal]:
        return Shelf(self.all_entries, partial(self._record, Proposal))

    @property
    def observations(self) -> Mapping[str, Observation]:
        return Shelf(self.sightings, partial(self._record, Observation))

    def whole(self, sighting: Sighting | None) -> Observation | None:
        return self._record(Observation, sighting.sequence) if sighting else None

    def judge(self, judgement: Judgement, signer: str, sequence: int) -> None:
        proposed = judgement.candidate in self.entries or judgement.candidate in self.earlier_entries
        if proposed and (judgement.campaign, judgement.contract) == (self.campaign, self.contract.terms):
            self.judgements.append(judgement)
            self.signers.append(signer)
            self.judged_at.append(sequence)

    @property
    def imports(self) -> list[ImportCheck]:
        return [event.record for event in self.journal if isinstance(event.record, ImportCheck)]

    def is_foreign(self, candidate: str) -> bool:
        return bool(self.contract.kernels) and self.all_proposals[candidate].candidate.foreign

    def open_errands(self) -> dict[int, Errand]:
        return {at: e for at, e in self.errands.items() if at > self.stopped_at and at not in self.minutes.answers}

    @property
    def concluding(self) -> bool:
        """Someone has asked for the search to end."""
        since = (errand for event, errand in self.errands.items() if event > self.stopped_at)
        return any(isinstance(errand, VerdictRequest) and errand.candidate is None for errand in since)

    @property
    def open_to_outsiders(self) -> bool:
        """It is left to outside proposers, and they could still have something evaluated."""
        over = self.stopped or self.cancel_requested or self.rechecking or self.concluding or self.out_of_time
        if self.contract.search != EXTERNAL or over or not (self.started and self.settled_on_device):
            return False
        if self.started.unavailable:  # one candidate shows that the region compiles
            return not self.entries
        spent = map(self.spent, range(len(self.contexts)))
        # Tasks that share hardware cannot go on without each other.
        return (max if self.contract.technology else min)(spent) < self.contract.budget.evaluations

    @property
    def idle(self) -> bool:
        return self.open_to_outsiders and not self.open_errands() and not any(self.pending())

    def sighting(self, tool: Tool, task: int, variant: str) -> Sighting | None:
        return self.sightings.get(observation_key(tool, variant, self.contexts[task]))

    def seen(self, tool: Tool, task: int, variant: Variant) -> Observation | None:
        return self.whole(self.sighting(tool, task, variant.id))

    def settling(self, task: int, variant: str) -> Sighting | None:
        """What settled a variant: its timing, or the compilation after which there can be none."""
        if variant not in self._settled:
            compiled = self.sighting(Tool.COMPILE, task, variant)
            final = compiled and (compiled.failure is not None or (self.started and self.started.unavailable))
            self._settled[variant] = compiled if final else self.sighting(Tool.MEASURE, task, variant)
        return self._settled[variant]

    def evaluation(self, task: int, variant: Variant) -> Observation | None:
        return self.whole(self.settling(task, variant.id))

    def metrics(self, task: int, variant: Variant) -> dict[Objective, float] | None:
        """For all the layers that the task stands for."""
        seen = self.seen(Tool.MEASURE, task, variant)
        if seen is None or not isinstance(seen.outcome, Measured):
            return None
        return _objectives(seen.outcome, self.contract.tasks[task].count)

    @property
    def hardware_context(self) -> Context:
        """For what depends on no region."""
        assert self.started
        return Context(region="", shape={}, device=self.started.device, versions=self.started.versions, measured=())

    def synthesis(self, hardware: str) -> Observation | None:
        return self.whole(self.sightings.get(observation_key(Tool.SYNTHESISE, hardware, self.hardware_context)))

    def shared_metrics(self, candidate: Candidate) -> dict[Objective, float] | None:
        """What belongs to its hardware and to no task. None if that failed, or is not yet known."""
        if candidate.hardware is None:
            return {}
        seen = self.synthesis(candidate.hardware)
        return _objectives(seen.outcome) if seen and isinstance(seen.outcome, Synthesised) else None

    def evaluations(self, task: int) -> list[Sighting]:
        """In the order proposed."""
        variants = dict.fromkeys(entry.variants[task] for entry in self.entries.values())
        return [seen for variant in variants if (seen := self.settling(task, variant))]

    def spent(self, task: int) -> int:
        return sum(seen.key not in self.reused for seen in self.evaluations(task))

    @property
    def most_spent(self) -> int:
        """By any one task, which is what the budget bounds."""
        return max(map(self.spent, range(len(self.contract.tasks))))

    def committed(self) -> list[set[str]]:
        """For each task, the variants that have cost an evaluation or are about to."""
        found: list[set[str]] = [set() for _ in self.contexts]
        for entry in self.entries.values():
            for task, variant in enumerate(entry.variants):
                if not ((seen := self.settling(task, variant)) and seen.key in self.reused):
                    found[task].add(variant)
        return found

    def affordable(self, proposals: Sequence[Proposal]) -> list[Proposal]:
        """Those that are new and that the budget still covers, taken in order."""
        committed, kept = self.committed(), dict[str, Proposal]()
        for proposal in proposals:
            fresh = [(t, v.id) for t, v in enumerate(proposal.candidate.variants) if not self.settling(t, v.id)]
            fits = all(len(committed[task] | {name}) <= self.contract.budget.evaluations for task, name in fresh)
            if fits and proposal.candidate.id not in self.entries:
                kept.setdefault(proposal.candidate.id, proposal)
                for task, name in fresh:
                    committed[task].add(name)
        return list(kept.values())

    @property
    def out_of_time(self) -> bool:
        """The search's time is spent, and every task has had an evaluation."""
        return self.search_seconds >= self.contract.budget.seconds and all(
            map(self.evaluations, range(len(self.contexts)))
        )

    def pending(self) -> Iterator[Candidate]:
        """Those with a variant that is not yet evaluated, in the order proposed."""
        waiting = (e for e in self.entries.values() if not all(self.settling(*item) for item in enumerate(e.variants)))
        return (self._record(Proposal, entry.sequence).candidate for entry in waiting)

    def unsettled(self, most: int | None = None) -> list[tuple[int, Variant]]:
        """Those variants, of the first `most` candidates: one hardware after another, and task by task on each."""
        on_hardware: dict[str | None, dict[tuple[int, str], tuple[int, Variant]]] = {}
        for candidate in islice(self.pending(), most):
            on_hardware.setdefault(candidate.hardware, {}).update(
                ((task, v.id), (task, v)) for task, v in enumerate(candidate.variants) if not self.evaluation(task, v)
            )
        return [item for items in on_hardware.values() for item in sorted(items.values(), key=lambda item: item[0])]

    def baseline(self, task: int) -> Observation | None:
        found = (self.sighting(Tool.BASELINE, task, name) for name in self.baselines)
        return self.whole(max(filter(None, found), key=lambda seen: seen.time, default=None))

    def missing_baselines(self) -> list[int]:
        timed = self.started and not self.started.unavailable
        return [task for task in range(len(self.contexts)) if timed and not self.baseline(task)]

    @property
    def faulty(self) -> set[str | None]:
        """The variants that a verifier has found wrong."""
        return {claim.variant for j in self.judgements for claim in j.claims if claim.result is Result.FAIL}

    def why_outdated(self, context: Context, versions: Mapping[str, str]) -> list[str]:
        """Why an observation is stale, now that the tools have `versions`."""
        moved = not self.started or context.device != self.started.device
        return changes(context.versions, versions) + [f"it was observed on {context.device.name}"] * moved

    def staleness(self, hypothesis: Hypothesis, versions: Mapping[str, str]) -> list[str]:
        """Why the observations that it cites no longer support it, now that the tools have `versions`."""
        self.prefetch(map(self.sightings.get, hypothesis.evidence))
        contexts = [seen.context for key in hypothesis.evidence if (seen := self.observations.get(key))]
        causes = [cause for context in contexts for cause in self.why_outdated(context, versions)]
        causes += ["it cites what was not observed"] * (len(contexts) < max(len(hypothesis.evidence), 1))
        return list(dict.fromkeys(causes))

    def changed(self, judgement: Judgement, versions: Mapping[str, str]) -> dict[str, str]:
        """By id, the artefacts beneath a verdict that are now otherwise, each with how."""
        device = self.contract.technology or (self.started.device if self.started else None)
        return changed_artefacts(judgement, versions, device)

    def why_stale(self, judgement: Judgement, versions: Mapping[str, str]) -> list[str]:
        return list(dict.fromkeys(self.changed(judgement, versions).values()))

    def fresh_judgements(self, versions: Mapping[str, str]) -> list[Judgement]:
        """The latest on each candidate that was made on the present device, under `versions`."""
        fresh = (judgement for judgement in self.judgements if not self.why_stale(judgement, versions))
        return list({judgement.candidate: judgement for judgement in fresh}.values())

    def designs(self, versions: Mapping[str, str]) -> list[Judgement]:
        """Admitted and not dominated, the best on the first objective first."""
        admitted = [j for j in self.fresh_judgements(versions) if j.status is Status.ADMITTED]
        scores = {j.candidate: [j.metrics[name].value for name in self.contract.objectives] for j in admitted}
        front = [j for j in admitted if not any(dominates(other, scores[j.candidate]) for other in scores.values())]
        return sorted(front, key=lambda judgement: scores[judgement.candidate])


@dataclass(frozen=True)
class Precedent:
    """Another campaign, before the cost of reading its events has been paid."""

    provenance: Provenance
    history: Callable[[], History]


def _objectives(outcome: Measured | Synthesised, times: int = 1) -> dict[Objective, float]:
    return {name: outcome.metrics[name].value * times for name in Objective if name in outcome.metrics}


def dominates(first: Sequence[float], second: Sequence[float]) -> bool:
    return first != second and all(a <= b for a, b in zip(first, second, strict=True))


def pareto(points: Iterable[tuple[float, ...]]) -> list[tuple[float, ...]]:
    """The distinct ones that no other dominates, in order."""
    kept: list[tuple[float, ...]] = []
    for point in sorted(set(points)):
        if not any(dominates(other, point) for other in kept):
            kept.append(point)
    return kept


def within(metrics: Mapping[Objective, float] | None, limits: Mapping[Objective, float]) -> bool:
    """A failure has no metrics, and is not."""
    return metrics is not None and all(metrics[name] <= most for name, most in limits.items())
