"""Makes sure that every index of every take is checked, whichever of them the outputs use."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from cotensor_world.dtypes import DType
from cotensor_world.region import Node, Op, Region, ordered


@lru_cache(maxsize=32)
def numbered(region: Region) -> Region:
    """With each take's number in its node, where it survives rewriting."""
    if not region.takes:
        return region
    numbers = {take.node: number for number, take in enumerate(region.takes, 1)}
    new: dict[Node, Node] = {}
    for old in region.nodes:
        new[old] = replace(old, args=tuple(new[arg] for arg in old.args), value=numbers.get(old, old.value))
    labels = {new[node]: label for node, label in region.labels.items() if node in new}
    return Region(region.signature, tuple(new[node] for node in region.results), labels)


def _wholly_used(node: Node) -> tuple[Node, ...]:
    """The operands that computing all of `node` is sure to compute all of."""
    if node.op is Op.TAKE:
        return node.args[1:]
    trivial = node.op is Op.ARGMAX and node.elements == node.args[0].elements
    return () if trivial or node.op in (Op.SLICE, Op.PATCHES) else node.args


def separate_checks(results: Sequence[Node]) -> list[Node]:
    """A POSITION for each take that may be computed only in part."""
    whole = set(ordered(results, _wholly_used))
    return [
        replace(node, op=Op.POSITION, args=node.args[1:], shape=node.args[1].shape, dtype=DType.I64, axes=())
        for node in ordered(results, lambda node: node.args)
        if node.op is Op.TAKE and node not in whole
    ]
