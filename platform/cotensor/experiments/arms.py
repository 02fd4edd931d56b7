"""An arm is written as a searcher's name, then options after colons: `agents:adapted:cold`."""

from collections.abc import Sequence
from dataclasses import replace

from cotensor_agents.llm.endpoint import Endpoint
from cotensor_agents.methods import proposers
from cotensor_world.comparisons import Arm, Recall
from cotensor_world.errors import InputError, UnavailableError, excerpt, suggest
from cotensor_world.network import printable
from cotensor_world.policies import Lineage

MAX_ARMS = 16
_ADAPTED, _POLICY = "adapted", "policy="
_RECALLS = (Recall.COLD, Recall.UNFILTERED)
_USUAL = ("guided", "tpe", "evolution", "random")
_FOUR = ("agents", "agents:cold", "agents:adapted", "agents:adapted:cold")


def _configured(name: str) -> Endpoint:
    """A search that no model took part in must not stand for one."""
    if (endpoint := Endpoint.from_environment()) is None:
        raise UnavailableError(f"the arm {excerpt(name)} needs a language model", "Set COTENSOR_LLM_MODEL")
    return endpoint


def endpoint_of(arm: Arm) -> Endpoint | None:
    if arm.model is None:
        return None
    base = replace(_configured(arm.name), model=arm.model)
    endpoint = base.adapted() if arm.adapted else base
    if problem := endpoint.problem:
        cause, _, remedy = (problem if endpoint is base else problem.replace("OPENAI", "COTENSOR_ADAPTED")).partition(
            ". "
        )
        raise UnavailableError(cause, remedy)
    return endpoint


def read_arm(text: str, lineage: Lineage, adapted: str | None = None) -> Arm:
    (search, *options), policy = text.split(":"), lineage.serving
    if search not in proposers():
        raise InputError(f"unknown search {excerpt(search)}", suggest(search, proposers()))
    by_option = {f"{_POLICY}{version}": found for version, found in lineage.policies.items()}
    for option in options:
        if option not in (known := [*_RECALLS, _ADAPTED, *by_option]):
            raise InputError(f"the arm {excerpt(text)} has no option {excerpt(option)}", suggest(option, known))
        policy = by_option.get(option, policy)
    recalls, has_roles = [recall for recall in _RECALLS if recall in options], bool(proposers()[search].roles)
    if len(recalls) > 1 or len(by_option.keys() & options) > 1:
        raise InputError(f"the options of the arm {excerpt(text)} contradict each other", "Give each an arm of its own")
    if _ADAPTED in options and not (has_roles and adapted):
        cause = f"the arm {excerpt(text)} " + ("names no adapted model" if has_roles else "asks no model")
        raise InputError(cause, "Give --adapted MODEL, and the option to agents or single-agent")
    return Arm(
        name=printable(text),
        search=search,
        recall=next(iter(recalls), Recall.APPLICABLE),
        policy=policy.version,
        model=adapted if _ADAPTED in options else policy.model or _configured(text).model if has_roles else None,
        adapted=_ADAPTED in options,
    )


def read_arms(texts: Sequence[str], lineage: Lineage, adapted: str | None) -> tuple[Arm, ...]:
    usual = _FOUR if adapted else ("agents",) * bool(Endpoint.from_environment()) + _USUAL
    if len(texts := list(dict.fromkeys(texts or usual))) > MAX_ARMS:
        raise InputError(f"there are {len(texts)} arms, and the limit is {MAX_ARMS}", "Make several comparisons")
    arms = tuple(read_arm(text, lineage, adapted) for text in texts)
    if adapted and not any(arm.adapted for arm in arms):
        raise InputError("no arm uses the model of --adapted", "Add one, such as --search agents:adapted")
    return arms
