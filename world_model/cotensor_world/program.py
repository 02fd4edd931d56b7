"""What a launcher must know of a compiled variant. Nothing here depends on how it was lowered."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cotensor_world.region import Signature
from cotensor_world.sizes import Range, Shape, Size

ALIGNMENT = 16
"""Bytes. Every tensor that a kernel is given starts on such a boundary, and is dense in row-major order."""


@dataclass(frozen=True)
class Launch:
    entry: str
    blocks: Size
    max_blocks: int
    threads: int
    shared_bytes: int


@dataclass(frozen=True)
class Program:
    """Every entry takes the inputs, the outputs, one scratch buffer and the variable dimensions, in that order."""

    signature: Signature
    envelope: Mapping[str, Range]
    tuned_for: Shape | None
    scratch_bytes: Size
    launches: tuple[Launch, ...]

    def covers(self, shape: Shape) -> bool:
        return all(known.holds(shape[name]) for name, known in self.envelope.items())


@dataclass(frozen=True)
class Executable:
    program: Program
    binary: bytes


def dispatch(programs: Sequence[Program], shape: Shape) -> int | None:
    """Which program serves `shape`: of those that cover it, the one tuned nearest by ratio, else a fallback."""

    def distance(index: int) -> float:
        tuned = programs[index].tuned_for
        return math.inf if tuned is None else sum(abs(math.log(tuned[name] / shape[name])) for name in shape)

    return min((index for index, program in enumerate(programs) if program.covers(shape)), key=distance, default=None)
