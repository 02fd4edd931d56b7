"""The targets, as the world model knows them. Tools and verifiers keep tables with the same keys."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Protocol

from cotensor_world.contract import Contract, Objective
from cotensor_world.device import Cpu, Device, Gpu
from cotensor_world.errors import InputError
from cotensor_world.lowering.cpu import CpuKernel
from cotensor_world.lowering.cuda import CudaKernel
from cotensor_world.lowering.search_space import KernelSpace
from cotensor_world.obligations import Obligation, kernel_obligations
from cotensor_world.records import Candidate
from cotensor_world.space import Config, DesignSpace


class Designs(Protocol):
    """The designs that one contract allows on one device."""

    @property
    def space(self) -> DesignSpace: ...

    def candidate(self, config: Config) -> Candidate: ...


@dataclass(frozen=True)
class Target:
    objectives: tuple[Objective, ...]
    limits: tuple[str, ...]
    """The metrics that a campaign may bound."""
    designs: Callable[[Contract, Device], Designs]
    obligations: Callable[[Contract], tuple[Obligation, ...]]
    assumed_device: Device
    """Stands in where there is no real one: for checking a file, and for compiling without running."""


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
        partial(KernelSpace, CudaKernel),
        kernel_obligations,
        _HOPPER,
    ),
    "cpu": Target(
        (Objective.LATENCY,), ("scratch", "latency"), partial(KernelSpace, CpuKernel), kernel_obligations, _PROCESSOR
    ),
}


def narrowed(space: DesignSpace, contract: Contract) -> DesignSpace:
    """`space`, with the contract's pins applied. An error names the pin in its `key`."""
    whole = space
    for name, values in contract.space.items():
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
