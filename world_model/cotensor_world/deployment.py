"""Which design serves where. A device runs one design for each purpose, and remembers those that came before it."""

import json
from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Literal

from cotensor_world.contract import Contract
from cotensor_world.values import Value, digest


class Action(StrEnum):
    DEPLOY = auto()
    ROLLBACK = auto()


class Deployment(Value):
    """It is recorded in the campaign of `design`."""

    kind: Literal["deployment"] = "deployment"
    action: Action
    design: str
    """The one that is deployed, or taken back."""
    purpose: str
    device: str
    reviewer: str
    reason: str
    restores: str | None = None
    """The design that a rollback puts in its place, if there is any."""

    @property
    def serving(self) -> str | None:
        """From then on."""
        return self.design if self.action is Action.DEPLOY else self.restores

    @property
    def description(self) -> str:
        if self.action is Action.DEPLOY:
            done = f"deployed {self.design}"
        else:
            done = f"rolled {self.design} back to {self.restores or 'nothing'}"
        return f"{self.reviewer} {done} on {self.device}" + f": {self.reason}" * bool(self.reason)


def purpose_of(contract: Contract) -> str:
    """Equal for contracts whose designs can take each other's place: they compute the same on the same target."""
    regions = [layer.source.id for layer in contract.workload]
    return digest(json.dumps([contract.target, regions, contract.wiring and contract.wiring.content_hash()]))[:16]


def succession(records: Iterable[Deployment]) -> list[str]:
    """Given those of one purpose and device: the designs that rollbacks could return to, then the one that serves."""
    designs: list[str] = []
    for record in records:
        if record.action is Action.DEPLOY:
            designs.append(record.design)
            continue
        del designs[-1:]
        while designs and designs[-1] != record.restores:
            designs.pop()
    return designs
