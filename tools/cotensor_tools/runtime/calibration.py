"""Times a design's variants on a caller's own arguments, and keeps what it found."""

import json
import math
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path

from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.values import digest

VARIABLE = "COTENSOR_CALIBRATION"
MOST_VARIANTS, ROUNDS, LAUNCHES, SECONDS = 3, 3, 4, 0.1
MARGIN = 0.1
"""The share of its time by which a variant must be beaten, to be replaced."""
FRESH_SECONDS = 30 * 24 * 3600
Timings = Mapping[str, float]
"""Seconds a call, by variant."""


class Calibration(StrEnum):
    ON = auto()
    OBSERVE = auto()
    OFF = auto()

    @staticmethod
    def named(word: object, place: str = "calibration") -> "Calibration":
        if word not in (known := list(map(str, Calibration))):
            raise InputError(f"{place} is {excerpt(word)}", suggest(str(word), known))
        return Calibration(str(word))

    @staticmethod
    def default() -> "Calibration":
        return Calibration.named(os.environ.get(VARIABLE, "").strip().lower() or "on", VARIABLE)


def race(launches: Mapping[str, Callable[[], None]], wait: Callable[[], None]) -> dict[str, float]:
    """The best of a few rounds. Each first runs once, and nothing begins after `SECONDS`, so it may time none."""
    wait()
    deadline, best = time.perf_counter() + SECONDS, dict[str, float]()
    for count in (1, *[LAUNCHES] * ROUNDS):
        taken = {}
        for name, launch in launches.items():
            if (begun := time.perf_counter()) > deadline:
                return best
            for _ in range(count):
                launch()
            wait()
            taken[name] = (time.perf_counter() - begun) / count
        if count > 1:
            best = {name: min(seconds, best.get(name, math.inf)) for name, seconds in taken.items()}
    return best


class Shelf:
    """A file for each key. It is only a cache: whatever is old or cannot be read is taken to be missing."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    def get(self, key: str) -> Timings | None:
        with suppress(OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
            kept = json.loads((self._folder / f"{digest(key)[:32]}.json").read_bytes()) if self._folder else {}
            sound = all(0 < seconds < math.inf for seconds in kept["seconds"].values())
            if sound and kept["key"] == key and 0 <= time.time() - kept["time"] <= FRESH_SECONDS:
                return dict(kept["seconds"])
        return None

    def put(self, key: str, timings: Timings) -> None:
        if self._folder is None:
            return
        with suppress(OSError):
            self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.mkdir(exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as file:
                json.dump({"key": key, "time": time.time(), "seconds": timings}, file)
            os.replace(file.name, self._folder / f"{digest(key)[:32]}.json")
