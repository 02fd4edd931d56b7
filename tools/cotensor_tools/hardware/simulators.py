"""Builds Verilog and the testbench into a program: with Verilator if it is installed, else with Yosys's CXXRTL."""

import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cotensor_tools.compilers import find_compiler
from cotensor_tools.hardware import yosys
from cotensor_tools.hardware.verilog import TOP
from cotensor_tools.hardware.workbench import Workbench
from cotensor_world.errors import InputError, UnavailableError, excerpt, suggest

_TESTBENCH = Path(__file__).parent / "testbench"
_FLAGS = ("-std=c++17", "-w", "-pipe")
# CXXRTL makes the whole design one function, on which these take GCC a quarter of its time and gain little.
_SLOW_PASSES = (
    "-fno-tree-dominator-opts -fno-tree-dse -fno-tree-pta -fno-dse -fno-thread-jumps -fno-tree-sink "
    "-fno-move-loop-invariants -fno-guess-branch-probability"
)


def _printed(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout.partition("\n")[0]


def _compiler() -> list[str]:
    return find_compiler("C++", "CXX", ("c++", "g++", "clang++"), "g++ or clang")


@cache
def compiler_version() -> str:
    return _printed(*_compiler(), "--version")


@cache
def verilator_version() -> str:
    found = _printed("verilator", "--version").split()[:2] if shutil.which("verilator") else []
    if len(found) < 2 or not found[1].startswith(tuple("56789")):
        raise UnavailableError("Verilator 5 is not installed", "Install verilator")
    return " ".join(found)


def _with_verilator(workbench: Workbench, folder: Path, compiler: list[str]) -> None:
    include = Path(_printed("verilator", "--getenv", "VERILATOR_ROOT"), "include")
    compiler = [*compiler, f"-I{include}", f"-I{include / 'vltstd'}"]

    def runtime(place: Path) -> Path:
        (place / "runtime.cpp").write_text('#include "verilated.cpp"\n#include "verilated_threads.cpp"\n')
        workbench.run("the C++ compiler", [*(f for f in compiler if "BUS" not in f), "-O1", "-c", "runtime.cpp"], place)
        return place / "runtime.o"

    shutil.copy(workbench.made([verilator_version(), compiler_version()], runtime), folder / "runtime.o")
    options = "--cc --prefix Vtop --Mdir . -O3 -Wno-fatal -Wno-lint --x-assign fast --x-initial unique --output-split 0"
    workbench.run("Verilator", ["verilator", *options.split(), "--top-module", TOP, "design.v"], folder)
    parts = sorted(path.name for path in folder.glob("Vtop*.cpp"))
    slow = [name for name in parts if name.endswith(("Slow.cpp", "Syms.cpp"))]
    for name, files in (("slow", slow), ("fast", [*(name for name in parts if name not in slow), "verilator.cpp"])):
        (folder / f"{name}.cpp").write_text("".join(f'#include "{file}"\n' for file in files))
    workbench.run("the C++ compiler", [*compiler, "-O0", "-c", "slow.cpp"], folder)
    link = ["fast.cpp", "slow.o", "runtime.o", "-pthread", "-s", "-o", "simulator"]
    workbench.run("the C++ compiler", [*compiler, "-O1", *link], folder)


def _with_cxxrtl(workbench: Workbench, folder: Path, compiler: list[str]) -> None:
    # Without splitnets, a vector whose bits feed each other looks like a loop, and each cycle is evaluated many times.
    script = f"read_verilog design.v; hierarchy -check -top {TOP}; proc; flatten; opt -fast; splitnets -driver"
    yosys.run_yosys(workbench, folder, f"{script}; opt_clean -purge; write_cxxrtl -g0 design.cpp")
    include = yosys.package_folder() / "share/include/backends/cxxrtl/runtime"
    speed = ["-O1", "-fno-exceptions", *(() if "clang" in compiler_version() else _SLOW_PASSES.split())]
    options = [*speed, f"-I{include}", "-DNDEBUG", "-DCXXRTL_NDEBUG", "cxxrtl.cpp", "-s", "-o", "simulator"]
    workbench.run("the C++ compiler", [*compiler, *options], folder)


@dataclass(frozen=True)
class Simulator:
    version: Callable[[], str]
    compile: Callable[[Workbench, Path, list[str]], None]

    def build(self, workbench: Workbench, verilog: str, bus_bytes: int) -> Path:
        sources = {path.name: path.read_text() for path in sorted(_TESTBENCH.iterdir())} | {"design.v": verilog}

        def make(folder: Path) -> Path:
            for name, text in sources.items():
                (folder / name).write_text(text)
            self.compile(workbench, folder, [*_compiler(), *_FLAGS, f"-DBUS_BYTES={bus_bytes}"])
            return folder / "simulator"

        return workbench.made([self.version(), compiler_version(), Path(__file__).read_text(), *sources.values()], make)


SIMULATORS = {
    "verilator": Simulator(verilator_version, _with_verilator),
    "cxxrtl": Simulator(lambda: f"{yosys.version()} CXXRTL", _with_cxxrtl),
}


def default_simulator() -> Simulator:
    if name := os.environ.get("COTENSOR_SIMULATOR", "").strip().lower():
        if name not in SIMULATORS:
            raise InputError(f"COTENSOR_SIMULATOR is {excerpt(name)}", suggest(name, SIMULATORS))
        return SIMULATORS[name]
    try:
        verilator_version()
    except UnavailableError:
        return SIMULATORS["cxxrtl"]
    return SIMULATORS["verilator"]
