"""Whether each output is written once, from just its own products, bias and scale.

A tile's sums are a matrix of addresses from scratchpad A times one from B. They are right if, under one order of the
terms, both are the region's. Tiles that differ only in where they start, in the program and in the region alike, make
one comparison.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, islice, product
from typing import NamedTuple

import numpy as np

from cotensor_verifiers.hardware.programs.decoding import (
    BUFFERS,
    EXECUTE,
    MEMORY,
    STORE,
    A,
    B,
    Program,
    ProgramError,
    StoreForm,
    named,
)
from cotensor_verifiers.hardware.programs.hazards import Flow, Reading, Tile
from cotensor_verifiers.hardware.programs.layer import PADDING, Indices, Layer, Operand
from cotensor_verifiers.hardware.programs.walks import Numbers, Walk, ends

_PIECE = 1 << 19
"""Addresses that are worked on at once."""
_SEARCHED = 1 << 22
"""Products that are looked through for one to name, once a tile is known to be wrong."""
_Step = tuple[Reading, int, Reading, int]
"""An execute's operands, each with its origin from that of its tile's first execute."""


class _Kind(NamedTuple):
    """A tile, apart from where it starts in memory."""

    store: StoreForm
    chip: int
    sums: Walk
    steps: tuple[_Step, ...]
    tables: tuple[Reading, ...]


def _kind(tile: Tile, program: Program, flow: Flow) -> _Kind:
    store, began = program.stores[tile.store], program.executes[tile.executes[0]]
    operands = [flow.operands[index] for index in tile.executes]
    (a_origin, _), (b_origin, _) = operands[0]
    steps = [(a.reading, a.origin - a_origin & MEMORY, b.reading, b.origin - b_origin & MEMORY) for a, b in operands]
    tables = tuple([table.reading for table in tile.tables])
    return _Kind(store.form, store.chip - began.c, began.form.c, tuple(steps), tables)


def _contents(reading: Reading) -> tuple[Numbers, int]:
    """The address that each place was loaded from, less the origin; and which place is the read's base."""
    spans = [(chip + low, chip + high) for form, chip, _ in reading.loads for low, high in [ends(form.chip)]]
    low, high = min(low for low, _ in spans), max(high for _, high in spans)
    contents = np.full(high - low + 1, PADDING)
    for form, chip, memory in reading.loads:
        addresses = np.full(form.chip.extents, PADDING)
        if form.memory.size:
            part = tuple(slice(at, at + extent) for at, extent in zip(form.first, form.memory.extents, strict=True))
            addresses[part] = (memory + form.skipped + form.memory.offsets() & MEMORY).reshape(form.memory.extents)
        contents[chip - low + form.chip.offsets()] = addresses.ravel()
    return contents, -low


def _moved(addresses: Numbers, origins: Numbers) -> Numbers:
    return np.where(addresses == PADDING, PADDING, addresses + origins & MEMORY)


class _Side:
    """The addresses that one scratchpad gives a tile: a row for each pixel or output, and a column for each term."""

    def __init__(self, side: int, kind: _Kind, contents: Callable[[Reading], tuple[Numbers, int]]) -> None:
        alike: dict[tuple[Reading, Reading], list[int]] = defaultdict(list)
        for number, (a, _, b, _) in enumerate(kind.steps):
            alike[a, b].append(number)
        origins = np.array([step[1] if side == A else step[3] for step in kind.steps])
        self._parts, steps = [], []
        for readings, numbers in alike.items():
            held, base = contents(readings[side])
            rows, terms = (walk.offsets() for walk in readings[side].walk.split(2 if side == A else 1))
            self._parts.append((held, base + rows, terms, origins[numbers, None]))
            steps.append(np.repeat(numbers, len(terms)))
        self.steps = np.concatenate(steps)
        """Which of the tile's executes each term belongs to."""

    def addresses(self, origin: int, rows: slice) -> Numbers:
        parts = [
            _moved(held[starts[rows, None, None] + terms], origin + origins)
            for held, starts, terms, origins in self._parts
        ]
        return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)


