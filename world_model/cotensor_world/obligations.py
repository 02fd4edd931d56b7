"""The properties that must hold of a design before it is admitted."""

from enum import StrEnum, auto

from cotensor_world.contract import Contract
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


def _tested(name: str, horizon: Horizon, statement: str) -> Obligation:
    return Obligation(name=name, horizon=horizon, evidence=Assurance.TEST, statement=statement)


BUILD = _tested("build", Horizon.COMPILE, "The candidate is legal, covers all of dims, and builds from its record")
NUMERICS = _tested("numerics", Horizon.COMPILE, "Every output element is within tolerance of the region's meaning")
MEMORY = _tested("memory", Horizon.COMPILE, "It ends, leaves its inputs unchanged and writes only its own buffers")
REPEATS = _tested("repeat_launches", Horizon.COMPILE, "It is right on every launch, whatever its buffers held")
DETERMINISM = _tested("deterministic", Horizon.COMPILE, "Equal inputs give bitwise equal outputs")
GUARD = _tested("guard", Horizon.RUNTIME, "A call of the wrong type or shape is refused before any write")
TIMING = _tested("timing", Horizon.RUNTIME, "Its time, taken again by the verifier, is physically possible")


def limit_obligation(metric: str) -> Obligation:
    return _tested(f"{metric}_limit", Horizon.RUNTIME, f"Its {metric} is within the declared constraint")


def kernel_obligations(contract: Contract) -> tuple[Obligation, ...]:
    declared = [DETERMINISM] * contract.deterministic + [limit_obligation(metric) for metric in contract.limits]
    return BUILD, NUMERICS, MEMORY, REPEATS, GUARD, TIMING, *declared
