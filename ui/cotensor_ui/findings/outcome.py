"""Why a campaign is running, waiting or stopped, and why its winner won."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cotensor_ui.findings.view import WHOLE, Point, View
from cotensor_ui.rows import Row, Stage
from cotensor_ui.summary import STALE
from cotensor_world.contract import Choice
from cotensor_world.quantities import Quantity, format_amount, plural
from cotensor_world.reasoning import VerdictRequest
from cotensor_world.records import Status, Tool

_RIVALS = 5


@dataclass(frozen=True)
class State:
    word: str
    why: str
    resumable: bool = False


def _activity(view: View) -> str:
    history, budget = view.history, view.contract.budget
    if history.cancel_requested:
        return "It was asked to stop, and is finishing the step in hand"
    if not history.settled_on_device:
        return "Starting: finding the device and the tools"
    if history.rechecking:
        return "A verifier is redoing the stale checks"
    pending = [point.row for point in view.points(view.scopes[WHOLE]) if not point.values]
    pending = [row for row in pending if row.stage is Stage.PENDING]
    if pending and not history.out_of_time:
        variants = (item for row in pending for item in enumerate(row.entry.variants))
        built = all(history.sighting(Tool.COMPILE, *item) for item in variants)
        if not built or any(row.entry.hardware and not row.synthesis for row in pending):
            doing = "Synthesising and building" if view.contract.technology else "Compiling"
        else:
            doing = "Simulating" if view.contract.technology else "Timing"
        return f"{doing} {plural(len(pending), 'candidate')}"
    if ended := _search_ended(view):
        return f"{ended}, and a verifier is rebuilding, testing and timing the best candidates"
    for errand in history.open_errands().values():
        doing = (
            "A verifier is judging a candidate"
            if isinstance(errand, VerdictRequest)
            else f"{errand.agent} is proposing"
        )
        return f"{doing}, as {errand.author} asked"
    left = format_amount(round(budget.seconds - history.search_seconds), "s")
    return f"Choosing what to try next, with {left} of search left" if history.entries else "Choosing what to try first"


def _search_ended(view: View) -> str:
    history = view.history
    if history.rechecking:
        return "It was rechecked"
    last = next(reversed(history.errands.values()), None)
    if history.concluding or (history.stopped and isinstance(last, VerdictRequest) and last.candidate is None):
        return "The search was ended on request"
    if view.summary.evaluations >= view.summary.budget:
        return "The evaluations are spent"
    return "The time for searching is spent" if history.started and history.out_of_time else ""


def state(view: View) -> State:
    summary = view.summary
    status, reason = summary.status, summary.reason
    if status == Status.RUNNING:
        if reason and not view.history.cancel_requested:
            outside = ", which outside agents send through the API or MCP" * (summary.idle and not view.history.waiting)
            return State("waiting", f"It is {reason}{outside}")
        return State(status, _activity(view))
    if status == Status.ADMITTED:
        ended = f"It stopped early ({reason})" if reason else _search_ended(view) or "The search had no more to try"
        admitted = sum(j.status is Status.ADMITTED for j in view.history.fresh_judgements(view.versions))
        outdone = f", {beaten} of them outdone by another" if (beaten := admitted - len(view.designs)) else ""
        return State(status, f"{ended}, and the verifier admitted {plural(admitted, 'design')}{outdone}", bool(reason))
    hopeless = status == Status.REJECTED and _search_ended(view) and not view.outdated
    starts: Mapping[str, str] = {
        STALE: "Its verdicts no longer count",
        Status.CANCELLED: "It was cancelled",
        Status.INTERRUPTED: "It was cut short",
        Status.EXPIRED: "It expired",
    }
    return State(status, f"{starts.get(status, 'Nothing was admitted')}: {reason}", not hopeless)


@dataclass(frozen=True)
class Rival:
    row: Row
    searched: Quantity | None
    verified: Quantity | None
    why: str
    """That it lost."""


def _margin(own: Quantity, winner: Quantity) -> str:
    close = abs(own.value - winner.value) < max(own.uncertainty, winner.uncertainty)
    side = "behind" if own.value >= winner.value else "ahead"
    return f"{abs(own.value / winner.value - 1):.1%} {side}{', which is within the noise' * close}"


def _why_it_lost(view: View, point: Point, verified: Quantity | None) -> str:
    judgement, winner = point.row.judgement, view.designs[0].metrics[view.objective]
    if judgement and judgement.status is not Status.ADMITTED:
        return f"{judgement.status}; {judgement.shortfall}"
    if judgement and len(view.contract.objectives) > 1:
        return "admitted, but another design is at least as good on every objective"
    if verified:
        return f"{'admitted' if judgement else 'a finalist'}; by the verifier's figures, {_margin(verified, winner)}"
    if over := view.exceeded(point.values):
        return f"its {over[0]} is over the limit of {view.contract.limits[over[0]]}"
    return "no verdict was asked for" if point.eligible else "a verifier found one of its variants wrong"


def rivals(view: View) -> list[Rival]:
    """The other finalists, and then the best of those that the search saw ahead of the winner."""
    assert view.leader
    name, verified = view.objective, view.verified
    designs = {design.candidate for design in view.designs}
    others = [point for point in view.points(view.scopes[WHOLE]) if point.row.id not in designs]
    finalists = [point for point in others if point.row.id in verified][-2 * _RIVALS :]
    bar = view.leader.values.get(name, 0)
    ahead = [point for point in others if point.row.id not in verified and point.values.get(name, bar) < bar]
    finalists.sort(key=lambda point: found.value if (found := verified[point.row.id]) else 0)
    ahead.sort(key=lambda point: point.values[name])
    return [
        Rival(
            point.row,
            view.quantity(name, point.values[name]) if point.values else None,
            verified.get(point.row.id),
            _why_it_lost(view, point, verified.get(point.row.id)),
        )
        for point in finalists + ahead[: max(_RIVALS - len(finalists), 1)]
    ]


def against_parent(view: View, row: Row) -> list[tuple[str, Choice | None, Choice]]:
    parent = view.row(row.entry.parent)
    return list(differences(parent.entry.config, row.entry.config)) if parent else []


def differences(
    before: Mapping[str, Choice], after: Mapping[str, Choice]
) -> Iterator[tuple[str, Choice | None, Choice]]:
    """The name of each variable that `after` sets otherwise, with both values."""
    return ((name, before.get(name), value) for name, value in after.items() if before.get(name) != value)
