"""The GPU: what it is, and CUDA events around replays of a graph."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

from cotensor_tools.runtime.arrays import Array, cupy_type
from cotensor_tools.runtime.gpu import GpuBackend, import_cupy
from cotensor_tools.timing.energy import watts_while
from cotensor_tools.timing.rig import Calls, Restore, Rig
from cotensor_world.device import Gpu
from cotensor_world.dtypes import DType
from cotensor_world.errors import UnavailableError

_IDLE_SECONDS, _WARM_SECONDS, _ENERGY_SECONDS = 1.0, 0.1, 1.3
_BURST_SECONDS, _REST = 1e-3, 2
"""Matrix units can draw more than the power limit, and the clock then sags by as much as the last few rounds deserve.
So a longer round than a burst is followed by a rest, and a time does not depend on what was timed before it."""


def free_gpu_bytes() -> int:
    cupy = import_cupy()
    return int(cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes())


class GpuRig(Rig):
    backend = GpuBackend()
    method = "CUDA events around graph replays, L2 flushed before each"

    def __init__(self) -> None:
        self._cupy = import_cupy()
        try:
            self._device = self._cupy.cuda.Device()
            self._stream = self._cupy.cuda.Stream()
        except RuntimeError as error:
            raise UnavailableError(f"CUDA found no usable GPU ({error})", "Check the driver with nvidia-smi") from None
        self._stream.use()
        self._last_busy = -_IDLE_SECONDS

    def describe(self) -> Gpu:
        known = self._device.attributes
        return Gpu(
            name=self._cupy.cuda.runtime.getDeviceProperties(self._device.id)["name"].decode(),
            capability=int(self._device.compute_capability),
            multiprocessors=known["MultiProcessorCount"],
            threads_per_multiprocessor=known["MaxThreadsPerMultiProcessor"],
            shared_per_block=known["MaxSharedMemoryPerBlockOptin"],
            shared_per_multiprocessor=known["MaxSharedMemoryPerMultiprocessor"],
            cache_bytes=known["L2CacheSize"],
            clock_hz=known["ClockRate"] * 1e3,
            peak_bandwidth=2 * known["MemoryClockRate"] * 1e3 * known["GlobalMemoryBusWidth"] / 8,
        )

    @cached_property
    def _evictor(self) -> Array:
        return self._cupy.empty(2 * self._device.attributes["L2CacheSize"], "int8")

    def rotation_bytes(self) -> int:
        # Long enough, too, for the start of a replay to be a small part of it.
        return int(min(24 * self._evictor.size, self._device.mem_info[1] // 8))

    def free_bytes(self) -> int:
        return free_gpu_bytes()

    def allocate(self, size: int) -> Array:
        return self._cupy.empty(size, "int8")

    @contextmanager
    def attach(self, handle: str, size: int) -> Iterator[Array]:
        cuda = self._cupy.cuda
        pointer = cuda.runtime.ipcOpenMemHandle(bytes.fromhex(handle))
        try:
            yield self._cupy.ndarray(
                size, "int8", cuda.MemoryPointer(cuda.UnownedMemory(pointer, size, None, self._device.id), 0)
            )
        finally:
            cuda.runtime.ipcCloseMemHandle(pointer)

    def carve(self, memory: Array, offset: int, shape: tuple[int, ...], dtype: DType) -> Array:
        return self._cupy.ndarray(shape, cupy_type(dtype), memory.data + offset)

    def repeat(self, memory: Array, pattern: Array) -> None:
        filled = min(pattern.size, memory.size)
        memory.data.copy_from_host(pattern.ctypes.data, filled)
        while filled < memory.size:
            (memory.data + filled).copy_from_device_async(memory.data, min(filled, memory.size - filled))
            filled *= 2

    def shared_with_torch(self) -> AbstractContextManager[object]:
        cuda = sys.modules["torch"].cuda
        return cuda.stream(cuda.ExternalStream(self._stream.ptr))  # type: ignore[no-any-return]

    def _graph(self, calls: Calls) -> tuple[Any, list[object]]:
        """The results are kept, so that calls which allocate their outputs do not share one warm buffer."""
        results = [call() for call in calls]
        self.finish()
        results.clear()
        self._stream.begin_capture()
        try:
            results += [call() for call in calls]
        finally:
            graph = self._stream.end_capture()
        return graph, results

    def cold_round(self, calls: Calls) -> Callable[[], float]:
        cuda, stream = self._cupy.cuda, self._stream
        captured = self._graph(calls)
        start, stop = cuda.Event(), cuda.Event()

        def replay() -> float:
            self._evictor.data.memset_async(0, self._evictor.size, stream)
            start.record(stream)
            captured[0].launch(stream)
            stop.record(stream)
            stop.synchronize()
            self._last_busy = time.monotonic()
            seconds = float(cuda.get_elapsed_time(start, stop)) / 1e3
            time.sleep(min(max(_REST * (seconds - _BURST_SECONDS), 0), _IDLE_SECONDS / 4))
            return seconds / len(calls)

        return replay

    def sampler(self, calls: Calls, restore: Restore = None) -> Callable[[], float]:
        replay = self.cold_round(calls)

        def sample() -> float:
            if (now := time.monotonic()) > self._last_busy + _IDLE_SECONDS:  # an idle GPU drops its clocks
                while time.monotonic() < now + _WARM_SECONDS:
                    replay()
            if restore:
                restore()
            return replay()

        sample()
        return sample

    def watts(self, calls: Calls, restore: Restore = None) -> tuple[list[float], float]:
        graph, _results = self._graph(calls)

        def run() -> float:
            if restore:  # only once, or its own energy would count
                restore()
            begun, rounds = time.perf_counter(), 0
            while time.perf_counter() < begun + _ENERGY_SECONDS:
                for _ in range(8):
                    graph.launch(self._stream)
                self._stream.synchronize()
                rounds += 8
            return (time.perf_counter() - begun) / rounds / len(calls)

        return watts_while(self._device.pci_bus_id, run)

    def finish(self) -> None:
        self._device.synchronize()
