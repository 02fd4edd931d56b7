"""Architectures and their mappings as a design space, and a point of that space as a candidate."""

from bisect import bisect
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import accumulate

from cotensor_world.accelerator.architecture import DATAFLOWS, EFFORTS, VARIABLES, Architecture, effort_of
from cotensor_world.accelerator.clocking import TimingConstraint, clocks, predicted_path
from cotensor_world.accelerator.mapper import GOALS, Rating, choose, ratings
from cotensor_world.accelerator.physical import predicted_area, predicted_logic_area, sram_area
from cotensor_world.accelerator.power import predicted_power
from cotensor_world.accelerator.recognition import contraction_of
from cotensor_world.accelerator.refusals import CannotRunError
from cotensor_world.accelerator.thermal import hottest
from cotensor_world.accelerator.wafers import Die
from cotensor_world.contract import Choice, Contract, Objective, Task
from cotensor_world.device import CLOCK, Device, Technology, at_clock
from cotensor_world.errors import InputError
from cotensor_world.quantities import Evidence, Quantity
from cotensor_world.records import Candidate, Variant
from cotensor_world.sizes import Range, describe_shape, largest_shape
from cotensor_world.space import (
    Config,
    Constraint,
    CostRelation,
    Coupling,
    CouplingKind,
    DesignLayer,
    DesignSpace,
    Horizon,
    Prediction,
    Variable,
)

_MODEL_UNCERTAINTY, _RATED_TASKS = 0.03, 24
_MOST_MHZ, _FIRST_SHARE = 100_000, 0.75
_SIDES = (8, 12, 16, 24, 32)


def _fixed(name: str, domain: tuple[Choice, ...], meaning: str, possible: range | tuple[Choice, ...] = ()) -> Variable:
    return Variable(name, DesignLayer.ARCHITECTURE, domain, meaning, Horizon.DESIGN, possible=possible)


_VARIABLES = (
    _fixed("rows", _SIDES, "rows of the array", range(2, 65)),
    _fixed("cols", _SIDES, "columns of the array, one for each output channel", range(2, 65)),
    _fixed("dataflow", DATAFLOWS, "what stays in a cell"),
    _fixed("scratchpad_kib", (32, 64, 128, 256, 512), "for both operands, half each", range(1, 4097)),
    _fixed("accumulator_kib", (16, 32, 64, 128), "for two tiles of 32-bit sums", range(1, 2049)),
    _fixed("bus_bits", (64, 128, 256), "the width of the AXI4 master", (32, 64, 128, 256, 512)),
    Variable(
        "mapping",
        DesignLayer.COMPILER,
        ("latency", "energy"),
        "what the mapper minimises with each layer's tiles, loop order and buffering",
        possible=tuple(GOALS),
    ),
)
_START: Config = {
    "rows": 16,
    "cols": 16,
    "dataflow": DATAFLOWS[0],
    "scratchpad_kib": 256,
    "accumulator_kib": 64,
    "bus_bits": 128,
    "mapping": "latency",
}
_COUPLINGS = (
    Coupling(("rows", "cols", "bus_bits"), CouplingKind.STRUCTURAL, "a larger array needs its operands faster"),
    Coupling(("cols", "accumulator_kib"), CouplingKind.STRUCTURAL, "a tile of sums spans the columns"),
    Coupling(
        ("scratchpad_kib", "accumulator_kib", "bus_bits", "mapping"),
        CouplingKind.STRUCTURAL,
        "what the buffers cannot keep crosses the bus again",
    ),
)
_VALID_FOR = {
    Objective.LATENCY: "a memory that keeps its latency and bandwidth",
    Objective.AREA: "counted transistors, before layout",
    Objective.ENERGY: "switching alone, without leakage",
    Objective.POWER: "a busy array, before layout",
    Objective.TEMPERATURE: "the steady state at busy power, before layout",
    Objective.COST: "a bare die, before layout",
}
_ALWAYS_PREDICTED = (Objective.LATENCY, Objective.AREA, Objective.ENERGY)


@dataclass(frozen=True, kw_only=True)
class Rise(CostRelation):
    """It predicts what a design adds to `origin`, so its error is a share of that part alone."""

    origin: float


