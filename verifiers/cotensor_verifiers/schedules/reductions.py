"""Each reduction takes each of its terms exactly once, and whoever uses a result has all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cotensor_verifiers.schedules import matrices, patches
from cotensor_verifiers.schedules.launches import Doubt, Doubts, Launched, Twin
from cotensor_verifiers.schedules.polynomials import ONE, ZERO, Facts, Poly, inside, same
from cotensor_verifiers.schedules.sites import Scope, Site
from cotensor_verifiers.schedules.solver import Case
from cotensor_verifiers.schedules.subject import Subject
from cotensor_verifiers.schedules.templates import WARP
from cotensor_verifiers.schedules.touches import Use
from cotensor_world.lowering.matrix.cpu import CpuProduct
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.expressions import THREAD
from cotensor_world.lowering.scalars import COL, ROW, Scalar, Tally
from cotensor_world.lowering.stage import Reduction, Stage
from cotensor_world.region import REDUCTIONS, ordered


def check(subject: Subject) -> Doubts:
    published: dict[Reduction, Use] = {}
    for launched in subject.launches:
        if not isinstance(stage := launched.stage, Stage):
            kernel = launched.kernel
            yield from (
                patches.sums(launched, kernel) if isinstance(kernel, CpuProduct) else matrices.sums(subject, launched)
            )
            continue
        begins = [site for site in launched.sites if isinstance(site.statement, nest.Begin)]
        for begin in begins:
            yield from _State(subject, launched, begin, published).check()
        for tally in stage.tallies:
            yield from _tally(launched, tally)


def _swept(launched: Launched, scopes: Sequence[Scope], what: str) -> Doubts:
    box = {loop: launched.extents[loop] for loop in (ROW, COL)}
    points = [(scope, [scope.point[loop] for loop in box]) for scope in scopes]
    yield from launched.once(box, points, f"a term of {what} is taken")
    for scope, (_, col) in points:
        text = f"takes column {{}} of {{}} into {what}"
        yield from launched.require(scope, inside([col], [box[COL]]), text, col, box[COL])


def _tally(launched: Launched, tally: Tally) -> Doubts:
    what = f"the {tally.op} down the rows"
    counts = [
        site for site in launched.sites if isinstance(site.statement, nest.Count) and site.statement.tally == tally
    ]
    yield from _swept(launched, [site.scope for site in counts], what)
    for site in counts:
        scope, earlier = site.scope, [other.statement for other in launched.before(site)]
        yield from launched.require(scope, inside([scope["row"]], [launched.extents[ROW]]), f"takes no row into {what}")
        if not launched.on_gpu:
            cleared = any(isinstance(other, nest.Clear) and other.tally == tally for other in earlier)
            yield from launched.expect(cleared, f"adds to {what} before it is cleared")
            continue
        totals = [inner for total, inner in launched.each(nest.Total) if total.tally == tally and total not in earlier]
        yield from launched.expect(len(totals) == 1, f"does not leave {what} once, at its end")
        for total in totals:
            mine, left = ([own["k"], own["l"], own.point[COL]] for own in (scope, total))
            yield from launched.require(scope, total.facts + same(mine, left), f"leaves {what} in another column")


@dataclass(frozen=True)
class _Flow:
    """Each occurrence is one way in which what `source` added up has reached the state of `holder`."""

    facts: Facts
    counted: frozenset[str]
    holder: tuple[Poly, ...]
    source: tuple[Poly, ...]
    key: tuple[Poly, ...]
    """The source's."""


def _inputs(statement: nest.Statement) -> list[Scalar]:
    match statement:
        case nest.Add(reduction):
            return [reduction.term]
        case nest.Assign(stores):
            return [store.value for store in stores]
        case nest.Write(store):
            return [store.value]
        case nest.Count(tally):
            return [tally.value]
    return []


