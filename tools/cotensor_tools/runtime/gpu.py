"""Loads cubins through CuPy, and launches them through the driver, whose arguments can be laid out ahead of a call."""

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any

from cotensor_tools.runtime.arrays import CUPY, HOST, NUMPY, Array, Library, cupy_type, numpy_type
from cotensor_tools.runtime.backend import Launcher, LaunchError, Loaded, Planes, Word
from cotensor_tools.runtime.capabilities import Capabilities
from cotensor_world.dtypes import DType
from cotensor_world.errors import UnavailableError
from cotensor_world.program import Executable, Program
from cotensor_world.sizes import Shape

# From the driver's enumerations: a mode of capture; attributes of a function and of a device; for tensor maps, types by
# their bytes, and swizzles by the bytes in a line.
_MAX_DYNAMIC_SHARED_SIZE = 8
_CAPTURE_RELAXED = 2
_ATTRIBUTES = {
    "MaxThreadsPerBlock": 1,
    "MultiProcessorCount": 16,
    "ComputeCapabilityMajor": 75,
    "ComputeCapabilityMinor": 76,
    "MaxSharedMemoryPerBlockOptin": 97,
    "ClusterLaunch": 120,
}
_MAP_TYPES, _MAP_TF32 = {1: 0, 2: 1, 4: 2, 8: 4}, 11
_SWIZZLES, _FETCH_256_BYTES = {16: 0, 32: 1, 64: 2, 128: 3}, 3
_MAP_BYTES, _MAP_ALIGNMENT = 128, 64
_SLOTS = {"P": "Q", "f": "f4x", "q": "q"}
"""Each parameter gets eight bytes."""


@cache
def import_cupy() -> Any:
    try:
        import cupy
    except ImportError:
        raise UnavailableError("CuPy is not installed", "Install Cotensor with its cuda extra") from None
    return cupy


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _status_name(status: int) -> str:
    name = ctypes.c_char_p()
    _driver().cuGetErrorName(status, ctypes.byref(name))
    return name.value.decode() if name.value else f"status {status}"


