"""Prints a row-wise stage as C."""

from collections.abc import Sequence

from cotensor_tools.printing.c_nests import CNestPrinter
from cotensor_tools.printing.source import Lines, buffer_name, held, stored
from cotensor_world.dtypes import DType
from cotensor_world.lowering.cpu import CACHE_LINE, CpuKernel
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.scalars import COL, Tally
from cotensor_world.lowering.stage import Reducer, Reduction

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


class RowFunction(CNestPrinter):
    HEADERS = ("reductions.h",)

    def __init__(self, plan: Plan, kernel: CpuKernel, out: Lines) -> None:
        super().__init__(plan, kernel, out)
        self.kernel, self.lanes, self.row_lane = kernel, kernel.vector, "l" if self.across else "0"
        self._long: list[tuple[_State, _State]] = []
        """Each running sum, with where it is set aside."""

    def print(self) -> None:
        with self.parallel_entry():
            self.statements(self.nest.body)
            if self.kernel.streaming:
                self.out.add("ct_fence();")

    def statement(self, statement: nest.Statement) -> None:
        out = self.out
        match statement:
            case nest.Barrier():
                out.add("#pragma omp barrier")
            case nest.Vectors():
                self._vectors(statement)
            case nest.Area(memory=nest.Memory.SCRATCH):
                self.areas[statement.key, statement.name] = statement
            case nest.Declare(_, arrays, stores):
                out.add(*(f"{held(value.dtype)} {self.name(value)}[{self.lanes}];" for value in arrays))
                for store in stores:
                    kind = stored(store.access.buffer.dtype)
                    out.add(f"_Alignas({CACHE_LINE}) {kind} {self.staged(store)}[{self.lanes}];")
            case nest.Assign(stores):
                out.add(*(f"{self.staged(store)}[l] = {self.written(store)};" for store in stores))
            case nest.Stream(store, count):
                name = self.staged(store)
                out.add(f"ct_stream({self.address(store.access)}, {name}, {self.operand(count)} * sizeof *{name});")
            case nest.Prefetch(access, at):
                lines = range(0, self.lanes, CACHE_LINE // access.buffer.dtype.bytes)
                out.add(*(f"__builtin_prefetch({self.address(access, self.at(at))} + {n}, 0, 2);" for n in lines))
            case nest.Clear(tally, partial):
                ((_, start),) = _fields(Reducer(tally.op.value), tally.buffer.dtype).values()
                out.add(f"{self._tally(tally, self.operand(partial), 'col')} = {start};")
            case nest.Count(tally, partial) if partial is not None:
                place = self._tally(tally, self.operand(partial), "col + l")
                out.add(f"ct_{tally.op}_{_number_type(tally.buffer.dtype)}(&{place}, {self.use(tally.value)});")
            case _:
                self._reducing(statement)

    def _reducing(self, statement: nest.Statement) -> None:
        out = self.out
        match statement:
            case nest.Begin(reduction, lanes):
                self._declare(self._state(reduction), lanes)
            case nest.Add(reduction):
                out.add(self._state(reduction).add(self.use(reduction.term), self.each_lane[COL]))
            case nest.Chains():
                self._chains(statement)
            case nest.Flush():
                self._flush()
            case nest.Fold(reductions, half):
                with self.simd(half):
                    out.add(*(state.merge("l", state.at(f"l + {half}")) for state in map(self._state, reductions)))
            case nest.Get(reduction, cell, True):
                out.add(self._state(reduction).merge(self.row_lane, self._planes(reduction, cell)))
            case nest.Get(reduction, cell) | nest.Put(reduction, cell):
                pairs = zip(self._state(reduction).at(self.row_lane), self._planes(reduction, cell), strict=True)
                out.add(*(f"{a} = {b};" if isinstance(statement, nest.Get) else f"{b} = {a};" for a, b in pairs))
            case nest.Results(reductions, lanes):
                for reduction in reductions:
                    self._result(self._state(reduction), self.spell(lanes))
            case _:
                super().statement(statement)

    def _vectors(self, loop: nest.Vectors) -> None:
        out, last = self.out, self.operand(loop.stop)
        with out.block():
            out.add(f"long long col = {self.spell(loop.start)};")
            with out.block(f"for (; col + {loop.step} <= {last}; col += {loop.step})"):
                self.statements(loop.body)
            if loop.tail:
                with out.block(f"if (col < {last})"):
                    out.add(f"const int left = {last} - col;")
                    self.statements(loop.tail)

    def _tally(self, tally: Tally, partial: str, col: str) -> str:
        return f"{buffer_name(tally.buffer)}[{partial} * cols + {col}]"

    def _state(self, reduction: Reduction, suffix: str = "") -> _State:
        return _State(self.name(reduction.result) + suffix, reduction)

    def _declare(self, state: _State, lanes: int) -> None:
        self.out.add(*(f"{kind} {state.name}_{field}[{lanes}];" for field, (kind, _) in state.fields.items()))
        with self.simd(lanes):
            self.out.add(*state.clear())

    def _chains(self, chains: nest.Chains) -> None:
        self._long = [(self._state(r), self._state(r, "_done")) for r in chains.reductions]
        for _, done in self._long:
            self._declare(done, self.lanes)
        self.out.add(*(f"int {state.name}_room = ct_flush_interval(cols, 1);" for state, _ in self._long[:1]))
        self.statements(chains.body)
        if self._long:
            with self.simd(self.lanes):
                self.out.add(*(state.merge("l", done.at("l")) for state, done in self._long))

    def _flush(self) -> None:
        for first, _ in self._long[:1]:
            with self.out.block(f"if (--{first.name}_room == 0)"):
                self.out.add(f"{first.name}_room = ct_flush_interval(cols, 1);")
                with self.simd(self.lanes):
                    for state, done in self._long:
                        self.out.add(done.merge("l", state.at("l")), *state.clear())

    def _planes(self, reduction: Reduction, cell: nest.Cell) -> list[str]:
        """The fields of a state in scratch, where each field has a plane of its own."""
        area, fields = self.areas[cell.key, cell.name], self._state(reduction).fields
        items, size = " * ".join(map(self.operand, area.shape)), area.item_bytes // len(fields)
        return [
            f"(({kind} *)({self.start(area)} + {items} * {size * number}))[{self.spell(area.flat(cell.index))}]"
            for number, (kind, _) in enumerate(fields.values())
        ]

    def _result(self, state: _State, lanes: str) -> None:
        result = state.reduction.result
        if self.across:
            self.out.add(f"{held(result.dtype)} {state.name}[{self.lanes}];")
            with self.simd(lanes):
                self.out.add(f"{self.use(result)} = {state.result('l')};")
        else:
            self.out.add(f"const {held(result.dtype)} {state.name} = {state.result('0')};")
