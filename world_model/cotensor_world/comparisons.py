"""Matched experiments on searchers. Their events have the comparison's id in the place of a campaign."""

from enum import StrEnum, auto
from typing import Literal

from cotensor_world.contract import Choice, Contract, Objective
from cotensor_world.reasoning import Exchange, Refusal, Remark
from cotensor_world.values import Value


class Material(Value):
    """Where spaces or priors come from. It has exactly one of a campaign, a file and a contract."""

    name: str
    campaign: str | None = None
    until: int | None = None
    """What this campaign had measured by that event."""
    file: str | None = None
    """The digest of a recorded space."""
    contract: Contract | None = None
    """Its points are measured when an arm first asks for them."""


class FrozenSpace(Value):
    label: str
    material: int
    part: int
    """Which of the comparison's materials it is from, and which of that one's spaces."""
    objectives: tuple[Objective, ...]
    limits: dict[Objective, float]
    points: int | None
    """None unless it is recorded."""
    front: tuple[dict[Objective, float], ...]
    """The best that was recorded."""


class Recall(StrEnum):
    """What an arm retrieves."""

    APPLICABLE = auto()
    COLD = auto()
    UNFILTERED = auto()


class Arm(Value):
    name: str
    search: str
    recall: Recall = Recall.APPLICABLE
    policy: int = 0
    model: str | None = None
    """Present exactly if it has roles."""
    adapted: bool = False
    """Its model may have a server of its own."""


class Allotment(Value):
    """What every run of every arm may spend."""

    evaluations: int
    tokens: int
    batch: int
    """Evaluations that it asks for at a time."""


class Comparison(Value):
    kind: Literal["comparison"] = "comparison"
    owner: str
    materials: tuple[Material, ...]
    spaces: tuple[FrozenSpace, ...]
    priors: tuple[Material, ...]
    position: int
    """No arm retrieves a campaign that started after this event."""
    arms: tuple[Arm, ...]
    seeds: int
    allotment: Allotment
    repeats: str | None = None
    """The comparison that it runs again."""

    @property
    def files(self) -> list[str]:
        attached = [name for some in self.materials if some.contract for name in some.contract.attachments]
        return attached + [some.file for some in (*self.materials, *self.priors) if some.file]

    @property
    def runs(self) -> int:
        return len(self.spaces) * len(self.arms) * self.seeds


class Step(Value):
    """One evaluation of a run."""

    key: str
    config: dict[str, Choice]
    metrics: dict[Objective, float] | None
    built: bool
    advisers: tuple[str, ...]
    tool_seconds: float
    """As they were first spent, whoever spent them."""
    deciding_seconds: float
    """Since the step before, a model's included."""


class Recalled(Value):
    """A prior that a run used."""

    source: str
    applies: bool | None
    """None where a file says too little of itself for that to be known."""
    closeness: float
    weight: float
    """At the end."""


class ArmRun(Value):
    kind: Literal["arm_run"] = "arm_run"
    space: int
    arm: int
    seed: int
    steps: tuple[Step, ...]
    priors: tuple[Recalled, ...]
    moves: int
    """The legal ones of its roles, whether or not they were then chosen."""
    refusals: tuple[Refusal, ...]
    exchanges: tuple[Exchange, ...]
    remarks: tuple[Remark, ...]
    model_seconds: float
    """That it waited for a model."""
    admitted: bool | None
    """Whether a verifier admitted its best point. None in a recorded space, where none can be asked."""
    bench: str | None
    """The campaign that holds its observations and its verdict."""