class _State:
    """Follows the states of one reduction from where they begin. Each is named by its unit, thread and lane."""

    def __init__(self, subject: Subject, launched: Launched, site: Site, published: dict[Reduction, Use]) -> None:
        assert isinstance(site.statement, nest.Begin) and isinstance(launched.stage, Stage)
        self.launched, self.algebra, self.published = launched, launched.algebra, published
        self.begin, self.home, self.across = site.statement, site.scope, launched.stage.across
        self.reduction, self.what = self.begin.reduction, f"the {self.begin.reduction.reducer}"
        later = launched.sites[launched.sites.index(site) + 1 :]
        ends = (n for n, other in enumerate(later) if isinstance(other.statement, nest.Begin) and self._is_own(other))
        self.sites = later[: next(ends, None)]
        self.uses = {use.site: use for use in subject.uses[launched]}
        self.turn = self.algebra.variables(self.home.values.get("turn", ZERO))
        self.states = launched.walker.count(self.home, "l", self.begin.lanes if self.across or self._adds else 1)
        """Those that may be given terms."""
        first = launched.twin(self.states, "source", self.turn)
        own, key = first.all(self._name(self.states, self.states["l"])), first.all(self._key(self.states))
        self.flows = [_Flow(first.facts, first.counted, own, own, key)]
        self.boards: list[tuple[Use, list[_Flow]]] = []
        self._twins = 0

    def _is_own(self, site: Site) -> bool:
        return getattr(site.statement, "reduction", None) == self.reduction

    def _lane(self, scope: Scope) -> Poly:
        return scope["l"] if self.across else ZERO

    def _name(self, scope: Scope, lane: Poly) -> tuple[Poly, ...]:
        if self.launched.on_gpu:
            return scope.block, scope[THREAD.text], lane
        return *map(Poly.of, sorted(self.home.counted)), lane

    def _key(self, scope: Scope) -> tuple[Poly, ...]:
        """The states with the same key are those that must be merged."""
        return scope["row"] + self._lane(scope), ZERO if self.begin.parts is None else scope["part"]

    def _twin(self, scope: Scope) -> Twin:
        self._twins += 1
        return self.launched.twin(scope, f"step{self._twins}", self.turn)

    def _taken(self, flows: list[_Flow], twin: Twin, lane: Poly, source: tuple[Poly, ...], *more: Poly) -> list[_Flow]:
        """Each execution of `twin` takes what the state `source` holds."""
        holder = twin.all(self._name(twin.scope, lane))
        return [
            replace(
                f,
                facts=f.facts + twin.facts + more + same(f.holder, source),
                counted=f.counted | twin.counted,
                holder=holder,
            )
            for f in flows
        ]

    def check(self) -> Doubts:
        yield from self._terms()
        result: list[_Flow] = []
        for site in self.sites:
            statement, scope = site.statement, site.scope
            if isinstance(statement, nest.Fold) and self.reduction in statement.reductions:
                self._fold(scope, statement.half)
            elif isinstance(statement, nest.Results) and self.reduction in statement.reductions:
                result = self.flows
                yield from self.launched.expect(
                    self.begin.parts is None or not self._adds, f"uses a part of {self.what}"
                )
            elif self._is_own(site):
                yield from self._step(site)
            needs = ordered(_inputs(statement), lambda value: () if value.op in REDUCTIONS else value.args)
            if self.reduction.result in needs:
                yield from self._complete(result, scope)

    def _step(self, site: Site) -> Doubts:
        statement, scope, use = site.statement, site.scope, self.uses.get(site)
        shared = use is not None and use.place.area.memory is nest.Memory.SHARED
        if isinstance(statement, nest.Shuffle):
            yield from self._shuffle(scope, statement.width, statement.stride)
        elif use and isinstance(statement, nest.Put):
            if shared:
                self.boards.append((use, self.flows))
            else:
                yield from self._publish(use)
        elif use and shared and isinstance(statement, nest.Get):
            self.flows = self.flows * statement.merges + list(self._collected(use))
        else:
            merges = not isinstance(statement, nest.Get) or statement.merges
            yield from self.launched.expect(
                merges and not self._twins, f"adds to {self.what} after merging, or loses it"
            )

    @property
    def _adds(self) -> list[Scope]:
        return [site.scope for site in self.sites if isinstance(site.statement, nest.Add) and self._is_own(site)]

    def _terms(self) -> Doubts:
        """The columns of the row; or, for each part of it, what every part left in an earlier phase."""
        launched = self.launched
        gets = (self.uses[site] for site in self.sites if isinstance(site.statement, nest.Get) and self._is_own(site))
        gathers = [use for use in gets if use.place.area.memory is nest.Memory.SCRATCH]
        parts = ONE if self.begin.parts is None else launched.value(self.home, self.begin.parts)
        for scope in self._adds:
            lane = scope["l"] if self.across or not launched.on_gpu else ZERO
            goals = inside([lane, self._key(scope)[1]], [ONE * self.begin.lanes, parts])
            yield from launched.require(
                scope,
                goals + same(self._key(scope), self._key_at_home(scope)),
                f"has no state for a term of {self.what}",
            )
        if not gathers:
            yield from _swept(launched, self._adds, self.what)
            return
        left = self.published.get(self.reduction)
        alike = left is not None and all(use.place == left.place for use in gathers)
        yield from launched.expect(alike and not self._adds, f"gathers parts of {self.what} that were not left so")
        box = {ROW: launched.extents[ROW], "part": parts, "other part": gathers[0].place.shape[0]}
        points = [(use.site.scope, (*self._key(use.site.scope), use.index[0])) for use in gathers]
        yield from launched.once(box, points, f"a part of {self.what} is gathered")
        for use, (scope, point) in zip(gathers, points, strict=True):
            goals = same(use.index[1:], point[:1]) + inside(point[1:], list(box.values())[1:])
            yield from launched.require(scope, goals, f"gathers a part of {self.what} of another row, or none")

    def _key_at_home(self, scope: Scope) -> tuple[Poly, ...]:
        return self._key(replace(self.home, values={**self.home.values, "l": scope.values.get("l", ZERO)}))

    def _publish(self, use: Use) -> Doubts:
        launched, scope = self.launched, use.site.scope
        self.published[self.reduction] = use
        parts = ONE if self.begin.parts is None else launched.value(self.home, self.begin.parts)
        goals = same((*use.index, *use.place.shape), (*self._key(scope)[::-1], parts, launched.extents[ROW]))
        yield from launched.require(scope, goals, f"leaves a part of {self.what} in another's place")
        yield from launched.once(
            {"part": parts, ROW: launched.extents[ROW]}, [(scope, use.index)], f"{self.what} is left"
        )
        yield from self._complete(self.flows, scope)

    def _fold(self, scope: Scope, half: int) -> None:
        scope = self.launched.walker.count(self.launched.walker.count(scope, "l", half), "side", 2)
        twin = self._twin(scope)
        self.flows = self._taken(
            self.flows, twin, scope["l"], twin.all(self._name(scope, scope["l"] + scope["side"] * half))
        )

    def _shuffle(self, scope: Scope, width: int, stride: int) -> Doubts:
        launched, algebra, thread = self.launched, self.algebra, scope[THREAD.text]
        if width == 1:
            return
        yield from launched.expect(WARP % (width * stride) == 0, f"shuffles {self.what} beyond a warp")
        other = launched.twin(scope, "other", algebra.variables(*scope.values.values()) - algebra.variables(thread))
        warp = algebra.quotient(thread, WARP)
        yield from launched.require(scope.given(same([warp], [other(warp)])), other.facts, "shuffles in part of a warp")
        scope = launched.walker.count(scope, "partner", width)
        partner = thread + (scope["partner"] - algebra.remainder(algebra.quotient(thread, stride), width)) * stride
        twin, lane = self._twin(scope), self._lane(scope)
        self.flows = self._taken(self.flows, twin, lane, twin.all((scope.block, partner, lane)))

    def _collected(self, get: Use) -> Iterator[_Flow]:
        cluster, scope = self.launched.launch.cluster, get.site.scope
        for put, flows in (board for board in self.boards if board[0].place == get.place):
            source = put.site.scope
            sender, taker = self._twin(source), self._twin(scope)
            target = source.block
            if put.peer is not None:
                target = self.algebra.quotient(source.block, cluster) * cluster + put.peer
            sent = self._taken(flows, sender, self._lane(source), sender.all(self._name(source, self._lane(source))))
            meets = same(sender.all((target, *put.index)), taker.all((scope.block, *get.index)))
            yield from self._taken(sent, taker, self._lane(scope), sent[0].holder if sent else (), *meets)

    def _complete(self, flows: list[_Flow], scope: Scope) -> Doubts:
        """The user's state has each state of its key exactly once, and no other."""
        launched, algebra, lane = self.launched, self.algebra, self._lane(scope)
        own = self.home.counted | algebra.variables(lane) | self.turn
        user = self.home.given(fact for fact in scope.facts if algebra.variables(fact) <= own)
        user = replace(user, values={**user.values, "l": lane}, asides=())
        name, key = self._name(user, lane), self._key(user)
        wanted = launched.twin(self.states, "wanted", self.turn)
        source = wanted.all(self._name(self.states, self.states["l"]))
        where = Case(user.facts + wanted.facts + same(key, wanted.all(self._key(self.states))), own | wanted.counted)
        cases = [Case(f.facts + same((*f.holder, *f.source), (*name, *source)), f.counted) for f in flows]
        if found := launched.solver.miscount(where, cases):
            how, witness = "more than once" if found.twice else "never", found.witness
            *_, thread, state = (algebra.value(value, witness.values) for value in (ZERO, *source))
            giver = f"lane {state}" + f" of thread {thread}" * launched.on_gpu
            place = launched.where(user, witness)
            yield Doubt(f"in {launched.launch.entry}, {self.what} of {giver} is {how} merged (at {place})", witness)
        for flow in flows:
            reached = user.given(flow.facts + same(flow.holder, name))
            yield from launched.require(reached, same(flow.key, key), f"merges {self.what} of another row or part")
