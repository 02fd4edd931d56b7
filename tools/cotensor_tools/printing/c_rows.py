"""Prints a row-wise stage as C."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cotensor_tools.printing.c_source import CPrinter
from cotensor_tools.printing.source import Lines, buffer_name, held, stored
from cotensor_world.dtypes import DType
from cotensor_world.lowering.cpu import TILE, CpuKernel
from cotensor_world.lowering.lanes import SizedStage
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.rows import SAFE_CHAIN
from cotensor_world.lowering.scalars import COL, ROW, Access, Scalar, Tally
from cotensor_world.lowering.stage import Pass, Reducer, Reduction, Stage
from cotensor_world.region import ordered
from cotensor_world.sizes import ONE

_LINE = 64
_LOWEST = {DType.F32: "-CT_INF", DType.I32: "-0x7fffffff - 1", DType.I64: "-0x7fffffffffffffffLL - 1"}
_HIGHEST = {DType.F32: "CT_INF", DType.I32: "0x7fffffff", DType.I64: "0x7fffffffffffffffLL"}


def _number_type(dtype: DType) -> DType:
    return DType.I32 if dtype is DType.BOOL else dtype.arithmetic


def _fields(reducer: Reducer, dtype: DType) -> dict[str, tuple[str, str]]:
    """The type and starting value of each field of a reducer's state."""
    kind, number = held(dtype), _number_type(dtype)
    return {
        Reducer.SUM: {"total": (kind, "0")},
        Reducer.MAX: {"peak": (kind, _LOWEST[number])},
        Reducer.MIN: {"least": (kind, _HIGHEST[number])},
        Reducer.ARGMAX: {"peak": (kind, _LOWEST[number]), "at": ("long long", _HIGHEST[DType.I64])},
        Reducer.SUMEXP: {"peak": (kind, "-3.40282347e38f"), "total": (kind, "0")},
        Reducer.SQUARES: {"count": (kind, "0"), "mean": (kind, "0"), "total": (kind, "0")},
    }[reducer]


class _State:
    """The arrays that hold one reduction's lanes."""

    def __init__(self, name: str, reduction: Reduction) -> None:
        self.name, self.reduction = name, reduction
        self.fields = _fields(reduction.reducer, reduction.dtype)

    def at(self, lane: str) -> list[str]:
        return [f"{self.name}_{field}[{lane}]" for field in self.fields]

    def merge(self, lane: str, other: Sequence[str]) -> str:
        function = f"ct_{self.reduction.reducer}_{_number_type(self.reduction.dtype)}"
        return f"{function}({', '.join([*('&' + field for field in self.at(lane)), *other])});"

    def add(self, term: str, col: str) -> str:
        alone = {Reducer.ARGMAX: [term, col], Reducer.SUMEXP: [term, "1.0f"], Reducer.SQUARES: ["1.0f", term, "0.0f"]}
        return self.merge("l", alone.get(self.reduction.reducer, [term]))

    def clear(self) -> list[str]:
        return [f"{field} = {start};" for field, (_, start) in zip(self.at("l"), self.fields.values(), strict=True)]

    def result(self, lane: str) -> str:
        fields = self.at(lane)
        return f"ct_sumexp_result({', '.join(fields)})" if self.reduction.reducer is Reducer.SUMEXP else fields[-1]


