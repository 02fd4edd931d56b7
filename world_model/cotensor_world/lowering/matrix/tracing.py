"""Traces roots in the frame of a product, so that what lies between the two becomes its epilogue."""

from collections.abc import Sequence
from dataclasses import dataclass

from cotensor_world.lowering.matrix.masks import scores_of
from cotensor_world.lowering.matrix.planes import plane
from cotensor_world.lowering.matrix.stage import AttentionStage, ProductStage, above_products
from cotensor_world.lowering.roots import Root, store_of
from cotensor_world.lowering.scalars import BATCH, COL, DEPTH, INNER, ROW, Index, Scalar
from cotensor_world.lowering.tracing import Sources, Tracer
from cotensor_world.region import PRODUCTS, REDUCTIONS, VIEWS, Node, Op, ordered
from cotensor_world.sizes import Size, product

MAX_SUMS = 2


class UnfusableError(Exception):
    """What looked like attention cannot be done in one pass."""


@dataclass(frozen=True)
class Anchor:
    """Ties each element of a root to a batch, row and column of a product."""

    product: Node
    path: tuple[Node, ...]
    """Up to the root, from the product or from a slice of its columns. Each has the same elements as the last."""

    @property
    def shape(self) -> tuple[Size, ...]:
        return (*self.product.shape[:-1], self.path[0].shape[-1])

    @property
    def extents(self) -> dict[str, Size]:
        *batch, rows, cols = self.shape
        inner = {INNER: self.product.size} if self.product.op is Op.ATTEND else {}
        return {BATCH: product(batch), ROW: rows, COL: cols, DEPTH: self.product.terms, **inner}


def keeps_elements(node: Node) -> bool:
    """Whether each element of each operand goes into exactly one of its own."""
    return node.op in (Op.RESHAPE, Op.TRANSPOSE) or node.op not in VIEWS | REDUCTIONS | PRODUCTS | {Op.PATCHES, Op.TAKE}


def anchor_of(root: Node, target: Node, cuts: frozenset[Node]) -> Anchor | None:
    def passes(node: Node) -> bool:
        return keeps_elements(node) and (node is root or node not in cuts)

    def keeps_columns(node: Node) -> tuple[Node, ...]:
        same = passes(node) and node.op is not Op.TRANSPOSE
        return tuple(arg for arg in node.args if same and arg.shape[-1:] == node.shape[-1:])

    paths: dict[Node, tuple[Node, ...]] = {}
    for node in ordered([root], lambda node: node.args if passes(node) else ()):
        if node is target or (
            node.op is Op.SLICE
            and target.op is Op.MATMUL
            and node.shape[:-1] == node.args[0].shape[:-1]
            and target in ordered(node.args, keeps_columns)
        ):
            paths[node] = (node,)
        elif passes(node) and (beneath := next((paths[arg] for arg in node.args if arg in paths), None)):
            paths[node] = (*beneath, node)
    return Anchor(target, paths[root]) if root in paths else None


class ProductTracer(Tracer):
    def __init__(self, anchor: Anchor, sources: Sources) -> None:
        super().__init__(anchor.extents, sources)
        self._model = anchor.product
        self._sums: dict[str, list[Scalar]] = {DEPTH: [], INNER: []}
        self._summing: str | None = DEPTH
        """The loop that a product would run over, if it were met now."""

    def _within(self, loop: str | None, node: Node, index: Index) -> Scalar:
        outer, self._summing = self._summing, loop
        value = self.value(node, index)
        self._summing = outer
        return value

    def _sum(self, node: Node, index: Index) -> Scalar:
        loop, model = self._summing, self._model
        wanted = (model.op if loop == DEPTH else Op.MATMUL, model.factor)
        if loop is None or (node.op, node.factor) != wanted or node.terms != self.extents[loop]:
            return self._load(node, index)
        attends, at = node.op is Op.ATTEND, self.loop(loop)
        if attends and (self._sums[loop] or node.size != model.size):
            return self._load(node, index)
        left = self._within(INNER if attends else None, node.args[0], (*index[:-1], *at))
        right = self._within(None, node.args[1], (*index[:-2], *at, index[-1]))
        cols = COL if loop == DEPTH else DEPTH
        apart = left.loops - {INNER} <= {BATCH, ROW, loop} and right.loops <= {BATCH, cols, loop}
        total = self._intern(Scalar(node.op, (left, right), node.dtype, label=self.sources.labels.get(node, "sum")))
        others = [other for other in self._sums[loop] if other is not total]
        shares = all(other.args[0] is left or other.args[1] is right for other in others)
        if not apart or not shares or len(others) >= (MAX_SUMS if loop == DEPTH else 1):
            return self._load(node, index)
        self._sums[loop] = [*others, total]
        self.inlined.add(node)
        return total

    def _index(self, anchor: Anchor) -> Index:
        index = self.unflatten(Size.symbol(BATCH), anchor.shape[:-2]) + self.loop(ROW) + self.loop(COL)
        index = self.reshape(index, anchor.shape, anchor.path[0].shape)
        for node in anchor.path[1:]:
            index = self.above(node, 0, index) if node.op in VIEWS else index
        return index

    def stage(self, members: Sequence[tuple[Root, Anchor]]) -> ProductStage | None:
        """None if no product could be computed in place."""
        stores = tuple(store_of(self, root, self._index(anchor)) for root, anchor in members)
        extents, factor = self.extents, self._model.factor
        assert factor is not None
        frame = (extents[ROW], extents[COL], stores, extents[BATCH], extents[DEPTH], factor)
        if not (stage := ProductStage(*frame)).sums:
            return None
        if self._model.op is Op.ATTEND:
            scores = scores_of(stage.lefts[0], self.ranges)
            if not any(scalar.op is Op.MATMUL for scalar in above_products([scores.value])):
                raise UnfusableError
            stage = AttentionStage(*frame, extents[INNER], scores)
            for operand, order in zip(stage.operands, stage.ORDERS, strict=True):
                if not operand.load or not plane(operand.load, *order, extents, self.ranges):
                    raise UnfusableError
        read = {access.buffer for access in stage.loads}
        self.loaded = {node: None for node in self.loaded if self.sources.stored(node) in read}
        return stage
