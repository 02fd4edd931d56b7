"""Encloses a matrix product, whose operands a matrix unit may first round to the node's factor type."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from cotensor_verifiers.enclosure import (
    FACTOR_ROUNDOFF,
    UNDERFLOW,
    Arithmetic,
    Array,
    Interval,
    never_negative,
    somewhere,
)
from cotensor_world.region import VIEWS, Node, Op, is_exact_in
from cotensor_world.sizes import Shape

_DEVIATIONS = 4
"""In roundoffs of the root of a sum of squares. That is at least seven standard deviations of independent roundings."""


def _uncast(node: Node) -> Node:
    if node.op in VIEWS and len(node.args) == 1:
        inner = _uncast(node.args[0])
        return node if inner is node.args[0] else replace(node, args=(inner,), dtype=inner.dtype)
    is_softmax = node.op is Op.CAST and node.args[0].op is Op.DIV and node.args[0].args[0].op is Op.EXP
    return node.args[0] if is_softmax else node


@lru_cache(maxsize=256)
def unrounded(product: Node) -> tuple[Node, ...]:
    """Its operands. Probabilities that are cast to the factor type may instead be rounded before they are divided."""
    left, right = product.args
    narrow = product.factor and left.dtype is product.factor.dtype and left.dtype.bytes == 2
    return _uncast(left) if narrow else left, right


class Products:
    def __init__(self, arithmetic: Arithmetic, shape: Shape, random: bool) -> None:
        self._arithmetic, self._shape, self._random = arithmetic, shape, random

    def summed(self, node: Node, factors: Iterable[tuple[Interval, Interval]]) -> Interval:
        """The sum of the matrix products of `factors`, which hold all of the node's terms between them."""
        arithmetic, inner, real = self._arithmetic, node.terms.at(self._shape), node.dtype.is_float
        xp, factor = arithmetic.xp, None if arithmetic.exact or node.factor not in FACTOR_ROUNDOFF else node.factor
        in_floats = real or max(map(abs, node.limits)) < 1 << 52  # then the fast product is exact
        operands = unrounded(node) if node.op is Op.MATMUL else node.args[::-1]
        rounds = [bool(factor and not is_exact_in(operand, factor)) for operand in operands]
        # The worst case for attention's weights is a tenth of the result's size, so random data is held to less.
        by_chance = self._random and rounds == [True, False] and never_negative(operands[0])
        centre: Array = 0
        radius = sizes = squares = centre
        for pair in factors:
            a, b = (v.map(lambda x: xp.ascontiguousarray(x, xp.float64 if in_floats else xp.int64)) for v in pair)
            if factor:
                a, b = (
                    arithmetic.as_factor(v, factor, not by_chance) if r else v
                    for v, r in zip((a, b), rounds, strict=True)
                )
            spread = a.low is not a.high or b.low is not b.high
            a_middle, b_middle = (
                v.low / 2 + v.high / 2 if in_floats and v.low is not v.high else v.low for v in (a, b)
            )
            centre = centre + a_middle @ b_middle
            if not (real or spread):
                continue
            a_size, b_size = xp.abs(a_middle), xp.abs(b_middle)
            reach = product = a_size @ b_size
            if spread:
                a_size, b_size = a_size + (a.high - a_middle), b_size + (b.high - b_middle)
                reach = a_size @ b_size
            radius, sizes = radius + (reach - product), sizes + reach
            if by_chance:
                squares = squares + (a_size * a_size) @ (b_size * b_size)
        if not real:
            return Interval(centre - radius, centre + radius).map(
                lambda end: xp.rint(end).astype(xp.int64) if in_floats else end
            )
        if factor and by_chance:
            radius = (
                radius + xp.minimum(sizes, _DEVIATIONS * xp.sqrt(squares) + xp.abs(centre)) * FACTOR_ROUNDOFF[factor]
            )
        unknown = ~xp.isfinite(sizes)
        radius = radius + sizes * (2 * arithmetic.unit) + inner * UNDERFLOW * bool(arithmetic.unit)
        return arithmetic.summed(
            centre - radius, centre + radius, sizes, inner, unknown if somewhere(unknown) else None
        )
