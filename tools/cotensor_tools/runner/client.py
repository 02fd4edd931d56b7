"""Starts the runner process, and replaces it when it hangs or faults."""

import json
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import IO, Any

from pydantic import TypeAdapter

from cotensor_tools.runner.service import Placed
from cotensor_tools.timing.rig import Effort, Setting
from cotensor_world.contract import RegionSource
from cotensor_world.device import Device
from cotensor_world.errors import UnavailableError
from cotensor_world.program import Executable, Program
from cotensor_world.records import Measured
from cotensor_world.sizes import Shape

TIMEOUT_SECONDS = 60.0
_START_SECONDS = 120.0
_FOREIGN_SECONDS, _FOREIGN_BYTES_A_SECOND = 10.0, 1e6
"""A foreign kernel has this long, and more for the tensors of its tuning shape."""
Turn = Callable[[], AbstractContextManager[object]]
"""Holds a device, so that nothing else of ours disturbs a timing."""
# The child's environment is built from this list, so that no credential reaches it.
_INHERITED = (
    "PATH",
    "HOME",
    "TMPDIR",
    "LANG",
    "LC_",
    "LD_",
    "PYTHON",
    "CUDA",
    "CUPY",
    "NVIDIA",
    "OMP_",
    "GOMP_",
    "OPENBLAS_",
    "VERILATOR_",
)


def child_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}


class RunError(Exception):
    """The child crashed, hung or raised. It has been ended."""

    def __init__(self, reason: str, *, transient: bool) -> None:
        super().__init__(reason)
        self.transient = transient
        """The code that it ran may not be to blame."""


class Runner:
    def __init__(self, rig: str, turn: Turn = nullcontext, timeout: float = TIMEOUT_SECONDS) -> None:
        """`rig` names a `Rig` as module:class."""
        self.rig, self.exclusive, self._timeout = rig, turn, timeout
        self._child: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None
        self._device: Device | None = None
        self._used = False
        self.waited = 0.0
        """The seconds that its timings have waited for their turn."""
        self._foreign_seconds: float | None = None

    def _turn_to(self, program: Program) -> None:
        """Foreign code may have damaged the process, so none of ours runs in it afterwards."""
        if self._foreign_seconds and not program.foreign:
            self.close()
        size = program.signature.bytes(program.tuned_for) if program.tuned_for is not None else 0
        self._foreign_seconds = _FOREIGN_SECONDS + size // _FOREIGN_BYTES_A_SECOND if program.foreign else None

    def start(self) -> None:
        """Returns at once; the first request waits for the child."""
        if self._child is None:
            environment = child_environment()
            command = [sys.executable, "-P", "-m", "cotensor_tools.runner", self.rig, str(os.getpid())]
            log = tempfile.TemporaryFile()  # noqa: SIM115
            pipe = subprocess.PIPE
            self._child = (
                subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=environment, process_group=0),
                log,
            )

    def close(self) -> None:
        if child := self._child:
            self._child, self._device, self._used = None, None, False
            process, log = child
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(OSError), log, process:
                pass

    def _request(self, timeout: float, method: str, *arguments: object) -> Any:
        self.start()
        assert self._child
        process, log = self._child
        assert process.stdin and process.stdout
        line, deadline = b"", time.monotonic() + timeout
        with suppress(BrokenPipeError):
            process.stdin.write(pickle.dumps((method, arguments)))
            process.stdin.flush()
        while not line.endswith(b"\n"):
            if not select.select([process.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
                self.close()
                raise RunError(f"it did not finish in {timeout:g} s", transient=True)
            if not (more := os.read(process.stdout.fileno(), 1 << 16)):
                code = process.wait()
                log.seek(0)
                ending = signal.strsignal(-code) if code < 0 else log.read().decode(errors="replace").strip()[-300:]
                self.close()
                raise RunError(f"its process ended: {ending or f'status {code}'}", transient=code == -signal.SIGKILL)
            line += more
        reply = json.loads(line)  # never pickle, in this direction: the child runs candidate code
        if "unavailable" in reply:
            raise UnavailableError(*reply["unavailable"])
        if "error" in reply:
            self.close()  # a CUDA fault spoils its context
            raise RunError(str(reply["error"]), transient=bool(reply["transient"]))
        return reply["result"]

    def _call(self, method: str, *arguments: object) -> Any:
        self.describe()
        return self._request(min(self._timeout, self._foreign_seconds or self._timeout), method, *arguments)

    def describe(self) -> Device:
        if self._device is None:
            try:
                self._device = TypeAdapter(Device).validate_python(self._request(_START_SECONDS, "describe"))
            except RunError as error:
                raise UnavailableError(f"the runner process could not start: {error}", "Run cotensor doctor") from None
        return self._device

    def measure(self, executable: Executable, shape: Shape, effort: Effort, *, energy: bool = False) -> Measured:
        self._turn_to(executable.program)
        while True:
            self.describe()
            used, self._used = self._used, True
            asked = time.perf_counter()
            try:
                with self.exclusive():
                    self.waited += time.perf_counter() - asked
                    return Measured.model_validate(self._call("measure", executable, shape, effort, energy))
            except RunError as error:
                # An earlier candidate may have damaged the process, so only a crash in a fresh one counts.
                if error.transient or not used:
                    raise

    def baseline_name(self) -> str:
        return str(self._request(_START_SECONDS, "baseline_name"))

    def measure_baseline(self, source: RegionSource, shape: Shape, effort: Effort, *, energy: bool = False) -> Measured:
        bare = RegionSource.model_validate(source.model_dump())  # without its cached graph
        with self.exclusive():
            return Measured.model_validate(self._call("measure_baseline", bare, shape, effort, energy))

    def load(self, executables: Sequence[Executable]) -> None:
        self._turn_to(executables[0].program)
        self._call("load", executables)

    @contextmanager
    def attached(self, handle: str, size: int) -> Iterator[None]:
        try:
            self._call("attach", handle, size)
        except RunError as error:
            raise RunError(f"memory could not be shared with the runner: {error}", transient=True) from None
        try:
            yield
        finally:
            if self._child:
                self._call("attach", None, 0)

    def launch(self, call: Placed, setting: Setting = Setting.PLAIN) -> str | None:
        """The guard's refusal or its report of an index out of range, or None once the loaded kernel has run."""
        ask = partial(self._request, self._timeout) if setting is Setting.PATIENT else self._call
        refusal = ask("launch", call, setting)
        return None if refusal is None else str(refusal)

    def rotation_bytes(self) -> int:
        return int(self._call("rotation_bytes"))

    def rehearse(self, calls: Sequence[Placed]) -> None:
        self._call("rehearse", calls)

    def round(self) -> float:
        """Seconds for each of the rehearsed calls."""
        return float(self._call("round"))
