"""Words what the tests of a kernel found, and what they did not look at."""

from collections.abc import Iterable, Iterator, Sequence

from cotensor_verifiers.checkers import Examination
from cotensor_verifiers.distributions import DISTRIBUTIONS
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.trial import LAUNCHES
from cotensor_world.contract import Contract
from cotensor_world.obligations.kernels import BUILD, DETERMINISM, GUARD, MEMORY, NUMERICS, REPEATS, TIMING
from cotensor_world.records import Result
from cotensor_world.sizes import Shape

RANGES = "That a caller's tensors keep to their declared min and max (scalars are checked on each call)"
FOREIGN = "Anything by proof: a foreign kernel has no schedule, and may be wrong on inputs that no draw came near"


def wording(contract: Contract) -> dict[str, str]:
    declared = f"; declared tolerance on {', '.join(contract.tolerance)}" if contract.tolerance else ""
    return {
        BUILD.name: "{variant} rebuilt",
        TIMING.name: "{samples} samples on {shapes}",
        NUMERICS.name: "{elements:,} elements against float64, in {draws} draws on {shapes}" + declared,
        MEMORY.name: "guard bands and input fingerprints intact after every launch",
        REPEATS.name: f"{LAUNCHES} launches a draw, into poisoned outputs",
        DETERMINISM.name: "the same bits from all {launches} launches, draw by draw",
        GUARD.name: "{refusals} wrong calls refused, nothing written",
    }


def test_findings(found: Examination) -> dict[str, Finding]:
    """Nothing passes unless the examination ran to its end."""
    if not found.complete:
        return found.failures
    skipped = ", ".join(d.name for d in DISTRIBUTIONS if d not in found.distributions)
    left_out = [f"These inputs, as dims allows no shape small enough: {skipped}"] * bool(skipped) + [
        f"{name} on normal inputs, where its bound says nothing; its evidence is from the other draws"
        for name in sorted(found.loose)
    ]
    left_out += found.glimpses
    counts = {"elements": found.elements, "draws": found.draws}
    return {
        NUMERICS.name: Finding(Result.PASS, counts=counts, shapes=tuple(found.shapes), not_checked=tuple(left_out)),
        MEMORY.name: Finding(Result.PASS),
        REPEATS.name: Finding(Result.PASS),
        DETERMINISM.name: Finding(Result.PASS, counts={"launches": LAUNCHES * found.draws}),
        GUARD.name: Finding(Result.PASS, counts={"refusals": found.refusals}),
    } | found.failures


def same_build(same: bool, tool: str) -> Finding:
    if not same:
        return Finding(Result.INCONCLUSIVE, f"a second build gave other bytes, from {tool}. Use a tool that repeats")
    return Finding(Result.PASS, f"the same bytes twice, from {tool}")


def not_checked(contract: Contract, shapes: Sequence[Shape], particular: Iterable[str]) -> Iterator[str]:
    yield "Inputs were sampled: the values are tested, not proved, and other shapes in dims were not run"
    yield "NaN and infinite inputs, and errors within the tolerance, such as one lost term of a million"
    yield RANGES
    yield from particular
    for source in contract.sources.values():
        for name, known in source.region.signature.dims.items():
            if (most := max(shape.get(name, 0) for shape in shapes)) < known.max:
                yield f"The values where {name} is above {most}"
