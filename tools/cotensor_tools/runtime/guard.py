"""Checks a call against a region's signature. It reads descriptions of arrays, writes nothing, and knows no costs."""

import numbers
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cotensor_tools.runtime.arrays import GLANCES, HOST, NUMPY, Array, Library, View, library_of, numpy_type
from cotensor_tools.runtime.backend import Word
from cotensor_world.dtypes import DType
from cotensor_world.errors import GuardError, excerpt
from cotensor_world.program import ALIGNMENT, Program
from cotensor_world.region import Signature, Tensor
from cotensor_world.sizes import Shape, describe, describe_shape

OUTSIDE = "outside_envelope"
_MOST_REMEMBERED = 1024
Extents = Mapping[int, tuple[int, ...]]
"""Those of the tensors among the arguments, by position."""


@dataclass(frozen=True, eq=False)
class Call:
    """All that holds for every call with these types, shapes, strides and places."""

    library: Library
    device: int
    """Where the arrays are."""
    shape: Mapping[str, int]
    views: Mapping[int, View]
    """By position. Their addresses are those of the first such call."""
    strided: bool
    apart: tuple[tuple[int, int, int, int], ...]
    """Two positions, of which the first is written in place. Each has its bytes, unless one is strided: then 0."""

    def view_at(self, position: int, words: Sequence[Word]) -> View:
        """That of the call with these words."""
        return self.views[position]._replace(pointer=words[position])


class Guard:
    """What it finds of types and shapes, it remembers. Addresses and scalars are checked on every call."""

    def __init__(
        self,
        names: Sequence[str],
        uses: Sequence[tuple[int, Tensor]],
        written: Sequence[int],
        shape_of: Callable[[Extents], Shape],
    ) -> None:
        """`uses` says what the argument at each position must be. `shape_of` may refuse."""
        self._names, self._written, self._shape_of = names, written, shape_of
        self._tensors = {position: tensor for position, tensor in uses if tensor.shape}
        self._scalars = [(at, tensor, *_surely_in_range(tensor)) for at, tensor in uses if not tensor.shape]
        self._calls: dict[Hashable, Call] = {}
        self._last: tuple[list[object], Call] | None = None

    def accept(self, arguments: Sequence[Any]) -> tuple[Call, list[Word], bool]:
        """Also the arguments' words, and whether a kernel can take every tensor as it lies."""
        traits, words = [], []
        try:
            for argument in arguments:
                trait, word = GLANCES[type(argument)](argument)
                traits.append(trait)
                words.append(word)
        except RuntimeError:  # it has no address
            call = self._check(arguments)
            words = [call.views[at].pointer if at in call.views else given for at, given in enumerate(arguments)]
        else:
            if (last := self._last) is None or traits != last[0]:  # comparing is quicker than hashing
                last = self._last = traits, self._calls.get(key := tuple(traits)) or self._learn(key, arguments)
            call = last[1]
        for position, tensor, kind, least, most in self._scalars:
            value = arguments[position]
            if type(value) is not kind or not least <= value <= most:
                words[position] = _scalar(tensor, value)
        for written, length, other, reach in call.apart:
            if (
                words[written] < words[other] + reach and words[other] < words[written] + length
                if length
                else call.view_at(written, words).overlaps(call.view_at(other, words))
            ):
                cause = f"{self._names[written]} is written in place, and overlaps {self._names[other]}"
                raise GuardError(cause, "Give it memory of its own")
        low = 0
        for position in self._tensors:
            low |= words[position] or self._null(position, arguments)
        return call, words, not (call.strided or low % ALIGNMENT)

    def _null(self, position: int, arguments: Sequence[Any]) -> int:
        """Only an empty tensor may have that address. At a glance, one with no memory is like any other."""
        if self._check(arguments).views[position].bytes:
            raise GuardError(f"{self._names[position]} has no memory", "Pass a tensor that holds its values")
        return 0

    def _learn(self, key: Hashable, arguments: Sequence[Any]) -> Call:
        call = self._check(arguments)
        if len(self._calls) >= _MOST_REMEMBERED:
            self._calls.clear()
        return self._calls.setdefault(key, call)

    def _check(self, arguments: Sequence[Any]) -> Call:
        require_count(self._names, arguments)
        views: dict[int, View] = {}
        places: dict[tuple[Library, int | str], str] = {}
        for position, tensor in self._tensors.items():
            library, views[position] = _view(tensor, arguments[position])
            places.setdefault((library, views[position].device), tensor.name)
        library, device = next(iter(places), (NUMPY, HOST))
        if len(places) > 1 or not isinstance(device, int):
            found = ", ".join(f"{name} is {kind.name} on {_place(where)}" for (kind, where), name in places.items())
            raise GuardError(found, "Pass arrays of one library, all on the host or all on one CUDA device")
        shape = self._shape_of({position: view.shape for position, view in views.items()})
        for position in self._written:
            _view(self._tensors[position], arguments[position], written=True)
        apart = tuple(
            (at, views[at].bytes, other, view.bytes) if views[at].dense and view.dense else (at, 0, other, 0)
            for at in self._written
            for other, view in views.items()
            if other != at
        )
        return Call(library, device, shape, views, not all(view.dense for view in views.values()), apart)


