import os
import shlex
import subprocess
from functools import cache
from pathlib import Path

import pytest

from cotensor_tools.hardware.simulators import compiler_version, verilator_version
from cotensor_world.errors import UnavailableError
from support import builds


@cache
def _compiler():
    try:
        version = verilator_version()
        if "clang" in compiler_version():
            return None
    except UnavailableError:
        return None
    root = subprocess.check_output(["verilator", "--getenv", "VERILATOR_ROOT"], text=True).strip()
    options = ["-std=c++17", "-w", f"-I{root}/include", f"-I{root}/include/vltstd"]
    headers = [
        builds.precompiled('#include "verilated.h"\n', options + own, version) for own in (["-O0"], ["-O1", "-pthread"])
    ]
    return shlex.join(map(str, ["sh", Path(builds.__file__).with_name("cxx.sh"), *headers]))


@pytest.fixture
def precompiled_verilator(monkeypatch):
    """Parsing Verilator's header is over a third of a small simulator's build."""
    if not os.environ.get("CXX") and (command := _compiler()):
        monkeypatch.setenv("CXX", command)
