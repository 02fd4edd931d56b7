"""The array libraries that a baseline can run on."""

import importlib
import importlib.util
import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cotensor_tools.runtime.arrays import CUPY, NUMPY, TORCH, Array, library_of, numpy_type
from cotensor_world.dtypes import DType, Factor
from cotensor_world.region import Convolution, Node, Op

_ATTENTION_BACKENDS = ("CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH")
_F8 = DType.F8E4M3


class Eager:
    """NumPy or CuPy. Every library holds f8 as unsigned bytes, since few of its operators can even move that type."""

    def __init__(self, module: str) -> None:
        self.xp = importlib.import_module(module)
        self.name = f"{CUPY.name if module == 'cupy' else NUMPY.name} {self.xp.__version__}"
        self.has_f8 = self.xp is np

    def adopt(self, array: Array) -> Array:
        return array.view("uint8") if str(getattr(array, "dtype", "")) == _F8.array_name else array

    def convert(self, array: Array, dtype: DType) -> Array:
        if array.dtype == self.xp.uint8:
            return array if dtype is _F8 else self.convert(self._from_f8(array), dtype)
        return self._to_f8(array) if dtype is _F8 else self._converted(array, dtype)

    def _converted(self, array: Array, dtype: DType) -> Array:
        return array.astype(numpy_type(dtype), copy=False)

    @cached_property
    def _f8_values(self) -> Array:
        return self.xp.asarray(np.arange(256, dtype=np.uint8).view(numpy_type(_F8)).astype(np.float32))

    def _from_f8(self, codes: Array) -> Array:
        return self.xp.take(self._f8_values, codes)

    def _to_f8(self, array: Array) -> Array:
        xp = self.xp
        inside = xp.asarray(xp.clip(self._converted(array, DType.F32), -_F8.largest, _F8.largest))
        if self.has_f8:
            return inside.astype(numpy_type(_F8)).view("uint8")
        # A code is the nearest multiple of its binade's spacing, plus eight for each binade below.
        binade = xp.maximum(xp.frexp(xp.maximum(xp.abs(inside), 2.0**-9))[1] + 5, 0)
        sizes = xp.where(xp.isnan(inside), 127, xp.rint(xp.ldexp(xp.abs(inside), 9 - binade)) + 8 * binade)
        return xp.where(xp.signbit(inside), sizes + 128, sizes).astype("uint8")

    def keeps_narrow(self, arrays: Sequence[Array]) -> bool:
        """Whether its users would do arithmetic on these in their 16-bit type, and not in f32."""
        return False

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

    def take(self, node: Node, array: Array, indices: Array) -> Array:
        return self.xp.take(array, indices, node.axes[0])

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


def _distinct(tensor: Array) -> Array:
    """A PyTorch tensor with each axis that it is broadcast along cut to one element."""
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


