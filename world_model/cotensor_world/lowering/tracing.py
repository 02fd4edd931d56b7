"""Turns tensors into scalars by pushing an index through the graph. Views vanish into index arithmetic."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

from cotensor_world.dtypes import DType
from cotensor_world.lowering.idioms import cheaper
from cotensor_world.lowering.scalars import (
    COL,
    ROW,
    Access,
    Buffer,
    Home,
    Index,
    Position,
    Scalar,
    flatten,
    positions_in,
)
from cotensor_world.region import PRODUCTS, REDUCTIONS, Node, Op, ordered
from cotensor_world.sizes import ONE, ZERO, Quotient, Range, Ranges, Size, product

MAX_COPIES = 8
"""A computed tensor that one kernel needs at more indices than this is stored instead."""


@dataclass(frozen=True)
class Frame:
    """A shape seen as rows and columns: `COL` runs over `axes`, and `ROW` over the others."""

    shape: tuple[Size, ...]
    axes: tuple[int, ...]
    reducing: bool

    @cached_property
    def rows(self) -> Size:
        return product(size for axis, size in enumerate(self.shape) if axis not in self.axes)

    @cached_property
    def cols(self) -> Size:
        return product(self.shape[axis] for axis in self.axes)


def loop_ranges(dims: Ranges, extents: Mapping[str, Size]) -> dict[str, Range]:
    return {**dims, **{name: Range(min=0, max=size.bounds(dims)[1] - 1) for name, size in extents.items()}}


class Indexer:
    """Index arithmetic that knows the extents of the loop variables."""

    def __init__(self, extents: Mapping[str, Size], dims: Ranges) -> None:
        self.extents, self.ranges = dict(extents), loop_ranges(dims, extents)

    def below(self, index: Size, limit: Size) -> bool:
        """Whether `index < limit` is sure to hold."""
        gap = limit - index
        for name, extent in self.extents.items():
            terms = [(m, c) for m, c in gap.terms if any(name in atom.symbols for atom in m)]
            if all(c < 0 and not any(isinstance(atom, Quotient) for atom in m) for m, c in terms):
                gap = gap.substitute(name, extent - 1)
        return gap.bounds(self.ranges)[0] > 0

    def loop(self, name: str) -> Index:
        """The index of an axis that a loop variable runs over."""
        return self.unflatten(Size.symbol(name), [self.extents[name]])

    def quotient(self, index: Size, divisor: Size) -> Size:
        whole, rest = index.divide(divisor)
        return whole if rest.bounds(self.ranges)[0] >= 0 and self.below(rest, divisor) else index // divisor

    def unflatten(self, flat: Size, shape: Sequence[Size]) -> Index:
        index = [ZERO] * len(shape)
        moving = [axis for axis, size in enumerate(shape) if size != ONE]
        for axis in reversed(moving):
            above = ZERO if axis == moving[0] else self.quotient(flat, shape[axis])
            index[axis], flat = flat - above * shape[axis], above
        return tuple(index)

    def reshape(self, index: Index, old: Sequence[Size], new: Sequence[Size]) -> Index:
        """The same element's index in another shape. Runs of axes with equal products are mapped separately."""
        for i in range(1, len(old)):
            for j in range(1, len(new)):
                if product(old[:i]) == product(new[:j]):
                    return self.reshape(index[:i], old[:i], new[:j]) + self.reshape(index[i:], old[i:], new[j:])
        return self.unflatten(flatten(index, old), new)

    def beneath(self, view: Node, index: Index) -> Index:
        """Where an element of a view lies in its operand."""
        shape = view.args[0].shape
        match view.op:
            case Op.BROADCAST:
                return tuple(ZERO if size == ONE else position for position, size in zip(index, shape, strict=True))
            case Op.TRANSPOSE:
                return tuple(index[view.axes.index(axis)] for axis in range(len(shape)))
            case Op.SLICE:
                return tuple(w.start + position * w.step for position, w in zip(index, view.windows, strict=True))
        return self.reshape(index, view.shape, shape)

    def above(self, view: Node, part: int, index: Index) -> Index:
        """Where an element of a view's operand number `part` lies in the view."""
        if view.op is Op.TRANSPOSE:
            return tuple(index[axis] for axis in view.axes)
        if view.op is Op.RESHAPE:
            return self.reshape(index, view.args[0].shape, view.shape)
        (axis,) = view.axes
        start = sum((arg.shape[axis] for arg in view.args[:part]), ZERO)
        return (*index[:axis], index[axis] + start, *index[axis + 1 :])


