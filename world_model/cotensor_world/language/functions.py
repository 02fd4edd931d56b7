"""The functions of the region language. Each takes the builder, then the arguments as the user wrote them."""

import math
from collections.abc import Callable
from functools import reduce

from cotensor_world.dtypes import DType
from cotensor_world.errors import InputError, excerpt
from cotensor_world.language.builder import Builder, Operand
from cotensor_world.region import Convolution, Node, Op
from cotensor_world.sizes import ONE, Size, describe, product

Function = Callable[..., Node]
MAX_WHOLE_POWER, MAX_WINDOW_STEP = 8, 1 << 20


def kind_of(value: object) -> str:
    return "a tensor" if isinstance(value, Node) else str(value) if isinstance(value, Size) else excerpt(value)


def operand(value: object) -> Operand:
    if not isinstance(value, Node | Size | int | float):
        found = "a list" if isinstance(value, tuple) else kind_of(value)
        raise InputError(f"expected a tensor or a number, found {found}", "Check the order of the arguments")
    return value


def size_of(value: object) -> Size:
    if isinstance(value, bool) or not isinstance(value, Size | int):
        raise InputError(
            f"expected a whole number or a dimension, found {kind_of(value)}",
            "Use whole numbers and dimensions with + - * //; a tensor cannot be an index, but see take",
        )
    return Size.of(value)


def whole(value: object) -> int:
    if (number := size_of(value).constant) is None:
        raise InputError(f"expected a fixed whole number, found {value}", "Axes and steps cannot be variable")
    return number


def _sequence(value: object) -> tuple[object, ...]:
    return value if isinstance(value, tuple) else (value,)


