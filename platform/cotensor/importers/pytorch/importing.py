"""From a callable to a checked network."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from cotensor.importers.pytorch.capture import Axes, Capture, capture, device_of, main_device, mark_of
from cotensor.importers.pytorch.comparison import Run, Subject, compare, copies_of
from cotensor.importers.pytorch.complexes import Pair
from cotensor.importers.pytorch.dimensions import example_shape, read_axes, tracing_shape
from cotensor.importers.pytorch.names import Names
from cotensor.importers.pytorch.printing import Function, network_of
from cotensor.importers.pytorch.state import Substitution, untouched
from cotensor.importers.pytorch.symbols import Symbols, dtype_of, is_complex, is_tensor
from cotensor.importers.pytorch.terms import Kind, Term, constant, leaf, phrase, stored_as
from cotensor.importers.pytorch.translation import Translator
from cotensor.importers.pytorch.views import reshape
from cotensor_world.dtypes import DType
from cotensor_world.errors import InputError, excerpt
from cotensor_world.imports import ImportCheck
from cotensor_world.network import Network
from cotensor_world.sizes import ONE, Range, Ranges, Shape, Size

_LARGEST_INT = (1 << 31) - 1


@dataclass(frozen=True)
class Imported:
    network: Network
    """Its wiring takes the arguments at `positions`, then the constants. It returns the tensors that the code does,
    then any other input that the code changes."""
    check: ImportCheck
    positions: tuple[int, ...]
    """Of the arguments that can vary. The others are fixed at their examples' values."""
    trace: Capture

    @property
    def constants(self) -> tuple[Any, ...]:
        """The parameters, buffers and other tensors that the code reads."""
        return tuple(slot.tensor for slot in self.trace.slots)


@dataclass(frozen=True)
class Request:
    name: str
    dims: Ranges
    shape: Shape
    """That of the examples."""
    shapes: Sequence[Shape]
    """To tune for."""
    output_names: Sequence[str] = ()
    whole: bool = False


def _literal(tensor: Any, dims: Ranges) -> Term:
    """It is held in float64 if it was made from a Python number, and is then no more than a number."""
    *earlier, last = tensor.flatten().tolist()
    value = constant(last, dims)
    for at, number in enumerate(earlier):
        value = phrase("where(arange({0}) == {1}, {2}, {3})", tensor.numel(), at, number, value)
    value = value if tensor.dtype is torch.float64 else stored_as(value, dtype_of(tensor.dtype), "constant")
    return reshape(value, tensor.shape)


def _type_of(name: str, example: Any) -> DType:
    try:
        return dtype_of(example.dtype)
    except InputError as error:
        raise InputError(f"the input {excerpt(name)} cannot be taken: {error.cause}", "Convert it first") from None


def function_of(trace: Capture, names: Sequence[str], symbols: Symbols, request: Request) -> Function:
    """`names` are those that the inputs should have, and `symbols` knows their extents."""
    if not trace.outputs:
        raise InputError(f"{request.name} returns no tensor, and changes none", "Return its result")
    if any(is_complex(node.meta["val"]) for node in trace.outputs):
        raise InputError(f"a result of {request.name} is complex", "Return torch.view_as_real of it")
    device = main_device(node.meta["val"] for node in trace.inputs)
    for other in {device_of(node.meta["val"]) for node in trace.outputs} - {device}:
        raise InputError(f"a result is on {other}, and the inputs are on {device}", "Move it outside the function")
    unique, boxed, inputs = Names(request.dims), trace.boxed, []
    terms: dict[Any, Term | Pair]
    terms = {node: _literal(tensor, request.dims) for node, tensor in trace.literals.items() if tensor.numel()}
    for number, (node, name) in enumerate(zip(trace.inputs, names, strict=True)):
        example = node.meta["val"]
        shape = symbols.shape(example)
        if any(size.constant == 0 for size in shape):
            raise InputError(f"the input {excerpt(name)} is empty", "Give an example with elements")
        paired = is_complex(example)
        held = (*shape, Size.of(2)) if paired else (ONE,) if number in boxed else shape
        term = leaf(unique.new(name), DType.F32 if paired else _type_of(name, example), held, request.dims)
        inputs.append(replace(term, label=name.rpartition(".")[2]))
        terms[node] = Pair.of(inputs[-1]) if paired else reshape(inputs[-1], shape)
        symbols.known[mark_of(number)] = inputs[-1]
    if not any(term.shape for term in inputs):
        raise InputError(f"{request.name} reads no tensor that has an axis", "Give it one, or leave it to PyTorch")
    results = dict(zip(trace.outputs, Translator(symbols).run(terms, trace.outputs), strict=True))
    wished = dict(zip(trace.outputs, request.output_names, strict=False))
    called = {node: unique.new(wished.get(node, "y")) for node in results}
    into = {called[node]: inputs[number] for number, node in trace.writes.items()}
    outputs = {}
    for node, name in called.items():
        term = reshape(results[node], into[name].shape) if name in into else results[node]
        outputs[name] = phrase("{0}", term) if term.kind is Kind.INPUT else term
    returned = tuple(called[node] for node in trace.outputs)
    return Function(request.name, request.dims, tuple(inputs), outputs, returned, into)


def _as_wired(trace: Capture, outputs: Sequence[Any]) -> list[Any]:
    """What is written over a tensor without axes has one, in the wiring."""
    boxes = [trace.writes[number] for number in trace.boxed & trace.writes.keys()]
    nodes = [*trace.outputs, *[None] * len(outputs)]
    return [output[None] if node in boxes else output for output, node in zip(outputs, nodes, strict=False)]


