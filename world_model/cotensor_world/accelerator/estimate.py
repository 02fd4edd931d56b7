"""Cycles and activity in closed form, for all the tilings of a contraction at once."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from cotensor_world.accelerator.architecture import QUEUE_DEPTH, Architecture
from cotensor_world.accelerator.contraction import Contraction, Sweep
from cotensor_world.accelerator.instructions import INSTRUCTION_BYTES, MAX_COUNT, MAX_INSTRUCTIONS
from cotensor_world.accelerator.mapping import Layout, Number, Reach, a_layout, b_layout, c_layout, reaches
from cotensor_world.accelerator.physical import Activity
from cotensor_world.device import Technology


class Tiles(NamedTuple):
    """Arrays, with one entry for each tiling."""

    y: Number
    x: Number
    outputs: Number
    depth: Number


class Traffic(NamedTuple):
    """Of one operand's tile."""

    size: Number
    cycles: Number
    beats: Number
    tiles: Number
    """In one problem; an edge tile counts as its share of a whole one."""


@dataclass(frozen=True)
class Tilings:
    """All that does not depend on the sizes of the buffers or on the order of the loops."""

    contraction: Contraction
    fold: str
    tiles: Tiles
    countable: Number
    """Whether every side of the tile of `a` fits a loop's count. The others' are no longer than the tile's own."""
    pixel_tiles: Number
    output_tiles: Number
    depth_tiles: Number
    a: Traffic
    b: Traffic
    c: Traffic
    a_instructions: int
    array_cycles: Number
    scratchpad_reads: Number
    accumulator_words: Number


def _runs(layout: Layout, padded: Collection[str], element: int, bus: int) -> tuple[Number, Number, Number]:
    """A tile's runs, their bytes, and the power of two that their addresses are multiples of."""
    length: Number = 1
    alignment: Number = bus
    elements, merging = 1, True
    for name, side in layout.sides.items():
        if side.memory or np.any(side.extent > 1):
            merging = merging & ((side.extent == 1) | ((side.memory == length) & (side.chip == length)))
            length = np.where(merging, length * side.extent, length)
            alignment = np.where(merging, alignment, np.gcd(alignment, side.memory * element))
            merging = merging & (name not in padded)
            elements = elements * side.extent
    return elements / length, length * element, np.gcd(alignment, length * element)


def _load(layout: Layout, inside: Mapping[str, Number], tiles: Number, bus: int, lanes: int, beat: float) -> Traffic:
    """`inside` has, for each padded axis, the share of its positions that are read."""
    runs, whole, alignment = _runs(layout, inside, 1, bus)
    along = next(iter(layout.sides))
    length = whole * inside.get(along, 1)
    reading = runs * math.prod(share for name, share in inside.items() if name != along)
    beats = (length + bus - alignment) / bus
    writes = np.maximum(beats, length / bus * math.ceil(bus / lanes) + (beats - length / bus) / 2)
    cycles = reading * np.maximum(writes + np.minimum(whole - length, 2), beats * beat)
    return Traffic(layout.size, cycles + (runs - reading) * np.ceil(whole / lanes), reading * beats, tiles)


def _inside(sweep: Sweep, reach: Reach, tile: Number) -> Number:
    overhang = max(
        (sweep.extent - 1) * sweep.stride + (sweep.taps - 1) * sweep.dilation + 1 - sweep.pad - sweep.size, 0
    )
    # Of folded taps, the outermost see all of the padding and the middle ones little.
    padding = (sweep.pad + overhang) / reach.spacing / (1 if reach.copies == 1 else 3)
    return np.maximum(1 - padding / (sweep.extent / tile * reach.positions(sweep, tile)), 0.01)


def _parts(extent: int, tile: Number) -> Iterator[tuple[Number, Number]]:
    """How many whole tiles there are and their size, then the same of the edge tile."""
    yield extent // tile, tile
    yield extent % tile > 0, extent % tile