class TorchEager(Eager):
    def __init__(self, device: str) -> None:
        self.xp, self.device, self.on_gpu = importlib.import_module("torch"), device, device != "cpu"
        self.name = f"{TORCH.name} {self.xp.__version__} eager"

    def adopt(self, array: Array) -> Array:
        if (array := super().adopt(array)).dtype == "uint8":
            return self.xp.from_dlpack(array)
        dtype = DType(library.view(array).dtype) if (library := library_of(array)) else DType.F32
        bits = array.view("int16") if dtype is DType.BF16 else array
        return self.xp.from_dlpack(bits).view(getattr(self.xp, dtype.array_name))

    def _from_f8(self, codes: Array) -> Array:
        return codes.view(self.xp.float8_e4m3fn)

    def _to_f8(self, array: Array) -> Array:
        """PyTorch's own cast does not saturate in every release, so its users clamp first."""
        real = _distinct(array if self.keeps_narrow([array]) else self._converted(array, DType.F32))
        return self._converted(real.clamp(-_F8.largest, _F8.largest), _F8).view(self.xp.uint8).expand(array.shape)

    def _converted(self, array: Array, dtype: DType) -> Array:
        """What is broadcast is converted once, and stays broadcast."""
        wanted = getattr(self.xp, dtype.array_name)
        return array if array.dtype is wanted else _distinct(array).to(wanted).expand(array.shape)

    def keeps_narrow(self, arrays: Sequence[Array]) -> bool:
        return self.on_gpu and {array.dtype for array in arrays} in ({self.xp.bfloat16}, {self.xp.float16})

    def activation(self, name: str, array: Array, **options: str) -> Array:
        array = array if self.keeps_narrow([array]) else self.convert(array, DType.F32)
        return getattr(self.xp.nn.functional, name)(array, **options)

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

    def take(self, node: Node, array: Array, indices: Array) -> Array:
        """Only a subscript takes negative indices."""
        indices = self.convert(indices, node.args[1].dtype.arithmetic)
        if node.args[1].limits[0] >= 0:
            return array.index_select(node.axes[0], indices)
        return array[(*[slice(None)] * node.axes[0], indices)]

    def _factors(self, node: Node, *operands: Array) -> list[Array]:
        """In the type that a GPU's matrix units take. It has no general integer product, so those become float64."""
        if not self.on_gpu:
            return [self.convert(operand, node.dtype) for operand in operands]
        backends = self.xp.backends
        backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = node.factor is Factor.TF32
        return [
            self.convert(o, node.factor.dtype) if node.factor and node.dtype.is_float else o.double() for o in operands
        ]

    @cached_property
    def _one(self) -> Array:
        return self.number(1, DType.F32)

    def _multiplies_f8(self, left: Array, right: Array) -> bool:
        fits = left.dtype == right.dtype == self.xp.uint8 and left.ndim == 2 and not any(n % 16 for n in right.shape)
        return fits and self.on_gpu and (not left.is_cuda or self.xp.cuda.get_device_capability() >= (8, 9))

    def matmul(self, node: Node, left: Array, right: Array, addend: Array | None = None) -> Array:
        """A batch that shares its right operand is one product, as in a linear layer."""
        extents = (*left.shape[:-1], right.shape[-1])
        if addend is not None and addend.dtype == self.xp.uint8:
            addend = self.convert(addend, DType.BF16)
        if math.prod(_distinct(right).shape[:-2]) == 1:
            left, right = left.flatten(0, -2), right[(0,) * (right.ndim - 2)]
        fits = left.ndim == 2 and left.shape[0] > 16 and not any(extent % 8 for extent in right.shape)
        if self.on_gpu and node.factor is Factor.I8 and fits:
            left, right = self.convert(left, DType.I8).contiguous(), self.convert(right, DType.I8)
            return self.xp._int_mm(left, right).reshape(extents)
        if self._multiplies_f8(left, right):
            one, left, right = self._one, left.contiguous(), right.mT.contiguous().mT
            result = self.xp._scaled_mm(self._from_f8(left), self._from_f8(right), one, one, out_dtype=self.xp.bfloat16)
            return result.reshape(extents) if addend is None else result.reshape(extents) + addend
        left, right = self._factors(node, left, right)
        if addend is not None and left.ndim == 2 and addend.dtype is left.dtype:
            row = math.prod(_distinct(addend).shape[:-1]) == 1
            addend = addend[(0,) * (addend.ndim - 1)] if row else addend.flatten(0, -2)
            return self.xp.addmm(addend, left, right).reshape(extents)
        result = self.xp.matmul(left, right).reshape(extents)
        if addend is not None:
            return result + addend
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

    def attention(
        self, dtype: DType, queries: Array, keys: Array, values: Array, mask: Array | None = None, **options: Any
    ) -> Array:
        """The last batch axis is taken for the heads. Keys (transposed) and values may be shared along it."""
        queries, keys, values = (self.convert(array, dtype) for array in (queries, keys.mT, values))
        attention, batch = importlib.import_module("torch.nn.attention"), queries.shape[:-2] or (1,)
        shared = all(t.ndim > 2 and not t.stride(-3) for t in (keys, values))
        keys, values = (t[..., :1, :, :] if shared else t for t in (keys, values))
        operands = (t.reshape(-1, *(t if t.ndim > 2 else t[None]).shape[-3:]) for t in (queries, keys, values))
        if mask is not None:
            mask = mask if mask.dtype is self.xp.bool else self.convert(mask, dtype)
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