def require_count(names: Sequence[str], arguments: Sequence[object]) -> None:
    if len(arguments) != len(names):
        raise GuardError(f"the kernel takes {len(names)} arguments, not {len(arguments)}", f"Pass {', '.join(names)}")


def check_extents(programs: Sequence[Program], extents: Extents) -> Shape:
    """Gives the value of each dimension."""
    signature = programs[0].signature
    tensors = [(signature.inputs[position], seen) for position, seen in extents.items()]
    shape = signature.bind(pair for tensor, seen in tensors for pair in zip(tensor.shape, seen, strict=True))
    check_shape(programs, shape)
    for tensor, seen in tensors:
        _check_tensor(tensor, seen, shape)
    return shape


def check_shape(programs: Sequence[Program], shape: Shape) -> None:
    for name, known in programs[0].signature.dims.items():
        if not known.holds(shape.get(name, 0)):
            cause = f"{name} is {shape.get(name, 0)}, and the kernel was admitted for {known}"
            raise GuardError(cause, "Widen dims in the campaign, or dynamic_shapes for PyTorch code", code=OUTSIDE)
    if not any(program.covers(shape) for program in programs):
        remedy = "Use a design, whose fallback covers all of dims"
        raise GuardError(f"no variant covers {describe_shape(shape)}", remedy, code=OUTSIDE)


def check_buffers(
    signature: Signature, call: Call, words: Sequence[Word], outputs: Sequence[Array], scratch: Array, needed: int
) -> list[Word]:
    """For outputs and scratch that the caller supplies. It gives their addresses."""
    if len(outputs) != len(signature.outputs):
        raise GuardError(
            f"the kernel has {len(signature.outputs)} outputs, not {len(outputs)}", "Pass one array for each"
        )
    views = []
    for tensor, array in zip(signature.outputs, outputs, strict=True):
        views.append(_view(tensor, array, written=True)[1])
        _check_tensor(tensor, views[-1].shape, call.shape)
    views.append(call.library.view(scratch))
    if views[-1].dtype is not DType.I8 or views[-1].bytes < needed:
        raise GuardError("the scratch is too small or not i8", f"Pass at least {needed} bytes")
    if any(view.device != call.device or not view.usable for view in views):
        raise GuardError(
            "an output is strided, unaligned or on another device", "Pass whole arrays, next to the inputs"
        )
    taken = [(words[position], view.bytes) for position, view in call.views.items()]
    for view, into in zip(views, (*signature.in_place, None), strict=True):
        if into is not None and view.pointer != words[into]:
            raise GuardError(f"an output is written into {signature.inputs[into].name}", "Pass that input for it")
        if into is None and any(view.pointer < at + size and at < view.pointer + view.bytes for at, size in taken):
            raise GuardError("an output overlaps another argument", "Give it memory of its own")
        taken.append((view.pointer, view.bytes))
    return [view.pointer for view in views]


