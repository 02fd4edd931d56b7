"""Plots of many candidates: progress, the Pareto plot, and their choices."""

import statistics
from collections.abc import Callable, Sequence

from cotensor_ui.findings.progress import Progress, Step
from cotensor_ui.findings.table import Column, front
from cotensor_ui.findings.view import Point, View
from cotensor_ui.rows import Stage
from cotensor_ui.web.drawing import (
    Figure,
    Json,
    Scale,
    brief,
    dots,
    spoken,
    star,
    stroke,
    thinned,
    thinning,
    trace,
    words,
)
from cotensor_ui.web.rendering import Links
from cotensor_world.quantities import Evidence, plural
from cotensor_world.space import spelled

_LINES, _AXES, _JITTER, _HEADROOM = 100, 7, 0.36, 3


def _hover(view: View, point: Point) -> str:
    values = (f"{name}: {spoken(like, point.values[name])}" for name, like in view.kinds.items())
    return words(f"#{view.numbers[point.row.id]}, by {brief(point.row.entry.author)}", *values)


def progress_plots(view: View, found: Progress, links: Links) -> list[Figure]:
    """Against evaluations, and against time."""
    name, measured = found.objective, [step for step in found.steps if step.point.values]
    if not measured:
        return []
    like, marks = view.kinds[name], [mark.value for mark in (found.baseline, found.limit, found.verified) if mark]
    marks += [best for _, best in found.best]
    ceiling = _HEADROOM * max([*marks, statistics.median(step.point.values[name] for step in measured)])
    within = [step for step in measured if step.point.values[name] <= ceiling]
    scale = Scale(name, like, [*(values := [step.point.values[name] for step in within]), *marks])
    drawn = thinned(within, [step.evaluations for step in within], scale.spread(values))
    above = len(measured) - len(within)
    note = f"Beyond the top of the plots: {plural(above, 'candidate')}. " * bool(above) + thinning(
        len(drawn), len(within)
    )
    hovers = {step.point.row.id: _hover(view, step.point) for step in drawn}

    def plot(along: str, x: Callable[[Step], float]) -> Figure:
        end = x(found.steps[-1])
        ends, data = [0, 1.04 * end or 1], []
        for label, eligible, colour in (
            ("candidate", True, {}),
            ("over a limit, or wrong", False, {"color": "--faint"}),
        ):
            if some := [step for step in drawn if step.point.eligible == eligible]:
                marker = dots(like.evidence, 5 if len(drawn) > 200 else 7, opacity=0.5, **colour)
                about = {
                    "hovertext": [hovers[step.point.row.id] for step in some],
                    "customdata": [links.candidate(step.point.row.id) for step in some],
                }
                heights = [scale(step.point.values[name]) for step in some]
                data.append(trace(label, list(map(x, some)), heights, marker=marker, **about))
        if found.best:
            xs, ys = [*(x(step) for step, _ in found.best), end], [scale(best) for _, best in found.best]
            line = stroke(like.evidence, width=2.5) | {"shape": "hv"}
            data.append(trace("best so far", xs, [*ys, ys[-1]], "lines", line=line))
        for label, mark, shade in (("baseline", found.baseline, "--muted"), ("physical limit", found.limit, None)):
            if mark:
                level, line = [scale(mark.value)] * 2, stroke(mark.evidence, shade)
                data.append(trace(label, ends, level, "lines", line=line, hovertext=words(label, spoken(mark))))
        if mark := found.verified:
            hover = words("the verifier's own figure for the best design", spoken(mark))
            data.append(trace("verified", [end], [scale(mark.value)], marker=star(mark.evidence), hovertext=hover))
        across: Json = {"title": {"text": along}, "rangemode": "tozero"}
        across |= {"dtick": 1} if along == "evaluations" and end < 8 else {}
        label = f"The best {name} so far, against {along}"
        return Figure(label, data, {"xaxis": across, "yaxis": scale.axis}, note)

    return [plot("evaluations", lambda s: s.evaluations), plot("seconds of search", lambda s: round(s.seconds, 3))]


class _Axis:
    def __init__(self, column: Column, ranks: Sequence[float]) -> None:
        self._column, self.axis, self.size = column, dict[str, object](title={"text": words(column.title)}), 1.0
        self.spread: Callable[[Sequence[float]], Sequence[float]] = list
        if column.like:
            scale = Scale(column.title, column.like, ranks)
            self.axis, self.size, self.spread = scale.axis, scale.size, scale.spread
        elif domain := column.domain:
            ticks = [words(brief(spelled(value), 18)) for value in domain]
            self.axis |= {"tickvals": [*range(len(domain))], "ticktext": ticks, "range": [-0.6, len(domain) - 0.4]}

    def __call__(self, point: Point) -> float:
        jitter = _JITTER * _scatter(point) if self._column.domain else 0
        return float(f"{(self._column.rank(point) or 0) / self.size + jitter:.6g}")


def _scatter(point: Point) -> float:
    """From -0.5 to 0.5, and the same on every drawing."""
    return int(point.row.id[:4], 16) / 0x10000 - 0.5


