"""What a design for a definition must cover: its dimensions, its shapes and its scalars."""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from cotensor.importers.problems import axes
from cotensor.importers.problems.definitions import Definition
from cotensor.importers.problems.workloads import Workload, representatives
from cotensor_world.errors import InputError, excerpt
from cotensor_world.sizes import Range, Shape


@dataclass(frozen=True)
class Coverage:
    definition: Definition
    workloads: Sequence[Workload]
    """None has an empty axis."""
    asked: Mapping[str, int]
    """The sizes to tune for, in place of the workloads' own."""

    @cached_property
    def _given(self) -> list[dict[str, int]]:
        """Every axis's size, in each workload."""
        return [self.definition.sizes(workload.axes) for workload in self.workloads]

    @cached_property
    def _wanted(self) -> list[dict[str, int]]:
        return [self.definition.sizes({**workload.axes, **self.asked}) for workload in self.workloads]

    @cached_property
    def _varying(self) -> list[str]:
        shapes = (tensor.shape or () for tensor in self.definition.inputs.values())
        named = {axis: None for shape in shapes for axis in shape if axis in self.definition.axes}
        return [str(axis) for axis in named if len({sizes[str(axis)] for sizes in self._given + self._wanted}) > 1]

    @cached_property
    def _relations(self) -> list[tuple[str, ast.expr]]:
        """Each axis that an expression or a constraint says is a function of others."""
        found = list(self.definition.expressions.items())
        for sides in (constraint.split("==") for constraint in self.definition.constraints or ()):
            if len(sides) == 2 and (tree := axes.parse(sides[1])):
                found.append((sides[0].strip(), tree))
        return found

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """For each axis that varies, its name, or else the line through another axis on which all its sizes lie."""
        found = {name: name for name in self._varying}
        for name, tree in self._relations:
            roots = [root for root in self._varying if root != name and root in axes.names(tree)]
            depended_on = any(name in spelled.split() for other, spelled in found.items() if other != name)
            if name in found and len(roots) == 1 and found[roots[0]] == roots[0] and not depended_on:
                found[name] = self._line(name, roots[0]) or name
        return found

    def _line(self, name: str, root: str) -> str | None:
        (x, y), *_, (far, high) = points = sorted((sizes[root], sizes[name]) for sizes in self._given + self._wanted)
        slope = (high - y) // (far - x)
        offset = y - slope * x
        fits = slope > 0 and all(value == slope * at + offset for at, value in points)
        return f"{slope} * {root} {'-' if offset < 0 else '+'} {abs(offset)}" if fits else None

    @property
    def axes(self) -> list[dict[int, str]]:
        """For each input."""
        return [
            {at: self._spellings[str(axis)] for at, axis in enumerate(tensor.shape or ()) if axis in self._spellings}
            for tensor in self.definition.inputs.values()
        ]

    def dims(self, *, stepped: bool = False) -> dict[str, Range]:
        """With `stepped`, only the multiples of what divides all of a dimension's sizes."""
        names = [name for name, spelled in self._spellings.items() if name == spelled]
        sizes = {name: [shape[name] for shape in self._given + self._wanted] for name in names}
        return {
            name: Range(min=min(some), max=max(some), multiple_of=math.gcd(*some) if stepped else 1)
            for name, some in sizes.items()
        }

    def _distinct(self, shapes: Sequence[Shape]) -> list[dict[str, int]]:
        names = list(self.dims())
        return [dict(zip(names, row, strict=True)) for row in sorted({tuple(s[n] for n in names) for s in shapes})]

    @property
    def tuned(self) -> list[Shape]:
        return representatives(self._distinct(self._wanted))

    @property
    def listed(self) -> list[dict[str, int]]:
        return self._distinct(self._given)

    @cached_property
    def scalars(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest value of each, if every workload gives one."""
        found = {}
        for name in (name for name, tensor in self.definition.inputs.items() if not tensor.shape):
            sources = [workload.inputs.get(name) for workload in self.workloads]
            values = [source.value for source in sources if source and source.value is not None]
            if len(values) == len(sources):
                if any(isinstance(value, float) and not math.isfinite(value) for value in values):
                    raise InputError(f"a workload gives {excerpt(name)} a value that is not finite", "Remove it")
                found[name] = (min(values) + 0, max(values) + 0)
        return found
