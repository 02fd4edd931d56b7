"""What a comparison came to. Its JSON is what `compare --json` prints."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from cotensor_store.reader import Reader
from cotensor_ui.experiments.curves import Course, Yardstick
from cotensor_ui.experiments.intervals import AMOUNT, DIFFERENCE, Estimate, Sample, Units
from cotensor_world.comparisons import Allotment, Arm, ArmRun, Comparison, FrozenSpace, Recall
from cotensor_world.contract import Objective
from cotensor_world.errors import InputError, excerpt
from cotensor_world.history import within
from cotensor_world.reasoning import Ending, Fault
from cotensor_world.records import Record
from cotensor_world.values import Value

HARM = 0.01
"""The loss of score from which a run counts as harmed by its priors."""
_MOST_POINTS, _TIMES, _LISTED = 100, 50, 100


class Curves(Value):
    """Means over the runs. One that has ended keeps its last value."""

    at: tuple[float, ...]
    best: tuple[Estimate, ...]
    hypervolume: tuple[Estimate, ...]


class Rates(Value):
    """Each of the first four is a share of those that passed the one before. None where there were none."""

    well_formed: Estimate | None
    legal: Estimate | None
    compiled: Estimate | None
    passing: Estimate | None
    """They gave a result within the limits."""
    admitted: Estimate | None
    """Of the runs' best points, where a verifier could be asked."""


class Costs(Value):
    """Means for one run."""

    evaluations: Estimate
    duplicates: Estimate
    stale_references: Estimate
    tokens: Estimate
    tool_seconds: Estimate
    coordination_seconds: Estimate
    """Retrieving, searching and merging, but not the wait for a model."""
    model_seconds: Estimate


class Transfer(Value):
    priors: Estimate
    """For one run."""
    false_transfer: Estimate | None
    """The share of them that the applicability filter refuses."""
    harmed: Estimate | None
    """The share of runs that scored lower than the arm that differs only in being cold, if there is one."""
    applicable_weight: Estimate | None
    inapplicable_weight: Estimate | None
    """What was left of a prior's weight at the end, as a share of its first."""


class ModelUse(Value):
    name: str
    requests: int
    failed: int
    moves: int
    """Legal ones."""
    refused: int
    evaluated: int
    """The evaluations that it had a part in."""
    remarks: tuple[str, ...]


class ArmSummary(Value):
    name: str
    search: str
    policy: int
    score: Estimate
    """The best so far, as a mean over the whole budget."""
    lead: Estimate | None
    """Its score less the first arm's, run by run."""
    by_evaluations: Curves
    by_seconds: Curves
    rates: Rates
    costs: Costs
    transfer: Transfer | None
    model: ModelUse | None


class SpaceSummary(Value):
    label: str
    source: str
    points: int | None
    best: dict[Objective, float]
    """The best that is known of each objective."""
    benches: tuple[str, ...]
    scores: tuple[float, ...]
    """By arm."""


class ComparisonSummary(Value):
    comparison: str
    repeats: str | None
    runs: int
    planned: int
    seeds: int
    budget: Allotment
    intervals_over: Units
    priors: tuple[str, ...]
    spaces: tuple[SpaceSummary, ...]
    arms: tuple[ArmSummary, ...]
    """Both count only the seeds that every arm has finished, and are empty until there is one."""

    @property
    def several_objectives(self) -> bool:
        """With one, the hypervolume is the best so far."""
        return any(len(space.best) > 1 for space in self.spaces)


def _after(values: Sequence[float], evaluations: int) -> float:
    return values[min(evaluations, len(values) - 1)]


def _faults(run: ArmRun, *faults: Fault) -> int:
    return sum(refusal.fault in faults for refusal in run.refusals)


