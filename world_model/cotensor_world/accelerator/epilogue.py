"""What a region does to its sums, and the one setting of the requantiser that does the same."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from fractions import Fraction
from typing import NamedTuple

from cotensor_world.accelerator.instructions import Requantisation, Ties
from cotensor_world.accelerator.refusals import CannotRunError
from cotensor_world.accelerator.scalars import Scalar, value_of

_WIDEST = 1 << 63
_MANTISSA_BITS = 30


class Change(StrEnum):
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    SCALE = auto()  # multiply by the scale table
    SHIFT = auto()
    ROUND = auto()
    AT_LEAST = auto()
    AT_MOST = auto()


class Step(NamedTuple):
    change: Change
    operand: Scalar = 0
    """For SCALE, the largest magnitude in the table."""


@dataclass
class _Line:
    """clamp(rounding(sum * slope + offset), least, most): every step but a second rounding keeps this form."""

    least: Fraction = Fraction(-_WIDEST)
    most: Fraction = Fraction(_WIDEST)
    slope: Fraction = Fraction(1)
    offset: Fraction = Fraction(0)
    rounding: Change | None = None
    added_since: int = 0
    """Adding an odd number after rounding to even is rounding the sum to odd."""

    def scale(self, factor: Fraction) -> None:
        self.slope, self.offset = self.slope * factor, self.offset * factor
        self.least, self.most = sorted((self.least * factor, self.most * factor))

    def apply(self, change: Change, value: Fraction) -> None:
        if change in (Change.MULTIPLY, Change.DIVIDE):
            if self.rounding or (change is Change.DIVIDE and not value):
                raise CannotRunError("it multiplies after rounding or shifting, or divides by zero")
            self.scale(value if change is Change.MULTIPLY else 1 / value)
        elif change in (Change.ADD, Change.SUBTRACT):
            value = value if change is Change.ADD else -value
            self._require_whole(value)
            self.added_since += int(value) if self.rounding else 0
            self.offset, self.least, self.most = self.offset + value, self.least + value, self.most + value
        elif change is Change.SHIFT:
            if self.rounding is Change.ROUND:
                raise CannotRunError("it shifts after rounding")
            self.scale(Fraction(1, 1 << int(value)))
            self.least, self.most = Fraction(math.floor(self.least)), Fraction(math.floor(self.most))
            self.rounding = change
        elif change is Change.ROUND:
            self.least, self.most = Fraction(round(self.least)), Fraction(round(self.most))
            self.rounding = self.rounding or change
        else:
            self._require_whole(value)
            bound = max if change is Change.AT_LEAST else min
            self.least, self.most = bound(self.least, value), bound(self.most, value)

    def _require_whole(self, value: Fraction) -> None:
        if self.rounding and value.denominator > 1:
            raise CannotRunError("it uses a fraction after rounding")


@dataclass(frozen=True)
class Epilogue:
    reach: int
    """The largest magnitude of a sum plus its bias."""
    steps: tuple[Step, ...]

    def setting(self, scalars: Mapping[str, float]) -> Requantisation:
        line, relu, tabled, reach = _Line(), False, False, self.reach
        for change, operand in self.steps:
            number = value_of(operand, scalars)
            if math.isinf(number) and change in (Change.AT_LEAST, Change.AT_MOST):
                number = math.copysign(_WIDEST, number)
            if not math.isfinite(number):
                raise CannotRunError("it uses a number that is not finite")
            if change is not Change.SCALE:
                line.apply(change, Fraction(number))
                continue
            relu = line.least == 0
            if tabled or line not in (_Line(), _Line(least=Fraction(0))):
                raise CannotRunError(
                    "only a bias and a ReLU, and no cast that could saturate, may precede a channel's scale"
                )
            tabled, reach = True, reach * int(number)
            line = _Line()
        return _fixed_point(line, reach, relu=relu, tabled=tabled)


def _fixed_point(line: _Line, reach: int, *, relu: bool, tabled: bool) -> Requantisation:
    denominator = math.lcm(line.slope.denominator, line.offset.denominator)
    to_even = line.rounding is Change.ROUND and denominator > 1
    offset = line.offset + (Fraction(1, 2) if to_even else 0)
    shift = denominator.bit_length() - 1
    if to_even and not tabled:
        # A real scale is kept to 30 bits, which is finer than the f32 that the region asks for.
        room = min(_MANTISSA_BITS - math.frexp(line.slope)[1], 61 - math.frexp(offset)[1], 61)
        shift = max(min(shift, room) if denominator == 1 << shift else room, 1)
    multiplier, scaled_offset = round(line.slope * (1 << shift)), round(offset * (1 << shift))
    if tabled and line.slope * (1 << shift) != 1:
        raise CannotRunError("it has a second multiplier beside the scale for each channel")
    if abs(multiplier) >= 1 << 31 or shift > 63 or reach * abs(multiplier) + abs(scaled_offset) >= _WIDEST:
        raise CannotRunError("its multiplier could pass 32 bits, or its product 64: declare narrower ranges")
    ties = (Ties.ODD if line.added_since % 2 else Ties.EVEN) if to_even else Ties.STAY
    return Requantisation(relu, ties, multiplier, scaled_offset, shift, int(line.least), int(line.most))
