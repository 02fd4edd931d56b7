"""The best result so far, as evaluations and time were spent."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from cotensor_ui.findings.roofline import limit
from cotensor_ui.findings.view import WHOLE, Point, Scope, View
from cotensor_world.contract import Objective
from cotensor_world.quantities import Quantity, total


class Step(NamedTuple):
    point: Point
    evaluations: int
    """Until then, reused ones included. Each tuning shape counts its own."""
    seconds: float
    """Of search."""


@dataclass(frozen=True)
class Progress:
    objective: str
    steps: list[Step]
    """In the order that they were settled."""
    best: list[tuple[Step, float]]
    """Where it improved. Tuning shapes are searched apart, so their bests add up."""
    baseline: Quantity | None
    limit: Quantity | None
    verified: Quantity | None
    """The verifier's own value for the best design."""


def _steps(view: View, scope: Scope) -> list[Step]:
    elapsed, settled = view.history.elapsed, []
    for point in view.points(scope):
        parts = [point.row.settled[task] for task in scope.tasks]
        if (
            point.row.id in view.history.entries
            and (keys := [seen.key for seen in parts if seen])
            and None not in parts
        ):
            settled.append((max(map(elapsed.__getitem__, keys)), keys, point))
    steps: list[Step] = []
    known: set[str] = set()
    for seconds, keys, point in sorted(settled, key=lambda item: item[0]):
        if not known.issuperset(keys):  # a finalist may only put known variants together
            known.update(keys)
            steps.append(Step(point, len(steps) + 1, seconds))
    return steps


def _best(view: View, scope: Scope, objective: str, steps: list[Step]) -> list[tuple[Step, float]]:
    groups = view.groups if scope.key == WHOLE else [scope]
    least, found = [math.inf] * len(groups), []
    for step in steps:
        improved = False
        for number, group in enumerate(groups):
            point = step.point if group is scope else view.point(step.point.row, group)
            if point.eligible and point.values[objective] < least[number]:
                least[number], improved = point.values[objective], True
        if improved and math.inf not in least:
            found.append((step, sum(least)))
    return found


def progress(view: View, scope: Scope, objective: str) -> Progress:
    steps, verified = _steps(view, scope), None
    if view.designs and scope.key == WHOLE:
        verified = min((design.metrics[objective] for design in view.designs), key=lambda found: found.value)
    elif view.designs:
        results, tasks = view.designs[0].tasks, view.contract.tasks
        verified = total(results[task].measured.metrics[objective].times(tasks[task].count) for task in scope.tasks)
    floor = limit(view, scope.tasks) if objective == Objective.LATENCY else None
    best = _best(view, scope, objective, steps)
    return Progress(objective, steps, best, view.baseline(objective, scope.tasks), floor, verified)
