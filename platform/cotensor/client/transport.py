"""One request to a server: where it may go, when it is repeated, and what a failure becomes."""

import ipaddress
import re
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlencode

import httpx2
from pydantic import BaseModel, ValidationError

from cotensor_world.errors import CotensorError, InputError, OutageError, UnavailableError

_PREFIX = "/api/v1"
_FIRST_CONTACT_SECONDS, _CONNECT_SECONDS, _READ_SECONDS = 1.5, 5.0, 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_PASSING = (429, 502, 503, 504)
_CLASSES: dict[int, type[CotensorError]] = {404: InputError, 413: InputError, 422: InputError, 503: UnavailableError}


class _Problem(BaseModel):
    code: str
    cause: str
    remedy: str
    path: str | None = None
    file: str | None = None
    line: int | None = None


class _Refusal(BaseModel):
    error: _Problem


class Transport:
    def __init__(self, url: str, token: str | None, patience: float) -> None:
        self.url, self._patience, self._answered = _address(url), patience, False
        token = (token or "").strip()
        if not re.fullmatch(r"[!-~]*", token):
            raise InputError("the token has a space or a character that no token has", "Copy it again")
        try:
            self._http = httpx2.Client(
                headers={"Authorization": f"Bearer {token}"} if token else {},
                follow_redirects=False,
                # A proxy named in the environment would be handed the token, and would reach its own loopback.
                trust_env=not _is_loopback(httpx2.URL(self.url).host),
            )
        except (OSError, ImportError, ValueError, httpx2.InvalidURL) as error:
            cause = f"the environment's proxy or certificates cannot be used ({type(error).__name__})"
            raise InputError(cause, "Check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE") from None

    def close(self) -> None:
        self._http.close()

    def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str | int | None] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        *,
        stream: bool = False,
    ) -> httpx2.Response:
        """A successful answer. The request must be safe to repeat."""
        given = urlencode({key: value for key, value in (query or {}).items() if value is not None}, errors="replace")
        url = f"{self.url}{_PREFIX}{path}{'?' * bool(given)}{given}"
        failing_since, pause, delivered = None, _FIRST_PAUSE, False
        while True:
            began, asked = time.monotonic(), 0.0
            timeout = httpx2.Timeout(_READ_SECONDS, connect=_CONNECT_SECONDS if self._answered else 2)
            try:
                request = self._http.build_request(method, url, headers=headers, content=body, timeout=timeout)
                response = self._http.send(request, stream=stream)
                self._answered = True
                if response.is_success:
                    return response
                response.read()
            except httpx2.InvalidURL:
                raise InputError("an id or a cursor is too long", "Give it as the server did") from None
            except httpx2.DecodingError:
                raise self.stranger("an answer that cannot be decoded") from None
            except httpx2.TransportError as error:
                delivered |= not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
                failure: CotensorError = self._unreachable(error, delivered and "Idempotency-Key" in (headers or {}))
                if isinstance(error, httpx2.TimeoutException) and not self._answered:
                    failing_since = began - _FIRST_CONTACT_SECONDS
            else:
                failure, wait = self._refusal(response), response.headers.get("Retry-After", "")
                lasting = failure.code == UnavailableError.code and not isinstance(failure, OutageError)
                if response.status_code not in _PASSING or lasting:
                    raise failure
                asked = float(wait) if re.fullmatch(r"[0-9]{1,9}", wait) else 0.0
            now = time.monotonic()
            failing_since = now if failing_since is None else failing_since
            patience = self._patience if self._answered else min(self._patience, _FIRST_CONTACT_SECONDS)
            if (left := failing_since + patience - now) <= asked:
                raise failure
            time.sleep(min(max(pause, asked), left))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def stranger(self, answer: str) -> UnavailableError:
        return UnavailableError(
            f"{self.url} gave {answer}, which is not how this version of Cotensor answers",
            "Give the URL that cotensor serve prints; if this is it, upgrade the client",
        )

    def _unreachable(self, error: httpx2.TransportError, uncertain: bool) -> OutageError:
        # Other errors quote what was sent or received.
        why = str(error) if isinstance(error, httpx2.NetworkError) and str(error) else type(error).__name__
        remedy = "Check the URL, and that cotensor serve is running there"
        if any(isinstance(cause, ssl.SSLError) for cause in _causes(error)):
            remedy = "Check that the server speaks https; SSL_CERT_FILE names a private authority's certificate"
        if uncertain:
            remedy += "; the request may have been carried out, so look before you repeat it"
        return OutageError(f"{self.url} does not answer: {why}", remedy)

    def _refusal(self, response: httpx2.Response) -> CotensorError:
        status = response.status_code
        if 300 <= status < 400:
            cause = f"{self.url} redirects elsewhere, and the token is not sent on"
            return UnavailableError(cause, "Give the server's own URL, which may start with https")
        try:
            problem = _Refusal.model_validate_json(response.content).error
        except ValidationError:
            if status in _PASSING:
                return OutageError(f"{self.url} keeps answering HTTP {status}", "Check the server behind that address")
            return self.stranger(f"HTTP {status} with no cause")
        kind = OutageError if status == 503 and "Retry-After" in response.headers else _CLASSES.get(status)
        return (kind or CotensorError)(
            problem.cause,
            problem.remedy,
            file=problem.file,
            line=problem.line,
            code=problem.code,
            key=tuple(problem.path.split(".")) if problem.path else (),
        )


def _causes(error: BaseException | None) -> list[BaseException]:
    return [error, *_causes(error.__cause__ or error.__context__)] if error else []


def _address(text: str) -> str:
    """No error quotes `text`, which may hold a password or be a sign-in link."""
    remedy = "Write it as http://127.0.0.1:8000, and give the token apart from it"
    try:
        url = httpx2.URL(text.strip())
        valid = url.scheme in ("http", "https") and url.host.encode("idna") and 0 < (url.port or 1) < 1 << 16
    except (httpx2.InvalidURL, ValueError):
        valid = False
    if not valid:
        raise InputError("the server's address is not an http or https URL", remedy)
    if url.userinfo or url.query or url.fragment:
        raise InputError("the server's URL holds a user, a password, a query or a fragment", remedy)
    return str(url).rstrip("/?#").removesuffix(_PREFIX)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
