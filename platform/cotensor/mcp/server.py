"""Offers the tools over the protocol."""

import inspect
import json
import logging
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.server.stdio import stdio_server
from mcp.types import CallToolResult, InputRequiredResult, TextContent, ToolAnnotations
from pydantic import ValidationError

from cotensor.mcp.answers import Refusal
from cotensor.mcp.tools import READING, WRITING, Tool
from cotensor.service.api import Api
from cotensor_world.errors import CotensorError, InputError, excerpt, suggest

_THREADS, _FAULTS = 64, 5
_log = logging.getLogger(__name__)


def _refused(error: CotensorError) -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text=str(Refusal.of(error)))], is_error=True)


class ToolServer(MCPServer[None]):
    def __init__(self, api: Callable[[Context[None, Any]], Api]) -> None:
        """`api` gives the service as the caller of one request may use it."""
        instructions = Path(__file__).with_name("instructions.md").read_text(encoding="utf-8")
        super().__init__(
            "cotensor", instructions=instructions, version=version("cotensor"), log_level=None, subscriptions=False
        )
        # Threads of their own: calls that wait must not take those that serve the HTTP API.
        self._api, self._threads = api, anyio.CapacityLimiter(_THREADS)
        self._arguments: dict[str, list[str]] = {}
        for tool in (*WRITING, *READING):
            self._offer(tool)

    def _offer(self, tool: Tool) -> None:
        async def call(context: Context[None, Any], **arguments: object) -> CallToolResult:
            work = partial(tool, self._api(context), **arguments)
            try:
                answer = await anyio.to_thread.run_sync(work, limiter=self._threads)
            except CotensorError as error:
                return _refused(error)
            text = answer.model_dump_json(exclude_defaults=True)
            return CallToolResult(content=[TextContent(type="text", text=text)], structured_content=json.loads(text))

        _, *parameters = inspect.signature(tool).parameters.values()
        vars(call)["__signature__"] = inspect.Signature(parameters)
        self._arguments[tool.__name__] = [parameter.name for parameter in parameters]
        hints = ToolAnnotations(read_only_hint=tool in READING, destructive_hint=False, open_world_hint=False)
        self.add_tool(call, tool.__name__, description=inspect.getdoc(tool), annotations=hints, structured_output=False)

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[None, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        if (known := self._arguments.get(name)) is None:
            return _refused(InputError(f"there is no tool {excerpt(name)}", suggest(name, self._arguments)))
        # The SDK drops an unknown argument, and request_verdict without its candidate ends the search.
        if (given := min(arguments.keys() - known, default=None)) is not None:
            return _refused(InputError(f"{name} has no argument {excerpt(given)}", suggest(given, known)))
        try:
            return await super().call_tool(name, arguments, context)
        except ToolError as error:
            if isinstance(error, UnexpectedToolError) or not isinstance(error.__cause__, ValidationError):
                _log.exception("the tool %s failed", name)
                remedy = "Try again; if it recurs, tell whoever runs the server, whose log has the details"
                return _refused(CotensorError(f"{name} met a fault in Cotensor", remedy, code="internal"))
            faults = (f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.__cause__.errors()[:_FAULTS])
            return _refused(InputError("; ".join(faults), f"Keep to the input schema of {name}"))

    async def converse(self, requests: TextIO, replies: TextIO) -> None:
        """Until `requests` ends."""
        async with stdio_server(anyio.wrap_file(requests), anyio.wrap_file(replies)) as (read, write):
            await self._lowlevel_server.run(read, write, self._lowlevel_server.create_initialization_options())
