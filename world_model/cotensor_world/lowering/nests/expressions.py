"""Integer expressions as C evaluates them: each operation has a type, and can overflow it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from cotensor_world.dtypes import DType
from cotensor_world.lowering.scalars import BATCH, COL, DEPTH, INNER, ROW
from cotensor_world.sizes import Size


class Operator(StrEnum):
    ADD = "+"
    SUB = "-"
    MUL = "*"
    DIV = "/"
    MOD = "%"
    MASK = "&"


class Relation(StrEnum):
    LT = "<"
    LE = "<="
    GE = ">="
    EQ = "=="


class Function(StrEnum):
    MINIMUM = "minimum"
    QUOTIENT = "quotient"


class Term:
    """Python's operators build expressions, and leave out what does nothing."""

    def __add__(self, other: Expr) -> Term:
        return self if other == 0 else Binary(Operator.ADD, self, other)

    def __radd__(self, other: int) -> Term:
        return self if other == 0 else Binary(Operator.ADD, other, self)

    def __sub__(self, other: Expr) -> Term:
        return self if other == 0 else Binary(Operator.SUB, self, other)

    def __mul__(self, other: Expr) -> Term:
        return self if other == 1 else Binary(Operator.MUL, self, other)

    def __rmul__(self, other: int) -> Expr:
        return other and self * other

    def __floordiv__(self, other: Expr) -> Term:
        return self if other == 1 else Binary(Operator.DIV, self, other)

    def __mod__(self, other: Expr) -> Expr:
        return 0 if other == 1 else Binary(Operator.MOD, self, other)

    def __and__(self, mask: int) -> Term:
        return Binary(Operator.MASK, self, mask)

    def __lt__(self, other: Expr) -> Condition:
        return Condition(Relation.LT, self, other)

    def __le__(self, other: Expr) -> Condition:
        return Condition(Relation.LE, self, other)

    def __ge__(self, other: Expr) -> Condition:
        return Condition(Relation.GE, self, other)


Expr = Term | int
Point = tuple[tuple[str, Expr], ...]
"""A value for some of a stage's loop variables."""


@dataclass(frozen=True)
class Name(Term):
    text: str


@dataclass(frozen=True)
class Binary(Term):
    op: Operator
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Call(Term):
    """Both operands are first converted to `dtype`."""

    function: Function
    dtype: DType
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Cast(Term):
    dtype: DType
    value: Expr


@dataclass(frozen=True)
class Of(Term):
    """A size, in the type that the kernel's widths give it. Its loop variables are those of `PLACES`."""

    size: Size


@dataclass(frozen=True)
class Condition:
    relation: Relation
    left: Expr
    right: Expr


Guard = tuple[Condition, ...]
"""All must hold."""

PLACES = {BATCH: Name("batch"), ROW: Name("row"), COL: Name("col"), DEPTH: Name("term")}
"""The variables that say where in its stage a statement works."""
EXTENTS = {BATCH: Name("batches"), ROW: Name("rows"), COL: Name("cols"), DEPTH: Name("depth"), INNER: Name("head")}
LANE, THREAD, BLOCK, WARP_LANE = Name("l"), Name("threadIdx.x"), Name("blockIdx.x"), Name("ct::lane_number()")


def of(size: Size) -> Expr:
    return Of(size) if size.constant is None else size.constant


def equal(left: Expr, right: Expr) -> Condition:
    return Condition(Relation.EQ, left, right)


def minimum(dtype: DType, left: Expr, right: Expr) -> Call:
    return Call(Function.MINIMUM, dtype, left, right)


def only_if(needed: bool, *conditions: Condition) -> Guard:
    return conditions if needed else ()
