"""What can be done to campaigns. The command line, the Python API and the server all come through here."""

import getpass
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, partial
from types import TracebackType
from typing import Protocol, Self

from cotensor.execution.driver import Outsider, drive, stop
from cotensor.execution.embedded import Embedded
from cotensor.execution.ending import CANCELLED
from cotensor.execution.run import Reins, Report, Run, turn
from cotensor.execution.site import Site
from cotensor.rechecking import recheck_order
from cotensor.service.kernels import EVERY_LANGUAGE, SHARED_LANGUAGES, require_welcome
from cotensor_agents.llm.endpoint import Endpoint
from cotensor_agents.methods import method
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.locks import Hold, TakenError
from cotensor_store.reader import Reader
from cotensor_store.tables import CampaignRow
from cotensor_store.trust import trusted
from cotensor_store.writer import Writer
from cotensor_ui.summary import STALE, CampaignListing, CampaignSummary, summarise
from cotensor_world.contract import Contract
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.history import History, changes
from cotensor_world.imports import ImportCheck
from cotensor_world.reasoning import OUTSIDER
from cotensor_world.records import Basis, CancelRequested, Judgement, Opened, Resumed, Role, Status, Widening
from cotensor_world.targets import TARGETS, generated_space, require_runnable

BROKER_VARIABLE = "COTENSOR_BROKER_URL"
_CANCEL_SECONDS = 10


class Draft(Protocol):
    """A contract as its author wrote it."""

    @property
    def contract(self) -> Contract: ...

    @property
    def attachments(self) -> Sequence[bytes]: ...

    @property
    def checks(self) -> Sequence[ImportCheck]:
        """What its author has found of it, if it was made from code."""

    def blamed(self) -> AbstractContextManager[None]:
        """Puts the author's line on errors that are found once the device is known."""


@dataclass
class BareDraft:
    """One that no file holds, so an error has no line."""

    contract: Contract
    attachments: Sequence[bytes] = ()
    checks: Sequence[ImportCheck] = ()

    def blamed(self) -> AbstractContextManager[None]:
        return nullcontext()


def already_running(campaign: str) -> CotensorError:
    return CotensorError(f"campaign {campaign} is already running", "Wait for it, or cancel it", code="running")


def _site(database: Database) -> Site:
    if broker := os.environ.get(BROKER_VARIABLE):
        from cotensor.fleet.dispatch import Fleet

        return Fleet(database, broker)
    return Embedded(database)


def _user() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"uid{os.getuid()}"


