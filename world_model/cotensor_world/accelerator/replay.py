"""Predicts a program's cycles and traffic by following its tokens, an instruction at a time.

Each instruction's duration comes from its fields in closed form, so the cost does not grow with the cycles. The
delays here are read off the RTL's pipelines; none is fitted.
"""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from cotensor_world.accelerator.architecture import BURST_BEATS, QUEUE_DEPTH, Architecture
from cotensor_world.accelerator.instructions import INSTRUCTION_BYTES, Execute, Instruction, Load, Loop, Store, streams
from cotensor_world.accelerator.physical import Activity
from cotensor_world.device import Technology

_TO_BEAT = 2
"""From a read's grant to its first beat at the load unit, beside the memory's latency."""
_TO_HEAD = 3
"""From an instruction's last beat to the head of its queue."""
_STORE_STAGES = 4


@dataclass(frozen=True)
class Forecast:
    cycles: int
    activity: Activity
    read_bytes: int
    written_bytes: int
    """Both in whole beats, as the bus carries them."""
    bottleneck: str


class _Cost(NamedTuple):
    cycles: int
    beats: int
    segments: int
    elements: int


@lru_cache(maxsize=4096)
def _alignments(start: int, loops: tuple[tuple[int, int], ...], modulus: int) -> dict[int, int]:
    """How many runs start at each remainder, under loops of (trips, stride)."""
    if not loops:
        return {start: 1}
    (trips, stride), found = loops[0], Counter[int]()
    steps = Counter[int]()
    for trip in range(min(trips, modulus)):
        steps[trip * stride % modulus] += (trips - trip - 1) // modulus + 1
    for offset, runs in _alignments(start, loops[1:], modulus).items():
        for step, times in steps.items():
            found[(offset + step) % modulus] += runs * times
    return found


def _pieces(offset: int, length: int, size: int) -> int:
    """The aligned pieces of `size` that a run touches."""
    return (offset % size + length + size - 1) // size


