"""The accelerator's tools, as a campaign calls them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from cotensor_tools.compilers import CompileError
from cotensor_tools.hardware import timer, yosys
from cotensor_tools.hardware.driver import Driver, Package, Run
from cotensor_tools.hardware.simulators import compiler_version, default_simulator
from cotensor_tools.hardware.structure import StructureError, check_structure
from cotensor_tools.hardware.synthesis import netlist, synthesise
from cotensor_tools.hardware.verilog import print_verilog
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.profiling.stalls import stall_profile
from cotensor_tools.runner.client import RunError, Turn
from cotensor_tools.runtime.arrays import numpy_type
from cotensor_tools.runtime.backend import Backend
from cotensor_tools.runtime.host import usable_cores
from cotensor_tools.runtime.kernel import Kernel
from cotensor_tools.units import Unit
from cotensor_tools.worker import (
    FOUNDATIONS,
    WORLD,
    Bench,
    GiveUp,
    Report,
    Request,
    Shared,
    code_version,
    observe,
    observe_compile,
)
from cotensor_world.accelerator.architecture import Architecture, effort_of
from cotensor_world.accelerator.clocking import Timing
from cotensor_world.accelerator.instructions import spell
from cotensor_world.accelerator.mapper import usual_scalars
from cotensor_world.accelerator.physical import ENERGY_TABLE, energy
from cotensor_world.accelerator.power import busy_power, describe_power, gate_power
from cotensor_world.accelerator.thermal import hottest
from cotensor_world.accelerator.wafers import Die
from cotensor_world.contract import Contract, RegionSource
from cotensor_world.device import Device, Technology, at_clock
from cotensor_world.errors import UnavailableError
from cotensor_world.program import Executable
from cotensor_world.quantities import Evidence, Quantity, predicted
from cotensor_world.records import Built, Failed, Measured, Observation, Outcome, Synthesised, Tool, Variant
from cotensor_world.space import Config
from cotensor_world.values import digest

LISTED_INSTRUCTIONS = 200
_POLL_SECONDS = 0.25
T = TypeVar("T")


def compiled(package: Package) -> tuple[Built, tuple[bytes, bytes]]:
    """A variant's record, and the artefacts that it names: the start of its program, and the package."""
    shape, signature = package.variant.tuned_for, package.source.region.signature
    lines = [f"// {' '.join(f'{name}={value}' for name, value in package.variant.config.items())}"]
    if shape is None:
        lines.append("// The program is written for the shape of each call.")
    else:
        program = package.instructions(shape, usual_scalars(signature))
        lines += [f"// {spell(instruction)}" for instruction in program[:LISTED_INSTRUCTIONS]]
        lines.append(f"// {len(program):,} instructions in all")
    listing, binary = "\n".join([*lines, ""]).encode(), package.executable.binary
    return Built(source=digest(listing), binary=digest(binary)), (listing, binary)


def measured(run: Run, hardware: Architecture, technology: Technology) -> Measured:
    counters, expected = run.counters, run.expected
    activity = expected.activity._replace(
        array_cycles=counters.array_cycles, bus_bytes=counters.read_bytes + counters.written_bytes
    )
    simulated = {
        name: (count, "B" if name.endswith("bytes") else "cycles") for name, count in counters._asdict().items()
    }
    simulated["latency"] = (seconds := counters.cycles / technology.clock_hz), "s"
    simulated["utilisation"] = activity.macs / hardware.cells / counters.cycles, ""
    estimated = {
        "predicted_cycles": (expected.cycles, "cycles"),
        "energy": (energy(activity, hardware, technology), "J"),
    }
    return Measured(
        metrics={
            name: Quantity(value=value, unit=unit, evidence=evidence)
            for evidence, values in ((Evidence.SIMULATED, simulated), (Evidence.PREDICTED, estimated))
            for name, (value, unit) in values.items()
        },
        samples={"latency": (seconds,)},
        method=f"RTL simulation with {default_simulator().version()}; energy from the table {ENERGY_TABLE}",
        limited_by=expected.bottleneck,
    )


