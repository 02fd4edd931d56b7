"""Whether every access stays where it belongs, in a shape that the hardware takes."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from cotensor_verifiers.hardware.programs.decoding import (
    BIAS,
    BUFFERS,
    EXECUTE,
    INSTRUCTION_BYTES,
    LOAD,
    MEMORY,
    STORE,
    A,
    B,
    Execute,
    Load,
    LoadForm,
    Program,
    ProgramError,
    Store,
    named,
)
from cotensor_verifiers.hardware.programs.walks import Walk, ends

_TABLE_BYTES = 4 * 512
T = TypeVar("T")


class Room(NamedTuple):
    """What a program may touch."""

    buffers: tuple[int, ...]
    """Bytes in each."""
    sums: int
    """In each half of the accumulator."""
    inputs: Mapping[str, range]
    output: range
    program: int

    @staticmethod
    def of(parameters: Mapping[str, int], inputs: Mapping[str, range], output: range, program: int) -> "Room":
        """From the parameters of the top module."""
        rows, cols, half = parameters["ROWS"], parameters["COLS"], parameters["SCRATCHPAD_KIB"] * 512
        buffers = (half // rows * rows, half // cols * cols, _TABLE_BYTES, _TABLE_BYTES)
        return Room(buffers, parameters["ACCUMULATOR_KIB"] * 128 // cols * cols, inputs, output, program)


def check_capacity(program: Program, room: Room) -> None:
    _memory(room, program.size)
    _each(LOAD, program.loads, room, _load)
    _each(EXECUTE, program.executes, room, _execute)
    _each(STORE, program.stores, room, _store)


def _each(unit: int, stream: Sequence[T], room: Room, check: Callable[[T, Room], None]) -> None:
    for index, instruction in enumerate(stream):
        try:
            check(instruction, room)
        except ProgramError as error:
            raise ProgramError(f"{named(unit, index)} {error}") from None


def _memory(room: Room, instructions: int) -> None:
    code = range(room.program, room.program + instructions * INSTRUCTION_BYTES)
    places = sorted(
        [*room.inputs.items(), ("the output", room.output), ("the program", code)], key=lambda item: item[1].start
    )
    for (name, place), (other, following) in pairwise(places):
        if place.stop > following.start:
            raise ProgramError(f"{name} and {other} overlap in memory, at {following.start}")
    if places[-1][1].stop > MEMORY + 1:
        raise ProgramError(f"{places[-1][0]} ends at {places[-1][1].stop}, beyond 32 bits of address")
    if code.start % INSTRUCTION_BYTES:
        raise ProgramError(f"the program is at {code.start}, which is no multiple of {INSTRUCTION_BYTES}")


def _within(verb: str, base: int, walk: Walk, size: int, what: str) -> None:
    if 0 in walk.extents:
        raise ProgramError(f"has a count of 0 for {what}, which the hardware does not take to mean none")
    low, high = ends(walk)
    if base + low < 0 or base + high >= size:
        raise ProgramError(f"{verb} {base + low} to {base + high} of {what}, which holds {size}")


def _in_words(form: LoadForm) -> bool:
    lengths = (form.first[-1], form.memory.extents[-1], form.chip.extents[-1])
    return not any(number % 4 for number in (*lengths, *form.chip.strides[:-1], *form.memory.strides[:-1]))


def _load(load: Load, room: Room) -> None:
    form, start = load.form, load.memory + load.form.skipped & MEMORY
    _within("writes", load.chip, form.chip, room.buffers[form.buffer], BUFFERS[form.buffer])
    if form.buffer >= BIAS and (start % 4 or load.chip % 4 or not _in_words(form)):
        raise ProgramError(f"writes part of a word near {load.chip} of {BUFFERS[form.buffer]}")
    if 0 in form.memory.extents:
        return None
    for name, place in room.inputs.items():
        if start in place:
            return _within("reads bytes", start - place.start, form.memory, len(place), name)
    raise ProgramError(f"reads the address {start}, which is in no input")


def _execute(execute: Execute, room: Room) -> None:
    _within("reads", execute.a, execute.form.a, room.buffers[A], BUFFERS[A])
    _within("reads", execute.b, execute.form.b, room.buffers[B], BUFFERS[B])
    _within("writes", execute.c, execute.form.c, room.sums, "an accumulator half")


def _store(store: Store, room: Room) -> None:
    form, size = store.form, store.form.element_bytes
    _within("reads", store.chip, form.chip, room.sums, "an accumulator half")
    if form.setting.least > form.setting.most:
        raise ProgramError(f"clamps from {form.setting.least} up to {form.setting.most}, which is less")
    for buffer in form.tables:
        _within("reads bytes", store.table, form.table, room.buffers[buffer], BUFFERS[buffer])
    if size > 1 and any(number % size for number in (store.memory, *form.memory.strides)):
        raise ProgramError(f"writes words that are not aligned, from the address {store.memory}")
    _within(
        "writes bytes", store.memory - room.output.start, form.memory, len(room.output) // size * size, "the output"
    )
