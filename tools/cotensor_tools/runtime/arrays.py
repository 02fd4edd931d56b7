"""The array libraries that a kernel accepts. None is imported until the caller has passed one of its arrays."""

import ctypes
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from cotensor_world.dtypes import DType
from cotensor_world.program import ALIGNMENT

Array = Any
HOST = -1
"""In place of a GPU's number."""
_CACHE_LINE, _MOST_OVERLAP_WORK = 64, 1 << 16
_BY_NAME = {dtype.array_name: dtype for dtype in DType}


@cache
def numpy_type(dtype: DType) -> np.dtype[Any]:
    if dtype in (DType.BF16, DType.F8E4M3):
        import ml_dtypes  # noqa: F401  # it teaches NumPy the name
    return np.dtype(dtype.array_name)


def cupy_type(dtype: DType) -> np.dtype[Any]:
    """CuPy cannot make an array of f8, so it holds that as bytes."""
    return np.dtype(np.uint8) if dtype is DType.F8E4M3 else numpy_type(dtype)


@cache
def _element_type(dtype: object) -> DType | str:
    name = str(dtype).removeprefix("torch.")  # a foreign byte order prints as '>f4', and so is no type of ours
    return _BY_NAME.get(name, name)


class View(NamedTuple):
    dtype: DType | str
    shape: tuple[int, ...]
    device: int | str
    pointer: int
    dense: bool
    strides: tuple[int, ...]
    """In bytes."""

    @property
    def usable(self) -> bool:
        return self.dense and self.pointer % ALIGNMENT == 0

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * DType(self.dtype).bytes

    def overlaps(self, other: "View") -> bool:
        """Slices that only interleave do not. If that is too hard to show, they are taken to."""
        try:
            return bool(np.shares_memory(self._outline(), other._outline(), _MOST_OVERLAP_WORK))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def _outline(self) -> Array:
        """It has the same addresses, which may be a GPU's, so it must not be read."""
        layout = {"shape": self.shape, "strides": self.strides, "typestr": f"|V{DType(self.dtype).bytes}"}
        return np.asarray(SimpleNamespace(__array_interface__={"version": 3, "data": (self.pointer, True), **layout}))


class Objection(NamedTuple):
    cause: str
    remedy: str


Glance = Callable[[Any], tuple[object, Any]]
"""Gives an array's address, after all else that its library's `view` and objections depend on."""


class Library(ABC):
    name: str
    minds_graphs = True
    """Whether it keeps memory that a captured graph uses from being handed out again."""

    @abstractmethod
    def view(self, array: Array) -> View: ...

    @abstractmethod
    def glance(self) -> Glance: ...

    @abstractmethod
    def maker(self, shape: tuple[int, ...], dtype: DType, device: int) -> Callable[[], tuple[Array, int]]:
        """Makes new arrays, dense and aligned, each with its address."""

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Array:
        return self.maker(shape, dtype, device)()[0]

    def stream_finder(self, device: int) -> Callable[[], int]:
        """Gives the CUDA stream that this library is queueing work on."""
        return int

    def reads(self, kind: type) -> bool:
        """Whether the value of such an array is what its memory holds."""
        return True

    def pooled_bytes(self, device: int) -> int:
        """Memory that it has taken from the device, and could hand out."""
        return 0

    def objection(self, array: Array, written: bool = False) -> Objection | None:
        """What would be lost by reading, or writing, this array's memory alone."""
        return None

    def note_write(self, array: Array) -> None:
        """Tells it of a write that it did not make."""
        return

    def dense(self, array: Array, view: View) -> Array:
        copy = self.empty(view.shape, DType(view.dtype), int(view.device))
        copy[...] = array
        return copy


def _repeats(shape: Sequence[int], strides: Sequence[int]) -> Objection | None:
    if any(extent > 1 and not stride for extent, stride in zip(shape, strides, strict=True)):
        return Objection("is broadcast, and an output is written into it", "Pass a copy")
    return None


class _NumPy(Library):
    name = "NumPy"

    def view(self, array: Array) -> View:
        dtype = _element_type(array.dtype)
        return View(dtype, array.shape, HOST, array.ctypes.data, array.flags.c_contiguous, array.strides)

    def glance(self) -> Glance:
        return lambda a: ((type(a), a.dtype, a.shape, a.strides, a.flags.writeable), a.ctypes.data)

    def maker(self, shape: tuple[int, ...], dtype: DType, device: int) -> Callable[[], tuple[Array, int]]:
        size, kind = math.prod(shape) * dtype.bytes + _CACHE_LINE, numpy_type(dtype)

        def make() -> tuple[Array, int]:
            raw: Array = np.empty(size, np.uint8)
            start = ctypes.addressof(ctypes.c_char.from_buffer(raw))
            skipped = -start % _CACHE_LINE
            return np.ndarray(shape, kind, raw, skipped), start + skipped

        return make

    def objection(self, array: Array, written: bool = False) -> Objection | None:
        if hasattr(array, "mask"):
            return Objection("has a mask, which a kernel cannot honour", "Pass .filled()")
        if written and not array.flags.writeable:
            return Objection("is read-only, and an output is written into it", "Pass a copy")
        return _repeats(array.shape, array.strides) if written else None


