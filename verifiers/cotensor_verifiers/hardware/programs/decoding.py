"""Reads a program's bytes as the RTL does, with none of the code that wrote them.

An instruction is its tokens, its addresses and a form: all the rest. A long program has few forms.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeVar

from cotensor_verifiers.hardware.programs.walks import Walk

UNITS = ("load", "execute", "store")
LOAD, EXECUTE, STORE = range(3)
BUFFERS = ("scratchpad A", "scratchpad B", "the bias table", "the scale table")
A, B, BIAS, SCALE = range(4)
INSTRUCTION_BYTES = 64
TOKENS, CHIP, MEMORY = ((1 << bits) - 1 for bits in (20, 22, 32))
"""The largest count of tokens, address on the chip, and address in memory."""
Form = TypeVar("Form")


class ProgramError(Exception):
    """What is wrong with a program, and where."""


def named(unit: int, index: int) -> str:
    """Counted from 1, so an instruction's number is that of the token it gives."""
    return f"{UNITS[unit]} {index + 1}"


@dataclass(frozen=True, eq=False)
class LoadForm:
    buffer: int
    chip: Walk
    """Its three loops and its run, zeros included."""
    memory: Walk
    """The part of `chip` that comes from memory."""
    first: tuple[int, ...]
    """Where along each axis that part begins."""
    skipped: int
    """From the instruction's address to the first byte that it reads."""


@dataclass(frozen=True, eq=False)
class ExecuteForm:
    accumulate: bool
    half: int
    a: Walk
    """Over y, x, and the terms: ty, tx, k."""
    b: Walk
    """Over n, and the terms."""
    c: Walk
    """Over the pixels, and n."""


class Setting(NamedTuple):
    """Of the requantiser."""

    relu: int
    ties: int
    multiplier: int
    offset: int
    shift: int
    least: int
    most: int


@dataclass(frozen=True, eq=False)
class StoreForm:
    half: int
    element_bytes: int
    chip: Walk
    memory: Walk
    table: Walk
    """In bytes, as the load unit counts them."""
    tables: tuple[int, ...]
    """The buffers that it reads."""
    setting: Setting


class Load(NamedTuple):
    waits: tuple[int, int]
    form: LoadForm
    memory: int
    chip: int


class Execute(NamedTuple):
    waits: tuple[int, int]
    form: ExecuteForm
    a: int
    b: int
    c: int


class Store(NamedTuple):
    waits: tuple[int, int]
    form: StoreForm
    memory: int
    chip: int
    table: int


class Program(NamedTuple):
    loads: list[Load]
    executes: list[Execute]
    stores: list[Store]

    @property
    def size(self) -> int:
        return len(self.loads) + len(self.executes) + len(self.stores)


class _Bits:
    """Hands out fields, the lowest first."""

    def __init__(self, word: int) -> None:
        self._word = word

    def take(self, bits: int) -> int:
        value, self._word = self._word & (1 << bits) - 1, self._word >> bits
        return value

    def signed(self, bits: int) -> int:
        value = self.take(bits)
        return value - (value >> bits - 1 << bits)

    def loops(self) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """The trips and strides in memory, and on the chip, the outermost first."""
        loops = [(self.take(16), self.signed(32), self.signed(22)) for _ in range(3)][::-1]
        return [(trips, memory) for trips, memory, _ in loops], [(trips, chip) for trips, _, chip in loops]


def _load_form(operands: int) -> LoadForm:
    bits = _Bits(operands)
    buffer, _, lead, length, trail = (bits.take(width) for width in (2, 32 + 22, 22, 22, 22))
    memory, chip = bits.loops()
    inner, middle = ((bits.take(16), bits.take(16)) for _ in range(2))
    windows = [(0, memory[0][0]), middle, inner]
    read = [
        (max(min(stop, trips) - first, 0), stride)
        for (first, stop), (trips, stride) in zip(windows, memory, strict=True)
    ]
    return LoadForm(
        buffer,
        Walk.of(*chip, (lead + length + trail, 1)),
        Walk.of(*read, (length, 1)),
        (0, middle[0], inner[0], lead),
        middle[0] * memory[1][1] + inner[0] * memory[2][1],
    )


