"""Compares a kernel's outputs with the reference, element by element."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cotensor_verifiers.boxes import Box, pieces, sides, volume, whole
from cotensor_verifiers.distributions import products_in
from cotensor_verifiers.enclosure import Array, Interval, either, rounded, somewhere
from cotensor_verifiers.reference import Memo, Reference
from cotensor_world.contract import Tolerance
from cotensor_world.dtypes import DType
from cotensor_world.region import REDUCTIONS, Node, Op, Region, Tensor
from cotensor_world.sizes import Shape, describe

Readers = Mapping[str, Callable[[Box], Array]]
_CLOSE = ". That is close: if it is only rounding, add long sums in blocks, or declare a tolerance"


@dataclass
class Weight:
    """How much one output's comparison shows."""

    elements: int = 0
    unconstrained: int = 0
    """NaN, or anything at all."""
    width: float = 0.0
    scale: float = 0.0

    @property
    def is_evidence(self) -> bool:
        """Not if the reference is mostly NaN, or the bound is wider than the values.

        Terms that cancel exactly have no scale of their own. Then it is enough that the bound around zero is narrow.
        """
        cancels = self.scale < self.width / 100 and 1e-30 < self.width / self.elements < 1e-5
        return 2 * self.unconstrained <= self.elements and (self.width <= self.scale or cancels)


@dataclass(frozen=True)
class Comparison:
    mismatch: str | None
    weights: Mapping[str, Weight]


def portions(region: Region, extents: Sequence[int], piece: int) -> Iterator[Box]:
    """The pieces that an output is compared in. A plain product's are square, and so read the least of its operands."""
    ops, box = {node.op for node in region.nodes}, whole(extents)
    if not box or Op.MATMUL not in ops or ops & REDUCTIONS or any(map(_mixes_columns, region.nodes)):
        return pieces(box, piece)
    width = max(math.isqrt(piece), piece // volume(box[:-1]))
    bands = ((*box[:-1], box[-1][start : start + width]) for start in range(0, extents[-1], width))
    return (part for band in bands for part in pieces(band, piece))


def _mixes_columns(node: Node) -> bool:
    """Whether a few of its columns take whole rows of a product to work out."""
    source = node.args[0] if node.op in (Op.RESHAPE, Op.MATMUL, Op.CONV2D) else None
    return source is not None and bool(products_in(source))


def compare(
    xp: Any,
    region: Region,
    shape: Shape,
    inputs: Readers,
    outputs: Readers,
    tolerances: Mapping[str, Tolerance],
    piece: int,
    *,
    strict: bool = True,
    random: bool = False,
    boxes: Callable[[Sequence[int]], Iterable[Box]] | None = None,
) -> Comparison:
    """Reports the first mismatch, if there is one.

    A declared tolerance replaces the bound if `strict`. Otherwise either will do: stresses are made to magnify
    rounding, beyond what a tolerance meant for real data allows. With `random`, the inputs are normal draws.
    `boxes` gives the parts to look at in an output of some extents, if not all of it.
    """
    mismatch = None
    bounded, exact = (Reference(xp, shape, inputs, piece, exact=flag, random=random) for flag in (False, True))
    results = list(zip(region.signature.outputs, region.results, strict=True))
    weights = {tensor.name: Weight() for tensor, _ in results}
    with np.errstate(all="ignore"):
        # Outputs of one shape share their pieces, and so the work that they have in common.
        for extents in dict.fromkeys(tensor.extents(shape) for tensor, _ in results):
            for box in boxes(extents) if boxes else portions(region, extents, piece):
                memos: tuple[Memo, Memo] = {}, {}
                for tensor, node in results:
                    if tensor.extents(shape) != extents:
                        continue
                    tolerance, options = tolerances.get(tensor.name), []
                    if tolerance:
                        source = node.args[0] if node.op is Op.CAST and node.dtype.is_float else node
                        options.append(_stored(xp, _within(xp, exact.value(source, box, memos[1]), tolerance), tensor))
                    if not (tolerance and strict):
                        bound = bounded.value(node, box, memos[0])
                        options.append(bound if node.op is Op.CAST else _stored(xp, bound, tensor))
                    allowed = options[0] if len(options) == 1 else _either(xp, *options)
                    mismatch = mismatch or _mismatch(xp, tensor, box, allowed, outputs[tensor.name](box))
                    _weigh(xp, weights[tensor.name], box, allowed)
                if mismatch:
                    break
    return Comparison(mismatch, weights)


def _stored(xp: Any, value: Interval, tensor: Tensor) -> Interval:
    if not tensor.dtype.is_float:
        return value
    ends = [rounded(xp, end, tensor.dtype) for end in value.ends]
    return Interval(ends[0], ends[-1], value.wild)


def _either(xp: Any, a: Interval, b: Interval) -> Interval:
    one_is_nan = (a.low != a.low) != (b.low != b.low)
    return Interval(xp.minimum(a.low, b.low), xp.maximum(a.high, b.high), either([a.wild, b.wild, one_is_nan]))


def _within(xp: Any, value: Interval, tolerance: Tolerance) -> Interval:
    slack = xp.minimum(xp.abs(value.low.astype(xp.float64)), 1e300) * tolerance.rtol + tolerance.atol
    return Interval(xp.asarray(value.low - slack), xp.asarray(value.high + slack), value.wild)


def _mismatch(xp: Any, tensor: Tensor, box: Box, allowed: Interval, actual: Array) -> str | None:
    right = (allowed.low <= actual) & (actual <= allowed.high)  # false for a NaN
    if not somewhere(~right):
        return None
    right = right | ((allowed.low != allowed.low) & (actual != actual))
    right = xp.asarray(right if allowed.wild is None else right | allowed.wild)
    if not somewhere(~right):
        return None
    at = np.unravel_index(np.frombuffer(right.tobytes(), bool).argmin(), sides(box))
    low, high, found = (xp.broadcast_to(array, sides(box))[at].item() for array in (allowed.low, allowed.high, actual))
    expected = f"{low:.9g}" if not low < high else f"{low:.9g} to {high:.9g}"
    index = describe(side[position] for side, position in zip(box, at, strict=True))
    close = tensor.dtype is DType.F32 and low < high and max(low - found, found - high) < high - low
    return f"{tensor.name}{index} is {found:.9g}, and should be {expected}{_CLOSE if close else ''}"


def _weigh(xp: Any, weight: Weight, box: Box, allowed: Interval) -> None:
    low, high = (xp.asarray(end, xp.float64) for end in xp.broadcast_arrays(allowed.low, allowed.high))
    elements = math.prod(sides(box))
    repeats = elements // low.size
    width, scale = float((high - low).sum()), float(xp.abs(high + low).sum())
    if not math.isfinite(width + scale):
        finite = xp.isfinite(high - low)
        weight.unconstrained += repeats * int((~finite & (low != high)).sum())
        width, scale = (float(xp.where(finite, array, 0.0).sum()) for array in (high - low, xp.abs(high + low)))
    weight.elements += elements
    weight.width += repeats * width
    weight.scale += repeats * scale
