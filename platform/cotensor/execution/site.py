"""Where the tools and the verifier run."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from cotensor.execution.orders import Order
from cotensor.execution.run import Run
from cotensor_ui.summary import WorkerSummary
from cotensor_world.contract import Contract
from cotensor_world.device import Device
from cotensor_world.records import Judgement, Role, Started


class Crew(Protocol):
    """Works for one campaign."""

    def device(self) -> Device | None:
        """The one that it would start on now."""

    def start(self, run: Run) -> Started | None:
        """Waits for a device. None if the campaign is cancelled first."""

    def prepare(self, run: Run) -> None:
        """Called once the start is recorded. It raises `UnavailableError` for a tool that will never come."""

    def baseline_due(self) -> bool:
        """Whether to measure the baseline now, before any variant."""

    def perform(self, run: Run, orders: Sequence[Order]) -> None:
        """Returns when each has been observed, or is no longer wanted."""

    def judge(self, run: Run, candidates: Sequence[str]) -> None: ...

    def rest(self) -> None:
        """Frees what can be started again."""

    def close(self) -> None: ...


class Site(Protocol):
    @property
    def places(self) -> int:
        """How many campaigns a server starts before others end, or come to wait."""

    @property
    def roles(self) -> Collection[Role]:
        """Whose records a process that runs a campaign here must be able to write."""

    def default_target(self) -> str: ...

    def device(self, contract: Contract) -> Device | None:
        """The one that a new campaign would get, if that is known without starting anything."""

    def versions(self, target: str, then: Mapping[str, str]) -> dict[str, str]:
        """Of the tools and the verifier, now. Where there is a choice, those that agree with `then`."""

    def crew(self, contract: Contract) -> Crew: ...

    def workers(self) -> list[WorkerSummary]: ...

    def problem(self) -> str | None:
        """Why no work can be handed out."""

    def signers(self) -> Collection[str]:
        """The keys that a verifier would sign with now."""

    def release(self, target: str, judgement: Judgement) -> None:
        """Returns when a verifier has recorded the bundle of that approved design."""

    def sealing(self) -> AbstractContextManager[object]:
        """A verifier signs the ledger's head while this lasts, and as it ends."""

    def seal(self) -> None:
        with self.sealing():
            pass
