"""ONNX models. Convolutions and products become layers, with what follows them where that folds in."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import onnx
import onnx.inliner

from cotensor.importers.onnx_shapes import Tensors, attribute, integer, operator, subgraphs, text
from cotensor_world.contract import Layer, Unsupported
from cotensor_world.errors import InputError, excerpt
from cotensor_world.network import (
    STAND_IN,
    Extents,
    Network,
    assemble,
    check_layer_count,
    convolution_layer,
    printable,
    product_layer,
)
from cotensor_world.region import Convolution, ordered
from cotensor_world.sizes import describe

MAX_NODES = 50_000
# Where each has its weights and its bias among its inputs.
_CONVOLUTIONS = {"Conv": (1, 2), "ConvInteger": (1, None), "QLinearConv": (3, 8)}
_PRODUCTS = {"Gemm": (1, 2), "MatMul": (1, None), "MatMulInteger": (1, None), "QLinearMatMul": (3, None)}
_LAYERS = _CONVOLUTIONS | _PRODUCTS
_TRANSPARENT = frozenset({"Identity", "Dropout", "Cast", "QuantizeLinear", "DequantizeLinear"})
_FREE = _TRANSPARENT | {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}
_EXPORT = "Export the model again"


def read_model(content: bytes, dims: Mapping[str, int]) -> Network:
    """`dims` gives sizes to the symbolic dimensions of the graph's inputs."""
    model = _parsed(content)
    nodes = _in_order(model.graph)
    check_layer_count(sum(operator(node) in _LAYERS for node in nodes))
    tensors = Tensors(model, dims)
    for node in nodes:
        with _blamed(node):
            tensors.learn(node)
    graph = _Graph(model.graph, nodes, tensors)
    parts: list[Layer | Unsupported] = []
    for node in nodes:
        with _blamed(node):
            parts += graph.parts(node)
    if not parts:
        raise InputError("the graph computes nothing", "Check that this is the right file")
    quantised = any(re.search("Integer|QLinear|uantizeLinear", operator(node)) for node in nodes)
    kind = "network's own scales and zero points are not read: it" if quantised else "floating-point network"
    return assemble(parts, [f"the {kind} is {STAND_IN}", *tensors.notes])


def _parsed(content: bytes) -> onnx.ModelProto:
    if content.startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not the model", "Fetch the model with 'git lfs pull'")
    model = onnx.ModelProto()
    try:
        model.ParseFromString(content)
    except Exception:  # protobuf's DecodeError, or a UnicodeDecodeError from its pure-Python parser
        model.Clear()
    if not model.HasField("graph"):
        raise InputError("this is not an ONNX model, or it is cut short", f"{_EXPORT}, or download it again")
    if model.functions and len(model.graph.node) <= MAX_NODES:
        with suppress(Exception):  # a call that is left in place is listed as unsupported
            model = onnx.inliner.inline_local_functions(model)
    if len(model.graph.node) > MAX_NODES:
        raise InputError(f"the graph has over {MAX_NODES} nodes", "Split the network")
    return model


def _in_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The file's order, unless a node stands before one that it reads."""
    nodes = list(graph.node)
    maker = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    entered: set[int] = set()

    def earlier(index: int) -> list[int]:
        if index in entered:
            raise InputError(f"{excerpt(_name(nodes[index]))} depends on its own output", _EXPORT)
        entered.add(index)
        return [maker[name] for name in nodes[index].input if name in maker]

    return [nodes[index] for index in ordered(range(len(nodes)), earlier)]


def _name(node: onnx.NodeProto) -> str:
    return printable(text(node.name or next(iter(node.output), ""))) or operator(node)


@contextmanager
def _blamed(node: onnx.NodeProto) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{printable(operator(node))} {excerpt(_name(node))}: {error.cause}", error.remedy) from None


def _input(node: onnx.NodeProto, position: int | None) -> str:
    return node.input[position] if position is not None and position < len(node.input) else ""


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """The tensors whose values it needs, those that its subgraphs capture included."""
    if operator(node) not in ("Shape", "Size"):
        yield from node.input
    yield from (name for graph in subgraphs(node) for inner in graph.node for name in _reads(inner))


