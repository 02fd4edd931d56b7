"""Spells the parts of a nest that every kind of stage has on a processor."""

from cotensor_tools.printing.c_source import CPrinter
from cotensor_tools.printing.nests import NestPrinter
from cotensor_tools.printing.source import Lines, held
from cotensor_world.lowering.kernel import Kernel
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.scalars import Access


class CNestPrinter(NestPrinter, CPrinter):
    def __init__(self, plan: Plan, kernel: Kernel, out: Lines) -> None:
        super().__init__(plan, kernel, out)
        (self.nest,) = plan.nests[kernel]
        self._strides: dict[Access | None, int | None] = {}

    def stride(self, access: Access) -> int | None:
        return self._strides.get(access)

    def statement(self, statement: nest.Statement) -> None:
        out = self.out
        match statement:
            case nest.Lanes(along, count):
                self.each_lane = self.first_lane | {along: f"({self.first_lane[along]} + l)"}
                with self.simd(self.spell(count)):
                    self.statements(statement.body)
            case nest.Area():
                self.declare(statement, "float")
            case nest.Compute(values, reads):
                self._strides = {read.value.access: read.stride for read in reads}
                self.define(values, self.read)
            case nest.Write(store, stride):
                self._strides = {store.access: stride}
                out.add(f"{self.element(store.access)} = {self.written(store)};")
            case nest.Keep(value, cell):
                out.add(f"{self.cell(cell)} = {self.use(value)};")
            case nest.Recall(value, cell):
                out.add(f"const {held(value.dtype)} {self.name(value)} = {self.cell(cell)};")
            case _:
                super().statement(statement)