def side_by_side(jobs: Sequence[Callable[[], T]], workbench: Workbench, give_up: GiveUp = bool) -> list[T]:
    """Their results in order; after giving up, those of the jobs that had finished."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        futures = [pool.submit(job) for job in jobs]
        try:
            while (progress := wait(futures, _POLL_SECONDS)).not_done and not give_up():
                pass
        finally:
            if not all(future.done() for future in futures):
                pool.shutdown(wait=False, cancel_futures=True)
                workbench.close()
    return [future.result() for future in futures if future in progress.done]


class HardwareBench:
    baseline = None

    def __init__(self, technology: Technology, layers: int, cache: Path) -> None:
        self._technology, self._workbench = technology, Workbench(cache)
        self.width = max(layers, usable_cores())

    def start(self) -> None:
        """There is no device."""

    def describe(self) -> Device:
        return self._technology

    def _timing(self, config: Config) -> Timing | None:
        """None without a library. The tools run once for an architecture and an effort, whatever the clock."""
        if not self._technology.liberty:
            return None
        hardware = Architecture.of(config, self._technology)
        gates = netlist(self._workbench, print_verilog(hardware), self._technology, effort_of(config))
        return Timing(timer.analyse(self._workbench, gates, self._technology), at_clock(self._technology, config))

    def _estimated(self, verilog: str, hardware: Architecture, config: Config) -> Synthesised:
        """A clock that is missed is no failure here, since a search needs to know by how much."""
        technology = at_clock(self._technology, config)
        found, timing = (
            synthesise(self._workbench, verilog, hardware, technology, effort_of(config)),
            self._timing(config),
        )
        power = busy_power(hardware, technology, gate_power(timing.gates, technology) if timing else None)
        kelvin, _ = hottest(hardware, technology, found.metrics["logic_area"].value, power)
        die = Die(found.metrics["area"].value, technology.node_nm)
        metrics = found.metrics | power.metrics | predicted("K", temperature=kelvin) | die.metrics
        methods = [found.method, describe_power(power, technology, timing.gates if timing else None)]
        if timing:
            metrics, methods = metrics | timing.metrics, [*methods, f"{timer.version()}: {timing}"]
        return Synthesised(source=found.source, metrics=metrics, method=". ".join(methods))

    def _synthesise(self, request: Shared) -> Report:
        verilog = print_verilog(hardware := Architecture.of(request.config, self._technology))

        def run() -> Outcome:
            try:
                check_structure(verilog, hardware)
            except StructureError as error:
                return Failed(reason=str(error))
            return self._estimated(verilog, hardware, request.config)

        return Report(observe(Tool.SYNTHESISE, request.hardware, request.context, run), (verilog.encode(),))

    def _build_ahead(self, request: Shared) -> None:
        with suppress(CompileError, RunError):  # it is met again, and recorded, by the first simulation
            if not (timing := self._timing(request.config)) or timing.met:
                Driver(self._workbench).build(Architecture.of(request.config, self._technology))

    def synthesise(self, requests: Sequence[Shared], give_up: GiveUp) -> list[Report]:
        steps: list[Callable[[Shared], Report | None]] = [self._build_ahead, self._synthesise]
        if self._technology.liberty:
            timer.version()  # without OpenSTA, stop before the work and not after it
            steps.reverse()
        jobs = [partial(step, request) for step in steps for request in requests]
        return [report for report in side_by_side(jobs, self._workbench, give_up) if report]

    def _compile(self, request: Request) -> tuple[Built, tuple[bytes, bytes]]:
        return compiled(Package.of(request.source, request.variant, self._technology))

    def compile(self, requests: Sequence[Request]) -> list[Report]:
        return [observe_compile(self._compile, request) for request in requests]

    def _evaluate(self, request: Request, binary: bytes) -> Outcome:
        """With a library, what misses its clock is not simulated, and all clocks and efforts share one simulation."""
        package = Package.model_validate_json(binary)
        if not (timing := self._timing(request.variant.config)):
            return self._simulate(request, package)
        if not timing.met:
            return Failed(reason=str(timing))

        def make(folder: Path) -> Path:
            (kept := folder / "measured.json").write_text(self._simulate(request, package).model_dump_json())
            return kept

        tools = [default_simulator().version(), *_code_versions().values()]
        kept = self._workbench.made([package.behaviour, *tools], make)
        found = Measured.model_validate_json(kept.read_bytes())
        seconds = found.metrics["cycles"].value / timing.technology.clock_hz
        latency = Quantity(value=seconds, unit="s", evidence=Evidence.SIMULATED)
        return found.model_copy(
            update={"metrics": found.metrics | {"latency": latency}, "samples": {"latency": (seconds,)}}
        )

    def _simulate(self, request: Request, package: Package) -> Measured:
        """No cycle depends on the data, so the tensors are zeros."""
        driver = Driver(self._workbench)
        signature, shape = request.source.region.signature, request.context.shape
        scalars = usual_scalars(signature)
        arguments = [
            np.zeros(t.extents(shape), numpy_type(t.dtype)) if t.shape else scalars[t.name] for t in signature.inputs
        ]
        Kernel(driver, [package.executable])(*arguments)
        assert driver.last
        return measured(driver.last, package.hardware, package.technology)

    def measure(self, jobs: Sequence[tuple[Request, bytes]], give_up: GiveUp) -> list[Observation]:
        runs = [partial(observe, Tool.MEASURE, r.variant.id, r.context, partial(self._evaluate, r, b)) for r, b in jobs]
        return side_by_side(runs, self._workbench, give_up)

    def profile(
        self, request: Request, binary: bytes, built: Built, measured: Measured, give_up: GiveUp
    ) -> Observation:
        hardware = Architecture.of(request.variant.config, self._technology)
        read = partial(stall_profile, measured, hardware, self._technology)
        return observe(Tool.PROFILE, request.variant.id, request.context, read)

    def rest(self) -> None:
        """It holds nothing between simulations."""

    def close(self) -> None:
        self._workbench.close()


@cache
def _code_versions() -> dict[str, str]:
    """A file that is not set apart belongs to the mapper or the harness, on which most checks rest."""

    def files(folder: Path, names: str) -> list[Path]:
        return [folder / f"{name}.py" for name in names.split()]

    world, models, here = WORLD, WORLD / "accelerator", Path(__file__).parent
    apart = {
        "layout": files(world, "program dtypes") + files(models, "views instructions memory_map"),
        "clock and power model": files(models, "clocking power"),
        "thermal model": files(models, "thermal"),
        "cost model": files(models, "wafers"),
        "RTL": [here / "rtl"],
        "launcher": [here.parent / "runtime"],
        "synthesis script": files(here, "synthesis buffers") + files(world, "liberty"),
        "timing script": files(here, "timer"),
    }
    taken = [place for places in apart.values() for place in places]
    return {
        "mapper": code_version([world / "language", models, *FOUNDATIONS], but=taken),
        "harness": code_version([here], but=taken),
        "area model": code_version(files(world, "device") + files(models, "architecture physical")),
    } | {name: code_version(places) for name, places in apart.items()}


class HardwareToolchain:
    simulated, shares_host = True, False

    def require_hardware(self) -> Sequence[Unit]:
        return ()

    def device_at_a_glance(self) -> None:
        """The contract names the technology."""

    def require_tools(self) -> None:
        for version in (compiler_version, yosys.version, default_simulator().version):
            version()

    def code_versions(self) -> dict[str, str]:
        return dict(_code_versions())

    def versions(self) -> dict[str, str]:
        found = self.code_versions()
        tools: dict[str, Callable[[], str]] = {
            "synthesiser": yosys.version,
            "simulator": default_simulator().version,
            "simulator's compiler": compiler_version,
            "timer": timer.version,
        }
        for name, version in tools.items():
            with suppress(UnavailableError):  # a machine that only reads the ledger needs none
                found[name] = version()
        return found

    def bench(self, contract: Contract, turn: Turn, cache: Path) -> Bench:
        assert contract.technology
        return HardwareBench(contract.technology, len(contract.tasks), cache)

    def binary(self, source: RegionSource, variant: Variant, device: Device) -> bytes:
        assert isinstance(device, Technology)
        return Package.of(source, variant, device).executable.binary

    def executable(self, source: RegionSource, variant: Variant, device: Device, binary: bytes) -> Executable:
        return Package.model_validate_json(binary).executable

    def driver(self, cache: Path) -> Backend:
        return Driver(Workbench(cache))
