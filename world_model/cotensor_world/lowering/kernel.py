"""What each target's scheduled stage must offer, so that planning and search are the same for all of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from cotensor_world.contract import Choice
from cotensor_world.device import Cpu, Gpu
from cotensor_world.lowering.lanes import Sized
from cotensor_world.lowering.scalars import Buffer, Scalar
from cotensor_world.lowering.stage import AnyStage
from cotensor_world.lowering.widths import NARROW, Widths
from cotensor_world.program import Launch
from cotensor_world.region import Op
from cotensor_world.sizes import Shape, Size
from cotensor_world.space import Config, Coupling, DesignLayer, Variable

Domains = Mapping[str, tuple[Choice, ...]]
Locate = Callable[[Buffer], tuple[int, Size]]
"""Which of an entry's arguments points to a buffer, and how many bytes past that it starts."""
_OPERATIONS = {
    Op.EXP: 3,
    Op.GATE: 4,
    Op.SIGMOID: 9,
    Op.TANH: 16,
    Op.ERF: 24,
    Op.LOG: 22,
    Op.SIN: 30,
    Op.COS: 30,
    Op.POW: 60,
    Op.DIV: 2,
}


@dataclass(frozen=True)
class Estimate:
    seconds: float
    limited_by: str


def powers_of_two(first: int, last: int) -> tuple[int, ...]:
    return tuple(1 << bit for bit in range(first.bit_length() - 1, last.bit_length()))


def instructions(values: Iterable[Scalar]) -> int:
    """Roughly, for one element."""
    return sum(_OPERATIONS.get(value.op, 1) for value in values)


def slowest(parts: dict[str, float], fixed: float) -> Estimate:
    """Resources overlap, though not perfectly: the time is a little more than the largest of theirs."""
    seconds = sum(part**3 for part in parts.values()) ** (1 / 3)
    return Estimate(fixed + seconds, "launch" if fixed > seconds else max(parts, key=lambda name: parts[name]))


def choice(name: str, layer: DesignLayer, domain: tuple[Choice, ...], meaning: str) -> Variable:
    return Variable(name, layer, domain, meaning)


class Kernel(ABC):
    """A stage under one schedule."""

    RULES: ClassVar[dict[str, str]]
    """The constraints that `violations` reports, each with what it requires."""
    COUPLINGS: ClassVar[tuple[Coupling, ...]]
    PLAIN: ClassVar[Config]
    """A value for every variable. Together they are legal for almost any stage."""
    PORTABLE: ClassVar[Config]
    """What a fallback pins, so that it needs no optional capability."""
    COSTS_SCRATCH: ClassVar[tuple[str, ...]] = ()
    """The variables that take scratch memory unless they are plain."""
    ANCHORS: ClassVar[tuple[str, ...]] = ()
    """The variables whose values each have an optimum of their own, far from the others."""
    NARROW: ClassVar[int] = NARROW
    threads: int

    def __init__(self, stage: AnyStage, sized: Sized, config: Config) -> None:
        self.stage, self.sized = stage, sized
        self.config = {**self.PLAIN, **config}

    @classmethod
    @abstractmethod
    def on(cls, device: Gpu | Cpu, sized: Sized, config: Config) -> Kernel: ...

    @abstractmethod
    def variables(self) -> list[Variable]:
        """The choices that this stage has on this device, whatever the present schedule."""

    @abstractmethod
    def violations(self) -> Iterator[tuple[str, str]]:
        """Each rule that the schedule breaks, and why."""

    @property
    @abstractmethod
    def estimate(self) -> Estimate: ...

    @abstractmethod
    def character(self) -> Hashable:
        """What makes it fast. An envelope is widened only as far as this stays the same."""

    @abstractmethod
    def launches(self, name: str, locate: Locate) -> list[Launch]: ...

    @cached_property
    def legal(self) -> bool:
        return next(self.violations(), None) is None

    @cached_property
    def widths(self) -> Widths:
        return Widths(self.sized.ranges, self.NARROW)

    @property
    def scratch(self) -> Mapping[Hashable, Size]:
        """The bytes that it needs for itself, under names that no other kernel has."""
        return {}

    @property
    def tallied(self) -> int:
        """How many rows of partial results it leaves for a later stage, if any."""
        return 0

    @property
    def phases(self) -> range:
        """Each must end before the next begins."""
        return range(1)

    @abstractmethod
    def operations(self, shape: Shape) -> int:
        """Roughly, the arithmetic outside any matrix unit."""

    def starts(self, domains: Domains) -> list[dict[str, Choice]]:
        """Where the search for the cost model's best schedule begins. Only `domains` may differ from this one's."""
        return [{}]
