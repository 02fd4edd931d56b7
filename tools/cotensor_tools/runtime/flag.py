"""The word at the start of scratch in which a kernel reports an index that is out of range."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

from cotensor_tools.runtime.arrays import HOST
from cotensor_tools.runtime.gpu import import_cupy, pinned
from cotensor_world.errors import GuardError
from cotensor_world.program import FLAG_BYTES
from cotensor_world.region import Take
from cotensor_world.sizes import Shape


class Flag(NamedTuple):
    address: int
    device: int
    takes: tuple[Take, ...]
    shape: Shape

    def clear(self, stream: int) -> None:
        """On a GPU this is queued, so that a graph can capture it."""
        if self.device == HOST:
            ctypes.memset(self.address, 0, FLAG_BYTES)
        else:
            import_cupy().cuda.runtime.memsetAsync(self.address, 0, FLAG_BYTES, stream)

    def _copy(self, to: int, stream: int) -> None:
        runtime = import_cupy().cuda.runtime
        runtime.memcpyAsync(to, self.address, FLAG_BYTES, runtime.memcpyDeviceToHost, stream)

    def check(self, stream: int) -> None:
        """Waits for the stream, and raises if the flag is set."""
        if self.device == HOST:
            return self._judge(self.address)
        cuda, word = import_cupy().cuda, ctypes.c_int32()
        with cuda.Device(self.device):
            self._copy(ctypes.addressof(word), stream)
            cuda.runtime.streamSynchronize(stream)
        return self._judge(ctypes.addressof(word))

    def captured_check(self, stream: int) -> Callable[[], None]:
        """Gives a check of the graph's last replay. That reads a copy: until then, scratch may hold anything."""
        word = pinned(FLAG_BYTES)
        ctypes.memset(word.ptr, 0, FLAG_BYTES)
        self._copy(word.ptr, stream)

        def check() -> None:
            import_cupy().cuda.Device(self.device).synchronize()
            self._judge(word.ptr)

        return check

    def _judge(self, host_address: int) -> None:
        if number := ctypes.c_int32.from_address(host_address).value:
            suspects = [self.takes[number - 1]] if 0 < number <= len(self.takes) else self.takes
            extents = [take.extent.at(self.shape) for take in suspects]
            raise GuardError(
                f"an index is out of range in {' or '.join(take.label for take in suspects)}",
                f"Pass indices {' and '.join(f'from {-extent} to {extent - 1}' for extent in extents)}",
            )