def _execute_form(operands: int, rows: int, cols: int) -> ExecuteForm:
    bits = _Bits(operands)
    accumulate, half = bits.take(1), bits.take(1)
    width, height, tap_columns, tap_rows, depth, outputs = (bits.take(16) for _ in range(6))
    _, a_step, a_x, a_y, a_tap_x, a_tap_y = (bits.signed(22) for _ in range(6))
    _, b_step, b_depth, b_tap_x, b_tap_y = (bits.signed(22) for _ in range(5))
    _, c_step, c_pixel = (bits.signed(22) for _ in range(3))
    return ExecuteForm(
        bool(accumulate),
        half,
        Walk.of((height, a_y), (width, a_x), (tap_rows, a_tap_y), (tap_columns, a_tap_x), (depth, a_step * rows + 1)),
        Walk.of((outputs, b_step * cols + 1), (tap_rows, b_tap_y), (tap_columns, b_tap_x), (depth, b_depth)),
        Walk.of((height * width, c_pixel), (outputs, c_step * cols + 1)),
    )


def _store_form(operands: int) -> StoreForm:
    bits = _Bits(operands)
    half, _, length = (bits.take(width) for width in (1, 32 + 22, 22))
    memory, chip = bits.loops()
    wide, biased, scaled, channel_loop, _, relu, ties = (bits.take(width) for width in (1, 1, 1, 2, 9, 1, 2))
    setting = Setting(relu, ties, bits.signed(32), bits.signed(64), bits.take(6), bits.signed(32), bits.signed(32))
    size, sums = 4 if wide else 1, Walk.of(*chip, (length, 1))
    table = Walk.of(*((extent, 4 * (3 - axis == channel_loop)) for axis, extent in enumerate(sums.extents)))
    tables = (BIAS,) * biased + (SCALE,) * scaled
    return StoreForm(half, size, sums, Walk.of(*memory, (length, size)), table, tables, setting)


def _parts(
    code: bytes, unit: int, form_of: Callable[[int], Form], *addresses: tuple[int, int]
) -> Iterator[tuple[tuple[int, int], Form, list[int]]]:
    """Each instruction's tokens, form and addresses. Those are given as their lowest bit and their mask."""
    form_of, others = cache(form_of), ~sum(mask << at for at, mask in addresses)
    for start in range(0, len(code), INSTRUCTION_BYTES):
        word = int.from_bytes(code[start : start + INSTRUCTION_BYTES], "little")
        if word & 3 != unit + 1:
            where = named(unit, start // INSTRUCTION_BYTES)
            raise ProgramError(f"{where} has the opcode {word & 3}, so it never reaches its queue")
        operands, waits = word >> 42, (word >> 2 & TOKENS, word >> 22 & TOKENS)
        yield waits, form_of(operands & others), [operands >> at & mask for at, mask in addresses]


def decode(loads: bytes, executes: bytes, stores: bytes, rows: int, cols: int) -> Program:
    in_loads = _parts(loads, LOAD, _load_form, (2, MEMORY), (34, CHIP))
    bases = ((98 + 22 * field, CHIP) for field in (0, 6, 11))
    in_executes = _parts(executes, EXECUTE, lambda operands: _execute_form(operands, rows, cols), *bases)
    in_stores = _parts(stores, STORE, _store_form, (1, MEMORY), (33, CHIP), (292, 511))
    return Program(
        [Load(waits, form, memory, chip) for waits, form, (memory, chip) in in_loads],
        [Execute(waits, form, a, b, c) for waits, form, (a, b, c) in in_executes],
        [Store(waits, form, memory, chip, 4 * table) for waits, form, (memory, chip, table) in in_stores],
    )
