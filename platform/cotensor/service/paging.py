"""Pages. A cursor is a whole number in text, and stays good as its list grows."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from cotensor.service import limits
from cotensor.service.messages import Page
from cotensor_world.errors import InputError, excerpt

S = TypeVar("S")
T = TypeVar("T")


def position(cursor: str | None, limit: int) -> int | None:
    if not 1 <= limit <= limits.PAGE:
        raise InputError(f"the limit is {excerpt(limit)}", f"Give one from 1 to {limits.PAGE}", key=("limit",))
    if cursor is not None and not re.fullmatch("[0-9]{1,18}", cursor):
        raise InputError(f"{excerpt(cursor)} is not a cursor", "Give the `next` of the page before", key=("cursor",))
    return None if cursor is None else int(cursor)


def page_of(whole: Sequence[S], cursor: str | None, limit: int, show: Callable[[S], T]) -> Page[T]:
    """Of a list that grows only at its end."""
    end = (start := position(cursor, limit) or 0) + limit
    return Page(items=tuple(map(show, whole[start:end])), next=str(end) if end < len(whole) else None)
