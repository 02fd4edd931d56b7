"""What a kernel's measured time, its launches and its compiler's report say, without any counter."""

from dataclasses import dataclass
from functools import cached_property

from cotensor_world.analysis import compulsory_bytes
from cotensor_world.device import Cpu, Gpu
from cotensor_world.lowering.cuda import WARP, CudaKernel
from cotensor_world.lowering.matrix.hoisting import factors
from cotensor_world.lowering.matrix.work import needed_macs
from cotensor_world.lowering.plan import Plan
from cotensor_world.peaks import GPU_LANES, matrix_macs
from cotensor_world.program import Launch
from cotensor_world.quantities import Evidence, Quantity, format_amount
from cotensor_world.records import KernelResources, Profiled
from cotensor_world.sizes import Shape

SATURATED = 0.6
"""From this share of its peak, a resource is taken to be the limit."""
GPU_LAUNCH_BOUND = 4e-6
"""Seconds: about twice an empty launch, so that under it most of the time is the launch's own."""
_FORK_BOUND, _CALL_BOUND = 4e-6, 4e-7
"""The same on a processor, with several threads and with one."""
_ISSUE_BOUND = 0.3
"""Lower than `SATURATED`, since the estimate of operations leaves out loads, addresses and loops."""
_MOST_BLOCKS, _REGISTER_GRANULE, _RESERVED_SHARED = 32, 8, 1024
"""Of a multiprocessor."""


@dataclass(frozen=True)
class TimedKernel:
    plan: Plan
    shape: Shape
    latency: Quantity
    resources: KernelResources | None

    @cached_property
    def bytes(self) -> int:
        return compulsory_bytes(self.plan.region, self.shape)

    @cached_property
    def operations(self) -> int:
        return sum(kernel.operations(self.plan.sizes(self.shape)) for kernel in self.plan.kernels)

    def matrix_cycles(self, device: Gpu) -> float:
        """Of one multiprocessor, at the fastest rate of any of the region's products."""
        rates = [matrix_macs(device, factor) for factor in factors(self.plan.region)]
        return needed_macs(self.plan.region, self.shape) / max(rates, default=1)

    @property
    def main_launch(self) -> Launch:
        """The first of the stage with the most work."""
        return self.plan.launches(max(self.plan.kernels, key=lambda kernel: kernel.sized.weight))[0]

    @property
    def seconds_a_launch(self) -> float:
        return self.latency.value / sum(len(kernel.phases) for kernel in self.plan.kernels)

    def rate(self, amount: float, unit: str, evidence: Evidence = Evidence.MEASURED) -> Quantity:
        """`amount` over the time, and as uncertain as that is."""
        value = amount / self.latency.value
        spread = value * self.latency.uncertainty / self.latency.value
        return Quantity(value=value, unit=unit, evidence=evidence, uncertainty=spread)

    def bandwidth_share(self, peak: float) -> Quantity:
        return self.rate(self.bytes / peak, "")

    @property
    def compiler_report(self) -> dict[str, Quantity]:
        if self.resources is None:
            return {}
        return {
            "registers_per_thread": _declared(self.resources.registers),
            "spill_bytes": _declared(self.resources.spill_bytes, "B"),
        }


def _declared(value: float, unit: str = "") -> Quantity:
    return Quantity(value=value, unit=unit, evidence=Evidence.DECLARED)


def _predicted(value: float, unit: str = "") -> Quantity:
    return Quantity(value=value, unit=unit, evidence=Evidence.PREDICTED)


def _roofline(timed: TimedKernel, peak: float) -> dict[str, Quantity]:
    return {
        "useful_bandwidth": timed.rate(timed.bytes, "B/s"),
        "useful_bandwidth_share_of_peak": timed.bandwidth_share(peak),
        "arithmetic_intensity": _predicted(timed.operations / timed.bytes, "op/B"),
        "launches": _declared(len(timed.plan.program.launches)),
    }


