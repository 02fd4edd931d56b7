"""A product stage: for each batch, row and column, one or two sums over the depth, and then an epilogue."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from cotensor_world.dtypes import Factor
from cotensor_world.lowering.scalars import BATCH, COL, DEPTH, INNER, ROW, Scalar
from cotensor_world.lowering.stage import AnyStage
from cotensor_world.region import PRODUCTS, ordered
from cotensor_world.sizes import Shape, Size


def above_products(roots: Iterable[Scalar]) -> tuple[Scalar, ...]:
    """What `roots` need, each after its operands, down to the results of products."""
    return ordered(roots, lambda scalar: () if scalar.op in PRODUCTS else scalar.args)


@dataclass(frozen=True, eq=False)
class ProductStage(AnyStage):
    batches: Size
    depth: Size
    factor: Factor

    @property
    def extents(self) -> dict[str, Size]:
        return {BATCH: self.batches, **super().extents, DEPTH: self.depth}

    @property
    def elements(self) -> Size:
        return self.batches * self.rows * self.cols

    @cached_property
    def macs(self) -> Size:
        return self.elements * self.depth * len(self.sums)

    @cached_property
    def scalars(self) -> tuple[Scalar, ...]:
        return ordered([store.value for store in self.stores], lambda scalar: scalar.args)

    @cached_property
    def epilogue(self) -> tuple[Scalar, ...]:
        return above_products(store.value for store in self.stores)

    @cached_property
    def sums(self) -> tuple[Scalar, ...]:
        """Two share one of their operands."""
        return tuple(scalar for scalar in self.epilogue if scalar.op in PRODUCTS)

    @cached_property
    def lefts(self) -> tuple[Scalar, ...]:
        return tuple(dict.fromkeys(total.args[0] for total in self.sums))

    @cached_property
    def rights(self) -> tuple[Scalar, ...]:
        return tuple(dict.fromkeys(total.args[1] for total in self.sums))


@dataclass(frozen=True)
class Scores:
    """The argument of a softmax: `value` times `factors` over `divisors`, and -inf outside the row's keys."""

    value: Scalar
    factors: tuple[Scalar, ...]
    divisors: tuple[Scalar, ...]
    """Like the factors, each is positive, and the same for the whole stage."""
    lows: tuple[Size, ...]
    highs: tuple[Size, ...]
    """A row's keys are at or above every low and below every high. Each rises or falls steadily with the row."""


@dataclass(frozen=True, eq=False)
class AttentionStage(ProductStage):
    """Its rows are queries, its depth is the keys, and its one sum weighs the values by the softmax of its left."""

    ORDERS = ((INNER, ROW), (INNER, DEPTH), (COL, DEPTH))
    """The loops along and across the lines of each of its `operands`."""
    head: Size
    scores: Scores

    @property
    def extents(self) -> dict[str, Size]:
        return {**super().extents, INNER: self.head}

    @cached_property
    def macs(self) -> Size:
        """With no key masked."""
        return self.batches * self.rows * self.depth * (self.cols + self.head)

    @cached_property
    def change(self) -> tuple[Scalar, ...]:
        """From the product of the queries and the keys to the scores' value."""
        return above_products([self.scores.value])

    @cached_property
    def similarity(self) -> Scalar:
        return next(scalar for scalar in self.change if scalar.op in PRODUCTS)

    def keys(self, shape: Shape, top: int, bottom: int) -> range:
        """Those that any row from `top` to `bottom` may use, in the first batch."""
        ends = [{**shape, BATCH: 0, ROW: row} for row in (top, bottom)]
        first = max([0, *(min(map(low.at, ends)) for low in self.scores.lows)])
        return range(first, min([self.depth.at(shape), *(max(map(high.at, ends)) for high in self.scores.highs)]))

    @property
    def operands(self) -> tuple[Scalar, ...]:
        """The queries, the keys and the values."""
        return (*self.similarity.args, *self.rights)
