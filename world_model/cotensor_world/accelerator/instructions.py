"""The instruction set, and its encoding. Each instruction's fields are in the order of their bits, the lowest first."""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

INSTRUCTION_BYTES = 64
MAX_COUNT = (1 << 16) - 1
"""Of any loop."""
MAX_INSTRUCTIONS = (1 << 20) - 1
"""For each unit."""


class Buffer(IntEnum):
    A = 0
    B = 1
    BIAS = 2
    SCALE = 3


class Ties(IntEnum):
    """Where a result goes from which no set bit was shifted out."""

    STAY = 0
    EVEN = 2
    ODD = 3


class Loop(NamedTuple):
    """One of the three loops around a transfer's runs."""

    trips: int = 1
    memory: int = 0
    """The stride in memory, in bytes."""
    chip: int = 0
    """The stride in the buffer, in its elements."""


class Requantisation(NamedTuple):
    """clamp((relu(sum + bias) * multiplier + offset) >> shift, least, most)"""

    relu: bool
    ties: Ties
    multiplier: int
    offset: int
    shift: int
    least: int
    most: int


class Load(NamedTuple):
    after_executes: int
    after_stores: int
    buffer: Buffer
    memory: int
    chip: int
    lead: int
    length: int
    trail: int
    """Each run is `lead` zeros, `length` bytes from memory, and `trail` zeros."""
    loops: tuple[Loop, ...]
    windows: tuple[tuple[int, int], ...]
    """For the two inner loops, the range of trips that read memory. The others give zeros."""


class Execute(NamedTuple):
    after_loads: int
    after_stores: int
    accumulate: bool
    half: int
    width: int
    height: int
    tap_columns: int
    tap_rows: int
    depth: int
    outputs: int
    a_base: int
    a_step: int
    a_x: int
    a_y: int
    a_tap_x: int
    a_tap_y: int
    b_base: int
    b_step: int
    b_depth: int
    b_tap_x: int
    b_tap_y: int
    c_base: int
    c_step: int
    c_pixel: int


class Store(NamedTuple):
    after_loads: int
    after_executes: int
    half: int
    memory: int
    chip: int
    length: int
    loops: tuple[Loop, ...]
    wide: bool
    biased: bool
    scaled: bool
    channel_loop: int
    """What indexes the tables: 0 for the position in the run, else that loop."""
    table: int
    requantisation: Requantisation


Instruction = Load | Execute | Store
UNITS = (Load, Execute, Store)
_LOOPS = (16, 32, 22) * 3
_BITS: dict[type[Instruction], tuple[int, ...]] = {
    Load: (20, 20, 2, 32, 22, 22, 22, 22, *_LOOPS, 16, 16, 16, 16),
    Execute: (20, 20, 1, 1, *(16,) * 6, *(22,) * 14),
    Store: (20, 20, 1, 32, 22, 22, *_LOOPS, 1, 1, 1, 2, 9, 1, 2, 32, 64, 6, 32, 32),
}


def _numbers(fields: Iterable[object]) -> Iterator[int]:
    for field in fields:
        if isinstance(field, tuple):
            yield from _numbers(field)
        else:
            assert isinstance(field, int)
            yield field


def encode(instruction: Instruction) -> bytes:
    """Negative values are in two's complement."""
    word, position = UNITS.index(type(instruction)) + 1, 2
    for value, bits in zip(_numbers(instruction), _BITS[type(instruction)], strict=True):
        if not -(1 << bits - 1) <= value < 1 << bits:
            raise OverflowError(f"{value} does not fit its {bits} bits in {instruction}")
        word |= (value & (1 << bits) - 1) << position
        position += bits
    return word.to_bytes(INSTRUCTION_BYTES, "little")


def streams(program: Sequence[Instruction]) -> list[list[Instruction]]:
    """Each unit's instructions."""
    return [[instruction for instruction in program if isinstance(instruction, unit)] for unit in UNITS]


def spell(instruction: Instruction) -> str:
    """One line of a listing. Fields that are zero are left out."""

    def shown(value: object) -> str:
        if isinstance(value, IntEnum):
            return value.name
        return f"({','.join(map(shown, value))})" if isinstance(value, tuple) else str(int(value))  # type: ignore[call-overload]

    fields = (f"{name}={shown(value)}" for name, value in instruction._asdict().items() if value or name == "buffer")
    return f"{type(instruction).__name__.upper():8}{' '.join(fields)}"
