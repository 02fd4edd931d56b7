"""What the launcher needs from a kind of device."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from cotensor_tools.runtime.arrays import Array, Library
from cotensor_tools.runtime.capabilities import Capabilities
from cotensor_world.errors import CotensorError
from cotensor_world.program import Executable, TensorMap
from cotensor_world.sizes import Shape

Word = Any
"""A tensor's address, or a scalar's value."""
Launcher = Callable[[Sequence[Word], int], None]
"""Queues a variant's launches, given the words of inputs, outputs and scratch, and a stream. For one thread only."""
Loaded = Callable[[Shape], Launcher]


class LaunchError(CotensorError):
    """The device would not start a kernel."""

    def __init__(self, cause: str, queued: int) -> None:
        super().__init__(cause, "If an earlier kernel faulted, restart the process")
        self.queued = queued
        """How many of the variant's launches it had taken."""


class Planes(NamedTuple):
    """A `TensorMap` at one shape."""

    start: int
    element_bytes: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, int]
    rounds_to_tf32: bool

    @staticmethod
    def of(mapped: TensorMap, shape: Shape) -> "Planes":
        extents, strides = (tuple(size.at(shape) for size in sizes) for sizes in (mapped.extents, mapped.strides))
        return Planes(mapped.start.at(shape), mapped.element_bytes, extents, strides, mapped.box, mapped.rounds_to_tf32)


class Backend(Protocol):
    library: Library
    """The kind of array that lives on this device."""

    def serving(self, place: int) -> int:
        """The number of the device that serves arrays which are held at `place`. It may refuse."""

    def entered(self, device: int) -> AbstractContextManager[object]:
        """Makes it the current one."""

    def locator(self) -> Callable[[], int] | None:
        """A quick way to ask which is current, unless there is only one."""

    def capabilities(self, device: int) -> Capabilities: ...

    def free_bytes(self, device: int) -> int | None: ...

    def load(self, executable: Executable) -> Loaded:
        """On the current device."""

    def wait(self, stream: int) -> None: ...

    def capturing(self, stream: int) -> bool:
        """Whether work is being recorded in a graph, and not run."""

    def upload(self, array: Array) -> Array:
        """From a dense NumPy array."""

    def download(self, array: Array) -> Array: ...
