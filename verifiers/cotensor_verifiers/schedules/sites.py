"""Walks a nest, and finds for each statement the values of its variables and the facts that hold when it runs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import reduce

from cotensor_verifiers.schedules.algebra import UndecidedError
from cotensor_verifiers.schedules.polynomials import ONE, ZERO, Facts, Poly, same
from cotensor_verifiers.schedules.solver import Solver
from cotensor_world.dtypes import DType
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.expressions import (
    LANE,
    PLACES,
    Binary,
    Call,
    Cast,
    Expr,
    Function,
    Guard,
    Name,
    Of,
    Operator,
    Relation,
)
from cotensor_world.lowering.widths import Widths
from cotensor_world.sizes import Size


class Integer(IntEnum):
    """C's types. An operation takes the greater of its operands'."""

    INT = 0
    UNSIGNED = 1
    LONG = 2

    @staticmethod
    def of(dtype: DType) -> Integer:
        return Integer.LONG if dtype is DType.I64 else Integer.INT

    def holds(self, value: Poly) -> Facts:
        low, high = ((-(2**31), 2**31), (0, 2**32), (-(2**63), 2**63))[self]
        return value - low, -value + (high - 1)


@dataclass(frozen=True)
class Place:
    """An area, with its expressions worked out."""

    area: nest.Area
    start: Poly
    shape: tuple[Poly, ...]


@dataclass(frozen=True)
class Scope:
    values: Mapping[str, Poly] = field(default_factory=dict)
    types: Mapping[str, Integer] = field(default_factory=dict)
    facts: Facts = ()
    counted: frozenset[str] = frozenset()
    """Each value of these variables that meets the facts is one execution."""
    asides: Facts = ()
    """Further facts, which only say what the variables that are not counted are."""
    places: Mapping[tuple[Hashable, str], Place] = field(default_factory=dict)
    along: str = ""
    worker: tuple[int, Poly] | None = None
    """Which parallel loop it is in, and that loop's variable."""
    block: Poly = ZERO
    steady: bool = True
    """Whether every thread of the launch runs it, and as often as any other in its block."""
    persistent: bool = False
    role: nest.Role | None = None

    def __getitem__(self, name: str) -> Poly:
        return self.values[name]

    @property
    def known(self) -> Facts:
        return self.facts + self.asides

    def bind(self, name: str, value: Poly, kind: Integer) -> Scope:
        return replace(self, values={**self.values, name: value}, types={**self.types, name: kind})

    def given(self, facts: Iterable[Poly]) -> Scope:
        return replace(self, facts=tuple(dict.fromkeys((*self.facts, *facts))), steady=False)

    @property
    def base(self) -> dict[str, Poly]:
        """Where lane 0 is in the stage."""
        return {loop: self.values[name.text] for loop, name in PLACES.items() if name.text in self.values}

    @property
    def point(self) -> dict[str, Poly]:
        return {loop: value + self[LANE.text] if loop == self.along else value for loop, value in self.base.items()}


@dataclass(frozen=True, eq=False)
class Site:
    statement: nest.Statement
    scope: Scope


@dataclass(frozen=True)
class Demand:
    """What must hold for C to work out an expression as mathematics does."""

    scope: Scope
    goals: Facts
    value: Poly
    what: str