class RowFunction(CPrinter):
    HEADERS = ("reductions.h",)
    stage: Stage
    sized: SizedStage

    def __init__(self, plan: Plan, kernel: CpuKernel, out: Lines) -> None:
        super().__init__(plan, kernel, out)
        self.kernel, self.body, self.lanes = kernel, kernel.body, kernel.vector
        self.width = "width" if self.across and kernel.ragged else str(self.lanes)
        self.row_lane = "l" if self.across else "0"

    def print(self) -> None:
        out, kernel = self.out, self.kernel
        with self.parallel_entry():
            for phase in kernel.phases:
                if phase:
                    out.add("#pragma omp barrier")
                out.add("#pragma omp for schedule(static) nowait")
                if self.stage.tallies:
                    self._tallying_tasks()
                else:
                    self._tasks(phase)
            if kernel.streaming:
                out.add("ct_fence();")

    def stride(self, access: Access) -> int | None:
        return self.kernel.stride(access)

    def _tasks(self, phase: int) -> None:
        out, kernel = self.out, self.kernel
        parts = ONE if phase == len(self.body.passes) else kernel.parts
        tasks = self.index(self.stage.rows.ceil_div(kernel.row_lanes) * parts)
        with out.block(f"for (long long task = 0; task < {tasks}; ++task)"):
            out.add(
                f"const long long parts = {self.index(parts)}, part = task % parts, "
                f"row = task / parts * {kernel.row_lanes};"
            )
            if self.width == "width":
                out.add(f"const int width = ct_minimum_i64({self.lanes}, rows - row);")
            step = kernel.col_lanes
            span = self.index(self.stage.cols.ceil_div(step * kernel.split) * step) if self.stage.reduces else TILE
            out.add(f"const long long first = part * ({span}), last = ct_minimum_i64(first + {span}, cols);")
            self._row(phase)

    def _tallying_tasks(self) -> None:
        out, count = self.out, self.kernel.partials
        with out.block(f"for (long long task = 0; task < {count}; ++task)"):
            out.add("const long long first = 0, last = cols, part = 0;")
            for tally in self.stage.tallies:
                ((_, start),) = _fields(Reducer(tally.op.value), tally.buffer.dtype).values()
                out.add(f"for (long long col = 0; col < cols; ++col) {self._tally(tally, 'col')} = {start};")
            with out.block(f"for (long long row = rows * task / {count}; row < rows * (task + 1) / {count}; ++row)"):
                self._row(0)

    def _tally(self, tally: Tally, col: str) -> str:
        return f"{buffer_name(tally.buffer)}[task * cols + {col}]"

    def _row(self, phase: int) -> None:
        out, kernel, passes = self.out, self.kernel, self.body.passes
        out.add(*(f"float {self.name(value)}_kept[{self.sized.cols}];" for value in kernel.kept))
        self._per_row(self.body.first)
        for number, sweep in enumerate(passes[: phase + 1] if kernel.split > 1 else passes):
            out.add("", f"// Pass {number + 1} of {len(passes)}.")
            self._per_row(sweep.before)
            states = [self._declare(self.name(reduction.result), reduction) for reduction in sweep.reductions]
            if kernel.split > 1 and number < phase:
                with out.block(f"for (int other = 0; other < {kernel.split}; ++other)"), self._each_row():
                    out.add(*(state.merge(self.row_lane, self._partial(state, "other")) for state in states))
            else:
                self._sweep(number, states)
                self._fold_lanes(states)
            if states and kernel.split > 1 and number == phase:
                with self._each_row():
                    for state in states:
                        pairs = zip(self._partial(state, "part"), state.at(self.row_lane), strict=True)
                        out.add(*(f"{partial} = {field};" for partial, field in pairs))
                return
            self._results(states)
        self._per_row(self.body.after)
        if self.stage.row_stores:
            with out.when("part == 0"), self._each_row():
                out.add(*(f"{self.element(store.access)} = {self.written(store)};" for store in self.stage.row_stores))

    @contextmanager
    def _each_row(self) -> Iterator[None]:
        """A task has one row, or a vector of them."""
        if self.across:
            with self.simd(self.width):
                yield
        else:
            yield

    def _declare(self, name: str, reduction: Reduction) -> _State:
        state = _State(name, reduction)
        self.out.add(*(f"{kind} {name}_{field}[{self.lanes}];" for field, (kind, _) in state.fields.items()))
        with self.simd(self.lanes):
            self.out.add(*state.clear())
        return state

    def _partial(self, state: _State, part: str) -> list[str]:
        """The fields of one part's state in scratch, where each field has a plane of its own."""
        start, planes = self.index(self.plan.scratch[state.reduction]), f"rows * {self.kernel.split}"
        size = state.reduction.state_bytes // len(state.fields)
        return [
            f"(({kind} *)(scratch + {start} + {planes} * {size * number}))[{part} * rows + {self.each_lane[ROW]}]"
            for number, (kind, _) in enumerate(state.fields.values())
        ]

    def _per_row(self, values: Sequence[Scalar]) -> None:
        self.define([value for value in values if not self.per_lane(value)], self.read)
        if arrays := [value for value in values if self.per_lane(value)]:
            self.out.add(*(f"{held(value.dtype)} {self.name(value)}[{self.lanes}];" for value in arrays))
            with self._each_row():
                self.define(arrays, self.read)

    def _sweep(self, number: int, states: Sequence[_State]) -> None:
        out, kernel = self.out, self.kernel
        step, sweep = kernel.col_lanes, self.body.passes[number]
        is_long = -(-self.sized.cols // (step * kernel.split)) > SAFE_CHAIN
        long = [(s, self._declare(f"{s.name}_done", s.reduction)) for s in states if is_long and s.reduction.rounds]
        with out.block():
            out.add("long long col = first;", *["int room = ct_flush_interval(cols, 1);"] * bool(long))
            with out.block(f"for (; col + {step} <= last; col += {step})"):
                if kernel.prefetch and number == len(self.body.passes) - 1:
                    self._prefetch()
                self._vector(number, sweep, states, self.width)
                if long:
                    with out.block("if (--room == 0)"):
                        out.add("room = ct_flush_interval(cols, 1);")
                        with self.simd(self.lanes):
                            for state, done in long:
                                out.add(done.merge("l", state.at("l")), *state.clear())
            if kernel.ragged and not self.across:
                with out.block("if (col < last)"):
                    out.add("const int left = last - col;")
                    self._vector(number, sweep, states, "left")
        if long:
            with self.simd(self.lanes):
                out.add(*(state.merge("l", done.at("l")) for state, done in long))

    def _prefetch(self) -> None:
        """Keeps memory busy while the last pass works on a row that is already in cache."""
        for access in self.stage.loads:
            if self.sized.streams(access) and self.kernel.stride(access) == 1:
                ahead = self.address(access, {ROW: "ct_minimum_i64(row + 1, rows - 1)", COL: "col"})
                lines = range(0, self.lanes, _LINE // access.buffer.dtype.bytes)
                self.out.add(*(f"__builtin_prefetch({ahead} + {line}, 0, 2);" for line in lines))

    def _vector(self, number: int, sweep: Pass, states: Sequence[_State], count: str) -> None:
        out, kernel = self.out, self.kernel
        earlier = {value for before in self.body.passes[:number] for value in before.values}.intersection(kernel.kept)
        roots = [r.term for r in sweep.reductions] + [s.value for s in sweep.stores] + [t.value for t in sweep.tallies]
        needed = set(ordered(roots, lambda value: () if value in earlier else value.args))
        staged = {
            store: f"{buffer_name(store.access.buffer)}{position}"
            for position, store in enumerate(sweep.stores)
            if kernel.streaming and kernel.stride(store.access) == 1
        }
        out.add(
            *(f"_Alignas({_LINE}) {stored(s.access.buffer.dtype)} {name}[{self.lanes}];" for s, name in staged.items())
        )
        with self.simd(count):
            for value in filter(needed.__contains__, sweep.values):
                if value in earlier:
                    out.add(f"const float {self.name(value)} = {self.name(value)}_kept[col + l];")
                    continue
                self.define([value], self.read)
                if value in kernel.kept:
                    out.add(f"{self.name(value)}_kept[col + l] = {self.name(value)};")
            for store in sweep.stores:
                out.add(
                    f"{f'{staged[store]}[l]' if store in staged else self.element(store.access)}"
                    f" = {self.written(store)};"
                )
            out.add(*(state.add(self.use(state.reduction.term), self.each_lane[COL]) for state in states))
            for tally in sweep.tallies:
                out.add(
                    f"ct_{tally.op}_{_number_type(tally.buffer.dtype)}"
                    f"(&{self._tally(tally, 'col + l')}, {self.use(tally.value)});"
                )
        out.add(
            *(f"ct_stream({self.address(s.access)}, {name}, {count} * sizeof *{name});" for s, name in staged.items())
        )

    def _fold_lanes(self, states: Sequence[_State]) -> None:
        """Along a row, halves the lanes until lane 0 has the total."""
        half = self.lanes // 2
        while half and states and not self.across:
            with self.simd(half):
                self.out.add(*(state.merge("l", state.at(f"l + {half}")) for state in states))
            half //= 2

    def _results(self, states: Sequence[_State]) -> None:
        for state in states:
            result = state.reduction.result
            if self.across:
                self.out.add(f"{held(result.dtype)} {state.name}[{self.lanes}];")
                with self._each_row():
                    self.out.add(f"{self.use(result)} = {state.result('l')};")
            else:
                self.out.add(f"const {held(result.dtype)} {state.name} = {state.result('0')};")
