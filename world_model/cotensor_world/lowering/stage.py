"""A stage is what one kernel does. Most make a few passes over each row; `matrix` has those built around a product."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property

from cotensor_world.dtypes import DType
from cotensor_world.lowering.scalars import COL, ROW, Access, Buffer, Home, Scalar, Store, Tally
from cotensor_world.region import REDUCTIONS, Op, ordered
from cotensor_world.sizes import ONE, Shape, Size

_FAR = 1024


class Reducer(StrEnum):
    SUM = auto()
    MAX = auto()
    MIN = auto()
    ARGMAX = auto()
    SUMEXP = auto()  # sum(exp(x - max(x))), without knowing the maximum first
    SQUARES = auto()  # sum((x - mean(x)) ** 2), without knowing the mean first


@dataclass(frozen=True)
class Reduction:
    reducer: Reducer
    term: Scalar
    result: Scalar

    @property
    def dtype(self) -> DType:
        """The type that terms are combined in."""
        dtype = (self.term if self.reducer is Reducer.ARGMAX else self.result).dtype
        return DType.I32 if dtype is DType.BOOL else dtype.arithmetic

    @cached_property
    def state_bytes(self) -> int:
        return {Reducer.ARGMAX: 16, Reducer.SUMEXP: 8, Reducer.SQUARES: 12}.get(self.reducer, self.dtype.bytes)

    @property
    def rounds(self) -> bool:
        """Whether its error grows with the length of a chain of additions."""
        return self.dtype.is_float and self.reducer in (Reducer.SUM, Reducer.SUMEXP, Reducer.SQUARES)


@dataclass(frozen=True)
class Pass:
    before: tuple[Scalar, ...]
    """Per-row values that are computed first."""
    values: tuple[Scalar, ...]
    """Per-element values, each after its operands."""
    reductions: tuple[Reduction, ...]
    stores: tuple[Store, ...]
    tallies: tuple[Tally, ...]

    @cached_property
    def loads(self) -> tuple[Scalar, ...]:
        return tuple(value for value in self.values if value.load)


@dataclass(frozen=True)
class Body:
    first: tuple[Scalar, ...]
    """Per-row values that say where the passes load from."""
    passes: tuple[Pass, ...]
    """Each has reductions, except perhaps the last."""
    after: tuple[Scalar, ...]
    """Per-row values that only the row stores need."""

    @cached_property
    def reductions(self) -> tuple[Reduction, ...]:
        return tuple(reduction for sweep in self.passes for reduction in sweep.reductions)

    @cached_property
    def levels(self) -> int:
        """How many passes reduce."""
        return sum(bool(sweep.reductions) for sweep in self.passes)

    @cached_property
    def uses(self) -> Counter[Scalar]:
        """In how many passes each per-element value is needed."""
        return Counter(value for sweep in self.passes for value in sweep.values)


@dataclass(frozen=True, eq=False)
class AnyStage(ABC):
    """What one kernel does."""

    rows: Size
    cols: Size
    stores: tuple[Store, ...]

    @property
    def extents(self) -> dict[str, Size]:
        """Of its loop variables."""
        return {ROW: self.rows, COL: self.cols}

    @property
    def elements(self) -> Size:
        return self.rows * self.cols

    @property
    @abstractmethod
    def scalars(self) -> tuple[Scalar, ...]:
        """Each after its operands."""

    @cached_property
    def loads(self) -> tuple[Access, ...]:
        return tuple(scalar.read for scalar in self.scalars if scalar.read)

    @cached_property
    def checks(self) -> dict[str, Scalar]:
        """By the name of the position that each defines."""
        return {scalar.position.name: scalar for scalar in self.scalars if scalar.op is Op.POSITION}

    @property
    def positions(self) -> dict[str, Size]:
        """The extents of the indices that come from data."""
        return {name: check.position.extent for name, check in self.checks.items()}

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return self.loads + tuple(store.access for store in self.stores)

    @property
    def buffers(self) -> set[Buffer]:
        return {access.buffer for access in self.accesses}

    @property
    def written(self) -> list[Buffer]:
        return [access.buffer for access in self.accesses[len(self.loads) :]]

    @cached_property
    def overwritten(self) -> frozenset[Buffer]:
        """The inputs that it both reads and writes an output over."""
        names = {(Home.INPUT, buffer.into) for buffer in self.written}
        return frozenset(a.buffer for a in self.loads if (a.buffer.home, a.buffer.name) in names)

    def overwrites(self, store: Store) -> bool:
        return any(buffer.name == store.access.buffer.into for buffer in self.overwritten)

    def traffic(self, shape: Shape) -> int:
        """The bytes that it must move."""
        touched: Counter[Buffer] = Counter()
        extents = {name: extent.at(shape) for name, extent in self.extents.items()}
        for access in self.accesses:
            touched[access.buffer] += math.prod(n for name, n in extents.items() if name in access.offset.symbols)
        return sum(min(count, buffer.elements.at(shape)) * buffer.dtype.bytes for buffer, count in touched.items())


@dataclass(frozen=True, eq=False)
class Stage(AnyStage):
    """For each row, a few passes over its columns."""

    row_stores: tuple[Store, ...]
    tallies: tuple[Tally, ...]

    @cached_property
    def scalars(self) -> tuple[Scalar, ...]:
        sinks: tuple[Store | Tally, ...] = (*self.stores, *self.row_stores, *self.tallies)
        return ordered([sink.value for sink in sinks], lambda scalar: scalar.args)

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return self.loads + tuple(store.access for store in self.stores + self.row_stores)

    @property
    def buffers(self) -> set[Buffer]:
        return super().buffers | {tally.buffer for tally in self.tallies}

    @cached_property
    def reduces(self) -> bool:
        return bool(self.tallies) or any(scalar.op in REDUCTIONS for scalar in self.scalars)

    @cached_property
    def across(self) -> bool:
        """Whether neighbours in memory lie in different rows, so that a vector should span rows, not columns."""
        if self.tallies or not self.reduces or self.rows == ONE:
            return False

        along_rows, along_cols = (sum(jump > 1 for jump in self.jumps(name).values()) for name in (ROW, COL))
        return along_rows < along_cols

    def jumps(self, variable: str) -> dict[Access, int]:
        """How far each per-element access moves on the first step of a loop variable, for large dimensions."""
        start = {name: _FAR for access in self.accesses for name in access.offset.symbols} | {ROW: 0, COL: 0}
        moving = (access for access in self.accesses if COL in access.offset.symbols)

        def jump(size: Size) -> int:
            return abs(size.at(start | {variable: 1}) - size.at(start))

        return {a: _FAR if any(jump(p.place) for p in a.positions) else jump(a.offset) for a in moving}

    def traffic(self, shape: Shape) -> int:
        tallied = sum(tally.buffer.elements.at(shape) * tally.buffer.dtype.bytes for tally in self.tallies)
        return super().traffic(shape) + tallied

    @cached_property
    def _bodies(self) -> dict[bool, Body]:
        return {one_pass: self._body(one_pass) for one_pass in (False, True)}

    def body(self, one_pass: bool) -> Body:
        return self._bodies[one_pass]

    @property
    def has_one_pass_form(self) -> bool:
        return self.body(True).reductions != self.body(False).reductions

    def _reduction(self, result: Scalar, one_pass: bool) -> Reduction:
        (term,) = result.args
        if one_pass and result.op is Op.SUM and result.dtype.is_float:
            squared = term.op is Op.MUL and term.args[0] is term.args[1]
            if (squared or term.op is Op.EXP) and term.args[0].op is Op.SUB:
                x, centre = term.args[0].args
                if not squared and centre.op is Op.MAX and centre.args[0] is x:
                    return Reduction(Reducer.SUMEXP, x, result)
                if squared and self._is_mean(centre, x):
                    return Reduction(Reducer.SQUARES, x, result)
        return Reduction(Reducer(result.op.value), term, result)

    def _is_mean(self, centre: Scalar, x: Scalar) -> bool:
        if centre.op is not Op.DIV:
            return False
        total, count = centre.args
        count = count.args[0] if count.op is Op.CAST and count.dtype is DType.F32 else count
        counts = (
            count.size == self.cols
            if count.op is Op.SIZE
            else count.op is Op.CONSTANT and count.value == self.cols.constant
        )
        return counts and total.op is Op.SUM and total.args[0] is x

    def _store_levels(self, level: Mapping[Scalar, int], reductions: Iterable[Reduction]) -> dict[Store, int]:
        """Stores over an input wait for the last pass that needs any of the old values."""
        waiting = [store for store in self.stores if self.overwrites(store)]
        sinks = [*(r.term for r in reductions), *(s.value for s in self.stores), *(t.value for t in self.tallies)]

        def needs_old(sink: Scalar) -> bool:
            values = ordered([sink], lambda scalar: scalar.args if scalar.on_col else ())
            return any(value.load and value.load.buffer in self.overwritten for value in values)

        late = [*filter(needs_old, sinks), *(store.value for store in waiting)] if waiting else []
        last = max(map(level.__getitem__, late), default=0)
        return {store: last if store in waiting else level[store.value] for store in self.stores}

    def _body(self, one_pass: bool) -> Body:
        """Puts each piece of work in the first pass that has everything it needs."""
        reductions = {s: self._reduction(s, one_pass) for s in self.scalars if s.op in REDUCTIONS}
        level: dict[Scalar, int] = {}
        for scalar in self.scalars:
            if scalar in reductions:
                level[scalar] = level[reductions[scalar].term] + 1
            else:
                level[scalar] = max((level[arg] for arg in scalar.args), default=0)
        known, store_levels = set(reductions), self._store_levels(level, reductions.values())

        def needed(roots: Iterable[Scalar]) -> tuple[tuple[Scalar, ...], tuple[Scalar, ...]]:
            found = [s for s in ordered(roots, lambda s: () if s in known else s.args) if s not in known]
            per_row = tuple(scalar for scalar in found if not scalar.on_col)
            known.update(per_row)
            return per_row, tuple(scalar for scalar in found if scalar.on_col)

        first, _ = needed(arg for scalar in self.scalars if scalar.load and scalar.on_col for arg in scalar.args)
        passes = []
        for depth in range(max(level.values()) + 1):
            here = tuple(reduction for reduction in reductions.values() if level[reduction.term] == depth)
            stores = tuple(store for store in self.stores if store_levels[store] == depth)
            tallies = tuple(tally for tally in self.tallies if level[tally.value] == depth)
            if roots := [r.term for r in here] + [s.value for s in stores] + [t.value for t in tallies]:
                passes.append(Pass(*needed(roots), here, stores, tallies))
        return Body(first, tuple(passes), needed(store.value for store in self.row_stores)[0])
