"""How good one run's results were after each evaluation, beside the best that is known in its space.

Each objective is taken as the best value over the value found, so that every result lies in the unit cube and more is
better. A hypervolume is then measured from the origin, and needs no reference point.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import neg

from cotensor_world.comparisons import ArmRun, FrozenSpace
from cotensor_world.contract import Objective
from cotensor_world.history import pareto, within

Shares = tuple[float, ...]


def _front(points: Iterable[Shares]) -> list[Shares]:
    """The best in the first objective first."""
    return [tuple(map(neg, point)) for point in pareto(tuple(map(neg, point)) for point in points)]


def hypervolume(points: Iterable[Shares]) -> float:
    """In slices across the first axis."""
    if not (front := _front(points)) or len(front[0]) == 1:
        return front[0][0] if front else 0.0
    floors = [*(point[0] for point in front[1:]), 0.0]
    return sum(
        (point[0] - floor) * hypervolume(other[1:] for other in front[: at + 1])
        for at, (point, floor) in enumerate(zip(front, floors, strict=True))
    )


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
        self._space, known = space, [*space.front, *(some for some in found if some and within(some, space.limits))]
        self.ideal = {name: min(some[name] for some in known) for name in space.objectives if known}
        self._whole = hypervolume(map(self._shares, known))

    def _shares(self, metrics: Mapping[Objective, float]) -> Shares:
        return tuple(best / metrics[name] if metrics[name] else 1.0 for name, best in self.ideal.items())

    def course(self, run: ArmRun) -> Course:
        front, best, volume = list[Shares](), [0.0], [0.0]
        for step in run.steps:
            wider = (
                _front([*front, self._shares(step.metrics)])
                if step.metrics and within(step.metrics, self._space.limits)
                else front
            )
            best.append(wider[0][0] if wider else 0.0)
            volume.append(volume[-1] if wider == front else hypervolume(wider) / self._whole)
            front = wider
        return Course(best, volume, [0.0, *accumulate(step.tool_seconds + step.deciding_seconds for step in run.steps)])
