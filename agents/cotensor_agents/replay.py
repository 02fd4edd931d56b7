"""Runs a searcher outside any campaign. It learns a result only by spending an evaluation on it."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from cotensor_agents import retrieval
from cotensor_agents.coordinator import Advice, Allowance, Coordinator
from cotensor_agents.llm.endpoint import Endpoint
from cotensor_agents.methods import Method
from cotensor_agents.recordings import as_trial
from cotensor_agents.searchers import Prior, Problem
from cotensor_agents.subject import Subject, subject
from cotensor_agents.trials import Trial
from cotensor_world.comparisons import Allotment, Step
from cotensor_world.reasoning import Minutes, Reasoning
from cotensor_world.recorded import RecordedSpace, Recording
from cotensor_world.space import Config

_LEARN_EVERY = 8
_ROUNDING, _SAMPLED = 1e-3, 200
_SAME_KERNEL, _OTHER_KERNEL = 0.8, 0.3
"""A file tells too little of its device for more than this to be said of closeness."""
Evaluate = Callable[[Sequence[Config]], Sequence[Recording]]


def looking_up(recorded: RecordedSpace) -> Evaluate:
    return lambda configs: [recorded.recordings[tuple(config.items())] for config in configs]


def subject_of(recorded: RecordedSpace) -> Subject:
    if where := recorded.provenance:
        return subject(where.contract.name, [where.contract.tasks[task] for task in recorded.space.tasks], where.device)
    return Subject(name=recorded.kernel or "a GPU kernel", device={"name": recorded.device})


def same_times(first: RecordedSpace, second: RecordedSpace) -> bool:
    """Most of the points that they share have one time, whatever their formats, units and rounding."""
    translation = retrieval.Translation(first.space, second.space)
    agreements = (
        math.isclose(ours.seconds, theirs.seconds, rel_tol=_ROUNDING)
        for config, ours in zip(first.space.listing, first.recordings.values(), strict=True)
        if ours.seconds and (translated := translation.of(config))
        if (theirs := second.recordings.get(tuple(translated.items()))) and theirs.seconds
    )
    sample = list(islice(agreements, _SAMPLED))
    return 2 * sum(sample) > len(sample)


def recorded_prior(label: str, source: RecordedSpace, recorded: RecordedSpace) -> Prior | None:
    """None if they have no configuration in common."""
    tried = [as_trial(*pair) for pair in zip(source.space.listing, source.recordings.values(), strict=True)]
    closeness = _OTHER_KERNEL if source.kernel and recorded.kernel not in ("", source.kernel) else _SAME_KERNEL
    return retrieval.prior(label, closeness, source.space, tried, recorded.space)


@dataclass
class Replay:
    """One run. It stands in for the ledger, so it sees nothing of any other."""

    notice: Callable[[Reasoning], None]
    tried: list[Trial] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    _minutes: Minutes = field(default_factory=Minutes)

    def minutes(self) -> Minutes:
        return self._minutes

    def note(self, records: Sequence[Reasoning]) -> None:
        for record in records:
            self.notice(record)
            self._minutes.add(record)

    def cancelled(self) -> bool:
        return False

    def run(
        self,
        group: tuple[Problem, Subject],
        evaluate: Evaluate,
        method: Method,
        endpoint: Endpoint | None,
        allotment: Allotment,
    ) -> Coordinator:
        since, learnt = time.perf_counter(), -_LEARN_EVERY
        coordinator = Coordinator(method, [group], self, endpoint)
        while count := min(allotment.batch, allotment.evaluations - len(self.tried)):
            if len(self.tried) - learnt >= _LEARN_EVERY:
                coordinator.learn([self.tried])
                learnt = len(self.tried)
            allowance = Allowance(math.inf, allotment.tokens - self._minutes.tokens, 0)
            if not (batch := coordinator.suggest([self.tried], [count], allowance)[0]):
                break
            deciding = time.perf_counter() - since
            for idea, recording in zip(batch, evaluate([idea.config for idea in batch]), strict=True):
                advisers = tuple(move.author for move in idea.moves) if isinstance(idea, Advice) else ()
                self.tried.append(as_trial(idea.config, recording, advisers))
                self.steps.append(_step(self.tried[-1], recording, deciding * (idea is batch[0])))
            since = time.perf_counter()
        coordinator.learn([self.tried])
        return coordinator


def _step(trial: Trial, recording: Recording, deciding: float) -> Step:
    return Step(
        key=recording.key,
        config=dict(trial.config),
        metrics=recording.metrics,
        built=recording.built,
        advisers=trial.advisers,
        tool_seconds=recording.tool_seconds,
        deciding_seconds=deciding,
    )
