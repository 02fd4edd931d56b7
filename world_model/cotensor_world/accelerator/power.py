"""Busy power: one figure for the hardware, whatever it runs.

Every cell multiplies in every cycle, and the buffers keep up with the array and the bus. DRAM is left out.
"""

from typing import NamedTuple

from cotensor_world.accelerator.architecture import Architecture
from cotensor_world.accelerator.clocking import Gates
from cotensor_world.accelerator.physical import ENERGY_TABLE, Activity, energy, transistors
from cotensor_world.device import Technology
from cotensor_world.quantities import Quantity, format_amount, predicted

ACTIVITY = 0.2
"""How many times a cycle each net of the logic is taken to switch."""
_TRANSISTOR_JOULES = {"area": 1.54e-17, "speed": 2.05e-17}
"""A cycle at each effort, for each nanometre of the node and each square volt. A fit to mapped designs."""


class Power(NamedTuple):
    """Watts."""

    logic: float
    """With its leakage, where a library gives that."""
    scratchpad: float
    accumulator: float

    @property
    def metrics(self) -> dict[str, Quantity]:
        return predicted("W", power=sum(self), logic_power=self.logic, sram_power=self.scratchpad + self.accumulator)


def busy_power(hardware: Architecture, technology: Technology, logic: float | None = None) -> Power:
    """At the technology's clock. Unless the watts of the `logic` are given, the table prices its array alone."""
    cycles = (
        Activity(hardware.cells, 1, 0, 0, 0),
        Activity(0, 0, hardware.rows + hardware.cols + hardware.bus_bytes, 0, 0),
        Activity(0, 0, 0, 2 * hardware.cols, 0),
    )
    power = Power(*(float(energy(cycle, hardware, technology)) * technology.clock_hz for cycle in cycles))
    return power if logic is None else power._replace(logic=logic)


def gate_power(gates: Gates, technology: Technology) -> float:
    return gates.joules * technology.clock_hz + gates.leakage


def predicted_power(hardware: Architecture, technology: Technology, effort: str) -> Power:
    """Before synthesis."""
    if not (library := technology.liberty):
        return busy_power(hardware, technology)
    each = _TRANSISTOR_JOULES[effort] * technology.node_nm * (library.conditions.volts or 1) ** 2
    return busy_power(hardware, technology, transistors(hardware) * each * technology.clock_hz)


def describe_power(power: Power, technology: Technology, gates: Gates | None) -> str:
    found, table = power.metrics, f"the table {ENERGY_TABLE}"
    logic = f"the array, from {table}, with no other logic and no leakage"
    if gates:
        leakage = format_amount(gates.leakage, "W")
        logic = f"logic, from {technology.liberty} at {ACTIVITY:g} switches a net a cycle, of which {leakage} leaks"
    return (
        f"{found['power']} when busy at {format_amount(technology.clock_hz, 'Hz')}, before layout: "
        f"{found['logic_power']} in {logic}; {found['sram_power']} in the buffers, from {table}"
    )
