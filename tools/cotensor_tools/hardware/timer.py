"""OpenSTA's view of a netlist: its longest path, and its power at a fixed activity.

It runs once for a netlist. Every constraint is a delay and none a share of the period, so slack and power at any
clock and derate follow from one run. The script holds only our own numbers: a user's text is in the files it reads.
"""

import re
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from cotensor_tools.compilers import CompileError
from cotensor_tools.hardware.synthesis import BLACK_BOX, cells
from cotensor_tools.hardware.verilog import SRAM, TOP
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.worker import code_version
from cotensor_world import liberty
from cotensor_world.accelerator.clocking import Boundary, Gates
from cotensor_world.accelerator.power import ACTIVITY
from cotensor_world.device import Technology
from cotensor_world.errors import UnavailableError

_PROGRAM, _PERIOD_NS = "sta", 100
_SOURCE = code_version([Path(__file__), Path(liberty.__file__)])
_BOX = re.compile(rf"^module (\S*{SRAM}\S*) ?\(.*?^endmodule", re.MULTILINE | re.DOTALL)
_PORT = re.compile(r"^ *(input|output) (?:\[(\d+):0\] )?(\w+);", re.MULTILINE)
_INSTANCE = re.compile(r"^  (\S+) \S+ +\(\n((?: +\..*\n)+)", re.MULTILINE)
_DRIVEN_PIN = re.compile(r"^ +\.(\w+)\((?!\d+'|\))", re.MULTILINE)
_ARC = re.compile(r"^arc (\S+) (\S+) (\S+) (.*)", re.MULTILINE)
_ON_NO_LONGEST_PATH = re.compile("hold|removal|width|period|skew")
_SCRIPT = f"""
proc list_arcs {{}} {{
  foreach cell [get_lib_cells */*] {{
    puts "cell [get_name $cell]"
    set arcs [$cell timing_arc_set_iterator]
    while {{[$arcs has_next]}} {{
      set arc [$arcs next]
      puts "arc [get_name $cell] [get_name [$arc from]] [get_name [$arc to]] [$arc role]"
    }}
    $arcs finish
  }}
}}
proc analyse {{port_delay pin_load}} {{
  if {{![read_liberty cells.lib] || ![read_liberty macros.lib]}} {{ error "the library cannot be read" }}
  set_cmd_units -time ns -capacitance pF
  read_verilog gates.v
  if {{![link_design {TOP}]}} {{ error "the netlist cannot be linked" }}
  list_arcs
  set_wire_load_mode top
  set_wire_load_model -name no_wires -library macros
  create_clock -name clk -period {_PERIOD_NS} [get_ports clk]
  foreach port [all_inputs] {{
    if {{[get_full_name $port] != "clk"}} {{ set_input_delay -clock clk $port_delay $port }}
  }}
  set_output_delay -clock clk $port_delay [all_outputs]
  set_load $pin_load [all_outputs]
  set_power_activity -global -activity {ACTIVITY} -duty 0.5
  report_checks -path_delay max -digits 4 -no_line_splits > found.txt
  report_power -digits 5 >> found.txt
}}
"""


