"""Loads and launches cubins, through CuPy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from cotensor_tools.runtime.arrays import CUPY, HOST, Array, Library
from cotensor_tools.runtime.backend import Argument, Entry, Pointer
from cotensor_world.errors import UnavailableError
from cotensor_world.program import Executable, Launch

_MAX_DYNAMIC_SHARED_SIZE = 8  # a CUfunction_attribute
_TYPES: dict[type, Any] = {float: np.float32, int: np.int64}


@cache
def import_cupy() -> Any:
    try:
        import cupy
    except ImportError:
        raise UnavailableError("CuPy is not installed", "Install Cotensor with its cuda extra") from None
    return cupy


class _Stream:
    """Another library's stream, in the form that CuPy's launcher reads."""

    def __init__(self, pointer: int) -> None:
        self.ptr = pointer


def _launch(function: Any, launch: Launch, blocks: int, arguments: Sequence[Argument], stream: int) -> None:
    values = tuple(np.uint64(a.address) if isinstance(a, Pointer) else _TYPES[type(a)](a) for a in arguments)
    function((blocks,), (launch.threads,), values, shared_mem=launch.shared_bytes, stream=_Stream(stream))


class GpuBackend:
    library: Library = CUPY

    @contextmanager
    def entered(self, device: int) -> Iterator[int]:
        with import_cupy().cuda.Device(None if device == HOST else device) as current:
            yield current.id

    def load(self, executable: Executable) -> list[Entry]:
        cuda = import_cupy().cuda
        module = cuda.Module()
        module.load(executable.binary)
        entries: list[Entry] = []
        for launch in executable.program.launches:
            function = module.get_function(launch.entry)
            cuda.driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED_SIZE, launch.shared_bytes)
            entries.append(partial(_launch, function, launch))
        return entries

    def upload(self, array: Array) -> Array:
        copy = import_cupy().empty(array.shape, array.dtype)
        copy.data.copy_from_host(array.ctypes.data, array.nbytes)
        return copy

    def download(self, array: Array) -> Array:
        return array.get()