@lru_cache(maxsize=1 << 14)
def _load_cost(load: Load, bus: int, lanes: int) -> _Cost:
    """For a load with no tokens and no destination, and only the remainder of its address."""
    windows = (*load.windows, (0, load.loops[2].trips))
    start = load.memory + sum(first * loop.memory for (first, _), loop in zip(windows, load.loops, strict=True))
    loops = tuple((stop - first, loop.memory % bus) for (first, stop), loop in zip(windows, load.loops, strict=True))
    all_runs = load.loops[0].trips * load.loops[1].trips * load.loops[2].trips
    cycles = beats = reading = 0
    for offset, runs in _alignments(start % bus, loops, bus).items() if load.length else ():
        head = min(load.length, bus - offset)
        whole, tail = divmod(load.length - head, bus)
        writes = sum(-(-part // lanes) for part in (load.lead, head, tail, load.trail)) + whole * -(-bus // lanes)
        cycles, beats, reading = (
            cycles + runs * writes,
            beats + runs * _pieces(offset, load.length, bus),
            reading + runs,
        )
    cycles += (all_runs - reading) * (-(-(load.lead + load.length) // lanes) + -(-load.trail // lanes))
    segments = all_runs + (beats - reading) // BURST_BEATS
    return _Cost(cycles, beats, segments, all_runs * (load.lead + load.length + load.trail))


@lru_cache(maxsize=1 << 14)
def _store_cost(start: int, length: int, loops: tuple[Loop, ...], bus: int, chunk: int) -> _Cost:
    found = _alignments(start, tuple((loop.trips, loop.memory % bus) for loop in loops), bus)
    cycles, beats = (sum(runs * _pieces(at, length, size) for at, runs in found.items()) for size in (chunk, bus))
    return _Cost(cycles, beats, 0, sum(found.values()) * length)


@lru_cache(maxsize=1 << 14)
def _work(pixels: int, taps: int, depth: int, outputs: int, hardware: Architecture) -> Activity:
    """Of an execute instruction that accumulates."""
    rows, passes = hardware.rows, -(-outputs // hardware.cols)
    whole, rest = divmod(depth, rows)
    if hardware.output_stationary:
        weight_reads, updates = -(-pixels // rows), 1
        cycles = weight_reads * (whole + bool(rest)) * rows
    else:
        weight_reads, updates = 1, taps * (whole + bool(rest))
        cycles = whole * max(pixels, rows) + bool(rest) * max(pixels, rest, 2)
    reads = taps * depth * (pixels * passes + outputs * weight_reads)
    return Activity(pixels * taps * depth * outputs, cycles * taps * passes, reads, 2 * updates * pixels * outputs, 0)


class _Unit:
    def __init__(self, instructions: list[Instruction]) -> None:
        self.instructions, self.done = instructions, 0
        self.arrivals: list[float] = []
        """When each instruction could reach the head of the queue."""
        self.free = self.busy = 0.0
        self.tokens: list[float] = [0]
        """When the unit had given each number of tokens."""

    def start(self, first: "_Unit", second: "_Unit") -> float:
        """When its next instruction starts; infinite while that is not yet known."""
        if self.done == len(self.arrivals):
            return math.inf
        one, other = self.instructions[self.done][:2]
        if one >= len(first.tokens) or other >= len(second.tokens):
            return math.inf
        return max(self.arrivals[self.done], self.free, first.tokens[one], second.tokens[other])


@dataclass
class _Stream:
    """A load whose bursts are being asked for, measured in the time that they will take on the read channel."""

    start: float
    segments: int
    duration: float
    unasked: float
    backlog: float
    """How far ahead of the channel it may ask."""
    slack: float
    """The share of its duration in which the channel stands idle."""


class _Machine:
    """The read channel serves requests in order, so whatever uses it is followed in order of time."""

    def __init__(self, hardware: Architecture, technology: Technology, program: Sequence[Instruction]) -> None:
        self.hardware, self.trip = hardware, technology.memory_latency + _TO_BEAT
        self.beat = hardware.beat_cycles(technology)
        self.fetch_cycles = INSTRUCTION_BYTES // hardware.bus_bytes * self.beat
        self.units = self.load, self.execute, self.store = [_Unit(stream) for stream in streams(program)]
        self.fetches = [(0.0, n) for n, unit in enumerate(self.units) for _ in unit.instructions[:QUEUE_DEPTH]]
        """A heap of requests for instructions: when, and by which unit."""
        self.channel_free = self.port_free = 0.0
        self.stream: _Stream | None = None
        self.read_beats = self.written_beats = self.macs = self.scratchpad_bytes = self.accumulator_words = 0

    def run(self) -> None:
        load, execute, store = self.units
        while store.done < len(store.instructions):
            if (time := execute.start(load, store)) < math.inf:
                self._execute(time)
            elif (time := store.start(load, execute)) < math.inf:
                self._store(time)
            else:
                stream = self.stream
                time = self._all_asked(stream) if stream else load.start(execute, store)
                if self.fetches and self.fetches[0][0] <= time:
                    self._fetch(*heapq.heappop(self.fetches))
                elif stream:
                    self._end_load(stream, time)
                else:
                    self._begin_load(time)

    def _finish(self, number: int, time: float, token: float) -> None:
        unit = self.units[number]
        unit.done, unit.free = unit.done + 1, time
        unit.tokens.append(token)
        if unit.done + QUEUE_DEPTH <= len(unit.instructions):
            heapq.heappush(self.fetches, (time, number))

    def _fetch(self, time: float, number: int) -> None:
        time = max(time, self.port_free)
        self.port_free, cycles = time + 1, self.fetch_cycles
        if stream := self.stream:
            allowed = time + stream.backlog - self.channel_free
            possible = stream.duration * (time - stream.start) / stream.segments - (stream.duration - stream.unasked)
            asked = min(max(min(allowed, possible), 0), stream.unasked)
            self.channel_free, stream.unasked = self.channel_free + asked, stream.unasked - asked
            stream.start += 1
        begins = max(self.channel_free, time + self.trip)
        self.channel_free = begins + (cycles * (1 - stream.slack) if stream else cycles)
        self.units[number].arrivals.append(begins + cycles + _TO_HEAD)

    def _all_asked(self, stream: _Stream) -> float:
        return max(stream.start + stream.segments, self.channel_free + stream.unasked - stream.backlog)

    def _begin_load(self, time: float) -> None:
        load, hardware, bus = self.load.instructions[self.load.done], self.hardware, self.hardware.bus_bytes
        assert isinstance(load, Load) and time < math.inf, "the program's tokens deadlock"
        lanes = (hardware.rows, hardware.cols, hardware.table_lanes, hardware.table_lanes)[load.buffer]
        cost = _load_cost(Load(0, 0, load.buffer, load.memory % bus, 0, *load[5:]), bus, lanes)
        # A burst is asked for whole once there is room for one beat of it.
        burst = cost.beats / cost.segments
        windows = max(cost.beats / (hardware.in_flight + (burst - 1) / 2), cost.segments / (hardware.in_flight + 1))
        working = max(cost.cycles, cost.beats * self.beat)
        waiting = windows * (self.trip + (burst + 1) / 2)
        queued = self.channel_free - time - self.trip  # a load into an idle channel has its first window at once
        duration = max(working, waiting if queued > 0 else waiting - (waiting - working) / max(windows, 1))
        self.channel_free = max(self.channel_free, time + (self.trip if cost.beats else 2))
        backlog = max(working, waiting) / windows + burst / 2
        self.stream = _Stream(time, cost.segments, duration, duration, backlog, 1 - working / duration)
        self.load.busy += duration
        self.read_beats += cost.beats
        self.scratchpad_bytes += cost.elements

    def _end_load(self, stream: _Stream, time: float) -> None:
        self.channel_free, self.stream = self.channel_free + stream.unasked, None
        self._finish(0, time, self.channel_free + 1)

    def _execute(self, time: float) -> None:
        execute = self.execute.instructions[self.execute.done]
        assert isinstance(execute, Execute)
        pixels, taps = execute.width * execute.height, execute.tap_rows * execute.tap_columns
        work = _work(pixels, taps, execute.depth, execute.outputs, self.hardware)
        end = time + work.array_cycles
        self._finish(1, end, end + self.hardware.rows + self.hardware.cols + 4)
        self.execute.busy += work.array_cycles
        self.macs += work.macs
        self.scratchpad_bytes += work.scratchpad_bytes
        self.accumulator_words += work.accumulator_words - (not execute.accumulate) * pixels * execute.outputs

    def _store(self, time: float) -> None:
        store = self.store.instructions[self.store.done]
        assert isinstance(store, Store)
        bus, size = self.hardware.bus_bytes, 4 if store.wide else 1
        cost = _store_cost(store.memory % bus, store.length * size, store.loops, bus, self.hardware.store_chunk(size))
        duration = max(cost.cycles + _STORE_STAGES, cost.beats * self.beat)
        self._finish(2, time + duration, time + duration)
        self.store.busy += duration
        self.written_beats += cost.beats
        self.accumulator_words += cost.elements // size


def forecast(program: Sequence[Instruction], hardware: Architecture, technology: Technology) -> Forecast:
    machine = _Machine(hardware, technology, program)
    machine.run()
    cycles = round(machine.store.free + technology.memory_latency + 1)
    read = machine.read_beats * hardware.bus_bytes + len(program) * INSTRUCTION_BYTES
    written = machine.written_beats * hardware.bus_bytes
    shares = {
        "array": machine.execute.busy,
        "loads": machine.load.busy + len(program) * machine.fetch_cycles,
        "stores": machine.store.busy,
        "latency": cycles / 2,  # no unit works for half the time
    }
    activity = Activity(
        machine.macs, int(machine.execute.busy), machine.scratchpad_bytes, machine.accumulator_words, read + written
    )
    return Forecast(cycles, activity, read, written, max(shares, key=shares.__getitem__))
