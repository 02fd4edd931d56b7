"""A campaign file on disk, and the files beside it that it names."""

import os
from collections.abc import Mapping
from pathlib import Path

from cotensor.importers.formats import read_file
from cotensor.importers.liberty import read_liberty
from cotensor.importers.problems.importing import Made, import_problem
from cotensor.importers.problems.recognition import Permit, Problem, require_trust
from cotensor_world.campaign_file.document import Entry
from cotensor_world.errors import InputError, excerpt
from cotensor_world.network import Network


class Folder:
    def __init__(self, path: str | os.PathLike[str], dims: Mapping[str, int], permit: Permit | None) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"the campaign is a {type(path).__name__}", "Give the path of a campaign or workload file")
        self.path, self._dims, self._permit = _file(Path(path)), dims, permit
        self.made: Made | None = None
        """What became of a file that holds Python."""
        self.root = read_file(self.path, dims, self._problem)
        name = self.made.name if self.made else self.path.stem
        self.name = "".join(filter(str.isprintable, name))[:100] or "campaign"

    def _problem(self, problem: Problem, path: Path, content: bytes) -> Network:
        permit = require_trust(problem, self._permit)
        self.made = import_problem(problem, path, content, self._dims, permit)
        return self.made.network

    def beside(self, entry: Entry) -> Path:
        return self.path.parent / entry.text().replace("\\", "/")

    def workload(self, entry: Entry) -> Entry | Network:
        path = _file(self.beside(entry))
        if not os.path.isfile(path):
            raise entry.error(
                f"there is no workload file {excerpt(str(path), 200)}",
                "Give its path from this file's folder, or write the workload here",
            )
        return read_file(path, self._dims, self._problem)

    def liberty(self, entry: Entry) -> bytes:
        with entry.blamed():
            return read_liberty(self.beside(entry))


def _file(path: Path) -> Path:
    """SOL-ExecBench keeps each problem in a folder, and knows it by that."""
    return inside if os.path.isfile(inside := path / "definition.json") else path


def path_at(root: Entry | Network, *key: str) -> Entry | None:
    """The entry there, if it names a file."""
    entry = root.find(*key) if isinstance(root, Entry) else None
    return entry if entry and entry.key == key and entry.is_scalar and not entry.is_empty else None