@dataclass(frozen=True)
class Sources:
    """What a tracer is told about the rest of the program."""

    dims: Ranges
    labels: Mapping[Node, str]
    substitutes: Mapping[Node, Node]
    cuts: frozenset[Node]
    """Always read from memory, even where they could be computed in place."""
    stored: Callable[[Node], Buffer]
    """The buffer that holds a node."""


class Tracer(Indexer):
    def __init__(self, extents: Mapping[str, Size], sources: Sources) -> None:
        super().__init__(extents, sources.dims)
        self.sources = sources
        self.inlined: set[Node] = set()
        """Reductions and products that are computed in this stage."""
        self.loaded: dict[Node, None] = {}
        """Tensors that are read from memory."""
        self._values: dict[tuple[Node, Index], Scalar] = {}
        self._scalars: dict[tuple[object, ...], Scalar] = {}
        self._copies: Counter[Node] = Counter()
        self._positions: dict[Position, Scalar] = {}

    def _defining(self, size: Size) -> tuple[Scalar, ...]:
        return tuple(self._positions[position] for position in dict.fromkeys(positions_in(size)))

    def _intern(self, scalar: Scalar) -> Scalar:
        key = (scalar.op, scalar.args, scalar.dtype, scalar.access, repr(scalar.value), scalar.size)
        return self._scalars.setdefault(key, scalar)

    def cast(self, value: Scalar, dtype: DType) -> Scalar:
        return value if value.dtype is dtype else self._intern(Scalar(Op.CAST, (value,), dtype))

    def _integer(self, size: Size) -> Scalar:
        return self._intern(Scalar(Op.SIZE, self._defining(size), self._holding(size), size=size))

    def _holding(self, size: Size) -> DType:
        return DType.I64 if max(map(abs, size.bounds(self.ranges))) > DType.I32.limits[1] else DType.I32

    def _less(self, first: Size, second: Size) -> Scalar:
        return self._intern(Scalar(Op.LT, (self._integer(first), self._integer(second)), DType.BOOL))

    def _load(self, node: Node, index: Index) -> Scalar:
        self.loaded[node] = None
        buffer = self.sources.stored(node)
        label = buffer.name if buffer.home is Home.INPUT else self.sources.labels.get(node, "")
        access = Access(buffer, index)
        return self._intern(Scalar(Op.INPUT, self._defining(access.offset), buffer.dtype, access, label=label))

    def value(self, node: Node, index: Index, *, computed: bool = False) -> Scalar:
        """One element of `node`. With `computed`, this stage is the one that must produce it."""
        node = self.sources.substitutes.get(node, node)
        if computed:
            return self._compute(node, index)
        if (node, index) not in self._values:
            self._copies[node] += bool(node.args) and any(arg.args for arg in node.args)
            stored = node in self.sources.cuts or self._copies[node] > MAX_COPIES
            self._values[node, index] = self._load(node, index) if stored else self._compute(node, index)
        return self._values[node, index]

    def _compute(self, node: Node, index: Index) -> Scalar:
        match node.op:
            case Op.INPUT:
                return self._load(node, index)
            case Op.CONSTANT:
                return self._intern(Scalar(Op.CONSTANT, (), node.dtype, value=node.value))
            case Op.SIZE | Op.ARANGE:
                return self._integer(index[0] if node.op is Op.ARANGE else node.size)
            case Op.CONCATENATE:
                return self._part(node, index)
            case Op.BROADCAST | Op.RESHAPE | Op.TRANSPOSE | Op.SLICE:
                return self.value(node.args[0], self.beneath(node, index))
            case Op.PATCHES:
                return self._patch(node, index)
            case Op.TAKE | Op.POSITION:
                return self._take(node, index)
        if node.op in PRODUCTS:
            return self._sum(node, index)
        if node.op in REDUCTIONS:
            return self._reduction(node, index)
        args = [self.value(arg, index) for arg in node.args]
        scalar = Scalar(node.op, tuple(args), node.dtype, label=self.sources.labels.get(node, ""))
        return self._intern(cheaper(scalar, self._intern))

    def _part(self, node: Node, index: Index) -> Scalar:
        """Selects among the parts. Each is read at a wrapped index, so the ones not chosen stay in bounds too."""
        (axis,) = node.axes
        position, stop, result = index[axis], node.shape[axis], None
        for part in reversed(node.args):
            length = part.shape[axis]
            start = stop - length
            if not self.below(position, start) and not self.below(stop - 1, position):
                wrapped = position - start - self.quotient(position - start, length) * length
                value = self.value(part, (*index[:axis], wrapped, *index[axis + 1 :]))
                if result is not None:
                    value = self._intern(Scalar(Op.WHERE, (self._less(position, stop), value, result), node.dtype))
                result = value
            stop = start
        assert result is not None
        return result

    def _patch(self, node: Node, index: Index) -> Scalar:
        """Padding is read at a wrapped index, which stays in bounds, and then replaced by zero."""
        assert node.convolution is not None
        convolution, (image,) = node.convolution, node.args
        place, inside = list(index[:2]), []
        for axis, length in enumerate(image.shape[2:]):
            position = index[4 + axis] * convolution.stride[axis] + index[2 + axis] * convolution.dilation[axis]
            before, after = convolution.padding[axis]
            inside += [self._less(Size.of(before - 1), position)] if before else []
            inside += [self._less(position, length + before)] if after else []
            if before or after:
                position += length * before - before
                position -= self.quotient(position, length) * length
            place.append(position)
        value = self.value(image, tuple(place))
        if not inside:
            return value
        within = reduce(lambda a, b: self._intern(Scalar(Op.AND, (a, b), DType.BOOL)), inside)
        zero = self._intern(Scalar(Op.CONSTANT, (), node.dtype))
        return self._intern(Scalar(Op.WHERE, (within, value, zero), node.dtype))

    def _reduction(self, node: Node, index: Index) -> Scalar:
        (operand,) = node.args
        if product(operand.shape[axis] for axis in node.axes) == ONE:
            return self._integer(ZERO) if node.op is Op.ARGMAX else self.cast(self.value(operand, index), node.dtype)
        return self._sum(node, index)

    def _sum(self, node: Node, index: Index) -> Scalar:
        """A reduction or a product. It is read from memory, unless the stage is of a kind that computes it."""
        return self._load(node, index)

    def _take(self, node: Node, index: Index) -> Scalar:
        """Only a row-wise stage computes one."""
        return self._load(node, index)


