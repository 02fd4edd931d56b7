"""The boundary of an agent's authority."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from cotensor_world.foreign import Foreign
from cotensor_world.history import History, Precedent
from cotensor_world.policies import ProposalPolicy
from cotensor_world.reasoning import Answer, Minutes, Reasoning
from cotensor_world.records import Proposal, Variant, Widening


class Desk(Protocol):
    """Where agents write down their reasoning. A search of a recorded space needs no more than this."""

    def minutes(self) -> Minutes: ...

    def note(self, records: Sequence[Reasoning]) -> None: ...

    def cancelled(self) -> bool: ...


class Workshop(Desk, Protocol):
    @property
    def versions(self) -> Mapping[str, str]:
        """Of the tools and the verifier, now."""

    def history(self) -> History:
        """The campaign, brought up to date from the ledger."""

    def policy(self) -> ProposalPolicy:
        """The one that served when the campaign was opened."""

    def precedents(self, until: int | None) -> Sequence[Precedent]:
        """Other campaigns that may be related and had started by that event, the newest first."""

    def propose(self, proposals: Sequence[Proposal], answer: Callable[[list[str]], Answer] | None = None) -> None:
        """Only those that are new, and that the budget still covers, are recorded; `answer` gets their ids."""

    def template(self, task: int, variant: Variant) -> Foreign:
        """A generated variant's source, as a foreign kernel to start from."""

    def widen(self, widening: Widening) -> None: ...

    def wait(self) -> bool:
        """For an outsider's next move. False once the campaign has been idle for too long."""

    def compile(self) -> None:
        """Has the next batch of proposed variants compiled."""

    def measure(self) -> None:
        """Has every compiled variant measured that is not yet. It stops early if cancelled, or out of time."""

    def profile(self, task: int, candidate: str) -> None:
        """Has one variant profiled that has been measured."""

    def verify(self, candidates: Sequence[str]) -> None:
        """Asks a verifier to judge these."""
