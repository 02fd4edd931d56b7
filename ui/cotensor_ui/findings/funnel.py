"""How many candidates passed each gate on the way to approval, and why the others did not."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from cotensor_ui.findings.view import WHOLE, View
from cotensor_ui.rows import Row, Stage
from cotensor_world.records import Status, Tool
from cotensor_world.standing import Standing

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


def funnel(view: View) -> list[Gate]:
    refusals, reviews = view.history.minutes.refusals, view.summary.reviews
    names = ["Legal and new", "Built", "Simulated" if view.contract.technology else "Measured"]
    names += ["Within the limits"] * bool(view.contract.bounds) + ["Judged", "Admitted", "Approved"]
    lost: dict[str, list[tuple[str, Stage | None]]] = {name: [] for name in names}
    lost[names[0]] += [(f"{refusal.fault}: {refusal.reason}", None) for refusal in refusals]
    judged = {judgement.candidate for judgement in view.history.judgements}
    waiting = "not among the best" if view.history.stopped or judged else "the best are judged when the search ends"
    points, verified = view.points(view.scopes[WHOLE]), view.verified
    plain = Stage.MEASURED  # as most are
    others = [
        p for p in points if p.row.stage is not plain or not p.eligible or p.row.id in verified or p.row.id in judged
    ]
    lost["Judged"] += [(waiting, plain)] * (len(points) - len(others))
    for point in others:
        row = point.row
        if row.judgement and row.judgement.status is not Status.ADMITTED:
            gate, reason = "Admitted", row.judgement.shortfall
        elif row.judgement:
            review = reviews.get(row.judgement.design)
            if review and review.standing is Standing.APPROVED:
                continue
            gate, reason = "Approved", f"its review: {review.standing}" if review else "not reviewed"
        elif not point.values:
            gate = names[2 if _is_built(view, row) else 1]
            reason = row.failure or _UNSETTLED.get(row.stage, "it failed")
        elif not point.eligible and (over := view.exceeded(point.values)):
            gate, reason = "Within the limits", f"{over[0]} is over {view.contract.limits[over[0]]}"
        elif row.stage is Stage.STALE:
            gate, reason = "Judged", _UNSETTLED[row.stage]
        elif row.id in verified:
            gate, reason = "Judged", "a finalist, but the verifier found another faster"
        else:
            gate, reason = "Judged", "its verdict is stale" if row.id in judged else "one of its variants is wrong"
        lost[gate].append((reason, row.stage))
    gates = [Gate("Proposed", len(view.rows) + len(refusals), [])]
    for name, reasons in lost.items():
        gates.append(Gate(name, gates[-1].passed - len(reasons), _losses(reasons)))
    return gates
