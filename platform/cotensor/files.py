"""Reads campaign and workload files from disk."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cotensor.folder import Folder
from cotensor.importers.liberty import identify_liberty
from cotensor.importers.problems.recognition import UNTRUSTED, Permit
from cotensor_agents.methods import default_search, methods
from cotensor_tools.targets import local_target
from cotensor_world.campaign_file.campaign import Overrides, Surroundings, read_campaign
from cotensor_world.campaign_file.document import Entry
from cotensor_world.device import Library
from cotensor_world.errors import InputError
from cotensor_world.imports import ImportCheck
from cotensor_world.network import Network


class WrittenCampaign(ABC):
    """A contract, and where each part of it was written. A subclass says what the paths in it may reach."""

    def __init__(self, root: Entry | Network, name: str, overrides: Overrides, target: Callable[[], str]) -> None:
        self.attachments: list[bytes] = []
        self.checks: list[ImportCheck] = []
        self._root = root
        self.contract = read_campaign(
            root, overrides, Surroundings(name, target, list(methods()), default_search, self._workload, self._library)
        )

    @abstractmethod
    def _workload(self, entry: Entry) -> Entry | Network: ...

    @abstractmethod
    def _liberty(self, entry: Entry) -> bytes: ...

    def _library(self, entry: Entry) -> Library:
        self.attachments.append(self._liberty(entry))
        with entry.blamed():
            return identify_liberty(entry.text().replace("\\", "/").rpartition("/")[2], self.attachments[-1])

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Puts a line of this file on errors that are found once the device is known."""
        try:
            yield
        except InputError as error:
            if error.key and error.file is None and isinstance(self._root, Entry):
                error.file, error.line = self._root.file, self._root.find(*error.key).line
            raise


class CampaignFile(WrittenCampaign):
    def __init__(
        self,
        path: str | os.PathLike[str],
        overrides: Overrides,
        target: Callable[[], str] = local_target,
        permit: Permit | None = UNTRUSTED,
    ) -> None:
        """`permit` is None for a file that is on its way to a server."""
        self._folder = Folder(path, overrides.dims, permit)
        super().__init__(self._folder.root, self._folder.name, overrides, target)
        if made := self._folder.made:
            self.checks.append(made.check)
            self.attachments += made.attachments
        elif permit and permit.workloads:
            cause = "--workloads is for a FlashInfer-Bench definition, and this is none"
            raise InputError(cause, "Leave it out", file=str(path))

    def _workload(self, entry: Entry) -> Entry | Network:
        return self._folder.workload(entry)

    def _liberty(self, entry: Entry) -> bytes:
        return self._folder.liberty(entry)