@cache
def _version(program: str) -> str:
    try:
        printed = subprocess.run([program, "-version"], capture_output=True, text=True, timeout=60, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return found[0] if (found := re.match(r"\d+\.\d+\S*", printed)) else ""


def version() -> str:
    if not (program := shutil.which(_PROGRAM)) or not (found := _version(program)):
        raise UnavailableError(
            "OpenSTA is not installed, and a liberty file needs it to check the clock",
            "Install it as sta (on Debian, the package opensta), or remove technology.liberty",
        )
    return f"OpenSTA {found}"


def _tables(seconds: float, *names: str) -> str:
    return " ".join(f'{name} (scalar) {{ values ("{seconds * 1e9:.6f}"); }}' for name in names)


def _macro(name: str, declaration: str, boundary: Boundary) -> Iterator[str]:
    """An SRAM as a liberty cell, whose pins are all timed against its clock."""
    ports = {port: (direction, int(top or 0) + 1, bool(top)) for direction, top, port in _PORT.findall(declaration)}
    access = _tables(boundary.access(ports["read_address"][1]), "cell_rise", "cell_fall")
    arcs = {
        "input": f"timing_type : setup_rising; {_tables(boundary.setup, 'rise_constraint', 'fall_constraint')}",
        "output": f"timing_type : rising_edge; {access} {_tables(boundary.slew, 'rise_transition', 'fall_transition')}",
    }
    for port, (_, width, _) in ports.items():
        yield f"type ({name}_{port}) {{ base_type : array; data_type : bit; bit_width : {width};"
        yield f"bit_from : {width - 1}; bit_to : 0; downto : true; }}"
    yield f"cell ({name}) {{ is_macro : true;"
    for port, (direction, _, is_bus) in ports.items():
        yield f"bus ({port}) {{ bus_type : {name}_{port};" if is_bus else f"pin ({port}) {{"
        yield f"direction : {direction}; capacitance : {boundary.load * 1e12 * (direction == 'input'):.6f};"
        yield "clock : true; }" if port == "clk" else f'timing () {{ related_pin : "clk"; {arcs[direction]} }} }}'
    yield "}"


def _with_macros(gates: str, boundary: Boundary) -> tuple[str, str]:
    """The netlist as OpenSTA reads it, and a library of its SRAMs, with a wire load that replaces any default one."""
    lines = ['library (macros) { delay_model : table_lookup; time_unit : "1ns"; capacitive_load_unit (1, pf);']
    for edge in ("rise", "fall"):
        levels = {"input_threshold": 50, "output_threshold": 50, "slew_lower_threshold": 20, "slew_upper_threshold": 80}
        lines += [f"{name}_pct_{edge} : {percent};" for name, percent in levels.items()]
    lines.append("wire_load (no_wires) { capacitance : 0; resistance : 0; slope : 0; fanout_length (1, 0); }")
    boxes, gates = list(_BOX.finditer(gates)), _BOX.sub("", gates).replace(BLACK_BOX, "")
    for number, box in enumerate(boxes):
        gates = gates.replace(f" {box[1]} ", f" {SRAM}_{number} ")
        lines += _macro(f"{SRAM}_{number}", box[0], boundary)
    return re.sub(r"(?m)^( *(?:input|output|wire)) signed ", r"\1 ", gates), "\n".join([*lines, "}", ""])


def _place(pin: str) -> str:
    """A register's, an SRAM's or a port's name, as the Verilog has it."""
    return re.sub(r"_reg$", "", pin.replace("\\", "")).replace("/", ".")


def _untimed(gates: str, printed: str) -> list[str]:
    """The pins in use that the library gives no delay or setup time. OpenSTA drops the paths through them, silently."""
    known = {name for name in re.findall(r"(?m)^cell (\S+)", printed) if not name.startswith(SRAM)}
    arcs = (arc for arc in _ARC.findall(printed) if not _ON_NO_LONGEST_PATH.search(arc[3]))
    timed = {(cell, pin) for cell, start, end, _ in arcs for pin in (start, end)}
    used = {(cell.removeprefix("\\"), *_DRIVEN_PIN.findall(pins)) for cell, pins in _INSTANCE.findall(gates)}
    # A cell with one pin gives a constant.
    needed = {(cell, pin) for cell, *pins in used if cell in known and len(pins) > 1 for pin in pins}
    return [f"pin {pin} of {cell}" for cell, pin in sorted(needed - timed)]


def _gates(report: str) -> Gates:
    path = re.search(r"(?ms)^Startpoint: (\S+).*?^Endpoint: (\S+).*?^ *(\S+) +slack ", report)
    power = re.search(r"(?m)^Total +(\S+) +(\S+) +(\S+) ", report)
    if not path or not power:
        raise CompileError("OpenSTA found no path to time: the library's cells need timing tables")
    internal, switching, leakage = map(float, power.groups())
    seconds, joules = (_PERIOD_NS - float(path[3])) * 1e-9, (internal + switching) * _PERIOD_NS * 1e-9
    return Gates(seconds, _place(path[1]), _place(path[2]), joules, leakage)


def analyse(workbench: Workbench, netlist: Path, technology: Technology) -> Gates:
    """It depends on the library and the node alone. Raises `CompileError` if the library cannot time every path."""
    library, boundary = technology.liberty, Boundary(technology.node_nm)
    assert library
    call = f"analyse {boundary.port * 1e9:.6f} {boundary.load * 1e12:.6f}"
    script = f'{_SCRIPT}if {{[catch {{{call}}} why]}} {{ puts "Error: $why" }}\n'

    def make(folder: Path) -> Path:
        gates, macros = _with_macros(netlist.read_text(errors="replace"), boundary)
        for name, text in (("gates.v", gates), ("macros.lib", macros), ("script.tcl", script)):
            (folder / name).write_text(text)
        (folder / "cells.lib").write_bytes(cells(workbench, library))
        printed = workbench.run("OpenSTA", [_PROGRAM, "-no_init", "-no_splash", "-exit", "script.tcl"], folder)
        # It carries on past most errors, and takes a cell that it does not know for an empty box.
        if errors := re.findall(r"(?m)^(?:Error.*|.*black box.*)", printed):
            raise CompileError(f"OpenSTA: {' '.join(errors[:3])}")
        if untimed := _untimed(gates, printed):
            raise CompileError(
                f"{library.name} has no delay or setup time for {', '.join(untimed[:3])}, so some paths cannot be "
                "timed. Use a library with timing tables for every pin"
            )
        return folder / "found.txt"

    made = workbench.made([version(), script, str(boundary), _SOURCE, netlist.name, library.digest], make)
    return _gates(made.read_text(errors="replace"))