def _blocks(extent: int, tile: Number, size: int, factor: int = 1) -> Number:
    return sum(count * -(-side * factor // size) for count, side in _parts(extent, tile))


def tilings(
    contraction: Contraction, fold: str, tiles: Tiles, hardware: Architecture, technology: Technology
) -> Tilings:
    y, x, n, k = contraction.y, contraction.x, contraction.n, contraction.k
    rows, cols, bus, beat = hardware.rows, hardware.cols, hardware.bus_bytes, hardware.beat_cycles(technology)
    down, along = reaches(contraction, fold)
    copies, taps, pixels = down.copies * along.copies, down.taps * along.taps, y.extent * x.extent
    pixel_tiles = -(-y.extent // tiles.y) * -(-x.extent // tiles.x)
    output_tiles, depth_tiles = -(-n.extent // tiles.outputs), -(-k.extent // tiles.depth)

    passes, blocks = _blocks(n.extent, tiles.outputs, cols), _blocks(k.extent, tiles.depth, rows, copies)
    shapes = [(a * b, h * w) for (a, h), (b, w) in product(_parts(y.extent, tiles.y), _parts(x.extent, tiles.x))]
    if hardware.output_stationary:
        weight_reads, updates = sum(count * -(-size // rows) for count, size in shapes), depth_tiles
        sweep = weight_reads * rows
    else:
        weight_reads, updates = pixel_tiles, blocks * taps
        shortest = np.maximum(k.extent * copies / blocks, 2)
        sweep = sum(count * np.maximum(size, shortest) for count, size in shapes)

    pixel_share, output_share = pixels / (tiles.y * tiles.x), n.extent / tiles.outputs
    sweeps = {"y": (y, down, tiles.y), "x": (x, along, tiles.x)}
    inside = {name: _inside(*parts) for name, parts in sweeps.items() if parts[0].padded}
    a = a_layout(contraction, fold, tiles.y, tiles.x, tiles.depth, rows)
    b = b_layout(contraction, fold, tiles.outputs, tiles.depth, cols)
    c = c_layout(contraction, tiles.y, tiles.x, tiles.outputs, cols)
    runs, length, alignment = _runs(c, (), contraction.output_bytes, bus)
    chunk, beats = hardware.store_chunk(contraction.output_bytes), runs * (length + bus - alignment) / bus
    store_cycles = np.maximum(runs * (length + np.maximum(chunk - alignment, 0)) / chunk, beats * beat) + 4
    return Tilings(
        contraction,
        fold,
        tiles,
        np.all([side.extent <= MAX_COUNT for side in a.sides.values()], axis=0),
        pixel_tiles,
        output_tiles,
        depth_tiles,
        _load(a, inside, pixel_share * k.extent / tiles.depth, bus, rows, beat),
        _load(b, {}, output_share * k.extent / tiles.depth, bus, cols, beat),
        Traffic(c.size, store_cycles, beats, pixel_share * output_share),
        copies,
        contraction.problems * passes * taps * blocks * sweep,
        contraction.problems * taps * copies * k.extent * (pixels * passes + n.extent * weight_reads),
        contraction.problems * 2 * updates * pixels * n.extent,
    )


class Estimates(NamedTuple):
    """Arrays with a row for each of the two loop orders, and a column for each tiling."""

    cycles: Number
    activity: Activity
    shares: dict[str, Number]
    """The cycles that each resource is busy."""


def estimates(
    found: Tilings, a_slots: Number, b_slots: Number, hardware: Architecture, technology: Technology
) -> Estimates:
    """Every tile must fit. A program that would be too long takes infinitely many cycles."""
    contraction, a, b, c, problems = found.contraction, found.a, found.b, found.c, found.contraction.problems
    pixel_tiles, output_tiles, depth_tiles = found.pixel_tiles, found.output_tiles, found.depth_tiles
    # The outer loop's operand stays if one strip of it fits; the other stays only if all of it does.
    a_stays = np.stack([a_slots >= pixel_tiles * depth_tiles, a_slots >= depth_tiles])
    b_stays = np.stack([b_slots >= depth_tiles, b_slots >= output_tiles * depth_tiles])
    sharing = math.prod(axis.extent for axis in contraction.outers if not axis.strides.b)
    a_passes = np.where(a_stays, problems, problems * output_tiles)
    b_passes = np.where(b_stays, problems, problems * pixel_tiles)
    if sharing > 1:
        b_passes = np.where(b_slots >= output_tiles * depth_tiles, problems // sharing, b_passes)
    a_loads, b_loads = a_passes * pixel_tiles * depth_tiles, b_passes * output_tiles * depth_tiles
    stores = problems * pixel_tiles * output_tiles
    loads, executes = a_loads * found.a_instructions + b_loads, stores * depth_tiles

    trip = technology.memory_latency + 6
    fetch = INSTRUCTION_BYTES // hardware.bus_bytes * hardware.beat_cycles(technology)
    drain, instructions = hardware.rows + hardware.cols + 4, loads + executes + stores
    a_cycles, b_cycles = a_passes * (a.tiles * a.cycles), b_passes * (b.tiles * b.cycles)
    loading, storing = a_cycles + b_cycles + instructions * fetch, problems * c.tiles * c.cycles
    # With one buffer the array waits out each load. With a few, a tile's turn in its slot sets the pace.
    a_turns, b_turns = a_cycles + a_loads * (trip + drain), b_cycles + b_loads * (trip + drain)
    working = found.array_cycles + (a_slots == 1) * (a_turns - a.cycles) + (b_slots == 1) * (b_turns - b.cycles)
    waiting = np.maximum(
        np.maximum((a_turns + found.array_cycles) / a_slots, (b_turns + found.array_cycles) / b_slots),
        np.maximum(
            (found.array_cycles + storing + stores * drain) / 2,
            np.maximum(loads, executes) * ((max(trip, hardware.in_flight) + fetch) / QUEUE_DEPTH),
        ),
    )
    opening, step = a.cycles + b.cycles, found.array_cycles / executes
    # The first round of the outer loop brings in the whole of the inner loop's operand.
    rounds = problems * np.stack([output_tiles, pixel_tiles])
    first_round = np.stack([a.tiles * a.cycles + b.cycles * depth_tiles, b.tiles * b.cycles + a.cycles * depth_tiles])
    cycles = np.maximum(
        np.maximum(opening + np.maximum(working, waiting), loading + step),
        np.maximum(first_round + found.array_cycles * (1 - 1 / rounds) + step, opening + storing - c.cycles),
    ) + (c.cycles + drain + 3 * trip)
    beats = a_passes * (a.tiles * a.beats) + b_passes * (b.tiles * b.beats) + problems * c.tiles * c.beats
    activity = Activity(
        contraction.macs,
        found.array_cycles,
        found.scratchpad_reads + a_passes * (a.tiles * a.size) + b_passes * (b.tiles * b.size),
        found.accumulator_words,
        beats * hardware.bus_bytes + instructions * INSTRUCTION_BYTES,
    )
    shares = {"array": found.array_cycles, "loads": loading, "stores": storing, "latency": waiting}
    return Estimates(np.where(instructions < MAX_INSTRUCTIONS, cycles, np.inf), activity, shares)
