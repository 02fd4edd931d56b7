"""The obligations of an accelerator."""

from cotensor_world.contract import Contract, Mode, Objective
from cotensor_world.obligations import Assurance, Obligation, kernels
from cotensor_world.obligations.kernels import IN_ENVELOPE, REBUILT, RIGHT
from cotensor_world.space import Horizon

_AS_CHOSEN = "the Verilog has the candidate's array and memories"
_MULTIPLIES = "each cell adds the exact product to its sum"
_REQUANTISES = "the requantiser scales, rounds and saturates as specified"
_IN_ORDER = "each queue gives back what it was given, in order"
_WITHIN = "each program stays within the buffers and its tensors"
_WELL_FORMED = "each instruction has its part's opcode, runs that are aligned and fit, and a clamp that is not empty"
_NO_HAZARD = "no unit uses a buffer before another has finished with it"
_GATES = "it maps to gates"
_SAME_GATES = "the gates do what the RTL does"
_POWERED = "its power is estimated"
_CLOCKED = "the gates meet the clock"
_SIMULATOR = ("the simulator", "the testbench's memory")

BUILD = kernels.BUILD
GUARD = kernels.GUARD.but(establishes=(IN_ENVELOPE,))
PINNED_TOOLS = kernels.PINNED_TOOLS.but(statement="The synthesiser and the mapper give the very same bytes each time")
STRUCTURE = Obligation(
    name="structure",
    horizon=Horizon.DESIGN,
    evidence=Assurance.TEST,
    statement="The Verilog has the candidate's ports, widths and instances",
    checker="a walk of the parsed Verilog",
    trusted=("Pyverilog",),
    assumes=(REBUILT,),
    establishes=(_AS_CHOSEN,),
)


def _proved(name: str, statement: str, assumes: tuple[str, ...], *establishes: str) -> Obligation:
    return Obligation(
        name=name,
        horizon=Horizon.DESIGN,
        evidence=Assurance.PROOF,
        statement=statement,
        checker="induction, on the candidate's own parameters",
        trusted=("Yosys and its solvers", "the specification"),
        assumes=(_AS_CHOSEN, *assumes),
        establishes=establishes,
    )


BLOCKS = (
    _proved("mac", "For all operands, a cell adds their exact product to its sum", (), _MULTIPLIES),
    _proved(
        "requantiser",
        "For all sums and settings, the requantiser gives the specified value",
        (_WELL_FORMED,),
        _REQUANTISES,
    ),
    _proved("fifos", "No FIFO or queue loses, repeats or reorders an entry", (), _IN_ORDER),
    _proved(
        "axi",
        "Under any stalls, each AXI offer is held until it is taken, and each burst is well formed and never cut short",
        (_WELL_FORMED, _IN_ORDER),
    ),
)


def _validated(name: str, statement: str, assumes: tuple[str, ...], *establishes: str) -> Obligation:
    return Obligation(
        name=name,
        horizon=Horizon.COMPILE,
        evidence=Assurance.TRANSLATION_VALIDATION,
        statement=statement,
        checker="a static check of the instructions, which runs nothing",
        trusted=("that the units do what the instruction set says",),
        assumes=(REBUILT, IN_ENVELOPE, *assumes),
        establishes=establishes,
    )


PROGRAMS = (
    _validated("capacity", "Every access lies within its buffer or its tensor", (_AS_CHOSEN,), _WITHIN, _WELL_FORMED),
    _validated("hazards", "Under any timing, no buffer is read early or overwritten early", (_IN_ORDER,), _NO_HAZARD),
    _validated("deadlock", "Under any timing, each program ends", (_IN_ORDER,)),
    _validated(
        "coverage",
        "Each output is written once, and is the sum of exactly its own products",
        (_WITHIN, _NO_HAZARD, _MULTIPLIES, _REQUANTISES),
    ),
)


