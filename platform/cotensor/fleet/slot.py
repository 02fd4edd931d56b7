"""One process that takes one job at a time."""

import logging
import os
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from cotensor.execution.orders import Compile
from cotensor.execution.verifier_process import VerifierCrashError
from cotensor.fleet.duty import Duty
from cotensor.fleet.needs import TRIES, Job, Need, Offer
from cotensor_store.database import Database
from cotensor_store.jobs import Board
from cotensor_store.tables import JobRow
from cotensor_world.errors import OutageError, UnavailableError

_BEAT_SECONDS, _ANNOUNCE_SECONDS, _REST_SECONDS = 0.5, 5.0, 20.0
_COMPILE_SECONDS = 600.0
"""NVRTC runs in this process and cannot be interrupted. Every other tool is a child, with a limit of its own."""
_log = logging.getLogger(__name__)


class _DroppedError(Exception):
    """The job was withdrawn, or this process is shutting down."""


class Slot:
    def __init__(self, database: Database, name: str, needs: tuple[Need, ...], duty: Duty) -> None:
        self._database, self._board, self._duty = database, Board(database), duty
        self._id, self._name, self._needs = f"slot-{secrets.token_hex(8)}", name, needs
        self.stopping, self._present, self._busy = False, threading.Event(), threading.Lock()
        self._job: Job | None = None
        self._changed = self._asked = time.monotonic()

    def _offer(self) -> Offer:
        return Offer(name=self._name, needs=self._needs, key=self._duty.key())

    def attend(self) -> None:
        """On a thread of its own, for as long as the process lives: others take this slot's lock for its pulse."""
        while True:
            with suppress(OutageError), self._database.locks.hold(self._id) as hold:
                announced, at = None, 0.0
                while not hold.lost:
                    if (offer := self._offer()) != announced or time.monotonic() - at >= _ANNOUNCE_SECONDS:
                        self._board.announce(self._id, offer.model_dump_json().encode())
                        announced, at = offer, time.monotonic()
                    self._present.set()
                    time.sleep(_BEAT_SECONDS)
                    self._tend()
            self._present.clear()
            _log.warning("the ledger is out of reach", extra={"slot": self._name})
            time.sleep(_BEAT_SECONDS)

    def _tend(self) -> None:
        job, since = self._job, time.monotonic() - self._changed
        if job and isinstance(job.order, Compile) and since > _COMPILE_SECONDS:
            _log.error("a compilation hangs", extra={"slot": self._name, "job": job.id})
            os._exit(1)
        if since > _REST_SECONDS and self._busy.acquire(blocking=False):
            try:
                self._duty.close()
            finally:
                self._busy.release()

    def take(self, name: str) -> None:
        """A message that is dropped here is sent again."""
        if self.stopping or not self._present.wait(_BEAT_SECONDS):
            return
        with self._busy:
            try:
                if (row := self._board.job(name)) is None:
                    return
                job = Job.model_validate_json(row.body)
                if self._offer().takes(job) and self._board.claim(row, self._id):
                    self._changed, self._job = time.monotonic(), job
                    self._insist(self._attempt(job, row))
            except OutageError:  # the claim may have gone through
                self._insist(partial(self._board.release, name, self._id, counted=False))
            finally:
                self._changed, self._job = time.monotonic(), None

    def _attempt(self, job: Job, row: JobRow) -> Callable[[], None]:
        """It returns what to tell the board."""
        about = {
            "slot": self._name,
            "campaign": job.campaign,
            "job": job.id,
            "work": str(job.need),
            "try": row.tries + 1,
        }
        _log.info("job taken", extra=about)
        try:
            if row.tries < TRIES:
                self._duty.do(job, partial(self._check, job))
            else:
                self._duty.abandon(job, f"it was tried {TRIES} times, and {row.error or 'its process died'}")
        except (_DroppedError, OutageError):
            self._duty.close()
            _log.info("job given back", extra=about)
            return partial(self._board.release, job.id, self._id, counted=False)
        except Exception as error:
            self._duty.close()
            if isinstance(error, UnavailableError) and not isinstance(error, VerifierCrashError):
                _log.error("job cannot be done", extra={**about, "cause": error.cause})
                return partial(self._board.finish, job.id, self._id, f"on {self._name}, {error}".rstrip("."))
            _log.exception("job failed", extra=about)
            cause = f"it raised {type(error).__name__}: {str(error)[:500]}"
            return partial(self._board.release, job.id, self._id, counted=True, error=cause)
        _log.info("job done", extra={**about, "seconds": round(time.monotonic() - self._changed, 3)})
        return partial(self._board.finish, job.id, self._id)

    def _check(self, job: Job) -> bool:
        """A `GiveUp` that raises, so that unfinished work cannot pass for done."""
        if self.stopping:
            raise _DroppedError
        if time.monotonic() - max(self._asked, self._changed) >= _BEAT_SECONDS:
            self._asked = time.monotonic()
            with suppress(OutageError):
                if (row := self._board.job(job.id)) is None or row.holder != self._id:
                    raise _DroppedError
        return False

    def _insist(self, tell: Callable[[], None]) -> None:
        """While this slot lives, a job that the board thinks it holds would wait for ever."""
        while True:
            with suppress(OutageError):
                return tell()
            if self.stopping:
                return None
            time.sleep(_BEAT_SECONDS)
