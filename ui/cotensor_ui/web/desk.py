"""What the pages need of a server, and one request for a page."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol

from cotensor_store.reader import Reader
from cotensor_store.tables import CampaignRow
from cotensor_ui.deployments import DeploymentSummary
from cotensor_ui.dossier import Dossier
from cotensor_ui.findings.view import View
from cotensor_ui.summary import CampaignListing, WorkerSummary
from cotensor_ui.web.query import Query
from cotensor_world.space import Config, Prediction


class Desk(Protocol):
    @property
    def reader(self) -> Reader: ...

    def view(self, campaign: str, *, spaced: bool = True) -> AbstractContextManager[View]:
        """By its whole id. Ask nothing else about this campaign inside the block. Its space takes a moment to make."""

    def predictions(self, campaign: str, config: Config) -> dict[int, Prediction]:
        """The cost model's latency for each task that it predicts alone."""

    def listing(self, rows: Sequence[CampaignRow]) -> list[CampaignListing]: ...

    def dossier(self, design: str) -> Dossier: ...

    def deployments(self, design: str) -> list[DeploymentSummary]:
        """Wherever it has served."""

    def staff(self) -> Sequence[WorkerSummary] | None:
        """None where the server runs the tools itself."""

    def mark(self, campaign: str | None) -> str:
        """It changes whenever a page about this campaign, or about them all, may have."""


@dataclass(frozen=True)
class Visitor:
    user: str
    roles: frozenset[str]


@dataclass(frozen=True)
class Visit:
    desk: Desk
    visitor: Visitor
    csrf: str
    query: Query
    names: Mapping[str, str]
    """The ids in the path, as they were given."""

    @contextmanager
    def campaign(self, *, spaced: bool = True) -> Iterator[tuple[View, str]]:
        """With a mark from before it was read, so that no change can be missed."""
        mark = self.desk.mark(campaign := self.desk.reader.resolve(self.names["campaign"]))
        with self.desk.view(campaign, spaced=spaced) as view:
            yield view, mark
