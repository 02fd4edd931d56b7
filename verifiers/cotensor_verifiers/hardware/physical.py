"""Physical evidence: the clock, power, temperature and cost. All are estimates made before layout.

Each function takes only what its answer depends on. A `technology` is the candidate's own, from `at_clock`.
"""

from pathlib import Path

from cotensor_tools.compilers import CompileError
from cotensor_tools.hardware import timer
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.runner.client import RunError
from cotensor_verifiers.findings import Finding
from cotensor_world.accelerator.architecture import Architecture
from cotensor_world.accelerator.clocking import Boundary, Gates, Timing
from cotensor_world.accelerator.physical import ENERGY_TABLE
from cotensor_world.accelerator.power import busy_power, describe_power, gate_power
from cotensor_world.accelerator.thermal import hottest
from cotensor_world.accelerator.wafers import Die
from cotensor_world.device import Technology
from cotensor_world.errors import UnavailableError
from cotensor_world.quantities import ZERO_CELSIUS, format_amount, predicted
from cotensor_world.records import Result

HOTTEST = ZERO_CELSIUS + 150
"""Ordinary silicon is not rated beyond it, whatever a campaign allows."""
_NO_WIRES = "no wires and no clock tree"


def _analysed(workbench: Workbench, netlist: Path, technology: Technology) -> Gates | Finding:
    try:
        return timer.analyse(workbench, netlist, technology)
    except (CompileError, RunError, UnavailableError) as error:
        return Finding(Result.INCONCLUSIVE, str(error))


def check_clock(workbench: Workbench, netlist: Path, technology: Technology) -> Finding:
    """Gives `clock`, `fastest_clock`, `critical_path` and `slack`."""
    if not technology.liberty:
        return Finding(Result.INCONCLUSIVE, "without a liberty file the clock is declared, and cannot be checked")
    if isinstance(gates := _analysed(workbench, netlist, technology), Finding):
        return gates
    timing = Timing(gates, technology)
    trusted = (timer.version(), _NO_WIRES, "hold times are left to layout", str(Boundary(technology.node_nm)))
    return Finding(Result.PASS if timing.met else Result.FAIL, str(timing), trusted, timing.metrics)


def check_power(workbench: Workbench, netlist: Path, hardware: Architecture, technology: Technology) -> Finding:
    """Gives `power`, `logic_power` and `sram_power`. Without a library it neither reads the netlist nor runs a tool."""
    gates = _analysed(workbench, netlist, technology) if technology.liberty else None
    if isinstance(gates, Finding):
        return gates
    if gates and gates.joules <= 0:
        return Finding(Result.INCONCLUSIVE, f"by {technology.liberty} the gates draw no power: it lacks the tables")
    power = busy_power(hardware, technology, gate_power(gates, technology) if gates else None)
    tools = (timer.version(), _NO_WIRES, "leakage at the library's temperature") if gates else ()
    trusted = (f"the table {ENERGY_TABLE}", *tools)
    return Finding(Result.PASS, describe_power(power, technology, gates), trusted, power.metrics)


def check_temperature(hardware: Architecture, technology: Technology, logic_area: float, logic_power: float) -> Finding:
    """Gives `temperature`, from the values of the metrics of those names."""
    power = busy_power(hardware, technology, logic_power)
    kelvin, block = hottest(hardware, technology, logic_area, power)
    detail = (
        f"{format_amount(kelvin, 'K')} in the {block} at {format_amount(sum(power), 'W')}, in the steady state and "
        f"before layout; air at {format_amount(technology.ambient, 'K')}, corner {technology.corner}"
    )
    if melts := kelvin > HOTTEST:
        detail += f". That is over the {format_amount(HOTTEST, 'K')} that silicon is rated for"
    trusted = ("a floorplan of five strips, each heated evenly", "HotSpot's package")
    return Finding(Result.FAIL if melts else Result.PASS, detail, trusted, predicted("K", temperature=kelvin))


def check_cost(area: float, node_nm: float) -> Finding:
    """Gives `cost` and `yield`, from the area in mm²."""
    die = Die(area, node_nm)
    if die.on_a_wafer < 1:
        return Finding(Result.FAIL, f"a die of {area:,.0f} mm² does not fit a 300 mm wafer", metrics=die.metrics)
    return Finding(Result.PASS, str(die), ("a bare die, with no pads, masks, test or package",), die.metrics)
