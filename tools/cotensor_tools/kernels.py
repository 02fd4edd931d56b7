"""The tools of the two kernel targets."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

from cotensor_tools.compilers import Binary, CompileError, SourceError, cc, nvrtc
from cotensor_tools.printing import foreign
from cotensor_tools.printing.c import print_c
from cotensor_tools.printing.cuda import print_cuda
from cotensor_tools.profiling.profilers import CpuProfiler, GpuProfiler, Profiler
from cotensor_tools.profiling.roofline import TimedKernel
from cotensor_tools.runner.client import RunError, Runner, Turn
from cotensor_tools.runtime.backend import Backend
from cotensor_tools.runtime.gpu import GpuBackend
from cotensor_tools.runtime.host import HostBackend, usable_cores
from cotensor_tools.timing.cpu import describe_cpu
from cotensor_tools.timing.rig import QUICK, THOROUGH
from cotensor_tools.units import Unit, gpus, processors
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
from cotensor_world.analysis import impossible
from cotensor_world.contract import Contract, Objective, RegionSource
from cotensor_world.device import Cpu, Device, Gpu
from cotensor_world.errors import UnavailableError
from cotensor_world.foreign import Foreign
from cotensor_world.lowering.plan import Plan, lower
from cotensor_world.lowering.schedules import CPU, CUDA, Schedules
from cotensor_world.program import Executable, Program
from cotensor_world.records import Built, Context, Failed, Measured, Observation, Outcome, Tool, Variant
from cotensor_world.values import digest
from cotensor_world.widening import parameter_values


@dataclass(frozen=True)
class Build:
    source: str
    binary: Binary
    executable: Executable

    @property
    def record(self) -> Built:
        return Built(source=digest(self.source), binary=digest(self.binary.content), resources=self.binary.resources)


@dataclass(frozen=True)
class KernelToolchain:
    schedules: Schedules
    print: Callable[[Plan], str]
    compile: Callable[[str, Device], Binary]
    compiler_version: Callable[[], str]
    dialect: foreign.Dialect
    backend: Backend
    rig: str
    """A `Rig`, as module:class, so that only the runner process imports it."""
    profiler: Callable[[Runner], Profiler]
    require_hardware: Callable[[], Sequence[Unit]]
    device_at_a_glance: Callable[[], Device | None]
    """The device, if it can be described without starting it."""
    shares_host: bool
    """Whether other work on this machine's cores disturbs a timing."""
    simulated: bool = False

    def code_versions(self) -> dict[str, str]:
        return dict(_code_versions())

    def versions(self) -> dict[str, str]:
        """Evidence made under other versions is stale."""
        found = self.code_versions()
        with suppress(UnavailableError):  # a machine that only reads the ledger needs no compiler
            found["compiler"] = self.compiler_version()
        return found

    def plan(self, source: RegionSource, variant: Variant, device: Device) -> Plan:
        assert isinstance(device, Gpu | Cpu)
        return lower(self.schedules, source.region, variant, device)

    def build(self, plan: Plan, device: Device) -> Build:
        binary = self.compile(text := self.print(plan), device)
        return Build(text, binary, Executable(plan.program, binary.content))

    def _program(self, source: RegionSource, variant: Variant, device: Device) -> Program:
        if not variant.foreign:
            return self.plan(source, variant, device).program
        return variant.foreign.program(source.region, source.dims, parameter_values(variant), variant.tuned_for)

    def build_variant(self, source: RegionSource, variant: Variant, device: Device) -> Build:
        if not (kernel := variant.foreign):
            plan = self.plan(source, variant, device)
            if broken := next(plan.violations(), None):
                raise CompileError(": ".join(broken))
            return self.build(plan, device)
        text = self.dialect.print(kernel, parameter_values(variant), source.region.signature)
        try:
            binary = self.dialect.compile(text, kernel.entry, device)
        except SourceError as error:
            wanted = f"Declare it as {self.dialect.declaration(kernel.entry, source.region.signature)}\n"
            raise SourceError(wanted * (foreign.CALL in str(error)) + str(error)) from None
        return Build(text, binary, Executable(self._program(source, variant, device), binary.content))

    def as_foreign(self, source: RegionSource, variant: Variant, device: Device) -> Foreign:
        """A generated variant, for somebody to rewrite. Unless it is one plain launch, only its entry is given."""
        plan = self.plan(source, variant, device)
        launch, *others = plan.program.launches
        if others or launch.maps or launch.blocks.bounds(plan.envelope)[1] > launch.max_blocks:
            empty = f"{self.dialect.declaration('kernel', source.region.signature)} {{\n}}\n"
            return Foreign(source=empty, entry="kernel", dims=variant.envelope)
        return Foreign(
            source=self.dialect.body(self.print(plan)),
            entry=launch.entry,
            grid=(str(launch.blocks),),
            block=(str(launch.threads if isinstance(device, Gpu) else 1),),
            shared_bytes=str(launch.shared_bytes),
            scratch_bytes=str(plan.program.scratch_bytes),
            dims=variant.envelope,
        )

    def require_tools(self) -> None:
        self.compiler_version()

    def binary(self, source: RegionSource, variant: Variant, device: Device) -> bytes:
        self.require_tools()
        return self.build_variant(source, variant, device).binary.content

    def executable(self, source: RegionSource, variant: Variant, device: Device, binary: bytes) -> Executable:
        return Executable(self._program(source, variant, device), binary)

    def driver(self, cache: Path) -> Backend:
        return self.backend

    def bench(self, contract: Contract, turn: Turn, cache: Path) -> Bench:
        return KernelBench(self, Runner(self.rig, turn), KernelBaseline(Runner(self.rig, turn), self.shares_host))


