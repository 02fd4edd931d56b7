"""Prints attention as CUDA C++."""

from cotensor_tools.printing.matrix.cuda_tiles import TilePrinter, Wgmma
from cotensor_tools.printing.source import Lines
from cotensor_world.lowering.matrix.cuda_attention import PANEL, CudaAttention
from cotensor_world.lowering.matrix.cuda_tiles import LINE
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.scalars import DEPTH, ROW
from cotensor_world.region import ordered


class AttentionPrinter(TilePrinter):
    HEADERS = ("matrix/intrinsics.cuh", "matrix/tiles.cuh", "matrix/attention.cuh")

    def __init__(self, plan: Plan, kernel: CudaAttention, out: Lines) -> None:
        super().__init__(plan, kernel, out)
        self.kernel = kernel

    @property
    def instructions(self) -> list[str]:
        kernel, factor = self.kernel, self.kernel.stage.factor
        comparing = Wgmma(factor, kernel.keys, turned_left=False, turned_right=False)
        weighing = Wgmma(factor, kernel.strip_cols, turned_left=False, turned_right=True, left_in_registers=True)
        return [str(comparing), str(weighing)] * kernel.hopper

    def print(self) -> None:
        kernel = self.kernel
        self.constants(
            "unsigned" if self.index_type(kernel.tiles * kernel.band) == "int" else "unsigned long long",
            keys=kernel.keys,
            head=kernel.head,
            cols=kernel.strip_cols,
            **dict(zip(("query_bytes", "key_bytes", "value_bytes"), kernel.operand_bytes, strict=True)),
            changes=kernel.changes,
            has_lows=bool(kernel.stage.scores.lows),
        )
        (launch,) = self.plan.launches(kernel)
        with self.entry(launch, resident=kernel.resident):
            self.prefetch_maps()
            self._scale()
            self._span()
            self._loads()
            self._change()
            self.finish(kernel.strip_cols)
            self.out.add(
                f"ct::{kernel.family}_attention<{self.schedule}>"
                "(batches, rows, scale, span, queries, keys, values, change, finish);"
            )

    def _scale(self) -> None:
        scores = self.kernel.stage.scores
        self.out.add("float scale = 1.44269502f;")
        with self.out.block():
            self.define(ordered(scores.factors + scores.divisors, lambda value: value.args), lambda *_: "")
            self.out.add(*(f"scale *= {self.use(factor)};" for factor in scores.factors))
            self.out.add(*(f"scale /= {self.use(divisor)};" for divisor in scores.divisors))

    def _span(self) -> None:
        scores = self.kernel.stage.scores
        ends = [self.first_lane | {ROW: f"ct_minimum_i32({end}, rows - 1)"} for end in ("top", "bottom")]
        with self.function("span", "int batch, int top, int bottom"):
            self.out.add("ct::Span keys{0, depth, 0, depth};")
            for method, limits in (("at_least", scores.lows), ("below", scores.highs)):
                self.out.add(
                    *(f"keys.{method}({', '.join(self.index(size, end) for end in ends)});" for size in limits)
                )
            self.out.add("return keys;")

    def _loads(self) -> None:
        kernel = self.kernel
        for number, name in enumerate(("queries", "keys", "values")):
            plane, lines = kernel.planes[number], kernel.lines[number]
            assert plane
            with self.function(name, "int batch, int line, unsigned to" + ", unsigned barrier" * kernel.hopper):
                for panel in range(kernel.panels[number]):
                    self.copy(number, plane, f"to + {panel * lines * LINE}", lines, str(panel * PANEL), "line")

    def _change(self) -> None:
        kernel, stage = self.kernel, self.kernel.stage
        with self.function("change", "int batch, int top, int key, float *scores"):
            if not kernel.changes:
                return
            if loads := [value for value in stage.change if value.load]:
                self.out.add("if (top >= rows) return;")
                self.declare_loads(loads, DEPTH, 2, f"[{kernel.keys // 4}]")
                self.fetch_pairs(loads, "", kernel.keys, DEPTH, "key")
            with self.each_pair(kernel.keys, DEPTH, "key"), self.unrolled("l", 2):
                self.compute_lane(stage.change, "", kernel.keys, DEPTH, {stage.similarity: "scores[2 * i + l]"})
                self.out.add(f"scores[2 * i + l] = {self.use(stage.scores.value)};")
