"""Inputs for int8 layers."""

from collections.abc import Callable, Sequence

import numpy as np

from cotensor_tools.runtime.arrays import numpy_type
from cotensor_verifiers.boxes import as_slices, pieces, whole
from cotensor_verifiers.comparison import Readers
from cotensor_verifiers.enclosure import Array
from cotensor_verifiers.reference import Reference
from cotensor_world.dtypes import DType
from cotensor_world.region import Region, Tensor
from cotensor_world.sizes import Shape

Arguments = list[Array]
Draw = Callable[[np.random.Generator, Region, Shape], Arguments]
_SAMPLED_OUTPUTS = 4096
_SCALES = (*((2**-n, 2**24) for n in (2, 4, 6, 8)), (2**-1, 2**14), (2**-3, 2**14))
"""The last two are for short sums, which a large bias would drown."""


def _range(tensor: Tensor) -> tuple[float, float]:
    low, high = (-1.0, 1.0) if tensor.dtype.is_float else tensor.dtype.limits
    return low if tensor.min is None else tensor.min, high if tensor.max is None else tensor.max


def _arguments(region: Region, values: Callable[[Tensor, float, float], Array]) -> Arguments:
    drawn = ((t, np.asarray(values(t, *_range(t))).astype(numpy_type(t.dtype))) for t in region.signature.inputs)
    return [array if tensor.shape else array.item() for tensor, array in drawn]


def _uniform(generator: np.random.Generator, tensor: Tensor, shape: Shape, low: float, high: float) -> Array:
    if tensor.dtype.is_float:
        return generator.uniform(low, high, tensor.extents(shape))
    return generator.integers(int(low), int(high), tensor.extents(shape), numpy_type(tensor.dtype), endpoint=True)


def full_range(generator: np.random.Generator, region: Region, shape: Shape) -> Arguments:
    return _arguments(region, lambda tensor, low, high: _uniform(generator, tensor, shape, low, high))


def extremes(generator: np.random.Generator, region: Region, shape: Shape) -> Arguments:
    return _arguments(region, lambda t, low, high: np.where(generator.random(t.extents(shape)) < 0.5, low, high))


def lowest(generator: np.random.Generator, region: Region, shape: Shape) -> Arguments:
    """The largest sums that there can be, where the range is that of i8."""
    return _arguments(region, lambda tensor, low, high: np.full(tensor.extents(shape), low))


def _small(generator: np.random.Generator, region: Region, shape: Shape, share: float, wide: int) -> Arguments:
    """`wide` is the size of a bias at a share of 1. Below a magnitude of 1, most values are zero."""

    def values(tensor: Tensor, low: float, high: float) -> Array:
        if not tensor.shape:
            return _uniform(generator, tensor, shape, low, high)
        magnitude = 128 * share if tensor.dtype is DType.I8 else min(max(-low, high), max(wide * share**2, 20))
        spread = generator.random(tensor.extents(shape), np.float32) * (2 * magnitude) - magnitude
        return np.clip(np.floor(spread + generator.random(spread.shape, np.float32), dtype=float), low, high)

    return _arguments(region, values)


def unsaturated(generator: np.random.Generator, region: Region, shape: Shape) -> Arguments:
    """Of draws of several sizes, the one whose outputs vary most: a saturated output hides a wrong sum."""
    (result,) = region.results
    box = next(pieces(whole(result.extents(shape)), _SAMPLED_OUTPUTS))

    def variety(arguments: Arguments) -> int:
        reference = Reference(np, shape, readers(region.signature.inputs, arguments), 1 << 20)
        with np.errstate(all="ignore"):
            return len(np.unique(reference.filled(result, box, {}).low))

    best = full_range(generator, region, shape)
    most = variety(best)
    for share, wide in _SCALES:
        if most < 100 and (found := variety(smaller := _small(generator, region, shape, share, wide))) > most:
            best, most = smaller, found
    return best


def readers(tensors: Sequence[Tensor], arrays: Sequence[Array]) -> Readers:
    def reader(tensor: Tensor, array: Array) -> Callable[..., Array]:
        values: Array = np.asarray(array)
        return lambda box: values[(*as_slices(box), ...)].astype(float if tensor.dtype.is_float else np.int64)

    return {tensor.name: reader(tensor, array) for tensor, array in zip(tensors, arrays, strict=True)}
