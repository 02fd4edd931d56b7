"""No index overflows: each step of each integer expression fits the type that C works it out in."""

from collections.abc import Iterator, Mapping

from cotensor_verifiers.schedules.launches import Doubts, Launched
from cotensor_verifiers.schedules.polynomials import ONE, ZERO, Facts, Poly
from cotensor_verifiers.schedules.sites import Integer, Scope
from cotensor_verifiers.schedules.subject import Subject
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.expressions import PLACES
from cotensor_world.lowering.scalars import Access
from cotensor_world.region import Op
from cotensor_world.sizes import Quotient, Size

Step = tuple[Poly, Facts, str]
"""A value, what must hold of it, and what it is."""


def check(subject: Subject) -> Doubts:
    for launched in subject.launches:
        touches, _ = subject.touches[launched], subject.uses[launched]  # these work out more expressions
        for demand in list(launched.walker.demands):
            yield from launched.require(demand.scope, demand.goals, f"has {{}} in {demand.what}", demand.value)
        for scope, size in list(launched.walker.sizes):
            for value, goals, what in _Steps(subject, launched, scope.base, _narrow(scope)).of(size):
                yield from launched.require(scope, goals, f"has {{}} in {what}", value)
        sizes: dict[tuple[Size, frozenset[str], Access | None], None] = {}
        for touch in touches:
            shifts = {0, touch.vector.pieces.start if touch.vector and touch.vector.pieces else 0}
            sizes |= {(touch.access.offset + shift, _narrow(touch.scope), touch.access): None for shift in shifts}
        sizes |= {(size, narrow, None): None for size, narrow in _other_sizes(subject, launched)}
        for size, narrow, access in sizes:
            box = subject.over(launched.stage, (size,), access)
            for value, goals, what in _Steps(subject, launched, box.point, narrow).of(size):
                yield from box.require(goals, f"{launched.launch.entry} has {{}} in {what}, for {size}", value)
        yield from _integers(subject, launched)


def _narrow(scope: Scope) -> frozenset[str]:
    return frozenset(loop for loop, name in PLACES.items() if scope.types.get(name.text) is not Integer.LONG)


def _other_sizes(subject: Subject, launched: Launched) -> Iterator[tuple[Size, frozenset[str]]]:
    plan = subject.plan
    fixed = [*map(Size.symbol, plan.envelope), *launched.stage.extents.values(), *plan.scratch.values()]
    yield from ((size, frozenset()) for size in fixed)
    for site in launched.sites:
        sizes: list[Size] = []
        match site.statement:
            case nest.Compute(values):
                sizes = [value.size for value in values if value.op is Op.SIZE]
                sizes += [value.position.extent for value in values if value.op is Op.POSITION]
            case nest.Run():
                sizes = [value.size for value in launched.stage.scalars if value.op is Op.SIZE]
            case nest.Copy(plane=plane) | nest.LeaveBox(plane=plane):
                sizes = [plane.start, plane.pitch]
            case nest.Span(lows, highs):
                sizes = [*lows, *highs]
        yield from ((size, _narrow(site.scope)) for size in sizes)


def _integers(subject: Subject, launched: Launched) -> Doubts:
    """What is held in a variable fits that too."""
    widths, stage = launched.kernel.widths, launched.stage
    held = [(size, widths.of(size)) for size in (*map(Size.symbol, subject.plan.envelope), *stage.extents.values())]
    for size, dtype in held + [(value.size, value.dtype) for value in stage.scalars if value.size.terms]:
        box = subject.over(stage, (size,))
        text = f"{launched.launch.entry} holds {{}} in {dtype}, for {size}"
        yield from box.require(Integer.of(dtype).holds(box.values[0]), text, box.values[0])


class _Steps:
    """Follows a size as it is printed: term by term, those that are added before those that are taken away."""

    def __init__(self, subject: Subject, launched: Launched, point: Mapping[str, Poly], narrow: frozenset[str]) -> None:
        self.algebra, self.plan, self.widths, self.point = subject.algebra, subject.plan, launched.kernel.widths, point
        self.narrow = narrow | {name for name in self.plan.envelope if self._type(Size.symbol(name)) is Integer.INT}

    def _type(self, size: Size) -> Integer:
        return Integer.of(self.widths.of(size))

    def of(self, size: Size) -> Iterator[Step]:
        size, total = self.plan.fixed(size), ZERO
        widened = self.widths.narrow and self._type(size) is Integer.LONG
        kind = Integer.LONG if widened or not (self.widths.narrow or size.symbols & self.narrow) else Integer.INT
        for monomial, coefficient in sorted(size.terms, key=lambda term: term[1] < 0) if size.symbols else ():
            steps, product, scale = [], ONE, abs(coefficient)
            for atom in monomial:
                yield from self._quotient(atom) if isinstance(atom, Quotient) else ()
                unit = 1 if isinstance(atom, Quotient) or scale % atom.unit else atom.unit
                product, scale = product * self.algebra.atom(atom, self.point) * unit, scale // unit
                steps.append(product)
            total += product * (scale if coefficient > 0 else -scale)
            for value in (*steps, product * scale, total):
                yield value, kind.holds(value), f"an index of type {kind.name.lower()}"

    def _quotient(self, atom: Quotient) -> Iterator[Step]:
        kind = max(self._type(atom.numerator), self._type(atom.divisor))
        for size in (atom.numerator, atom.divisor):
            yield from self.of(size)
            value = self.algebra.size(size, self.point)
            yield value, kind.holds(value), f"a division of type {kind.name.lower()}"
            if size is atom.numerator and self.widths.is_natural(self.plan.fixed(size)):
                yield value, (value,), "a number that is divided as if it had no sign"
