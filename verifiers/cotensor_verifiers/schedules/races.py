"""No two threads use one place between barriers, if either writes it."""

import math
from collections.abc import Iterator
from itertools import combinations, combinations_with_replacement

from cotensor_verifiers.schedules import aliasing, coverage
from cotensor_verifiers.schedules.algebra import UndecidedError
from cotensor_verifiers.schedules.launches import Doubts, Launched
from cotensor_verifiers.schedules.polynomials import ONE, ZERO, Poly, same
from cotensor_verifiers.schedules.sites import Place, Scope, Site
from cotensor_verifiers.schedules.subject import Subject
from cotensor_verifiers.schedules.touches import Use
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.expressions import BLOCK, THREAD
from cotensor_world.lowering.nests.statements import Memory, Wait


def check(subject: Subject) -> Doubts:
    yield from (doubt for doubt in coverage.stored_once(subject) if doubt.twice)
    yield from coverage.apart(subject)
    for launched in subject.launches:
        written = {store.access.buffer for store in subject.stores(launched.stage)}
        for buffer in (access.buffer for access in launched.stage.loads):
            yield from launched.expect(buffer not in written, f"reads `{buffer.name}` while it writes it")
        yield from _barriers(subject, launched)
        yield from _overlaps(launched)
        yield from _own_partials(launched)
        uses = [use for use in subject.uses[launched] if not _is_private(launched, use.place)]
        for first, second in combinations_with_replacement(uses, 2):
            if first.place.area == second.place.area and (first.writes or second.writes):
                yield from _conflict(launched, first, second)
    yield from aliasing.check(subject)


def _is_private(launched: Launched, place: Place) -> bool:
    """An area that moves with a processor's thread is kept from the other threads' by `_overlaps`."""
    moves = not launched.on_gpu and launched.algebra.variables(place.start)
    return place.area.memory is Memory.STACK or bool(moves)


def _waits(sites: list[Site]) -> list[Wait]:
    return [site.statement.kind for site in sites if isinstance(site.statement, nest.Barrier)]


def _barriers(subject: Subject, launched: Launched) -> Doubts:
    if not all(scope.steady for _, scope in launched.each(nest.Barrier)):
        raise UndecidedError(f"{launched.launch.entry} has a barrier that some threads may not reach")
    cluster, uses = launched.launch.cluster, subject.uses[launched]
    if cluster > 1:
        rest = launched.algebra.remainder(launched.algebra.size(launched.launch.blocks), cluster)
        yield from launched.require(Scope(), [-rest], "is launched with a part of a cluster")
        yield from launched.expect(
            launched.launch.max_blocks % cluster == 0, "may be launched with a part of a cluster"
        )
    for use in uses:
        scope, waits = use.site.scope, _waits(launched.before(use.site))
        if use.peer is not None:
            started = [wait for wait in waits if wait in (Wait.ARRIVE, Wait.STARTED)] == [Wait.ARRIVE, Wait.STARTED]
            yield from launched.expect(started, "writes to a block that may not have started")
            later = _waits(launched.sites)[len(waits) :]
            yield from launched.expect(Wait.CLUSTER in later, "writes to a block that may have ended")
            yield from launched.expect(not scope.persistent, "has a cluster whose blocks take turns at the work")
            yield from launched.require(scope, same([scope.block], [scope[BLOCK.text]]), "is not its cluster's block")
        if isinstance(use.site.statement, nest.Recall):
            for copy in (other for other in uses if isinstance(other.site.statement, nest.Load)):
                between = waits[len(_waits(launched.before(copy.site))) :]
                yield from launched.expect(Wait.COPIES in between, "reads shared memory before its copies have landed")


