"""One user's way in. It writes as an owner, an agent or a reviewer, so it cannot write an observation or a verdict."""

from collections.abc import Callable, Sequence
from functools import partial

from cotensor.campaigns import Campaigns, already_running
from cotensor.service import deploying, errands, exports, hypotheses, kernels, limits, proposals, reviews
from cotensor.service.access import AccessRole, Principal
from cotensor.service.conductor import Conductor
from cotensor.service.histories import Histories
from cotensor.service.lanes import Lanes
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
    Receipt,
)
from cotensor.service.reading import Reading
from cotensor.service.retries import Retry
from cotensor.service.submission import Submission
from cotensor_store.writer import Writer
from cotensor_ui.candidates import CandidateSummary, ErrandSummary, summarise_errand
from cotensor_ui.deployments import DeploymentSummary
from cotensor_ui.dossier import Dossier
from cotensor_ui.inspection import Inspection, inspection
from cotensor_ui.summary import CampaignSummary
from cotensor_world.campaign_file.kernel import for_verifying
from cotensor_world.deployment import Action
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.history import History
from cotensor_world.records import Event, Opened, Proposal, Record, Resumed, Role, Status, Widening
from cotensor_world.space import DesignSpace
from cotensor_world.targets import TARGETS, design_space, require_runnable
from cotensor_world.values import Value


