"""The region graph: what a computation means, with nothing about how it is carried out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from typing import TypeVar

from cotensor_world.dtypes import DType, Factor
from cotensor_world.sizes import ZERO, Range, Shape, Size, product


class Op(StrEnum):
    # Leaves.
    INPUT = auto()
    CONSTANT = auto()
    SIZE = auto()  # a dimension used as a number
    ARANGE = auto()
    # Views. BROADCAST and SLICE keep the rank.
    BROADCAST = auto()
    RESHAPE = auto()
    TRANSPOSE = auto()
    SLICE = auto()
    CONCATENATE = auto()
    # Elementwise. Operands have the result's shape, and are all floating or all not (WHERE's first aside).
    CAST = auto()
    NEG = auto()
    ABS = auto()
    EXP = auto()
    LOG = auto()
    SQRT = auto()
    RSQRT = auto()
    TANH = auto()
    ERF = auto()
    SIGMOID = auto()
    SIN = auto()
    COS = auto()
    ROUND = auto()
    NOT = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    FLOORDIV = auto()
    POW = auto()
    SHIFT = auto()
    AND = auto()
    OR = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    LT = auto()
    LE = auto()
    EQ = auto()
    WHERE = auto()
    # Reductions keep their axes, with extent 1.
    SUM = auto()
    MAX = auto()
    MIN = auto()
    ARGMAX = auto()
    # [..., M, K] by [..., K, N], with equal leading axes.
    MATMUL = auto()
    # [N, C, H, W] by [O, C / groups, KH, KW], giving [N, O, OH, OW]. The filter is not flipped.
    CONV2D = auto()
    # Its first operand at the indices that its second holds, whose axes replace the one in `axes`.
    TAKE = auto()
    # Only the lowering makes these.
    POSITION = auto()  # an index of a take, checked against the extent `size` and brought within it
    GATE = auto()  # (1 + tanh(x)) / 2
    PATCHES = auto()  # what a convolution's taps read of [N, C, H, W], as [N, C, KH, KW, OH, OW]
    ATTEND = auto()  # softmax(scores, -1) @ values, where the scores come from a product of `size` terms


VIEWS = frozenset({Op.BROADCAST, Op.RESHAPE, Op.TRANSPOSE, Op.SLICE, Op.CONCATENATE})
REDUCTIONS = frozenset({Op.SUM, Op.MAX, Op.MIN, Op.ARGMAX})
PRODUCTS = frozenset({Op.MATMUL, Op.ATTEND})
COMPARISONS = frozenset({Op.LT, Op.LE, Op.EQ})
TRANSCENDENTALS = frozenset({Op.EXP, Op.LOG, Op.TANH, Op.ERF, Op.SIGMOID, Op.GATE, Op.SIN, Op.COS, Op.POW})


@dataclass(frozen=True)
class Window:
    """Along one axis of a slice, element `i` is the operand's element `start + i * step`."""

    start: Size
    step: int


@dataclass(frozen=True)
class Convolution:
    """Along each axis, tap `k` of output `i` reads input `i * stride + k * dilation - padding[0]`, or 0 outside it."""

    stride: tuple[int, int] = (1, 1)
    padding: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))
    """(top, bottom), (left, right)."""
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1

    def outputs(self, axis: int, length: Size, taps: Size) -> Size:
        """The output's height (axis 0) or width (axis 1), rounded down."""
        return (length + sum(self.padding[axis]) - (taps - 1) * self.dilation[axis] - 1) // self.stride[axis] + 1


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One tensor. The builder makes equal expressions one node, so identity is equality."""

    op: Op
    args: tuple[Node, ...]
    shape: tuple[Size, ...]
    dtype: DType
    name: str = ""  # INPUT
    value: float = 0  # CONSTANT; an int where the type is not floating. The lowering numbers each TAKE here
    size: Size = ZERO  # SIZE, ATTEND, POSITION; for TAKE, the extent that it indexes
    axes: tuple[int, ...] = ()  # reductions, TRANSPOSE, CONCATENATE, TAKE
    windows: tuple[Window, ...] = ()  # SLICE
    convolution: Convolution | None = None  # CONV2D, PATCHES
    factor: Factor | None = None  # MATMUL, CONV2D: what their operands may be rounded to, if a matrix unit takes them
    limits: tuple[int, int] = (0, 0)  # every value of a type that is not floating lies within

    @cached_property
    def elements(self) -> Size:
        return product(self.shape)

    @cached_property
    def terms(self) -> Size:
        """The products that are summed into each element of a contraction; 0 for any other node."""
        if self.op is Op.CONV2D:
            return product(self.args[1].shape[1:])
        return self.args[0].shape[-1] if self.op in PRODUCTS else ZERO

    @property
    def sources(self) -> tuple[Node, ...]:
        """The operands that its values come from, which a take's indices are not."""
        return self.args[:1] if self.op is Op.TAKE else self.args

    @cached_property
    def depth(self) -> int:
        return 1 + max((arg.depth for arg in self.args), default=0)

    def extents(self, shape: Shape) -> tuple[int, ...]:
        return tuple(size.at(shape) for size in self.shape)


