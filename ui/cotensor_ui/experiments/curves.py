"""How good one run's results were after each evaluation, beside the best that is known in its space.

Each objective is taken as the best value over the value found, so that every result lies in the unit cube and more is
better. A hypervolume is then measured from the origin, and needs no reference point.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from cotensor_world.comparisons import ArmRun, FrozenSpace
from cotensor_world.contract import Objective
from cotensor_world.history import dominates

Shares = tuple[float, ...]


def _front(points: Iterable[Shares]) -> list[Shares]:
    kept: list[Shares] = []
    for point in sorted(set(points), reverse=True):
        if not any(dominates(list(point), list(other)) for other in kept):
            kept.append(point)
    return kept


def hypervolume(points: Iterable[Shares]) -> float:
    """In slices across the first axis."""
    if not (front := _front(points)) or len(front[0]) == 1:
        return front[0][0] if front else 0.0
    floors = [*(point[0] for point in front[1:]), 0.0]
    return sum(
        (point[0] - floor) * hypervolume(other[1:] for other in front[: at + 1])
        for at, (point, floor) in enumerate(zip(front, floors, strict=True))
    )


def passes(space: FrozenSpace, metrics: Mapping[Objective, float] | None) -> bool:
    return metrics is not None and all(metrics[name] <= most for name, most in space.limits.items())


@dataclass(frozen=True)
class Course:
    """Each has a value for before the first evaluation, and then one for after each."""

    best: Sequence[float]
    """In the first objective."""
    volume: Sequence[float]
    seconds: Sequence[float]


class Yardstick:
    def __init__(self, space: FrozenSpace, runs: Iterable[ArmRun]) -> None:
        """The best that is known is what was recorded, or else what any of the `runs` found."""
        found = (step.metrics for run in runs for step in run.steps)
        self._space, known = space, [*space.front, *(some for some in found if some and passes(space, some))]
        self.ideal = {name: min(some[name] for some in known) for name in space.objectives if known}
        self._whole = hypervolume(map(self._shares, known))

    def _shares(self, metrics: Mapping[Objective, float]) -> Shares:
        return tuple(best / metrics[name] if metrics[name] else 1.0 for name, best in self.ideal.items())

    def course(self, run: ArmRun) -> Course:
        front, best, volume = list[Shares](), [0.0], [0.0]
        for step in run.steps:
            wider = (
                _front([*front, self._shares(step.metrics)])
                if step.metrics and passes(self._space, step.metrics)
                else front
            )
            best.append(wider[0][0] if wider else 0.0)
            volume.append(volume[-1] if wider == front else hypervolume(wider) / self._whole)
            front = wider
        return Course(best, volume, [0.0, *accumulate(step.tool_seconds + step.deciding_seconds for step in run.steps)])
