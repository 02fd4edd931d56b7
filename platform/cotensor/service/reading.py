"""The operations that write nothing, and so are open to every role."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from cotensor.campaigns import Campaigns
from cotensor.deployments import Deployments
from cotensor.service.desk import FrontDesk
from cotensor.service.histories import Histories
from cotensor.service.messages import Page, Space
from cotensor.service.paging import page_of, position
from cotensor_store.reader import decode
from cotensor_ui.candidates import (
    CandidateSummary,
    ErrandSummary,
    EvidenceSummary,
    find_proposal,
    summarise_candidate,
    summarise_candidates,
    summarise_errand,
    summarise_evidence,
)
from cotensor_ui.deployments import DeploymentSummary
from cotensor_ui.dossier import Dossier
from cotensor_ui.inspection import summarise_space
from cotensor_ui.summary import (
    CampaignListing,
    CampaignSummary,
    DesignSummary,
    WorkerSummary,
    summarise,
    summarise_design,
)
from cotensor_world.errors import CotensorError, InputError, excerpt
from cotensor_world.history import History
from cotensor_world.records import Event
from cotensor_world.space import DesignSpace

_START_SECONDS = 10


class Reading:
    def __init__(self, campaigns: Campaigns, histories: Histories) -> None:
        self._campaigns, self._reader, self._histories = campaigns, campaigns.reader, histories
        self.desk, self._deployments = FrontDesk(campaigns, histories), Deployments(campaigns, histories.read)

    @contextmanager
    def _read(self, campaign: str) -> Iterator[tuple[History, dict[str, str]]]:
        """With the versions of the tools now."""
        with self._histories.read(self._reader.resolve(campaign)) as history:
            yield history, self._campaigns.versions(history)

    def _started(self, prefix: str) -> str:
        """The campaign's id, once it has a device and so a space. That usually takes a moment."""
        campaign, deadline = self._reader.resolve(prefix), time.monotonic() + _START_SECONDS
        while True:
            with self._histories.read(campaign) as history:
                if history.started and (history.settled_on_device or history.stopped):
                    return campaign
                if history.stopped:
                    raise CotensorError(f"campaign {campaign} ended before it had a device", "Resume it", code="ended")
                if history.waiting or time.monotonic() > deadline:
                    cause = f"campaign {campaign} has no device yet: it is {history.waiting or 'waiting for a server'}"
                    raise CotensorError(cause, "Try again once it has started", code="not_ready")
            time.sleep(0.05)

    def campaigns(self, *, cursor: str | None = None, limit: int = 50) -> Page[CampaignListing]:
        rows = self._reader.campaigns(before=position(cursor, limit), limit=limit + 1)
        following = str(rows[limit - 1].sequence) if len(rows) > limit else None
        return Page(items=tuple(self._campaigns.listing(rows[:limit])), next=following)

    def campaign(self, campaign: str) -> CampaignSummary:
        running = self._campaigns.running(campaign := self._reader.resolve(campaign))
        with self._histories.read(campaign) as history:
            return summarise(history, self._campaigns.versions(history), running=running)

    def space(self, campaign: str) -> Space:
        space = self._space(campaign := self._started(campaign))
        with self._histories.read(campaign) as history:
            assert history.started
            contract, device = history.contract, history.started.device.name
        return Space(contract=contract, device=device, groups=summarise_space(space), start=space.resolve({}))

    def _space(self, campaign: str) -> DesignSpace:
        """For its variables. Its constraints and relations are not safe to call."""
        with self._histories.space(campaign) as (_, space):
            return space

    def errands(self, campaign: str, *, cursor: str | None = None, limit: int = 50) -> Page[ErrandSummary]:
        with self._read(campaign) as (history, _):
            return page_of(list(history.errands), cursor, limit, partial(summarise_errand, history))

    def candidates(self, campaign: str, *, cursor: str | None = None, limit: int = 50) -> Page[CandidateSummary]:
        with self._read(campaign) as (history, versions):
            entries = list(history.all_entries.values())
            some = page_of(range(len(entries)), cursor, limit, int)
            items = summarise_candidates(history, [entries[at] for at in some.items], versions)
        return Page(items=tuple(items), next=some.next)

    def candidate(self, campaign: str, candidate: str) -> CandidateSummary:
        with self._read(campaign) as (history, versions):
            return summarise_candidate(history, find_proposal(history.all_proposals, candidate), versions)

    def evidence(
        self, campaign: str, candidate: str, *, cursor: str | None = None, limit: int = 50
    ) -> Page[EvidenceSummary]:
        with self._read(campaign) as (history, versions):
            found = summarise_evidence(history, find_proposal(history.all_proposals, candidate), versions)
        return page_of(found, cursor, limit, lambda summary: summary)

    def verdicts(self, campaign: str, *, cursor: str | None = None, limit: int = 50) -> Page[DesignSummary]:
        with self._read(campaign) as (history, versions):
            return page_of(history.judgements, cursor, limit, lambda found: summarise_design(history, found, versions))

    def artefact(self, digest: str) -> bytes:
        if not (re.fullmatch("[0-9a-f]{64}", digest) and self._reader.has_blob(digest)):
            remedy = "Give a whole digest, from a verdict or from evidence"
            raise InputError(f"there is no artefact {excerpt(digest, 70)}", remedy, code="not_found")
        return self._reader.blob(digest)

    def report(self, campaign: str) -> str:
        from cotensor_ui.web.report import report  # most commands draw no page

        return report(self.desk, campaign)

    def dossier(self, design: str) -> Dossier:
        return self.desk.dossier(design)

    def deployments(
        self, design: str | None = None, *, cursor: str | None = None, limit: int = 50
    ) -> Page[DeploymentSummary]:
        found = self._deployments
        return page_of(found.posts() if design is None else found.involving(design), cursor, limit, found.summary)

    def events(self, campaign: str | None = None, *, cursor: str | None = None, limit: int = 50) -> Page[Event]:
        after = position(cursor, limit) or 0
        rows = self._reader.page(None if campaign is None else self._reader.resolve(campaign), after, limit + 1)
        following = str(rows[limit - 1].sequence) if len(rows) > limit else None
        return Page(items=tuple(map(decode, rows[:limit])), next=following)

    def workers(self, *, cursor: str | None = None, limit: int = 50) -> Page[WorkerSummary]:
        return page_of(self._campaigns.site.workers(), cursor, limit, lambda summary: summary)
