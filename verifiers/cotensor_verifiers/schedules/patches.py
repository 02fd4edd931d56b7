"""The sums of a product on a processor, which goes through packed operands, a patch at a time."""

from collections.abc import Mapping

from cotensor_verifiers.schedules.launches import Doubts, Launched, at
from cotensor_verifiers.schedules.polynomials import ONE, Poly, inside, same
from cotensor_verifiers.schedules.sites import Scope
from cotensor_world.lowering.matrix.cpu import CpuProduct
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.scalars import BATCH, COL, DEPTH, ROW, Scalar


def sums(launched: Launched, kernel: CpuProduct) -> Doubts:
    yield from _terms(launched, kernel)
    yield from _layout(launched, kernel)


def _terms(launched: Launched, kernel: CpuProduct) -> Doubts:
    """Patches take each term once, from operands that were packed once for their tile."""
    stage, walker = kernel.stage, launched.walker
    box = launched.box(BATCH, ROW, COL, DEPTH)
    for total in stage.sums:
        found = []
        for patch, outer in (pair for pair in launched.each(nest.Patch) if pair[0].total is total):
            terms, adds = launched.values(outer, (patch.terms, patch.adds))
            scope = walker.count(walker.count(outer, "down_patch", kernel.patch_rows), "along_patch", kernel.patch_cols)
            scope = walker.lanes(scope, DEPTH, terms)
            point = scope.point | {ROW: scope["row"] + scope["down_patch"], COL: scope["col"] + scope["along_patch"]}
            found.append(at(scope, point, box))
            yield from launched.require(outer, [box[DEPTH] - outer["term"] - terms], "takes terms past the depth")
            yield from launched.require(outer, same([adds], [outer["term"]]), "starts its sums anew, or never does")
        yield from launched.once(box, found, "a term of the product is taken")
    for loop, side, other, wide in ((ROW, stage.lefts, "left", kernel.cols), (COL, stage.rights, "top", kernel.rows)):
        tiles = launched.algebra.quotient(launched.extents[COL if loop == ROW else ROW] - 1, wide) + 1
        box = launched.box(BATCH, loop, DEPTH) | {"tile": tiles}
        for operand in side:
            scopes = (
                s
                for keep, s in launched.each(nest.Keep)
                if keep.value is operand and (keep.cell.name == "lefts") == (loop == ROW)
            )
            packed = [at(s, s.point | {"tile": launched.algebra.quotient(s[other], wide)}, box) for s in scopes]
            yield from launched.once(box, packed, "a term of an operand is packed")


def _layout(launched: Launched, kernel: CpuProduct) -> Doubts:
    """Each operand is packed where a patch looks for it, and each sum is read from where a patch leaves it."""
    stage, wide = kernel.stage, kernel.patch_cols

    def placed(scope: Scope, cell: nest.Cell, value: Scalar, point: Mapping[str, Poly]) -> Doubts:
        goals: tuple[Poly, ...] = ()
        if cell.name == "rights":
            first, lane = scope["j"] + stage.rights.index(value) * kernel.cols, point[COL] - scope["left"] - scope["j"]
            place = first * launched.extents[DEPTH] + point[DEPTH] * wide + lane
            goals = inside([lane], [ONE * wide])
        elif cell.name == "lefts":
            line = point[ROW] - scope["top"] + stage.lefts.index(value) * kernel.rows
            place = line * kernel.left_pitch + point[DEPTH] - scope["begin"]
        else:
            line = point[ROW] - scope["top"] + stage.sums.index(value) * kernel.rows
            place = line * kernel.cols + point[COL] - scope["left"]
        (index,) = launched.values(scope, cell.index)
        text = f"uses item {{}} of `{cell.name}`, which is not where a patch has it"
        yield from launched.require(scope, goals + same([index], [place]), text, index)

    squares: list[tuple[nest.Keep, Scope]] = []
    for site in launched.sites:
        scope = site.scope
        match site.statement:
            case nest.Keep(_, nest.Cell(name="square")) as keep:
                squares.append((keep, scope))
            case nest.Keep(value, cell) | nest.Recall(value, cell):
                yield from placed(scope, cell, value, scope.point)
            case nest.Patch(total, own, lefts, rights):
                for cell, value in zip((own, lefts, rights), (total, *total.args), strict=True):
                    yield from placed(scope, cell, value, scope.point)
            case nest.Turn(cell, pitch, count, terms):
                corner = scope["left"] + scope["j"] + scope["first_col"], scope["term"]
                yield from launched.expect(pitch == wide, "turns a square to lines of another length")
                for keep, inner in squares:
                    index = launched.values(inner, keep.cell.index)
                    point = [inner.point[loop] - start for loop, start in zip((COL, DEPTH), corner, strict=True)]
                    goals = same(index, point) + inside(index, launched.values(scope, (count, terms)))
                    yield from launched.require(inner, goals, "packs a term where a patch does not have it")
                    yield from placed(scope, cell, keep.value, dict(zip((COL, DEPTH), corner, strict=True)))
                squares = []
