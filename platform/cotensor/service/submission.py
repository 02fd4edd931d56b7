"""From a request to a contract. Nothing here opens a path."""

import re
from collections.abc import Callable
from typing import NoReturn

from cotensor.files import WrittenCampaign
from cotensor.importers.problems.recognition import refuse_code
from cotensor.service import limits
from cotensor.service.messages import NewCampaign
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.campaign_file.document import MAX_BYTES, Entry, entry_of, load
from cotensor_world.campaign_file.network import read_network
from cotensor_world.campaign_file.workload import read_name
from cotensor_world.contract import Layer
from cotensor_world.errors import InputError
from cotensor_world.network import Network

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Submission(WrittenCampaign):
    """A `cotensor.campaigns.Draft`. Errors call its texts `campaign`, `workload` and `liberty`."""

    def __init__(self, request: NewCampaign, default_target: Callable[[], str]) -> None:
        self._request, self._workload_used = request, False
        self._nodes: dict[str, int] = {}
        self._tasks: set[object] = set()
        _hold(request.evaluations or 0, limits.EVALUATIONS, "evaluations", ("evaluations",))
        overrides = Overrides(request.target, request.search, request.evaluations, request.seed, request.dims)
        name = "campaign" if request.name is None else read_name(entry_of(request.name, None, ("name",)))
        if request.campaign is not None:
            root: Entry | Network = _document(request.campaign, "campaign")
        elif request.workload is not None:
            root = self._given_workload(request.workload)
        else:
            raise InputError("the request has no campaign", "Send its text as 'campaign'", key=("campaign",))
        super().__init__(root, name, overrides, default_target)
        if request.workload is not None and not self._workload_used:
            _unused("workload", "workload")
        if request.liberty is not None and not self.attachments:
            _unused("liberty", "technology.liberty")
        budget = self.contract.budget
        with self.blamed():
            for layer in self.contract.workload:
                self._count(layer)
            _hold(budget.evaluations, limits.EVALUATIONS, "evaluations", ("budget", "evaluations"))
            _hold(budget.seconds, limits.SECONDS, "seconds of search", ("budget", "time"))
            _hold(budget.tokens, limits.TOKENS, "tokens", ("budget", "tokens"))
            _hold(budget.profiles, limits.PROFILES, "profiles", ("budget", "profiles"))
            _hold(budget.idle, limits.IDLE_SECONDS, "idle seconds", ("budget", "idle"))

    def _workload(self, entry: Entry) -> Entry | Network:
        if self._request.workload is None:
            raise entry.error(
                "a server opens no path", "Write the workload here, or send it as the request's 'workload'"
            )
        return self._given_workload(self._request.workload)

    def _given_workload(self, workload: str | Network) -> Entry | Network:
        self._workload_used = True
        if isinstance(workload, str):
            return _document(workload, "workload")
        if self._request.dims:
            raise InputError("a network has no dimensions to set", "Change its layers' sizes", key=("dims",))
        return read_network(workload, "workload", self._count)

    def _liberty(self, entry: Entry) -> bytes:
        if self._request.liberty is None:
            raise entry.error("a server opens no path", "Send the library's text as the request's 'liberty'")
        return _encoded(self._request.liberty, "liberty")

    def _count(self, layer: Layer) -> None:
        self._nodes[layer.source.id] = len(layer.source.region.nodes)
        self._tasks.update((layer.source.id, frozenset(shape.items())) for shape in layer.shapes)
        _hold(sum(self._nodes.values()), limits.NODES, "operations in its distinct regions", ("workload",))
        _hold(len(self._tasks), limits.TASKS, "distinct pairs of a region and a shape", ("workload",))


def _document(text: str, file: str) -> Entry:
    refuse_code(file, (content := _encoded(text, file))[: MAX_BYTES + 1])
    return load(content, file)


def _encoded(text: str, file: str) -> bytes:
    if found := _NOT_TEXT.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(f"U+{ord(found[0]):04X} is not text", "Remove it", file=file, line=line)
    return text.encode()


def _hold(amount: float, most: int, what: str, key: tuple[str, ...]) -> None:
    if amount > most:
        cause = f"a campaign on a server may have at most {most:,} {what}"
        raise InputError(cause, "Ask for less, or run it without a server", code="limit", key=key)


def _unused(field: str, key: str) -> NoReturn:
    cause = f"the request has a '{field}' that the campaign does not name"
    raise InputError(cause, f"Leave it out, or set {key} to any file name", key=(field,))
