"""The tensors that a callable reads besides its arguments: parameters, buffers, and those that it closes over."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from cotensor_world.errors import InputError


@dataclass(frozen=True, eq=False)
class Slot:
    """Where a tensor is kept, so that each call finds the one that is there now."""

    name: str
    holder: Mapping[str, Any]
    key: str
    remade: bool = False
    """Whether the code makes it anew on each call, so that no other can be put in its place."""

    @property
    def tensor(self) -> Any:
        return self.holder[self.key]


def owners(function: object) -> list[Any]:
    """The modules that it is, is bound to, closes over or names."""
    if isinstance(function, torch.nn.Module):
        return [function]
    if (wrapped := getattr(function, "__wrapped__", None)) is not None:
        return [*owners(getattr(function, "__self__", None)), *owners(wrapped)]
    if isinstance(function, partial):
        found = [*owners(function.func), *function.args, *function.keywords.values()]
    else:
        found = [getattr(function, "__self__", None), *(slot.tensor for slot in _variables(function))]
    return list(dict.fromkeys(item for item in found if isinstance(item, torch.nn.Module)))


class _Cell(dict[str, Any]):
    def __init__(self, cell: Any) -> None:
        self._cell = cell

    def __missing__(self, key: str) -> Any:
        try:
            return self._cell.cell_contents
        except ValueError:
            return None


def _variables(function: Any) -> Iterator[Slot]:
    if code := getattr(function := inspect.unwrap(function), "__code__", None):
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        yield from (Slot(name, _Cell(cell), name) for name, cell in cells)
        yield from (Slot(name, function.__globals__, name) for name in code.co_names if name in function.__globals__)


def _holders(modules: Sequence[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for path, module in (pair for root in modules for pair in root.named_modules()):
        yield from ((path, holder) for holder in (module._parameters, module._buffers, vars(module)))


def in_sight(function: object) -> list[Slot]:
    """Its modules' attributes and its variables, whatever they hold."""
    slots = [Slot(f"{path}.{key}", holder, key) for path, holder in _holders(owners(function)) for key in holder]
    return [*slots, *_variables(function)]


def slots_of(function: object) -> list[Slot]:
    """One for each tensor that is in plain sight."""
    found: dict[int, Slot] = {}
    for slot in in_sight(function):
        if isinstance(slot.tensor, torch.Tensor):
            found.setdefault(id(slot.tensor), slot)
    return list(found.values())


def _contents(container: list[Any] | dict[Any, Any]) -> list[int]:
    return [*map(id, container.values() if isinstance(container, dict) else container)]


def _restore(container: Any, old: Any) -> None:
    """It is never empty meanwhile, as another thread may be reading it."""
    if isinstance(container, list):
        container[:] = old
    else:
        for key in container.keys() - old.keys():
            del container[key]
        container.update(old)


@contextmanager
def untouched(function: object) -> Iterator[list[object]]:
    """Undoes what is put in its modules' attributes, and in its lists and dictionaries. It refuses if a tensor was
    replaced. What it yields has, in the end, each container that had changed."""
    holders = [(holder, dict(holder)) for _, holder in _holders(owners(function))]
    inner = (slot.tensor for slot in in_sight(function))
    before = [*holders, *((held, held.copy()) for held in inner if type(held) in (list, dict))]
    try:
        yield (changed := list[object]())
        replaced = [
            key
            for holder, old in holders
            for key, value in old.items()
            if isinstance(value, torch.Tensor) and _origin(holder.get(key)) is not value
        ]
    finally:
        for container, old in before:
            if _contents(container) != _contents(old):
                changed.append(container)
                _restore(container, old)
    if replaced:
        raise InputError(f"the module assigns a new tensor to '{replaced[0]}'", "Change it in place, as with .copy_()")


def _origin(tensor: object) -> object:
    return getattr(tensor, "_cotensor_stands_for", tensor)


class Substitution(TorchFunctionMode):  # type: ignore[misc]
    """Puts other tensors in the place of some, wherever PyTorch is handed them."""

    def __init__(self, originals: Sequence[Any], substitutes: Sequence[Any], met: Callable[[Any], None] | None = None):
        """`met` is told of any other tensor that has memory of its own."""
        super().__init__()
        self._by_id, self._met = dict(zip(map(id, originals), substitutes, strict=True)), met
        for original, substitute in zip(originals, substitutes, strict=True):
            if substitute is not original:
                substitute._cotensor_stands_for = original

    def swap(self, value: Any) -> Any:
        return tree_map_only(torch.Tensor, self._one, value)

    def _one(self, tensor: Any) -> Any:
        if self._met and id(tensor) not in self._by_id and not is_fake(tensor):
            self._met(tensor)
        return self._by_id.get(id(tensor), tensor)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = self.swap((args, kwargs or {}))
        return function(*args, **kwargs)
