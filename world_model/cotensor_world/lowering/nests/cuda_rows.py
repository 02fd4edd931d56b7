"""The nest of a row-wise stage on a GPU: a whole stage, or one phase of a stage whose reductions are split."""

from collections.abc import Iterator
from contextlib import contextmanager

from cotensor_world.dtypes import DType
from cotensor_world.lowering import rows as kinds
from cotensor_world.lowering.cuda import CudaKernel
from cotensor_world.lowering.lanes import Pieces
from cotensor_world.lowering.nests.expressions import (
    BLOCK,
    LANE,
    THREAD,
    Call,
    Cast,
    Expr,
    Function,
    Guard,
    Name,
    Of,
    equal,
    of,
    only_if,
)
from cotensor_world.lowering.nests.rows import RowNest, col, cols, part, row, rows
from cotensor_world.lowering.nests.statements import (
    FULLY,
    Add,
    Area,
    Assign,
    Barrier,
    Block,
    Cell,
    Chains,
    Compute,
    Count,
    Declare,
    Flush,
    Get,
    Lanes,
    Load,
    Memory,
    Nest,
    Persist,
    Prefetch,
    Put,
    Read,
    Recall,
    Save,
    Shuffle,
    Spread,
    Total,
    Wait,
    store_for,
)
from cotensor_world.lowering.scalars import COL, ROW, Access, Scalar, Store
from cotensor_world.lowering.stage import Pass, Reduction
from cotensor_world.sizes import ONE, ZERO

member, team, step, k, block = map(Name, ("member", "team", "step", "k", "block"))
I32 = DType.I32