def _estimated(name: str, statement: str, checker: str, trusted: str, assumes: str, *establishes: str) -> Obligation:
    return Obligation(
        name=name,
        horizon=Horizon.DESIGN,
        evidence=Assurance.ESTIMATE,
        statement=f"Before layout, {statement}",
        checker=checker,
        trusted=(trusted,),
        assumes=(assumes,),
        establishes=establishes,
    )


SYNTHESIS = _estimated(
    "synthesis",
    "it maps to gates, with no latch, loop or undriven wire, which gives its area",
    "Yosys",
    "the table of SRAM areas",
    REBUILT,
    _GATES,
)
EQUIVALENCE = Obligation(
    name="equivalence",
    horizon=Horizon.DESIGN,
    evidence=Assurance.TRANSLATION_VALIDATION,
    statement="The synthesised gates do what the RTL does",
    checker="ABC",
    trusted=("ABC", "Yosys's reading of Verilog"),
    assumes=(_GATES,),
    establishes=(_SAME_GATES,),
)
CLOCK = _estimated(
    "clock", "every path meets the clock at this corner", "OpenSTA", "the cell library", _SAME_GATES, _CLOCKED
)
POWER = _estimated("power", "it draws this power while busy", "a power estimate", "its activity", _GATES, _POWERED)
TEMPERATURE = _estimated(
    "temperature", "it settles at this temperature", "a thermal network", "the package's constants", _POWERED
)
COST = _estimated("cost", "a die has this yield and cost", "a yield model", "the table of wafers", _GATES)


def _simulated(like: Obligation, statement: str, **changes: object) -> Obligation:
    return like.but(
        evidence=Assurance.SIMULATION,
        statement=statement,
        checker="RTL simulation on fresh inputs",
        **{"trusted": _SIMULATOR, "assumes": (REBUILT, IN_ENVELOPE), **changes},
    )


NUMERICS = _simulated(
    kernels.NUMERICS,
    "Every output element of every distinct layer has the region's exact value",
    trusted=(*_SIMULATOR, "the reference"),
)
SELF_TEST = NUMERICS.but(
    name="self_test",
    horizon=Horizon.DESIGN,
    statement="Every cell gives all 32 bits of its sums, on layers made to stress it, under back-pressure",
    assumes=(REBUILT,),
    establishes=(),
)
MEMORY = _simulated(kernels.MEMORY, "It ends, keeps AXI's rules, and writes each byte of its output once and no other")
DETERMINISM = _simulated(kernels.DETERMINISM, kernels.DETERMINISM.statement)
TIMING = _simulated(
    kernels.TIMING, "Its cycles, simulated again by the verifier, are physically possible", assumes=(REBUILT, RIGHT)
)


def limit_obligation(metric: str) -> Obligation:
    limit = kernels.limit_obligation(metric)
    if metric in (Objective.LATENCY, Objective.ENERGY):
        return limit.but(evidence=Assurance.SIMULATION if metric == Objective.LATENCY else Assurance.ESTIMATE)
    return limit.but(evidence=Assurance.ESTIMATE, horizon=Horizon.DESIGN, assumes=(_GATES,))


def accelerator_obligations(contract: Contract, foreign: bool = False) -> tuple[Obligation, ...]:
    certified = contract.policy.mode is Mode.CERTIFIED
    declared = [DETERMINISM] * (contract.deterministic or certified) + [PINNED_TOOLS] * certified
    limits = map(limit_obligation, contract.limits)
    clocked = bool(contract.technology and contract.technology.liberty)
    design = (STRUCTURE, *BLOCKS, SELF_TEST, SYNTHESIS, EQUIVALENCE, *[CLOCK] * clocked, POWER, TEMPERATURE, COST)
    timing = TIMING.but(assumes=(*TIMING.assumes, *[_CLOCKED] * clocked))
    return BUILD, *design, *PROGRAMS, NUMERICS, MEMORY, GUARD, timing, *declared, *limits
