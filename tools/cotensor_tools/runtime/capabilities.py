"""What a device can do, and whether that is enough for a variant. A product's name decides nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cotensor_world.device import PORTABLE_SHARED_BYTES, Cpu, Device, Gpu
from cotensor_world.program import Program

LEAST_DRIVER = 13000
"""CUDA 13.0, as its driver counts."""
GPU_DEFAULTS = {
    "ComputeCapabilityMajor": 0,
    "ComputeCapabilityMinor": 0,
    "MultiProcessorCount": 1,
    "MaxThreadsPerBlock": 1024,
    "MaxSharedMemoryPerBlockOptin": PORTABLE_SHARED_BYTES,
    "ClusterLaunch": 0,
    "DriverVersion": 0,
}
"""What stands for each attribute that a driver does not give: the least that a device could have, and so that a
fallback needs."""


@dataclass(frozen=True)
class Capabilities:
    instructions: frozenset[str]
    """The instruction sets, or extensions, that it runs."""
    units: int
    """Multiprocessors, or cores."""
    identity: str = ""
    """Tells it from other devices. Without one, no timing is stored."""
    driver: int = 0
    threads_per_block: int | None = None
    shared_per_block: int | None = None
    clusters: bool = False
    assumed: tuple[str, ...] = ()
    """The attributes that took their default."""

    @staticmethod
    def of_gpu(attributes: Mapping[str, int], identity: str = "") -> "Capabilities":
        known = {**GPU_DEFAULTS, **attributes}
        major, minor = known["ComputeCapabilityMajor"], known["ComputeCapabilityMinor"]
        # A cubin runs on the later devices of its generation, unless it is specific to one.
        runs = [*(f"sm_{major}{earlier}" for earlier in range(minor + 1)), f"sm_{major}{minor}a"]
        return Capabilities(
            instructions=frozenset(runs if major else ()),
            units=known["MultiProcessorCount"],
            identity=identity,
            driver=known["DriverVersion"],
            threads_per_block=known["MaxThreadsPerBlock"],
            shared_per_block=known["MaxSharedMemoryPerBlockOptin"],
            clusters=bool(known["ClusterLaunch"]),
            assumed=tuple(name for name in GPU_DEFAULTS if name not in attributes),
        )

    def resembles(self, admitted_on: Device) -> bool:
        """Whether timings from there may be taken to hold here."""
        return not isinstance(admitted_on, Gpu | Cpu) or self.units == admitted_on.units

    def lacks(self, admitted_on: Device, program: Program) -> Iterator[str]:
        """Why it cannot run a variant that was built for that device."""
        if not isinstance(admitted_on, Gpu | Cpu):
            return
        if missing := sorted(admitted_on.instructions - self.instructions):
            yield f"it is built for {' '.join(missing)}, which this device does not run"
        if not isinstance(admitted_on, Gpu):
            return
        if self.driver < LEAST_DRIVER:
            yield f"it needs a driver for CUDA {LEAST_DRIVER // 1000}, and this one is for {self.driver // 1000}"
        for needed, limit, what in (
            (max(launch.threads for launch in program.launches), self.threads_per_block, "threads"),
            (max(launch.shared_bytes for launch in program.launches), self.shared_per_block, "bytes of shared memory"),
        ):
            if limit is not None and needed > limit:
                yield f"it needs {needed} {what} in a block, and this device has {limit}"
        if not self.clusters and any(launch.cluster > 1 for launch in program.launches):
            yield "it needs clusters of blocks, which this device cannot launch"