class _Graph:
    def __init__(self, graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], tensors: Tensors) -> None:
        self._tensors, self._shapes = tensors, tensors.shapes
        self._outputs = {info.name for info in graph.output}
        self._given = {info.name for info in graph.input}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._absorbed: set[str] = set()
        for node in nodes:
            for name in _reads(node):
                self._readers[name].append(node)
            if operator(node) in _FREE and _input(node, 0) in self._given:
                self._given.update(node.output)

    def parts(self, node: onnx.NodeProto) -> Iterator[Layer | Unsupported]:
        """What the node adds to the network. Each node must come after those that it reads."""
        kind, name = operator(node), _name(node)
        if kind in _LAYERS:
            yield from self._layer(node, kind, name)
        elif not (kind in _FREE or all(made in self._tensors.static or made in self._absorbed for made in node.output)):
            inside = "; the layers inside it are not counted" * bool(subgraphs(node))
            reason = f"the operator {printable(kind)} is not supported{inside}"
            yield Unsupported(name=name, reason=reason, macs=self._macs(node))

    def _layer(self, node: onnx.NodeProto, kind: str, name: str) -> Iterator[Layer | Unsupported]:
        operands, offsets = (_input(node, 0), _input(node, _LAYERS[kind][0])), _input(node, _LAYERS[kind][1])
        if not (all(operands) and node.output):
            raise InputError("it lacks an operand or its output", _EXPORT)
        for operand in operands:
            if 0 in self._shapes.get(operand, (0,)):
                state = "is empty" if operand in self._shapes else "has no known shape, so its work is not counted"
                yield Unsupported(name=name, reason=f"{kind} reads {excerpt(text(operand))}, which {state}")
                return
        x, w = (self._shapes[operand] for operand in operands)
        least = 3 if kind in _CONVOLUTIONS else 1
        if (
            min(len(x), len(w)) < least
            or (least == 3 and len(x) != len(w))
            or (kind == "Gemm" and {len(x), len(w)} != {2})
        ):
            raise InputError(f"its operands are {describe(x)} and {describe(w)}", "Correct the shapes in the model")
        if kind in _CONVOLUTIONS and len(x) > 4:
            reason = f"{kind} over {len(x) - 2} axes is not supported, only over 1 or 2"
            yield Unsupported(name=name, reason=reason, macs=math.prod(w[1:]) * self._elements(node.output[0]))
        elif kind in _CONVOLUTIONS:
            bias, relu = self._absorb(node.output[0], 1)
            image, filters = ((*shape[:2], 1, shape[2]) if len(shape) == 3 else shape for shape in (x, w))
            yield convolution_layer(
                name, image, filters, _convolution(node, x, w), bias=bias or bool(offsets), relu=relu
            )
        else:
            if (beta := attribute(node, "beta")) and beta.f == 0:
                offsets = ""
            by_row = math.prod(self._shapes.get(offsets, ())[:-1]) > 1
            transposed = (integer(node, "transA", 0) != 0, integer(node, "transB", 0) != 0)
            bias, relu = (False, False) if by_row else self._absorb(node.output[0], -1 if len(w) > 1 else None)
            bias |= bool(offsets) and not by_row
            yield product_layer(name, x, w, transposed if kind == "Gemm" else (False, False), bias=bias, relu=relu)
            if by_row:
                yield Unsupported(name=f"{name}/C", reason="Gemm's C differs from row to row, so it is not a bias")

    def _absorb(self, tensor: str, channel_axis: int | None) -> tuple[bool, bool]:
        """Claims the chain of lone readers that folds into a layer. Gives whether that adds a bias, and a ReLU."""
        bias, shape = False, self._shapes.get(tensor, ())
        axis = channel_axis % len(shape) if shape and channel_axis is not None else None
        while tensor not in self._outputs and len(self._readers[tensor]) == 1:
            (node,) = self._readers[tensor]
            kind, is_first = operator(node), _input(node, 0) == tensor
            relu = is_first and (kind == "Relu" or (kind == "Clip" and self._floor(node) == 0))
            offset = (is_first and kind == "BatchNormalization" and axis == 1) or (
                kind == "Add" and self._is_bias(_input(node, int(is_first)), shape, axis)
            )
            if not (relu or offset or (is_first and kind in _TRANSPARENT)) or self._absorbed.issuperset(node.output):
                break
            self._absorbed.update(node.output)
            if relu:
                return bias, True
            bias, tensor = bias or offset, node.output[0]
        return bias, False

    def _floor(self, clip: onnx.NodeProto) -> float | None:
        return least.f if (least := attribute(clip, "min")) else self._tensors.number(_input(clip, 1))

    def _is_bias(self, tensor: str, shape: Extents, axis: int | None) -> bool:
        """A model without weights takes its biases as inputs; an input of the sum's own shape is a residual."""
        own = self._shapes.get(tensor)
        if own is None or axis is None or len(own) > len(shape):
            return False
        is_parameter = tensor in self._tensors.static or (tensor in self._given and own != shape)
        aligned = enumerate(own, len(shape) - len(own))
        return is_parameter and all(extent == 1 or (at, extent) == (axis, shape[axis]) for at, extent in aligned)

    def _elements(self, tensor: str) -> int:
        return math.prod(self._shapes.get(tensor, (0,)))

    def _macs(self, node: onnx.NodeProto) -> int:
        """Of an operator that is not a layer: 0 if it has none, or its shapes are not known."""
        first, second, third = (self._shapes.get(_input(node, position), (0, 0, 0)) for position in range(3))
        match operator(node):
            case "ConvTranspose":
                return math.prod(first) * math.prod(second[1:])
            case "DeformConv" | "com.microsoft.FusedConv":
                return self._elements(node.output[0]) * math.prod(second[1:])
            case "RNN" | "GRU" | "LSTM":
                return math.prod(first[:2]) * (math.prod(second) + math.prod(third))
            case "Attention" if len(second) > 2:
                return (math.prod(first) + self._elements(node.output[0])) * second[-2]
            case "Einsum" if len(node.input) == 2 and (equation := attribute(node, "equation")):
                extents: dict[str | int, int] = {}
                terms = text(equation.s).replace(" ", "").partition("->")[0].split(",")
                for term, shape in zip(terms, (first, second), strict=False):
                    before, _, after = term.partition("...")
                    labels: list[str | int] = [*before, *range(len(before + after) - len(shape), 0), *after]
                    extents |= {key: max(n, extents.get(key, 0)) for key, n in zip(labels, shape, strict=False)}
                return math.prod(extents.values()) if all(name in self._shapes for name in node.input) else 0
        return 0


