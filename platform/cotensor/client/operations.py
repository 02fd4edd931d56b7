"""The operations of `cotensor.service.api.Api`, over HTTP."""

import json
import secrets
import string
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Self, TypeVar
from urllib.parse import quote

import httpx2
from pydantic import JsonValue, ValidationError

from cotensor.client.transport import Transport
from cotensor.service.api import settle
from cotensor.service.messages import (
    Bundle,
    Check,
    NewAgentRun,
    NewCampaign,
    NewDeployment,
    NewHypothesis,
    NewKernel,
    NewProposal,
    NewRecheck,
    NewReview,
    NewVerdictRequest,
    Page,
    Receipt,
    Space,
)
from cotensor_ui.candidates import CandidateSummary, ErrandSummary, EvidenceSummary
from cotensor_ui.deployments import DeploymentSummary
from cotensor_ui.dossier import Dossier
from cotensor_ui.summary import CampaignListing, CampaignSummary, DesignSummary, WorkerSummary
from cotensor_world.errors import InputError, excerpt
from cotensor_world.records import Event
from cotensor_world.values import Value
from cotensor_world.values import digest as digest_of

V = TypeVar("V", bound=Value)
_RECONNECT_SECONDS = 0.2


class Client:
    """Ids may be shortened. A write that repeats a `key` does nothing more, and one without a key is given its own.

    Once the server has answered, a request is repeated through failures that may pass, for `patience` seconds.
    """

    def __init__(self, url: str, token: str | None = None, *, patience: float = 30.0) -> None:
        self._transport = Transport(url, token, patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def create(self, request: NewCampaign, *, key: str | None = None) -> CampaignSummary:
        """Returns at once; the campaign runs on."""
        return self._write(CampaignSummary, "/campaigns", request, key)

    def campaigns(self, *, cursor: str | None = None, limit: int = 50) -> Page[CampaignListing]:
        """The newest first."""
        return self._get(Page[CampaignListing], "/campaigns", cursor=cursor, limit=limit)

    def campaign(self, campaign: str) -> CampaignSummary:
        """A design's id finds its campaign too."""
        return self._get(CampaignSummary, _path("campaigns", campaign))

    def wait(self, campaign: str, seconds: float) -> CampaignSummary:
        """Until the campaign has ended or needs an outsider's next move, but no longer than `seconds`."""
        return settle(self, campaign, seconds)

    def cancel(self, campaign: str, *, key: str | None = None) -> CampaignSummary:
        return self._write(CampaignSummary, _path("campaigns", campaign, "cancel"), None, key)

    def resume(self, campaign: str, *, key: str | None = None) -> CampaignSummary:
        return self._write(CampaignSummary, _path("campaigns", campaign, "resume"), None, key)

    def recheck(self, design: str, request: NewRecheck, *, key: str | None = None) -> CampaignSummary:
        """Returns at once. A campaign's id stands for all its designs."""
        return self._write(CampaignSummary, _path("designs", design, "rechecks"), request, key)

    def space(self, campaign: str) -> Space:
        return self._get(Space, _path("campaigns", campaign, "space"))

    def check(self, campaign: str, proposal: NewProposal) -> Check:
        """What would become of a proposal. Writes nothing."""
        return self._post(Check, _path("campaigns", campaign, "checks"), proposal, {})

    def propose(self, campaign: str, proposal: NewProposal, *, key: str | None = None) -> CandidateSummary:
        return self._write(CandidateSummary, _path("campaigns", campaign, "candidates"), proposal, key)

    def submit_kernel(self, campaign: str, kernel: NewKernel, *, key: str | None = None) -> ErrandSummary:
        """Widens the space with a foreign kernel, and has its parameters searched."""
        return self._write(ErrandSummary, _path("campaigns", campaign, "kernels"), kernel, key)

    def hypothesise(self, campaign: str, hypothesis: NewHypothesis, *, key: str | None = None) -> Receipt:
        return self._write(Receipt, _path("campaigns", campaign, "hypotheses"), hypothesis, key)

    def run_agent(self, campaign: str, run: NewAgentRun, *, key: str | None = None) -> ErrandSummary:
        return self._write(ErrandSummary, _path("campaigns", campaign, "agent-runs"), run, key)

    def request_verdict(self, campaign: str, request: NewVerdictRequest, *, key: str | None = None) -> ErrandSummary:
        return self._write(ErrandSummary, _path("campaigns", campaign, "verdict-requests"), request, key)

    def errands(self, campaign: str, *, cursor: str | None = None, limit: int = 50) -> Page[ErrandSummary]:
        """The agents and verdicts that were asked for, and what came of each."""
        return self._get(Page[ErrandSummary], _path("campaigns", campaign, "errands"), cursor=cursor, limit=limit)

    def candidates(self, campaign: str, *, cursor: str | None = None, limit: int = 50) -> Page[CandidateSummary]:
        """In the order proposed."""
        return self._get(Page[CandidateSummary], _path("campaigns", campaign, "candidates"), cursor=cursor, limit=limit)

    def candidate(self, campaign: str, candidate: str) -> CandidateSummary:
        return self._get(CandidateSummary, _path("campaigns", campaign, "candidates", candidate))

    def evidence(
        self, campaign: str, candidate: str, *, cursor: str | None = None, limit: int = 50
    ) -> Page[EvidenceSummary]:
        path = _path("campaigns", campaign, "candidates", candidate, "evidence")
        return self._get(Page[EvidenceSummary], path, cursor=cursor, limit=limit)

    def verdicts(self, campaign: str, *, cursor: str | None = None, limit: int = 50) -> Page[DesignSummary]:
        """Every one with a trusted signature, the oldest first."""
        return self._get(Page[DesignSummary], _path("campaigns", campaign, "verdicts"), cursor=cursor, limit=limit)

    def artefact(self, digest: str) -> bytes:
        """A source or a binary, by its whole digest."""
        content = self._transport.send("GET", _path("artefacts", digest)).content
        if digest_of(content) != digest.strip().lower():
            raise self._transport.stranger("an artefact with another digest")
        return content

    def report(self, campaign: str) -> str:
        """One HTML file that opens offline."""
        return self._transport.send("GET", _path("campaigns", campaign, "report")).text

    def dossier(self, design: str) -> Dossier:
        """All that a review needs. A campaign's id stands for its design, if it has just one."""
        return self._get(Dossier, _path("designs", design))

    def review(self, design: str, review: NewReview, *, key: str | None = None) -> Dossier:
        return self._write(Dossier, _path("designs", design, "reviews"), review, key)

    def export(self, design: str) -> Bundle:
        """Has a verifier sign an approved design's bundle, whose files are then artefacts."""
        return self._post(Bundle, _path("designs", design, "bundles"), None, {})

    def deploy(self, design: str, request: NewDeployment, *, key: str | None = None) -> DeploymentSummary:
        return self._write(DeploymentSummary, _path("designs", design, "deployments"), request, key)

    def rollback(self, design: str, request: NewDeployment, *, key: str | None = None) -> DeploymentSummary:
        return self._write(DeploymentSummary, _path("designs", design, "rollbacks"), request, key)

    def deployments(
        self, design: str | None = None, *, cursor: str | None = None, limit: int = 50
    ) -> Page[DeploymentSummary]:
        """With a design's id or a campaign's, only where it has served."""
        return self._get(Page[DeploymentSummary], "/deployments", design=design, cursor=cursor, limit=limit)

    def events(self, campaign: str | None = None, *, cursor: str | None = None, limit: int = 50) -> Page[Event]:
        """In order, after the sequence number in `cursor`. Kinds of record newer than this client are left out."""
        page = self._get(Page[JsonValue], "/events", campaign=campaign, cursor=cursor, limit=limit)
        events = (self._event(json.dumps(item)) for item in page.items)
        return Page[Event](items=tuple(filter(None, events)), next=page.next)

    def follow(self, campaign: str | None = None, after: int = 0) -> Iterator[Event]:
        """As `events`, but as they happen, and through lost connections. Ends when the campaign does."""
        while True:
            query = {"campaign": campaign, "cursor": after}
            response = self._transport.send("GET", "/events/stream", query, stream=True)
            with closing(response), suppress(httpx2.TransportError):
                if not response.headers.get("Content-Type", "").startswith("text/event-stream"):
                    raise self._transport.stranger("something other than a stream of events")
                for message in httpx2.EventSource(response, max_event_size=None):
                    if message.event == "end":
                        return
                    if message.data and message.id.isdecimal() and int(message.id) > after:
                        after = int(message.id)
                        if event := self._event(message.data):
                            yield event
            time.sleep(_RECONNECT_SECONDS)

    def workers(self, *, cursor: str | None = None, limit: int = 50) -> Page[WorkerSummary]:
        """Empty for an embedded server."""
        return self._get(Page[WorkerSummary], "/workers", cursor=cursor, limit=limit)

    def _get(self, kind: type[V], path: str, **query: str | int | None) -> V:
        return self._read(kind, self._transport.send("GET", path, query).content)

    def _write(self, kind: type[V], path: str, request: Value | None, key: str | None) -> V:
        header = quote(key or secrets.token_hex(16), safe=string.punctuation.replace("%", ""), errors="surrogatepass")
        return self._post(kind, path, request, {"Idempotency-Key": header})

    def _post(self, kind: type[V], path: str, request: Value | None, headers: dict[str, str]) -> V:
        # Without its defaults, a request that uses nothing new is one that an older server knows.
        body = json.dumps(request.model_dump(exclude_defaults=True)).encode() if request else None
        headers = headers | ({"Content-Type": "application/json"} if body else {})
        return self._read(kind, self._transport.send("POST", path, None, headers, body).content)

    def _read(self, kind: type[V], content: bytes | str) -> V:
        try:
            return kind.model_validate_json(content, extra="ignore")
        except ValidationError:
            raise self._transport.stranger(f"something other than a {kind.__name__}") from None

    def _event(self, text: str) -> Event | None:
        try:
            return Event.model_validate_json(text, extra="ignore")
        except ValidationError as error:
            if all(problem["type"] == "union_tag_invalid" for problem in error.errors()):
                return None
            raise self._transport.stranger("something other than an Event") from None


def _path(*parts: str) -> str:
    for part in parts:
        # Quoting is not enough for these: a server unquotes a path before it picks the route.
        if "/" in part or not part.strip(". "):
            raise InputError(f"nothing has the id {excerpt(part)}", "Give an id, or the start of one", code="not_found")
    return "".join(f"/{quote(part, safe='', errors='replace')}" for part in parts)
