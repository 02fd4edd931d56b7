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


def print_verilog(hardware: Architecture, given: Mapping[str, str] | None = None) -> str:
    """`given` stands in for `modules()`."""
    texts = dict(modules() if given is None else given)
    for name, value in hardware.parameters.items():
        texts[TOP] = re.sub(rf"(parameter {name} = )\d+", rf"\g<1>{value}", texts[TOP])
    return "\n".join(texts.values())
