"""Boxes: the rectangular pieces in which tensors are evaluated, so that none has to be held whole in float64."""

import math
from collections.abc import Iterator, Sequence

Box = tuple[range, ...]


def whole(extents: Sequence[int]) -> Box:
    return tuple(range(extent) for extent in extents)


def sides(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def volume(box: Box) -> int:
    return math.prod(sides(box))


def as_slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(side.start, side.stop, side.step) for side in box)


def replaced(box: Box, axis: int, side: range) -> Box:
    return (*box[:axis], side, *box[axis + 1 :])


def pieces(box: Box, limit: int) -> Iterator[Box]:
    """In row-major order, each of at most `limit` elements."""
    if volume(box) <= limit:
        yield box
        return
    first, rest = box[0], box[1:]
    step = max(limit // volume(rest), 1)
    for start in range(0, len(first), step):
        for inner in pieces(rest, limit):
            yield (first[start : start + step], *inner)


def flat_span(box: Box, extents: Sequence[int]) -> range:
    """The flat positions from the box's first element to its last."""
    first = last = 0
    for side, extent in zip(box, extents, strict=True):
        first, last = first * extent + side[0], last * extent + side[-1]
    return range(first, last + 1)


def tiling(span: range, extents: Sequence[int]) -> Iterator[Box]:
    """Boxes that hold exactly the flat positions `span`, in order."""
    if not extents:
        yield ()
        return
    inner, position = math.prod(extents[1:]), span.start
    while position < span.stop:
        row, within = divmod(position, inner)
        if within == 0 and (rows := (span.stop - position) // inner):
            yield (range(row, row + rows), *whole(extents[1:]))
            position += rows * inner
        else:
            stop = min(inner, span.stop - row * inner)
            yield from ((range(row, row + 1), *rest) for rest in tiling(range(within, stop), extents[1:]))
            position = row * inner + stop
