"""Yosys, from its own wheel. An error in it ends its process, so it always runs in a child."""

import importlib.metadata
import importlib.util
import sys
from pathlib import Path

from cotensor_tools.hardware.workbench import Workbench
from cotensor_world.errors import UnavailableError

_PROGRAM = "from pyosys import libyosys; libyosys.run_pass('script script.ys', libyosys.Design())"


def package_folder() -> Path:
    if not (found := importlib.util.find_spec("pyosys")) or not found.origin:
        raise UnavailableError("Yosys is not installed", "Install pyosys")
    return Path(found.origin).parent


def version() -> str:
    package_folder()
    return f"Yosys {importlib.metadata.version('pyosys')}"


def run_yosys(workbench: Workbench, folder: Path, script: str) -> str:
    (folder / "script.ys").write_text(script)
    return workbench.run("Yosys", [sys.executable, "-P", "-c", _PROGRAM], folder)
