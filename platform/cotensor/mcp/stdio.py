"""MCP on this process's stdin and stdout."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TextIO

import anyio

from cotensor import logs
from cotensor.campaigns import Campaigns
from cotensor.connection import connect
from cotensor.mcp.server import ToolServer
from cotensor.service.api import Api
from cotensor.service.service import Service


def _take_streams() -> tuple[TextIO, TextIO]:
    """From here on, no print and no child process can touch the protocol. The SDK does this only once it serves."""
    requests, replies = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return (
        os.fdopen(requests, encoding="utf-8", errors="replace", closefd=False),
        os.fdopen(replies, "w", encoding="utf-8", closefd=False),
    )


@contextmanager
def _embedded() -> Iterator[Api]:
    with Campaigns() as campaigns:
        service = Service(campaigns)
        with service.conducting():
            yield service.local()


def serve(server: str | None) -> None:
    """Until stdin closes, or a signal."""
    streams, ended = _take_streams(), Future[None]()
    logs.configure()

    def converse(api: Api) -> None:
        try:
            anyio.run(ToolServer(lambda _: api).converse, *streams)
        except BaseException as error:
            ended.set_exception(error)
        else:
            ended.set_result(None)

    with _embedded() if server is None else connect(server) as api:
        # A read of stdin cannot be interrupted, so it must not be the main thread that waits for one.
        threading.Thread(target=converse, args=(api,), name="mcp", daemon=True).start()
        ended.result()
