"""Spells the parts of a nest that every kind of stage has on a GPU."""

from cotensor_tools.printing.cuda_source import CudaPrinter
from cotensor_tools.printing.nests import NestPrinter
from cotensor_world.lowering.nests import statements as nest


class CudaNestPrinter(NestPrinter, CudaPrinter):
    def statement(self, statement: nest.Statement) -> None:
        match statement:
            case nest.Lanes(along, int(count)):
                self.each_lane = self.first_lane | {along: f"({self.first_lane[along]} + l)"}
                with self.unrolled("l", count):
                    self.statements(statement.body)
            case nest.Prefetch(access, at):
                self.out.add(f"ct::prefetch({self.address(access, self.at(at))});")
            case _:
                super().statement(statement)
