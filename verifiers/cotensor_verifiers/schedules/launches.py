"""One launch of a plan, as a proof sees it, and the questions that the checks ask of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from cotensor_verifiers.schedules.algebra import Kind
from cotensor_verifiers.schedules.polynomials import Facts, Poly, same
from cotensor_verifiers.schedules.sites import Integer, Scope, Site, Walker
from cotensor_verifiers.schedules.solver import Case, Solver, Witness
from cotensor_verifiers.schedules.templates import WARP, Calls
from cotensor_world.lowering.kernel import Kernel
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.expressions import BLOCK, EXTENTS, THREAD, WARP_LANE, Expr
from cotensor_world.program import Launch

S = TypeVar("S", bound=nest.Statement)
_SHOWN = ("block", "task", THREAD.text, "batch", "top", "left", "row", "col", "term", "l")
CERTAIN = Witness({}, exact=True)


@dataclass(frozen=True)
class Doubt:
    """A step that failed. It is a fault only if its witness is exact."""

    text: str
    witness: Witness = CERTAIN
    twice: bool = False
    """Whether something happens more than once."""


Doubts = Iterator[Doubt]
Occurrence = tuple[Scope, Sequence[Poly]]
"""Each execution of a scope, at these coordinates."""


def spoken(loop: str) -> str:
    return loop.lstrip("%")


def at(scope: Scope, point: Mapping[str, Poly], box: Mapping[str, Poly]) -> Occurrence:
    return scope, [point[loop] for loop in box]


class Launched:
    def __init__(self, solver: Solver, kernel: Kernel, launch: Launch, own: nest.Nest, on_gpu: bool) -> None:
        self.solver, self.algebra, self.kernel, self.stage = solver, solver.algebra, kernel, kernel.stage
        self.launch, self.on_gpu, self.template = launch, on_gpu, own.template
        self.calls = Calls(own.template, launch, own.body) if own.template else None
        self.extents = {loop: self.algebra.size(extent) for loop, extent in self.stage.extents.items()}
        self.walker = self.algebra.with_digits(lambda: self._walked(self.calls.body if self.calls else own.body))
        self.sites = self.walker.sites

    @property
    def grid(self) -> Poly:
        return self.algebra.minimum(self.algebra.size(self.launch.blocks), Poly.of(self.launch.max_blocks))

    def _walked(self, body: tuple[nest.Statement, ...]) -> Walker:
        walker, scope = Walker(self.solver, self.kernel.widths, f"{self.launch.entry}."), Scope()
        for loop, extent in self.stage.extents.items():
            scope = scope.bind(EXTENTS[loop].text, self.extents[loop], Integer.of(self.kernel.widths.of(extent)))
        if self.calls:
            scope = scope.bind(WARP_LANE.text, self.algebra.variable("lane", WARP), Integer.INT)
        elif self.on_gpu:
            blocks = self.algebra.size(self.launch.blocks)
            fits = self.solver.breach((), [-blocks + self.launch.max_blocks]) is None
            scope = scope.bind("gridDim.x", blocks if fits else self.grid, Integer.UNSIGNED)
            scope = walker.count(scope, BLOCK.text, scope["gridDim.x"], Integer.UNSIGNED)
            scope = replace(walker.count(scope, THREAD.text, self.launch.threads, Integer.UNSIGNED), steady=True)
        walker.walk(scope, body)
        return walker

    def each(self, kind: type[S]) -> Iterator[tuple[S, Scope]]:
        return ((site.statement, site.scope) for site in self.sites if isinstance(site.statement, kind))

    def box(self, *loops: str) -> dict[str, Poly]:
        return {loop: self.extents[loop] for loop in loops}

    def before(self, site: Site) -> list[Site]:
        return self.sites[: self.sites.index(site)]

    def value(self, scope: Scope, expr: Expr) -> Poly:
        return self.walker.value(scope, expr)

    def values(self, scope: Scope, exprs: Iterable[Expr]) -> tuple[Poly, ...]:
        return tuple(self.value(scope, expr) for expr in exprs)

    def with_warp(self, scope: Scope) -> Scope:
        """Once for each thread of a warp."""
        return replace(scope, counted=scope.counted | self.algebra.variables(scope[WARP_LANE.text]))

    def where(self, scope: Scope, witness: Witness) -> str:
        shown = (f"{n}={self.algebra.value(scope[n], witness.values)}" for n in _SHOWN if n in scope.values)
        return ", ".join(shown)

    def require(self, scope: Scope, goals: Iterable[Poly], otherwise: str, *shown: Poly) -> Doubts:
        """`otherwise` has a place for each of `shown`."""
        if found := self.solver.breach(scope.known, goals):
            text = otherwise.format(*(self.algebra.value(value, found.values) for value in shown))
            place = self.where(scope, found)
            yield Doubt(f"{self.launch.entry} {text}{f' (at {place})' * bool(place)}", found)

    def expect(self, holds: bool, otherwise: str) -> Doubts:
        if not holds:
            yield Doubt(f"{self.launch.entry} {otherwise}")

    def once(self, box: Mapping[str, Poly], occurrences: Iterable[Occurrence], what: str) -> Doubts:
        """Each point of `box` must occur exactly once. Those outside it are not looked at."""
        algebra, occurrences = self.algebra, list(occurrences)
        point = [algebra.variable(f"point {number}", extent) for number, extent in enumerate(box.values())]
        cases = [Case(scope.facts + same(own, point), scope.counted) for scope, own in occurrences]
        residues = {
            symbol: derived.causes
            for symbol in {symbol for case in cases for fact in case.facts for symbol in fact.symbols}
            if (derived := algebra.derived.get(symbol)) and derived.kind is Kind.RESIDUE
        }

        def is_fixed(cause: Poly) -> bool:
            return any(all(own[axis] == cause for _, own in occurrences) for axis in range(len(point)))

        where = Case((), algebra.variables(*point))
        opaque = frozenset(symbol for symbol, causes in residues.items() if all(map(is_fixed, causes)))
        found = self.solver.miscount(where, cases, opaque)
        if found and opaque and not any(value.symbols for value in algebra.dims.values()):
            found = self.solver.miscount(where, cases)
        if found:
            values = (algebra.value(value, found.witness.values) for value in point)
            place = ", ".join(f"{spoken(name)}={value}" for name, value in zip(box, values, strict=True))
            how = "more than once" if found.twice else "never"
            yield Doubt(f"in {self.launch.entry}, {what} {how} for {place}", found.witness, found.twice)

    def twin(self, scope: Scope, tag: str, shared: frozenset[str] = frozenset()) -> Twin:
        return Twin(self, scope, tag, shared)


class Twin:
    """Another execution of a scope, in variables of its own but for those that are `shared`."""

    def __init__(self, launched: Launched, scope: Scope, tag: str, shared: frozenset[str]) -> None:
        self.algebra, self.scope, self.tag, self.shared = launched.algebra, scope, tag, shared
        self.facts: Facts = self.all(scope.facts)
        self.counted = self.algebra.variables(*map(self._variable, scope.counted - shared))

    def _variable(self, symbol: str) -> Poly:
        if symbol in self.shared:
            return Poly.of(symbol)
        return self.algebra.variable(f"{self.tag}'{symbol}", self.algebra.extents[symbol])

    def __call__(self, value: Poly) -> Poly:
        return self.algebra.substitute(value, self._variable)

    def all(self, values: Iterable[Poly]) -> tuple[Poly, ...]:
        return tuple(map(self, values))
