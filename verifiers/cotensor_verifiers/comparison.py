"""Compares a kernel's outputs with the reference, on every element."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cotensor_verifiers.boxes import Box, pieces, sides, whole
from cotensor_verifiers.enclosure import Array, Interval, rounded, somewhere
from cotensor_verifiers.reference import Memo, Reference
from cotensor_world.contract import Tolerance
from cotensor_world.dtypes import DType
from cotensor_world.region import Op, Region, Tensor
from cotensor_world.sizes import Shape, describe

Readers = Mapping[str, Callable[[Box], Array]]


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
        """Not if the reference is mostly NaN, or the bound is wider than the values."""
        return 2 * self.unconstrained <= self.elements and self.width <= self.scale


@dataclass(frozen=True)
class Comparison:
    mismatch: str | None
    weights: Mapping[str, Weight]


def compare(
    xp: Any,
    region: Region,
    shape: Shape,
    inputs: Readers,
    outputs: Readers,
    tolerances: Mapping[str, Tolerance],
    piece: int,
) -> Comparison:
    """Reports the first mismatch, if there is one."""
    mismatch = None
    bounded, exact = (Reference(xp, shape, inputs, piece, exact=flag) for flag in (False, True))
    results = list(zip(region.signature.outputs, region.results, strict=True))
    weights = {tensor.name: Weight() for tensor, _ in results}
    with np.errstate(all="ignore"):
        # Outputs of one shape share their pieces, and so the work that they have in common.
        for extents in dict.fromkeys(tensor.extents(shape) for tensor, _ in results):
            for box in pieces(whole(extents), piece):
                memos: tuple[Memo, Memo] = {}, {}
                for tensor, node in results:
                    if tensor.extents(shape) != extents:
                        continue
                    if tensor.name in tolerances:
                        allowed = _within(xp, exact.value(node, box, memos[1]), tolerances[tensor.name])
                    else:
                        allowed = bounded.value(node, box, memos[0])
                        if tensor.dtype is DType.F32 and node.op is not Op.CAST:
                            ends = [rounded(xp, end, DType.F32) for end in allowed.ends]
                            allowed = Interval(ends[0], ends[-1], allowed.wild)
                    mismatch = mismatch or _mismatch(xp, tensor, box, allowed, outputs[tensor.name](box))
                    _weigh(xp, weights[tensor.name], box, allowed)
                if mismatch:
                    break
    return Comparison(mismatch, weights)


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
    return f"{tensor.name}{index} is {found:.9g}, and should be {expected}"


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
