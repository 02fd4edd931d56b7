"""Memory bandwidth, measured with kernels, for a device that declares none."""

from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.runner.client import Runner
from cotensor_tools.timing.rig import QUICK, summarised
from cotensor_world.contract import Declaration, Objective, RegionSource
from cotensor_world.device import Cpu, Device, Gpu
from cotensor_world.lowering.plan import Planner
from cotensor_world.quantities import Quantity

_PROBES = ("y = x", "y = sum(x, axis=1)")


def measured_bandwidth(target: str, device: Device, runner: Runner) -> Quantity:
    """The faster of a copy and a read, each over 32 MiB that no cache holds, under the cost model's schedule."""
    toolchain, rates = KERNEL_TOOLCHAINS[target], []
    assert isinstance(device, Gpu | Cpu)
    for compute in _PROBES:
        inputs, outputs = (Declaration(name="x", type="f32[512, 16384]"),), (Declaration(name="y", type="f32"),)
        region = RegionSource(dims={}, inputs=inputs, compute=compute, outputs=outputs).region
        plan = Planner(region, toolchain.schedules, device, {}).plan({"fusion": "full"})
        measured = runner.measure(toolchain.build(plan, device).executable, {}, QUICK)
        rates.append(
            summarised([region.signature.bytes({}) / time for time in measured.samples[Objective.LATENCY]], "B/s")
        )
    return max(rates, key=lambda rate: rate.value)
