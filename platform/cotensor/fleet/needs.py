"""Jobs, what they need, and what slots offer. A job goes only to a slot that offers exactly its need."""

from enum import StrEnum, auto
from functools import cached_property

from cotensor.execution.orders import Order
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.device import Device
from cotensor_world.records import Identified, Tool
from cotensor_world.values import Value

TRIES = 3


class Work(StrEnum):
    COMPILE = auto()
    MEASURE = auto()
    SIMULATE = auto()
    SYNTHESISE = auto()
    VERIFY = auto()

    @staticmethod
    def of(tool: Tool, target: str) -> "Work":
        if tool in (Tool.COMPILE, Tool.SYNTHESISE):
            return Work(tool.value)
        return Work.SIMULATE if TOOLCHAINS[target].simulated else Work.MEASURE


class Need(Value):
    work: Work
    target: str
    device: Device | None
    """None where any machine gives the same result."""
    versions: dict[str, str]

    @staticmethod
    def on(device: Device | None, work: Work, target: str, versions: dict[str, str]) -> "Need":
        toolchain = TOOLCHAINS[target]
        anywhere = toolchain.simulated or (work is Work.COMPILE and not toolchain.shares_host)
        return Need(work=work, target=target, device=None if anywhere else device, versions=versions)

    @cached_property
    def queue(self) -> str:
        return f"cotensor.{self.work}.{self.target}.{self.content_hash()[:16]}"

    def __str__(self) -> str:
        return f"{self.work} {self.target}"


class Verify(Value):
    candidates: tuple[str, ...]
    after: int
    """How many verdicts the campaign had. It tells a new request from an earlier one."""
    keys: tuple[str, ...]
    """Those that the server trusts."""


class Pack(Value):
    design: str
    keys: tuple[str, ...]


class Job(Identified):
    campaign: str
    need: Need
    order: Order | Verify | Pack


class Offer(Value):
    """What one slot announces."""

    name: str
    needs: tuple[Need, ...]
    key: str | None = None
    """A verifier's."""

    def meets(self, need: Need) -> bool:
        return any(own.queue == need.queue for own in self.needs)

    def takes(self, job: Job) -> bool:
        return self.meets(job.need) and (not isinstance(job.order, Verify | Pack) or self.key in job.order.keys)
