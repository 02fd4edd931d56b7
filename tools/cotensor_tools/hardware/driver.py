"""Runs a variant on the simulated hardware, behind the same guard and launcher as a kernel."""

import ctypes
import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from cotensor_tools.hardware.simulators import Simulator, default_simulator
from cotensor_tools.hardware.verilog import print_verilog
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.runner.client import RunError
from cotensor_tools.runtime.backend import Loaded, Word
from cotensor_tools.runtime.host import HostBackend
from cotensor_world.accelerator.architecture import Architecture
from cotensor_world.accelerator.instructions import Instruction, encode, streams
from cotensor_world.accelerator.mapper import mapping_of
from cotensor_world.accelerator.programs import MemoryMap, write_program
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
    last: Run | None = None

    def build(self, hardware: Architecture) -> Path:
        return self.simulator.build(self.workbench, print_verilog(hardware), hardware.bus_bytes)

    def load(self, executable: Executable) -> Loaded:
        package = Package.model_validate_json(executable.binary)
        if package.rtl != digest(print_verilog(package.hardware)):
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
            program = package.instructions(shape, scalars)
        except CannotRunError as error:
            raise GuardError(f"the hardware cannot run this call: {error}", "Narrow the campaign's ranges") from None
        memory, units = MemoryMap.of(signature, shape), streams(program)
        expected, technology = forecast(program, package.hardware, package.technology), package.technology
        limit = 20 * expected.cycles + 100_000
        with tempfile.TemporaryDirectory(prefix="cotensor-") as folder, open(Path(folder, "image"), "w+b") as image:
            for name, place in memory.tensors.items():
                image.seek(place.start)
                image.write(_memory_at(inputs[name], len(place)))
            image.seek(memory.program)
            image.writelines(encode(instruction) for unit in units for instruction in unit)
            image.flush()
            numbers = (memory.program, *map(len, units), memory.output.start, memory.output.stop)
            numbers += (technology.memory_latency, technology.memory_bandwidth, self.pressure, self.seed, limit)
            numbers += (int(self.rehearse),)
            command = [str(simulator), "image", *map(str, numbers)]
            report = json.loads(
                self.workbench.run("the simulator", command, Path(folder), limit / _SLOWEST_CYCLES_A_SECOND)
            )
            if "fault" in report:
                raise RunError(report["fault"], transient=False)
            image.seek(memory.output.start)
            image.readinto(_memory_at(output, len(memory.output)))
        self.last = Run(Counters(*report["counters"]), tuple(report["witnessed"]), expected)


def _memory_at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address))
