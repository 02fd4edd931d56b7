"""Accelerator programs with one thing changed, and a way to see what the simulated RTL makes of each.

    case = Case.of(config, contract)
    bench = Bench(case)
    for mutant in islice(mutants(case.program, Random(0)), 200):
        case.check(mutant.program), bench.outcome(mutant.program)

A mutant need not be wrong: a wait may have been spare, or a stride never taken.
"""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cotensor_tools.hardware.driver import Driver, Package
from cotensor_tools.hardware.workbench import Workbench
from cotensor_verifiers.hardware.programs import check_instructions
from cotensor_verifiers.hardware.stimuli import full_range, unsaturated
from cotensor_world.accelerator.instructions import Buffer, Execute, Load, Store, Ties, encode, streams
from cotensor_world.accelerator.mapper import usual_scalars
from cotensor_world.accelerator.memory_map import MemoryMap
from cotensor_world.accelerator.replay import forecast
from cotensor_world.records import Variant
from support.builds import BUILDS
from support.regions import judge


@dataclass(frozen=True)
class Case:
    """One layer of fixed shape on one architecture."""

    package: Package

    @staticmethod
    def of(config, contract, mapping=None):
        (task,) = contract.tasks
        settings = {"mapping": "latency", **config, **(mapping.config if mapping else {})}
        variant = Variant(region=task.source.id, target="accelerator", config=settings, envelope={}, tuned_for=None)
        return Case(Package.of(task.source, variant, contract.technology))

    @cached_property
    def scalars(self):
        return usual_scalars(self.package.source.region.signature)

    @cached_property
    def program(self):
        return self.package.instructions({}, self.scalars)

    def check(self, program):
        return check_instructions(self.package, {}, program, self.scalars)


class Mutant(NamedTuple):
    kind: str
    change: str
    program: list


def _fields(value, path=()):
    """The path to each number of an instruction."""
    if not isinstance(value, tuple):
        yield path
        return
    for name, part in zip(getattr(value, "_fields", range(len(value))), value, strict=True):
        yield from _fields(part, (*path, name))


def changed(value, path, change):
    """An instruction with `change` applied to the field at `path`, such as ("loops", 0, "trips")."""
    if not path:
        return change(value)
    name, *rest = path
    if isinstance(name, int):
        return (*value[:name], changed(value[name], rest, change), *value[name + 1 :])
    return value._replace(**{name: changed(getattr(value, name), rest, change)})


def _nudged(random):
    return lambda value: value + random.choice([-4, -2, -1, -1, 1, 1, 2, 4, 64, value or 1, -value or -1])


def _kind(path):
    last = path[-1]
    if last in ("accumulate", "half", "wide", "biased", "scaled", "buffer", "channel_loop"):
        return "flag"
    if path[0] == "requantisation":
        return "requantisation"
    if path[0] == "windows" or last in ("lead", "trail"):
        return "padding"
    if last in ("trips", "length", "width", "height", "tap_columns", "tap_rows", "depth", "outputs"):
        return "count"
    if last.startswith("after"):
        return "wait"
    return "address" if len(path) == 1 and last.endswith(("memory", "chip", "base", "table")) else "stride"


def _change_for(path, random):
    if path[-1] in ("accumulate", "half", "wide", "biased", "scaled", "relu"):
        return lambda value: 1 - value
    if choices := {"buffer": list(Buffer), "ties": list(Ties), "channel_loop": range(4)}.get(path[-1]):
        return lambda value: random.choice([choice for choice in choices if choice != value])
    return _nudged(random)


def _field(kind):
    def mutate(program, at, random):
        if not (paths := [path for path in _fields(program[at]) if _kind(path) == kind]):
            return None
        path = random.choice(paths)
        program[at] = changed(program[at], path, _change_for(path, random))
        return ".".join(map(str, path))

    return mutate


def _waits(instruction):
    return instruction._fields[:2]


def _drop_wait(program, at, random):
    """Of this instruction, or of all its unit's from here on."""
    name, unit = random.choice(_waits(program[at])), type(program[at])
    for later in range(at, len(program) if random.random() < 0.5 else at + 1):
        if isinstance(program[later], unit):
            program[later] = program[later]._replace(**{name: 0})
    return name


def _neighbour(program, at):
    return next((later for later in range(at + 1, len(program)) if type(program[later]) is type(program[at])), None)


def _move_wait(program, at, random):
    if (later := _neighbour(program, at)) is None:
        return None
    name, first, second = random.choice(_waits(program[at])), program[at], program[later]
    program[at], program[later] = (
        one._replace(**{name: getattr(other, name)}) for one, other in ((first, second), (second, first))
    )
    return name


