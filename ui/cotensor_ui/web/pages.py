"""The pages that are about no one campaign."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cotensor_store.reader import decode
from cotensor_store.trust import verified
from cotensor_ui.findings.claims import claims_of
from cotensor_ui.findings.outcome import state
from cotensor_ui.findings.timeline import describe
from cotensor_ui.inspection import Inspection
from cotensor_ui.summary import CampaignListing
from cotensor_ui.web import review
from cotensor_ui.web.desk import Visit, Visitor
from cotensor_ui.web.rendering import Links, page, render
from cotensor_world.errors import CotensorError, InputError, excerpt
from cotensor_world.policies import POLICIES
from cotensor_world.records import Judgement, Status, Verdict

CAMPAIGNS, _REVIEWS, _RAW = 20, 5, 200_000


@dataclass(frozen=True)
class Example:
    name: str
    about: str
    target: str | None
    text: str


def _line(visit: Visit, listed: CampaignListing) -> dict[str, object]:
    with suppress(CotensorError), visit.desk.view(listed.campaign, spaced=False) as view:
        summary, name = view.summary, view.objective
        if summary.designs:
            best = summary.designs[0].metrics
        else:
            best = {name: view.quantity(name, view.leader.values[name])} if view.leader else {}
        return {"it": listed, "summary": summary, "state": state(view), "best": best, "objective": name}
    return {"it": listed, "summary": None}  # one damaged campaign must not hide the others


def home(examples: Sequence[Example], visit: Visit) -> str:
    desk, query, mark = visit.desk, visit.query, visit.desk.mark(None)
    census, before = desk.reader.census(), query.number("before")
    status = query.choice("status", list(Status))
    rows = desk.reader.campaigns(
        before=int(before) if before else None,
        limit=CAMPAIGNS + 1,
        status=Status(status) if status else None,
        named=query.text("q"),
    )
    return page(
        "home",
        visit,
        mark=mark,
        census=census,
        status=status,
        campaigns=[_line(visit, listed) for listed in desk.listing(rows[:CAMPAIGNS])],
        older=rows[CAMPAIGNS - 1].sequence if len(rows) > CAMPAIGNS else None,
        queue=review.waiting(desk, _REVIEWS),
        workers=desk.staff(),
        examples=examples,
    )


@dataclass(frozen=True)
class Drafting:
    """The form for a new campaign, and what came of reading it."""

    fields: Mapping[str, str]
    attached: Sequence[tuple[str, str | None]]
    """The names of the files that go with it, each with the key that it still lacks."""
    replaced: str
    """What was in the editor before an upload."""
    inspection: Inspection | None = None
    error: CotensorError | None = None
    line: int | None = None
    """Of the error, if it is in the editor."""


def new(examples: Sequence[Example], drafting: Drafting, upload_bytes: int, visit: Visit) -> str:
    return page("new", visit, examples=examples, draft=drafting, upload_bytes=upload_bytes)


def event(visit: Visit) -> str:
    """One event as the ledger has it, which is what a link to evidence leads to."""
    reader, given = visit.desk.reader, visit.names["event"]
    if not (row := given.isdecimal() and len(given) < 19 and reader.row(int(given))):
        raise InputError(f"there is no event {excerpt(given)}", "Follow a link from a campaign", code="not_found")
    found, judgement, stale = decode(row), None, []
    if found.campaign == POLICIES or reader.comparisons(found.campaign):
        raise InputError(f"event {given} is no campaign's", "See the list of experiments", code="not_found")
    body = found.model_dump(mode="json")
    with visit.desk.view(found.campaign, spaced=False) as view:
        if isinstance(found.record, Verdict):
            with suppress(ValueError):
                body["record"]["signed"]["payload"] = json.loads(found.record.signed.payload)
            judgement = verified(reader.home, found.record.signed, Judgement)
            judgement = judgement if judgement in view.history.judgements else None
            stale = view.history.why_stale(judgement, view.versions) if judgement else []
        elif context := getattr(found.record, "context", None):
            stale = view.history.why_outdated(context, view.versions)
        raw = json.dumps(body, indent=2, ensure_ascii=False)
        shown: dict[str, object] = {
            "judgement": judgement,
            "stale": stale,
            "raw": raw[:_RAW],
            "cut": len(raw) > _RAW,
            "hash": row.hash,
        }
        shown["claims"] = judgement and claims_of(view, judgement.candidate, judgement)
        return page("event", visit, view=view, links=Links(view.id), event=found, words=describe(found.record), **shown)


def problem(error: CotensorError, visitor: Visitor | None, csrf: str) -> str:
    return render("problem", error=error, visitor=visitor, csrf=csrf, query=None)


def sign_in(csrf: str, destination: str, refused: bool) -> str:
    return render("sign_in", visitor=None, csrf=csrf, query=None, destination=destination, refused=refused)
