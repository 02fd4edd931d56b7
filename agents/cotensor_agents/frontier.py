"""Search where cost relations predict every metric: rank the whole space, and evaluate what would widen the front."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from random import Random

import numpy as np
from numpy.typing import NDArray

from cotensor_agents import moves
from cotensor_agents.clocks import at_every_clock, path_errors, worth_trying
from cotensor_agents.searchers import Problem, Progress, Suggestion
from cotensor_agents.surrogate import Floats
from cotensor_agents.trials import Trial
from cotensor_world.accelerator.architecture import EFFORTS, effort_of
from cotensor_world.accelerator.clocking import TimingConstraint
from cotensor_world.accelerator.search_space import Rise
from cotensor_world.device import CLOCK
from cotensor_world.space import Config

_RANKED, _SAMPLES = 8000, 4096
_MARGIN = 0.15
"""How far beyond the worst point of the predicted front a design still counts, as a logarithm."""
_HOPELESS = 0.15
"""Once a timer has shown that every point would miss its clock by more, none is tried."""


def undominated(points: Floats) -> NDArray[np.intp]:
    """The rows that no other beats. Of equal rows, the first."""
    left, kept = np.argsort(points.sum(axis=1), kind="stable"), []
    while len(left):
        kept.append(left[0])
        left = left[(points[left] < points[left[0]]).any(axis=1)]
    return np.array(kept, np.intp)


class Frontier:
    """All its arithmetic is on logarithms, so that a tenth less area is worth as much as a tenth less time.

    Its columns are the relations' metrics. Where a timer checks the clock, one more is the critical path's share of
    the period, with a limit of 1.
    """

    def __init__(self, problem: Problem) -> None:
        self._space, self._seed = problem.space, problem.seed
        relations, constraints = self._space.relations, self._space.constraints
        self._names = [relation.objective for relation in relations]
        self._objectives = [self._names.index(name) for name in problem.objectives]
        self._timing = [constraint for constraint in constraints if isinstance(constraint, TimingConstraint)]
        self._origins = np.array([r.origin if isinstance(r, Rise) else 0 for r in relations] + [0] * len(self._timing))
        limits = [problem.limits.get(name, np.inf) for name in self._names] + [1] * len(self._timing)
        self._limits = self._logarithms(np.array(limits))
        self._clocks: list[Config] = [
            {CLOCK: clock} for variable in self._space.variables if variable.name == CLOCK for clock in variable.domain
        ] or [{}]

    def _logarithms(self, values: Floats) -> Floats:
        return np.log(np.maximum(values - self._origins, 1e-300))  # type: ignore[no-any-return]

    def _predicted(self, configs: Iterable[Config]) -> Floats:
        relations, timing = self._space.relations, self._timing
        rows = [[r.predict(c).quantity.value for r in relations] + [t.share(c) for t in timing] for c in configs]
        return np.array(rows).reshape(-1, len(self._origins))

    @cached_property
    def _points(self) -> list[Config]:
        """The legal ones, each at the slowest clock."""
        slowest, random = self._clocks[0], Random(self._seed)
        variables = (replace(v, domain=v.domain[:1]) if v.name in slowest else v for v in self._space.variables)
        space = replace(self._space, variables=tuple(variables))
        sampled = (moves.anywhere(space, random) for _ in range(_RANKED))
        listed = space.points <= _RANKED * (len(EFFORTS) if self._timing else 1)
        found = {tuple(config.items()): config for config in (moves.everything(space) if listed else sampled)}
        return [config for config in found.values() if not space.violation(config)]

    @cached_property
    def _predictions(self) -> Floats:
        """By point, clock and column."""
        slowest = self._predicted(self._points)
        fastest = self._predicted({**p, **self._clocks[-1]} for p in self._points) if self._clocks[1:] else slowest
        clocks = np.array([float(clock.get(CLOCK, 1)) for clock in self._clocks])
        return self._logarithms(at_every_clock(slowest, fastest, clocks))

    def _errors(self, configs: Sequence[Config], tried: Sequence[Trial]) -> tuple[Floats, Floats]:
        """What the models get wrong on the whole, such as another cell library's scale; and the caution in timing."""
        errors, count = np.zeros((len(configs), len(self._origins))), len(self._names)
        if seen := [trial for trial in tried if trial.metrics]:
            missed = self._observed(seen) - self._logarithms(self._predicted(trial.config for trial in seen))
            errors[:] = missed.mean(axis=0)
            efforts, theirs = (np.array([*map(effort_of, some)]) for some in (configs, (t.config for t in seen)))
            for effort in set(theirs):
                errors[efforts == effort] = missed[theirs == effort].mean(axis=0)
        caution = np.zeros(len(configs))
        for timing in self._timing:
            timed = [trial for trial in tried if trial.path_share]
            ratios = np.log([(trial.path_share or 1) / timing.share(trial.config) for trial in timed])
            errors[:, count], caution = path_errors(configs, timed, ratios)
        return errors, caution

    def _observed(self, tried: Sequence[Trial]) -> Floats:
        rows = [
            [trial.metrics[name] for name in self._names] + [trial.path_share or 1] * len(self._timing)
            for trial in tried
            if trial.metrics
        ]
        return self._logarithms(np.array(rows).reshape(-1, len(self._origins)))

    def _offers(self, tried: Sequence[Trial]) -> tuple[NDArray[np.intp], Floats]:
        """The point and the clock of each, and what is expected of it."""
        errors, caution = self._errors(self._points, tried)
        expected = self._predictions + errors[:, None]
        safe = expected[..., len(self._names) :].sum(axis=2) + caution[:, None] <= 0
        slower_pays = bool((expected[0, -1] > expected[0, 0])[self._objectives].any())
        clocks = worth_trying(np.maximum(expected - self._limits, 0).sum(axis=2), safe, slower_pays)
        offers = np.argwhere((clocks[..., None] == np.arange(len(self._clocks))).any(axis=1))
        return offers, expected[offers[:, 0], offers[:, 1]]

    def suggest(self, progress: Progress, count: int) -> list[Suggestion]:
        if not self._points:
            return []
        offers, expected = self._offers(tried := progress.tried)
        if self._timing and not any(trial.path_share for trial in tried):
            count = 1  # it tells how fast the library is
        elif self._timing and expected[:, -1].min() > _HOPELESS:
            return []
        configs = [{**self._points[point], **self._clocks[clock]} for point, clock in offers]
        taken = {trial.point for trial in tried}
        untried = np.flatnonzero([tuple(config.items()) not in taken for config in configs])
        first = [relation.predict(configs[0]).quantity for relation in self._space.relations]
        doubt = [q.uncertainty / (q.value - origin) for q, origin in zip(first, self._origins, strict=False)]
        chosen = self._choose(
            expected, np.array(doubt + [0] * len(self._timing)), untried, self._observed(tried), count
        )
        return [Suggestion(configs[row], f"{why}; {self._foretold(configs[row])}") for row, why in chosen]

    def appraise(self, progress: Progress, configs: Sequence[Config]) -> Sequence[float]:
        """By how much each is predicted to beat every trial on some objective, less its excess over the limits."""
        expected = self._logarithms(self._predicted(configs))
        expected[:, len(self._names) :] += self._errors(configs, progress.tried)[0][:, len(self._names) :]
        excess, scores = np.maximum(expected - self._limits, 0).sum(axis=1), expected[:, self._objectives]
        others = [trial.config for trial in progress.tried if trial.metrics] or configs
        rivals = self._logarithms(self._predicted(others))[:, self._objectives]
        return ((rivals[None] - scores[:, None]).max(axis=2).min(axis=1) - 10 * excess).tolist()  # type: ignore[no-any-return]

    def weights(self, progress: Progress) -> Sequence[float]:
        """It uses no prior: the models are nearer the truth than another workload's results."""
        return []

    def _foretold(self, config: Config) -> str:
        parts = [relation.predict(config) for relation in self._space.relations]
        amounts = ", ".join(str(part.quantity) for part in parts)
        return f"of {len(self._points):,} ranked, the models predict {amounts}, limited by {parts[0].limited_by}"

    def _choose(
        self, expected: Floats, doubt: Floats, untried: NDArray[np.intp], known: Floats, count: int
    ) -> Iterator[tuple[int, str]]:
        excess, known_excess = (np.maximum(values - self._limits, 0).sum(axis=1) for values in (expected, known))
        pool = untried[excess[untried] == 0]
        if not len(pool):
            if (least := known_excess.min(initial=np.inf)) > 0:
                near = untried[excess[untried] - doubt.max() < min(least, excess.min() + doubt.max())]
                order = np.lexsort((expected[near][:, self._objectives].sum(axis=1), excess[near].round(6)))
                yield from ((int(row), "nothing is expected within the limits") for row in near[order][: min(count, 2)])
            return
        # Among equals on the objectives, the one that is cheapest in everything else comes first.
        pool = pool[np.argsort(expected[pool].sum(axis=1), kind="stable")]
        scores = expected[:, self._objectives]
        front = scores[excess == 0][undominated(scores[excess == 0])]
        best, worst = front.min(axis=0) - doubt[self._objectives], front.max(axis=0) + _MARGIN
        samples = np.random.default_rng(self._seed).uniform(best, worst, (_SAMPLES, len(best)))
        for reached in known[known_excess == 0][:, self._objectives]:
            samples = samples[(samples < reached).any(axis=1)]
        for _ in range(min(count, len(pool))):
            leaders = pool[undominated(scores[pool])]
            gains, hopes = (
                (samples[None] >= (scores[leaders] - error)[:, None]).all(axis=2).sum(axis=1)
                for error in (0, doubt[self._objectives])
            )
            if not hopes.any():
                return
            # Once nothing is expected to gain, what is within the models' error of the front gets its turn.
            row = leaders[(gains if gains.any() else hopes).argmax()]
            yield int(row), f"it is expected to add {gains.max() / _SAMPLES:.1%} to the front's hypervolume"
            samples, pool = samples[(samples < scores[row]).any(axis=1)], pool[pool != row]
