"""What a route declares, and the checks that come before its function runs."""

import inspect
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any

from anyio import to_thread
from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute

from cotensor.http import bodies
from cotensor.http.gate import Gate
from cotensor.service import limits
from cotensor.service.access import AccessRole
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


async def _message(request: Request) -> object:
    return request.state.message


def _endpoint(operation: Operation) -> Callable[..., Response]:
    """FastAPI gets only the parameters to check. Bodies are read and written by pydantic, off the event loop."""

    def answer(**arguments: object) -> Response:
        return Response(operation.function(**arguments).model_dump_json(), operation.status, media_type=JSON)

    parameters = [
        parameter.replace(annotation=Annotated[object, Depends(_message)])
        if parameter.annotation is operation.takes
        else parameter
        for parameter in inspect.signature(operation.function).parameters.values()
    ]
    answer.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return answer


class GuardedRoute(APIRoute):
    """FastAPI would read a body before it ran any dependency, so the gate cannot be one."""

    def __init__(self, operation: Operation, gate: Gate) -> None:
        self.operation, self._gate = operation, gate
        function = _endpoint(operation) if operation.gives else operation.function
        super().__init__(operation.path, function, methods=[operation.method], response_model=None)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, role, takes = super().get_route_handler(), self.operation.role, self.operation.takes

        async def guarded(request: Request) -> Response:
            if role:
                await self._gate.admit(request, role)
            bodies.require_storable({**request.query_params, **request.path_params}, ())
            if self.operation.method != "GET":
                body = await bodies.read(request, self.operation.body_bytes)
                request.state.message = takes and await to_thread.run_sync(bodies.parse, body, takes)
            return await handle(request)

        return guarded
