"""The Verilog of one architecture, as a single text that needs nothing else."""

import re
from collections.abc import Mapping
from pathlib import Path

from cotensor_world.accelerator.architecture import Architecture

TOP, SRAM = "cotensor_accelerator", "cotensor_sram"
_FOLDER = Path(__file__).parent / "rtl"


def modules() -> dict[str, str]:
    """By name, the top first."""
    return {path.stem: path.read_text() for path in sorted(_FOLDER.glob("*.v"))}


def modules_of(hardware: Architecture, given: Mapping[str, str] | None = None) -> dict[str, str]:
    """Without the other dataflow's, so that no claim rests on those. `given` stands in for `modules()`."""
    unused = "cotensor_ws_" if hardware.output_stationary else "cotensor_os_"
    return {name: text for name, text in (modules() if given is None else given).items() if not name.startswith(unused)}


def print_verilog(hardware: Architecture, given: Mapping[str, str] | None = None) -> str:
    texts = modules_of(hardware, given)
    for name, value in hardware.parameters.items():
        # Yosys also elaborates each module at its defaults, which must not name the array that is left out.
        for module in texts if name == "OUTPUT_STATIONARY" else [TOP]:
            texts[module] = re.sub(rf"(parameter {name} = )\d+", rf"\g<1>{value}", texts[module])
    return "\n".join(texts.values())
