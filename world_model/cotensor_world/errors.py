"""The errors that a user can act on. Each says where, what, and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches


class CotensorError(Exception):
    """A failure with a cause and a remedy."""

    exit_code = 1
    code = "refused"
    """A word for programs to act on."""
    key: tuple[str, ...] = ()
    """The path to the key at fault, in a campaign file or a request."""

    def __init__(
        self,
        cause: str,
        remedy: str,
        *,
        file: str | None = None,
        line: int | None = None,
        code: str | None = None,
        key: tuple[str, ...] = (),
    ) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy, self.file, self.line = cause, remedy, file, line
        self.code, self.key = code or self.code, key

    @property
    def place(self) -> str:
        if self.file is None:
            return f"line {self.line}" if self.line else ""
        return f"{self.file}:{self.line}" if self.line else self.file

    def __str__(self) -> str:
        return f"{self.place}{': ' if self.place else ''}{self.cause}. {self.remedy}."


class InputError(CotensorError, ValueError):
    """A file, flag or id is wrong."""

    exit_code, code = 2, "invalid"


class GuardError(CotensorError, ValueError, TypeError):
    """A kernel was called with arguments outside its contract. Nothing was written."""

    exit_code = 2


class UnavailableError(CotensorError):
    """A device, tool or service is missing."""

    exit_code, code = 3, "unavailable"


class OutageError(UnavailableError):
    """The ledger cannot be reached. That says nothing of a campaign or a candidate, so nothing is concluded from it."""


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
