"""Whether gates meet a clock, and what a search may expect of them before a timer has looked."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from cotensor_world.accelerator.architecture import Architecture
from cotensor_world.device import Technology
from cotensor_world.quantities import Quantity, format_amount, predicted
from cotensor_world.space import Config, Constraint

_STAGE_A_NM, _FARADS_A_NM = 0.5e-12, 0.05e-15
_STAGES_A_CELL = 0.82
_STEP, _SLOWEST, _FASTEST, _USUAL_STAGES = 1.04, 1 / 16, 4, 150
_PATHS = {"area": (156, 338), "speed": (92, 329)}
"""Stages on the longest path, fitted to synthesised designs: the second where a bank is found by dividing."""


class Gates(NamedTuple):
    """What a timer found in a netlist. None of it depends on the clock or the corner."""

    path: float
    """The seconds of the longest, with its setup time."""
    start: str
    end: str
    joules: float
    """Of one cycle."""
    leakage: float


@dataclass(frozen=True)
class Boundary:
    """What is assumed of SRAMs and ports, in stages: the delay of an inverter that drives four others."""

    node_nm: float

    def stages(self, count: float) -> float:
        return count * _STAGE_A_NM * self.node_nm

    @property
    def port(self) -> float:
        """The part of each cycle that is spent outside."""
        return self.stages(10)

    @property
    def setup(self) -> float:
        return self.stages(4)

    @property
    def slew(self) -> float:
        return self.stages(2)

    def access(self, address_bits: int) -> float:
        return self.stages(8 + address_bits)

    @property
    def load(self) -> float:
        """The farads of one pin."""
        return _FARADS_A_NM * self.node_nm

    def __str__(self) -> str:
        port, setup, access, bit = (
            f"{t * 1e9:.3g} ns" for t in (self.port, self.setup, self.access(0), self.stages(1))
        )
        return (
            f"{port} outside each port; each SRAM sets up in {setup}, and reads in {access} "
            f"and {bit} more for each bit of its address"
        )


@dataclass(frozen=True)
class Timing:
    """A netlist against the clock of a technology, at its corner."""

    gates: Gates
    technology: Technology

    @property
    def path(self) -> float:
        return self.gates.path * self.technology.corner.derate

    @property
    def slack(self) -> float:
        return 1 / self.technology.clock_hz - self.path

    @property
    def met(self) -> bool:
        return self.slack >= 0

    @property
    def metrics(self) -> dict[str, Quantity]:
        rates = predicted("Hz", clock=self.technology.clock_hz, fastest_clock=1 / self.path)
        return rates | predicted("s", critical_path=self.path, slack=self.slack)

    def __str__(self) -> str:
        found, technology = self.metrics, self.technology
        return (
            f"{found['clock']} is {'met' if self.met else 'missed'}, with a slack of {found['slack']} before layout: "
            f"the critical path, from {self.gates.start} to {self.gates.end}, takes {found['critical_path']} and "
            f"allows {format_amount(1 / self.path, 'Hz')}; {technology.liberty}, corner {technology.corner}"
        )


@dataclass(frozen=True, kw_only=True)
class TimingConstraint(Constraint):
    """Only a timer can tell whether it holds, and that changes with the library. So it makes no point illegal."""

    share: Callable[[Config], float]
    """The predicted critical path, as a share of the period."""


def clocks(node_nm: float) -> tuple[int, ...]:
    """In MHz. They reach far down, since a campaign may name an old library and no node."""
    usual = 1e-6 / Boundary(node_nm).stages(_USUAL_STAGES)
    first, last = (round(math.log(usual * factor, _STEP)) for factor in (_SLOWEST, _FASTEST))
    return tuple(sorted({max(round(float(f"{_STEP**step:.3g}")), 1) for step in range(first, last + 1)}))


def divides(rows: int, cols: int) -> bool:
    """Whether an address's bank is found by a divider, which is then the critical path."""
    return max(rows.bit_count(), cols.bit_count()) > 1


def predicted_path(hardware: Architecture, effort: str, technology: Technology) -> float:
    """Seconds, before synthesis."""
    cell = technology.liberty and technology.liberty.gate_delay
    stage = cell / _STAGES_A_CELL if cell else Boundary(technology.node_nm).stages(1)
    return _PATHS[effort][divides(hardware.rows, hardware.cols)] * stage * technology.corner.derate
