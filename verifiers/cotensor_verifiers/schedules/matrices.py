"""What is particular to products and attention on a GPU: their sums, and what their templates take for granted."""

from collections.abc import Iterator, Mapping

from cotensor_verifiers.schedules.launches import Doubts, Launched, Occurrence, at
from cotensor_verifiers.schedules.polynomials import ONE, ZERO, Poly, inside, same
from cotensor_verifiers.schedules.sites import Scope
from cotensor_verifiers.schedules.subject import Subject
from cotensor_verifiers.schedules.templates import LINE, STRIP, Calls
from cotensor_verifiers.schedules.touches import Touch, held_back, operands, strip
from cotensor_world.dtypes import DType
from cotensor_world.lowering.matrix.planes import Plane
from cotensor_world.lowering.matrix.stage import AttentionStage, ProductStage
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.statements import Role
from cotensor_world.lowering.scalars import BATCH, COL, DEPTH, ROW, Access, Home
from cotensor_world.program import ALIGNMENT, TensorMap
from cotensor_world.sizes import Size


def memory(subject: Subject, launched: Launched) -> Doubts:
    """A template has the threads and the memory that it uses, and each plane is the tensor that it stands for."""
    calls, launch = launched.calls, launched.launch
    assert calls
    given = (launch.threads, launch.cluster) == (calls.threads, calls.cluster)
    yield from launched.expect(given, f"needs {calls.threads} threads, in clusters of {calls.cluster}")
    text = f"uses {calls.shared_bytes} bytes of shared memory, and has {launch.shared_bytes}"
    yield from launched.expect(calls.shared_bytes <= launch.shared_bytes, text)
    yield from launched.require(Scope(), [launched.grid - calls.cluster], "is launched with no blocks")
    if calls.s.get("split", 1) > 1:
        batches, *sides = launched.box(BATCH, ROW, COL).values()
        down, along = (launched.algebra.quotient(side + (STRIP - 1), STRIP) for side in sides)
        needed = batches * down * along * (calls.s["split"] * calls.s["lefts"] * calls.s["rights"] * STRIP * STRIP * 4)
        room = subject.room(launched.stage) if launched.stage in subject.plan.scratch else ZERO
        yield from launched.require(Scope(), [room - needed], "leaves {} bytes of sums in {} of scratch", needed, room)
    for touch in subject.touches[launched]:
        match touch.site.statement:
            case nest.Copy(number, plane, lines=lines, unit=unit, whole=whole):
                yield from _plane(subject, launched, touch.access, plane, whole and not calls.hopper)
                if calls.hopper:
                    box = LINE // plane.buffer.dtype.bytes, lines
                    yield from _map(subject, launched, launch.maps[number], plane, unit, box)
            case nest.LeaveBox(_, cols, number, plane, unit):
                yield from _plane(subject, launched, touch.access, plane, whole=True)
                yield from _map(subject, launched, launch.maps[number], plane, unit, (cols, STRIP))
                yield from launched.expect((plane.along, plane.across) == (COL, ROW), "stores a turned box")
        if isinstance(leave := touch.site.statement, nest.Leave | nest.LeaveBox):
            scope = touch.site.scope
            yield from launched.expect(leave.cols * touch.access.buffer.dtype.bytes <= LINE, "overfills a slot")
            goals = [scope["start"] - scope["left"], scope["left"] + scope["strip_cols"] - scope["start"] - leave.cols]
            yield from launched.require(
                scope, goals, "finishes columns from {} that it has no sums for", scope["start"]
            )


def _plane(subject: Subject, launched: Launched, access: Access, plane: Plane, whole: bool) -> Doubts:
    algebra, unit, name = subject.algebra, ALIGNMENT // plane.buffer.dtype.bytes, access.buffer.name
    yield from launched.expect(plane.buffer == access.buffer, f"copies another tensor for `{name}`")
    own = {loop: launched.extents[loop] for loop in (BATCH, plane.along, plane.across)}
    box = subject.box(own, (access.offset, plane.start, plane.pitch))
    offset, start, pitch = box.values
    place = start + box.point[plane.across] * pitch + box.point[plane.along]
    text = f"{launched.launch.entry} takes element {{}} of `{name}` for element {{}}"
    yield from box.require(same([place], [offset]), text, place, offset)
    for value in (start, pitch, *[own[plane.along]] * whole):
        text = f"{launched.launch.entry} takes {{}} elements of `{name}` for a multiple of 16 bytes"
        yield from box.require([-algebra.remainder(value, unit)], text, value)


