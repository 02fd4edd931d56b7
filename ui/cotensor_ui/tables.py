"""What the terminal's views have in common."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console, ConsoleOptions, RenderableType
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from cotensor_world.contract import Choice
from cotensor_world.space import spelled

_COLOURS = {
    "pass": "green",
    "admitted": "green",
    "approved": "green",
    "revoked": "red",
    "ok": "green",
    "fail": "red",
    "rejected": "red",
}
# Every control but the tab and the line feed, and the marks that reorder text.
_STEERING = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """Without what a terminal would obey. Names, reasons and sources may be another user's, or a server's."""
    return _STEERING.sub("", text)


def harmless_json(text: str) -> str:
    """The same value, with what a terminal would obey escaped."""
    return _STEERING.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def inert(text: str) -> str:
    """Another's words on one line, with whatever could steer a terminal spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in " ".join(text.split()))


class _Console(Console):
    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else Segment(harmless(segment.text), segment.style)


def console() -> Console:
    """With markup off: names, compiler output and a model's words are shown as they are."""
    return _Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)


def marked(word: str) -> Text:
    return Text(word, style=f"bold {_COLOURS.get(word, 'yellow')}")


def table(console: Console, headings: Sequence[str], rows: Iterable[Sequence[str | Text]], indent: int = 2) -> None:
    grid = Table(*headings, box=None, show_header=any(headings), header_style="dim", pad_edge=False)
    for column in grid.columns:
        column.overflow = "fold"
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(cell) for cell in row))
    console.print(Padding(grid, (0, 0, 0, indent), expand=False))


def settings(config: Mapping[str, Choice]) -> str:
    return " ".join(f"{name}={spelled(value)}" for name, value in config.items())
