"""What the launcher needs from a kind of device."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from cotensor_tools.runtime.arrays import Array, Library
from cotensor_world.program import Executable


class Pointer(NamedTuple):
    address: int


class Planes(NamedTuple):
    """A `TensorMap` for one call."""

    address: int
    element_bytes: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, int]
    rounds_to_tf32: bool


Argument = Pointer | Planes | float | int
Entry = Callable[[tuple[int, ...], Sequence[Argument], int], None]
"""Takes the grid, the arguments and a stream."""


class Backend(Protocol):
    library: Library
    """The kind of array that lives on this device."""

    def entered(self, device: int) -> AbstractContextManager[int]:
        """Makes current the device that serves arrays held on `device`, and gives its number. It may refuse."""

    def load(self, executable: Executable) -> list[Entry]:
        """One entry for each launch, on the current device."""

    def upload(self, array: Array) -> Array:
        """From a dense NumPy array."""

    def download(self, array: Array) -> Array: ...
