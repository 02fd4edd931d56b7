"""Decides what to evaluate next in each group: the searcher's picks, and the best of the roles' moves."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cotensor_agents.inquiry import Inquiry
from cotensor_agents.llm.briefing import Briefing
from cotensor_agents.llm.endpoint import Endpoint
from cotensor_agents.llm.merging import Offer, merged
from cotensor_agents.methods import Method
from cotensor_agents.ranking import ranked
from cotensor_agents.searchers import Guide, Problem, Progress, Suggestion
from cotensor_agents.subject import Subject
from cotensor_agents.trials import Trial
from cotensor_agents.workshop import Desk
from cotensor_world.reasoning import Move, Remark
from cotensor_world.space import Point

if TYPE_CHECKING:
    from cotensor_agents.llm.council import Council

AUTHOR = "coordinator"
_MOST_SHARE, _FRUITLESS_ROUNDS = 0.5, 3
_TOKENS_A_ROLE, _LEAST_SECONDS = 4000, 0.2


@dataclass(frozen=True)
class Advice(Suggestion):
    """A suggestion that a language model had a part in."""

    moves: tuple[Move, ...] = ()


@dataclass(frozen=True)
class Allowance:
    """What is left of the budget for the roles."""

    seconds: float
    tokens: int
    profiles: int


def _owed(problem: Problem, tried: Sequence[Trial], count: int) -> int:
    """How many of the next evaluations are the roles'. Their share is how often they have reached the better half."""
    if not tried and count < problem.evaluations:  # they have nothing to reason from yet
        return math.ceil(count * _MOST_SHARE / 2)
    advised = sum(bool(trial.advisers) for trial in tried)
    wins = sum(bool(trial.advisers) for trial in ranked(tried, problem)[: len(tried) // 2])
    share = min((wins + 1) / (advised + 2), _MOST_SHARE)
    return min(math.ceil(share * (len(tried) + count)) - advised, math.ceil(count * _MOST_SHARE))


class Coordinator:
    def __init__(
        self, method: Method, groups: Sequence[tuple[Problem, Subject]], desk: Desk, endpoint: Endpoint | None
    ) -> None:
        self.inquiries = [Inquiry(method, *group) for group in groups]
        self._roles, self._desk, self._fruitless, self._rounds = method.roles, desk, 0, 0
        self._roles_only, self._prompt = method.roles_only, method.prompt
        self.moves, self.waited = 0, 0.0
        """How many legal moves the roles have made, and the seconds that they took."""
        self._council: Council | None = None
        if self._roles and endpoint and not endpoint.problem:
            from cotensor_agents.llm.council import Council  # the client takes over half a second to import

            self._council = Council(endpoint, desk)
        elif self._roles:
            self._dismiss(endpoint.problem if endpoint and endpoint.problem else "COTENSOR_LLM_MODEL is not set")

    @property
    def advised(self) -> bool:
        """Whether a model may still be asked."""
        return self._council is not None

    def _dismiss(self, reason: str) -> None:
        self._council = None
        self._desk.note([Remark(author=AUTHOR, text=f"the search goes on without a model: {reason}")])

    def learn(self, tried: Sequence[Sequence[Trial]]) -> None:
        minutes = self._desk.minutes()
        self._desk.note(
            [found for i, known in zip(self.inquiries, tried, strict=True) for found in i.learn(known, minutes)]
        )

    def suggest(
        self, tried: Sequence[Sequence[Trial]], counts: Sequence[int], allowance: Allowance
    ) -> list[list[Suggestion]]:
        """Up to its count for each group."""
        minutes = self._desk.minutes()
        progress = [inquiry.progress(known, minutes) for inquiry, known in zip(self.inquiries, tried, strict=True)]
        planned = []
        for inquiry, known, count in zip(self.inquiries, progress, counts, strict=True):
            suggestions, refusals = inquiry.suggest(known, count) if count > 0 else ([], [])
            self._desk.note(refusals)
            planned.append(suggestions)
        if self._roles_only:
            planned = [[] for _ in planned]
        if not self._council:
            return planned
        # A searcher that finds nothing more ends the search, whatever the roles might still think of.
        places = [
            count * bool(known.tried) if self._roles_only else _owed(inquiry.problem, known.tried, count) * bool(own)
            for inquiry, known, count, own in zip(self.inquiries, progress, counts, planned, strict=True)
        ]
        briefings = [
            (group, briefing)
            for group, inquiry in enumerate(self.inquiries)
            if places[group] > 0
            for briefing in self._briefings(inquiry, progress[group], planned[group], allowance)
        ]
        offers = self._consult(briefings, allowance) if briefings else []
        for group, inquiry in enumerate(self.inquiries):
            advice = _best(inquiry, progress[group], [some for g, some in offers if g == group], places[group])
            own = [idea for idea in planned[group] if all(idea.config != other.config for other in advice)]
            planned[group] = [*own[: counts[group] - len(advice)], *advice]
        return planned

    def _briefings(
        self, inquiry: Inquiry, progress: Progress, planned: Sequence[Suggestion], allowance: Allowance
    ) -> list[Briefing]:
        problem, refusals = inquiry.problem, self._desk.minutes().refusals
        weights = inquiry.weights(progress)
        return [
            Briefing(
                role,
                inquiry.subject,
                problem,
                progress,
                planned,
                weights,
                [r for r in refusals if (r.author, r.tasks) == (role.name, problem.space.tasks)],
                may_profile=allowance.profiles > 0,
                prompt=self._prompt,
            )
            for role in self._roles
            if role.variables(problem.space)
        ]

    def _consult(
        self, briefings: Sequence[tuple[int, Briefing]], allowance: Allowance
    ) -> list[tuple[int, list[Offer]]]:
        assert self._council
        if allowance.seconds < _LEAST_SECONDS:
            remark = Remark(author=AUTHOR, text="budget.time left none for the model in some rounds. Raise it")
            self._desk.note([remark] * (remark not in self._desk.minutes().remarks))
            return []
        # When tokens run short, the roles take turns.
        first, self._rounds = self._rounds % len(briefings), self._rounds + 1
        asked = [*briefings[first:], *briefings[:first]][: max(allowance.tokens // _TOKENS_A_ROLE, 1)]
        before, began = len(self._desk.minutes().exchanges), time.perf_counter()
        offers = self._council.consult([briefing for _, briefing in asked], allowance.seconds, allowance.tokens)
        self.moves, self.waited = self.moves + sum(map(len, offers)), self.waited + time.perf_counter() - began
        self._fruitless = 0 if any(offers) else self._fruitless + 1
        if self._desk.cancelled():
            return []
        if len(self._desk.minutes().exchanges) == before:
            self._dismiss("too few tokens are left for a request. To give it more, raise budget.tokens")
        elif self._fruitless >= _FRUITLESS_ROUNDS:
            self._dismiss(f"it gave no legal move in {_FRUITLESS_ROUNDS} rounds")
        return [(group, some) for (group, _), some in zip(asked, offers, strict=True)]


def _best(inquiry: Inquiry, progress: Progress, by_role: Sequence[Sequence[Offer]], count: int) -> list[Advice]:
    """The searcher's model picks among the merged moves."""
    fresh: dict[Point, Offer] = {}
    known = {trial.point for trial in progress.tried}
    for offer in merged(inquiry.problem.space, by_role):
        if (point := tuple(offer.config.items())) not in known:
            fresh.setdefault(point, offer)
    if not (offers := list(fresh.values())):
        return []
    assert isinstance(inquiry.searcher, Guide)
    merits = inquiry.searcher.appraise(progress, [offer.config for offer in offers])
    chosen = [offers[at] for at in sorted(range(len(offers)), key=lambda at: -merits[at])[:count]]
    return [
        Advice(
            offer.config, "; ".join(f"{move.author}: {move.reason}" for move in offer.moves), offer.parent, offer.moves
        )
        for offer in chosen
    ]
