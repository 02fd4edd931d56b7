"""Finds the earlier results that apply to a problem, by where they came from.

Evidence applies if its regions have the same structure and its tools the same versions. The shape, the types and the
device's capabilities then say how close it is.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from cotensor_agents.catalogue import predict
from cotensor_agents.corrections import corrected
from cotensor_agents.searchers import Prior
from cotensor_agents.trials import Trial, trials
from cotensor_world.analysis import structure
from cotensor_world.contract import Choice, Task
from cotensor_world.device import Device
from cotensor_world.history import Precedent
from cotensor_world.policies import Correction
from cotensor_world.recorded import Provenance
from cotensor_world.region import Op
from cotensor_world.sizes import describe_shape
from cotensor_world.space import Config, DesignSpace
from cotensor_world.targets import TARGETS

_PRIORS, _POOLED, _ENOUGH = 4, 3, 24
_HALVING, _FARTHEST = 6.0, 24.0
"""Distances count doublings. Closeness is a half at the first, and nothing is used beyond the second."""


def _apart(first: object, second: object) -> float:
    if isinstance(first, int | float) and isinstance(second, int | float) and min(first, second) > 0:
        return abs(math.log2(first / second))
    return float(first != second)


def _task_distance(ours: Task, theirs: Task) -> float:
    inputs = ([node for node in task.region.nodes if node.op is Op.INPUT] for task in (ours, theirs))
    pairs = list(zip(*inputs, strict=False))
    extents = {pair for a, b in pairs for pair in zip(a.extents(ours.shape), b.extents(theirs.shape), strict=False)}
    types = max((_apart(a.dtype, b.dtype) + _apart(a.dtype.bytes, b.dtype.bytes) for a, b in pairs), default=0)
    return sum(_apart(*pair) for pair in extents) + types


def _device_distance(ours: Device, theirs: Device) -> float:
    """A product name decides nothing."""
    if ours.kind != theirs.kind:
        return math.inf
    return sum(_apart(value, getattr(theirs, field)) for field, value in ours if field != "name")


class Translation:
    """Puts the configurations of one space into the variables of another."""

    def __init__(self, source: DesignSpace, space: DesignSpace) -> None:
        self._space, ours = space, {space.shortened(variable.name): variable for variable in space.variables}
        theirs = {variable.name: ours.get(source.shortened(variable.name)) for variable in source.variables}
        self._counterparts = {name: (v.name, frozenset(v.domain)) for name, v in theirs.items() if v}
        # Where a variable does not exist, it is as if it had its first value.
        self._neutral = {variable.name: variable.domain[0] for variable in source.variables}
        shared = {name for name, _ in self._counterparts.values()}
        self._missing = {v.name: v.domain[0] for v in space.variables if v.name not in shared}

    def of(self, config: Config) -> Config | None:
        """None if it needs a value, or a capability, that the space does not have."""
        values: dict[str, Choice] = dict(self._missing)
        for name, value in config.items():
            if (counterpart := self._counterparts.get(name)) and value in counterpart[1]:
                values[counterpart[0]] = value
            elif counterpart or value != self._neutral[name]:
                return None
        return self._space.resolve(values) if self._counterparts else None


def prior(
    label: str, closeness: float, source: DesignSpace, tried: Sequence[Trial], space: DesignSpace
) -> Prior | None:
    """None if no result in `source` can be stated in `space`."""
    translation = Translation(source, space)
    kept = [(trial, config) for trial in tried if (config := translation.of(trial.config)) is not None]
    if not any(trial.metrics for trial, _ in kept):
        return None
    return Prior(
        label,
        closeness,
        [Trial(config, trial.candidate, trial.metrics) for trial, config in kept],
        [predict(source, trial.config).quantity.value for trial, _ in kept] if source.relations else (),
    )


@dataclass(frozen=True)
class Source:
    """Earlier results, before the cost of reading them has been paid."""

    provenance: Provenance
    read: Callable[[DesignSpace], tuple[str, Sequence[Trial]]]
    """Its name, and its results in one group of its own space."""

    @staticmethod
    def of(precedent: Precedent) -> "Source":
        def read(part: DesignSpace) -> tuple[str, Sequence[Trial]]:
            history, then = precedent.history(), precedent.provenance
            now = history.provenance  # it may have been resumed elsewhere since, or with other tools
            tried = trials(history, part, history.faulty) * ((now.device, now.versions) == (then.device, then.versions))
            return f"campaign {history.campaign}", [trial for trial in tried if trial.evidence]

        return Source(precedent.provenance, read)


class _Match(NamedTuple):
    distance: float
    applies: bool
    tasks: tuple[int, ...]
    source: Source

    @property
    def budget(self) -> int:
        return self.source.provenance.contract.budget.evaluations


def _context(where: Provenance, tasks: Sequence[int]) -> Hashable:
    regions = (where.contract.tasks[task] for task in tasks)
    return where.device, *((task.source.id, describe_shape(task.shape)) for task in regions)


@dataclass(frozen=True)
class Memory:
    """What a search in one place may learn from before it starts."""

    here: Provenance
    sources: Sequence[Source]
    """The newest first."""
    correction: Correction | None = None
    filtered: bool = True
    """Without the filter, closeness alone decides."""
    held_out: str | None = None
    """A workload whose results are left out."""

    def corrected(self, space: DesignSpace) -> DesignSpace:
        return corrected(space, self.correction)

    def _matches(self, group: DesignSpace) -> Iterator[_Match]:
        here = self.here
        ours = [here.contract.tasks[task] for task in group.tasks]
        for source in self.sources:
            there = source.provenance
            device, tasks = _device_distance(here.device, there.device), there.contract.tasks
            for first in range(len(tasks) - len(ours) + 1 if there.contract.target == here.contract.target else 0):
                pairs = list(zip(ours, tasks[first:], strict=False))
                alike = all(structure(one.region) == structure(other.region) for one, other in pairs)
                if (applies := alike and there.versions == here.versions) or not self.filtered:
                    distance = device + sum(_task_distance(*pair) for pair in pairs) / len(ours)
                    yield _Match(distance, applies, tuple(range(first, first + len(ours))), source)

    def priors(self, group: DesignSpace) -> tuple[Prior, ...]:
        """One for each of the closest few contexts. A context that was barely searched counts as further away."""
        by_context: dict[Hashable, list[_Match]] = {}
        for match in self._matches(group):
            there = match.source.provenance
            if match.distance <= _FARTHEST and not (self.held_out and self.held_out == there.workload(match.tasks)):
                by_context.setdefault((_context(there, match.tasks), match.applies), []).append(match)

        def rank(matches: Sequence[_Match]) -> float:
            return matches[0].distance + 2 * max(math.log2(_ENOUGH / sum(match.budget for match in matches)), 0)

        pools = (self._pooled(group, matches) for matches in sorted(by_context.values(), key=rank)[: 2 * _PRIORS])
        return tuple(islice(filter(None, pools), _PRIORS))

    def _pooled(self, group: DesignSpace, matches: Sequence[_Match]) -> Prior | None:
        """The results of the newest campaign in one context, and of the largest others, each once."""
        chosen = [matches[0], *sorted(matches[1:], key=lambda match: -match.budget)[: _POOLED - 1]]
        if not (found := [item for match in chosen for item in self._read(group, match)]):
            return None
        tried = {trial.point: trial for item in reversed(found) for trial in item.trials}
        predicted = {t.point: time for item in found for t, time in zip(item.trials, item.predicted, strict=False)}
        label = found[0].source + f", and {len(found) - 1} more" * (len(found) > 1)
        if not any(trial.metrics for trial in tried.values()):
            return None
        times = [predicted[point] for point in tried if predicted]
        return Prior(label, found[0].closeness, [*tried.values()], times, matches[0].applies)

    def _read(self, group: DesignSpace, match: _Match) -> Iterator[Prior]:
        contract, device = match.source.provenance.contract, match.source.provenance.device
        for part in TARGETS[contract.target].designs(contract, device).space.groups():
            if part.tasks == match.tasks:
                task, (name, tried) = contract.tasks[part.tasks[0]], match.source.read(part)
                what = ", ".join(filter(None, [contract.name, describe_shape(task.sizes) * (len(part.tasks) == 1)]))
                label, closeness = f"{name} ({what}) on {device.name}", 1 / (1 + match.distance / _HALVING)
                if found := prior(label, closeness, self.corrected(part), tried, group):
                    yield found
