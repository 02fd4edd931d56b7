"""The most that a device can move and compute in a second, each with where the figure comes from."""

from collections.abc import Iterable
from dataclasses import dataclass

from cotensor_world.accelerator.architecture import Architecture
from cotensor_world.device import Cpu, Device, Gpu, Technology, at_clock
from cotensor_world.dtypes import Factor
from cotensor_world.lowering.matrix.hoisting import factors
from cotensor_world.quantities import Evidence, Quantity, format_amount
from cotensor_world.region import Region
from cotensor_world.space import Config

GPU_LANES = 128
"""Of a multiprocessor."""
_MATRIX_MACS = {80: 1024, 86: 512, 90: 2048, 100: 4096, 120: 512}
"""In 16 bits, by one multiprocessor in a cycle, from each compute capability on."""
_CPU_CLOCK, _CPU_UNITS = 3e9, 2


@dataclass(frozen=True)
class Peak:
    name: str
    rate: Quantity
    origin: str


@dataclass(frozen=True)
class Peaks:
    memory: Peak | None
    """None where it has to be measured."""
    arithmetic: Peak
    """A multiply-add counts as two operations."""


def _peak(name: str, value: float, unit: str, origin: str, evidence: Evidence = Evidence.DECLARED) -> Peak:
    return Peak(name, Quantity(value=value, unit=unit, evidence=evidence), origin)


def matrix_macs(device: Gpu, factor: Factor) -> int:
    """By one multiprocessor in a cycle."""
    known = [macs for capability, macs in _MATRIX_MACS.items() if capability <= device.capability]
    return known[-1] * 2 // factor.dtype.bytes if known and factor is not Factor.F32 else GPU_LANES


def gpu_peaks(device: Device, config: Config, regions: Iterable[Region]) -> Peaks:
    """The arithmetic is that of the fastest type that any of `regions` multiplies matrices in."""
    assert isinstance(device, Gpu)
    used = [Factor.F32, *sorted(factor for region in regions for factor in factors(region))]
    factor = max(used, key=lambda factor: matrix_macs(device, factor))
    macs, clock = matrix_macs(device, factor), format_amount(device.clock_hz, "Hz")
    units = "lanes" if factor is Factor.F32 else "multipliers in matrix units"
    origin = f"{device.multiprocessors} multiprocessors × {macs} {units} × 2 at {clock}"
    rate = 2 * device.multiprocessors * macs * device.clock_hz
    return Peaks(
        _peak("Device memory", device.peak_bandwidth, "B/s", "the memory's clock and bus width"),
        _peak(f"{factor} multiply-add", rate, "op/s", origin, Evidence.PREDICTED),
    )


def cpu_peaks(device: Device, config: Config, regions: Iterable[Region]) -> Peaks:
    assert isinstance(device, Cpu)
    lanes, clock = device.simd_bytes // 4, format_amount(_CPU_CLOCK, "Hz")
    origin = f"{device.cores} cores × {lanes} lanes × 2, assuming {_CPU_UNITS} vector units a core at {clock}"
    rate = 2 * device.cores * lanes * _CPU_UNITS * _CPU_CLOCK
    return Peaks(None, _peak("f32 multiply-add", rate, "op/s", origin, Evidence.PREDICTED))


def accelerator_peaks(device: Device, config: Config, regions: Iterable[Region]) -> Peaks:
    assert isinstance(device, Technology)
    device = at_clock(device, config)
    hardware, clock = Architecture.of(config, device), format_amount(device.clock_hz, "Hz")
    bytes_a_cycle = 2 * hardware.bus_bytes / hardware.beat_cycles(device)
    bus = f"{bytes_a_cycle:g} bytes a cycle at {clock}, reading and writing at once"
    array = f"{hardware.cells} cells × 2 at {clock}"
    return Peaks(
        _peak(f"{hardware.bus_bits}-bit bus", bytes_a_cycle * device.clock_hz, "B/s", bus),
        _peak(f"{hardware.rows}×{hardware.cols} array", 2 * hardware.cells * device.clock_hz, "op/s", array),
    )
