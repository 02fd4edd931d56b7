"""A campaign file on disk, and the files beside it that it names."""

import os
from collections.abc import Mapping
from pathlib import Path

from cotensor.importers.formats import read_file
from cotensor.importers.liberty import read_liberty
from cotensor_world.campaign_file.document import Entry
from cotensor_world.errors import InputError, excerpt
from cotensor_world.network import Network


class Folder:
    def __init__(self, path: str | os.PathLike[str], dims: Mapping[str, int]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"the campaign is a {type(path).__name__}", "Give the path of a campaign or workload file")
        self.path, self._dims = Path(path), dims
        self.root = read_file(self.path, dims)
        self.name = "".join(filter(str.isprintable, self.path.stem))[:100] or "campaign"

    def beside(self, entry: Entry) -> Path:
        return self.path.parent / entry.text().replace("\\", "/")

    def workload(self, entry: Entry) -> Entry | Network:
        path = self.beside(entry)
        if not os.path.isfile(path):
            raise entry.error(
                f"there is no workload file {excerpt(str(path), 200)}",
                "Give its path from this file's folder, or write the workload here",
            )
        return read_file(path, self._dims)

    def liberty(self, entry: Entry) -> bytes:
        with entry.blamed():
            return read_liberty(self.beside(entry))


def path_at(root: Entry | Network, *key: str) -> Entry | None:
    """The entry there, if it names a file."""
    entry = root.find(*key) if isinstance(root, Entry) else None
    return entry if entry and entry.key == key and entry.is_scalar and not entry.is_empty else None
