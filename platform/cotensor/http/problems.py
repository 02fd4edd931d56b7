"""Every error in one shape."""

import logging
import math
from collections.abc import Collection

from pydantic import Field
from starlette.responses import Response

from cotensor_world.errors import CotensorError, OutageError
from cotensor_world.values import Value

STATUSES = {
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "too_large": 413,
    "invalid": 422,
    "illegal": 422,
    "limit": 422,
    "rate_limited": 429,
    "internal": 500,
    "unavailable": 503,
}
_CONFLICT = 409
_SUBMITTED = (None, "campaign", "workload", "liberty")
"""The only files that a caller knows of. Any other is one of the server's."""
_log = logging.getLogger(__name__)


class Problem(Value):
    code: str = Field(description="A word for programs to act on.")
    path: str = Field(description="The dotted path to the key at fault, or empty.")
    cause: str
    remedy: str
    file: str | None = Field(description="Which of the submitted texts is at fault, such as `campaign`.")
    line: int | None


class Failure(Value):
    error: Problem


class RateError(CotensorError):
    code = "rate_limited"

    def __init__(self, cause: str, remedy: str, seconds: float) -> None:
        super().__init__(cause, remedy)
        self.seconds = math.ceil(seconds)


def status_of(error: CotensorError) -> int:
    return STATUSES.get(error.code, _CONFLICT)


def headers_of(error: CotensorError) -> dict[str, str]:
    if error.code == "unauthenticated":
        return {"WWW-Authenticate": "Bearer"}
    if error.code == "rate_limited" or isinstance(error, OutageError):
        return {"Retry-After": str(error.seconds if isinstance(error, RateError) else 1)}
    return {}


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def public(error: CotensorError, uploaded: Collection[str] = ()) -> CotensorError:
    """As a caller may see it."""
    if isinstance(error, OutageError):  # it names hosts and files, and even a caller with no token can meet it
        _log.warning("the ledger does not answer", extra={"cause": error.cause})
        return OutageError("the server cannot reach its ledger", "Try again shortly, with the same idempotency key")
    if error.file not in (*_SUBMITTED, *uploaded):
        error.file = error.line = None
    return error


def refusal(error: CotensorError) -> Response:
    error = public(error)
    problem = Problem(
        code=error.code,
        path=_encodable(".".join(map(str, error.key))),
        cause=_encodable(error.cause),
        remedy=_encodable(error.remedy),
        file=error.file,
        line=error.line,
    )
    return Response(Failure(error=problem).model_dump_json(), status_of(error), headers_of(error), "application/json")
