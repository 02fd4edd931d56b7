"""What the nests of a row-wise stage have in common on every target."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cotensor_world.lowering.nests.expressions import EXTENTS, LANE, PLACES, Expr, Name, of
from cotensor_world.lowering.nests.statements import (
    Area,
    Begin,
    Builder,
    Cell,
    Comment,
    Compute,
    Declare,
    Lanes,
    Memory,
    Read,
    Results,
)
from cotensor_world.lowering.rows import RowKernel
from cotensor_world.lowering.scalars import COL, ROW, Scalar
from cotensor_world.lowering.stage import Pass, Reduction
from cotensor_world.sizes import Size

row, col, rows, cols, part = PLACES[ROW], PLACES[COL], EXTENTS[ROW], EXTENTS[COL], Name("part")


class RowNest(Builder, ABC):
    states: int
    """How many a thread has for each reduction."""
    width: Expr
    """The rows in a vector of them."""

    def __init__(self, kernel: RowKernel) -> None:
        super().__init__()
        self.stage, self.sized, self.passes = kernel.stage, kernel.sized, kernel.body.passes
        self.first, self.after = kernel.body.first, kernel.body.after
        self.split, self.across = kernel.split, kernel.stage.across
        self.own_row = row + LANE if self.across else row

    @abstractmethod
    def read(self, value: Scalar) -> Read: ...

    @abstractmethod
    def sweep(self, number: int) -> None:
        """Takes a pass along this part of the row."""

    @abstractmethod
    def gather(self, sweep: Pass) -> None:
        """Takes its reductions from the parts that an earlier phase left."""

    @abstractmethod
    def combine(self, number: int, *, gathered: bool, for_all: bool) -> None: ...

    @abstractmethod
    def publish(self, sweep: Pass) -> None: ...

    @abstractmethod
    def store_rows(self) -> None: ...

    @contextmanager
    def each_row(self) -> Iterator[None]:
        """There is one row, or a vector of them."""
        if self.across:
            with self.inside(Lanes(ROW, self.width)):
                yield
        else:
            yield

    def compute(self, values: Sequence[Scalar]) -> None:
        if values:
            self.add(Compute(tuple(values), tuple(self.read(value) for value in values if value.read)))

    def per_row(self, values: Sequence[Scalar]) -> None:
        arrays = tuple(value for value in values if self.across and value.on_row)
        self.compute([value for value in values if value not in arrays])
        if arrays:
            self.add(Declare(arrays=arrays))
            with self.each_row():
                self.compute(arrays)

    def partial(self, reduction: Reduction, number: Expr) -> Cell:
        return Cell(reduction, "parts", (number, self.own_row))

    def whole_row(self, phase: int, parts: Size) -> None:
        """Every pass; or, where the reductions are split, those up to that of `phase`."""
        split = self.split > 1
        for number, sweep in enumerate(self.passes[: phase + 1] if split else self.passes):
            gathers, publishes = split and number < phase, split and number == phase
            self.add(Comment(f"Pass {number + 1} of {len(self.passes)}."))
            self.per_row(sweep.before)
            for reduction in sweep.reductions:
                if split:
                    self.add(Area("parts", Memory.SCRATCH, reduction, 0, (self.split, rows), reduction.state_bytes))
                self.add(Begin(reduction, self.states, of(parts) if split else None))
            if gathers:
                self.gather(sweep)
            else:
                self.sweep(number)
            if sweep.reductions:
                self.combine(number, gathered=gathers, for_all=not publishes and number + 1 < len(self.passes))
                if publishes:
                    return self.publish(sweep)
                self.add(Results(sweep.reductions, self.width))
        self.per_row(self.after)
        return self.store_rows()
