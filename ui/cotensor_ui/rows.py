"""How far each candidate has come, from outlines alone."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import NamedTuple

from cotensor_world.history import History, changes
from cotensor_world.outlines import Entry, Sighting
from cotensor_world.records import Judgement, Tool, observation_key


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


class Row(NamedTuple):
    id: str
    entry: Entry
    stage: Stage
    settled: list[Sighting | None]
    """For each task."""
    synthesis: Sighting | None
    failure: str | None
    judgement: Judgement | None
    """One that is not stale."""


class Rows:
    def __init__(self, history: History, versions: Mapping[str, str]) -> None:
        self._history, self._verdicts = history, {j.candidate: j for j in history.fresh_judgements(versions)}
        self._stale = bool(history.started and changes(history.started.versions, versions))
        self._hardware = history.hardware_context if history.started else None

    def of(self, entry: Entry) -> Row:
        history, synthesis, failure = self._history, None, None
        parts = settled = [history.settling(task, variant) for task, variant in enumerate(entry.variants)]
        if entry.hardware and self._hardware:
            synthesis = history.sightings.get(observation_key(Tool.SYNTHESISE, entry.hardware, self._hardware))
            parts = [*settled, synthesis]
        for part in parts:
            failure = part.failure if part and failure is None else failure
        if judgement := self._verdicts.get(entry.candidate):
            stage = Stage(judgement.status)
        elif self._stale or entry.candidate not in history.entries:
            stage = Stage.STALE
        elif failure is not None:
            stage = Stage.FAILED
        elif None in parts:
            stage = Stage.SKIPPED if history.stopped else Stage.PENDING
        else:
            stage = Stage.MEASURED if settled[0] and settled[0].objectives else Stage.COMPILED
        return Row(entry.candidate, entry, stage, settled, synthesis, failure, judgement)
