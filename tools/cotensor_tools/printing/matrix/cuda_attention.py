"""Prints attention as CUDA C++."""

from cotensor_tools.printing.matrix.cuda_tiles import TilePrinter, Wgmma
from cotensor_tools.printing.source import Lines
from cotensor_world.lowering.matrix.cuda_attention import CudaAttention
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.statements import Role
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.scalars import ROW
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

    def takes(self, role: Role) -> str:
        own = {Role.SPAN: "int batch, int top, int bottom", Role.CHANGE: "int batch, int top, int key, float *scores"}
        return own.get(role, "int batch, int line, unsigned to" + ", unsigned barrier" * self.kernel.hopper)

    def call(self, template: nest.Template) -> None:
        self._scale()
        callbacks = "span, queries, keys, values, change, finish"
        self.out.add(f"ct::{template.name}<{self.schedule}>(batches, rows, scale, {callbacks});")

    def statement(self, statement: nest.Statement) -> None:
        match statement:
            case nest.Span():
                self._span(statement)
            case nest.Pack(score):
                self.out.add(f"scores[2 * i + l] = {self.use(score)};")
            case _:
                super().statement(statement)

    def _scale(self) -> None:
        scores = self.kernel.stage.scores
        self.out.add("float scale = 1.44269502f;")
        with self.out.block():
            self.define(ordered(scores.factors + scores.divisors, lambda value: value.args), lambda *_: "")
            self.out.add(*(f"scale *= {self.use(factor)};" for factor in scores.factors))
            self.out.add(*(f"scale /= {self.use(divisor)};" for divisor in scores.divisors))

    def _span(self, span: nest.Span) -> None:
        ends = [self.at(((ROW, end),)) for end in span.ends]
        self.out.add("ct::Span keys{0, depth, 0, depth};")
        for method, limits in (("at_least", span.lows), ("below", span.highs)):
            self.out.add(*(f"keys.{method}({', '.join(self.index(size, end) for end in ends)});" for size in limits))
        self.out.add("return keys;")
