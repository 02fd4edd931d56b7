"""MCP over streamable HTTP."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast

from mcp.server.mcpserver import Context
from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from cotensor.mcp.server import ToolServer
from cotensor.service import limits
from cotensor.service.api import Api


def _callers(context: Context[None, Any]) -> Api:
    return cast(Api, cast(Request, context.request_context.request).scope["state"]["api"])


class McpEndpoint:
    """An ASGI app for the path /mcp. Whoever routes to it checks the token, and sets `scope["state"]["api"]`."""

    def __init__(self) -> None:
        self._server = ToolServer(_callers)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._server.streamable_http_app(
            stateless_http=True,
            json_response=True,
            json_cancel_on_disconnect=True,
            max_request_body_size=limits.BODY_BYTES,
            # A page that rebinds a name to this address has no token, so any Host and Origin may be served.
            transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        )
        async with self._server.session_manager.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._server.session_manager.handle_request(scope, receive, send)
