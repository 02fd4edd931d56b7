"""The nest of a product on a processor."""

from cotensor_world.dtypes import DType
from cotensor_world.lowering.cpu import CACHE_LINE
from cotensor_world.lowering.matrix.cpu import CpuProduct
from cotensor_world.lowering.matrix.planes import stride
from cotensor_world.lowering.nests.expressions import EXTENTS, LANE, Expr, Name, equal, minimum, of
from cotensor_world.lowering.nests.statements import (
    Area,
    Block,
    Builder,
    Cell,
    Compute,
    Keep,
    Lanes,
    Loop,
    Memory,
    Nest,
    Patch,
    Read,
    Recall,
    Reuse,
    Turn,
    Write,
    Zero,
)
from cotensor_world.lowering.scalars import BATCH, COL, DEPTH, ROW, Access, Scalar
from cotensor_world.region import PRODUCTS, ordered
from cotensor_world.sizes import ZERO

SQUARE = 16
"""Rights that lie along the depth are turned in squares of this side."""
I32, I64 = DType.I32, DType.I64
batches, rows, cols, depth = (EXTENTS[loop] for loop in (BATCH, ROW, COL, DEPTH))
top, left, height, width, begin, terms, j = map(Name, ("top", "left", "height", "width", "begin", "terms", "j"))


def _stride(access: Access, along: str) -> int | None:
    step = stride(access.offset, along)
    return None if step is None else step.constant


