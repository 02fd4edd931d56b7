"""The targets, as the world model knows them. Tools and verifiers keep tables with the same keys."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Protocol

from cotensor_world.accelerator.recognition import refusal
from cotensor_world.accelerator.search_space import AcceleratorSpace
from cotensor_world.analysis import compulsory_bytes, multiply_accumulates
from cotensor_world.contract import Budget, Contract, Layer, Objective, Task
from cotensor_world.device import Cpu, Device, Gpu, Technology
from cotensor_world.errors import InputError
from cotensor_world.foreign import SOURCE
from cotensor_world.lowering.matrix.work import needed_macs
from cotensor_world.lowering.schedules import CPU, CUDA
from cotensor_world.lowering.search_space import KernelSpace
from cotensor_world.obligations import Obligation
from cotensor_world.obligations.hardware import accelerator_obligations
from cotensor_world.obligations.kernels import kernel_obligations
from cotensor_world.peaks import Peaks, accelerator_peaks, cpu_peaks, gpu_peaks
from cotensor_world.quantities import Evidence, Quantity
from cotensor_world.records import Candidate
from cotensor_world.region import Region
from cotensor_world.sizes import Shape
from cotensor_world.space import Config, DesignSpace
from cotensor_world.widening import Widened

_KERNEL_BUDGET = Budget(evaluations=40, seconds=120)


class Designs(Protocol):
    """The designs that one contract allows on one device."""

    @property
    def space(self) -> DesignSpace: ...

    def candidate(self, config: Config) -> Candidate: ...


class Demands(Protocol):
    def __call__(self, contract: Contract, foreign: bool = False) -> tuple[Obligation, ...]:
        """Of a candidate, which may have a foreign kernel."""


@dataclass(frozen=True)
class Target:
    objectives: tuple[Objective, ...]
    limits: tuple[str, ...]
    """The metrics that a campaign may bound."""
    designs: Callable[[Contract, Device], Designs]
    obligations: Demands
    assumed_device: Device
    """Stands in where there is no real one: for checking a file, and for compiling without running."""
    peaks: Callable[[Device, Config, Iterable[Region]], Peaks]
    needed_macs: Callable[[Region, Shape], int] = needed_macs
    refusal: Callable[[Layer], str | None] = lambda _: None
    """Why a layer cannot run on this target."""
    default_objectives: tuple[Objective, ...] = (Objective.LATENCY,)
    default_budget: Budget = _KERNEL_BUDGET
    takes_technology: bool = False
    language: str = ""
    """That of foreign kernels, if it takes any."""
    batch: int = 8
    """Candidates that are built together. It is fixed, so that a seed means the same on any machine."""
    front: int = 4
    """The most points of a Pareto front that go to the verifier."""
    most_macs: float = math.inf
    """That one evaluation may take."""

    def least_time(self, task: Task, bandwidth: Quantity, peaks: Peaks) -> Quantity:
        """That its compulsory bytes take, or its products if they take longer."""
        moving = compulsory_bytes(task.region, task.shape) / bandwidth.value
        working = 2 * self.needed_macs(task.region, task.shape) / peaks.arithmetic.rate.value
        return Quantity(value=max(moving, working), unit="s", evidence=Evidence.PREDICTED)


_HOPPER = Gpu(
    name="an assumed sm_90 GPU",
    capability=90,
    multiprocessors=132,
    threads_per_multiprocessor=2048,
    shared_per_block=227 << 10,
    shared_per_multiprocessor=228 << 10,
    cache_bytes=50 << 20,
    clock_hz=1.98e9,
    peak_bandwidth=3.35e12,
)
_PROCESSOR = Cpu(
    name="an assumed CPU", cores=8, simd_bytes=32, features="", core_cache_bytes=1 << 20, cache_bytes=32 << 20
)

TARGETS: dict[str, Target] = {
    "cuda": Target(
        (Objective.LATENCY, Objective.ENERGY),
        ("scratch", "latency", "energy"),
        partial(KernelSpace, CUDA),
        partial(kernel_obligations, sanitized=True),
        _HOPPER,
        gpu_peaks,
        language="CUDA",
    ),
    "cpu": Target(
        (Objective.LATENCY,),
        ("scratch", "latency"),
        partial(KernelSpace, CPU),
        kernel_obligations,
        _PROCESSOR,
        cpu_peaks,
        language="C",
    ),
    "accelerator": Target(
        (Objective.LATENCY, Objective.AREA, Objective.ENERGY, Objective.POWER, Objective.TEMPERATURE, Objective.COST),
        ("area", "latency", "energy", "power", "temperature", "cost"),
        AcceleratorSpace,
        accelerator_obligations,
        Technology(),
        accelerator_peaks,
        multiply_accumulates,
        refusal,
        default_objectives=(Objective.LATENCY, Objective.AREA, Objective.ENERGY),
        default_budget=Budget(evaluations=8, seconds=900),
        takes_technology=True,
        batch=4,
        front=6,
        most_macs=1 << 38,
    ),
}


def require_runnable(contract: Contract) -> None:
    """Refuses a contract that can be read and inspected, but not searched."""
    macs = sum(multiply_accumulates(task.region, task.shape) for task in contract.tasks)
    if not contract.tasks:
        layers = {layer.name for layer in contract.workload}
        first = min(contract.unsupported, key=lambda item: item.name not in layers)
        error = InputError(
            f"the {contract.target} target can run nothing in this workload; {first.name}: {first.reason}",
            "Change the workload or the target; cotensor inspect lists every layer",
        )
    elif macs > (most := TARGETS[contract.target].most_macs):
        error = InputError(
            f"the distinct layers have {macs:.3g} multiply-accumulates, and the limit for simulation is {most:.3g}",
            "Keep the layers that matter most, or reduce their sizes",
        )
    else:
        return
    error.key = ("workload",)
    raise error


def generated_space(contract: Contract, device: Device) -> tuple[Designs, DesignSpace]:
    designs = TARGETS[contract.target].designs(contract, device)
    return designs, narrowed(designs.space, contract)


def design_space(contract: Contract, device: Device) -> tuple[Designs, DesignSpace]:
    designs, space = generated_space(contract, device)
    return ((wider := Widened(contract, device, designs, space)), wider.space) if contract.kernels else (designs, space)


def narrowed(space: DesignSpace, contract: Contract) -> DesignSpace:
    """`space`, with the contract's pins applied. An error names the pin in its `key`."""
    whole = space
    for name, values in contract.space.items():
        if name == SOURCE and contract.kernels:
            continue
        try:
            whole.narrowed(name, values)  # a pin that is wrong in itself gets its own message
            try:
                space = space.narrowed(name, values)
            except InputError:
                earlier = ", ".join(takewhile(name.__ne__, contract.space))
                raise InputError(
                    f"{name} cannot have this value with {earlier} as pinned", "Remove or widen one"
                ) from None
        except InputError as error:
            error.key = ("space", name)
            raise
    return space
