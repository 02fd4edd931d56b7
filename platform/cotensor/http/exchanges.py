"""What happens around every request: safe headers, an answer to any error, a count and a line in the log."""

import logging
import time
from http import HTTPMethod

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cotensor.http.monitoring import Monitor
from cotensor.http.problems import refusal
from cotensor_world.errors import CotensorError

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_CLIENT_LEFT = 499
_log = logging.getLogger(__name__)


class Exchanges:
    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self._app, self._monitor = app, monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, answered = time.perf_counter(), False

        async def answer(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                message.setdefault("headers", [])
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
                self._note(scope, message["status"], time.perf_counter() - began)
            await send(message)

        try:
            await self._app(scope, receive, answer)
        except ClientDisconnect:
            self._note(scope, _CLIENT_LEFT, time.perf_counter() - began)
        except Exception as error:
            if answered or not isinstance(error, CotensorError):
                _log.exception("a request failed")
                remedy = "Report it, with the server's log"
                error = CotensorError("the server met a fault of its own", remedy, code="internal")
            if not answered:
                await refusal(error)(scope, receive, answer)

    def _note(self, scope: Scope, status: int, seconds: float) -> None:
        """Only words of our own: a URL may hold a secret, and each new label is a series for ever."""
        route = getattr(scope.get("route"), "path", "unmatched")
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        self._monitor.count(method, route, status, seconds)
        fields = {"method": method, "route": route, "status": status, "milliseconds": round(1e3 * seconds, 1)}
        _log.info("request", extra=fields | {"user": scope.get("state", {}).get("user")})