class Walker:
    def __init__(self, solver: Solver, widths: Widths, tag: str) -> None:
        self.solver, self.algebra, self.widths, self.tag = solver, solver.algebra, widths, tag
        self.sites: list[Site] = []
        self.demands: list[Demand] = []
        self.sizes: list[tuple[Scope, Size]] = []
        """Each `Of`, which may be worked out for a point outside the stage."""

    def _demand(self, scope: Scope, value: Poly, kind: Integer, what: str = "") -> Poly:
        if goals := tuple(goal for goal in kind.holds(value) if self.algebra.interval(goal)[0] < 0):
            self.demands.append(Demand(scope, goals, value, f"{what or 'an index'} of type {kind.name.lower()}"))
        return value

    def typed(self, scope: Scope, expr: Expr) -> tuple[Poly, Integer]:
        match expr:
            case Name(text):
                return scope[text], scope.types[text]
            case Of(size):
                self.sizes.append((scope, size))
                with self.algebra.splitting(False):
                    return self.algebra.size(size, scope.base), Integer.of(self.widths.of(size))
            case Cast(dtype, inner):
                return self._demand(scope, self.value(scope, inner), Integer.of(dtype)), Integer.of(dtype)
            case Call(function, dtype, left, right):
                (a, kind), (b, _) = (self.typed(scope, Cast(dtype, operand)) for operand in (left, right))
                return self.algebra.minimum(a, b) if function is Function.MINIMUM else self._over(scope, a, b), kind
            case Binary(op, left, right):
                (a, first), (b, second) = self.typed(scope, left), self.typed(scope, right)
                return self._demand(scope, self._apply(scope, expr, op, a, b), max(first, second)), max(first, second)
        assert isinstance(expr, int)
        return Poly.of(expr), Integer.INT if abs(expr) < 2**31 else Integer.LONG

    def value(self, scope: Scope, expr: Expr) -> Poly:
        return self.typed(scope, expr)[0]

    def _over(self, scope: Scope, value: Poly, divisor: Poly) -> Poly:
        self.demands.append(Demand(scope, (value,), value, "a number that is divided as if it had no sign"))
        return self.algebra.quotient(value, divisor)

    def _apply(self, scope: Scope, expr: Binary, op: Operator, a: Poly, b: Poly) -> Poly:
        if op is Operator.MASK:
            if b.constant is None or b.constant < 0 or b.constant & (b.constant + 1):
                raise UndecidedError("a mask is not a run of low bits")
            used = expr.left.size.symbols if isinstance(expr.left, Of) else None
            causes = [a] if used is None else [value for loop, value in scope.base.items() if loop in used]
            return self.algebra.residue(a, b.constant + 1, causes)
        if op is Operator.DIV and isinstance(expr.left, Binary) and expr.left.op is Operator.MUL:
            with self.algebra.splitting(False):  # a share of some total, whose number must stay one variable
                return self._over(scope, a, b)
        if op in (Operator.DIV, Operator.MOD):
            return self._over(scope, a, b) if op is Operator.DIV else a - self._over(scope, a, b) * b
        return a * b if op is Operator.MUL else a + b if op is Operator.ADD else a - b

    def facts(self, scope: Scope, guard: Guard) -> Facts:
        found: list[Poly] = []
        for condition in guard:
            (a, first), (b, second) = self.typed(scope, condition.left), self.typed(scope, condition.right)
            for side in (a, b):
                self._demand(scope, side, max(first, second))
            gaps = {Relation.LT: [b - a - 1], Relation.LE: [b - a], Relation.GE: [a - b], Relation.EQ: [a - b, b - a]}
            found += [fact for gap in gaps[condition.relation] for fact in self.algebra.each_minimum(gap)]
        return tuple(found)

    def count(self, scope: Scope, name: str, extent: Poly | int, kind: Integer = Integer.INT) -> Scope:
        """Within a loop of `name` from 0."""
        return self._steps(scope, name, kind, ZERO, Poly.of(extent), 1)

    def _steps(self, scope: Scope, name: str, kind: Integer, start: Poly, stop: Poly, step: int) -> Scope:
        algebra = self.algebra
        length = stop - start
        if algebra.variables(length):
            length = Poly.of(min(algebra.interval(end)[1] for end in algebra.each_minimum(length)))
        count = algebra.quotient(length + (step - 1), step)
        number = algebra.variable(self.tag + name, count)
        value = start + number * step
        facts = [fact for fact in algebra.each_minimum(stop - value - 1) if not algebra.surely(fact)]
        facts += [count - 1] * (algebra.interval(count)[1] < 1)
        inner = scope.bind(name, value, kind).given(facts)
        return replace(inner, counted=scope.counted | algebra.variables(number))

    def lanes(self, scope: Scope, along: str, count: Poly | int) -> Scope:
        return replace(self.count(scope, LANE.text, count), along=along)

    def _shares(self, scope: Scope, start: Poly, stop: Poly, step: int) -> tuple[str, Poly, Poly] | None:
        """Where a loop's range ends at the start of its range for the next value of a variable, they tile one range.

        Gives that variable, where this share ends, and where the loop over all of them would.
        """
        algebra, moving = self.algebra, self.algebra.variables(start)
        if len(moving) != 1 or not moving <= scope.counted:
            return None
        (share,), limits = moving, algebra.each_minimum(stop)
        own, count = Poly.of(share), algebra.extents[share]
        following, *others = sorted(limits, key=lambda limit: share not in algebra.variables(limit))
        bounds = (fact for fact in scope.facts if not algebra.surely(fact))
        if share in algebra.variables(*others, *bounds) or algebra.variables(following) - moving:
            return None
        if start.content % step or following.content % step:
            return None
        first, second, end = (
            algebra.substitute(value, {share: at}.__getitem__)
            for value, at in ((start, ZERO), (start, own + 1), (following, count - 1))
        )
        if first != 0 or self.solver.breach((count - own - 2,), same([second], [following])):
            return None
        if self.solver.breach((), [following - start]):
            return None
        return share, following, reduce(algebra.minimum, others, end)

    def _loop(self, scope: Scope, name: str, kind: Integer, ends: tuple[Expr, Expr], step: int) -> tuple[Scope, Poly]:
        """The scope within, and the bound that `name` is below there."""
        start, stop = (self.value(scope, end) for end in ends)
        self._demand(scope, start, kind, f"`{name}`")
        if step < 1:
            raise UndecidedError(f"the loop of `{name}` does not advance")
        with self.algebra.splitting(False):
            shares = self._shares(scope, start, stop, step)
        if shares:
            share, following, stop = shares
            kept = tuple(fact for fact in scope.facts if share not in self.algebra.variables(fact))
            inner = self._steps(
                replace(scope, facts=kept, counted=scope.counted - {share}), name, kind, ZERO, stop, step
            )
            inner = replace(inner, asides=(*scope.asides, inner[name] - start, following - inner[name] - step))
        else:
            inner = self._steps(scope, name, kind, start, stop, step)
        self._demand(inner, inner[name] + step, kind, f"`{name}`")
        return inner, stop

    def walk(self, scope: Scope, body: Iterable[nest.Statement]) -> None:
        for statement in body:
            if isinstance(statement, nest.Let):
                kind = Integer.of(statement.dtype)
                value = self._demand(scope, self.value(scope, statement.value), kind, f"`{statement.name}`")
                scope = scope.bind(statement.name, value, kind)
                scope = replace(scope, block=value) if statement.name == "block" else scope
            elif isinstance(statement, nest.Area):
                start, *shape = (self.value(scope, expr) for expr in (statement.start, *statement.shape))
                place = Place(statement, start, tuple(shape))
                scope = replace(scope, places={**scope.places, (statement.key, statement.name): place})
            self.sites.append(Site(statement, scope))
            if isinstance(statement, nest.Block):
                for inner, statements in self._bodies(scope, statement):
                    self.walk(inner, statements)

    def _bodies(self, scope: Scope, block: nest.Block) -> Iterator[tuple[Scope, tuple[nest.Statement, ...]]]:
        match block:
            case nest.When(guard):
                scope = scope.given(self.facts(scope, guard))
            case nest.Loop(name, dtype, start, stop, step):
                scope, _ = self._loop(scope, name, Integer.of(dtype), (start, stop), step)
                scope = replace(scope, worker=(len(self.sites), scope[name])) if block.parallel else scope
            case nest.Lanes(along, count):
                scope = self.lanes(scope, along, self.value(scope, count))
            case nest.Vectors(start, stop, step, tail):
                inner, end = self._loop(scope, "col", Integer.LONG, (start, stop), step)
                left = end - inner["col"]
                yield inner.given(self.algebra.each_minimum(left - step)), block.body
                if tail:
                    short = inner.given([-left + (step - 1)])
                    yield short.bind("left", self.algebra.minimum(left, ONE * step), Integer.INT), tail
                return
            case nest.Persist():
                scope = self._persist(scope, block)
            case nest.Callback(role):
                scope = replace(scope, role=role)
            case nest.Fill(_, _, lines):
                scope = self._steps(self.count(scope, "line", lines), "byte", Integer.INT, ZERO, ONE * 128, 16)
        yield scope, block.body

    def _persist(self, scope: Scope, loop: nest.Persist) -> Scope:
        algebra, kind, own = self.algebra, Integer.of(loop.dtype), self.algebra.variables(scope["blockIdx.x"])
        kept = tuple(fact for fact in scope.facts if not own & algebra.variables(fact))
        outer = replace(scope, facts=kept, counted=scope.counted - own)
        inner = self.count(outer, "block", self.value(scope, loop.count), kind)
        for value in (scope["blockIdx.x"], inner["block"] + scope["gridDim.x"]):
            self._demand(inner, value, kind, "`block`")
        inner = inner.bind("turn", algebra.variable("turn", 1 + loop.alternates), Integer.INT)
        return replace(inner, block=inner["block"], steady=scope.steady, persistent=True)
