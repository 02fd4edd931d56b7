"""From a file on this machine to a request. The server opens no path, so what the file names travels with it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pydantic import ValidationError

from cotensor.folder import Folder, path_at
from cotensor.service.messages import NewCampaign
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.campaign_file.document import Entry
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.network import Network


def from_file(
    path: str | os.PathLike[str],
    /,
    *,
    target: str | None = None,
    search: str | None = None,
    evaluations: int | None = None,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
) -> NewCampaign:
    """Any file that `cotensor run` takes, unless it holds Python. The keywords are its flags."""
    return Upload(path, Overrides(target, search, evaluations, seed, dims or {})).request


class Upload:
    def __init__(self, path: str | os.PathLike[str], overrides: Overrides) -> None:
        folder = Folder(path, overrides.dims, permit=None)
        root, liberty = folder.root, None
        workload: Entry | Network | None = root if isinstance(root, Network) else None
        self._paths = {"workload" if workload else "campaign": folder.path}
        if entry := path_at(root, "workload"):
            workload, self._paths["workload"] = folder.workload(entry), folder.beside(entry)
        if entry := path_at(root, "technology", "liberty"):
            liberty, self._paths["liberty"] = folder.liberty(entry).decode(errors="replace"), folder.beside(entry)
        try:
            self.request = NewCampaign(
                campaign=root.source if isinstance(root, Entry) else None,
                workload=workload.source if isinstance(workload, Entry) else workload,
                liberty=liberty,
                name=folder.name,
                target=overrides.target,
                search=overrides.search,
                evaluations=overrides.evaluations,
                seed=overrides.seed,
                dims={} if isinstance(workload, Network) else dict(overrides.dims),  # a network is sized as it is read
            )
        except ValidationError as error:
            field = str(error.errors()[0]["loc"][0])
            raise InputError(f"{field} is too long, or is not text", "Retype it", key=(field,)) from None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Gives the files in a server's errors the names that they have here."""
        try:
            yield
        except CotensorError as error:
            if error.file in self._paths:
                error.file = str(self._paths[error.file])
            raise
