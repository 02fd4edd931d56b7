"""Finds the attention that a library's fused operator can take: a scale, then perhaps a bias or a mask."""

import math
from dataclasses import dataclass

from cotensor_world.dtypes import DType
from cotensor_world.lowering.matrix.softmax import attention_at
from cotensor_world.region import Node, Op, ordered, unviewed


@dataclass(frozen=True)
class PlainAttention:
    dtype: DType
    queries: Node
    keys: Node
    """With the head size before the keys, as the right of a product."""
    values: Node
    scales: tuple[tuple[Op, Node], ...]
    """Numbers that multiply or divide the scores."""
    mask: Node | None
    """True where a key is used, or else a bias."""


def is_fixed(node: Node) -> bool:
    return all(part.op is not Op.INPUT for part in ordered([node], lambda part: part.args))


def plain_attention(node: Node) -> PlainAttention | None:
    if not (found := attention_at(node)) or found.views or not found.weighing.factor:
        return None
    scores, mask, scales = found.scores, None, []
    if scores.op is Op.WHERE and unviewed(scores.args[2]).value == -math.inf:
        mask, scores, _ = scores.args
    elif scores.op is Op.ADD:
        scores, mask = scores.args
    while scores.op in (Op.MUL, Op.DIV) and not (number := unviewed(scores.args[1])).shape and is_fixed(number):
        scales.append((scores.op, number))
        scores = scores.args[0]
    if scores is not found.similarity:
        return None
    return PlainAttention(
        found.weighing.factor.dtype, scores.args[0], scores.args[1], found.weighing.args[1], tuple(scales), mask
    )