class CudaRowNest(RowNest):
    def __init__(self, kernel: CudaKernel, phase: int) -> None:
        super().__init__(kernel)
        self.kernel, self.phase, self.parts = kernel, phase, kernel.phase_parts(phase)
        self.lanes, self.along = kernel.vector, self.sized.variable
        self.states = self.width = kernel.row_lanes
        self.col_type, self.in_shared = kernel.widths.of(self.stage.cols), kernel.keep is kinds.Keep.SHARED
        self.stride = kernel.members * kernel.batch * kernel.col_lanes * kernel.split * kernel.cluster
        """The columns of a row that one step takes."""
        dims, anchored = self.sized.dims, bool(kernel.anchor)
        self.live = only_if(self.stage.rows.multiple(dims) % (kernel.teams * kernel.row_lanes) != 0, row < rows)
        self.row_inside = only_if(bool(self.live), self.own_row < rows)
        self.col_inside = only_if(kernel.ragged or self.stage.cols.multiple(dims) % self.stride != 0, col < cols)
        first, extent = (row, rows) if self.across else (col, cols)
        self.lane_inside = only_if(kernel.ragged, *only_if(anchored, first + LANE >= 0), first + LANE < extent)
        self.all_inside = only_if(kernel.ragged, *only_if(anchored, first >= 0), first + self.lanes <= extent)

    def nest(self) -> Nest:
        kernel = self.kernel
        near, far = ("team", "member") if self.across else ("member", "team")
        neighbours = kernel.teams if self.across else kernel.members
        self.let(near, I32, THREAD % neighbours)
        self.let(far, I32, THREAD // neighbours)
        if kernel.cluster > 1:
            self.add(Barrier(Wait.ARRIVE))
        blocks = kernel.row_groups * self.parts
        dtype = kernel.widths.of(blocks)
        if kernel.persistent:
            with self.inside(Persist(dtype, of(blocks))):
                self._block(dtype)
        else:
            self.let("block", dtype, BLOCK)
            self._block(dtype)
        if self.stage.tallies:
            self._leave_tallies()
        return Nest(self.body)

    def _block(self, dtype: DType) -> None:
        kernel, parts, row_type = self.kernel, of(self.parts), self.kernel.widths.of(self.stage.rows)
        group: Expr = block
        own: Expr = 0
        if self.stage.rows == ONE:
            group, own = 0, block
        elif self.parts != ONE:
            group = self.let("group", dtype, Call(Function.QUOTIENT, dtype, block, parts))
            own = block - group * parts
        self.let("row", row_type, (Cast(row_type, group) * kernel.teams + team) * kernel.row_lanes)
        self.let("part", self.col_type, own)
        self.per_row(self.first)
        if kernel.anchor:  # Starts each vector on aligned memory.
            self.let("lead", I32, Of(kernel.anchor.offset.substitute(COL, ZERO)) & self.lanes - 1)
        if kernel.held:
            self._hold()
        self.whole_row(self.phase, self.parts)

    def read(self, value: Scalar) -> Read:
        """A value of the row; or one of a lane, whose place comes from data."""
        if not value.on_col:
            return Read(value, guard=self.row_inside if value.on_row else ())
        own = col if self.across else col + LANE
        return Read(value, guard=(*only_if(value.on_row, self.own_row < rows), own >= 0, own < cols))

    def _spread(self, pieces: Pieces | None) -> Spread:
        return Spread(self.along, self.lanes, pieces, self.all_inside if pieces else (), self.lane_inside)

    def _once(self, access: Access) -> bool:
        unshared = access.buffer.elements.at(self.sized.largest) >= self.sized.rows * self.sized.cols
        return self.kernel.streaming and unshared and self.sized.streams(access)

    def _load(self, value: Scalar, last_use: bool = True, cell: Cell | None = None) -> None:
        assert value.load
        self.add(Load(value, self._spread(self.kernel.pieces(value.load)), last_use and self._once(value.load), cell))

    def _save(self, store: Store) -> None:
        pieces = self.kernel.pieces(store.access)
        self.add(Save(store, self._spread(pieces if pieces and pieces.whole else None), self._once(store.access)))

    @contextmanager
    def _steps(self) -> Iterator[None]:
        if self.kernel.steps == 1:
            with self.inside(Block()):
                self.let("step", self.col_type, 0)
                yield
        else:
            steps = (self.stage.cols + self.kernel.padding).ceil_div(self.stride)
            with self.loop("step", self.col_type, 0, of(steps), unroll=1):
                yield

    @contextmanager
    def _each_vector(self, live: Guard | None = None) -> Iterator[None]:
        kernel = self.kernel
        tile = step * of(self.parts) + part if kernel.steps > 1 else part
        with self.loop("k", I32, 0, kernel.batch, unroll=FULLY):
            first = ((tile * kernel.batch + k) * kernel.members + member) * kernel.col_lanes
            self.let("col", self.col_type, first - Name("lead") if kernel.anchor else first)
            with self.when(*(self.live if live is None else live), *self.col_inside):
                yield

    def _shared(self, name: str, key: Scalar | Reduction, shape: tuple[int, ...], item_bytes: int) -> None:
        sizes = self.kernel.shared
        start = sum(list(sizes.values())[: list(sizes).index(key)])
        self.add(Area(name, Memory.SHARED, key, start, shape, item_bytes))

    def _slot(self, value: Scalar) -> Cell:
        """Each thread reads back only what it stashed, so no barrier is needed."""
        return Cell(value, "kept", (step * self.kernel.batch + k, Cast(I32, THREAD)))

    def _hold(self) -> None:
        kernel = self.kernel
        if self.in_shared:
            for value in kernel.held:
                self._shared("kept", value, (kernel.steps * kernel.batch, kernel.threads), kernel.vector_bytes(value))
            with self._steps(), self._each_vector():
                for value in kernel.held:
                    self._load(value, cell=self._slot(value))
            self.add(Barrier(Wait.COPIES))
            return
        self.add(Declare(vectors=tuple(kernel.held)))
        with self._each_vector():
            for value in kernel.held:
                self._load(value)
        if kernel.prefetch and self.stage.tallies:
            ahead = row + kernel.partials
            with self._each_vector(live=(ahead < rows,)):
                self.add(*(Prefetch(value.load, ((ROW, ahead),)) for value in kernel.held if value.load))

    def sweep(self, number: int) -> None:
        kernel, sweep, later = self.kernel, self.passes[number], self.passes[number + 1 :]
        terms = kernel.batch * kernel.col_lanes
        long = tuple(r for r in sweep.reductions if r.rounds and kernel.steps * terms > kinds.SAFE_CHAIN)
        with self.inside(Chains(long, terms)), self._steps():
            if fresh := tuple(value for value in sweep.loads if value not in kernel.held or self.in_shared):
                self.add(Declare(vectors=fresh))
                with self._each_vector():
                    for value in fresh:
                        if value in kernel.held:
                            self.add(Recall(value, self._slot(value)))
                        else:
                            self._load(value, last_use=not any(value in other.loads for other in later))
            with self._each_vector():
                self._elements(sweep)
            self.add(Flush())

    def _elements(self, sweep: Pass) -> None:
        self.add(Declare(stores=sweep.stores))
        with self.inside(Lanes(self.along, self.lanes)):
            gathered = tuple(self.read(value) for value in sweep.values if value.read and not value.load)
            self.add(Compute(sweep.values, gathered), Assign(sweep.stores))
            with self.when(*self.lane_inside):
                self.add(*map(Add, sweep.reductions), *map(Count, sweep.tallies))
        for store in sweep.stores:
            self._save(store)

    def gather(self, sweep: Pass) -> None:
        others = self.loop("other", I32, member, self.split, self.kernel.members, unroll=4)
        with others as other, self.each_row(), self.when(*self.row_inside):
            self.add(*(Get(r, self.partial(r, Cast(DType.I64, other)), merges=True) for r in sweep.reductions))

    def publish(self, sweep: Pass) -> None:
        with self.each_row(), self.when(equal(member, 0), *self.row_inside):
            self.add(*(Put(r, self.partial(r, Cast(DType.I64, part))) for r in sweep.reductions))

    def combine(self, number: int, *, gathered: bool, for_all: bool) -> None:
        """Leaves the team's total with all its members, or only with those in its first warp.

        Each warp of the team has a slot on a board. Boards alternate, so that one barrier a reduction is enough.
        """
        kernel, reductions = self.kernel, self.passes[number].reductions
        in_warp, slots = kernel.members // kernel.warps_in_team, kernel.warps_in_team * kernel.cluster
        apart, width = kernel.teams if self.across else 1, min(slots, in_warp)

        def board(reduction: Reduction, slot: Expr) -> Cell:
            turn, lane = Name("turn") if kernel.persistent else 0, LANE if self.across else 0
            return Cell(reduction, "board", (turn, lane, slot, team))

        for r in reductions if slots > 1 else ():
            self._shared("board", r, (1 + kernel.persistent, kernel.row_lanes, slots, kernel.teams), r.state_bytes)
        if kernel.cluster > 1 and number == 0:
            self.add(Barrier(Wait.STARTED))
        with self.each_row():
            for r in reductions:
                self.add(Shuffle(r, in_warp, apart))
                if kernel.cluster > 1:
                    slot = Cast(I32, BLOCK % kernel.cluster * kernel.warps_in_team + member // in_warp)
                    with self.loop("peer", I32, member % in_warp, kernel.cluster, in_warp) as peer:
                        self.add(Put(r, board(r, slot), peer))
                elif slots > 1:
                    with self.when(*only_if(in_warp > 1, equal(member % in_warp, 0))):
                        self.add(Put(r, board(r, member // in_warp)))
        if slots == 1:
            return
        self.add(Barrier(Wait.CLUSTER if kernel.cluster > 1 else Wait.THREADS))
        with self.when(*only_if(not for_all, member < in_warp)), self.each_row():
            for r in reductions:
                self.add(Get(r, board(r, member % width), merges=False))
                if slots > width:
                    with self.loop("slot", I32, width, slots, width, unroll=FULLY) as further:
                        self.add(Get(r, board(r, member % width + further), merges=True))
                self.add(Shuffle(r, width, apart))

    def store_rows(self) -> None:
        for store in self.stage.row_stores:
            with self.when(equal(member, 0), equal(part, 0), *self.live):
                self.add(Declare(stores=(store,)))
                with self.each_row():
                    self.add(Assign((store,)))
                if self.across:
                    self._save(store)
                else:
                    self.add(Save(store, Spread(ROW, 1, Pieces(1, 0, (0,)))))

    def _leave_tallies(self) -> None:
        self.let("row", I32, BLOCK * self.kernel.teams + team)
        self.let("part", I32, 0)
        for tally in self.stage.tallies:
            with self._each_vector(live=()):
                self.add(Declare(stores=(store_for(tally),)))
                with self.inside(Lanes(COL, self.lanes)):
                    self.add(Total(tally))
                self._save(store_for(tally))
