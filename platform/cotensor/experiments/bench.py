"""A campaign that measures and judges for all the arms of a comparison, so that one point has one result."""

from collections.abc import Callable, Sequence

from cotensor.campaigns import BareDraft, Campaigns
from cotensor.execution.workshop import LedgerWorkshop
from cotensor_agents.recordings import recording_of
from cotensor_agents.trials import trial_of
from cotensor_store.writer import Writer
from cotensor_world.campaign_file.campaign import MAX_EVALUATIONS
from cotensor_world.contract import EXTERNAL, Budget, Contract
from cotensor_world.errors import CotensorError, UnavailableError
from cotensor_world.history import History
from cotensor_world.reasoning import VerdictRequest
from cotensor_world.recorded import Recording
from cotensor_world.records import Proposal, Role, Status
from cotensor_world.space import Config, DesignSpace
from cotensor_world.targets import Designs

_BUDGET = Budget(evaluations=MAX_EVALUATIONS, seconds=365 * 86400, idle=1)
"""The arms have their own. Resumed by itself, a bench has nobody to wait for."""


class Bench:
    def __init__(self, workshop: LedgerWorkshop, designs: Designs, space: DesignSpace) -> None:
        self._workshop, self._designs, self.space = workshop, designs, space
        self.campaign, self.provenance = workshop.history().campaign, workshop.history().provenance

    def _history(self) -> History:
        if (history := self._workshop.history()).cancel_requested:
            raise CotensorError(f"campaign {self.campaign} was cancelled", "Give compare the comparison's id to go on")
        return history

    def evaluate(self, author: str, configs: Sequence[Config]) -> list[Recording]:
        proposals = [
            Proposal(config=dict(config), candidate=self._designs.candidate(config), author=author, rationale="")
            for config in configs
        ]
        self._workshop.propose(proposals)
        while any(self._history().pending()):
            self._workshop.compile()
            self._workshop.measure()
        history, tasks = self._history(), self.space.tasks
        return [recording_of(history, trial_of(history, p, p.config, tasks, ()), tasks) for p in proposals]

    def admits(self, config: Config) -> bool:
        candidate = self._designs.candidate(config).id

        def status() -> Status | None:
            judged = self._history().fresh_judgements(self._workshop.versions)
            return next((judgement.status for judgement in judged if judgement.candidate == candidate), None)

        if status() is None:
            self._workshop.verify([candidate])
        return status() is Status.ADMITTED


def on_bench(
    campaigns: Campaigns, contract: Contract, attachments: Sequence[bytes], use: Callable[[Bench], None]
) -> None:
    """It then ends as any campaign does, with the best of what was measured as its design."""
    finished = False

    def outsider(workshop: LedgerWorkshop, designs: Designs, space: DesignSpace) -> None:
        nonlocal finished
        if (started := workshop.history().started) and started.unavailable:
            cause, _, remedy = started.unavailable.rpartition(". ")
            raise UnavailableError(cause, remedy)
        use(bench := Bench(workshop, designs, space))
        Writer(campaigns.database, Role.AGENT).append(
            bench.campaign, [VerdictRequest(author="compare", candidate=None)]
        )
        finished = True

    draft = BareDraft(contract.model_copy(update={"search": EXTERNAL, "budget": _BUDGET}), attachments)
    summary = campaigns.summary(campaigns.run(draft, outsider))
    if not finished:
        error = UnavailableError if summary.unavailable else CotensorError
        raise error(f"nothing more can be measured: {summary.reason}", "Then give compare the comparison's id to go on")
