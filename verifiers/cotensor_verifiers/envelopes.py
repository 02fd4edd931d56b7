"""Tests that the launcher refuses a shape which a variant's proofs and tests do not cover. Nothing is run."""

from typing import Any, NoReturn, cast

import numpy as np

from cotensor_tools.runtime.arrays import numpy_type
from cotensor_tools.runtime.backend import Backend
from cotensor_tools.runtime.kernel import Kernel
from cotensor_verifiers.shapes import outside
from cotensor_world.errors import GuardError
from cotensor_world.program import Executable
from cotensor_world.region import Signature, Tensor
from cotensor_world.sizes import Shape, Size, describe_shape


class _Reached(Exception):
    pass


class _Barrier:
    """Stands where the device would be."""

    def __getattr__(self, name: str) -> NoReturn:
        raise _Reached


def _argument(signature: Signature, tensor: Tensor, shape: Shape) -> Any:
    """An array takes no memory, whatever its size."""
    if not tensor.shape:
        value = next((end for end in (tensor.min, tensor.max) if end is not None), 0)
        return float(value) if tensor.dtype.is_float else int(value)
    # A size would round a dimension down to its step.
    bare = {Size.symbol(name, known.multiple_of): shape[name] for name, known in signature.dims.items()}
    extents = [max(bare.get(size, size.at(shape)), 0) for size in tensor.shape]
    return np.broadcast_to(np.zeros((), numpy_type(tensor.dtype)), extents)


def calls_outside(executable: Executable, shape: Shape) -> dict[str, bool]:
    """For each shape next to `shape` and outside the envelope, whether a call was refused."""
    signature, kernel = executable.program.signature, Kernel(cast(Backend, _Barrier()), [executable])
    refused = {}
    for beyond in outside(executable.program.envelope, shape):
        arguments = [_argument(signature, tensor, beyond) for tensor in signature.inputs]
        sizes = [size for tensor in signature.inputs for size in tensor.shape]
        extents = [extent for argument in arguments for extent in np.shape(argument)]
        if signature.bind(zip(sizes, extents, strict=True)) == beyond:  # or the arrays do not show it
            try:
                kernel(*arguments)
            except (GuardError, _Reached) as answer:
                refused[describe_shape(beyond)] = isinstance(answer, GuardError)
    return refused
