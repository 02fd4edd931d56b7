"""What a route declares, and the checks that come before its function runs."""

import inspect
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import wraps
from typing import Any

from anyio import to_thread
from fastapi import Request, Response
from fastapi.routing import APIRoute

from cotensor.http import bodies
from cotensor.http.gate import Gate
from cotensor.service import limits
from cotensor.service.access import AccessRole
from cotensor_world.errors import InputError
from cotensor_world.values import Value

PREFIX, JSON = "/api/v1", "application/json"


def _value_type(annotation: object) -> type[Value] | None:
    return annotation if isinstance(annotation, type) and issubclass(annotation, Value) else None


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    role: AccessRole | None
    """None where no token is needed."""
    function: Callable[..., Any]
    """Its name is the operation's id, and the first line of its docstring the summary."""
    status: int = 200
    body_bytes: int = limits.SMALL_BODY_BYTES
    media_type: str = JSON

    @property
    def takes(self) -> type[Value] | None:
        return next(filter(None, (_value_type(t) for n, t in self._annotations.items() if n != "return")), None)

    @property
    def gives(self) -> type[Value] | None:
        """None if the function makes its own response."""
        return _value_type(self._annotations["return"])

    @property
    def _annotations(self) -> dict[str, object]:
        return inspect.get_annotations(self.function)


class _Read(Request):
    """Hands FastAPI a message that has already been checked, off the event loop."""

    def __init__(self, request: Request, body: bytes, message: Value) -> None:
        super().__init__(request.scope, request.receive)
        self._body, self._json = body, message


def _serialising(operation: Operation) -> Callable[..., Response]:
    @wraps(operation.function)
    def answer(**arguments: object) -> Response:
        return Response(operation.function(**arguments).model_dump_json(), operation.status, media_type=JSON)

    return answer


class GuardedRoute(APIRoute):
    """FastAPI would read a body before it ran any dependency, so the gate cannot be one."""

    def __init__(self, operation: Operation, gate: Gate) -> None:
        self.operation, self._gate = operation, gate
        function = _serialising(operation) if operation.gives else operation.function
        # With a response model, its schema would be built as the server starts.
        super().__init__(operation.path, function, methods=[operation.method], response_model=None)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, role, takes = super().get_route_handler(), self.operation.role, self.operation.takes

        async def guarded(request: Request) -> Response:
            if role:
                await self._gate.admit(request, role)
            bodies.require_storable({**request.query_params, **request.path_params}, ())
            if self.operation.method == "GET":
                return await handle(request)
            body = await bodies.read(request, self.operation.body_bytes)
            if takes is None:
                return await handle(request)
            if request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
                raise InputError("this request needs a JSON body", f"Send one, with Content-Type: {JSON}")
            return await handle(_Read(request, body, await to_thread.run_sync(bodies.parse, body, takes)))

        return guarded