def _convolution(node: onnx.NodeProto, x: Extents, w: Extents) -> Convolution:
    """A convolution over one axis becomes one over a single row."""
    rank = len(x) - 2

    def listed(name: str, default: int, count: int) -> list[int]:
        values = list(found.ints) if (found := attribute(node, name)) and found.ints else [default] * count
        if len(values) != count or min(values) < default:
            raise InputError(f"its {name} are {describe(values)}", f"Give {count}, each at least {default}")
        return values

    strides, dilations, pads = listed("strides", 1, rank), listed("dilations", 1, rank), listed("pads", 0, 2 * rank)
    if (kernel := attribute(node, "kernel_shape")) and tuple(kernel.ints) != w[2:]:
        raise InputError(f"its kernel_shape is {describe(kernel.ints)}, and its weights {describe(w)}", _EXPORT)
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    mode = text(found.s) if (found := attribute(node, "auto_pad")) else ""
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        for axis, (length, taps) in enumerate(zip(x[2:], w[2:], strict=True)):
            total = max((taps - 1) * dilations[axis] - (length - 1) % strides[axis], 0)
            before = (total + (mode == "SAME_LOWER")) // 2
            padding[axis] = (before, total - before)
    elif mode == "VALID":
        padding = [(0, 0)] * rank
    elif mode not in ("", "NOTSET"):
        raise InputError(f"its auto_pad is {excerpt(mode)}", "Use NOTSET, VALID, SAME_UPPER or SAME_LOWER")
    return Convolution(
        stride=([1, *strides][-2], strides[-1]),
        padding=([(0, 0), *padding][-2], padding[-1]),
        dilation=([1, *dilations][-2], dilations[-1]),
        groups=integer(node, "group", 1),
    )