class _Tiles:
    """Checks those of one kind."""

    def __init__(self, kind: _Kind, first: Tile, coverage: "_Coverage") -> None:
        self._kind, self._layer, self._flow = kind, coverage.layer, coverage.flow
        self._check_form(first)
        read, written = kind.chip + kind.store.chip.offsets(), kind.sums.offsets()
        by_read, by_written = np.argsort(read), np.argsort(written)
        if not np.array_equal(read[by_read], written[by_written]):
            raise ProgramError(f"{named(STORE, first.store)} reads a sum twice, and leaves out another")
        order = np.empty_like(read)
        order[by_written] = by_read
        self._order = order.reshape(kind.sums.extents)
        self.offsets = kind.store.memory.offsets()[self._order]
        """Where the sum of each pixel and output goes."""
        self._contents = coverage.contents
        self._sides = [_Side(side, kind, coverage.contents) for side in (A, B)]
        self._right: set[tuple[bool, bytes]] = set()

    def _check_form(self, tile: Tile) -> None:
        kind, layer, name = self._kind, self._layer, named(STORE, tile.store)
        if (size := kind.store.element_bytes) != layer.element_bytes:
            raise ProgramError(f"{name} writes {8 * size} bits of each output, not {8 * layer.element_bytes}")
        for buffer in sorted({*kind.store.tables} ^ {*layer.tables}):
            raise ProgramError(
                f"{name} {'leaves out' if buffer in layer.tables else 'should not use'} {BUFFERS[buffer]}"
            )
        if objection := layer.tail.objection(kind.store.setting):
            raise ProgramError(f"{name} {objection}")
        if kind.store.chip.size != kind.sums.size:
            raise ProgramError(f"{name} stores {kind.store.chip.size} sums, and {_makers(tile)} made {kind.sums.size}")
        terms = sum(b.walk.size // b.walk.extents[0] for _, _, b, _ in kind.steps)
        if terms != (needed := len(layer.operands[0].terms)):
            raise ProgramError(f"{name} stores sums of {terms} products from {_makers(tile)}, and each needs {needed}")

    def check(self, tiles: Sequence[Tile], outputs: Numbers) -> None:
        """`outputs` has an element for each tile, pixel and output."""
        indices = self._layer.indices(outputs)
        self._check_tables(tiles, outputs, indices)
        origins = np.array([[source.origin for source in self._flow.operands[tile.executes[0]]] for tile in tiles])
        wrong = list(range(len(tiles)))
        for swapped in (False, True):
            if wrong:
                wrong = list(self._differing(wrong, swapped, origins, indices))
        if wrong:
            raise ProgramError(self._explained(tiles[wrong[0]], origins[wrong[0]], outputs[wrong[0]]))

    def _check_tables(self, tiles: Sequence[Tile], outputs: Numbers, indices: Indices) -> None:
        layer = self._layer
        for number, (reading, (buffer, table)) in enumerate(zip(self._kind.tables, layer.tables.items(), strict=True)):
            held, base = self._contents(reading)
            origins = np.array([tile.tables[number].origin for tile in tiles])
            found = _moved(held[base + reading.walk.offsets()[self._order]], origins[:, None, None])
            needed = table.origins(indices)
            for at in map(tuple, np.argwhere(found != needed)[:1]):
                raise ProgramError(
                    f"{named(STORE, tiles[at[0]].store)} takes {layer.spelt(int(found[at]))} from {BUFFERS[buffer]} "
                    f"for {layer.output(outputs[at])}, which needs {layer.spelt(int(needed[at]))}"
                )

    def _differing(self, numbers: list[int], swapped: bool, origins: Numbers, indices: Indices) -> Iterator[int]:
        """The tiles that do not have the region's left operand in A and its right in B, or the reverse."""
        operands = self._layer.operands[:: -1 if swapped else 1]
        regular, marks = np.ones(len(origins), bool), []
        for side, operand in enumerate(operands):
            for mark in (operand.origins(indices) - origins[:, side, None, None] & MEMORY, *operand.edges(indices)):
                # What comes from A must be the same for all of a pixel's outputs, and what comes from B for all pixels.
                shared = mark[:, :, :1] if side == A else mark[:, :1, :]
                regular &= (mark == shared).all(axis=(1, 2))
                marks.append(shared.reshape(len(shared), -1))
        keys, wrong = np.concatenate(marks, axis=1), set[tuple[bool, bytes]]()
        for number in numbers:
            key = swapped, keys[number].tobytes()
            if regular[number] and key not in self._right and key not in wrong:
                along = [index[number, :, 0] for index in indices], [index[number, 0, :] for index in indices]
                (self._right if self._equal(operands, origins[number], along) else wrong).add(key)
            if not regular[number] or key in wrong:
                yield number

    def _equal(self, operands: Sequence[Operand], origins: Numbers, along: Sequence[Indices]) -> bool:
        terms = len(operands[0].terms)
        height = max(_PIECE // terms, 1)

        def pieces() -> Iterator[tuple[Numbers, Numbers]]:
            for side, operand, origin, indices in zip(self._sides, operands, origins, along, strict=True):
                for rows in (slice(start, start + height) for start in range(0, len(indices[0]), height)):
                    yield side.addresses(origin, rows), operand.addresses([index[rows] for index in indices])

        # A hash of each column only pairs the terms off. The comparison that follows is exact.
        hashes, generator = np.zeros((2, terms), np.int64), np.random.default_rng(0)
        for pair in pieces():
            weights = generator.integers(1 << 63, size=len(pair[0]))
            hashes += [np.einsum("r,rt->t", weights, addresses) for addresses in pair]
        order = np.empty(terms, np.int64)
        order[np.argsort(hashes[0])] = np.argsort(hashes[1])
        return all(np.array_equal(found, needed.take(order, axis=1)) for found, needed in pieces())

    def _explained(self, tile: Tile, origins: Numbers, outputs: Numbers) -> str:
        layer, (pixels, width), steps = self._layer, outputs.shape, self._sides[A].steps
        places = chain(product([0, pixels - 1], range(width)), product(range(pixels), [0]), np.ndindex(pixels, width))
        for place in islice(places, _SEARCHED // (len(steps) + 200) + 1):
            rows = zip(self._sides, origins, place, strict=True)
            found = _pairs([side.addresses(origin, slice(at, at + 1)) for side, origin, at in rows])
            needed = _pairs([operand.addresses(layer.indices(outputs[place][None])) for operand in layer.operands])
            if strays := Counter(found) - Counter(needed):
                stray, missing = next(iter(strays)), next(iter(Counter(needed) - Counter(found)))
                execute = tile.executes[steps[len(found) - 1 - found[::-1].index(stray)]]
                return (
                    f"{named(EXECUTE, execute)} adds {' × '.join(map(layer.spelt, stray))} "
                    f"{'again ' * (stray in needed)}to what {named(STORE, tile.store)} writes to "
                    f"{layer.output(outputs[place])}, which lacks {' × '.join(map(layer.spelt, missing))}"
                )
        return (
            f"{named(STORE, tile.store)} writes a tile at {layer.output(outputs[0, 0])} "
            f"for which {_makers(tile)} did not multiply the region's operands"
        )


def _pairs(rows: Sequence[Numbers]) -> list[tuple[int, ...]]:
    return list(map(tuple, np.sort(np.concatenate(rows), axis=0).T.tolist()))


def _makers(tile: Tile) -> str:
    first, last = tile.executes[0], tile.executes[-1]
    return named(EXECUTE, first) if first == last else f"executes {first + 1} to {last + 1}"


class _Coverage:
    def __init__(self, program: Program, flow: Flow, layer: Layer) -> None:
        self.program, self.flow, self.layer = program, flow, layer
        self.contents = cache(_contents)
        self._writers = np.full(layer.sums.size, -1, np.int32)

    def check(self) -> None:
        kinds: dict[_Kind, list[Tile]] = defaultdict(list)
        for tile in self.flow.tiles:
            kinds[_kind(tile, self.program, self.flow)].append(tile)
        for kind, tiles in kinds.items():
            alike, count = _Tiles(kind, tiles[0], self), max(_PIECE // kind.sums.size, 1)
            for some in (tiles[start : start + count] for start in range(0, len(tiles), count)):
                alike.check(some, self._written(some, alike.offsets))
        if self._writers[missed := int(self._writers.argmin())] < 0:
            raise ProgramError(f"no store writes {self.layer.output(missed)}")

    def _written(self, tiles: Sequence[Tile], offsets: Numbers) -> Numbers:
        layer, stores = self.layer, np.array([tile.store for tile in tiles])
        starts = np.array([self.program.stores[tile.store].memory for tile in tiles]) - layer.room.output.start
        outputs: Numbers = (starts[:, None, None] + offsets) // layer.element_bytes
        earlier, own = self._writers[outputs], np.arange(outputs.size).reshape(outputs.shape)
        self._writers[outputs] = own
        last = self._writers[outputs]
        for at in map(tuple, np.argwhere((earlier >= 0) | (last != own))[:1]):
            other = earlier[at] if earlier[at] >= 0 else stores[last[at] // offsets.size]
            first, second = (named(STORE, store) for store in sorted((stores[at[0]], other)))
            raise ProgramError(f"{layer.output(outputs[at])} is written twice: by {first} and by {second}")
        self._writers[outputs] = stores[:, None, None]
        return outputs


def check_coverage(program: Program, flow: Flow, layer: Layer) -> None:
    _Coverage(program, flow, layer).check()
