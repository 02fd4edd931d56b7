"""From a bundle's checked bytes to a function, through the runtime that every other call uses."""

from collections.abc import Callable

from cotensor.bundles.checking import Checked, Place, check
from cotensor_store.home import Home
from cotensor_tools.packing.manifest import VERILOG, Files, read_manifest
from cotensor_tools.runtime.backend import Backend
from cotensor_tools.runtime.design import Design, Function, function_of, obstacles
from cotensor_tools.runtime.gpu import GpuBackend
from cotensor_tools.runtime.host import HostBackend
from cotensor_world.device import Cpu
from cotensor_world.errors import UnavailableError
from cotensor_world.program import Executable


def _simulator(files: Files) -> Backend:
    """It builds the bundle's own Verilog. It writes a program for each call, so its programs must be the bundle's."""
    from cotensor_tools.hardware.driver import Driver, Package
    from cotensor_tools.hardware.simulators import compiler_version
    from cotensor_tools.hardware.workbench import Workbench
    from cotensor_tools.packing.hardware import usual_job

    driver = Driver(Workbench(Home.default().builds), verilog=files[VERILOG].decode())
    for version in (compiler_version, driver.simulator.version):
        version()
    for stem in (name.removesuffix(".mapping.json") for name in files if name.endswith(".mapping.json")):
        job = usual_job(Package.model_validate_json(files[f"{stem}.mapping.json"]))
        if job and job.code != files[f"{stem}.bin"]:
            cause = "this Cotensor would write other programs than the bundle's"
            raise UnavailableError(cause, "Install the version that exported it, or use its testbench/run.sh")
    return driver


_BACKENDS: dict[str, Callable[[Files], Backend]] = {
    "cuda": lambda _: GpuBackend(),
    "cpu": lambda _: HostBackend(),
    "accelerator": _simulator,
}


def _require_libraries(design: Design) -> None:
    """A machine with no compiler often lacks OpenMP's library too. That should not wait for the first call to show."""
    for variant in {v.digest: v for variants in design.layers.values() for v in variants}.values():
        try:
            HostBackend().load(Executable(variant.program, variant.binary))
        except OSError as error:
            remedy = "Install what it names (libgomp1 has OpenMP), and let TMPDIR be a folder whose files may run"
            raise UnavailableError(f"a library of design {design.id} cannot be loaded: {error}", remedy) from None


def runnable(checked: Checked) -> tuple[Design, Backend]:
    """Raises `UnavailableError` unless the current device can run it."""
    design, backend = read_manifest(checked.files), _BACKENDS[checked.about.target](checked.files)
    if lacks := obstacles(design, backend):
        cause = f"design {design.id} was admitted on {design.device.name}, and {'; '.join(lacks)}"
        raise UnavailableError(cause, "Run its campaign on a device like this one, and export that design")
    if isinstance(design.device, Cpu):
        _require_libraries(design)
    return design, backend


def load(bundle: Place, trust: Place | None, layer: str | None) -> Function:
    return function_of(*runnable(check(bundle, trust)), Home.default().calibrations, layer)
