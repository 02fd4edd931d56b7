"""Times checks. Processor time is that of the whole process, so it is given only to a check that ran alone."""

import resource
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


def cpu_seconds() -> float:
    """Of this process, and of the children that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@dataclass(eq=False)
class Lap:
    seconds: float = 0.0
    cpu_seconds: float | None = None
    alone: bool = True

    def share(self, parts: int) -> dict[str, float]:
        """As the fields of each of so many checks."""
        times = {"seconds": self.seconds, "cpu_seconds": self.cpu_seconds}
        return {name: round(value / parts, 4) for name, value in times.items() if value is not None}


class Stopwatch:
    def __init__(self) -> None:
        self._lock, self._running = threading.Lock(), set[Lap]()

    @contextmanager
    def lap(self) -> Iterator[Lap]:
        """Its times are set on leaving."""
        with self._lock:
            self._running.add(lap := Lap())
            for running in self._running:
                running.alone = len(self._running) == 1
        began, spent = time.perf_counter(), cpu_seconds()
        try:
            yield lap
        finally:
            with self._lock:
                lap.seconds, lap.cpu_seconds = time.perf_counter() - began, cpu_seconds() - spent if lap.alone else None
                self._running.remove(lap)
