"""Puts questions about integer points to isl.

Each product of symbols goes to isl as a variable of its own, which can only add points. So "there is none" is always
true, and a point is a real one only if nothing was multiplied.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, TypeVar

import islpy

from cotensor_verifiers.schedules.algebra import Algebra, Kind, UndecidedError
from cotensor_verifiers.schedules.polynomials import ONE, Facts, Monomial, Poly

T = TypeVar("T")
OPERATIONS = 200_000
"""That isl may spend on one question. It counts them itself, so the answer does not depend on the machine."""
MOST_LEMMAS = 400
Clause = tuple[Poly, ...]
"""One of them is at least 0."""


@dataclass(frozen=True)
class Witness:
    values: Mapping[str, int]
    exact: bool


@dataclass(frozen=True)
class Case:
    """Each value of its `counted` variables that meets its facts is one occurrence."""

    facts: Facts
    counted: frozenset[str]


@dataclass(frozen=True)
class Miscount:
    witness: Witness
    twice: bool
    """If not, never."""


def _monomials(clauses: Iterable[Clause]) -> list[Monomial]:
    return list(dict.fromkeys(m for clause in clauses for fact in clause for m, _ in fact.terms if m))


def _tightened(fact: Poly) -> Poly:
    common = math.gcd(*(c for m, c in fact.terms if m)) or 1
    return Poly((m, c // common) for m, c in fact.terms)


def _spelled(clauses: Iterable[Clause], names: Mapping[Monomial, str]) -> str:
    def spelled(fact: Poly) -> str:
        return "".join(f"{c:+}{names[m] if m else ''}" for m, c in fact.terms).lstrip("+") or "0"

    return " and ".join(f"({' or '.join(f'{spelled(fact)} >= 0' for fact in clause)})" for clause in clauses) or "true"


def _sample(points: Any) -> list[int] | None:
    point = points.sample_point()
    if point.is_void():
        return None
    count = points.dim(islpy.dim_type.set)
    return [int(str(point.get_coordinate_val(islpy.dim_type.set, number))) for number in range(count)]


class Solver:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra, self._context = algebra, islpy.Context()
        self._context.set_max_operations(OPERATIONS)
        self._answers: dict[object, Any] = {}
        self._breaches: dict[tuple[Facts, Poly], Witness | None] = {}
        algebra.proves = lambda fact: self.breach((), [fact]) is None

    def _asked(self, key: object, question: Callable[[], T]) -> T:
        if key not in self._answers:
            self.algebra.keep_time()
            self._context.reset_operations()
            try:
                self._answers[key] = question()
            except islpy.Error as error:
                raise UndecidedError(f"isl gave no answer within {OPERATIONS} operations") from error
        answer: T = self._answers[key]
        return answer

    def _definition(self, symbol: str) -> list[Clause]:
        algebra, own = self.algebra, Poly.of(symbol)
        if symbol in algebra.extents:
            return [(own,), (algebra.extents[symbol] - own - 1,)]
        if (derived := algebra.derived.get(symbol)) is None:
            low, high = algebra.intervals[symbol]
            return [(own - low,), (-own + high,)]
        first, second = derived.first, derived.second
        if derived.kind is Kind.MINIMUM:
            return [(first - own,), (second - own,), (own - first, own - second)]
        if derived.kind is Kind.QUOTIENT:
            return [(first - own * second,), (own * second + second - first - 1,)]
        gap = own - algebra.remainder(first, second)
        return [(gap,), (-gap,)]

    def _closed(
        self, clauses: Iterable[Clause], mentioned: Iterable[Monomial] = (), opaque: frozenset[str] = frozenset()
    ) -> list[Clause]:
        """With what is known of each symbol and product in them. Of an `opaque` symbol, that is only its interval."""
        found = list(clauses)
        pending, seen = [*_monomials(found), *mentioned], set()
        for monomial in pending:
            if monomial not in seen:
                seen.add(monomial)
                own = Poly([(monomial, 1)])
                low, high = self.algebra.interval(own)
                bounded = len(monomial) > 1 or monomial[0] in opaque
                known = [(own - low,), (-own + high,)] if bounded else self._definition(monomial[0])
                found += known
                pending += [*((symbol,) for symbol in monomial), *_monomials(known)]
        return list(dict.fromkeys(found))

    def _point(self, clauses: Sequence[Clause]) -> Witness | None:
        names = {monomial: f"v{number}" for number, monomial in enumerate(_monomials(clauses))}
        text = f"{{ [{', '.join(names.values())}] : {_spelled(clauses, names)} }}"
        point = self._asked(text, lambda: _sample(islpy.Set(text, context=self._context)))
        return None if point is None else self._witness(list(names), point)

    @staticmethod
    def _witness(monomials: Sequence[Monomial], point: Sequence[int]) -> Witness:
        values = {monomial[0]: value for monomial, value in zip(monomials, point, strict=True) if len(monomial) == 1}
        return Witness(values, exact=len(values) == len(monomials))

    def _lemmas(self, clauses: list[Clause]) -> list[Clause]:
        """Facts that are multiplied by what does not vary in a launch, where that says something of a product."""
        algebra = self.algebra
        for symbol in (monomial[0] for monomial in _monomials(clauses) if len(monomial) == 1):
            own = Poly.of(symbol)
            for low, high in (algebra.span(symbol), algebra.intervals[symbol]):
                clauses += [(own - low,), (-own + high,)]
        clauses = self._closed(clauses)
        products = {monomial for monomial in _monomials(clauses) if len(monomial) > 1}

        def parts(monomial: Monomial) -> Iterator[Monomial]:
            return (part for count in range(1, len(monomial) + 1) for part in combinations(monomial, count))

        fixed = {part for monomial in products for part in parts(tuple(s for s in monomial if not algebra.roots[s]))}
        lemmas: dict[Clause, None] = {}
        for fact in (_tightened(clause[0]) for clause in clauses if len(clause) == 1):
            for factors in sorted(fixed):
                if any(m and tuple(sorted(m + factors)) in products for m, _ in fact.terms):
                    for part in parts(factors):
                        above = math.prod((Poly.of(s) - algebra.intervals[s][0] for s in part), start=ONE)
                        lemmas[fact * above,] = None
        return clauses + sorted(lemmas, key=lambda lemma: len(lemma[0].terms))[:MOST_LEMMAS]

    def example(self, facts: Iterable[Poly], is_excluded: Callable[[], bool] = lambda: False) -> Witness | None:
        """None if the facts cannot all hold. `is_excluded` is another way to show that, tried before the costliest."""
        clauses = self._closed((fact,) for fact in facts)
        found = self._point(clauses)
        if found is None or found.exact:
            return found
        return None if is_excluded() else self._point(self._lemmas(clauses))

    def _follows(self, goal: Poly) -> bool:
        """Whether it follows from a simpler goal that always holds."""
        algebra, simpler = self.algebra, self.algebra.undivided(goal)
        if not algebra.variables(goal):
            return simpler is not None and algebra.proves(simpler)
        if simpler is not None and (algebra.surely(simpler) or self._follows(simpler)):
            return True
        least = algebra.least(goal)
        return least is not None and algebra.largest(least) >= 0 and algebra.proves(least)

    def breach(self, facts: Facts, goals: Iterable[Poly]) -> Witness | None:
        """None if the facts imply every goal."""
        for goal in (part for whole in goals for part in self.algebra.each_minimum(whole)):
            if goal in facts or self.algebra.surely(goal):
                continue
            if (facts, goal) not in self._breaches:
                self._breaches[facts, goal] = self.example((*facts, -goal - 1), partial(self._follows, goal))
            if found := self._breaches[facts, goal]:
                return found
        return None

    def miscount(self, where: Case, cases: Sequence[Case], opaque: frozenset[str] = frozenset()) -> Miscount | None:
        """None if the cases have exactly one occurrence between them, for each occurrence of `where`.

        The `opaque` symbols must be fixed by the variables of `where`.
        """
        algebra = self.algebra

        def is_given(monomial: Monomial) -> bool:
            return all(symbol in opaque or algebra.roots[symbol] <= where.counted for symbol in monomial)

        def closed(case: Case, *more: Monomial) -> list[Clause]:
            counted = ((symbol,) for symbol in sorted(case.counted))
            return self._closed(((fact,) for fact in case.facts), (*counted, *more), opaque)

        bodies = list(map(closed, cases))
        domain = closed(where, *filter(is_given, _monomials(clause for body in bodies for clause in body)))
        given = _monomials(domain)
        names, maps = {monomial: f"v{number}" for number, monomial in enumerate(given)}, []
        inputs = f"[{', '.join(names.values())}]"
        for case, body in zip(cases, bodies, strict=True):
            own = [monomial for monomial in _monomials(body) if not is_given(monomial)]
            if any(len(m) > 1 or not algebra.roots[m[0]] <= case.counted | where.counted for m in own):
                raise UndecidedError("a loop's variable is multiplied by a size, and isl cannot count that")
            outputs = {monomial: f"w{number}" for number, monomial in enumerate(own)}
            constraints = _spelled((clause for clause in body if clause not in domain), names | outputs)
            maps.append(f"{{ {inputs} -> [{', '.join(outputs.values())}] : {constraints} }}")
        text = f"{{ {inputs} : {_spelled(domain, names)} }}"
        point, twice = self._asked((text, *maps), lambda: self._miscounted(text, maps))
        if point is None:
            return None
        found = self._witness(given, point)
        return Miscount(Witness(found.values, found.exact and not opaque), twice)

    def _miscounted(self, text: str, maps: Sequence[str]) -> tuple[list[int] | None, bool]:
        domain = islpy.Set(text, context=self._context)
        covered: list[Any] = []
        for spelled in maps:
            occurrences = islpy.Map(spelled, context=self._context).intersect_domain(domain)
            if not occurrences.is_single_valued():
                pairs = occurrences.range_product(occurrences)
                differing = islpy.Map.lex_lt(occurrences.get_space().range()).wrap()
                return _sample(pairs.intersect_range(differing).domain()), True
            here = occurrences.domain()
            for other in covered:
                if (point := _sample(here.intersect(other))) is not None:
                    return point, True
            covered.append(here)
        for here in covered:
            domain = domain.subtract(here)
        return _sample(domain), False
