"""Finds attention in a region's graph: a softmax of scores that come from one product, as the left of another."""

from collections.abc import Sequence
from dataclasses import dataclass

from cotensor_world.dtypes import Factor
from cotensor_world.region import REDUCTIONS, VIEWS, Node, Op, ordered, unviewed

MAX_HEAD = 256


@dataclass(frozen=True)
class Attention:
    scores: Node
    views: Sequence[Node]
    """Between the softmax and the product with the values, innermost first."""
    similarity: Node
    """The product of the queries and the keys."""
    weighing: Node
    """The product of the probabilities and the values."""


def attention_at(node: Node) -> Attention | None:
    """Either `softmax(scores) @ values`, or that with the division left until after the product."""
    weighing, total = _quotient(node) or (node, node)
    if weighing.op is not Op.MATMUL or weighing.factor not in (Factor.BF16, Factor.F16):
        return None
    powers, views = weighing.args[0], list[Node]()
    if node is weighing:
        while _moves_batches(powers) or (powers.op is Op.CAST and powers.dtype is weighing.factor.dtype):
            powers, views = powers.args[0], [powers] * (powers.op is not Op.CAST) + views
        powers, total = _quotient(powers) or (node, node)
    if powers.op is not Op.EXP or powers.args[0].op is not Op.SUB or not _is_reduction(total, Op.SUM, powers):
        return None
    scores, peak = powers.args[0].args
    if not _is_reduction(peak, Op.MAX, scores) or not _is_head(weighing.shape[-1].constant):
        return None
    for found in ordered([scores], lambda part: part.args if _is_elementwise(part) or _moves_batches(part) else ()):
        if found.op is Op.MATMUL and found.factor is weighing.factor and _is_head(found.terms.constant):
            return Attention(scores, views, found, weighing)
    return None


def _quotient(node: Node) -> tuple[Node, ...] | None:
    """The dividend and the divisor, of `a / b` or of `a * (1 / b)`."""
    for dividend, other in (node.args, node.args[::-1]) if node.op is Op.MUL else ():
        inverse = other.args[0] if other.op is Op.BROADCAST else other
        if inverse.op is Op.DIV and (one := unviewed(inverse.args[0])).op is Op.CONSTANT and one.value == 1:
            return dividend, inverse.args[1]
    return node.args if node.op is Op.DIV else None


def _is_head(size: int | None) -> bool:
    return size is not None and size <= MAX_HEAD


def _is_reduction(node: Node, op: Op, operand: Node) -> bool:
    """Along the last axis, and broadcast back along it."""
    found = node.args[0] if node.op is Op.BROADCAST else node
    return found.op is op and found.args[0] is operand and found.axes == (len(operand.shape) - 1,)


def _is_elementwise(node: Node) -> bool:
    return node.op not in VIEWS | REDUCTIONS and not node.terms.terms


def _moves_batches(node: Node) -> bool:
    """Whether it is a view that leaves the last two axes alone."""
    if node.op is Op.TRANSPOSE:
        return node.axes[-2:] == tuple(range(len(node.axes)))[-2:]
    return node.op in (Op.RESHAPE, Op.BROADCAST) and node.shape[-2:] == node.args[0].shape[-2:]
