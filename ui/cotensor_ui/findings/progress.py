"""The best result so far, as evaluations and time were spent."""

import math
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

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
    points = [point for point in view.points(scope) if point.row.id in view.history.entries]
    elapsed, times, by_task = view.history.elapsed, [], []
    for task in scope.tasks:
        keys = [seen.key if (seen := point.row.settled[task]) else "" for point in points]
        times.append([elapsed.get(key, math.inf) for key in keys])
        by_task.append(keys)
    seconds = np.max(times, axis=0)
    order = np.argsort(seconds, kind="stable")[: np.isfinite(seconds).sum()].tolist()
    new = np.zeros((len(by_task), len(points)), bool)
    for row, keys in zip(new, by_task, strict=True):
        row[list({keys[at]: at for at in reversed(order)}.values())] = True
    # A finalist may only put known variants together, and is then no step.
    order = list(compress(order, new[:, order].sum(axis=0)))
    spent = new[:, order].cumsum(axis=1).max(axis=0).tolist()
    return list(map(Step, [points[at] for at in order], spent, seconds[order].tolist()))


def _best(view: View, scope: Scope, objective: str, steps: list[Step]) -> list[tuple[Step, float]]:
    groups = view.groups if scope.key == WHOLE else [scope]
    best = np.zeros(len(steps))
    for group in groups:
        points = [step.point if group is scope else view.point(step.point.row, group) for step in steps]
        best += np.minimum.accumulate([point.values[objective] if point.eligible else math.inf for point in points])
    return [(steps[at], float(best[at])) for at in np.flatnonzero(best < np.append(math.inf, best)[:-1])]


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
