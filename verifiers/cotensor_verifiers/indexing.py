"""Tests the check that stands in for a proof of bounds where indices come from data."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from cotensor_tools.runner.client import RunError
from cotensor_tools.runner.service import Placement
from cotensor_verifiers.arena import Arena
from cotensor_verifiers.boxes import tiling
from cotensor_verifiers.distributions import NORMAL
from cotensor_verifiers.enclosure import rounded
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.trial import Examiner, Fault
from cotensor_world.dtypes import DType
from cotensor_world.indices import deciding, declared, ends_of
from cotensor_world.obligations.kernels import GUARD
from cotensor_world.records import Result
from cotensor_world.region import Region, Take, Tensor
from cotensor_world.sizes import Shape

_LEAPS = (3_000_017, 23_000_009, 700_000_001, 1 << 32)
"""The first few land outside all memory without overflowing an address. The last changes no bit of the low word."""


class Undrawn(Finding):
    """No valid inputs were found at the shape, so this says nothing of the kernel."""


@dataclass(frozen=True)
class _Spot:
    """Some flat positions of an input."""

    tensor: Tensor
    span: range

    def __str__(self) -> str:
        if len(self.span) > 1:
            return f"all of {self.tensor.name}"
        return f"element {self.span.start} of {self.tensor.name}" if self.tensor.shape else self.tensor.name


def _farthest(holds: Callable[[int], bool], start: int, end: int) -> int:
    """The last value on the way from `start` to `end` before `holds` turns false. It holds at `start`."""
    direction, step, growing = (1 if end > start else -1), 1, True
    while step:
        if step <= abs(end - start) and holds(start + direction * step):
            start, step = start + direction * step, step * 2 if growing else step // 2
        else:
            step, growing = step // 2, False
    return start


class _Probe:
    def __init__(self, examiner: Examiner, arena: Arena, region: Region, shape: Shape) -> None:
        self._examiner, self._arena, self._region, self._shape = examiner, arena, region, shape
        self._arguments = examiner.draw(arena, region, shape, NORMAL)
        self.doing = "on drawing inputs"

    def strays(self, take: Take, surely: bool = True) -> bool:
        reference = self._examiner.reference(self._arena, self._region, self._shape, self._arguments)
        return reference.strays(take, surely=surely)

    def _plant(self, spot: _Spot, value: int) -> None:
        xp, dtype, position = self._examiner.xp, spot.tensor.dtype, self._region.signature.inputs.index(spot.tensor)
        values = rounded(xp, xp.full(1, float(value)), dtype) if dtype.is_float else xp.full(1, value, xp.int64)
        if isinstance(place := self._arguments[position], Placement):
            self._arena.write(place, spot.span, values)
        else:
            self._arguments[position] = values.tolist()[0]

    def _is_safe(self, take: Take, spot: _Spot, value: int) -> bool:
        self._plant(spot, value)
        return not self.strays(take)

    def _is_held(self, take: Take, tensor: Tensor, value: int) -> bool:
        """Whether the steps to the index still fit their types, which were chosen from the declared ranges."""
        inputs = {other.name: declared(other) for other in self._region.signature.inputs}
        low, high = inputs[tensor.name]
        ends = ends_of([take.indices], self._shape, inputs | {tensor.name: (min(low, value), max(high, value))})
        whole = ((node.dtype.limits, *found) for node, found in ends.items() if not node.dtype.is_float)
        return all(least <= low and high <= most for (least, most), low, high in whole)

    def _bad_values(self, take: Take, spot: _Spot, good: int) -> Iterator[int]:
        """On each side the nearest, the farthest, and some between."""
        tensor = spot.tensor
        limits = tensor.dtype.finite_range if tensor.shape else declared(tensor)  # the guard checks a scalar's range
        is_safe = partial(self._is_safe, take, spot)
        for side, limit in zip((-1, 1), limits, strict=True):
            end = int(min(max(limit, DType.I64.limits[0]), DType.I64.limits[1]))
            if not is_safe(huge := _farthest(partial(self._is_held, take, tensor), good, end)):
                nearest = _farthest(is_safe, good, huge) + side if is_safe(good) else huge
                between = [good + side * leap for leap in _LEAPS if leap < abs(huge - good)]
                yield from (value for value in dict.fromkeys([nearest, *between, huge]) if not is_safe(value))

    def _call(self, take: Take, spot: _Spot, value: int) -> None:
        arena = self._arena
        self.doing = f"with {spot} set to {value}, which is out of range for {take.label}"
        self._plant(spot, value)
        before = arena.input_fingerprints()
        report = self._examiner.launch(arena, self._arguments, 0)  # any other poison could pass for the flag
        self._examiner.require_contained(arena, before)
        if report is None:
            raise Fault(GUARD, "the call was not reported")

    def _calls_at(self, take: Take, spot: _Spot) -> int:
        position = self._region.signature.inputs.index(spot.tensor)
        if isinstance(given := self._arguments[position], Placement):
            read = self._arena.reader(given)
            kept = self._examiner.xp.concatenate([read(box).reshape(-1) for box in tiling(spot.span, given.shape)])
        values = list(self._bad_values(take, spot, int(kept[0] if isinstance(given, Placement) else given)))
        for value in values:
            self._call(take, spot, value)
        self._arguments[position] = given
        if isinstance(given, Placement):
            self._arena.write(given, spot.span, kept)
        return len(values)

    def calls(self, take: Take) -> int:
        """Spoils the first, a middle and the last element of each input, or all if none of those reaches the take."""
        made = 0
        for tensor in deciding(self._region.signature, [take]):
            count = math.prod(tensor.extents(self._shape))
            spots = [_Spot(tensor, range(at, at + 1)) for at in dict.fromkeys((0, count // 2, count - 1))]
            made += sum(self._calls_at(take, spot) for spot in spots) or self._calls_at(
                take, _Spot(tensor, range(count))
            )
        return made


def probe_indices(examiner: Examiner, arena: Arena, region: Region, shape: Shape) -> Finding:
    """Calls the loaded kernel with indices that are out of range, and then with valid ones."""
    probe = _Probe(examiner, arena, region, shape)
    if stray := next((take for take in region.takes if probe.strays(take, surely=False)), None):
        return Undrawn(Result.INCONCLUSIVE, f"no inputs were found that keep {stray.label} in range")
    try:
        with examiner.exclusive():
            calls = [probe.calls(take) for take in region.takes]
        probe.doing = "on a valid call after those that were out of range"
        if not examiner.examine(arena, region, shape, NORMAL).elements:
            return Undrawn(Result.INCONCLUSIVE, f"{probe.doing}: no valid inputs were found")
    except Fault as fault:
        return Finding(Result.FAIL, f"{probe.doing}: {fault}")
    except RunError as error:
        return Finding(Result.INCONCLUSIVE if error.transient else Result.FAIL, f"{probe.doing}: {error}")
    safe = [take.label for take, made in zip(region.takes, calls, strict=True) if not made]
    return Finding(
        Result.PASS,
        f"{sum(calls)} calls with an index out of range were reported, and wrote only their outputs; "
        "a valid call after them was right" + "".join(f"; no input drove {label} out of range" for label in safe),
    )
