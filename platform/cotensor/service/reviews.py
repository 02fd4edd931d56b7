"""Records a reviewer's decision."""

from cotensor.campaigns import Campaigns
from cotensor.service.access import Principal
from cotensor.service.histories import Histories
from cotensor.service.messages import NewReview
from cotensor_ui.dossier import Dossier


def dossier(campaigns: Campaigns, histories: Histories, design: str) -> Dossier:
    raise NotImplementedError


def review(
    campaigns: Campaigns, histories: Histories, principal: Principal, design: str, request: NewReview, key: str | None
) -> Dossier:
    raise NotImplementedError
