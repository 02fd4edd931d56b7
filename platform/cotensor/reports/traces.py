"""Runs a solution and the reference on a workload, compares them by FlashInfer-Bench's rule, and times both."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from pydantic import JsonValue

from cotensor.importers.problems.definitions import extents
from cotensor.importers.problems.execution import import_torch
from cotensor.importers.problems.reference import Reference
from cotensor.importers.problems.workloads import Tolerance, Workload
from cotensor_world.values import Value

_MOST_CALLS, _LEAST_CALLS, _SECONDS = 50, 3, 0.2
_PIECE, _FLUSHED_BYTES = 1 << 24, 256 << 20


class Correctness(Value):
    max_relative_error: float
    max_absolute_error: float


class Performance(Value):
    latency_ms: float
    reference_latency_ms: float
    speedup_factor: float


class Environment(Value):
    hardware: str
    libs: dict[str, str]


class Evaluation(Value):
    """Only one that passed holds a time."""

    status: Literal["PASSED", "INCORRECT_NUMERICAL", "RUNTIME_ERROR"]
    environment: Environment
    timestamp: str
    log: str
    correctness: Correctness | None = None
    performance: Performance | None = None


class Trace(Value):
    definition: str
    workload: dict[str, JsonValue]
    solution: str | None = None
    evaluation: Evaluation | None = None


def compare(outputs: Sequence[Any], expected: Sequence[Any], tolerance: Tolerance) -> tuple[Correctness, bool]:
    """An element is wrong if both its errors are too large, and no output may hold a NaN or an infinity."""
    torch, worst, passed = import_torch(), [0.0, 0.0], True
    for ours, theirs in zip(outputs, expected, strict=True):
        wrong = 0
        for mine, true in zip(ours.reshape(-1).split(_PIECE), theirs.reshape(-1).split(_PIECE), strict=True):
            absolute = (mine.double() - true.double()).abs()
            if not bool(torch.isfinite(absolute).all()):
                error = math.inf if bool(absolute.isinf().any()) else math.nan
                return Correctness(max_relative_error=error, max_absolute_error=error), False
            relative = absolute / (true.double().abs() + 1e-8)
            wrong += int(((absolute > tolerance.max_atol) & (relative > tolerance.max_rtol)).sum())
            worst = [max(worst[0], float(relative.max())), max(worst[1], float(absolute.max()))]
        passed &= 1 - wrong / ours.numel() >= tolerance.required_matched_ratio
    return Correctness(max_relative_error=worst[0], max_absolute_error=worst[1]), passed


def _on_host(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def _on_gpu(call: Callable[[], object]) -> float:
    """While the flush runs, the host gets ahead, so that Python's share of a call is mostly left out."""
    torch = import_torch()
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.zeros(_FLUSHED_BYTES, dtype=torch.int8, device="cuda")
    start.record()
    call()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / 1e3


_CLOCKS = {"cpu": (_on_host, "the host's clock"), "cuda": (_on_gpu, "CUDA events, with L2 flushed before each")}


def _milliseconds(call: Callable[[], object], device: str) -> tuple[float, int]:
    """The median, and of how many calls."""
    samples, deadline = list[float](), time.monotonic() + _SECONDS
    while len(samples) < _LEAST_CALLS or (len(samples) < _MOST_CALLS and time.monotonic() < deadline):
        samples.append(_CLOCKS[device][0](call))
    return statistics.median(samples) * 1e3, len(samples)


def _copies(inputs: Sequence[Any]) -> list[Any]:
    """Either function may write over an input."""
    return [value.clone() if import_torch().is_tensor(value) else value for value in inputs]


def evaluate(
    solution: Callable[..., None], reference: Reference, workload: Workload, device: str, environment: Environment
) -> Evaluation:
    torch, tolerance = import_torch(), workload.tolerance or Tolerance()
    ended = partial(Evaluation, environment=environment, timestamp=datetime.now(UTC).isoformat())
    inputs, sizes = reference.inputs(workload, device), reference.definition.sizes(workload.axes)
    outputs = [
        torch.full(extents(tensor, sizes), math.nan if "float" in tensor.dtype else 1, device=device).to(
            getattr(torch, tensor.dtype)
        )
        for tensor in reference.definition.outputs.values()
    ]
    with reference.script.running("the reference"), torch.no_grad():
        expected = [torch.as_tensor(result, device=device) for result in reference(*_copies(inputs))]
        try:
            (ours := partial(solution, *_copies(inputs), *outputs))()
        except (ValueError, RuntimeError) as error:
            return ended(status="RUNTIME_ERROR", log=str(error))
        correctness, passed = compare(outputs, expected, tolerance)
        log = f"One draw of inputs, compared with atol {tolerance.max_atol:g} and rtol {tolerance.max_rtol:g}."
        if not passed:
            return ended(status="INCORRECT_NUMERICAL", log=log, correctness=correctness)
        (mine, calls), (theirs, others) = (_milliseconds(call, device) for call in (ours, partial(reference, *inputs)))
    log += f" Timed by Cotensor: the medians of {calls} and {others} calls, by {_CLOCKS[device][1]}."
    performance = Performance(latency_ms=mine, reference_latency_ms=theirs, speedup_factor=theirs / mine)
    return ended(status="PASSED", log=log, correctness=correctness, performance=performance)
