"""Divides a functional graph into the parts that regions can do, and the rest."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from cotensor.importers.pytorch.capture import main_device
from cotensor.importers.pytorch.symbols import SYMBOLIC, Symbols, dtype_of, is_tensor
from cotensor.importers.pytorch.terms import leaf
from cotensor.importers.pytorch.translation import Translator, name_of
from cotensor_world.errors import InputError
from cotensor_world.region import ordered

_UPDATES = ("index_put", "index_copy", "index_add", "scatter", "scatter_add")


def _is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False)) or name_of(node.target) == "_unsafe_view"


def _is_size(node: Any, symbols: Symbols) -> bool:
    value = node.meta.get("val")
    return isinstance(value, SYMBOLIC) and value.node.expr.free_symbols <= symbols.known.keys()


def objection(node: Any, symbols: Symbols) -> InputError | None:
    """Why no region can do this operator, whatever its operands are made from."""
    try:
        values: dict[Any, Any] = {}
        for arg in node.all_input_nodes:
            example = arg.meta.get("val")
            if is_tensor(example):
                values[arg] = leaf("x", dtype_of(example.dtype), symbols.shape(example), symbols.dims)
            elif _is_size(arg, symbols):
                values[arg] = None
            else:
                raise InputError(f"{name_of(node.target)} takes a number that comes from data", "Pass a tensor")
        translator = Translator(symbols)
        values[node] = translator.node(node, values)
        for user in node.users:
            if user.target is operator.getitem and user.users:
                translator.node(user, values)
    except InputError as error:
        return error
    return None


@dataclass(frozen=True)
class Part:
    module: Any
    """A graph of its own, which returns a tuple."""
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    """Both are nodes of the whole graph."""


def _is_write_back(node: Any) -> bool:
    return node.target is torch.ops.aten.copy_.default


def update_in_place(graph: Any) -> None:
    """Where an input gets a few new elements, as a cache does, PyTorch writes those alone and copies nothing."""
    for node in list(filter(_is_write_back, graph.nodes)):
        target, value = node.args[:2]
        updates = name_of(value.target) in _UPDATES and value.args[0] is target and target.users.keys() == {node, value}
        aliases = ordered([value], lambda part: [user for user in part.users if _is_view(user)])
        if updates and not any(user.op == "output" for alias in aliases for user in alias.users):
            value.target = getattr(getattr(torch.ops.aten, f"{name_of(value.target)}_"), value.target._overloadname)
            node.replace_all_uses_with(value)
            graph.erase_node(node)


class Partition:
    """Levels alternate: the even ones are regions', the odd ones PyTorch's. Each side does the views that it uses."""

    def __init__(self, module: Any, symbols: Symbols) -> None:
        self._module, self._symbols = module, symbols
        self.objections: dict[Any, InputError] = {}
        self._levels: dict[Any, int] = {}
        self._ours: set[Any] = set()
        self._shared: set[Any] = set()
        self._device = main_device(node.meta.get("val") for node in module.graph.nodes)
        theirs = 1
        for node in module.graph.nodes:
            level = max((self._levels[arg] for arg in node.all_input_nodes), default=-1)
            if node.op != "call_function" or _is_size(node, symbols):
                self._shared.update([node] if _is_size(node, symbols) else [])
            elif node.target is operator.getitem:
                for group in (self._ours, self._shared):
                    group.update([node] if node.args[0] in group else [])
            elif not self._takes(node):
                level = theirs = max(theirs, level | 1)  # in their first order, as they may draw random numbers
            elif _is_view(node):
                self._shared.add(node)
            else:
                level += level % 2
                self._ours.add(node)
            self._levels[node] = level

    def _takes(self, node: Any) -> bool:
        value = node.meta.get("val")
        first = next(filter(is_tensor, value if isinstance(value, list | tuple) else [value]), None)
        if first is None or first.is_complex() or first.device != self._device or _is_write_back(node):
            return False
        if found := objection(node, self._symbols):
            self.objections[node] = found
        return not found

    def _part(self, members: Sequence[Any]) -> Part | None:
        inside = set(members)

        def leaves(node: Any) -> bool:
            return any(user not in inside and (user not in self._shared or leaves(user)) for user in node.users)

        outputs = [node for node in members if is_tensor(node.meta.get("val")) and leaves(node)]
        reached = set(ordered(outputs, lambda node: node.all_input_nodes if self._within(node, inside) else ()))
        nodes = [node for node in self._module.graph.nodes if node in reached]
        inputs = [node for node in nodes if not self._within(node, inside)]
        graph = torch.fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in inputs}
        for node, copy in copies.items():
            copy.meta = dict(node.meta)
        for node in nodes:
            if node not in copies:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in outputs))
        return Part(torch.fx.GraphModule(self._module, graph), tuple(inputs), tuple(outputs)) if outputs else None

    def _within(self, node: Any, members: set[Any]) -> bool:
        return node in members or (node in self._shared and not _is_size(node, self._symbols))

    def _by_level(self) -> Iterator[list[Any]]:
        for level in sorted(set(self._levels.values())):
            yield [node for node, own in self._levels.items() if own == level and node.op != "output"]

    def joined(self, runner: Callable[[Part], Callable[..., Sequence[Any]]]) -> Any:
        """The whole graph, with a call of `runner(part)` in place of each part."""
        graph, copies, root = torch.fx.Graph(), dict[Any, Any](), torch.nn.Module()

        def copied(node: Any) -> Any:
            for needed in ordered([node], lambda item: () if item in copies else item.all_input_nodes):
                if needed not in copies:
                    if needed.op == "get_attr":
                        setattr(root, needed.target, getattr(self._module, needed.target))
                    copies[needed] = graph.node_copy(needed, copies.__getitem__)
            return copies[node]

        for node in self._module.graph.find_nodes(op="placeholder"):
            copied(node)
        for number, nodes in enumerate(self._by_level()):
            if part := self._part([node for node in nodes if node in self._ours]):
                root.add_module(f"part_{number}", runner(part))
                call = graph.call_module(f"part_{number}", tuple(map(copied, part.inputs)))
                copies |= {
                    node: graph.call_function(operator.getitem, (call, at)) for at, node in enumerate(part.outputs)
                }
            for node in nodes:
                if node not in self._ours and node not in self._shared and not _is_write_back(node):
                    copied(node)
        for node in filter(_is_write_back, self._module.graph.nodes):  # once nothing needs the old values
            copied(node)
        copied(self._module.graph.output_node())
        return torch.fx.GraphModule(root, graph)
