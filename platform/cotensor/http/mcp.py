"""MCP behind the gate. Its SDK is slow to import, so it is loaded by the first request for it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup, TaskStatus
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cotensor.http import bodies
from cotensor.http.gate import Gate
from cotensor.service import limits
from cotensor.service.access import AccessRole

if TYPE_CHECKING:
    from cotensor.mcp.http import McpEndpoint


def _load() -> "McpEndpoint":
    from cotensor.mcp.http import McpEndpoint

    return McpEndpoint()


async def _host(task_status: TaskStatus[ASGIApp]) -> None:
    endpoint = await anyio.to_thread.run_sync(_load)
    async with endpoint.running():
        task_status.started(endpoint)
        await anyio.sleep_forever()


class GuardedMcp:
    _tasks: TaskGroup

    def __init__(self, gate: Gate) -> None:
        self._gate, self._lock = gate, anyio.Lock()
        self._endpoint: ASGIApp | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        principal = await self._gate.admit(request := Request(scope, receive), AccessRole.VIEWER)
        most = limits.BODY_BYTES if AccessRole.OWNER in principal.roles else limits.SMALL_BODY_BYTES
        unread: list[Message] = [{"type": "http.request", "body": await bodies.read(request, most)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async with self._lock:
            endpoint = self._endpoint = self._endpoint or await self._tasks.start(_host)
        await endpoint(scope, replay, send)
