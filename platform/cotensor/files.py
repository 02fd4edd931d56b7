"""Reads campaign files from disk."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cotensor.importers.liberty import read_liberty
from cotensor_agents.searchers import SEARCHERS
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.campaign_file.campaign import Overrides, Surroundings, read_campaign
from cotensor_world.campaign_file.document import MAX_BYTES, Entry, load
from cotensor_world.device import Library
from cotensor_world.errors import InputError, UnavailableError, excerpt


def default_target() -> str:
    for name, toolchain in TOOLCHAINS.items():
        with suppress(UnavailableError):
            toolchain.require_hardware()
            return name
    raise AssertionError("the cpu target needs no hardware")


def _document(path: Path) -> Entry:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = f"the file cannot be read: {getattr(error, 'strerror', None) or error}"
        raise InputError(cause, "Give the path of a campaign or workload file", file=str(path)) from None
    return load(content, str(path))


class CampaignFile:
    def __init__(self, path: str | os.PathLike[str], overrides: Overrides) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"the campaign is a {type(path).__name__}", "Give the path of a campaign or workload file")
        self._path = Path(path)
        self._root = _document(self._path)
        name = "".join(filter(str.isprintable, self._path.stem))[:100] or "campaign"
        self.contract = read_campaign(
            self._root, overrides, Surroundings(name, default_target, list(SEARCHERS), self._workload, self._liberty)
        )

    def _beside(self, entry: Entry) -> Path:
        return self._path.parent / entry.text().replace("\\", "/")

    def _liberty(self, entry: Entry) -> Library:
        with entry.blamed():
            return read_liberty(self._beside(entry))

    def _workload(self, entry: Entry) -> Entry:
        path = self._beside(entry)
        if not os.path.isfile(path):
            raise entry.error(
                f"there is no workload file {excerpt(str(path), 200)}",
                "Give its path from this file's folder, or write the workload here",
            )
        return _document(path)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Puts a line of this file on errors that are found once the device is known."""
        try:
            yield
        except InputError as error:
            if error.key and error.file is None:
                error.file, error.line = self._root.file, self._root.find(*error.key).line
            raise
