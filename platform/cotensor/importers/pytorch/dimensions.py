"""Which extents of a callable's arguments vary, and within what bounds."""

from collections.abc import Mapping, Sequence
from typing import Any

from cotensor.importers.pytorch.capture import Axes
from cotensor.importers.pytorch.symbols import is_tensor
from cotensor_world.errors import InputError
from cotensor_world.language.parser import Scope
from cotensor_world.region import Signature
from cotensor_world.sizes import Range, Ranges, Shape, Size, describe_shape


def read_axes(
    arguments: Sequence[Any], names: Sequence[str], dims: Ranges, axes: Sequence[Mapping[int, str]]
) -> tuple[dict[str, Range], Axes]:
    """The dimensions that vary and are used, and each argument's extents in them."""
    found: list[dict[int, Size]] = [{} for _ in arguments]
    for value, name, written, own in zip(arguments, names, axes, found, strict=False):
        for axis, text in written.items():
            if not is_tensor(value) or not -value.dim() <= axis < value.dim():
                raise InputError(f"{name} has no axis {axis}", "Name only the axes that it has")
            (size,) = Scope(dims).tensor_type(f"f32[{text}]")[1] or ()
            if size.symbols:
                own[axis % value.dim()] = size
    used = {name for own in found for size in own.values() for name in size.symbols}
    return {name: known for name, known in dims.items() if name in used}, found


def example_shape(arguments: Sequence[Any], names: Sequence[str], dims: Ranges, axes: Axes) -> dict[str, int]:
    seen = [
        (name, axis, size, value.shape[axis])
        for value, name, own in zip(arguments, names, axes, strict=True)
        for axis, size in own.items()
    ]
    shape = Signature(dims, (), ()).bind((size, extent) for _, _, size, extent in seen)
    for name, axis, size, extent in seen:
        if size.at(shape) != extent:
            cause = f"axis {axis} of {name} is {extent}, which is not {size} with {describe_shape(shape)}"
            raise InputError(cause, "Give axes of different sizes different dimensions")
    for name, known in dims.items():
        if not known.holds(shape[name]):
            raise InputError(f"{name} is {shape[name]} in the examples, outside its range, {known}", "Widen the range")
    return {name: shape[name] for name in dims}


def tracing_shape(dims: Ranges, shape: Shape) -> dict[str, int]:
    """PyTorch takes an extent of 1 for a fixed one."""
    return {name: max(shape[name], 2 * known.multiple_of) for name, known in dims.items()}
