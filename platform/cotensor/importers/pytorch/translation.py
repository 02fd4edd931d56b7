"""From a functional graph of ATen's operators to terms."""

import operator
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from cotensor.importers.pytorch.casts import cast, wrapped
from cotensor.importers.pytorch.complexes import applied
from cotensor.importers.pytorch.fused import DECOMPOSITIONS
from cotensor.importers.pytorch.rules import POINTWISE, RULES, Site, unsupported
from cotensor.importers.pytorch.symbols import SYMBOLIC, Symbols, dtype_of, is_complex, is_tensor
from cotensor.importers.pytorch.terms import Kind, Term, phrase, stored_as
from cotensor.importers.pytorch.views import expand, reshape, unexpanded
from cotensor_world.dtypes import DType
from cotensor_world.errors import InputError
from cotensor_world.region import ordered
from cotensor_world.sizes import describe

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_NOT_THE_USERS = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]), "<eval_with_key")
_LAYER = re.compile(r"/nn/modules/(?!module\.py)")
_ITEMS = ("item", "_local_scalar_dense")
_CASTS = ("_to_copy", "to", "convert_element_type")
_DEEPEST = 12
_DEFAULT_EPS = torch.finfo(torch.float32).eps


def users_line(trace: str) -> tuple[str | None, int | None]:
    """The innermost frame of a printed stack that is neither PyTorch's nor ours, else that of a layer of PyTorch's."""
    frames = [(file, int(line)) for file, line in _FRAME.findall(trace)]
    own = [frame for frame in frames if not frame[0].startswith(_NOT_THE_USERS)]
    found = own or [frame for frame in frames if _LAYER.search(frame[0])]
    return found[-1] if found else (None, None)


def name_of(op: Any) -> str:
    return str(getattr(op, "_opname", None) or getattr(op, "__name__", op))


def settle_defaults(graph: Any) -> None:
    """Writes in the defaults that depend on a tensor's type, so that the graph means the same in float64."""
    for node in graph.nodes:
        if node.op == "call_function" and name_of(node.target) in ("rms_norm", "_fused_rms_norm"):
            *given, eps = _in_order(node.target, node.args, node.kwargs)
            node.args, node.kwargs = (*given, _DEFAULT_EPS if eps is None else eps), {}


