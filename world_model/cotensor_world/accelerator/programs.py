"""Writes the program that carries out a mapping: its transfers, its work, and the tokens that order them."""

from collections.abc import Hashable, Iterator
from collections.abc import Mapping as Table
from dataclasses import dataclass, field
from functools import cache
from itertools import product

from cotensor_world.accelerator.architecture import TABLE_ENTRIES, Architecture
from cotensor_world.accelerator.contraction import Contraction, Strides, Sweep
from cotensor_world.accelerator.instructions import Buffer, Execute, Instruction, Load, Store
from cotensor_world.accelerator.mapping import ORDERS, Mapping, Reach, a_layout, b_layout, c_layout, reaches
from cotensor_world.accelerator.memory_map import MemoryMap
from cotensor_world.accelerator.transfers import Span, Transfer, transfers


@dataclass
class _Slot:
    start: int
    holds: Hashable = None
    loaded: int = 0
    """The load unit's tokens once it is full."""
    used: int = 0
    """Its reader's tokens once it is free again."""


@dataclass
class _Ring:
    """A buffer cut into equal slots. A tile that is still there is used again; else the oldest makes way."""

    slots: int
    size: int
    _made: list[_Slot] = field(default_factory=list)
    _by_tile: dict[Hashable, _Slot] = field(default_factory=dict)
    _turn: int = 0

    def claim(self, tile: Hashable) -> tuple[_Slot, bool]:
        """Its slot, and whether it must be loaded."""
        if tile in self._by_tile:
            return self._by_tile[tile], False
        if len(self._made) < self.slots:
            self._made.append(_Slot(len(self._made) * self.size))
        slot = self._made[self._turn % self.slots]
        self._by_tile.pop(slot.holds, None)
        self._by_tile[tile], slot.holds = slot, tile
        self._turn += 1
        return slot, True


def _cuts(extent: int, tile: int) -> list[range]:
    return [range(start, min(start + tile, extent)) for start in range(0, extent, tile)]


