"""One reading of a campaign, and what several findings need of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cotensor_ui.rows import Row, Rows, Stage
from cotensor_ui.summary import CampaignSummary, summarise
from cotensor_world.contract import Objective
from cotensor_world.history import History, changes
from cotensor_world.outlines import Entry
from cotensor_world.quantities import Quantity, total
from cotensor_world.records import Judgement, Measured, Synthesised
from cotensor_world.space import DesignSpace, Variable

WHOLE = "all"


@dataclass(frozen=True, eq=False)
class Scope:
    """Some tasks, and the variables that decide their results."""

    key: str
    label: str
    tasks: tuple[int, ...]
    variables: tuple[Variable, ...]
    """Those that leave a choice."""


class Point(NamedTuple):
    row: Row
    values: Mapping[str, float]
    """The search's, summed over a scope. Empty unless all of it was measured."""
    eligible: bool
    """It has values, within the limits, and no verifier has found it wrong."""


class View:
    """`earlier` is the last view of the same `History`. What it knew of candidates that were done is taken over."""

    def __init__(
        self,
        history: History,
        versions: Mapping[str, str],
        *,
        running: bool,
        space: DesignSpace | None = None,
        earlier: "View | None" = None,
    ) -> None:
        self.history: History = history
        self._epoch: object = history.started, versions, len(history.judgements), history.stopped_at
        same = earlier is not None and earlier.history is history and earlier._epoch == self._epoch
        self._done: dict[str, Point] = earlier._done if earlier and same else {}
        self.contract, self.versions, self.space = history.contract, versions, space
        self.id, self._running = history.campaign, running
        self._points: dict[Scope, list[Point]] = {}
        self._counts, self._bounds = [task.count for task in self.contract.tasks], [*self.contract.bounds.items()]

    @cached_property
    def summary(self) -> CampaignSummary:
        return summarise(self.history, self.versions, running=self._running)

    @cached_property
    def _rows(self) -> Rows:
        return Rows(self.history, self.versions)

    def row(self, candidate: str | None) -> Row | None:
        entry = self.history.entries.get(candidate or "") or self.history.earlier_entries.get(candidate or "")
        return self._rows.of(entry) if entry else None

    @cached_property
    def rows(self) -> list[Row]:
        """In the order proposed."""
        return [point.row for point in self._whole]

    @cached_property
    def _whole(self) -> list[Point]:
        return [self._done.get(name) or self._fresh(entry) for name, entry in self.history.all_entries.items()]

    def _fresh(self, entry: Entry) -> Point:
        point = self.point(self._rows.of(entry))
        if point.values:
            self._done[entry.candidate] = point
        return point

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.history.all_entries, 1)}

    @cached_property
    def groups(self) -> list[Scope]:
        """The parts that are searched apart."""
        parts, tasks = self.space.groups() if self.space else (), self.contract.tasks
        if len(parts) < 2:
            return [Scope(WHOLE, "", tuple(range(len(tasks))), parts[0].open_variables if parts else ())]
        return [
            Scope(str(n), tasks[part.tasks[0]].label, part.tasks, part.open_variables) for n, part in enumerate(parts)
        ]

    @cached_property
    def scopes(self) -> dict[str, Scope]:
        """The whole, then its groups if there are several."""
        whole = Scope(WHOLE, "all shapes", tuple(range(len(self.contract.tasks))), ())
        return {WHOLE: whole} | {group.key: group for group in self.groups}

    @cached_property
    def _faulty(self) -> set[str | None]:
        return self.history.faulty

    def point(self, row: Row, scope: Scope | None = None) -> Point:
        values: dict[str, float] = {}
        sound = not (row.judgement and row.stage is Stage.REJECTED) or (scope is not None and scope.key != WHOLE)
        for task in scope.tasks if scope else range(len(self._counts)):
            if not (seen := row.settled[task]) or not seen.objectives:
                return Point(row, {}, False)
            sound = sound and seen.subject not in self._faulty
            for name, value in seen.objectives.items():
                values[name] = values.get(name, 0.0) + value * self._counts[task]
        if row.entry.hardware:
            if not (row.synthesis and row.synthesis.objectives):
                return Point(row, {}, False)
            values |= row.synthesis.objectives
        return Point(row, values, sound and not (self._bounds and self.exceeded(values)))

    def exceeded(self, values: Mapping[str, float]) -> list[Objective]:
        return [name for name, bound in self._bounds if values.get(name, 0) > bound]

    def points(self, scope: Scope) -> list[Point]:
        """One for each candidate; in a group, one for each variant, under the first candidate that had it."""
        if scope.key == WHOLE:
            return self._whole
        if scope not in self._points:
            first: dict[str, Row] = {}
            for row in self.rows:
                first.setdefault(row.entry.variants[scope.tasks[0]], row)
            self._points[scope] = [self.point(row, scope) for row in first.values()]
        return self._points[scope]

    @cached_property
    def kinds(self) -> dict[str, Quantity]:
        """For each objective that has been observed, one value: all have its unit and its kind of evidence."""
        found: dict[str, Quantity] = {}
        for row in map(self._rows.of, self.history.all_entries.values()):
            if self.point(row).values:
                for seen in map(self.history.whole, (row.settled[0], row.synthesis)):
                    found |= seen.outcome.metrics if seen and isinstance(seen.outcome, Measured | Synthesised) else {}
                break
        else:  # one shape may have results where another has none
            some = (seen for row in self.rows for seen in row.settled if seen and seen.objectives)
            if (seen := self.history.whole(next(some, None))) and isinstance(seen.outcome, Measured):
                found = seen.outcome.metrics
        ordered = dict.fromkeys([*self.contract.objectives, *self.contract.measured])
        return {name.value: found[name] for name in ordered if name in found}

    def quantity(self, name: str, value: float) -> Quantity:
        like = self.kinds[name]
        return Quantity(value=value, unit=like.unit, evidence=like.evidence)

    @property
    def objective(self) -> str:
        """The first, by which designs are ranked."""
        return self.contract.objectives[0].value

    @cached_property
    def designs(self) -> list[Judgement]:
        return self.history.designs(self.versions)

    @cached_property
    def verified(self) -> dict[str, Quantity | None]:
        """For each finalist, a verifier's own value of the first objective, if it got as far as one."""
        fresh = self.history.fresh_judgements(self.versions)
        timed = {name: value for judgement in fresh for name, value in judgement.rivals.items()}
        return timed | {judgement.candidate: judgement.metrics.get(self.objective) for judgement in fresh}

    def event_of(self, judgement: Judgement) -> int:
        return self.history.judged_at[self.history.judgements.index(judgement)]

    @cached_property
    def leader(self) -> Point | None:
        """The best design; until there is one, the best that the search has seen."""
        if self.designs and (row := self.row(self.designs[0].candidate)):
            return self.point(row)
        name, eligible = self.objective, [point for point in self._whole if point.eligible]
        return min(eligible, key=lambda point: point.values[name], default=None)

    @cached_property
    def foremost(self) -> Point | None:
        """The leader; if nothing is eligible, the best of the rest."""
        name = self.objective
        return self.leader or min((p for p in self._whole if p.values), key=lambda p: p.values[name], default=None)

    @property
    def outdated(self) -> list[str]:
        """Why all that it has observed is stale."""
        return changes(self.history.started.versions, self.versions) if self.history.started else []

    def word(self, stage: str) -> str:
        """A stage as pages name it."""
        return "simulated" if stage == Stage.MEASURED and self.contract.technology else stage

    def failure(self, row: Row) -> str:
        """With the shape at which it failed, where there are several."""
        failed = (task for task, seen in zip(self.contract.tasks, row.settled, strict=True) if seen and seen.failure)
        task = next(failed, None) if row.failure and len(row.settled) > 1 else None
        return f"at {task.label}: {row.failure}" if task else row.failure or ""

    def spelled_out(self, name: str) -> str:
        """The id of `#3`. Anything else is taken to be the start of an id already."""
        return next((full for full, n in self.numbers.items() if f"#{n}" == name), name) if name[:1] == "#" else name

    def baseline(self, name: str, tasks: Sequence[int]) -> Quantity | None:
        """Summed over the tasks, if all have one."""
        outcomes = [
            seen.outcome if self.history.started and (seen := self.history.baseline(t)) else None for t in tasks
        ]
        parts = [
            outcome.metrics[name] for outcome in outcomes if isinstance(outcome, Measured) and name in outcome.metrics
        ]
        if not parts or len(parts) < len(tasks):
            return None
        return total(part.times(self._counts[task]) for part, task in zip(parts, tasks, strict=True))
