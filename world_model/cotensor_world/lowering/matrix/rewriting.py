"""Rewrites a region's contractions into the forms that kernels take. Each `Way` gives another graph."""

from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from functools import cached_property

from cotensor_world.dtypes import DType, Factor
from cotensor_world.lowering.matrix.hoisting import hoisted
from cotensor_world.lowering.matrix.planes import MAX_EXTENT, plane, stride
from cotensor_world.lowering.matrix.softmax import Attention, attention_at
from cotensor_world.lowering.matrix.views import index_beneath, transposed, turned, view, viewed, views_of
from cotensor_world.lowering.scalars import COL, ROW, Access, Buffer, Home
from cotensor_world.lowering.takes import numbered
from cotensor_world.lowering.tracing import Indexer
from cotensor_world.program import ALIGNMENT
from cotensor_world.region import PRODUCTS, REDUCTIONS, Convolution, Node, Op, Region, ordered, unviewed
from cotensor_world.sizes import ONE, Ranges, Size, product

_LINE_BYTES, _WIDE_IMAGE = 128, 256


class Units(Enum):
    """What a device multiplies matrices with."""

    NONE = auto()
    VECTOR = auto()
    MATRIX = auto()


class Way(StrEnum):
    FULL = auto()  # an operand is made as it is loaded, unless it takes a reduction or another product
    CHANNELS_LAST = auto()  # the same, but a convolution first turns its operands, so that its patches are runs
    PACKED = auto()  # an operand that cannot be copied as it lies is written to scratch first
    APART = auto()  # packed, and attention's scores go through memory
    SUMS = auto()  # a product is a row-wise sum, which suits the smallest


def ways(region: Region, units: Units) -> list[Way]:
    if units is Units.NONE or not any(node.terms.terms for node in region.nodes):
        return [Way.SUMS]
    if units is Units.VECTOR:
        return [Way.FULL, Way.SUMS]
    convolves = any(node.op is Op.CONV2D for node in region.nodes)
    return [way for way in Way if convolves or way is not Way.CHANNELS_LAST]


@dataclass(frozen=True)
class Graph:
    results: tuple[Node, ...]
    labels: dict[Node, str]
    copies: dict[Node, tuple[Size, ...]]
    """Operands that are always stored, each with the padded shape of its buffer."""

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return ordered(self.results, lambda node: node.args)


def _as_sum(node: Node) -> Node:
    left, right = node.args
    *batch, rows, inner = left.shape
    cols = right.shape[-1]
    cube = (*batch, rows, inner, cols)
    factors = []
    for operand, shape in ((left, (*batch, rows, inner, ONE)), (right, (*batch, ONE, inner, cols))):
        factors.append(Node(Op.BROADCAST, (Node(Op.RESHAPE, (operand,), shape, operand.dtype),), cube, operand.dtype))
    terms = Node(Op.MUL, tuple(factors), cube, node.dtype)
    total = Node(Op.SUM, (terms,), (*batch, rows, ONE, cols), node.dtype, axes=(len(cube) - 2,))
    return Node(Op.RESHAPE, (total,), node.shape, node.dtype)