class Campaigns:
    def __init__(self, home: Home | None = None, report: Report = lambda _: None) -> None:
        self.database, self.user, self._report = Database.default(home), _user(), report
        self.home, self.site = self.database.home, _site(self.database)
        self.reader, self._owner = Reader(self.database), Writer(self.database, Role.OWNER)
        self.languages = EVERY_LANGUAGE if isinstance(self.site, Embedded) else SHARED_LANGUAGES
        """Those whose foreign kernels may run here. A server takes fewer."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.database.close()

    def turn(self, campaign: str) -> AbstractContextManager[Hold]:
        return turn(self.database, campaign)

    @contextmanager
    def lease(self, campaign: str) -> Iterator[Hold]:
        """The right to run a campaign."""
        self.database.require(self.site.roles)
        with ExitStack() as stack:
            try:
                hold = stack.enter_context(self.database.locks.hold(campaign, wait=False))
            except TakenError:
                raise already_running(campaign) from None
            yield hold

    def run(self, draft: Draft, outsider: Outsider | None = None) -> str:
        """Runs a new campaign to its end in this process, and returns its id."""
        campaign, contract = secrets.token_hex(6), draft.contract
        with draft.blamed():
            require_runnable(contract)
            require_welcome(contract, self.languages)
            endpoint, spaces = _endpoint(contract), cache(partial(generated_space, contract))
            with self.lease(campaign) as lease, closing(self.site.crew(contract)) as crew:
                spaces(crew.device() or TARGETS[contract.target].assumed_device)  # bad pins leave no campaign
                opening: list[Opened | ImportCheck] = [Opened(contract=contract, owner=self.user), *draft.checks]
                self._owner.append(campaign, opening, blobs=draft.attachments)
                widenings = [Widening(kernel=kernel, author=OUTSIDER + self.user) for kernel in contract.kernels]
                Writer(self.database, Role.AGENT).append(campaign, widenings)
                drive(Run(self.database, campaign, lease, Reins(), self._report), crew, spaces, endpoint, outsider)
        return campaign

    def resume(self, campaign: str) -> None:
        """In this process."""
        if not self.finished(history := self._skim(campaign)):
            require_welcome(history.contract, self.languages)
            with self.lease(campaign) as lease:
                self._owner.append(campaign, [Resumed()])
                self.carry_on(Run(self.database, campaign, lease, Reins(), self._report))

    def recheck(self, identifier: str, draft: Draft | None = None) -> str:
        """In this process. It returns the campaign's id."""
        with self.lease(campaign := self.reader.resolve(identifier)) as lease:
            require_welcome((history := self._skim(campaign)).contract, self.languages)
            if order := self.recheck_order(history, identifier, draft):
                self._owner.append(campaign, [order], blobs=draft.attachments if draft else ())
                self.carry_on(Run(self.database, campaign, lease, Reins(), self._report))
            else:
                self._report(f"nothing is stale in {identifier}")
        return campaign

    def rebuild(self, judgement: Judgement) -> None:
        """Has the verifier build a design again although no tool's version has changed, and check whatever differs."""
        with self.lease(judgement.campaign) as lease:
            self._owner.append(judgement.campaign, [Resumed(recheck=(judgement.candidate,), rebuild=True)])
            self.carry_on(Run(self.database, judgement.campaign, lease, Reins(), self._report))

    def recheck_order(self, history: History, identifier: str, draft: Draft | None) -> Resumed | None:
        with draft.blamed() if draft else nullcontext():
            return recheck_order(history, self.versions(history), identifier, draft.contract if draft else None)

    def finished(self, history: History) -> bool:
        """It ran its course and has a design, so resuming would add nothing. One that was cut short has a reason."""
        stopped = history.stopped
        whole = stopped is not None and stopped.status is Status.ADMITTED and not stopped.reason
        return whole and bool(history.designs(self.versions(history)))

    def carry_on(self, run: Run) -> None:
        contract = run.history.contract
        with closing(self.site.crew(contract)) as crew:
            drive(run, crew, partial(generated_space, contract), _endpoint(contract))

    def cancel(self, campaign: str, key: str | None = None) -> None:
        """Asks a running campaign to stop, and waits a little for it. One that no process runs is closed at once."""
        if (status := self.summary(campaign).status) not in (Status.RUNNING, Status.INTERRUPTED, Status.CANCELLED):
            cause = f"campaign {campaign} has already ended, as {status}"
            raise CotensorError(cause, f"See cotensor show {campaign}", code="ended")
        if status == Status.CANCELLED:
            return
        self._owner.append(campaign, [CancelRequested()], key=key)
        deadline = time.monotonic() + _CANCEL_SECONDS
        while self.running(campaign) and time.monotonic() < deadline:
            time.sleep(0.05)
        with suppress(TakenError), self.database.locks.hold(campaign, wait=False):
            history = self._skim(campaign)
            if history.cancel_requested and (not history.stopped or history.stopped.status is Status.INTERRUPTED):
                stop(self.database, campaign, CANCELLED)
                self.site.seal()

    def _skim(self, campaign: str) -> History:
        return self.reader.skim(self.reader.opening(campaign))

    def versions(self, history: History) -> dict[str, str]:
        return self.site.versions(history.contract.target, history.started.versions if history.started else {})

    def summary(self, campaign: str) -> CampaignSummary:
        running = self.running(campaign)
        history = self._skim(campaign)
        return summarise(history, self.versions(history), running=running)

    def running(self, campaign: str) -> bool:
        """Ask before reading its events, or one that ends in between would seem to have died."""
        return bool(self.database.locks.held([campaign]))

    def listing(self, rows: Iterable[CampaignRow]) -> list[CampaignListing]:
        """With the status that `summary` would give, but without reading their events."""
        rows, keys = list(rows), trusted(self.home)
        leased = self.database.locks.held(row.id for row in rows if row.status == Status.RUNNING)

        @cache
        def standing(target: str, text: str) -> str:
            if (basis := Basis.model_validate_json(text)).key not in keys:
                return Status.INCONCLUSIVE.value
            stale = changes(basis.versions, self.site.versions(target, basis.versions))
            return STALE if stale else Status.ADMITTED.value

        def status(row: CampaignRow) -> str:
            if row.status == Status.RUNNING and not (row.served or row.id in leased):
                return Status.INTERRUPTED.value
            return standing(row.target, row.basis) if row.basis else row.status

        return [
            CampaignListing(
                campaign=row.id,
                name=row.name,
                owner=row.owner,
                target=row.target,
                opened=row.opened,
                status=status(row),
            )
            for row in rows
        ]


def _endpoint(contract: Contract) -> Endpoint | None:
    """Outsiders may ask for a role in any campaign, but bad settings stop only one that needs the model."""
    if method(contract.search).roles:
        return Endpoint.from_environment()
    with suppress(InputError):
        return Endpoint.from_environment()
    return None
