"""`Locks` on PostgreSQL. A process's locks share one connection; only a thread that must wait gets its own."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from weakref import WeakValueDictionary

import psycopg
from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from cotensor_store.address import SILENCE_SECONDS, Address
from cotensor_store.locks import Hold, TakenError
from cotensor_world.errors import OutageError
from cotensor_world.values import digest

_BEAT_SECONDS = 1.0
_HELD = """
SELECT classid::bigint << 32 | objid::bigint FROM pg_locks
WHERE locktype = 'advisory' AND objsubid = 1 AND granted
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def number_of(name: str) -> int:
    return int(digest(name.encode(errors="replace"))[:16], 16) >> 1


class _Link(Hold):
    """One connection, kept from timing out. Its locks last as long as it does."""

    def __init__(self, address: Address, first: int | None = None) -> None:
        """It waits for the lock `first`."""
        self._address, self._mutex, self._ended = address, threading.RLock(), threading.Event()
        self._numbers: set[int] = set()
        self._connection = address.connect(
            autocommit=True,
            idle_session_timeout=f"{SILENCE_SECONDS}s",
            client_connection_check_interval="1s",
            statement_timeout="0",
            lock_timeout="0",
        )
        try:
            if first is not None:
                self._ask("SELECT pg_advisory_lock(%s)", first)
                self._numbers.add(first)
            self._ask("SELECT 1")
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._beat, daemon=True, name="locks").start()

    @property
    def lost(self) -> bool:
        # One that is cut off, or has just thawed, hears nothing from the server, and so must count for itself.
        if time.monotonic() - self._heard > SILENCE_SECONDS:
            self._ended.set()
        return self._ended.is_set()

    def _ask(self, query: str, *values: int) -> bool:
        with self._mutex:
            sent = time.monotonic()
            try:
                answer = self._connection.execute(query, values).fetchone()
            except psycopg.Error as error:
                self.close()
                raise self._address.outage(error) from None
            self._heard = sent
        return bool(answer and answer[0])

    def _beat(self) -> None:
        with suppress(OutageError):
            while not self._ended.wait(_BEAT_SECONDS) and not self.lost:
                self._ask("SELECT 1")
        self.close()

    def take(self, number: int) -> bool:
        with self._mutex:
            if number in self._numbers:  # the server would grant it again
                return False
            self._numbers.add(number)
            try:
                if not (granted := self._ask("SELECT pg_try_advisory_lock(%s)", number)):
                    self._numbers.remove(number)
            except BaseException:  # an interrupt may have come after the grant
                self.release(number)
                raise
            return granted

    def release(self, number: int) -> None:
        if not self.lost:
            with self._mutex, suppress(OutageError):
                self._numbers.remove(number)
                self._ask("SELECT pg_advisory_unlock(%s)", number)

    def close(self) -> None:
        self._ended.set()
        with self._mutex:
            self._connection.close()


class AdvisoryLocks:
    def __init__(self, address: Address, engine: Engine) -> None:
        self._address, self._engine, self._mutex = address, engine, threading.Lock()
        self._shared: _Link | None = None
        self._queues: WeakValueDictionary[int, threading.Lock] = WeakValueDictionary()

    @contextmanager
    def hold(self, name: str, *, wait: bool = True) -> Iterator[Hold]:
        number = number_of(name)
        with self._mutex:
            queue = self._queues.setdefault(number, threading.Lock())
        with ExitStack() as ending:
            if not queue.acquire(blocking=wait):  # threads queue here, so that only the first needs a connection
                raise TakenError(name)
            ending.callback(queue.release)
            if (link := self._take(number)) is None:
                if not wait:
                    raise TakenError(name)
                link = _Link(self._address, number)
                ending.callback(link.close)
            ending.callback(link.release, number)
            yield link

    def _take(self, number: int) -> _Link | None:
        if (link := self._shared) and not link.lost:
            with suppress(OutageError):  # the server may have restarted since the last beat
                return link if link.take(number) else None
        with self._mutex:
            if (link := self._shared) is None or link.lost:
                link = self._shared = _Link(self._address)
        return link if link.take(number) else None

    def held(self, names: Iterable[str]) -> set[str]:
        if not (wanted := {number_of(name): name for name in names}):
            return set()
        try:
            with self._engine.begin() as connection:
                return {wanted[number] for number in connection.exec_driver_sql(_HELD).scalars() if number in wanted}
        except (DBAPIError, PoolTimeoutError) as error:
            raise self._address.outage(getattr(error, "orig", error)) from None

    def close(self) -> None:
        if self._shared:
            self._shared.close()
