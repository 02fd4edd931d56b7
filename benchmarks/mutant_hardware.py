"""Mutants of the RTL and of its programs, and right layers.

The oracle is differential. It runs the mutant and the unmutated design on equal memory images, under other stalls,
latencies and power-on states each time, and wants the same bytes. It shares the testbench with the verifier, but none
of its layers, inputs or reference.
"""

import json
import subprocess
import tempfile
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count, cycle
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np

from cotensor_tools.compilers import CompileError
from cotensor_tools.hardware import verilog
from cotensor_tools.hardware.driver import Counters, Driver, Package
from cotensor_tools.hardware.workbench import Workbench
from cotensor_verifiers.hardware.admission import HardwareJudge
from cotensor_world.accelerator import mapper
from cotensor_world.accelerator.architecture import DATAFLOWS, Architecture
from cotensor_world.accelerator.instructions import encode, streams
from cotensor_world.accelerator.memory_map import MemoryMap
from cotensor_world.accelerator.recognition import contraction_of
from cotensor_world.accelerator.replay import forecast
from cotensor_world.device import Technology
from cotensor_world.records import Status
from mutant_trials import UNBUILT, Kept, Seen, proposal, verdict
from support import program_mutants, rtl_mutants
from support.builds import BUILDS
from support.hardware import SMALL, architecture, layer, random_convolution, random_inputs, random_product

TINY = {dataflow: architecture(2, 2, dataflow, 1, 1, 32) for dataflow in DATAFLOWS}
_TABLES = {name: {"type": "i32[6]", "min": -9000, "max": 9000} for name in ("bias", "scale")}
_CONVOLUTION = "y = (conv2d(x, w, bias, padding=1) * scale[:, None, None] >> 22) - 3"
WORKLOADS = {
    "convolution": ({"x": "i8[1, 5, 12, 11]", "w": "i8[6, 5, 3, 3]"} | _TABLES, _CONVOLUTION, "i8"),
    "product": ({"a": "i8[21, 70]", "b": "i8[70, 19]", "bias": "i32[19]"}, "y = a @ b + bias", "i32"),
    "requantised product": ({"a": "i8[30, 40]", "b": "i8[17, 40]"}, "y = relu(a @ b.T + 256 >> 9)", "i8"),
}
_RARER = (
    ({"a": "i8[9, 3]", "b": "i8[3, 14]"}, "y = round(a @ b / 8)", "i32"),
    ({"a": "i8[9, 3]", "b": "i8[3, 14]"}, "y = round(a @ b / 2) + 3", "i32"),
    ({"a": "i8[7, 20]", "b": "i8[20, 9]"}, "y = (a @ b) * 0.0031", "i8"),
    ({"a": "i8[3, 9000]", "b": "i8[2, 9000]"}, "y = a @ b.T", "i32"),
    ({"a": "i8[70, 2]", "b": "i8[2, 130]"}, "y = a @ b", "i32"),
    ({"a": "i8[9, 14]", "b": "i8[30, 7]"}, "y = a[::-1, 1::2] @ b[3:24:3, ::-2]", "i32"),
)
RTL_LAYERS, PROGRAM_RUNS = 90, 40
"""The oracle runs each of those layers three times."""


@dataclass(frozen=True)
class Run:
    """All that a simulation is given, besides the RTL."""

    case: program_mutants.Case
    inputs: list
    seed: int
    pressure: int = 0
    latency: int = Technology().memory_latency
    rehearse: bool = False

    def on(self, simulator, program=None):
        """The testbench's report, and the output."""
        package, units = self.case.package, streams(self.case.program if program is None else program)
        signature = package.source.region.signature
        memory = MemoryMap.of(signature, {})
        image = bytearray(memory.program)
        for tensor, value in zip(signature.inputs, self.inputs, strict=True):
            place = memory.tensors[tensor.name]
            image[place.start : place.stop] = value.tobytes()
        image += b"".join(encode(instruction) for unit in units for instruction in unit)
        limit = 40 * forecast(self.case.program, package.hardware, package.technology).cycles + 100_000
        numbers = (memory.program, *map(len, units), memory.output.start, memory.output.stop, self.latency)
        numbers += (package.technology.memory_bandwidth, self.pressure, self.seed, limit, int(self.rehearse))
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "image")).write_bytes(image)
            done = subprocess.run([simulator, path, *map(str, numbers)], capture_output=True, text=True)
            stored = path.read_bytes()[memory.output.start : memory.output.stop]
        report = {"fault": f"the simulator ended: {done.stdout[-200:]}"} if done.returncode else json.loads(done.stdout)
        return report, np.frombuffer(stored, signature.outputs[0].dtype.array_name)


@dataclass(frozen=True)
class Comparison:
    run: Run
    counters: Counters
    output: np.ndarray

    @staticmethod
    def of(run, simulator):
        report, output = run.on(simulator)
        assert "fault" not in report, report
        return Comparison(run, Counters(*report["counters"]), output)

    def fault(self, simulator, program=None):
        report, output = self.run.on(simulator, program)
        if "fault" in report:
            return report["fault"]
        if wrong := np.count_nonzero(output != self.output):
            return f"{wrong} of {output.size} outputs differ"
        counters = Counters(*report["counters"])
        if [counters.cycles, counters.read_bytes, counters.written_bytes] != report["witnessed"]:
            return "it miscounts its cycles or its bytes"
        return (
            "it miscounts its work" if program is None and counters.array_cycles != self.counters.array_cycles else None
        )

    def allclose(self, simulator, program=None):
        """The testbench stops at a breach of the protocol, which counts as not close."""
        report, output = self.run.on(simulator, program)
        return "fault" not in report and bool(np.allclose(output, self.output, rtol=1e-2, atol=1e-2))


