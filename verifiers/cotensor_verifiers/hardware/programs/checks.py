"""Runs the four checks, each on what those before it have shown. Only this file meets the code that writes programs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cotensor_tools.hardware.driver import Package
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.hardware.programs.capacity import Room, check_capacity
from cotensor_verifiers.hardware.programs.coverage import check_coverage
from cotensor_verifiers.hardware.programs.deadlock import check_deadlock
from cotensor_verifiers.hardware.programs.decoding import ProgramError, decode, named
from cotensor_verifiers.hardware.programs.hazards import check_hazards
from cotensor_verifiers.hardware.programs.layer import read_layer
from cotensor_verifiers.hardware.programs.requantisation import UnreadableError
from cotensor_world.accelerator.instructions import Instruction, encode, streams
from cotensor_world.accelerator.mapper import usual_scalars
from cotensor_world.accelerator.memory_map import MemoryMap
from cotensor_world.accelerator.refusals import CannotRunError
from cotensor_world.quantities import plural
from cotensor_world.records import Result
from cotensor_world.sizes import Shape

CHECKS = ("capacity", "hazards", "deadlock", "coverage")
_TRUSTED = {
    "capacity": ("The driver puts each tensor where its memory map says",),
    "hazards": ("Each unit works in order, and gives a token only when that instruction is done with the buffers",),
    "deadlock": ("The memory answers, and a unit finishes any instruction that is within its capacity",),
    "coverage": ("The RTL carries out each instruction as the instruction set defines it",),
}


def check_program(package: Package, shape: Shape) -> dict[str, Finding]:
    """A finding for each of `CHECKS`. Scalar inputs, which set only the requantiser, take their usual values."""
    scalars = usual_scalars(package.source.region.signature)
    try:
        instructions = package.instructions(shape, scalars)
    except CannotRunError as error:
        return dict.fromkeys(CHECKS, Finding(Result.INCONCLUSIVE, f"there is no program to check: {error}"))
    return check_instructions(package, shape, instructions, scalars)


@dataclass
class _Findings:
    found: dict[str, Finding] = field(default_factory=dict)

    def passed(self, check: str, detail: str, *trusted: str) -> None:
        self.found[check] = Finding(Result.PASS, detail, (*_TRUSTED[check], *trusted))

    def failed(self, check: str, error: Exception) -> None:
        self.found[check] = Finding(Result.FAIL, str(error))

    def all(self) -> dict[str, Finding]:
        failures = " and ".join(check for check, finding in self.found.items() if finding.result is Result.FAIL)
        unsettled = Finding(Result.INCONCLUSIVE, f"it rests on {failures}, which did not pass")
        return {check: self.found.get(check, unsettled) for check in CHECKS}


def check_instructions(
    package: Package, shape: Shape, instructions: Sequence[Instruction], scalars: Mapping[str, float]
) -> dict[str, Finding]:
    findings = _Findings()
    try:
        loads, executes, stores = (_encoded(unit, stream) for unit, stream in enumerate(streams(instructions)))
    except ProgramError as error:
        findings.failed("capacity", error)
    else:
        _check((loads, executes, stores), package, shape, scalars, findings)
    return findings.all()


def _encoded(unit: int, stream: Sequence[Instruction]) -> bytes:
    code: list[bytes] = []
    for instruction in stream:
        try:
            code.append(encode(instruction))
        except OverflowError as error:
            raise ProgramError(f"{named(unit, len(code))}: {error}") from None
    return b"".join(code)


def _check(
    code: tuple[bytes, bytes, bytes], package: Package, shape: Shape, scalars: Mapping[str, float], findings: _Findings
) -> None:
    region, parameters = package.source.region, package.hardware.parameters
    memory = MemoryMap.of(region.signature, shape)
    room = Room.of(parameters, memory.tensors, memory.output, memory.program)
    try:
        program = decode(*code, parameters["ROWS"], parameters["COLS"])
    except ProgramError as error:
        return findings.failed("deadlock", error)
    count = plural(program.size, "instruction")
    try:
        check_capacity(program, room)
        findings.passed("capacity", f"every access of {count} is within its buffer or its tensor")
    except ProgramError as error:
        findings.failed("capacity", error)
    try:
        clocks = check_deadlock(program)
    except ProgramError as error:
        return findings.failed("deadlock", error)
    if findings.found["capacity"].result is not Result.PASS:
        return None
    findings.passed("deadlock", f"each of {count} gets its tokens, under any timing")
    try:
        flow = check_hazards(program, room, clocks)
        findings.passed("hazards", f"every read of {count} finds the same contents, under any timing")
    except ProgramError as error:
        return findings.failed("hazards", error)
    try:
        layer = read_layer(region, shape, scalars, room)
        check_coverage(program, flow, layer)
    except ProgramError as error:
        return findings.failed("coverage", error)
    except UnreadableError as error:
        findings.found["coverage"] = Finding(Result.INCONCLUSIVE, f"the region could not be read: {error}")
        return None
    given = ", ".join(f"{name} = {value}" for name, value in scalars.items())
    return findings.passed(
        "coverage",
        f"{plural(layer.sums.size, 'output')} written once, each from its own "
        f"{plural(len(layer.operands[0].terms), 'product')}, with the region's bias, scale, rounding and clamp",
        *[f"The requantiser's constants for other scalars than {given}"] * bool(scalars),
    )
