"""A design space in which every legal point has already been evaluated, by a campaign or by another tool."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cotensor_world.analysis import structure
from cotensor_world.contract import Contract, Objective, Task
from cotensor_world.device import Device
from cotensor_world.region import Op
from cotensor_world.space import DesignSpace, Point
from cotensor_world.values import Value, digest

TASK_PARAMETER = "task"
"""What tells the tasks of a campaign's T4 file apart."""


class Provenance(Value):
    """What some results are of, and where they were observed."""

    contract: Contract
    device: Device
    versions: dict[str, str]

    def workload(self, tasks: Sequence[int]) -> str:
        """Equal for the same work on such a device, whatever its names, constants, other shapes and tools.

        What is held out of an experiment is a workload, so that a copy in other words cannot give its answers away.
        """

        def work(task: Task) -> tuple[str, list[tuple[str, tuple[int, ...]]]]:
            inputs = (node for node in task.region.nodes if node.op is Op.INPUT)
            return structure(task.region), [(str(node.dtype), tuple(node.extents(task.shape))) for node in inputs]

        return digest(f"{self._capabilities} {[work(self.contract.tasks[task]) for task in tasks]}")[:32]

    @property
    def _capabilities(self) -> str:
        return self.device.model_dump_json(exclude={"name"})


@dataclass(frozen=True)
class Recording:
    key: str
    """What its source calls this configuration."""
    seconds: float | None
    """None if it failed."""
    built: bool = True
    tool_seconds: float = 0.0
    """That the tools took over it, as far as its source says."""
    others: tuple[tuple[Objective, float], ...] = ()
    """Its metrics besides the latency."""

    @property
    def metrics(self) -> dict[Objective, float] | None:
        return {Objective.LATENCY: self.seconds, **dict(self.others)} if self.seconds else None


@dataclass(frozen=True)
class RecordedSpace:
    name: str
    """That of its source."""
    kernel: str
    device: str
    """Both are empty where the source does not say."""
    space: DesignSpace
    """It holds no time. Its `listing` is the recorded configurations, and a constraint refuses all others."""
    recordings: Mapping[Point, Recording]
    """In the order of the listing."""
    provenance: Provenance | None = None
    """Present if a campaign measured it."""

    @property
    def workload(self) -> str | None:
        return self.provenance.workload(self.space.tasks) if self.provenance else None
