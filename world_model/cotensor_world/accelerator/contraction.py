"""What the hardware computes: a convolution over strided tensors, of which a matrix product is the simplest case.

    c[outer, y, x, n] = requantise(sum over k, ty, tx of a[outer, k, y * stride + ty * dilation - pad, x likewise]
                                                       * b[outer, n, k, ty, tx])

`a` streams through the array, and `b` is the operand that a weight-stationary array holds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from cotensor_world.accelerator.epilogue import Epilogue


class Strides(NamedTuple):
    """A number of elements in each tensor."""

    a: int = 0
    b: int = 0
    c: int = 0
    bias: int = 0
    scale: int = 0

    def times(self, factor: int) -> "Strides":
        return Strides(*(stride * factor for stride in self))

    def swapped(self) -> "Strides":
        return self._replace(a=self.b, b=self.a)


class Axis(NamedTuple):
    extent: int = 1
    strides: Strides = Strides()

    def around(self, inner: "Axis") -> "Axis | None":
        """The two as one axis, if every tensor allows it."""
        if inner.extent == 1 or self.extent == 1:
            return self if inner.extent == 1 else inner
        joined = Axis(self.extent * inner.extent, inner.strides)
        return joined if self.strides == inner.strides.times(inner.extent) else None


class Sweep(NamedTuple):
    """An axis of output pixels, and the window that each sees."""

    extent: int = 1
    strides: Strides = Strides()
    """In `a`, from one input position to the next; in `b`, from one tap to the next."""
    size: int = 1
    """Input positions."""
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    @staticmethod
    def of(axis: Axis) -> "Sweep":
        return Sweep(axis.extent, axis.strides, axis.extent)

    @property
    def padded(self) -> bool:
        return self.pad > 0 or (self.extent - 1) * self.stride + (self.taps - 1) * self.dilation >= self.size

    @property
    def axis(self) -> Axis | None:
        """As a plain axis, if each pixel sees just its own position."""
        plain = self.taps == 1 and not self.padded and (self.stride == 1 or self.extent == 1)
        return Axis(self.extent, self.strides._replace(b=0)) if plain else None


class Tensors(NamedTuple):
    """Names, in the order of `Strides`."""

    a: str
    b: str
    c: str
    bias: str | None
    scale: str | None


@dataclass(frozen=True)
class Contraction:
    tensors: Tensors
    origin: Strides
    outers: tuple[Axis, ...]
    """Batches and groups: each position is a problem of its own."""
    y: Sweep
    x: Sweep
    n: Axis
    k: Axis
    output_bytes: int
    epilogue: Epilogue

    @property
    def problems(self) -> int:
        return math.prod(axis.extent for axis in self.outers)

    @property
    def macs(self) -> int:
        pixels, taps = self.y.extent * self.x.extent, self.y.taps * self.x.taps
        return self.problems * pixels * self.n.extent * self.k.extent * taps

    @property
    def has_tables(self) -> bool:
        return bool(self.tensors.bias or self.tensors.scale)

    @property
    def tables_follow_x(self) -> bool:
        """Whether bias and scale are indexed by pixel, and not by output. Constant ones take the shorter axis."""
        along_x, along_n = (bool(axis.strides.bias or axis.strides.scale) for axis in (self.x, self.n))
        return along_x or (not along_n and self.x.extent < self.n.extent)

    def origins(self) -> Iterator[Strides]:
        """Where each problem starts."""

        def beneath(origin: Strides, axes: tuple[Axis, ...]) -> Iterator[Strides]:
            if not axes:
                yield origin
            for position in range(axes[0].extent if axes else 0):
                moved = Strides(*(at + position * by for at, by in zip(origin, axes[0].strides, strict=True)))
                yield from beneath(moved, axes[1:])

        return beneath(self.origin, self.outers)

    def swapped(self) -> "Contraction | None":
        """A matrix product with its operands' roles exchanged."""
        if (rows := self.x.axis) is None or self.y != Sweep():
            return None
        return replace(
            self,
            tensors=self.tensors._replace(a=self.tensors.b, b=self.tensors.a),
            origin=self.origin.swapped(),
            outers=tuple(Axis(axis.extent, axis.strides.swapped()) for axis in self.outers),
            x=Sweep.of(Axis(self.n.extent, self.n.strides.swapped())),
            n=Axis(rows.extent, rows.strides.swapped()),
            k=Axis(self.k.extent, self.k.strides.swapped()),
        )

    def simplified(self) -> "Contraction":
        """With axes merged wherever the layouts allow, which gives longer runs and fuller blocks."""
        k, sweeps = self.k, []
        for sweep in (self.y, self.x):
            taps = Axis(sweep.taps, Strides(a=sweep.strides.a * sweep.dilation, b=sweep.strides.b))
            if sweep.extent == 1 and not sweep.padded and (deeper := k.around(taps)):
                k, sweep = deeper, Sweep()
            sweeps.append(sweep)
        y, x = sweeps if sweeps[1] != Sweep() else (Sweep(), sweeps[0])
        if y.axis and x.axis and (pixels := y.axis.around(x.axis)):
            y, x = Sweep(), Sweep.of(pixels)
        n, outers = self.n, list[Axis]()
        for axis in reversed([axis for axis in self.outers if axis.extent > 1]):
            tabled = bool(axis.strides.bias or axis.strides.scale)
            if not axis.strides.b and not tabled and y == Sweep() and x.axis and (pixels := axis.around(x.axis)):
                x = Sweep.of(pixels)
            elif not axis.strides.b and not tabled and y == Sweep():
                y = Sweep.of(axis)
            elif not axis.strides.a and not tabled and (wider := axis.around(n)):
                n = wider
            else:
                outers.insert(0, axis)
        # Problems that share their weights come one after another, so that the weights can stay.
        ordered = sorted(outers, key=lambda axis: not axis.strides.b)
        return replace(self, outers=tuple(ordered), y=y, x=x, n=n, k=k)
