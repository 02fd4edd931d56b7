"""Devices, described by what they can do. A product name is shown to people and decides nothing."""

from typing import Annotated, Literal

from pydantic import Field

from cotensor_world.quantities import format_amount
from cotensor_world.values import Value

MAX_MEMORY_LATENCY, MAX_MEMORY_BANDWIDTH = 1000, 1024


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


class Library(Value):
    """A liberty file of standard cells."""

    name: str
    digest: str
    """The SHA-256 of its bytes, under which the ledger holds them."""


class Technology(Value):
    """What an accelerator is built in and attached to. It is supplied, never chosen."""

    kind: Literal["technology"] = "technology"
    node_nm: float = 28.0
    clock_hz: float = 500e6
    memory_latency: int = Field(default=40, ge=1, le=MAX_MEMORY_LATENCY)
    """Cycles."""
    memory_bandwidth: int = Field(default=32, ge=1, le=MAX_MEMORY_BANDWIDTH)
    """Bytes a cycle, in each direction."""
    liberty: Library | None = None

    @property
    def name(self) -> str:
        return f"{self.node_nm:g} nm at {format_amount(self.clock_hz, 'Hz')}, simulated"

    @property
    def peak_bandwidth(self) -> float:
        """Bytes a second, reading and writing at once."""
        return 2 * self.memory_bandwidth * self.clock_hz


Device = Annotated[Gpu | Cpu | Technology, Field(discriminator="kind")]
