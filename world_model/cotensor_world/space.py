"""Design spaces: layered variables, and the constraints, couplings and cost relations between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from functools import cached_property

from cotensor_world.contract import Choice, Objective
from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.quantities import Quantity

Config = Mapping[str, Choice]
Point = tuple[tuple[str, Choice], ...]
"""A configuration as a key, in the space's order."""


def spelled(value: Choice) -> str:
    """As a campaign file would have it."""
    return str(value).lower() if isinstance(value, bool) else str(value)[:60]


def listed(values: Sequence[Choice]) -> str:
    return f"{values[0]} to {values[-1]}" if isinstance(values, range) else ", ".join(map(spelled, values))


def joined(links: Iterable[Collection[str]]) -> list[set[str]]:
    """The sets of names that `links` connect."""
    parts: list[set[str]] = []
    for link in links:
        whole = set(link).union(*(part for part in parts if not part.isdisjoint(link)))
        parts = [part for part in parts if part.isdisjoint(link)] + [whole]
    return parts


class DesignLayer(StrEnum):
    WORKLOAD = auto()
    COMPILER = auto()
    KERNEL = auto()
    RUNTIME = auto()
    ARCHITECTURE = auto()
    PHYSICAL = auto()
    TECHNOLOGY = auto()


class Horizon(StrEnum):
    """When a variable is committed, or an obligation is discharged."""

    DESIGN = auto()
    COMPILE = auto()
    RUNTIME = auto()


@dataclass(frozen=True)
class Condition:
    """Holds while `variable` has one of `values`, where None stands for its not existing."""

    variable: str
    values: tuple[Choice | None, ...]

    def __str__(self) -> str:
        return f"{self.variable} is {' or '.join(spelled(value) for value in self.values if value is not None)}"


@dataclass(frozen=True)
class Variable:
    name: str
    layer: DesignLayer
    domain: tuple[Choice, ...]
    meaning: str
    stage: Horizon = Horizon.COMPILE
    under: tuple[Condition, ...] = ()
    """It exists only while all of these hold. They name earlier variables."""
    tasks: tuple[int, ...] = ()
    """Those whose variants it shapes."""
    possible: Sequence[Choice] = ()
    """What a campaign may pin it to, where that is more than is searched by default."""

    @property
    def local_name(self) -> str:
        """Its name within a variant."""
        return self.name.rpartition("/")[2]

    def exists(self, config: Config) -> bool:
        for condition in self.under:  # noqa: SIM110  # search's innermost loop, where a generator costs double
            if config.get(condition.variable) not in condition.values:
                return False
        return True


@dataclass(frozen=True)
class Constraint:
    name: str
    variables: tuple[str, ...]
    violation: Callable[[Config], str | None]
    """Why a configuration is illegal, or None."""
    rule: str = ""
    """What must hold, in words."""


class CouplingKind(StrEnum):
    STRUCTURAL = auto()
    ASSUMED = auto()
    MEASURED = auto()
    UNRESOLVED = auto()


@dataclass(frozen=True)
class Coupling:
    """The best value of one of these variables may depend on the others."""

    variables: tuple[str, ...]
    kind: CouplingKind
    reason: str


@dataclass(frozen=True)
class Prediction:
    quantity: Quantity
    limited_by: str


@dataclass(frozen=True)
class CostRelation:
    objective: Objective
    variables: tuple[str, ...]
    predict: Callable[[Config], Prediction]
    valid_for: str
    applies: Callable[[Config], bool] = field(default=lambda _: True, kw_only=True)


