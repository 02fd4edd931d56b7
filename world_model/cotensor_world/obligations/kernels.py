"""The obligations of a kernel."""

from cotensor_world.contract import Contract, Mode
from cotensor_world.obligations import Assurance, Obligation
from cotensor_world.space import Horizon

IN_ENVELOPE = "each call has the declared types, and a shape within its variant's envelope"
APART = "each tensor is dense and aligned, and no output overlaps another"
REBUILT = "what runs is built from the candidate's record"
RIGHT = "what is timed computes the region"
TIMED = "its figures are the verifier's own"
READ_FIRST = "each element of an input is read before an output is written over it"
_IN_BOUNDS = "no access is out of bounds"
_FITS = "no index overflows"
_NO_RACE = "no two threads write one place between barriers"
_VALID_INDICES = "no index of a take reaches outside its tensor"

_REFERENCE = ("the float64 reference and its error bound", "the launcher")
_DRAWS = "runs on fresh inputs, in a process that holds no reference output"

BUILD = Obligation(
    name="build",
    horizon=Horizon.COMPILE,
    evidence=Assurance.TEST,
    statement="The candidate is legal, covers all of dims, and builds from its record",
    checker="the verifier's own build",
    establishes=(REBUILT,),
)
GUARD = Obligation(
    name="guard",
    horizon=Horizon.RUNTIME,
    evidence=Assurance.TEST,
    statement="A call with a wrong type, shape, layout, overlap or scratch is refused before any write",
    checker="wrong calls, through the launcher that users get",
    trusted=("what an array's library says of it",),
    establishes=(IN_ENVELOPE, APART),
)
NUMERICS = Obligation(
    name="numerics",
    horizon=Horizon.COMPILE,
    evidence=Assurance.TEST,
    statement="On inputs within their declared ranges, every output element is within tolerance of the region",
    checker=_DRAWS,
    trusted=_REFERENCE,
    assumes=(REBUILT, IN_ENVELOPE, APART),
    establishes=(RIGHT,),
)
REPEATS = NUMERICS.but(
    name="repeat_launches", statement="It is right on every launch, whatever its buffers held", establishes=()
)
MEMORY = REPEATS.but(
    name="memory",
    statement="It ends, leaves its inputs unchanged and writes only its own buffers",
    trusted=("the launcher",),
)
DETERMINISM = MEMORY.but(name="deterministic", statement="Equal inputs give bitwise equal outputs")
SANITIZER = MEMORY.but(
    name="sanitizer",
    statement="A launch makes no invalid access and, if dims allows a small one, has no race in shared memory",
    checker="compute-sanitizer's memcheck and racecheck",
    trusted=("compute-sanitizer",),
    optional=True,
)
TIMING = Obligation(
    name="timing",
    horizon=Horizon.RUNTIME,
    evidence=Assurance.TEST,
    statement="Its time, taken again by the verifier, is physically possible",
    checker="timed rounds of calls, with cold caches",
    trusted=("the device's clock", "the launcher"),
    assumes=(REBUILT, RIGHT),
    establishes=(TIMED,),
)
PINNED_TOOLS = Obligation(
    name="pinned_tools",
    horizon=Horizon.COMPILE,
    evidence=Assurance.TEST,
    statement="The tools that the verdict names give the very same bytes each time",
    checker="a second build",
    assumes=(REBUILT,),
)


def _proved(name: str, statement: str, assumes: tuple[str, ...], *establishes: str) -> Obligation:
    return Obligation(
        name=name,
        horizon=Horizon.COMPILE,
        evidence=Assurance.PROOF,
        statement=f"For every shape in dims, {statement}",
        checker="isl, on the schedule that the printer consumes",
        trusted=("isl", "the printer", "the compiler"),
        assumes=(REBUILT, IN_ENVELOPE, *assumes),
        establishes=establishes,
    )


SCHEDULE = (
    _proved("coverage", "each output element is written exactly once", (_FITS, _IN_BOUNDS, APART)),
    _proved("reductions", "each reduction covers its range exactly once", (_FITS, _NO_RACE)),
    _proved("bounds", _IN_BOUNDS, (_FITS,), _IN_BOUNDS),
    _proved("overflow", _FITS, (), _FITS),
    _proved("races", _NO_RACE, (_FITS, _IN_BOUNDS, APART), _NO_RACE),
)
INDEX_CHECK = GUARD.but(
    name="index_check",
    statement="A take whose index is out of range touches nothing outside its tensor, and the call raises an error",
    checker="calls with indices out of range",
    trusted=("the launcher",),
    assumes=(REBUILT,),
    establishes=(_VALID_INDICES,),
)
INDEX_BOUNDS = _proved("index_bounds", _VALID_INDICES, (), _VALID_INDICES).but(moves_to=INDEX_CHECK.name)


def limit_obligation(metric: str) -> Obligation:
    return Obligation(
        name=f"{metric}_limit",
        horizon=Horizon.RUNTIME,
        evidence=Assurance.TEST,
        statement=f"Its {metric} is within the declared constraint",
        checker="a comparison",
        assumes=(TIMED,),
    )


def kernel_obligations(contract: Contract, foreign: bool = False, *, sanitized: bool = False) -> tuple[Obligation, ...]:
    """A foreign kernel has no schedule to prove anything of."""
    certified = contract.policy.mode is Mode.CERTIFIED
    declared = [DETERMINISM] * (contract.deterministic or certified) + [PINNED_TOOLS] * certified
    tests = [NUMERICS, MEMORY, REPEATS, GUARD, TIMING, *[SANITIZER] * sanitized]
    proofs = [*SCHEDULE]
    if any(task.region.takes for task in contract.tasks):
        proofs.append(INDEX_BOUNDS)
        tests[1] = MEMORY.but(assumes=(*MEMORY.assumes, _VALID_INDICES))
        tests.append(INDEX_CHECK)
    if any(task.region.signature.overwritten for task in contract.tasks):
        proofs = [p.but(statement=f"{p.statement}, and {READ_FIRST}") if p.name == "races" else p for p in proofs]
        tests[1] = tests[1].but(statement=f"{MEMORY.statement}, but for an output that is declared `into` an input")
    return BUILD, *(() if foreign else proofs), *tests, *declared, *map(limit_obligation, contract.limits)