def _window(sweep: Sweep, reach: Reach, pixels: range, tap: int) -> tuple[int, int, int]:
    """The first input position that a tile loads, and which of its positions are inside the image."""
    start, count = pixels.start * sweep.stride + tap * sweep.dilation - sweep.pad, reach.positions(sweep, len(pixels))
    first, stop = (min(max(-((start - edge) // reach.spacing), 0), count) for edge in (0, sweep.size))
    return start, first, stop


class _Writer:
    def __init__(
        self,
        contraction: Contraction,
        mapping: Mapping,
        hardware: Architecture,
        memory: MemoryMap,
        scalars: Table[str, float],
    ) -> None:
        self.problem = problem = mapping.applied(contraction)
        self.mapping, self.hardware, self.memory = mapping, hardware, memory
        self.requantisation = problem.epilogue.setting(scalars)
        self.down, self.along = reaches(problem, mapping.fold)
        self.program: list[Instruction] = []
        self.loads = self.executes = self.stores = 0
        self.a_transfers, self.b_transfers, self.c_transfer, self.work = (
            cache(self._a_transfers),
            cache(self._b_transfers),
            cache(self._c_transfer),
            cache(self._work),
        )
        tile = (mapping.tile_y, mapping.tile_x, mapping.tile_depth)
        self.a_ring = _Ring(mapping.a_buffers, a_layout(problem, mapping.fold, *tile, hardware.rows).size)
        self.b_ring = _Ring(
            mapping.b_buffers,
            b_layout(problem, mapping.fold, mapping.tile_outputs, mapping.tile_depth, hardware.cols).size,
        )
        channels = mapping.tile_x if problem.tables_follow_x else mapping.tile_outputs
        self.table_ring = _Ring(TABLE_ENTRIES // channels, channels)

    def _address(self, tensor: str | None) -> int:
        assert tensor
        return self.memory.tensors[tensor].start

    def _load(self, buffer: Buffer, memory: int, chip: int, transfer: Transfer, executes: int, stores: int) -> None:
        run = transfer.run
        self.loads += 1
        self.program.append(
            Load(
                executes,
                stores,
                buffer,
                (memory + transfer.memory + run.first) % (1 << 32),
                chip + transfer.chip,
                run.first,
                run.stop - run.first,
                run.extent - run.stop,
                transfer.encoded_loops(1),
                tuple((span.first, span.stop) for span in transfer.loops[:2]),
            )
        )

    def _a_transfers(
        self, height: int, width: int, depth: int, rows: tuple[int, int], columns: tuple[int, int], copy: int
    ) -> list[Transfer]:
        sides = a_layout(self.problem, self.mapping.fold, height, width, depth, self.hardware.rows).sides
        spans = {name: Span(*side, *{"y": rows, "x": columns}.get(name, (0, depth))) for name, side in sides.items()}
        spans["k"] = spans["k"]._replace(extent=depth, chip=sides["k"].chip * self.down.copies * self.along.copies)
        return [part._replace(chip=part.chip + copy * sides["k"].chip) for part in transfers(list(spans.values()))]

    def _b_transfers(self, outputs: int, depth: int) -> list[Transfer]:
        sides = b_layout(self.problem, self.mapping.fold, outputs, depth, self.hardware.cols).sides
        return list(transfers([Span.whole(*side) for side in sides.values()]))

    def _c_transfer(self, height: int, width: int, outputs: int) -> Transfer:
        channel = ("x" if self.problem.tables_follow_x else "n") if self.problem.has_tables else None
        sides = c_layout(self.problem, height, width, outputs, self.hardware.cols).sides
        (transfer,) = transfers([Span.whole(*side, channel=name == channel) for name, side in sides.items()])
        return transfer

    def _work(self, height: int, width: int, outputs: int, depth: int) -> tuple[tuple[int, ...], ...]:
        """An execute instruction's counts, and its strides in each buffer."""
        problem, fold, down, along = self.problem, self.mapping.fold, self.down, self.along
        rows, cols, y, x = self.hardware.rows, self.hardware.cols, problem.y, problem.x
        a = {name: side.chip for name, side in a_layout(problem, fold, height, width, depth, rows).sides.items()}
        b = {name: side.chip for name, side in b_layout(problem, fold, outputs, depth, cols).sides.items()}
        c = {name: side.chip for name, side in c_layout(problem, height, width, outputs, cols).sides.items()}
        copies = down.copies * along.copies
        a_x, a_y = a["x"] * (x.stride // along.spacing), a["y"] * (y.stride // down.spacing)
        a_strides = (a["k"] // rows, a_x, a_y, a["x"] * x.dilation, a["y"] * y.dilation)
        return (
            (width, height, along.taps, down.taps, depth * copies, outputs),
            tuple(stride % (1 << 22) for stride in a_strides),  # one that is never taken may be of any size
            (b["n"] // cols, b["k"] // copies, b["tap_x"], b["tap_y"]),
            (0, c["n"] // cols, c["x"]),
        )

    def _a_tile(self, origin: int, ys: range, xs: range, ks: range) -> _Slot:
        problem = self.problem
        slot, missing = self.a_ring.claim((origin, ys.start, xs.start, ks.start))
        if missing:
            for copy, (tap_y, tap_x) in enumerate(product(range(self.down.copies), range(self.along.copies))):
                top, *rows = _window(problem.y, self.down, ys, tap_y)
                left, *columns = _window(problem.x, self.along, xs, tap_x)
                start = origin + top * problem.y.strides.a + left * problem.x.strides.a + ks.start * problem.k.strides.a
                for part in self.a_transfers(len(ys), len(xs), len(ks), tuple(rows), tuple(columns), copy):
                    self._load(Buffer.A, self._address(problem.tensors.a) + start, slot.start, part, slot.used, 0)
            slot.loaded = self.loads
        return slot

    def _b_tile(self, origin: int, ns: range, ks: range) -> _Slot:
        problem = self.problem
        slot, missing = self.b_ring.claim((origin, ns.start, ks.start))
        if missing:
            start = origin + ns.start * problem.n.strides.b + ks.start * problem.k.strides.b
            for part in self.b_transfers(len(ns), len(ks)):
                self._load(Buffer.B, self._address(problem.tensors.b) + start, slot.start, part, slot.used, 0)
            slot.loaded = self.loads
        return slot

    def _tables(self, origin: Strides, xs: range, ns: range) -> _Slot:
        problem = self.problem
        channels, strides = (xs, problem.x.strides) if problem.tables_follow_x else (ns, problem.n.strides)
        slot, missing = self.table_ring.claim((origin.bias, origin.scale, channels.start))
        if missing:
            for buffer, tensor, start, stride in (
                (Buffer.BIAS, problem.tensors.bias, origin.bias, strides.bias),
                (Buffer.SCALE, problem.tensors.scale, origin.scale, strides.scale),
            ):
                if tensor:
                    (part,) = transfers([Span.whole(4, 1, 1), Span.whole(len(channels), 4 * stride, 4)])
                    address = self._address(tensor) + 4 * (start + channels.start * stride)
                    self._load(buffer, address, 4 * slot.start, part, 0, slot.used)
            slot.loaded = self.loads
        return slot

    def _store(self, origin: Strides, ys: range, xs: range, ns: range) -> None:
        problem, part = self.problem, self.c_transfer(len(ys), len(xs), len(ns))
        tables = self._tables(origin, xs, ns) if problem.has_tables else _Slot(0)
        start = origin.c + ys.start * problem.y.strides.c + xs.start * problem.x.strides.c
        self.program.append(
            Store(
                tables.loaded,
                self.executes,
                self.stores % 2,
                self.memory.output.start + (start + ns.start * problem.n.strides.c) * problem.output_bytes,
                0,
                part.run.extent,
                part.encoded_loops(problem.output_bytes),
                problem.output_bytes == 4,
                problem.tensors.bias is not None,
                problem.tensors.scale is not None,
                next((number for number, span in enumerate((part.run, *part.loops)) if span.channel), 0),
                tables.start,
                self.requantisation,
            )
        )
        tables.used = self.stores = self.stores + 1

    def _tiles(self) -> Iterator[tuple[range, range, range]]:
        problem, mapping = self.problem, self.mapping
        pixels = list(product(_cuts(problem.y.extent, mapping.tile_y), _cuts(problem.x.extent, mapping.tile_x)))
        outputs = _cuts(problem.n.extent, mapping.tile_outputs)
        if mapping.order == ORDERS[0]:
            return ((*tile, ns) for ns in outputs for tile in pixels)
        return ((*tile, ns) for tile in pixels for ns in outputs)

    def write(self) -> list[Instruction]:
        depths = _cuts(self.problem.k.extent, self.mapping.tile_depth)
        for origin in self.problem.origins():
            for ys, xs, ns in self._tiles():
                for ks in depths:
                    a, b = self._a_tile(origin.a, ys, xs, ks), self._b_tile(origin.b, ns, ks)
                    counts, in_a, in_b, in_c = self.work(len(ys), len(xs), len(ns), len(ks))
                    # This half of the accumulator was last read two stores ago.
                    head = (max(a.loaded, b.loaded), max(self.stores - 1, 0), ks.start > 0, self.stores % 2)
                    self.program.append(Execute._make((*head, *counts, a.start, *in_a, b.start, *in_b, *in_c)))
                    a.used = b.used = self.executes = self.executes + 1
                self._store(origin, ys, xs, ns)
        return self.program


def write_program(
    contraction: Contraction, mapping: Mapping, hardware: Architecture, memory: MemoryMap, scalars: Table[str, float]
) -> list[Instruction]:
    """In an order in which one unit could run them all."""
    return _Writer(contraction, mapping, hardware, memory, scalars).write()