@dataclass(frozen=True)
class DesignSpace:
    variables: tuple[Variable, ...]
    constraints: tuple[Constraint, ...]
    couplings: tuple[Coupling, ...]
    relations: tuple[CostRelation, ...]
    start: Config
    """A sensible value for each variable; together they are legal unless the space was narrowed."""
    listing: Sequence[Config] = ()
    """Every legal configuration, for a space that is given as a list. Chance might never hit one of them."""

    @cached_property
    def tasks(self) -> tuple[int, ...]:
        return tuple(sorted({task for variable in self.variables for task in variable.tasks}))

    @property
    def points(self) -> int:
        """An upper bound on the number of configurations."""
        return math.prod(len(variable.domain) for variable in self.variables)

    @cached_property
    def open_variables(self) -> tuple[Variable, ...]:
        """Those that still leave a choice: pins may leave one a single value, or no way to exist."""
        reachable: dict[str, set[Choice | None]] = {}
        for variable in self.variables:
            can_exist = all(reachable[c.variable].intersection(c.values) for c in variable.under)
            must_exist = all(reachable[c.variable].issubset(c.values) for c in variable.under)
            reachable[variable.name] = {*(variable.domain * can_exist), *[None] * (not must_exist)}
        return tuple(variable for variable in self.variables if len(reachable[variable.name] - {None}) > 1)

    @cached_property
    def _prefix(self) -> str:
        """The label of a task, where all the variables are that task's and start with it."""
        labels = {variable.name.removesuffix(variable.local_name) for variable in self.variables}
        return labels.pop() if len(labels) == 1 else ""

    def shortened(self, text: str) -> str:
        """A variable's name, or a text about several, without the label that they all share."""
        return text.replace(self._prefix, "")

    def resolve(self, values: Config) -> dict[str, Choice]:
        """The variables that exist under `values`. Those that it omits take their starting value."""
        config: dict[str, Choice] = {}
        for variable in self.variables:
            if not variable.under or variable.exists(config):
                config[variable.name] = values.get(variable.name, self.start[variable.name])
        return config

    def violation(self, config: Config) -> str | None:
        for variable in self.variables:
            if variable.name in config and config[variable.name] not in variable.domain:
                return f"domain: {variable.name} cannot be {config[variable.name]}"
        for constraint in self.constraints:
            if reason := constraint.violation(config):
                return f"{constraint.name}: {reason}"
        return None

    def groups(self) -> tuple[DesignSpace, ...]:
        """The parts that can be searched apart, because no condition, constraint, coupling or relation joins them."""
        links = [(v.name, *(condition.variable for condition in v.under)) for v in self.variables]
        links += [item.variables for items in (self.constraints, self.couplings, self.relations) for item in items]
        order = [variable.name for variable in self.variables]
        return tuple(self._part(names) for names in sorted(joined(links), key=lambda part: min(map(order.index, part))))

    def _part(self, names: set[str]) -> DesignSpace:
        return DesignSpace(
            tuple(variable for variable in self.variables if variable.name in names),
            tuple(item for item in self.constraints if names.issuperset(item.variables)),
            tuple(item for item in self.couplings if names.issuperset(item.variables)),
            tuple(item for item in self.relations if names.issuperset(item.variables)),
            {name: value for name, value in self.start.items() if name in names},
        )

    def narrowed(self, name: str, values: Sequence[Choice]) -> DesignSpace:
        """Keep only `values` of the variable `name`; a local name narrows it for every task."""
        matched = [variable for variable in self.variables if name in (variable.name, variable.local_name)]
        if not matched:
            known = dict.fromkeys(variable.local_name for variable in self.variables)
            raise InputError(f"this design space has no variable {excerpt(name)}", suggest(name, known))
        space = self
        for variable in matched:
            offered = variable.possible or variable.domain
            allowed = {(type(choice), choice) for choice in offered}
            if wrong := [value for value in values if (type(value), value) not in allowed]:
                raise InputError(f"{name} cannot be {spelled(wrong[0])}", f"Choose from {listed(offered)}")
            space = space._keeping(variable.name, values)
            # Where a variable does not exist, it is as if it had its first value. Any other needs it to exist.
            for condition in variable.under if variable.domain[0] not in values else ():
                space = space._keeping(condition.variable, condition.values)
        return space

    def _keeping(self, name: str, values: Sequence[Choice | None]) -> DesignSpace:
        (variable,) = (variable for variable in self.variables if variable.name == name)
        if not (domain := tuple(choice for choice in variable.possible or variable.domain if choice in values)):
            raise InputError(f"these pins leave no value for {variable.local_name}", "Remove or widen one of them")
        variables = tuple(replace(v, domain=domain, possible=()) if v is variable else v for v in self.variables)
        return replace(
            self,
            variables=variables,
            start={**self.start, name: self.start[name] if self.start[name] in domain else domain[0]},
        )

    @staticmethod
    def join(spaces: Sequence[DesignSpace]) -> DesignSpace:
        return DesignSpace(
            tuple(item for space in spaces for item in space.variables),
            tuple(item for space in spaces for item in space.constraints),
            tuple(item for space in spaces for item in space.couplings),
            tuple(item for space in spaces for item in space.relations),
            {name: value for space in spaces for name, value in space.start.items()},
        )
