"""The processor: what it is, and a wall clock."""

import ctypes
import itertools
import mmap
import re
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cotensor_tools.runtime.arrays import HOST, NUMPY, Array, numpy_type
from cotensor_tools.runtime.host import HostBackend, available_memory, processor, system_text, usable_cores
from cotensor_tools.timing.rig import MAX_SETS, Calls, Restore, Rig, Setting
from cotensor_tools.timing.surroundings import default_threads, fenced, same_arithmetic
from cotensor_world.device import Cpu
from cotensor_world.dtypes import DType

_MAX_ROTATION, _MARGIN, _LONG_ROUND = 192 << 20, 4096, 0.05
FOREIGN_BYTES, _THREAD_BYTES = 1 << 30, 16 << 20
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3


def keep_freed_memory() -> None:
    """Has glibc reuse freed arrays of up to 32 MiB. Otherwise each new one is faulted in again, page by page."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_TRIM_THRESHOLD, 256 << 20)
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TOP_PAD, 16 << 20)


def mapped(descriptor: int, size: int) -> Array:
    """A file's bytes. All will be touched, and it is quicker to fault them in at once."""
    return np.frombuffer(mmap.mmap(descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE), np.int8)


@cache
def describe_cpu() -> Cpu:
    name, features = processor()
    sizes = (system_text(path).strip() for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"))
    caches = sorted(int(size[:-1]) << (10 if size[-1] == "K" else 20) for size in sizes if size) or [32 << 20]
    return Cpu(
        name=name,
        cores=usable_cores(),
        simd_bytes=64 if "avx512f" in features else 32 if "avx" in features else 16,
        features=" ".join(sorted(features)),
        core_cache_bytes=caches[-2] if len(caches) > 3 else 1 << 20,
        cache_bytes=caches[-1],
    )


class CpuRig(Rig):
    backend = HostBackend()
    method = "wall clock over rounds of calls"

    def __init__(self) -> None:
        keep_freed_memory()  # for a baseline, which allocates as it goes

    def describe(self) -> Cpu:
        return describe_cpu()

    def rotation_bytes(self) -> int:
        return min(4 * describe_cpu().cache_bytes, _MAX_ROTATION)

    def free_bytes(self) -> int:
        return available_memory()

    def allocate(self, size: int) -> Array:
        # With a margin, so that a kernel which writes just outside does not damage the heap.
        memory = NUMPY.empty((size + 2 * _MARGIN,), DType.I8, HOST)
        memory[:: mmap.PAGESIZE] = 0  # or a timed call would pay for the page faults
        return memory[_MARGIN:-_MARGIN]

    @contextmanager
    def attach(self, handle: str, size: int) -> Iterator[Array]:
        with open(handle, "r+b") as file:
            yield mapped(file.fileno(), size)

    def carve(self, memory: Array, offset: int, shape: tuple[int, ...], dtype: DType) -> Array:
        return np.ndarray(shape, numpy_type(dtype), memory, offset)

    def repeat(self, memory: Array, pattern: Array) -> None:
        for start in range(0, memory.size, pattern.size):
            memory[start : start + pattern.size] = pattern[: memory.size - start]

    @cached_property
    def _evictor(self) -> Array:
        return self.allocate(self.rotation_bytes() // 2)

    def sampler(self, calls: Calls, restore: Restore = None) -> Callable[[], float]:
        turns = itertools.cycle(calls)

        def sample() -> float:
            if restore:
                restore()
            if restore or len(calls) == MAX_SETS:  # what was restored, or the sets alone, may fit the cache
                self._evictor[::64] += 1
            # The results are kept, so that calls which allocate their outputs do not share one warm buffer.
            results, start = [], time.perf_counter()
            for call in itertools.islice(turns, len(calls)):
                results.append(call())
                if time.perf_counter() - start > _LONG_ROUND:
                    break  # the next round goes on from here, so its inputs are as cold
            return (time.perf_counter() - start) / len(results)

        sample()
        return sample

    def cold_round(self, calls: Calls) -> Callable[[], float]:
        def sample() -> float:
            self._evictor[::64] += 1
            start = time.perf_counter()
            for call in calls:
                call()
            return (time.perf_counter() - start) / len(calls)

        return sample

    @contextmanager
    def confined(self) -> Iterator[None]:
        used = re.search(r"VmData:\s*(\d+)", system_text(Path("/proc/self/status")))
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        most = (int(used[1]) << 10 if used else available_memory()) + FOREIGN_BYTES + _THREAD_BYTES * usable_cores()
        resource.setrlimit(resource.RLIMIT_DATA, (most if soft < 0 else min(most, soft), hard))
        try:
            with same_arithmetic():
                yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))

    @contextmanager
    def staged(self, arrays: Sequence[Any], setting: Setting) -> Iterator[Sequence[Any]]:
        if setting not in (Setting.FENCED_AFTER, Setting.FENCED_BEFORE):
            yield arrays
            return
        after = setting is Setting.FENCED_AFTER
        with default_threads(usable_cores() + 3 if after else 1), fenced(arrays, after=after) as copies:
            yield copies

    def finish(self) -> None:
        """Calls on the host return when they are done."""
