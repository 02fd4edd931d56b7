"""Subscripts: `x[0]`, `x[:, ::2]`, `x[..., None]`."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType

from cotensor_world.errors import InputError
from cotensor_world.language.builder import Builder
from cotensor_world.region import Node, Window
from cotensor_world.sizes import ONE, Ranges, Size, describe


@dataclass(frozen=True)
class Span:
    """`start:stop:step`."""

    start: Size | None = None
    stop: Size | None = None
    step: int = 1


Subscript = Size | Span | EllipsisType | None


def subscript(builder: Builder, node: Node, items: Sequence[Subscript]) -> Node:
    consumed = sum(isinstance(item, Size | Span) for item in items)
    if consumed > len(node.shape) or items.count(...) > 1:
        raise InputError(
            f"too many indices for shape {describe(node.shape)}", "Give at most one an axis, and one '...'"
        )
    full = list(items) if ... in items else [*items, ...]
    gap = full.index(...)
    full[gap : gap + 1] = [Span()] * (len(node.shape) - consumed)
    windows: list[Window] = []
    sliced, final = [], []
    for item in full:
        if isinstance(item, Span):
            window, length = _span(builder, item, node.shape[len(windows)])
            windows.append(window)
            sliced.append(length)
            final.append(length)
        elif isinstance(item, Size):
            windows.append(Window(_element(item, node.shape[len(windows)], builder.dims), 1))
            sliced.append(ONE)
        else:
            final.append(ONE)
    return builder.reshape(builder.slice(node, windows, sliced), final)


def _from_start(position: Size, extent: Size, dims: Ranges) -> Size:
    return position + extent if position.bounds(dims)[1] < 0 else position


def _element(position: Size, extent: Size, dims: Ranges) -> Size:
    index = _from_start(position, extent, dims)
    if index.bounds(dims)[0] < 0 or (extent - index).bounds(dims)[0] < 1:
        raise InputError(f"index {position} can lie outside an axis of extent {extent}", "Keep it inside at every size")
    return index


def _clamped(position: Size, extent: Size, least: Size, most: Size, dims: Ranges) -> Size:
    """NumPy clamps the ends of a slice. Here an end must be clamped at every size or at none."""
    index = _from_start(position, extent, dims)
    if (index - least).bounds(dims)[0] >= 0 and (most - index).bounds(dims)[0] >= 0:
        return index
    if (index - most).bounds(dims)[0] >= 0:
        return most
    if position.bounds(dims)[1] < 0 and (least - index).bounds(dims)[0] >= 0:
        return least
    raise InputError(
        f"the slice end {position} lies inside an axis of extent {extent} at some sizes only",
        "Narrow the dimension's min or max so that it always does",
    )


def _span(builder: Builder, span: Span, extent: Size) -> tuple[Window, Size]:
    if span.step == 0:
        raise InputError("a slice has step 0", "Use a step other than 0")
    forward = span.step > 0
    least, most = (Size.of(0), extent) if forward else (Size.of(-1), extent - 1)
    first, last = (least, most) if forward else (most, least)
    start = first if span.start is None else _clamped(span.start, extent, least, most, builder.dims)
    stop = last if span.stop is None else _clamped(span.stop, extent, least, most, builder.dims)
    length = (stop - start if forward else start - stop).ceil_div(abs(span.step))
    builder.require_positive(length, "the length of a slice")
    return Window(start, span.step), length
