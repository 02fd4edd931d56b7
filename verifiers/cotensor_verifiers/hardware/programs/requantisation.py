"""What a region does to its sums, in exact arithmetic, and whether a setting of the requantiser does the same."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from cotensor_verifiers.hardware.programs.decoding import BIAS, SCALE, Setting
from cotensor_world.dtypes import DType
from cotensor_world.region import VIEWS, Node, Op, Region
from cotensor_world.sizes import Shape

_BEYOND = Fraction(1 << 200)
"""Stands for no bound."""
_CLOSE = Fraction(1, 1 << 28)
"""How near a real scale must be kept: sixteen times nearer than f32 would keep it."""
_TIES = ("nowhere", "nowhere", "to even", "to odd")
_ARITHMETIC: dict[Op, Callable[..., Any]] = {
    Op.NEG: operator.neg,
    Op.SQRT: math.sqrt,
    Op.RSQRT: lambda value: 1 / math.sqrt(value),
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.FLOORDIV: operator.floordiv,
    Op.POW: math.pow,
    Op.SHIFT: operator.rshift,
    Op.MAXIMUM: max,
    Op.MINIMUM: min,
}


class UnreadableError(Exception):
    """The region is not of a kind that this check can read."""


def _keeps_value(node: Node) -> bool:
    if node.op is not Op.CAST:
        return node.op in VIEWS and len(node.args) == 1
    if node.dtype.is_float or node.args[0].dtype.is_float:
        return node.dtype is DType.F32
    return node.dtype.limits[0] <= node.args[0].limits[0] and node.args[0].limits[1] <= node.dtype.limits[1]


def bare(node: Node) -> Node:
    """Without its views, and the casts that change nothing."""
    return bare(node.args[0]) if _keeps_value(node) else node


def _largest(node: Node) -> int:
    return max(map(abs, bare(node).limits))


def _number(node: Node, shape: Shape, scalars: Mapping[str, float]) -> float:
    node = bare(node)
    if node.op in (Op.CONSTANT, Op.SIZE):
        return node.value if node.op is Op.CONSTANT else node.size.at(shape)
    if node.op is Op.INPUT and not node.shape:
        return scalars[node.name]
    operands = [_number(arg, shape, scalars) for arg in node.args]
    if node.op is Op.CAST and not node.dtype.is_float:
        return min(max(round(operands[0]), node.dtype.limits[0]), node.dtype.limits[1])
    if node.op not in _ARITHMETIC:
        raise UnreadableError(f"the sums meet {node.name or node.op}")
    result: float = _ARITHMETIC[node.op](*operands)
    return result


@dataclass
class Tail:
    """An output is `clamp(rounding(slope * u + offset) + after, least, most)`.

    `u` is the sum plus its bias. If there is a table of scales, it is that, after any ReLU, times its scale.
    """

    sums: Node
    reach: int
    """The largest magnitude of `u`."""
    views: list[Node] = field(default_factory=list)
    tables: dict[int, tuple[Node, list[Node]]] = field(default_factory=dict)
    """Each with the views of the sums that come before it."""
    relu: bool = False
    slope: Fraction = Fraction(1)
    offset: Fraction = Fraction(0)
    rounding: Op | None = None
    """SHIFT rounds down, and ROUND to the nearest, with ties to even."""
    after: int = 0
    least: Fraction = -_BEYOND
    most: Fraction = _BEYOND

    @staticmethod
    def of(region: Region, shape: Shape, scalars: Mapping[str, float]) -> "Tail":
        products = [node for node in region.nodes if node.op in (Op.MATMUL, Op.CONV2D)]
        if len(products) != 1 or any(bare(arg).dtype is not DType.I8 for arg in products[0].args):
            raise UnreadableError("it is not one product of i8 tensors")
        last = products[0]
        tail = Tail(last, last.terms.at(shape) * math.prod(map(_largest, last.args)))
        if tail.reach >= 1 << 31:
            raise UnreadableError("its sums could pass 32 bits")
        for node in region.nodes:
            if last in node.args:
                tail._follow(node, last, lambda other: _number(other, shape, scalars))
                last = node
        if region.results != (last,) or last.dtype.is_float:
            raise UnreadableError("its one output is not its sums, as whole numbers")
        tail._clamp(*region.signature.outputs[0].dtype.limits)
        return tail

    def _follow(self, node: Node, last: Node, number: Callable[[Node], float]) -> None:
        other, leads = node.args[node.args[0] is last] if len(node.args) == 2 else last, node.args[0] is last
        if node.op in (Op.RESHAPE, Op.TRANSPOSE):
            self.views.append(node)
        elif node.op is Op.CAST and _keeps_value(node):
            pass
        elif node.op is Op.ROUND or (node.op is Op.CAST and node.dtype in (DType.I8, DType.I32, DType.I64)):
            if last.dtype.is_float:
                self._round(Op.ROUND, round)
            if node.op is Op.CAST:
                self._clamp(*node.dtype.limits)
        elif node.op is Op.NEG:
            self._times(Fraction(-1))
        elif bare(other).op is Op.INPUT and bare(other).shape:
            self._table(node.op, other)
        elif len(node.args) == 2 and (leads or node.op in (Op.ADD, Op.MUL, Op.MAXIMUM, Op.MINIMUM)):
            self._with(node.op, Fraction(min(max(number(other), -float(_BEYOND)), float(_BEYOND))))
        elif node.op is Op.SUB:
            self._times(Fraction(-1))
            self._plus(Fraction(number(other)))
        else:
            raise UnreadableError(f"it applies {node.op} to the sums")

    def _with(self, op: Op, value: Fraction) -> None:
        if op in (Op.ADD, Op.SUB):
            self._plus(value if op is Op.ADD else -value)
        elif op in (Op.MUL, Op.DIV):
            self._times(value if op is Op.MUL else 1 / value)
        elif op in (Op.MAXIMUM, Op.MINIMUM):
            self._clamp(*((value, _BEYOND) if op is Op.MAXIMUM else (-_BEYOND, value)))
        elif op in (Op.SHIFT, Op.FLOORDIV) and self.rounding is not Op.ROUND and value >= (op is Op.FLOORDIV):
            # To round down, divide by a whole number and round down again is to round down once.
            self.offset, self.after, self.rounding = self.offset + self.after, 0, None
            self._times(Fraction(1, 1 << self._whole(value) if op is Op.SHIFT else self._whole(value)))
            self._round(Op.SHIFT, math.floor)
        else:
            raise UnreadableError(f"it applies {op} to the sums")

    def _table(self, op: Op, table: Node) -> None:
        buffer = {Op.ADD: BIAS, Op.MUL: SCALE}.get(op)
        untouched = self.slope == 1 and not self.rounding and self.most > _BEYOND / 2 and SCALE not in self.tables
        clamped = self.least > -_BEYOND / 2
        fits = not clamped if buffer == BIAS else not self.offset and (not clamped or self.least == 0)
        if buffer is None or buffer in self.tables or bare(table).dtype is not DType.I32 or not (untouched and fits):
            raise UnreadableError(f"{bare(table).name} is neither a bias nor a scale")
        self.tables[buffer] = table, list(self.views)
        self.reach = self.reach + _largest(table) if buffer == BIAS else self.reach * _largest(table)
        self.relu, self.least = clamped, -_BEYOND

    @staticmethod
    def _whole(value: Fraction) -> int:
        if value.denominator > 1:
            raise UnreadableError("it uses a fraction where a whole number is needed")
        return value.numerator

    def _bounds(self, change: Callable[[Fraction], Fraction | int]) -> None:
        self.least, self.most = sorted(Fraction(change(bound)) for bound in (self.least, self.most))

    def _plus(self, value: Fraction) -> None:
        if self.rounding:
            self.after += self._whole(value)
        else:
            self.offset += value
        self._bounds(lambda bound: bound + value)

    def _times(self, value: Fraction) -> None:
        if self.rounding:
            raise UnreadableError("it multiplies after rounding")
        self.slope, self.offset = self.slope * value, self.offset * value
        self._bounds(lambda bound: bound * value)

    def _round(self, kind: Op, rounded: Callable[[Fraction], int]) -> None:
        self.rounding = self.rounding or kind
        self._bounds(rounded)

    def _clamp(self, least: Fraction | int, most: Fraction | int) -> None:
        self._bounds(lambda bound: min(max(bound, least), most))
        if self.rounding:
            self._bounds(self._whole)

    def objection(self, setting: Setting) -> str | None:
        """Why a store with this setting would give other outputs."""
        step, offset = Fraction(1, 1 << setting.shift), self.offset + self.after
        nearest = self.rounding is Op.ROUND and max(self.slope.denominator, offset.denominator) > 1
        offset += Fraction(nearest, 2)
        multiplier = 1 if SCALE in self.tables else setting.multiplier
        errors = abs(multiplier * step - self.slope), abs(setting.offset * step - offset)
        # A real scale may be rounded to the setting's last bit, if that is small beside the slope or the offset.
        small = step <= _CLOSE * abs(self.slope) or max(step, errors[0] * self.reach) <= _CLOSE * (abs(offset) + 1)
        if max(errors) > (step / 2 if nearest and small and setting.shift else 0):
            return (
                f"multiplies by {float(multiplier * step):.12g} and adds {float(setting.offset * step):.12g}, "
                f"and the region needs {float(self.slope):.12g} and {float(offset):.12g}"
            )
        if self.reach * abs(multiplier) + abs(setting.offset) >= 1 << 63:
            return "has a product that could pass 64 bits"
        if setting.relu != self.relu:
            return f"{'lacks' if self.relu else 'should not have'} a ReLU before its scale"
        if (ties := _TIES[setting.ties]) != (needed := _TIES[(2 + self.after % 2) * nearest]):
            return f"sends ties {ties}, and the region sends them {needed}"
        # Two clamps that agree on the least and the greatest value agree on all between.
        ends = [_rounded(end * multiplier + setting.offset, setting) for end in (-self.reach, self.reach)]
        if setting.least > setting.most or any(
            min(max(end, setting.least), setting.most) != min(max(end, self.least), self.most) for end in ends
        ):
            return f"clamps from {setting.least} to {setting.most}, and the region from {self.least} to {self.most}"
        return None


def _rounded(scaled: int, setting: Setting) -> int:
    shifted, rest = divmod(scaled, 1 << setting.shift)
    return shifted - (setting.ties > 1 and not rest and shifted % 2 != setting.ties % 2)
