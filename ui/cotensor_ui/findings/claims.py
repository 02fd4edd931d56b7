"""Every obligation of a contract, by horizon, with what a verdict says of it."""

from cotensor_world.contract import Contract
from cotensor_world.obligations import Obligation
from cotensor_world.records import Judgement, Result
from cotensor_world.space import Horizon
from cotensor_world.targets import TARGETS


def by_horizon(
    contract: Contract, judgement: Judgement | None
) -> dict[Horizon, list[tuple[Obligation, Result | None, str]]]:
    """Each with its result and its detail. One that was not judged has neither."""
    found: dict[Horizon, list[tuple[Obligation, Result | None, str]]] = {horizon: [] for horizon in Horizon}
    claims = judgement.claims if judgement else ()
    for claim in claims:
        found[claim.obligation.horizon].append(
            (claim.obligation.but(evidence=claim.evidence), claim.result, claim.detail)
        )
    for obligation in TARGETS[contract.target].obligations(contract):
        if not obligation.optional and all(claim.obligation.name != obligation.name for claim in claims):
            found[obligation.horizon].append((obligation, None, ""))
    return {horizon: some for horizon, some in found.items() if some}
