"""What each form does. One that is refused comes back with all that was typed in it."""

import secrets
from collections.abc import Callable

from starlette.responses import RedirectResponse, Response

from cotensor.browser.door import Form, html
from cotensor.browser.drafts import Draft, offered
from cotensor.http import bodies
from cotensor.http.problems import public, status_of
from cotensor.service import limits
from cotensor.service.messages import NewDeployment, NewRecheck, NewReview
from cotensor.service.session import Session
from cotensor_ui.inspection import Inspection
from cotensor_ui.web import pages, review
from cotensor_ui.web.desk import Visit
from cotensor_world.deployment import Action
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.review import Binding, Decision
from cotensor_world.values import Value


def _see(path: str) -> Response:
    return RedirectResponse(path, 303)


def _key(nonce: str, request: Value) -> str:
    """A second click does nothing more, while the same form sent with other content is a new request."""
    return f"{nonce}:{request.content_hash()}"


def _drafting(
    visit: Visit, draft: Draft, found: Inspection | None, error: CotensorError | None, status: int
) -> Response:
    error = error and public(error, draft.uploaded)
    line = error.line if error and error.file == "campaign" else None
    if error and error.file in ("workload", "liberty"):
        error.file = draft.fields[f"{error.file}_file"] or error.file
    drafting = pages.Drafting(draft.fields, draft.attached, draft.replaced, found, error, line)
    return html(pages.new(offered(), drafting, limits.UPLOAD_BYTES, visit), status)


def begin(visit: Visit, session: Session) -> Response:
    text = next((example.text for example in offered() if example.name == visit.query.text("example")), "")
    return draft(visit, session, Form({"campaign": text}, {})) if text else _drafting(visit, Draft({}), None, None, 200)


def draft(visit: Visit, session: Session, form: Form) -> Response:
    """Finding a fault is what a preview is for, so only a start can fail."""
    written, starting = Draft(form.fields), form["action"] == "start"
    try:
        written.take(form.files)
        request = written.request()
        if starting:
            return _see(f"/campaigns/{session.create(request, key=_key(written.fields['key'], request)).campaign}")
        return _drafting(visit, written, session.preview(request), None, 200)
    except CotensorError as error:
        return _drafting(visit, written, None, error, status_of(error) if starting else 200)


def cancel(visit: Visit, session: Session, form: Form) -> Response:
    return _steer(visit, "campaign", session.cancel, "ended")


def resume(visit: Visit, session: Session, form: Form) -> Response:
    return _steer(visit, "campaign", session.resume, "running")


def recheck(visit: Visit, session: Session, form: Form) -> Response:
    return _steer(visit, "design", lambda design: session.recheck(design, NewRecheck()), "running")


def _steer(visit: Visit, subject: str, act: Callable[[str], object], already: str) -> Response:
    """If the campaign has got there by itself, its page says so."""
    campaign = visit.desk.reader.resolve(named := visit.names[subject])
    try:
        act(named)
    except CotensorError as error:
        if error.code != already:
            raise
    return _see(f"/campaigns/{campaign}")


def decide(visit: Visit, session: Session, form: Form) -> Response:
    reason = form["reason"].strip()
    try:
        bodies.require_storable(reason, ("reason",))
        if len(reason) > limits.TEXT:
            raise InputError(f"the reason has over {limits.TEXT:,} characters", "Shorten it")
        if form["decision"] not in list(Decision):
            raise InputError("the form has no decision", "Press Approve, Reject or Revoke")
        read = Binding(design=form["design"], evidence=form["evidence"], policy=form["policy"])
        request = NewReview(decision=Decision(form["decision"]), reason=reason or " ", binding=read)
        made = session.review(visit.names["design"], request, key=_key(form["key"] or secrets.token_hex(8), request))
    except CotensorError as error:
        return html(review.show(visit, public(error), reason), status_of(error))
    return _see(f"/designs/{made.design.id}")


def move(action: Action, visit: Visit, session: Session, form: Form) -> Response:
    typed, design = {name: form[name].strip() for name in ("device", "why")}, visit.names["design"]
    try:
        bodies.require_storable(typed, ())
        try:
            request = NewDeployment(device=typed["device"] or None, reason=typed["why"])
        except ValueError:
            raise InputError("the device or the reason is too long", "Shorten it") from None
        act = session.deploy if action is Action.DEPLOY else session.rollback
        act(design, request, key=_key(f"{action}:{form['key'] or secrets.token_hex(8)}", request))
    except CotensorError as error:
        return html(review.show(visit, objection=public(error), typed=typed), status_of(error))
    return _see(f"/designs/{session.dossier(design).design.id}")
