"""Generated source, highlighted, and the differences between two."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from markupsafe import Markup, escape
from pygments.lexers import get_lexer_by_name
from pygments.token import Token

from cotensor_ui.web.rendering import visible

MOST_LINES, _WIDEST, _CONTEXT = 2500, 400, 3
_CLASSES = {
    Token.Comment.Preproc: "p",
    Token.Comment: "c",
    Token.Keyword.Type: "t",
    Token.Keyword: "k",
    Token.Literal.Number: "n",
    Token.Literal.String: "s",
    Token.Name.Function: "f",
}
_KERNEL = re.compile(r'extern "C"|void \w+\(')


@dataclass(frozen=True)
class Listing:
    lines: Sequence[Markup]
    plain: Sequence[str]
    cut: int
    """How many more lines there are."""

    @property
    def opening(self) -> int:
        """The line at which a kernel's own code follows the library that all share."""
        return next((number for number, line in enumerate(self.plain, 1) if _KERNEL.match(line)), 1)


class Change(NamedTuple):
    kind: str
    """`same`, `removed`, `added`, or `gap` for lines that are left out."""
    before: int | None = None
    after: int | None = None
    line: Markup = Markup()


@lru_cache(maxsize=256)
def _class_of(token: tuple[str, ...]) -> str | None:
    return next((name for kind, name in _CLASSES.items() if token[: len(kind)] == kind), None)


@lru_cache(maxsize=32)
def listing(source: bytes, language: str) -> Listing:
    whole = source.decode(errors="replace").replace("\r", "").removesuffix("\n").split("\n")
    plain = [visible(line if len(line) <= _WIDEST else f"{line[:_WIDEST]} …") for line in whole[:MOST_LINES]]
    lines: list[list[str]] = [[]]
    for token, text in get_lexer_by_name(language, stripnl=False).get_tokens("\n".join(plain) + "\n"):
        name = _class_of(token)
        for number, part in enumerate(text.split("\n")):
            if number:
                lines.append([])
            if part:
                lines[-1].append(f'<span class="{name}">{escape(part)}</span>' if name else escape(part))
    return Listing([Markup("".join(parts)) for parts in lines[: len(plain)]], plain, len(whole) - len(plain))


def changes(before: Listing, after: Listing) -> list[Change]:
    found: list[Change] = []
    for hunk in difflib.SequenceMatcher(None, before.plain, after.plain).get_grouped_opcodes(_CONTEXT):
        found += [Change("gap")] * bool(found)
        for tag, old, old_end, new, new_end in hunk:
            if tag == "equal":
                found += [Change("same", old + n + 1, new + n + 1, after.lines[new + n]) for n in range(new_end - new)]
            else:
                found += [Change("removed", n + 1, None, before.lines[n]) for n in range(old, old_end)]
                found += [Change("added", None, n + 1, after.lines[n]) for n in range(new, new_end)]
    return found
