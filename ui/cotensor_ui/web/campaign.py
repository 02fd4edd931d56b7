"""A campaign's five tabs. Each has a function that gives what its section shows, which a report uses too."""

from collections import Counter
from collections.abc import Callable, Sequence

from cotensor_ui.findings import timeline
from cotensor_ui.findings.authors import authors_of, contributions
from cotensor_ui.findings.funnel import funnel
from cotensor_ui.findings.importance import FEWEST, NEAR, importance
from cotensor_ui.findings.outcome import against_parent, differences, rivals, state
from cotensor_ui.findings.progress import progress
from cotensor_ui.findings.roofline import roofline
from cotensor_ui.findings.table import NUMBER, Column, columns, front
from cotensor_ui.findings.view import WHOLE, Point, Scope, View
from cotensor_ui.inspection import inspection
from cotensor_ui.reasoning import describe_model, summarise_hypothesis
from cotensor_ui.rows import Stage
from cotensor_ui.web.design_plots import roofline_plot
from cotensor_ui.web.desk import Visit
from cotensor_ui.web.drawing import MOST_POINTS
from cotensor_ui.web.query import Query
from cotensor_ui.web.rendering import Links, page
from cotensor_ui.web.search_plots import choices_plot, pareto_plot, progress_plots
from cotensor_world.outlines import Entry
from cotensor_world.reasoning import Hypothesis
from cotensor_world.space import DesignSpace

Values = dict[str, object]
ROWS, THREADS, REPORTED_ROWS, REPORTED_THREADS = 50, 25, 1000, 200
_GROUPS, _NOTES = 4, 30


def _scope(view: View, query: Query) -> Scope:
    return view.scopes[query.choice("shape", view.scopes, WHOLE)]


def overview(view: View, query: Query, links: Links) -> Values:
    scope, objective = _scope(view, query), query.choice("objective", view.kinds, view.objective)
    rechecked = view.leader is not None and not view.leader.values  # the verdict is new, and the search's results stale
    advance, roof = progress(view, scope, objective), roofline(view)
    groups = view.groups[:_GROUPS] if scope.key == WHOLE else [scope]
    first = next((point for point in view.points(view.scopes[WHOLE]) if point.values and not rechecked), None)
    changed = differences(first.row.entry.config, view.leader.row.entry.config) if first and view.leader else ()
    return {
        "scope": scope,
        "objective": objective,
        "rechecked": rechecked,
        "progress": advance,
        "progress_plots": progress_plots(view, advance, links),
        "roofline": roof,
        "roofline_plot": roof and roofline_plot(roof),
        "funnel": funnel(view),
        "importances": [(group, importance(view, group, objective)) for group in groups],
        "fewest": FEWEST,
        "near": NEAR,
        "rivals": rivals(view) if view.designs else [],
        "first": first,
        "changed": list(changed),
    }


def _within(points: Sequence[Point], column: Column, query: Query, axis: str) -> Sequence[Point]:
    low, high = query.number(f"{axis}0"), query.number(f"{axis}1")
    if low is None or high is None:
        return points
    return [point for point in points if (rank := column.rank(point)) is not None and low <= rank <= high]


def _sorted(points: Sequence[Point], known: dict[str, Column], order: str) -> list[Point]:
    """Those with no value come last, whichever way it runs."""
    name, descending = order.removeprefix("-"), order.startswith("-")
    if name in ("status", "author"):
        return sorted(points, key=lambda p: p.row.stage if name == "status" else p.row.entry.author, reverse=descending)
    rank, sign = known[name].rank, -1 if descending else 1
    return sorted(points, key=lambda point: (True, 0) if (found := rank(point)) is None else (False, sign * found))


def _matching(view: View, points: Sequence[Point], query: Query, leading: set[str]) -> Sequence[Point]:
    if stage := query.choice("status", [*Stage, "front"]):
        points = [p for p in points if (p.row.id in leading if stage == "front" else p.row.stage == stage)]
    for word in map(view.spelled_out, query.text("q").lower().split()):
        name, _, value = word.partition("=")
        if value:
            ending = f"/{name}"
            names = {key for p in points for key in p.row.entry.config if f"/{key}".lower().endswith(ending)}
            points = [p for p in points if any(str(p.row.entry.config.get(key)).lower() == value for key in names)]
        else:
            points = [
                p
                for p in points
                if p.row.id.startswith(word) or word in f"{authors_of(p.row.entry)} {p.row.failure or ''}".lower()
            ]
    return points


