"""The properties that must hold of a design before it is admitted. `kernels` and `hardware` list each target's."""

from enum import StrEnum, auto

from cotensor_world.space import Horizon
from cotensor_world.values import Value


class Assurance(StrEnum):
    """The class of evidence behind a claim."""

    PROOF = auto()
    TRANSLATION_VALIDATION = auto()
    TEST = auto()
    SIMULATION = auto()
    ESTIMATE = auto()


class Obligation(Value):
    name: str
    horizon: Horizon
    evidence: Assurance
    statement: str
    """What it guarantees."""
    checker: str
    trusted: tuple[str, ...] = ()
    """What must be right for the checker to be, and is not itself checked."""
    assumes: tuple[str, ...] = ()
    establishes: tuple[str, ...] = ()
    """Admission needs every assumption to be established, in these very words, by a claim that passed."""
    moves_to: str | None = None
    """Where it cannot be decided ahead of time, the obligation of this name takes its place."""
    optional: bool = False
    """It counts only on a machine where its checker works."""

    @property
    def lasting(self) -> bool:
        """Whether its checks serve other campaigns too. Tests of a design's own outputs draw afresh in each."""
        return self.horizon is Horizon.DESIGN or self.evidence in (Assurance.PROOF, Assurance.TRANSLATION_VALIDATION)

    def but(self, **changes: object) -> "Obligation":
        return self.model_copy(update=changes)