def _map(subject: Subject, launched: Launched, own: TensorMap, plane: Plane, unit: int, box: tuple[int, int]) -> Doubts:
    algebra, plan, buffer, size = subject.algebra, subject.plan, plane.buffer, plane.buffer.dtype.bytes
    signature, in_scratch = plan.region.signature, buffer.home is Home.SCRATCH
    names = [(Home.INPUT, t.name) for t in signature.inputs] + [(Home.OUTPUT, t.name) for t in signature.outputs]
    argument = len(names) if in_scratch else names.index((buffer.home, buffer.name))
    extents = launched.stage.extents
    wanted = (extents[plane.along], extents[plane.across], plane.pitch * size, Size.of(unit * size))
    fits = (own.argument, own.element_bytes, own.box) == (argument, size, box)
    fits &= (*own.extents[:2], *own.strides) == wanted and own.start == (
        plan.scratch[buffer] if in_scratch else Size.of(0)
    )
    yield from launched.expect(fits, f"has a map that is not that of its plane of `{buffer.name}`")
    batches = subject.over(launched.stage, (plane.start,))
    (start,), planes = batches.values, algebra.minimum(algebra.size(own.extents[2]), ONE * 2**31)
    goals = (-algebra.remainder(start, unit), start, planes * unit - start - 1)
    yield from batches.require(goals, f"the map of `{buffer.name}` has no plane at element {{}}", start)


def pairs(launched: Launched) -> Doubts:
    """The threads of a warp fetch for, and work out, each point of their strip. None is held back within the stage."""
    stage = launched.stage
    assert isinstance(stage, ProductStage)
    groups: dict[tuple[str, nest.Statement], list[Scope]] = {}
    for site in launched.sites:
        statement, scope = site.statement, site.scope
        along = {Role.FINISH: COL, Role.CHANGE: DEPTH}.get(scope.role or Role.LOAD, "")
        if isinstance(statement, nest.Fetch):
            lanes = 2 if along else ALIGNMENT // stage.factor.dtype.bytes
            enough = statement.count * statement.run == (lanes if statement.along in statement.value.loops else 1)
            yield from launched.expect(enough, "fetches a part of a vector")
            scope = launched.walker.lanes(scope, statement.along, lanes)
        if isinstance(statement, nest.Fetch | nest.Run | nest.Compute):
            yield from _not_held_back(launched, site.scope, statement)
        if along and isinstance(statement, nest.Fetch | nest.Assign | nest.Pack):
            groups.setdefault((along, statement), []).append(launched.with_warp(scope))
    for (along, _), scopes in groups.items():
        box = launched.box(BATCH, ROW, along)
        yield from launched.once(box, (at(scope, scope.point, box) for scope in scopes), "a value is worked out")


def _not_held_back(launched: Launched, scope: Scope, statement: nest.Fetch | nest.Run | nest.Compute) -> Doubts:
    point = scope.point
    if isinstance(statement, nest.Fetch):
        scope = launched.walker.count(scope, "n", statement.count)
        point[statement.along] += scope["n"] * statement.run
    held = held_back(launched, scope, point, statement.limits)
    for loop, _ in statement.limits:
        within = scope.given([launched.extents[loop] - point[loop] - 1])
        yield from launched.require(
            within, [held[loop] - point[loop]], "reads for {} in place of {}", held[loop], point[loop]
        )


def sums(subject: Subject, launched: Launched) -> Doubts:
    calls, stage = launched.calls, launched.stage
    assert calls and isinstance(stage, ProductStage)
    if isinstance(stage, AttentionStage):
        yield from _attention(subject, launched, calls, stage)
    elif calls.name != "join":
        yield from _depth(subject, launched, calls, stage)
        yield from _parts(subject, launched, calls)


def _copies(subject: Subject, launched: Launched, number: int) -> Iterator[tuple[nest.Copy, Touch]]:
    for touch in subject.touches[launched]:
        if isinstance(copy := touch.site.statement, nest.Copy) and copy.operand == number:
            yield copy, touch


