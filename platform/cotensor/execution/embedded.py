"""The embedded site: the worker is this process, with candidate code and the verifier each in a child."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from functools import cached_property

from cotensor.execution.orders import Baseline, Order
from cotensor.execution.run import HaltedError, Run
from cotensor.execution.site import Crew, Site
from cotensor.execution.station import Station
from cotensor.execution.verifier_process import VerifierProcess, release
from cotensor_store.database import Database
from cotensor_store.trust import own_key
from cotensor_tools.targets import TOOLCHAINS, local_target, turn_on
from cotensor_ui.summary import WorkerSummary
from cotensor_verifiers import verifier_versions
from cotensor_world.contract import Contract
from cotensor_world.device import Device
from cotensor_world.errors import UnavailableError
from cotensor_world.history import changes
from cotensor_world.records import Judgement, Role, Started
from cotensor_world.targets import TARGETS


def local_versions(target: str) -> dict[str, str]:
    return TOOLCHAINS[target].versions() | verifier_versions(target)


class LocalCrew:
    def __init__(self, database: Database, contract: Contract) -> None:
        self._database, self._target, self._toolchain = database, contract.target, TOOLCHAINS[contract.target]
        self._bench = self._toolchain.bench(contract, turn_on(self._target, database.locks.hold), database.home.builds)
        self._station = Station(database, self._bench)
        self._verifier: VerifierProcess | None = None

    @cached_property
    def _started(self) -> Started:
        try:
            self._toolchain.require_hardware()
            self._bench.start()
            import cotensor_agents.loop  # noqa: F401  # a second's work, done while the runner starts

            return Started(device=self._bench.describe(), versions=self._toolchain.versions())
        except UnavailableError as error:
            return Started(
                device=TARGETS[self._target].assumed_device,
                versions=self._toolchain.versions(),
                unavailable=f"{error.cause}. {error.remedy}",
            )

    def device(self) -> Device:
        return self._started.device

    def start(self, run: Run) -> Started:
        kept, here = run.history.commitment(self._toolchain.code_versions()), self._started
        if kept and (kept.device, kept.versions) != (here.device, here.versions):
            differences = changes(kept.versions, here.versions) or [f"this one has {here.device.name}"]
            run.waiting(
                f"waiting for a server with the very device ({kept.device.name}) and tools that it began on, but "
                f"{differences[0]}; to start afresh here, cancel and resume it"
            )
            raise HaltedError
        return self._started

    def prepare(self, run: Run) -> None:
        self._verifier = VerifierProcess(self._database, run.campaign)
        self._toolchain.require_tools()
        run.reader.stage(run.history.contract, self._database.home.builds)
        if self._bench.baseline and run.history.missing_baselines():
            self._bench.baseline.prepare()

    def baseline_due(self) -> bool:
        return bool(self._bench.baseline and self._bench.baseline.due())

    def perform(self, run: Run, orders: Sequence[Order]) -> None:
        self._station.perform(run.campaign, orders, run.cancelled, run.wanted)
        if self._bench.baseline and isinstance(orders[0], Baseline):
            self._bench.baseline.close()

    def judge(self, run: Run, candidates: Sequence[str]) -> None:
        self._bench.rest()
        self._verifier = self._verifier or VerifierProcess(self._database, run.campaign)
        self._verifier.judge(candidates, give_up=run.cancelled)

    def rest(self) -> None:
        self._bench.rest()
        if self._bench.baseline:
            self._bench.baseline.close()
        if verifier := self._verifier:
            self._verifier = None
            verifier.close()

    def close(self) -> None:
        self._bench.close()
        self.rest()


class Embedded(Site):
    places, roles = 8, tuple(Role)

    def __init__(self, database: Database) -> None:
        self._database = database

    def default_target(self) -> str:
        return local_target()

    def device(self, contract: Contract) -> Device | None:
        return contract.technology or TOOLCHAINS[contract.target].device_at_a_glance()

    def versions(self, target: str, then: Mapping[str, str]) -> dict[str, str]:
        return local_versions(target)

    def crew(self, contract: Contract) -> Crew:
        return LocalCrew(self._database, contract)

    def workers(self) -> list[WorkerSummary]:
        return []

    def problem(self) -> None:
        return None

    def signers(self) -> list[str]:
        return [key] if (key := own_key(self._database.home)) else []

    def release(self, target: str, judgement: Judgement) -> None:
        release(self._database, judgement.campaign, judgement.design, give_up=bool)

    def sealing(self) -> AbstractContextManager[object]:
        return closing(VerifierProcess(self._database))