def _physical(technology: Technology) -> list[tuple[Variable, Choice]]:
    """Each with its starting value. Without a library nothing could check a clock, so there are none."""
    if not technology.liberty:
        return []
    effort = Variable("effort", DesignLayer.PHYSICAL, EFFORTS, "what synthesis works for", Horizon.DESIGN)
    if technology.pinned:
        return [(effort, EFFORTS[0])]
    domain, meaning = clocks(technology.node_nm), "the clock, which the critical path must meet"
    clock = Variable(CLOCK, DesignLayer.PHYSICAL, domain, meaning, Horizon.DESIGN, possible=range(1, _MOST_MHZ + 1))
    safe = _FIRST_SHARE * 1e-6 / predicted_path(Architecture.of(_START, technology), EFFORTS[0], technology)
    return [(effort, EFFORTS[0]), (clock, domain[max(bisect(domain, safe) - 1, 0)])]


class AcceleratorSpace:
    """Every layer runs on one architecture, so the space is one group. Each of its points is mapped layer by layer."""

    def __init__(self, contract: Contract, device: Device) -> None:
        assert contract.technology
        self._contract, self._technology = contract, contract.technology
        self._goals = tuple(str(goal) for goal in contract.space.get("mapping", _VARIABLES[-1].domain))
        self._ratings, self._mappings = cache(self._rate), cache(self._map)
        self._at_clock = cache(lambda clock: at_clock(self._technology, {CLOCK: clock} if clock else {}))
        self._physical, self._hardware_only = _physical(self._technology), cache(self._of_hardware)

    def _hardware(self, config: Config) -> Architecture:
        return Architecture.of(config, self._technology)

    @cached_property
    def _rated(self) -> list[tuple[Task, float]]:
        """The tasks that stand for the workload, each with how many layers it counts as.

        Of a large network, tasks are drawn in proportion to their cycles on the starting architecture.
        """
        tasks = self._contract.tasks
        if len(tasks) <= _RATED_TASKS:
            return [(task, task.count) for task in tasks]
        hardware, cycles = self._hardware(_START), []
        for task in tasks:
            try:
                found = ratings(contraction_of(task.region, task.shape), hardware, self._technology, ["latency"])
            except CannotRunError:
                return [(task, task.count) for task in tasks]
            cycles.append(found["latency"].cycles)
        ends = list(accumulate(each * task.count for each, task in zip(cycles, tasks, strict=True)))
        share = ends[-1] / _RATED_TASKS
        drawn = Counter(bisect(ends, (step + 0.5) * share) for step in range(_RATED_TASKS))
        return [(tasks[at], times * share / cycles[at]) for at, times in drawn.items()]

    def _rate(self, hardware: Architecture) -> dict[str, Rating] | str:
        """The whole workload's for each goal, or why a layer does not fit."""
        layers: dict[str, list[Rating]] = {goal: [] for goal in self._goals}
        for task, count in self._rated:
            largest = largest_shape(task.region.signature.dims)
            # A design must also be able to run the largest shape in dims, which comes first.
            for shape in [largest] * (largest != task.shape) + [dict(task.shape)]:
                try:
                    found = ratings(contraction_of(task.region, shape), hardware, self._technology, self._goals)
                except CannotRunError as error:
                    return f"for {task.layers[0]}{' at ' * bool(shape)}{describe_shape(shape)}, {error}"
            for goal, (cycles, joules, bottleneck) in found.items():
                layers[goal].append(Rating(cycles * count, joules * count, bottleneck))
        return {goal: _together(parts) for goal, parts in layers.items()}

    def _misfit(self, config: Config) -> str | None:
        return found if isinstance(found := self._ratings(self._hardware(config)), str) else None

    def _of_hardware(
        self, objective: Objective, hardware: Architecture, effort: str, clock: Choice | None
    ) -> tuple[float, str, str]:
        """The value, its unit, and the part that it owes most to."""
        technology = self._at_clock(clock)
        if objective in (Objective.AREA, Objective.COST):
            area = predicted_area(hardware, technology, effort)
            part = "SRAM" if 2 * sram_area(hardware.memories, technology) > area else "logic"
            return (
                (area, "mm²", part)
                if objective is Objective.AREA
                else (Die(area, technology.node_nm).cost, "USD", part)
            )
        power = predicted_power(hardware, technology, effort)
        if objective is Objective.POWER:
            return sum(power), "W", "logic" if 2 * power.logic > sum(power) else "SRAM"
        kelvin, block = hottest(hardware, technology, predicted_logic_area(hardware, technology, effort), power)
        return kelvin, "K", block

    def _predict(self, objective: Objective, config: Config, origin: float = 0.0) -> Prediction:
        hardware, clock = self._hardware(config), config.get(CLOCK)
        if objective in (Objective.LATENCY, Objective.ENERGY):
            found = self._ratings(hardware)
            assert not isinstance(found, str), found
            cycles, joules, limited_by = found[str(config["mapping"])]
            seconds = cycles / self._at_clock(clock).clock_hz
            value, unit = (joules, "J") if objective is Objective.ENERGY else (seconds, "s")
        else:
            value, unit, limited_by = self._hardware_only(objective, hardware, effort_of(config), clock)
        spread = _MODEL_UNCERTAINTY * (value - origin)
        return Prediction(Quantity(value=value, unit=unit, evidence=Evidence.PREDICTED, uncertainty=spread), limited_by)

    def _relation(self, objective: Objective, names: tuple[str, ...]) -> CostRelation:
        predict, valid = partial(self._predict, objective), _VALID_FOR[objective]
        if objective is not Objective.TEMPERATURE:
            return CostRelation(objective, names, predict, valid)
        ambient = self._technology.ambient
        return Rise(objective, names, partial(predict, origin=ambient), valid, origin=ambient)

    def _path_share(self, config: Config) -> float:
        technology = self._at_clock(config.get(CLOCK))
        return predicted_path(self._hardware(config), effort_of(config), technology) * technology.clock_hz

    @cached_property
    def space(self) -> DesignSpace:
        variables = (*_VARIABLES, *(variable for variable, _ in self._physical))
        tasks, names = tuple(range(len(self._contract.tasks))), tuple(variable.name for variable in variables)
        constraints = [Constraint("capacity", names, self._misfit, "some tiling of every layer fits the buffers")]
        if self._physical:
            rule = "the critical path fits in the clock's period, which is known only after synthesis"
            constraints.append(TimingConstraint("timing", names, lambda _: None, rule, share=self._path_share))
        return DesignSpace(
            tuple(replace(variable, tasks=tasks) for variable in variables),
            tuple(constraints),
            _COUPLINGS,
            tuple(self._relation(name, names) for name in dict.fromkeys(_ALWAYS_PREDICTED + self._contract.measured)),
            {**_START, **{variable.name: start for variable, start in self._physical}},
        )

    def _map(self, task: int, hardware: Architecture, goal: str) -> Config:
        mapped = self._contract.tasks[task]
        try:
            return choose(mapped.region, mapped.shape, hardware, self._technology, goal).config
        except CannotRunError as error:  # only a task that was not rated can fail here
            raise InputError(
                f"for {mapped.label} on {hardware}, {error}", "Allow only larger buffers in space"
            ) from None

    def _variant(self, number: int, task: Task, config: dict[str, Choice]) -> Variant:
        return Variant(
            region=task.source.id,
            target=self._contract.target,
            config={**config, **self._mappings(number, self._hardware(config), str(config["mapping"]))},
            envelope={name: Range(min=size, max=size) for name, size in task.shape.items()},
            tuned_for=dict(task.shape),
        )

    def candidate(self, config: Config) -> Candidate:
        """Its variants name the clock and the effort too, since a time belongs to a variant."""
        physical = {v.name: config[v.name] for v, _ in self._physical if config[v.name] != EFFORTS[0]}
        choices = {variable.name: config[variable.name] for variable in _VARIABLES} | physical
        ranged = {task.source.id: dict(task.region.signature.dims) for task in self._contract.tasks if task.shape}
        return Candidate(
            shared={name: choices[name] for name in VARIABLES} | physical,
            variants=tuple(self._variant(*numbered, choices) for numbered in enumerate(self._contract.tasks)),
            fallbacks=tuple(
                Variant(region=region, target=self._contract.target, config=choices, envelope=dims, tuned_for=None)
                for region, dims in ranged.items()
            ),
        )


def _together(layers: list[Rating]) -> Rating:
    """The bottleneck is the one that accounts for the most cycles."""
    spent = {name: sum(part.cycles for part in layers if part.bottleneck == name) for *_, name in layers}
    return Rating(sum(spent.values()), sum(part.joules for part in layers), max(spent, key=spent.__getitem__))
