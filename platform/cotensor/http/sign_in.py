"""The link that signs a browser in, and the page that it lands on."""

from html import escape

from fastapi import Request, Response
from starlette.responses import HTMLResponse, RedirectResponse

from cotensor.http.gate import COOKIE, Gate
from cotensor.http.operations import PREFIX
from cotensor.http.problems import headers_of, status_of
from cotensor.service.access import AccessRole
from cotensor_world.errors import CotensorError


def _page(text: str, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    head = '<!doctype html><html lang="en"><meta charset="utf-8"><title>Cotensor</title>'
    links = f'<a href="{PREFIX}/campaigns">Campaigns</a> · <a href="{PREFIX}/openapi.json">OpenAPI document</a>'
    return HTMLResponse(f"{head}<h1>Cotensor</h1><p>{escape(text)}</p><p>{links}</p></html>", status, headers)


def _refused(error: CotensorError) -> Response:
    if error.code != "unauthenticated":
        raise error
    text = "You are not signed in. Open a sign-in link; this makes one: cotensor token create USER --role ROLE"
    return _page(text, status_of(error), headers_of(error))


class SignIn:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    async def sign_in(self, request: Request, token: str = "") -> Response:
        """It redirects, so that the secret does not stay in the address bar."""
        try:
            await self._gate.admit(request, AccessRole.VIEWER, token)
        except CotensorError as error:
            return _refused(error)
        response = RedirectResponse("/", 303)
        response.set_cookie(COOKIE, token, httponly=True, samesite="strict", secure=request.scope["scheme"] == "https")
        return response

    async def home(self, request: Request) -> Response:
        try:
            principal = await self._gate.admit(request, AccessRole.VIEWER)
        except CotensorError as error:
            return _refused(error)
        return _page(f"Signed in as {principal.user} ({', '.join(sorted(principal.roles))}).")