class CpuProductNest(Builder):
    def __init__(self, kernel: CpuProduct) -> None:
        super().__init__()
        self.kernel, self.stage = kernel, kernel.stage

    def nest(self) -> Nest:
        kernel, share = self.kernel, Name("share")
        down = self.let("down", I64, (rows - 1) // kernel.rows + 1)
        across = self.let("across", I64, (cols - 1) // kernel.cols + 1)
        tasks = self.let("tasks", I64, batches * across * down)
        with self.inside(Loop("share", I32, 0, kernel.threads, parallel=True)):
            own, start = self.let("own", I64, of(sum(kernel.own_floats, ZERO) * 4)), ZERO
            for name, floats in zip(("sums", "lefts", "rights"), kernel.own_floats, strict=True):
                place = share * own + of(start * 4)
                self.add(Area(name, Memory.SCRATCH, self.stage, place, (of(floats),), 4, CACHE_LINE))
                start += floats
            first = self.let("first", I64, tasks * share // kernel.threads)
            last = self.let("last", I64, tasks * (share + 1) // kernel.threads)
            with self.loop("task", I64, first, last) as task:
                self.let("batch", I64, task // down // across)
                self.let("top", I64, task % down * kernel.rows)
                self.let("left", I64, task // down % across * kernel.cols)
                self._task()
        return Nest(self.body)

    def _cell(self, name: str, index: Expr, count: Expr = 1) -> Cell:
        return Cell(self.stage, name, (index,), count)

    def _task(self) -> None:
        kernel, stage = self.kernel, self.stage
        self.let("height", I32, minimum(I64, rows - top, kernel.rows))
        self.let("width", I32, minimum(I64, cols - left, kernel.cols))
        with self.inside(Reuse()), self.loop("j", I32, 0, width, kernel.patch_cols):
            for number, operand in enumerate(stage.rights):
                with self.inside(Block()):
                    self._pack_right(operand, self.let("panel", I64, (number * kernel.cols + j) * depth))
        with self.loop("begin", I64, 0, depth, kernel.deep):
            self.let("terms", I32, minimum(I64, depth - begin, kernel.deep))
            for number, operand in enumerate(stage.lefts):
                self._pack_left(operand, number * kernel.rows * kernel.left_pitch)
            with self.loop("j", I32, 0, width, kernel.patch_cols), self.loop("i", I32, 0, height, kernel.patch_rows):
                self._patches(Name("i"))
        self._finish()

    def _patches(self, i: Name) -> None:
        kernel, stage = self.kernel, self.stage
        self.let("row", I64, top + i)
        self.let("col", I64, left + j)
        self.let("term", I64, begin)
        for number, total in enumerate(stage.sums):
            first, second = stage.lefts.index(total.args[0]), stage.rights.index(total.args[1])
            sums = self._cell("sums", (number * kernel.rows + i) * kernel.cols + j)
            lefts = self._cell("lefts", (first * kernel.rows + i) * kernel.left_pitch)
            rights = self._cell("rights", (second * kernel.cols + j) * depth + begin * kernel.patch_cols)
            self.add(Patch(total, sums, lefts, rights, terms, begin))

    def _compute(self, values: tuple[Scalar, ...], along: str) -> None:
        self.add(Compute(values, tuple(Read(value, _stride(value.load, along)) for value in values if value.load)))

    def _operand(self, operand: Scalar, cell: Cell, along: str, count: Expr) -> None:
        with self.inside(Lanes(along, count)):
            self._compute(ordered([operand], lambda value: value.args), along)
            self.add(Keep(operand, cell))

    def _lies_along_depth(self, operand: Scalar, loop: str) -> bool:
        loads = (v.load for v in ordered([operand], lambda value: value.args) if v.load and {loop, DEPTH} <= v.loops)
        return not any(self.kernel.sized.is_across(access, loop, DEPTH) for access in loads)

    def _pack_right(self, operand: Scalar, panel: Name) -> None:
        """One patch's columns, in the order that they are used. Those past the edge are zero."""
        wide = self.kernel.patch_cols
        present = self.let("present", I32, minimum(I32, width - j, wide))
        with self.when(present < wide):
            self.add(Zero(self._cell("rights", panel, depth * wide)))
        if not self._lies_along_depth(operand, COL):
            self.let("col", I64, left + j)
            with self.loop("term", I64, 0, depth) as term:
                self._operand(operand, self._cell("rights", panel + term * wide + LANE), COL, present)
            return
        with self.loop("first_col", I32, 0, present, SQUARE) as first, self.loop("term", I64, 0, depth, SQUARE) as term:
            self.add(Area("square", Memory.STACK, self.stage, 0, (SQUARE, SQUARE), 4))
            count = self.let("count", I32, minimum(I32, present - first, SQUARE))
            self.let("terms", I32, minimum(I64, depth - term, SQUARE))
            with self.loop("n", I64, 0, count) as n:
                self.let("col", I64, left + j + first + n)
                for condition, lanes in ((equal(terms, SQUARE), SQUARE), (terms < SQUARE, terms)):
                    with self.when(condition):
                        self._operand(operand, Cell(self.stage, "square", (n, LANE)), DEPTH, lanes)
            self.add(Turn(self._cell("rights", panel + term * wide + first), wide, count, terms))

    def _pack_left(self, operand: Scalar, start: int) -> None:
        pitch, patch = self.kernel.left_pitch, self.kernel.patch_rows
        if self._lies_along_depth(operand, ROW):
            with self.loop("i", I64, 0, height) as i:
                self.let("row", I64, top + i)
                self.let("term", I64, begin)
                self._operand(operand, self._cell("lefts", start + i * pitch + LANE), DEPTH, terms)
        else:
            with self.loop("k", I64, 0, terms) as k:
                self.let("row", I64, top)
                self.let("term", I64, begin + k)
                self._operand(operand, self._cell("lefts", start + LANE * pitch + k), ROW, height)
        with self.loop("i", I32, height, (height + (patch - 1)) // patch * patch) as i:
            self.add(Zero(self._cell("lefts", start + i * pitch, terms)))

    def _finish(self) -> None:
        kernel, stage = self.kernel, self.stage
        with self.loop("i", I64, 0, height) as i:
            self.let("row", I64, top + i)
            self.let("col", I64, left)
            with self.inside(Lanes(COL, width)):
                for number, total in enumerate(stage.sums):
                    self.add(Recall(total, self._cell("sums", (number * kernel.rows + i) * kernel.cols + LANE)))
                self._compute(tuple(value for value in stage.epilogue if value.op not in PRODUCTS), COL)
                self.add(*(Write(store, _stride(store.access, COL)) for store in stage.stores))
