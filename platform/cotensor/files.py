"""Reads campaign and workload files from disk."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cotensor.importers.formats import read_file
from cotensor.importers.liberty import identify_liberty, read_liberty
from cotensor_agents.methods import default_search, methods
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.campaign_file.campaign import Overrides, Surroundings, read_campaign
from cotensor_world.campaign_file.document import Entry
from cotensor_world.device import Library
from cotensor_world.errors import InputError, UnavailableError, excerpt
from cotensor_world.network import Network


def default_target() -> str:
    for name, toolchain in TOOLCHAINS.items():
        with suppress(UnavailableError):
            toolchain.require_hardware()
            return name
    raise AssertionError("the cpu target needs no hardware")


class CampaignFile:
    def __init__(self, path: str | os.PathLike[str], overrides: Overrides) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"the campaign is a {type(path).__name__}", "Give the path of a campaign or workload file")
        self._path, self._dims = Path(path), overrides.dims
        self.attachments: list[bytes] = []
        self._root = read_file(self._path, self._dims)
        name = "".join(filter(str.isprintable, self._path.stem))[:100] or "campaign"
        self.contract = read_campaign(
            self._root,
            overrides,
            Surroundings(name, default_target, list(methods()), default_search, self._workload, self._liberty),
        )

    def _beside(self, entry: Entry) -> Path:
        return self._path.parent / entry.text().replace("\\", "/")

    def _liberty(self, entry: Entry) -> Library:
        with entry.blamed():
            self.attachments.append(read_liberty(path := self._beside(entry)))
            return identify_liberty(path.name, self.attachments[-1])

    def _workload(self, entry: Entry) -> Entry | Network:
        path = self._beside(entry)
        if not os.path.isfile(path):
            raise entry.error(
                f"there is no workload file {excerpt(str(path), 200)}",
                "Give its path from this file's folder, or write the workload here",
            )
        return read_file(path, self._dims)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Puts a line of this file on errors that are found once the device is known."""
        try:
            yield
        except InputError as error:
            if error.key and error.file is None and isinstance(self._root, Entry):
                error.file, error.line = self._root.file, self._root.find(*error.key).line
            raise