class _Unmarking(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: Any, marks: Mapping[float, float]) -> None:
        super().__init__(module)
        self._marks = marks

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = tree_map_only(float, lambda value: self._marks.get(value, value), (args, kwargs))
        return target(*args, **kwargs)


def _graph_run(trace: Capture) -> Run:
    def run(values: Sequence[Any]) -> list[Any]:
        graph = trace.module.graph
        known = dict.fromkeys(graph.find_nodes(op="placeholder")) | dict(trace.literals)
        for node, value in zip(trace.inputs, values, strict=True):
            known[node] = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
        marks = {mark_of(number): value for number, value in enumerate(values) if isinstance(value, float)}
        results = _Unmarking(trace.module, marks).run(*known.values())
        by_node = dict(zip(graph.output_node().args[0], results, strict=True))
        return _as_wired(trace, [by_node[node] for node in trace.outputs])

    return run


@dataclass(frozen=True)
class Importer:
    function: Callable[..., Any]
    arguments: Sequence[Any]
    names: Sequence[str]
    axes: Axes
    request: Request

    def original(self, positions: Sequence[int], trace: Capture, earlier_calls: int = 0) -> Run:
        """The code itself, with other values for its constants too. It leaves nothing behind for the next run."""

        def call(values: Sequence[Any]) -> list[Any]:
            given = dict(zip(positions, values, strict=False))
            with Substitution([slot.tensor for slot in trace.slots], values[len(positions) :]) as mode:
                result = self.function(*(given.get(at, value) for at, value in enumerate(self.arguments)))
            outputs = [item for item in tree_leaves(mode.swap(result)) if is_tensor(item)]
            outputs += [values[number] for number, node in trace.writes.items() if node not in trace.results]
            return _as_wired(trace, outputs)

        def run(values: Sequence[Any]) -> list[Any]:
            with untouched(self.function):
                for _ in range(earlier_calls):
                    call(copies_of(values))
                return call(values)

        return run

    def subject(self, numbers: Collection[int]) -> tuple[Subject, Capture, tuple[int, ...]]:
        request = self.request
        trace = capture(
            self.function, self.arguments, numbers, self.axes, request.dims, tracing_shape(request.dims, request.shape)
        )
        positions = tuple(at for at, value in enumerate(self.arguments) if is_tensor(value) or at in numbers)
        axes = [*(self.axes[at] for at in positions), *({} for _ in trace.slots)]
        symbols = Symbols(request.dims)
        for node, varying in zip(trace.inputs, axes, strict=True):
            for axis, size in varying.items():
                symbols.learn(node.meta["val"].shape[axis], size)
        names = [*(self.names[at] for at in positions), *(slot.name for slot in trace.slots)]
        network = network_of(function_of(trace, names, symbols, request), request.shapes, request.whole)
        examples = [*(self.arguments[at] for at in positions), *(slot.tensor for slot in trace.slots)]
        original = self.original(positions, trace)
        kept = {number for number, slot in enumerate(trace.slots, len(positions)) if slot.remade}
        subject = Subject(
            request.name, network, examples, axes, request.dims, request.shape, original, _graph_run(trace), kept
        )
        return subject, trace, positions

    def _attempt(self, numbers: Collection[int]) -> Imported:
        subject, trace, positions = self.subject(numbers)
        if trace.remembers:
            again = self.original(positions, trace, earlier_calls=1)
            compare(replace(subject, name=f"a second call of {subject.name}", original=again))
        return Imported(subject.network, compare(subject), positions, trace)

    def run(self) -> Imported:
        """Code that is already compiled runs as written, or torch.compile would give up on it for good."""
        with torch.compiler.set_stance("force_eager"):
            return self._most_variable()

    def _most_variable(self) -> Imported:
        """With as many of the numbers variable as can be: all, or else each that can be with those before it."""
        numbers = [
            at
            for at, value in enumerate(self.arguments)
            if isinstance(value, float) or (type(value) is int and abs(value) <= _LARGEST_INT)
        ]
        if numbers:
            with suppress(InputError):
                return self._attempt(numbers)
        best, kept = self._attempt(()), list[int]()
        for at in numbers if numbers[1:] else ():
            with suppress(InputError):
                best = self._attempt([*kept, at])
                kept.append(at)
        return best


def importer_of(
    function: Callable[..., Any],
    example_inputs: Sequence[Any],
    *,
    name: str,
    dims: Mapping[str, Range] = {},
    axes: Sequence[Mapping[int, str]] = (),
    shapes: Sequence[Shape] = (),
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    whole: bool = False,
) -> Importer:
    arguments = list(example_inputs)
    names = [*input_names, *["x"] * len(arguments)][: len(arguments)]
    for value, called in zip(arguments, names, strict=True):
        if is_tensor(value) and (value.layout is not torch.strided or value.is_nested):
            raise InputError(f"{excerpt(called)} is not stored densely", "Pass .to_dense()")
    variable, varying = read_axes(arguments, names, dims, axes)
    shape = example_shape(arguments, names, variable, varying)
    tuning = [{name: given.get(name, shape[name]) for name in variable} for given in shapes] or [shape]
    return Importer(function, arguments, names, varying, Request(name, variable, shape, tuning, output_names, whole))


def import_callable(function: Callable[..., Any], example_inputs: Sequence[Any], **settings: Any) -> Imported:
    """Traces `function(*example_inputs)`, and compares the regions with it. Tensors may be on the meta device.

    The settings are those of `importer_of`. For each input, `axes` maps an axis to a name in `dims`, or to a linear
    expression of one. `shapes` are the sizes to tune for, by default the examples'. With `whole` there is one region,
    and it takes every input of the wiring. Raises `InputError` for code that no region can do.
    """
    return importer_of(function, example_inputs, **settings).run()
