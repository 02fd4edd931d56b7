"""What a searcher is, and the ones there are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol

from cotensor_agents.trials import Trial
from cotensor_world.contract import Contract, Objective
from cotensor_world.space import Config, DesignSpace


@dataclass(frozen=True)
class Suggestion:
    config: Config
    rationale: str
    parent: str | None = None


@dataclass(frozen=True)
class Aim:
    objectives: tuple[Objective, ...]
    limits: Mapping[Objective, float]

    @staticmethod
    def of(contract: Contract) -> "Aim":
        limited = (name for name in contract.measured if name in contract.limits)
        return Aim(contract.objectives, {name: contract.limits[name].value for name in limited})

    @property
    def wanted(self) -> tuple[Objective, ...]:
        """The metrics that search should bring down: the objectives, then those that only have a limit."""
        return tuple(dict.fromkeys([*self.objectives, *self.limits]))


class Searcher(Protocol):
    """Searches one independent group of a design space."""

    def suggest(self, tried: Sequence[Trial], count: int) -> list[Suggestion]:
        """Up to `count` legal configurations that are not in `tried`; none once it can find no more."""


SEARCHERS = {"guided": "cotensor_agents.guided:guided"}
"""The first is the default. Each is imported when it is used."""


def searcher(name: str) -> Callable[[DesignSpace, Aim, int], Searcher]:
    """What makes the named searcher from a space, an aim and a seed."""
    module, _, attribute = SEARCHERS[name].partition(":")
    return getattr(import_module(module), attribute)  # type: ignore[no-any-return]
