"""What a searcher is, and the ones there are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol

from cotensor_agents.trials import Trial
from cotensor_world.contract import Objective
from cotensor_world.space import Config, DesignSpace


@dataclass(frozen=True)
class Suggestion:
    config: Config
    rationale: str
    parent: str | None = None


class Searcher(Protocol):
    """Searches one independent group of a design space."""

    def suggest(self, tried: Sequence[Trial], count: int) -> list[Suggestion]:
        """Up to `count` legal configurations that are not in `tried`; none once it can find no more."""


SEARCHERS = {"guided": "cotensor_agents.guided:Guided"}
"""The first is the default. Each is imported when it is used."""


def searcher(name: str) -> Callable[[DesignSpace, Sequence[Objective], int], Searcher]:
    """What makes the named searcher from a space, the metrics to minimise and a seed."""
    module, _, attribute = SEARCHERS[name].partition(":")
    return getattr(import_module(module), attribute)  # type: ignore[no-any-return]
