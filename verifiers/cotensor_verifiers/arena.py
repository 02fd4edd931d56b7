"""One block of memory that holds a call's tensors, with poisoned guard bands between them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cotensor_tools.runner.service import Placement
from cotensor_verifiers.boxes import Box, as_slices
from cotensor_verifiers.enclosure import Array, somewhere
from cotensor_world.dtypes import DType
from cotensor_world.region import Signature
from cotensor_world.sizes import Shape

GUARD_BYTES, _ALIGNMENT = 1 << 16, 256
NAN_POISON, NUMBER_POISON = -1, 0x5A
"""Bytes. The first makes a NaN of every floating type. With both, no value that was left unwritten is always right."""


def _bytes(place: Placement) -> int:
    return math.prod(place.shape) * place.dtype.bytes


class Layout:
    def __init__(self, signature: Signature, shape: Shape, scratch_bytes: int, start: int = 0) -> None:
        """Its `size` is where it ends."""
        self.size = start + GUARD_BYTES
        self.inputs = {t.name: self._place(t.extents(shape), t.dtype) for t in signature.inputs if t.shape}
        self.outputs = {t.name: self._place(t.extents(shape), t.dtype) for t in signature.outputs}
        self.scratch = self._place((scratch_bytes,), DType.I8)

    def _place(self, extents: tuple[int, ...], dtype: DType) -> Placement:
        place = Placement(self.size, extents, dtype)
        self.size += -(-_bytes(place) // _ALIGNMENT) * _ALIGNMENT + GUARD_BYTES
        return place

    def bands(self) -> Iterator[tuple[str, slice]]:
        """Every byte that belongs to no tensor, and what it lies next to."""
        named = [*self.inputs.items(), *self.outputs.items(), ("the scratch", self.scratch)]
        for name, place in named:
            end = place.offset + _bytes(place)
            yield f"before {name}", slice(place.offset - GUARD_BYTES // 2, place.offset)
            yield f"past the end of {name}", slice(end, -(-end // _ALIGNMENT) * _ALIGNMENT + GUARD_BYTES // 2)


class Arena:
    def __init__(self, xp: Any, memory: Array, layout: Layout, keys: Array) -> None:
        """`keys` are odd random int64s, which fingerprints are taken with."""
        self._xp, self._memory, self.layout, self._keys = xp, memory, layout, keys
        for _, band in layout.bands():
            memory[band].fill(NAN_POISON)

    def _raw(self, place: Placement) -> Array:
        return self._memory[place.offset : place.offset + _bytes(place)]

    def _elements(self, place: Placement) -> Array:
        """Flat. A bf16 is seen as its bits, so that no array library needs to know that type."""
        return self._raw(place).view(
            {DType.BF16: "uint16", DType.BOOL: "uint8"}.get(place.dtype, place.dtype.array_name)
        )

    def write(self, place: Placement, span: range, values: Array) -> None:
        """`values` must already be values of the place's type."""
        target = self._elements(place)
        if place.dtype is DType.BF16:
            values = values.astype(self._xp.float32).view(self._xp.uint32) >> 16
        target[span.start : span.stop] = values.astype(target.dtype)

    def reader(self, place: Placement) -> Callable[[Box], Array]:
        xp, elements = self._xp, self._elements(place).reshape(place.shape)

        def read(box: Box) -> Array:
            values = elements[(*as_slices(box), ...)]
            if place.dtype is DType.BF16:
                values = xp.asarray(values.astype(xp.uint32) << 16).view(xp.float32)
            with np.errstate(invalid="ignore"):
                return values.astype(xp.float64 if place.dtype.is_float else xp.int64)

        return read

    def poison(self, byte: int) -> None:
        for place in (*self.layout.outputs.values(), self.layout.scratch):
            self._raw(place).fill(byte)

    def fingerprint(self, place: Placement) -> tuple[int, ...]:
        """Differs whenever one word does, and almost surely when several do."""
        words = self._memory[place.offset : place.offset + -(-_bytes(place) // 8) * 8].view("int64")
        sums = []
        for start in range(0, words.size, self._keys.size):
            part = words[start : start + self._keys.size]
            # Folding the high half down keeps changes to the top bits of two words from cancelling.
            sums.append(((part ^ (part >> 32 & 0xFFFFFFFF)) * self._keys[: part.size]).sum())
        return tuple(int(total) for total in sums)

    def input_fingerprints(self) -> dict[str, tuple[int, ...]]:
        return {name: self.fingerprint(place) for name, place in self.layout.inputs.items()}

    def copy_inputs(self, other: "Arena", turn: int) -> None:
        """Each with its elements moved round by `turn` places."""
        for name, place in self.layout.inputs.items():
            mine, theirs = self._raw(place), other._raw(other.layout.inputs[name])
            cut = turn % math.prod(place.shape) * place.dtype.bytes
            mine[: mine.size - cut], mine[mine.size - cut :] = theirs[cut:], theirs[:cut]

    def breach(self) -> str | None:
        """Where something wrote outside its tensors."""
        return next(
            (f"it wrote {where}" for where, band in self.layout.bands() if somewhere(self._memory[band] != NAN_POISON)),
            None,
        )
