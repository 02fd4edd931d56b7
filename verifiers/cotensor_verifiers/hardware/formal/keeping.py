"""Keeps each finding in the verifier's cache, under everything that it was found from."""

import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from cotensor_tools.compilers import CompileError
from cotensor_tools.hardware import yosys
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.runner.client import RunError
from cotensor_tools.worker import code_version
from cotensor_verifiers.findings import Finding
from cotensor_world.errors import UnavailableError
from cotensor_world.records import Result


@cache
def version() -> str:
    """Of the specifications, and of the code that proves them."""
    return code_version([Path(__file__).parent])


def kept(workbench: Workbench, ingredients: Sequence[str], find: Callable[[Path], Finding]) -> Finding:
    """`find` gets an empty folder. If a tool is missing, refuses or gives up, nothing is kept."""

    def make(folder: Path) -> Path:
        found, made = find(folder), folder / "finding.json"
        made.write_text(json.dumps([found.result, found.detail, found.trusted, found.cycles]))
        return made

    try:
        made = workbench.made([yosys.version(), version(), *ingredients], make)
    except (CompileError, RunError, UnavailableError) as error:
        return Finding(Result.INCONCLUSIVE, str(error))
    result, detail, trusted, cycles = json.loads(made.read_text())
    return Finding(Result(result), detail, tuple(trusted), cycles=cycles)