def cpu_roofline(timed: TimedKernel, device: Cpu, bandwidth: Quantity) -> Profiled:
    """`bandwidth` is that of all the cores."""
    # A probe on a busy machine can be slower than the kernel, which then shows what the memory can do.
    bandwidth = max(bandwidth, timed.rate(timed.bytes, "B/s"), key=lambda rate: rate.value)
    threads = timed.main_launch.threads
    counters = _roofline(timed, bandwidth.value) | {
        "peak_bandwidth": bandwidth,
        "threads": _declared(threads),
        "share_of_cores_used": _declared(threads / device.cores),
    }
    brief = _FORK_BOUND if threads > 1 else _CALL_BOUND
    if timed.bandwidth_share(bandwidth.value).value >= SATURATED * threads / device.cores:
        limit = "memory"
    else:
        limit = "launch" if timed.seconds_a_launch < brief else "instructions"
    method = (
        f"Roofline of the compulsory bytes over the measured time: memory from {SATURATED:.0%} of its cores' share "
        f"of the measured peak, else launch under {format_amount(brief, 's')} a phase, else instructions"
    )
    return Profiled(counters=counters, limited_by=limit, method=method)


def _resident_blocks(launch: Launch, resources: KernelResources | None, device: Gpu) -> int:
    """On one multiprocessor. The report has the most registers of any launch, so there may be room for more."""
    threads = -(-launch.threads // WARP) * WARP
    registers = -(-max(resources.registers if resources else 1, 1) // _REGISTER_GRANULE) * _REGISTER_GRANULE
    fitting = min(
        device.threads_per_multiprocessor // threads,
        CudaKernel.REGISTER_FILE // (threads * registers),
        device.shared_per_multiprocessor // (launch.shared_bytes + _RESERVED_SHARED),
        _MOST_BLOCKS,
    )
    return max(fitting, 1)


def gpu_roofline(timed: TimedKernel, device: Gpu, why: str) -> Profiled:
    """`why` there are no counters."""
    launch = timed.main_launch
    blocks = min(launch.blocks.at(timed.shape), launch.max_blocks)
    resident = _resident_blocks(launch, timed.resources, device)
    slots = device.multiprocessors * GPU_LANES * device.clock_hz
    issue = timed.rate(timed.operations / slots, "", Evidence.PREDICTED)
    matrix = timed.rate(timed.matrix_cycles(device) / device.multiprocessors / device.clock_hz, "", Evidence.PREDICTED)
    counters = {
        **_roofline(timed, device.peak_bandwidth),
        **({"matrix_share_of_peak": matrix} if matrix.value else {}),
        "arithmetic_share_of_peak": issue,
        "blocks": _declared(blocks),
        "threads_per_block": _declared(launch.threads),
        "shared_bytes_per_block": _declared(launch.shared_bytes, "B"),
        "theoretical_occupancy": _predicted(resident * launch.threads / device.threads_per_multiprocessor),
        "waves_of_blocks": _predicted(blocks / (resident * device.multiprocessors)),
        **timed.compiler_report,
    }
    if timed.bandwidth_share(device.peak_bandwidth).value >= SATURATED:
        limit = "memory"
    elif timed.seconds_a_launch < GPU_LAUNCH_BOUND:
        limit = "launch"
    else:
        limit = "instructions" if max(issue.value, matrix.value) >= _ISSUE_BOUND else "latency"
    method = (
        f"Roofline of the compulsory bytes over the measured time, with the compiler's report and the heaviest "
        f"launch's geometry, since {why}: memory from {SATURATED:.0%} of peak bandwidth, else launch under "
        f"{format_amount(GPU_LAUNCH_BOUND, 's')} each, else instructions if the estimated arithmetic takes "
        f"{_ISSUE_BOUND:.0%} of its peak, else latency"
    )
    return Profiled(counters=counters, limited_by=limit, method=method)
