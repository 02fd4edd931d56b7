"""No access is out of bounds: a statement's points lie in its stage, and every point's index lies in its tensor."""

import math

from cotensor_verifiers.schedules import matrices
from cotensor_verifiers.schedules.launches import Doubts, Launched, spoken
from cotensor_verifiers.schedules.polynomials import ONE, ZERO, Poly, inside, same
from cotensor_verifiers.schedules.subject import Subject
from cotensor_verifiers.schedules.touches import Touch, Use, Vector
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.scalars import Access
from cotensor_world.lowering.stage import AnyStage
from cotensor_world.program import ALIGNMENT, FLAG_BYTES


def check(subject: Subject) -> Doubts:
    yield from _scratch(subject)
    for launched in subject.launches:
        for touch in subject.touches[launched]:
            yield from _within_stage(subject, launched, touch)
        for access in dict.fromkeys(touch.access for touch in subject.touches[launched]):
            yield from _within_tensor(subject, launched.stage, access)
        for touch in subject.touches[launched]:
            yield from _lanes(launched, touch, touch.vector) if touch.vector else ()
        yield from _areas(subject, launched)
        for use in subject.uses[launched]:
            yield from _within_area(launched, use)
        yield from matrices.memory(subject, launched) if launched.calls else ()


def _scratch(subject: Subject) -> Doubts:
    plan, algebra, everywhere = subject.plan, subject.algebra, subject.box({}, ())
    sizes = {buffer: algebra.size(buffer.elements) * buffer.dtype.bytes for buffer in plan.fusion.scratch}
    first = algebra.size(next(iter(plan.scratch.values())))
    yield from everywhere.require([first - FLAG_BYTES * bool(plan.region.takes)], "the flag of takes has no room")
    for key, start in ((key, algebra.size(start)) for key, start in plan.scratch.items() if key is not None):
        needed, room = next((size for buffer, size in sizes.items() if buffer == key), ZERO), subject.room(key)
        yield from everywhere.require([start, room - needed], "a buffer of {} bytes has {} of scratch", needed, room)
        yield from everywhere.require([-algebra.remainder(start, ALIGNMENT)], "scratch is used from byte {}", start)
    end, given = algebra.size(plan.scratch[None]), algebra.size(plan.program.scratch_bytes)
    yield from everywhere.require([given - end], "{} bytes of scratch are used, and {} are asked for", end, given)


def _within_stage(subject: Subject, launched: Launched, touch: Touch) -> Doubts:
    access = touch.access
    for loop, extent in subject.extents(launched.stage, access).items():
        if loop in access.offset.symbols:
            text = f"touches `{access.buffer.name}` for {spoken(loop)} {{}} of {{}}"
            yield from launched.require(
                touch.scope, inside([touch.point[loop]], [extent]), text, touch.point[loop], extent
            )


def _within_tensor(subject: Subject, stage: AnyStage, access: Access) -> Doubts:
    box = subject.over(stage, access.index, access)
    for axis, (index, extent) in enumerate(zip(box.values, access.buffer.shape, strict=True)):
        limit = subject.algebra.size(extent)
        text = f"axis {axis} of `{access.buffer.name}` is indexed by {{}}, and its extent is {{}}"
        yield from box.require(inside([index], [limit]), text, index, limit)


def _lanes(launched: Launched, touch: Touch, vector: Vector) -> Doubts:
    """Each lane of a vector is the element of its own point, and each piece is aligned and ends within the tensor."""
    algebra, access, scope, pieces = launched.algebra, touch.access, vector.scope, vector.pieces
    first = algebra.size(access.offset, vector.base) + (pieces.start if pieces else 0)

    def gap(lane: Poly, place: Poly) -> Poly:
        moved = {loop: value + lane if loop == scope.along else value for loop, value in vector.base.items()}
        return algebra.size(access.offset, moved) - first - place

    if pieces is None or pieces.whole:
        gaps = [gap(scope["l"], scope["l"] * vector.stride)]
    else:
        gaps = [gap(ONE * lane, ONE * place) for lane, place in enumerate(pieces.places)]
    name = access.buffer.name
    for found in gaps:
        yield from launched.require(
            scope, same([found], [ZERO]), f"takes a lane of `{name}` from {{}} elements off", found
        )
    if pieces and pieces.width > 1:
        yield from launched.expect(min(pieces.places) >= 0, f"takes a lane of `{name}` from before its vector")
        text = f"moves {pieces.width} elements of `{name}` at once"
        rest = algebra.remainder(algebra.spelled_out(first), pieces.width)
        yield from launched.require(scope, [-rest], f"{text}, from element {{}}", first)
        elements = algebra.size(access.buffer.elements)
        if not pieces.whole:
            goal = -algebra.remainder(elements, pieces.width)
            yield from launched.require(scope, [goal], f"{text}, which can pass the last of its {{}}", elements)


def _areas(subject: Subject, launched: Launched) -> Doubts:
    for area, scope in launched.each(nest.Area):
        place = scope.places[area.key, area.name]
        end = place.start + math.prod(place.shape, start=ONE * area.item_bytes) + (area.alignment - 1)
        if area.memory is not nest.Memory.STACK:
            room = ONE * launched.launch.shared_bytes if area.memory is nest.Memory.SHARED else subject.room(area.key)
            text = f"lays `{area.name}` from byte {{}} to {{}} of {area.memory} memory, and has {{}}"
            yield from launched.require(scope, [place.start, room - end], text, place.start, end, room)
            unit = max(math.gcd(area.item_bytes, ALIGNMENT), area.alignment)
            goal = -launched.algebra.remainder(place.start, unit)
            yield from launched.require(scope, [goal], f"lays `{area.name}` at the unaligned byte {{}}", place.start)


def _within_area(launched: Launched, use: Use) -> Doubts:
    scope, name = use.site.scope, use.place.area.name
    for axis, (index, extent) in enumerate(zip(use.index, use.place.shape, strict=True)):
        end = index + (use.count if axis == len(use.index) - 1 else 1)
        text = f"uses items {{}} to before {{}} of axis {axis} of `{name}`, which has {{}}"
        yield from launched.require(scope, [index, extent - end], text, index, end, extent)
    if use.peer is not None:
        goals = inside([use.peer], [ONE * launched.launch.cluster])
        yield from launched.require(scope, goals, "writes to block {} of its cluster", use.peer)
