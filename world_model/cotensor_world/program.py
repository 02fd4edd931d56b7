"""What a launcher must know of a compiled variant. Nothing here depends on how it was lowered."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from cotensor_world.region import Signature, Take
from cotensor_world.sizes import Range, Shape, Size
from cotensor_world.values import digest

ALIGNMENT = 16
"""Bytes. Every tensor that a kernel is given starts on such a boundary, and is dense in row-major order."""
FLAG_BYTES = 4
"""Where a region has a take, scratch starts with a 32-bit flag, which the launcher clears before the first entry.

A kernel that meets an index out of range stays inside its tensors, and sets the flag to the number of that take.
"""


@dataclass(frozen=True)
class TensorMap:
    """Describes planes of a tensor to a GPU's copy engine, which moves one box of a plane at a time."""

    argument: int
    """Which of the entry's arguments points to the tensor."""
    start: Size
    """Bytes from that pointer."""
    element_bytes: int
    extents: tuple[Size, Size, Size]
    """Elements in a line, lines in a plane, and planes."""
    strides: tuple[Size, Size]
    """Bytes between lines, and between planes."""
    box: tuple[int, int]
    """Elements and lines. In shared memory, its lines are swizzled over their own length."""
    rounds_to_tf32: bool = False


@dataclass(frozen=True)
class Launch:
    entry: str
    blocks: Size
    max_blocks: int
    threads: int
    shared_bytes: int
    maps: tuple[TensorMap, ...] = ()
    """Its entry takes these too, after the other arguments."""
    cluster: int = 1
    """Blocks that run together. The entry itself says so, and the launcher need not."""
    deeper: tuple[Size, ...] = ()
    """The grid's other dimensions, if it has any."""
    block: tuple[int, ...] = ()
    """How the threads are arranged, if not in a row."""

    def grid(self, shape: Shape) -> tuple[int, ...]:
        return min(self.blocks.at(shape), self.max_blocks), *(size.at(shape) for size in self.deeper)


@dataclass(frozen=True)
class Program:
    """Every entry takes the inputs, the outputs, one scratch buffer and the variable dimensions, in that order."""

    signature: Signature
    envelope: Mapping[str, Range]
    tuned_for: Shape | None
    scratch_bytes: Size
    launches: tuple[Launch, ...]
    takes: tuple[Take, ...] = ()
    """The region's."""
    foreign: bool = False
    """Somebody else wrote it, so a runner holds it to tighter limits."""

    def covers(self, shape: Shape) -> bool:
        return all(known.holds(shape[name]) for name, known in self.envelope.items())

    @property
    def parameters(self) -> str:
        """A letter for each of an entry's: P for a pointer, f for a float, q for a 64-bit integer."""
        signature = self.signature
        inputs = ("P" if tensor.shape else "f" if tensor.dtype.is_float else "q" for tensor in signature.inputs)
        return "".join(inputs) + "P" * (len(signature.outputs) + 1) + "q" * len(signature.dims)


class Admitted(Protocol):
    """A variant that may run. Its binary may be made only when it is asked for."""

    @property
    def program(self) -> Program: ...

    @property
    def digest(self) -> str: ...

    @property
    def binary(self) -> bytes: ...


@dataclass(frozen=True)
class Executable:
    program: Program
    binary: bytes

    @property
    def digest(self) -> str:
        return digest(self.binary)


def ranked(programs: Sequence[Program], shape: Shape) -> list[int]:
    """The programs that cover `shape`: first the one that was tuned nearest by ratio, and last a fallback."""

    def distance(index: int) -> float:
        tuned = programs[index].tuned_for
        return math.inf if tuned is None else sum(abs(math.log(tuned[name] / shape[name])) for name in shape)

    return sorted((index for index, program in enumerate(programs) if program.covers(shape)), key=distance)
