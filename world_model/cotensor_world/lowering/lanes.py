"""How the lanes of one vector fall in memory, given what is known of the dimensions."""

import math
from dataclasses import dataclass
from functools import cached_property

from cotensor_world.lowering.scalars import COL, PARTIALS, ROW, Access
from cotensor_world.lowering.stage import AnyStage, Stage
from cotensor_world.lowering.tracing import loop_ranges
from cotensor_world.sizes import ONE, Atom, Quotient, Range, Ranges, Size, largest_shape

MAX_LISTED_LANES = 64
SECTOR_BYTES = 32
"""The least that memory moves."""


@dataclass(frozen=True)
class Pieces:
    """A vector that is made of aligned pieces of `width` elements. Lane `l` is element `places[l]` from `start`."""

    width: int
    start: int
    """Relative to lane 0."""
    places: tuple[int, ...]

    @property
    def whole(self) -> bool:
        return self.places == tuple(range(self.width))

    @cached_property
    def count(self) -> int:
        return len({place // self.width for place in self.places})


@dataclass(frozen=True)
class Pattern:
    """Lane `l` lies `steps[l]` elements past lane 0, which lies `lead` past a multiple of `alignment`."""

    steps: tuple[int, ...] | range
    alignment: int
    lead: int

    @cached_property
    def stride(self) -> int | None:
        """The distance between neighbouring lanes, if it is one distance."""
        stride = self.steps[1] if len(self.steps) > 1 else 1
        return stride if all(step == lane * stride for lane, step in enumerate(self.steps)) else None

    @cached_property
    def pieces(self) -> Pieces:
        """The fewest aligned loads that fetch every lane."""
        options = []
        for width in (1 << bit for bit in range(self.alignment.bit_length())):
            start = (self.lead + min(self.steps)) // width * width - self.lead
            options.append(Pieces(width, start, tuple(step - start for step in self.steps)))
        return min(options, key=lambda option: option.count)


def _pattern(access: Access, variable: str, lanes: int, dims: Ranges, loops: Ranges) -> Pattern | None:
    if access.leaps(variable):
        return None
    offset, ranges = access.offset, dict(loops)
    for name in offset.symbols & dims.keys():
        known = dims[name]
        multiple = math.lcm(known.multiple_of, math.gcd(known.min, 64) if known.min == known.max else 1)
        offset = offset.substitute(name, Size.symbol(name, multiple))
        ranges[name] = Range(min=0, max=known.max, multiple_of=multiple)
    ranges[variable] = Range(min=0, max=lanes, multiple_of=lanes)

    def lane(number: int, of: Size = offset) -> Size:
        return of.substitute(variable, Size.symbol(variable, lanes) + number)

    def level(atom: Atom) -> bool:
        """A quotient of something linear that is equal in the first lane and the last is equal in all."""
        if not isinstance(atom, Quotient) or any(isinstance(a, Quotient) for m, _ in atom.numerator.terms for a in m):
            return False
        alone = Size((((atom,), 1),))
        return lane(0, alone) == lane(lanes - 1, alone)

    first = lane(0)
    moving = Size(tuple((m, c) for m, c in offset.terms if not all(variable not in a.symbols or level(a) for a in m)))
    stride = (moving.substitute(variable, Size.symbol(variable) + 1) - moving).constant
    steps: tuple[int, ...] | range
    if stride is not None:
        steps = range(0, stride * lanes, stride) if stride else (0,) * lanes
    else:
        listed = [(lane(number) - first).constant for number in range(min(lanes, MAX_LISTED_LANES))]
        steps = tuple(step for step in listed if step is not None)
        if len(steps) < lanes:
            return None
    # A whole aligned piece is read for any element of it, so the tensor too must end on a piece.
    alignment = math.gcd((first - first.offset).multiple(ranges), access.buffer.elements.multiple(dims), lanes)
    return Pattern(steps, alignment, first.offset % alignment)


class Sized:
    """A stage, with ranges for the dimensions: one shape while it is tuned, an envelope when it is printed."""

    def __init__(self, stage: AnyStage, dims: Ranges) -> None:
        self._stage, self.dims = stage, dims
        self.rows, self.cols = stage.rows.bounds(dims)[1], stage.cols.bounds(dims)[1]
        self.ranges = loop_ranges(dims, stage.extents | stage.positions)
        self.variable = COL
        """The loop variable that vectors run along."""
        self._patterns: dict[tuple[Access, int, str], Pattern | None] = {}

    @cached_property
    def largest(self) -> dict[str, int]:
        return largest_shape(self.dims)

    @cached_property
    def traffic(self) -> int:
        return self._stage.traffic(self.largest)

    @property
    def weight(self) -> float:
        """Its work, in bytes moved or their like, to compare it with the other stages of a plan."""
        return self.traffic

    def pattern(self, access: Access, lanes: int, along: str = "") -> Pattern | None:
        """For vectors that start at multiples of `lanes`. None if the steps differ from one vector to the next."""
        if (key := (access, lanes, along or self.variable)) not in self._patterns:
            self._patterns[key] = _pattern(access, key[2], lanes, self.dims, self.ranges)
        return self._patterns[key]


class SizedStage(Sized):
    def __init__(self, stage: Stage, dims: Ranges) -> None:
        super().__init__(stage, dims)
        self.stage = stage
        if stage.tallies:  # ROW also numbers the partial results
            self.ranges[ROW] = Range(min=0, max=max(self.rows, dims[PARTIALS].max) - 1)
        self.variable = ROW if stage.across else COL
        self.extent = stage.rows if stage.across else stage.cols
        self._alignments: dict[tuple[Size, Size], int | None] = {}

    @cached_property
    def _extent_multiple(self) -> int:
        return self.extent.multiple(self.dims)

    def ragged(self, lanes: int) -> bool:
        """Whether the last vector can be partly empty."""
        return self._extent_multiple % lanes != 0

    def streams(self, access: Access) -> bool:
        """Whether each row reads or writes its own run of columns here."""
        symbols = access.offset.symbols
        return COL in symbols and (ROW in symbols or self.stage.rows == ONE)

    @cached_property
    def main_access(self) -> Access | None:
        """The widest access that streams; stores first, since a scattered store costs more than a scattered load."""
        return max(
            filter(self.streams, reversed(self.stage.accesses)), key=lambda a: a.buffer.dtype.bytes, default=None
        )

    @cached_property
    def scattered(self) -> list[Access]:
        """The accesses whose lanes each fall in a different part of memory."""
        jumps = self.stage.jumps(self.variable).items()
        return [access for access, jump in jumps if jump * access.buffer.dtype.bytes >= SECTOR_BYTES]

    @property
    def main_bytes(self) -> int:
        return self.main_access.buffer.dtype.bytes if self.main_access else 4

    def alignment(self, offset: Size, origin: Size) -> int | None:
        """A number that always divides `offset - origin`; None if that distance changes along a vector."""
        if (offset, origin) not in self._alignments:
            gap = offset - origin
            self._alignments[offset, origin] = None if self.variable in gap.symbols else gap.multiple(self.ranges)
        return self._alignments[offset, origin]
