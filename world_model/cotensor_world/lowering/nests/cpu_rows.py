"""The nest of a row-wise stage on a processor."""

from cotensor_world.dtypes import DType
from cotensor_world.lowering.cpu import TILE, CpuKernel
from cotensor_world.lowering.nests.expressions import LANE, Expr, Name, equal, minimum, of
from cotensor_world.lowering.nests.rows import RowNest, col, cols, part, row, rows
from cotensor_world.lowering.nests.statements import (
    Add,
    Area,
    Assign,
    Barrier,
    Cell,
    Chains,
    Clear,
    Count,
    Declare,
    Flush,
    Fold,
    Get,
    Keep,
    Lanes,
    Loop,
    Memory,
    Nest,
    Prefetch,
    Put,
    Read,
    Recall,
    Stream,
    Vectors,
    Wait,
    Write,
)
from cotensor_world.lowering.rows import SAFE_CHAIN
from cotensor_world.lowering.scalars import ROW, Scalar
from cotensor_world.lowering.stage import Pass
from cotensor_world.region import ordered
from cotensor_world.sizes import ONE, Size

task, first, last = map(Name, ("task", "first", "last"))
I32, I64 = DType.I32, DType.I64


class CpuRowNest(RowNest):
    def __init__(self, kernel: CpuKernel) -> None:
        super().__init__(kernel)
        self.kernel, self.states, self.narrows = kernel, kernel.vector, self.across and kernel.ragged
        self.width = Name("width") if self.narrows else kernel.vector

    def nest(self) -> Nest:
        for phase in self.kernel.phases:
            if phase:
                self.add(Barrier(Wait.THREADS))
            if self.stage.tallies:
                self._tallying_tasks()
            else:
                self._tasks(phase)
        return Nest(self.body)

    def _tasks(self, phase: int) -> None:
        kernel, step = self.kernel, self.kernel.col_lanes
        count = ONE if phase == len(self.passes) else kernel.parts
        with self.inside(Loop("task", I64, 0, of(self.stage.rows.ceil_div(kernel.row_lanes) * count), parallel=True)):
            parts = self.let("parts", I64, of(count))
            self.let("part", I64, task % parts)
            self.let("row", I64, task // parts * kernel.row_lanes)
            if self.narrows:
                self.let("width", I32, minimum(I64, kernel.vector, rows - row))
            span = of(self.stage.cols.ceil_div(step * kernel.split) * step) if self.stage.reduces else TILE
            self.let("first", I64, part * span)
            self.let("last", I64, minimum(I64, first + span, cols))
            self._row(phase, count)

    def _tallying_tasks(self) -> None:
        count = self.kernel.partials
        with self.inside(Loop("task", I64, 0, count, parallel=True)):
            for name, value in (("first", 0), ("last", cols), ("part", 0)):
                self.let(name, I64, value)
            for tally in self.stage.tallies:
                with self.loop("col", I64, 0, cols):
                    self.add(Clear(tally, task))
            with self.loop("row", I64, rows * task // count, rows * (task + 1) // count):
                self._row(0, ONE)

    def _row(self, phase: int, parts: Size) -> None:
        self.add(*(Area("kept", Memory.STACK, value, 0, (self.sized.cols,), 4) for value in self.kernel.kept))
        self.per_row(self.first)
        self.whole_row(phase, parts)

    def read(self, value: Scalar) -> Read:
        assert value.read
        return Read(value, self.kernel.stride(value.read))

    def gather(self, sweep: Pass) -> None:
        with self.loop("other", I32, 0, self.split) as other, self.each_row():
            self.add(*(Get(r, self.partial(r, other), merges=True) for r in sweep.reductions))

    def publish(self, sweep: Pass) -> None:
        with self.each_row():
            self.add(*(Put(r, self.partial(r, part)) for r in sweep.reductions))

    def combine(self, number: int, *, gathered: bool, for_all: bool) -> None:
        """Along a row, halves the lanes until lane 0 has the total."""
        half = 0 if gathered or self.across else self.kernel.vector // 2
        while half:
            self.add(Fold(self.passes[number].reductions, half))
            half //= 2

    def store_rows(self) -> None:
        if stores := self.stage.row_stores:
            with self.when(equal(part, 0)), self.each_row():
                self.add(*(Write(store, self.kernel.stride(store.access)) for store in stores))

    def sweep(self, number: int) -> None:
        kernel, step = self.kernel, self.kernel.col_lanes
        is_long = -(-self.sized.cols // (step * kernel.split)) > SAFE_CHAIN
        long = tuple(reduction for reduction in self.passes[number].reductions if is_long and reduction.rounds)
        with self.aside() as tail:
            if kernel.ragged and not self.across:
                self._vector(number, Name("left"))
        with self.inside(Chains(long, 1)), self.inside(Vectors(first, last, step, tuple(tail))):
            if kernel.prefetch and number == len(self.passes) - 1:  # while this row is already in the cache
                ahead = ((ROW, minimum(I64, row + 1, rows - 1)),)
                streamed = (a for a in self.stage.loads if self.sized.streams(a) and kernel.stride(a) == 1)
                self.add(*(Prefetch(access, ahead) for access in streamed))
            self._vector(number, self.width)
            self.add(Flush())

    def _vector(self, number: int, count: Expr) -> None:
        kernel, sweep = self.kernel, self.passes[number]
        earlier = {value for before in self.passes[:number] for value in before.values}.intersection(kernel.kept)
        roots = [r.term for r in sweep.reductions] + [s.value for s in sweep.stores] + [t.value for t in sweep.tallies]
        needed = set(ordered(roots, lambda value: () if value in earlier else value.args))
        staged = tuple(store for store in sweep.stores if kernel.streaming and kernel.stride(store.access) == 1)
        self.add(Declare(stores=staged))
        with self.inside(Lanes(self.sized.variable, count)):
            for value in filter(needed.__contains__, sweep.values):
                cell = Cell(value, "kept", (col + LANE,))
                if value in earlier:
                    self.add(Recall(value, cell))
                else:
                    self.compute([value])
                    self.add(*[Keep(value, cell)] * (value in kernel.kept))
            self.add(*(Assign((s,)) if s in staged else Write(s, kernel.stride(s.access)) for s in sweep.stores))
            self.add(*map(Add, sweep.reductions), *(Count(tally, task) for tally in sweep.tallies))
        self.add(*(Stream(store, count, self.sized.variable) for store in staged))
