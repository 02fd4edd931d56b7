"""Loads and calls shared libraries."""

import ctypes
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from cotensor_tools.runtime.arrays import HOST, NUMPY, Array, Library
from cotensor_tools.runtime.backend import Argument, Entry, Pointer
from cotensor_world.errors import GuardError
from cotensor_world.program import Executable
from cotensor_world.values import digest

_TYPES: dict[type, Any] = {float: ctypes.c_float, int: ctypes.c_longlong}


def _call(function: Any, grid: tuple[int, ...], arguments: Sequence[Argument], stream: int) -> None:
    function(*(ctypes.c_void_p(a.address) if isinstance(a, Pointer) else _TYPES[type(a)](a) for a in arguments))


class HostBackend:
    library: Library = NUMPY

    def entered(self, device: int) -> AbstractContextManager[int]:
        if device != HOST:
            raise GuardError(
                "the arrays are on a GPU, and this kernel is for the cpu", "Move them, or optimise for cuda"
            )
        return nullcontext(HOST)

    def load(self, executable: Executable) -> list[Entry]:
        # The loader takes a path that it has seen for the same library, so the path names the content.
        with tempfile.NamedTemporaryFile(prefix=f"cotensor-{digest(executable.binary)[:16]}-", suffix=".so") as file:
            file.write(executable.binary)
            file.flush()
            library = ctypes.CDLL(file.name)
        return [partial(_call, library[launch.entry]) for launch in executable.program.launches]

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> Array:
        return array
