"""The candidates as columns, which a table and a plot share, and the Pareto front among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cotensor_ui.findings.view import WHOLE, Point, Scope, View
from cotensor_world.contract import Choice
from cotensor_world.quantities import Quantity

Cell = float | Choice | None
NUMBER = "number"
_SHAPES = 6


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    cell: Callable[[Point], Cell]
    like: Quantity | None = None
    """Gives the unit and the kind of evidence, in a column of quantities."""
    domain: tuple[Choice, ...] = ()
    """In a variable's column."""

    def quantity(self, value: float | None) -> Quantity | None:
        like = self.like
        return Quantity(value=value, unit=like.unit, evidence=like.evidence) if like and value is not None else None

    def rank(self, point: Point) -> float | None:
        """Its place along an axis, or in a sorted table."""
        cell = self.cell(point)
        if self.domain:
            return self.domain.index(cell) if cell in self.domain else None
        assert not isinstance(cell, str)
        return cell


def _value(name: str, point: Point) -> Cell:
    return point.values.get(name)


def _choice(name: str, point: Point) -> Cell:
    return point.row.entry.config.get(name)


def columns(view: View, scope: Scope) -> dict[str, Column]:
    def in_group(group: Scope, point: Point) -> Cell:
        return view.point(point.row, group).values.get(view.objective)

    numbers = view.numbers
    found = [Column(NUMBER, "order proposed", lambda point: numbers[point.row.id])]
    found += [Column(name, name, partial(_value, name), like) for name, like in view.kinds.items()]
    if scope.key == WHOLE and len(view.groups) > 1 and (like := view.kinds.get(view.objective)):
        found += [Column(f"shape{g.key}", g.label, partial(in_group, g), like) for g in view.groups[:_SHAPES]]
    found += [Column(v.name, v.local_name, partial(_choice, v.name), domain=v.domain) for v in scope.variables]
    return {column.key: column for column in found}


def front(points: Sequence[Point], objectives: Sequence[str]) -> list[Point]:
    """The eligible ones that no other beats on all of these, the best on the first objective first."""
    eligible = [point for point in points if point.eligible]
    scores = np.array([[point.values[name] for name in objectives] for point in eligible])
    left, found = np.lexsort(scores.T[::-1]) if eligible else np.zeros(0, int), []
    while len(left):
        found.append(eligible[left[0]])
        left = left[(scores[left] < scores[left[0]]).any(axis=1)]
    return found
