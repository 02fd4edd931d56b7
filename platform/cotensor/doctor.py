"""What is installed, and what each missing part would add."""

import importlib.metadata
import os
import platform
from collections.abc import Callable, Collection
from contextlib import closing

from cotensor.campaigns import BROKER_VARIABLE
from cotensor_agents.llm.endpoint import Endpoint
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.reader import Reader
from cotensor_tools import sanitizer
from cotensor_tools.hardware import simulators, timer, yosys
from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.profiling import nsight
from cotensor_tools.runner.client import Runner
from cotensor_world.errors import CotensorError, UnavailableError
from cotensor_world.values import Value


class Check(Value):
    name: str
    present: bool
    detail: str
    """Its version, or why it is missing and how to get it."""
    adds: str


def _device(target: str) -> str:
    toolchain = KERNEL_TOOLCHAINS[target]
    toolchain.require_hardware()
    with closing(Runner(toolchain.rig)) as runner:
        return runner.describe().name


def _package(module: str, remedy: str) -> str:
    for name in importlib.metadata.packages_distributions().get(module, []):
        return f"{name} {importlib.metadata.version(name)}"
    raise UnavailableError("not installed", remedy)


def _ledger(home: Home) -> str:
    with closing(Database.default(home)) as database:
        return f"{'PostgreSQL' if database.url else home.ledger}, {Reader(database).head().size} events"


def _broker() -> str:
    if not (url := os.environ.get(BROKER_VARIABLE)):
        raise UnavailableError(f"{BROKER_VARIABLE} is not set", "Set it to the URL of a Redis server")
    from cotensor.fleet.broker import Broker

    Broker(url).check()
    return "Redis answers"


def _model() -> str:
    """No request is made."""
    if (endpoint := Endpoint.from_environment()) is None:
        raise UnavailableError("COTENSOR_LLM_MODEL is not set", "Set it, with OPENAI_BASE_URL or OPENAI_API_KEY")
    if endpoint.problem:
        raise UnavailableError(*endpoint.problem.split(". ", 1))
    return f"{endpoint.model} at {endpoint.place}, not contacted"


def examine(home: Home, only: Collection[str] = ()) -> list[Check]:
    extra = "Install Cotensor with its cuda extra"
    probes: list[tuple[str, str, Callable[[], str]]] = [
        ("Python", "everything", platform.python_version),
        ("ledger", "everything", lambda: _ledger(home)),
        ("broker", "workers and verifiers on other machines", _broker),
        ("processor", "the cpu target", lambda: _device("cpu")),
        ("C compiler", "the cpu target", KERNEL_TOOLCHAINS["cpu"].compiler_version),
        ("NVRTC", "compiling for the cuda target, with or without a GPU", KERNEL_TOOLCHAINS["cuda"].compiler_version),
        ("CuPy", "launching and verifying on a GPU", lambda: _package("cupy", extra)),
        ("GPU", "timing and admitting cuda designs", lambda: _device("cuda")),
        ("NVML", "energy as an objective", lambda: _package("pynvml", extra)),
        ("Nsight Compute", "hardware counters in GPU profiles, in place of the roofline", nsight.version),
        ("compute-sanitizer", "a check of each cuda design for invalid accesses and races", sanitizer.find),
        ("C++ compiler", "the accelerator target", simulators.compiler_version),
        ("Yosys", "the accelerator target", yosys.version),
        ("Verilator", "faster builds and simulation of accelerators", simulators.verilator_version),
        ("OpenSTA", "a checked clock and the power of gates, given a liberty file", timer.version),
        ("PyTorch", "a PyTorch baseline in place of CuPy's or NumPy's", lambda: _package("torch", "Install torch")),
        ("language model", "role agents beside the guided search", _model),
    ]
    checks = []
    for name, adds, probe in (entry for entry in probes if not only or entry[0] in only):
        try:
            checks.append(Check(name=name, present=True, detail=probe(), adds=adds))
        except CotensorError as error:
            checks.append(Check(name=name, present=False, detail=str(error), adds=adds))
    return checks
