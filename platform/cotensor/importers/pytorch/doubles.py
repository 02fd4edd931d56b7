"""Runs PyTorch code, and regions, in float64: with no rounding but a cast's to eight bits or to an integer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from cotensor.importers.pytorch.symbols import is_complex
from cotensor_tools.baseline.interpreter import Interpreter
from cotensor_tools.baseline.libraries import TorchEager
from cotensor_tools.runtime.arrays import Array
from cotensor_world.dtypes import DType
from cotensor_world.network import Network
from cotensor_world.region import Node, Op
from cotensor_world.sizes import Shape

_NARROW = dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), torch.float64) | {
    torch.complex64: torch.complex128
}
"""Each with the type that takes its place."""
_ATTENTIONS = tuple(f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn"))
"""These have no kernels for float64."""
_UPDATES = ("index_put", "index_copy", "scatter")


def widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(_NARROW.get(value.dtype, value.dtype))
    return _NARROW.get(value, value) if isinstance(value, torch.dtype) else value


@contextmanager
def _last_write_winning() -> Iterator[None]:
    """Drawn indices repeat, and PyTorch otherwise leaves open which of their writes stays."""
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before[0], warn_only=before[1])


def _attention(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    """No region uses its other results."""
    given = {**dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)), **kwargs}
    settings = {"is_causal": given.get("is_causal", False), "scale": given.get("scale"), "enable_gqa": True}
    result = torch.nn.functional.scaled_dot_product_attention(*args[:3], given.get("attn_bias"), **settings)
    return result, *(result if str(other.type) == "Tensor" else 0 for other in op._schema.returns[1:])


class InDoubles(TorchDispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(widened, (args, kwargs or {}))
        if op._opname == "_scaled_mm":
            left, right, first, second, bias = (*args, kwargs.get("bias"))[:5]
            return left.double() @ right.double() * first * second + (0 if bias is None else bias)
        if op._opname in _ATTENTIONS:
            return _attention(op, args, kwargs)
        if op._opname == "_to_copy" and kwargs.get("dtype") is torch.float8_e4m3fn and args[0].is_floating_point():
            args = (args[0].clamp(-DType.F8E4M3.largest, DType.F8E4M3.largest),)
        with _last_write_winning() if op._opname.rstrip("_") in _UPDATES else nullcontext():
            result = op(*args, **kwargs)
        if not any(getattr(item, "dtype", None) in _NARROW for item in tree_leaves(result)):
            return result
        if any(argument.name == "dtype" and argument.kwarg_only for argument in op._schema.arguments):
            return op(*args, **kwargs | {"dtype": torch.float64})
        if torch.Tag.pointwise in op.tags:
            whole = (torch.int8, torch.int32, torch.int64)
            return widened(op(*(a.double() if getattr(a, "dtype", None) in whole else a for a in args), **kwargs))
        return tree_map(widened, result)


class OutOfRangeError(Exception):
    """A take met an index outside its axis."""


class _Doubles(TorchEager):
    def __init__(self, device: Any) -> None:
        super().__init__(str(device))
        self.on_gpu = False  # so that nothing is done as a GPU's matrix units would

    def convert(self, array: Array, dtype: DType) -> Array:
        if not dtype.is_float:
            return super().convert(array, dtype)
        return (
            array.clamp(-dtype.largest, dtype.largest).to(torch.float8_e4m3fn)
            if dtype.bytes == 1 and array.dtype is not torch.float8_e4m3fn
            else array
        ).double()

    def number(self, value: float, dtype: DType) -> Array:
        return (
            torch.tensor(value, dtype=torch.float64, device=self.device)
            if dtype.is_float
            else super().number(value, dtype)
        )

    def take(self, node: Node, array: Array, indices: Array) -> Array:
        extent = array.shape[node.axes[0]]
        if bool(((indices < -extent) | (indices >= extent)).any()):
            raise OutOfRangeError
        return super().take(node, array, indices)

    def matmul(self, node: Node, left: Array, right: Array, addend: Array | None = None) -> Array:
        result = self.convert(left.double() @ right.double(), node.dtype)
        return result if addend is None else result + addend


def evaluate(network: Network, arguments: Sequence[Any], shape: Shape, device: Any) -> dict[str, Any]:
    """The outputs of the wired regions, by name. It changes no argument."""
    wiring, library = network.wiring, _Doubles(device)
    assert wiring is not None
    regions = {layer.name: layer.source.region for layer in network.layers}
    reals = (torch.view_as_real(value.resolve_conj()) if is_complex(value) else value for value in arguments)
    values = dict(zip(wiring.inputs, reals, strict=True))
    for number, step in enumerate(wiring.steps):
        region, given = regions[step.layer], [values[name] for name in step.arguments]
        given = [
            (value.double() if tensor.dtype.is_float else value).reshape(tensor.extents(shape))
            if tensor.shape
            else value.item()
            if isinstance(value, torch.Tensor)
            else value
            for tensor, value in zip(region.signature.inputs, given, strict=True)
        ]
        results = Interpreter(region, shape, library, given)(given)
        for name, tensor, result in zip(step.results, region.signature.outputs, results, strict=True):
            values[name] = result.expand(tensor.extents(shape))
        needed = {*wiring.outputs, *(name for later in wiring.steps[number + 1 :] for name in later.arguments)}
        values = {name: value for name, value in values.items() if name in needed}
    return values


def cost(network: Network, shape: Shape) -> tuple[int, int]:
    """The elements of the largest tensor that is made, and the multiplications and other operations in all."""
    nodes = [node for layer in network.layers for node in layer.source.region.nodes if node.op is not Op.BROADCAST]
    sizes = [node.elements.at(shape) for node in nodes]
    return max(sizes), sum(size * (1 + node.terms.at(shape) // 32) for size, node in zip(sizes, nodes, strict=True))
