"""Chooses a mapping: the closed form ranks every tiling, and a replay of the best few programs decides."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cotensor_world.accelerator.architecture import TABLE_ENTRIES, Architecture
from cotensor_world.accelerator.contraction import Contraction
from cotensor_world.accelerator.estimate import Estimates, Tiles, Tilings, estimates, tilings
from cotensor_world.accelerator.instructions import MAX_COUNT, Instruction
from cotensor_world.accelerator.mapping import FOLDS, ORDERS, Mapping, Number, reaches
from cotensor_world.accelerator.memory_map import MemoryMap
from cotensor_world.accelerator.physical import energy
from cotensor_world.accelerator.programs import write_program
from cotensor_world.accelerator.recognition import contraction_of
from cotensor_world.accelerator.refusals import CannotRunError
from cotensor_world.accelerator.replay import forecast
from cotensor_world.device import Technology
from cotensor_world.region import Region, Signature
from cotensor_world.sizes import Shape
from cotensor_world.space import Config

GOALS = {"latency": (1.0, 0.05), "energy": (0.1, 1.0), "plain": (0.0, 0.0)}
"""The powers of cycles and of energy in what each minimises. `plain` takes the largest double-buffered tile."""
_MULTIPLES = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)
_REPLAYS, _REPLAYED_INSTRUCTIONS = 12, 30_000


class Rating(NamedTuple):
    cycles: float
    joules: float
    bottleneck: str


def _sizes(extent: int, wanted: Iterable[int], most: int = MAX_COUNT) -> list[int]:
    return sorted({min(size, extent, most) for size in wanted})


def _tiles(contraction: Contraction, fold: str, hardware: Architecture, tiny: bool) -> Tiles:
    """Whole blocks of the array, and even shares of the pixels. `tiny` tiles are for when none of those fits."""
    height, width, rows = contraction.y.extent, contraction.x.extent, hardware.rows
    down, along = reaches(contraction, fold)
    tables = TABLE_ENTRIES // 2 if contraction.has_tables else MAX_COUNT
    widest, most_outputs = (tables, MAX_COUNT) if contraction.tables_follow_x else (MAX_COUNT, tables)
    if tiny:
        ys = xs = outputs = depths = [1, 2, 4, 8, 16]
    else:
        ys = [1, 2, 3, 4, 6, 8, 16, 32, *(-(-height // parts) for parts in (1, 2, 3, 4, 7))]
        xs = [-(-width // parts) for parts in (1, 2, 4)] + ([16, 64, 256] if height == 1 or width > 128 else [])
        xs += [rows * m for m in _MULTIPLES] + [-(-width // 3)] if height == 1 else []
        outputs = [hardware.cols * m for m in _MULTIPLES]
        depths = [rows * m for m in _MULTIPLES if m not in (3, 6, 12)] + [1, 2, 4] * (fold != FOLDS[0])
    grid = np.meshgrid(
        _sizes(height, ys),
        _sizes(width, xs, widest),
        _sizes(contraction.n.extent, outputs, most_outputs),
        _sizes(contraction.k.extent, depths, MAX_COUNT // (down.copies * along.copies)),
    )
    return Tiles(*(axis.ravel() for axis in grid))


@lru_cache(maxsize=512)
def _families(
    contraction: Contraction, array: Architecture, technology: Technology, tiny: bool
) -> tuple[tuple[bool, Tilings], ...]:
    """Each way to orient and fold the contraction, with whether it swaps the operands."""
    ways = [(False, contraction, FOLDS[0])]
    if swapped := contraction.swapped():
        ways.append((True, swapped, FOLDS[0]))
    few_channels = contraction.k.extent < 2 * array.rows and contraction.k.extent % array.rows
    # A dilated window is mostly gaps, which folding does not load.
    if few_channels or tiny or max(contraction.y.dilation, contraction.x.dilation) > 2:
        ways += [
            (False, contraction, fold)
            for fold, s in zip(FOLDS[1:], (contraction.y, contraction.x), strict=True)
            if s.taps > 1
        ]
    return tuple(
        (swap, tilings(problem, fold, _tiles(problem, fold, array, tiny), array, technology))
        for swap, problem, fold in ways
    )


@dataclass(frozen=True)
class _Ranking:
    swap: bool
    found: Tilings
    a_slots: Number
    b_slots: Number
    estimated: Estimates
    joules: Number
    fits: Number

    def scores(self, goal: str) -> Number:
        """Lower is better, and infinite where a mapping is not possible."""
        cycles = self.estimated.cycles
        if goal == "plain":
            tiles, doubled = self.found.tiles, (self.a_slots > 1) & (self.b_slots > 1)
            volume = np.log(tiles.y * tiles.x * tiles.outputs * tiles.depth)
            squareness = np.abs(np.log(tiles.y * tiles.x / tiles.outputs))
            special = self.swap or self.found.fold != FOLDS[0]
            scores = np.where(cycles < np.inf, squareness / 2 - volume - 100 * doubled + 1000 * special, np.inf)
        else:
            scores = GOALS[goal][0] * np.log(cycles) + GOALS[goal][1] * np.log(self.joules)
        return np.where(self.fits, scores, np.inf)

    def mapping(self, order: int, at: int) -> Mapping:
        sizes = (*(side[at] for side in self.found.tiles), self.a_slots[at], self.b_slots[at])
        return Mapping(self.swap, self.found.fold, ORDERS[order], *map(int, sizes))

    def rating(self, order: int, at: int) -> Rating:
        shares = {
            name: share[order, at] if share.ndim == 2 else share[at] for name, share in self.estimated.shares.items()
        }
        cycles, joules = self.estimated.cycles[order, at], self.joules[order, at]
        return Rating(float(cycles), float(joules), max(shares, key=shares.__getitem__))


def _rankings(contraction: Contraction, hardware: Architecture, technology: Technology) -> list[_Ranking]:
    array = replace(hardware, scratchpad_kib=0, accumulator_kib=0)
    for tiny in (False, True):
        rankings = []
        for swap, found in _families(contraction, array, technology, tiny):
            a_slots, b_slots = hardware.a_bytes // found.a.size, hardware.b_bytes // found.b.size
            fits = found.countable & (a_slots > 0) & (b_slots > 0) & (found.c.size <= hardware.half_words)
            if fits.any():
                estimated = estimates(found, np.maximum(a_slots, 1), np.maximum(b_slots, 1), hardware, technology)
                if (fits & (estimated.cycles < np.inf)).any():
                    joules = energy(estimated.activity, hardware, technology)
                    rankings.append(_Ranking(swap, found, a_slots, b_slots, estimated, joules, fits))
        if rankings:
            return rankings
    raise CannotRunError("no tile fits the buffers, or only ones so small that the program passes 2^20 instructions")


def _best(rankings: list[_Ranking], goal: str, count: int) -> Iterator[tuple[_Ranking, int, int]]:
    found = []
    for number, ranking in enumerate(rankings):
        scores = ranking.scores(goal)
        flat = scores.ravel()
        leaders = np.argsort(flat, kind="stable")[:count] if count > 1 else [flat.argmin()]
        found += [(flat[at], number, *divmod(int(at), scores.shape[1])) for at in leaders if flat[at] < np.inf]
    return ((rankings[number], order, at) for _, number, order, at in sorted(found)[:count])


def ratings(
    contraction: Contraction, hardware: Architecture, technology: Technology, goals: Iterable[str]
) -> dict[str, Rating]:
    """What the closed form expects of the best mapping for each goal. Raises `CannotRunError`."""
    rankings = _rankings(contraction, hardware, technology)
    return {goal: ranking.rating(order, at) for goal in goals for ranking, order, at in _best(rankings, goal, 1)}


def usual_scalars(signature: Signature) -> dict[str, float]:
    """Values to write a program with when there is no call. They change no cycle."""
    return {t.name: next(v for v in (t.max, t.min, 1) if v is not None) for t in signature.inputs if not t.shape}


def program_for(region: Region, shape: Shape, mapping: Mapping, hardware: Architecture) -> list[Instruction]:
    signature = region.signature
    memory = MemoryMap.of(signature, shape)
    return write_program(contraction_of(region, shape), mapping, hardware, memory, usual_scalars(signature))


def choose(region: Region, shape: Shape, hardware: Architecture, technology: Technology, goal: str) -> Mapping:
    """Raises `CannotRunError`."""
    rankings = _rankings(contraction_of(region, shape), hardware, technology)
    leaders = [ranking.mapping(order, at) for ranking, order, at in _best(rankings, goal, _REPLAYS)]
    if goal == "plain":
        return leaders[0]
    scores, allowance = {}, _REPLAYED_INSTRUCTIONS
    for mapping in leaders:
        program = program_for(region, shape, mapping, hardware)
        expected = forecast(program, hardware, technology)
        joules = energy(expected.activity, hardware, technology)
        scores[mapping] = expected.cycles ** GOALS[goal][0] * joules ** GOALS[goal][1]
        if (allowance := allowance - len(program)) < 0:
            break
    return min(scores, key=scores.__getitem__)


def mapping_of(config: Config, region: Region, shape: Shape, technology: Technology) -> Mapping:
    """A variant's. A fallback names only a goal, and is mapped when its shape is known."""
    if "order" in config:
        return Mapping.of(config)
    return choose(region, shape, Architecture.of(config, technology), technology, str(config["mapping"]))
