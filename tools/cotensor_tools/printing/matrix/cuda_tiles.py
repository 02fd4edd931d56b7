"""What the printers of products and of attention share: reading operands, and the epilogue on a warp's strip."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from cotensor_tools.printing.cuda_source import CudaPrinter
from cotensor_tools.printing.source import Lines, buffer_name, held, stored
from cotensor_world.dtypes import Factor
from cotensor_world.lowering.matrix.cuda_tiles import LINE, STRIP, TiledKernel
from cotensor_world.lowering.matrix.planes import Plane
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.scalars import BATCH, COL, ROW, Access, Scalar, Store
from cotensor_world.program import ALIGNMENT
from cotensor_world.region import PRODUCTS


class Wgmma(NamedTuple):
    """One form of the instruction. Its operands are a list of registers, so each is spelled out."""

    factor: Factor
    cols: int
    turned_left: bool
    turned_right: bool
    left_in_registers: bool = False

    def __str__(self) -> str:
        count, whole, size = self.cols // 2, self.factor is Factor.I8, self.factor.dtype.bytes
        lefts = [f'"r"(a[{number}])' for number in range(4)] if self.left_in_registers else ['"l"(a)']
        numbers = [f"%{number}" for number in range(count + len(lefts) + 2)]
        left = ", ".join(numbers[count:-2])
        turns = [self.turned_left] * (not self.left_in_registers) + [self.turned_right]
        options = [] if whole else [1, 1, *(map(int, turns) if size == 2 else ())]
        operands = [f"{{{', '.join(numbers[:count])}}}", f"{{{left}}}" if self.left_in_registers else left, numbers[-2]]
        types = "s32.s8.s8" if whole else f"f32.{self.factor}.{self.factor}"
        sums = ", ".join(f'"+{"r" if whole else "f"}"(d[{number}])' for number in range(count))
        return (
            f"template <> CT_METHOD void ct::wgmma<ct::{self.factor}, {self.cols}, {literal(self.turned_left)}, "
            f"{literal(self.turned_right)}>({'int' if whole else 'float'} *d, "
            f"{'const unsigned *' if self.left_in_registers else 'unsigned long long '}a, "
            f"unsigned long long b, int adds) {{\n"
            f'    asm volatile("{{ .reg .pred p; setp.ne.b32 p, {numbers[-1]}, 0; "\n'
            f'        "wgmma.mma_async.sync.aligned.m64n{self.cols}k{32 // size}.{types} "\n'
            f'        "{", ".join([*operands, "p", *map(str, options)])}; }}"\n'
            f'        : {sums}\n        : {", ".join(lefts)}, "l"(b), "r"(adds));\n}}'
        )


def literal(value: int | bool) -> str:
    return str(value).lower()


class TilePrinter(CudaPrinter):
    def __init__(self, plan: Plan, kernel: TiledKernel, out: Lines) -> None:
        super().__init__(plan, kernel, out)
        self.tiled = kernel

    def constants(self, count: str, **values: int | bool) -> None:
        """The struct `S` that the headers' loops are specialised by."""
        kernel, stage = self.tiled, self.tiled.stage
        values |= {"rows": kernel.rows, "stages": kernel.stages, "band": kernel.band}
        if kernel.hopper:
            boxes = len(kernel.boxes) > len(kernel.loaded_boxes)
            values |= {"groups": kernel.groups, "slots": kernel.slots, "overlap": kernel.overlap, "boxes": boxes}
        with self.out.block(f"struct {self.schedule}", ";"):
            self.out.add(
                f"using Count = {count};",
                f"using Sum = {held(stage.sums[0].dtype)};",
                f"static constexpr ct::Factor factor = ct::{stage.factor};",
                *(
                    f"static constexpr {type(value).__name__} {name} = {literal(value)};"
                    for name, value in values.items()
                ),
            )

    @property
    def schedule(self) -> str:
        return f"{self.plan.name(self.tiled)}_schedule"

    @contextmanager
    def function(self, name: str, parameters: str) -> Iterator[None]:
        with self.out.block(f"const auto {name} = [&]({parameters}) CT_INLINE", ";"):
            yield

    def prefetch_maps(self) -> None:
        with self.out.when("threadIdx.x == 32" * bool(self.tiled.boxes)):
            self.out.add(*(f"ct::prefetch_map(map{number});" for number in range(len(self.tiled.boxes))))

    def _plane_number(self, plane: Plane) -> str:
        return f"(int)(({self.index(plane.start)}) / {self.tiled.plane_unit(plane)})"

    def copy(self, number: int, plane: Plane, to: str, lines: int, x: str, y: str, sharers: int = 1) -> None:
        """Lines of operand `number`, from element `x` of line `y`, to shared memory."""
        if self.tiled.hopper:
            share = f" + blockIdx.x % 2 * {lines // 2}" * (sharers > 1)
            place = f"{to}{share and f'{share} * {LINE}'}, map{number}, {x}, {y}{share}, {self._plane_number(plane)}"
            self.out.add(f"ct::load_box<{literal(sharers > 1)}>({place}, barrier);")
        else:
            start, extents = f"{buffer_name(plane.buffer)} + ({self.index(plane.start)})", self.extent_names
            shape = f"{self.index(plane.pitch)}, {extents[plane.along]}, {extents[plane.across]}"
            whole = (
                self.stage.extents[plane.along].multiple(self.sized.dims) * plane.buffer.dtype.bytes % ALIGNMENT == 0
            )
            self.out.add(
                f"ct::copy_lines<{lines}, {self.tiled.threads}, {literal(whole)}>({to}, {start}, {shape}, {x}, {y});"
            )

    def within(self, steps: Mapping[str, int], along: str, lane: str = "l", run: int = 1) -> dict[str, str]:
        """The loop variables. One that its step may carry past its extent is held back, so that loads stay inside."""
        names = self.first_lane | {along: f"({self.first_lane[along]} + {lane})"}
        for loop, step in steps.items():
            if self.stage.extents[loop].multiple(self.sized.dims) % step:
                names[loop] = (
                    f"ct_minimum_i32({names[loop]}, {self.extent_names[loop]} - {run if loop == along else 1})"
                )
        return names

    def _runs(self, value: Scalar, along: str, lanes: int) -> tuple[int, int]:
        """How many runs of what length fetch `lanes` of a load."""
        assert value.load
        run = self.tiled.sized.run(value.load, along, lanes) if along in value.loops else 1
        return lanes // run if along in value.loops else 1, run

    def declare_loads(self, values: Sequence[Scalar], along: str, lanes: int, shape: str = "") -> None:
        for value in values:
            count, run = self._runs(value, along, lanes)
            self.out.add(f"ct::Vector<{stored(value.dtype)}, {run}> {self.name(value)}_v{shape}[{count}];")

    def fetch(self, value: Scalar, slot: str, steps: Mapping[str, int], along: str, lanes: int) -> None:
        assert value.load
        count, run = self._runs(value, along, lanes)
        with self.unrolled("n", count):
            address = self.address(value.load, self.within(steps, along, f"n * {run}", run))
            self.out.add(f"{self.name(value)}_v{slot}[n] = ct::load<{run}>({address});")

    def fetched(self, value: Scalar, slot: str, along: str, lanes: int) -> str:
        run = self._runs(value, along, lanes)[1]
        return f"{self.name(value)}_v{slot}" + (f"[l / {run}][l % {run}]" if along in value.loops else "[0][0]")

    @contextmanager
    def each_pair(self, cols: int, along: str, first: str) -> Iterator[None]:
        with self.unrolled("i", cols // 4):
            self.out.add(
                f"const int row = top + ct::strip_row(i), {self.first_lane[along]} = {first} + ct::strip_col(i);"
            )
            yield

    @staticmethod
    def _pair(value: Scalar, along: str) -> str:
        """The first pair of a strip's piece that has the same value as pair `i`."""
        return {0: "0", 1: "i % 2", 2: "i / 2 * 2", 3: "i"}[(ROW in value.loops) + 2 * (along in value.loops)]

    def fetch_pairs(self, loads: Sequence[Scalar], half: str, cols: int, along: str, first: str) -> None:
        with self.each_pair(cols, along, first):
            for value in loads:
                with self.out.when(f"i == {self._pair(value, along)}"):
                    self.fetch(value, f"{half}[i]", {ROW: STRIP, along: cols}, along, 2)

    def compute_lane(
        self, values: Iterable[Scalar], half: str, cols: int, along: str, sums: Mapping[Scalar, str]
    ) -> None:
        self.each_lane = self.within({ROW: STRIP, along: cols}, along)

        def read(value: Scalar, _: Access) -> str:
            return self.fetched(value, f"{half}[{self._pair(value, along)}]", along, 2)

        self.out.add(*(f"const {held(total.dtype)} {self.name(total)} = {text};" for total, text in sums.items()))
        self.define((value for value in values if value.op not in PRODUCTS), read)

    def early(self) -> None:
        """Has the cache fetch what the epilogue will stream, while the product is still being worked out."""
        kernel = self.tiled
        with self.function("early", "int batch, int top, int left"):
            for value in kernel.stage.epilogue:
                if value.load and {ROW, COL} <= value.loops and kernel.sized.run(value.load, COL, 2) == 2:
                    span = LINE // value.dtype.bytes
                    first, stop = f"left + ct::lane_number() / 16 * {span}", f"left + {kernel.strip_cols}"
                    with self.out.block(f"for (int col = {first}; col < {stop}; col += {2 * span})"):
                        self.out.add("const int row = top + ct::lane_number() % 16;")
                        self.out.add(f"if (row < rows && col < cols) ct::prefetch({self.address(value.load)});")

    @contextmanager
    def finishing(self) -> Iterator[None]:
        kind = held(self.tiled.stage.sums[0].dtype)
        with self.function(
            "finish", f"int batch, int part, int top, int left, const {kind} *first, const {kind} *second, auto &slots"
        ):
            yield

    def finish(self, cols: int, boxes: bool = True) -> None:
        """A strip goes a piece at a time, with the loads for the next piece already on their way."""
        out, stage, piece = self.out, self.tiled.stage, self.tiled.piece(cols)
        loads = [value for value in stage.epilogue if value.load]
        results = {store: f"{buffer_name(store.access.buffer)}{number}" for number, store in enumerate(stage.stores)}
        at = f"[piece * {piece // 2} + 2 * i + l]"
        with self.finishing():
            out.add("if (top >= rows) return;")
            self.declare_loads(loads, COL, 2, f"[2][{piece // 4}]")
            with self.unrolled("next", cols // piece + 1):
                out.add(f"const int piece = next - 1, start = left + piece * {piece};")
                if loads:
                    with out.when(f"next < {cols // piece}", f"start + {piece} < cols"):
                        self.fetch_pairs(loads, "[next % 2]", piece, COL, f"start + {piece}")
                with out.when("next", "start < cols"):
                    out.add(*(f"{held(s.value.dtype)} {name}[{piece // 2}];" for s, name in results.items()))
                    with self.each_pair(piece, COL, "start"), self.unrolled("l", 2):
                        sums = {total: name + at for total, name in zip(stage.sums, ("first", "second"), strict=False)}
                        self.compute_lane(stage.epilogue, "[piece & 1]", piece, COL, sums)
                        out.add(*(f"{name}[2 * i + l] = {self.use(s.value)};" for s, name in results.items()))
                    for store, name in results.items():
                        self._leave(store, name, piece, boxes)

    def _leave(self, store: Store, values: str, piece: int, boxes: bool) -> None:
        kernel, access = self.tiled, store.access
        form = f"{stored(access.buffer.dtype)}, {piece}"
        if boxes and store in kernel.stored_boxes:
            number = len(kernel.loaded_boxes) + list(kernel.stored_boxes).index(store)
            plane = self._plane_number(kernel.stored_boxes[store].plane)
            self.out.add(f"slots.template as_box<{form}>({values}, map{number}, start, top, {plane});")
            return
        run = kernel.sized.run(access, COL, min(ALIGNMENT // access.buffer.dtype.bytes, piece // 2))
        across = run == 1 and kernel.sized.is_across(access, ROW, COL)
        place = self.address(access, {BATCH: "batch", ROW: "(top + row)", COL: "(start + col)"})
        self.out.add(
            f"slots.template as_runs<{form}, {run}, {literal(across)}>({values},",
            "    [&](int row, int col) CT_INLINE { return top + row < rows && start + col < cols; },",
            f"    [&](int row, int col) CT_INLINE {{ return {place}; }});",
        )
