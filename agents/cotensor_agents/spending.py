"""Divides what is left of a campaign's budget among the classes of tools: timings, the model and the profiler."""

from collections.abc import Iterator

from cotensor_agents.coordinator import AUTHOR, Allowance
from cotensor_agents.hypotheses import leaders
from cotensor_agents.ranking import ranked
from cotensor_agents.searchers import Problem
from cotensor_agents.trials import trials
from cotensor_world.contract import Objective
from cotensor_world.history import History
from cotensor_world.reasoning import ProfileRequest
from cotensor_world.records import Tool
from cotensor_world.space import DesignSpace

_LEAST_SHARE, _BLIND_SHARE, _MOST_SHARE, _MARGIN = 0.2, 0.25, 0.5, 1.2
"""The second holds until the pace of evaluations is known."""


def evaluations(history: History, group: DesignSpace, batch: int = 1) -> int:
    """How many the group may have in the next batch."""
    assert history.started
    budget = history.contract.budget
    if history.started.unavailable:  # nothing will be learned: one batch shows that the region compiles
        return 0 if history.proposals else min(batch, budget.evaluations)
    if history.out_of_time:
        return 0
    return min(batch, budget.evaluations - max(map(history.spent, group.tasks)))


def allowance(history: History) -> Allowance:
    """The model may have up to half of the time, less what the remaining evaluations need at their pace so far."""
    budget, spent = history.contract.budget, history.most_spent
    share = _BLIND_SHARE
    if spent:
        needed = _MARGIN * (history.search_seconds - history.model_seconds) * budget.evaluations / spent
        share = min(max(1 - needed / budget.seconds, _LEAST_SHARE), _MOST_SHARE)
    contexts = {context.id for context in history.contexts}
    profiles = sum(seen.tool is Tool.PROFILE and seen.context.id in contexts for seen in history.observations.values())
    return Allowance(
        seconds=min(share * budget.seconds - history.model_seconds, budget.seconds - history.search_seconds),
        tokens=budget.tokens - history.minutes.tokens,
        profiles=budget.profiles - profiles,
    )


def own_request(history: History, problem: Problem) -> ProfileRequest | None:
    """For the leader, if none near it has a profile. Half of the budget is left for the roles to ask for."""
    made = sum(r.author == AUTHOR and r.candidate in history.proposals for r in history.minutes.profile_requests)
    if made >= history.contract.budget.profiles / 2 or evaluations(history, problem.space) <= 0:
        return None
    best = leaders(ranked(trials(history, problem.space), problem))
    if not best or any(trial.profile for trial in best):
        return None
    return ProfileRequest(author=AUTHOR, tasks=problem.space.tasks, candidate=best[0].candidate)


def granted_profiles(history: History) -> Iterator[tuple[int, str]]:
    """The task and the candidate of each open request. Of several tasks, the one that takes longest is profiled."""
    for request in history.minutes.profile_requests:
        if proposal := history.proposals.get(request.candidate):
            variants = proposal.candidate.variants
            times = {t: found[Objective.LATENCY] for t in request.tasks if (found := history.metrics(t, variants[t]))}
            if times and not any(history.seen(Tool.PROFILE, task, variants[task]) for task in times):
                yield max(times, key=times.__getitem__), request.candidate
