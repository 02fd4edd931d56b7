"""The array libraries that a kernel accepts. None is imported until the caller has passed one of its arrays."""

import math
import sys
from abc import ABC, abstractmethod
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from cotensor_world.dtypes import DType
from cotensor_world.program import ALIGNMENT

Array = Any
HOST = -1
"""In place of a GPU's number."""
_CACHE_LINE = 64
_BY_NAME = {dtype.array_name: dtype for dtype in DType}


@cache
def numpy_type(dtype: DType) -> np.dtype[Any]:
    if dtype in (DType.BF16, DType.F8E4M3):
        import ml_dtypes  # noqa: F401  # it teaches NumPy the name
    return np.dtype(dtype.array_name)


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

    @property
    def usable(self) -> bool:
        return self.dense and self.pointer % ALIGNMENT == 0

    @property
    def end(self) -> int:
        return self.pointer + math.prod(self.shape) * DType(self.dtype).bytes


class Library(ABC):
    name: str

    @abstractmethod
    def view(self, array: Array) -> View: ...

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Array:
        """A new array, dense and aligned."""

    def stream(self, device: int) -> int:
        """The CUDA stream that this library is queueing work on."""
        return 0

    def objection(self, array: Array) -> str | None:
        """What would be lost by reading this array's memory alone."""
        return None

    def dense(self, array: Array, view: View) -> Array:
        copy = self.empty(view.shape, DType(view.dtype), int(view.device))
        copy[...] = array
        return copy


class _NumPy(Library):
    name = "NumPy"

    def view(self, array: Array) -> View:
        return View(_element_type(array.dtype), array.shape, HOST, array.ctypes.data, array.flags.c_contiguous)

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Array:
        raw = np.empty(math.prod(shape) * dtype.bytes + _CACHE_LINE, np.uint8)
        return np.ndarray(shape, numpy_type(dtype), raw, -raw.ctypes.data % _CACHE_LINE)

    def objection(self, array: Array) -> str | None:
        return "has a mask, which a kernel cannot honour: pass .filled()" if hasattr(array, "mask") else None


class _CuPy(Library):
    name = "CuPy"

    def view(self, array: Array) -> View:
        return View(
            _element_type(array.dtype), array.shape, array.data.device_id, array.data.ptr, array.flags.c_contiguous
        )

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Array:
        return sys.modules["cupy"].empty(shape, numpy_type(dtype))

    def stream(self, device: int) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(device).ptr)


class _Torch(Library):
    name = "PyTorch"

    def view(self, array: Array) -> View:
        device = array.device.index if array.is_cuda else HOST if array.is_cpu else str(array.device)
        dense = array.is_contiguous() and not array.is_neg()
        return View(_element_type(array.dtype), tuple(array.shape), device, array.data_ptr(), dense)

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Array:
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, dtype.array_name), device="cpu" if device == HOST else device)

    def stream(self, device: int) -> int:
        return 0 if device == HOST else int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)

    def objection(self, array: Array) -> str | None:
        torch = sys.modules["torch"]
        if array.layout is not torch.strided:
            return "is not stored densely: pass .to_dense()"
        if array.requires_grad and torch.is_grad_enabled():
            return "needs a gradient, and a kernel has none: call it under torch.no_grad(), or pass .detach()"
        return None


NUMPY, CUPY, TORCH = _NumPy(), _CuPy(), _Torch()


def library_of(array: object) -> Library | None:
    for module, kind, library in (("numpy", "ndarray", NUMPY), ("cupy", "ndarray", CUPY), ("torch", "Tensor", TORCH)):
        if isinstance(array, getattr(sys.modules.get(module), kind, ())):
            return library
    return None