class Session(Reading):
    def __init__(
        self, campaigns: Campaigns, histories: Histories, conductor: Conductor, lanes: Lanes, principal: Principal
    ) -> None:
        super().__init__(campaigns, histories)
        self._conductor, self._lanes, self._principal = conductor, lanes, principal
        self._owner, self._agent = Writer(campaigns.database, Role.OWNER), Writer(campaigns.database, Role.AGENT)

    def create(self, request: NewCampaign, *, key: str | None = None) -> CampaignSummary:
        self._principal.require(AccessRole.OWNER)
        retry = Retry(self._principal.user, key, "create", request)
        if not retry.earlier(self._reader, campaign := retry.campaign):
            draft, _ = self._draft(request)
            with self._campaigns.turn("new"):
                if not retry.earlier(self._reader, campaign):
                    self._require_room()
                    opened = Opened(contract=draft.contract, owner=self._principal.user, served=True)
                    self._owner.append(campaign, [opened], blobs=draft.attachments, key=retry.key)
                    author, given = self._principal.author, draft.contract.kernels
                    self._agent.append(campaign, [Widening(kernel=kernel, author=author) for kernel in given])
        self._conductor.notify(campaign)
        return self.campaign(campaign)

    def _draft(self, request: NewCampaign) -> tuple[Submission, DesignSpace]:
        site = self._campaigns.site
        with self._lanes.of(self._principal.user), (draft := Submission(request, site.default_target)).blamed():
            require_runnable(draft.contract)
            kernels.require_welcome(draft.contract, languages := self._campaigns.languages)
            if request.kernel:
                draft.contract = for_verifying(
                    draft.contract, kernels.kernel_of(request.kernel, draft.contract, languages)
                )
            contract = draft.contract
            return draft, design_space(contract, site.device(contract) or TARGETS[contract.target].assumed_device)[1]

    def preview(self, request: NewCampaign) -> Inspection:
        """What `create` would make of it."""
        draft, space = self._draft(request)
        return inspection(draft.contract, space)

    def _require_room(self) -> None:
        owners = [row.owner for row in self._reader.campaigns(status=Status.RUNNING) if row.served]
        for count, most, who in (
            (owners.count(self._principal.user), limits.UNFINISHED_OF_ONE_OWNER, "you already have"),
            (len(owners), limits.UNFINISHED_CAMPAIGNS, "this server already has"),
        ):
            if count >= most:
                raise InputError(
                    f"{who} {most} unfinished campaigns", "Wait for one to end, or cancel one", code="limit"
                )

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
        def order(history: History) -> Resumed | None:
            return None if self._campaigns.finished(history) else Resumed()

        return self._reopen(self._own(campaign), Retry(self._principal.user, key, "resume"), order)

    def recheck(self, design: str, request: NewRecheck, *, key: str | None = None) -> CampaignSummary:
        campaign, retry = self._own(design), Retry(self._principal.user, key, f"recheck {design}", request)
        draft = self._draft(request.technology)[0] if request.technology else None
        order = partial(self._campaigns.recheck_order, identifier=design, draft=draft)
        return self._reopen(campaign, retry, order, draft.attachments if draft else ())

    def _reopen(
        self, campaign: str, retry: Retry, order: Callable[[History], Resumed | None], blobs: Sequence[bytes] = ()
    ) -> CampaignSummary:
        with self._campaigns.turn(campaign):
            with self._histories.read(campaign) as history:
                resumed = order(history)
                kernels.require_welcome(history.contract, self._campaigns.languages)
            if resumed and not retry.earlier(self._reader, campaign):
                if self.campaign(campaign).status == Status.RUNNING:
                    raise already_running(campaign)
                self._require_room()
                self._owner.append(campaign, [resumed.model_copy(update={"served": True})], blobs=blobs, key=retry.key)
        self._conductor.notify(campaign)
        return self.campaign(campaign)

    def check(self, campaign: str, proposal: NewProposal) -> Check:
        vetted = self._vet(campaign := self._started(campaign), proposal, predict=True)
        with self._histories.read(campaign) as history:
            vetted.hold_to(history)
        return vetted.check()

    def _vet(self, campaign: str, proposal: NewProposal, *, predict: bool) -> proposals.Vetting:
        with self._lanes.of(self._principal.user):
            return proposals.vet(self._histories, campaign, proposal, self._principal.author, predict=predict)

    def _as_agent(self, campaign: str, request: Value, key: str | None) -> tuple[str, Retry]:
        self._principal.require(AccessRole.AGENT)
        return self._started(campaign), Retry(self._principal.user, key, type(request).__name__, request)

    def _write(self, campaign: str, retry: Retry, make: Callable[[History], Record], *before: Record) -> Event:
        """Nothing that `make` relies on can change before its record is in, with those that go `before` it."""
        with self._campaigns.turn(campaign), self._histories.read(campaign) as history:
            if not retry.earlier(self._reader, campaign):
                if not isinstance(record := make(history), Proposal) and history.outside_notes >= limits.OUTSIDE_NOTES:
                    cause = f"this campaign already has {limits.OUTSIDE_NOTES:,} errands, hypotheses and refusals"
                    raise InputError(cause, "Create another, which will reuse what this one measured", code="limit")
                self._agent.append(campaign, [*before, record], key=retry.key)
        self._conductor.notify(campaign)
        return retry.earlier(self._reader, campaign)[-1]

    def propose(self, campaign: str, proposal: NewProposal, *, key: str | None = None) -> CandidateSummary:
        campaign, retry = self._as_agent(campaign, proposal, key)
        vetted = self._vet(campaign, proposal, predict=False)

        def make(history: History) -> Record:
            vetted.hold_to(history)
            if vetted.error:
                if (
                    (refusal := vetted.refusal())
                    and not history.stopped
                    and history.outside_notes < limits.OUTSIDE_NOTES
                ):
                    self._agent.append(campaign, [refusal], key=f"refused-{retry.key}")
                raise vetted.error
            assert vetted.proposal
            return vetted.proposal

        written = self._write(campaign, retry, make).record
        assert isinstance(written, Proposal)
        return self.candidate(campaign, written.candidate.id)

    def submit_kernel(self, campaign: str, kernel: NewKernel, *, key: str | None = None) -> ErrandSummary:
        campaign, retry = self._as_agent(campaign, kernel, key)
        if earlier := retry.earlier(self._reader, campaign):
            return self._errand(earlier[-1])
        with self._histories.read(campaign) as history:
            contract, author = history.contract, self._principal.author
        with self._lanes.of(self._principal.user):
            foreign = kernels.kernel_of(kernel, contract, self._campaigns.languages)
        widening = Widening(kernel=foreign, author=author, rationale=kernel.rationale)
        return self._errand(self._write(campaign, retry, partial(errands.tuning_request, foreign, author), widening))

    def hypothesise(self, campaign: str, hypothesis: NewHypothesis, *, key: str | None = None) -> Receipt:
        campaign, retry = self._as_agent(campaign, hypothesis, key)
        make = partial(hypotheses.hypothesis, self._space(campaign), hypothesis, self._principal.author)
        return Receipt(event=self._write(campaign, retry, make).sequence)

    def run_agent(self, campaign: str, run: NewAgentRun, *, key: str | None = None) -> ErrandSummary:
        campaign, retry = self._as_agent(campaign, run, key)
        make = partial(errands.agent_request, self._space(campaign), run, self._principal.author)
        return self._errand(self._write(campaign, retry, make))

    def request_verdict(self, campaign: str, request: NewVerdictRequest, *, key: str | None = None) -> ErrandSummary:
        def make(history: History) -> Record:
            return errands.verdict_request(self._campaigns.versions(history), request, self._principal.author, history)

        return self._errand(self._write(*self._as_agent(campaign, request, key), make))

    def _errand(self, event: Event) -> ErrandSummary:
        with self._histories.read(event.campaign) as history:
            return summarise_errand(history, event.sequence)

    def review(self, design: str, review: NewReview, *, key: str | None = None) -> Dossier:
        self._principal.require(AccessRole.REVIEWER)
        return reviews.review(self._campaigns, self._histories, self._principal, design, review, key)

    def export(self, design: str) -> Bundle:
        return exports.export(self._campaigns, self._histories, design)

    def deploy(self, design: str, request: NewDeployment, *, key: str | None = None) -> DeploymentSummary:
        self._principal.require(AccessRole.REVIEWER)
        return deploying.move(self._deployments, self._principal.user, Action.DEPLOY, design, request, key)

    def rollback(self, design: str, request: NewDeployment, *, key: str | None = None) -> DeploymentSummary:
        self._principal.require(AccessRole.REVIEWER)
        return deploying.move(self._deployments, self._principal.user, Action.ROLLBACK, design, request, key)
