"""What every kind of trial shares: its record, and the verdicts that a judge may reuse."""

import sys
from pathlib import Path
from typing import NamedTuple

from cotensor_verifiers.casebook import NOT_RUN, Archive
from cotensor_world.records import Origin, Proposal, Result
from cotensor_world.targets import design_space
from cotensor_world.values import digest

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

UNBUILT = "unbuilt"
_ORIGIN = Origin(event=1, key="benchmark")


class Seen(NamedTuple):
    """What an oracle makes of a mutant. It is never told the verdict."""

    fault: str | None
    allclose: bool


def proposal(contract, device, config):
    designs, space = design_space(contract, device)
    config = space.resolve(config)
    return Proposal(config=config, candidate=designs.candidate(config), author="benchmark", rationale="")


def verdict(judgement):
    """The first objection that is a failure, or else the first of any kind."""
    claims = [claim for claim in judgement.open_claims if not claim.detail.startswith(NOT_RUN)]
    claims = [claim for claim in claims if claim.result is Result.FAIL] or claims
    objections = {claim.obligation.name: claim.detail[:400] for claim in claims}
    return {"status": judgement.status.value, "objections": objections}


class Kept:
    """Earlier verdicts, as a ledger would hand them back."""

    def __init__(self):
        self._verdicts, self._blobs = [], {}

    def keep(self, judgement, blobs=(), wanted=lambda check: True):
        """A mutated schedule or program has the name of the right one, whose checks are therefore not `wanted`."""
        claims = (c.model_copy(update={"checks": tuple(filter(wanted, c.checks))}) for c in judgement.claims)
        self._verdicts.append((judgement.model_copy(update={"claims": tuple(claims)}), _ORIGIN))
        self._blobs |= {digest(blob): blob for blob in blobs}

    @property
    def archive(self):
        return Archive(verdicts=lambda: self._verdicts, blob=self._blobs.__getitem__)
