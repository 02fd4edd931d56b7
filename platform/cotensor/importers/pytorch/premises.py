"""What a trace took for granted, besides its tensors. A call has little time to see that it still holds."""

from collections import Counter
from collections.abc import Set
from operator import getitem, is_
from typing import Any

import torch

from cotensor.importers.pytorch.state import in_sight, owners

_PLAIN = (bool, int, float, str, tuple, list, dict, type(None), torch.nn.Module)
_MOST_ITEMS = 256


def autocast_type(device: str) -> Any:
    """None where autocast is off."""
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


class Premises:
    """A callable's modules with their modes and hooks, its tied tensors, autocast, and the values with these names."""

    def __init__(self, function: object, names: Set[str], device: str) -> None:
        self._device, self._autocast = device, autocast_type(device)
        slots = {(id(slot.holder), slot.key): slot for slot in in_sight(function)}.values()
        uses = Counter(id(slot.tensor) for slot in slots if isinstance(slot.tensor, torch.Tensor))
        public = {name for name in names if not name.startswith("_")} | {"training"}
        watched = [s for s in slots if uses[id(s.tensor)] > 1 or (s.key in public and isinstance(s.tensor, _PLAIN))]
        modules = dict.fromkeys(module for root in owners(function) for module in root.modules())
        self._tables = [
            *(table for one in modules for table in (one._modules, one._forward_hooks, one._forward_pre_hooks)),
            *(s.tensor for s in watched if type(s.tensor) in (list, dict) and len(s.tensor) <= _MOST_ITEMS),
        ]
        self._lengths = [*map(len, self._tables)]
        places = [(slot.holder, slot.key) for slot in watched] + [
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
