"""Runs a variant on the simulated hardware, behind the same guard and launcher as a kernel."""

import ctypes
import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cotensor_tools.hardware.simulators import Simulator, default_simulator
from cotensor_tools.hardware.verilog import print_verilog
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.runner.client import RunError
from cotensor_tools.runtime.backend import Loaded, Word
from cotensor_tools.runtime.host import HostBackend
from cotensor_world.accelerator.architecture import Architecture
from cotensor_world.accelerator.instructions import Instruction, encode, streams
from cotensor_world.accelerator.mapper import mapping_of
from cotensor_world.accelerator.memory_map import MemoryMap
from cotensor_world.accelerator.programs import write_program
from cotensor_world.accelerator.recognition import contraction_of
from cotensor_world.accelerator.refusals import CannotRunError
from cotensor_world.accelerator.replay import Forecast, forecast
from cotensor_world.contract import RegionSource
from cotensor_world.device import CLOCK, Technology, at_clock
from cotensor_world.errors import CotensorError, GuardError
from cotensor_world.program import Executable, Launch, Program
from cotensor_world.records import Variant
from cotensor_world.sizes import ONE, ZERO, Shape
from cotensor_world.values import Value, digest

_SLOWEST_CYCLES_A_SECOND = 200


class Counters(NamedTuple):
    """In the order that the hardware selects them."""

    cycles: int
    array_cycles: int
    array_waits_for_loads: int
    array_waits_for_stores: int
    load_waits: int
    store_waits: int
    read_bytes: int
    written_bytes: int


@dataclass(frozen=True)
class Run:
    counters: Counters
    witnessed: tuple[int, ...]
    """The testbench's own counts of the cycles, the bytes read and the bytes written."""
    expected: Forecast


class Package(Value):
    """A variant's binary: all that the driver needs to write its program, at any shape in its envelope."""

    source: RegionSource
    variant: Variant
    technology: Technology
    """At the variant's clock, with no library or corner."""
    rtl: str
    """The digest of the Verilog that it is for."""

    @staticmethod
    def of(source: RegionSource, variant: Variant, technology: Technology) -> "Package":
        rtl = digest(print_verilog(Architecture.of(variant.config, technology)))
        return Package(source=source, variant=variant, technology=at_clock(technology.bare, variant.config), rtl=rtl)

    @cached_property
    def hardware(self) -> Architecture:
        return Architecture.of(self.variant.config, self.technology)

    @property
    def behaviour(self) -> str:
        """A hash of all that decides its cycles and its results, which neither the clock nor the effort does."""
        left_out = {"variant": {"config": {CLOCK, "effort"}}, "technology": {"clock_hz", "pinned"}}
        return digest(json.dumps(self.model_dump(mode="json", exclude=left_out), sort_keys=True))  # type: ignore[arg-type]

    @property
    def executable(self) -> Executable:
        variant, launch = self.variant, Launch("accelerator", ONE, 1, 1, 0)
        program = Program(self.source.region.signature, variant.envelope, variant.tuned_for, ZERO, (launch,))
        return Executable(program, self.model_dump_json().encode())

    def instructions(self, shape: Shape, scalars: dict[str, float]) -> list[Instruction]:
        region = self.source.region
        mapping = mapping_of(self.variant.config, region, shape, self.technology)
        memory = MemoryMap.of(region.signature, shape)
        return write_program(contraction_of(region, shape), mapping, self.hardware, memory, scalars)


@dataclass(frozen=True)
class Job:
    """One call's program, as the testbench takes it."""

    package: Package
    memory: MemoryMap
    program: list[Instruction]

    @staticmethod
    def of(package: Package, shape: Shape, scalars: dict[str, float]) -> "Job":
        return Job(package, MemoryMap.of(package.source.region.signature, shape), package.instructions(shape, scalars))

    @property
    def counts(self) -> list[int]:
        return [len(unit) for unit in streams(self.program)]

    @property
    def code(self) -> bytes:
        return b"".join(encode(instruction) for unit in streams(self.program) for instruction in unit)

    @cached_property
    def expected(self) -> Forecast:
        return forecast(self.program, self.package.hardware, self.package.technology)

    @property
    def limit(self) -> int:
        """Cycles."""
        return 20 * self.expected.cycles + 100_000

    def write(self, image: BinaryIO, tensors: Mapping[str, bytes | memoryview]) -> None:
        for name, place in self.memory.tensors.items():
            image.seek(place.start)
            image.write(tensors[name])
        image.seek(self.memory.program)
        image.write(self.code)
        image.flush()

    def arguments(self, pressure: int = 0, seed: int = 0, rehearse: bool = False) -> list[int]:
        """Those that follow the image's name."""
        memory, technology = self.memory, self.package.technology
        places = [memory.program, *self.counts, memory.output.start, memory.output.stop]
        bus = [technology.memory_latency, technology.memory_bandwidth]
        return [*places, *bus, pressure, seed, self.limit, int(rehearse)]


@dataclass
class Driver(HostBackend):
    """The host copies each tensor into the simulated memory as it is, and the output back."""

    workbench: Workbench
    simulator: Simulator = field(default_factory=default_simulator)
    pressure: int = 0
    """The share of cycles, in percent, for which the memory holds up each channel."""
    seed: int = 0
    rehearse: bool = False
    """First run the program against a memory that reports an error."""
    verilog: str | None = None
    """A bundle's own, in place of what is installed."""
    last: Run | None = None

    def _verilog(self, hardware: Architecture) -> str:
        return self.verilog or print_verilog(hardware)

    def build(self, hardware: Architecture) -> Path:
        return self.simulator.build(self.workbench, self._verilog(hardware), hardware.bus_bytes)

    def load(self, executable: Executable) -> Loaded:
        package = Package.model_validate_json(executable.binary)
        if package.rtl != digest(self._verilog(package.hardware)):
            raise CotensorError("this design is for other Verilog than is installed", "Resume its campaign")
        simulator = self.build(package.hardware)
        return lambda shape: partial(self._launch, package, simulator, shape)

    def _launch(self, package: Package, simulator: Path, shape: Shape, words: Sequence[Word], stream: int) -> None:
        signature = package.source.region.signature
        inputs = dict(zip((tensor.name for tensor in signature.inputs), words, strict=False))
        output, _ = words[len(inputs) :]
        scalars = {t.name: inputs[t.name] for t in signature.inputs if not t.shape}
        scalars = {name: ctypes.c_float(v).value if isinstance(v, float) else v for name, v in scalars.items()}
        try:
            memory = (job := Job.of(package, shape, scalars)).memory
        except CannotRunError as error:
            raise GuardError(f"the hardware cannot run this call: {error}", "Narrow the campaign's ranges") from None
        with tempfile.TemporaryDirectory(prefix="cotensor-") as folder, open(Path(folder, "image"), "w+b") as image:
            job.write(image, {name: _memory_at(inputs[name], len(place)) for name, place in memory.tensors.items()})
            command = [str(simulator), "image", *map(str, job.arguments(self.pressure, self.seed, self.rehearse))]
            report = json.loads(
                self.workbench.run("the simulator", command, Path(folder), job.limit / _SLOWEST_CYCLES_A_SECOND)
            )
            if "fault" in report:
                raise RunError(report["fault"], transient=False)
            image.seek(memory.output.start)
            image.readinto(_memory_at(output, len(memory.output)))
        self.last = Run(Counters(*report["counters"]), tuple(report["witnessed"]), job.expected)


def _memory_at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address))
