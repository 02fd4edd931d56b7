"""The folder that holds one installation's ledger, keys and locks."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cotensor_world.errors import CotensorError, UnavailableError


@dataclass(frozen=True)
class Home:
    root: Path

    @staticmethod
    def default() -> "Home":
        data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
        return Home(Path(os.environ.get("COTENSOR_HOME") or Path(data, "cotensor")).expanduser().absolute())

    @property
    def ledger(self) -> Path:
        return self.root / "ledger.sqlite"

    @property
    def checkpoint(self) -> Path:
        return self.root / "checkpoint.json"

    @property
    def signing_key(self) -> Path:
        return self.root / "verifier" / "signing.key"

    @property
    def builds(self) -> Path:
        return self.root / "builds"

    @property
    def verifier_builds(self) -> Path:
        """Apart from the workers', which a verifier does not trust."""
        return self.root / "verifier" / "builds"

    @property
    def trusted_keys(self) -> Path:
        return self.root / "trusted"

    def lock(self, name: str) -> Path:
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.root / "locks").mkdir(exist_ok=True)
        except OSError as error:
            raise UnavailableError(
                f"{self.root} cannot be used: {error.strerror}", "Set COTENSOR_HOME to a writable folder"
            ) from None
        return self.root / "locks" / name

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        with self.lock(name).open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    @contextmanager
    def lease(self, campaign: str) -> Iterator[None]:
        """The right to run a campaign. The operating system takes it back from a process that dies."""
        with self.lock(campaign).open("a") as file:
            for _ in range(20):  # `is_leased` holds the file for an instant
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(0.01)
            else:
                raise CotensorError(f"campaign {campaign} is already running", "Wait for it, or cancel it")
            yield

    def is_leased(self, campaign: str) -> bool:
        try:
            with (self.root / "locks" / campaign).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


def write_whole(path: Path, content: bytes, mode: int = 0o644) -> None:
    """A reader, or a crash, sees the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        os.fchmod(file.fileno(), mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)
