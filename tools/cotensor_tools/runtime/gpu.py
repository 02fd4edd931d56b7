"""Loads and launches cubins, through CuPy."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from cotensor_tools.runtime.arrays import CUPY, HOST, Array, Library
from cotensor_tools.runtime.backend import Argument, Entry, Planes, Pointer
from cotensor_world.errors import UnavailableError
from cotensor_world.program import Executable, Launch

_MAX_DYNAMIC_SHARED_SIZE = 8  # a CUfunction_attribute
_MAP_BYTES, _MAP_ALIGNMENT = 128, 64
# From the driver's enumerations for tensor maps: types by their bytes, and swizzles by the bytes in a line.
_MAP_TYPES, _MAP_TF32 = {1: 0, 2: 1, 4: 2, 8: 4}, 11
_SWIZZLES, _FETCH_256_BYTES = {16: 0, 32: 1, 64: 2, 128: 3}, 3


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


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@lru_cache(maxsize=4096)
def _tensor_map(planes: Planes) -> Array:
    """As an array of one element, which CuPy passes by value."""
    room = np.zeros(_MAP_BYTES + _MAP_ALIGNMENT, np.uint8)
    encoded = room[-room.ctypes.data % _MAP_ALIGNMENT :][:_MAP_BYTES]
    status = _driver().cuTensorMapEncodeTiled(
        ctypes.c_void_p(encoded.ctypes.data),
        _MAP_TF32 if planes.rounds_to_tf32 else _MAP_TYPES[planes.element_bytes],
        3,
        ctypes.c_void_p(planes.address),
        (ctypes.c_uint64 * 3)(*planes.extents),
        (ctypes.c_uint64 * 2)(*planes.strides),
        (ctypes.c_uint32 * 3)(*planes.box, 1),
        (ctypes.c_uint32 * 3)(1, 1, 1),
        0,
        _SWIZZLES[planes.box[0] * planes.element_bytes],
        _FETCH_256_BYTES,
        0,
    )
    if status:
        raise RuntimeError(f"the driver refused a tensor map with status {status}: {planes}")
    return encoded.view(f"V{_MAP_BYTES}")


_PASSED: dict[type, Callable[[Any], object]] = {
    float: np.float32,
    int: np.int64,
    Pointer: lambda pointer: np.uint64(pointer.address),
    Planes: _tensor_map,
}


def _launch(function: Any, launch: Launch, grid: tuple[int, ...], arguments: Sequence[Argument], stream: int) -> None:
    values = tuple(_PASSED[type(argument)](argument) for argument in arguments)
    function(grid, launch.block or (launch.threads,), values, shared_mem=launch.shared_bytes, stream=_Stream(stream))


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
