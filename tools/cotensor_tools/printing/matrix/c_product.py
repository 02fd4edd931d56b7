"""Prints a product as C, with the vector types that GCC and Clang share."""

from collections.abc import Iterator
from contextlib import contextmanager

from cotensor_tools.printing.c_source import CPrinter
from cotensor_tools.printing.source import Lines, held
from cotensor_world.lowering.matrix.cpu import CpuProduct
from cotensor_world.lowering.matrix.planes import stride
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.scalars import COL, DEPTH, ROW, Access, Scalar
from cotensor_world.region import PRODUCTS, ordered

_SQUARE = 16
"""Rights that lie along the depth are turned in squares of this side."""


class ProductFunction(CPrinter):
    HEADERS = ("matrix/product.h",)

    def __init__(self, plan: Plan, kernel: CpuProduct, out: Lines) -> None:
        super().__init__(plan, kernel, out)
        self.kernel, self.sum_type, self._along = kernel, held(kernel.stage.sums[0].dtype), COL

    def stride(self, access: Access) -> int | None:
        step = stride(access.offset, self._along)
        return None if step is None else step.constant

    @contextmanager
    def _lanes(self, along: str, count: str | int) -> Iterator[None]:
        self._along, self.each_lane = along, self.first_lane | {along: f"({self.first_lane[along]} + l)"}
        with self.simd(count):
            yield

    def _operand(self, operand: Scalar, target: str, along: str, count: str | int) -> None:
        with self._lanes(along, count):
            self.define(ordered([operand], lambda value: value.args), self.read)
            self.out.add(f"{target} = {self.use(operand)};")

    def _lies_along_depth(self, operand: Scalar, loop: str) -> bool:
        loads = (v.load for v in ordered([operand], lambda value: value.args) if v.load and {loop, DEPTH} <= v.loops)
        return not any(self.kernel.sized.is_across(access, loop, DEPTH) for access in loads)

    def print(self) -> None:
        out, kernel = self.out, self.kernel
        self._patch()
        sums, lefts, rights = (self.index(size) for size in kernel.own_floats)
        with self.parallel_entry():
            out.add(
                f"const long long down = (rows - 1) / {kernel.rows} + 1, across = (cols - 1) / {kernel.cols} + 1;",
                "const long long tasks = batches * across * down;",
                "#pragma omp for schedule(static) nowait",
            )
            with out.block(f"for (int share = 0; share < {kernel.threads}; ++share)"):
                own = f"ct_on_line(scratch + {self.index(self.plan.scratch[self.stage])})"
                out.add(
                    f"float *const own = {own} + share * ({sums} + {lefts} + {rights});",
                    f"{self.sum_type} *const sums = ({self.sum_type} *)own;",
                    f"float *const lefts = own + {sums}, *const rights = lefts + {lefts};",
                    f"const long long first = tasks * share / {kernel.threads};",
                    f"const long long last = tasks * (share + 1) / {kernel.threads};",
                )
                with out.block("for (long long task = first; task < last; ++task)"):
                    self._task()

    def _task(self) -> None:
        out, kernel, stage = self.out, self.kernel, self.kernel.stage
        out.add(
            "const long long batch = task / down / across;",
            f"const long long top = task % down * {kernel.rows}, left = task / down % across * {kernel.cols};",
            f"const int height = ct_minimum_i64(rows - top, {kernel.rows});",
            f"const int width = ct_minimum_i64(cols - left, {kernel.cols});",
        )
        with out.when("task == first || top == 0"), out.block(f"for (int j = 0; j < width; j += {kernel.patch_cols})"):
            for number, operand in enumerate(stage.rights):
                with out.block():
                    self._pack_right(operand, f"rights + ({number * kernel.cols} + j) * depth")
        with out.block(f"for (long long begin = 0; begin < depth; begin += {kernel.deep})"):
            out.add(f"const int terms = ct_minimum_i64(depth - begin, {kernel.deep});")
            for number, operand in enumerate(stage.lefts):
                self._pack_left(operand, f"(lefts + {number * kernel.rows * kernel.left_pitch})")
            columns = out.block(f"for (int j = 0; j < width; j += {kernel.patch_cols})")
            with columns, out.block(f"for (int i = 0; i < height; i += {kernel.patch_rows})"):
                for number, total in enumerate(stage.sums):
                    left, right = stage.lefts.index(total.args[0]), stage.rights.index(total.args[1])
                    out.add(
                        f"{self.entry_name}_patch(sums + ({number * kernel.rows} + i) * {kernel.cols} + j, "
                        f"lefts + ({left * kernel.rows} + i) * {kernel.left_pitch}, "
                        f"rights + ({right * kernel.cols} + j) * depth + begin * {kernel.patch_cols}, "
                        "terms, begin != 0);"
                    )
        self._finish()

    def _pack_right(self, operand: Scalar, start: str) -> None:
        """One patch's columns, in the order that they are used. Those past the edge are zero."""
        out, wide = self.out, self.kernel.patch_cols
        out.add(f"float *const panel = {start};", f"const int present = ct_minimum_i32(width - j, {wide});")
        out.add(f"if (present < {wide}) __builtin_memset(panel, 0, depth * {wide} * sizeof *panel);")
        if not self._lies_along_depth(operand, COL):
            with out.block("for (long long term = 0, col = left + j; term < depth; ++term)"):
                self._operand(operand, f"panel[term * {wide} + l]", COL, "present")
            return
        squares = out.block(f"for (int first_col = 0; first_col < present; first_col += {_SQUARE})")
        with squares, out.block(f"for (long long term = 0; term < depth; term += {_SQUARE})"):
            out.add(
                f"float square[{_SQUARE}][{_SQUARE}];",
                f"const int count = ct_minimum_i32(present - first_col, {_SQUARE});",
                f"const int terms = ct_minimum_i64(depth - term, {_SQUARE});",
            )
            with out.block("for (long long n = 0, col = left + j + first_col; n < count; ++n, ++col)"):
                with out.when(f"terms == {_SQUARE}"):
                    self._operand(operand, "square[n][l]", DEPTH, _SQUARE)
                with out.block("else"):
                    self._operand(operand, "square[n][l]", DEPTH, "terms")
            out.add(f"ct_turn(panel + term * {wide} + first_col, {wide}, square, count, terms);")

    def _pack_left(self, operand: Scalar, start: str) -> None:
        out, pitch = self.out, self.kernel.left_pitch
        if self._lies_along_depth(operand, ROW):
            with out.block("for (long long i = 0, row = top, term = begin; i < height; ++i, ++row)"):
                self._operand(operand, f"{start}[i * {pitch} + l]", DEPTH, "terms")
        else:
            with out.block("for (long long k = 0, row = top, term = begin; k < terms; ++k, ++term)"):
                self._operand(operand, f"{start}[l * {pitch} + k]", ROW, "height")
        with out.block(f"for (int i = height; i % {self.kernel.patch_rows}; ++i)"):
            out.add(f"__builtin_memset({start} + i * {pitch}, 0, terms * sizeof *lefts);")

    def _finish(self) -> None:
        out, kernel, stage = self.out, self.kernel, self.kernel.stage
        with (
            out.block("for (long long i = 0, row = top, col = left; i < height; ++i, ++row)"),
            self._lanes(COL, "width"),
        ):
            for number, total in enumerate(stage.sums):
                place = f"({number * kernel.rows} + i) * {kernel.cols} + l"
                out.add(f"const {self.sum_type} {self.name(total)} = sums[{place}];")
            self.define((value for value in stage.epilogue if value.op not in PRODUCTS), self.read)
            out.add(*(f"{self.element(store.access)} = {self.written(store)};" for store in stage.stores))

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
