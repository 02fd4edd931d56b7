"""Polynomials with integer coefficients. They share no code with the lowering's sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cached_property

Monomial = tuple[str, ...]
"""Symbols, sorted."""


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


class Poly:
    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        total: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        self.terms = tuple(sorted((term for term in total.items() if term[1]), key=lambda t: (-len(t[0]), t[0])))
        """Highest degree first."""
        self._hash = hash(self.terms)

    @staticmethod
    def of(value: Poly | int | str) -> Poly:
        if isinstance(value, Poly):
            return value
        return Poly([((value,), 1) if isinstance(value, str) else ((), value)])

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self.terms == other.terms if isinstance(other, Poly) else self.constant == other

    def __str__(self) -> str:
        return "+".join("*".join((str(coefficient), *monomial)) for monomial, coefficient in self.terms) or "0"

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(symbol for monomial, _ in self.terms for symbol in monomial))

    @property
    def offset(self) -> int:
        return self.terms[-1][1] if self.terms and not self.terms[-1][0] else 0

    @property
    def constant(self) -> int | None:
        return None if self.terms and self.terms[0][0] else self.offset

    @property
    def content(self) -> int:
        return math.gcd(*(coefficient for _, coefficient in self.terms))

    def __add__(self, other: Poly | int) -> Poly:
        return Poly(self.terms + (other.terms if isinstance(other, Poly) else (((), other),)))

    def __neg__(self) -> Poly:
        return Poly((monomial, -coefficient) for monomial, coefficient in self.terms)

    def __sub__(self, other: Poly | int) -> Poly:
        return self + -other

    def __mul__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            return Poly((monomial, coefficient * other) for monomial, coefficient in self.terms)
        return Poly((tuple(sorted(a + b)), m * n) for a, m in self.terms for b, n in other.terms)

    def around(self, symbol: str) -> tuple[Poly, Poly]:
        """`(factor, rest)` with `self == factor * symbol + rest`, and no `symbol` in the rest."""
        factor = Poly((left, c) for monomial, c in self.terms if (left := _without(monomial, (symbol,))) is not None)
        return factor, Poly(term for term in self.terms if symbol not in term[0])

    def divide(self, divisor: Poly) -> tuple[Poly, Poly]:
        """`(whole, rest)` with `self == whole * divisor + rest`."""
        (leading, scale), whole, rest = divisor.terms[0], ZERO, self
        while step := [
            (left, coefficient // scale)
            for monomial, coefficient in rest.terms
            if coefficient % scale == 0 and (left := _without(monomial, leading)) is not None
        ]:
            whole, rest = whole + Poly(step), rest - Poly(step) * divisor
        return whole, rest

    def over(self, divisor: Poly) -> Poly | None:
        """None unless it divides exactly."""
        whole, rest = self.divide(divisor)
        return None if rest.terms else whole

    def map(self, value: Callable[[str], Poly]) -> Poly:
        values = {symbol: value(symbol) for symbol in self.symbols}
        products = (math.prod((values[s] for s in monomial), start=Poly.of(c)) for monomial, c in self.terms)
        return Poly(term for product in products for term in product.terms)

    def at(self, value: Callable[[str], int]) -> int:
        return sum(coefficient * math.prod(map(value, monomial)) for monomial, coefficient in self.terms)


ZERO, ONE = Poly(), Poly.of(1)
Facts = tuple[Poly, ...]
"""Each is at least 0."""


def same(first: Iterable[Poly], second: Iterable[Poly]) -> Facts:
    return tuple(gap for a, b in zip(first, second, strict=True) if a != b for gap in (a - b, b - a))


def inside(values: Iterable[Poly], extents: Iterable[Poly]) -> Facts:
    return tuple(fact for value, extent in zip(values, extents, strict=True) for fact in (value, extent - value - 1))
