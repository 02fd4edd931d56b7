"""Offers the tools over the protocol."""

import inspect
import json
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


def _refused(error: CotensorError) -> ToolError:
    found = Refusal.of(error)
    return ToolError(f"[{found.code}] {found.path}{': ' * bool(found.path)}{found.cause}. {found.remedy}.")


class ToolServer(MCPServer[None]):
    def __init__(self, api: Callable[[Context[None, Any]], Api]) -> None:
        """`api` gives the service as the caller of one request may use it."""
        instructions = Path(__file__).with_name("instructions.md").read_text()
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
                raise _refused(error) from None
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
            raise _refused(InputError(f"there is no tool {excerpt(name)}", suggest(name, self._arguments)))
        # The SDK drops an unknown argument, and request_verdict without its candidate ends the search.
        for given in sorted(arguments.keys() - known):
            raise _refused(InputError(f"{name} has no argument {excerpt(given)}", suggest(given, known)))
        try:
            return await super().call_tool(name, arguments, context)
        except ToolError as error:
            if isinstance(error, UnexpectedToolError) or not isinstance(error.__cause__, ValidationError):
                raise
            faults = (f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.__cause__.errors()[:_FAULTS])
            raise _refused(InputError("; ".join(faults), f"Keep to the input schema of {name}")) from None

    async def converse(self, requests: TextIO, replies: TextIO) -> None:
        """Until `requests` ends."""
        async with stdio_server(anyio.wrap_file(requests), anyio.wrap_file(replies)) as streams:
            await self._lowlevel_server.run(*streams, self._lowlevel_server.create_initialization_options())
