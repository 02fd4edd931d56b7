"""How a callable is called: its arguments as one flat list, and which of their extents vary."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import update_wrapper
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import keystr, tree_flatten, tree_flatten_with_path, tree_leaves, tree_unflatten

from cotensor.importers.pytorch.names import Names
from cotensor.importers.pytorch.symbols import is_tensor
from cotensor_world.campaign_file.workload import MAX_EXTENT
from cotensor_world.errors import GuardError, InputError, excerpt, suggest
from cotensor_world.sizes import Range

_BOUND_IT = 'Give it one, as in {0: torch.export.Dim("tokens", max=8192)}'


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except (TypeError, ValueError):
        return inspect.signature(lambda *x, **keywords: None)


class _Outline(NamedTuple):
    kind: type[Any]
    length: int
    inner: tuple[tuple[int, "_Outline"], ...]
    """Its own tuples and lists, by position."""


def _outline(values: Sequence[Any]) -> _Outline:
    inner = tuple((at, _outline(value)) for at, value in enumerate(values) if type(value) in (tuple, list))
    return _Outline(type(values), len(values), inner)


def _gathered(values: Any, outline: _Outline, leaves: list[Any]) -> bool:
    """Whether they are nested so. It adds their leaves, in a small part of the time that pytree takes."""
    (kind, length, inner), start = outline, 0
    if type(values) is not kind or len(values) != length:
        return False
    for at, nested in inner:
        leaves += values[start:at]
        if not _gathered(values[at], nested, leaves):
            return False
        start = at + 1
    leaves += values[start:]
    return True


class Convention:
    """Any call that gives the same parameters as the examples do, by position or by name, has the same flat list."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.signature = _signature(function)
        try:
            self.given = self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InputError(f"the example inputs do not fit: {error}", "Give one for each parameter") from None
        paths, self._structure = tree_flatten_with_path(self._sorted(self.given))
        self.examples = [value for _, value in paths]
        self.names = [f"{path[0].key}{keystr(path[1:])}" for path, _ in paths]
        leaves, outline = list[Any](), _outline(tuple(args))
        plain = (
            not kwargs and _gathered(tuple(args), outline, leaves) and [*map(id, leaves)] == [*map(id, self.examples)]
        )
        self._outline = outline if plain else None
        """Present if the flat list is simply the positional arguments, with their tuples and lists spread out."""

    def _sorted(self, given: Mapping[str, Any]) -> dict[str, Any]:
        keywords = inspect.Parameter.VAR_KEYWORD
        return {
            name: dict(sorted(value.items())) if self.signature.parameters[name].kind is keywords else value
            for name, value in given.items()
        }

    def flat(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        leaves: list[Any] = []
        if self._outline and not kwargs and _gathered(args, self._outline, leaves):
            return leaves
        try:
            given = self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise GuardError(f"the arguments do not fit: {error}", f"Pass {', '.join(self.given)}") from None
        defaults = {name: parameter.default for name, parameter in self.signature.parameters.items()}
        extra = {name for name, value in given.items() if name not in self.given and not same(value, defaults[name])}
        values, structure = tree_flatten(self._sorted({name: given.get(name, defaults[name]) for name in self.given}))
        if extra or structure != self._structure:
            cause = (
                f"{extra.pop()} was not among the examples" if extra else "the arguments are nested unlike the examples"
            )
            raise GuardError(cause, "Optimize it again, with examples like this call")
        return list(values)

    def flattened(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The callable, or a copy of it, as one that takes the flat list."""

        def call(*flat: Any) -> Any:
            given, again = (tree_unflatten(flat, self._structure) for _ in range(2))
            bound = inspect.BoundArguments(self.signature, given)
            result = function(*bound.args, **bound.kwargs)
            for name in (name for name in given if _identities(given[name]) != _identities(again[name])):
                cause = f"the code adds, removes or replaces an item of {name}, and a design changes only tensors"
                raise InputError(cause, "Return the new item, or change the old one in place, as with .copy_()")
            return result

        return update_wrapper(call, function, assigned=(), updated=())


def _identities(nested: object) -> list[tuple[Any, int]]:
    return [(path, id(leaf)) for path, leaf in tree_flatten_with_path(nested)[0]]


def same(value: object, example: object) -> bool:
    return value is example or (type(value) is type(example) and not is_tensor(value) and bool(value == example))


@dataclass
class Dynamic:
    """What `dynamic_shapes` says, in the form that `torch.export` takes."""

    dims: dict[str, Range] = field(default_factory=dict)
    axes: list[dict[int, str]] = field(default_factory=list)
    _names: dict[object, str] = field(default_factory=dict)
    _unique: Names = field(default_factory=Names)

    @staticmethod
    def read(written: Any, convention: Convention) -> "Dynamic":
        dynamic, given = Dynamic(), convention.given
        if isinstance(written, Mapping):
            for name in written.keys() - given.keys():
                raise InputError(
                    f"dynamic_shapes names {excerpt(name)}, which is no argument", suggest(str(name), given)
                )
            pairs = [(name, value, written.get(name)) for name, value in given.items()]
        else:
            spread = list(_positional(convention))
            if not isinstance(written, list | tuple | None) or (written and len(written) != len(spread)):
                remedy = "Give a dictionary by the arguments' names, or a tuple with an entry or None for each"
                raise InputError(f"dynamic_shapes is {excerpt(written)}, for {len(spread)} arguments", remedy)
            pairs = [(*pair, entry) for pair, entry in zip(spread, written or [None] * len(spread), strict=True)]
        for name, value, entry in pairs:
            dynamic._walk(name, value, entry)
        return dynamic

    def _walk(self, name: str, value: Any, entry: Any) -> None:
        if entry is None or not (is_tensor(value) or isinstance(value, list | tuple | dict)):
            self.axes += [{} for _ in tree_leaves(value)]
        elif not isinstance(entry, list | tuple | dict):
            raise InputError(f"dynamic_shapes has {excerpt(entry)} for {name}", "Give a dictionary of its axes")
        elif is_tensor(value):
            listed = entry.items() if isinstance(entry, dict) else enumerate(entry)
            found = {axis: self._extent(name, value, axis, dim) for axis, dim in listed}
            self.axes.append({axis: text for axis, text in found.items() if text})
        elif isinstance(value, dict) != isinstance(entry, dict) or (
            not isinstance(entry, dict) and len(entry) != len(value)
        ):
            raise InputError(
                f"dynamic_shapes is not nested as {name} is", "Give an entry or None for each of its items"
            )
        else:
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self._walk(name, item, entry.get(key) if isinstance(entry, dict) else entry[key])

    def _extent(self, name: str, tensor: Any, axis: object, dim: Any) -> str | None:
        if not isinstance(axis, int) or not -tensor.dim() <= axis < tensor.dim():
            raise InputError(f"{name} has no axis {excerpt(axis)}", "Name only the axes that it has")
        if dim is None or isinstance(dim, int) or dim == torch.export.Dim.STATIC:
            return None
        root = getattr(dim, "root", dim)
        most, least = getattr(root, "max", None), max(getattr(root, "min", None) or 1, 1)
        if most is None or most > MAX_EXTENT:
            raise InputError(f"axis {axis} of {name} has no upper bound", _BOUND_IT)
        label = getattr(root, "__name__", None)
        key = label or (tensor.shape[axis], least, most)
        own = self._names[key] = self._names.get(key) or self._unique.new(label or "n")
        if self.dims.setdefault(own, Range(min=least, max=most)) != Range(min=least, max=most):
            raise InputError(f"dimension {own} is given two ranges", "Use one Dim for it, or another name")
        return own if root is dim else f"{dim.fn(1) - dim.fn(0)} * {own} + {dim.fn(0)}"


def _positional(convention: Convention) -> Iterator[tuple[str, Any]]:
    """The arguments, with those that `*args` gathered spread out again."""
    for name, value in convention.given.items():
        gathered = convention.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        yield from ((name, item) for item in (value if gathered else [value]))
