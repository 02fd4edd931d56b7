"""The pages' way in: a `cotensor_ui.web.desk.Desk`. It only reads."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress

from cotensor.campaigns import Campaigns
from cotensor.deployments import Deployments
from cotensor.execution.embedded import Embedded
from cotensor.service import reviews
from cotensor.service.histories import Histories
from cotensor_store.tables import CampaignRow
from cotensor_ui.deployments import DeploymentSummary
from cotensor_ui.dossier import Dossier
from cotensor_ui.findings.view import View
from cotensor_ui.summary import CampaignListing, WorkerSummary
from cotensor_world.contract import Objective
from cotensor_world.errors import InputError
from cotensor_world.history import History
from cotensor_world.records import Status
from cotensor_world.space import Config, DesignSpace, Prediction
from cotensor_world.values import digest


class FrontDesk:
    def __init__(self, campaigns: Campaigns, histories: Histories) -> None:
        self._campaigns, self._histories, self.reader = campaigns, histories, campaigns.reader

    def view(self, campaign: str, *, spaced: bool = True) -> AbstractContextManager[View]:
        running, space = self._campaigns.running(campaign), self._space(campaign) if spaced else None

        def make(history: History, earlier: View | None) -> View:
            return View(history, self._campaigns.versions(history), running=running, space=space, earlier=earlier)

        return self._histories.view(campaign, make)

    def _space(self, campaign: str) -> DesignSpace | None:
        with self._histories.read(campaign) as history:
            if not history.started:
                return None
        with suppress(InputError), self._histories.space(campaign) as (_, space):  # an old contract's pins may not fit
            return space
        return None

    def predictions(self, campaign: str, config: Config) -> dict[int, Prediction]:
        with suppress(InputError), self._histories.space(campaign) as (_, space):
            if space.resolve(config) == config and not space.violation(config):
                alone = (
                    (group.tasks[0], r) for group in space.groups() if len(group.tasks) == 1 for r in group.relations
                )
                return {
                    task: r.predict(config)
                    for task, r in alone
                    if r.objective is Objective.LATENCY and r.applies(config)
                }
        return {}

    def listing(self, rows: Sequence[CampaignRow]) -> list[CampaignListing]:
        return self._campaigns.listing(rows)

    def dossier(self, design: str) -> Dossier:
        return reviews.dossier(self._campaigns, self._histories, design)

    def deployments(self, design: str) -> list[DeploymentSummary]:
        found = Deployments(self._campaigns, self._histories.read)
        return [found.summary(post) for post in found.involving(design)]

    def staff(self) -> list[WorkerSummary] | None:
        return None if isinstance(site := self._campaigns.site, Embedded) else site.workers()

    def mark(self, campaign: str | None) -> str:
        """A process that dies, and a worker that comes or goes, write no event."""
        if campaign is None:
            leased = self._campaigns.database.locks.held(row.id for row in self.reader.campaigns(status=Status.RUNNING))
            return f"{self.reader.head().size}-{digest(repr((sorted(leased), self.staff())))[:8]}"
        running = self._campaigns.running(campaign)
        with self._histories.read(campaign) as history:
            return f"{history.position}-{running:d}"
