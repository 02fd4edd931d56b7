"""When the kernel role gets to rewrite the best design, and what it is told of its last attempt."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cotensor_agents import spending
from cotensor_agents.llm.endpoint import Endpoint
from cotensor_agents.subject import subject
from cotensor_agents.workshop import Workshop
from cotensor_world.campaign_file.kernel import require_foreign
from cotensor_world.contract import Objective
from cotensor_world.errors import InputError
from cotensor_world.history import History
from cotensor_world.quantities import format_amount
from cotensor_world.records import Candidate, Failed, Status

if TYPE_CHECKING:
    from cotensor_agents.llm.rewriting import Rewriter

ATTEMPTS, _PARTS = 3, 10
"""Each attempt may have a tenth of the evaluations."""


def _fastest(history: History, task: int, kernel: str | None) -> tuple[float, Candidate] | None:
    candidates = (proposal.candidate for proposal in history.proposals.values())
    timed = (
        (metrics[Objective.LATENCY], candidate)
        for candidate in candidates
        if ((variant := candidate.variants[task]).foreign and variant.foreign.name) == kernel
        and (metrics := history.metrics(task, variant))
    )
    return min(timed, key=lambda pair: pair[0], default=None)


class Rewrites:
    def __init__(self, workshop: Workshop, endpoint: Endpoint | None) -> None:
        history = workshop.history()
        self._workshop = workshop
        self._rewriter: Rewriter | None = None
        self._last: tuple[int, str] | None = None
        self._before = sum(e.record.kind == "widening" and e.record.author == "kernel" for e in history.journal)
        self.share = max(history.contract.budget.evaluations // _PARTS, 1)
        try:
            require_foreign(history.contract)
        except InputError:
            return
        if endpoint:
            from cotensor_agents.llm.rewriting import Rewriter  # the client takes over half a second to import

            self._rewriter = Rewriter(endpoint, workshop)

    @property
    def _left(self) -> int:
        return max(ATTEMPTS - self._before - self._rewriter.attempts, 0) if self._rewriter else 0

    def room_before(self, batch: int) -> int:
        """How much of a batch the search may have, so that evaluations are left for the attempts to come."""
        if not self._left:
            return batch
        history = self._workshop.history()
        budget, spent = history.contract.budget.evaluations, history.most_spent
        return min(batch, max(max(budget - self._left * self.share, budget // 2, 1) - spent, 0))

    def due(self) -> bool:
        history = self._workshop.history()
        spent = history.most_spent >= history.contract.budget.evaluations
        over = history.out_of_time or history.cancel_requested or spent
        return self._left > 0 and not over and bool(_fastest(history, 0, None))

    def _report(self, rewriter: Rewriter, task: int, kernel: str) -> None:
        """A wrong kernel is often the fastest, so the verifier is asked before the role is told anything."""
        history = self._workshop.history()
        if not (best := _fastest(history, task, kernel)):
            variants = (proposal.candidate.variants[task] for proposal in history.proposals.values())
            seen = (history.evaluation(task, v) for v in variants if v.foreign and v.foreign.name == kernel)
            reasons = (found.outcome.reason for found in seen if found and isinstance(found.outcome, Failed))
            rewriter.tell(f"It failed: {next(reasons, 'no values of its parameters could be launched')}")
            return
        self._workshop.verify([best[1].id])
        for judgement in self._workshop.history().fresh_judgements(self._workshop.versions):
            if judgement.candidate == best[1].id:
                right = f"It is right, and takes {format_amount(best[0], 's')}."
                rewriter.tell(
                    right if judgement.status is Status.ADMITTED else f"It was refused: {judgement.shortfall}"
                )

    def attempt(self) -> str | None:
        """On the task that takes longest. It gives the name of the new kernel, if there is one."""
        assert self._rewriter
        if self._last:
            self._report(self._rewriter, *self._last)
        history, self._last = self._workshop.history(), None
        contract, allowance = history.contract, spending.allowance(history)
        bests = {task: found for task in range(len(contract.tasks)) if (found := _fastest(history, task, None))}
        seconds, best = bests[task := max(bests, key=lambda task: bests[task][0])]
        about = subject(contract.name, [contract.tasks[task]], history.contexts[task].device)
        template, time = self._workshop.template(task, best.variants[task]), format_amount(seconds, "s")
        widening = self._rewriter.rewrite(contract, task, about, template, time, allowance.seconds, allowance.tokens)
        if widening is None or widening.kernel in contract.kernels:
            return None
        self._workshop.widen(widening)
        self._last = task, widening.kernel.name
        return widening.kernel.name
