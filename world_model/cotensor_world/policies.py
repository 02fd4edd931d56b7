"""Proposal policies: what a search has learnt from the ledger. One changes what is tried, never what is admitted."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Literal

from cotensor_world.device import Device
from cotensor_world.recorded import Provenance
from cotensor_world.values import Value

POLICIES = "policies"
"""Their events have this in the place of a campaign."""
FIRST_PROMPT = """\
You are the $role agent in a search for the best design of a tensor computation. You know $craft.
Suggest different moves, each likely to beat the best so far."""


class Correction(Value):
    """A learned prior: how the cost model errs on one device, with one set of tools."""

    target: str
    device: Device
    versions: dict[str, str]
    effects: dict[str, float]
    """By trait of a configuration, the logarithm of the factor that it puts on a predicted time."""
    observations: int
    workloads: tuple[str, ...] = ()
    """Those that it was fitted to."""

    def applies(self, here: Provenance) -> bool:
        device = self.device.model_copy(update={"name": here.device.name})
        return (self.target, device, self.versions) == (here.contract.target, here.device, here.versions)


class ProposalPolicy(Value):
    kind: Literal["proposal_policy"] = "proposal_policy"
    version: int
    parent: int | None
    """The one that served when this was made."""
    corrections: tuple[Correction, ...] = ()
    snapshot: int | None = None
    """Campaigns that started after this event are not retrieved."""
    prompt: str = FIRST_PROMPT
    model: str | None = None
    """In place of the configured one."""
    trained_on: tuple[str, ...] = ()
    held_out: tuple[str, ...] = ()
    """Both are campaigns."""

    def correction(self, here: Provenance) -> Correction | None:
        return next((found for found in self.corrections if found.applies(here)), None)

    def horizon(self, here: Provenance) -> int | None:
        """The last event that retrieval may see. A snapshot holds only where the policy has been trained."""
        return self.snapshot if self.correction(here) else None


BUILT_IN = ProposalPolicy(version=0, parent=None)


class Fate(StrEnum):
    ADOPTED = auto()
    REFUSED = auto()
    ROLLED_BACK = "rolled back"


class Ruling(Value):
    kind: Literal["ruling"] = "ruling"
    version: int
    fate: Fate
    author: str
    reason: str
    gate: str | None = None
    """The comparison that decided it."""


@dataclass
class Lineage:
    """The records of all policies, folded."""

    policies: dict[int, ProposalPolicy] = field(default_factory=lambda: {BUILT_IN.version: BUILT_IN})
    rulings: list[Ruling] = field(default_factory=list)
    serving: ProposalPolicy = BUILT_IN

    @staticmethod
    def of(records: Iterable[object]) -> "Lineage":
        found = Lineage()
        for record in records:
            if isinstance(record, ProposalPolicy):
                found.policies[record.version] = record
            elif isinstance(record, Ruling):
                found.rulings.append(record)
                policy = found.policies[record.version]
                if record.fate is not Fate.REFUSED:
                    found.serving = policy if record.fate is Fate.ADOPTED else found.policies[policy.parent or 0]
        return found
