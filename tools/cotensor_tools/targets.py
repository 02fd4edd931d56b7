"""Each target's tools."""

import ctypes
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cotensor_world
from cotensor_tools.compilers import Binary, cc, nvrtc
from cotensor_tools.printing.c import print_c
from cotensor_tools.printing.cuda import print_cuda
from cotensor_tools.runtime.backend import Backend
from cotensor_tools.runtime.gpu import GpuBackend
from cotensor_tools.runtime.host import HostBackend
from cotensor_tools.timing.cpu import describe_cpu
from cotensor_world.contract import RegionSource
from cotensor_world.device import Device
from cotensor_world.errors import UnavailableError
from cotensor_world.lowering.cpu import CpuKernel
from cotensor_world.lowering.cuda import CudaKernel
from cotensor_world.lowering.kernel import Kernel
from cotensor_world.lowering.plan import Plan, lower
from cotensor_world.program import Executable
from cotensor_world.records import Built, Variant
from cotensor_world.values import digest


@dataclass(frozen=True)
class Build:
    source: str
    binary: Binary
    executable: Executable

    @property
    def record(self) -> Built:
        return Built(source=digest(self.source), binary=digest(self.binary.content), resources=self.binary.resources)


@dataclass(frozen=True)
class Toolchain:
    kernel: type[Kernel]
    print: Callable[[Plan], str]
    compile: Callable[[str, Device], Binary]
    compiler_version: Callable[[], str]
    backend: Backend
    rig: str
    """A `Rig`, as module:class, so that only the runner process imports it."""
    require_hardware: Callable[[], None]
    """A quick look, which starts no device."""
    device_at_a_glance: Callable[[], Device | None]
    """The device, if it can be described without starting it."""
    shares_host: bool
    """Whether other work on this machine's cores disturbs a timing."""

    def versions(self) -> dict[str, str]:
        """Evidence made under other versions is stale."""
        found = {"generator": _generator_version(), "harness": _harness_version()}
        with suppress(UnavailableError):  # a machine that only reads the ledger needs no compiler
            found["compiler"] = self.compiler_version()
        return found

    def plan(self, source: RegionSource, variant: Variant, device: Device) -> Plan:
        return lower(self.kernel, source.region, variant, device)

    def build(self, plan: Plan, device: Device) -> Build:
        binary = self.compile(text := self.print(plan), device)
        return Build(text, binary, Executable(plan.program, binary.content))


def code_version(folders: Iterable[Path]) -> str:
    """A digest of source files: unlike a version number, it cannot be left unchanged by mistake."""
    paths = [path for folder in folders for path in sorted(folder.rglob("*")) if path.suffix in (".py", ".h", ".cuh")]
    return digest(b"\0".join(path.read_bytes() for path in paths))[:12]


@cache
def _generator_version() -> str:
    world, tools = Path(cotensor_world.__file__).parent, Path(__file__).parent
    return code_version([world / "language", world / "lowering", tools / "printing", tools / "compilers"])


@cache
def _harness_version() -> str:
    return code_version(Path(__file__).parent / name for name in ("runtime", "timing"))


def _require_gpu() -> None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise UnavailableError(
            "there is no NVIDIA driver, so no GPU", "Run this on a machine with a GPU, or use --target cpu"
        ) from None
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        raise UnavailableError(
            "the NVIDIA driver shows no GPU", "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --target cpu"
        )


TOOLCHAINS: dict[str, Toolchain] = {
    "cuda": Toolchain(
        kernel=CudaKernel,
        print=print_cuda,
        compile=nvrtc.compile_cuda,
        compiler_version=nvrtc.version,
        backend=GpuBackend(),
        rig="cotensor_tools.timing.gpu:GpuRig",
        require_hardware=_require_gpu,
        device_at_a_glance=lambda: None,
        shares_host=False,
    ),
    "cpu": Toolchain(
        kernel=CpuKernel,
        print=print_c,
        compile=cc.compile_c,
        compiler_version=cc.version,
        backend=HostBackend(),
        rig="cotensor_tools.timing.cpu:CpuRig",
        require_hardware=lambda: None,
        device_at_a_glance=describe_cpu,
        shares_host=True,
    ),
}
"""In order of preference: the default target is the first whose hardware is present."""
