"""The server's side: it posts a campaign's jobs, rings for them until each is done, and says what it is waiting for."""

import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from cotensor.execution.orders import Order
from cotensor.execution.run import Run
from cotensor.execution.site import Crew, Site
from cotensor.fleet.broker import Broker
from cotensor.fleet.needs import Job, Need, Pack, Verify, Work
from cotensor.fleet.roster import Roster
from cotensor_store.database import Database
from cotensor_store.jobs import Board, JobState
from cotensor_store.trust import trusted
from cotensor_tools.targets import TOOLCHAINS
from cotensor_ui.summary import WorkerSummary
from cotensor_verifiers import verifier_versions
from cotensor_world.contract import Contract
from cotensor_world.device import Device
from cotensor_world.errors import CotensorError, UnavailableError
from cotensor_world.history import changes
from cotensor_world.records import Judgement, Role, Started, Tool

_QUICKEST_POLL, _SLOWEST_POLL = 0.02, 0.25
_GRACE_SECONDS = 3.0
"""A slot that lost its lock as the database restarted has it again by then."""
_REPEAT_SECONDS, _INSIST_SECONDS = 2.0, 20.0
"""An untaken job's message is repeated after the first if its queue is empty, and after the second in any case."""
_PACKING_SECONDS = 45.0
"""A client waits longer than this for an answer."""


@dataclass
class _Posted:
    job: Job
    tries: int = 0
    """As of the last message."""
    sent: float | None = None
    attended: float = 0.0
    """When it was last seen with a living slot."""


class FleetCrew:
    def __init__(self, contract: Contract, board: Board, roster: Roster, broker: Broker) -> None:
        self._contract, self._board, self._roster, self._broker = contract, board, roster, broker
        self._target, self._toolchain = contract.target, TOOLCHAINS[contract.target]

    def _choose(self, earlier: Started | None) -> Started | None:
        """Where it ran before; else where all of its work can be done, by the most slots."""
        options = [
            Started(device=device, versions=need.versions)
            for need in self._roster.usable(self._target, Work.of(Tool.MEASURE, self._target))
            if (device := need.device or self._contract.technology)
        ]

        def merit(option: Started) -> tuple[bool, int, int]:
            same = earlier is not None and (earlier.device, earlier.versions) == (option.device, option.versions)
            others = (self._need(option, work) for work in (Work.COMPILE, Work.VERIFY))
            return (
                same,
                sum(any(o.meets(n) for o in self._roster.offers().values()) for n in others),
                options.count(option),
            )

        return max(options, key=merit, default=None)

    def _need(self, started: Started, work: Work) -> Need:
        versions = started.versions | (verifier_versions(self._target) if work is Work.VERIFY else {})
        return Need.on(started.device, work, self._target, versions)

    def device(self) -> Device | None:
        return chosen.device if (chosen := self._choose(None)) else self._contract.technology

    def start(self, run: Run) -> Started | None:
        earlier, ours = run.history.started, self._toolchain.code_versions()
        if kept := run.history.commitment(ours):
            return kept
        while not run.cancelled():
            if chosen := self._choose(earlier):
                return chosen
            work = Work.of(Tool.MEASURE, self._target)
            run.waiting(self._roster.lack(Need(work=work, target=self._target, device=None, versions=ours)))
            run.pause()
        return None

    def prepare(self, run: Run) -> None:
        """The tools are the workers' concern."""

    def baseline_due(self) -> bool:
        return True

    def _job(self, run: Run, work: Work, order: Order | Verify) -> Job:
        assert run.history.started
        return Job(campaign=run.campaign, need=self._need(run.history.started, work), order=order)

    def perform(self, run: Run, orders: Sequence[Order]) -> None:
        self.see_through(run, [self._job(run, Work.of(order.tool, self._target), order) for order in orders])

    def judge(self, run: Run, candidates: Sequence[str]) -> None:
        after, outdated = run.history.verdicts, True
        while outdated and not run.cancelled():
            order = Verify(candidates=tuple(candidates), after=after, keys=_keys(run))
            outdated = not self.see_through(run, [self._job(run, Work.VERIFY, order)])

    def see_through(self, run: Run, jobs: Sequence[Job]) -> bool:
        """False if a verification was dropped, because the trusted keys have changed while it waited."""
        began = time.monotonic()
        pending = {job.id: _Posted(job, attended=began) for job in jobs}
        self._board.post(run.campaign, {job.id: job.model_dump_json().encode() for job in jobs})
        moving, current = began, True
        while pending and not run.cancelled():
            states, obstacles = {state.id: state for state in self._board.states(run.campaign)}, []
            for name, posted in list(pending.items()):
                if (state := states.get(name)) is None or state.done:
                    if state and state.error:
                        raise UnavailableError(state.error, "Then resume the campaign")
                    del pending[name]
                elif self._attended(posted, state):
                    moving = time.monotonic()
                elif not _wanted(run, posted.job):
                    self._board.withdraw([name])
                    current = False
                    del pending[name]
                else:
                    obstacles.append(self._ring(posted, state))
            now = time.monotonic()
            moving = moving if obstacles and all(obstacles) else now
            run.waiting(obstacles[0] if now - moving >= _REPEAT_SECONDS else "")
            if run.history.waiting:
                run.pause()
            elif pending:
                time.sleep(min(max((now - began) / 30, _QUICKEST_POLL), _SLOWEST_POLL))
        self._board.post(run.campaign, {})
        return current

    def _attended(self, posted: _Posted, state: JobState) -> bool:
        if state.holder in self._roster.offers():
            posted.attended = time.monotonic()
        return bool(state.holder) and time.monotonic() - posted.attended < _GRACE_SECONDS

    def _ring(self, posted: _Posted, state: JobState) -> str:
        """Sends a message, if one is due. It returns what stands in the way."""
        job, now = posted.job, time.monotonic()
        if not any(offer.takes(job) for offer in self._roster.offers().values()):
            return self._roster.lack(job.need, job.order.keys if isinstance(job.order, Verify) else ())
        try:
            since = _INSIST_SECONDS if posted.sent is None or state.tries != posted.tries else now - posted.sent
            if since >= _INSIST_SECONDS or (since >= _REPEAT_SECONDS and not self._broker.backlog(job.need.queue)):
                self._broker.send(job.need.queue, job.id, urgent=state.tries > 0)
                posted.sent, posted.tries = now, state.tries
        except UnavailableError:
            return "waiting for the broker, which cannot be reached"
        return ""

    def rest(self) -> None:
        """It holds nothing."""

    def close(self) -> None:
        """Its jobs stay on the board, for whoever takes the campaign up."""


