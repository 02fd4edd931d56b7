"""Plots of one design: its roofline, its timing samples, and what its array did in each layer."""

import math
from collections.abc import Mapping, Sequence

from cotensor_ui.findings.roofline import Placed, Roofline
from cotensor_ui.web.drawing import Figure, Json, Scale, brief, dots, logarithmic, star, stroke, trace, words
from cotensor_ui.web.rendering import amount
from cotensor_world.quantities import Quantity, fitting_unit

_SAMPLES, _LABEL = 400, (0.16, 0.06)
"""The second is the room that a label takes, as shares of a plot's width and height."""
ACTIVITIES = {
    "useful work": "--simulated",
    "busy, but cells idle": "--simulated-soft",
    "stalled on loads": "--bad",
    "stalled on stores": "--stall",
    "otherwise idle": "--faint",
}


def _sides(places: Sequence[tuple[float, float]]) -> list[str | None]:
    """Where each point's label is clear of the points and the earlier labels. None if nowhere."""
    (wide, high), labels, found = _LABEL, list[tuple[float, float]](), list[str | None]()
    for x, y in places:
        spots = {"bottom right": (x + wide / 2, y - high), "bottom left": (x - wide / 2, y - high)}
        for side, (u, v) in spots.items():
            clear = all(abs(u - a) >= wide or abs(v - b) >= high for a, b in labels)
            if clear and all(abs(u - a) >= wide / 2 or abs(v - b) >= high / 2 for a, b in places):
                labels.append((u, v))
                found.append(side)
                break
        else:
            found.append(None)
    return found


def roofline_plot(found: Roofline) -> Figure | None:
    if not (tasks := found.tasks):
        return None
    memory, arithmetic, evidence = found.peaks.memory, found.peaks.arithmetic, found.evidence
    top, intensities = arithmetic.rate.value, [task.operations / task.bytes for task in tasks]
    ridge = top / memory.rate.value if memory else min(intensities)
    left, right = min(*intensities, ridge / 12) / 4, max(*intensities, ridge * 3) * 3
    rates = [t.operations / time for t in tasks for time in (t.best, t.baseline or t.best, *t.others[-1:])]
    unit, size = fitting_unit(math.sqrt(min(rates) * top) * 3, "op/s")

    def placed(name: str, times: Sequence[tuple[Placed, float]], marker: Json, **more: object) -> list[Json]:
        hovers = [
            words(brief(task.label), f"{name}: {amount(time, 's')}, {evidence}", amount(task.operations / time, "op/s"))
            for task, time in times
        ]
        xs, ys = [t.operations / t.bytes for t, _ in times], [t.operations / time / size for t, time in times]
        return [trace(name, xs, ys, marker=marker, hovertext=hovers) | more] * bool(times)

    # Each with the end that its name stands at, and by how many pixels it stands above that.
    roofs = [(arithmetic, [ridge if memory else left, right], [top, top], 14)]
    roofs += [(memory, [left, ridge], [left * memory.rate.value, top], 0)] if memory else []
    data, captions = [], []
    for peak, xs, ys, above in roofs:
        kind, end = peak.rate.evidence, {"x": math.log10(xs[1]), "y": math.log10(top / size), "xanchor": "right"}
        data.append(trace(peak.name, xs, [y / size for y in ys], "lines", showlegend=False, line=stroke(kind)))
        named = {"text": words(f"{peak.name}, {kind}: {peak.rate}"), "font": {"color": f"--{kind}"}, "showarrow": False}
        captions.append(end | named | {"yshift": above or -2, "xshift": 0 if above else -36})
    data += placed("other candidates", [(t, time) for t in tasks for time in t.others], dots(evidence, 5, opacity=0.3))
    data += placed("baseline", [(t, t.baseline) for t in tasks if t.baseline], dots(evidence, 10, color="--muted"))
    lowest = min(*rates, *(ys[0] for _, _, ys, _ in roofs))
    places = [
        (math.log(t.operations / t.bytes, right / left), math.log(t.operations / t.best, 2 * top / lowest))
        for t in tasks
    ]
    sides = _sides(places) if len(tasks) > 1 else [None]
    texts = [words(brief(task.label, 16)) if side else "" for task, side in zip(tasks, sides, strict=True)]
    names = {"mode": "markers+text", "text": texts, "textposition": [side or "middle right" for side in sides]}
    marker = star(evidence) if found.best == "verified" else dots(evidence, 12)
    data += placed(found.best, [(task, task.best) for task in tasks], marker, **names)
    heights = [math.log10(lowest / size / 1.5), math.log10(2 * max(top, *rates) / size)]
    layout = {
        "annotations": captions,
        "xaxis": logarithmic(left, right)
        | {
            "range": [math.log10(left), math.log10(right)],
            "title": {"text": "operations for each byte that must move"},
        },
        "yaxis": logarithmic(lowest / size, top / size) | {"title": {"text": f"{unit}, {evidence}"}, "range": heights},
    }
    return Figure("The roofline: operations a second against operations a byte", data, layout)


