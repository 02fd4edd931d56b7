"""The tools that a campaign calls. Each takes a request and returns an observation; a failure is one too."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from cotensor_tools.compilers import CompileError
from cotensor_tools.runner.client import RunError, Runner
from cotensor_tools.targets import TOOLCHAINS
from cotensor_tools.timing.cpu import usable_cores
from cotensor_tools.timing.rig import QUICK, THOROUGH
from cotensor_world.analysis import impossible
from cotensor_world.contract import Objective, RegionSource
from cotensor_world.program import Executable
from cotensor_world.records import Context, Failed, Observation, Outcome, Tool, Variant
from cotensor_world.values import Value

_MAX_LOG = 4000


class Request(Value):
    source: RegionSource
    variant: Variant
    context: Context


@dataclass(frozen=True)
class Report:
    observation: Observation
    blobs: tuple[bytes, ...] = ()
    """The artefacts that it names by digest."""


def _observe(tool: Tool, subject: str, context: Context, run: Callable[[], Outcome]) -> Observation:
    started = time.perf_counter()
    try:
        outcome = run()
    except RunError as error:
        outcome = Failed(reason=str(error)[:_MAX_LOG], transient=error.transient)
    except CompileError as error:
        outcome = Failed(reason=str(error)[:_MAX_LOG], transient=True)  # a full disk looks the same
    return Observation(
        tool=tool, subject=subject, context=context, outcome=outcome, seconds=time.perf_counter() - started
    )


def compile_variant(request: Request) -> Report:
    toolchain, device = TOOLCHAINS[request.variant.target], request.context.device
    blobs: list[bytes] = []

    def run() -> Outcome:
        build = toolchain.build(toolchain.plan(request.source, request.variant, device), device)
        blobs.extend([build.source.encode(), build.binary.content])
        return build.record

    return Report(_observe(Tool.COMPILE, request.variant.id, request.context, run), tuple(blobs))


def compile_variants(requests: Sequence[Request]) -> list[Report]:
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(compile_variant, requests))


def measure_variant(request: Request, binary: bytes, runner: Runner) -> Observation:
    context = request.context

    def run() -> Outcome:
        plan = TOOLCHAINS[request.variant.target].plan(request.source, request.variant, context.device)
        energy = Objective.ENERGY in context.measured
        measured = runner.measure(Executable(plan.program, binary), context.shape, QUICK, energy=energy)
        reason = impossible(measured.metrics[Objective.LATENCY], request.source.region, context.shape, context.device)
        return Failed(reason=reason, transient=True) if reason else measured

    return _observe(Tool.MEASURE, request.variant.id, context, run)


def measure_baseline(source: RegionSource, context: Context, runner: Runner) -> Observation:
    energy = Objective.ENERGY in context.measured
    name = "the array library"
    with suppress(RunError):  # then so does the measurement fail, and say why
        name = runner.baseline_name()
    return _observe(
        Tool.BASELINE, name, context, lambda: runner.measure_baseline(source, context.shape, THOROUGH, energy=energy)
    )