class _Rewriter:
    def __init__(self, dims: Ranges, units: Units, way: Way) -> None:
        self._dims, self._units, self._way = dims, units, way
        self.copies: dict[Node, tuple[Size, ...]] = {}
        self._made: dict[tuple[Node, DType], Node] = {}

    def _countable(self, node: Node) -> bool:
        extents = (product(node.shape[:-2]), *node.shape[-2:], node.terms)
        return all(extent.bounds(self._dims)[1] < MAX_EXTENT for extent in extents)

    def attention(self, node: Node) -> Attention | None:
        found = attention_at(node) if self._way not in (Way.APART, Way.SUMS) and self._units is Units.MATRIX else None
        return found if found and self._countable(found.weighing) and self._countable(found.similarity) else None

    def attend(self, found: Attention, scores: Node, values: Node) -> Node:
        weighing = found.weighing
        node = replace(weighing, op=Op.ATTEND, args=(viewed(scores, found.views), values), size=found.similarity.terms)
        # With one query each, the heads that share their keys fill a tile's rows together.
        node = self._folded(node) if node.shape[-2] == ONE else node
        values = self._stored(node.args[1], weighing, turns=False)
        return view(Op.RESHAPE, replace(node, args=(node.args[0], values)), weighing.shape)

    def similarity(self, node: Node) -> Node:
        queries, keys = (self._stored(side, node, turns=False) for side in (node.args[0], turned(node.args[1])))
        return replace(node, args=(queries, turned(keys)))

    def convolution(self, node: Node) -> Node:
        """The filters times the patches. The images lie side by side, unless each is a plane as it stands."""
        assert node.convolution is not None
        (image, filters), groups = node.args, Size.of(node.convolution.groups)
        (images, channels, *sides), depth = node.shape, node.terms
        rows, pixels = channels // groups, product(sides)
        pointwise = product(filters.shape[2:]) == ONE and node.convolution == Convolution(groups=groups.offset)
        if pointwise and pixels.offset >= _WIDE_IMAGE and pixels.multiple(self._dims) % ALIGNMENT == 0:
            left = view(Op.RESHAPE, filters, (ONE, groups, rows, depth))
            left = view(Op.BROADCAST, left, (images, groups, rows, depth))
            right = view(Op.RESHAPE, image, (images, groups, depth, pixels))
            result = replace(node, op=Op.MATMUL, args=(left, right), shape=(images, groups, rows, pixels))
            return view(Op.RESHAPE, self.product(result), node.shape)
        taps, order = filters.shape[1:], (2, 3, 4)
        held = node.factor.dtype if node.factor and self._way is Way.CHANNELS_LAST else None
        if held and taps[0].multiple(self._dims) * held.bytes % ALIGNMENT == 0:
            image, filters = (self._copy(transposed(operand, (0, 2, 3, 1)), held) for operand in node.args)
            image, order = transposed(image, (0, 3, 1, 2)), (3, 4, 2)
        shape = (*image.shape[:2], *taps[1:], *sides)
        patches = Node(Op.PATCHES, (image,), shape, image.dtype, convolution=node.convolution)
        patches = transposed(view(Op.RESHAPE, patches, (images, groups, *taps, *sides)), (1, *order, 0, 5, 6))
        left = view(Op.RESHAPE, filters, (groups, rows, depth))
        right = view(Op.RESHAPE, patches, (groups, depth, images * pixels))
        result = self.product(replace(node, op=Op.MATMUL, args=(left, right), shape=(groups, rows, images * pixels)))
        return transposed(view(Op.RESHAPE, result, (channels, images, *sides)), (1, 0, 2, 3))

    def product(self, node: Node) -> Node:
        if self._way is Way.SUMS or node.factor is None or not self._countable(node):
            return _as_sum(node)
        folded = self._folded(node)
        left, right = folded.args[0], turned(folded.args[1])
        left, right = (self._operand(side, node) for side in (left, right))
        return view(Op.RESHAPE, replace(folded, args=(left, turned(right))), node.shape)

    def _folded(self, node: Node) -> Node:
        """Batches that share their right operand become more rows, if the left's rows stay evenly spaced."""
        left, right = node.args
        *batch, rows, cols = node.shape
        shared = right.args[0].shape if right.op is Op.BROADCAST else right.shape
        for first in range(len(batch)):
            if product(shared[first:-2]) == ONE and product(batch[first:]) != ONE:
                kept = (*batch[:first], *(ONE for _ in batch[first:]))
                tall = view(Op.RESHAPE, left, (*kept, product(batch[first:]) * rows, node.terms))
                args = (tall, view(Op.BROADCAST, right, (*kept, *right.shape[-2:])))
                folded = replace(node, args=args, shape=(*tall.shape[:-1], cols))
                if stride(self._access(tall)[0].offset, ROW) is not None and self._countable(folded):
                    return folded
        return node

    def _operand(self, operand: Node, node: Node) -> Node:
        """`operand` has the depth last."""
        parts = ordered([operand], lambda part: () if part in self.copies else part.args)
        costly = any(part.op in REDUCTIONS | PRODUCTS for part in parts)
        if self._units is Units.VECTOR:
            return viewed(self._copy(core := unviewed(operand), core.dtype), views_of(operand)) if costly else operand
        assert node.factor is not None
        turns = node.factor in (Factor.BF16, Factor.F16)
        return self._stored(operand, node, turns) if costly or self._way in (Way.PACKED, Way.APART) else operand

    def _stored(self, operand: Node, node: Node, turns: bool) -> Node:
        """`operand`, as planes in memory. With `turns`, their lines may run along either of its last two axes."""
        assert node.factor is not None
        dtype, core, views = node.factor.dtype, unviewed(operand), views_of(operand)
        if core.op is Op.CAST and core.dtype in (DType.F32, dtype) and unviewed(core.args[0]).op in (Op.INPUT, Op.TAKE):
            return self._stored(viewed(core.args[0], views), node, turns)  # a copy casts, and need not also transpose
        if core.op is Op.INPUT and core.dtype is dtype and self._is_plane(operand, turns):
            return operand
        # The deepest copy serves the most products, but a copy of an input should hold only what is used.
        slices = [number + 1 for number, outer in enumerate(views) if outer.op is Op.SLICE and core.op is Op.INPUT]
        for number in range(max(slices, default=0), len(views) + 1):
            copied = viewed(self._copy([core, *views][number], dtype), views[number:])
            if self._is_plane(copied, turns):
                break
        return copied

    def _copy(self, node: Node, dtype: DType) -> Node:
        if (node, dtype) not in self._made:
            copy = self._made[node, dtype] = Node(Op.CAST, (node,), node.shape, dtype)
            *outer, last = node.shape or (ONE,)
            if self._units is Units.MATRIX and last.multiple(self._dims) * dtype.bytes % ALIGNMENT:
                last = last.ceil_div(_LINE_BYTES // dtype.bytes) * (_LINE_BYTES // dtype.bytes)
            self.copies[copy] = (*outer, last)[: len(node.shape)]
        return self._made[node, dtype]

    def _access(self, operand: Node) -> tuple[Access, Indexer]:
        (index, indexer), core = index_beneath(operand, self._dims), unviewed(operand)
        return Access(Buffer("", Home.SCRATCH, core.dtype, self.copies.get(core, core.shape)), index), indexer

    def _is_plane(self, operand: Node, turns: bool) -> bool:
        access, indexer = self._access(operand)
        orders = ((COL, ROW), (ROW, COL))[: 1 + turns]
        return any(plane(access, *order, indexer.extents, indexer.ranges) for order in orders)


def rewritten(region: Region, units: Units, way: Way) -> Graph:
    region = numbered(region) if way is Way.SUMS else hoisted(numbered(region))
    rewriter = _Rewriter(region.signature.dims, units, way)
    attentions = {node: found for node in region.nodes if (found := rewriter.attention(node))}
    similarities = {found.similarity for found in attentions.values()}
    new: dict[Node, Node] = {}
    for old in region.nodes:
        args = tuple(new[arg] for arg in old.args)
        node = old if args == old.args else replace(old, args=args)
        if found := attentions.get(old):
            node = rewriter.attend(found, new[found.scores], new[found.weighing.args[1]])
        elif old in similarities:
            node = rewriter.similarity(node)
        elif old.op is Op.MATMUL:
            node = rewriter.product(node)
        elif old.op is Op.CONV2D:
            node = rewriter.convolution(node)
        new[old] = node
    labels = {new[node]: label for node, label in region.labels.items() if node in new}
    labels |= {
        copy: labels.get(unviewed(copy.args[0]), unviewed(copy.args[0]).name or "operand") for copy in rewriter.copies
    }
    return Graph(tuple(new[node] for node in region.results), labels, rewriter.copies)
