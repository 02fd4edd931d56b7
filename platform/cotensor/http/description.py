"""The OpenAPI document. It is built when first asked for, as it needs the schema of every value."""

import inspect
import json
import threading
import warnings
from collections.abc import Sequence
from typing import Any

from fastapi import Response
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from pydantic.warnings import UnsupportedFieldAttributeWarning

from cotensor.http.operations import JSON, PREFIX, Operation
from cotensor.http.problems import Failure
from cotensor.service.access import AccessRole

_ABOUT = (
    "Create campaigns, propose candidates, read their evidence and verdicts, and review designs. Ids may be shortened. "
    "A list gives `items` and `next`, the cursor of its next page. Every error is a `Failure`."
)
_REFUSALS = {
    401: "No valid token.",
    403: "The token lacks the role, or the campaign is another's.",
    404: "Nothing has this id.",
    409: "Refused as things now stand. The code says why.",
    413: "The body is too large.",
    422: "The request is invalid, illegal or over a limit.",
    429: "Too many requests. See Retry-After.",
    503: "The ledger, or something else that this needs, is not there.",
}
_TOKEN = {"type": "http", "scheme": "bearer", "description": "From `cotensor token create USER --role ROLE`."}


def _refusals(operation: Operation) -> list[int]:
    if operation.role is None:
        return []
    impossible = [413] * (operation.method == "GET") + [403] * (operation.role is AccessRole.VIEWER)
    return [status for status in _REFUSALS if status not in impossible]


def _route(operation: Operation) -> APIRoute:
    summary, _, details = (inspect.getdoc(operation.function) or "").partition("\n\n")
    needs = f"Needs the role `{operation.role}`." if operation.role else "Needs no token."
    responses: dict[int | str, dict[str, Any]] = {
        status: {"model": Failure, "description": _REFUSALS[status]} for status in _refusals(operation)
    }
    if operation.gives is None:
        responses[operation.status] = {"content": {operation.media_type: {}}}
    return APIRoute(
        operation.path,
        operation.function,
        methods=[operation.method],
        response_model=operation.gives,
        status_code=operation.status,
        operation_id=operation.function.__name__,
        summary=summary,
        description=f"{details}\n\n{needs}".strip(),
        tags=[operation.path.removeprefix(PREFIX).split("/")[1]],
        responses=responses,
        openapi_extra={"security": [{"token": []}] if operation.role else []},
        **({} if operation.gives else {"response_class": Response}),  # type: ignore[arg-type]
    )


def _document(operations: Sequence[Operation]) -> str:
    # FastAPI silences this warning about its own fields only while it makes them, and a Value's schema comes later.
    with warnings.catch_warnings(action="ignore", category=UnsupportedFieldAttributeWarning):
        routes = [_route(operation) for operation in operations]
        document = get_openapi(title="Cotensor", version="1", description=_ABOUT, routes=routes)
    document["components"]["securitySchemes"] = {"token": _TOKEN}
    return json.dumps(document)


class Description:
    def __init__(self, operations: Sequence[Operation]) -> None:
        self._operations, self._lock, self._text = operations, threading.Lock(), ""

    def get_openapi(self) -> Response:
        with self._lock:
            self._text = self._text or _document(self._operations)
        return Response(self._text, media_type=JSON)
