"""One block of memory that holds a call's tensors, with poisoned guard bands between them."""

import math
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any

import numpy as np

from cotensor_tools.runner.service import Placement
from cotensor_verifiers.boxes import Box, as_slices
from cotensor_verifiers.enclosure import Array, somewhere
from cotensor_world.dtypes import DType
from cotensor_world.program import ALIGNMENT
from cotensor_world.region import Signature
from cotensor_world.sizes import Shape

GUARD_BYTES, _ALIGNMENT = 1 << 16, 256
NAN_POISON, NUMBER_POISON = -1, 0x5A
"""Bytes. The first makes a NaN of every floating type. With both, no value that was left unwritten is always right."""
SURROUNDINGS = (NAN_POISON, NUMBER_POISON, NUMBER_POISON - 128)
"""For the bands of inputs. A maximum or a minimum ignores a NaN, but not a huge number of the right sign."""
_SMALL_NUMBERS = range(0x3C, 0x44)
"""For the bands of outputs, in turn. A copy or a function of another band changes them, and so does adding to them."""
_AS_BITS = {DType.BF16: "uint16", DType.F8E4M3: "uint8", DType.BOOL: "uint8"}
"""So that no array library needs to know these types."""
_F8_SIZES = np.array([*((code % 8 + 8 * (code >= 8)) * 2.0 ** (max(code // 8, 1) - 10) for code in range(127)), np.nan])
_F8_VALUES = np.concatenate([_F8_SIZES, -_F8_SIZES])
"""By code."""


def _bytes(place: Placement) -> int:
    return math.prod(place.shape) * place.dtype.bytes


class Layout:
    def __init__(
        self, signature: Signature, shape: Shape, scratch_bytes: int, start: int = 0, skewed: bool = False
    ) -> None:
        """Its `size` is where it ends. If `skewed`, tensors are aligned no better than a kernel is promised."""
        self.size, self._skew = start + GUARD_BYTES, ALIGNMENT * skewed
        self.inputs = {t.name: self._place(t.extents(shape), t.dtype) for t in signature.inputs if t.shape}
        self.outputs = {
            t.name: self.inputs[t.into] if t.into else self._place(t.extents(shape), t.dtype) for t in signature.outputs
        }
        self.overwritten = [self.inputs[name] for name in signature.overwritten]
        self.scratch = self._place((scratch_bytes,), DType.I8)

    def _place(self, extents: tuple[int, ...], dtype: DType) -> Placement:
        place = Placement(self.size + self._skew, extents, dtype)
        self.size += -(-(self._skew + _bytes(place)) // _ALIGNMENT) * _ALIGNMENT + GUARD_BYTES
        return place

    def bands(self, name: str, place: Placement) -> Iterator[tuple[str, slice]]:
        """The bytes on each side that belong to no tensor. They reach those of its neighbours."""
        end = place.offset + _bytes(place)
        yield f"before {name}", slice(place.offset - self._skew - GUARD_BYTES // 2, place.offset)
        yield f"past the end of {name}", slice(end, -(-end // _ALIGNMENT) * _ALIGNMENT + GUARD_BYTES // 2)


class Arena:
    def __init__(self, xp: Any, memory: Array, layout: Layout, keys: Array) -> None:
        """`keys` are odd random int64s, which fingerprints are taken with."""
        self._xp, self._memory, self.layout, self._keys = xp, memory, layout, keys
        self._bands: dict[str, tuple[Array, int]] = {}
        self._old = {place: xp.zeros(_bytes(place), memory.dtype) for place in layout.overwritten}
        """The inputs that outputs go over are drawn and read here, where no kernel can reach."""
        written = [*((n, p) for n, p in layout.outputs.items() if p not in self._old), ("the scratch", layout.scratch)]
        for (name, place), byte in zip(written, cycle(_SMALL_NUMBERS)):
            self._fill_bands(name, place, byte)
        self.surround_inputs(NAN_POISON)

    def _fill_bands(self, name: str, place: Placement, byte: int) -> None:
        for where, span in self.layout.bands(name, place):
            (band := self._memory[span]).fill(byte)
            self._bands[where] = band, byte

    def surround_inputs(self, byte: int) -> None:
        for name, place in self.layout.inputs.items():
            self._fill_bands(name, place, byte)

    def _raw(self, place: Placement) -> Array:
        return self._memory[place.offset : place.offset + _bytes(place)]

    def _elements(self, place: Placement, output: bool = False) -> Array:
        """Flat."""
        raw = self._raw(place) if output or place not in self._old else self._old[place]
        return raw.view(_AS_BITS.get(place.dtype, place.dtype.array_name))

    def write(self, place: Placement, span: range, values: Array) -> None:
        """`values` must already be values of the place's type."""
        target = self._elements(place)
        if place.dtype is DType.BF16:
            values = values.astype(self._xp.float32).view(self._xp.uint32) >> 16
        elif place.dtype is DType.F8E4M3:
            sizes = self._xp.searchsorted(self._xp.asarray(_F8_SIZES[:-1]), self._xp.abs(values))
            values = self._xp.where(self._xp.signbit(values), sizes + 128, sizes)
        target[span.start : span.stop] = values.astype(target.dtype)

    def reader(self, place: Placement, *, output: bool = False) -> Callable[[Box], Array]:
        """An input reads as it was drawn, whatever has been written over it."""
        xp, elements = self._xp, self._elements(place, output).reshape(place.shape)

        def read(box: Box) -> Array:
            values = elements[(*as_slices(box), ...)]
            if place.dtype is DType.BF16:
                values = xp.asarray(values.astype(xp.uint32) << 16).view(xp.float32)
            elif place.dtype is DType.F8E4M3:
                values = xp.asarray(xp.take(xp.asarray(_F8_VALUES), values.astype(xp.int32)))
            with np.errstate(invalid="ignore"):
                return values.astype(xp.float64 if place.dtype.is_float else xp.int64)

        return read

    def poison(self, byte: int) -> None:
        """Makes ready for a launch. An output in place gets the values of its input."""
        for place in (*self.layout.outputs.values(), self.layout.scratch):
            if place in self._old:
                self._raw(place)[...] = self._old[place]
            else:
                self._raw(place).fill(byte)

    def fingerprint(self, place: Placement) -> tuple[int, ...]:
        """Differs whenever one word does, and almost surely when several do."""
        whole, rest = divmod(_bytes(place), 8)
        words = self._memory[place.offset : place.offset + (whole + bool(rest)) * 8].view("int64")
        sums = [int(words[whole]) % 256**rest] if rest else []  # without the band's bytes
        words = words[:whole]
        for start in range(0, words.size, self._keys.size):
            part = words[start : start + self._keys.size]
            # Folding the high half down keeps changes to the top bits of two words from cancelling.
            sums.append(((part ^ (part >> 32 & 0xFFFFFFFF)) * self._keys[: part.size]).sum())
        return tuple(int(total) for total in sums)

    def input_fingerprints(self) -> dict[str, tuple[int, ...]]:
        """Of those that must not change."""
        return {name: self.fingerprint(place) for name, place in self.layout.inputs.items() if place not in self._old}

    def breach(self) -> str | None:
        """Where something wrote outside its tensors."""
        changed = (where for where, (band, byte) in self._bands.items() if somewhere(band != byte))
        return next((f"it wrote {where}" for where in changed), None)