def _axes(axis: object, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    given = [whole(item) for item in _sequence(axis)]
    if any(not -rank <= item < rank for item in given) or len({item % rank for item in given}) < len(given):
        raise InputError(
            f"axis {', '.join(map(str, given))} does not fit a tensor of {rank} axes",
            f"Name each axis once, from {-rank} to {rank - 1}" if rank else "A scalar has no axis: leave it out",
        )
    return tuple(item % rank for item in given)


def _axis(axis: object, rank: int) -> int:
    return _axes(whole(axis), rank)[0]


def _unary(op: Op) -> Function:
    return lambda builder, x: builder.apply(op, operand(x))


def _binary(op: Op) -> Function:
    return lambda builder, x1, x2: builder.apply(op, operand(x1), operand(x2))


def _cast(dtype: DType) -> Function:
    return lambda builder, x: builder.cast(operand(x), dtype)


def _reduction(op: Op, *, average: bool = False) -> Function:
    def function(builder: Builder, a: object, axis: object = None, *, keepdims: object = False) -> Node:
        if isinstance(axis, Node | float):
            raise InputError("the second argument of a reduction is its axis", "For two tensors use maximum or minimum")
        if not isinstance(keepdims, int):
            raise InputError(f"keepdims is {kind_of(keepdims)}", "Write True or False")
        node = builder.real(operand(a)) if average else builder.lift(operand(a))
        axes = _axes(axis, len(node.shape))
        result = builder.reduce(op, node, axes)
        if average:
            result = builder.apply(Op.DIV, result, product(node.shape[index] for index in axes))
        kept = [size for index, size in enumerate(node.shape) if index not in axes]
        return result if keepdims else builder.reshape(result, kept)

    return function


def power(builder: Builder, base: Operand, exponent: Operand) -> Node:
    node = builder.lift(base)
    if isinstance(exponent, Node | Size):
        return builder.apply(Op.POW, node, exponent)
    if isinstance(exponent, float) or exponent < 0:
        node = builder.real(node)
    if abs(exponent) == 0.5:
        return builder.apply(Op.SQRT if exponent > 0 else Op.RSQRT, node)
    limit = MAX_WHOLE_POWER if node.dtype.is_float else 64
    if abs(exponent) > limit or exponent != int(exponent):
        return builder.apply(Op.POW, node, exponent)
    if exponent == 0:
        return builder.broadcast(builder.lift(1.0 if node.dtype.is_float else 1), node.shape)
    result = reduce(lambda a, b: builder.apply(Op.MUL, a, b), [node] * int(abs(exponent)))
    return result if exponent > 0 else builder.apply(Op.DIV, 1.0, result)


def _clip(
    builder: Builder, a: object, a_min: object = None, a_max: object = None, *, min: object = None, max: object = None
) -> Node:
    node = builder.lift(operand(a))
    for op, limit in ((Op.MAXIMUM, a_min), (Op.MAXIMUM, min), (Op.MINIMUM, a_max), (Op.MINIMUM, max)):
        node = node if limit is None else builder.apply(op, node, operand(limit))
    return node


def _where(builder: Builder, condition: object, x: object, y: object) -> Node:
    return builder.apply(Op.WHERE, operand(condition), operand(x), operand(y))


def _arange(builder: Builder, start: object, stop: object = None, step: object = 1) -> Node:
    first, last = (Size.of(0), size_of(start)) if stop is None else (size_of(start), size_of(stop))
    if (stride := whole(step)) == 0:
        raise InputError("arange has step 0", "Use a step other than 0")
    node = builder.arange((last - first if stride > 0 else first - last).ceil_div(abs(stride)))
    node = node if stride == 1 else builder.apply(Op.MUL, node, stride)
    return builder.apply(Op.ADD, node, first) if first.terms else node


def _reshape(builder: Builder, a: object, shape: object, *more: object) -> Node:
    node, sizes = builder.lift(operand(a)), [size_of(item) for item in _sequence(shape) + more]
    free = [index for index, size in enumerate(sizes) if size.constant == -1][:1]
    given = [size for index, size in enumerate(sizes) if index not in free]
    for size in given:
        builder.require_positive(size, "an extent of reshape")
    for index in free:
        sizes[index] = node.elements // product(given)
    return builder.reshape(node, sizes)


def transpose(builder: Builder, a: object, axes: object = None, *more: object) -> Node:
    node = builder.lift(operand(a))
    rank = len(node.shape)
    order = tuple(reversed(range(rank))) if axes is None else _axes(_sequence(axes) + more, rank)
    if len(order) != rank:
        raise InputError(
            f"transpose names {len(order)} of the axes of {describe(node.shape)}",
            "List every axis in its new order, as NumPy does: transpose(x, (0, 2, 1))",
        )
    return builder.transpose(node, order)


def _tensors(builder: Builder, arrays: object) -> list[Node]:
    if not isinstance(arrays, tuple) or not arrays:
        raise InputError("expected a list of tensors", "Put them in brackets: concatenate([a, b], axis=-1)")
    return [builder.lift(operand(item)) for item in arrays]


def _concatenate(builder: Builder, arrays: object, axis: object = 0) -> Node:
    nodes = _tensors(builder, arrays)
    return builder.concatenate(nodes, _axis(axis, len(nodes[0].shape)))


def _stack(builder: Builder, arrays: object, axis: object = 0) -> Node:
    nodes = _tensors(builder, arrays)
    at = _axis(axis, len(nodes[0].shape) + 1)
    return builder.concatenate([builder.reshape(n, (*n.shape[:at], ONE, *n.shape[at:])) for n in nodes], at)


def _take(builder: Builder, a: object, indices: object, axis: object = None) -> Node:
    node = builder.lift(operand(a))
    if axis is None:
        node, axis = builder.reshape(node, [node.elements]), 0
    return builder.take(node, builder.lift(operand(indices)), _axis(axis, len(node.shape)))


def _relu(builder: Builder, x: object) -> Node:
    return builder.apply(Op.MAXIMUM, operand(x), 0)


def _silu(builder: Builder, x: object) -> Node:
    return builder.apply(Op.MUL, operand(x), builder.apply(Op.SIGMOID, operand(x)))


def _gelu(builder: Builder, x: object, approximate: object = "none") -> Node:
    node, apply = builder.real(operand(x)), builder.apply
    if approximate == "none":
        gate = apply(Op.ERF, apply(Op.MUL, node, math.sqrt(0.5)))
    elif approximate == "tanh":
        cubic = apply(Op.ADD, node, apply(Op.MUL, 0.044715, power(builder, node, 3)))
        gate = apply(Op.TANH, apply(Op.MUL, math.sqrt(2 / math.pi), cubic))
    else:
        raise InputError(f"gelu's approximate is {kind_of(approximate)}", "Write 'none' or 'tanh'")
    return apply(Op.MUL, apply(Op.MUL, 0.5, node), apply(Op.ADD, 1.0, gate))


def _softmax(builder: Builder, x: object, dim: object = None, *, axis: object = None) -> Node:
    node = builder.real(operand(x))
    if (dim is None) == (axis is None):
        raise InputError("softmax needs its axis, once", "Write softmax(x, dim=-1)")
    axes = _axes(axis if dim is None else dim, len(node.shape))
    weights = builder.apply(Op.EXP, builder.apply(Op.SUB, node, builder.reduce(Op.MAX, node, axes)))
    return builder.apply(Op.DIV, weights, builder.reduce(Op.SUM, weights, axes))


def _setting(name: str, value: object, least: int) -> int:
    number = value.constant if isinstance(value, Size) else value
    if isinstance(number, bool) or not isinstance(number, int) or not least <= number <= MAX_WINDOW_STEP:
        raise InputError(
            f"conv2d's {name} is {'a list' if isinstance(value, tuple) else kind_of(value)}",
            f"Give a fixed whole number from {least} to {MAX_WINDOW_STEP}",
        )
    return number


def _both(name: str, value: object) -> tuple[object, object]:
    items = _sequence(value)
    if len(items) not in (1, 2):
        raise InputError(f"conv2d's {name} has {len(items)} items", "Give one number, or a pair: (height, width)")
    return items[0], items[-1]


def _pair(name: str, value: object, least: int) -> tuple[int, int]:
    first, second = _both(name, value)
    return _setting(name, first, least), _setting(name, second, least)


def _padding(value: object, filters: Node, stride: tuple[int, int], dilation: tuple[int, int]) -> tuple[object, object]:
    if not isinstance(value, str):
        return _both("padding", value)
    if value == "valid":
        return 0, 0
    if value != "same":
        raise InputError(
            f"conv2d's padding is {excerpt(value)}",
            "Write 'same', 'valid', a number, (height, width) or ((top, bottom), (left, right))",
        )
    if stride != (1, 1) or any(size.symbols for size in filters.shape[2:]):
        raise InputError(
            "padding='same' needs a stride of 1 and a filter of fixed size",
            "Give the padding itself, as ((top, bottom), (left, right))",
        )
    height, width = ((size.offset - 1) * step for size, step in zip(filters.shape[2:], dilation, strict=True))
    return (height // 2, height - height // 2), (width // 2, width - width // 2)


def _conv2d(
    builder: Builder,
    input: object,
    weight: object,
    bias: object = None,
    stride: object = 1,
    padding: object = 0,
    dilation: object = 1,
    groups: object = 1,
) -> Node:
    image, filters = builder.lift(operand(input)), builder.lift(operand(weight))
    if len(image.shape) not in (3, 4) or len(filters.shape) != 4:
        raise InputError(
            f"mismatched shapes: conv2d of {describe(image.shape)} by {describe(filters.shape)}",
            "The input is [batch, channels, height, width], the weight [out, channels // groups, height, width]",
        )
    strides, dilations = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    vertical, horizontal = (_pair("padding", ends, 0) for ends in _padding(padding, filters, strides, dilations))
    convolution = Convolution(strides, (vertical, horizontal), dilations, _setting("groups", groups, 1))
    result = builder.conv2d(builder.reshape(image, (ONE, *image.shape)[-4:]), filters, convolution)
    if bias is not None:
        offsets = builder.lift(operand(bias))
        if offsets.shape != filters.shape[:1]:
            raise InputError(
                f"mismatched shapes: conv2d's bias is {describe(offsets.shape)}",
                f"Give one value for each output channel, {describe(filters.shape[:1])}; name the stride: stride=2",
            )
        result = builder.apply(Op.ADD, result, builder.reshape(offsets, (*offsets.shape, ONE, ONE)))
    return builder.reshape(result, result.shape[-len(image.shape) :])


_UNARY = (Op.EXP, Op.LOG, Op.SQRT, Op.RSQRT, Op.TANH, Op.ERF, Op.SIGMOID, Op.SIN, Op.COS, Op.ABS, Op.ROUND)
FUNCTIONS: dict[str, Function] = {
    **{op.value: _unary(op) for op in _UNARY},
    **{op.value: _binary(op) for op in (Op.MAXIMUM, Op.MINIMUM)},
    **{op.value: _reduction(op) for op in (Op.SUM, Op.MAX, Op.MIN, Op.ARGMAX)},
    "mean": _reduction(Op.SUM, average=True),
    "clip": _clip,
    "where": _where,
    "arange": _arange,
    "reshape": _reshape,
    "transpose": transpose,
    "concatenate": _concatenate,
    "stack": _stack,
    "take": _take,
    "relu": _relu,
    "gelu": _gelu,
    "silu": _silu,
    "softmax": _softmax,
    "conv2d": _conv2d,
    **{dtype.value: _cast(dtype) for dtype in DType},
}
