"""What a searcher is given, and what it returns. Plug-ins are written against these types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, runtime_checkable

from cotensor_agents.trials import Trial, fastest
from cotensor_world.contract import Objective
from cotensor_world.reasoning import Hypothesis
from cotensor_world.space import Config, DesignSpace


@dataclass(frozen=True)
class Prior:
    """Results from a related problem. They say where to look, and are never results of this one."""

    source: str
    closeness: float
    """From 0 to 1, by provenance."""
    trials: Sequence[Trial]
    """In this problem's variables. At least one did not fail."""
    predicted: Sequence[float] = ()
    """The latency that its own cost model gave each trial, if it had one."""
    applies: bool = True
    """Only an experiment retrieves one that does not."""

    @cached_property
    def best(self) -> Trial:
        return fastest(self.trials)


@dataclass(frozen=True)
class Problem:
    """One independent group of a design space, and what is wanted of it."""

    space: DesignSpace
    objectives: tuple[Objective, ...] = (Objective.LATENCY,)
    """Each is to be brought down."""
    limits: Mapping[Objective, float] = field(default_factory=dict)
    """Upper bounds."""
    seed: int = 0
    evaluations: int = 40
    """The budget."""
    priors: tuple[Prior, ...] = ()

    @property
    def wanted(self) -> tuple[Objective, ...]:
        """The objectives, then the metrics that only have a limit."""
        return tuple(dict.fromkeys([*self.objectives, *self.limits]))


@dataclass(frozen=True)
class Progress:
    """All that is known so far. After a resume, a new searcher gets the earlier one's trials."""

    tried: Sequence[Trial]
    """In the order proposed."""
    hypotheses: Sequence[Hypothesis] = ()


@dataclass(frozen=True)
class Suggestion:
    config: Config
    rationale: str = ""
    parent: str | None = None
    """The `candidate` of the trial that it was derived from."""


class Searcher(Protocol):
    """Made by calling its class, or a function, with a `Problem`."""

    def suggest(self, progress: Progress, count: int) -> Sequence[Suggestion]:
        """Up to `count` legal configurations that have not been tried; none once it can find no more."""


@runtime_checkable
class Guide(Searcher, Protocol):
    """A searcher with a model of the results, which it can apply to the ideas of others."""

    def appraise(self, progress: Progress, configs: Sequence[Config]) -> Sequence[float]:
        """How much each of these legal configurations deserves an evaluation. More is better."""

    def weights(self, progress: Progress) -> Sequence[float]:
        """How much each of the problem's priors counts by now. Empty if it uses none."""


@dataclass(frozen=True)
class Nobody:
    """Leaves the proposals to outsiders."""

    problem: Problem

    def suggest(self, progress: Progress, count: int) -> Sequence[Suggestion]:
        return ()
