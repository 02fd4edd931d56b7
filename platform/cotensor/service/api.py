"""The operations. A `Session` does them here and a `Client` over HTTP; the command line and MCP work with either."""

import time
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from cotensor.service import limits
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
from cotensor_world.records import Event, Status

T = TypeVar("T")
_POLL_SECONDS = 0.2


class Api(Protocol):
    """Ids may be shortened. A write that repeats a `key` does nothing more, and answers as things now stand."""

    def create(self, request: NewCampaign, *, key: str | None = None) -> CampaignSummary:
        """Returns at once; the campaign runs on."""

    def campaigns(self, *, cursor: str | None = None, limit: int = 50) -> Page[CampaignListing]:
        """The newest first."""

    def campaign(self, campaign: str) -> CampaignSummary:
        """A design's id finds its campaign too."""

    def cancel(self, campaign: str, *, key: str | None = None) -> CampaignSummary: ...

    def resume(self, campaign: str, *, key: str | None = None) -> CampaignSummary: ...

    def recheck(self, design: str, request: NewRecheck, *, key: str | None = None) -> CampaignSummary:
        """Returns at once. A campaign's id stands for all its designs."""

    def space(self, campaign: str) -> Space: ...

    def check(self, campaign: str, proposal: NewProposal) -> Check:
        """Writes nothing."""

    def propose(self, campaign: str, proposal: NewProposal, *, key: str | None = None) -> CandidateSummary: ...

    def submit_kernel(self, campaign: str, kernel: NewKernel, *, key: str | None = None) -> ErrandSummary:
        """Widens the space with a foreign kernel, and has its parameters searched."""

    def hypothesise(self, campaign: str, hypothesis: NewHypothesis, *, key: str | None = None) -> Receipt: ...

    def run_agent(self, campaign: str, run: NewAgentRun, *, key: str | None = None) -> ErrandSummary: ...

    def request_verdict(
        self, campaign: str, request: NewVerdictRequest, *, key: str | None = None
    ) -> ErrandSummary: ...

    def errands(self, campaign: str, *, cursor: str | None = None, limit: int = 50) -> Page[ErrandSummary]:
        """The agents and verdicts that were asked for, and what came of each."""

    def candidates(self, campaign: str, *, cursor: str | None = None, limit: int = 50) -> Page[CandidateSummary]:
        """In the order proposed."""

    def candidate(self, campaign: str, candidate: str) -> CandidateSummary: ...

    def evidence(
        self, campaign: str, candidate: str, *, cursor: str | None = None, limit: int = 50
    ) -> Page[EvidenceSummary]: ...

    def verdicts(self, campaign: str, *, cursor: str | None = None, limit: int = 50) -> Page[DesignSummary]:
        """Every one with a trusted signature, the oldest first."""

    def artefact(self, digest: str) -> bytes:
        """A source or a binary, by its whole digest."""

    def report(self, campaign: str) -> str:
        """One HTML file that opens offline."""

    def dossier(self, design: str) -> Dossier:
        """All that a review needs. A campaign's id stands for its design, if it has just one."""

    def review(self, design: str, review: NewReview, *, key: str | None = None) -> Dossier: ...

    def export(self, design: str) -> Bundle:
        """Has a verifier sign an approved design's bundle, whose files are then artefacts."""

    def deploy(self, design: str, request: NewDeployment, *, key: str | None = None) -> DeploymentSummary: ...

    def rollback(self, design: str, request: NewDeployment, *, key: str | None = None) -> DeploymentSummary: ...

    def deployments(
        self, design: str | None = None, *, cursor: str | None = None, limit: int = 50
    ) -> Page[DeploymentSummary]:
        """With a design's id or a campaign's, only where it has served."""

    def events(self, campaign: str | None = None, *, cursor: str | None = None, limit: int = 50) -> Page[Event]:
        """In order. Here a cursor is an event's sequence number, and the page begins after it."""

    def workers(self, *, cursor: str | None = None, limit: int = 50) -> Page[WorkerSummary]:
        """Empty for an embedded server."""


def every(listing: Callable[..., Page[T]], *ids: str) -> Iterator[T]:
    """The items of all pages: `every(client.candidates, campaign)`."""
    page = listing(*ids, limit=limits.PAGE)
    yield from page.items
    while page.next is not None:
        page = listing(*ids, cursor=page.next, limit=limits.PAGE)
        yield from page.items


def settle(api: Api, campaign: str, seconds: float) -> CampaignSummary:
    """Waits until the campaign has ended or needs an outsider's next move, but no longer than `seconds`."""
    deadline = time.monotonic() + seconds
    while (summary := api.campaign(campaign)).status == Status.RUNNING and not summary.idle:
        if (left := deadline - time.monotonic()) <= 0:
            break
        time.sleep(min(_POLL_SECONDS, left))
    return summary
