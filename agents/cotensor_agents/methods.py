"""The names that `--search` takes: ours, and those that other packages register."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from cotensor_agents.llm.endpoint import Endpoint
from cotensor_agents.llm.roles import GENERALIST, SPECIALISTS, AgentRole
from cotensor_world.contract import EXTERNAL
from cotensor_world.errors import UnavailableError
from cotensor_world.policies import FIRST_PROMPT

GROUP = "cotensor.searchers"


@dataclass(frozen=True)
class Method:
    searcher: EntryPoint
    """It is imported when it is used."""
    roles: tuple[AgentRole, ...] = ()
    """Of a language model, which advise the searcher."""
    plug_in: bool = False
    roles_only: bool = False
    """The searcher picks among their moves, and adds none of its own."""
    prompt: str = FIRST_PROMPT


def _ours(name: str, place: str) -> EntryPoint:
    return EntryPoint(name, f"cotensor_agents.{place}", GROUP)


_GUIDED = _ours("guided", "guided:guided")
_BASELINES = {
    "random": "chance:Chance",
    "tpe": "samplers:tpe",
    "nsga2": "samplers:nsga2",
    "evolution": "evolution:Evolution",
    "solver": "solver:Solver",
    "bandit": "bandit:Bandit",
}
_BUILT_IN = {
    "guided": Method(_GUIDED),
    "agents": Method(_GUIDED, SPECIALISTS),
    "single-agent": Method(_GUIDED, (GENERALIST,)),
    **{name: Method(_ours(name, f"baselines.{place}")) for name, place in _BASELINES.items()},
    EXTERNAL: Method(_ours(EXTERNAL, "searchers:Nobody")),
}


@cache
def methods() -> Mapping[str, Method]:
    """A plug-in cannot take the name of one of ours."""
    return _BUILT_IN | {e.name: Method(e, plug_in=True) for e in entry_points(group=GROUP) if e.name not in _BUILT_IN}


def proposers() -> Mapping[str, Method]:
    return {name: found for name, found in methods().items() if name != EXTERNAL}


def agents() -> Mapping[str, Method]:
    """What can be run on demand."""
    return {role.name: Method(_GUIDED, (role,), roles_only=True) for role in (*SPECIALISTS, GENERALIST)} | {
        **proposers()
    }


def default_search() -> str:
    return "agents" if Endpoint.from_environment() else "guided"


def method(name: str) -> Method:
    if name not in methods():
        raise UnavailableError(f"the searcher '{name}' is no longer installed", "Install the package that offers it")
    return methods()[name]
