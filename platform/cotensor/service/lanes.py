"""Lowering a region can take seconds, so each user has one lane for that, and cannot crowd the others out."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from cotensor.service import limits
from cotensor_world.errors import CotensorError


class Lanes:
    def __init__(self) -> None:
        self._mutex, self._queued = threading.Lock(), Counter[str]()
        self._lanes: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    @contextmanager
    def of(self, user: str) -> Iterator[None]:
        with self._mutex:
            if self._queued[user] >= limits.QUEUED_LOWERINGS:
                cause = f"{limits.QUEUED_LOWERINGS} of your new campaigns, checks and proposals are already waiting"
                raise CotensorError(cause, "Send fewer at a time", code="rate_limited")
            self._queued[user] += 1
            lane = self._lanes[user]
        try:
            with lane:
                yield
        finally:
            with self._mutex:
                self._queued[user] -= 1
