"""A whole function as a graph of phrases of the region language, before it is cut into regions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from cotensor_world.dtypes import DType
from cotensor_world.language.functions import operand
from cotensor_world.language.parser import Scope
from cotensor_world.region import Node, Op, ordered
from cotensor_world.sizes import Ranges, Size, product


class Kind(Enum):
    INPUT = auto()
    RESHAPE = auto()
    TRANSPOSE = auto()
    SLICE = auto()
    EXPAND = auto()
    REPEAT = auto()  # each element along an axis, several times over
    WIDEN = auto()  # a cast that changes no value
    JOIN = auto()
    POINTWISE = auto()
    TAKE = auto()
    REDUCTION = auto()
    PRODUCT = auto()


VIEWS = frozenset({Kind.RESHAPE, Kind.TRANSPOSE, Kind.SLICE, Kind.EXPAND, Kind.REPEAT, Kind.WIDEN})


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    kind: Kind
    text: str
    """With `{0}`, `{1}` and so on for `args`. An input's is its name."""
    args: tuple[Term, ...]
    shape: tuple[Size, ...]
    dtype: DType
    """The one that PyTorch would store it in. A region holds it unrounded."""
    limits: tuple[int, int]
    dims: Ranges
    detail: tuple[int, ...] = ()
    """The order of a transpose; the axis of a slice or a join; the axis and count of a repeat; the ends of a clamp."""
    label: str = "t"
    steps: int = 1
    """How many operations of the language it takes."""

    @cached_property
    def elements(self) -> Size:
        return product(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def core(self) -> Term:
        """The tensor whose elements it only rearranges."""
        return self.args[0].core if self.kind in VIEWS else self


Number = bool | int | float | Size
Operand = Term | Number


def spelled(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"({''.join(f'{spelled(item)}, ' for item in value)})"
    if isinstance(value, float) and math.isnan(value):
        return "(inf - inf)"
    return f"({value})" if isinstance(value, int | float | Size) else repr(value)


def leaf(name: str, dtype: DType, shape: Sequence[Size], dims: Ranges) -> Term:
    return Term(Kind.INPUT, name, (), tuple(shape), dtype, (0, 0) if dtype.is_float else dtype.limits, dims, label=name)


def phrase(
    text: str, *operands: object, kind: Kind = Kind.POINTWISE, detail: Sequence[int] = (), dims: Ranges | None = None
) -> Term:
    """The language itself gives its shape, type and limits, and raises `InputError` if it cannot say it."""
    args = tuple(dict.fromkeys(item for item in operands if isinstance(item, Term)))
    text = text.format(*(f"{{{args.index(item)}}}" if isinstance(item, Term) else spelled(item) for item in operands))
    scope = Scope(dims := args[0].dims if dims is None else dims)
    names = [f"_{number}" for number in range(len(args))]
    for name, arg in zip(names, args, strict=True):
        scope.names[name] = Node(Op.INPUT, (), arg.shape, arg.dtype, name=name, limits=arg.limits)
    scope.run(f"_ = {text.format(*names)}")
    node = scope.builder.lift(operand(scope.names["_"]))
    steps = sum(not part.name for part in ordered([node], lambda part: part.args))
    dtype = args[0].dtype if kind in VIEWS - {Kind.WIDEN} else node.dtype
    return Term(kind, text, args, node.shape, dtype, node.limits, dims, tuple(detail), steps=steps)


def constant(value: Operand, dims: Ranges) -> Term:
    if isinstance(value, Term):
        return value
    name = DType.BOOL if isinstance(value, bool) else DType.F32 if isinstance(value, float) else DType.I64
    return phrase(f"{name}({{0}})", value, dims=dims)


def stored_as(term: Term, dtype: DType, label: str) -> Term:
    """Says which type PyTorch gives a term that was just made. Its values must already be of that sort."""
    if term.kind in VIEWS - {Kind.WIDEN}:
        return replace(term, args=(stored_as(term.args[0], dtype, label),), dtype=dtype)
    return replace(term, dtype=dtype, label=label)
