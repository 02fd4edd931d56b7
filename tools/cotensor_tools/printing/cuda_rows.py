"""Prints a row-wise stage as CUDA C++."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

from cotensor_tools.printing.cuda_source import CudaPrinter
from cotensor_tools.printing.source import Lines, buffer_name, held, stored
from cotensor_world.lowering.cuda import CudaKernel
from cotensor_world.lowering.lanes import SizedStage
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.rows import SAFE_CHAIN, Keep
from cotensor_world.lowering.scalars import COL, ROW, Access, Scalar, Store
from cotensor_world.lowering.stage import Pass, Reducer, Reduction, Stage
from cotensor_world.sizes import ONE, ZERO, Size


class _Memory(CudaPrinter):
    """Moves vectors, and knows which of them lie inside the tensor."""

    stage: Stage
    sized: SizedStage

    def __init__(self, plan: Plan, kernel: CudaKernel, out: Lines) -> None:
        super().__init__(plan, kernel, out)
        self.kernel, self.body, self.lanes = kernel, kernel.body, kernel.vector
        dims = self.sized.dims
        self.live = "" if self.stage.rows.multiple(dims) % (kernel.teams * kernel.row_lanes) == 0 else "row < rows"
        sweep = kernel.members * kernel.batch * kernel.col_lanes * kernel.split * kernel.cluster
        self.inside = "" if not kernel.ragged and self.stage.cols.multiple(dims) % sweep == 0 else "col < cols"
        self.lane_inside = self.all_lanes_inside = ""
        if kernel.ragged:
            first, extent = ("row", "rows") if self.across else ("col", "cols")
            self.lane_inside = f"{first} + l >= 0 && " * bool(kernel.anchor) + f"{first} + l < {extent}"
            self.all_lanes_inside = f"{first} >= 0 && " * bool(kernel.anchor) + f"{first} + {self.lanes} <= {extent}"

    @contextmanager
    def each_row(self) -> Iterator[None]:
        """A team has one row, or a vector of them."""
        if self.across:
            with self.unrolled("l", self.lanes):
                yield
        else:
            yield

    def vector_type(self, value: Scalar) -> str:
        return f"ct::Vector<{stored(value.dtype)}, {self.lanes}>"

    def _once(self, access: Access, last_use: bool = True) -> str:
        unshared = access.buffer.elements.at(self.sized.largest) >= self.sized.rows * self.sized.cols
        return ", true" if self.kernel.streaming and last_use and unshared and self.sized.streams(access) else ""

    def _vector_or_lanes(self, vector: str | None, lane: str, before_lanes: Sequence[str] = ()) -> None:
        """`vector` where it can be used, else `lane` for each lane inside the tensor."""

        def by_lane() -> None:
            self.out.add(*before_lanes)
            with self.unrolled("l", self.lanes):
                self.out.add(f"if ({self.lane_inside}) {lane}" if self.lane_inside else lane)

        if vector is None:
            by_lane()
        elif self.all_lanes_inside:
            self.out.add(f"if ({self.all_lanes_inside}) {vector}")
            with self.out.block("else"):
                by_lane()
        else:
            self.out.add(vector)

    def load(self, target: str, value: Scalar, *, last_use: bool, to_shared: bool = False) -> None:
        assert value.load
        access, pieces, vector = value.load, self.kernel.pieces(value.load), None
        if pieces and pieces.whole:
            address = self.address(access)
            loaded = f"{target} = ct::load<{self.lanes}{self._once(access, last_use)}>({address});"
            vector = f"ct::stash({target}, {address});" if to_shared else loaded
        elif pieces:
            places = ", ".join(map(str, (pieces.width, *pieces.places)))
            vector = f"{target} = ct::pick<{places}>({self.address(access, shift=pieces.start)});"
        lane = f"{target}.take(l, ct::load<1>({self.address(access, self.each_lane)}), 0);"
        self._vector_or_lanes(vector, lane, [f"{target} = {{}};"])

    def store(self, access: Access, values: str) -> None:
        pieces = self.kernel.pieces(access)
        vector = f"ct::store<{self.lanes}{self._once(access)}>({self.address(access)}, {values});"
        lane = f"ct::store<1>({self.address(access, self.each_lane)}, {values} + l);"
        self._vector_or_lanes(vector if pieces and pieces.whole else None, lane)

    @property
    def row_inside(self) -> str:
        return "row + l < rows" if self.across and self.live else self.live

    def load_for_row(self, value: Scalar, access: Access) -> str:
        loaded = f"ct::load<1>({self.address(access, self.each_lane)})[0]"
        return f"{self.row_inside} ? {loaded} : 0" if self.row_inside and value.on_row else loaded


class RowEntry(_Memory):
    """One `__global__` function: a whole stage, or one phase of a stage whose reductions are split."""

    HEADERS = ("reductions.cuh",)

    def __init__(self, plan: Plan, kernel: CudaKernel, out: Lines, phase: int) -> None:
        super().__init__(plan, kernel, out)
        self.phase, self.parts = phase, kernel.phase_parts(phase)
        self.col_type = self.index_type(self.stage.cols)
        self.shared = dict(zip(kernel.shared, accumulate(kernel.shared.values(), initial=0), strict=False))
        self.lane = "[l]" * self.across

    def print(self) -> None:
        out, kernel = self.out, self.kernel
        with self.entry(self.plan.launches(kernel)[self.phase], kernel.resident if self.stage.tallies else 0):
            out.add(
                f"using Team = "
                f"ct::Team<{kernel.members}, {kernel.teams}, {str(self.across).lower()}, {kernel.cluster}>;"
            )
            if kernel.cluster > 1:
                out.add("ct::cluster_arrive();")
            for number, tally in enumerate(self.stage.tallies):
                out.add(
                    f"ct::{tally.op.capitalize()}<{held(tally.buffer.dtype)}> "
                    f"tally{number}[{kernel.batch}][{self.lanes}];"
                )
            blocks = kernel.row_groups * self.parts
            kind = self.index_type(blocks)
            if kernel.persistent:
                out.add("int turn = 0;  // Boards alternate, so that one barrier a reduction is enough.")
                with out.block(
                    f"for ({kind} block = blockIdx.x; block < {self.index(blocks)}; block += gridDim.x, turn ^= 1)"
                ):
                    self._rows(kind)
            else:
                out.add(f"const {kind} block = blockIdx.x;")
                self._rows(kind)
            if self.stage.tallies:
                self._leave_tallies()

    def _rows(self, block_type: str) -> None:
        out, kernel, passes = self.out, self.kernel, self.body.passes
        row_type, parts = self.index_type(self.stage.rows), self.index(self.parts)
        group, part = "block", "0"
        if self.stage.rows == ONE:
            group, part = "0", "block"
        elif self.parts != ONE:
            out.add(
                f"const {block_type} group = ct_quotient_{'i32' if block_type == 'int' else 'i64'}(block, {parts});"
            )
            group, part = "group", f"block - group * ({parts})"
        out.add(
            f"const {row_type} row = (({row_type}){group} * {kernel.teams} + Team::number())"
            f"{f' * {self.lanes}' * self.across};"
        )
        out.add(f"const {self.col_type} part = {part};")
        self._per_row(self.body.first)
        if kernel.anchor:
            start = self.index(kernel.anchor.offset.substitute(COL, ZERO))
            out.add(f"const int lead = ({start}) & {self.lanes - 1};  // Starts each vector on aligned memory.")
        if kernel.held:
            self._hold()
        for number, sweep in enumerate(passes[: self.phase + 1] if kernel.split > 1 else passes):
            out.add("", f"// Pass {number + 1} of {len(passes)}.")
            self._per_row(sweep.before)
            for reduction in sweep.reductions:
                out.add(f"{self._state_type(reduction)} {self._state(reduction)}{f'[{self.lanes}]' * self.across};")
            if kernel.split > 1 and number < self.phase:
                self._gather(sweep)
            else:
                self._sweep(sweep, passes[number + 1 :])
            publishes = kernel.split > 1 and number == self.phase
            if sweep.reductions:
                self._combine(sweep, first=number == 0, for_all=not publishes and number + 1 < len(passes))
            if sweep.reductions and publishes:
                return self._publish(sweep)
            self._results(sweep)
        self._per_row(self.body.after)
        return self._store_rows(self.stage.row_stores)

    def _state_type(self, reduction: Reduction) -> str:
        index = f", {self.col_type}" * (reduction.reducer is Reducer.ARGMAX)
        return f"ct::{reduction.reducer.capitalize()}<{held(reduction.dtype)}{index}>"

    def _state(self, reduction: Reduction) -> str:
        return f"{self.name(reduction.result)}_state"

    def _per_row(self, values: Sequence[Scalar]) -> None:
        self.define([value for value in values if not self.per_lane(value)], self.load_for_row)
        if arrays := [value for value in values if self.per_lane(value)]:
            self.out.add(*(f"{held(value.dtype)} {self.name(value)}[{self.lanes}];" for value in arrays))
            with self.each_row():
                self.define(arrays, self.load_for_row)

    @contextmanager
    def _steps(self) -> Iterator[None]:
        kernel = self.kernel
        if kernel.steps == 1:
            with self.out.block():
                self.out.add(f"const {self.col_type} step = 0;")
                yield
        else:
            width = kernel.members * kernel.batch * kernel.col_lanes * kernel.split * kernel.cluster
            steps = self.index((self.stage.cols + kernel.padding).ceil_div(width))
            self.out.add("#pragma unroll 1")
            with self.out.block(f"for ({self.col_type} step = 0; step < {steps}; ++step)"):
                yield

    @contextmanager
    def _each_vector(self, live: str | None = None) -> Iterator[None]:
        kernel = self.kernel
        tile = f"(step * {self.index(self.parts)} + part)" if kernel.steps > 1 else "part"
        with self.unrolled("k", kernel.batch):
            vector = f"({tile} * {kernel.batch} + k) * {kernel.members} + Team::member()"
            self.out.add(
                f"const {self.col_type} col = ({vector}) * {kernel.col_lanes}{' - lead' * bool(kernel.anchor)};"
            )
            with self.out.when(self.live if live is None else live, self.inside):
                yield

    def _slot(self, value: Scalar) -> str:
        return f"{self.name(value)}_kept[(step * {self.kernel.batch} + k) * {self.kernel.threads}]"

    def _hold(self) -> None:
        out, kernel = self.out, self.kernel
        if kernel.keep is Keep.SHARED:
            out.add("// Each thread reads back only what it stashed, so no barrier is needed.")
            for value in kernel.held:
                kind = self.vector_type(value)
                out.add(
                    f"auto *const {self.name(value)}_kept = ({kind} *)(ct_shared + {self.shared[value]}) + threadIdx.x;"
                )
            with self._steps(), self._each_vector():
                for value in kernel.held:
                    self.load(self._slot(value), value, last_use=True, to_shared=True)
            out.add("ct::wait_for_copies();")
            return
        out.add(*(f"{self.vector_type(value)} {self.name(value)}_v[{kernel.batch}];" for value in kernel.held))
        with self._each_vector():
            for value in kernel.held:
                self.load(f"{self.name(value)}_v[k]", value, last_use=True)
        if kernel.prefetch and self.stage.tallies:
            ahead = f"(row + {kernel.partials})"
            with self._each_vector(live=f"{ahead} < rows"):
                out.add(
                    *(f"ct::prefetch({self.address(v.load, {ROW: ahead, COL: 'col'})});" for v in kernel.held if v.load)
                )

    def _sweep(self, sweep: Pass, later: Sequence[Pass]) -> None:
        out, kernel = self.out, self.kernel
        terms = kernel.batch * kernel.col_lanes
        long = [reduction for reduction in sweep.reductions if reduction.rounds and kernel.steps * terms > SAFE_CHAIN]
        out.add(*(f"{self._state_type(r)} {self._state(r)}_done{f'[{self.lanes}]' * self.across};" for r in long))
        if long:
            countdown = f"{self._state(long[0])}_room"
            out.add(f"int {countdown} = ct_flush_interval(cols, {terms});")
        with self._steps():
            if fresh := [value for value in sweep.loads if value not in kernel.held or kernel.keep is Keep.SHARED]:
                out.add(*(f"{self.vector_type(value)} {self.name(value)}_v[{kernel.batch}];" for value in fresh))
                with self._each_vector():
                    for value in fresh:
                        if value in kernel.held:
                            out.add(f"{self.name(value)}_v[k] = {self._slot(value)};")
                        else:
                            self.load(
                                f"{self.name(value)}_v[k]", value, last_use=not any(value in p.loads for p in later)
                            )
            with self._each_vector():
                self._elements(sweep)
            if long:
                with out.block(f"if (--{countdown} == 0)"):
                    out.add(f"{countdown} = ct_flush_interval(cols, {terms});")
                    with self.each_row():
                        for state in map(self._state, long):
                            out.add(
                                f"{state}_done{self.lane}.merge({state}{self.lane});", f"{state}{self.lane} = {{}};"
                            )
        if long:
            with self.each_row():
                out.add(*(f"{state}{self.lane}.merge({state}_done{self.lane});" for state in map(self._state, long)))

    def _elements(self, sweep: Pass) -> None:
        out = self.out
        results = [f"{buffer_name(store.access.buffer)}{number}" for number, store in enumerate(sweep.stores)]
        out.add(
            *(f"{held(s.value.dtype)} {name}[{self.lanes}];" for s, name in zip(sweep.stores, results, strict=True))
        )
        with self.unrolled("l", self.lanes):
            self.define(sweep.values, lambda value, _: f"{self.name(value)}_v[k][l]")
            out.add(*(f"{name}[l] = {self.use(s.value)};" for s, name in zip(sweep.stores, results, strict=True)))
            with out.when(self.lane_inside if sweep.reductions or sweep.tallies else ""):
                for reduction in sweep.reductions:
                    index = f", {self.each_lane[COL]}" * (reduction.reducer is Reducer.ARGMAX)
                    out.add(f"{self._state(reduction)}{self.lane}.add({self.use(reduction.term)}{index});")
                out.add(*(f"tally{self.stage.tallies.index(t)}[k][l].add({self.use(t.value)});" for t in sweep.tallies))
        for store, name in zip(sweep.stores, results, strict=True):
            self.store(store.access, name)

    def _partial(self, reduction: Reduction, part: str) -> str:
        states = f"(({self._state_type(reduction)} *)(scratch + {self.index(self.plan.scratch[reduction])}))"
        return f"{states}[(long long){part} * rows + {self.each_lane[ROW]}]"

    def _gather(self, sweep: Pass) -> None:
        self.out.add("#pragma unroll 4")
        loop = f"for (int other = Team::member(); other < {self.kernel.split}; other += {self.kernel.members})"
        with self.out.block(loop), self.each_row(), self.out.when(self.row_inside):
            self.out.add(
                *(f"{self._state(r)}{self.lane}.merge({self._partial(r, 'other')});" for r in sweep.reductions)
            )

    def _publish(self, sweep: Pass) -> None:
        with self.each_row(), self.out.when("Team::member() == 0", self.row_inside):
            self.out.add(*(f"{self._partial(r, 'part')} = {self._state(r)}{self.lane};" for r in sweep.reductions))

    def _combine(self, sweep: Pass, *, first: bool, for_all: bool) -> None:
        """Leaves the team's total with all its members, or only with those in its first warp."""
        out, kernel = self.out, self.kernel

        def calls(method: str) -> None:
            with self.each_row():
                for r in sweep.reductions:
                    turn = f" + turn * {kernel.shared[r] // 2}" if kernel.persistent and r in self.shared else ""
                    board = f"({self._state_type(r)} *)(ct_shared + {self.shared.get(r, 0)}{turn})"
                    out.add(f"Team::{method}({self._state(r)}{self.lane}, {board}, {'l' if self.across else 0});")

        if kernel.cluster > 1 and first:
            out.add("ct::cluster_wait();")
        calls("post")
        if kernel.warps_in_team * kernel.cluster > 1:
            out.add("ct::cluster_sync();" if kernel.cluster > 1 else "__syncthreads();")
            with out.when("" if for_all else "Team::member() < Team::in_warp"):
                calls("collect")

    def _results(self, sweep: Pass) -> None:
        for reduction in sweep.reductions:
            result, state = reduction.result, self._state(reduction)
            if self.across:
                self.out.add(f"{held(result.dtype)} {self.name(result)}[{self.lanes}];")
                with self.each_row():
                    self.out.add(f"{self.use(result)} = {state}[l].result();")
            else:
                self.out.add(f"const {held(result.dtype)} {self.name(result)} = {state}.result();")

    def _store_rows(self, stores: Sequence[Store]) -> None:
        for store in stores:
            with self.out.when("Team::member() == 0 && part == 0", self.live):
                self.out.add(f"{held(store.value.dtype)} values[{self.kernel.row_lanes}];")
                with self.each_row():
                    self.out.add(f"values{self.lane or '[0]'} = {self.use(store.value)};")
                if self.across:
                    self.store(store.access, "values")
                else:
                    self.out.add(f"ct::store<1>({self.address(store.access)}, values);")

    def _leave_tallies(self) -> None:
        out = self.out
        out.add("", f"const int row = blockIdx.x * {self.kernel.teams} + Team::number(), part = 0;")
        for number, tally in enumerate(self.stage.tallies):
            with self._each_vector(live=""):
                out.add(f"{held(tally.buffer.dtype)} values[{self.lanes}];")
                with self.unrolled("l", self.lanes):
                    out.add(f"values[l] = tally{number}[k][l].result();")
                self.store(Access(tally.buffer, (Size.symbol(ROW), Size.symbol(COL))), "values")