def _in_order(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    return [*args, *(kwargs.get(rest.name, rest.default_value) for rest in op._schema.arguments[len(args) :])]


def _is_empty(tensor: Any) -> bool:
    return any(isinstance(extent, int) and extent == 0 for extent in tensor.shape)


class Translator:
    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols

    def run(self, inputs: Mapping[Any, Any], outputs: Sequence[Any]) -> list[Term]:
        """Both are nodes of one graph. What the outputs do not need is not looked at."""
        values: dict[Any, Any] = dict(inputs)
        for node in ordered(outputs, lambda node: () if node in inputs else node.all_input_nodes):
            if node not in values:
                values[node] = self.node(node, values)
        return [values[node] for node in outputs]

    def node(self, node: Any, values: Mapping[Any, Any]) -> Any:
        example = node.meta.get("val")
        try:
            if isinstance(example, (*SYMBOLIC, int, float)):
                if name_of(node.target) in _ITEMS and isinstance(example, SYMBOLIC):
                    self.symbols.known[example.node.expr] = reshape(values[node.args[0]], ())
                return None
            if node.target is operator.getitem:
                if (item := values[node.args[0]][node.args[1]]) is None:
                    raise unsupported(f"its result number {node.args[1] + 1} is used")
                return item
            if not isinstance(node.target, torch._ops.OpOverload):
                raise unsupported("it is not an operator of ATen")
            terms = {id(arg.meta["val"]): values[arg] for arg in node.all_input_nodes}
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda arg: arg.meta["val"])
            return self.call(node.target, args, kwargs, example, terms)
        except InputError as error:
            source = node.args[0] if node.target is operator.getitem else node
            file, line = users_line(source.meta.get("stack_trace") or "")
            cause = f"{getattr(source.target, 'overloadpacket', name_of(source.target))!s} is not supported"
            raise InputError(f"{cause}: {error.cause}", error.remedy, file=file, line=line) from None

    def call(
        self,
        op: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        example: Any,
        terms: dict[int, Any],
        depth: int = 0,
    ) -> Any:
        """The arguments and `example` hold fake tensors, which `terms` knows by their ids."""
        name, examples = name_of(op), [item for item in tree_leaves(example) if is_tensor(item)]
        if not examples or _is_empty(examples[0]):
            raise unsupported("its result is empty")
        key = next((key for key in (f"{name}.{op._overloadname}", name) if key in RULES), None)
        if any(map(is_complex, tree_leaves((args, example)))) and is_tensor(example):
            site = Site((self.symbols.shape(example),), DType.F32, self.symbols.dims)
            return applied(name, key, site, self._operands(op, args, kwargs, terms))
        dtype = dtype_of(examples[0].dtype)
        if key is None or op.namespace not in ("aten", "prims") or (op._schema.is_mutable and "norm" not in name):
            return self._decomposed(op, args, kwargs, terms, depth)
        operands = self._operands(op, args, kwargs, terms)
        if name in _CASTS:
            source = args[0]
            if source.device != examples[0].device and source.dim() and operands[0].core.kind is Kind.INPUT:
                raise unsupported("it moves a tensor between devices")
            if depth and dtype.bytes == 2 and source.dtype is torch.float32:
                return stored_as(phrase("{0}", operands[0]), dtype, name)
        several = not is_tensor(example)
        shapes = [self.symbols.shape(item) if is_tensor(item) else () for item in (example if several else [example])]
        site = Site(tuple(shapes), dtype, self.symbols.dims)
        given = [item for item in tree_leaves(operands) if isinstance(item, Term)]
        if key in POINTWISE:
            result: Any = expand(RULES[key](site, *map(unexpanded, operands)), site.shape)  # type: ignore[arg-type]
        else:
            result = RULES[key](site, *operands)
        if not several:
            return self._typed(result, example, name, given)
        return [part and self._typed(part, item, name, given) for part, item in zip(result, example, strict=True)]

    def _operands(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], terms: Mapping[int, Any]) -> Any:
        return tree_map(lambda value: self._operand(value, terms), _in_order(op, args, kwargs))

    def _operand(self, value: Any, terms: Mapping[int, Any]) -> Any:
        if not is_tensor(value):
            return self.symbols.number(value)
        if id(value) not in terms and not _is_empty(value):
            raise unsupported("PyTorch computes it with a constant tensor")
        return None if _is_empty(value) else terms[id(value)]

    def _typed(self, term: Term, example: Any, label: str, given: Sequence[Term]) -> Term:
        dtype, shape = dtype_of(example.dtype), self.symbols.shape(example)
        if term.shape != shape:
            raise unsupported(f"its shape is {describe(shape)}, and a region's would be {describe(term.shape)}")
        if term.kind is Kind.EXPAND:
            return expand(self._converted(term.args[0], dtype, label, given), shape)
        return self._converted(term, dtype, label, given)

    def _converted(self, term: Term, dtype: DType, label: str, given: Sequence[Term]) -> Term:
        if any(term.core is old.core for old in given) or term.core.kind is Kind.INPUT:
            return cast(term, dtype)
        if dtype.is_float != term.dtype.is_float or (dtype is DType.BOOL) != (term.dtype is DType.BOOL):
            term = cast(term, DType.F32 if dtype.is_float else dtype)
        if dtype.is_float and dtype.bytes == 1:
            term = cast(term, dtype)
        return stored_as(term if dtype.is_float else wrapped(term, dtype), dtype, label)

    def _decomposed(
        self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], terms: dict[int, Any], depth: int
    ) -> Any:
        lacking = unsupported(f"the region language has nothing like {name_of(op) if depth else 'it'}")
        if torch.Tag.nondeterministic_seeded in op.tags and not op._can_decompose():
            raise unsupported("it draws random numbers")
        function = op.decompose if op._can_decompose() else DECOMPOSITIONS.get(op) or decomposition_table.get(op)
        if depth > _DEEPEST or op._schema.is_mutable or function is None:
            raise lacking
        try:
            with (
                detect_fake_mode((args, kwargs)) or nullcontext(),
                enable_python_dispatcher(),
                torch.no_grad(),
                _Following(self, terms, depth + 1),
            ):
                result = function(*args, **kwargs)
        except InputError:
            raise
        except Exception:
            raise lacking from None
        if result is NotImplemented:
            raise lacking
        return tree_map(lambda item: terms.get(id(item)), result)


class _Following(TorchDispatchMode):  # type: ignore[misc]
    """Translates each operator that one of PyTorch's decompositions calls."""

    def __init__(self, translator: Translator, terms: dict[int, Any], depth: int) -> None:
        super().__init__()
        self._translator, self._terms, self._depth = translator, terms, depth
        self._alive: list[Any] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        example = op(*args, **(kwargs := kwargs or {}))
        if any(map(is_tensor, tree_leaves(example))):
            self._alive.append(example)
            name = name_of(op)
            pure = getattr(getattr(torch.ops.aten, name[:-1], None), op._overloadname, op) if name[-1] == "_" else op
            if pure is not op and args[0]._is_view():
                raise unsupported("PyTorch computes it by writing into a view")
            result = self._translator.call(pure, args, kwargs, example, self._terms, self._depth)
            pairs = [(example, result)] if is_tensor(example) else zip(example, result, strict=True)
            self._terms.update({id(item): term for item, term in pairs if term})
        return example
