"""Loads and calls shared libraries."""

import ctypes
import os
import platform
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

from cotensor_tools.runtime.arrays import HOST, NUMPY, Array, Library
from cotensor_tools.runtime.backend import Launcher, Loaded, Word
from cotensor_tools.runtime.capabilities import Capabilities
from cotensor_world.errors import GuardError
from cotensor_world.program import Executable
from cotensor_world.region import Signature
from cotensor_world.sizes import Shape
from cotensor_world.values import digest

# The flags of an x86 processor that a compiler may act on. The others tell of its firmware, or of a hypervisor.
_X86_EXTENSION = re.compile(r"s?sse|pni|avx|amx|apx|fma|f16c|bmi|popcnt|abm|movbe|adx|gfni|v?aes|v?pclmul|sha|xop|tbm")


def system_text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores, quota = len(os.sched_getaffinity(0)), system_text(Path("/sys/fs/cgroup/cpu.max")).split()
    return min(cores, max(int(quota[0]) // int(quota[1]), 1)) if quota and quota[0].isdigit() else cores


def available_memory() -> int:
    """Within the container's limit, if there is one."""
    found = re.search(r"MemAvailable:\s*(\d+)", system_text(Path("/proc/meminfo")))
    limit = system_text(Path("/sys/fs/cgroup/memory.max")).strip()
    return min(int(found[1]) << 10 if found else sys.maxsize, int(limit) if limit.isdigit() else sys.maxsize)


@cache
def processor() -> tuple[str, frozenset[str]]:
    """Its name, and its architecture with the extensions of that."""
    info, machine = system_text(Path("/proc/cpuinfo")), platform.machine()
    name, flags = (re.search(rf"(?m)^(?:{key})\s*: (.*)", info) for key in ("model name", "flags|Features"))
    listed = flags[1].split() if flags else []
    extensions = filter(_X86_EXTENSION.match, listed) if machine == "x86_64" else listed
    return name[1] if name else machine, frozenset([machine, *extensions])


def _bound(functions: Sequence[Any], signature: Signature, shape: Shape) -> Launcher:
    sizes = [shape[name] for name in signature.dims]

    def launch(words: Sequence[Word], stream: int) -> None:
        for function in functions:
            function(*words, *sizes)

    return launch


class HostBackend:
    library: Library = NUMPY

    def serving(self, place: int) -> int:
        if place != HOST:
            raise GuardError(
                "the arrays are on a GPU, and this kernel is for the cpu", "Move them, or optimise for cuda"
            )
        return HOST

    def entered(self, device: int) -> AbstractContextManager[object]:
        return nullcontext()

    def locator(self) -> None:
        return None

    def capabilities(self, device: int) -> Capabilities:
        name, instructions = processor()
        return Capabilities(instructions, usable_cores(), digest(" ".join([name, *sorted(instructions)]))[:16])

    def free_bytes(self, device: int) -> int | None:
        return available_memory()

    def load(self, executable: Executable) -> Loaded:
        # The loader takes a path that it has seen for the same library, so the path names the content.
        with tempfile.NamedTemporaryFile(prefix=f"cotensor-{executable.digest[:16]}-", suffix=".so") as file:
            file.write(executable.binary)
            file.flush()
            library = ctypes.CDLL(file.name)
        signature = executable.program.signature
        kinds: dict[str, Any] = {"P": ctypes.c_void_p, "f": ctypes.c_float, "q": ctypes.c_longlong}
        functions = [library[launch.entry] for launch in executable.program.launches]
        for function in functions:
            function.argtypes, function.restype = [kinds[kind] for kind in executable.program.parameters], None
        return partial(_bound, functions, signature)

    def wait(self, stream: int) -> None:
        """A call has ended when it returns."""

    def capturing(self, stream: int) -> bool:
        return False

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> Array:
        return array
