"""Synthesises the logic module by module, and adds the SRAMs' area from a table."""

import json
import re
from pathlib import Path

from cotensor_tools.compilers import CompileError
from cotensor_tools.hardware import yosys
from cotensor_tools.hardware.verilog import SRAM, TOP
from cotensor_tools.hardware.workbench import Workbench
from cotensor_world.accelerator.architecture import Architecture
from cotensor_world.accelerator.physical import AREA_TABLE, sram_area, transistor_area
from cotensor_world.device import Library, Technology
from cotensor_world.quantities import Evidence, Quantity
from cotensor_world.records import Synthesised
from cotensor_world.values import digest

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
_FOR_AREA = "-script +strash;dc2;amap"
# Transistors are counted only in plain flip-flops, so the others are first rewritten as those.
_COUNTED = f"""
dfflegalize -cell $_DFF_P_ x
abc -g cmos {_FOR_AREA}
opt_clean
tee -q -o statistics.json stat -json -tech cmos -top {TOP}
"""
_MAPPED = f"""
dfflibmap -liberty cells.lib
abc -liberty cells.lib {_FOR_AREA}
opt_clean
select -assert-none t:$_*
tee -q -o statistics.json stat -json -liberty cells.lib -top {TOP}
"""


def _cells(workbench: Workbench, library: Library) -> bytes:
    content = workbench.attachment(library.digest)
    return re.sub(rb"\r+\n?", b"\n", content.removeprefix(b"\xef\xbb\xbf"))


def synthesise(workbench: Workbench, verilog: str, hardware: Architecture, technology: Technology) -> Synthesised:
    """Raises `CompileError` if Yosys refuses the design or the library."""
    library = technology.liberty
    script = _TO_GATES + (_MAPPED if library else _COUNTED)

    def make(folder: Path) -> Path:
        (folder / "design.v").write_text(verilog)
        if library:
            (folder / "cells.lib").write_bytes(_cells(workbench, library))
        yosys.run_yosys(workbench, folder, script)
        return folder / "statistics.json"

    made = workbench.made([yosys.version(), script, verilog, library.digest if library else ""], make)
    design = json.loads(made.read_text())["design"]
    if library:
        logic, how = design.get("area", 0) * 1e-6, f"logic mapped to {library.name}"
        if logic <= 0:
            raise CompileError(f"the cells of {library.name} have no area")
    else:
        transistors = int(design["estimated_num_transistors"].rstrip("+"))
        logic = transistor_area(transistors, technology)
        how = f"logic is an estimate, from {transistors:,} transistors scaled to {technology.node_nm:g} nm"
    sram = sram_area(hardware.memories, technology)
    areas = {"area": logic + sram, "logic_area": logic, "sram_area": sram}
    return Synthesised(
        source=digest(verilog),
        metrics={name: Quantity(value=value, unit="mm²", evidence=Evidence.PREDICTED) for name, value in areas.items()},
        method=f"{yosys.version()}; {how}; SRAM from the table {AREA_TABLE}",
    )
