"""What the tests compile once, and share between workers and runs."""

import os
import shlex
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from cotensor_tools.hardware.simulators import compiler_version, verilator_version
from cotensor_tools.hardware.workbench import Workbench
from cotensor_world.errors import UnavailableError

BUILDS = Path(tempfile.gettempdir(), f"cotensor-test-builds-{os.getuid()}")
"""Builds are named by their content, so every test may share them."""


def compiled(source, options, *ingredients):
    """`ingredients` stand for whatever `source` includes."""

    def make(folder):
        (folder / "source").write_text(source)
        subprocess.run(["c++", *options, "source", "-o", "made"], cwd=folder, check=True)
        return folder / "made"

    return Workbench(BUILDS).made([compiler_version(), source, *options, *ingredients], make)


def precompiled(header, options, *ingredients):
    """A file for -include. The compiler reads its text instead, if it is given options that do not agree."""
    made = compiled(header, [*options, "-x", "c++-header"], *ingredients)
    text = Workbench(BUILDS).made([made.name], lambda folder: _written(folder / "header", header))
    with suppress(FileExistsError):
        text.with_suffix(".gch").symlink_to(made)
    return text


def _written(path, text):
    path.write_text(text)
    return path


@cache
def verilator_compiler():
    """A CXX that has Verilator's header precompiled, if there can be one."""
    try:
        version = verilator_version()
        if "clang" in compiler_version():
            return None
    except UnavailableError:
        return None
    root = subprocess.check_output(["verilator", "--getenv", "VERILATOR_ROOT"], text=True).strip()
    options = ["-std=c++17", "-w", f"-I{root}/include", f"-I{root}/include/vltstd"]
    headers = [
        precompiled('#include "verilated.h"\n', options + own, version) for own in (["-O0"], ["-O1", "-pthread"])
    ]
    return shlex.join(map(str, ["sh", Path(__file__).with_name("cxx.sh"), *headers]))


def share_builds(home):
    BUILDS.mkdir(exist_ok=True)
    (home / "verifier").mkdir(parents=True)
    for link in (home / "builds", home / "verifier" / "builds"):
        link.symlink_to(BUILDS)
