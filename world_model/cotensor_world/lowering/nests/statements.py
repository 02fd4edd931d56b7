"""The statements of a nest. One that moves or computes values does so at the variables `row`, `col` and their like."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

from cotensor_world.dtypes import DType
from cotensor_world.lowering.lanes import Pieces
from cotensor_world.lowering.matrix.planes import Plane, Runs
from cotensor_world.lowering.nests.expressions import Condition, Expr, Guard, Name, Point
from cotensor_world.lowering.scalars import COL, ROW, Access, Scalar, Store, Tally
from cotensor_world.lowering.stage import Reduction
from cotensor_world.sizes import Size

FULLY = 0


@dataclass(frozen=True)
class Statement:
    pass


@dataclass(frozen=True)
class Block(Statement):
    body: tuple[Statement, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class Comment(Statement):
    text: str


@dataclass(frozen=True)
class Let(Statement):
    name: str
    dtype: DType
    value: Expr


@dataclass(frozen=True)
class When(Block):
    guard: Guard


@dataclass(frozen=True)
class Loop(Block):
    name: str
    dtype: DType
    start: Expr
    stop: Expr
    step: int = 1
    unroll: int | None = None
    parallel: bool = False
    """Whether a processor's threads share it out. They do not wait for each other at its end."""


@dataclass(frozen=True)
class Lanes(Block):
    """A loop of `l`, which is added to the loop variable `along`."""

    along: str
    count: Expr


@dataclass(frozen=True)
class Vectors(Block):
    """A loop of `col` while a whole step fits. Then `tail` runs, if `left` columns remain."""

    start: Expr
    stop: Expr
    step: int
    tail: tuple[Statement, ...] = ()


@dataclass(frozen=True)
class Persist(Block):
    """The blocks of a launch take each `block` below `count` in turn. If it `alternates`, `turn` goes 0, 1, 0."""

    dtype: DType
    count: Expr
    alternates: bool = True


class Wait(StrEnum):
    THREADS = auto()  # of a block, or of a processor
    CLUSTER = auto()
    ARRIVE = auto()  # tells the cluster that this block has started
    STARTED = auto()  # until all of it has
    COPIES = auto()  # for this thread's own copies to shared memory


@dataclass(frozen=True)
class Barrier(Statement):
    kind: Wait


class Memory(StrEnum):
    SHARED = auto()
    SCRATCH = auto()
    STACK = auto()


@dataclass(frozen=True)
class Area(Statement):
    """Declares an array that is no tensor. In scratch, `start` counts from the plan's place for `key`."""

    name: str
    memory: Memory
    key: Hashable
    start: Expr
    """In bytes."""
    shape: tuple[Expr, ...]
    item_bytes: int
    alignment: int = 1
    """The plan's place is first rounded up to this."""

    def flat(self, index: tuple[Expr, ...]) -> Expr:
        flat: Expr = 0
        for position, extent in zip(index, self.shape, strict=True):
            flat = flat * extent + position
        return flat


@dataclass(frozen=True)
class Cell:
    """`count` items of the area of `key` and `name`."""

    key: Hashable
    name: str
    index: tuple[Expr, ...]
    count: Expr = 1


@dataclass(frozen=True)
class Spread:
    """A vector moves in `pieces` where it has them and `whole` holds. If not, each lane moves where `each` holds."""

    along: str
    lanes: int
    pieces: Pieces | None
    whole: Guard = ()
    each: Guard = ()


@dataclass(frozen=True)
class Declare(Statement):
    """Makes room in registers: for the vectors of loads, for values of each lane, or for what stores will write."""

    vectors: tuple[Scalar, ...] = ()
    arrays: tuple[Scalar, ...] = ()
    stores: tuple[Store, ...] = ()


@dataclass(frozen=True)
class Load(Statement):
    """Into the registers of vector `k`, or into `cell`."""

    value: Scalar
    spread: Spread
    once: bool
    """Whether it may leave the cache at once."""
    cell: Cell | None = None


@dataclass(frozen=True)
class Keep(Statement):
    value: Scalar
    cell: Cell


