"""A campaign's kernels by who wrote them. Generated ones are searched in one space, and each foreign one in its own."""

from collections.abc import Collection, Sequence

from cotensor_agents.finalists import finalists
from cotensor_agents.trials import Trial, trials
from cotensor_world.contract import Choice
from cotensor_world.foreign import SOURCE
from cotensor_world.history import History
from cotensor_world.records import Candidate, Failed
from cotensor_world.space import Config, DesignSpace
from cotensor_world.targets import Designs
from cotensor_world.widening import Widened, own_spaces


class Sources:
    def __init__(self, history: History, designs: Designs, space: DesignSpace) -> None:
        """`designs` and `space` are the generated ones."""
        assert history.started
        contract, device = history.contract, history.started.device
        self.kernels = contract.kernels
        self._wide = Widened(contract, device, designs, space) if self.kernels else None
        self._designs = self._wide or designs
        self.groups: dict[str | None, Sequence[DesignSpace]] = {None: space.groups()}
        """By the name of a foreign kernel."""
        self.groups |= {kernel.name: [*own_spaces(contract, device, kernel)] for kernel in self.kernels}
        self.main = next((name for name in self.groups if name in contract.space.get(SOURCE, ())), None)
        """The one that the campaign's own searcher is for."""

    def completed(self, config: Config) -> tuple[dict[str, Choice], Candidate]:
        """A foreign kernel may leave some tasks to a generated one."""
        foreign = self._wide and any(name.rpartition("/")[2] == SOURCE for name in config)
        config = self._wide.space.resolve(config) if self._wide and foreign else dict(config)
        return config, self._designs.candidate(config)

    def _tried(self, history: History, tasks: tuple[int, ...], faulty: Collection[str | None]) -> list[Trial]:
        groups = (group for groups in self.groups.values() for group in groups if group.tasks == tasks)
        return [trial for group in groups for trial in trials(history, group, faulty)]

    def finalists(self, history: History, faulty: Collection[str | None]) -> list[Config]:
        """The fastest foreign kernels may all be wrong, so the best generated one goes too."""
        ours = self.groups[None]
        found: list[Config] = [*finalists(history.contract, [self._tried(history, g.tasks, faulty) for g in ours])]
        if not self.kernels:
            return found
        found += finalists(history.contract, [trials(history, group, faulty) for group in ours])[:1]
        return found or _broken(history)[:1]


def _broken(history: History) -> list[Config]:
    """Foreign candidates that failed by their own fault. Whoever wrote one is owed a verdict on it."""

    def at_fault(candidate: Candidate) -> bool:
        seen = (history.evaluation(task, variant) for task, variant in enumerate(candidate.variants) if variant.foreign)
        return any(found and isinstance(found.outcome, Failed) and not found.outcome.transient for found in seen)

    return [proposal.config for proposal in history.proposals.values() if at_fault(proposal.candidate)]
