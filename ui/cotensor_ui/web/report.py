"""A campaign as one HTML file, which needs no server and no network."""

import base64
import hashlib
import re
import time

from markupsafe import Markup

from cotensor_ui.dossier import compile_dossier
from cotensor_ui.findings.outcome import state
from cotensor_ui.web import candidate, review
from cotensor_ui.web.assets import PLOTLY, asset
from cotensor_ui.web.campaign import TABS
from cotensor_ui.web.desk import Desk
from cotensor_ui.web.query import Query
from cotensor_ui.web.rendering import Links, render

_OTHERS, _SOURCES = 4, 4


def _inline(name: str) -> str:
    """Neither sequence can stand in a script element. Both occur only in strings and patterns, where this is equal."""
    return re.sub(r"<(?=/script|!--)", r"\\x3c", asset(name).content.decode().replace("\r\n", "\n"), flags=re.I)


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
        scripts = [_inline(name) for name in ("theme.js", PLOTLY, "plots.js", "page.js")]
        hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
        return render(
            "report",
            view=view,
            links=links,
            state=state(view),
            query=Query(),
            sections={name: section(view, Query(), links) for name, section in TABS.items()},
            parts=parts,
            now=time.time(),
            head=desk.reader.head(),
            style=Markup(asset("style.css").content.decode()),
            icon=base64.b64encode(asset("icon.svg").content).decode(),
            scripts=list(map(Markup, scripts)),
            allowed=" ".join(f"'sha256-{found}'" for found in hashes),
        )
