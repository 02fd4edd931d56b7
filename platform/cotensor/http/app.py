"""Joins the routes into one application."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.middleware import Middleware
from starlette.responses import RedirectResponse
from starlette.routing import Match, Route

from cotensor.browser import door, routes
from cotensor.http import bodies
from cotensor.http.description import Description
from cotensor.http.exchanges import Exchanges
from cotensor.http.gate import Gate
from cotensor.http.mcp import GuardedMcp
from cotensor.http.monitoring import PROMETHEUS, Monitor
from cotensor.http.operations import PREFIX, GuardedRoute, Operation
from cotensor.http.problems import refusal
from cotensor.http.routes import OPERATIONS
from cotensor.http.streams import EVENT_STREAM, Streams
from cotensor.service.access import AccessRole
from cotensor.service.service import Service
from cotensor_world.errors import CotensorError

_SEE = f"See {PREFIX}/openapi.json"


def _wants_a_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "") and not request.url.path.startswith(PREFIX)


async def _no_route(request: Request, error: Exception) -> Response:
    if _wants_a_page(request):
        return door.refused(request, CotensorError("there is no such page", "Check the address", code="not_found"))
    return refusal(CotensorError("there is no such route", _SEE, code="not_found"))


async def _wrong_method(request: Request, error: Exception) -> Response:
    if request.method == "GET" and _wants_a_page(request):  # the address of a form, which is below its page
        return RedirectResponse(request.url.path.rpartition("/")[0] or "/", 303)
    matching = [route for route in request.app.routes if route.matches(request.scope)[0] is not Match.NONE]
    allowed = ", ".join(sorted({method for route in matching for method in route.methods}))
    response = refusal(CotensorError(f"this route takes only {allowed}", _SEE, code="method_not_allowed"))
    response.headers["Allow"] = allowed
    return response


async def _bad_parameter(request: Request, error: RequestValidationError) -> Response:
    fault = error.errors()[0]
    return refusal(bodies.invalid(tuple(map(str, fault["loc"][1:2])), [fault["msg"]]))


class App(FastAPI):
    def __init__(self, service: Service) -> None:
        gate, monitor = Gate(service), Monitor(service)
        self.streams, mcp = Streams(service.campaigns.reader, gate), GuardedMcp(gate)
        follow = self.streams.follow_events
        described = [
            *OPERATIONS,
            Operation("GET", f"{PREFIX}/events/stream", AccessRole.VIEWER, follow, media_type=EVENT_STREAM),
            Operation("GET", "/health", None, monitor.get_health),
            Operation("GET", "/metrics", AccessRole.VIEWER, monitor.get_metrics, media_type=PROMETHEUS),
        ]
        others = [
            Operation("GET", f"{PREFIX}/openapi.json", None, Description(described).get_openapi),
            Operation("GET", "/live", AccessRole.VIEWER, self.streams.follow_marks),
        ]
        guarded = [GuardedRoute(operation, gate) for operation in described + others]
        super().__init__(
            routes=[*guarded, Route("/mcp", mcp), *routes.routes(gate)],
            middleware=[Middleware(Exchanges, monitor)],
            exception_handlers={404: _no_route, 405: _wrong_method, RequestValidationError: _bad_parameter},
            lifespan=lambda _: mcp.running(),
            openapi_url=None,
            redirect_slashes=False,
            # FastAPI would otherwise send URLs, and so sign-in links, wherever the environment names a collector.
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        )
