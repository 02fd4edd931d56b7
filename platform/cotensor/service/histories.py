"""Keeps the campaigns that were asked about lately, so that a request reads only their newest events."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cotensor_store.reader import Reader
from cotensor_store.trust import trusted
from cotensor_world.device import Device
from cotensor_world.history import History
from cotensor_world.space import DesignSpace
from cotensor_world.targets import Designs, design_space

_KEPT = 256


@dataclass
class _Entry:
    lock: threading.RLock = field(default_factory=threading.RLock)
    history: History | None = None
    keys: frozenset[str] = frozenset()
    """Those that were trusted as it was read."""
    lowering: threading.Lock = field(default_factory=threading.Lock)
    spaces: dict[Device, tuple[Designs, DesignSpace]] = field(default_factory=dict)


class Histories:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._lock, self._entries = reader, threading.Lock(), OrderedDict[str, _Entry]()

    def _entry(self, campaign: str) -> _Entry:
        with self._lock:
            entry = self._entries.setdefault(campaign, _Entry())
            self._entries.move_to_end(campaign)
            if len(self._entries) > _KEPT:
                self._entries.popitem(last=False)
        return entry

    @contextmanager
    def read(self, campaign: str) -> Iterator[History]:
        """Up to date, and no other thread's until the block ends."""
        entry = self._entry(campaign)
        with entry.lock:
            keys, known, entry.history = frozenset(trusted(self._reader.home)), entry.history, None
            current = self._reader.skim(known if known and keys == entry.keys else self._reader.opening(campaign))
            entry.history, entry.keys = current, keys
            yield current

    @contextmanager
    def space(self, campaign: str) -> Iterator[tuple[Designs, DesignSpace]]:
        """Of a campaign that has started. It is no other thread's until the block ends, but its history is free."""
        with self.read(campaign) as history:
            assert history.started
            contract, device = history.contract, history.started.device
        entry = self._entry(campaign)
        with entry.lowering:
            if device not in entry.spaces:
                entry.spaces[device] = design_space(contract, device)
            yield entry.spaces[device]