class _Table:
    """The matched runs. Each arm has one for every cell, which is a space and a seed."""

    def __init__(self, comparison: Comparison, runs: Sequence[ArmRun]) -> None:
        self.comparison, self._budget, arms = comparison, comparison.allotment.evaluations, range(len(comparison.arms))
        found = {(run.space, run.seed, run.arm): run for run in runs}
        self.cells = sorted({key[:2] for key in found if all((*key[:2], arm) in found for arm in arms)})
        self.runs = [[found[*cell, arm] for cell in self.cells] for arm in arms]
        self.yardsticks = {
            at: Yardstick(comparison.spaces[at], (run for run in runs if run.space == at)) for at in dict(self.cells)
        }
        self.courses = [[self.yardsticks[run.space].course(run) for run in some] for some in self.runs]
        self.scores = np.array([list(map(self._score, some)) for some in self.courses])
        self.sample = Sample(self.cells)

    def _score(self, course: Course) -> float:
        return (sum(course.best) + course.best[-1] * (self._budget + 1 - len(course.best))) / self._budget

    def _curves(self, arm: int, at: Sequence[float], spent: Callable[[Course, float], int]) -> Curves:
        places = [[(course, spent(course, x)) for course in self.courses[arm]] for x in at]
        best = (self.sample.mean([_after(course.best, n) for course, n in some]) for some in places)
        volume = (self.sample.mean([_after(course.volume, n) for course, n in some]) for some in places)
        return Curves(at=tuple(at), best=tuple(best), hypervolume=tuple(volume))

    def _by_evaluations(self, arm: int) -> Curves:
        counts = np.linspace(1, self._budget, min(self._budget, _MOST_POINTS)).round().tolist()
        return self._curves(arm, counts, lambda _, count: int(count))

    def _by_seconds(self, arm: int) -> Curves:
        courses = [course.seconds for some in self.courses for course in some if course.seconds[-1] > 0] or [[0, 1]]
        first, last = min(next(filter(None, seconds)) for seconds in courses), max(some[-1] for some in courses)
        times = np.geomspace(first, last * (1 + 1e-9), _TIMES).tolist()
        return self._curves(arm, times, lambda course, time: bisect_right(course.seconds, time) - 1)

    def _rates(self, runs: Sequence[ArmRun]) -> Rates:
        def legal(run: ArmRun) -> int:
            """The searcher's picks would make any model look good."""
            return (run.moves if self.comparison.arms[run.arm].model else len(run.steps)) + _faults(run, Fault.REPEATED)

        formed = [legal(run) + _faults(run, Fault.ILLEGAL, Fault.STALE) for run in runs]
        made = [count + _faults(run, Fault.MALFORMED) for run, count in zip(runs, formed, strict=True)]
        built = [sum(step.built for step in run.steps) for run in runs]
        passed = [
            sum(within(step.metrics, self.comparison.spaces[run.space].limits) for step in run.steps) for run in runs
        ]
        ratio = self.sample.ratio
        return Rates(
            well_formed=ratio(formed, made),
            legal=ratio(list(map(legal, runs)), formed),
            compiled=ratio(built, [len(run.steps) for run in runs]),
            passing=ratio(passed, built),
            admitted=ratio([bool(run.admitted) for run in runs], [run.admitted is not None for run in runs]),
        )

    def _costs(self, runs: Sequence[ArmRun]) -> Costs:
        def mean(cost: Callable[[ArmRun], float]) -> Estimate:
            return self.sample.mean(list(map(cost, runs)), AMOUNT)

        return Costs(
            evaluations=mean(lambda run: len(run.steps)),
            duplicates=mean(lambda run: _faults(run, Fault.REPEATED)),
            stale_references=mean(lambda run: _faults(run, Fault.STALE)),
            tokens=mean(lambda run: sum(exchange.tokens.total for exchange in run.exchanges)),
            tool_seconds=mean(lambda run: sum(step.tool_seconds for step in run.steps)),
            coordination_seconds=mean(
                lambda r: max(sum(step.deciding_seconds for step in r.steps) - r.model_seconds, 0)
            ),
            model_seconds=mean(lambda run: run.model_seconds),
        )

    def _transfer(self, number: int) -> Transfer | None:
        runs, arms = self.runs[number], self.comparison.arms
        if not any(run.priors for run in runs):
            return None

        def weight(applies: bool) -> Estimate | None:
            kept = [[p.weight / p.closeness for p in run.priors if (p.applies is not False) == applies] for run in runs]
            return self.sample.ratio(list(map(sum, kept)), list(map(len, kept)), AMOUNT)

        def is_control(arm: Arm) -> bool:
            return arm == arms[number].model_copy(update={"name": arm.name, "recall": Recall.COLD})

        def count(*applies: bool | None) -> list[int]:
            return [sum(prior.applies in applies for prior in run.priors) for run in runs]

        control = next((at for at, arm in enumerate(arms) if is_control(arm)), None)
        return Transfer(
            priors=self.sample.mean(count(False, True, None), AMOUNT),
            false_transfer=self.sample.ratio(count(False), count(False, True)),
            harmed=None if control is None else self.sample.mean(self.scores[number] < self.scores[control] - HARM),
            applicable_weight=weight(applies=True),
            inapplicable_weight=weight(applies=False),
        )

    def arm(self, number: int) -> ArmSummary:
        arm, runs = self.comparison.arms[number], self.runs[number]
        return ArmSummary(
            name=arm.name,
            search=arm.search,
            policy=arm.policy,
            score=self.sample.mean(self.scores[number]),
            lead=self.sample.mean(self.scores[number] - self.scores[0], DIFFERENCE) if number else None,
            by_evaluations=self._by_evaluations(number),
            by_seconds=self._by_seconds(number),
            rates=self._rates(runs),
            costs=self._costs(runs),
            transfer=self._transfer(number),
            model=_model(arm.model, runs) if arm.model else None,
        )

    def space(self, number: int, space: FrozenSpace) -> SpaceSummary:
        own = [at for at, cell in enumerate(self.cells) if cell[0] == number]
        return SpaceSummary(
            label=space.label,
            source=self.comparison.materials[space.material].name,
            points=space.points,
            best=self.yardsticks[number].ideal,
            benches=tuple(dict.fromkeys(filter(None, (some[at].bench for at in own for some in self.runs)))),
            scores=tuple(fmean(scores[own]) for scores in self.scores),
        )


