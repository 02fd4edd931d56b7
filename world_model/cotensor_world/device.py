"""Devices, described by what they can do. A product name is shown to people and decides nothing."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from cotensor_world.quantities import format_amount
from cotensor_world.values import Value

MAX_MEMORY_LATENCY, MAX_MEMORY_BANDWIDTH = 1000, 1024
CLOCK = "clock_mhz"
PORTABLE_SHARED_BYTES = 99 << 10
"""The shared memory that a block can have on every GPU of compute capability 8.0 or later."""
_AMBIENT = 318.15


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

    @property
    def units(self) -> int:
        return self.multiprocessors

    @property
    def instructions(self) -> frozenset[str]:
        """What its binaries are built for. Only sm_90a has wgmma."""
        return frozenset([f"sm_{self.capability}{'a' * (self.capability == 90)}"])

    @property
    def least(self) -> "Gpu":
        """With no more than any other that runs its binaries has. Fallbacks are planned for that."""
        return self.model_copy(update={"shared_per_block": min(self.shared_per_block, PORTABLE_SHARED_BYTES)})


class Cpu(Value):
    kind: Literal["cpu"] = "cpu"
    name: str
    cores: int
    simd_bytes: int
    features: str
    """Its architecture and the extensions of that, between spaces. Kernels are built for them."""
    core_cache_bytes: int
    cache_bytes: int

    @property
    def units(self) -> int:
        return self.cores

    @property
    def instructions(self) -> frozenset[str]:
        return frozenset(self.features.split())

    @property
    def least(self) -> "Cpu":
        return self

    @property
    def peak_bandwidth(self) -> float:
        """A processor declares no memory speed. This is more than any core's first-level cache delivers."""
        return self.cores * 192 * 6e9


class Conditions(Value):
    """Those at which a library's cells were characterised, as far as it says."""

    name: str = ""
    volts: float | None = None
    kelvin: float | None = None

    def __str__(self) -> str:
        amounts = ((self.volts, "V"), (self.kelvin, "K"))
        known = [self.name, *(format_amount(value, unit) for value, unit in amounts if value is not None)]
        return ", ".join(filter(None, known)) or "conditions not stated"


class Library(Value):
    """A liberty file of standard cells."""

    name: str
    digest: str
    """The SHA-256 of its bytes, under which the ledger holds them."""
    title: str = ""
    """What it calls itself."""
    conditions: Conditions = Conditions()
    gate_delay: float | None = None
    """The seconds that its median cell takes when barely loaded, from which a search guesses its first clock."""

    def __str__(self) -> str:
        return f"{self.title} in {self.name} ({self.conditions})" if self.title else f"{self.name} ({self.conditions})"


class Corner(Value):
    """How a design is to be run. By default, as its library was characterised."""

    name: str = "nominal"
    derate: float = 1.0
    """What every delay of the library is multiplied by."""
    ambient: float | None = None
    """Kelvin. None stands for the library's temperature."""
    cooling: float = 1.04
    """Kelvin a watt, from the heat sink to the air."""

    def __str__(self) -> str:
        ambient = f"ambient {format_amount(self.ambient, 'K')}, " if self.ambient else ""
        return f"{self.name} (delays ×{self.derate:g}, {ambient}cooling {self.cooling:g} K/W)"


class Technology(Value):
    """What an accelerator is built in and attached to. It is supplied, never chosen."""

    kind: Literal["technology"] = "technology"
    node_nm: float = 28.0
    clock_hz: float = 500e6
    pinned: bool = False
    """The campaign gave the clock, so it is no variable even where it can be checked."""
    memory_latency: int = Field(default=40, ge=1, le=MAX_MEMORY_LATENCY)
    """Cycles."""
    memory_bandwidth: int = Field(default=32, ge=1, le=MAX_MEMORY_BANDWIDTH)
    """Bytes a cycle, in each direction."""
    liberty: Library | None = None
    corner: Corner = Corner()

    @property
    def name(self) -> str:
        clock = "each design's own clock" if self.clock_is_variable else format_amount(self.clock_hz, "Hz")
        return f"{self.node_nm:g} nm at {clock}, simulated"

    @property
    def clock_is_variable(self) -> bool:
        return self.liberty is not None and not self.pinned

    @property
    def ambient(self) -> float:
        """Kelvin."""
        return self.corner.ambient or (self.liberty and self.liberty.conditions.kelvin) or _AMBIENT

    @property
    def bare(self) -> "Technology":
        """Without the library and the corner, on which no program and no simulation depends."""
        return self.model_copy(update={"liberty": None, "corner": Corner()})

    @property
    def peak_bandwidth(self) -> float:
        """Bytes a second, reading and writing at once."""
        return 2 * self.memory_bandwidth * self.clock_hz


def at_clock(technology: Technology, config: Mapping[str, bool | int | str]) -> Technology:
    """With the clock of a candidate, given its `shared` values or the configuration of one of its variants."""
    if CLOCK not in config:
        return technology
    return technology.model_copy(update={"clock_hz": int(config[CLOCK]) * 1e6, "pinned": True})


Device = Annotated[Gpu | Cpu | Technology, Field(discriminator="kind")]
