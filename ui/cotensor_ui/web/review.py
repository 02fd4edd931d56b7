"""The queue of designs that wait for a reviewer, and the page on which one is decided."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cotensor_ui.dossier import Dossier
from cotensor_ui.findings.claims import claims_of
from cotensor_ui.findings.view import View
from cotensor_ui.summary import STALE, CampaignListing, DecisionSummary, DesignSummary
from cotensor_ui.web.desk import Desk, Visit
from cotensor_ui.web.rendering import Links, page
from cotensor_world.errors import CotensorError
from cotensor_world.records import Status
from cotensor_world.review import Decision
from cotensor_world.standing import Standing, changed_parts, verdicts_in_force

_QUEUED, _READ, _LISTED = 25, 60, 500
"""The most designs on a page; and the most campaigns whose events, and whose lines, are read to find them."""
_WAITING = (Standing.UNREVIEWED, Standing.LAPSED)


@dataclass(frozen=True)
class Queue:
    designs: list[tuple[CampaignListing, DesignSummary]]
    """The newest campaign's first."""
    older: int | None
    """Where to look for more."""


def waiting(desk: Desk, most: int, before: int | None = None) -> Queue:
    rows, found, read = desk.reader.undecided(before=before, limit=_LISTED), [], 0
    for number, (row, listed) in enumerate(zip(rows, desk.listing(rows), strict=True), 1):
        if listed.status not in (STALE, Status.INCONCLUSIVE):
            read += 1
            with desk.view(row.id, spaced=False) as view:
                designs = view.summary.designs if view.designs else ()
            found += [(listed, design) for design in designs if design.review.standing in _WAITING]
        if number == _LISTED or (number < len(rows) and (len(found) >= most or read >= _READ)):
            return Queue(found, row.sequence)
    return Queue(found, None)


def queue(visit: Visit) -> str:
    mark, before = visit.desk.mark(None), visit.query.number("before")
    return page("reviews", visit, mark=mark, queue=waiting(visit.desk, _QUEUED, int(before) if before else None))


def _decisions(dossier: Dossier) -> Iterator[tuple[DecisionSummary, list[str]]]:
    """The latest first, each with why it lapsed."""
    for later, made in enumerate(reversed(dossier.decisions)):
        if not later:
            yield made, list(dossier.design.review.why_lapsed)
        else:
            yield made, [] if made.decision is Decision.REVOKE else changed_parts(made.binding, dossier.binding)


def details(view: View, dossier: Dossier) -> dict[str, object]:
    judgement = verdicts_in_force(view.history, view.versions).get(dossier.design.id)
    return {
        "it": dossier,
        "decisions": list(_decisions(dossier)),
        "claims": claims_of(view, dossier.design.candidate, judgement),
        "others": [(j.design, view.numbers[j.candidate]) for j in view.designs if j.design != dossier.design.id],
    }


def show(
    visit: Visit,
    refusal: CotensorError | None = None,
    reason: str = "",
    *,
    objection: CotensorError | None = None,
    typed: Mapping[str, str] | None = None,
) -> str:
    """A decision that was refused comes back with its reason, and a deployment with what was `typed`."""
    dossier = visit.desk.dossier(visit.names["design"])
    deployments, typed = visit.desk.deployments(dossier.design.id), typed or {"device": "", "why": ""}
    serving = {"deployments": deployments, "objection": objection, "typed": typed}
    with visit.desk.view(dossier.campaign, spaced=False) as view:
        form = {"refusal": refusal, "reason": reason, "key": secrets.token_hex(8), **serving}
        return page("design", visit, view=view, links=Links(view.id), d=details(view, dossier), **form)
