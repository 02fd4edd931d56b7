"""Prints a product as CUDA C++."""

from cotensor_tools.printing.matrix.cuda_tiles import TilePrinter, Wgmma, literal
from cotensor_tools.printing.source import Lines, held, stored
from cotensor_world.lowering.matrix.cuda_product import JOINING_WARPS, CudaProduct
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.statements import Role
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.scalars import DEPTH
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

    def takes(self, role: Role) -> str:
        if role is Role.EARLY:
            return "int batch, int top, int left"
        return "const ct::Tile &tile, int step, unsigned to" + ", unsigned barrier" * self.kernel.hopper

    def call(self, template: nest.Template) -> None:
        if template.name == "join":
            self.out.add(f"{self._parts}.join<{JOINING_WARPS}>(finish);")
        else:
            self.out.add(f"ct::{template.name}<{self.schedule}>({{batches, rows, cols, depth}}, load, early, finish);")

    @property
    def _parts(self) -> str:
        memory = f"({self.schedule}::Sum *)(scratch + {self.index(self.plan.scratch[self.stage])})"
        return f"ct::Parts<{self.schedule}>{{{memory}, batches, rows, cols}}"

    def statement(self, statement: nest.Statement) -> None:
        out = self.out
        match statement:
            case nest.LeavePart():
                out.add(f"{self._parts}.leave(batch, part, top, left, first, second);")
            case nest.Fill():
                self._fill(statement)
            case nest.Run(runs, _, limits, kept):
                conditions = [runs.condition] if runs.condition else []
                self.each_lane = self.held_back(limits, DEPTH, "0")
                self.define(ordered(conditions, lambda value: value.args), lambda _, access: self.address(access))
                out.add(f"kept = {' && '.join([self.guard(kept) or 'true', *map(self.use, conditions)])};")
                out.add(f"return {self.address(runs.access, self.each_lane)};")
            case nest.Pack(operand, kept):
                out.add(
                    f"values[l] = {f'{self.guard(kept)} ? {self.use(operand)} : 0' if kept else self.use(operand)};"
                )
            case _:
                super().statement(statement)

    def _fill(self, fill: nest.Fill) -> None:
        out, dtype = self.out, self.kernel.stage.factor.dtype
        form, to, lanes = f"{fill.lines}, {self.kernel.threads}", self.spell(fill.to), ALIGNMENT // dtype.bytes
        if fill.across is None:
            with out.block(f"ct::copy_runs<{form}>({to}, [&](int line, int byte, bool &kept) CT_INLINE", ");"):
                self.statements(fill.body)
            return
        call = f"ct::gather_lines<{form}, {literal(fill.across)}>"
        with out.block(f"{call}({to}, [&](int line, int byte) CT_INLINE", ");"):
            out.add(f"{held(dtype)} values[{lanes}];")
            self.statements(fill.body)
            out.add(f"return ct::pack<{stored(dtype)}, {lanes}>(values);")
