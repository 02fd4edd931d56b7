"""How near the results come to what the device can do at all."""

from collections.abc import Sequence
from dataclasses import dataclass

from cotensor_ui.findings.view import View
from cotensor_world.analysis import compulsory_bytes, useful_operations
from cotensor_world.contract import Objective
from cotensor_world.peaks import Peak, Peaks
from cotensor_world.quantities import Evidence, Quantity, total
from cotensor_world.records import Profiled
from cotensor_world.targets import TARGETS

_OTHERS = 60


@dataclass(frozen=True)
class Placed:
    """One task."""

    label: str
    operations: int
    bytes: int
    best: float
    baseline: float | None
    others: list[float]
    """All are seconds. These are spread evenly over the ranks of the other variants on the same hardware."""


@dataclass(frozen=True)
class Roofline:
    peaks: Peaks
    tasks: list[Placed]
    best: str
    """What the best times are."""
    evidence: Evidence


def _measured_memory(view: View) -> Peak | None:
    judged = (j.tasks[0].bandwidth for j in view.designs + view.history.fresh_judgements(view.versions) if j.tasks)
    if rate := next(judged, None):
        return Peak("Memory", rate, "the verifier's copy and read of cold memory")
    for key in [key for key in view.history.sightings if key.startswith("profile:")][::-1]:
        outcome = view.history.observations[key].outcome
        if isinstance(outcome, Profiled) and (rate := outcome.counters.get("peak_bandwidth")):
            return Peak("Memory", rate, "a worker's copy and read of cold memory")
    return None


def peaks(view: View) -> Peaks | None:
    """Where candidates differ in hardware, the foremost's."""
    if not (view.foremost and view.history.started):
        return None
    regions = (source.region for source in view.contract.sources.values())
    found = TARGETS[view.contract.target].peaks(view.history.started.device, view.foremost.row.entry.config, regions)
    return Peaks(found.memory or _measured_memory(view), found.arithmetic)


def limit(view: View, tasks: Sequence[int]) -> Quantity | None:
    """The least latency: the verifier's floor, or until there is one the same worked out from the peaks."""
    counted = [view.contract.tasks[task] for task in tasks]
    if view.designs:
        return total(view.designs[0].tasks[n].floor.times(task.count) for n, task in zip(tasks, counted, strict=True))
    if not (known := peaks(view)) or not known.memory:
        return None
    least_time = TARGETS[view.contract.target].least_time
    return total(least_time(task, known.memory.rate, known).times(task.count) for task in counted)


def roofline(view: View) -> Roofline | None:
    if not (known := peaks(view)) or not view.foremost:
        return None
    hardware, placed = view.foremost.row.entry.hardware, []
    verified = [task.measured.metrics["latency"] for task in view.designs[0].tasks] if view.designs else []
    for number, task in enumerate(view.contract.tasks):
        own = view.foremost.row.settled[number]
        settled = [row.settled[number] for row in view.rows if row.entry.hardware == hardware]
        times = sorted({seen.objectives["latency"] for seen in settled if seen and seen.objectives and seen is not own})
        if verified:
            best = verified[number].value
        else:
            assert own
            best = own.objectives["latency"]
        baseline = view.baseline(Objective.LATENCY, [number])
        if operations := useful_operations(task.region, task.shape):
            moved, others = compulsory_bytes(task.region, task.shape), times[:: len(times) // _OTHERS + 1]
            placed.append(
                Placed(task.label, operations, moved, best, baseline.value / task.count if baseline else None, others)
            )
    name = "verified" if verified else "best so far" if view.leader else "fastest, but not eligible"
    return Roofline(known, placed, name, (verified[0] if verified else view.kinds[Objective.LATENCY]).evidence)