@dataclass(frozen=True)
class Recall(Statement):
    value: Scalar
    cell: Cell


@dataclass(frozen=True)
class Read:
    """One element, or zero unless `guard` holds. With a `stride`, its address is worked out from lane 0's."""

    value: Scalar
    stride: int | None = None
    guard: Guard = ()


@dataclass(frozen=True)
class Compute(Statement):
    """The loads among `values` that are not in `reads` are in registers. No loop variable passes its `limits`."""

    values: tuple[Scalar, ...]
    reads: tuple[Read, ...] = ()
    limits: Point = ()


@dataclass(frozen=True)
class Assign(Statement):
    """Leaves this lane's values in registers, for the stores that follow."""

    stores: tuple[Store, ...]


@dataclass(frozen=True)
class Save(Statement):
    store: Store
    spread: Spread
    once: bool = False


@dataclass(frozen=True)
class Write(Statement):
    """One element, addressed as a `Read` is."""

    store: Store
    stride: int | None


@dataclass(frozen=True)
class Stream(Statement):
    """Saves `count` neighbours, past the cache."""

    store: Store
    count: Expr
    along: str


@dataclass(frozen=True)
class Prefetch(Statement):
    access: Access
    at: Point = ()


@dataclass(frozen=True)
class Begin(Statement):
    """An empty state for each of `lanes`. If `parts` is given, it is for just one `part` of so many of the row."""

    reduction: Reduction
    lanes: int
    parts: Expr | None


@dataclass(frozen=True)
class Add(Statement):
    reduction: Reduction


@dataclass(frozen=True)
class Chains(Block):
    """Each `Flush` within may set these running sums aside. They are put together again at the end."""

    reductions: tuple[Reduction, ...]
    terms: int


@dataclass(frozen=True)
class Flush(Statement):
    pass


@dataclass(frozen=True)
class Fold(Statement):
    """Merges lane `l + half` into each lane `l` below `half`."""

    reductions: tuple[Reduction, ...]
    half: int


@dataclass(frozen=True)
class Shuffle(Statement):
    """Each aligned group of `width` threads, `stride` apart, ends with the merger of their states."""

    reduction: Reduction
    width: int
    stride: int


@dataclass(frozen=True)
class Put(Statement):
    """Copies a state to memory: this block's, or that of block `peer` of its cluster."""

    reduction: Reduction
    cell: Cell
    peer: Expr | None = None


@dataclass(frozen=True)
class Get(Statement):
    reduction: Reduction
    cell: Cell
    merges: bool
    """If not, it takes the state's place."""


@dataclass(frozen=True)
class Results(Statement):
    reductions: tuple[Reduction, ...]
    lanes: Expr


@dataclass(frozen=True)
class Count(Statement):
    """Adds to a tally: to the registers of vector `k`, or to row `partial` of its buffer."""

    tally: Tally
    partial: Expr | None = None


@dataclass(frozen=True)
class Clear(Statement):
    tally: Tally
    partial: Expr


@dataclass(frozen=True)
class Total(Statement):
    """Assigns what the registers of a tally hold to its store."""

    tally: Tally


def store_for(tally: Tally) -> Store:
    return Store(Access(tally.buffer, (Size.symbol(ROW), Size.symbol(COL))), tally.value)


class Role(StrEnum):
    LOAD = auto()
    EARLY = auto()
    FINISH = auto()
    SPAN = auto()
    QUERIES = auto()
    KEYS = auto()
    VALUES = auto()
    CHANGE = auto()


@dataclass(frozen=True)
class Callback(Block):
    """What a matrix template calls. Its header says with what."""

    role: Role


@dataclass(frozen=True)
class Copy(Statement):
    """Lines of an operand's plane, from element `x` of line `y`, to shared memory. What lies outside reads as zero."""

    operand: int
    plane: Plane
    to: Expr
    lines: int
    x: Expr
    y: Expr
    unit: int
    """The plane's start over this is its number for the copy engine."""
    whole: bool
    """Whether its lines end on a multiple of 16 bytes."""
    shares: bool = False
    """Whether it goes to both blocks of a cluster."""


