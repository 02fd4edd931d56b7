"""The errors that a user can act on. Each says where, what, and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches


class CotensorError(Exception):
    """A failure with a cause and a remedy."""

    exit_code = 1

    def __init__(self, cause: str, remedy: str, *, file: str | None = None, line: int | None = None) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy, self.file, self.line = cause, remedy, file, line

    @property
    def place(self) -> str:
        if self.file is None:
            return f"line {self.line}" if self.line else ""
        return f"{self.file}:{self.line}" if self.line else self.file

    def __str__(self) -> str:
        return f"{self.place}{': ' if self.place else ''}{self.cause}. {self.remedy}."


class InputError(CotensorError, ValueError):
    """A file, flag or id is wrong."""

    exit_code = 2
    key: tuple[str, ...] = ()
    """The campaign file's key at fault, for an error that is found after the file was read."""


class GuardError(CotensorError, ValueError, TypeError):
    """A kernel was called with arguments outside its contract. Nothing was written."""

    exit_code = 2


class UnavailableError(CotensorError):
    """A device, tool or service is missing."""

    exit_code = 3


def excerpt(text: object, limit: int = 60) -> str:
    """Quote a user's value in a message without flooding it."""
    shown = repr(text)
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among `known`."""
    names = list(known)
    by_lower_case = {name.lower(): name for name in names}
    if close := get_close_matches(word.lower()[:100], by_lower_case, n=1, cutoff=0.7):
        return f"Did you mean '{by_lower_case[close[0]]}'? If so, write that"
    return f"Use one of: {', '.join(names)}" if names else "Remove it"