def _place(device: int | str) -> str:
    return "the host" if device == HOST else f"GPU {device}" if isinstance(device, int) else device


def _view(tensor: Tensor, argument: object, written: bool = False) -> tuple[Library, View]:
    if (library := library_of(argument)) is None:
        raise GuardError(f"{tensor.name} is a {type(argument).__name__}", "Pass a NumPy, CuPy or PyTorch array")
    if objection := library.objection(argument, written):
        raise GuardError(f"{tensor.name} {objection.cause}", objection.remedy)
    view = library.view(argument)
    if view.dtype is not tensor.dtype:
        raise GuardError(
            f"{tensor.name} is {view.dtype}, not {tensor.dtype}", f"Convert it to {tensor.dtype.array_name}"
        )
    if len(view.shape) != len(tensor.shape):
        raise GuardError(
            f"{tensor.name} has shape {describe(view.shape)}", f"Pass one of shape {describe(tensor.shape)}"
        )
    return library, view


def _check_tensor(tensor: Tensor, seen: tuple[int, ...], shape: Shape) -> None:
    if seen != (expected := tensor.extents(shape)):
        given = f" with {describe_shape(shape)}" if shape else ""
        remedy = f"Pass one of shape {describe(expected)}, which is {describe(tensor.shape)}{given}"
        raise GuardError(f"{tensor.name} has shape {describe(seen)}", remedy)


def _rounded(value: float, dtype: DType) -> float:
    try:
        single = float(struct.unpack("f", struct.pack("f", value))[0])
    except (OverflowError, struct.error):
        raise GuardError(f"{excerpt(value)} does not fit {dtype}", "Pass a smaller number") from None
    return single if dtype is DType.F32 else float(np.float32(single).astype(numpy_type(dtype)))


def _surely_in_range(tensor: Tensor) -> tuple[type[Any] | None, float, float]:
    """A type of scalar, and the values of it that a launcher can take as they are."""
    kind = (float if tensor.dtype is DType.F32 else None) if tensor.dtype.is_float else int
    least, most = tensor.dtype.finite_range
    return kind, least if tensor.min is None else tensor.min, most if tensor.max is None else tensor.max


def describe_ends(low: float | None, high: float | None) -> list[str]:
    """A whole number that 64 bits hold keeps all its digits."""
    ends = ((word, end) for word, end in (("least", low), ("most", high)) if end is not None)
    return [f"at {word} {int(end) if abs(end) <= 1 << 63 and end == int(end) else f'{end:g}'}" for word, end in ends]


def _scalar(tensor: Tensor, argument: object) -> float | int:
    library, dtype = library_of(argument), tensor.dtype
    if library and (objection := library.objection(argument)):
        raise GuardError(f"{tensor.name} {objection.cause}", "Pass a plain number")
    if (library or isinstance(argument, np.generic)) and getattr(argument, "shape", None) == ():
        argument = argument.item()  # type: ignore[attr-defined]
    if not isinstance(argument, numbers.Real if dtype.is_float else numbers.Integral):
        kind = "a number" if dtype.is_float else "a whole number"
        raise GuardError(
            f"{tensor.name} is a {type(argument).__name__}, and should be a scalar {dtype}", f"Pass {kind}"
        )
    value: float | int
    low, high = tensor.min, tensor.max
    if dtype.is_float:
        value = _rounded(argument, dtype)  # type: ignore[arg-type]
        low, high = (None if end is None else _rounded(end, dtype) for end in (low, high))
    else:
        value = int(argument)  # type: ignore[call-overload]
        low, high = (dtype.limits[side] if end is None else end for side, end in enumerate((low, high)))
    if not ((low is None or low <= value) and (high is None or value <= high)):
        ends = " and ".join(describe_ends(low, high))
        raise GuardError(f"{tensor.name} is {excerpt(argument)}, outside its declared range", f"Pass {ends}")
    return value
