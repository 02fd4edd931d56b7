"""What the commands that review and deploy a design do."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from cotensor.client import every
from cotensor.connection import connect
from cotensor.service import limits
from cotensor.service.api import Api
from cotensor.service.messages import NewDeployment, NewReview
from cotensor_ui import terminal
from cotensor_ui.deployments import show_deployments
from cotensor_ui.tables import console
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.review import Decision


@contextmanager
def _sealed_afterwards() -> Iterator[Api]:
    """No server is there to have the new head signed, without which a revocation could be cut off unseen."""
    from cotensor.campaigns import Campaigns
    from cotensor.service.service import Service

    with Campaigns() as campaigns:
        yield Service(campaigns).local()
        campaigns.site.seal()


def _request(decision: str, reason: str) -> NewReview:
    try:
        return NewReview(decision=Decision(decision), reason=reason.strip(), binding=None)
    except ValidationError:
        cause = "the reason is too long, or is not valid text" if reason.strip() else "the reason is blank"
        raise InputError(cause, f"Say why with --reason, in up to {limits.TEXT} characters") from None


def _confirm(question: str) -> None:
    print(f"\n{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CotensorError("nothing was recorded", "Answer y to record the decision")


def decide(decision: str, design: str, reason: str, confirmed: bool, server: str | None, as_json: bool) -> None:
    request, screen = _request(decision, reason), console()
    screen.stderr = as_json
    with _sealed_afterwards() if server is None else connect(server) as api:
        read = api.dossier(design)
        terminal.show_dossier(screen, read)
        if not confirmed and sys.stdin and sys.stdin.isatty():
            _confirm(f"{decision.capitalize()} design {read.design.id}?")
        decided = api.review(read.design.id, request.model_copy(update={"binding": read.binding}))
        if as_json:
            print(decided.model_dump_json(indent=2, ensure_ascii=True))
        else:
            screen.print()
            terminal.show_standing(screen, decided.design.id, decided.design.review)
            show_deployments(screen, (d for d in every(api.deployments, read.design.id) if d.design == read.design.id))


def move(action: str, design: str, device: str | None, reason: str, server: str | None, as_json: bool) -> None:
    try:
        request = NewDeployment(device=device, reason=reason.strip())
    except ValidationError:
        remedy = f"Use up to 300 characters for the one, and {limits.TEXT} for the other"
        raise InputError("the device or the reason is too long, or is not valid text", remedy) from None
    with _sealed_afterwards() if server is None else connect(server) as api:
        found = (api.deploy if action == "deploy" else api.rollback)(design, request)
        if as_json:
            print(found.model_dump_json(indent=2, ensure_ascii=True))
        else:
            show_deployments(console(), [found])


def list_deployments(design: str | None, server: str | None, as_json: bool) -> None:
    with connect(server) as api:
        rows = list(every(api.deployments, *[] if design is None else [design]))
    if as_json:
        print(json.dumps({"deployments": [row.model_dump() for row in rows]}, indent=2))
    elif rows:
        show_deployments(console(), rows)
    else:
        print("Nothing has been deployed. Try: cotensor deploy ID")
