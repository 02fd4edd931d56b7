"""A campaign's improvements as examples for fine-tuning: what a role would have been shown, and the move that won."""

import json
from collections.abc import Iterator, Sequence

from cotensor_agents.llm.briefing import Briefing
from cotensor_agents.llm.replies import read
from cotensor_agents.llm.roles import GENERALIST, SPECIALISTS
from cotensor_agents.ranking import ranked
from cotensor_agents.searchers import Problem, Progress
from cotensor_agents.subject import subject
from cotensor_agents.trials import Trial, trials
from cotensor_world.history import History, dominates, within
from cotensor_world.reasoning import Message
from cotensor_world.targets import generated_space

_GAIN = 0.99
"""A result must be this share of the best before it, in some objective, or noise would be taught."""


def _improves(problem: Problem, earlier: Sequence[Trial], trial: Trial) -> bool:
    def point(some: Trial, share: float) -> list[float] | None:
        if not (some.metrics and within(some.metrics, problem.limits)):
            return None
        return [some.metrics[name] * share for name in problem.objectives]

    others = (found for some in earlier if (found := point(some, _GAIN)))
    return (own := point(trial, 1)) is not None and not any(dominates(other, own) for other in others)


def _reply(briefing: Briefing, trial: Trial, reasons: dict[str, str]) -> str | None:
    """The move from the nearest candidate shown. None if this role cannot get there in one."""
    wanted, replies = briefing.short(trial.config), []
    for parent, (config, _) in briefing.parents.items():
        changed = [
            name for name in briefing.variables if wanted.get(name) not in (None, briefing.short(config).get(name))
        ]
        changes = {name: wanted[name] if name in changed else None for name in briefing.variables}
        reason = reasons.get(briefing.role.name) or f"change {', '.join(changed)}"
        move = {"reason": reason, "parent": parent, "changes": changes}
        text = json.dumps({"moves": [move], "profile": None, "missing_variable": None}, ensure_ascii=False)
        if any(offer.config == trial.config for offer in read(briefing, "", text).offers):
            replies.append((len(changed), text))
    return min(replies, key=lambda pair: pair[0])[1] if replies else None


def trajectories(history: History, tasks: tuple[int, ...], prompt: str) -> Iterator[list[Message]]:
    """Of one group, whoever made the move. A briefing is made again from the results before it, and no priors."""
    contract, device = history.contract, history.provenance.device
    group = next(some for some in generated_space(contract, device)[1].groups() if some.tasks == tasks)
    problem = Problem(group, contract.objectives, contract.bounds)
    about = subject(contract.name, [contract.tasks[task] for task in group.tasks], device)
    tried = [trial for trial in trials(history, group, history.faulty) if trial.evidence]
    for at, trial in enumerate(tried):
        if not (_improves(problem, tried[:at], trial) and ranked(tried[:at], problem)):
            continue
        moves = history.proposals[trial.candidate].moves
        reasons = {move.author: move.reason for move in moves if move.tasks == group.tasks}
        for role in (role for role in (*SPECIALISTS, GENERALIST) if role.variables(group)):
            briefing = Briefing(role, about, problem, Progress(tried[:at]), (), (), (), False, prompt)
            if reply := _reply(briefing, trial, reasons):
                yield [*briefing.messages, Message(role="assistant", content=reply)]
