"""Finds who sent a request, and whether they may."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Request

from cotensor.http.problems import RateError
from cotensor.http.rates import Rates
from cotensor.service import limits
from cotensor.service.access import AccessRole, Principal
from cotensor.service.api import Api
from cotensor.service.service import Service
from cotensor_world.errors import CotensorError
from cotensor_world.values import digest

T = TypeVar("T")
COOKIE = "cotensor_token"
FAILURES_A_SECOND, FAILURE_BURST = 1, 60
_LOOKUPS = 8


def secret_of(request: Request) -> str:
    if header := request.headers.get("authorization"):
        scheme, _, secret = header.partition(" ")
        return secret.strip() if scheme.lower() == "bearer" else ""
    # Another site can make a browser send its cookie, so the cookie must never be enough to write.
    return request.cookies.get(COOKIE, "") if request.method == "GET" else ""


async def _api(request: Request) -> Api:
    api: Api = request.state.api
    return api


Caller = Annotated[Api, Depends(_api)]


class Gate:
    def __init__(self, service: Service) -> None:
        self._service, self._threads = service, CapacityLimiter(_LOOKUPS)
        self._requests = Rates(limits.REQUESTS_A_SECOND, limits.BURST)
        self._failures = Rates(FAILURES_A_SECOND, FAILURE_BURST)

    async def admit(self, request: Request, role: AccessRole, secret: str | None = None) -> Principal:
        """Reads no body. It leaves the caller's `api` in the request's state."""
        secret = secret_of(request) if secret is None else secret
        if (principal := await self.holder(secret)) is None:
            # Only failures count: behind a proxy all share an address, and one bad client must not shut out the rest.
            if seconds := self._failures.take(request.client.host if request.client else ""):
                raise RateError("too many requests from this address had no valid token", "Use a valid one", seconds)
            cause = "the token is unknown or revoked" if secret else "this needs a token"
            remedy = "Send Authorization: Bearer TOKEN. To make one: cotensor token create USER --role ROLE"
            raise CotensorError(cause, remedy, code="unauthenticated")
        request.state.user = principal.user
        if seconds := self._requests.take(digest(secret)):
            cause = f"a token may make {limits.REQUESTS_A_SECOND} requests a second"
            raise RateError(cause, "Wait as long as Retry-After says, and follow events instead of polling", seconds)
        principal.require(role)
        request.state.api = self._service.session(principal)
        return principal

    async def holder(self, secret: str) -> Principal | None:
        return await self.look_up(lambda: self._service.authenticate(secret)) if secret else None

    async def look_up(self, read: Callable[[], T]) -> T:
        """A quick read, on threads that operations which wait cannot use up."""
        return await to_thread.run_sync(read, limiter=self._threads)