def _keys(run: Run) -> tuple[str, ...]:
    return tuple(sorted(trusted(run.database.home)))


def _wanted(run: Run, job: Job) -> bool:
    return job.order.keys == _keys(run) if isinstance(job.order, Verify | Pack) else run.wanted(job.order)


class Fleet(Site):
    places, roles = 32, (Role.OWNER, Role.AGENT)

    def __init__(self, database: Database, broker: str) -> None:
        self._board, self._broker = Board(database), Broker(broker)
        self._roster, self._home = Roster(self._board), database.home

    def default_target(self) -> str:
        return next((target for target in TOOLCHAINS if self._roster.usable(target, Work.MEASURE)), "cpu")

    def device(self, contract: Contract) -> Device | None:
        return self.crew(contract).device()

    def versions(self, target: str, then: Mapping[str, str]) -> dict[str, str]:
        """With no worker to ask, only a change in our own code is known."""
        offered = [need.versions for need in self._roster.usable(target, Work.COMPILE)]
        tools = min(offered, key=lambda versions: len(changes(then, versions)), default={})
        return tools | TOOLCHAINS[target].code_versions() | verifier_versions(target)

    def crew(self, contract: Contract) -> Crew:
        return FleetCrew(contract, self._board, self._roster, self._broker)

    def workers(self) -> list[WorkerSummary]:
        busy = {state.holder for state in self._board.states() if not state.done}
        found = (
            WorkerSummary(
                name=offer.name,
                does=tuple(map(str, offer.needs)),
                device=next((need.device.name for need in offer.needs if need.device), None),
                busy=slot in busy,
            )
            for slot, offer in self._roster.offers().items()
        )
        return sorted(found, key=lambda worker: worker.name)

    def problem(self) -> str | None:
        try:
            self._broker.check()
        except UnavailableError as error:
            return error.cause
        return None

    def signers(self) -> set[str]:
        return {offer.key for offer in self._roster.offers().values() if offer.key} & trusted(self._home).keys()

    def _packing(self, target: str, judgement: Judgement) -> Job:
        """For any trusted verifier whose tools leave the verdict current, whatever its device."""
        order = Pack(design=judgement.design, keys=tuple(sorted(trusted(self._home))))
        for need in self._roster.needs(target, Work.VERIFY):
            job = Job(campaign=judgement.campaign, need=need, order=order)
            if not changes(judgement.versions, need.versions) and any(
                o.takes(job) for o in self._roster.offers().values()
            ):
                return job
        nearest = next(iter(self._roster.needs(target, Work.VERIFY)), None)
        versions = (nearest.versions if nearest else {}) | judgement.versions
        wanted = Need(work=Work.VERIFY, target=target, device=nearest.device if nearest else None, versions=versions)
        raise UnavailableError(f"the bundle is {self._roster.lack(wanted, order.keys)}", "Then export it again")

    def release(self, target: str, judgement: Judgement) -> None:
        """The job is filed under the design, apart from the campaign's own. It outlasts a request that gives up."""
        job, began, sent = self._packing(target, judgement), time.monotonic(), -_REPEAT_SECONDS
        bodies, design = {job.id: job.model_dump_json().encode()}, judgement.design
        self._board.withdraw([state.id for state in self._board.states(design) if state.done])
        self._board.post(design, bodies)
        while (states := self._board.states(design)) and not states[0].done:
            if (waited := time.monotonic() - began) > _PACKING_SECONDS:
                cause = f"no verifier has finished the bundle of design {design} yet, but its job stands"
                raise CotensorError(cause, "Export it again in a minute", code="not_ready")
            if waited - sent >= _REPEAT_SECONDS and states[0].holder not in self._roster.offers():
                self._broker.send(job.need.queue, job.id, urgent=True)
                sent = waited
            time.sleep(_SLOWEST_POLL)
        self._board.post(design, {})
        if states and states[0].error:
            raise UnavailableError(states[0].error, "Then export it again")

    def sealing(self) -> AbstractContextManager[object]:
        """The verifiers do that, on their own machines."""
        return nullcontext()