class _Configuration(ctypes.Structure):
    """A CUlaunchConfig."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


@lru_cache(maxsize=4096)
def _tensor_map(address: int, planes: Planes) -> tuple[int, object]:
    """Where it lies, and the owner of that memory."""
    room = ctypes.create_string_buffer(_MAP_BYTES + _MAP_ALIGNMENT)
    place = ctypes.addressof(room) + -ctypes.addressof(room) % _MAP_ALIGNMENT
    status = _driver().cuTensorMapEncodeTiled(
        ctypes.c_void_p(place),
        _MAP_TF32 if planes.rounds_to_tf32 else _MAP_TYPES[planes.element_bytes],
        3,
        ctypes.c_void_p(address + planes.start),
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
        raise LaunchError(f"the driver refused a tensor map with {_status_name(status)}: {planes}", 0)
    return place, room


def pinned(size: int) -> Any:
    """Host memory that a graph can copy into. It may be asked for during a capture, whose strict modes forbid that."""
    mode = ctypes.c_int(_CAPTURE_RELAXED)
    _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        return import_cupy().cuda.alloc_pinned_memory(size)
    finally:
        _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))


def _three(sizes: Sequence[int]) -> tuple[int, ...]:
    if not all(0 < size < 1 << 31 for size in sizes):
        raise LaunchError(f"no grid or block can be {' by '.join(map(str, sizes))}", 0)
    return (*sizes, 1, 1)[:3]


def _bound(functions: Sequence[Any], program: Program, shape: Shape) -> Launcher:
    count, sizes = len(program.parameters), [shape[name] for name in program.signature.dims]
    slots = (ctypes.c_int64 * count)(*[0] * (count - len(sizes)), *sizes)
    fill = struct.Struct("=" + "".join(_SLOTS[kind] for kind in program.parameters[: count - len(sizes)])).pack_into
    start, steps, maps = _driver().cuLaunchKernelEx, [], []
    for function, launch in zip(functions, program.launches, strict=True):
        places = (ctypes.c_void_p * (count + len(launch.maps)))(
            *range(at := ctypes.addressof(slots), at + 8 * count, 8)
        )
        configuration = _Configuration(
            _three(launch.grid(shape)), _three(launch.block or (launch.threads,)), launch.shared_bytes
        )
        steps.append((configuration, (ctypes.byref(configuration), ctypes.c_void_p(function.ptr), places, None)))
        maps += [(places, count + n, mapped.argument, Planes.of(mapped, shape)) for n, mapped in enumerate(launch.maps)]

    sources = [(n, argument) for n, (_, _, argument, _) in enumerate(maps)]
    mapped_at, owners, streams = [None] * len(maps), list[object]([None] * len(maps)), [0]

    def launch_all(words: Sequence[Word], stream: int) -> None:
        """Only what differs from the last call is written again."""
        fill(slots, 0, *words)
        for n, argument in sources:
            if words[argument] != mapped_at[n]:
                places, position, _, planes = maps[n]
                places[position], owners[n] = _tensor_map(words[argument], planes)
                mapped_at[n] = words[argument]
        if stream != streams[0]:
            for configuration, _ in steps:
                configuration.stream = streams[0] = stream
        for step in steps:
            if status := start(*step[1]):
                queued = [other is step for other in steps].index(True)
                raise LaunchError(f"a launch failed with {_status_name(status)}", queued)

    launch_all.functions = functions  # type: ignore[attr-defined]  # they keep their module loaded
    return launch_all


class GpuBackend:
    library: Library = CUPY

    def serving(self, place: int) -> int:
        try:
            return int(import_cupy().cuda.runtime.getDevice()) if place == HOST else place
        except RuntimeError as error:
            raise UnavailableError(f"CUDA found no usable GPU ({error})", "Check the driver with nvidia-smi") from None

    @contextmanager
    def entered(self, device: int) -> Iterator[None]:
        runtime = import_cupy().cuda.runtime
        before = runtime.getDevice()
        runtime.setDevice(device)  # even if it is current, since a new thread has no context yet
        try:
            yield
        finally:
            if before != device:
                runtime.setDevice(before)

    def locator(self) -> Callable[[], int] | None:
        runtime = import_cupy().cuda.runtime
        return runtime.getDevice if runtime.getDeviceCount() > 1 else None

    def capabilities(self, device: int) -> Capabilities:
        driver, handle, value, found = _driver(), ctypes.c_int(), ctypes.c_int(), {}
        driver.cuInit(0)
        driver.cuDeviceGet(ctypes.byref(handle), device)
        for name, number in _ATTRIBUTES.items():
            if not driver.cuDeviceGetAttribute(ctypes.byref(value), number, handle):
                found[name] = value.value
        if not driver.cuDriverGetVersion(ctypes.byref(value)):
            found["DriverVersion"] = value.value
        uuid = ctypes.create_string_buffer(16)
        return Capabilities.of_gpu(found, "" if driver.cuDeviceGetUuid_v2(uuid, handle) else uuid.raw.hex())

    def free_bytes(self, device: int) -> int | None:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        with self.entered(device):
            return None if _driver().cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) else free.value

    def load(self, executable: Executable) -> Loaded:
        cuda = import_cupy().cuda
        module = cuda.Module()
        module.load(executable.binary)
        functions = [module.get_function(launch.entry) for launch in executable.program.launches]
        for function, launch in zip(functions, executable.program.launches, strict=True):
            cuda.driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED_SIZE, launch.shared_bytes)
        return partial(_bound, functions, executable.program)

    def wait(self, stream: int) -> None:
        import_cupy().cuda.runtime.streamSynchronize(stream)

    def capturing(self, stream: int) -> bool:
        """The default stream cannot be captured."""
        return bool(stream and import_cupy().cuda.runtime.streamIsCapturing(stream))

    def upload(self, array: Array) -> Array:
        cupy, held = import_cupy(), cupy_type(DType(NUMPY.view(array).dtype))
        copy, stream = cupy.empty(array.shape, held), cupy.cuda.get_current_stream()
        copy.data.copy_from_host_async(array.ctypes.data, array.nbytes, stream)
        stream.synchronize()
        return copy

    def download(self, array: Array) -> Array:
        return array.get().view(numpy_type(DType(CUPY.view(array).dtype)))
