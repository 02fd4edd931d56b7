"""The symbols of a proof, and the changes of variable that keep it linear.

isl cannot multiply two symbols. So a variable below `a * n` that is divided by `n` is replaced by two digits, and a
quotient that is left over becomes a symbol of its own. Every step here is an identity, or a bound that always holds.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from itertools import accumulate
from typing import TypeVar

from cotensor_verifiers.schedules.polynomials import ONE, ZERO, Facts, Poly
from cotensor_world.lowering.scalars import Position
from cotensor_world.sizes import Atom, Quotient, Ranges, Size

T = TypeVar("T")


class UndecidedError(Exception):
    """The proof cannot go on, which says nothing of the schedule."""


class _SplitError(Exception):
    """A variable has become two digits, so what was built from it must be built again."""


class Kind(Enum):
    QUOTIENT = auto()
    MINIMUM = auto()
    RESIDUE = auto()


@dataclass(frozen=True)
class Derived:
    kind: Kind
    first: Poly
    second: Poly
    causes: tuple[Poly, ...] = ()
    """Values that, with the dimensions, fix a residue."""


class Algebra:
    def __init__(self, ranges: Ranges, deadline: float = math.inf) -> None:
        self.deadline = deadline
        """In this thread's processor time."""
        self.intervals: dict[str, tuple[int, int]] = {}
        self.roots: dict[str, frozenset[str]] = {}
        """The variables that each symbol depends on. A dimension depends on none."""
        self.extents: dict[str, Poly] = {}
        self.derived: dict[str, Derived] = {}
        self.dims: dict[str, Poly] = {}
        self._splits: dict[str, tuple[Poly, Poly]] = {}
        self._splitting = False
        self.proves: Callable[[Poly], bool] = self.surely
        """Whether a fact always holds. A solver puts its own, stronger test here."""
        self._quotients: dict[Poly, dict[Poly, Poly]] = {}
        self._most: dict[Poly, Poly | None] = {}
        for name, known in ranges.items():
            low, high = -(-known.min // known.multiple_of), known.max // known.multiple_of
            self.dims[name] = (self._symbol(name, low, high) if low < high else Poly.of(low)) * known.multiple_of

    def keep_time(self) -> None:
        if time.thread_time() > self.deadline:
            raise UndecidedError("the proof ran out of time")

    def _symbol(self, name: str, low: int, high: int, roots: frozenset[str] = frozenset()) -> Poly:
        self.intervals[name], self.roots[name] = (low, high), roots
        return Poly.of(name)

    def _derive(self, derived: Derived, low: int, high: int) -> Poly:
        name = f"{derived.kind.name}({';'.join(map(str, (derived.first, derived.second, *derived.causes)))})"
        self.derived[name] = derived
        return self._symbol(name, low, high, self.variables(derived.first, derived.second))

    def variables(self, *values: Poly) -> frozenset[str]:
        return frozenset().union(*(self.roots[symbol] for value in values for symbol in value.symbols))

    def variable(self, name: str, extent: Poly | int) -> Poly:
        """From 0 to below `extent`. The same name and extent give the same variable."""
        extent = Poly.of(extent)
        if extent == 1:
            return ZERO
        if (name := f"{name}<{extent}") in self._splits:
            high, low = self._splits[name]
            return self.variable(f"{name}/", high) * low + self.variable(f"{name}%", low)
        self.extents[name] = extent
        return self._symbol(name, 0, max(self.interval(extent)[1] - 1, 0), frozenset({name}))

    def with_digits(self, build: Callable[[], T]) -> T:
        """What `build` gives once each of its variables has been split wherever it is divided."""
        with self.splitting(True):
            while True:
                with suppress(_SplitError):
                    return build()

    @contextmanager
    def splitting(self, allowed: bool) -> Iterator[None]:
        before, self._splitting = self._splitting, allowed
        try:
            yield
        finally:
            self._splitting = before

    def interval(self, value: Poly) -> tuple[int, int]:
        low = high = 0
        for monomial, coefficient in value.terms:
            least = most = coefficient
            for symbol in monomial:
                corners = [end * other for end in (least, most) for other in self.intervals[symbol]]
                least, most = min(corners), max(corners)
            low, high = low + least, high + most
        return low, high

    def _tight(self, value: Poly) -> tuple[int, int]:
        """An interval that is exact where the value rises with each symbol, as `a * b - a` may."""
        low, high = self.interval(value)
        shifted = value.map(lambda symbol: Poly.of(symbol) + self.intervals[symbol][0])
        rises = all(coefficient > 0 for monomial, coefficient in shifted.terms if monomial)
        return (shifted.offset, self.largest(value)) if rises else (low, high)

    def _is_natural(self, value: Poly) -> bool:
        if self.interval(value)[0] >= 0:
            return True
        return value.at(lambda symbol: self.intervals[symbol][0]) >= 0 and self._tight(value)[0] >= 0

    def surely(self, fact: Poly) -> bool:
        """Whether the ranges of its symbols alone make it at least 0."""
        low, high = self.interval(fact)
        return low >= 0 or (high >= 0 and (least := self.least(fact)) is not None and self._is_natural(least))

    def least(self, value: Poly) -> Poly | None:
        most = self.most(-value)
        return None if most is None else -most

    def most(self, value: Poly) -> Poly | None:
        """A bound in the dimensions alone."""
        if value not in self._most:
            self.keep_time()
            moving = [symbol for symbol in value.symbols if self.roots[symbol]]
            outermost = max(moving, key=lambda symbol: (symbol in self.derived, len(symbol)), default=None)
            bounds = [value] if outermost is None else map(self.most, self._without(value, outermost))
            self._most[value] = min(filter(None, bounds), key=self.largest, default=None)
        return self._most[value]

    def largest(self, value: Poly) -> int:
        """Its value with every symbol at its greatest: a guide, and no bound."""
        return value.at(lambda symbol: self.intervals[symbol][1])

    def _without(self, value: Poly, symbol: str) -> list[Poly]:
        """Upper bounds that do not mention `symbol`. Of `k * d * (x // d)`, all but a remainder is `k * x`."""
        factor, rest = value.around(symbol)
        if symbol in factor.symbols:
            return []
        derived, options = self.derived.get(symbol), []
        if derived is None or derived.kind is not Kind.QUOTIENT:
            return [rest + top] if (top := self._scaled(factor, *self.span(symbol))) else []
        whole, left = self._divide(factor, derived.second)
        for times in dict.fromkeys([whole, whole + 1, ZERO] if left.terms else [whole]):
            remainder = self._scaled(-times, ZERO, derived.second - 1)
            top = self._scaled(factor - times * derived.second, *self.span(symbol))
            options += [rest + times * derived.first + remainder + top] if remainder and top else []
        return options

    def _scaled(self, factor: Poly, low: Poly, high: Poly) -> Poly | None:
        sign = -1 if self.largest(factor) < 0 else 1
        has_sign = self._is_natural if self.variables(factor) else self.proves
        return factor * (high if sign > 0 else low) if has_sign(factor * sign) else None

    def span(self, symbol: str) -> tuple[Poly, Poly]:
        """Bounds in the dimensions alone."""
        if symbol in self.extents:
            return ZERO, self.extents[symbol] - 1
        derived, (low, high) = self.derived.get(symbol), map(Poly.of, self.intervals[symbol])
        if derived and derived.kind is Kind.QUOTIENT:
            least, most = self.least(derived.first), self.most(derived.first)
            low = low if least is None else self.quotient(least, derived.second)
            high = high if most is None else self.quotient(most, derived.second)
        return low, high

    def _divide(self, value: Poly, divisor: Poly) -> tuple[Poly, Poly]:
        if (scale := divisor.constant) is None:
            return value.divide(divisor)
        whole = Poly((m, c // scale) for m, c in value.terms if abs(c) >= scale or not m)
        return whole, value - whole * scale

    def _coarser(self, value: Poly, divisor: Poly) -> tuple[Poly, Poly]:
        """`(g * x + y) // (g * d)` is `x // d` where `y` is from 0 to `g - 1`."""
        coefficients = sorted((abs(c) for m, c in value.terms if m), reverse=True)
        for common in dict.fromkeys(accumulate(coefficients, math.gcd, initial=divisor.content)):
            low, high = self.interval(Poly((m, c) for m, c in value.terms if c % common))
            if common > 1 and low // common == high // common:
                kept = Poly((m, c // common) for m, c in value.terms if c % common == 0)
                return self._coarser(kept + low // common, Poly((m, c // common) for m, c in divisor.terms))
        return value, divisor

    def quotient(self, value: Poly, divisor: Poly | int) -> Poly:
        """Rounded down."""
        divisor, known = Poly.of(divisor), self._quotients.setdefault(value, {})
        if divisor not in known:
            if self.variables(divisor) or not self.proves(divisor - 1):
                raise UndecidedError("a divisor varies within a launch, or may not be positive")
            steps = [(known[other], further) for other in known if other != 1 and (further := divisor.over(other))]
            chained = self._splitting and steps and self.variables(value) and self.proves(steps[-1][1] - 1)
            known[divisor] = self.quotient(*steps[-1]) if chained else self._quotient(*self._coarser(value, divisor))
        return known[divisor]

    def _quotient(self, value: Poly, divisor: Poly) -> Poly:
        whole, rest = self._divide(value, divisor)
        for shift in (0, -1):
            if self.surely(rest - divisor * shift) and self.surely(divisor * (shift + 1) - rest - 1):
                return whole + shift
        for symbol in rest.symbols if self._splitting else ():
            factor = rest.around(symbol)[0]
            low = divisor.over(factor if self.largest(factor) > 0 else -factor) if symbol in self.extents else None
            high = low and self.extents[symbol].over(low)
            if low and high and ONE not in (low, high) and self.proves(low - 1) and self.proves(high - 1):
                self._splits[symbol] = high, low
                raise _SplitError
        return whole + self.unsimplified(rest, divisor)

    def unsimplified(self, value: Poly, divisor: Poly) -> Poly:
        """A quotient as one symbol."""
        corners = [n // max(d, 1) for n in self._tight(value) for d in self._tight(divisor)]
        return self._derive(Derived(Kind.QUOTIENT, value, divisor), min(corners), max(corners))

    def undivided(self, fact: Poly) -> Poly | None:
        """The same fact, without its outermost quotient: `x // d >= y` is `x >= y * d`."""
        outermost = max(fact.symbols, key=lambda s: (bool(self.roots[s]), s in self.derived, len(s)), default="")
        derived, (factor, rest) = self.derived.get(outermost), fact.around(outermost)
        if derived is None or derived.kind is not Kind.QUOTIENT or not (scale := factor.constant):
            return None
        if abs(scale) > 1:
            if self.variables(rest) or not self.roots[outermost]:
                return None
            rest = self.quotient(rest, abs(scale))
        return rest * derived.second + (derived.first if scale > 0 else derived.second - derived.first - 1)

    def remainder(self, value: Poly, divisor: Poly | int) -> Poly:
        return value - self.quotient(value, divisor) * divisor

    def residue(self, value: Poly, modulus: int, causes: Iterable[Poly]) -> Poly:
        """A remainder that stays one symbol, so that a proof can take it for any function of its `causes`."""
        return self._derive(Derived(Kind.RESIDUE, value, Poly.of(modulus), tuple(causes)), 0, modulus - 1)

    def spelled_out(self, value: Poly) -> Poly:
        """With no residue."""

        def spelled(symbol: str) -> Poly:
            found = self.derived.get(symbol)
            is_residue = found and found.kind is Kind.RESIDUE
            return self.remainder(found.first, found.second) if found and is_residue else Poly.of(symbol)

        return value.map(spelled)

    def minimum(self, first: Poly, second: Poly) -> Poly:
        for lesser, greater in ((first, second), (second, first)):
            if self.interval(greater - lesser)[0] >= 0:
                return lesser
        if (common := math.gcd(first.content, second.content)) > 1:
            return self.minimum(*(value.divide(ONE * common)[0] for value in (first, second))) * common
        low, high = map(min, self.interval(first), self.interval(second))
        return self._derive(Derived(Kind.MINIMUM, first, second), low, high)

    def each_minimum(self, fact: Poly) -> Facts:
        """The same as `fact`, with no minimum that it rises with."""
        for symbol in fact.symbols:
            derived = self.derived.get(symbol)
            if derived and derived.kind is Kind.MINIMUM:
                factor, rest = fact.around(symbol)
                if (factor.constant or 0) > 0:
                    options = (rest + factor * end for end in (derived.first, derived.second))
                    return tuple(part for option in options for part in self.each_minimum(option))
        return (fact,)

    def substitute(self, value: Poly, variable: Callable[[str], Poly]) -> Poly:
        def replaced(symbol: str) -> Poly:
            if not self.roots[symbol]:
                return Poly.of(symbol)
            if (derived := self.derived.get(symbol)) is None:
                return variable(symbol)
            first, second, *causes = (part.map(replaced) for part in (derived.first, derived.second, *derived.causes))
            if derived.kind is Kind.RESIDUE:
                return self.residue(first, second.offset, causes)
            return self.quotient(first, second) if derived.kind is Kind.QUOTIENT else self.minimum(first, second)

        return value.map(replaced)

    def size(self, size: Size, values: Mapping[str, Poly] | None = None) -> Poly:
        return Poly(
            term
            for monomial, coefficient in size.terms
            for term in math.prod((self.atom(atom, values or {}) for atom in monomial), start=ONE * coefficient).terms
        )

    def atom(self, atom: Atom, values: Mapping[str, Poly]) -> Poly:
        if isinstance(atom, Quotient):
            return self.quotient(self.size(atom.numerator, values), self.size(atom.divisor, values))
        if isinstance(atom, Position):  # any value in its range, but the same for the same place
            return self.variable(f"{atom.name}@{self.size(atom.place, values)}", self.size(atom.extent))
        value = values[atom.name] if atom.name in values else self.dims[atom.name]
        return value if atom.unit == 1 else self.quotient(value, atom.unit)

    def value(self, poly: Poly, chosen: Mapping[str, int]) -> int:
        """With the least value for each symbol that is not chosen."""

        def of(symbol: str) -> int:
            if symbol in chosen or symbol not in self.derived:
                return chosen.get(symbol, self.intervals[symbol][0])
            derived = self.derived[symbol]
            first, second = derived.first.at(of), derived.second.at(of)
            if derived.kind is Kind.MINIMUM:
                return min(first, second)
            return divmod(first, max(second, 1))[derived.kind is Kind.RESIDUE]

        return poly.at(of)
