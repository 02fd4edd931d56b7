"""Devices, described by what they can do. A product name is shown to people and decides nothing."""

from typing import Annotated, Literal

from pydantic import Field

from cotensor_world.values import Value


class Gpu(Value):
    kind: Literal["gpu"] = "gpu"
    name: str
    capability: int
    """90 for compute capability 9.0."""
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_per_block: int
    shared_per_multiprocessor: int
    cache_bytes: int
    clock_hz: float
    peak_bandwidth: float
    """Bytes a second, from the memory's clock and bus width."""


class Cpu(Value):
    kind: Literal["cpu"] = "cpu"
    name: str
    cores: int
    simd_bytes: int
    features: str
    """A digest of the instruction set extensions, since kernels are built for this processor."""
    core_cache_bytes: int
    cache_bytes: int

    @property
    def peak_bandwidth(self) -> float:
        """A processor declares no memory speed. This is more than any core's first-level cache delivers."""
        return self.cores * 192 * 6e9


Device = Annotated[Gpu | Cpu, Field(discriminator="kind")]
