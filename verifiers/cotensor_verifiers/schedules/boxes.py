"""Proofs about a stage's indices over all of its points, whatever the schedule."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import permutations

from cotensor_verifiers.schedules.launches import Doubt, Doubts, spoken
from cotensor_verifiers.schedules.polynomials import ONE, Poly, same
from cotensor_verifiers.schedules.solver import Solver, Witness
from cotensor_world.sizes import Quotient, Size


def _atoms(size: Size) -> Iterator[Quotient]:
    for atom in (atom for monomial, _ in size.terms for atom in monomial):
        if isinstance(atom, Quotient):
            yield from _atoms(atom.numerator)
            yield atom


class Box:
    """Every point within some extents, in the digits that make some sizes linear."""

    def __init__(self, solver: Solver, tag: str, extents: Mapping[str, Poly], sizes: Sequence[Size]) -> None:
        self.solver, self.algebra, self.extents = solver, solver.algebra, extents
        self.point, self.values = self.algebra.with_digits(lambda: self._build(self._by_loop(tag), sizes))
        if len(extents) > 1 and self._quotients(self.values):
            point, values = self.algebra.with_digits(lambda: self._build(self._flat(tag), sizes))
            if self._quotients(values) < self._quotients(self.values):
                self.point, self.values = point, values

    def _by_loop(self, tag: str) -> dict[str, Poly]:
        return {loop: self.algebra.variable(tag + loop, extent) for loop, extent in self.extents.items()}

    def _flat(self, tag: str) -> dict[str, Poly]:
        """As the digits of one variable, which a reshape of the whole stage can then split in its own way."""
        rest, point = self.algebra.variable(tag, math.prod(self.extents.values(), start=ONE)), {}
        first, *others = self.extents
        for loop in reversed(others):
            extent = self.extents[loop]
            above = rest if extent == 1 else self.algebra.unsimplified(rest, extent)
            point[loop], rest = rest - above * extent, above
        return {first: rest} | {loop: point[loop] for loop in others}

    def _quotients(self, values: Iterable[Poly]) -> int:
        """How many they have that vary, at any depth."""
        derived, roots = self.algebra.derived, self.algebra.roots
        found = {symbol for value in values for symbol in value.symbols if roots[symbol] and symbol in derived}
        return sum(1 + self._quotients([derived[symbol].first]) for symbol in found)

    def _build(self, point: dict[str, Poly], sizes: Sequence[Size]) -> tuple[dict[str, Poly], tuple[Poly, ...]]:
        algebra = self.algebra
        atoms = dict.fromkeys(atom for size in sizes for atom in _atoms(size))
        for atom in sorted(atoms, key=lambda a: (len(str(a.numerator)), algebra.largest(algebra.size(a.divisor)))):
            algebra.atom(atom, point)  # `x // n` first, so that `x // (m * n)` is seen to be a part of it
        return point, tuple(algebra.size(size, point) for size in sizes)

    def where(self, witness: Witness) -> str:
        return ", ".join(f"{spoken(loop)}={self.algebra.value(v, witness.values)}" for loop, v in self.point.items())

    def require(self, goals: Iterable[Poly], otherwise: str, *shown: Poly) -> Doubts:
        if found := self.solver.breach((), goals):
            text = otherwise.format(*(self.algebra.value(value, found.values) for value in shown))
            yield Doubt(text + f" (at {self.where(found)})" * bool(self.point), found)

    def _leading(self, form: Poly) -> str | None:
        """A symbol that is worth more than all the others can add up to, so that the form's value gives its own."""
        algebra, moving = self.algebra, [symbol for symbol in form.symbols if self.algebra.roots[symbol]]
        factors = {symbol: form.around(symbol)[0] for symbol in moving}
        if not moving or algebra.variables(*factors.values()):
            return None
        leading = max(moving, key=lambda symbol: abs(algebra.largest(factors[symbol])))
        sign = 1 if algebra.largest(factors[leading]) > 0 else -1
        rest = form.around(leading)[1]
        least, most = algebra.least(rest), algebra.most(rest)
        if least is None or most is None:
            return None
        return None if self.solver.breach((), [factors[leading] * sign - (most - least) - 1]) else leading

    def _recovers(self, forms: list[Poly]) -> bool:
        """Whether the values of the forms give that of every digit."""
        algebra, digits = self.algebra, self.algebra.variables(*self.point.values())
        for symbol in {symbol for form in forms for symbol in form.symbols if symbol in algebra.derived}:
            unit = next((form for form in forms if form.around(symbol)[0] in (1, -1)), None)
            if unit and algebra.roots[symbol]:
                forms += [f - unit * f.around(symbol)[0] * unit.around(symbol)[0] for f in forms if symbol in f.symbols]
        known: set[str] = set()

        def is_known(symbol: str) -> bool:
            return symbol in known or algebra.roots[symbol] <= known

        while not digits <= known:
            forms = [Poly(term for term in form.terms if not all(map(is_known, term[0]))) for form in forms]
            found = next(filter(None, map(self._leading, dict.fromkeys(forms))), None)
            if found is None:
                return False
            known.add(found)
        return True

    def collision(self, again: Callable[[], "Box"]) -> tuple[Witness, str] | None:
        """Two points of it with the same values. `again` gives the same box, in other variables."""
        if self._recovers(list(self.values)):
            return None
        other = again()
        found = self.solver.breach(same(self.values, other.values), same(self.point.values(), other.point.values()))
        return (found, f"{self.where(found)} and {other.where(found)}") if found else None

    def meeting(self, other: "Box") -> tuple[Witness, str] | None:
        """A point of each with the same values. The last value is the offset that the others make."""
        algebra = self.algebra

        def are_apart(pair: tuple[Poly, Poly]) -> bool:
            return any(algebra.surely(greater - lesser - 1) for lesser, greater in permutations(pair))

        if any(map(are_apart, zip(self.values, other.values, strict=True))):
            return None
        first, second = self.values[-1], other.values[-1]
        for stride in dict.fromkeys(f.around(s)[0] for f in (first, second) for s in f.symbols if algebra.roots[s]):
            usable = not algebra.variables(stride) and algebra.surely(stride - 1)
            if usable and are_apart((algebra.remainder(first, stride), algebra.remainder(second, stride))):
                return None
        found = self.solver.example(same(self.values, other.values))
        return (found, f"{self.where(found)} and {other.where(found)}") if found else None
