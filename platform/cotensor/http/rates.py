"""Token buckets."""

import time
from collections import OrderedDict

_KEPT = 10_000


class Rates:
    """For the event loop's thread only."""

    def __init__(self, a_second: float, burst: int) -> None:
        self._a_second, self._burst = a_second, burst
        self._buckets = OrderedDict[str, tuple[float, float]]()

    def take(self, name: str) -> float:
        """Zero if there was room; else the seconds until there is."""
        now = time.monotonic()
        level, then = self._buckets.pop(name, (self._burst, now))
        level = min(self._burst, level + (now - then) * self._a_second)
        self._buckets[name] = (level - (level >= 1), now)
        if len(self._buckets) > _KEPT:
            self._buckets.popitem(last=False)
        return max(0, 1 - level) / self._a_second
