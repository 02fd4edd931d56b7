"""Tests that the launcher refuses a shape which a variant's proofs and tests do not cover. Nothing is run."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NoReturn, cast

import numpy as np

from cotensor_tools.runtime.arrays import numpy_type
from cotensor_tools.runtime.backend import Backend
from cotensor_tools.runtime.guard import OUTSIDE
from cotensor_tools.runtime.kernel import Kernel
from cotensor_world.errors import GuardError
from cotensor_world.program import Executable
from cotensor_world.region import Signature, Tensor
from cotensor_world.sizes import Ranges, Shape, Size, describe_shape


class _Reached(Exception):
    pass


class _Barrier:
    """Stands where the device would be."""

    def __getattr__(self, name: str) -> NoReturn:
        raise _Reached


def _outside(envelope: Ranges, shape: Shape) -> Iterator[dict[str, int]]:
    """`shape`, with each dimension in turn just above its range, just below it, and between two of its steps."""
    for name, known in envelope.items():
        step = known.multiple_of
        for value in (known.max + step, known.min - step, *[known.min + 1] * (step > 1)):
            if value > 0:
                yield {**shape, name: value}


def _argument(signature: Signature, tensor: Tensor, shape: Shape) -> Any:
    """An array takes no memory, whatever its size."""
    if not tensor.shape:
        value = next((end for end in (tensor.min, tensor.max) if end is not None), 0)
        return float(value) if tensor.dtype.is_float else int(value)
    # A size would round a dimension down to its step.
    bare = {Size.symbol(name, known.multiple_of): shape[name] for name, known in signature.dims.items()}
    extents = [max(bare.get(size, size.at(shape)), 0) for size in tensor.shape]
    return np.broadcast_to(np.zeros((), numpy_type(tensor.dtype)), extents)


def probe_envelope(executable: Executable, shape: Shape) -> tuple[int, str | None]:
    """Calls at shapes next to `shape` and outside the envelope: how many were refused, and the fault if one was not."""
    signature = executable.program.signature
    # Arrays that take no memory cannot be written into, and would be refused for that alone.
    apart = replace(signature, outputs=tuple(replace(tensor, into=None) for tensor in signature.outputs))
    kernel = Kernel(
        cast(Backend, _Barrier()), [replace(executable, program=replace(executable.program, signature=apart))]
    )
    refused, sizes = 0, [size for tensor in signature.inputs for size in tensor.shape]
    for beyond in _outside(executable.program.envelope, shape):
        arguments = [_argument(signature, tensor, beyond) for tensor in signature.inputs]
        extents = [extent for argument in arguments for extent in np.shape(argument)]
        if signature.bind(zip(sizes, extents, strict=True)) == beyond:  # or the arrays do not show it
            try:
                kernel(*arguments)
            except (GuardError, _Reached) as error:
                if getattr(error, "code", None) == OUTSIDE:
                    refused += 1
                    continue
                return refused, f"a call with {describe_shape(beyond)}, which is outside its envelope, was accepted"
    return refused, None
