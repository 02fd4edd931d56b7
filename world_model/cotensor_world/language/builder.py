"""Builds region nodes, applying NumPy's shape rules and the language's type rules."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace

from cotensor_world.dtypes import DType
from cotensor_world.errors import InputError
from cotensor_world.language.factors import factor_of
from cotensor_world.language.integers import limits_of, narrowest
from cotensor_world.region import COMPARISONS, TRANSCENDENTALS, Convolution, Node, Op, Tensor, Window
from cotensor_world.sizes import ONE, ZERO, Ranges, Size, describe, product

MAX_NODES, MAX_DEPTH, MAX_RANK, MAX_ELEMENTS = 2000, 200, 8, 1 << 48
_STEPS_A_NODE = 4
Operand = Node | Size | int | float
_REAL = TRANSCENDENTALS | {Op.SQRT, Op.RSQRT, Op.DIV}
_BITWISE = {Op.AND: "&", Op.OR: "|", Op.NOT: "~", Op.SHIFT: ">>"}
_KEEP_BOOL = frozenset({Op.AND, Op.OR, Op.NOT, Op.MAXIMUM, Op.MINIMUM, Op.WHERE})
_FIELDS = [field.name for field in fields(Node)]


class Builder:
    def __init__(self, dims: Ranges, tf32: bool) -> None:
        self.dims, self._tf32 = dims, tf32
        self._nodes: dict[tuple[object, ...], Node] = {}
        self._steps = 0

    def _add(self, node: Node) -> Node:
        self._steps += 1  # repeats count too, as they take as long to read
        if len(self._nodes) >= MAX_NODES or self._steps > _STEPS_A_NODE * MAX_NODES or node.depth > MAX_DEPTH:
            raise InputError(
                f"the region has over {MAX_NODES} operations, or a chain of over {MAX_DEPTH}",
                "Split it into several campaigns",
            )
        if len(node.shape) > MAX_RANK or node.elements.bounds(self.dims)[1] > MAX_ELEMENTS:
            raise InputError(
                f"a tensor of shape {describe(node.shape)} could pass the limit of {MAX_RANK} axes and 2^48 elements",
                "Lower the maximum of its dimensions, or merge axes",
            )
        key = (math.copysign(1, node.value), *(getattr(node, name) for name in _FIELDS))
        return self._nodes.setdefault(key, node)

    def _view(self, op: Op, source: Node, shape: Sequence[Size]) -> Node:
        return Node(op, (source,), tuple(shape), source.dtype, limits=source.limits)

    def require_positive(self, size: Size, what: str) -> None:
        if size.bounds(self.dims)[0] < 1:
            remedy = f"Raise the min of {', '.join(sorted(size.symbols))}" if size.symbols else "Make it at least 1"
            raise InputError(f"{what} is {size}, which can be less than 1", remedy)

    def input(self, tensor: Tensor) -> Node:
        limits = (0, 0)
        if not tensor.dtype.is_float:
            low, high = tensor.dtype.limits
            limits = (low if tensor.min is None else int(tensor.min), high if tensor.max is None else int(tensor.max))
        return self._add(Node(Op.INPUT, (), tensor.shape, tensor.dtype, name=tensor.name, limits=limits))

    def lift(self, value: Operand) -> Node:
        if isinstance(value, Node):
            return value
        if isinstance(value, Size):
            if value.constant is not None:
                return self.lift(value.constant)
            limits = value.bounds(self.dims)
            return self._add(Node(Op.SIZE, (), (), narrowest(limits), size=value, limits=limits))
        if isinstance(value, float):
            return self._add(Node(Op.CONSTANT, (), (), DType.F32, value=value))
        dtype = DType.BOOL if isinstance(value, bool) else narrowest((value, value))
        return self._add(Node(Op.CONSTANT, (), (), dtype, value=int(value), limits=(int(value), int(value))))

    def arange(self, length: Size) -> Node:
        self.require_positive(length, "the length of arange")
        limits = (0, length.bounds(self.dims)[1] - 1)
        return self._add(Node(Op.ARANGE, (), (length,), narrowest(limits), limits=limits))

    def cast(self, operand: Operand, dtype: DType) -> Node:
        node = self.lift(operand)
        if node.dtype is dtype:
            return node
        limits = (0, 0) if dtype.is_float else dtype.limits
        if not (dtype.is_float or node.dtype.is_float or dtype is DType.BOOL):
            low, high = (min(max(end, limits[0]), limits[1]) for end in node.limits)
            limits = (low, high)
        return self._add(Node(Op.CAST, (node,), node.shape, dtype, limits=limits))

    def real(self, operand: Operand) -> Node:
        node = self.lift(operand)
        if node.op is Op.CONSTANT:
            return self.lift(float(node.value))
        return node if node.dtype.is_float else self.cast(node, DType.F32)

    def _alike(self, operands: Sequence[Operand], real: bool = False) -> list[Node]:
        """The operands as nodes that are all floating or all not."""
        nodes = [self.lift(operand) for operand in operands]
        return [self.real(node) for node in nodes] if real or any(n.dtype.is_float for n in nodes) else nodes

    def apply(self, op: Op, *operands: Operand) -> Node:
        """An elementwise operation."""
        condition = [self.cast(operands[0], DType.BOOL)] if op is Op.WHERE else []
        nodes = self._alike(operands[len(condition) :], real=op in _REAL)
        floating, limits = nodes[0].dtype.is_float, (0, 0)
        if floating and op in _BITWISE:
            raise InputError(
                f"'{_BITWISE[op]}' needs integer or boolean operands",
                "Cast first, or put comparisons in parentheses: (a > 0) & (b > 0)",
            )
        if op is Op.ROUND and not floating:
            return nodes[0]
        if op in COMPARISONS or (op in _KEEP_BOOL and all(node.dtype is DType.BOOL for node in nodes)):
            dtype, limits = DType.BOOL, (0, 1)
        elif floating:
            dtype = DType.F32
        else:
            limits = limits_of(op, [node.limits for node in condition + nodes])
            dtype = narrowest(limits)
        shape = self.common_shape([node.shape for node in condition + nodes])
        args = tuple(self.broadcast(node, shape) for node in condition + nodes)
        return self._add(Node(op, args, shape, dtype, limits=limits))

    def common_shape(self, shapes: Sequence[tuple[Size, ...]]) -> tuple[Size, ...]:
        rank = max(map(len, shapes))
        result = []
        for sizes in zip(*((ONE,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
            distinct = set(sizes) - {ONE}
            if len(distinct) > 1:
                raise InputError(
                    f"mismatched shapes: {' and '.join(map(describe, shapes))} do not broadcast",
                    "Axes line up from the right and must be equal or 1: "
                    "fix the declared shape, or add keepdims=True or [:, None]",
                )
            result.append(distinct.pop() if distinct else ONE)
        return tuple(result)

    def broadcast(self, node: Node, shape: tuple[Size, ...]) -> Node:
        node = self.reshape(node, (ONE,) * (len(shape) - len(node.shape)) + node.shape)
        return node if node.shape == shape else self._add(self._view(Op.BROADCAST, node, shape))

    def reshape(self, node: Node, shape: Sequence[Size]) -> Node:
        if product(shape) != node.elements:
            raise InputError(
                f"mismatched shapes: {describe(node.shape)} cannot be reshaped to {describe(shape)}",
                "Keep the number of elements; a dimension that is divided needs multiple_of",
            )
        source = node.args[0] if node.op is Op.RESHAPE else node
        return source if source.shape == tuple(shape) else self._add(self._view(Op.RESHAPE, source, shape))

    def transpose(self, node: Node, axes: tuple[int, ...]) -> Node:
        if axes == tuple(range(len(axes))):
            return node
        return self._add(replace(self._view(Op.TRANSPOSE, node, [node.shape[axis] for axis in axes]), axes=axes))

    def slice(self, node: Node, windows: Sequence[Window], shape: Sequence[Size]) -> Node:
        if tuple(shape) == node.shape and all(window == Window(ZERO, 1) for window in windows):
            return node
        return self._add(replace(self._view(Op.SLICE, node, shape), windows=tuple(windows)))

    def concatenate(self, operands: Sequence[Node], axis: int) -> Node:
        nodes = self._alike(operands)
        first = nodes[0]
        if len({(len(node.shape), node.shape[:axis], node.shape[axis + 1 :]) for node in nodes}) > 1:
            raise InputError(
                f"mismatched shapes: {' and '.join(describe(node.shape) for node in nodes)} cannot be joined",
                f"Make them equal on every axis but {axis}",
            )
        if len(nodes) == 1:
            return first
        limits = (min(node.limits[0] for node in nodes), max(node.limits[1] for node in nodes))
        dtype = first.dtype
        if any(node.dtype is not dtype for node in nodes):
            dtype = DType.F32 if dtype.is_float else narrowest(limits)
        shape = (*first.shape[:axis], sum((node.shape[axis] for node in nodes), ZERO), *first.shape[axis + 1 :])
        return self._add(Node(Op.CONCATENATE, tuple(nodes), shape, dtype, axes=(axis,), limits=limits))

    def take(self, node: Node, indices: Node, axis: int) -> Node:
        if indices.dtype.is_float or indices.dtype is DType.BOOL:
            raise InputError(f"take's indices are {indices.dtype}", "Give them an integer type, or cast: i32(indices)")
        extent, (low, high) = node.shape[axis], indices.limits
        if max(low, ~high) >= extent.bounds(self.dims)[1]:
            raise InputError(
                f"take's indices are {low}{f' to {high}' * (low < high)}, outside an axis of extent {extent}",
                "Keep them below the extent, and check the axis",
            )
        shape = (*node.shape[:axis], *indices.shape, *node.shape[axis + 1 :])
        return self._add(
            Node(Op.TAKE, (node, indices), shape, node.dtype, size=extent, axes=(axis,), limits=node.limits)
        )

    def _summed(self, limits: tuple[int, int], count: Size) -> tuple[int, int]:
        most = count.bounds(self.dims)[1]
        return min(limits[0], limits[0] * most), max(limits[1], limits[1] * most)

    def reduce(self, op: Op, node: Node, axes: tuple[int, ...]) -> Node:
        count = product(node.shape[axis] for axis in axes)
        dtype, limits = node.dtype.arithmetic, node.limits
        if op is Op.ARGMAX:
            limits = (0, count.bounds(self.dims)[1] - 1)
            dtype = narrowest(limits)
        elif op is Op.SUM and not dtype.is_float:
            limits = self._summed(limits, count)
            dtype = narrowest(limits)
        shape = tuple(ONE if axis in axes else size for axis, size in enumerate(node.shape))
        return self._add(Node(op, (node,), shape, dtype, axes=tuple(sorted(axes)), limits=limits))

    def matmul(self, first: Operand, second: Operand) -> Node:
        left, right = self._alike([first, second])
        if not left.shape or not right.shape or left.shape[-1] != right.shape[-min(2, len(right.shape))]:
            raise InputError(
                f"mismatched shapes: {describe(left.shape)} @ {describe(right.shape)}",
                "The left's last axis must equal the right's second-last; weights stored [out, in] need .T",
            )
        rows, columns = left.shape[-2:-1], right.shape[-1:] if len(right.shape) > 1 else ()
        inner, batch = left.shape[-1], self.common_shape([left.shape[:-2], right.shape[:-2]])
        left = self.broadcast(left, (*batch, product(rows), inner))
        right = self.broadcast(
            right if columns else self.reshape(right, (inner, ONE)), (*batch, inner, product(columns))
        )
        dtype, limits = DType.F32, (0, 0)
        if not left.dtype.is_float:
            limits = self._summed(limits_of(Op.MUL, [left.limits, right.limits]), inner)
            dtype = narrowest(limits)
        shape, factor = (*batch, product(rows), product(columns)), factor_of(left, right, dtype, self._tf32)
        node = Node(Op.MATMUL, (left, right), shape, dtype, factor=factor, limits=limits)
        return self.reshape(self._add(node), batch + rows + columns)

    def conv2d(self, first: Node, second: Node, convolution: Convolution) -> Node:
        image, filters = self._alike([first, second])
        (batch, channels, *lengths), (count, depth, *taps) = image.shape, filters.shape
        groups = convolution.groups
        if channels != depth * groups:
            raise InputError(
                f"mismatched shapes: conv2d's input has {channels} channels, and its weight takes {depth * groups}",
                "The input is [batch, channels, height, width], the weight [out, channels // groups, height, width]",
            )
        if count.multiple(self.dims) % groups:
            raise InputError(
                f"conv2d's {count} output channels do not divide into {groups} groups",
                "Make the weight's first extent a multiple of groups",
            )
        outputs = [convolution.outputs(axis, lengths[axis], taps[axis]) for axis in (0, 1)]
        if any(size.bounds(self.dims)[0] < 1 for size in outputs):
            raise InputError(
                f"conv2d's filter {describe(taps)}, with its dilation, can be larger than "
                f"the input {describe(lengths)} with its padding",
                "Pad the input, shrink the filter, or raise the min of the input's dimensions",
            )
        dtype, limits = DType.F32, (0, 0)
        if not image.dtype.is_float:
            low, high = image.limits
            read = (min(low, 0), max(high, 0)) if any(map(any, convolution.padding)) else (low, high)
            limits = self._summed(limits_of(Op.MUL, [read, filters.limits]), product(filters.shape[1:]))
            dtype = narrowest(limits)
        node = Node(Op.CONV2D, (image, filters), (batch, count, *outputs), dtype, limits=limits)
        return self._add(replace(node, convolution=convolution, factor=factor_of(image, filters, dtype, self._tf32)))
