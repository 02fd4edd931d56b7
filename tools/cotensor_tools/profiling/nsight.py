"""Runs a variant once under Nsight Compute."""

import math
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cotensor_tools.profiling.ncu_report import L2_HIT_RATE, SECTIONS
from cotensor_tools.runner.client import RunError, child_environment
from cotensor_tools.worker import GiveUp
from cotensor_world.errors import UnavailableError
from cotensor_world.program import Executable
from cotensor_world.sizes import Shape

TIMEOUT_SECONDS = 90.0
_VERSION_SECONDS, _POLL_SECONDS, _MAX_COMPLAINT = 20.0, 0.1, 300
_REMEDY = "Install Nsight Compute, from the CUDA toolkit, and put ncu on PATH"


class NsightError(Exception):
    """`ncu` failed or hung. It has been ended."""


def find() -> str:
    if path := shutil.which("ncu"):
        return path
    raise UnavailableError("ncu is not installed", _REMEDY)


def version() -> str:
    try:
        status, printed = run_tool([find(), "--version"], _VERSION_SECONDS, bool)
    except NsightError as error:
        raise UnavailableError(f"ncu does not run ({error})", _REMEDY) from None
    if status or "Nsight" not in printed or not (found := re.search(r"Version (\S+)", printed)):
        raise UnavailableError("the ncu on PATH does not answer as Nsight Compute", _REMEDY)
    return f"ncu {found[1]}"


def collect(ncu: str, rig: str, executable: Executable, shape: Shape, timeout: float, give_up: GiveUp) -> str:
    """The report on the variant's own launches. The caller holds the device."""
    entries = "|".join(launch.entry for launch in executable.program.launches)
    with tempfile.TemporaryDirectory(prefix="cotensor-") as folder:
        job, log = Path(folder, "job"), Path(folder, "report.csv")
        job.write_bytes(pickle.dumps((rig, executable, dict(shape), math.ceil(timeout) + 1)))
        command = [ncu, "--csv", "--page", "raw", "--print-units", "base", "--log-file", str(log)]
        # By default it locks the GPU's clocks, which others may share, and leaves them locked if it is killed.
        command += ["--clock-control", "none", "--kernel-name", f"regex:^({entries})$", "--metrics", L2_HIT_RATE]
        command += [word for section in SECTIONS for word in ("--section", section)]
        command += [sys.executable, "-P", "-m", "cotensor_tools.profiling", str(job)]
        status, printed = run_tool(command, timeout, give_up)
        report = log.read_text(errors="replace") if log.exists() else ""
    if status or '"Kernel Name"' not in report:
        raise NsightError(_complaint(report, printed) or f"it ended with status {status} and no report")
    return report


def _complaint(report: str, printed: str) -> str:
    """Its own first error, and the last line printed, which is the exception if our process raised one."""
    errors = re.findall(r"(?m)^==ERROR== *(.*)", f"{printed}\n{report}")
    others = [line for line in printed.splitlines() if line.strip() and not line.startswith("==")]
    return "; ".join(line.strip().rstrip(".")[:_MAX_COMPLAINT] for line in errors[:1] + others[-1:])


def run_tool(command: Sequence[str], timeout: float, give_up: GiveUp) -> tuple[int, str]:
    """Its status, and what it printed."""
    environment = child_environment() | {"LC_ALL": "C"}  # it writes numbers as the locale does
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment, process_group=0
            )
        except OSError as error:
            raise NsightError(f"it could not start: {error.strerror}") from None
        deadline = time.monotonic() + timeout
        try:
            while process.poll() is None:
                if give_up():
                    raise RunError("the profile was given up", transient=True)
                if time.monotonic() > deadline:
                    raise NsightError(f"it did not finish in {timeout:g} s")
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return process.returncode, output.read().decode(errors="replace")
