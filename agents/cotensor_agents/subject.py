"""What is being designed, in few enough words for a prompt."""

from collections.abc import Sequence

from cotensor_world.analysis import compulsory_bytes, multiply_accumulates
from cotensor_world.contract import Task
from cotensor_world.device import Device
from cotensor_world.quantities import format_amount
from cotensor_world.values import Value

_REGIONS, _TENSORS, _COMPUTE = 3, 12, 1200


class RegionView(Value):
    compute: str
    tensors: tuple[str, ...]
    must_move: str
    multiply_accumulates: int = 0
    times: int = 1


class Subject(Value):
    name: str
    regions: tuple[RegionView, ...] = ()
    smaller_regions: int = 0
    """How many are left out."""
    device: dict[str, str]


def _region(task: Task) -> RegionView:
    signature = task.region.signature
    tensors = (signature.inputs + signature.outputs)[:_TENSORS]
    return RegionView(
        compute=task.source.compute.strip()[:_COMPUTE],
        tensors=tuple(f"{tensor.name}: {tensor.dtype}{list(tensor.extents(task.shape))}" for tensor in tensors),
        must_move=format_amount(compulsory_bytes(task.region, task.shape), "B"),
        multiply_accumulates=multiply_accumulates(task.region, task.shape),
        times=task.count,
    )


def subject(name: str, tasks: Sequence[Task], device: Device) -> Subject:
    """The device is given by its numbers."""
    heaviest = sorted(tasks, key=lambda task: -task.count * multiply_accumulates(task.region, task.shape))[:_REGIONS]
    numbers = {field: f"{value:.10g}" for field, value in device if isinstance(value, int | float)}
    return Subject(
        name=name,
        regions=tuple(map(_region, heaviest)),
        smaller_regions=len(tasks) - len(heaviest),
        device={"kind": device.kind, **numbers},
    )
