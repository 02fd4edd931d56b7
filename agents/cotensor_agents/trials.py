"""What has been tried in one independent group of a design space."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from cotensor_world.contract import Objective
from cotensor_world.foreign import SOURCE
from cotensor_world.history import History
from cotensor_world.records import Failed, Observation, Profiled, Proposal, Synthesised, Tool
from cotensor_world.space import Config, DesignSpace, Point


@dataclass(frozen=True)
class Trial:
    config: Config
    candidate: str
    """The first that had it."""
    metrics: Mapping[Objective, float] | None
    """Summed over the group's tasks, with those of its hardware. None if it failed or could not be run."""
    failure: str = ""
    evidence: tuple[str, ...] = ()
    """The keys of the observations that settled it."""
    profile: Observation | None = None
    """A successful one."""
    advisers: tuple[str, ...] = ()
    """The roles of a language model that had a part in it."""
    path_share: float | None = None
    """Its critical path over its clock's period, where a timer has looked. Above 1 it failed."""

    @property
    def point(self) -> Point:
        return tuple(self.config.items())


def fastest(tried: Iterable[Trial]) -> Trial:
    return min(tried, key=lambda trial: trial.metrics[Objective.LATENCY] if trial.metrics else math.inf)


def trials(history: History, group: DesignSpace, faulty: Collection[str | None] = ()) -> list[Trial]:
    """In the order proposed. A trial with one of the `faulty` variants counts as failed."""
    found: dict[Point, Trial] = {}
    source = next((variable.domain[0] for variable in group.variables if variable.local_name == SOURCE), None)
    for proposal in history.proposals.values():
        if history.contract.kernels and proposal.candidate.variants[group.tasks[0]].config.get(SOURCE) != source:
            continue
        config = {v.name: proposal.config[v.name] for v in group.variables if v.name in proposal.config}
        if (point := tuple(config.items())) not in found:
            found[point] = trial_of(history, proposal, config, group.tasks, faulty)
    return list(found.values())


def trial_of(
    history: History, proposal: Proposal, config: Config, tasks: tuple[int, ...], faulty: Collection[str | None]
) -> Trial:
    variants = [(task, proposal.candidate.variants[task]) for task in tasks]
    parts = [part for task, v in variants if v.id not in faulty and (part := history.metrics(task, v))]
    metrics = history.shared_metrics(proposal.candidate) if len(parts) == len(variants) else None
    if metrics is not None:
        metrics |= {name: sum(part[name] for part in parts) for name in parts[0]}
    settled = [seen for item in variants if (seen := history.evaluation(*item))]
    profiles = (history.seen(Tool.PROFILE, *item) for item in variants)
    gates = history.synthesis(proposal.candidate.hardware) if proposal.candidate.hardware else None
    timed = gates.outcome.metrics if gates and isinstance(gates.outcome, Synthesised) else {}
    return Trial(
        config,
        proposal.candidate.id,
        metrics,
        failure=next((seen.outcome.reason for seen in settled if isinstance(seen.outcome, Failed)), ""),
        evidence=tuple(seen.key for seen in settled),
        profile=next((seen for seen in profiles if seen and isinstance(seen.outcome, Profiled)), None),
        advisers=tuple(move.author for move in proposal.moves if move.tasks == tasks),
        path_share=timed["clock"].value / timed["fastest_clock"].value if "fastest_clock" in timed else None,
    )
