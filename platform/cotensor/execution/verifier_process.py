"""Starts a verifier process and asks it for verdicts, or for a bundle. The key never enters this process."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress

from cotensor_store.database import URL_VARIABLE, Database
from cotensor_world.errors import CotensorError, OutageError, UnavailableError

_POLL_SECONDS, _CLOSE_SECONDS = 0.25, 30


class VerifierCrashError(UnavailableError):
    """It died without saying why."""


def _environment(database: Database) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    return kept | {URL_VARIABLE: database.url or ""}


def release(database: Database, campaign: str, design: str, give_up: Callable[[], bool]) -> None:
    command = [sys.executable, "-P", "-m", "cotensor_verifiers.release", str(database.home.root), campaign, design]
    pipe, said, log = subprocess.PIPE, b"", b""
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=_environment(database), process_group=0
    ) as process:
        try:
            while process.returncode is None and not give_up():
                with suppress(subprocess.TimeoutExpired):
                    said, log = process.communicate(timeout=_POLL_SECONDS)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode and said:
        cause, remedy, code, kind = json.loads(said)
        errors = {error.__name__: error for error in (OutageError, UnavailableError)}
        raise errors.get(kind, CotensorError)(cause, remedy, code=code)
    if process.returncode:
        last = log.decode(errors="replace").strip().rpartition("\n")[2] or f"status {process.returncode}"
        raise VerifierCrashError(f"the verifier process ended: {last}", "Try again, or run cotensor doctor")


class VerifierProcess:
    def __init__(self, database: Database, campaign: str | None = None) -> None:
        """Without a campaign, it only signs the ledger's head."""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-P", "-m", "cotensor_verifiers", str(database.home.root), *filter(None, [campaign])]
        environment = _environment(database)
        # In a process group of its own, it outlives a Ctrl-C long enough to sign the last events.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, env=environment, process_group=0
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def judge(self, candidates: Sequence[str], give_up: Callable[[], bool]) -> None:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        with suppress(BrokenPipeError):
            requests.write(json.dumps(list(candidates)).encode() + b"\n")
            requests.flush()
        while not select.select([replies], [], [], _POLL_SECONDS)[0]:
            if give_up():
                return
        if not (line := replies.readline()):
            self._log.seek(0)
            last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise VerifierCrashError(
                f"the verifier process ended: {last or f'status {self._process.wait()}'}", "Resume the campaign"
            )
        if reply := json.loads(line):
            error = OutageError if reply["outage"] else UnavailableError
            raise error(f"the verifier could not finish: {reply['cause']}", reply["remedy"])

    def close(self) -> None:
        """Waits for its last checkpoint."""
        with self._log:
            try:
                self._process.communicate(timeout=_CLOSE_SECONDS)
            except (subprocess.TimeoutExpired, ValueError):
                self._process.kill()
                self._process.wait()
