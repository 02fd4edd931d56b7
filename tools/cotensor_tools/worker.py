"""What a campaign asks of a target's tools. Each takes a request and returns an observation; a failure is one too."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import cotensor_world
from cotensor_tools.compilers import CompileError, SourceError
from cotensor_tools.runner.client import RunError, Turn
from cotensor_tools.runtime.backend import Backend
from cotensor_tools.units import Unit
from cotensor_world.contract import Choice, Contract, RegionSource
from cotensor_world.device import Device
from cotensor_world.program import Executable
from cotensor_world.records import Built, Context, Failed, Measured, Observation, Outcome, Tool, Variant
from cotensor_world.values import Value, digest

_MAX_LOG = 4000
_SOURCE_SUFFIXES = (".py", ".h", ".cuh", ".cpp", ".v")
WORLD = Path(cotensor_world.__file__).parent
FOUNDATIONS = [
    WORLD / f"{name}.py"
    for name in ["analysis", "contract", "device", "indices", "region", "sizes", "space", "updates"]
]
"""The files that every target's regions rest on."""
GiveUp = Callable[[], bool]
"""Asked now and then during long work. Once it is true, what is unfinished is dropped."""


class Request(Value):
    source: RegionSource
    variant: Variant
    context: Context


class Shared(Value):
    """A request about a candidate's design-time values."""

    hardware: str
    config: dict[str, Choice]
    context: Context


@dataclass(frozen=True)
class Report:
    observation: Observation
    blobs: tuple[bytes, ...] = ()
    """The artefacts that it names by digest."""


class Baseline(Protocol):
    """What a user would run without us."""

    def prepare(self) -> None:
        """Returns at once."""

    def due(self) -> bool:
        """Whether to measure it now, before any variant."""

    def measure(self, source: RegionSource, context: Context) -> Observation: ...

    def close(self) -> None: ...


class Bench(Protocol):
    """One campaign's tools."""

    @property
    def baseline(self) -> Baseline | None: ...

    @property
    def width(self) -> int:
        """How many variants to hand `measure` at a time."""

    def start(self) -> None:
        """Returns at once."""

    def describe(self) -> Device: ...

    def synthesise(self, requests: Sequence[Shared], give_up: GiveUp) -> list[Report]: ...

    def compile(self, requests: Sequence[Request]) -> list[Report]: ...

    def measure(self, jobs: Sequence[tuple[Request, bytes]], give_up: GiveUp) -> list[Observation]:
        """Each job has the binary that `compile` made."""

    def profile(
        self, request: Request, binary: bytes, built: Built, measured: Measured, give_up: GiveUp
    ) -> Observation:
        """Why a variant, already compiled and timed, takes the time that it does."""

    def rest(self) -> None:
        """Frees what the verifier may need."""

    def close(self) -> None: ...


class Toolchain(Protocol):
    @property
    def simulated(self) -> bool:
        """Then it has no units and no baseline, and its device is the contract's technology."""

    @property
    def shares_host(self) -> bool:
        """Its code runs on the processor that compiles it, and is built for that one."""

    @property
    def require_hardware(self) -> Callable[[], Sequence[Unit]]:
        """A quick look, which starts no device. A campaign here would use the first unit."""

    @property
    def device_at_a_glance(self) -> Callable[[], Device | None]: ...

    def require_tools(self) -> None: ...

    def code_versions(self) -> dict[str, str]:
        """Those of `versions` that are of our own source."""

    def versions(self) -> dict[str, str]:
        """Evidence made under other versions is stale."""

    def bench(self, contract: Contract, turn: Turn, cache: Path) -> Bench:
        """Builds may be kept in `cache`."""

    def binary(self, source: RegionSource, variant: Variant, device: Device) -> bytes: ...

    def executable(self, source: RegionSource, variant: Variant, device: Device, binary: bytes) -> Executable: ...

    def driver(self, cache: Path) -> Backend: ...


def code_version(places: Iterable[Path], but: Iterable[Path] = ()) -> str:
    """A digest of source files, or of folders of them: unlike a version number, it cannot be left unchanged."""

    def sources(some: Iterable[Path]) -> list[Path]:
        return [p for place in some for p in (place, *sorted(place.rglob("*"))) if p.suffix in _SOURCE_SUFFIXES]

    skipped = set(sources(but))
    return digest(b"\0".join(path.read_bytes() for path in sources(places) if path not in skipped))[:12]


def observe(tool: Tool, subject: str, context: Context, run: Callable[[], Outcome]) -> Observation:
    started = time.perf_counter()
    try:
        outcome = run()
    except RunError as error:
        outcome = Failed(reason=str(error)[:_MAX_LOG], transient=error.transient)
    except CompileError as error:
        outcome = Failed(reason=str(error)[:_MAX_LOG], transient=not isinstance(error, SourceError))  # a full disk
    return Observation(
        tool=tool, subject=subject, context=context, outcome=outcome, seconds=time.perf_counter() - started
    )


def observe_compile(build: Callable[[Request], tuple[Built, Sequence[bytes]]], request: Request) -> Report:
    """`build` gives the record, and the artefacts that it names."""
    blobs: list[bytes] = []

    def run() -> Outcome:
        built, artefacts = build(request)
        blobs.extend(artefacts)
        return built

    return Report(observe(Tool.COMPILE, request.variant.id, request.context, run), tuple(blobs))
