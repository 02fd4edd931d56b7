"""Celery on Redis. Messages are JSON, and hold nothing but a job's id."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from cotensor_world.errors import InputError, UnavailableError

_TASK = "cotensor.job"
_URGENT, _ORDINARY = 0, 3
_SCHEMES = ("redis", "rediss", "redis+socket")
_SETTINGS = {
    "task_serializer": "json",
    "accept_content": ["json"],
    "task_ignore_result": True,
    # Together, these two keep a busy slot from holding a message that an idle one could take.
    "task_acks_late": True,
    "worker_prefetch_multiplier": 1,
    "worker_enable_remote_control": False,
    "worker_cancel_long_running_tasks_on_connection_loss": False,
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    "broker_channel_error_retry": True,
    "broker_transport_options": {"socket_connect_timeout": 2, "socket_timeout": 10, "socket_keepalive": True},
}


class Broker:
    def __init__(self, url: str) -> None:
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in _SCHEMES and parts.port != 0:
                self._url, self._lock = url, threading.Lock()
                self._connection: Any = None
                return
        raise InputError("COTENSOR_BROKER_URL is not a Redis URL", "Write it as redis://:PASSWORD@HOST:6379/0")

    @cached_property
    def _app(self) -> Any:
        from celery import Celery  # slow to import, and a server can answer without it

        return Celery("cotensor", broker=self._url, set_as_current=False, changes=dict(_SETTINGS))

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        with self._lock:
            connection = self._connection = self._connection or self._app.connection_for_write()
            try:
                yield connection.ensure_connection(max_retries=0)
            except Exception as error:  # kombu and redis have many kinds, with no common base
                with suppress(Exception):
                    connection.collect()
                self._connection = None
                remedy = "Check that Redis is running, and COTENSOR_BROKER_URL"
                raise UnavailableError(f"the broker cannot be reached: {str(error).rstrip('.')}", remedy) from None

    def send(self, queue: str, job: str, *, urgent: bool = False) -> None:
        with self._connected() as connection:
            priority = _URGENT if urgent else _ORDINARY
            self._app.send_task(_TASK, [job], queue=queue, priority=priority, connection=connection, retry=False)

    def backlog(self, queue: str) -> int:
        with self._connected() as connection:
            return int(connection.default_channel.queue_declare(queue).message_count)

    def check(self) -> None:
        self.backlog(_TASK)

    def consume(self, name: str, queues: Sequence[str], take: Callable[[str], None]) -> None:
        """Calls `take` for one message at a time, on this thread, until `stop_consuming`."""

        def job(identifier: object) -> None:
            take(str(identifier))

        self._app.task(name=_TASK, shared=False)(job)
        self._app.set_current()
        quiet = {"without_mingle": True, "without_gossip": True, "without_heartbeat": True}
        self._app.WorkController(hostname=name, queues=list(queues), pool_cls="solo", concurrency=1, **quiet).start()

    @staticmethod
    def stop_consuming() -> None:
        from celery.worker import state

        state.should_stop = 0
