"""Turns a box of elements into the runs and loops of the DMA."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from cotensor_world.accelerator.instructions import MAX_COUNT, Loop


class Span(NamedTuple):
    """One axis of a box. Positions outside `first` to `stop` are padding."""

    extent: int
    memory: int
    chip: int
    first: int
    stop: int
    channel: bool = False
    """It indexes the tables, so it is merged with no other."""

    @staticmethod
    def whole(extent: int, memory: int, chip: int, channel: bool = False) -> "Span":
        return Span(extent, memory, chip, 0, extent, channel)

    @property
    def padded(self) -> bool:
        return (self.first, self.stop) != (0, self.extent)

    def around(self, inner: "Span") -> "Span | None":
        dense = (self.memory, self.chip) == (inner.memory * inner.extent, inner.chip * inner.extent)
        if not dense or inner.padded or self.channel or inner.channel:
            return None
        extent, first, stop = (number * inner.extent for number in (self.extent, self.first, self.stop))
        is_run = (inner.memory, inner.chip) == (1, 1)
        return Span(extent, inner.memory, inner.chip, first, stop) if is_run or extent <= MAX_COUNT else None


class Transfer(NamedTuple):
    """One instruction's worth. Offsets are from the box's first position, padding included, in elements."""

    memory: int
    chip: int
    run: Span
    loops: tuple[Span, ...]

    def encoded_loops(self, element_bytes: int) -> tuple[Loop, ...]:
        return tuple(Loop(span.extent, span.memory * element_bytes, span.chip) for span in self.loops)


_ONCE = Span.whole(1, 0, 0)


def transfers(spans: Sequence[Span]) -> Iterator[Transfer]:
    """`spans` come innermost first, and at most two are padded. Loops beyond the DMA's three become instructions."""
    merged: list[Span] = []
    for span in spans:
        if span.extent > 1 or span.padded or span.channel:
            if merged and (joined := span.around(merged[-1])):
                merged[-1] = joined
            else:
                merged.append(span)
    run = next((span for span in merged if (span.memory, span.chip) == (1, 1) and span.extent > 1), None)
    loops = sorted((span for span in merged if span is not run), key=lambda span: not span.padded)
    inner, rest = (*loops, _ONCE, _ONCE, _ONCE)[:3], loops[3:]
    for position in product(*(range(span.extent) for span in rest)):
        memory = sum(at * span.memory for at, span in zip(position, rest, strict=True))
        chip = sum(at * span.chip for at, span in zip(position, rest, strict=True))
        yield Transfer(memory, chip, run or Span.whole(1, 1, 1), inner)
