"""The baseline: a region run one operation at a time by an array library, as its user would without Cotensor."""

import importlib
import importlib.util
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cotensor_tools.runtime.arrays import CUPY, NUMPY, TORCH, Array, library_of, numpy_type
from cotensor_world.dtypes import DType
from cotensor_world.region import REDUCTIONS, VIEWS, Node, Op, Region
from cotensor_world.sizes import Shape

_OPERATORS: dict[Op, Callable[..., Array]] = {
    Op.NEG: operator.neg,
    Op.NOT: operator.invert,
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.FLOORDIV: operator.floordiv,
    Op.POW: operator.pow,
    Op.SHIFT: operator.rshift,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.EQ: operator.eq,
    Op.MATMUL: operator.matmul,
}


class Eager:
    """NumPy or CuPy."""

    def __init__(self, module: str) -> None:
        self.xp = importlib.import_module(module)
        self.name = f"{CUPY.name if module == 'cupy' else NUMPY.name} {self.xp.__version__}"

    def adopt(self, array: Array) -> Array:
        return array

    def convert(self, array: Array, dtype: DType) -> Array:
        return array.astype(numpy_type(dtype), copy=False)

    def number(self, value: float, dtype: DType) -> Array:
        return self.xp.full((), value, numpy_type(dtype))

    def arange(self, length: int) -> Array:
        return self.xp.arange(length)

    def transpose(self, array: Array, axes: tuple[int, ...]) -> Array:
        return array.transpose(axes)

    def function(self, op: Op) -> Callable[..., Array]:
        if op is Op.RSQRT:
            return lambda x: 1 / self.xp.sqrt(x)
        if op in (Op.ERF, Op.SIGMOID):
            special = importlib.import_module("scipy.special" if self.xp is np else "cupyx.scipy.special")
            return special.erf if op is Op.ERF else special.expit  # type: ignore[no-any-return]
        return getattr(self.xp, op)  # type: ignore[no-any-return]

    def reduce(self, op: Op, array: Array, axes: tuple[int, ...]) -> Array:
        return getattr(self.xp, op)(array, axis=axes)


class TorchEager(Eager):
    def __init__(self, device: str) -> None:
        self.xp, self.device = importlib.import_module("torch"), device
        self.name = f"{TORCH.name} {self.xp.__version__} eager"

    def adopt(self, array: Array) -> Array:
        dtype = DType(library.view(array).dtype) if (library := library_of(array)) else DType.F32
        bits = array.view("int16") if dtype is DType.BF16 else array
        return self.xp.from_dlpack(bits).view(getattr(self.xp, dtype.array_name))

    def convert(self, array: Array, dtype: DType) -> Array:
        return array.to(getattr(self.xp, dtype.array_name))

    def number(self, value: float, dtype: DType) -> Array:
        return self.xp.tensor(value, dtype=getattr(self.xp, dtype.array_name), device=self.device)

    def arange(self, length: int) -> Array:
        return self.xp.arange(length, device=self.device)

    def transpose(self, array: Array, axes: tuple[int, ...]) -> Array:
        return array.permute(axes)

    def function(self, op: Op) -> Callable[..., Array]:
        return getattr(self.xp, op)  # type: ignore[no-any-return]

    def reduce(self, op: Op, array: Array, axes: tuple[int, ...]) -> Array:
        return getattr(self.xp, {Op.MAX: "amax", Op.MIN: "amin"}.get(op, op))(array, axes if len(axes) > 1 else axes[0])


def best_library(on_gpu: bool) -> Eager:
    """PyTorch if it is installed and can use the device, else the device's own array library."""
    if importlib.util.find_spec("torch") and (not on_gpu or importlib.import_module("torch").cuda.is_available()):
        return TorchEager("cuda" if on_gpu else "cpu")
    return Eager("cupy" if on_gpu else "numpy")


