"""From a request to a contract. Nothing here opens a path."""

from collections.abc import Callable

from cotensor.service.messages import NewCampaign
from cotensor_world.contract import Contract


class Submission:
    """A `cotensor.campaigns.Draft`."""

    contract: Contract
    attachments: list[bytes]

    def __init__(self, request: NewCampaign, default_target: Callable[[], str]) -> None:
        raise NotImplementedError
