"""Whether each read finds the same contents under any timing, and where those came from.

A buffer has one unit that writes it and one that reads it. Before each read, every write is made that does not wait
for that read: the worst that the writer could do. If the read then waits for the last write to each of its places, no
timing can show it anything else. Within a unit, writes land in order.
"""

from collections import deque
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from cotensor_verifiers.hardware.programs.capacity import Room
from cotensor_verifiers.hardware.programs.deadlock import Clocks
from cotensor_verifiers.hardware.programs.decoding import (
    BIAS,
    BUFFERS,
    EXECUTE,
    LOAD,
    MEMORY,
    SCALE,
    STORE,
    A,
    B,
    LoadForm,
    Program,
    ProgramError,
    named,
)
from cotensor_verifiers.hardware.programs.walks import Numbers, Walk, ends, footprint


class Reading(NamedTuple):
    """A read of a buffer, with addresses taken out, so that most tiles share one."""

    walk: Walk
    loads: tuple[tuple[LoadForm, int, int], ...]
    """Those that it sees, in order: each one's place from the read's base, and its address from the origin."""


class Source(NamedTuple):
    origin: int
    """In memory."""
    reading: Reading


class Tile(NamedTuple):
    """What one store finds."""

    store: int
    executes: tuple[int, ...]
    tables: tuple[Source, ...]


class Flow(NamedTuple):
    operands: list[tuple[Source, Source]]
    """For each execute."""
    tiles: list[Tile]


class _Buffer:
    def __init__(
        self, buffer: int, size: int, program: Program, clocks: Clocks, places: Callable[[Walk], Numbers]
    ) -> None:
        self._name, self._reader = BUFFERS[buffer], EXECUTE if buffer < BIAS else STORE
        self._loads, self._clocks, self._places = program.loads, clocks, places
        self._pending = deque(index for index, load in enumerate(program.loads) if load.form.buffer == buffer)
        self._writers = np.full(size, -1, np.int32)
        self._readings: dict[Reading, Reading] = {}

    def _write(self, index: int) -> None:
        load = self._loads[index]
        places = self._places(walk := load.form.chip)
        if len(places) != walk.size:
            raise ProgramError(f"{named(LOAD, index)} overwrites its own bytes, from {load.chip} of {self._name}")
        self._writers[load.chip + ends(walk)[0] :][places] = index

    def finish(self) -> None:
        """Makes the writes that follow the last read."""
        while self._pending:
            self._write(self._pending.popleft())

    def read(self, index: int, base: int, walk: Walk) -> Source:
        while self._pending and self._clocks[LOAD][self._pending[0]][self._reader] <= index:
            self._write(self._pending.popleft())
        low, places = base + ends(walk)[0], self._places(walk)
        writers = self._writers[low:].take(places)
        oldest, newest = writers.argmin(), writers.argmax()
        first, last = writers.item(oldest), writers.item(newest)
        if last >= self._clocks[self._reader][index][LOAD]:
            raise ProgramError(
                f"{named(self._reader, index)} reads {low + places[newest]} of {self._name}, "
                f"which {named(LOAD, last)} writes, and neither waits for the other"
            )
        if first < 0:
            raise ProgramError(
                f"{named(self._reader, index)} reads {low + places[oldest]} of {self._name} before any load writes it"
            )
        seen = [first] if first == last else (first + np.flatnonzero(np.bincount(writers - first))).tolist()
        loads, origin = [self._loads[at] for at in seen], self._loads[first].memory
        reading = Reading(walk, tuple([(load.form, load.chip - base, load.memory - origin & MEMORY) for load in loads]))
        return Source(origin, self._readings.setdefault(reading, reading))


class _Accumulator:
    """A half has one read port for both units, so they must take turns at it, whatever their addresses.

    It holds one tile. As every execute of that tile visits its sums in one order, and a block takes two cycles or more,
    two updates of a sum are always the two cycles apart that the hardware needs.
    """

    def __init__(self, program: Program, clocks: Clocks, places: Callable[[Walk], Numbers]) -> None:
        self._program, self._clocks, self._places = program, clocks, places
        self._halves: list[list[int]] = [[], []]
        self._done = 0
        self._stray = cache(self._first_stray)

    def _write(self, index: int) -> None:
        execute = self._program.executes[index]
        form, held = execute.form, self._halves[execute.form.half]
        if not form.accumulate:
            if len(self._places(form.c)) != form.c.size:
                raise ProgramError(f"{named(EXECUTE, index)} puts two sums in one place of half {form.half}")
            held.clear()
        elif not held:
            raise ProgramError(f"{named(EXECUTE, index)} adds to {execute.c} of half {form.half}, which holds no sums")
        elif (began := self._program.executes[held[0]]).c != execute.c or began.form.c != form.c:
            raise ProgramError(
                f"{named(EXECUTE, index)} adds to other places of half {form.half} than {named(EXECUTE, held[0])} began"
            )
        held.append(index)

    def _first_stray(self, read: Walk, written: Walk, apart: int) -> int | None:
        places = self._places(read) + ends(read)[0]
        strays = places[~np.isin(places + apart, self._places(written) + ends(written)[0])]
        return int(strays[0]) if len(strays) else None

    def read(self, index: int) -> tuple[int, ...]:
        starts, store = self._clocks[EXECUTE], self._program.stores[index]
        while self._done < len(starts) and starts[self._done][STORE] <= index:
            self._write(self._done)
            self._done += 1
        held, name, half = self._halves[store.form.half], named(STORE, index), store.form.half
        if not held:
            raise ProgramError(f"{name} reads half {half} before any execute writes it")
        if held[-1] >= self._clocks[STORE][index][EXECUTE]:
            raise ProgramError(
                f"{name} reads half {half}, which {named(EXECUTE, held[-1])} writes, and neither waits for the other"
            )
        began = self._program.executes[held[0]]
        if (stray := self._stray(store.form.chip, began.form.c, store.chip - began.c)) is not None:
            raise ProgramError(
                f"{name} reads {store.chip + stray} of half {half}, which {named(EXECUTE, held[0])} did not write"
            )
        return tuple(held)


def check_hazards(program: Program, room: Room, clocks: Clocks) -> Flow:
    """For a program within its capacity."""
    places = cache(footprint)
    buffers = [_Buffer(buffer, room.buffers[buffer], program, clocks, places) for buffer in (A, B, BIAS, SCALE)]
    operands = [
        (buffers[A].read(index, execute.a, execute.form.a), buffers[B].read(index, execute.b, execute.form.b))
        for index, execute in enumerate(program.executes)
    ]
    accumulator, tiles = _Accumulator(program, clocks, places), []
    for index, store in enumerate(program.stores):
        tables = tuple([buffers[buffer].read(index, store.table, store.form.table) for buffer in store.form.tables])
        tiles.append(Tile(index, accumulator.read(index), tables))
    for buffer in buffers:
        buffer.finish()
    return Flow(operands, tiles)
