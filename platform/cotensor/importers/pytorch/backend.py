"""The `torch.compile` backend. PyTorch hands it functional graphs, and sees to mutation and gradients itself."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from cotensor.importers.pytorch import views
from cotensor.importers.pytorch.capture import Capture
from cotensor.importers.pytorch.comparison import Subject, compare
from cotensor.importers.pytorch.draft import Settings, searched
from cotensor.importers.pytorch.importing import Request, function_of
from cotensor.importers.pytorch.partition import Part, Partition, update_in_place
from cotensor.importers.pytorch.printing import network_of
from cotensor.importers.pytorch.symbols import SYMBOLIC, Symbols, is_tensor
from cotensor.importers.pytorch.translation import settle_defaults
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.errors import CotensorError, GuardError, InputError, excerpt, suggest
from cotensor_world.region import Signature
from cotensor_world.sizes import Range, Shape, Size

LOG = logging.getLogger("cotensor.torch")
_OPTIONS = ("evaluations", "search", "seed", "mode", "max_size")
_HEADROOM, _LEAST_BOUND = 16, 1024


@dataclass(frozen=True)
class Options:
    settings: Settings
    max_size: int | None

    @staticmethod
    def read(given: Mapping[str, Any]) -> "Options":
        for key in given.keys() - set(_OPTIONS):
            raise InputError(f"unknown option {excerpt(key)}", suggest(str(key), _OPTIONS))
        if (most := given.get("max_size")) is not None and (not isinstance(most, int) or most < 2):
            raise InputError(f"max_size is {excerpt(most)}", "Give a whole number from 2")
        overrides = Overrides(None, given.get("search"), given.get("evaluations"), given.get("seed", 0))
        return Options(Settings(overrides, given.get("mode")), most)


def _symbols(graph: Any, most: int | None) -> tuple[Symbols, dict[str, int]]:
    """A bounded dimension for each size that PyTorch has made variable, and the values that they were traced at."""
    examples = [node.meta.get("val") for node in graph.find_nodes(op="placeholder")]
    extents = [
        extent for value in examples if is_tensor(value) for extent in value.shape if isinstance(extent, SYMBOLIC)
    ]
    dims, known, hints = dict[str, Range](), dict[Any, Any](), dict[str, int]()
    for node in (extent.node for extent in extents):
        if node.expr.is_Symbol and node.expr not in known and node.hint is not None:
            allowed, name = node.shape_env.var_to_range[node.expr], f"n{len(dims)}"
            hints[name] = int(node.hint)
            bound = max(most or max(_LEAST_BOUND, 1 << (_HEADROOM * hints[name] - 1).bit_length()), hints[name])
            declared = allowed.upper if allowed.upper < 1 << 31 and not most else min(allowed.upper, bound)
            dims[name] = Range(min=max(int(allowed.lower), 1), max=int(declared))
            known[node.expr] = Size.symbol(name)
    return Symbols(dims, known), hints


def _layout(example: Any) -> list[int]:
    """Its axes from the outermost in memory, which the views that PyTorch takes of it later rely on."""
    strides = [int(stride.node.hint if isinstance(stride, SYMBOLIC) else stride) for stride in example.stride()]
    long = [axis for axis, extent in enumerate(example.shape) if not isinstance(extent, int) or extent > 1]
    placed = iter(sorted(long, key=lambda axis: -strides[axis]))
    return [next(placed) if axis in long else axis for axis in range(example.dim())]


class _Runner(torch.nn.Module):  # type: ignore[misc]
    """One part. Its campaign runs at the first call, when there are real tensors to compare on."""

    def __init__(self, symbols: Symbols, hints: Shape, options: Options, part: Part) -> None:
        super().__init__()
        self._symbols, self._hints, self._options, self._eager = symbols, hints, options, part.module.forward
        graph = part.module.graph
        placeholders = graph.find_nodes(op="placeholder")
        self._tensors = [at for at, node in enumerate(placeholders) if is_tensor(node.meta["val"])]
        self._sizes = {at: node.meta["val"] for at, node in enumerate(placeholders) if at not in self._tensors}
        inputs = tuple(placeholders[at] for at in self._tensors)
        self._trace = Capture(part.module, inputs, {}, tuple(graph.output_node().args[0]), {})
        self._boxed = self._trace.boxed
        self._layouts = [_layout(node.meta["val"]) for node in self._trace.results]
        self._turns = [
            (at, [order.index(axis) for axis in range(len(order))])
            for at, order in enumerate(self._layouts)
            if order != sorted(order)
        ]
        self._wired: Callable[..., Any] | None = None
        self._warned, self._lock = False, threading.Lock()
        self._settled = not any(node.meta["val"].dim() for node in inputs)  # numbers alone are not worth a search

    def _subject(self, arguments: Sequence[Any]) -> Subject:
        trace, symbols, name = self._trace, self._symbols, "compiled_graph"
        axes = [
            {axis: size for axis, size in enumerate(symbols.shape(node.meta["val"])) if size.symbols}
            for node in trace.inputs
        ]
        request = Request(name, symbols.dims, self._hints, [self._hints])
        function = function_of(trace, ["x"] * len(axes), symbols, request)
        laid = dict(zip(function.returned, self._layouts, strict=True))
        function = replace(
            function, outputs={key: views.transpose(term, laid[key]) for key, term in function.outputs.items()}
        )

        def run(values: Sequence[Any]) -> list[Any]:
            given = dict(zip(self._tensors, values, strict=True))
            extents = (
                (size, value.shape[axis]) for value, own in zip(values, axes, strict=True) for axis, size in own.items()
            )
            shape = {**self._hints, **Signature(symbols.dims, (), ()).bind(extents)}
            given |= {at: symbols.size(size).at(shape) for at, size in self._sizes.items()}
            results = self._eager(*(given[at] for at in range(len(given))))
            return [result.permute(order) for result, order in zip(results, self._layouts, strict=True)]

        network, examples = network_of(function, request.shapes, whole=False), [arguments[at] for at in self._tensors]
        used = {name: symbols.dims[name] for layer in network.layers for name in layer.source.dims}
        fixed = {name: Range(min=size, max=size) for name, size in self._hints.items()}
        return Subject(name, network, examples, axes, fixed | used, self._hints, run, run)

    def _settle(self, arguments: Sequence[Any]) -> None:
        with self._lock:
            if self._settled:
                return
            try:
                subject = self._subject(arguments)
                self._wired = searched(subject.network, compare(subject), subject.device, self._options.settings)
                LOG.info("took %s", ", ".join(layer.name for layer in subject.network.layers))
            except CotensorError as error:
                if error.key:
                    raise
                LOG.warning("left a part of the graph to PyTorch: %s", error)
            self._settled = True

    def forward(self, *arguments: Any) -> Sequence[Any]:
        if not self._settled:
            self._settle(arguments)
        if self._wired is None:
            return self._eager(*arguments)  # type: ignore[no-any-return]
        values = [arguments[at] for at in self._tensors]
        for number in self._boxed:
            values[number] = values[number][None]
        try:
            results = self._wired(*values)
        except GuardError as error:
            LOG.log(logging.DEBUG if self._warned else logging.WARNING, "left a call to PyTorch: %s", error.cause)
            self._warned = True
            return self._eager(*arguments)  # type: ignore[no-any-return]
        results = [*results] if len(self._layouts) > 1 else [results]
        for at, order in self._turns:
            results[at] = results[at].permute(order)
        return results


def _forward(options: Options, module: Any, _: Sequence[Any]) -> Any:
    settle_defaults(module.graph)
    update_in_place(module.graph)
    symbols, hints = _symbols(module.graph, options.max_size)
    partition = Partition(module, symbols)
    for reason in dict.fromkeys(
        f"{error.place}: {error.cause}".lstrip(": ") for error in partition.objections.values()
    ):
        LOG.info("left to PyTorch: %s", reason)
    return make_boxed_func(partition.joined(partial(_Runner, symbols, hints, options)).forward)


def _unchanged(module: Any, _: Sequence[Any]) -> Any:
    return make_boxed_func(module.forward)


def compiled(module: Any, examples: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """The backward graph is left to PyTorch."""
    forward = partial(_forward, Options.read(options))
    compiler = aot_autograd(fw_compiler=forward, bw_compiler=_unchanged, keep_inference_input_mutations=True)
    return compiler(module, examples)
