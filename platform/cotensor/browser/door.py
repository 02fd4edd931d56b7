"""Signs a browser in and out, and lets a form through only if one of our own pages sent it."""

import hmac
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Message

from cotensor.http import bodies
from cotensor.http.gate import COOKIE, Gate, secret_of
from cotensor.http.problems import headers_of, public, status_of
from cotensor.service import limits
from cotensor.service.access import AccessRole, Principal
from cotensor_ui.web import pages
from cotensor_ui.web.desk import Visitor
from cotensor_world.errors import CotensorError, InputError

GUEST_COOKIE, _COOKIE_SECONDS, _FIELDS = "cotensor_guest", 30 * 24 * 3600, 32
# Plotly styles what it draws, so styles may be inline. With nothing to be loaded from elsewhere, they can leak nothing.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


@dataclass(frozen=True)
class Form:
    fields: Mapping[str, str]
    files: Mapping[str, bytes]
    """By name."""

    def __getitem__(self, name: str) -> str:
        return self.fields.get(name, "")


def html(text: str, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return HTMLResponse(text.encode(errors="replace"), status, {"Content-Security-Policy": _POLICY, **(headers or {})})


def visitor(principal: Principal) -> Visitor:
    return Visitor(principal.user, frozenset(map(str, principal.roles)))


def csrf(secret: str) -> str:
    """Another site cannot read the cookie, and so cannot work this out. Nor does it give the secret away."""
    return hmac.new(secret.encode(errors="replace"), b"cotensor form", "sha256").hexdigest()


def session_secret(request: Request) -> str:
    return secret_of(request) or request.cookies.get(COOKIE, "")


def _keep(request: Request, response: Response, name: str, value: str) -> Response:
    # Lax, so that a link from a colleague opens signed in. No GET changes anything.
    secure = request.scope["scheme"] == "https"
    response.set_cookie(name, value, _COOKIE_SECONDS * bool(value), httponly=True, samesite="lax", secure=secure)
    return response


async def read_form(request: Request, secret: str, most: int = limits.SMALL_BODY_BYTES) -> Form:
    forged = CotensorError(
        "this form did not come from a current page", "Go back, reload and send it again", code="forbidden"
    )
    if not secret or request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise forged
    body = await bodies.read(request, most)

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    try:
        async with Request(request.scope, receive).form(
            max_files=_FIELDS, max_fields=_FIELDS, max_part_size=most
        ) as sent:
            parts = sent.multi_items()
            files = {f.filename: await f.read() for _, f in parts if isinstance(f, UploadFile) and f.filename}
    except (HTTPException, ValueError) as error:
        cause = f"the form cannot be read: {str(getattr(error, 'detail', error)).rstrip('.')}"
        raise InputError(cause, "Go back and send it again, with fewer files if there were many") from None
    form = Form({name: text.replace("\r\n", "\n") for name, text in parts if isinstance(text, str)}, files)
    if not hmac.compare_digest(form["csrf"].encode(errors="replace"), csrf(secret).encode()):
        raise forged
    return form


def refused(request: Request, error: CotensorError, principal: Principal | None = None, *, to: str = "") -> Response:
    """`to` is where a sign-in that has just failed was to lead."""
    status, headers = status_of(error), headers_of(error)
    if error.code != "unauthenticated":
        page = pages.problem(public(error), visitor(principal) if principal else None, csrf(session_secret(request)))
        return html(page, status, headers)
    guest = request.cookies.get(GUEST_COOKIE, "")
    guest = guest if re.fullmatch("[0-9a-f]{32}", guest) else secrets.token_hex(16)
    here = f"{request.url.path}?{request.url.query}".rstrip("?")
    page = pages.sign_in(csrf(guest), to or here, refused=bool(to))
    return _keep(request, html(page, status, headers), GUEST_COOKIE, guest)


class Door:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    async def sign_in(self, request: Request) -> Response:
        """By a link or a form. It redirects, so that the secret does not stay in the address bar."""
        given, to = request.query_params.get("token"), "/"
        try:
            if request.method == "POST":
                form = await read_form(request, request.cookies.get(GUEST_COOKIE, ""))
                given, to = form["token"].strip().rpartition("token=")[2], form["next"]
                to = to if re.fullmatch(r"/(?![/\\]|sign-in)[!-~]*", to) else "/"  # never to another site
            await self._gate.admit(request, AccessRole.VIEWER, given or "")
        except CotensorError as error:
            return refused(request, error, to="" if given is None else to)
        return _keep(request, RedirectResponse(to, 303), COOKIE, given or "")

    async def sign_out(self, request: Request) -> Response:
        try:
            if secret := session_secret(request):
                await read_form(request, secret)
        except CotensorError as error:
            return refused(request, error)
        response = RedirectResponse("/", 303)
        return _keep(request, response, COOKIE, "") if secret else response
