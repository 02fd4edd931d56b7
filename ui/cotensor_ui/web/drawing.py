"""The parts that all plots are made of. A plot is Plotly's JSON; a colour is the name of one in the style sheet."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from cotensor_ui.web.rendering import amount, visible
from cotensor_world.quantities import Evidence, Quantity, fitting_unit

T = TypeVar("T")
Json = dict[str, Any]
MOST_POINTS, _GRIDS = 600, (128, 90, 64, 45, 32, 23, 16)
_LOGARITHMIC = 4
"""The ratio between the ends of an axis from which it is."""
SYMBOLS = {
    Evidence.MEASURED: "circle",
    Evidence.SIMULATED: "diamond",
    Evidence.PREDICTED: "triangle-up-open",
    Evidence.DECLARED: "square-open",
}
DASHES = {Evidence.PREDICTED: "dash", Evidence.DECLARED: "longdashdot"}


@dataclass
class Figure:
    label: str
    """What it shows, for those who cannot see it."""
    data: list[Json]
    layout: Json
    note: str = ""
    select: Json = field(default_factory=dict)
    """For each axis, what to multiply a selection's ends by, if selecting filters a table."""


def words(*lines: str) -> str:
    """Plotly reads tags in its text, so every text of a plot goes through here."""
    return "<br>".join(html.escape(visible(line), quote=False) for line in lines if line)


def brief(text: str, most: int = 36) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def spoken(like: Quantity, value: float | None = None) -> str:
    """With `value` in place of its own, if one is given."""
    shown = amount(like.value if value is None else value, like.unit)
    return f"{'≈ ' * (like.evidence is Evidence.PREDICTED)}{shown}, {like.evidence}"


def dots(evidence: Evidence, size: float = 8, **more: object) -> Json:
    return {"symbol": SYMBOLS[evidence], "color": f"--{evidence}", "size": size, **more}


def star(evidence: Evidence) -> Json:
    symbol = "star-diamond" if evidence is Evidence.SIMULATED else "star"
    return {"symbol": symbol, "color": "--good", "size": 15, "line": {"color": "--surface", "width": 1}}


def stroke(evidence: Evidence, colour: str | None = None, width: float = 1.75) -> Json:
    return {"color": colour or f"--{evidence}", "dash": DASHES.get(evidence, "solid"), "width": width}


def trace(name: str, x: Sequence[object], y: Sequence[object], mode: str = "markers", /, **more: object) -> Json:
    hover = "text" if "hovertext" in more else "skip"
    return {"type": "scatter", "mode": mode, "name": words(name), "x": x, "y": y, "hoverinfo": hover, **more}


class Scale:
    """An axis of quantities, in the multiple of their unit that suits them."""

    def __init__(self, name: str, like: Quantity, values: Sequence[float]) -> None:
        low, high = min(values, default=1), max(values, default=1)
        self.logarithmic = low > 0 and high / low >= _LOGARITHMIC
        unit, self.size = fitting_unit(min(3 * low, high) if low > 0 else high, like.unit)
        self.axis: Json = {"title": {"text": words(f"{brief(name)} ({unit}), {like.evidence}")}}
        self.axis |= logarithmic(low / self.size, high / self.size) if self.logarithmic else {}
        self.axis |= {"range": [0.9 * self(low), 1.1 * self(low)]} if 0 < low == high else {}

    def spread(self, values: Sequence[float]) -> Sequence[float]:
        """In proportion to where they fall along it."""
        return list(map(math.log, values)) if self.logarithmic else values

    def __call__(self, value: float) -> float:
        return float(f"{value / self.size:.5g}")


def logarithmic(low: float, high: float) -> Json:
    """With whole numbers at the ticks: Plotly's own shorten 200 to 2."""
    span = math.log10(high / low)
    steps = (1, 1.5, 2, 3, 5, 7) if span < 1.2 else (1, 2, 5) if span < 3 else (1,)
    powers = range(math.floor(math.log10(low)) - 2, math.ceil(math.log10(high)) + 2)
    ticks = [float(f"{step}e{power}") for power in powers for step in steps]
    return {"type": "log", "tickvals": ticks, "ticktext": [f"{tick:,.10g}" for tick in ticks]}


def thinned(items: Sequence[T], xs: Sequence[float], ys: Sequence[float]) -> Sequence[T]:
    """If there are too many to draw, one from each cell of the finest grid that leaves few enough. Outliers stay."""
    if len(items) <= MOST_POINTS:
        return items
    places = np.array([xs, ys], float).T
    places = (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-300)
    for rows in _GRIDS:
        cells = (places * (2 * rows, rows)).astype(int) @ (rows + 1, 1)
        if len(kept := np.unique(cells, return_index=True)[1]) <= MOST_POINTS:
            break
    return [items[at] for at in np.sort(kept)]


def thinning(drawn: int, whole: int) -> str:
    return f"Where points would cover each other, one is drawn: {drawn:,} of {whole:,}." * (drawn < whole)