class RowTracer(Tracer):
    def __init__(self, frame: Frame, sources: Sources) -> None:
        super().__init__({ROW: frame.rows, COL: frame.cols}, sources)
        self.frame = frame
        self._checked: dict[tuple[float, Index], Scalar] = {}

    def spread(self, index: Index, shape: Sequence[Size], axes: Sequence[int]) -> Index:
        """`index`, with `COL` running over `axes`."""
        columns = dict(zip(axes, self.unflatten(Size.symbol(COL), [shape[axis] for axis in axes]), strict=True))
        return tuple(columns.get(axis, position) for axis, position in enumerate(index))

    def per_row(self, shape: Sequence[Size]) -> Index:
        """The index into a tensor that has one element for each row."""
        return self.unflatten(Size.symbol(ROW), shape)

    def per_element(self, shape: Sequence[Size]) -> Index:
        """The index into a tensor that has one element for each row and column."""
        frame = self.frame
        row = self.per_row([ONE if axis in frame.axes else size for axis, size in enumerate(frame.shape)])
        return self.reshape(self.spread(row, frame.shape, frame.axes), frame.shape, shape)

    def _position(self, node: Node, index: Index) -> Scalar:
        """Indices that take a reduction or a product to make are stored first, so a row's is known at its start."""
        if (node.value, index) not in self._checked:
            indices = node.args[-1]
            late = any(part.op in REDUCTIONS | PRODUCTS for part in ordered([indices], lambda part: part.args))
            given = self._load(indices, index) if late else self.value(indices, index)
            position = Position(
                f"%position{len(self._positions)}", extent=node.size, place=flatten(index, indices.shape)
            )
            self.extents[position.name] = node.size
            self.ranges = loop_ranges(self.sources.dims, self.extents)
            size = Size((((position,), 1),))
            scalar = Scalar(Op.POSITION, (given,), self._holding(size), value=node.value, size=size, label="position")
            self._checked[node.value, index] = self._positions[position] = scalar
        return self._checked[node.value, index]

    def _take(self, node: Node, index: Index) -> Scalar:
        if node.op is Op.POSITION:
            return self._position(node, index)
        (first,), (source, indices) = node.axes, node.args
        last = first + len(indices.shape)
        position = self._position(node, index[first:last])
        value = self.value(source, (*index[:first], position.size, *index[last:]))
        return self._intern(Scalar(Op.TAKE, (value, position), value.dtype, label=self.sources.labels.get(node, "")))

    def _sum(self, node: Node, index: Index) -> Scalar:
        operand, frame = node.args[0], self.frame
        count = product(operand.shape[axis] for axis in node.axes)
        fits = node.op in REDUCTIONS and frame.reducing and (node.elements, count) == (frame.rows, frame.cols)
        if not fits or any(COL in position.symbols for position in index):
            return self._load(node, index)
        self.inlined.add(node)
        term = self.value(operand, self.spread(index, operand.shape, node.axes))
        return self._intern(Scalar(node.op, (term,), node.dtype, label=self.sources.labels.get(node, node.op.value)))
