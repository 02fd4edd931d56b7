"""How many candidates passed each gate on the way to approval, and why the others did not."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from cotensor_ui.findings.view import WHOLE, Point, View
from cotensor_ui.rows import Row, Stage
from cotensor_world.contract import EXTERNAL
from cotensor_world.records import Status, Tool
from cotensor_world.standing import Standing

LEGAL, BUILT, MEASURED, WITHIN = "legal and new", "built", "measured", "within the limits"
JUDGED, ADMITTED, APPROVED = "judged", "admitted", "approved"
_REASONS, _LENGTH = 4, 140
_UNSETTLED = {
    Stage.PENDING: "waiting for its turn",
    Stage.SKIPPED: "the campaign ended first",
    Stage.COMPILED: "there is no device to time it on",
    Stage.STALE: "it was made for another device, or with other tools",
}


@dataclass(frozen=True)
class Loss:
    reason: str
    count: int
    stage: Stage | None
    """Of the candidates, if they became any."""


@dataclass(frozen=True)
class Gate:
    name: str
    passed: int
    losses: list[Loss]


def _losses(reasons: Iterable[tuple[str, Stage | None]]) -> list[Loss]:
    """Reasons that differ only in their numbers count as one, under the words of the first."""
    alike: dict[tuple[str, Stage | None], list[tuple[str, int]]] = {}
    for (reason, stage), count in Counter(reasons).items():
        line = reason.strip().partition("\n")[0][:_LENGTH]
        alike.setdefault((re.sub(r"\d[\d.,]*", "#", line), stage), []).append((line, count))
    found = [
        Loss(some[0][0] + ", and the like" * (len(dict(some)) > 1), sum(count for _, count in some), stage)
        for (_, stage), some in alike.items()
    ]
    found.sort(key=lambda loss: -loss.count)
    rest = sum(loss.count for loss in found[_REASONS:])
    return found[:_REASONS] + [Loss("for other reasons", rest, None)] * bool(rest)


def _is_built(view: View, row: Row) -> bool:
    if row.synthesis and row.synthesis.failure is not None:
        return False
    parts = (
        seen or view.history.sighting(Tool.COMPILE, n, row.entry.variants[n]) for n, seen in enumerate(row.settled)
    )
    return all(seen and (seen.failure is None or seen.tool != Tool.COMPILE) for seen in parts)


def _unjudged(view: View) -> str:
    history = view.history
    if history.verdicts > len(history.judgements):
        return "it has no verdict that a trusted key signed"
    later = not history.stopped and view.contract.search != EXTERNAL
    return "the best are judged when the search ends" if later else "no verdict was asked for"


def _stop(view: View, point: Point, unjudged: str) -> tuple[str, str] | None:
    """The first gate that it did not pass, and why. An admission overrules what the search saw."""
    row, judgement = point.row, point.row.judgement
    if judgement and judgement.status is Status.ADMITTED:
        review = view.summary.reviews.get(judgement.design)
        if review and review.standing is Standing.APPROVED:
            return None
        return APPROVED, f"its review: {review.standing}" if review else "not reviewed"
    if not point.values:
        reason = row.failure or _UNSETTLED.get(row.stage, _UNSETTLED[Stage.COMPILED])
        return MEASURED if _is_built(view, row) else BUILT, reason
    if not point.eligible and (over := view.exceeded(point.values)):
        return WITHIN, f"{over[0]} is over {view.contract.limits[over[0]]}"
    if judgement:
        return ADMITTED, judgement.shortfall
    if row.id in view.verified:
        return JUDGED, "a finalist, but the verifier found another faster"
    return JUDGED, _UNSETTLED.get(row.stage, unjudged) if point.eligible else "one of its variants is wrong"


def funnel(view: View) -> list[Gate]:
    refusals, unjudged = view.history.minutes.refusals, _unjudged(view)
    names = [LEGAL, BUILT, MEASURED, *[WITHIN] * bool(view.contract.bounds), JUDGED, ADMITTED, APPROVED]
    lost: dict[str, list[tuple[str, Stage | None]]] = {name: [] for name in names}
    lost[LEGAL] += [(f"{refusal.fault}: {refusal.reason}", None) for refusal in refusals]
    for point in view.points(view.scopes[WHOLE]):
        if stop := _stop(view, point, unjudged):
            lost[stop[0]].append((stop[1], point.row.stage))
    gates = [Gate("proposed", len(view.rows) + len(refusals), [])]
    for name, reasons in lost.items():
        gates.append(Gate(view.word(name), gates[-1].passed - len(reasons), _losses(reasons)))
    return gates
