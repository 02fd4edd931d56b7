"""A mapping, and where it puts each tile in the buffers.

The layouts take whole numbers or arrays of them, so the mapper sizes thousands of tiles with the very code that
places one.
"""

from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

from cotensor_world.accelerator.contraction import Contraction, Sweep
from cotensor_world.contract import Choice
from cotensor_world.space import Config

Number = Any
"""An int, or a NumPy array with one for each mapping."""
FOLDS = ("none", "rows", "window")
"""Which of a filter's taps the DMA lays side by side, so that a layer with few channels fills the array's rows."""
ORDERS = ("outputs", "pixels")
"""The outermost loop over tiles. Depth is always innermost, so no partial sum leaves the accumulator."""


@dataclass(frozen=True)
class Mapping:
    swap: bool
    fold: str
    order: str
    tile_y: int
    tile_x: int
    tile_outputs: int
    tile_depth: int
    a_buffers: int
    b_buffers: int
    """Tiles of each operand that the scratchpad holds: one alternates with the work, and two or more overlap it."""

    @staticmethod
    def of(config: Config) -> "Mapping":
        return Mapping(**{field.name: config[field.name] for field in fields(Mapping)})  # type: ignore[arg-type]

    @property
    def config(self) -> dict[str, Choice]:
        return asdict(self)

    def applied(self, contraction: Contraction) -> Contraction:
        return (contraction.swapped() if self.swap else None) or contraction


class Side(NamedTuple):
    """One axis of a tile."""

    extent: Number
    memory: int
    """Its stride in memory, in elements."""
    chip: Number = 0


class Layout(NamedTuple):
    sides: dict[str, Side]
    """The innermost first."""
    size: Number


def _laid_out(sides: dict[str, Side], order: list[str], across: str, lanes: int) -> Layout:
    """Dense, but for the axis that is read `across` the banks, whose stride must leave a remainder of 1."""
    placed, stride = {}, 1
    for name in order:
        if name == across:
            stride = (stride + lanes - 2) // lanes * lanes + 1
        placed[name] = sides[name]._replace(chip=stride)
        stride = stride * sides[name].extent
    return Layout(placed, stride)


class Reach(NamedTuple):
    """How a tile of `a` covers one sweep."""

    taps: int
    """That the execute unit walks."""
    copies: int
    """That the DMA makes instead."""
    spacing: int
    """Between the input positions that are loaded."""

    @staticmethod
    def of(sweep: Sweep, folded: bool) -> "Reach":
        taps = 1 if folded else sweep.taps
        # Unused positions are skipped, unless that would break up a run of bytes.
        return Reach(taps, sweep.taps // taps, sweep.stride if taps == 1 and sweep.strides.a != 1 else 1)

    def positions(self, sweep: Sweep, pixels: Number) -> Number:
        return (pixels - 1) * (sweep.stride // self.spacing) + (self.taps - 1) * sweep.dilation + 1


def reaches(contraction: Contraction, fold: str) -> tuple[Reach, Reach]:
    """Along y, and along x."""
    return Reach.of(contraction.y, fold != FOLDS[0]), Reach.of(contraction.x, fold == FOLDS[2])


def a_layout(contraction: Contraction, fold: str, height: Number, width: Number, depth: Number, lanes: int) -> Layout:
    y, x, (down, along) = contraction.y, contraction.x, reaches(contraction, fold)
    sides = {
        "x": Side(along.positions(x, width), x.strides.a * along.spacing),
        "y": Side(down.positions(y, height), y.strides.a * down.spacing),
        "k": Side(depth * down.copies * along.copies, contraction.k.strides.a),
    }
    order = sorted(sides, key=lambda name: (fold != FOLDS[0] and name == "k", abs(sides[name].memory) or 1 << 62))
    return _laid_out(sides, order, "k", lanes)


def b_layout(contraction: Contraction, fold: str, outputs: Number, depth: Number, lanes: int) -> Layout:
    sides = {
        "tap_x": Side(contraction.x.taps, contraction.x.strides.b),
        "tap_y": Side(contraction.y.taps, contraction.y.strides.b),
        "k": Side(depth, contraction.k.strides.b),
        "n": Side(outputs, contraction.n.strides.b),
    }
    # Folded taps and the depth are walked as one axis, so then they stay together, in this order.
    order = ["k", "tap_x", "tap_y"] if sides["k"].memory == 1 and fold == FOLDS[0] else ["tap_x", "tap_y", "k"]
    return _laid_out(sides, ["n", *order] if sides["n"].memory == 1 else [*order, "n"], "n", lanes)


def c_layout(contraction: Contraction, height: Number, width: Number, outputs: Number, lanes: int) -> Layout:
    sides = {
        "x": Side(width, contraction.x.strides.c),
        "y": Side(height, contraction.y.strides.c),
        "n": Side(outputs, contraction.n.strides.c),
    }
    return _laid_out(sides, ["n", "x", "y"] if sides["n"].memory == 1 else ["x", "y", "n"], "n", lanes)
