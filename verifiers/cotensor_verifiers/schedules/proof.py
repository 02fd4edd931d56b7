"""Runs each check for all shapes at once. Where one fails, looks for a shape at which it really does."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import islice, product

from cotensor_verifiers.findings import Finding
from cotensor_verifiers.schedules import bounds, coverage, overflow, races, reductions
from cotensor_verifiers.schedules.algebra import UndecidedError
from cotensor_verifiers.schedules.launches import Doubt, Doubts
from cotensor_verifiers.schedules.solver import Witness
from cotensor_verifiers.schedules.subject import Subject
from cotensor_verifiers.schedules.trust import trusted
from cotensor_world.lowering.plan import Plan
from cotensor_world.obligations.kernels import READ_FIRST
from cotensor_world.records import Result
from cotensor_world.sizes import Range, Shape, describe_shape

PATIENCE = 20
"""Seconds of processor time for one plan, after which no new question is asked."""
MOST_SHAPES = 12
"""That are tried one by one. An envelope with no more than this is proved by trying them all."""
CHECKS: dict[str, tuple[Callable[[Subject], Doubts], str]] = {
    "coverage": (coverage.check, "each element of each output and scratch buffer is written exactly once"),
    "reductions": (reductions.check, "each reduction takes each of its terms exactly once"),
    "bounds": (bounds.check, "every access is within its tensor or its memory"),
    "overflow": (overflow.check, "every index fits the type that it is worked out in"),
    "races": (races.check, "no two threads use one place between barriers, if either writes it"),
}


def _doubt(check: Callable[[Subject], Doubts], subject: Subject) -> Doubt | None:
    try:
        return next(check(subject), None)
    except UndecidedError as error:
        return Doubt(str(error), Witness({}, exact=False))
    except LookupError as error:
        return Doubt(f"a nest uses what it does not define: {error}", Witness({}, exact=False))


def _values(known: Range) -> range:
    return range(-(-known.min // known.multiple_of) * known.multiple_of, known.max + 1, known.multiple_of)


def _suspects(subject: Subject, doubt: Doubt) -> Iterator[Shape]:
    """The shape that the doubt points to; then, for few shapes, all; for many, ends and odd places between."""
    dims, algebra = {name: _values(known) for name, known in subject.plan.envelope.items()}, subject.algebra
    yield {name: algebra.value(algebra.dims[name], doubt.witness.values) for name in dims}
    if math.prod(map(len, dims.values())) <= MOST_SHAPES:
        yield from (dict(zip(dims, values, strict=True)) for values in product(*dims.values()))
    for place in (1, 0, 0.618, 0.999, 0.382, 0.01):
        yield {name: values[int(place * (len(values) - 1))] for name, values in dims.items()}
    for widest in dims:
        yield {name: values[-1 if name == widest else min(1, len(values) - 1)] for name, values in dims.items()}


def prove(plan: Plan) -> dict[str, Finding]:
    deadline, shapes = time.thread_time() + PATIENCE, math.prod(len(_values(r)) for r in plan.envelope.values())
    whole = Subject(plan, plan.envelope, deadline)
    doubts = {name: _doubt(check, whole) for name, (check, _) in CHECKS.items()}
    single: dict[tuple[tuple[str, int], ...], Subject] = {}
    envelope = "; ".join(f"{name} is {known}" for name, known in plan.envelope.items())

    def settle(name: str) -> tuple[Result, str]:
        check, statement = CHECKS[name]
        if name == "races" and plan.region.signature.overwritten:
            statement += f", and {READ_FIRST}"
        proved = Result.PASS, f"{f'For every shape where {envelope}' if envelope else 'For its one shape'}, {statement}"
        if (doubt := doubts[name]) is None:
            return proved
        cleared = 0
        for key in islice(dict.fromkeys(tuple(shape.items()) for shape in _suspects(whole, doubt)), MOST_SHAPES):
            if key not in single:
                ranges = {dim: Range(min=value, max=value) for dim, value in key}
                single[key] = whole if shapes == 1 else Subject(plan, ranges, deadline)
            found = _doubt(check, single[key])
            if found and found.witness.exact:
                return Result.FAIL, f"With {describe_shape(dict(key)) or 'its one shape'}: {found.text}"
            cleared += found is None
        if cleared == shapes:
            return proved
        return Result.INCONCLUSIVE, f"Not proved, and no counterexample was found. The doubt: {doubt.text}"

    return {name: Finding(*settle(name), trusted(plan)) for name in CHECKS}
