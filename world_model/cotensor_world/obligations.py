"""The properties that must hold of a design before it is admitted."""

from enum import StrEnum, auto

from cotensor_world.contract import Contract, Objective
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


def _simulated(like: Obligation, statement: str) -> Obligation:
    return like.model_copy(update={"evidence": Assurance.SIMULATION, "statement": statement})


STRUCTURE = _tested("structure", Horizon.DESIGN, "The Verilog has the candidate's ports, widths and instances")
SYNTHESIS = Obligation(
    name="synthesis",
    horizon=Horizon.DESIGN,
    evidence=Assurance.ESTIMATE,
    statement="It maps to gates, with no latch, loop or undriven wire, which gives its area before layout",
)
SELF_TEST = Obligation(
    name="self_test",
    horizon=Horizon.DESIGN,
    evidence=Assurance.SIMULATION,
    statement="Every cell gives all 32 bits of its sums, on layers made to stress it, under back-pressure",
)
RTL_NUMERICS = _simulated(NUMERICS, "Every output element of every distinct layer has the region's exact value")
RTL_MEMORY = _simulated(MEMORY, "It ends, keeps AXI's rules, and writes each byte of its output once and no other")
RTL_TIMING = _simulated(TIMING, "Its cycles, simulated again by the verifier, are physically possible")
RTL_DETERMINISM = _simulated(DETERMINISM, DETERMINISM.statement)


def rtl_limit_obligation(metric: str) -> Obligation:
    evidence = Assurance.SIMULATION if metric == Objective.LATENCY else Assurance.ESTIMATE
    horizon = Horizon.DESIGN if metric == Objective.AREA else Horizon.RUNTIME
    return limit_obligation(metric).model_copy(update={"evidence": evidence, "horizon": horizon})


def accelerator_obligations(contract: Contract) -> tuple[Obligation, ...]:
    declared = [RTL_DETERMINISM] * contract.deterministic + [rtl_limit_obligation(name) for name in contract.limits]
    return BUILD, STRUCTURE, SYNTHESIS, SELF_TEST, RTL_NUMERICS, RTL_MEMORY, GUARD, RTL_TIMING, *declared
