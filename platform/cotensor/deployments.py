"""What serves on each device, worked out from the ledger on every reading, so that a lapse shows with no new record."""

import socket
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from cotensor.campaigns import Campaigns
from cotensor_tools.runtime.arrays import HOST
from cotensor_tools.runtime.backend import Backend
from cotensor_ui.deployments import DeploymentSummary, Move
from cotensor_world.contract import Contract
from cotensor_world.deployment import Deployment, purpose_of, succession
from cotensor_world.errors import CotensorError
from cotensor_world.history import History
from cotensor_world.records import Event, Judgement
from cotensor_world.standing import approval_of, verdicts_in_force

_OF_THE_SEARCH = ("name", "budget", "search", "seed", "space", "notes", "kernels")
"""The parts of a contract that say how to look for a design, and not what it must be."""


@dataclass(frozen=True)
class Post:
    """One purpose on one device."""

    entries: Sequence[tuple[Event, Deployment]]
    """The oldest first. There is at least one."""

    @property
    def device(self) -> str:
        return self.entries[0][1].device

    @property
    def designs(self) -> list[str]:
        """Those that rollbacks could return to, and last the one that serves."""
        return succession(record for _, record in self.entries)

    @property
    def campaigns(self) -> dict[str, str]:
        """By design, for all that it ever had."""
        return {record.design: event.campaign for event, record in self.entries}


@dataclass(frozen=True)
class Deployments:
    campaigns: Campaigns
    read: Callable[[str], AbstractContextManager[History]]

    def posts(self, purpose: str | None = None) -> list[Post]:
        """In the order of their first deployments."""
        found: dict[tuple[str, str], list[tuple[Event, Deployment]]] = {}
        for event in self.campaigns.reader.deployments(purpose):
            if isinstance(record := event.record, Deployment):
                found.setdefault((record.purpose, record.device), []).append((event, record))
        return [Post(entries) for entries in found.values()]

    def objection(self, post: Post, design: str) -> CotensorError | None:
        """Why it could not be deployed now."""
        with self.read(post.campaigns[design]) as history:
            try:
                approval_of(history, design, self.campaigns.versions(history))
            except CotensorError as error:
                return error
        return None

    def predecessors(self, post: Post) -> Iterator[str]:
        """Those that are still approved, the latest first."""
        *earlier, serving = post.designs
        return (design for design in reversed(earlier) if design != serving and not self.objection(post, design))

    def summary(self, post: Post) -> DeploymentSummary:
        event, last = post.entries[-1]
        objection = self.objection(post, last.serving) if last.serving else None
        with self.read(event.campaign) as history:
            name = history.contract.name
        return DeploymentSummary(
            device=post.device,
            name=name,
            design=last.serving,
            campaign=post.campaigns.get(last.serving or ""),
            state=objection.code if objection else "approved" if last.serving else "vacant",
            problem=objection.cause if objection else "",
            moves=tuple(Move.of(event.time, record) for event, record in post.entries),
        )

    def involving(self, identifier: str) -> list[Post]:
        """Those that ever had this design, or one of this campaign's."""
        campaign, prefix = self.campaigns.reader.resolve(identifier), identifier.strip().lower()

        def named(design: str, of: str) -> bool:
            return of == campaign and (campaign.startswith(prefix) or design.startswith(prefix))

        return [post for post in self.posts() if any(named(*pair) for pair in post.campaigns.items())]


def deployed_here(campaigns: Campaigns, contract: Contract, backend: Backend) -> Judgement | None:
    """The verdict on the design that is deployed for this contract: on this host, or else on this kind of device."""
    found, host = Deployments(campaigns, lambda name: nullcontext(campaigns.reader.history(name))), socket.gethostname()
    posts = sorted(found.posts(purpose_of(contract)), key=lambda p: (p.device != host, -p.entries[-1][0].sequence))
    for post in filter(lambda some: some.designs, posts):
        history = campaigns.reader.history(post.campaigns[design := post.designs[-1]])
        judgement = verdicts_in_force(history, campaigns.versions(history)).get(design)
        same = history.contract.model_copy(update={name: getattr(contract, name) for name in _OF_THE_SEARCH})
        if not judgement or same != contract or post.device not in (host, judgement.device.name.strip()):
            continue
        here = backend.capabilities(backend.serving(HOST))
        alike = (
            here.resembles(judgement.device) and getattr(judgement.device, "instructions", set()) <= here.instructions
        )
        if post.device == host or alike:
            if not (objection := found.objection(post, design)):
                return judgement
            warnings.warn(
                f"the deployment on {post.device} is passed over, as {objection}", RuntimeWarning, stacklevel=4
            )
    return None
