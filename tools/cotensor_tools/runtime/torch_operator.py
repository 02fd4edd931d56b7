"""A kernel's call as a PyTorch operator. Importing this imports PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from cotensor_tools.runtime.arrays import NEEDS_GRADIENT
from cotensor_tools.runtime.guard import require_count
from cotensor_tools.runtime.tracing import KERNELS, Handle
from cotensor_world.campaign_file.workload import MAX_TENSORS
from cotensor_world.errors import GuardError

_LIBRARY = torch.library.Library("cotensor", "FRAGMENT")


def _arguments(key: str, read: Sequence[Any], scalars: Sequence[Any], written: Sequence[Any]) -> tuple[Any, list[Any]]:
    if (kernel := KERNELS.get(key)) is None:
        raise GuardError("this graph calls a kernel that no longer exists", "Keep the kernel, and trace it again")
    signature, sources = kernel.signature, [iter(given) for given in (scalars, read, written)]
    kinds = (bool(tensor.shape) + (at in signature.in_place) for at, tensor in enumerate(signature.inputs))
    return kernel, [next(sources[kind]) for kind in kinds]


def _run(key: str, read: Sequence[Any], scalars: Sequence[Any], written: Sequence[Any] = ()) -> list[Any]:
    kernel, arguments = _arguments(key, read, scalars, written)
    with torch.no_grad():
        results = kernel(*arguments)
    results = results if isinstance(results, tuple) else (results,)
    return [result for result, into in zip(results, kernel.signature.in_place, strict=True) if into is None]


def _shapes(key: str, read: Sequence[Any], scalars: Sequence[Any], written: Sequence[Any] = ()) -> list[Any]:
    """The guard runs with the graph, and so before any use of these."""
    kernel, arguments = _arguments(key, read, scalars, written)
    signature = kernel.signature
    tensors = [(tensor, given) for tensor, given in zip(signature.inputs, arguments, strict=True) if tensor.shape]
    shape = signature.bind(pair for tensor, given in tensors for pair in zip(tensor.shape, given.shape, strict=False))
    return [
        tensors[0][1].new_empty(tensor.extents(shape), dtype=getattr(torch, tensor.dtype.array_name))
        for tensor in signature.outputs
        if tensor.into is None
    ]


def _define(name: str, signature: str, returned: Callable[[list[Any]], Any]) -> None:
    _LIBRARY.define(name + signature)
    _LIBRARY.impl(name, lambda *given: returned(_run(*given)), "CompositeExplicitAutograd")
    torch.library.register_fake(f"cotensor::{name}", lambda *given: returned(_shapes(*given)), lib=_LIBRARY)


_READING = "str kernel, Tensor[] read, Scalar[] scalars"
_define("call", f"({_READING}) -> Tensor[]", list)
# PyTorch can functionalise an operator that writes only if its number of results is fixed.
for _count in range(MAX_TENSORS):
    _define(
        f"write{_count}",
        f"({_READING}, Tensor(a!)[] written) -> ({', '.join(['Tensor'] * _count)})",
        lambda made: tuple(made) if len(made) > 1 else next(iter(made), None),
    )


def call(handle: Handle, arguments: Sequence[Any]) -> Any:
    key, are_tensors, in_place, names = handle
    require_count(names, arguments)
    groups: tuple[list[Any], ...] = ([], [], [])
    for position, argument in enumerate(arguments):
        if isinstance(argument, torch.Tensor) and argument.requires_grad and torch.is_grad_enabled():
            raise GuardError(f"{names[position]} {NEEDS_GRADIENT.cause}", NEEDS_GRADIENT.remedy)
        groups[2 if position in in_place else 1 if are_tensors[position] else 0].append(argument)
    scalars, read, written = groups
    if written:
        count = len(in_place) - len(written)
        given = getattr(torch.ops.cotensor, f"write{count}")(key, read, scalars, written)
        made = list(given) if count > 1 else [given]
    else:
        made = list(torch.ops.cotensor.call(key, read, scalars))
    results = [made.pop(0) if into is None else arguments[into] for into in in_place]
    return results[0] if len(results) == 1 else tuple(results)
