"""Runs a compiler on source that nobody vouches for: in an empty folder, with limits on its time and its memory."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from cotensor_tools.compilers import CompileError, SourceError

SECONDS, MEMORY_BYTES, FILE_BYTES = 60, 4 << 30, 64 << 20
_LIMITED = f"""
import os, resource, sys
for kind, most in (("DATA", {MEMORY_BYTES}), ("FSIZE", {FILE_BYTES}), ("CPU", {2 * SECONDS}), ("CORE", 0)):
    kind = getattr(resource, "RLIMIT_" + kind)
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (most if hard < 0 else min(most, hard),) * 2)
os.execvp(sys.argv[1], sys.argv[1:])
"""
_INHERITED = ("PATH", "LD_", "PYTHON", "CUDA")


def run_confined(command: Sequence[str], folder: str) -> None:
    environment = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    with open(os.path.join(folder, "log"), "w+b") as log:
        process = subprocess.Popen(
            [sys.executable, "-IS", "-c", _LIMITED, *command],
            cwd=folder,
            env=environment | {"TMPDIR": folder, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        try:
            status = process.wait(SECONDS)
        except subprocess.TimeoutExpired:
            raise CompileError(f"the compiler did not finish in {SECONDS} s") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        printed = log.read(1 << 16).decode(errors="replace").strip()
    if status < 0:
        raise CompileError(f"the compiler ended: {signal.strsignal(-status)}")
    if status:
        raise SourceError(printed or f"the compiler ended with status {status}")