class _CuPy(Library):
    name, minds_graphs = "CuPy", False

    def view(self, array: Array) -> View:
        dtype = DType.F8E4M3 if array.dtype == np.uint8 else _element_type(array.dtype)
        return View(dtype, array.shape, array.data.device_id, array.data.ptr, array.flags.c_contiguous, array.strides)

    def glance(self) -> Glance:
        return lambda a: (
            (type(a), a.dtype, a.shape, a._c_contiguous or a.strides, (memory := a.data).device_id),
            memory.ptr,
        )

    def maker(self, shape: tuple[int, ...], dtype: DType, device: int) -> Callable[[], tuple[Array, int]]:
        new, kind = sys.modules["cupy"].ndarray, cupy_type(dtype)
        return lambda: (array := new(shape, kind), array.data.ptr)

    def stream_finder(self, device: int) -> Callable[[], int]:
        current = sys.modules["cupy"].cuda.get_current_stream
        return lambda: current(device).ptr

    def pooled_bytes(self, device: int) -> int:
        return int(sys.modules["cupy"].get_default_memory_pool().free_bytes())

    def objection(self, array: Array, written: bool = False) -> Objection | None:
        return _repeats(array.shape, array.strides) if written else None


class _Torch(Library):
    name = "PyTorch"

    def view(self, array: Array) -> View:
        device = array.device.index if array.is_cuda else HOST if array.is_cpu else str(array.device)
        dense = array.is_contiguous() and not array.is_neg()
        strides = tuple(stride * array.element_size() for stride in array.stride())
        return View(_element_type(array.dtype), tuple(array.shape), device, array.data_ptr(), dense, strides)

    def glance(self) -> Glance:
        torch = sys.modules["torch"]
        recording, forward, traced = torch.is_grad_enabled, torch.autograd.forward_ad, torch._C._is_tracing
        modes, transformed = torch._C._len_torch_dispatch_stack, torch._C._are_functorch_transforms_active

        def glance(a: Array) -> tuple[object, int]:
            unusual = forward._current_level >= 0 or traced() or modes() or transformed() or a.is_neg()
            layout = object() if unusual else a.is_contiguous() or a.stride()  # an object() equals no earlier one
            return (type(a), a.requires_grad and recording(), a.dtype, a.shape, a.device, layout), a.data_ptr()

        return glance

    def maker(self, shape: tuple[int, ...], dtype: DType, device: int) -> Callable[[], tuple[Array, int]]:
        torch = sys.modules["torch"]
        # As torch.compile's own code allocates, on the current device. It takes half the time of torch.empty.
        new = getattr(torch._C._dynamo.guards, "_empty_strided_cpu" if device == HOST else "_empty_strided_cuda")
        strides, kind = tuple(math.prod(shape[n + 1 :]) for n in range(len(shape))), getattr(torch, dtype.array_name)
        return lambda: (array := new(shape, strides, kind), array.data_ptr())

    def stream_finder(self, device: int) -> Callable[[], int]:
        return int if device == HOST else partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, device)

    def pooled_bytes(self, device: int) -> int:
        cuda = sys.modules["torch"].cuda
        return 0 if device == HOST else int(cuda.memory_reserved(device) - cuda.memory_allocated(device))

    def objection(self, array: Array, written: bool = False) -> Objection | None:
        torch = sys.modules["torch"]
        if array.layout is not torch.strided or array.is_nested:
            return Objection("is not stored densely", "Pass .to_dense()")
        if torch._C._functorch.is_functorch_wrapped_tensor(array):
            return Objection("is under a torch.func transform, which a kernel cannot follow", "Call it outside that")
        if torch.jit.is_tracing():
            return Objection("is being traced by torch.jit, which would miss the kernel", "Use torch.export")
        if torch._C._len_torch_dispatch_stack():
            return Objection("is under a dispatch mode, which would miss the kernel", "Call it outside that")
        if not self.reads(type(array)):
            return Objection(f"is a {type(array).__name__}, whose memory is not its value", "Pass a plain tensor")
        tangent = torch.autograd.forward_ad.unpack_dual(array).tangent
        if tangent is not None or (array.requires_grad and torch.is_grad_enabled()):
            return NEEDS_GRADIENT
        return _repeats(array.shape, array.stride()) if written else None

    def reads(self, kind: Any) -> bool:
        return kind.__torch_dispatch__ is sys.modules["torch"].Tensor.__torch_dispatch__

    def note_write(self, array: Array) -> None:
        """Autograd then refuses to use what it had saved of the old values."""
        if not array.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(array)


NEEDS_GRADIENT = Objection(
    "needs a gradient, and a kernel has none", "Call it under torch.no_grad(), or pass .detach()"
)
NUMPY, CUPY, TORCH = _NumPy(), _CuPy(), _Torch()


def library_of(array: object) -> Library | None:
    return _library_for(type(array))


def _library_for(kind: type) -> Library | None:
    for module, base, library in (("numpy", "ndarray", NUMPY), ("cupy", "ndarray", CUPY), ("torch", "Tensor", TORCH)):
        if issubclass(kind, getattr(sys.modules.get(module), base, ())):
            return library
    return None


class _Glances(dict[type, Glance]):
    def __missing__(self, kind: type) -> Glance:
        library = _library_for(kind)
        return self.setdefault(kind, library.glance() if library and library.reads(kind) else lambda a: (kind, a))


GLANCES = _Glances()
"""By the type of an argument. Any but an array is its own word."""
