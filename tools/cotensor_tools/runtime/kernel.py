"""A design, as something to call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cotensor_tools.runtime.arrays import NUMPY, Array, View
from cotensor_tools.runtime.backend import Argument, Backend, Entry, Planes, Pointer
from cotensor_tools.runtime.flag import clear_flag, read_flag
from cotensor_tools.runtime.guard import Call, check_buffers, check_call
from cotensor_world.dtypes import DType
from cotensor_world.errors import GuardError
from cotensor_world.program import Executable, Launch, TensorMap, dispatch
from cotensor_world.region import Take
from cotensor_world.sizes import Shape, describe_shape


@dataclass(frozen=True)
class Bound:
    """A guarded call. Calling it queues the launches, and does not wait for them."""

    _launch: Callable[[int], None]
    _call: Call
    _takes: tuple[Take, ...]
    _scratch: int

    def __call__(self) -> None:
        stream = self._call.library.stream(self._call.device)
        if self._takes:
            clear_flag(self._scratch, self._call.device, stream)
        self._launch(stream)

    def check(self) -> None:
        """Raises if the last launch met an index out of range. It waits for the stream, if the region has a take."""
        call = self._call
        if self._takes and (number := read_flag(self._scratch, call.device, call.library.stream(call.device))):
            suspects = [self._takes[number - 1]] if 0 < number <= len(self._takes) else self._takes
            extents = [take.extent.at(call.shape) for take in suspects]
            raise GuardError(
                f"an index is out of range in {' or '.join(take.label for take in suspects)}",
                f"Pass indices {' and '.join(f'from {-extent} to {extent - 1}' for extent in extents)}",
            )


class Kernel:
    """Call it with the region's inputs in their declared order. Results come back as arrays of the same kind."""

    def __init__(self, backend: Backend, executables: Sequence[Executable]) -> None:
        self._backend, self._executables = backend, tuple(executables)
        self._programs = [executable.program for executable in executables]
        self._signature = self._programs[0].signature
        self._entries: dict[tuple[int, int], list[Entry]] = {}

    def __call__(self, *arguments: Any) -> Any:
        call = check_call(self._signature, arguments)
        chosen = self._choose(call)
        with self._backend.entered(call.device) as device:
            if device == call.device:
                outputs = self._run(chosen, call, arguments)
            else:
                outputs = self._run_from_host(chosen, call, arguments, device)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _run(self, chosen: int, call: Call, arguments: Sequence[Any]) -> list[Array]:
        library, device = call.library, call.device
        # Kernels read dense, aligned memory. The copies live until the launch is queued.
        copies = {
            position: library.dense(arguments[position], view)
            for position, view in enumerate(call.arguments)
            if isinstance(view, View) and not view.usable
        }
        for position, copy in copies.items():
            call.arguments[position] = library.view(copy)
        outputs = [
            library.empty(tensor.extents(call.shape), tensor.dtype, device) for tensor in self._signature.outputs
        ]
        scratch = library.empty((self._programs[chosen].scratch_bytes.at(call.shape),), DType.I8, device)
        launch = self._launcher(chosen, call, [library.view(array) for array in (*outputs, scratch)])
        launch()
        launch.check()
        return outputs

    def _run_from_host(self, chosen: int, call: Call, arguments: Sequence[Any], device: int) -> list[Array]:
        """NumPy arrays go to the device and back. A PyTorch tensor has a device of its own, so it is not moved."""
        if call.library is not NUMPY:
            raise GuardError(
                "the tensors are on the host, and this kernel is for a GPU", "Move them there with .cuda()"
            )
        moved = [
            self._backend.upload(array if view.dense else NUMPY.dense(array, view)) if isinstance(view, View) else view
            for array, view in zip(arguments, call.arguments, strict=True)
        ]
        library = self._backend.library
        views = [library.view(m) if isinstance(v, View) else v for m, v in zip(moved, call.arguments, strict=True)]
        outputs = self._run(chosen, Call(library, device, call.shape, views), moved)
        return [self._backend.download(output) for output in outputs]

    def bind(self, arguments: Sequence[Any], outputs: Sequence[Array], scratch: Array) -> Bound:
        """Guards a call into the caller's own buffers, and returns the launch. Timing and verification use this."""
        call = check_call(self._signature, arguments)
        if not any(isinstance(view, View) for view in call.arguments):
            call = Call(
                self._backend.library, int(self._backend.library.view(scratch).device), call.shape, call.arguments
            )
        chosen = self._choose(call)
        views = check_buffers(
            self._signature, call, outputs, scratch, self._programs[chosen].scratch_bytes.at(call.shape)
        )
        with self._backend.entered(call.device) as device:
            if device != call.device or not all(view.usable for view in call.arguments if isinstance(view, View)):
                raise GuardError("an input is strided, unaligned or on another device", "Pass whole arrays")
            return self._launcher(chosen, call, views)

    def _choose(self, call: Call) -> int:
        if (chosen := dispatch(self._programs, call.shape)) is None:
            raise GuardError(
                f"no variant covers {describe_shape(call.shape)}", "Use a design, whose fallback covers all of dims"
            )
        return chosen

    def _launcher(self, chosen: int, call: Call, buffers: Sequence[View]) -> Bound:
        if (chosen, call.device) not in self._entries:
            self._entries[chosen, call.device] = self._backend.load(self._executables[chosen])
        values: list[Argument] = [Pointer(v.pointer) if isinstance(v, View) else v for v in (*call.arguments, *buffers)]
        values += [call.shape[name] for name in self._signature.dims]
        entries = self._entries[chosen, call.device]
        launches = self._programs[chosen].launches
        grids = [_grid(launch, call.shape) for launch in launches]
        taken = [values + [_planes(mapped, values, call.shape) for mapped in launch.maps] for launch in launches]

        def launch(stream: int) -> None:
            for entry, grid, own in zip(entries, grids, taken, strict=True):
                entry(grid, own, stream)

        return Bound(launch, call, self._programs[chosen].takes, buffers[-1].pointer)


def _grid(launch: Launch, shape: Shape) -> tuple[int, ...]:
    return min(launch.blocks.at(shape), launch.max_blocks), *(size.at(shape) for size in launch.deeper)


def _planes(mapped: TensorMap, values: Sequence[Argument], shape: Shape) -> Planes:
    pointer = values[mapped.argument]
    assert isinstance(pointer, Pointer)
    extents, strides = (tuple(size.at(shape) for size in sizes) for sizes in (mapped.extents, mapped.strides))
    address = pointer.address + mapped.start.at(shape)
    return Planes(address, mapped.element_bytes, extents, strides, mapped.box, mapped.rounds_to_tf32)
