"""One process's hold on a campaign."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from cotensor.execution.orders import Measure, Order
from cotensor_store.database import Database
from cotensor_store.locks import Hold
from cotensor_store.reader import Reader
from cotensor_store.writer import Writer
from cotensor_world.errors import OutageError
from cotensor_world.history import History
from cotensor_world.records import Role, Waiting

_IDLE_POLL_SECONDS, _REST_SECONDS = 1.0, 30.0
Report = Callable[[str], None]
"""Receives lines of progress."""


class HaltedError(Exception):
    """This process is shutting down, or lacks the device. The campaign is left as it is, for another to take up."""


@dataclass(frozen=True)
class Reins:
    """Between a run and the thread that started it."""

    halt: threading.Event = field(default_factory=threading.Event)
    news: threading.Event = field(default_factory=threading.Event)
    """There may be a new event, so it need not wait for its next look."""
    dormant: threading.Event = field(default_factory=threading.Event)
    """Set by the run while it waits for an outsider or a worker, and so needs no place."""


def turn(database: Database, campaign: str) -> AbstractContextManager[Hold]:
    """Held around a check of the campaign and the append that rests on it."""
    return database.locks.hold(f"turn-{campaign}")


class Run:
    def __init__(self, database: Database, campaign: str, lease: Hold, reins: Reins, report: Report) -> None:
        self.database, self.campaign, self.report = database, campaign, report
        self.reader, self._lease, self._reins = Reader(database), lease, reins
        self.history = self.reader.history(campaign)

    def follow(self) -> History:
        if self._reins.halt.is_set():
            raise HaltedError
        if self._lease.lost:
            raise OutageError("the connection to the ledger was lost", f"Run cotensor resume {self.campaign}")
        return self.reader.follow(self.history)

    def cancelled(self) -> bool:
        return self.follow().cancel_requested

    def wanted(self, order: Order) -> bool:
        """As of the last `follow`. Once the time is spent, only a task's first timing still is."""
        history = self.history
        if isinstance(order, Measure) and history.search_seconds >= history.contract.budget.seconds:
            return not history.evaluations(order.task)
        return not history.cancel_requested

    def waiting(self, reason: str) -> None:
        (self._reins.dormant.set if reason else self._reins.dormant.clear)()
        if reason != self.history.waiting:
            Writer(self.database, Role.OWNER).append(self.campaign, [Waiting(reason=reason)])
            self.follow()
            if reason:
                self.report(reason)

    def pause(self) -> None:
        self._reins.news.wait(_IDLE_POLL_SECONDS)
        self._reins.news.clear()

    def outlast_idleness(self, rest: Callable[[], None]) -> bool:
        """False if it stayed idle for as long as its budget allows."""
        self._reins.dormant.set()
        while (history := self.follow()).idle and (
            seconds := time.time() - history.clock
        ) < history.contract.budget.idle:
            if seconds >= _REST_SECONDS:
                rest()
            self.pause()
        self._reins.dormant.clear()
        return not history.idle
