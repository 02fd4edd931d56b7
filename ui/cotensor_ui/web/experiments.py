"""The pages of comparisons and policies, and a comparison as one file."""

from collections.abc import Iterator, Sequence

from cotensor_ui.experiments import tables
from cotensor_ui.experiments.intervals import Estimate
from cotensor_ui.experiments.policies import summarise_policies
from cotensor_ui.experiments.summary import ComparisonSummary, find_comparison, list_comparisons, summarise_comparison
from cotensor_ui.web.desk import Visit
from cotensor_ui.web.drawing import Figure, Json, brief, logarithmic, trace, words
from cotensor_ui.web.rendering import page
from cotensor_ui.web.standalone import standalone
from cotensor_world.errors import InputError, excerpt

_COLOURS, _DASHES = 6, ("solid", "dash", "dot")


def _curve(number: int, name: str, at: Sequence[float], values: Sequence[Estimate], shade: float) -> Iterator[Json]:
    """The band of its interval, and its line."""
    colour, xs = f"--arm-{number % _COLOURS}", [float(f"{x:.4g}") for x in at]
    ends = [(round(e.low, 4), round(e.high, 4)) for e in values if e.low is not None and e.high is not None]
    if ends:
        band = [high for _, high in ends] + [low for low, _ in reversed(ends)]
        style = {"fill": "toself", "fillcolor": colour, "opacity": shade, "showlegend": False, "legendgroup": number}
        yield trace(name, xs + xs[::-1], band, "none", **style)
    yield trace(
        brief(name),
        xs,
        [round(estimate.value, 4) for estimate in values],
        "lines" if len(xs) > 1 else "markers",
        line={"color": colour, "dash": _DASHES[number // _COLOURS % len(_DASHES)], "width": 2},
        legendgroup=number,
        hovertext=[words(name, tables.spoken(estimate)) for estimate in values],
    )


def _figure(summary: ComparisonSummary, measure: str, title: str, *, timed: bool) -> Figure:
    curves = [arm.by_seconds if timed else arm.by_evaluations for arm in summary.arms]
    tools = "tools, " * any(arm.costs.tool_seconds.value for arm in summary.arms)
    axis = f"seconds of {tools}search and model" if timed else "evaluations"
    shade, height = 0.5 / max(len(curves), 4), 360 + 14 * max(len(curves) - 4, 0)
    data = [
        part
        for number, (arm, curve) in enumerate(zip(summary.arms, curves, strict=True))
        for part in _curve(number, arm.name, curve.at, getattr(curve, measure), shade)
    ]
    data.sort(key=lambda part: "line" in part)  # no band lies over a line
    scale = logarithmic(curves[0].at[0], curves[0].at[-1]) if timed else {}
    layout = {"xaxis": {"title": {"text": axis}, **scale}, "yaxis": {"title": {"text": title}}, "height": height}
    return Figure(f"{title.capitalize()} against {axis}", data, layout)


def _shown(summary: ComparisonSummary) -> dict[str, object]:
    measures = {"best": "best so far"} | ({"hypervolume": "hypervolume"} if summary.several_objectives else {})
    return {
        "summary": summary,
        "heading": tables.heading(summary),
        "tables": list(tables.tables(summary)),
        "figures": [_figure(summary, *named, timed=timed) for named in measures.items() for timed in (False, True)]
        if summary.arms
        else [],
    }


def index(visit: Visit) -> str:
    mark, reader = visit.desk.mark(None), visit.desk.reader
    policies = summarise_policies(reader.lineage())
    return page("experiments", visit, mark=mark, listing=list_comparisons(reader), policies=policies)


def comparison(visit: Visit) -> str:
    mark, reader, given = visit.desk.mark(None), visit.desk.reader, visit.names["comparison"]
    if (name := find_comparison(reader, given)) is None:
        raise InputError(f"there is no comparison {excerpt(given)}", "See the list of experiments", code="not_found")
    summary = summarise_comparison(name, reader.records(name))
    live = {"mark": mark} if summary.runs < summary.planned else {}
    return page("comparison", visit, **_shown(summary), **live)


def report(summary: ComparisonSummary) -> str:
    return standalone("comparison_report", **_shown(summary))
