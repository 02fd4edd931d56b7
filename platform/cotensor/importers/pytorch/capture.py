"""Traces a callable with `torch.export`, on tensors that have no memory."""

import inspect
import io
import logging
import traceback
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from types import CodeType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim, export
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import traceback as fx_traceback
from torch.utils._pytree import tree_flatten, tree_map_only

from cotensor.importers.pytorch.state import Slot, Substitution, slots_of, untouched
from cotensor.importers.pytorch.symbols import is_complex, is_tensor
from cotensor.importers.pytorch.translation import settle_defaults, users_line
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.sizes import Ranges, Shape, Size

Axes = Sequence[Mapping[int, Size]]
"""For each argument, the extents that vary."""
_HOST = torch.device("cpu")
_MOST_WRITTEN_OUT = 8
_TAKE_PLAIN_FLOATS = (
    *(f"{kind}_norm" for kind in ("rms", "layer", "group", "batch", "instance")),
    "scaled_dot_product_attention",
)
"""PyTorch would fix their `eps` or `scale` at its example's value. So they get a mark, which regions replace."""


def mark_of(number: int) -> float:
    """A float that no code writes, for the input with this number."""
    return 0.7310585701234567 + number / 4096


@dataclass(frozen=True)
class Capture:
    """A functional graph. Its inputs are the arguments that vary, then the constants."""

    module: Any
    inputs: tuple[Any, ...]
    """Its nodes for those."""
    literals: Mapping[Any, Any]
    """Its nodes for the tensors of a few numbers that the code writes out, with their values."""
    results: tuple[Any, ...]
    writes: Mapping[int, Any]
    """By an input's position, the node that it holds afterwards."""
    slots: tuple[Slot, ...] = ()
    structure: Any = None
    """How the callable nests what it returns."""
    leaves: tuple[Any, ...] = ()
    """What it returns, with `Ellipsis` for each tensor."""
    remembers: bool = False
    """Whether the code leaves something behind, which its next call could use."""
    names: frozenset[str] = frozenset()
    """Of the attributes and variables that are written in the functions through which it reached PyTorch."""

    @property
    def outputs(self) -> tuple[Any, ...]:
        return *self.results, *(node for node in self.writes.values() if node not in self.results)

    @cached_property
    def boxed(self) -> frozenset[int]:
        """The inputs that gain an axis in the wiring: complex ones, and those with none that cannot go by value."""
        examples = [node.meta["val"] for node in self.inputs]
        return frozenset(
            number
            for number, value in enumerate(examples)
            if is_complex(value) or (not value.dim() and (value.device.type != "cpu" or number in self.writes))
        )


def device_of(tensor: Any) -> Any:
    """The processor stands in for the meta device."""
    return _HOST if tensor.is_meta and not hasattr(tensor, "fake_device") else tensor.device


def main_device(values: Iterable[Any]) -> Any:
    """Where the work on these is done."""
    devices = (device_of(value) for value in values if is_tensor(value))
    return next((device for device in devices if device.type != "cpu"), _HOST)


def extents_at(tensor: Any, varying: Mapping[int, Size], shape: Shape) -> tuple[int, ...]:
    return tuple(varying[axis].at(shape) if axis in varying else extent for axis, extent in enumerate(tensor.shape))


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes only tensors, the callable's constants among them, and returns only tensors."""

    def __init__(self, run: Callable[[Sequence[Any]], list[Any]]) -> None:
        super().__init__()
        self.run = run

    def forward(self, tensors: Sequence[Any]) -> list[Any]:
        return self.run(tensors)


class _Noting(Substitution):
    """Gives each node the whole stack that made it. PyTorch would keep only the frames that are called `forward`."""

    marks: dict[Any, float]
    """By its symbol, the float that stands for a number argument."""
    codes: set[CodeType]
    """It adds those of the frames."""

    def _marked(self, number: Any) -> Any:
        return self.marks.get(number.node.expr, number)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        whole = traceback.walk_stack(inspect.currentframe())
        frames = list(takewhile(lambda pair: pair[0].f_code is not _Flat.forward.__code__, whole))
        self.codes.update(at.f_code for at, _ in frames)
        if getattr(function, "__name__", "") in _TAKE_PLAIN_FLOATS:
            args, kwargs = tree_map_only(torch.SymFloat, self._marked, (args, kwargs))
        stack = [f'  File "{at.f_code.co_filename}", line {line}, in {at.f_code.co_name}\n' for at, line in frames]
        with fx_traceback.preserve_node_meta():
            fx_traceback.set_stack_trace(stack[::-1])
            return super().__torch_function__(function, types, args, kwargs)


