"""Runs the ledger's served campaigns, each on a thread.

It needs no memory. Whatever ends a thread early, be it an outage or the death of the process, the campaign is still
running in the ledger and no longer leased, so this server or another takes it up again.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cotensor.campaigns import Campaigns
from cotensor.execution.driver import stop
from cotensor.execution.run import HaltedError, Reins, Run
from cotensor_store.locks import TakenError
from cotensor_world.errors import OutageError
from cotensor_world.records import Status, Stopped

_LOOK_SECONDS, _HALT_SECONDS, _DECLINED_SECONDS = 0.5, 10, 60
_log = logging.getLogger(__name__)


class Conductor:
    def __init__(self, campaigns: Campaigns) -> None:
        self._campaigns, self._halt, self._news = campaigns, threading.Event(), threading.Event()
        self._runs: dict[str, tuple[threading.Thread, Reins]] = {}
        self._declined: dict[str, float] = {}
        """Those that need another server's device, and when to look at them again."""

    @contextmanager
    def running(self) -> Iterator[None]:
        self._campaigns.database.require(self._campaigns.site.roles)
        watcher = threading.Thread(target=self._watch, name="conductor", daemon=True)
        self._halt.clear()
        self._declined.clear()
        watcher.start()
        try:
            yield
        finally:
            self._halt.set()
            self._news.set()
            watcher.join()

    def notify(self, campaign: str) -> None:
        """Something was written to it."""
        if run := self._runs.get(campaign):
            run[1].news.set()
        self._declined.pop(campaign, None)
        self._news.set()

    def _watch(self) -> None:
        self._news.wait(_LOOK_SECONDS)  # the server's own start comes first
        with self._campaigns.site.sealing():
            while not self._halt.is_set():
                self._news.clear()
                try:
                    self._take_up()
                except OutageError as error:
                    _log.warning("the ledger is out of reach", extra={"cause": error.cause})
                except Exception:
                    _log.exception("campaigns could not be taken up")
                self._news.wait(_LOOK_SECONDS)
            deadline = time.monotonic() + _HALT_SECONDS
            for thread, reins in self._runs.values():
                reins.news.set()
                thread.join(max(deadline - time.monotonic(), 0))

    def _take_up(self) -> None:
        self._runs = {campaign: run for campaign, run in self._runs.items() if run[0].is_alive()}
        rows = self._campaigns.reader.campaigns(status=Status.RUNNING)
        self._declined = {
            campaign: until for campaign, until in self._declined.copy().items() if until > time.monotonic()
        }
        waiting = [row.id for row in reversed(rows) if row.served and row.id not in {*self._runs, *self._declined}]
        elsewhere = self._campaigns.database.locks.held(waiting)
        free = self._campaigns.site.places - sum(not reins.dormant.is_set() for _, reins in self._runs.values())
        for campaign in [name for name in waiting if name not in elsewhere][: max(free, 0)]:
            reins = Reins(halt=self._halt)
            thread = threading.Thread(target=self._conduct, args=(campaign, reins), name=campaign, daemon=True)
            self._runs[campaign] = thread, reins
            thread.start()

    def _conduct(self, campaign: str, reins: Reins) -> None:
        database, about = self._campaigns.database, {"campaign": campaign}
        with suppress(TakenError, OutageError), database.locks.hold(campaign, wait=False) as lease:
            try:
                run = Run(database, campaign, lease, reins, lambda line: _log.info("%s", line, extra=about))
                if run.history.served and not run.history.stopped:
                    self._campaigns.carry_on(run)
                    _log.info("stopped", extra=about)
            except HaltedError:
                self._declined[campaign] = time.monotonic() + _DECLINED_SECONDS
            except OutageError:
                raise
            except Exception as error:
                _log.exception("the campaign failed", extra=about)
                if any(row.id == campaign for row in self._campaigns.reader.campaigns(status=Status.RUNNING)):
                    stop(database, campaign, Stopped(status=Status.INTERRUPTED, reason=str(error)))
