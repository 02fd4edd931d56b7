"""Scalar expressions over the loop variables of a stage: `ROW` and `COL`, and three more where it has a product."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property

from cotensor_world.dtypes import DType
from cotensor_world.region import REDUCTIONS, Op
from cotensor_world.sizes import ZERO, Size, Symbol, product

# No name of the user's starts with a percent sign.
ROW, COL = "%row", "%col"
BATCH, DEPTH, INNER = "%batch", "%depth", "%inner"
"""A product sums over `DEPTH`. In attention that runs over the keys, and the scores are sums over `INNER`."""
LOOPS = frozenset({BATCH, ROW, COL, DEPTH, INNER})
PARTIALS = "%partials"
"""How many rows of partial results a stage's tallies leave. The schedule fixes it."""
Index = tuple[Size, ...]


def flatten(index: Iterable[Size], shape: Iterable[Size]) -> Size:
    flat = ZERO
    for position, extent in zip(index, shape, strict=True):
        flat = flat * extent + position
    return flat


@dataclass(frozen=True, kw_only=True)
class Position(Symbol):
    """An index that comes from data, by a take. Whatever the data, it lies from 0 to `extent - 1`."""

    extent: Size
    place: Size
    """Which of the take's indices it is. Nothing else says how it changes: `substitute` leaves it as it is."""

    @property
    def symbols(self) -> frozenset[str]:
        return self.place.symbols | {self.name}


def positions_in(size: Size) -> list[Position]:
    found: list[Position] = []
    for atom in (atom for monomial, _ in size.terms for atom in monomial):
        if isinstance(atom, Position):
            found.append(atom)
        elif not isinstance(atom, Symbol):
            found += positions_in(atom.numerator)
    return found


class Home(StrEnum):
    INPUT = auto()
    OUTPUT = auto()
    SCRATCH = auto()


@dataclass(frozen=True)
class Buffer:
    name: str
    home: Home
    dtype: DType
    shape: tuple[Size, ...]
    into: str | None = field(default=None, compare=False)
    """The input whose memory an output has."""

    @cached_property
    def elements(self) -> Size:
        return product(self.shape)


@dataclass(frozen=True)
class Access:
    buffer: Buffer
    index: Index

    @cached_property
    def offset(self) -> Size:
        return flatten(self.index, self.buffer.shape)

    @cached_property
    def positions(self) -> list[Position]:
        return positions_in(self.offset)

    def leaps(self, variable: str) -> bool:
        """Whether data decides where it goes as a loop variable moves."""
        return any(variable in position.symbols for position in self.positions)

    def __hash__(self) -> int:
        return hash(self.offset)


@dataclass(frozen=True, eq=False, repr=False)
class Scalar:
    """One value. Its op is elementwise, a reduction over `COL`, a product of its two operands, or one of three leaves.

    INPUT loads `access` (or is a scalar argument), CONSTANT is `value`, and SIZE is the integer `size`.

    POSITION checks its operand for take number `value`, and so defines the `Position` that is its `size`. A leaf that
    uses positions has them as operands. TAKE is its first operand; its second is a POSITION, which must be checked.
    """

    op: Op
    args: tuple[Scalar, ...]
    dtype: DType
    """The type it has been rounded to. It is held in that type's arithmetic type."""
    access: Access | None = None
    value: float = 0
    size: Size = ZERO
    label: str = ""

    def _uses(self, variable: str) -> bool:
        return variable in (self.access.offset if self.access else self.size).symbols

    @cached_property
    def loops(self) -> frozenset[str]:
        """The loop variables anywhere beneath it."""
        return frozenset(filter(self._uses, LOOPS)).union(*(arg.loops for arg in self.args))

    @cached_property
    def on_col(self) -> bool:
        return self.op not in REDUCTIONS and (self._uses(COL) or any(arg.on_col for arg in self.args))

    @cached_property
    def on_row(self) -> bool:
        return self.op in REDUCTIONS or self._uses(ROW) or any(arg.on_row for arg in self.args)

    @property
    def position(self) -> Position:
        """That a POSITION defines."""
        return positions_in(self.size)[0]

    @property
    def load(self) -> Access | None:
        """Its access, if it reads memory at places that are known before the columns are swept."""
        return self.read if self.access and not self.access.leaps(COL) else None

    @property
    def read(self) -> Access | None:
        """Its access, if it reads memory."""
        return (
            self.access
            if self.access and (self.access.buffer.shape or self.access.buffer.home is not Home.INPUT)
            else None
        )


@dataclass(frozen=True)
class Store:
    access: Access
    value: Scalar


@dataclass(frozen=True)
class Tally:
    """A reduction down the rows, carried by a stage that works along them. It leaves `[PARTIALS, cols]` in `buffer`."""

    op: Op
    value: Scalar
    buffer: Buffer
