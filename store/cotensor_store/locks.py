"""Named locks among all the processes on one ledger. One is taken back from a process that dies."""

import fcntl
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol


class TakenError(Exception):
    """Another holds the lock."""


class Hold:
    @property
    def lost(self) -> bool:
        """Whether the lock was taken back while its holder lived, as when the database restarts."""
        return False


class Locks(Protocol):
    def hold(self, name: str, *, wait: bool = True) -> AbstractContextManager[Hold]:
        """Threads exclude each other too. Without `wait`, it raises `TakenError` if another has the lock."""

    def held(self, names: Iterable[str]) -> set[str]: ...


class FileLocks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def hold(self, name: str, *, wait: bool = True) -> Iterator[Hold]:
        with (self._folder / name).open("a") as file:
            for _ in range(20):  # `held` has the file for an instant
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                    break
                except BlockingIOError:
                    time.sleep(0.01)
            else:
                raise TakenError(name)
            yield Hold()

    def held(self, names: Iterable[str]) -> set[str]:
        return set(filter(self._is_held, names))

    def _is_held(self, name: str) -> bool:
        try:
            with (self._folder / name).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False
