"""What the runner process does."""

import pkgutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from cotensor_tools.baseline.interpreter import Interpreter
from cotensor_tools.baseline.libraries import Eager, TorchEager, best_library
from cotensor_tools.runtime.arrays import CUPY, Array
from cotensor_tools.runtime.calls import Bound
from cotensor_tools.runtime.kernel import Kernel
from cotensor_tools.timing.lookups import Lookups
from cotensor_tools.timing.rig import Effort, Operands, Rig, Setting
from cotensor_world.contract import RegionSource
from cotensor_world.device import Device
from cotensor_world.dtypes import DType
from cotensor_world.errors import GuardError
from cotensor_world.program import Executable
from cotensor_world.records import Measured
from cotensor_world.region import Signature, Take
from cotensor_world.sizes import Shape


@dataclass(frozen=True)
class Placement:
    """An array in shared memory."""

    offset: int
    shape: tuple[int, ...]
    dtype: DType
    broadcast: bool = False
    """Along its last axis."""


@dataclass(frozen=True)
class Placed:
    """A call in shared memory."""

    inputs: Sequence[Placement | float | int]
    outputs: Sequence[Placement]
    scratch: Placement


class Service:
    def __init__(self, rig: str) -> None:
        self._rig_name = rig
        self._operands: list[tuple[object, list[Operands]]] = []
        self._attachment = ExitStack()
        self._memory: Array = None
        self._kernel: Kernel | None = None
        self._foreign = False
        self._round: Callable[[], float] | None = None

    def _limits(self, foreign: bool) -> AbstractContextManager[object]:
        return self._rig.confined() if foreign else nullcontext()

    @cached_property
    def _rig(self) -> Rig:
        return pkgutil.resolve_name(self._rig_name)()  # type: ignore[no-any-return]

    @cached_property
    def _library(self) -> Eager:
        return best_library(on_gpu=self._rig.backend.library is CUPY)

    def _sets(self, signature: Signature, takes: Sequence[Take], shape: Shape) -> list[Operands]:
        """Those of the last shape are kept, since timings come in runs."""
        key = signature, shape, Lookups.of(signature, takes, shape)
        if not self._operands or self._operands[0][0] != key:
            self._operands.clear()
            self._operands.append((key, self._rig.operands(signature, shape, takes)))
        return self._operands[0][1]

    def describe(self) -> Device:
        return self._rig.describe()

    def measure(self, executable: Executable, shape: Shape, effort: Effort, energy: bool) -> Measured:
        kernel, program = Kernel(self._rig.backend, [executable]), executable.program
        sets, scratch = (
            self._sets(program.signature, program.takes, shape),
            self._rig.allocate(program.scratch_bytes.at(shape)),
        )
        calls = [kernel.bind(one.inputs, one.outputs, scratch) for one in sets]
        with self._limits(program.foreign):
            return self._rig.measure(calls, effort, energy=energy, restore=sets[0].restore)

    def baseline_name(self) -> str:
        return self._library.name

    def measure_baseline(self, source: RegionSource, shape: Shape, effort: Effort, energy: bool) -> Measured:
        library, signature = self._library, source.region.signature
        with self._rig.shared_with_torch() if isinstance(library, TorchEager) else nullcontext():
            sets = self._sets(signature, source.region.takes, shape)
            if sets[0].restore:  # a kernel may have written over them; the baseline makes new arrays
                sets[0].restore()
            inputs = [
                [
                    library.adopt(value) if tensor.shape else value
                    for tensor, value in zip(signature.inputs, one.inputs, strict=True)
                ]
                for one in sets
            ]
            run = Interpreter(source.region, shape, library, inputs[0])
            if run.working_bytes > self._rig.free_bytes():
                raise MemoryError("its intermediate tensors would not fit")
            return self._rig.measure([partial(run, arguments) for arguments in inputs], effort, energy=energy)

    def load(self, executables: Sequence[Executable]) -> None:
        self._kernel = Kernel(self._rig.backend, executables)
        self._foreign = any(executable.program.foreign for executable in executables)

    def attach(self, handle: str | None, size: int) -> None:
        """Uses another process's memory from now on, or none."""
        self._memory = self._round = None
        self._attachment.close()
        if handle is not None:
            self._memory = self._attachment.enter_context(self._rig.attach(handle, size))

    def _arrays(self, call: Placed) -> list[Any]:
        items = (*call.inputs, *call.outputs, call.scratch)
        return [self._array(item) if isinstance(item, Placement) else item for item in items]

    def _array(self, place: Placement) -> Array:
        array = self._rig.carve(self._memory, place.offset, place.shape, place.dtype)
        return np.broadcast_to(array[..., :1], place.shape) if place.broadcast else array  # CuPy's answer too

    def _bind(self, call: Placed, arrays: Sequence[Any]) -> Bound:
        assert self._kernel
        return self._kernel.bind(arrays[: len(call.inputs)], arrays[len(call.inputs) : -1], arrays[-1])

    def launch(self, call: Placed, setting: Setting) -> str | None:
        """Runs the loaded kernel to its end. Returns the guard's refusal, or its report of an index out of range."""
        try:
            with self._rig.staged(self._arrays(call), setting) as arrays:
                launch = self._bind(call, arrays)
                with self._limits(self._foreign):
                    launch()
                self._rig.finish()
                launch.check()
        except GuardError as refusal:
            return str(refusal)
        return None

    def rotation_bytes(self) -> int:
        return self._rig.rotation_bytes()

    def rehearse(self, calls: Sequence[Placed]) -> None:
        """Makes a round of these calls of the loaded kernel."""
        self._round = self._rig.cold_round([self._bind(call, self._arrays(call)) for call in calls])

    def round(self) -> float:
        assert self._round
        with self._limits(self._foreign):
            return self._round()
