"""The array libraries that a baseline can run on."""

import importlib
import importlib.util
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from cotensor_tools.runtime.arrays import CUPY, NUMPY, TORCH, Array, library_of, numpy_type
from cotensor_world.dtypes import DType, Factor
from cotensor_world.region import Convolution, Node, Op

_ATTENTION_BACKENDS = ("CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH")


class Eager:
    """NumPy or CuPy."""

    def __init__(self, module: str) -> None:
        self.xp = importlib.import_module(module)
        self.name = f"{CUPY.name if module == 'cupy' else NUMPY.name} {self.xp.__version__}"

    def adopt(self, array: Array) -> Array:
        return array

    def convert(self, array: Array, dtype: DType) -> Array:
        return array.astype(numpy_type(dtype), copy=False)

    def number(self, value: float, dtype: DType) -> Array:
        return self.xp.full((), value, numpy_type(dtype))

    def arange(self, length: int) -> Array:
        return self.xp.arange(length)

    def transpose(self, array: Array, axes: tuple[int, ...]) -> Array:
        return array.transpose(axes)

    def function(self, op: Op) -> Callable[..., Array]:
        if op is Op.RSQRT:
            return lambda x: 1 / self.xp.sqrt(x)
        if op in (Op.ERF, Op.SIGMOID):
            special = importlib.import_module("scipy.special" if self.xp is np else "cupyx.scipy.special")
            return special.erf if op is Op.ERF else special.expit  # type: ignore[no-any-return]
        return getattr(self.xp, op)  # type: ignore[no-any-return]

    def reduce(self, op: Op, array: Array, axes: tuple[int, ...]) -> Array:
        return getattr(self.xp, op)(array, axis=axes)

    def matmul(self, node: Node, left: Array, right: Array) -> Array:
        return self.convert(left, node.dtype) @ self.convert(right, node.dtype)

    def conv2d(self, node: Node, image: Array, filters: Array, extents: tuple[int, ...]) -> Array:
        """A product for each tap."""
        convolution = node.convolution or Convolution()
        image, total = self.xp.pad(self.convert(image, node.dtype), ((0, 0), (0, 0), *convolution.padding)), 0
        for taps in itertools.product(*map(range, filters.shape[2:])):
            steps = zip(taps, convolution.dilation, convolution.stride, strict=True)
            window = image[(..., *(slice(tap * gap, None, step) for tap, gap, step in steps))]
            right = window[..., : extents[2], : extents[3]].reshape(
                len(image), convolution.groups, filters.shape[1], -1
            )
            total += self.matmul(node, filters[(..., *taps)].reshape(convolution.groups, -1, filters.shape[1]), right)
        return self.xp.reshape(total, extents)


class TorchEager(Eager):
    def __init__(self, device: str) -> None:
        self.xp, self.device = importlib.import_module("torch"), device
        self.name = f"{TORCH.name} {self.xp.__version__} eager"

    def adopt(self, array: Array) -> Array:
        dtype = DType(library.view(array).dtype) if (library := library_of(array)) else DType.F32
        bits = array.view("int16") if dtype is DType.BF16 else array
        return self.xp.from_dlpack(bits).view(getattr(self.xp, dtype.array_name))

    def convert(self, array: Array, dtype: DType) -> Array:
        return array.to(getattr(self.xp, dtype.array_name))

    def number(self, value: float, dtype: DType) -> Array:
        return self.xp.tensor(value, dtype=getattr(self.xp, dtype.array_name), device=self.device)

    def arange(self, length: int) -> Array:
        return self.xp.arange(length, device=self.device)

    def transpose(self, array: Array, axes: tuple[int, ...]) -> Array:
        return array.permute(axes)

    def function(self, op: Op) -> Callable[..., Array]:
        return getattr(self.xp, op)  # type: ignore[no-any-return]

    def reduce(self, op: Op, array: Array, axes: tuple[int, ...]) -> Array:
        return getattr(self.xp, {Op.MAX: "amax", Op.MIN: "amin"}.get(op, op))(array, axes if len(axes) > 1 else axes[0])

    def _factors(self, node: Node, *operands: Array) -> list[Array]:
        """In the type that a GPU's matrix units take. It has no general integer product, so those become float64."""
        if self.device == "cpu":
            return [self.convert(operand, node.dtype) for operand in operands]
        backends = self.xp.backends
        backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = node.factor is Factor.TF32
        return [
            self.convert(o, node.factor.dtype) if node.factor and node.dtype.is_float else o.double() for o in operands
        ]

    def matmul(self, node: Node, left: Array, right: Array) -> Array:
        fits = left.ndim == 2 and left.shape[0] > 16 and not any(extent % 8 for extent in right.shape)
        if self.device != "cpu" and node.factor is Factor.I8 and fits:
            return self.xp._int_mm(self.convert(left, DType.I8).contiguous(), self.convert(right, DType.I8))
        result = self.xp.matmul(*self._factors(node, left, right))
        return result if node.dtype.is_float else self.convert(result, node.dtype)

    def conv2d(self, node: Node, image: Array, filters: Array, extents: tuple[int, ...]) -> Array:
        convolution = node.convolution or Convolution()
        functional, ((top, bottom), (left, right)) = self.xp.nn.functional, convolution.padding
        image, filters = (
            self._factors(node, image, filters) if node.dtype.is_float else (image.double(), filters.double())
        )
        if (top, left) != (bottom, right):
            image, top, left = functional.pad(image, (left, right, top, bottom)), 0, 0
        result = functional.conv2d(
            image, filters, None, convolution.stride, (top, left), convolution.dilation, convolution.groups
        )
        return result if node.dtype.is_float else self.convert(result.round(), node.dtype)

    @property
    def fuses_attention(self) -> bool:
        return self.device != "cpu"

    def attention(self, queries: Array, keys: Array, values: Array, **options: Any) -> Array:
        """The last batch axis is taken for the heads. Keys and values may be shared along it."""
        attention, batch = importlib.import_module("torch.nn.attention"), queries.shape[:-2] or (1,)
        shared = all(t.ndim > 2 and not t.stride(-3) for t in (keys, values))
        keys, values = (t[..., :1, :, :] if shared else t for t in (keys, values))
        operands = (t.reshape(-1, *(t if t.ndim > 2 else t[None]).shape[-3:]) for t in (queries, keys, values))
        if (mask := options.get("attn_mask")) is not None:
            mask = mask if mask.dtype is self.xp.bool else mask.to(queries.dtype)
            options["attn_mask"] = mask.expand(*batch, *mask.shape[-2:]).reshape(-1, batch[-1], *mask.shape[-2:])
        best_first = [getattr(attention.SDPBackend, name) for name in _ATTENTION_BACKENDS]
        with attention.sdpa_kernel(best_first, set_priority=True):
            result = self.xp.nn.functional.scaled_dot_product_attention(*operands, enable_gqa=shared, **options)
        return result.reshape(*queries.shape[:-1], -1)


def best_library(on_gpu: bool) -> Eager:
    """PyTorch if it is installed and can use the device, else the device's own array library."""
    if importlib.util.find_spec("torch") and (not on_gpu or importlib.import_module("torch").cuda.is_available()):
        return TorchEager("cuda" if on_gpu else "cpu")
    return Eager("cupy" if on_gpu else "numpy")
