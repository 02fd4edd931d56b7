"""The service's operations as routes. None takes an observation or a verdict."""

from typing import Annotated

from fastapi import Header, Path, Query, Response

from cotensor.http.gate import Caller
from cotensor.http.operations import PREFIX, Operation
from cotensor.service import limits
from cotensor.service.access import AccessRole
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
from cotensor_world.records import Event

_BYTES, _HTML, _PAGE = "application/octet-stream", "text/html", 50
Id = Annotated[str, Path(max_length=64, description="An id, or the start of one.")]
Only = Annotated[str | None, Query(max_length=64, description="Only this campaign's.")]
Served = Annotated[str | None, Query(max_length=64, description="Only where this design, or campaign, has served.")]
Cursor = Annotated[str | None, Query(max_length=64, description="The `next` of the page before.")]
After = Annotated[str | None, Query(max_length=64, description="Begin after the event with this sequence number.")]
Limit = Annotated[int, Query(ge=1, le=limits.PAGE)]
Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", min_length=1, max_length=255, description="A repeat of it does nothing more."),
]


def create_campaign(api: Caller, request: NewCampaign, key: Key = None) -> CampaignSummary:
    """Create a campaign

    It returns at once, and the campaign runs on."""
    return api.create(request, key=key)


def list_campaigns(api: Caller, cursor: Cursor = None, limit: Limit = _PAGE) -> Page[CampaignListing]:
    """List campaigns, the newest first"""
    return api.campaigns(cursor=cursor, limit=limit)


def get_campaign(api: Caller, campaign: Id) -> CampaignSummary:
    """Read a campaign's status and designs"""
    return api.campaign(campaign)


def cancel_campaign(api: Caller, campaign: Id, key: Key = None) -> CampaignSummary:
    """Cancel one's own campaign"""
    return api.cancel(campaign, key=key)


def resume_campaign(api: Caller, campaign: Id, key: Key = None) -> CampaignSummary:
    """Resume one's own campaign"""
    return api.resume(campaign, key=key)


def get_space(api: Caller, campaign: Id) -> Space:
    """Read the contract and the design space"""
    return api.space(campaign)


def check_proposal(api: Caller, campaign: Id, proposal: NewProposal) -> Check:
    """Ask what would become of a proposal

    It writes nothing, and costs no budget."""
    return api.check(campaign, proposal)


def propose(api: Caller, campaign: Id, proposal: NewProposal, key: Key = None) -> CandidateSummary:
    """Propose a candidate

    An illegal or repeated one is refused, and costs no budget."""
    return api.propose(campaign, proposal, key=key)


def submit_kernel(api: Caller, campaign: Id, kernel: NewKernel, key: Key = None) -> ErrandSummary:
    """Widen the space with a foreign kernel

    Its parameters are searched. The campaign's errands show the candidates that came of it."""
    return api.submit_kernel(campaign, kernel, key=key)


def list_candidates(api: Caller, campaign: Id, cursor: Cursor = None, limit: Limit = _PAGE) -> Page[CandidateSummary]:
    """List candidates, in the order proposed"""
    return api.candidates(campaign, cursor=cursor, limit=limit)


def get_candidate(api: Caller, campaign: Id, candidate: Id) -> CandidateSummary:
    """Read a candidate"""
    return api.candidate(campaign, candidate)


def list_evidence(
    api: Caller, campaign: Id, candidate: Id, cursor: Cursor = None, limit: Limit = _PAGE
) -> Page[EvidenceSummary]:
    """List what tools observed of a candidate"""
    return api.evidence(campaign, candidate, cursor=cursor, limit=limit)


def hypothesise(api: Caller, campaign: Id, hypothesis: NewHypothesis, key: Key = None) -> Receipt:
    """Submit a hypothesis"""
    return api.hypothesise(campaign, hypothesis, key=key)


def run_agent(api: Caller, campaign: Id, run: NewAgentRun, key: Key = None) -> ErrandSummary:
    """Ask a built-in agent, or one role, for proposals

    The campaign's errands show what came of it."""
    return api.run_agent(campaign, run, key=key)


def request_verdict(api: Caller, campaign: Id, request: NewVerdictRequest, key: Key = None) -> ErrandSummary:
    """Ask a verifier to judge

    The campaign's errands show what came of it."""
    return api.request_verdict(campaign, request, key=key)


def list_errands(api: Caller, campaign: Id, cursor: Cursor = None, limit: Limit = _PAGE) -> Page[ErrandSummary]:
    """List the agents and verdicts that were asked for"""
    return api.errands(campaign, cursor=cursor, limit=limit)


def list_verdicts(api: Caller, campaign: Id, cursor: Cursor = None, limit: Limit = _PAGE) -> Page[DesignSummary]:
    """List the verdicts that have a trusted signature, the oldest first"""
    return api.verdicts(campaign, cursor=cursor, limit=limit)


def get_artefact(api: Caller, digest: Annotated[str, Path(max_length=64, description="In full.")]) -> Response:
    """Download a source or a binary"""
    return Response(api.artefact(digest), media_type=_BYTES, headers={"Content-Disposition": "attachment"})


def get_report(api: Caller, campaign: Id) -> Response:
    """Download a campaign as one HTML file that opens offline"""
    saved = f'attachment; filename="cotensor-{api.campaign(campaign).campaign}.html"'
    return Response(api.report(campaign).encode(errors="replace"), 200, {"Content-Disposition": saved}, _HTML)


