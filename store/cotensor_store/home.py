"""The folder that holds one installation's ledger, keys and locks."""

import os
import tempfile
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from cotensor_store.locks import FileLocks
from cotensor_world.errors import UnavailableError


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
    def unsigned(self) -> Path:
        """There until the first checkpoint, so that a deleted checkpoint does not look like one yet to come."""
        return self.root / "verifier" / "no-checkpoint-yet"

    @property
    def signing_key(self) -> Path:
        return self.root / "verifier" / "signing.key"

    @property
    def public_key(self) -> Path:
        """Of the signing key."""
        return self.root / "verifier" / "signing.pub"

    @property
    def builds(self) -> Path:
        return self.root / "builds"

    @property
    def calibrations(self) -> Path:
        return self.root / "calibrations"

    @property
    def verifier_builds(self) -> Path:
        """Apart from the workers', which a verifier does not trust."""
        return self.root / "verifier" / "builds"

    @property
    def trusted_keys(self) -> Path:
        return self.root / "trusted"

    @property
    def locks(self) -> Path:
        """Asking for it makes the folder."""
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.root / "locks").mkdir(exist_ok=True)
        except OSError as error:
            raise UnavailableError(
                f"{self.root} cannot be used: {error.strerror}", "Set COTENSOR_HOME to a writable folder"
            ) from None
        return self.root / "locks"

    def locked(self, name: str) -> AbstractContextManager[object]:
        """Among the processes that use this folder."""
        return FileLocks(self.locks).hold(name)


def write_whole(path: Path, content: bytes, mode: int = 0o644) -> None:
    """A reader, or a crash, sees the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        os.fchmod(file.fileno(), mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    replace(Path(file.name), path)


def replace(source: Path, path: Path) -> None:
    """On disk when it returns."""
    os.replace(source, path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every file system can
            os.fsync(folder)
    finally:
        os.close(folder)