def unviewed(node: Node) -> Node:
    """The tensor whose elements `node` only rearranges."""
    while node.op in VIEWS and len(node.args) == 1:
        node = node.args[0]
    return node


def is_exact_in(node: Node, factor: Factor) -> bool:
    """Whether no element of `node` can change on being held as `factor`."""

    def sources(part: Node) -> tuple[Node, ...]:
        return part.sources if part.dtype is DType.F32 and part.op in VIEWS | {Op.CAST, Op.TAKE} else ()

    def fits(part: Node) -> bool:
        if part.dtype is DType.F8E4M3:
            return factor is not Factor.I8
        if part.dtype.is_float:
            return part.dtype.bytes == 2 and factor in (Factor(part.dtype.value), Factor.TF32)
        most = {Factor.I8: 127, Factor.BF16: 256}.get(factor, 2048)
        return -most - (factor is Factor.I8) <= part.limits[0] and part.limits[1] <= most

    return factor is Factor.F32 or all(fits(part) for part in ordered([node], sources) if not sources(part))


@dataclass(frozen=True)
class Tensor:
    """An input or output. An input with no axes is a scalar argument, passed by value."""

    name: str
    dtype: DType
    shape: tuple[Size, ...]
    min: float | None = None
    max: float | None = None
    into: str | None = None
    """The input that an output is written over. Its argument of an entry is then that input's."""

    def extents(self, shape: Shape) -> tuple[int, ...]:
        return tuple(size.at(shape) for size in self.shape)

    @cached_property
    def bytes(self) -> Size:
        return product(self.shape) * self.dtype.bytes


@dataclass(frozen=True)
class Signature:
    """What a caller sees of a region."""

    dims: Mapping[str, Range]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @property
    def in_place(self) -> tuple[int | None, ...]:
        """For each output, the position of the input that it is written into, if any."""
        names = [tensor.name for tensor in self.inputs]
        return tuple(None if tensor.into is None else names.index(tensor.into) for tensor in self.outputs)

    @property
    def overwritten(self) -> frozenset[str]:
        """The inputs that an output is written over."""
        return frozenset(tensor.into for tensor in self.outputs if tensor.into)

    def bytes(self, shape: Shape) -> int:
        """The memory that its tensors take."""
        return sum(tensor.bytes.at(shape) for tensor in self.inputs + self.outputs if not tensor.into)

    def bind(self, extents: Iterable[tuple[Size, int]]) -> dict[str, int]:
        """Solve for the dimensions from extents as seen. One that no extent reveals is left out."""
        known: dict[str, int] = {}
        pending = list(extents)
        while solvable := next(((s, e) for s, e in pending if self._reveals(s, known)), None):
            size, extent = solvable
            (name,) = size.symbols - known.keys()
            unit = self.dims[name].multiple_of
            if size == Size.symbol(name, unit):
                known[name] = extent
            else:
                base = size.at({**known, name: 0})
                known[name] = unit * ((extent - base) // (size.at({**known, name: unit}) - base or 1))
        return known

    def _reveals(self, size: Size, known: Shape) -> bool:
        """Whether `size` is linear in its only unknown dimension."""
        unknown = size.symbols - known.keys()
        if len(unknown) != 1:
            return False
        (name,) = unknown
        ((bare,), _), *_ = Size.symbol(name, self.dims[name].multiple_of).terms
        return all([atom for atom in m if name in atom.symbols] in ([], [bare]) for m, _ in size.terms)


@dataclass(frozen=True)
class Take:
    """Its indices must lie from `-extent` to `extent - 1`. Negative ones count from the end."""

    node: Node
    label: str
    """Names it and its indices, for messages."""

    @property
    def indices(self) -> Node:
        return self.node.args[1]

    @property
    def extent(self) -> Size:
        return self.node.size


@dataclass(frozen=True, eq=False)
class Region:
    signature: Signature
    results: tuple[Node, ...]
    """One node for each output, already cast to its type."""
    labels: Mapping[Node, str]
    """The names that the user gave to nodes."""

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return ordered(self.results, lambda node: node.args)

    @cached_property
    def takes(self) -> tuple[Take, ...]:
        """A kernel knows them by number, from 1."""
        return tuple(
            Take(node, f"the take from {self._called(node.args[0])} at {self._called(node.args[1])}")
            for node in self.nodes
            if node.op is Op.TAKE
        )

    def _called(self, node: Node) -> str:
        if name := unviewed(node).name or self.labels.get(node) or self.labels.get(unviewed(node)):
            return name
        inputs = [part.name for part in ordered([node], lambda part: part.args) if part.name]
        return f"an expression of {' and '.join(inputs)}" if inputs else "fixed values"


T = TypeVar("T")


def ordered(roots: Iterable[T], operands: Callable[[T], Iterable[T]]) -> tuple[T, ...]:
    """Everything that `roots` need, each after its operands."""
    done: dict[T, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        item, expanded = stack.pop()
        if expanded:
            done.setdefault(item)
        elif item not in done:
            stack.append((item, True))
            stack.extend((operand, False) for operand in reversed(list(operands(item))))
    return tuple(done)
