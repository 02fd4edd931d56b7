"""Yosys, from its own wheel. An error in it ends its process, so it always runs in a child."""

import importlib.metadata
import importlib.util
import sys
from pathlib import Path

from cotensor_tools.hardware.workbench import BUILD_SECONDS, Workbench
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


def run_abc(workbench: Workbench, folder: Path, script: str, timeout: float = BUILD_SECONDS) -> str:
    """ABC ends with status 0 even if a command fails, so the caller must look for the answer that it expects."""
    return workbench.run("ABC", [package_folder() / "yosys-abc", "-s", "-q", script], folder, timeout)
