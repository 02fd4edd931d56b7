"""What a slot does with a job. Both kinds call what the embedded site calls."""

from contextlib import closing
from functools import lru_cache
from typing import Protocol

from cotensor.execution.station import Station
from cotensor.execution.verifier_process import VerifierProcess, release
from cotensor.fleet.needs import Job, Pack, Verify
from cotensor_store.database import Database
from cotensor_store.reader import Reader
from cotensor_store.trust import own_key
from cotensor_store.writer import Writer
from cotensor_tools.targets import TOOLCHAINS, turn_on
from cotensor_tools.worker import Bench, GiveUp
from cotensor_world.device import Technology
from cotensor_world.errors import CotensorError, UnavailableError
from cotensor_world.records import Failed, Observation, Role, Status


class Duty(Protocol):
    def key(self) -> str | None:
        """The one that it would sign with now."""

    def do(self, job: Job, give_up: GiveUp) -> None: ...

    def abandon(self, job: Job, reason: str) -> None:
        """It records the failure, or raises `UnavailableError` if it cannot."""

    def close(self) -> None:
        """Frees what it keeps between jobs. It can be used again."""


class Working:
    def __init__(self, database: Database) -> None:
        self._database, self._reader = database, Reader(database)
        self._benches: dict[tuple[str, Technology | None], Bench] = {}
        self._opening = lru_cache(maxsize=64)(self._reader.opening)

    def key(self) -> None:
        return None

    def do(self, job: Job, give_up: GiveUp) -> None:
        assert not isinstance(job.order, Verify | Pack)
        contract, cache = self._opening(job.campaign).contract, self._database.home.builds
        if contract.technology:  # a recheck may have exchanged its library
            contract = contract.model_copy(update={"technology": job.order.about[1].device})
        self._reader.stage(contract, cache)
        if (kind := (contract.target, contract.technology)) not in self._benches:
            turn = turn_on(contract.target, self._database.locks.hold)
            self._benches[kind] = TOOLCHAINS[contract.target].bench(contract, turn, cache)
        Station(self._database, self._benches[kind]).perform(job.campaign, [job.order], give_up, lambda _: True)

    def abandon(self, job: Job, reason: str) -> None:
        order = job.order
        assert not isinstance(order, Verify | Pack)
        subject, context = order.about
        outcome = Failed(reason=reason, transient=True)
        seen = Observation(tool=order.tool, subject=subject, context=context, outcome=outcome, seconds=0)
        Writer(self._database, Role.WORKER).append(job.campaign, [seen], key=order.key)

    def close(self) -> None:
        while self._benches:
            self._benches.popitem()[1].close()


class Verifying:
    """The key is loaded only by the child that it starts for each job."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def key(self) -> str | None:
        return own_key(self._database.home)

    def do(self, job: Job, give_up: GiveUp) -> None:
        if isinstance(job.order, Pack):
            self._pack(job.campaign, job.order, give_up)
            return
        assert isinstance(job.order, Verify)
        history = Reader(self._database).history(job.campaign)
        judged = {j.candidate: j.status for j in history.fresh_judgements(job.need.versions)}
        statuses = {name: judged.get(name, Status.INCONCLUSIVE) for name in job.order.candidates}
        # An earlier try may have done some of it.
        left = [name for name, status in statuses.items() if status is Status.INCONCLUSIVE]
        if left and (Status.ADMITTED not in statuses.values() or len(history.contract.objectives) > 1):
            with closing(VerifierProcess(self._database, job.campaign)) as verifier:
                verifier.judge(left, give_up)

    def _pack(self, campaign: str, order: Pack, give_up: GiveUp) -> None:
        try:
            release(self._database, campaign, order.design, give_up)
        except UnavailableError:
            raise
        except CotensorError as refusal:  # another try would meet it again
            raise UnavailableError(refusal.cause, refusal.remedy) from None

    def abandon(self, job: Job, reason: str) -> None:
        raise UnavailableError(f"verification was given up: {reason}", "See the verifier's log")

    def close(self) -> None:
        """It keeps nothing."""