@contextmanager
def _quiet() -> Iterator[None]:
    """A trace that fails is either tried another way, or reported."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def _untraceable(error: Exception) -> InputError:
    file, line = users_line("".join(traceback.format_tb(error.__traceback__)))
    lines = [line.strip(" -") for line in str(error).strip().splitlines()] or [type(error).__name__]
    if lines[0].startswith("Constraints violated"):
        cause = f"the code does not treat all the sizes of a dimension alike: {' '.join(lines[1:2])[:300].rstrip('.')}"
        return InputError(cause, "Narrow that dimension's bounds, or give it one size")
    remedy = "Make sure that it runs on these inputs, and that no branch or shape depends on a tensor's values"
    return InputError(f"torch.export cannot trace the code: {lines[0][:300].rstrip('.')}", remedy, file=file, line=line)


def _dimension(size: Size, dims: Ranges, roots: dict[str, Any]) -> Any:
    (name,) = size.symbols
    known, unit = dims[name], dims[name].multiple_of
    root = roots.setdefault(name, Dim(name, min=known.min // unit, max=known.max // unit))
    scale = size.at({name: unit}) - size.offset
    scaled = root if scale == 1 else scale * root
    return scaled + size.offset if size.offset > 0 else scaled - -size.offset if size.offset else scaled


def _stand_in(value: Any, varying: Mapping[int, Size], shape: Shape) -> Any:
    """Under a fake mode. A number becomes a tensor, from which the trace reads it back."""
    if not is_tensor(value):
        return torch.empty((), dtype=torch.float32 if isinstance(value, float) else torch.int32)
    extents = extents_at(value, varying, shape)
    order = sorted(range(value.dim()), key=lambda axis: -value.stride(axis))
    dense = value.is_contiguous() or 0 in value.stride()
    return torch.empty_permuted(extents, sorted(order) if dense else order, dtype=value.dtype, device=device_of(value))


class _Tracer:
    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any], positions: Sequence[int]) -> None:
        self._function, self._arguments, self._positions = function, arguments, positions
        self.slots = slots_of(function)
        self.met: dict[int, Any] = {}
        self.changed, self.codes = list[object](), set[CodeType]()
        self.structure, self.leaves = None, tuple[Any, ...]()

    def run(self, tensors: Sequence[Any]) -> list[Any]:
        arguments, count = list(self._arguments), len(self._positions)
        for position, tensor in zip(self._positions, tensors, strict=False):
            arguments[position] = tensor if is_tensor(arguments[position]) else tensor.item()
        originals = [slot.tensor for slot in self.slots]
        with _Noting(originals, tensors[count:], lambda tensor: self.met.update({id(tensor): tensor})) as mode:
            numbers = enumerate(arguments[position] for position in self._positions)
            mode.marks = {value.node.expr: mark_of(at) for at, value in numbers if isinstance(value, torch.SymFloat)}
            mode.codes = self.codes
            result = self._function(*arguments)
        leaves, self.structure = tree_flatten(mode.swap(result))
        if odd := [leaf for leaf in leaves if not is_tensor(leaf) and not isinstance(leaf, int | float | str | None)]:
            raise InputError(f"the code returns a {type(odd[0]).__name__}", "Return tensors, or containers of them")
        self.leaves = tuple(... if is_tensor(leaf) else leaf for leaf in leaves)
        return [leaf for leaf in leaves if is_tensor(leaf)]

    def export(self, axes: Axes, dims: Ranges, shape: Shape) -> Any:
        """Again with any tensor that turns out to be used, since the trace would hold a copy of it."""
        values = [*(self._arguments[at] for at in self._positions), *(slot.tensor for slot in self.slots)]
        varying = [*(axes[at] for at in self._positions), *({} for _ in self.slots)]
        with FakeTensorMode():
            fakes = [_stand_in(value, own, shape) for value, own in zip(values, varying, strict=True)]
        roots: dict[str, Any] = {}
        dynamic = [{axis: _dimension(size, dims, roots) for axis, size in own.items()} or None for own in varying]
        self.met = {}
        try:
            with untouched(self._function) as self.changed:
                program = export(_Flat(self.run), (fakes,), dynamic_shapes=(dynamic,) if roots else None, strict=False)
        except Exception:
            if not self.met:
                raise
        if not self.met:
            return program.run_decompositions({})
        if len(self.slots) > 10_000 or any(slot.name == "constant" for slot in self.slots):
            raise InputError("the code makes a tensor outside PyTorch on each call", "Pass that tensor as an argument")
        self.slots += [Slot("constant", {"": tensor}, "") for tensor in self.met.values()]
        return self.export(axes, dims, shape)


def capture(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    numbers: Collection[int],
    axes: Axes,
    dims: Ranges,
    shape: Shape,
) -> Capture:
    """The arguments at the positions `numbers` stay variable, as the tensors do. It traces at the sizes `shape`."""
    positions = [at for at, value in enumerate(arguments) if is_tensor(value) or at in numbers]
    tracer = _Tracer(function, arguments, positions)
    try:
        with _quiet(), torch.inference_mode(False), torch.no_grad():
            program = tracer.export(axes, dims, shape)
    except CotensorError:
        raise
    except Exception as error:
        raise _untraceable(error) from error
    return _read(program, tracer, len(positions))


def _read(program: Any, tracer: _Tracer, count: int) -> Capture:
    graph, signature = program.graph, program.graph_signature
    settle_defaults(graph)
    nodes = {node.name: node for node in graph.nodes}
    if any(getattr(node.target, "_opname", "") in ("_assert_scalar", "_assert_async") for node in graph.nodes):
        _require_no_assumption(graph)
    given = [nodes[spec.arg.name] for spec in signature.input_specs if spec.kind is InputKind.USER_INPUT]
    written = {
        nodes[spec.target]: nodes[spec.arg.name]
        for spec in signature.output_specs
        if spec.kind is OutputKind.USER_INPUT_MUTATION
    }
    held = [
        (node, slot) for node, slot in zip(given[count:], tracer.slots, strict=True) if node.users or node in written
    ]
    literals = {}
    for spec in (spec for spec in signature.input_specs if spec.kind is InputKind.CONSTANT_TENSOR):
        node, tensor = nodes[spec.arg.name], program.constants[spec.target]
        if node.users and tensor.numel() > _MOST_WRITTEN_OUT:
            held.append((node, Slot("constant", {"": tensor}, "", remade=True)))
        else:
            literals[node] = tensor
    inputs = (*given[:count], *(node for node, _ in held))
    results = [nodes[spec.arg.name] for spec in signature.output_specs if spec.kind is OutputKind.USER_OUTPUT]
    writes = {inputs.index(node): value for node, value in written.items()}
    slots = tuple(slot for _, slot in held)
    names = frozenset(name for code in tracer.codes for name in (*code.co_names, *code.co_freevars))
    noted = tracer.structure, tracer.leaves, bool(tracer.changed), names
    return Capture(program.graph_module, inputs, literals, tuple(results), writes, slots, *noted)


def _require_no_assumption(graph: Any) -> None:
    """The trace holds only where its assertions do, and nothing would check those that are about values."""
    for node in graph.nodes:
        if getattr(node.target, "_opname", "") == "_assert_scalar" and isinstance(node.args[0], torch.fx.Node):
            claim = node.args[0].meta.get("val")
            if any(str(symbol).startswith(("u", "zuf")) for symbol in getattr(claim, "node", claim).expr.free_symbols):
                file, line = users_line(node.meta.get("stack_trace") or "")
                remedy = "Keep that step outside the function, or use torch.compile, which leaves it to PyTorch"
                raise InputError("a shape or a position depends on a tensor's values", remedy, file=file, line=line)
