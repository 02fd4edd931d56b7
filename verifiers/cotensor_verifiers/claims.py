"""Words what the checks found, and what they did not look at, for a verdict."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from cotensor_verifiers.checkers import Examination
from cotensor_verifiers.distributions import DISTRIBUTIONS
from cotensor_verifiers.trial import LAUNCHES
from cotensor_world.contract import Contract
from cotensor_world.obligations import DETERMINISM, GUARD, MEMORY, NUMERICS, REPEATS, Obligation, limit_obligation
from cotensor_world.quantities import Quantity, plural
from cotensor_world.records import Claim, Proposal, Result
from cotensor_world.sizes import describe_shape
from cotensor_world.space import DesignSpace
from cotensor_world.targets import Designs


def passed(obligation: Obligation, detail: str) -> Claim:
    return Claim(obligation=obligation, result=Result.PASS, detail=detail)


def illegality(designs: Designs, space: DesignSpace, proposal: Proposal) -> str | None:
    config = space.resolve(proposal.config)
    if reason := space.violation(config):
        return reason
    if designs.candidate(config) != proposal.candidate:
        return "it is not what its configuration gives on this device"
    return None


def settled(required: Sequence[Obligation], claims: Sequence[Claim], why_not_run: str) -> tuple[Claim, ...]:
    """For each obligation the first claim counts, so failures must be gathered before passes."""
    unmet = [Claim(obligation=item, result=Result.INCONCLUSIVE, detail=f"not run: {why_not_run}") for item in required]
    return tuple(next(claim for claim in (*claims, *unmet) if claim.obligation == item) for item in required)


def limit_claims(
    contract: Contract, metrics: Mapping[str, Quantity], obligation: Callable[[str], Obligation] = limit_obligation
) -> Iterator[Claim]:
    for name, limit in contract.limits.items():
        if found := metrics.get(name):
            result, side = (Result.PASS, "within") if found.value <= limit.value else (Result.FAIL, "over")
            yield Claim(obligation=obligation(name), result=result, detail=f"{found} is {side} the limit of {limit}")


def tested_shapes(examinations: Sequence[Examination]) -> tuple[dict[str, int], ...]:
    return tuple({describe_shape(shape): dict(shape) for found in examinations for shape in found.shapes}.values())


def test_claims(contract: Contract, examinations: Sequence[Examination]) -> list[Claim]:
    """For examinations that ran to their end. A failure that one of them recorded overrides the pass here."""
    draws, elements = sum(found.draws for found in examinations), sum(found.elements for found in examinations)
    shapes = len(tested_shapes(examinations))
    extent = f"{elements:,} elements against float64, in {draws} draws on {plural(shapes, 'shape')}"
    declared = f"; declared tolerance on {', '.join(contract.tolerance)}" if contract.tolerance else ""
    return [
        passed(NUMERICS, extent + declared),
        passed(MEMORY, "guard bands and input fingerprints intact after every launch"),
        passed(REPEATS, f"{LAUNCHES} launches a draw, into poisoned outputs"),
        passed(DETERMINISM, f"the same bits from all {LAUNCHES * draws} launches, draw by draw"),
        passed(GUARD, f"{sum(found.refusals for found in examinations)} wrong calls refused, nothing written"),
    ]


def not_checked(contract: Contract, examinations: Sequence[Examination]) -> Iterator[str]:
    yield "Inputs were sampled: these are tests, not proofs, and other shapes in dims were not run"
    yield "NaN and infinite inputs, and errors within the tolerance, such as one lost term of a million"
    yield "That a caller's tensors keep to their declared min and max (scalars are checked on each call)"
    if skipped := [d.name for d in DISTRIBUTIONS if not all(d in found.distributions for found in examinations)]:
        yield f"These inputs, as dims allows no shape small enough: {', '.join(skipped)}"
    for name in sorted({name for found in examinations for name in found.loose}):
        yield f"{name} on normal inputs, where its bound says nothing; its evidence is from the other draws"
    for source in contract.sources.values():
        for name, known in source.region.signature.dims.items():
            if (most := max(shape.get(name, 0) for shape in tested_shapes(examinations))) < known.max:
                yield f"{name} above {most}"
