"""The timing method. A sample is one round of calls, each on inputs of its own that no cache holds."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from cotensor_tools.runtime.arrays import Array, numpy_type
from cotensor_tools.runtime.backend import Backend
from cotensor_tools.timing.lookups import Lookups, spread_indices
from cotensor_world.device import Device
from cotensor_world.dtypes import DType
from cotensor_world.errors import UnavailableError
from cotensor_world.indices import declared, within
from cotensor_world.quantities import Evidence, Quantity, format_amount
from cotensor_world.records import Measured
from cotensor_world.region import Signature, Take, Tensor
from cotensor_world.sizes import Shape

MAX_SETS, MIN_SAMPLES, _PAGE, _PATTERN = 256, 3, 512, 1 << 20
Calls = Sequence[Callable[[], object]]
Restore = Callable[[], None] | None
"""Gives the inputs that calls write over their first values again. Left alone, they might drift to zero or infinity."""


@dataclass(frozen=True)
class Effort:
    """Sampling stops at either limit."""

    samples: int
    seconds: float


QUICK, THOROUGH = Effort(11, 0.15), Effort(41, 0.6)


class Setting(Enum):
    """The surroundings of a tested launch."""

    PLAIN = "as usual"
    PATIENT = "with all the time that any run gets"
    FENCED_AFTER = "with no memory after each tensor, which is aligned to only 16 bytes, and more threads than cores"
    FENCED_BEFORE = "with no memory before each tensor, and one thread"


@dataclass(frozen=True)
class Operands:
    inputs: list[Any]
    outputs: list[Array]
    restore: Restore = None
    """Of this set and all that were made with it."""


class Rig(ABC):
    """One device, as the runner process uses it."""

    backend: Backend
    method: str

    @abstractmethod
    def describe(self) -> Device: ...

    @abstractmethod
    def rotation_bytes(self) -> int:
        """How much memory a round should touch, for the caches to be cold."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def allocate(self, size: int) -> Array:
        """Bytes, as an i8 array."""

    @abstractmethod
    def attach(self, handle: str, size: int) -> AbstractContextManager[Array]:
        """Another process's memory, as an i8 array."""

    @abstractmethod
    def carve(self, memory: Array, offset: int, shape: tuple[int, ...], dtype: DType) -> Array: ...

    @abstractmethod
    def repeat(self, memory: Array, pattern: Array) -> None:
        """Fills an i8 array with copies of a NumPy i8 array."""

    @abstractmethod
    def sampler(self, calls: Calls, restore: Restore = None) -> Callable[[], float]:
        """A function that runs one round, and returns the seconds for each call. Restoring comes first, untimed."""

    @abstractmethod
    def cold_round(self, calls: Calls) -> Callable[[], float]:
        """Like `sampler`, but it empties the caches and then makes each call exactly once."""

    def confined(self) -> AbstractContextManager[object]:
        """Holds foreign code to a limit on memory, where it could take any."""
        return nullcontext()

    def staged(self, arrays: Sequence[Any], setting: Setting) -> AbstractContextManager[Sequence[Any]]:
        """A call's arguments as `setting` wants them. What is written to those reaches these in the end."""
        return nullcontext(arrays)

    @abstractmethod
    def finish(self) -> None:
        """Waits for the device, and raises if it faulted."""

    def watts(self, calls: Calls, restore: Restore = None) -> tuple[list[float], float]:
        """The power in successive intervals of sustained running, and the seconds for each call meanwhile."""
        raise NotImplementedError

    def shared_with_torch(self) -> AbstractContextManager[object]:
        """Inside this, PyTorch queues its work where `sampler` looks for it."""
        return nullcontext()

    def operands(self, signature: Signature, shape: Shape, takes: Sequence[Take] = ()) -> list[Operands]:
        """Enough sets of random inputs, with outputs, to defeat the caches."""
        if (needed := signature.bytes(shape)) > (free := self.free_bytes()):
            cause = f"the tensors take {format_amount(needed, 'B')}, and {format_amount(free, 'B')} of memory is free"
            raise UnavailableError(cause, "Tune for a smaller size, with shapes or --dim")
        lookups = Lookups.of(signature, takes, shape)
        # A table that is read in part needs more sets to fill the caches. They share its copies, at other indices.
        unread = sum(t.bytes.at(shape) - lookups.tables[t.name] for t in signature.inputs if t.name in lookups.tables)
        fewest, count = (min(MAX_SETS, math.ceil(self.rotation_bytes() / size)) for size in (needed, needed - unread))
        generator, refills = np.random.default_rng(0), list[tuple[Array, Array]]()

        def copies(tensor: Tensor, filled: bool) -> list[Any]:
            if filled and not tensor.shape:
                return [_typical_values(tensor, generator, 1, scalar=True).tolist()[0]] * count
            stride = -(-tensor.bytes.at(shape) // _PAGE) * _PAGE
            made = fewest if filled and tensor.name in lookups.tables else count
            memory = self.allocate(stride * made)
            if filled:
                length = min(_PATTERN, stride * made // tensor.dtype.bytes)
                if tensor.name in lookups.ranges and not tensor.dtype.is_float:
                    values = spread_indices(lookups.ranges[tensor.name], generator, length)
                else:
                    values = _typical_values(tensor, generator, length)
                self.repeat(memory, pattern := values.astype(numpy_type(tensor.dtype)).view(np.int8))
                refills.extend([(memory, pattern)] * (tensor.name in signature.overwritten))
            return [self.carve(memory, stride * (n % made), tensor.extents(shape), tensor.dtype) for n in range(count)]

        def restore() -> None:
            for memory, pattern in refills:
                self.repeat(memory, pattern)

        inputs = {tensor.name: copies(within(tensor, lookups.ranges), filled=True) for tensor in signature.inputs}
        outputs = [inputs[t.into] if t.into else copies(t, filled=False) for t in signature.outputs]
        return [
            Operands([c[n] for c in inputs.values()], [c[n] for c in outputs], restore if refills else None)
            for n in range(count)
        ]

    def measure(self, calls: Calls, effort: Effort, *, energy: bool = False, restore: Restore = None) -> Measured:
        sample = self.sampler(calls, restore)
        seconds: list[float] = []
        deadline = time.perf_counter() + effort.seconds
        while len(seconds) < effort.samples and (len(seconds) < MIN_SAMPLES or time.perf_counter() < deadline):
            seconds.append(sample())
        samples = {"latency": tuple(seconds)}
        if energy:
            watts, each = self.watts(calls, restore)
            samples["energy"] = tuple(power * each for power in watts)
        metrics = {name: summarised(values, "s" if name == "latency" else "J") for name, values in samples.items()}
        return Measured(metrics=metrics, samples=samples, method=f"{self.method}, {len(calls)} sets of inputs")


def summarised(samples: Sequence[float], unit: str) -> Quantity:
    """The median. Its uncertainty reaches the further of the 5th and 95th percentiles."""
    low, median, high = map(float, np.percentile(samples, [5, 50, 95]))
    return Quantity(value=median, unit=unit, evidence=Evidence.MEASURED, uncertainty=max(median - low, high - median))


def _typical_values(tensor: Tensor, generator: np.random.Generator, count: int, *, scalar: bool = False) -> Array:
    """Never all zero: hardware runs faster on zeros."""
    if not tensor.dtype.is_float:
        low, high = map(int, declared(tensor))
        return generator.integers(low, high, count, endpoint=True)
    if tensor.min is not None and tensor.max is not None:
        return generator.uniform(tensor.min, tensor.max, count)
    values: Array = np.ones(count) if scalar else generator.standard_normal(count, np.float32)
    if tensor.min is not None:
        return np.minimum(tensor.min + abs(values), tensor.dtype.largest)
    return values if tensor.max is None else np.maximum(tensor.max - abs(values), -tensor.dtype.largest)
