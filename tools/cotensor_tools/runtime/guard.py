"""Checks a call against a region's signature. It reads descriptions of arrays, and writes nothing."""

import numbers
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cotensor_tools.runtime.arrays import HOST, NUMPY, Array, Library, View, library_of, numpy_type
from cotensor_world.dtypes import DType
from cotensor_world.errors import GuardError, excerpt
from cotensor_world.region import Signature, Tensor
from cotensor_world.sizes import describe, describe_shape


@dataclass(frozen=True)
class Call:
    library: Library
    device: int
    """Where the arrays are."""
    shape: dict[str, int]
    arguments: list[View | float | int]


def check_call(signature: Signature, arguments: Sequence[object]) -> Call:
    if len(arguments) != len(signature.inputs):
        names = ", ".join(tensor.name for tensor in signature.inputs)
        raise GuardError(f"the kernel takes {len(signature.inputs)} arguments, not {len(arguments)}", f"Pass {names}")
    checked: list[View | float | int] = []
    tensors: list[tuple[Tensor, View]] = []
    places: dict[tuple[Library, int | str], str] = {}
    for tensor, argument in zip(signature.inputs, arguments, strict=True):
        if not tensor.shape:
            checked.append(_scalar(tensor, argument))
            continue
        library, view = _view(tensor, argument)
        places.setdefault((library, view.device), tensor.name)
        checked.append(view)
        tensors.append((tensor, view))
    library, device = next(iter(places), (NUMPY, HOST))
    if len(places) > 1 or not isinstance(device, int):
        found = ", ".join(f"{name} is {kind.name} on {_place(where)}" for (kind, where), name in places.items())
        raise GuardError(found, "Pass arrays of one library, all on the host or all on one CUDA device")
    shape = signature.bind(pair for tensor, view in tensors for pair in zip(tensor.shape, view.shape, strict=True))
    for name, known in signature.dims.items():
        if not known.holds(shape.get(name, 0)):
            cause = f"{name} is {shape.get(name, 0)}, and the kernel was admitted for {known}"
            raise GuardError(cause, "Widen dims in the campaign and run it again")
    for tensor, view in tensors:
        _check_extents(tensor, view, shape)
    return Call(library, device, shape, checked)


def check_buffers(
    signature: Signature, call: Call, outputs: Sequence[Array], scratch: Array, scratch_bytes: int
) -> list[View]:
    """For outputs and scratch that the caller supplies. The scratch comes last in the result."""
    if len(outputs) != len(signature.outputs):
        raise GuardError(
            f"the kernel has {len(signature.outputs)} outputs, not {len(outputs)}", "Pass one array for each"
        )
    views = []
    for tensor, array in zip(signature.outputs, outputs, strict=True):
        views.append(_view(tensor, array)[1])
        _check_extents(tensor, views[-1], call.shape)
    views.append(call.library.view(scratch))
    if views[-1].dtype is not DType.I8 or views[-1].end - views[-1].pointer < scratch_bytes:
        raise GuardError("the scratch is too small or not i8", f"Pass at least {scratch_bytes} bytes")
    if any(view.device != call.device or not view.usable for view in views):
        raise GuardError(
            "an output is strided, unaligned or on another device", "Pass whole arrays, next to the inputs"
        )
    others = [argument for argument in call.arguments if isinstance(argument, View)]
    for view in views:
        if any(view.pointer < other.end and other.pointer < view.end for other in others):
            raise GuardError("an output overlaps another argument", "Give it memory of its own")
        others.append(view)
    return views


def _place(device: int | str) -> str:
    return "the host" if device == HOST else f"GPU {device}" if isinstance(device, int) else device


def _view(tensor: Tensor, argument: object) -> tuple[Library, View]:
    if (library := library_of(argument)) is None:
        raise GuardError(f"{tensor.name} is a {type(argument).__name__}", "Pass a NumPy, CuPy or PyTorch array")
    if objection := library.objection(argument):
        cause, remedy = objection.split(": ")
        raise GuardError(f"{tensor.name} {cause}", remedy.capitalize())
    view = library.view(argument)
    if view.dtype is not tensor.dtype:
        raise GuardError(
            f"{tensor.name} is {view.dtype}, not {tensor.dtype}", f"Convert it to {tensor.dtype.array_name}"
        )
    if len(view.shape) != len(tensor.shape):
        raise GuardError(
            f"{tensor.name} has shape {describe(view.shape)}", f"Pass one of shape {describe(tensor.shape)}"
        )
    return library, view


def _check_extents(tensor: Tensor, view: View, shape: dict[str, int]) -> None:
    if view.shape != (expected := tensor.extents(shape)):
        given = f" with {describe_shape(shape)}" if shape else ""
        remedy = f"Pass one of shape {describe(expected)}, which is {describe(tensor.shape)}{given}"
        raise GuardError(f"{tensor.name} has shape {describe(view.shape)}", remedy)


def _rounded(value: float, dtype: DType) -> float:
    try:
        single = float(struct.unpack("f", struct.pack("f", value))[0])
    except (OverflowError, struct.error):
        raise GuardError(f"{excerpt(value)} does not fit {dtype}", "Pass a smaller number") from None
    return single if dtype is DType.F32 else float(np.float32(single).astype(numpy_type(dtype)))


def _scalar(tensor: Tensor, argument: object) -> float | int:
    library, dtype = library_of(argument), tensor.dtype
    if library and (objection := library.objection(argument)):
        raise GuardError(f"{tensor.name} {objection.partition(':')[0]}", "Pass a plain number")
    if (library or isinstance(argument, np.generic)) and getattr(argument, "shape", None) == ():
        argument = argument.item()  # type: ignore[attr-defined]
    if not isinstance(argument, numbers.Real if dtype.is_float else numbers.Integral):
        kind = "a number" if dtype.is_float else "a whole number"
        raise GuardError(
            f"{tensor.name} is a {type(argument).__name__}, and should be a scalar {dtype}", f"Pass {kind}"
        )
    value: float | int
    low, high = tensor.min, tensor.max
    if dtype.is_float:
        value = _rounded(argument, dtype)  # type: ignore[arg-type]
        low, high = (None if end is None else _rounded(end, dtype) for end in (low, high))
    else:
        value = int(argument)  # type: ignore[call-overload]
        low, high = (dtype.limits[side] if end is None else end for side, end in enumerate((low, high)))
    if not ((low is None or low <= value) and (high is None or value <= high)):
        ends = " and ".join(
            f"{word} {end:g}" for word, end in (("at least", low), ("at most", high)) if end is not None
        )
        raise GuardError(f"{tensor.name} is {excerpt(argument)}, outside its declared range", f"Pass {ends}")
    return value
