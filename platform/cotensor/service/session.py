"""One user's way in. It writes as an owner or as an agent, so nothing here can write an observation or a verdict."""

from collections.abc import Callable

from cotensor.campaigns import Campaigns
from cotensor.service import errands, hypotheses, limits, proposals, reviews
from cotensor.service.access import AccessRole, Principal
from cotensor.service.conductor import Conductor
from cotensor.service.histories import Histories
from cotensor.service.messages import (
    Check,
    NewAgentRun,
    NewCampaign,
    NewHypothesis,
    NewProposal,
    NewReview,
    NewVerdictRequest,
    Receipt,
)
from cotensor.service.reading import Reading
from cotensor.service.retries import Retry
from cotensor.service.submission import Submission
from cotensor_store.writer import Writer
from cotensor_ui.candidates import CandidateSummary, ErrandSummary, summarise_errand
from cotensor_ui.dossier import Dossier
from cotensor_ui.summary import CampaignSummary
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.history import History
from cotensor_world.records import Event, Opened, Proposal, Record, Resumed, Role, Status
from cotensor_world.space import DesignSpace
from cotensor_world.targets import TARGETS, design_space, require_runnable
from cotensor_world.values import Value


class Session(Reading):
    def __init__(self, campaigns: Campaigns, histories: Histories, conductor: Conductor, principal: Principal) -> None:
        super().__init__(campaigns, histories)
        self._conductor, self._principal = conductor, principal
        self._owner, self._agent = Writer(campaigns.database, Role.OWNER), Writer(campaigns.database, Role.AGENT)

    def create(self, request: NewCampaign, *, key: str | None = None) -> CampaignSummary:
        self._principal.require(AccessRole.OWNER)
        retry, site = Retry(self._principal.user, key, "create", request), self._campaigns.site
        with self._campaigns.turn(campaign := retry.campaign):
            if not retry.earlier(self._reader, campaign):
                self._require_room()
                draft = Submission(request, site.default_target)
                with draft.blamed():
                    require_runnable(contract := draft.contract)
                    design_space(contract, site.device(contract) or TARGETS[contract.target].assumed_device)
                opened = Opened(contract=contract, owner=self._principal.user, served=True)
                self._owner.append(campaign, [opened], blobs=draft.attachments, key=retry.key)
        self._conductor.notify(campaign)
        return self.campaign(campaign)

    def _require_room(self) -> None:
        if sum(row.served for row in self._reader.campaigns(status=Status.RUNNING)) >= limits.UNFINISHED_CAMPAIGNS:
            cause = f"this server already has {limits.UNFINISHED_CAMPAIGNS} unfinished campaigns"
            raise InputError(cause, "Wait for one to end, or cancel one", code="limit")

    def _own(self, prefix: str) -> str:
        self._principal.require(AccessRole.OWNER)
        with self._read(prefix) as (history, _):
            if history.owner != self._principal.user and not self._principal.operator:
                cause = f"campaign {history.campaign} belongs to {history.owner}"
                raise CotensorError(cause, "Ask its owner, or whoever runs the server", code="forbidden")
            return history.campaign

    def cancel(self, campaign: str, *, key: str | None = None) -> CampaignSummary:
        campaign, retry = self._own(campaign), Retry(self._principal.user, key, "cancel")
        if not retry.earlier(self._reader, campaign):
            self._campaigns.cancel(campaign, retry.key)
        return self.campaign(campaign)

    def resume(self, campaign: str, *, key: str | None = None) -> CampaignSummary:
        campaign, retry = self._own(campaign), Retry(self._principal.user, key, "resume")
        with self._campaigns.turn(campaign):
            if not retry.earlier(self._reader, campaign) and (now := self.campaign(campaign)).status != Status.ADMITTED:
                if now.status == Status.RUNNING:
                    cause = f"campaign {campaign} is already running"
                    raise CotensorError(cause, "Wait for it, or cancel it", code="running")
                self._require_room()
                self._owner.append(campaign, [Resumed(served=True)], key=retry.key)
        self._conductor.notify(campaign)
        return self.campaign(campaign)

    def check(self, campaign: str, proposal: NewProposal) -> Check:
        with self._histories.read(self._started(campaign)) as history:
            return self._vet(history, proposal).check()

    def _vet(self, history: History, proposal: NewProposal) -> proposals.Vetting:
        return proposals.vet(history, *self._histories.space(history), proposal, self._principal.author)

    def _write(
        self, prefix: str, request: Value, key: str | None, make: Callable[[History, DesignSpace], Record]
    ) -> Event:
        """As an agent. Nothing that `make` relies on can change before its record is in."""
        self._principal.require(AccessRole.AGENT)
        campaign, retry = self._started(prefix), Retry(self._principal.user, key, type(request).__name__, request)
        with self._campaigns.turn(campaign), self._histories.read(campaign) as history:
            if not retry.earlier(self._reader, campaign):
                self._agent.append(campaign, [make(history, self._histories.space(history)[1])], key=retry.key)
        self._conductor.notify(campaign)
        return retry.earlier(self._reader, campaign)[0]

    def propose(self, campaign: str, proposal: NewProposal, *, key: str | None = None) -> CandidateSummary:
        def make(history: History, space: DesignSpace) -> Record:
            vetted = self._vet(history, proposal)
            if vetted.error:
                if (refusal := vetted.refusal()) and not history.stopped:
                    self._agent.append(history.campaign, [refusal])
                raise vetted.error
            assert vetted.proposal
            return vetted.proposal

        event = self._write(campaign, proposal, key, make)
        assert isinstance(event.record, Proposal)
        return self.candidate(event.campaign, event.record.candidate.id)

    def hypothesise(self, campaign: str, hypothesis: NewHypothesis, *, key: str | None = None) -> Receipt:
        def make(history: History, space: DesignSpace) -> Record:
            return hypotheses.hypothesis(history, space, hypothesis, self._principal.author)

        return Receipt(event=self._write(campaign, hypothesis, key, make).sequence)

    def run_agent(self, campaign: str, run: NewAgentRun, *, key: str | None = None) -> ErrandSummary:
        def make(history: History, space: DesignSpace) -> Record:
            return errands.agent_request(history, space, run, self._principal.author)

        return self._errand(self._write(campaign, run, key, make))

    def request_verdict(self, campaign: str, request: NewVerdictRequest, *, key: str | None = None) -> ErrandSummary:
        def make(history: History, space: DesignSpace) -> Record:
            return errands.verdict_request(history, self._campaigns.versions(history), request, self._principal.author)

        return self._errand(self._write(campaign, request, key, make))

    def _errand(self, event: Event) -> ErrandSummary:
        with self._histories.read(event.campaign) as history:
            return summarise_errand(history, event.sequence)

    def review(self, design: str, review: NewReview, *, key: str | None = None) -> Dossier:
        self._principal.require(AccessRole.REVIEWER)
        return reviews.review(self._campaigns, self._histories, self._principal, design, review, key)