def samples_plot(name: str, series: Mapping[str, tuple[Quantity, Sequence[float]]]) -> Figure | None:
    """One row for each run that has several samples."""
    if not (rows := {label: run for label, run in series.items() if len(run[1]) > 1}):
        return None
    like = next(iter(rows.values()))[0]
    scale, data = Scale(name, like, [value for _, values in rows.values() for value in values]), []
    for label, (summary, values) in reversed(rows.items()):
        colour = "--muted" if label.startswith("baseline") else f"--{summary.evidence}"
        shape = {"type": "box", "boxpoints": "all", "pointpos": 0, "jitter": 0.7, "fillcolor": "transparent"}
        style = {"marker": dots(summary.evidence, 5, color=colour, opacity=0.55), "line": {"color": colour, "width": 1}}
        some = [*map(scale, values[:: len(values) // _SAMPLES + 1])]
        data.append({"name": words(brief(label)), "x": some, "hoverinfo": "x", "hoveron": "points", **shape, **style})
    layout = {"xaxis": scale.axis, "yaxis": {"type": "category"}, "showlegend": False, "height": 90 + 44 * len(data)}
    return Figure(f"Every sample of its {name}", data, layout)


def activity(metrics: Mapping[str, Quantity]) -> list[float]:
    """The shares of a layer's cycles, in the order of `ACTIVITIES`."""
    cycles, useful = metrics["cycles"].value, metrics["utilisation"].value
    counted = ("array_cycles", "array_waits_for_loads", "array_waits_for_stores")
    busy, loads, stores = (metrics[name].value / cycles for name in counted)
    return [useful, max(busy - useful, 0), loads, stores, max(1 - busy - loads - stores, 0)]


def layers_plot(layers: Mapping[str, Mapping[str, Quantity]]) -> Figure:
    shares, places = [activity(metrics) for metrics in layers.values()], [*range(len(layers))]
    data = [
        {"type": "bar", "orientation": "h", "name": name, "marker": {"color": colour}, "hoverinfo": "text", "y": places}
        | {"x": [parts[at] for parts in shares]}
        | {"hovertext": [words(brief(n), f"{name}: {p[at]:.1%}") for n, p in zip(layers, shares, strict=True)]}
        for at, (name, colour) in enumerate(ACTIVITIES.items())
    ]
    layout = {
        "barmode": "stack",
        "height": 120 + 26 * len(layers),
        "legend": {"traceorder": "normal"},
        "xaxis": {"title": {"text": "share of the layer's cycles, simulated"}, "tickformat": ".0%", "range": [0, 1]},
        "yaxis": {"tickvals": places, "ticktext": [words(brief(name, 28)) for name in layers], "autorange": "reversed"},
    }
    return Figure("What the array did in each layer", data, layout)