class KernelBaseline:
    """PyTorch takes seconds to import, so the baseline has a runner of its own, which starts while we compile."""

    def __init__(self, runner: Runner, shares_host: bool) -> None:
        self._runner, self._shares_host = runner, shares_host
        self._import = threading.Thread(target=self._name, daemon=True)

    def _name(self) -> str:
        with suppress(RunError, UnavailableError, OSError, ValueError):  # then the measurement fails too, and says why
            return self._runner.baseline_name()
        return "the array library"

    def prepare(self) -> None:
        self._import.start()

    def due(self) -> bool:
        return self._shares_host or not self._import.is_alive()

    def measure(self, source: RegionSource, context: Context) -> Observation:
        if self._import.is_alive():
            self._import.join()
        timing = partial(self._runner.measure_baseline, energy=Objective.ENERGY in context.measured)
        return observe(Tool.BASELINE, self._name(), context, lambda: timing(source, context.shape, THOROUGH))

    def close(self) -> None:
        self._runner.close()


@dataclass
class KernelBench:
    toolchain: KernelToolchain
    runner: Runner
    baseline: KernelBaseline | None = None
    width: int = 1

    def start(self) -> None:
        self.runner.start()

    def describe(self) -> Device:
        return self.runner.describe()

    def synthesise(self, requests: Sequence[Shared], give_up: GiveUp) -> list[Report]:
        assert not requests, "a kernel has no design-time values"
        return []

    def _compile(self, request: Request) -> tuple[Built, tuple[bytes, bytes]]:
        build = self.toolchain.build_variant(request.source, request.variant, request.context.device)
        return build.record, (build.source.encode(), build.binary.content)

    def compile(self, requests: Sequence[Request]) -> list[Report]:
        with ThreadPoolExecutor(usable_cores()) as pool:
            return list(pool.map(partial(observe_compile, self._compile), requests))

    def _time(self, request: Request, binary: bytes) -> Outcome:
        source, context = request.source, request.context
        executable = self.toolchain.executable(source, request.variant, context.device, binary)
        measured = self.runner.measure(executable, context.shape, QUICK, energy=Objective.ENERGY in context.measured)
        reason = impossible(measured.metrics[Objective.LATENCY], source.region, context.shape, context.device)
        return Failed(reason=reason, transient=not request.variant.foreign) if reason else measured

    def _observe(self, request: Request, binary: bytes) -> Observation:
        waited = self.runner.waited
        seen = observe(Tool.MEASURE, request.variant.id, request.context, partial(self._time, request, binary))
        return seen.model_copy(update={"seconds": seen.seconds - (self.runner.waited - waited)})

    def measure(self, jobs: Sequence[tuple[Request, bytes]], give_up: GiveUp) -> list[Observation]:
        return [self._observe(*job) for job in jobs]

    @cached_property
    def _profiler(self) -> Profiler:
        return self.toolchain.profiler(self.runner)

    def profile(
        self, request: Request, binary: bytes, built: Built, measured: Measured, give_up: GiveUp
    ) -> Observation:
        context = request.context
        plan = self.toolchain.plan(request.source, request.variant, context.device)
        timed = TimedKernel(plan, context.shape, measured.metrics[Objective.LATENCY], built.resources)
        run = partial(self._profiler.profile, timed, binary, context.device, give_up)
        return observe(Tool.PROFILE, request.variant.id, context, run)

    def rest(self) -> None:
        self.runner.close()

    def close(self) -> None:
        self.rest()
        if self.baseline:
            self.baseline.close()


@cache
def _code_versions() -> dict[str, str]:
    world, tools = WORLD, Path(__file__).parent
    generating = [world / "language", world / "lowering", world / "foreign.py", tools / "printing", tools / "compilers"]
    running = [tools / "runtime", tools / "timing", tools / "runner", tools / "sanitizer.py"]
    return {
        "generator": code_version([*generating, *FOUNDATIONS]),
        "layout": code_version([world / "program.py", world / "dtypes.py"]),
        "harness": code_version([*running, *FOUNDATIONS]),
    }


KERNEL_TOOLCHAINS = {
    "cuda": KernelToolchain(
        schedules=CUDA,
        print=print_cuda,
        compile=nvrtc.compile_cuda,
        compiler_version=nvrtc.version,
        dialect=foreign.CUDA,
        backend=GpuBackend(),
        rig="cotensor_tools.timing.gpu:GpuRig",
        profiler=GpuProfiler,
        require_hardware=gpus,
        device_at_a_glance=lambda: None,
        shares_host=False,
    ),
    "cpu": KernelToolchain(
        schedules=CPU,
        print=print_c,
        compile=cc.compile_c,
        compiler_version=cc.version,
        dialect=foreign.C,
        backend=HostBackend(),
        rig="cotensor_tools.timing.cpu:CpuRig",
        profiler=CpuProfiler,
        require_hardware=processors,
        device_at_a_glance=describe_cpu,
        shares_host=True,
    ),
}
