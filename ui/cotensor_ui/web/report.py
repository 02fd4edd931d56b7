"""A campaign as one HTML file."""

from cotensor_ui.dossier import compile_dossier
from cotensor_ui.findings.outcome import state
from cotensor_ui.web import candidate, review
from cotensor_ui.web.campaign import TABS
from cotensor_ui.web.desk import Desk
from cotensor_ui.web.query import Query
from cotensor_ui.web.rendering import Links
from cotensor_ui.web.standalone import standalone

_OTHERS, _SOURCES = 4, 4


def report(desk: Desk, identifier: str) -> str:
    with desk.view(desk.reader.resolve(identifier)) as view:
        history, designs = view.history, [design.candidate for design in view.designs]
        others = [j.candidate for j in reversed(history.judgements) if j.candidate not in designs]
        leader = [view.leader.row.id] if view.leader and not designs else []
        rows = [row for name in dict.fromkeys(designs + leader + others[:_OTHERS]) if (row := view.row(name))]
        verdicts, parts = [candidate.verdict_on(view, row) for row in rows], []
        links = Links(view.id, {*(row.id for row in rows), *(verdict.design for verdict in verdicts if verdict)})
        for row, verdict in zip(rows, verdicts, strict=True):
            known = candidate.digests(view, row)
            digests = list(known.items())[:_SOURCES]
            parts.append(
                {
                    "c": candidate.details(view, row, known, {}),
                    "d": verdict and review.details(view, compile_dossier(history, verdict, view.versions)),
                    "listings": {name: candidate.listing(view, desk.reader.blob, name, at) for name, at in digests},
                }
            )
        return standalone(
            "report",
            view=view,
            links=links,
            state=state(view),
            query=Query(),
            sections={name: section(view, Query(), links) for name, section in TABS.items()},
            parts=parts,
            head=desk.reader.head(),
        )