def _model(name: str, runs: Sequence[ArmRun]) -> ModelUse:
    exchanges = [exchange for run in runs for exchange in run.exchanges]
    roles = {exchange.author for exchange in exchanges}
    return ModelUse(
        name=", ".join(dict.fromkeys(exchange.model for exchange in exchanges)) or name,
        requests=len(exchanges),
        failed=sum(exchange.ending is not Ending.COMPLETE for exchange in exchanges),
        moves=sum(run.moves for run in runs),
        refused=sum(refusal.author in roles for run in runs for refusal in run.refusals),
        evaluated=sum(bool(step.advisers) for run in runs for step in run.steps),
        remarks=tuple(dict.fromkeys(r.text for run in runs for r in run.remarks if r.author not in roles)),
    )


def summarise_comparison(name: str, records: Sequence[Record]) -> ComparisonSummary:
    comparison, runs = records[0], [record for record in records if isinstance(record, ArmRun)]
    assert isinstance(comparison, Comparison)
    table = _Table(comparison, runs)
    return ComparisonSummary(
        comparison=name,
        repeats=comparison.repeats,
        runs=len(runs),
        planned=comparison.runs,
        seeds=comparison.seeds,
        budget=comparison.allotment,
        intervals_over=table.sample.units,
        priors=tuple(material.name for material in comparison.priors),
        spaces=tuple(table.space(at, comparison.spaces[at]) for at in table.yardsticks),
        arms=tuple(map(table.arm, range(len(comparison.arms) if table.cells else 0))),
    )


def find_comparison(reader: Reader, given: str) -> str | None:
    """By its id, or the start of that."""
    found = reader.comparisons(prefix) if (prefix := given.strip().lower()) else []
    if len(found) > 1:
        raise InputError(f"{excerpt(given)} fits several comparisons", "Give more of the id")
    return found[0].campaign if found else None


class Listed(Value):
    comparison: str
    opened: float
    owner: str
    spaces: tuple[str, ...]
    arms: tuple[str, ...]
    seeds: int


class Listing(Value):
    comparisons: tuple[Listed, ...]


def list_comparisons(reader: Reader) -> Listing:
    """The newest hundred, and the newest first."""
    return Listing(
        comparisons=tuple(
            Listed(
                comparison=event.campaign,
                opened=event.time,
                owner=record.owner,
                spaces=tuple(space.label for space in record.spaces),
                arms=tuple(arm.name for arm in record.arms),
                seeds=record.seeds,
            )
            for event in reader.comparisons()[: -_LISTED - 1 : -1]
            if isinstance(record := event.record, Comparison)
        )
    )
