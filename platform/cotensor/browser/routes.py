"""The pages, their forms and their files, as routes."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from anyio import to_thread
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Scope

from cotensor.browser import actions
from cotensor.browser.door import Door, Form, csrf, html, read_form, refused, session_secret, visitor
from cotensor.browser.drafts import offered
from cotensor.http import bodies
from cotensor.http.gate import Gate
from cotensor.http.tokens import SIGN_IN
from cotensor.service import limits
from cotensor.service.access import AccessRole
from cotensor.service.session import Session
from cotensor_ui.web import assets, campaign, candidate, experiments, pages, rendering, review
from cotensor_ui.web.desk import Visit
from cotensor_ui.web.query import Query
from cotensor_world.deployment import Action
from cotensor_world.errors import CotensorError

Handler = Callable[[Visit, Session, Form], Response]
_CAMPAIGN = "/campaigns/{campaign}"


class _Named(Route):
    """Like FastAPI's, it leaves itself in the scope, for the log and the metrics."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, found = super().matches(scope)
        return match, {**found, "route": self}


class PageRoute(_Named):
    def __init__(
        self,
        gate: Gate,
        method: str,
        path: str,
        handle: Handler,
        role: AccessRole = AccessRole.VIEWER,
        *,
        uploads: bool = False,
    ) -> None:
        """With `uploads`, an owner's form may be large."""
        super().__init__(path, self._answer, methods=[method])
        self._gate, self._handle, self._role, self._uploads = gate, handle, role, uploads

    async def _answer(self, request: Request) -> Response:
        secret, principal, form = session_secret(request), None, Form({}, {})
        try:
            principal = await self._gate.admit(request, AccessRole.VIEWER, secret)
            principal.require(self._role)
            bodies.require_storable({**request.query_params, **request.path_params}, ())
            if request.method == "POST":
                uploads = self._uploads and AccessRole.OWNER in principal.roles
                form = await read_form(request, secret, limits.FORM_BYTES if uploads else limits.SMALL_BODY_BYTES)
            session: Session = request.state.api
            query = Query(request.url.path, dict(request.query_params))
            visit = Visit(session.desk, visitor(principal), csrf(secret), query, request.path_params)
            return await to_thread.run_sync(self._handle, visit, session, form)
        except CotensorError as error:
            return refused(request, error, principal)


def _static(request: Request) -> Response:
    if (name := request.path_params["name"]) not in assets.NAMES:
        return refused(request, CotensorError("there is no such file", "Reload the page", code="not_found"))
    found, packed = assets.asset(name), "gzip" in request.headers.get("accept-encoding", "")
    headers = {"Vary": "Accept-Encoding"} | ({"Content-Encoding": "gzip"} if packed else {})
    if request.query_params.get("v") == found.version:
        headers["Cache-Control"] = "public, max-age=31536000, immutable"
    return Response(assets.packed(name) if packed else found.content, headers=headers, media_type=found.media_type)


def warm_up(session: Session) -> None:
    """Reads what the home page lists, and compiles the templates, before anyone asks."""
    with suppress(CotensorError):  # whoever asks will be told
        rendering.prepare()
        for row in session.desk.reader.campaigns(limit=pages.CAMPAIGNS):
            with session.desk.view(row.id, spaced=False):
                pass


def routes(gate: Gate) -> list[Route]:
    def page(path: str, draw: Callable[[Visit], str]) -> Route:
        return PageRoute(gate, "GET", path, lambda visit, *_: html(draw(visit)))

    door, (first, *tabs) = Door(gate), campaign.TABS
    return [
        _Named(SIGN_IN, door.sign_in, methods=["GET", "POST"]),
        _Named("/sign-out", door.sign_out, methods=["POST"]),
        _Named("/static/{name}", _static),
        page("/", lambda visit: pages.home(offered(), visit)),
        PageRoute(gate, "GET", "/new", lambda visit, session, _: actions.begin(visit, session)),
        PageRoute(gate, "POST", "/new", actions.draft, uploads=True),
        page(_CAMPAIGN, partial(campaign.tab, first)),
        *(page(f"{_CAMPAIGN}/{name}", partial(campaign.tab, name)) for name in tabs),
        page(f"{_CAMPAIGN}/candidates/{{candidate}}", candidate.show),
        PageRoute(gate, "POST", f"{_CAMPAIGN}/cancel", actions.cancel, AccessRole.OWNER),
        PageRoute(gate, "POST", f"{_CAMPAIGN}/resume", actions.resume, AccessRole.OWNER),
        page("/reviews", review.queue),
        page("/designs/{design}", review.show),
        PageRoute(gate, "POST", "/designs/{design}/reviews", actions.decide, AccessRole.REVIEWER),
        PageRoute(gate, "POST", "/designs/{design}/recheck", actions.recheck, AccessRole.OWNER),
        *(
            PageRoute(gate, "POST", f"/designs/{{design}}/{path}", partial(actions.move, action), AccessRole.REVIEWER)
            for path, action in (("deployments", Action.DEPLOY), ("rollbacks", Action.ROLLBACK))
        ),
        page("/experiments", experiments.index),
        page("/comparisons/{comparison}", experiments.comparison),
        page("/events/{event}", pages.event),
    ]
