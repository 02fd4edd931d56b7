"""Prints a product as C, with the vector types that GCC and Clang share."""

from cotensor_tools.printing.c_nests import CNestPrinter
from cotensor_tools.printing.source import Lines, held
from cotensor_world.lowering.matrix.cpu import CpuProduct
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.plan import Plan


class ProductFunction(CNestPrinter):
    HEADERS = ("matrix/product.h",)

    def __init__(self, plan: Plan, kernel: CpuProduct, out: Lines) -> None:
        super().__init__(plan, kernel, out)
        self.kernel, self.sum_type = kernel, held(kernel.stage.sums[0].dtype)

    def print(self) -> None:
        self._patch()
        with self.parallel_entry():
            self.statements(self.nest.body)

    def statement(self, statement: nest.Statement) -> None:
        out = self.out
        match statement:
            case nest.Area(name, nest.Memory.SCRATCH):
                self.declare(statement, self.sum_type if name == "sums" else "float")
            case nest.Reuse():
                with out.block("if (task == first || top == 0)"):
                    self.statements(statement.body)
            case nest.Zero(cell):
                out.add(f"__builtin_memset(&{self.cell(cell)}, 0, {self.operand(cell.count)} * sizeof(float));")
            case nest.Turn(cell, pitch, count, terms):
                out.add(f"ct_turn(&{self.cell(cell)}, {pitch}, square, {self.spell(count)}, {self.spell(terms)});")
            case nest.Patch(_, sums, lefts, rights, terms, adds):
                places = ", ".join(f"&{self.cell(cell)}" for cell in (sums, lefts, rights))
                out.add(f"{self.entry_name}_patch({places}, {self.spell(terms)}, {self.operand(adds)} != 0);")
            case _:
                super().statement(statement)

    def _patch(self) -> None:
        """Every sum is a variable of its own, so that the compiler keeps it in a register."""
        out, kernel, kind = self.out, self.kernel, self.sum_type
        rows, vectors, size = range(kernel.patch_rows), range(kernel.vectors), f"vector_size({4 * kernel.lanes})"
        operands = "const float *restrict lefts, const float *restrict rights"
        head = f"static __attribute__((noinline)) void {self.entry_name}_patch"
        with out.block(f"{head}({kind} *restrict sums, {operands}, int terms, int adds)"):
            out.add(f"typedef float Vector __attribute__(({size}, may_alias));")
            out.add(f"typedef {kind} Sums __attribute__(({size}, may_alias));")
            out.add(*(f"Vector {', '.join(f's{i}_{j} = {{0}}' for j in vectors)};" for i in rows))
            out.add("#pragma GCC unroll 2")
            with out.block(f"for (int k = 0; k < terms; ++k, rights += {kernel.patch_cols})"):
                out.add(f"const Vector {', '.join(f'b{j} = ((const Vector *)rights)[{j}]' for j in vectors)};")
                for i in rows:
                    out.add(" ".join(f"s{i}_{j} += lefts[{i * kernel.left_pitch} + k] * b{j};" for j in vectors))
            for opening, operator in (("if (adds)", "+="), ("else", "=")):
                with out.block(opening):
                    for i in rows:
                        row = f"((Sums *)(sums + {i * kernel.cols}))"
                        out.add(*(f"{row}[{j}] {operator} __builtin_convertvector(s{i}_{j}, Sums);" for j in vectors))
        out.add("")
