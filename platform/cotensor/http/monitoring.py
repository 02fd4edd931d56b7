"""What an operator sees: health, and Prometheus metrics."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

import anyio
from fastapi import Response
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cotensor.http.operations import JSON
from cotensor.service.api import every
from cotensor.service.service import Service
from cotensor_store.jobs import Board
from cotensor_world.errors import CotensorError
from cotensor_world.records import Status
from cotensor_world.values import Value

PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"
_FRESH_SECONDS, _PATIENCE_SECONDS = 0.5, 2.0


class Health(Value):
    status: Literal["ok", "degraded", "down"]


def _gauge(name: str, text: str, label: str, values: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(f"cotensor_{name}", text, labels=[label])
    for value, count in values.items():
        family.add_metric([value], count)
    return family


class _Ledger(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        campaigns = self._service.campaigns
        yield GaugeMetricFamily("cotensor_ledger_events", "Events in the ledger.", campaigns.reader.head().size)
        census = {status.value: 0 for status in Status} | campaigns.reader.census()
        yield _gauge("campaigns", "Campaigns, by the status that they were left with.", "status", census)
        busy = [worker.busy for worker in every(self._service.local().workers)]
        slots = {"busy": busy.count(True), "idle": busy.count(False)}
        yield _gauge("workers", "Living slots of workers and verifiers.", "state", slots)
        held = [bool(job.holder) for job in Board(campaigns.database).states() if not job.done]
        yield _gauge("jobs", "Unfinished jobs.", "state", {"running": held.count(True), "waiting": held.count(False)})


class Monitor:
    def __init__(self, service: Service) -> None:
        self._campaigns, self._registry = service.campaigns, CollectorRegistry()
        self._registry.register(_Ledger(service))
        ProcessCollector(registry=self._registry)
        self._requests = Counter(
            "cotensor_http_requests", "Requests answered.", ["method", "route", "status"], registry=self._registry
        )
        self._seconds = Histogram(
            "cotensor_http_request_seconds", "Time until an answer began.", ["method", "route"], registry=self._registry
        )
        self._lock, self._threads = anyio.Lock(), anyio.CapacityLimiter(1)
        self._health, self._fresh_until = Health(status="down"), 0.0

    def count(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)

    def get_metrics(self) -> Response:
        """Read Prometheus metrics"""
        return Response(generate_latest(self._registry), media_type=PROMETHEUS)

    async def get_health(self) -> Response:
        """Ask whether the server can work

        `status` is `ok`; `degraded` if the broker does not answer; or `down`, with 503, if the ledger does not."""
        async with self._lock:  # anyone may ask, so one probe answers all who ask at about the same time
            if anyio.current_time() >= self._fresh_until:
                self._health, self._fresh_until = await self._probe(), anyio.current_time() + _FRESH_SECONDS
        return Response(self._health.model_dump_json(), 503 if self._health.status == "down" else 200, media_type=JSON)

    async def _probe(self) -> Health:
        health = Health(status="down")
        with anyio.move_on_after(_PATIENCE_SECONDS), suppress(CotensorError):
            await anyio.to_thread.run_sync(self._campaigns.reader.head, abandon_on_cancel=True, limiter=self._threads)
            health, problem = Health(status="degraded"), self._campaigns.site.problem
            if await anyio.to_thread.run_sync(problem, abandon_on_cancel=True, limiter=self._threads) is None:
                health = Health(status="ok")
        return health
