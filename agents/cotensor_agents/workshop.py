"""The boundary of an agent's authority."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from cotensor_world.history import History
from cotensor_world.records import Proposal


class Workshop(Protocol):
    @property
    def versions(self) -> Mapping[str, str]:
        """Of the tools and the verifier, now."""

    def history(self) -> History:
        """The campaign, brought up to date from the ledger."""

    def propose(self, proposals: Sequence[Proposal]) -> None: ...

    def compile(self) -> None:
        """Has every proposed variant compiled that is not yet."""

    def measure(self) -> None:
        """Has every compiled variant measured that is not yet. It stops early if cancelled, or out of time."""

    def verify(self, candidates: Sequence[str]) -> None:
        """Asks a verifier to judge these."""
