"""From a problem that the user trusts to a workload."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cotensor.importers.problems.recognition import Permit, Problem, text_of
from cotensor_world.errors import InputError
from cotensor_world.imports import ImportCheck
from cotensor_world.network import Network

MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Made:
    name: str
    network: Network
    check: ImportCheck
    attachments: tuple[bytes, ...] = ()

    @staticmethod
    def of(name: str, network: Network, check: ImportCheck, notes: Sequence[str], *attachments: bytes) -> "Made":
        """The network's regions are those of the check, but for narrower ranges."""
        check = check.model_copy(update={"regions": tuple(dict.fromkeys(layer.source.id for layer in network.layers))})
        return Made(name, network.model_copy(update={"notes": (*network.notes, *notes)}), check, attachments)


def import_problem(problem: Problem, path: Path, content: bytes, dims: Mapping[str, int], permit: Permit) -> Made:
    from cotensor.importers.problems import flashinfer, kernelbench

    if len(content) > MAX_BYTES:
        raise InputError(f"the file passes the limit of {MAX_BYTES >> 20} MiB", "Check that it is the right file")
    text = text_of(content).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if problem is Problem.DEFINITION:
        return flashinfer.import_definition(path, text, dims, Path(permit.workloads) if permit.workloads else None)
    if permit.workloads:
        raise InputError(f"--workloads is for {Problem.DEFINITION}, and this is {problem}", "Leave it out")
    return kernelbench.import_model(path, text, dims)
