"""Prints a product as CUDA C++."""

from cotensor_tools.printing.matrix.cuda_tiles import TilePrinter, Wgmma, literal
from cotensor_tools.printing.source import Lines, held, stored
from cotensor_world.lowering.matrix.cuda_product import JOINING_WARPS, CudaProduct, Side
from cotensor_world.lowering.matrix.cuda_tiles import GROUP, LINE, STRIP
from cotensor_world.lowering.matrix.planes import Runs
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.scalars import DEPTH, Scalar
from cotensor_world.program import ALIGNMENT
from cotensor_world.region import ordered


class ProductPrinter(TilePrinter):
    HEADERS = ("matrix/intrinsics.cuh", "matrix/tiles.cuh", "matrix/product.cuh")

    def __init__(self, plan: Plan, kernel: CudaProduct, out: Lines) -> None:
        super().__init__(plan, kernel, out)
        self.kernel = kernel

    @property
    def instructions(self) -> list[str]:
        kernel, stage = self.kernel, self.kernel.stage
        form = Wgmma(stage.factor, kernel.widest, kernel.left.turned, kernel.right.turned)
        return [str(form)] * kernel.hopper

    def print(self) -> None:
        out, kernel, stage = self.out, self.kernel, self.kernel.stage
        self.constants(
            "unsigned" if self.index_type(kernel.tiles) == "int" else "unsigned long long",
            cols=kernel.cols,
            deep=kernel.deep,
            stage_bytes=kernel.stage_bytes,
            lefts=len(stage.lefts),
            rights=len(stage.rights),
            turned_left=kernel.left.turned,
            turned_right=kernel.right.turned,
            strips=kernel.strips,
            strip_cols=kernel.strip_cols,
            cluster_rows=kernel.cluster_rows,
            cluster_cols=kernel.cluster_cols,
            split=kernel.split,
            chain=kernel.chain,
        )
        multiplying, *joining = self.plan.launches(kernel)
        with self.entry(multiplying, resident=kernel.resident):
            self.prefetch_maps()
            self._load()
            self.early()
            if joining:
                with self.finishing():
                    out.add(f"{self._parts}.leave(batch, part, top, left, first, second);")
            else:
                self.finish(kernel.strip_cols)
            out.add(
                f"ct::{kernel.family}_product<{self.schedule}>({{batches, rows, cols, depth}}, load, early, finish);"
            )
        for launch in joining:
            with self.entry(launch):
                self.finish(STRIP, boxes=False)
                out.add(f"{self._parts}.join<{JOINING_WARPS}>(finish);")

    @property
    def _parts(self) -> str:
        memory = f"({self.schedule}::Sum *)(scratch + {self.index(self.plan.scratch[self.stage])})"
        return f"ct::Parts<{self.schedule}>{{{memory}, batches, rows, cols}}"

    def _load(self) -> None:
        kernel = self.kernel
        operands = [
            (side, first, o)
            for side, first in ((kernel.left, "tile.top"), (kernel.right, "tile.left"))
            for o in side.operands
        ]
        with self.function(
            "load", "const ct::Tile &tile, int step, unsigned to" + ", unsigned barrier" * kernel.hopper
        ):
            self.out.add(f"const int batch = tile.batch, begin = step * {kernel.deep};")
            at = 0
            for number, ((side, first, operand), plane) in enumerate(zip(operands, kernel.planes, strict=True)):
                if side.runs:
                    self._copy_runs(side, side.runs[side.operands.index(operand)], f"to + {at}", first)
                elif plane is None:
                    self._gather(side, operand, f"to + {at}", first)
                elif side.turned:
                    for line in range(0, side.lines, GROUP):
                        self.copy(
                            number, plane, f"to + {at + line * LINE}", GROUP, f"{first} + {line}", "begin", side.sharers
                        )
                else:
                    self.copy(number, plane, f"to + {at}", side.lines, "begin", first, side.sharers)
                at += side.lines * LINE

    def _name_place(self, side: Side, first: str) -> dict[str, int]:
        """Returns the steps by which the two loop variables may pass their extents."""
        kernel, size = self.kernel, self.kernel.stage.factor.dtype.bytes
        self.out.add(f"const int {self.first_lane[side.loop]} = {first} + line, term = begin + byte / {size};")
        return {side.loop: side.lines, DEPTH: kernel.deep * kernel.split}

    def _copy_runs(self, side: Side, runs: Runs, to: str, first: str) -> None:
        call, lanes = f"ct::copy_runs<{side.lines}, {self.kernel.threads}>", ALIGNMENT // runs.access.buffer.dtype.bytes
        conditions = [runs.condition] if runs.condition else []
        with self.out.block(f"{call}({to}, [&](int line, int byte, bool &kept) CT_INLINE", ");"):
            self.each_lane = self.within(self._name_place(side, first), DEPTH, "0", lanes)
            self.define(ordered(conditions, lambda value: value.args), lambda _, access: self.address(access))
            self.out.add(f"kept = {' && '.join(['term < depth', *map(self.use, conditions)])};")
            self.out.add(f"return {self.address(runs.access, self.each_lane)};")

    def _gather(self, side: Side, operand: Scalar, to: str, first: str) -> None:
        out, kernel, dtype = self.out, self.kernel, self.kernel.stage.factor.dtype
        values, lanes = ordered([operand], lambda value: value.args), ALIGNMENT // dtype.bytes
        loads = [value for value in values if value.load]
        moving = (value.load for value in loads if value.load and {side.loop, DEPTH} <= value.loops)
        across = any(kernel.sized.is_across(access, side.loop, DEPTH) for access in moving)
        call = f"ct::gather_lines<{side.lines}, {kernel.threads}, {literal(across)}>"
        with out.block(f"{call}({to}, [&](int line, int byte) CT_INLINE", ");"):
            steps = self._name_place(side, first)
            self.declare_loads(loads, DEPTH, lanes)
            for value in loads:
                self.fetch(value, "", steps, DEPTH, lanes)
            out.add(f"{held(dtype)} values[{lanes}];")
            with self.unrolled("l", lanes):
                self.each_lane = self.within(steps, DEPTH)
                self.define(values, lambda value, _: self.fetched(value, "", DEPTH, lanes))
                whole = self.stage.extents[DEPTH].multiple(self.sized.dims) % steps[DEPTH] == 0
                out.add(f"values[l] = {self.use(operand) if whole else f'term + l < depth ? {self.use(operand)} : 0'};")
            out.add(f"return ct::pack<{stored(dtype)}, {lanes}>(values);")
