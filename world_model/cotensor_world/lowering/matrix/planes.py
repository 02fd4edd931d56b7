"""Operands that a GPU can copy to shared memory without touching them: planes of aligned lines, or scattered runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from cotensor_world.lowering.lanes import Sized
from cotensor_world.lowering.matrix.stage import ProductStage
from cotensor_world.lowering.scalars import DEPTH, LOOPS, Access, Buffer, Scalar
from cotensor_world.program import ALIGNMENT
from cotensor_world.region import Op, ordered
from cotensor_world.sizes import ONE, ZERO, Ranges, Size

MAX_EXTENT = 1 << 30
"""Of a product's batches, rows, columns or depth, which its kernel counts in 32 bits."""
_MACS_A_BYTE = 100
"""About as many as a GPU does while its memory moves one."""


@dataclass(frozen=True)
class Plane:
    """Element `i` of line `j` is at `start + j * pitch + i`, where `i` and `j` are the loops `along` and `across`."""

    buffer: Buffer
    start: Size
    """It may depend on the batch."""
    along: str
    across: str
    pitch: Size


@dataclass(frozen=True)
class Runs:
    """Each 16 bytes of the depth lie together, and are zero unless `condition` holds."""

    access: Access
    condition: Scalar | None


def covering(sizes: tuple[int, ...], extent: int) -> tuple[int, ...]:
    """Those up to the first that covers `extent`."""
    return tuple(size for size, before in zip(sizes, (0, *sizes), strict=False) if before < extent)


def stride(offset: Size, loop: str) -> Size | None:
    """None unless every step of `loop` moves `offset` by the same amount."""
    step = offset.substitute(loop, Size.symbol(loop) + 1) - offset
    return None if step.symbols & LOOPS else step


def plane(access: Access, along: str, across: str, extents: Mapping[str, Size], ranges: Ranges) -> Plane | None:
    offset, unit = access.offset, ALIGNMENT // access.buffer.dtype.bytes
    pitch = extents[along].ceil_div(unit) * unit if extents[across] == ONE else stride(offset, across)
    if pitch is None or (extents[along] != ONE and stride(offset, along) != ONE):
        return None
    start = offset.substitute(along, ZERO).substitute(across, ZERO)
    aligned = pitch.multiple(ranges) % unit == 0 and start.multiple(ranges) % unit == 0
    return Plane(access.buffer, start, along, across, pitch) if aligned and pitch.bounds(ranges)[0] > 0 else None


class SizedProduct(Sized):
    def __init__(self, stage: ProductStage, dims: Ranges) -> None:
        super().__init__(stage, dims)
        self.stage = stage
        self.batches, self.depth = stage.batches.bounds(dims)[1], stage.depth.bounds(dims)[1]
        self._planes: dict[tuple[Access, str, str], Plane | None] = {}
        self.runs = cache(self._runs)

    @property
    def weight(self) -> float:
        return self.traffic + self.stage.macs.at(self.largest) / _MACS_A_BYTE

    def plane(self, access: Access, along: str, across: str) -> Plane | None:
        if (key := (access, along, across)) not in self._planes:
            self._planes[key] = plane(access, along, across, self.stage.extents, self.ranges)
        return self._planes[key]

    def run(self, access: Access, along: str, most: int) -> int:
        """The most elements, up to `most`, that always move as one aligned vector and end with the loop."""
        whole = self.stage.extents[along].multiple(self.dims)
        lanes = most
        while lanes > 1 and not (
            whole % lanes == 0 and (pattern := self.pattern(access, lanes, along)) and pattern.pieces.whole
        ):
            lanes //= 2
        return lanes

    def _runs(self, operand: Scalar) -> Runs | None:
        condition, dtype = None, self.stage.factor.dtype
        if operand.op is Op.WHERE and operand.args[2].op is Op.CONSTANT and operand.args[2].value == 0:
            condition, operand, _ = operand.args
        lanes = ALIGNMENT // dtype.bytes
        if not operand.load or operand.dtype is not dtype or self.run(operand.load, DEPTH, lanes) < lanes:
            return None
        for part in ordered([condition] if condition else [], lambda part: part.args):
            sizes = {part.size.substitute(DEPTH, Size.symbol(DEPTH, lanes) + lane) for lane in range(lanes)}
            if part.load or len(sizes) > 1:
                return None
        return Runs(operand.load, condition)

    def is_across(self, access: Access, first: str, second: str) -> bool:
        """Whether neighbours in memory are neighbours in the loop `first`, and not in `second`."""
        start = self.largest | dict.fromkeys(LOOPS, 0)
        one, other = (abs(access.offset.at(start | {loop: 1}) - access.offset.at(start)) for loop in (first, second))
        return bool(one) and one <= other
