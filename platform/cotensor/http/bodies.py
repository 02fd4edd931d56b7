"""Reads a request's body within a limit, and makes a message of it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json
from starlette.requests import Request

from cotensor_world.errors import CotensorError, InputError, suggest
from cotensor_world.values import Value

_SEE = "See /api/v1/openapi.json"
_SHOULD, _QUOTED, _FAULTS = "Input should be ", 100, 100_000


async def read(request: Request, most: int) -> bytes:
    refused = CotensorError(f"the body of this request may have at most {most} bytes", "Send less", code="too_large")
    if int(request.headers.get("content-length", 0)) > most:
        raise refused
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise refused
    return bytes(body)


def parse(body: bytes, message: type[Value]) -> Value:
    try:  # unlike the standard library's, this parser bounds nesting and refuses lone surrogates
        document = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise InputError(f"the body is not valid JSON: {error}", "Send a JSON object, in UTF-8") from None
    require_storable(document, ())
    try:
        return message.model_validate_json(body)
    except ValidationError as error:
        if error.error_count() > _FAULTS:
            raise InputError(f"the body has {error.error_count()} faults", _SEE) from None
        faults = error.errors(include_url=False, include_context=False, include_input=False)
    first = faults[0]
    if first["type"] == "extra_forbidden" and len(first["loc"]) == 1:
        name = str(first["loc"][0])[:_QUOTED]
        raise InputError("there is no such key", suggest(name, message.model_fields), key=(name,))
    # Each member of a union gives a fault of its own. The one that got furthest is the one that was meant.
    placed = [(_path(fault, document), fault["msg"]) for fault in faults if fault["loc"][:1] == first["loc"][:1]]
    path = max((path for path, _ in placed), key=len)
    raise invalid(path, [text for place, text in placed if place == path])


def invalid(path: tuple[str, ...], faults: Sequence[str]) -> InputError:
    """From pydantic's words."""
    first, *others = dict.fromkeys(faults)
    cause = " or ".join([first, *(text.removeprefix(_SHOULD) for text in others if text.startswith(_SHOULD))])
    return InputError(cause[0].lower() + cause[1 : 5 * _QUOTED], _SEE, key=path)


def require_storable(value: object, path: tuple[str, ...]) -> None:
    """Refuses what JSON and URLs can carry, and a database or a tool cannot."""
    match value:
        case str() if "\0" in value:
            raise InputError("text may not hold a NUL character", "Remove it", key=path)
        case int() if not -(2**63) <= value < 2**63:
            raise InputError("the integer does not fit in 64 bits", "Use a smaller one", key=path)
        case float() if not math.isfinite(value):
            raise InputError("the number is not finite", "Use a smaller one", key=path)
        case list():
            for index, item in enumerate(value):
                require_storable(item, (*path, str(index)))
        case dict():
            for name, item in value.items():
                require_storable(name, path)
                require_storable(item, (*path, name[:_QUOTED]))


def _path(fault: Mapping[str, Any], document: Any) -> tuple[str, ...]:
    """Pydantic's location, less the names of unions' members."""
    path = []
    for depth, step in enumerate(fault["loc"], 1):
        if step in (range(len(document)) if isinstance(document, list) else document if type(document) is dict else ()):
            document = document[step]
        elif fault["type"] != "missing" or depth < len(fault["loc"]):
            continue
        path.append(str(step)[:_QUOTED])
    return tuple(path)