def candidates(view: View, query: Query, links: Links) -> Values:
    scope = _scope(view, query)
    known, points = columns(view, scope), view.points(scope)
    best, stages = front(points, view.contract.objectives), Counter(str(point.row.stage) for point in points)
    leading, first = {point.row.id for point in best}, view.objective if view.objective in known else NUMBER
    fitted = importance(view, scope, view.objective)
    weighty = [influence.variable.name for influence in fitted.influences] if fitted else []
    variables = [known[name] for name in dict.fromkeys([*weighty, *known]) if known[name].domain]
    across = known[query.choice("x", known, [*list(view.kinds)[1:], *weighty, NUMBER][0])]
    up, matching = known[query.choice("y", known, first)], _matching(view, points, query, leading)
    order = query.choice("sort", [sign + key for key in (*known, "status", "author") for sign in ("", "-")], first)
    listed = _sorted(_within(_within(matching, across, query, "x"), up, query, "y"), known, order)
    picked = query.text("pick")
    place = next((at for at, point in enumerate(listed) if point.row.id[:16] == picked), None) if picked else None
    leaf = query.leaf(listed, REPORTED_ROWS if links.offline else ROWS, place)
    filled = [
        c
        for c in known.values()
        if c.key == order.removeprefix("-") or any(c.cell(point) is not None for point in leaf.items)
    ]
    closer = len(matching) > MOST_POINTS and len(listed) > 0  # a box is then the way to see every point
    if plot := pareto_plot(view, listed if closer else matching, best, across, up):
        box = {key: query.number(key) for key in ("x0", "x1", "y0", "y1")}
        plot.select |= {"axes": {"x": across.key, "y": up.key}, "box": None if closer or None in box.values() else box}
    return {
        "scope": scope,
        "columns": known,
        "across": across,
        "up": up,
        "order": order,
        "stages": {stage: stages[stage] for stage in Stage if stages[stage] or stage == query.text("status")},
        "leading": leading,
        "picked": picked,
        "leaf": leaf,
        "filled": [column for column in filled if column.key != NUMBER],
        "pareto_plot": plot,
        "choices_plot": choices_plot(view, listed, variables),
    }


def _proposal(view: View, entry: Entry) -> Values:
    proposal, row, parent = (
        view.history.all_proposals[entry.candidate],
        view.row(entry.candidate),
        view.row(entry.parent),
    )
    assert row
    changed = against_parent(view, row)
    return {"proposal": proposal, "point": view.point(row), "parent": parent and view.point(parent), "changed": changed}


def reasoning(view: View, query: Query, links: Links) -> Values:
    history, parts = view.history, contributions(view)
    author = query.choice("author", [part.author for part in parts])
    entries = [entry for entry in history.all_entries.values() if not author or author in authors_of(entry)]
    leaf = query.leaf(entries[::-1], REPORTED_THREADS if links.offline else THREADS)
    history.prefetch(leaf.items)
    events = {id(event.record): event.sequence for event in history.journal}

    def described(hypothesis: Hypothesis) -> Values:
        cited = [history.sightings[key].sequence for key in hypothesis.evidence if key in history.sightings]
        summary = summarise_hypothesis(history, hypothesis, view.versions)
        return {"it": hypothesis, "cited": cited, "summary": summary, "event": events[id(hypothesis)]}

    minutes, model = history.minutes, view.summary.reasoning.model
    hypotheses = sorted(minutes.hypotheses.values(), key=lambda hypothesis: -hypothesis.confidence)
    refusals = [refusal for refusal in minutes.refusals if not author or refusal.author == author]
    exchanges = [exchange for exchange in minutes.exchanges if not author or exchange.author == author]
    return {
        "contributions": parts,
        "author": author,
        "leaf": leaf,
        "proposals": [_proposal(view, entry) for entry in leaf.items],
        "hypotheses": list(map(described, hypotheses[:_NOTES])),
        "model": model and describe_model(model),
        "refusals": refusals[: -_NOTES - 1 : -1],
        "exchanges": [(events[id(exchange)], exchange) for exchange in exchanges[: -_NOTES - 1 : -1]],
        "totals": {"hypotheses": len(hypotheses), "refusals": len(refusals), "exchanges": len(exchanges)},
    }


def events(view: View, query: Query, links: Links) -> Values:
    found, about = timeline.threads(view), query.choice("about", ("candidates", "campaign", "failures"))
    if prefix := view.spelled_out(query.text("candidate").lower()):
        found = [thread for thread in found if (thread.candidate or "").startswith(prefix)]
    if about == "failures":
        found = [t for t in found if any(getattr(item, "failure", None) is not None for item in t.items)]
    elif about:
        found = [thread for thread in found if bool(thread.candidate) == (about == "candidates")]
    leaf = query.leaf(found, REPORTED_THREADS if links.offline else THREADS)
    view.history.prefetch(item for thread in leaf.items for item in thread.items if isinstance(item, tuple))
    threads = [(view.row(thread.candidate), list(timeline.lines(view, thread))) for thread in leaf.items]
    return {"about": about, "leaf": leaf, "threads": threads}


def contract(view: View, query: Query, links: Links) -> Values:
    return {"inspection": inspection(view.contract, view.space or DesignSpace.join([]))}


TABS: dict[str, Callable[[View, Query, Links], Values]] = {
    "overview": overview,
    "candidates": candidates,
    "reasoning": reasoning,
    "events": events,
    "contract": contract,
}


def tab(name: str, visit: Visit) -> str:
    with visit.campaign(spaced=name not in ("events", "reasoning")) as (view, mark):
        links = Links(view.id)
        shown = TABS[name](view, visit.query, links)
        return page(
            "campaign", visit, view=view, links=links, state=state(view), mark=mark, tab=name, tabs=TABS, s=shown
        )
