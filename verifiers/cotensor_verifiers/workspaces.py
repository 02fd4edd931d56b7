"""Where the verifier does its arithmetic for each target, and the memory that it shares with the runner."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from cotensor_tools.bandwidth import measured_bandwidth
from cotensor_tools.runner.client import Runner
from cotensor_tools.runtime.gpu import import_cupy
from cotensor_tools.runtime.host import available_memory
from cotensor_tools.timing.cpu import keep_freed_memory, mapped
from cotensor_tools.timing.gpu import free_gpu_bytes
from cotensor_tools.timing.rig import Setting
from cotensor_verifiers.enclosure import Array
from cotensor_verifiers.shapes import Allowance
from cotensor_world.device import Device
from cotensor_world.quantities import Evidence, Quantity

_GPU_PAGE = 2 << 20


class Workspace(ABC):
    xp: Any
    """NumPy or CuPy."""
    piece: int
    """Elements to work on at once."""
    allowance: Allowance
    compiles_on_first_use: bool
    settings: tuple[Setting, ...] = ()
    """Those that a foreign kernel is also launched in."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def shared(self, size: int) -> AbstractContextManager[tuple[Array, str]]:
        """An i8 array, and the handle by which the runner attaches to it."""

    @abstractmethod
    def finish(self) -> None:
        """Makes everything written so far visible to the runner."""

    @abstractmethod
    def bandwidth(self, device: Device, runner: Runner) -> Quantity:
        """The rate that a design's share of the limit is stated against."""


class HostWorkspace(Workspace):
    xp, piece, compiles_on_first_use = np, 1 << 15, False
    allowance = Allowance(small=1 << 18, large=1 << 22, tiled=1 << 18, listed=1 << 23)
    settings = (Setting.FENCED_AFTER, Setting.FENCED_BEFORE)

    def __init__(self) -> None:
        keep_freed_memory()

    def free_bytes(self) -> int:
        return available_memory()

    @contextmanager
    def shared(self, size: int) -> Iterator[tuple[Array, str]]:
        with open(os.memfd_create("cotensor"), "r+b") as file:
            file.truncate(size)
            yield mapped(file.fileno(), size), f"/proc/{os.getpid()}/fd/{file.fileno()}"

    def finish(self) -> None:
        """Writes to shared pages are seen at once."""

    def bandwidth(self, device: Device, runner: Runner) -> Quantity:
        return measured_bandwidth("cpu", device, runner)


class GpuWorkspace(Workspace):
    allowance = Allowance(small=1 << 22, large=1 << 28, tiled=1 << 26, listed=1 << 34)
    compiles_on_first_use = True

    def __init__(self) -> None:
        self.xp = import_cupy()
        self.piece = 1 << min(24, (self.xp.cuda.Device().mem_info[1] >> 12).bit_length() - 1)

    def free_bytes(self) -> int:
        working_space = 256 * self.piece
        return free_gpu_bytes() - working_space

    @contextmanager
    def shared(self, size: int) -> Iterator[tuple[Array, str]]:
        cuda = self.xp.cuda
        if size > cuda.Device().mem_info[0] // 2:
            self.xp.get_default_memory_pool().free_all_blocks()
        # An allocation of its own, in whole pages: a handle gives away all of the allocation that it points into.
        memory = cuda.Memory(-(-size // _GPU_PAGE) * _GPU_PAGE)
        yield (
            self.xp.ndarray(size, "int8", cuda.MemoryPointer(memory, 0)),
            bytes(cuda.runtime.ipcGetMemHandle(memory.ptr)).hex(),
        )

    def finish(self) -> None:
        self.xp.cuda.Device().synchronize()

    def bandwidth(self, device: Device, runner: Runner) -> Quantity:
        return Quantity(value=device.peak_bandwidth, unit="B/s", evidence=Evidence.DECLARED)


WORKSPACES: dict[str, Callable[[], Workspace]] = {"cuda": GpuWorkspace, "cpu": HostWorkspace}
