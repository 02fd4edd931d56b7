"""Prints a row-wise stage as CUDA C++."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cotensor_tools.printing.cuda_nests import CudaNestPrinter
from cotensor_tools.printing.source import HELD, Lines, held, stored
from cotensor_world.lowering.cuda import CudaKernel
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.statements import Wait
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.scalars import COL, Access, Scalar
from cotensor_world.lowering.stage import Reducer, Reduction, Stage

_BARRIERS = {
    Wait.THREADS: "__syncthreads();",
    Wait.CLUSTER: "ct::cluster_sync();",
    Wait.ARRIVE: "ct::cluster_arrive();",
    Wait.STARTED: "ct::cluster_wait();",
    Wait.COPIES: "ct::wait_for_copies();",
}


class RowEntry(CudaNestPrinter):
    """One `__global__` function: a whole stage, or one phase of a stage whose reductions are split."""

    HEADERS = ("reductions.cuh",)
    stage: Stage

    def __init__(self, plan: Plan, kernel: CudaKernel, out: Lines, phase: int) -> None:
        super().__init__(plan, kernel, out)
        self.kernel, self.phase, self.lanes, self.lane = kernel, phase, kernel.vector, "[l]" * self.across
        self._chains = nest.Chains((), 0)

    def print(self) -> None:
        kernel = self.kernel
        with self.entry(self.plan.launches(kernel)[self.phase], kernel.resident if self.stage.tallies else 0):
            for number, tally in enumerate(self.stage.tallies):
                kind = f"ct::{tally.op.capitalize()}<{held(tally.buffer.dtype)}>"
                self.out.add(f"{kind} tally{number}[{kernel.batch}][{self.lanes}];")
            self.statements(self.plan.nests[kernel][self.phase].body)

    def statement(self, statement: nest.Statement) -> None:
        out = self.out
        match statement:
            case nest.Persist(dtype, count, alternates):
                head = f"{HELD[dtype]} block = blockIdx.x; block < {self.spell(count)}; block += gridDim.x"
                out.add("int turn = 0;")
                with out.block(f"for ({head}{', turn ^= 1' * alternates})"):
                    self.statements(statement.body)
            case nest.Barrier(kind):
                out.add(_BARRIERS[kind])
            case nest.Area(key=Scalar() as value):
                self.declare(statement, self._vector_type(value))
            case nest.Area(key=Reduction() as reduction):
                self.declare(statement, self._state_type(reduction))
            case nest.Declare(vectors, arrays, stores):
                out.add(*(f"{self._vector_type(v)} {self.name(v)}_v[{self.kernel.batch}];" for v in vectors))
                out.add(*(f"{held(value.dtype)} {self.name(value)}[{self.lanes}];" for value in arrays))
                out.add(*(f"{held(store.value.dtype)} {self.staged(store)}[{self.lanes}];" for store in stores))
            case nest.Load():
                self._load(statement)
            case nest.Recall(value, cell):
                out.add(f"{self.name(value)}_v[k] = {self.cell(cell)};")
            case nest.Compute():
                self._compute(statement)
            case nest.Assign(stores):
                for store in stores:
                    lane = "l" if self.across or store in self.stage.stores else "0"
                    out.add(f"{self.staged(store)}[{lane}] = {self.use(store.value)};")
            case nest.Save():
                self._save(statement)
            case nest.Count(tally):
                out.add(f"tally{self.stage.tallies.index(tally)}[k][l].add({self.use(tally.value)});")
            case nest.Total(tally):
                number = self.stage.tallies.index(tally)
                out.add(f"{self.staged(nest.store_for(tally))}[l] = tally{number}[k][l].result();")
            case _:
                self._reducing(statement)

    def _reducing(self, statement: nest.Statement) -> None:
        out = self.out
        match statement:
            case nest.Begin(r, lanes):
                out.add(f"{self._state_type(r)} {self._state(r)}{f'[{lanes}]' * self.across};")
            case nest.Add(r):
                index = f", {self.each_lane[COL]}" * (r.reducer is Reducer.ARGMAX)
                out.add(f"{self._state(r)}{self.lane}.add({self.use(r.term)}{index});")
            case nest.Chains():
                self._chained(statement)
            case nest.Flush():
                self._flush()
            case nest.Shuffle(r, width, stride):
                out.add(*[f"ct::butterfly<{width}, {stride}>({self._state(r)}{self.lane});"] * (width > 1))
            case nest.Put(r, cell, None):
                out.add(f"{self.cell(cell)} = {self._state(r)}{self.lane};")
            case nest.Put(r, cell, peer) if peer is not None:
                out.add(f"ct::send({self._state(r)}{self.lane}, &{self.cell(cell)}, {self.spell(peer)});")
            case nest.Get(r, cell, merges):
                out.add(self._state(r) + self.lane + (".merge({});" if merges else " = {};").format(self.cell(cell)))
            case nest.Results(reductions):
                for reduction in reductions:
                    self._result(reduction)
            case _:
                super().statement(statement)

    def _vector_type(self, value: Scalar) -> str:
        return f"ct::Vector<{stored(value.dtype)}, {self.lanes}>"

    def _vector_or_lanes(self, spread: nest.Spread, vector: str, lane: str, before_lanes: Sequence[str] = ()) -> None:
        def by_lane() -> None:
            self.out.add(*before_lanes)
            with self.unrolled("l", spread.lanes):
                self.out.add(f"if ({self.guard(spread.each)}) {lane}" if spread.each else lane)

        if spread.pieces is None:
            by_lane()
        elif spread.whole:
            self.out.add(f"if ({self.guard(spread.whole)}) {vector}")
            with self.out.block("else"):
                by_lane()
        else:
            self.out.add(vector)

    def _load(self, load: nest.Load) -> None:
        access, spread, pieces, vector = load.value.load, load.spread, load.spread.pieces, ""
        assert access
        target = self.cell(load.cell) if load.cell else f"{self.name(load.value)}_v[k]"
        if pieces and pieces.whole:
            address = self.address(access, shift=pieces.start)
            loaded = f"{target} = {self.loader(access, spread.lanes, load.once)}({address});"
            stash = "ct::stash" + "<true>" * (access.buffer in self.stage.overwritten)
            vector = f"{stash}({target}, {address});" if load.cell else loaded
        elif pieces:
            places = ", ".join(map(str, (pieces.width, *pieces.places)))
            vector = f"{target} = ct::pick<{places}>({self.address(access, shift=pieces.start)});"
        lane = f"{target}.take(l, {self.loader(access, 1)}({self.address(access, self.each_lane)}), 0);"
        self._vector_or_lanes(spread, vector, lane, [f"{target} = {{}};"])

    def _save(self, save: nest.Save) -> None:
        access, spread, values = save.store.access, save.spread, self.staged(save.store)
        address = self.address(access, shift=spread.pieces.start if spread.pieces else 0)
        vector = f"ct::store<{spread.lanes}{', true' * save.once}>({address}, {values});"
        self._vector_or_lanes(spread, vector, f"ct::store<1>({self.address(access, self.each_lane)}, {values} + l);")

    def _compute(self, compute: nest.Compute) -> None:
        guards = {read.value: self.guard(read.guard) for read in compute.reads}

        def load(value: Scalar, access: Access) -> str:
            if value not in guards:
                return f"{self.name(value)}_v[k][l]"
            loaded = f"ct::load<1>({self.address(access, self.each_lane)})[0]"
            return f"{guards[value]} ? {loaded} : 0" if guards[value] else loaded

        self.define(compute.values, load)

    def _state_type(self, reduction: Reduction) -> str:
        index = f", {self.index_type(self.stage.cols)}" * (reduction.reducer is Reducer.ARGMAX)
        return f"ct::{reduction.reducer.capitalize()}<{held(reduction.dtype)}{index}>"

    def _state(self, reduction: Reduction) -> str:
        return f"{self.name(reduction.result)}_state"

    @contextmanager
    def _each_state(self) -> Iterator[None]:
        if self.across:
            with self.unrolled("l", self.lanes):
                yield
        else:
            yield

    def _chained(self, chains: nest.Chains) -> None:
        out, long, self._chains = self.out, chains.reductions, chains
        out.add(*(f"{self._state_type(r)} {self._state(r)}_done{f'[{self.lanes}]' * self.across};" for r in long))
        out.add(*(f"int {self._state(r)}_room = ct_flush_interval(cols, {chains.terms});" for r in long[:1]))
        self.statements(chains.body)
        if long:
            with self._each_state():
                out.add(*(f"{state}{self.lane}.merge({state}_done{self.lane});" for state in map(self._state, long)))

    def _flush(self) -> None:
        out, states = self.out, list(map(self._state, self._chains.reductions))
        if states:
            with out.block(f"if (--{states[0]}_room == 0)"):
                out.add(f"{states[0]}_room = ct_flush_interval(cols, {self._chains.terms});")
                with self._each_state():
                    for state in states:
                        out.add(f"{state}_done{self.lane}.merge({state}{self.lane});", f"{state}{self.lane} = {{}};")

    def _result(self, reduction: Reduction) -> None:
        result, state = reduction.result, self._state(reduction)
        if self.across:
            self.out.add(f"{held(result.dtype)} {self.name(result)}[{self.lanes}];")
            with self._each_state():
                self.out.add(f"{self.use(result)} = {state}[l].result();")
        else:
            self.out.add(f"const {held(result.dtype)} {self.name(result)} = {state}.result();")
