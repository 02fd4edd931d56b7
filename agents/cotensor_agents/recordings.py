"""Makes recorded spaces of what a campaign has measured, with its own variables and cost model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cotensor_agents.retrieval import Source
from cotensor_agents.trials import Trial, trials
from cotensor_world.contract import Objective
from cotensor_world.history import History
from cotensor_world.recorded import TASK_PARAMETER, Provenance, RecordedSpace, Recording
from cotensor_world.records import Tool
from cotensor_world.space import Config, Constraint, DesignSpace, Point
from cotensor_world.targets import generated_space


def as_trial(config: Config, recording: Recording, advisers: tuple[str, ...] = ()) -> Trial:
    return Trial(config, recording.key, recording.metrics, evidence=(recording.key,), advisers=advisers)


def recording_of(history: History, trial: Trial, tasks: Sequence[int]) -> Recording:
    """With all the time that its tools took, though another campaign may have spent it."""
    candidate = history.proposals[trial.candidate].candidate
    builds = [history.seen(Tool.COMPILE, task, candidate.variants[task]) for task in tasks]
    builds += [history.synthesis(candidate.hardware)] if candidate.hardware else []
    timings = [history.seen(Tool.MEASURE, task, candidate.variants[task]) for task in tasks]
    others = dict(trial.metrics or {})
    return Recording(
        trial.candidate[:12],
        others.pop(Objective.LATENCY, None),
        built=all(seen and seen.outcome.kind != "failed" for seen in builds),
        tool_seconds=sum(seen.seconds for seen in (*builds, *timings) if seen),
        others=tuple(others.items()),
    )


def _frozen(
    name: str, where: Provenance, group: DesignSpace, found: Mapping[Point, Recording]
) -> Iterator[RecordedSpace]:
    """What today's compiler would refuse is left out. Nothing, if no result is left."""
    kept = {point: recording for point, recording in found.items() if not group.violation(dict(point))}
    if not any(recording.seconds for recording in kept.values()):
        return

    def unrecorded(config: Config) -> str | None:
        return None if tuple(config.items()) in kept else "it has not been measured"

    names = tuple(variable.name for variable in group.variables)
    recorded = Constraint("recorded", names, unrecorded, "it is among those that were measured")
    space = replace(group, constraints=(*group.constraints, recorded), listing=tuple(map(dict, kept)))
    yield RecordedSpace(name, where.contract.name, where.device.name, space, kept, where)


def _groups(where: Provenance) -> Sequence[DesignSpace]:
    return generated_space(where.contract, where.device)[1].groups()


def of_campaign(history: History) -> Iterator[RecordedSpace]:
    """One for each group. What a verifier found wrong counts as failed."""
    for group in _groups(history.provenance) if history.started else ():
        tried = (trial for trial in trials(history, group, history.faulty) if trial.evidence)
        found = {trial.point: recording_of(history, trial, group.tasks) for trial in tried}
        yield from _frozen(f"campaign {history.campaign}", history.provenance, group, found)


def of_file(recorded: RecordedSpace) -> Iterator[RecordedSpace]:
    """One for each task, if a kernel campaign wrote it. Any other file is one space, with no cost model."""
    where = recorded.provenance
    if where is None or where.contract.technology or where.contract.kernels:
        yield replace(recorded, provenance=None)
        return
    rows = [({name: str(value) for name, value in point}, found) for point, found in recorded.recordings.items()]
    for group in _groups(where):
        label, found = where.contract.tasks[group.tasks[0]].label, dict[Point, Recording]()
        values = {(v.local_name, str(value)): (v.name, value) for v in group.variables for value in v.domain}
        for row, recording in rows:
            config = dict(values[pair] for pair in row.items() if pair in values)
            if row.get(TASK_PARAMETER, label) == label and (whole := group.resolve(config)).keys() <= config.keys():
                found[tuple(whole.items())] = recording
        yield from _frozen(recorded.name, where, group, found)


def as_source(recorded: RecordedSpace) -> Source:
    assert recorded.provenance
    tried = [as_trial(dict(point), recording) for point, recording in recorded.recordings.items()]
    return Source(recorded.provenance, lambda part: (recorded.name, tried * (part.tasks == recorded.space.tasks)))