def _swap(program, at, random):
    if (later := _neighbour(program, at)) is None:
        return None
    program[at], program[later] = program[later], program[at]
    return "with the next of its unit"


def _renumber(program, at, by):
    """Keeps the others' waits on the instructions that they meant, so that the mutant seldom just hangs."""
    name = {Load: "after_loads", Execute: "after_executes", Store: "after_stores"}[unit := type(program[at])]
    before = sum(isinstance(instruction, unit) for instruction in program[:at])
    for index, instruction in enumerate(program):
        if getattr(instruction, name, 0) > before:
            program[index] = instruction._replace(**{name: getattr(instruction, name) + by})


def _drop(program, at, random):
    if renumbered := random.random() < 0.7:
        _renumber(program, at, -1)
    del program[at]
    return "and the waits follow" if renumbered else "alone"


def _repeat(program, at, random):
    _renumber(program, at, 1)
    program.insert(at, program[at])
    return "and the waits follow"


_FIELD_KINDS = ("wait", "address", "stride", "count", "padding", "flag", "requantisation")
MUTATIONS = {f"wrong {kind}": _field(kind) for kind in _FIELD_KINDS} | {
    "dropped wait": _drop_wait,
    "moved wait": _move_wait,
    "swapped": _swap,
    "dropped": _drop,
    "repeated": _repeat,
}


def _mutant(kind, program, random):
    at, altered = random.randrange(len(program)), list(program)
    if not (change := MUTATIONS[kind](altered, at, random)) or altered == program:
        return None
    try:
        for instruction in altered[at : at + 1]:
            encode(instruction)
    except OverflowError:
        return None
    unit = type(program[at])
    number = sum(isinstance(instruction, unit) for instruction in program[: at + 1])
    return Mutant(kind, f"{unit.__name__.lower()} {number}: {change}", altered)


def mutants(program, random):
    """Without end, and of each kind in turn if the program allows it. Each differs, and can be encoded."""
    for kind in cycle(MUTATIONS):
        yield from islice(filter(None, (_mutant(kind, program, random) for _ in range(100))), 1)


class Outcome(NamedTuple):
    fault: str | None
    """What the testbench or the reference objects to."""
    output: np.ndarray | None
    expected: np.ndarray
    """The unaltered program's output on the same inputs, which the reference has passed."""


class Bench:
    """Runs a case's mutants on the RTL, calmly and then under back-pressure, each time on other inputs."""

    def __init__(self, case, seed=0, pressures=(0, 60)):
        package, self._seed = case.package, seed
        self._case, self._region = case, package.source.region
        self._simulator = Driver(Workbench(BUILDS)).build(package.hardware)
        self._memory = MemoryMap.of(self._region.signature, {})
        self._limit = 20 * forecast(case.program, package.hardware, package.technology).cycles + 5000
        generator, self._runs = np.random.default_rng(seed), []
        for number, pressure in enumerate(pressures):
            drawn = (unsaturated, full_range)[number % 2](generator, self._region, {})
            names = (tensor.name for tensor in self._region.signature.inputs)
            inputs = [case.scalars.get(name, value) for name, value in zip(names, drawn, strict=True)]
            fault, expected = self._run(case.program, inputs, pressure)
            assert not fault and judge(self._region, {}, inputs, [expected]).mismatch is None
            self._runs.append((inputs, pressure, expected))

    def outcome(self, program):
        """Of the first run that goes wrong, or else of the last."""
        for inputs, pressure, expected in self._runs:
            fault, output = self._run(program, inputs, pressure)
            if not fault and not np.array_equal(output, expected):
                fault = judge(self._region, {}, inputs, [output]).mismatch
            if fault:
                break
        return Outcome(fault, output, expected)

    def _run(self, program, inputs, pressure):
        memory, technology, units = self._memory, self._case.package.technology, streams(program)
        image = bytearray(memory.program)
        for tensor, value in zip(self._region.signature.inputs, inputs, strict=True):
            if place := memory.tensors.get(tensor.name):
                image[place.start : place.stop] = value.tobytes()
        image += b"".join(encode(instruction) for unit in units for instruction in unit)
        numbers = (memory.program, *map(len, units), memory.output.start, memory.output.stop)
        numbers += (technology.memory_latency, technology.memory_bandwidth, pressure, self._seed, self._limit, 0)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "image")).write_bytes(image)
            done = subprocess.run([self._simulator, path, *map(str, numbers)], capture_output=True, check=True)
            if fault := json.loads(done.stdout).get("fault"):
                return fault, None
            (output,) = self._region.signature.outputs
            stored = path.read_bytes()[memory.output.start : memory.output.stop]
        return None, np.frombuffer(stored, output.dtype.array_name).reshape(output.extents({}))
