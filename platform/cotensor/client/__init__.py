"""A typed client of `cotensor serve`, with the types of its requests and answers.

`operations` has the `Client`, `transport` its retries and errors, and `upload` turns a file into a request.
"""

from cotensor.client.operations import Client
from cotensor.client.upload import from_file
from cotensor.service.api import every
from cotensor.service.messages import (
    BottleneckClaim,
    Bundle,
    Check,
    InteractionClaim,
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
    SeparableClaim,
    Space,
)
from cotensor_ui.candidates import CandidateSummary, ErrandSummary, EvidenceSummary
from cotensor_ui.deployments import DeploymentSummary
from cotensor_ui.dossier import Dossier
from cotensor_ui.summary import CampaignListing, CampaignSummary, DesignSummary, WorkerSummary
from cotensor_world.records import Event
from cotensor_world.review import Decision

__all__ = [
    "BottleneckClaim",
    "Bundle",
    "CampaignListing",
    "CampaignSummary",
    "CandidateSummary",
    "Check",
    "Client",
    "Decision",
    "DeploymentSummary",
    "DesignSummary",
    "Dossier",
    "ErrandSummary",
    "Event",
    "EvidenceSummary",
    "InteractionClaim",
    "NewAgentRun",
    "NewCampaign",
    "NewDeployment",
    "NewHypothesis",
    "NewKernel",
    "NewProposal",
    "NewRecheck",
    "NewReview",
    "NewVerdictRequest",
    "Page",
    "Receipt",
    "SeparableClaim",
    "Space",
    "WorkerSummary",
    "every",
    "from_file",
]