def pareto_plot(
    view: View, points: Sequence[Point], best: Sequence[Point], across: Column, up: Column
) -> Figure | None:
    """`best` is the Pareto front, of which only those among `points` are drawn."""
    leading, several = {point.row.id for point in best}, len(view.contract.objectives) > 1
    ranked = ((point, across.rank(point), up.rank(point)) for point in points if point.values)
    if not (placed := [(point, u, v) for point, u, v in ranked if u is not None and v is not None]):
        return None
    shown, us, vs = zip(*placed, strict=True)
    x, y, evidence = _Axis(across, us), _Axis(up, vs), (up.like or view.kinds[view.objective]).evidence
    special = [point for point in shown if point.row.judgement or point.row.id in leading]
    drawn = {point.row.id: point for point in (*thinned(shown, x.spread(us), y.spread(vs)), *special)}.values()
    sets: dict[str, tuple[Json, list[Point]]] = {
        "candidate": (dots(evidence, 6 if len(shown) > 200 else 9, opacity=0.45), []),
        "over a limit, or wrong": (dots(evidence, color="--faint"), []),
        "front": (dots(evidence, 11, line={"color": "--text", "width": 1.5}), []),
        "rejected": ({"symbol": "x", "color": "--bad", "size": 11}, []),
        "admitted": (star(evidence), []),
    }
    for point in drawn:
        if point.row.stage in (Stage.ADMITTED, Stage.REJECTED):
            name = point.row.stage.value
        else:
            name = "front" if point.row.id in leading else "candidate" if point.eligible else "over a limit, or wrong"
        sets[name][1].append(point)
    data = []
    if across.key != up.key and {across.key, up.key} <= set(view.contract.objectives):
        edge = front([point for point in special if point.row.id in leading], [across.key, up.key])
        line = stroke(evidence, width=1.5) | {"shape": "hv"}
        data.append(trace("", [*map(x, edge)], [*map(y, edge)], "lines", line=line, showlegend=False))
    for name, (marker, some) in sets.items():
        if some:
            label = name if name != "front" else "on the Pareto front" if several else "best in the search"
            about = {"hovertext": [_hover(view, p) for p in some], "customdata": [p.row.id[:16] for p in some]}
            data.append(trace(label, [*map(x, some)], [*map(y, some)], marker=marker, **about))
    layout = {"xaxis": x.axis, "yaxis": y.axis}
    label = f"The candidates' {up.title} against their {across.title}"
    return Figure(label, data, layout, thinning(len(drawn), len(shown)), {"x": x.size, "y": y.size})


def choices_plot(view: View, points: Sequence[Point], variables: Sequence[Column]) -> Figure | None:
    """Over the first `variables` that the best has. These are plain lines, as Plotly's parallel axes need WebGL."""
    ranked = sorted((point for point in points if point.eligible), key=lambda point: point.values[view.objective])
    variables = [column for column in variables if ranked and column.cell(ranked[0]) is not None][:_AXES]
    if len(ranked) < 3 or len(variables) < 2:
        return None
    lead = min(max(len(ranked) // 5, 2), _LINES // 5)
    rest, evidence = ranked[lead :: len(ranked) // _LINES + 1], view.kinds[view.objective].evidence

    def height(column: Column, place: float | None) -> float | None:
        return None if place is None else round(place / max(len(column.domain) - 1, 1), 4)

    def paths(name: str, some: Sequence[Point], line: Json, opacity: float) -> Json:
        xs: list[int | None] = []
        ys: list[float | None] = []
        for point in some:
            shift = 0.03 * _scatter(point) * (len(some) > 1)
            heights = [(at, height(column, column.rank(point))) for at, column in enumerate(variables)]
            xs += [*(at for at, y in heights if y is not None), None]
            ys += [*(round(y + shift, 4) for _, y in heights if y is not None), None]
        return trace(name, xs, ys, "lines", line=line, opacity=opacity)

    data = [
        paths("the others", rest, stroke(evidence, "--faint", 1), 0.45),
        paths(f"the next {lead - 1}", ranked[1:lead], stroke(evidence, width=1.5), 0.7),
        paths(f"the best {view.objective}", ranked[:1], stroke(evidence, "--good", 3), 1),
    ]
    ticks = [(at, height(c, n), c.domain[n]) for at, c in enumerate(variables) for n in range(len(c.domain))]
    labels = {"text": [words(brief(spelled(value), 14)) for *_, value in ticks], "textposition": "top center"}
    marks = {"marker": dots(Evidence.MEASURED, 4, color="--muted"), "showlegend": False, "cliponaxis": False}
    data.append(trace("", [t[0] for t in ticks], [t[1] for t in ticks], "markers+text", **labels, **marks))
    names = {"tickvals": [*range(len(variables))], "ticktext": [words(brief(c.title, 18)) for c in variables]}
    across = names | {"range": [-0.45, len(variables) - 0.55], "fixedrange": True, "showline": False}
    layout = {"xaxis": across, "yaxis": {"visible": False, "range": [-0.06, 1.1], "fixedrange": True}}
    note = f"Of the others, {len(rest):,} are drawn, spread evenly over the ranks." * (len(rest) < len(ranked) - lead)
    return Figure("Each candidate as a line through the values that it chose", data, layout, note)
