"""The nests of products and of attention on a GPU: the constants of a template, and what that calls back."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from cotensor_world.dtypes import DType
from cotensor_world.lowering.matrix.cuda_attention import PANEL, CudaAttention
from cotensor_world.lowering.matrix.cuda_product import CudaProduct, Side
from cotensor_world.lowering.matrix.cuda_tiles import LINE, STRIP, TiledKernel
from cotensor_world.lowering.matrix.planes import Plane
from cotensor_world.lowering.nests.expressions import (
    BLOCK,
    EXTENTS,
    LANE,
    PLACES,
    WARP_LANE,
    Expr,
    Name,
    Point,
    Term,
    minimum,
    only_if,
)
from cotensor_world.lowering.nests.statements import (
    FULLY,
    Assign,
    Builder,
    Callback,
    Compute,
    Copy,
    Declare,
    Fetch,
    Fill,
    Lanes,
    Leave,
    LeaveBox,
    LeavePart,
    Nest,
    Pack,
    Prefetch,
    Role,
    Run,
    Span,
    Template,
)
from cotensor_world.lowering.scalars import COL, DEPTH, ROW, Scalar, Store
from cotensor_world.program import ALIGNMENT
from cotensor_world.region import ordered
from cotensor_world.sizes import Size

I32 = DType.I32
row, col, term, rows, cols, depth = PLACES[ROW], PLACES[COL], PLACES[DEPTH], EXTENTS[ROW], EXTENTS[COL], EXTENTS[DEPTH]
top, left, to, start, begin, line = map(Name, ("top", "left", "to", "start", "begin", "line"))


class TileNest(Builder):
    def __init__(self, kernel: TiledKernel) -> None:
        super().__init__()
        self.tiled, self.sized, self.extents = kernel, kernel.sized, kernel.stage.extents

    def template(self, name: str, count: Size, **values: int) -> Template:
        kernel = self.tiled
        values |= {"rows": kernel.rows, "stages": kernel.stages, "band": kernel.band}
        if kernel.hopper:
            boxes = len(kernel.boxes) > len(kernel.loaded_boxes)
            values |= {"groups": kernel.groups, "slots": kernel.slots, "overlap": kernel.overlap, "boxes": boxes}
        return Template(name, kernel.widths.of(count), tuple(values.items()))

    def divides(self, step: int, loop: str) -> bool:
        return self.extents[loop].multiple(self.sized.dims) % step == 0

    def copy(self, number: int, plane: Plane, at: int, lines: int, x: Expr, y: Expr, sharers: int = 1) -> None:
        lines //= sharers
        share = BLOCK % sharers * lines
        whole = self.divides(ALIGNMENT // plane.buffer.dtype.bytes, plane.along)
        unit = self.tiled.plane_unit(plane)
        self.add(Copy(number, plane, to + at + share * LINE, lines, x, y + share, unit, whole, sharers > 1))

    def limits(self, steps: Mapping[str, int], along: str, run: int = 1) -> Point:
        """A loop variable that its step may carry past its extent is held back, so that loads stay inside."""
        passing = (loop for loop, step in steps.items() if not self.divides(step, loop))
        return tuple((loop, EXTENTS[loop] - (run if loop == along else 1)) for loop in passing)

    def fetch(self, values: Sequence[Scalar], steps: Mapping[str, int], along: str, lanes: int) -> None:
        for value in values:
            if value.load:
                run = self.sized.run(value.load, along, lanes) if along in value.loops else 1
                count = lanes // run if along in value.loops else 1
                self.add(Fetch(value, along, count, run, self.limits(steps, along, run)))

    @contextmanager
    def each_pair(self, width: int, along: str, first: Term) -> Iterator[None]:
        """Of the values that a thread holds of a piece of a strip."""
        with self.loop("i", I32, 0, width // 4, unroll=FULLY) as i:
            self.let("row", I32, top + (WARP_LANE // 4 + i % 2 * 8))
            self.let(PLACES[along].text, I32, first + (WARP_LANE % 4 * 2 + i // 2 * 8))
            yield

    def finish(self, width: int, boxes: bool = True) -> None:
        """A strip goes a piece at a time, with the loads for the next piece already on their way."""
        stage, piece = self.tiled.stage, self.tiled.piece(width)
        loads, steps = tuple(value for value in stage.epilogue if value.load), {ROW: STRIP, COL: piece}
        with self.inside(Callback(Role.FINISH)), self.when(top < rows):
            self.add(Declare(vectors=loads))
            with self.loop("next", I32, 0, width // piece + 1, unroll=FULLY) as ahead:
                self.let("start", I32, left + self.let("piece", I32, ahead - 1) * piece)
                if loads:
                    wanted = self.when(ahead < width // piece, start + piece < cols)
                    with wanted, self.each_pair(piece, COL, start + piece):
                        self.fetch(loads, steps, COL, 2)
                with self.when(ahead >= 1, start < cols):
                    self.add(Declare(stores=stage.stores))
                    with self.each_pair(piece, COL, start), self.inside(Lanes(COL, 2)):
                        self.add(Compute(stage.epilogue, limits=self.limits(steps, COL)), Assign(stage.stores))
                    for store in stage.stores:
                        self._leave(store, piece, boxes)

    def _leave(self, store: Store, piece: int, boxes: bool) -> None:
        kernel, access = self.tiled, store.access
        if boxes and store in kernel.stored_boxes:
            number = len(kernel.loaded_boxes) + list(kernel.stored_boxes).index(store)
            plane = kernel.stored_boxes[store].plane
            self.add(LeaveBox(store, piece, number, plane, kernel.plane_unit(plane)))
        else:
            run = self.sized.run(access, COL, min(ALIGNMENT // access.buffer.dtype.bytes, piece // 2))
            across = run == 1 and self.sized.is_across(access, ROW, COL)
            self.add(Leave(store, piece, run, across, (top + row < rows, start + col < cols)))


class ProductNest(TileNest):
    def __init__(self, kernel: CudaProduct) -> None:
        super().__init__(kernel)
        self.kernel, self.stage = kernel, kernel.stage

    def nest(self, phase: int) -> Nest:
        kernel = self.kernel
        if phase:
            self.finish(STRIP, boxes=False)
        else:
            self._load()
            self._early()
            if kernel.split > 1:
                self.add(Callback(Role.FINISH, body=(LeavePart(),)))
            else:
                self.finish(kernel.strip_cols)
        template = self.template(
            "join" if phase else f"{kernel.family}_product",
            kernel.tiles,
            cols=kernel.cols,
            deep=kernel.deep,
            stage_bytes=kernel.stage_bytes,
            lefts=len(self.stage.lefts),
            rights=len(self.stage.rights),
            turned_left=kernel.left.turned,
            turned_right=kernel.right.turned,
            strips=kernel.strips,
            strip_cols=kernel.strip_cols,
            cluster_rows=kernel.cluster_rows,
            cluster_cols=kernel.cluster_cols,
            split=kernel.split,
            chain=kernel.chain,
        )
        return Nest(self.body, replace(template, types=(("Left", kernel.left.dtype), ("Right", kernel.right.dtype))))

    def _load(self) -> None:
        kernel, at = self.kernel, 0
        sides = ((kernel.left, Name("tile.top")), (kernel.right, Name("tile.left")))
        operands = [(side, first, operand) for side, first in sides for operand in side.operands]
        with self.inside(Callback(Role.LOAD)):
            self.let("batch", I32, Name("tile.batch"))
            self.let("begin", I32, Name("step") * kernel.deep)
            for number, ((side, first, operand), plane) in enumerate(zip(operands, kernel.planes, strict=True)):
                for deeper in (begin + terms for terms in range(0, kernel.deep, side.slab)):
                    if plane is None:
                        self._fill(number, side, operand, at, first, deeper)
                    elif side.turned:
                        for past in range(0, side.lines, side.slab):
                            self.copy(number, plane, at + past * LINE, side.slab, first + past, deeper, side.sharers)
                    else:
                        self.copy(number, plane, at, side.lines, deeper, first, side.sharers)
                    at += side.lines * LINE

    def _fill(self, number: int, side: Side, operand: Scalar, at: int, first: Name, deeper: Expr) -> None:
        size, values = self.stage.factor.dtype.bytes, ordered([operand], lambda value: value.args)
        lanes, steps = ALIGNMENT // size, {side.loop: side.lines, DEPTH: self.kernel.deep * self.kernel.split}
        moving = (value.load for value in values if value.load and {side.loop, DEPTH} <= value.loops)
        across = None if side.runs else any(self.sized.is_across(access, side.loop, DEPTH) for access in moving)
        with self.inside(Fill(number, to + at, side.lines, across)):
            self.let(PLACES[side.loop].text, I32, first + line)
            self.let("term", I32, deeper + Name("byte") // size)
            if side.runs:
                runs = side.runs[side.operands.index(operand)]
                self.add(Run(runs, lanes, self.limits(steps, DEPTH, lanes), (term < depth,)))
                return
            self.add(Declare(vectors=tuple(value for value in values if value.load)))
            self.fetch(values, steps, DEPTH, lanes)
            with self.inside(Lanes(DEPTH, lanes)):
                self.add(Compute(values, limits=self.limits(steps, DEPTH)))
                self.add(Pack(operand, only_if(not self.divides(steps[DEPTH], DEPTH), term + LANE < depth)))

    def _early(self) -> None:
        """Has the cache fetch what the epilogue will stream, while the product is still being worked out."""
        with self.inside(Callback(Role.EARLY)):
            for value in self.stage.epilogue:
                if value.load and {ROW, COL} <= value.loops and self.sized.run(value.load, COL, 2) == 2:
                    span = LINE // value.dtype.bytes
                    with self.loop("col", I32, left + WARP_LANE // 16 * span, left + self.kernel.strip_cols, 2 * span):
                        self.let("row", I32, top + WARP_LANE % 16)
                        with self.when(row < rows, col < cols):
                            self.add(Prefetch(value.load))


class AttentionNest(TileNest):
    def __init__(self, kernel: CudaAttention) -> None:
        super().__init__(kernel)
        self.kernel, self.stage = kernel, kernel.stage

    def nest(self) -> Nest:
        kernel, scores = self.kernel, self.stage.scores
        ends = minimum(I32, top, rows - 1), minimum(I32, Name("bottom"), rows - 1)
        self.add(Callback(Role.SPAN, body=(Span(scores.lows, scores.highs, ends),)))
        for number, role in enumerate((Role.QUERIES, Role.KEYS, Role.VALUES)):
            plane, lines = kernel.planes[number], kernel.lines[number]
            assert plane
            with self.inside(Callback(role)):
                for panel in range(kernel.panels[number]):
                    self.copy(number, plane, panel * lines * LINE, lines, panel * PANEL, line)
        with self.inside(Callback(Role.CHANGE)):
            if kernel.changes:
                self._change()
        self.finish(kernel.strip_cols)
        template = self.template(
            f"{kernel.family}_attention",
            kernel.tiles * kernel.band,
            keys=kernel.keys,
            head=kernel.head,
            cols=kernel.strip_cols,
            **dict(zip(("query_bytes", "key_bytes", "value_bytes"), kernel.operand_bytes, strict=True)),
            changes=kernel.changes,
            has_lows=bool(scores.lows),
        )
        return Nest(self.body, template)

    def _change(self) -> None:
        stage, keys, key = self.stage, self.kernel.keys, Name("key")
        loads, steps = tuple(value for value in stage.change if value.load), {ROW: STRIP, DEPTH: keys}
        with self.when(*only_if(bool(loads), top < rows)):
            if loads:
                self.add(Declare(vectors=loads))
                with self.each_pair(keys, DEPTH, key):
                    self.fetch(loads, steps, DEPTH, 2)
            with self.each_pair(keys, DEPTH, key), self.inside(Lanes(DEPTH, 2)):
                self.add(Compute(stage.change, limits=self.limits(steps, DEPTH)), Pack(stage.scores.value, ()))
