"""What a trace took for granted, besides its tensors. A call has little time to see that it still holds."""

from collections import ChainMap, Counter
from collections.abc import Iterator, Set
from operator import getitem, is_
from typing import Any

import torch

from cotensor.importers.pytorch.state import in_sight, owners

_PLAIN = (bool, int, float, str, tuple, list, dict, type(None), torch.nn.Module)
_MOST_ITEMS = 256


def autocast_type(device: str) -> Any:
    """None where autocast is off."""
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def _attributes(owner: object, names: Set[str]) -> Iterator[tuple[Any, str]]:
    """Where each of these is looked up, if it holds a plain value. Its class may have it."""
    own: Any = getattr(owner, "__dict__", {})
    inherited = ChainMap(own, *map(vars, type(owner).__mro__))  # type: ignore[arg-type]
    for name in sorted(names & set(inherited)):
        if isinstance(inherited[name], _PLAIN):
            yield own if name in own else inherited, name


class Premises:
    """A callable's modules with their modes and hooks, its tied tensors, autocast, and the values with these names."""

    def __init__(self, function: object, names: Set[str], device: str) -> None:
        self._device, self._autocast = device, autocast_type(device)
        slots = {(id(slot.holder), slot.key): slot for slot in in_sight(function)}.values()
        uses = Counter(id(slot.tensor) for slot in slots if isinstance(slot.tensor, torch.Tensor))
        public = {name for name in names if not name.startswith("_")} - {"forward"} | {"training"}
        modules = dict.fromkeys(module for root in owners(function) for module in root.modules())
        named = [slot for slot in slots if slot.key in public and not isinstance(slot.tensor, torch.Tensor)]
        places: list[tuple[Any, Any]] = [
            *((slot.holder, slot.key) for slot in slots if uses[id(slot.tensor)] > 1),
            *((slot.holder, slot.key) for slot in named),
            *(place for one in modules for place in _attributes(one, public - vars(one).keys())),
            *(place for slot in named if not callable(slot.tensor) for place in _attributes(slot.tensor, public)),
        ]
        self._tables = [
            *(table for one in modules for table in (one._modules, one._forward_hooks, one._forward_pre_hooks)),
            *(s.tensor for s in named if type(s.tensor) in (list, dict) and len(s.tensor) <= _MOST_ITEMS),
        ]
        self._lengths = [*map(len, self._tables)]
        places += [
            (table, key) for table in self._tables for key in (table if isinstance(table, dict) else range(len(table)))
        ]
        self._holders: list[Any] = [holder for holder, _ in places]
        self._keys: list[Any] = [key for _, key in places]
        self._values = [*map(getitem, self._holders, self._keys)]

    def hold(self) -> bool:
        try:
            return (
                autocast_type(self._device) is self._autocast
                and [*map(len, self._tables)] == self._lengths
                and all(map(is_, map(getitem, self._holders, self._keys), self._values))
            )
        except KeyError:
            return False
