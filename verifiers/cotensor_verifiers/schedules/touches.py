"""Which points of its stage each statement reads or writes a tensor for, and which cells of an area."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from cotensor_verifiers.schedules.launches import Launched
from cotensor_verifiers.schedules.polynomials import ONE, Poly
from cotensor_verifiers.schedules.sites import Place, Scope, Site
from cotensor_verifiers.schedules.templates import LINE, STRIP
from cotensor_world.dtypes import DType
from cotensor_world.lowering.lanes import Pieces
from cotensor_world.lowering.matrix.cpu import CpuProduct
from cotensor_world.lowering.matrix.stage import AttentionStage, ProductStage
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.expressions import Point
from cotensor_world.lowering.scalars import BATCH, COL, DEPTH, ROW, Access, Scalar, Store
from cotensor_world.region import Op

_HOLD_ANY_BYTE = (DType.BF16, DType.F16, DType.F32)
"""A cast to one of these changes no i8 and no f8e4m3."""


@dataclass(frozen=True)
class Vector:
    """Where `scope` holds, the lanes are found from the address of `base`: as `pieces`, or `stride` apart."""

    scope: Scope
    base: Mapping[str, Poly]
    pieces: Pieces | None = None
    stride: int = 1


@dataclass(frozen=True)
class Touch:
    site: Site
    scope: Scope
    access: Access
    point: Mapping[str, Poly]
    store: Store | None = None
    """The store that it carries out, if it is the one write of its element."""
    vector: Vector | None = None


def whole(lanes: int, start: int = 0) -> Pieces:
    return Pieces(lanes, start, tuple(range(lanes)))


def operands(launched: Launched) -> tuple[Scalar, ...]:
    stage = launched.stage
    assert isinstance(stage, ProductStage)
    return stage.operands if isinstance(stage, AttentionStage) else stage.lefts + stage.rights


def held_back(launched: Launched, scope: Scope, point: Mapping[str, Poly], limits: Point) -> dict[str, Poly]:
    return {
        **point,
        **{loop: launched.algebra.minimum(point[loop], launched.value(scope, end)) for loop, end in limits},
    }


def _spread(launched: Launched, site: Site, access: Access, spread: nest.Spread, store: Store | None) -> list[Touch]:
    scope = launched.walker.lanes(site.scope, spread.along, spread.lanes)
    together, each = (launched.walker.facts(scope, guard) for guard in (spread.whole, spread.each))
    if spread.pieces is None:
        return [Touch(site, scope.given(each), access, scope.point, store)]
    pieces = whole(spread.lanes, spread.pieces.start) if store or spread.pieces.whole else spread.pieces
    vector = Vector(scope.given(together), scope.base, pieces)
    if together and launched.solver.breach(vector.scope.known, each) is None:
        return [Touch(site, scope.given(each), access, scope.point, store, vector)]
    apart = (scope.given([*together[:number], -fact - 1, *each]) for number, fact in enumerate(together))
    return [
        Touch(site, vector.scope, access, scope.point, store, vector),
        *(Touch(site, inner, access, scope.point, store) for inner in apart),
    ]


def _strided(site: Site, scope: Scope, access: Access, stride: int | None, store: Store | None = None) -> Touch:
    vector = None if stride is None or not scope.along else Vector(scope, scope.base, stride=stride)
    return Touch(site, scope, access, scope.point, store, vector)


def _run(
    launched: Launched, site: Site, scope: Scope, access: Access, first: Mapping[str, Poly], run: nest.Spread
) -> Touch:
    scope = launched.walker.lanes(scope, run.along, run.lanes)
    point = {**first, run.along: first[run.along] + scope["l"]}
    return Touch(site, scope, access, point, vector=Vector(scope, first, whole(run.lanes)))


def fetching(launched: Launched, scope: Scope, fetch: nest.Fetch) -> tuple[Scope, dict[str, Poly]]:
    """Where each run would start, were it not held back."""
    scope = launched.walker.count(scope, "n", fetch.count)
    return scope, scope.base | {fetch.along: scope.base[fetch.along] + scope["n"] * fetch.run}


def strip(launched: Launched, scope: Scope, first: Poly, cols: Poly | int) -> tuple[Scope, dict[str, Poly]]:
    """The points of a strip that lie within the stage."""
    scope = launched.walker.count(launched.walker.count(scope, "down", STRIP), "along", cols)
    point = {BATCH: scope["batch"], ROW: scope["top"] + scope["down"], COL: first + scope["along"]}
    return scope.given(launched.extents[loop] - point[loop] - 1 for loop in (ROW, COL)), point


def _copy(launched: Launched, site: Site, copy: nest.Copy) -> Touch:
    walker, plane, operand = launched.walker, copy.plane, operands(launched)[copy.operand]
    while plane.buffer.dtype.bytes == 1 and operand.op is Op.CAST and operand.dtype in _HOLD_ANY_BYTE:
        (operand,) = operand.args
    access = operand.load
    assert access
    scope = walker.count(walker.count(site.scope, "down", copy.lines), "along", LINE // plane.buffer.dtype.bytes)
    x, y = launched.values(site.scope, (copy.x, copy.y))
    point = {plane.along: x + scope["along"], plane.across: y + scope["down"]}
    scope = scope.given(launched.extents[loop] - value - 1 for loop, value in point.items())
    return Touch(site, scope, access, point | {BATCH: scope["batch"]})


def _leave(launched: Launched, site: Site, leave: nest.Leave) -> Touch:
    walker, outer = launched.walker, site.scope
    scope = walker.count(walker.count(outer, "row", STRIP), "run", leave.cols // leave.run)
    scope = scope.bind("col", scope["run"] * leave.run, scope.types["run"])
    first = {BATCH: scope["batch"], ROW: scope["top"] + scope["row"], COL: scope["start"] + scope["col"]}
    scope = scope.given(walker.facts(scope, leave.inside))
    return replace(
        _run(launched, site, scope, leave.store.access, first, nest.Spread(COL, leave.run, None)), store=leave.store
    )


def _touches(launched: Launched, site: Site) -> Iterator[Touch]:
    scope, walker = site.scope, launched.walker
    match site.statement:
        case nest.Load(Scalar(load=Access() as access), spread):
            yield from _spread(launched, site, access, spread, None)
        case nest.Save(store, spread):
            yield from _spread(launched, site, store.access, spread, store)
        case nest.Compute(_, reads):
            for read in reads:
                assert read.value.access
                yield _strided(site, scope.given(walker.facts(scope, read.guard)), read.value.access, read.stride)
        case nest.Write(store, stride):
            yield _strided(site, scope, store.access, stride, store)
        case nest.Stream(store, count, along):
            yield _strided(site, walker.lanes(scope, along, launched.value(scope, count)), store.access, 1, store)
        case nest.Prefetch(access, at):
            yield Touch(site, scope, access, scope.base | {loop: launched.value(scope, expr) for loop, expr in at})
        case nest.Clear(tally, partial) | nest.Count(tally, partial) if partial is not None:
            store, point = nest.store_for(tally), scope.point | {ROW: launched.value(scope, partial)}
            yield Touch(site, scope, store.access, point, store if isinstance(site.statement, nest.Clear) else None)
        case nest.Fetch(Scalar(load=Access() as access), along, _, run, limits) as fetch:
            scope, first = fetching(launched, scope, fetch)
            yield _run(
                launched, site, scope, access, held_back(launched, scope, first, limits), nest.Spread(along, run, None)
            )
        case nest.Run(runs, lanes, limits):
            first = held_back(launched, scope, scope.base, limits)
            yield _run(launched, site, scope, runs.access, first, nest.Spread(DEPTH, lanes, None))
        case nest.Copy() as copy:
            yield _copy(launched, site, copy)
        case nest.Leave() as leave:
            yield _leave(launched, site, leave)
        case nest.LeaveBox(store, cols):
            scope, point = strip(launched, scope, scope["start"], cols)
            yield Touch(site, scope, store.access, point, store)


def touches(launched: Launched) -> list[Touch]:
    return [touch for site in launched.sites for touch in _touches(launched, site)]


@dataclass(frozen=True)
class Use:
    """Of `count` items of an area, from `index`."""

    site: Site
    place: Place
    index: tuple[Poly, ...]
    count: Poly
    writes: bool
    peer: Poly | None = None


def _cells(launched: Launched, site: Site) -> Iterator[tuple[nest.Cell, bool, Poly | None]]:
    """Each with whether it is written, and how far the statement reaches from it, if not by its own count."""
    scope, kernel = site.scope, launched.kernel
    match site.statement:
        case nest.Load(cell=nest.Cell() as cell) | nest.Keep(_, cell) | nest.Put(_, cell) | nest.Zero(cell):
            yield cell, True, None
        case nest.Recall(_, cell) | nest.Get(_, cell):
            yield cell, False, None
        case nest.Turn(cell, pitch, count, terms):
            yield cell, True, (launched.value(scope, terms) - 1) * pitch + launched.value(scope, count)
        case nest.Patch(_, sums, lefts, rights, terms):
            assert isinstance(kernel, CpuProduct)
            deep, below = launched.value(scope, terms), kernel.patch_rows - 1
            yield sums, True, ONE * (below * kernel.cols + kernel.patch_cols)
            yield lefts, False, deep + below * kernel.left_pitch
            yield rights, False, deep * kernel.patch_cols


def uses(launched: Launched) -> list[Use]:
    found = []
    for site in launched.sites:
        scope, peer = site.scope, site.statement.peer if isinstance(site.statement, nest.Put) else None
        for cell, writes, reach in _cells(launched, site):
            place = scope.places[cell.key, cell.name]
            launched.value(scope, place.area.flat(cell.index))  # which must not overflow
            index, count = launched.values(scope, cell.index), reach or launched.value(scope, cell.count)
            found.append(Use(site, place, index, count, writes, None if peer is None else launched.value(scope, peer)))
    return found
