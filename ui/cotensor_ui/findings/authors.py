"""What each searcher, role and outsider contributed."""

import math
from dataclasses import dataclass

from cotensor_ui.findings.view import WHOLE, View
from cotensor_world.outlines import Entry
from cotensor_world.quantities import Quantity


@dataclass
class Contribution:
    author: str
    models: str = ""
    """The language models that played this role, if it is one."""
    proposed: int = 0
    failed: int = 0
    refused: int = 0
    improved: int = 0
    """How many were better than all before them."""
    best: Quantity | None = None


def authors_of(entry: Entry) -> list[str]:
    return list(dict.fromkeys(entry.advisers)) if entry.advisers else [entry.author]


def contributions(view: View) -> list[Contribution]:
    found: dict[str, Contribution] = {}

    def of(author: str) -> Contribution:
        return found.get(author) or found.setdefault(author, Contribution(author))

    record, name = math.inf, view.objective
    for point in view.points(view.scopes[WHOLE]):
        value = point.values[name] if point.eligible else math.inf
        for part in map(of, authors_of(point.row.entry)):
            part.proposed += 1
            part.failed += point.row.failure is not None
            part.improved += value < record
            if value < (part.best.value if part.best else math.inf):
                part.best = view.quantity(name, value)
        record = min(record, value)
    minutes = view.history.minutes
    for refusal in minutes.refusals:
        of(refusal.author).refused += 1
    for author, model in dict.fromkeys((exchange.author, exchange.model) for exchange in minutes.exchanges):
        of(author).models = ", ".join(filter(None, [of(author).models, model]))
    return list(found.values())
