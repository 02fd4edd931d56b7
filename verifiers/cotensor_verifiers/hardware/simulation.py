"""The runs of the RTL that a verdict needs, and what each shows."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from cotensor_tools.hardware.driver import Package, Run
from cotensor_tools.hardware.simulators import default_simulator
from cotensor_tools.hardware.toolchain import measured
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.runtime.host import usable_cores
from cotensor_verifiers.casebook import artefact
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.hardware.checkers import PRESSURE, Trial, probe_guard
from cotensor_verifiers.hardware.self_test import self_test
from cotensor_verifiers.hardware.stimuli import extremes, full_range, lowest, unsaturated
from cotensor_verifiers.shapes import Allowance, tests_for, work
from cotensor_world.analysis import compulsory_bytes, multiply_accumulates
from cotensor_world.contract import Contract, Mode, Task
from cotensor_world.device import Technology
from cotensor_world.obligations.hardware import DETERMINISM, MEMORY, NUMERICS, TIMING
from cotensor_world.quantities import Evidence, Quantity
from cotensor_world.records import Kind, Result, TaskResult
from cotensor_world.region import Op
from cotensor_world.sizes import Shape, describe_shape, largest_shape
from cotensor_world.space import Config

_CHEAP_MACS = 1 << 23
"""A layer up to this size is also run on extreme values."""
_LARGEST_MACS = 1 << 27
"""Up to this size, the largest shape in dims is run."""
_FALLBACK_SHAPES, _FALLBACK_WORK = 8, 1 << 12


class Simulations:
    def __init__(self, contract: Contract, workbench: Workbench) -> None:
        self._contract, self._workbench, self._seeds = contract, workbench, itertools.count()
        self._pool = ThreadPoolExecutor(usable_cores())

    def reseed(self, seed: int) -> None:
        self._seeds = itertools.count(seed, 2)

    @property
    def wording(self) -> dict[str, str]:
        nodes = (node for task in self._contract.tasks for node in task.region.nodes)
        inexact = self._contract.tolerance or any(node.dtype.is_float and node.op is not Op.INPUT for node in nodes)
        exactness = "within the region's bound" if inexact else "bit-exact"
        return {
            NUMERICS.name: f"{{layer}} {exactness}: {{elements:,}} outputs in {{runs}} runs",
            MEMORY.name: "in {pressed} of those runs under back-pressure",
            TIMING.name: f"counted by the RTL and by the testbench, with {default_simulator().version()}",
            DETERMINISM.name: "the same bits under other stalls, on {layer}",
        }

    def _run(self, trials: Sequence[Trial]) -> dict[str, Finding]:
        """The first failure of each obligation."""
        for future in [self._pool.submit(trial.run, self._workbench, next(self._seeds)) for trial in trials]:
            future.result()
        return dict(trial.failure for trial in reversed(trials) if trial.failure)

    def self_test(self, architecture: Config, technology: Technology) -> Finding:
        if failures := self._run(trials := list(self_test(architecture, technology))):
            return next(reversed(failures.values()))
        return Finding(Result.PASS, f"{len(trials)} runs that reach every cell and fill every buffer, bit-exact")

    def _exact(self, trials: Sequence[Trial], layers: int) -> dict[str, Finding]:
        counts = {"layer": layers, "elements": sum(trial.elements for trial in trials), "runs": len(trials)}
        return {
            NUMERICS.name: Finding(Result.PASS, counts=counts, shapes=tuple(trial.shape for trial in trials)),
            MEMORY.name: Finding(Result.PASS, counts={"pressed": sum(bool(trial.pressure) for trial in trials)}),
        }

    def layer(self, package: Package, task: Task) -> dict[str, Finding]:
        """The first run is undisturbed, and gives the layer's cycles."""
        trial = partial(Trial, task.label, package, task.shape, tolerances=self._contract.tolerance)
        repeat = self._contract.deterministic or self._contract.policy.mode is Mode.CERTIFIED
        trials = [trial(full_range, repeat=repeat), trial(unsaturated, PRESSURE)]
        if multiply_accumulates(task.region, task.shape) <= _CHEAP_MACS:
            trials += [trial(draw, PRESSURE) for draw in (extremes, lowest)]
        found = self._run(trials) or self._exact(trials, 1) | {
            DETERMINISM.name: Finding(Result.PASS, counts={"layer": 1})
        }
        return found | ({TIMING.name: _timed(task, package, trials[0].result)} if trials[0].result else {})

    def ranged(self, package: Package) -> dict[str, Finding]:
        trial = partial(
            Trial, package=package, draw=unsaturated, pressure=PRESSURE, tolerances=self._contract.tolerance
        )
        trials = [trial(f"the fallback at {describe_shape(shape)}", shape=shape) for shape in fallback_shapes(package)]
        return self._run(trials) or self._exact(trials, 0)

    def guard(self, package: Package, shape: Shape) -> Finding:
        return probe_guard(package, shape, self._workbench)


def fallback_shapes(package: Package) -> Iterator[Shape]:
    region, envelope = package.source.region, package.variant.envelope
    least = max(work(region, {name: known.min for name, known in envelope.items()}), _FALLBACK_WORK)
    allowance, largest = Allowance(small=2 * least, large=8 * least, tiled=2 * least), largest_shape(envelope)
    tests = tests_for(region, envelope, None, allowance, bool)[:_FALLBACK_SHAPES]
    yield from (shapes := [test.shape for test in tests if test.shape != largest])
    if not shapes or multiply_accumulates(region, largest) <= _LARGEST_MACS:
        yield largest


def _timed(task: Task, package: Package, run: Run) -> Finding:
    hardware, technology, counters = package.hardware, package.technology, run.counters
    rate = 2 * hardware.bus_bytes / hardware.beat_cycles(technology)  # reading and writing at once
    working = multiply_accumulates(task.region, task.shape) / hardware.cells
    least = max(working, compulsory_bytes(task.region, task.shape) / rate)
    # The counters give the latency and the energy, so none is taken on trust.
    counted = (counters.cycles, counters.read_bytes, counters.written_bytes, counters.array_cycles)
    witnessed = (*run.witnessed, run.expected.activity.array_cycles)
    if counted != witnessed or counters.cycles < least or counters.array_cycles < working:
        return Finding(
            Result.FAIL,
            f"{task.label}: the RTL counted {counted} cycles, bytes read, bytes written and cycles of work; "
            f"the testbench and the program give {witnessed}, and the physical limit is {least:,.0f} cycles",
        )
    timed = TaskResult(
        measured=measured(run, hardware, technology),
        floor=Quantity(value=least / technology.clock_hz, unit="s", evidence=Evidence.PREDICTED),
        bandwidth=Quantity(value=rate * technology.clock_hz, unit="B/s", evidence=Evidence.DECLARED),
    )
    return Finding(Result.PASS, makes=(artefact(Kind.FIGURES, f"cycles of {task.label}", counters),), timed=timed)