def _overlaps(launched: Launched) -> Doubts:
    """Areas lie apart, each thread's from the others' too."""
    declared = {area: scope for area, scope in launched.each(nest.Area) if area.memory is not Memory.STACK}

    def ends(area: nest.Area) -> tuple[Poly, Poly]:
        place = declared[area].places[area.key, area.name]
        return place.start, place.start + math.prod(place.shape, start=ONE * area.item_bytes)

    def share_memory(first: nest.Area, second: nest.Area) -> bool:
        return first.memory is second.memory and (first.memory is Memory.SHARED or first.key == second.key)

    for first, second in (pair for pair in combinations(declared, 2) if share_memory(*pair)):
        (start, end), (other, last) = ends(first), ends(second)
        both = declared[second].given([end - other - 1])
        text = f"lays `{first.name}` at bytes {{}} to {{}}, and `{second.name}` from {{}}"
        yield from launched.require(both, [start - last], text, start, end, other)
        yield from launched.expect(first.alignment == second.alignment, "aligns neighbouring areas differently")
    for first, second in ((a, b) for a in declared for b in declared if share_memory(a, b)):
        scope = declared[first]
        if scope.worker and launched.algebra.variables(ends(first)[0]):
            twin, (_, own) = launched.twin(scope, "later"), scope.worker
            later, goal = scope.given([*twin.facts, twin(own) - own - 1]), twin(ends(second)[0]) - ends(first)[1]
            yield from launched.require(later, [goal], f"lays one thread's `{second.name}` on another's `{first.name}`")


def _own_partials(launched: Launched) -> Doubts:
    """A processor's threads each add to a row of a tally that is theirs alone."""
    workers = set()
    for site in launched.sites:
        if isinstance(site.statement, nest.Count | nest.Clear) and site.statement.partial is not None:
            loop, own = site.scope.worker or (0, launched.value(site.scope, site.statement.partial))
            goals = same([launched.value(site.scope, site.statement.partial)], [own])
            yield from launched.require(site.scope, goals, "adds to a partial result of another task")
            workers.add(loop)
    yield from launched.expect(len(workers) <= 1, "clears and adds to a tally in different loops")


def _meetings(launched: Launched, first: Use, second: Use) -> Iterator[bool]:
    """For each way that no barrier parts them, whether the first is in the next turn of its block."""
    remote = first.peer is not None or second.peer is not None
    parting = {Wait.CLUSTER} if remote else {Wait.THREADS, Wait.CLUSTER}
    if launched.on_gpu and first.place.area.memory is Memory.SCRATCH:
        parting = set()
    sites = [site for site in launched.sites if site.scope.persistent == first.site.scope.persistent]
    start, end = (sites.index(use.site) for use in (first, second))
    if not parting.intersection(_waits(sites[start:end])):
        yield False
    if first.site.scope.persistent and not parting.intersection(_waits(sites[end:] + sites[:start])):
        yield True


def _conflict(launched: Launched, first: Use, second: Use) -> Doubts:
    algebra, mine, theirs = launched.algebra, first.site.scope, second.site.scope
    cluster, turn = launched.launch.cluster, mine.values.get("turn", ZERO)

    def place(use: Use) -> tuple[Poly, ...]:
        """In a turn of its own, a block is still the same block."""
        block = use.site.scope.block
        if use.place.area.memory is Memory.SCRATCH or use.site.scope.persistent:
            return use.index
        return block if use.peer is None else algebra.quotient(block, cluster) * cluster + use.peer, *use.index

    def thread(scope: Scope) -> tuple[Poly, ...]:
        if not launched.on_gpu:
            return (ONE * scope.worker[0], scope.worker[1]) if scope.worker else (ZERO, algebra.variable("any", 2))
        private = scope.persistent and first.place.area.memory is Memory.SHARED
        return ZERO if private else scope.block, scope[THREAD.text]

    for next_turn in _meetings(launched, first, second):
        twin = launched.twin(theirs, "other")
        turns = same([turn + twin(turn)], [ONE]) if next_turn else same([turn], [twin(turn)])
        if not turn.symbols or (next_turn and not set(_waits(launched.sites)) & {Wait.THREADS, Wait.CLUSTER}):
            turns = ()
        both = mine.given(twin.facts + turns + same(place(first), twin.all(place(second))))
        other = twin(thread(theirs)[1])
        text = f"{'writes' if first.writes else 'reads'} a place in `{first.place.area.name}` that "
        text += f"{'thread' if launched.on_gpu else 'task'} {{}} {'writes' if second.writes else 'reads'}"
        goals = same(thread(mine), twin.all(thread(theirs)))
        yield from launched.require(both, goals, f"{text}, with no barrier between", other)
