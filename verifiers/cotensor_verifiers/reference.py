"""Evaluates a region on demand, a box at a time. It reads the region's graph and nothing of the lowering."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from cotensor_verifiers.boxes import Box, flat_span, pieces, replaced, sides, tiling, volume, whole
from cotensor_verifiers.enclosure import Arithmetic, Array, Interval, either, somewhere
from cotensor_verifiers.products import Products, unrounded
from cotensor_world.region import REDUCTIONS, Convolution, Node, Op, Take, ordered
from cotensor_world.sizes import Shape

Memo = dict[tuple[Node, Box], Interval]
"""What is known within one piece of work."""
_NOWHERE = 1 << 62


class Reference:
    def __init__(
        self,
        xp: Any,
        shape: Shape,
        inputs: Mapping[str, Callable[[Box], Array]],
        piece: int,
        *,
        exact: bool = False,
        random: bool = False,
    ) -> None:
        """Each of `inputs` reads a box of that input, as float64 or int64. No array gets much over `piece` elements.

        `random` says that the inputs are independent normal draws.
        """
        self._xp, self._shape, self._inputs, self._piece = xp, shape, inputs, piece
        self._arithmetic = Arithmetic(xp, exact=exact)
        self._products = Products(self._arithmetic, shape, random).summed
        self._reductions: Memo = {}
        self._extents: dict[Node, tuple[int, ...]] = {}

    def _extent(self, node: Node) -> tuple[int, ...]:
        if node not in self._extents:
            self._extents[node] = node.extents(self._shape)
        return self._extents[node]

    def value(self, node: Node, box: Box, memo: Memo) -> Interval:
        """Its arrays have the box's rank, and extent 1 along axes that they do not vary on."""
        if (node, box) not in memo:
            memo[node, box] = self._evaluate(node, box, memo).map(self._xp.asarray)
        return memo[node, box]

    def filled(self, node: Node, box: Box, memo: Memo) -> Interval:
        return self.value(node, box, memo).map(lambda array: self._xp.broadcast_to(array, sides(box)))

    def _evaluate(self, node: Node, box: Box, memo: Memo) -> Interval:
        xp = self._xp
        match node.op:
            case Op.INPUT:
                values = self._inputs[node.name](box)
                return Interval(values, values, given=True)
            case Op.CONSTANT | Op.SIZE:
                return self._arithmetic.constant(
                    node.size.at(self._shape) if node.op is Op.SIZE else node.value, node.dtype, 0
                )
            case Op.ARANGE:
                values = xp.arange(box[0].start, box[0].stop, box[0].step, dtype=xp.int64)
                return Interval(values, values)
            case Op.BROADCAST:
                extents = self._extent(node.args[0])
                return self.value(
                    node.args[0],
                    tuple(range(1) if n == 1 else side for side, n in zip(box, extents, strict=True)),
                    memo,
                )
            case Op.TRANSPOSE:
                beneath = tuple(box[node.axes.index(axis)] for axis in range(len(box)))
                return self.value(node.args[0], beneath, memo).map(lambda array: array.transpose(node.axes))
            case Op.SLICE:
                return self._slice(node, box, memo)
            case Op.RESHAPE:
                return self._reshape(node, box, memo)
            case Op.CONCATENATE:
                return self._concatenate(node, box, memo)
            case Op.TAKE:
                return self._take(node, box, memo)
            case Op.MATMUL:
                return self._remembered(node, box, memo, self._matmul)
            case Op.CONV2D:
                return self._remembered(node, box, memo, self._conv2d)
        if node.op in REDUCTIONS:
            return self._remembered(node, box, memo, self._argmax if node.op is Op.ARGMAX else self._reduce)
        return self._arithmetic.apply(node, [self.value(arg, box, memo) for arg in node.args])

    def _joined(self, parts: Sequence[Interval], axis: int) -> Interval:
        xp = self._xp
        if len(parts) == 1:
            return parts[0]
        wild = None
        if any(part.wild is not None for part in parts):
            wild = xp.concatenate([xp.zeros(p.low.shape, bool) if p.wild is None else p.wild for p in parts], axis)
        return Interval(
            xp.concatenate([p.low for p in parts], axis), xp.concatenate([p.high for p in parts], axis), wild
        )

    def _in_halves(self, node: Node, box: Box) -> Interval:
        axis, side = next((axis, side) for axis, side in enumerate(box) if len(side) > 1)
        halves = (replaced(box, axis, half) for half in (side[: len(side) // 2], side[len(side) // 2 :]))
        return self._joined([self.filled(node, half, {}).map(self._xp.array) for half in halves], axis)

    def _slice(self, node: Node, box: Box, memo: Memo) -> Interval:
        beneath = []
        for side, window in zip(box, node.windows, strict=True):
            ends = [window.start.at(self._shape) + position * window.step for position in (side[0], side[-1])]
            beneath.append(range(min(ends), max(ends) + 1, side.step * abs(window.step) if len(side) > 1 else 1))
        directions = tuple(slice(None, None, -1 if window.step < 0 else 1) for window in node.windows)
        return self.value(node.args[0], tuple(beneath), memo).map(lambda array: array[directions])

    def _reshape(self, node: Node, box: Box, memo: Memo) -> Interval:
        (source,) = node.args
        old, new = self._extent(source), self._extent(node)
        if [n for n in old if n != 1] == [n for n in new if n != 1]:
            kept = iter(side for side, n in zip(box, new, strict=True) if n != 1)
            beneath = tuple(range(1) if n == 1 else next(kept) for n in old)

            def with_unit_axes(array: Array) -> Array:
                lengths = iter(length for length, n in zip(array.shape, old, strict=True) if n != 1)
                return array.reshape([1 if n == 1 else next(lengths) for n in new])

            return self.value(source, beneath, memo).map(with_unit_axes)
        # The box is cut from the smallest run of flat positions that is itself a box around it.
        first = next((axis for axis, side in enumerate(box) if len(side) > 1), len(box) - 1)
        hull = (*box[:first], range(box[first][0], box[first][-1] + 1), *(range(n) for n in new[first + 1 :]))
        if volume(hull) > 4 * self._piece:
            return self._in_halves(node, box)
        runs = [
            self.filled(source, part, memo).map(lambda a: a.reshape(-1)) for part in tiling(flat_span(hull, new), old)
        ]
        within = tuple(
            slice(side[0] - outer[0], side[-1] - outer[0] + 1, side.step) for side, outer in zip(box, hull, strict=True)
        )
        return self._joined(runs, 0).map(lambda array: array.reshape(sides(hull))[within])

    def _concatenate(self, node: Node, box: Box, memo: Memo) -> Interval:
        (axis,) = node.axes
        side, start, parts = box[axis], 0, []
        for arg in node.args:
            stop = start + self._extent(arg)[axis]
            inside = side[len(range(side.start, start, side.step)) : len(range(side.start, stop, side.step))]
            if inside:
                moved = range(inside[0] - start, inside[-1] - start + 1, side.step)
                parts.append(self.filled(arg, replaced(box, axis, moved), memo))
            start = stop
        return self._joined(parts, axis)

    def strays(self, take: Take, *, surely: bool) -> bool:
        """Whether some index is out of range. One that is computed from reals may be in doubt."""
        extent = take.extent.at(self._shape)
        for box in pieces(whole(self._extent(take.indices)), self._piece):
            with np.errstate(all="ignore"):
                found = self.value(take.indices, box, {})
            least, most = (found.high, found.low) if surely else (found.low, found.high)
            if int(least.min()) < -extent or int(most.max()) >= extent:
                return True
        return False

    def _take(self, node: Node, box: Box, memo: Memo) -> Interval:
        """An index that rounding leaves in doubt between two neighbours gives either's value."""
        (axis,), indices = node.axes, node.args[1]
        after = axis + len(indices.shape)
        at = self.filled(indices, box[axis:after], memo)
        around = (*box[:axis], range(1), *box[after:])
        first = self._gathered(node, around, at.low).map(lambda array: array.reshape(sides(box)))
        if at.low is at.high or not somewhere(self._xp.asarray(at.low != at.high)):
            return first
        last = self._gathered(node, around, at.high).map(lambda array: array.reshape(sides(box)))
        far = self._xp.asarray(at.high - 1 > at.low).reshape((1,) * axis + at.low.shape + (1,) * len(box[after:]))
        return self._arithmetic.one_of(node, first, last, far)

    def _gathered(self, node: Node, around: Box, indices: Array) -> Interval:
        """The take's operand in `around`, but at `indices` along its axis. It is evaluated only near them."""
        xp, (axis,), source = self._xp, node.axes, node.args[0]
        extent, step = self._extent(source)[axis], max(self._piece // volume(around), 1)
        flat = xp.minimum(xp.maximum(indices.reshape(-1), -extent), extent - 1) % extent
        order = xp.argsort(flat)
        rising, parts = flat[order], []
        changes = xp.flatnonzero(rising[1:] // step != rising[:-1] // step) + 1 if flat.size > 1 else flat[:0]
        for start, stop in pairwise([0, *changes.tolist(), flat.size]):
            span = range(int(rising[start]), int(rising[stop - 1]) + 1)
            near = self.filled(source, replaced(around, axis, span), {})
            parts.append(near.map(partial(xp.take, indices=rising[start:stop] - span.start, axis=axis)))
        return self._joined(parts, axis).map(partial(xp.take, indices=xp.argsort(order), axis=axis))

    def _remembered(self, node: Node, box: Box, memo: Memo, compute: Callable[[Node, Box, Memo], Interval]) -> Interval:
        """Reductions are small and slow, and neighbouring pieces often need the same one."""
        if (node, box) not in self._reductions:
            result = compute(node, box, memo)
            while len(self._reductions) > 64 or sum(volume(kept) for _, kept in self._reductions) > 8 * self._piece:
                del self._reductions[next(iter(self._reductions))]
            self._reductions[node, box] = result
        return self._reductions[node, box]

    def _fold(
        self,
        node: Node,
        box: Box,
        memo: Memo,
        folds: Sequence[str],
        terms: Callable[[Interval, Box], Sequence[Array | None]],
    ) -> list[Array | None]:
        """Reduces each array that `terms` makes of the operand with the named method: sum, max or min."""
        xp, (operand,) = self._xp, node.args
        extents = self._extent(operand)
        full = tuple(range(extents[axis]) if axis in node.axes else side for axis, side in enumerate(box))
        combine = {"sum": xp.add, "max": xp.maximum, "min": xp.minimum}
        totals: list[Array] = [None] * len(folds)
        begun: set[Box] = set()
        for piece in pieces(full, self._piece):
            # Pieces of one axis all have the same cuts on the axes after it, so two targets are equal or apart.
            target = tuple(
                range(1) if axis in node.axes else range(box[axis].index(side[0]), box[axis].index(side[-1]) + 1)
                for axis, side in enumerate(piece)
            )
            place = tuple(slice(side.start, side.stop) for side in target)
            arrays = terms(self.filled(operand, piece, memo if piece == full else {}), piece)
            for number, (fold, array) in enumerate(zip(folds, arrays, strict=True)):
                if array is not None:
                    part = getattr(array, fold)(axis=node.axes, keepdims=True)
                    total = totals[number] = (
                        xp.zeros(sides(box), part.dtype) if totals[number] is None else totals[number]
                    )
                    total[place] = combine[fold](total[place], part) if target in begun else part
            begun.add(target)
        return totals

    def _reduce(self, node: Node, box: Box, memo: Memo) -> Interval:
        fold, arithmetic = node.op.value, self._arithmetic
        real = node.args[0].dtype.is_float

        def terms(value: Interval, _: Box) -> Sequence[Array | None]:
            return (
                value.low,
                value.high,
                value.wild,
                arithmetic.size(value.low, value.high) if real and fold == "sum" else None,
            )

        low, high, wild, sizes = self._fold(node, box, memo, (fold, fold, "max", "sum"), terms)
        if sizes is not None:
            return arithmetic.summed(
                low, high, sizes, math.prod(self._extent(node.args[0])[a] for a in node.axes), wild
            )
        return arithmetic.settle(low, high, 0, wild) if real else Interval(low, high)

    def _argmax(self, node: Node, box: Box, memo: Memo) -> Interval:
        """From the first position that could hold the maximum to the last that could beat all before it."""
        xp, extents = self._xp, self._extent(node.args[0])
        (floor,) = self._fold(node, box, memo, ["max"], lambda value, _: [value.low])
        assert floor is not None

        def terms(value: Interval, piece: Box) -> Sequence[Array | None]:
            position = xp.zeros((1,) * len(piece), xp.int64)
            for axis in node.axes:
                along = xp.arange(piece[axis].start, piece[axis].stop, dtype=xp.int64)
                position = position * extents[axis] + along.reshape([-1 if a == axis else 1 for a in range(len(piece))])
            rows = (
                slice(None) if a in node.axes else slice(box[a].index(s[0]), box[a].index(s[-1]) + 1)
                for a, s in enumerate(piece)
            )
            least, is_nan = floor[tuple(rows)], value.low != value.low
            could_beat = either([value.high > least, value.wild])
            return (
                xp.where(either([value.high >= least, is_nan, value.wild]), position, _NOWHERE),
                xp.where((value.low == least) | is_nan, position, _NOWHERE),
                xp.where(could_beat, position, -1),
            )

        first, sure, last = self._fold(node, box, memo, ("min", "min", "max"), terms)
        return Interval(first, xp.maximum(sure, last))

    def _matmul(self, node: Node, box: Box, memo: Memo) -> Interval:
        (left, right), inner = unrounded(node), node.terms.at(self._shape)
        # Each part of a normalised row needs all of it, so those go a few whole rows at a time.
        normalised = any(part.op in REDUCTIONS for part in ordered([left], lambda part: part.args))
        if normalised and volume(box[:-1]) > max(self._piece // inner, 1):
            return self._in_halves(node, box)
        step = max(4 * self._piece // max(volume(box[:-1]), volume(box[:-2]) * len(box[-1])), 1)

        def factors() -> Iterator[tuple[Interval, Interval]]:
            for start in range(0, inner, step):
                span, scope = range(start, min(start + step, inner)), memo if step >= inner else {}
                yield self.filled(left, (*box[:-1], span), scope), self.filled(right, (*box[:-2], span, box[-1]), scope)

        return self._products(node, factors())

    def _conv2d(self, node: Node, box: Box, memo: Memo) -> Interval:
        """Each group is a product of its filters with its windows."""
        assert node.convolution is not None
        per_group = self._extent(node)[1] // node.convolution.groups
        parts = []
        for group, members in groupby(box[1], lambda channel: channel // per_group):
            channels = list(members)
            part = replaced(box, 1, range(channels[0], channels[-1] + 1, box[1].step))
            parts.append(self._products(node, self._group_factors(node, part, group)))
        return self._joined(parts, 1).map(lambda array: array.reshape(sides(box)))

    def _group_factors(self, node: Node, box: Box, group: int) -> Iterator[tuple[Interval, Interval]]:
        """Filters as [channels, taps] and windows as [batch, taps, positions], a few taps at a time."""
        assert node.convolution is not None
        (image, filters), batch = node.args, box[0]
        _, depth, height, width = self._extent(filters)
        # Windows that lie apart are cut from more elements than they hold.
        sparsity = max(math.prod(node.convolution.stride) * box[2].step * box[3].step // (height * width), 1)
        step = max(4 * self._piece // max(len(box[1]), volume((batch, *box[2:])) * sparsity), 1)
        for taps in pieces(whole((depth, height, width)), step):
            channels = range(group * depth + taps[0].start, group * depth + taps[0].stop)
            weights = self.filled(filters, (box[1], *taps), {})
            windows = self._windows(image, node.convolution, replaced(box, 1, channels), taps[1:])
            yield weights.map(lambda array: array.reshape(len(box[1]), -1)), windows

    def _windows(self, image: Node, convolution: Convolution, box: Box, taps: Box) -> Interval:
        """What `taps` read at the output positions of `box`, whose second side counts the input's channels."""
        xp, shape = self._xp, (len(box[0]), len(box[1]) * volume(taps), volume(box[2:]))
        inside, within, indices, lengths = [], [], [], []
        for axis, (outputs, offsets) in enumerate(zip(box[2:], taps, strict=True)):
            stride, dilation = convolution.stride[axis], convolution.dilation[axis]
            first, last = (
                outputs[end] * stride + offsets[end] * dilation - convolution.padding[axis][0] for end in (0, -1)
            )
            by_output, by_tap = outputs.step * stride * (len(outputs) > 1), dilation * (len(offsets) > 1)
            step = math.gcd(by_output, by_tap) or 1
            padded = range(first, last + 1, step)
            start, stop = (len(range(first, min(end, last + 1), step)) for end in (0, self._extent(image)[2 + axis]))
            inside.append(padded[start:stop])
            within.append(slice(start, stop))
            lengths.append(len(padded))
            indices.append((xp.arange(len(offsets))[:, None] * by_tap + xp.arange(len(outputs)) * by_output) // step)
        if not all(inside):
            zeros = xp.zeros(shape)
            return Interval(zeros, zeros)

        def gathered(array: Array) -> Array:
            canvas = xp.zeros((*array.shape[:2], *lengths), array.dtype)
            canvas[:, :, within[0], within[1]] = array
            flat = indices[0][:, None, :, None] * lengths[1] + indices[1][None, :, None, :]
            return canvas.reshape(*array.shape[:2], -1).take(flat.reshape(-1), axis=2).reshape(shape)

        read = tuple(range(side[0], side[-1] + 1, side.step) for side in inside)
        return self.filled(image, (*box[:2], *read), {}).map(gathered)
