"""The word at the start of scratch in which a kernel reports an index that is out of range."""

import ctypes
from typing import NamedTuple

from cotensor_tools.runtime.arrays import HOST
from cotensor_tools.runtime.gpu import import_cupy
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

    def _read(self, stream: int | None) -> int:
        if self.device == HOST:
            return ctypes.c_int32.from_address(self.address).value
        cuda, word = import_cupy().cuda, ctypes.c_int32()
        with cuda.Device(self.device):
            if stream is None:
                cuda.runtime.deviceSynchronize()
            kind = cuda.runtime.memcpyDeviceToHost
            cuda.runtime.memcpyAsync(ctypes.addressof(word), self.address, FLAG_BYTES, kind, stream or 0)
            cuda.runtime.streamSynchronize(stream or 0)
        return word.value

    def check(self, stream: int | None) -> None:
        """Waits for the stream, or else for the whole device, and raises if the flag is set."""
        if number := self._read(stream):
            suspects = [self.takes[number - 1]] if 0 < number <= len(self.takes) else self.takes
            extents = [take.extent.at(self.shape) for take in suspects]
            raise GuardError(
                f"an index is out of range in {' or '.join(take.label for take in suspects)}",
                f"Pass indices {' and '.join(f'from {-extent} to {extent - 1}' for extent in extents)}",
            )
