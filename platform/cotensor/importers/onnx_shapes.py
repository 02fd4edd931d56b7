"""The shape of every tensor of an ONNX graph, and the values of its small constants. No weight is read."""

import math
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.network import Extents
from cotensor_world.sizes import describe

MAX_EXTENT, MAX_CONSTANT_ELEMENTS = 1 << 40, 256
_SHAPE_ARITHMETIC = re.compile(
    "Constant|ConstantOfShape|Range|Identity|Cast|Gather|Slice|Concat|Split|Squeeze|Unsqueeze|Reshape|Transpose|Expand"
    "|Add|Sub|Mul|Div|Mod|Neg|Floor|Ceil|Sqrt|Min|Max|ReduceProd|Equal|Where|Not"
)


def operator(node: onnx.NodeProto) -> str:
    """Its type, after its domain unless that is the standard one."""
    return text(node.op_type) if node.domain in ("", "ai.onnx") else f"{text(node.domain)}.{text(node.op_type)}"


def text(value: str | bytes) -> str:
    """Protobuf gives a string that is not UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def attribute(node: onnx.NodeProto, name: str) -> onnx.AttributeProto | None:
    return next((found for found in node.attribute if found.name == name), None)


def integer(node: onnx.NodeProto, name: str, default: int) -> int:
    return found.i if (found := attribute(node, name)) else default


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [found.g for found in node.attribute if found.HasField("g")]


class Tensors:
    """Learns of each node's outputs in turn. Declared shapes may be stale, so they only fill in for inference."""

    def __init__(self, model: onnx.ModelProto, dims: Mapping[str, int]) -> None:
        graph = model.graph
        self.shapes: dict[str, Extents] = {}
        self.types: dict[str, int] = {}
        self.static: set[str] = set()
        """What does not depend on the values of the graph's inputs: weights, shapes and what is made of them."""
        self.notes: list[str] = []
        self._values: dict[str, onnx.TensorProto] = {}
        self._opsets = list(model.opset_import) or [helper.make_opsetid("", onnx.defs.onnx_opset_version())]
        self._declared = {info.name: info.type.tensor_type for info in (*graph.value_info, *graph.output)}
        self._symbols: dict[str, int] = {}
        for tensor in graph.initializer:
            self._constant(tensor.name, tensor)
        for sparse in graph.sparse_initializer:
            self._constant(sparse.values.name, onnx.TensorProto(dims=sparse.dims, data_type=sparse.values.data_type))
        self._bind([info for info in graph.input if info.name not in self.shapes], dims)

    def _bind(self, inputs: Iterable[onnx.ValueInfoProto], dims: Mapping[str, int]) -> None:
        written: dict[str, list[int | str]] = {}
        for info in inputs:
            self.types[info.name] = info.type.tensor_type.elem_type
            if info.type.tensor_type.HasField("shape"):
                written[info.name] = [
                    dim.dim_value if dim.dim_value > 0 else _symbol(dim) or _unnamed(info.name, axis)
                    for axis, dim in enumerate(info.type.tensor_type.shape.dim)
                ]
        symbols = dict.fromkeys(extent for shape in written.values() for extent in shape if isinstance(extent, str))
        for name, value in dims.items():
            if name not in symbols:
                raise InputError(f"the network has no symbolic dimension {excerpt(name)}", suggest(name, symbols))
            if not 1 <= value <= MAX_EXTENT:
                raise InputError(f"{name} is {value}", f"Give a whole number from 1 to {MAX_EXTENT}")
        leading = {shape[0] for shape in written.values() if shape}
        open_ones = [name for name in symbols if name not in dims]
        if needed := [name for name in open_ones if name not in leading and "batch" not in name.lower()]:
            raise InputError(
                f"the network leaves {', '.join(map(excerpt, needed[:8]))} open",
                f"Give {'it a size' if len(needed) == 1 else 'them sizes'}: "
                + " ".join(f"--dim {name}=N" for name in needed[:8]),
            )
        self.notes += [f"the symbolic dimension '{name}' is taken as 1; --dim {name}=N sets it" for name in open_ones]
        self._symbols = {name: int(dims.get(name, 1)) for name in symbols}
        for name, shape in written.items():
            self.shapes[name] = tuple(self._symbols[extent] if isinstance(extent, str) else extent for extent in shape)

    def _constant(self, name: str, tensor: onnx.TensorProto) -> None:
        self.static.add(name)
        self.types[name] = tensor.data_type
        if min(tensor.dims, default=0) < 0:
            return
        self.shapes[name] = tuple(tensor.dims)
        # Converting a tensor whose data is external would open the file that it names.
        if math.prod(tensor.dims) <= MAX_CONSTANT_ELEMENTS and tensor.data_location != onnx.TensorProto.EXTERNAL:
            with suppress(Exception):  # its data may be absent, short, or of no known type
                self._values[name] = numpy_helper.from_array(numpy_helper.to_array(tensor), name)

    def number(self, name: str) -> float | None:
        """The value of a constant with one element, if the file holds it."""
        with suppress(KeyError, TypeError, ValueError):
            return float(numpy_helper.to_array(self._values[name]).item())
        return None

    def learn(self, node: onnx.NodeProto) -> None:
        kind, inputs = operator(node), [name for name in node.input if name]
        if not node.output:
            return
        if kind == "Constant" and (value := attribute(node, "value")):
            self._constant(node.output[0], value.t)
            return
        if (strides := attribute(node, "strides")) and min(strides.ints, default=1) < 1:
            raise InputError(f"its strides are {describe(strides.ints)}", "Make each at least 1")
        if all(name in self.shapes for name in inputs) and not subgraphs(node):
            self._infer(node, inputs)
        for name in node.output:
            if name not in self.shapes and name in self._declared:
                self._record(name, self._declared[name])
        if kind == "Reshape" and inputs and {inputs[0], node.output[0]} <= self.shapes.keys():
            before, after = self.shapes[inputs[0]], self.shapes[node.output[0]]
            if math.prod(before) != math.prod(after):
                raise InputError(
                    f"{describe(before)} cannot be reshaped to {describe(after)}",
                    "Use the sizes that the network was exported with, or export it with dynamic axes",
                )
        if kind in ("Constant", "Shape", "Size") or (inputs and self.static.issuperset(inputs) and not subgraphs(node)):
            self.static.update(node.output)
            self._fold(node, inputs)

    def _infer(self, node: onnx.NodeProto, inputs: Iterable[str]) -> None:
        names = dict.fromkeys(inputs)
        with suppress(Exception):  # onnx reports what it cannot infer in many ways, and the shape then stays unknown
            variables = [
                helper.make_tensor_value_info(name, self.types[name] or onnx.TensorProto.FLOAT, self.shapes[name])
                for name in names
            ]
            constants = [self._values[name] for name in names if name in self._values]
            alone = helper.make_model(
                helper.make_graph([node], "node", variables, [], constants), opset_imports=self._opsets
            )
            for info in onnx.shape_inference.infer_shapes(alone).graph.value_info:
                self._record(info.name, info.type.tensor_type)

    def _record(self, name: str, known: onnx.TypeProto.Tensor) -> None:
        extents = [
            dim.dim_value if dim.HasField("dim_value") else self._symbols.get(_symbol(dim), -1)
            for dim in known.shape.dim
        ]
        if known.HasField("shape") and min(extents, default=0) >= 0:
            self.shapes[name], self.types[name] = tuple(extents), known.elem_type

    def _fold(self, node: onnx.NodeProto, inputs: list[str]) -> None:
        """Works out the small tensors that a later Reshape or Slice may take its sizes from."""
        kind = operator(node)
        if kind in ("Shape", "Size") and inputs and (shape := self.shapes.get(inputs[0])) is not None:
            part = shape[integer(node, "start", 0) : integer(node, "end", len(shape))]
            with suppress(OverflowError):
                value = np.array(part if kind == "Shape" else math.prod(shape), np.int64)
                self._constant(node.output[0], numpy_helper.from_array(value))
        elif (
            _SHAPE_ARITHMETIC.fullmatch(kind)
            and all(name in self._values for name in inputs)
            and all(
                name in self.shapes and math.prod(self.shapes[name]) <= MAX_CONSTANT_ELEMENTS for name in node.output
            )
        ):
            from onnx.reference import ReferenceEvaluator

            with suppress(Exception), warnings.catch_warnings(action="ignore"):  # the value then stays unknown
                results = [helper.make_empty_tensor_value_info(name) for name in node.output]
                graph = helper.make_graph([node], "node", [], results, [self._values[name] for name in set(inputs)])
                values = ReferenceEvaluator(helper.make_model(graph, opset_imports=self._opsets)).run(None, {})
                for name, array in zip(node.output, values, strict=True):
                    self._constant(name, numpy_helper.from_array(np.asarray(array)))


def _symbol(dim: onnx.TensorShapeProto.Dimension) -> str:
    """Spelled so that `--dim` can name it."""
    return re.sub(r"\W+", "_", text(dim.dim_param)).strip("_")[:64]


def _unnamed(tensor: str, axis: int) -> str:
    return re.sub(r"\W+", "_", f"{text(tensor)[-60:]}_{axis}") if axis else "batch"
