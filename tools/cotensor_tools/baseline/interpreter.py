"""Runs a region's graph on a library."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cotensor_tools.baseline.attention import PlainAttention, is_fixed, plain_attention
from cotensor_tools.baseline.libraries import Eager, TorchEager
from cotensor_tools.baseline.operators import Operator, operators
from cotensor_tools.runtime.arrays import Array
from cotensor_world.dtypes import DType
from cotensor_world.region import REDUCTIONS, VIEWS, Node, Op, Region, ordered, unviewed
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
}


class Interpreter:
    """A region at one shape. Numbers are made once; each tensor is dropped after its last use."""

    def __init__(self, region: Region, shape: Shape, library: Eager, scalars: Sequence[Any]) -> None:
        self.region, self.shape, self.library = region, shape, library
        given = dict(zip((tensor.name for tensor in region.signature.inputs), scalars, strict=True))
        self._scalars = {
            node: {Op.INPUT: given.get(node.name, 0), Op.SIZE: node.size.at(shape)}.get(node.op, node.value)
            for node in region.nodes
            if not node.args and not node.shape
        }
        self._numbers = {node: library.number(value, node.dtype.arithmetic) for node, value in self._scalars.items()}
        self._operators: dict[Node, Operator] = {}
        if isinstance(library, TorchEager):
            attentions = {
                node: self._attention(found, library)
                for node in region.nodes
                if library.on_gpu and (found := plain_attention(node))
            }
            self._operators = dict(operators(region, library)) | attentions
        self._nodes = ordered(region.results, self._args)
        self._last_use = {arg: node for node in self._nodes for arg in self._args(node) if arg not in region.results}

    def _args(self, node: Node) -> tuple[Node, ...]:
        return self._operators[node].args if node in self._operators else node.args

    def _fixed(self, root: Node) -> Array:
        values = dict(self._numbers)
        for node in ordered([root], lambda node: node.args):
            if node not in values:
                values[node] = self._compute(node, [values[arg] for arg in node.args])
        return values[root]

    def _attention(self, found: PlainAttention, library: TorchEager) -> Operator:
        """What a user would write once is made here: the scale, and a mask that depends on no input."""
        args: tuple[Node, ...] = found.queries, found.keys, found.values
        options: dict[str, Any] = {"scale": 1.0}
        for op, number in found.scales:
            options["scale"] = _OPERATORS[op](options["scale"], float(self._fixed(number)))
        if found.mask and is_fixed(found.mask):
            xp, mask = library.xp, self._fixed(found.mask)
            mask = xp.broadcast_to(mask, (*mask.shape[:-2], *found.mask.extents(self.shape)[-2:]))
            causal = found.mask.dtype is DType.BOOL and bool((mask == xp.ones_like(mask).tril()).all())
            options |= {"is_causal": True} if causal else {"mask": mask}
        elif found.mask:
            args += (found.mask,)
        return Operator(args, partial(library.attention, found.dtype, **options))

    @property
    def working_bytes(self) -> int:
        """Roughly: two operands and a result, of the largest size that is ever made."""
        made = (node for node in self._nodes if node.op is not Op.BROADCAST)
        return 3 * max(node.elements.at(self.shape) * node.dtype.arithmetic.bytes for node in made)

    def __call__(self, arguments: Sequence[Any]) -> list[Array]:
        named = dict(zip((tensor.name for tensor in self.region.signature.inputs), arguments, strict=True))
        values = dict(self._numbers)
        with np.errstate(all="ignore"):
            for node in self._nodes:
                if node not in values:
                    args = [values[arg] for arg in self._args(node)]
                    values[node] = named[node.name] if node.name else self._compute(node, args)
                for arg in self._args(node):
                    if self._last_use.get(arg) is node:
                        values.pop(arg, None)
        return [values[node] for node in self.region.results]

    def _compute(self, node: Node, args: list[Array]) -> Array:
        library, xp, extents = self.library, self.library.xp, node.extents(self.shape)
        if node.op is Op.ARANGE:
            return library.arange(extents[0])
        if node.op is Op.BROADCAST:
            return args[0]  # left to the operation that uses it
        if node in self._operators or node.op in VIEWS | REDUCTIONS | {Op.MATMUL, Op.CONV2D, Op.TAKE}:
            args = [xp.broadcast_to(a, n.extents(self.shape)) for a, n in zip(args, self._args(node), strict=True)]
        if node in self._operators:
            return self._operators[node].run(*args)
        if node.op in VIEWS:
            return self._view(node, args, extents)
        if node.op is Op.TAKE:
            return library.take(node, args[0], args[1].reshape(-1)).reshape(extents)
        if node.op is Op.MATMUL:
            return library.matmul(node, *args)
        if node.op is Op.CONV2D:
            return library.conv2d(node, args[0], args[1], extents)
        if node.op is Op.CAST:
            if node.dtype.is_float or node.dtype is DType.BOOL:
                return library.convert(args[0], node.dtype)
            whole = xp.round(library.convert(args[0], DType.F32)) if node.args[0].dtype.is_float else args[0]
            return library.convert(xp.clip(whole, *node.limits), node.dtype)
        if narrow := self._narrow(node, args):
            return (_OPERATORS.get(node.op) or library.function(node.op))(*narrow)
        dtypes = [arg.dtype for arg in node.args[node.op is Op.WHERE :]]
        work = DType.I64 if DType.I64 in (node.dtype, *dtypes) and not dtypes[0].is_float else dtypes[0].arithmetic
        work = DType.I32 if work is DType.BOOL and {node.dtype, *dtypes} != {DType.BOOL} else work
        args[node.op is Op.WHERE :] = [library.convert(value, work) for value in args[node.op is Op.WHERE :]]
        if node.op in REDUCTIONS:
            return self._reduce(node, args[0]).reshape(extents)
        return (_OPERATORS.get(node.op) or library.function(node.op))(*args)

    def _narrow(self, node: Node, args: list[Array]) -> list[Array] | None:
        """The operands of an elementwise step that the library does in its tensors' 16-bit type, if it is one."""
        if node.op in REDUCTIONS or node.op is Op.WHERE or not node.dtype.is_float:
            return None
        numbers = [self._scalars.get(unviewed(arg)) for arg in node.args]
        tensors = [array for array, number in zip(args, numbers, strict=True) if number is None]
        if not self.library.keeps_narrow(tensors) or (len(tensors) < len(args) and node.op not in _OPERATORS):
            return None
        return [array if number is None else float(number) for array, number in zip(args, numbers, strict=True)]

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
        backwards = tuple(axis for axis, window in enumerate(node.windows) if window.step < 0)
        return library.xp.flip(array[tuple(spans)], backwards) if backwards else array[tuple(spans)]