def get_dossier(api: Caller, design: Id) -> Dossier:
    """Read all that a review of a design needs"""
    return api.dossier(design)


def review_design(api: Caller, design: Id, review: NewReview, key: Key = None) -> Dossier:
    """Approve, reject or revoke a design"""
    return api.review(design, review, key=key)


def recheck_design(api: Caller, design: Id, request: NewRecheck, key: Key = None) -> CampaignSummary:
    """Have the stale checks of one's own design redone

    It returns at once. A campaign's id stands for all its designs."""
    return api.recheck(design, request, key=key)


def export_design(api: Caller, design: Id) -> Bundle:
    """Have a verifier sign an approved design's bundle

    It gives the digest of each file, to download as an artefact. Asking again gives the same bundle."""
    return api.export(design)


def deploy_design(api: Caller, design: Id, request: NewDeployment, key: Key = None) -> DeploymentSummary:
    """Bind an approved design to a device"""
    return api.deploy(design, request, key=key)


def roll_design_back(api: Caller, design: Id, request: NewDeployment, key: Key = None) -> DeploymentSummary:
    """Take a deployed design back

    The last one before it that is still approved takes its place."""
    return api.rollback(design, request, key=key)


def list_deployments(
    api: Caller, design: Served = None, cursor: Cursor = None, limit: Limit = _PAGE
) -> Page[DeploymentSummary]:
    """List what serves on each device"""
    return api.deployments(design, cursor=cursor, limit=limit)


def list_events(api: Caller, campaign: Only = None, cursor: After = None, limit: Limit = _PAGE) -> Page[Event]:
    """List the ledger's events, in order"""
    return api.events(campaign, cursor=cursor, limit=limit)


def list_workers(api: Caller, cursor: Cursor = None, limit: Limit = _PAGE) -> Page[WorkerSummary]:
    """List the slots of workers and verifiers

    An embedded server has none."""
    return api.workers(cursor=cursor, limit=limit)


_CAMPAIGN = f"{PREFIX}/campaigns/{{campaign}}"
OPERATIONS = (
    Operation("POST", f"{PREFIX}/campaigns", AccessRole.OWNER, create_campaign, 201, limits.BODY_BYTES),
    Operation("GET", f"{PREFIX}/campaigns", AccessRole.VIEWER, list_campaigns),
    Operation("GET", _CAMPAIGN, AccessRole.VIEWER, get_campaign),
    Operation("POST", f"{_CAMPAIGN}/cancel", AccessRole.OWNER, cancel_campaign),
    Operation("POST", f"{_CAMPAIGN}/resume", AccessRole.OWNER, resume_campaign),
    Operation("GET", f"{_CAMPAIGN}/space", AccessRole.VIEWER, get_space),
    Operation("POST", f"{_CAMPAIGN}/checks", AccessRole.VIEWER, check_proposal),
    Operation("POST", f"{_CAMPAIGN}/candidates", AccessRole.AGENT, propose, 201),
    Operation("POST", f"{_CAMPAIGN}/kernels", AccessRole.AGENT, submit_kernel, 202, limits.BODY_BYTES),
    Operation("GET", f"{_CAMPAIGN}/candidates", AccessRole.VIEWER, list_candidates),
    Operation("GET", f"{_CAMPAIGN}/candidates/{{candidate}}", AccessRole.VIEWER, get_candidate),
    Operation("GET", f"{_CAMPAIGN}/candidates/{{candidate}}/evidence", AccessRole.VIEWER, list_evidence),
    Operation("POST", f"{_CAMPAIGN}/hypotheses", AccessRole.AGENT, hypothesise, 201),
    Operation("POST", f"{_CAMPAIGN}/agent-runs", AccessRole.AGENT, run_agent, 202),
    Operation("POST", f"{_CAMPAIGN}/verdict-requests", AccessRole.AGENT, request_verdict, 202),
    Operation("GET", f"{_CAMPAIGN}/errands", AccessRole.VIEWER, list_errands),
    Operation("GET", f"{_CAMPAIGN}/verdicts", AccessRole.VIEWER, list_verdicts),
    Operation("GET", f"{_CAMPAIGN}/report", AccessRole.VIEWER, get_report, media_type=_HTML),
    Operation("GET", f"{PREFIX}/artefacts/{{digest}}", AccessRole.VIEWER, get_artefact, media_type=_BYTES),
    Operation("GET", f"{PREFIX}/designs/{{design}}", AccessRole.VIEWER, get_dossier),
    Operation("POST", f"{PREFIX}/designs/{{design}}/reviews", AccessRole.REVIEWER, review_design, 201),
    Operation(
        "POST", f"{PREFIX}/designs/{{design}}/rechecks", AccessRole.OWNER, recheck_design, 202, limits.BODY_BYTES
    ),
    Operation("POST", f"{PREFIX}/designs/{{design}}/bundles", AccessRole.VIEWER, export_design),
    Operation("POST", f"{PREFIX}/designs/{{design}}/deployments", AccessRole.REVIEWER, deploy_design, 201),
    Operation("POST", f"{PREFIX}/designs/{{design}}/rollbacks", AccessRole.REVIEWER, roll_design_back, 201),
    Operation("GET", f"{PREFIX}/deployments", AccessRole.VIEWER, list_deployments),
    Operation("GET", f"{PREFIX}/events", AccessRole.VIEWER, list_events),
    Operation("GET", f"{PREFIX}/workers", AccessRole.VIEWER, list_workers),
)
