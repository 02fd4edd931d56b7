"""Keeps the campaigns that were asked about lately, so that a request reads only their newest events."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cotensor_store.reader import Reader
from cotensor_store.trust import trusted
from cotensor_ui.findings.view import View
from cotensor_world.device import Device
from cotensor_world.history import History
from cotensor_world.space import DesignSpace
from cotensor_world.targets import Designs, design_space

_KEPT, _KEPT_OBSERVATIONS = 256, 400_000
"""Campaigns, and the outlines of observations in all of them together."""


@dataclass
class _Entry:
    lock: threading.RLock = field(default_factory=threading.RLock)
    history: History | None = None
    keys: frozenset[str] = frozenset()
    """Those that were trusted as it was read."""
    size: int = 0
    view: View | None = None
    lowering: threading.Lock = field(default_factory=threading.Lock)
    spaces: dict[tuple[Device, int], tuple[Designs, DesignSpace]] = field(default_factory=dict)


class Histories:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._lock, self._entries = reader, threading.Lock(), OrderedDict[str, _Entry]()

    def _entry(self, campaign: str) -> _Entry:
        with self._lock:
            entry = self._entries.setdefault(campaign, _Entry())
            self._entries.move_to_end(campaign)
            size = sum(kept.size for kept in self._entries.values() if kept is not entry)
            while len(self._entries) > _KEPT or size > _KEPT_OBSERVATIONS:
                size -= self._entries.popitem(last=False)[1].size
        return entry

    @contextmanager
    def read(self, campaign: str) -> Iterator[History]:
        """Up to date, and no other thread's until the block ends."""
        entry = self._entry(campaign)
        with entry.lock:
            keys, known, entry.history = frozenset(trusted(self._reader.home)), entry.history, None
            current = self._reader.skim(known if known and keys == entry.keys else self._reader.opening(campaign))
            entry.history, entry.keys, entry.size = current, keys, len(current.sightings)
            yield current

    @contextmanager
    def view(self, campaign: str, make: Callable[[History, View | None], View]) -> Iterator[View]:
        """Likewise. `make` is given the history, and the view that was made of it last."""
        with self.read(campaign) as history:
            entry = self._entry(campaign)
            view = entry.view = make(history, entry.view)
            yield view

    @contextmanager
    def space(self, campaign: str) -> Iterator[tuple[Designs, DesignSpace]]:
        """Of a campaign that has started. It is no other thread's until the block ends, but its history is free."""
        with self.read(campaign) as history:
            assert history.started
            contract, device = history.contract, history.started.device
        entry = self._entry(campaign)
        with entry.lowering:
            if (key := (device, len(contract.kernels))) not in entry.spaces:
                entry.spaces = {key: design_space(contract, device)}
            yield entry.spaces[key]