class Interpreter:
    """A region at one shape. Numbers are made once; each tensor is dropped after its last use."""

    def __init__(self, region: Region, shape: Shape, library: Eager, scalars: Sequence[Any]) -> None:
        self.region, self.shape, self.library = region, shape, library
        self._last_use = {arg: node for node in region.nodes for arg in node.args if arg not in region.results}
        given = dict(zip((tensor.name for tensor in region.signature.inputs), scalars, strict=True))
        self._numbers: dict[Node, Array] = {}
        for node in region.nodes:
            if not node.args and not node.shape:
                value = {Op.INPUT: given.get(node.name, 0), Op.SIZE: node.size.at(shape)}.get(node.op, node.value)
                self._numbers[node] = library.number(value, node.dtype.arithmetic)

    @property
    def working_bytes(self) -> int:
        """Roughly: two operands and a result, of the largest size that is ever made."""
        made = (node for node in self.region.nodes if node.op is not Op.BROADCAST)
        return 3 * max(node.elements.at(self.shape) * node.dtype.arithmetic.bytes for node in made)

    def __call__(self, arguments: Sequence[Any]) -> list[Array]:
        named = dict(zip((tensor.name for tensor in self.region.signature.inputs), arguments, strict=True))
        values = dict(self._numbers)
        with np.errstate(all="ignore"):
            for node in self.region.nodes:
                if node not in values:
                    values[node] = (
                        named[node.name] if node.name else self._compute(node, [values[a] for a in node.args])
                    )
                for arg in node.args:
                    if self._last_use.get(arg) is node:
                        values.pop(arg, None)
        return [values[node] for node in self.region.results]

    def _compute(self, node: Node, args: list[Array]) -> Array:
        library, xp, extents = self.library, self.library.xp, node.extents(self.shape)
        if node.op is Op.ARANGE:
            return library.arange(extents[0])
        if node.op is Op.BROADCAST:
            return args[0]  # left to the operation that uses it
        if node.op in VIEWS or node.op in REDUCTIONS or node.op is Op.MATMUL:
            args = [xp.broadcast_to(value, arg.extents(self.shape)) for value, arg in zip(args, node.args, strict=True)]
        if node.op in VIEWS:
            return self._view(node, args, extents)
        if node.op is Op.CAST:
            if node.dtype.is_float or node.dtype is DType.BOOL:
                return library.convert(args[0], node.dtype)
            whole = xp.round(library.convert(args[0], DType.F32)) if node.args[0].dtype.is_float else args[0]
            return library.convert(xp.clip(whole, *node.limits), node.dtype)
        dtypes = [arg.dtype for arg in node.args[node.op is Op.WHERE :]]
        work = DType.I64 if DType.I64 in (node.dtype, *dtypes) and not dtypes[0].is_float else dtypes[0].arithmetic
        work = DType.I32 if work is DType.BOOL and {node.dtype, *dtypes} != {DType.BOOL} else work
        args[node.op is Op.WHERE :] = [library.convert(value, work) for value in args[node.op is Op.WHERE :]]
        if node.op in REDUCTIONS:
            return self._reduce(node, args[0]).reshape(extents)
        return (_OPERATORS.get(node.op) or library.function(node.op))(*args)

    def _reduce(self, node: Node, array: Array) -> Array:
        if node.op is Op.ARGMAX and len(node.axes) != 1:
            kept = tuple(axis for axis in range(array.ndim) if axis not in node.axes)
            rows = self.library.transpose(array, kept + node.axes).reshape(node.elements.at(self.shape), -1)
            return rows.argmax(1)
        if node.op is Op.ARGMAX:
            return array.argmax(node.axes[0])
        return self.library.reduce(node.op, array, node.axes) if node.axes else array

    def _view(self, node: Node, args: list[Array], extents: tuple[int, ...]) -> Array:
        library, array = self.library, args[0]
        if node.op is Op.RESHAPE:
            return array.reshape(extents)
        if node.op is Op.TRANSPOSE:
            return library.transpose(array, node.axes)
        if node.op is Op.CONCATENATE:
            return library.xp.concatenate([library.convert(part, node.dtype) for part in args], node.axes[0])
        spans = []
        for window, extent in zip(node.windows, extents, strict=True):
            ends = window.start.at(self.shape), window.start.at(self.shape) + (extent - 1) * window.step
            spans.append(slice(min(ends), max(ends) + 1, abs(window.step)))
        backwards = [axis for axis, window in enumerate(node.windows) if window.step < 0]
        return library.xp.flip(array[tuple(spans)], backwards) if backwards else array[tuple(spans)]
