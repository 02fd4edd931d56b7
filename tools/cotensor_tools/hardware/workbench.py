"""Runs outside programs so that all can be stopped at once, and keeps what they make under its content's name."""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from cotensor_tools.compilers import CompileError
from cotensor_tools.runner.client import RunError, child_environment
from cotensor_world.errors import UnavailableError
from cotensor_world.values import digest

BUILD_SECONDS = 1800.0


class Workbench:
    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._running: set[int] = set()
        self._closed = False

    def close(self) -> None:
        """Ends every program that is running, and refuses to start another."""
        self._closed = True
        for group in list(self._running):
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)

    def run(self, name: str, command: Sequence[str | Path], folder: Path, timeout: float = BUILD_SECONDS) -> str:
        """What it printed. It raises `CompileError` if the program refuses its input, and `RunError` if it dies."""
        environment = child_environment() | {"TMPDIR": str(folder)}
        with subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        ) as process:
            self._running.add(process.pid)
            try:
                printed = process.communicate(timeout=0 if self._closed else timeout)[0].decode(errors="replace")
            except subprocess.TimeoutExpired:
                raise RunError(f"{name} did not finish in {timeout:g} s", transient=True) from None
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
                self._running.discard(process.pid)
        if (code := process.returncode) < 0:
            raise RunError(f"{name} ended: {signal.strsignal(-code)}", transient=True)
        if code:
            errors = [line for line in printed.splitlines() if re.search(r"(?i)error(-\w+)?:", line)]
            raise CompileError(f"{name}: {' '.join(errors[:3]) or printed.strip()[-500:]}")
        return printed

    def attachment(self, name: str) -> bytes:
        """A file that came with the contract. Whoever can read the ledger puts it in the cache, under its digest."""
        with suppress(OSError):
            if digest(content := (self._cache / name).read_bytes()) == name:
                return content
        raise UnavailableError(
            f"the copy of {name[:12]} in {self._cache} is gone or has changed", "Resume the campaign"
        )

    def made(self, ingredients: Sequence[str], make: Callable[[Path], Path]) -> Path:
        """The file that `make` leaves in an empty folder. It is made once for equal `ingredients`."""
        kept = self._cache / digest("\0".join(ingredients))[:32]
        try:
            self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            with kept.with_suffix(".lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not kept.exists():
                    # Tools cope badly with spaces in paths, so they do not work under the user's home.
                    with tempfile.TemporaryDirectory(prefix="cotensor-") as folder:
                        shutil.copy(make(Path(folder)), partial := kept.with_suffix(".partial"))
                    with partial.open("rb") as file:
                        os.fsync(file.fileno())
                    partial.replace(kept)
        except OSError as error:
            raise UnavailableError(f"a build could not be kept: {error}", "Check the disk and COTENSOR_HOME") from None
        return kept