@dataclass(frozen=True)
class Fill(Block):
    """Its body gives the 16 bytes of an operand from `byte` of each `line`, as a `Run` or as a `Pack`."""

    operand: int
    to: Expr
    lines: int
    across: bool | None
    """Whether neighbouring threads take different lines; None for runs."""


@dataclass(frozen=True)
class Run(Statement):
    runs: Runs
    lanes: int
    limits: Point
    kept: Guard


@dataclass(frozen=True)
class Pack(Statement):
    operand: Scalar
    kept: Guard


@dataclass(frozen=True)
class Fetch(Statement):
    """`count` aligned runs of a load, into registers. No run starts past the `limits`."""

    value: Scalar
    along: str
    count: int
    run: int
    limits: Point


@dataclass(frozen=True)
class Leave(Statement):
    """A piece of a strip, from `top` and `start`, leaves in runs. `row` and `col` count from there."""

    store: Store
    cols: int
    run: int
    across: bool
    inside: Guard


@dataclass(frozen=True)
class LeaveBox(Statement):
    """Likewise, through the copy engine's map number `map`, which drops what lies outside."""

    store: Store
    cols: int
    map: int
    plane: Plane
    unit: int


@dataclass(frozen=True)
class LeavePart(Statement):
    """A strip of one part of the depth goes to scratch."""


@dataclass(frozen=True)
class Span(Statement):
    """The keys of the rows between the two `ends`."""

    lows: tuple[Size, ...]
    highs: tuple[Size, ...]
    ends: tuple[Expr, Expr]


@dataclass(frozen=True)
class Reuse(Block):
    """Skipped while the thread's last task has left the same rights packed."""


@dataclass(frozen=True)
class Zero(Statement):
    cell: Cell


@dataclass(frozen=True)
class Turn(Statement):
    """Writes `terms` lines of `count` from the transpose of the area `square`, `pitch` apart."""

    cell: Cell
    pitch: int
    count: Expr
    terms: Expr


@dataclass(frozen=True)
class Patch(Statement):
    """Multiplies `terms` of packed operands into a patch of the sums from `row` and `col`."""

    total: Scalar
    sums: Cell
    lefts: Cell
    rights: Cell
    terms: Expr
    adds: Expr
    """The sums start from zero where this is 0."""


@dataclass(frozen=True)
class Template:
    """A function of the matrix headers, and the constants that it is specialised by."""

    name: str
    count: DType
    """Tiles are numbered in the unsigned type of this width."""
    constants: tuple[tuple[str, int], ...]
    types: tuple[tuple[str, DType], ...] = ()


@dataclass(frozen=True)
class Nest:
    """One launch."""

    body: tuple[Statement, ...]
    template: Template | None = None


def within(body: tuple[Statement, ...]) -> Iterator[Statement]:
    """At any depth."""
    for statement in body:
        yield statement
        if isinstance(statement, Block):
            yield from within(statement.body + (statement.tail if isinstance(statement, Vectors) else ()))


class Builder:
    def __init__(self) -> None:
        self._body: list[Statement] = []

    @property
    def body(self) -> tuple[Statement, ...]:
        return tuple(self._body)

    def add(self, *statements: Statement) -> None:
        self._body += statements

    def let(self, name: str, dtype: DType, value: Expr) -> Name:
        self.add(Let(name, dtype, value))
        return Name(name)

    @contextmanager
    def aside(self) -> Iterator[list[Statement]]:
        """Collects what is added within, and leaves it out of the nest."""
        outer, self._body = self._body, []
        yield self._body
        self._body = outer

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        with self.aside() as body:
            yield
        self.add(replace(block, body=tuple(body)))

    @contextmanager
    def when(self, *guard: Condition) -> Iterator[None]:
        with self.aside() as body:
            yield
        self.add(*([When(guard, body=tuple(body))] if guard and body else body))

    @contextmanager
    def loop(
        self, name: str, dtype: DType, start: Expr, stop: Expr, step: int = 1, unroll: int | None = None
    ) -> Iterator[Name]:
        with self.inside(Loop(name, dtype, start, stop, step, unroll)):
            yield Name(name)
