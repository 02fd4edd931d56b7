"""What a C kernel must not count on or change: the memory beside its tensors, its threads, and the arithmetic."""

import ctypes
import mmap
import os
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from cotensor_tools.runtime.arrays import Array
from cotensor_world.program import ALIGNMENT

_OPENMP = ("libgomp.so.1", "libomp.so", "libomp.so.5", "libiomp5.so")
_NO_ACCESS, _GARBAGE = 0, 0xFF


def _between_fences(array: Array, after: bool) -> Array:
    """A copy that touches one fence, as nearly as its alignment allows."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    memory[page:-page] = _GARBAGE
    for start in (0, page + room):
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), _NO_ACCESS):
            raise MemoryError("a page could not be protected")
    copy = np.ndarray(array.shape, array.dtype, memory, page + (room - array.nbytes) // ALIGNMENT * ALIGNMENT * after)
    copy[...] = array
    return copy


@contextmanager
def fenced(arguments: Sequence[Any], *, after: bool) -> Iterator[list[Any]]:
    """Moves each array against a page that cannot be touched, so that even a read whose value is unused faults.

    Arrays that are the same memory stay so.
    """
    moved: dict[tuple[object, ...], Array] = {}

    def copy_of(array: Array) -> Array:
        if (place := (array.ctypes.data, array.shape, array.dtype)) not in moved:
            moved[place] = _between_fences(array, after)
        return moved[place]

    copies = [copy_of(given) if isinstance(given, np.ndarray) else given for given in arguments]
    yield copies
    for given, copy in zip(arguments, copies, strict=True):
        if copy is not given:
            given[...] = copy


@contextmanager
def default_threads(count: int) -> Iterator[None]:
    """For parallel regions that name no number, in any OpenMP library that is loaded."""
    with ExitStack() as restoring:
        for name in _OPENMP:
            with suppress(OSError):
                library = ctypes.CDLL(name, os.RTLD_NOLOAD)
                restoring.callback(library.omp_set_num_threads, library.omp_get_max_threads())
                library.omp_set_num_threads(count)
        yield


def _roundings() -> bytes:
    """They change with the direction of rounding, and if subnormal numbers are flushed."""
    least, near = sys.float_info.min, 0.75 * sys.float_info.epsilon
    return struct.pack("4d", least / 2, least / 2 * 2, 1 + near, -1 - near)


@contextmanager
def same_arithmetic() -> Iterator[None]:
    before = _roundings()
    yield
    if _roundings() != before:
        raise FloatingPointError("it left the processor's rounding or flush-to-zero mode changed. Restore it")
