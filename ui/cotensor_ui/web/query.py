"""A page's filters, which live in its URL. A value that makes no sense counts as absent, since old links outlive it."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from urllib.parse import urlencode

T = TypeVar("T")


@dataclass(frozen=True)
class Leaf(Generic[T]):
    """One page of a list."""

    items: Sequence[T]
    number: int
    pages: int
    first: int
    """The place of its first item, from 1."""
    total: int


@dataclass(frozen=True)
class Query:
    path: str = ""
    given: Mapping[str, str] = field(default_factory=dict)

    def text(self, name: str) -> str:
        return self.given.get(name, "").strip()[:200]

    def choice(self, name: str, options: Collection[str], default: str = "") -> str:
        return self.given[name] if self.given.get(name) in options else default

    def number(self, name: str) -> float | None:
        with suppress(ValueError):
            if math.isfinite(found := float(self.text(name))) and abs(found) < 2**62:
                return found
        return None

    def leaf(self, items: Sequence[T], size: int, showing: int | None = None) -> Leaf[T]:
        """`showing` is an index that decides the page if the URL does not."""
        pages = max(-(-len(items) // size), 1)
        number = min(max(int(self.number("page") or (showing or 0) // size + 1), 1), pages)
        start = (number - 1) * size
        return Leaf(items[start : start + size], number, pages, start + 1, len(items))

    def link(self, **changes: object) -> str:
        """To the first page, unless `page` is among the changes. None removes a filter."""
        kept = {
            name: value for name, value in {**self.given, "page": None, **changes}.items() if value not in (None, "")
        }
        return f"{self.path}?{urlencode(kept)}" if kept else self.path
