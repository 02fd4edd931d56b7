"""Each element is written exactly once, and nothing is read that has not been written."""

import math
from collections.abc import Hashable, Iterator
from itertools import combinations

from cotensor_verifiers.schedules import matrices
from cotensor_verifiers.schedules.launches import Doubt, Doubts, Launched
from cotensor_verifiers.schedules.polynomials import ONE, ZERO, Poly, inside, same
from cotensor_verifiers.schedules.sites import Scope, Site
from cotensor_verifiers.schedules.subject import Subject
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.rows import RowKernel
from cotensor_world.lowering.scalars import Home


def check(subject: Subject) -> Doubts:
    yield from stored_once(subject)
    yield from apart(subject)
    yield from _counts(subject)
    yield from _reads(subject)
    for launched in subject.launches:
        if isinstance(launched.kernel, RowKernel):
            yield from _held(subject, launched)
        elif launched.calls:
            yield from matrices.pairs(launched)


def stored_once(subject: Subject) -> Doubts:
    """The schedule makes each store for each point of its stage once, and for no other."""
    for kernel in subject.plan.kernels:
        launches = [launched for launched in subject.launches if launched.kernel is kernel]
        for store, box in subject.stores(kernel.stage).items():
            name = store.access.buffer.name
            made = {own: [touch for touch in subject.touches[own] if touch.store == store] for own in launches}
            launched, *others = [own for own in launches if made[own]] or launches[:1]
            if others:
                yield Doubt(f"{launched.launch.entry} and {others[0].launch.entry} both write `{name}`", twice=True)
            points = [(touch.scope, [touch.point[loop] for loop in box]) for touch in made[launched]]
            yield from launched.once(box, points, f"`{name}` is written")
            for scope, point in points:
                for doubt in launched.require(scope, inside(point, box.values()), f"writes `{name}` outside its stage"):
                    yield Doubt(doubt.text, doubt.witness, twice=True)


def apart(subject: Subject) -> Doubts:
    """No two points, of one store or of two, have the same element."""
    for buffer, writers in subject.writers.items():
        boxes = []
        for number, (_, store, extents) in enumerate(writers):
            sizes = (*store.access.index, store.access.offset)
            boxes.append(subject.box(extents, sizes, number or None))
            if found := boxes[-1].collision(lambda: subject.box(extents, sizes, "other")):  # noqa: B023
                yield Doubt(f"one element of `{buffer.name}` is written for both {found[1]}", found[0], twice=True)
        for first, second in combinations(boxes, 2):
            if found := first.meeting(second):
                yield Doubt(f"two stores write one element of `{buffer.name}`, for {found[1]}", found[0], twice=True)


def _counts(subject: Subject) -> Doubts:
    """As many different elements as there are, all of them inside, are all of them."""
    for buffer, writers in subject.writers.items():
        parts = subject.parts(buffer)
        text = f"`{buffer.name}` is written outside its shape, or where it should stay as it is"
        for _, store, extents in writers:
            box = subject.box(extents, (*store.access.index, store.access.offset))
            places = (([at - start for at, start in zip(box.values, corner, strict=False)], n) for corner, n in parts)
            yield from min((list(box.require(inside(*place), text)) for place in places), key=len)
        count = sum((math.prod(extents.values(), start=ONE) for _, _, extents in writers), ZERO)
        elements = sum((math.prod(sides, start=ONE) for _, sides in parts), ZERO)
        text = f"{{}} elements of `{buffer.name}` are written, and it has {{}}"
        yield from subject.box({}, ()).require(same([count], [elements]), text, count, elements)


def _reads(subject: Subject) -> Doubts:
    stages = [kernel.stage for kernel in subject.plan.kernels]
    for number, stage in enumerate(stages):
        for access in (access for access in stage.loads if access.buffer.home is not Home.INPUT):
            writers, name = subject.writers.get(access.buffer, ()), access.buffer.name
            if not writers or any(stages.index(writer) >= number for writer, _, _ in writers):
                yield Doubt(f"stage{number} reads `{name}` before it has been written")
            box = subject.over(stage, access.index)
            goals = inside(box.values, subject.filled(access.buffer))
            yield from box.require(goals, f"stage{number} reads a part of `{name}` that is never written")


Slot = tuple[Site, Hashable, Scope, tuple[Poly, ...]]
"""Where a value waits between two statements of one thread: what it is, for which points, and at which index."""


def _slots(subject: Subject, launched: Launched, filling: bool) -> Iterator[Slot]:
    kernel, cells = launched.kernel, {use.site: use.index for use in subject.uses[launched]}
    assert isinstance(kernel, RowKernel)
    moved = {touch.site: touch.scope for touch in subject.touches[launched]}
    for site in launched.sites:
        scope, vector = site.scope, (site.scope["k"],) if "k" in site.scope.values else ()
        match site.statement, filling:
            case nest.Load(value, _, _, cell), True:
                yield site, (value, cell and cell.name), moved[site], cells.get(site, vector)
            case (nest.Keep(value, cell), True) | (nest.Recall(value, cell), _):
                lanes = scope if scope.along else launched.walker.lanes(scope, kernel.sized.variable, kernel.vector)
                in_registers = filling and isinstance(site.statement, nest.Recall)
                yield site, (value, None if in_registers else cell.name), lanes, vector if in_registers else cells[site]
            case nest.Compute(values, reads), False:
                waiting = (value for value in values if value.read and all(value is not r.value for r in reads))
                yield from ((site, (value, None), scope, vector) for value in waiting)
            case nest.Assign(stores), True:
                yield from ((site, store, scope, ()) for store in stores)
            case nest.Total(tally), True:
                yield site, nest.store_for(tally), scope, ()
            case nest.Save(store) | nest.Stream(store), False:
                yield site, store, moved[site], ()


def _held(subject: Subject, launched: Launched) -> Doubts:
    """What a thread takes from its registers, or from a row that it keeps, it put there for the same point."""
    fills = list(_slots(subject, launched, filling=True))
    for site, key, scope, index in _slots(subject, launched, filling=False):
        loops = [loop for loop in scope.point if loop in launched.extents]
        point, earlier = [scope.point[loop] for loop in loops], launched.before(site)
        if not isinstance(site.statement, nest.Save | nest.Stream):
            scope = scope.given(inside(point, [launched.extents[loop] for loop in loops]))
        doubts = [Doubt(f"{launched.launch.entry} uses a value that it has not loaded or worked out")]
        for _, _, source, place in (fill for fill in fills if fill[1] == key and fill[0] in earlier):
            goals = source.facts + same((*index, *point), (*place, *(source.point[loop] for loop in loops)))
            doubts = doubts and list(launched.require(scope, goals, "uses a value that it holds for no such point"))
        yield from doubts
    kept = (use for use in subject.uses[launched] if use.writes)
    for use in (use for use in kept if isinstance(use.site.statement, nest.Load | nest.Keep)):
        for _, _, scope, index in (fill for fill in fills if fill[0] is use.site):
            outer = (scope[name] for name in ("block", "row", "threadIdx.x", "l") if name in scope.values)
            algebra = launched.algebra
            moving = scope.counted - algebra.variables(*outer)
            twin = launched.twin(scope, "again", algebra.variables(*scope.values.values()) - moving)
            again = scope.given(twin.facts + same(index, twin.all(index)))
            goals = same(scope.point.values(), twin.all(scope.point.values()))
            yield from launched.require(again, goals, "keeps two of its columns in one place")
