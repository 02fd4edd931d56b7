"""Synthesises the logic module by module, and adds the SRAMs' area from a table."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from cotensor_tools.compilers import CompileError
from cotensor_tools.hardware import buffers, yosys
from cotensor_tools.hardware.verilog import SRAM, TOP
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.worker import code_version
from cotensor_world import liberty
from cotensor_world.accelerator.architecture import EFFORTS, Architecture
from cotensor_world.accelerator.physical import AREA_TABLE, sram_area, transistor_area
from cotensor_world.device import Library, Technology
from cotensor_world.quantities import Evidence, Quantity
from cotensor_world.records import Synthesised
from cotensor_world.values import digest

_SOURCES = code_version([Path(buffers.__file__), Path(liberty.__file__)])
# Each distinct module is mapped once, however many instances it has. Only a cell's MAC is merged into it.
_TO_GATES = f"""
read_verilog -defer design.v
hierarchy -check -top {TOP}
blackbox *{SRAM}*
proc
setattr -mod -set keep_hierarchy 1 *
setattr -mod -unset keep_hierarchy *cotensor_mac*
flatten
opt -fast -nodffe -nosdff
check -assert
select -assert-none t:$dlatch t:$adlatch t:$mem*
wreduce
alumacc
opt -fast -nodffe -nosdff
techmap
opt_expr
opt_clean
"""
_SCRIPTS = {"area": "strash;dc2;amap", "speed": "strash;map;topo;buffer;upsize;dnsize"}
# Transistors are counted only in plain flip-flops, so the others are first rewritten as those.
_COUNTED = f"""
dfflegalize -cell $_DFF_P_ x
abc -g cmos -script +{_SCRIPTS["area"]}
opt_clean
tee -q -o statistics.json stat -json -tech cmos -top {TOP}
"""
_MAPPED = f"""
rename -wire -suffix _reg t:$_*DFF*
dfflibmap -liberty cells.lib
abc -liberty cells.lib -script +{{script}}
opt_clean
select -assert-none t:$_*
read_verilog -icells -noopt probe.v
abc -liberty cells.lib -constr probe.constr -script +strash;map;topo;upsize {buffers.PROBE}
read_liberty -lib cells.lib
write_json mapped.json
"""
_PROBE = f"module {buffers.PROBE} (input a, output y); \\$_BUF_ buffer (.A(a), .Y(y)); endmodule"
_PROBE_FEMTOFARADS = 100
"""The load that the buffer is sized for."""
_BUFFERED = f"""
read_json buffered.json
tee -q -o statistics.json stat -json -liberty cells.lib -top {TOP}
"""
BLACK_BOX = "(* blackbox *)\n"
_WRITTEN = f"""
write_verilog -noattr -simple-lhs gates.v
select =*{SRAM}*
write_verilog -noattr -blackboxes -selected boxes.v
"""


def cells(workbench: Workbench, library: Library) -> bytes:
    """The library's text, as the tools can read it."""
    return liberty.for_tools(workbench.attachment(library.digest))


def _map(workbench: Workbench, folder: Path, script: str, library: Library) -> None:
    """From design.v to buffered.json."""
    (folder / "cells.lib").write_bytes(cells(workbench, library))
    (folder / "probe.v").write_text(_PROBE)
    (folder / "probe.constr").write_text(f"set_load {_PROBE_FEMTOFARADS}\n")
    try:
        yosys.run_yosys(workbench, folder, script)
    except CompileError as error:
        if "ABC" not in str(error):
            raise
        needs = "It needs a buffer, an inverter and two-input gates, each with timing tables"
        raise CompileError(f"ABC could not map to {library.name}. {needs}. {error}") from None
    (folder / "buffered.json").write_text(buffers.buffered((folder / "mapped.json").read_text()))


def _recipe(
    workbench: Workbench, verilog: str, library: Library | None, effort: str
) -> tuple[list[str], Callable[[Path], Path]]:
    """All that a netlist depends on, and how to make it in an empty folder."""
    mapping = _TO_GATES + _MAPPED.format(script=_SCRIPTS[effort]) if library else ""
    script = (_BUFFERED if library else _TO_GATES + _COUNTED) + _WRITTEN

    def make(folder: Path) -> Path:
        (folder / "design.v").write_text(verilog)
        if library:
            _map(workbench, folder, mapping, library)
        yosys.run_yosys(workbench, folder, script)
        design = json.loads((folder / "statistics.json").read_text())["design"]
        size = design.get("area", 0) if library else design["estimated_num_transistors"].rstrip("+")
        heading = f"// {size} {'µm² of cells' if library else 'transistors'}\n"
        gates, boxes = ((folder / name).read_bytes() for name in ("gates.v", "boxes.v"))
        boxes = boxes.replace(b"\nmodule ", f"\n{BLACK_BOX}module ".encode())
        (made := folder / "netlist.v").write_bytes(heading.encode() + gates + boxes)
        return made

    mapped_by = [mapping, _SOURCES, library.digest] if library else []
    return [yosys.version(), script, BLACK_BOX, verilog, *mapped_by], make


def netlist(workbench: Workbench, verilog: str, technology: Technology, effort: str = EFFORTS[0]) -> Path:
    """The gates as hierarchical Verilog, in which each SRAM is a black box. Its first line gives their size.

    Without a library they are Verilog's operators. Raises `CompileError` if Yosys refuses the design or the library.
    """
    return workbench.made(*_recipe(workbench, verilog, technology.liberty, effort))


def fresh_netlist(workbench: Workbench, verilog: str, technology: Technology, effort: str) -> bytes:
    """What `netlist` gives, from a new run that is not kept."""
    _, make = _recipe(workbench, verilog, technology.liberty, effort)
    with tempfile.TemporaryDirectory(prefix="cotensor-") as folder:
        return make(Path(folder)).read_bytes()


def synthesise(
    workbench: Workbench, verilog: str, hardware: Architecture, technology: Technology, effort: str = EFFORTS[0]
) -> Synthesised:
    """The netlist's area. It depends on the library, and not on the clock or the corner."""
    with netlist(workbench, verilog, technology, effort).open("rb") as gates:
        size = float(gates.readline().split()[1])
    if library := technology.liberty:
        logic, how = size * 1e-6, f"logic mapped to {library.name} for {effort}"
        if logic <= 0:
            raise CompileError(f"the cells of {library.name} have no area")
    else:
        logic = transistor_area(size, technology)
        how = f"logic is an estimate, from {size:,.0f} transistors scaled to {technology.node_nm:g} nm"
    sram = sram_area(hardware.memories, technology)
    areas = {"area": logic + sram, "logic_area": logic, "sram_area": sram}
    return Synthesised(
        source=digest(verilog),
        metrics={name: Quantity(value=value, unit="mm²", evidence=Evidence.PREDICTED) for name, value in areas.items()},
        method=f"{yosys.version()}; {how}; SRAM from the table {AREA_TABLE}",
    )
