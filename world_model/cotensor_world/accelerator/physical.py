"""Area and energy, from named tables. Every figure here is an estimate made before layout."""

from collections.abc import Iterable
from typing import NamedTuple

from cotensor_world.accelerator.architecture import EFFORTS, Architecture, Macros
from cotensor_world.accelerator.mapping import Number
from cotensor_world.device import Technology

AREA_TABLE, ENERGY_TABLE = "cotensor-f2", "dosa-40nm"

# Areas in squares of the node's feature size. At 28 nm they make a NAND2 0.50 µm² and a two-port bit 0.24 µm².
_TRANSISTOR, _BIT, _COLUMN, _MACRO = 160, 300, 16_000, 130_000
_MAPPED = {"area": 1.1, "speed": 1.75}
"""The area of a library's cells at each effort, buffers included, over that of the counted transistors."""

# Picojoules at 40 nm, from the table of DOSA (Hong et al., MICRO 2023).
_TABLE_NODE, _MAC, _REGISTER, _DRAM_BYTE = 40, 0.56, 0.49, 100
_SCRATCHPAD, _SCRATCHPAD_KIB, _ACCUMULATOR, _ACCUMULATOR_KIB = 0.49, 0.025, 1.94, 0.10


class Activity(NamedTuple):
    """What a program makes the hardware do."""

    macs: Number
    array_cycles: Number
    scratchpad_bytes: Number
    accumulator_words: Number
    bus_bytes: Number


def energy(activity: Activity, hardware: Architecture, technology: Technology) -> Number:
    """Joules. Every cell's registers are clocked while the array works. On-chip energy scales with the node."""
    on_chip = (
        activity.macs * _MAC
        + activity.array_cycles * (hardware.cells * _REGISTER)
        + activity.scratchpad_bytes * (_SCRATCHPAD + _SCRATCHPAD_KIB * hardware.scratchpad_kib)
        + activity.accumulator_words * (_ACCUMULATOR + _ACCUMULATOR_KIB * hardware.accumulator_kib / hardware.cols)
    )
    return (on_chip * (technology.node_nm / _TABLE_NODE) + activity.bus_bytes * _DRAM_BYTE) * 1e-12


def _square_millimetres(features: float, technology: Technology) -> float:
    return features * (technology.node_nm * 1e-6) ** 2


def transistor_area(transistors: float, technology: Technology) -> float:
    return _square_millimetres(transistors * _TRANSISTOR, technology)


def sram_area(memories: Iterable[Macros], technology: Technology) -> float:
    """Each macro pays for its bits, for the circuits at the end of each column, and for its control."""
    features = sum(m.instances * (m.width * (m.depth * _BIT + _COLUMN) + _MACRO) for m in memories)
    return _square_millimetres(features, technology)


def logic_transistors(hardware: Architecture) -> dict[str, int]:
    """By block, before synthesis. They are a fit to synthesised designs."""
    rows, cols = hardware.rows, hardware.cols
    array = 4590 * hardware.cells + 80 * rows * rows if hardware.output_stationary else 3550 * hardware.cells
    edges = 6660 * rows + 7380 * cols + 420 * cols * cols
    dividers = 43_000 * (rows.bit_count() > 1) + 87_000 * (cols.bit_count() > 1)  # to find an address's bank
    return {"control": dividers + 123_000, "array": array + edges, "requantisers": 59_500 * hardware.store_lanes}


def transistors(hardware: Architecture) -> int:
    return sum(logic_transistors(hardware).values())


def predicted_logic_area(hardware: Architecture, technology: Technology, effort: str = EFFORTS[0]) -> float:
    return transistor_area(transistors(hardware) * (_MAPPED[effort] if technology.liberty else 1), technology)


def predicted_area(hardware: Architecture, technology: Technology, effort: str = EFFORTS[0]) -> float:
    return predicted_logic_area(hardware, technology, effort) + sram_area(hardware.memories, technology)
