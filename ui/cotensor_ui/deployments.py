"""What serves on a device, as a plain value and in a terminal."""

from collections.abc import Iterable
from datetime import datetime

from rich.console import Console
from rich.text import Text

from cotensor_ui.tables import inert, marked, table
from cotensor_world.deployment import Action, Deployment
from cotensor_world.values import Value

_SHOWN = 5


class Move(Value):
    time: float
    action: Action
    design: str
    """The one that was deployed, or taken back."""
    restores: str | None
    reviewer: str
    reason: str
    description: str

    @staticmethod
    def of(time: float, record: Deployment) -> "Move":
        told = record.model_dump(include=set(Move.model_fields))
        return Move(time=time, description=record.description, **told)


class DeploymentSummary(Value):
    """One workload on one device."""

    device: str
    name: str
    design: str | None
    """The one that serves. None once all have been rolled back."""
    campaign: str | None
    state: str
    """`approved` or `vacant`; else why the design may not be deployed: `revoked`, `rejected`, `lapsed`, `stale`."""
    problem: str
    """That, in words."""
    moves: tuple[Move, ...]
    """The oldest first."""


def show_deployments(console: Console, deployments: Iterable[DeploymentSummary]) -> None:
    for found in deployments:
        serving = f"design {found.design}, " if found.design else ""
        console.print(
            Text.assemble(inert(f"Deployed on {found.device}, for {found.name}:"), f" {serving}", marked(found.state))
        )
        lines = [f"{datetime.fromtimestamp(m.time):%Y-%m-%d %H:%M}, {m.description}" for m in found.moves[-_SHOWN:]]
        if found.problem:
            lines.append(f"But {found.problem}. To take it back: cotensor rollback {found.design}")
        table(console, [""], ([inert(line)] for line in lines))