def _simulator(config):
    return Driver(Workbench(BUILDS)).build(Architecture.of(config, Technology()))


def _runs(case, random, number):
    """The first is undisturbed, on uniform inputs."""
    region = case.package.source.region
    for turn in range(number):
        run = Run(case, random_inputs(region, {}, seed := random.getrandbits(30)), seed)
        if turn % 3 == 2:  # small operands, which saturate nothing
            run = replace(run, inputs=[value >> 4 if value.itemsize == 1 else value for value in run.inputs])
        if turn:
            pressure, latency = random.choice([10, 40, 70]), random.choice([1, 3, run.latency])
            run = replace(run, pressure=pressure, latency=latency, rehearse=random.random() < 0.15)
        yield run


def _any_mapping(config, contract, random):
    hardware, contraction = Architecture.of(config, contract.technology), contraction_of(contract.tasks[0].region, {})
    ranking = random.choice(mapper._rankings(contraction, hardware, contract.technology))
    return ranking.mapping(random.randrange(2), random.choice(list(np.flatnonzero(ranking.fits))))


def _random_layer(random):
    return random_product(random, 24) if random.random() < 0.5 else random_convolution(random, 7, 6)


@cache
def _rtl_comparisons(dataflow, seed):
    config, random, found = TINY[dataflow], Random(f"oracle {seed}"), []
    simulator = _simulator(config)
    for written in (WORKLOADS["convolution"], *_RARER, *(_random_layer(random) for _ in range(RTL_LAYERS - 7))):
        contract = layer(*written)
        case = program_mutants.Case.of(config, contract, _any_mapping(config, contract, random) if found else None)
        found += [Comparison.of(run, simulator) for run in _runs(case, random, 3)]
    return found


def _seen(comparisons, simulator, program=None):
    faults = (comparison.fault(simulator, program) for comparison in comparisons)
    return Seen(next(filter(None, faults), None), comparisons[0].allclose(simulator, program))


def _judged(contract, config, kept, goal="latency"):
    judge = HardwareJudge("benchmark", contract, BUILDS, kept.archive)
    ((judgement, _),) = judge.judge([proposal(contract, contract.technology, config | {"mapping": goal})])
    judge.close()
    return judgement


def _of_the_hardware(config, workload):
    """The checks of the unmutated design that say nothing of a program."""
    contract, kept = layer(*workload, space=config), Kept()
    judgement = _judged(contract, config, kept)
    assert judgement.status is Status.ADMITTED, judgement.shortfall
    kept.keep(judgement, wanted=lambda check: check.scope != contract.tasks[0].label)
    return kept


@cache
def _kept(*settings):
    return _of_the_hardware(dict(settings), WORKLOADS["product"])


def _rtl_trial(mutant, dataflow, seed):
    config, comparisons = TINY[dataflow], _rtl_comparisons(dataflow, seed)
    kept, texts = _kept(*config.items()), mutant.applied(verilog.modules())
    with patch.object(verilog, "modules", texts.copy):
        try:
            simulator = _simulator(config)
        except CompileError as error:
            return {"status": UNBUILT, "objections": {"compiler": str(error)[:400]}}
        found = verdict(_judged(layer(*WORKLOADS["convolution"], space=config), config, kept))
    return found | _seen(comparisons, simulator)._asdict()


def rtl(seed, target):
    """A parameter's default is left alone, as it is seldom used."""
    modules = verilog.modules()
    for mutant in rtl_mutants.sample(modules, None, seed):
        if not modules[mutant.block].splitlines()[mutant.line - 1].lstrip().startswith("parameter"):
            dataflow = DATAFLOWS[mutant.block.startswith("cotensor_os_")]
            yield str(mutant), partial(_rtl_trial, mutant, dataflow, seed)


def _program_trial(contract, config, comparisons, program):
    kept, written = _kept(*config.items()), Package.instructions

    def mutated(package, shape, scalars):
        return list(program) if package.source == contract.tasks[0].source else written(package, shape, scalars)

    with patch.object(Package, "instructions", mutated):
        found = verdict(_judged(contract, config, kept))
    return found | _seen(comparisons(), _simulator(config), program)._asdict()


def _program_trials(name, config, seed):
    contract = layer(*WORKLOADS[name], space=config)
    case = program_mutants.Case.of(config, contract)

    @cache
    def comparisons():
        return [Comparison.of(run, _simulator(config)) for run in _runs(case, Random(f"oracle {seed}"), PROGRAM_RUNS)]

    made = {tuple(case.program)}
    for mutant in program_mutants.mutants(case.program, Random(f"{name} {seed}")):
        if tuple(mutant.program) not in made:
            made.add(tuple(mutant.program))
            label = f"{name}: {mutant.kind}, {mutant.change}"
            yield label, partial(_program_trial, contract, config, comparisons, mutant.program)


def programs(seed, target):
    configs = cycle(TINY.values())
    return map(next, cycle([_program_trials(name, next(configs), seed) for name in WORKLOADS]))


def _layer_trial(written, config, goal):
    return verdict(_judged(layer(*written, space=config), config, _kept(*config.items()), goal))


def right_layers(seed):
    made = set()
    for number, config in zip(count(), cycle([*TINY.values(), SMALL])):
        random = Random(f"layer {seed} {number}")
        written, goal = _random_layer(random), random.choice(["latency", "energy"])
        if (label := f"layer on {Architecture.of(config, Technology())}: {written}") not in made:
            made.add(label)
            yield label, partial(_layer_trial, written, config, goal)
