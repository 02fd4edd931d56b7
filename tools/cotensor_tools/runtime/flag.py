"""The word at the start of scratch in which a kernel reports an index that is out of range."""

import ctypes

from cotensor_tools.runtime.arrays import HOST
from cotensor_tools.runtime.gpu import import_cupy
from cotensor_world.program import FLAG_BYTES


def clear_flag(address: int, device: int, stream: int) -> None:
    """On a GPU this is queued, so that a graph can capture it."""
    if device == HOST:
        ctypes.memset(address, 0, FLAG_BYTES)
    else:
        import_cupy().cuda.runtime.memsetAsync(address, 0, FLAG_BYTES, stream)


def read_flag(address: int, device: int, stream: int) -> int:
    """Waits for the stream."""
    if device == HOST:
        return ctypes.c_int32.from_address(address).value
    cuda, word = import_cupy().cuda, ctypes.c_int32()
    with cuda.Device(device):
        cuda.runtime.memcpyAsync(ctypes.addressof(word), address, FLAG_BYTES, cuda.runtime.memcpyDeviceToHost, stream)
        cuda.runtime.streamSynchronize(stream)
    return word.value
