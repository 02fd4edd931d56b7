"""A worker's part: it carries out orders with one bench of tools, and records what they saw."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from cotensor.execution.orders import Baseline, Compile, Measure, Order, Profile, Synthesise
from cotensor_store.database import Database
from cotensor_store.reader import Reader
from cotensor_store.writer import Writer
from cotensor_tools.worker import Bench, GiveUp, Report
from cotensor_world.records import Reuse, Role

_COMMIT_SECONDS = 0.3
Wanted = Callable[[Order], bool]
"""Asked just before an order is carried out."""


class Station:
    def __init__(self, database: Database, bench: Bench) -> None:
        self._reader, self._writer, self._bench = Reader(database), Writer(database, Role.WORKER), bench

    def perform(self, campaign: str, orders: Sequence[Order], give_up: GiveUp, wanted: Wanted) -> None:
        """A batch is recorded under the key of its first order, so an order that runs twice is recorded once."""
        # What a profile or a baseline holds depends on what was installed, so neither is reused.
        reusable = [order.key for order in orders if not isinstance(order, Profile | Baseline)]
        if earlier := self._reader.find_observations(reusable) if reusable else {}:
            self._writer.append(campaign, [Reuse(event=event) for event in earlier.values()], key=next(iter(earlier)))
        for key, reports in self._batches([order for order in orders if order.key not in earlier], give_up, wanted):
            blobs = [blob for report in reports for blob in report.blobs]
            self._writer.append(campaign, [report.observation for report in reports], blobs=blobs, key=key)

    def _batches(self, orders: Sequence[Order], give_up: GiveUp, wanted: Wanted) -> Iterator[tuple[str, list[Report]]]:
        bench, blob = self._bench, self._reader.blob
        if shared := [order.request for order in orders if isinstance(order, Synthesise)]:
            yield from _keyed(bench.synthesise(shared, give_up))
        if requests := [order.request for order in orders if isinstance(order, Compile)]:
            yield from _keyed(bench.compile(requests))
        waiting = deque(order for order in orders if isinstance(order, Measure))
        while waiting and not give_up():
            yield from _keyed(list(self._measure_some(waiting, give_up, wanted)))
        for order in orders:
            if isinstance(order, Profile) and not give_up():
                seen = bench.profile(order.request, blob(order.built.binary), order.built, order.measured, give_up)
                yield order.key, [Report(seen)]
            elif isinstance(order, Baseline) and bench.baseline and not give_up():
                yield order.key, [Report(bench.baseline.measure(order.source, order.context))]

    def _measure_some(self, waiting: deque[Measure], give_up: GiveUp, wanted: Wanted) -> Iterator[Report]:
        """Quick timings share a commit. A crash repeats only those that had not reached the ledger."""
        deadline = time.monotonic() + _COMMIT_SECONDS
        while waiting and time.monotonic() < deadline:
            orders = [waiting.popleft() for _ in range(min(self._bench.width, len(waiting)))]
            jobs = [(order.request, self._reader.blob(order.built.binary)) for order in orders if wanted(order)]
            yield from map(Report, self._bench.measure(jobs, give_up))


def _keyed(reports: list[Report]) -> Iterator[tuple[str, list[Report]]]:
    if reports:
        yield reports[0].observation.key, reports
