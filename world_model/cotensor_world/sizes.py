"""Integer expressions over named symbols: tensor extents, and the indices of the lowering.

A `Size` is a polynomial in symbols and floored quotients, kept in one normal form, so equal extents compare equal.
A remainder is spelled `x - d * (x // d)`, which makes splitting an index and flattening it again cancel by itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache

from cotensor_world.values import Value


class Range(Value):
    """The values that a dimension may take."""

    min: int
    max: int
    multiple_of: int = 1

    def holds(self, value: int) -> bool:
        return self.min <= value <= self.max and value % self.multiple_of == 0

    def __str__(self) -> str:
        step = f" in multiples of {self.multiple_of}" if self.multiple_of > 1 else ""
        return str(self.min) if self.min == self.max else f"{self.min} to {self.max}{step}"


Ranges = Mapping[str, Range]
Shape = Mapping[str, int]
"""A value for each variable dimension."""


def largest_shape(dims: Ranges) -> dict[str, int]:
    return {name: known.max for name, known in dims.items()}


@dataclass(frozen=True)
class Symbol:
    """`name / unit`, known to be exact: a dimension that is a multiple of 8 is `8 * Symbol(name, 8)`."""

    name: str
    unit: int = 1

    @property
    def key(self) -> str:
        return self.name

    @property
    def symbols(self) -> frozenset[str]:
        return frozenset({self.name})


@dataclass(frozen=True)
class Quotient:
    """`numerator // divisor`, rounded down. The divisor is positive."""

    numerator: Size
    divisor: Size

    @cached_property
    def key(self) -> str:
        return f"~({self.numerator})/({self.divisor})"

    @property
    def symbols(self) -> frozenset[str]:
        return self.numerator.symbols | self.divisor.symbols


Atom = Symbol | Quotient
Monomial = tuple[Atom, ...]


def _sorted(atoms: Iterable[Atom]) -> Monomial:
    return tuple(sorted(atoms, key=lambda atom: atom.key))


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


@dataclass(frozen=True)
class Size:
    terms: tuple[tuple[Monomial, int], ...]
    """Highest degree first, with no zero coefficient."""

    @staticmethod
    def of(value: Size | int) -> Size:
        return value if isinstance(value, Size) else Size((((), value),) if value else ())

    @staticmethod
    def symbol(name: str, multiple_of: int = 1) -> Size:
        return Size((((Symbol(name, multiple_of),), multiple_of),))

    @staticmethod
    def collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
        total: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        kept = (term for term in total.items() if term[1])
        return Size(tuple(sorted(kept, key=lambda term: (-len(term[0]), [atom.key for atom in term[0]]))))

    @cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Size], tuple[object]]:
        return Size, (self.terms,)  # a cached hash is only good in the process that made it

    @cached_property
    def symbols(self) -> frozenset[str]:
        return frozenset(name for monomial, _ in self.terms for atom in monomial for name in atom.symbols)

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms[-1][1] if self.terms and not self.terms[-1][0] else 0

    @property
    def constant(self) -> int | None:
        return None if self.terms and self.terms[0][0] else self.offset

    def __add__(self, other: Size | int) -> Size:
        return Size.collect(self.terms + Size.of(other).terms)

    def __neg__(self) -> Size:
        return Size(tuple((monomial, -coefficient) for monomial, coefficient in self.terms))

    def __sub__(self, other: Size | int) -> Size:
        return self + -Size.of(other)

    def __mul__(self, other: Size | int) -> Size:
        return Size.collect((_sorted(a + b), m * n) for a, m in self.terms for b, n in Size.of(other).terms)

    def divide(self, divisor: Size) -> tuple[Size, Size]:
        """Polynomial division: `(whole, rest)` with `self == whole * divisor + rest`."""
        leading, scale = divisor.terms[0]
        whole, rest = ZERO, self
        while True:
            for monomial, coefficient in rest.terms:
                left = _without(monomial, leading)
                times = coefficient // scale if not monomial or coefficient % scale == 0 else 0
                if left is not None and times:
                    step = Size(((left, times),))
                    whole, rest = whole + step, rest - step * divisor
                    break
            else:
                return whole, rest

    def __floordiv__(self, other: Size | int) -> Size:
        divisor = Size.of(other)
        whole, rest = self.divide(divisor)
        if not rest.terms or (rest.constant is not None and divisor.constant is not None):
            return whole
        common = math.gcd(*(c for _, c in (rest - rest.offset).terms + divisor.terms))
        rest, divisor = (Size.collect((m, c // common) for m, c in size.terms) for size in (rest, divisor))
        if not rest.terms:
            return whole
        match rest.terms:
            case (((Quotient(inner, first),), 1),):
                return whole + inner // (first * divisor)
        return whole + Size((((Quotient(rest, divisor),), 1),))

    def ceil_div(self, divisor: int) -> Size:
        return (self + (divisor - 1)) // divisor

    def at(self, shape: Shape) -> int:
        total = 0
        for monomial, value in self.terms:
            for atom in monomial:
                if isinstance(atom, Symbol):
                    value *= shape[atom.name] // atom.unit
                else:
                    value *= atom.numerator.at(shape) // atom.divisor.at(shape)
            total += value
        return total

    def substitute(self, name: str, replacement: Size) -> Size:
        return _substituted(self, name, replacement) if name in self.symbols else self

    def multiple(self, ranges: Ranges) -> int:
        """A number that divides every value this takes; 0 if it is always 0."""
        return math.gcd(*(c * math.prod(_multiple(atom, ranges) for atom in m) for m, c in self.terms))

    def bounds(self, ranges: Ranges) -> tuple[int, int]:
        """An interval that holds every value this takes."""
        low, high = _interval(self.terms, lambda atom: _atom_bounds(atom, ranges))
        if len(self.terms) > 1 and any(isinstance(atom, Quotient) for m, _ in self.terms for atom in m):
            least, most = _interval(_expanded(self).items(), lambda atom: _expanded_bounds(atom, ranges))
            low, high = max(low, least), min(high, most)
        return math.ceil(low), math.floor(high)

    def render(self, name: Callable[[str], str], quotient: Callable[[str, str, Quotient | None], str]) -> str:
        """Spell this in some language, given how that language names a symbol and divides."""
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda term: term[1] < 0):
            factors, scale = [], abs(coefficient)
            for atom in monomial:
                if isinstance(atom, Quotient):
                    parts = (part.render(name, quotient) for part in (atom.numerator, atom.divisor))
                    numerator, divisor = (f"({part})" if " " in part else part for part in parts)
                    factors.append(quotient(numerator, divisor, atom))
                elif scale % atom.unit == 0:
                    factors.append(name(atom.name))
                    scale //= atom.unit
                else:
                    factors.append(quotient(name(atom.name), str(atom.unit), None))
            term = " * ".join([*factors, str(scale)] if scale != 1 or not factors else factors)
            text += f" {'-' if coefficient < 0 else '+'} {term}" if text else f"{'-' * (coefficient < 0)}{term}"
        return text or "0"

    def __str__(self) -> str:
        return self.render(str, lambda numerator, divisor, _: f"({numerator} // {divisor})")


ZERO, ONE = Size.of(0), Size.of(1)


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes, start=ONE)


def describe(extents: Iterable[Size | int]) -> str:
    return f"[{', '.join(map(str, extents))}]"


def describe_shape(shape: Shape) -> str:
    return ",".join(f"{name}={value}" for name, value in shape.items())


@lru_cache(maxsize=4096)
def _substituted(size: Size, name: str, replacement: Size) -> Size:
    total = ZERO
    for monomial, coefficient in size.terms:
        term = Size.of(coefficient)
        for atom in monomial:
            if isinstance(atom, Quotient):
                term *= atom.numerator.substitute(name, replacement) // atom.divisor.substitute(name, replacement)
            else:
                term *= replacement // atom.unit if atom.name == name else Size((((atom,), 1),))
        total += term
    return total


def _multiple(atom: Atom, ranges: Ranges) -> int:
    if isinstance(atom, Symbol):
        known = ranges[atom.name]
        return (known.min if known.min == known.max else known.multiple_of) // atom.unit
    divisor, multiple = atom.divisor.constant, atom.numerator.multiple(ranges)
    return multiple // divisor if divisor and multiple % divisor == 0 else 1


def _atom_bounds(atom: Atom, ranges: Ranges) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return ranges[atom.name].min // atom.unit, ranges[atom.name].max // atom.unit
    corners = [n // max(d, 1) for n in atom.numerator.bounds(ranges) for d in atom.divisor.bounds(ranges)]
    return min(corners), max(corners)


def _interval(
    terms: Iterable[tuple[Monomial, int | Fraction]], bounds: Callable[[Atom], tuple[int, int]]
) -> tuple[int | Fraction, int | Fraction]:
    low: int | Fraction = 0
    high: int | Fraction = 0
    for monomial, coefficient in terms:
        corners = [coefficient]
        for atom in monomial:
            ends = bounds(atom)
            corners = [corner * end for corner in (min(corners), max(corners)) for end in ends]
        low, high = low + min(corners), high + max(corners)
    return low, high


def _expanded(size: Size) -> dict[Monomial, Fraction]:
    """Rewrite each `x // c` as `(x - r) / c`, where the quotient atom now stands for the remainder `r`."""
    total: dict[Monomial, Fraction] = {}
    for monomial, coefficient in size.terms:
        terms: list[tuple[Monomial, Fraction]] = [((), Fraction(coefficient))]
        for atom in monomial:
            factor: dict[Monomial, Fraction] = {(atom,): Fraction(1)}
            if isinstance(atom, Quotient) and (divisor := atom.divisor.constant):
                factor = {m: c / divisor for m, c in _expanded(atom.numerator).items()}
                factor[(atom,)] = Fraction(-1, divisor)
            terms = [(_sorted(a + b), m * n) for a, m in terms for b, n in factor.items()]
        for key, value in terms:
            total[key] = total.get(key, Fraction(0)) + value
    return total


def _expanded_bounds(atom: Atom, ranges: Ranges) -> tuple[int, int]:
    if isinstance(atom, Quotient) and (divisor := atom.divisor.constant):
        return 0, divisor - 1
    return _atom_bounds(atom, ranges)