def _depth(subject: Subject, launched: Launched, calls: Calls, stage: ProductStage) -> Doubts:
    """Each tile gets each term of each operand once, where the template looks for it, and zeros past the depth."""
    s, factor, start = calls.s, stage.factor.dtype, 0
    size, narrowest = factor.bytes, min(dtype.bytes for dtype in calls.types.values())
    fits = (s["deep"] * narrowest, s["lefts"], s["rights"]) == (LINE, len(stage.lefts), len(stage.rights))
    yield from launched.expect(fits, "has steps that are not one line of the narrowest operand")
    readable = {factor, *(DType.I8, DType.F8E4M3) * (size == 2 and not calls.hopper)}
    yield from launched.expect(readable >= {*calls.types.values()}, "holds an operand that its template cannot widen")
    for number in range(len(operands(launched))):
        side = _Side(launched, calls, is_left=number < len(stage.lefts), start=start)
        found: list[Occurrence] = []
        for copy, touch in _copies(subject, launched, number):
            yield from side.copied(copy, touch.site.scope)
            found.append(side.reaching(touch.scope, touch.point, copy.shares))
        for fill, outer in (pair for pair in launched.each(nest.Fill) if pair[0].operand == number):
            ends = [site for site in launched.sites if any(site.statement is inner for inner in nest.within(fill.body))]
            for site in ends:
                if isinstance(end := site.statement, nest.Run | nest.Pack):
                    scope = (
                        site.scope if site.scope.along else launched.walker.lanes(site.scope, DEPTH, ALIGNMENT // size)
                    )
                    scope = scope.given(launched.walker.facts(scope, end.kept))
                    yield from side.filled(fill, outer, scope, factor)
                    found.append(side.reaching(scope, scope.point, shares=False))
        yield from launched.once(side.box, found, f"a term of operand {number} is loaded")
        start += side.lines * side.deep * side.dtype.bytes
    yield from launched.expect(start <= s["stage_bytes"], f"loads {start} bytes into a stage of {s['stage_bytes']}")


class _Side:
    """One operand of a product, in slabs one line deep, which start at byte `start` of a stage."""

    def __init__(self, launched: Launched, calls: Calls, is_left: bool, start: int) -> None:
        s, self.launched, self.start = calls.s, launched, start
        self.loop, self.first, self.lines = (ROW, "tile.top", s["rows"]) if is_left else (COL, "tile.left", s["cols"])
        self.turned, self.deep = s["turned_left" if is_left else "turned_right"], s["deep"]
        self.dtype = calls.types["Left" if is_left else "Right"]
        self.slab = LINE // self.dtype.bytes
        self.other, self.wide = ("tile.left", s["cols"]) if is_left else ("tile.top", s["rows"])
        self.sharers = s["cluster_cols" if is_left else "cluster_rows"]
        tiles = launched.algebra.quotient(launched.extents[COL if is_left else ROW] - 1, self.wide * self.sharers) + 1
        self.box = launched.box(BATCH, self.loop, DEPTH) | {"tile": tiles * self.sharers}

    def reaching(self, scope: Scope, point: Mapping[str, Poly], shares: bool) -> Occurrence:
        tile = self.launched.algebra.quotient(scope[self.other], self.wide)
        if shares:
            scope = self.launched.walker.count(scope, "receiver", 2)
            tile = self.launched.algebra.quotient(tile, self.sharers) * self.sharers + scope["receiver"]
        return at(scope, {**point, "tile": tile}, self.box)

    def _slab_of(self, scope: Scope, term: Poly) -> tuple[Poly, Poly, tuple[Poly, ...]]:
        """The byte where a term's slab starts, the term's place in that slab, and goals that put it in this step."""
        deeper = term - scope["step"] * self.deep
        number = self.launched.algebra.quotient(deeper, self.slab)
        return (
            number * (self.lines * LINE) + self.start,
            deeper - number * self.slab,
            inside([deeper], [ONE * self.deep]),
        )

    def copied(self, copy: nest.Copy, scope: Scope) -> Doubts:
        launched, plane = self.launched, copy.plane
        to, x, y = launched.values(scope, (copy.to, copy.x, copy.y))
        order = (self.loop, DEPTH) if self.turned else (DEPTH, self.loop)
        fits = (plane.along, plane.across, plane.buffer.dtype, copy.shares) == (*order, self.dtype, self.sharers > 1)
        yield from launched.expect(fits, "copies an operand in a way that its template does not expect")
        own, term = (x, y) if self.turned else (y, x)
        slab, place, goals = self._slab_of(scope, term)
        line = own - scope[self.first] + place
        goals += (*same([to], [line * LINE + slab]), line, -line + (self.lines - copy.lines))
        goals += (-place + (self.slab - copy.lines if self.turned else 0),)
        yield from launched.require(scope, goals, "copies an operand to byte {} of a stage, which is not its place", to)

    def filled(self, fill: nest.Fill, outer: Scope, scope: Scope, factor: DType) -> Doubts:
        launched, base, term = self.launched, scope.base, scope.point[DEPTH]
        fits = (fill.lines, self.dtype, self.turned) == (self.lines, factor, False)
        yield from launched.expect(fits, "fills other lines than its tile's")
        slab, place, goals = self._slab_of(scope, base[DEPTH])
        mine = launched.value(outer, fill.to), base[self.loop], place * factor.bytes
        goals += same(mine, (slab, scope[self.first] + scope["line"], scope["byte"]))
        yield from launched.require(scope, goals, "fills a line with the terms of another")
        yield from launched.require(scope, [launched.extents[DEPTH] - term - 1], "takes term {}, past the depth", term)


def _parts(subject: Subject, launched: Launched, calls: Calls) -> Doubts:
    """The parts of a split depth are each left once, for a launch that joins as many."""
    if calls.s["split"] == 1 and not any(launched.each(nest.LeavePart)):
        return
    joins = [other.calls for other in subject.launches if other.kernel is launched.kernel and other is not launched]
    yield from launched.expect([join and join.s for join in joins] == [calls.s], "has parts that are not all joined")
    box, found = launched.box(BATCH, ROW, COL) | {"part": ONE * calls.s["split"]}, []
    for _, outer in launched.each(nest.LeavePart):
        scope, point = strip(launched, outer, outer["left"], calls.s["strip_cols"])
        found.append(at(scope, point | {"part": scope["part"]}, box))
    yield from launched.once(box, found, "a part of a sum is left")


def _attention(subject: Subject, launched: Launched, calls: Calls, stage: AttentionStage) -> Doubts:
    s, scores = calls.s, stage.scores
    for number, (name, role) in enumerate((("query", Role.QUERIES), ("key", Role.KEYS), ("value", Role.VALUES))):
        (along, across), lines = stage.ORDERS[number], s["keys" if number else "rows"]
        box, found = launched.box(BATCH, across, along), []
        for copy, touch in _copies(subject, launched, number):
            scope = touch.site.scope
            to, x, y = launched.values(scope, (copy.to, copy.x, copy.y))
            fits = (scope.role, copy.lines, copy.plane.along, copy.plane.across) == (role, lines, along, across)
            yield from launched.expect(fits, f"copies the {role} in a way that its template does not expect")
            goals = (*same([to, y], [x * (2 * lines), scope["line"]]), -to + (s[f"{name}_bytes"] - lines * LINE))
            yield from launched.require(scope, goals, f"copies the {role} to byte {{}}, which is not their place", to)
            found.append(at(touch.scope, touch.point, box))
        yield from launched.once(box, found, f"an element of the {role} is loaded")
        used = ONE * s["cols" if role is Role.VALUES else "head"]
        goals = (used - box[along], -used * (2 * lines) + s[f"{name}_bytes"])
        yield from launched.require(Scope(), goals, f"multiplies {{}} elements of each of the {role}", used)
    spans = list(launched.each(nest.Span))
    same_limits = [(span.lows, span.highs) for span, _ in spans] == [(scores.lows, scores.highs)]
    flags = (s["has_lows"], s["changes"]) == (bool(scores.lows), scores.value is not stage.similarity)
    yield from launched.expect(same_limits and flags, "masks other keys than its stage does")
    for span, scope in spans:
        ends = [launched.algebra.minimum(scope[end], launched.extents[ROW] - 1) for end in ("top", "bottom")]
        yield from launched.require(scope, same(launched.values(scope, span.ends), ends), "masks for the wrong rows")
    for limit in scores.lows + scores.highs:  # Where it is linear in the row, its ends bound it.
        box_of_limit = subject.box(launched.box(BATCH), ())
        row = subject.algebra.variable("row", launched.extents[ROW])
        at_row, at_0, at_1 = (subject.algebra.size(limit, box_of_limit.point | {ROW: r}) for r in (row, ZERO, ONE))
        goals = same([at_row], [at_0 + (at_1 - at_0) * row])
        yield from box_of_limit.require(goals, "a limit of the keys does not move steadily with the row")
