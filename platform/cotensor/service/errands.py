"""Checks what an outsider asks of the loop."""

from collections.abc import Mapping

from cotensor.service import limits
from cotensor.service.messages import NewAgentRun, NewVerdictRequest
from cotensor.service.proposals import require_budget, require_open
from cotensor_agents.llm.endpoint import Endpoint
from cotensor_agents.methods import agents
from cotensor_ui.candidates import find_proposal, summarise_candidate
from cotensor_ui.rows import Stage
from cotensor_world.errors import CotensorError, InputError, excerpt, suggest
from cotensor_world.foreign import Foreign
from cotensor_world.history import History
from cotensor_world.reasoning import AgentRequest, VerdictRequest
from cotensor_world.space import DesignSpace

_MOST_TUNED = 32


def _require_room(history: History) -> None:
    require_open(history)
    if len(history.open_errands()) >= limits.OPEN_ERRANDS:
        raise InputError(f"{limits.OPEN_ERRANDS} errands are already waiting", "Wait for those", code="limit")


def agent_request(space: DesignSpace, run: NewAgentRun, author: str, history: History) -> AgentRequest:
    if (agent := agents().get(run.agent)) is None:
        raise InputError(f"there is no agent {excerpt(run.agent)}", suggest(run.agent, agents()), key=("agent",))
    if agent.roles and not any(role.variables(space) for role in agent.roles):
        remedy = "Ask for a role whose layer has a variable in the space"
        raise InputError(f"this space leaves {run.agent} nothing to change", remedy, key=("agent",))
    if agent.roles and not Endpoint.from_environment():
        remedy = "Ask for a searcher such as guided, or start the server with COTENSOR_LLM_MODEL"
        raise CotensorError(f"{run.agent} needs a language model, and this server has none", remedy, key=("agent",))
    if agent.roles_only and not history.proposals and not history.open_errands():
        raise CotensorError("a role changes candidates, and there is none yet", "Propose one, or run guided first")
    _require_room(history)
    require_budget(history)
    return AgentRequest(author=author, agent=run.agent, count=run.count)


def tuning_request(kernel: Foreign, author: str, history: History) -> AgentRequest:
    """For up to a quarter of the budget. The rest of its parameters' values can be proposed one by one."""
    _require_room(history)
    require_budget(history)
    count = min(max(history.contract.budget.evaluations // 4, 1), _MOST_TUNED)
    return AgentRequest(author=author, agent="guided", count=count, kernel=kernel.name)


def verdict_request(
    versions: Mapping[str, str], request: NewVerdictRequest, author: str, history: History
) -> VerdictRequest:
    _require_room(history)
    if request.candidate is None:
        if not history.proposals and not history.open_errands():
            raise CotensorError("nothing has been proposed", "Propose a candidate, or cancel the campaign")
        return VerdictRequest(author=author, candidate=None)
    proposal = find_proposal(history.proposals, request.candidate, ("candidate",))
    if (found := summarise_candidate(history, proposal, versions)).status is Stage.FAILED:
        raise CotensorError(
            f"candidate {found.id[:12]} failed: {found.failure}", "Ask about another", key=("candidate",)
        )
    return VerdictRequest(author=author, candidate=found.id)
