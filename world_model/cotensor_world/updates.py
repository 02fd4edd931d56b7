"""Finds the parts of an output in place that change. One that joins slices of its own input leaves those alone."""

from dataclasses import dataclass

from cotensor_world.region import Node, Op
from cotensor_world.sizes import ZERO, Size

_MOST_PARTS, _MOST_JOINS = 8, 4


@dataclass(frozen=True)
class Part:
    node: Node
    joins: tuple[tuple[Node, int], ...] = ()
    """The concatenations between it and the output, innermost first, each with the operand that leads here."""

    @property
    def corner(self) -> tuple[Size, ...]:
        """Where it starts in the output."""
        corner = [ZERO] * len(self.node.shape)
        for join, number in self.joins:
            (axis,) = join.axes
            corner[axis] = sum((before.shape[axis] for before in join.args[:number]), corner[axis])
        return tuple(corner)

    def lies_in(self, name: str) -> bool:
        """Whether it is what that input already holds in its place."""
        node, starts = self.node, [ZERO] * len(self.node.shape)
        while node.op is Op.SLICE and all(window.step == 1 for window in node.windows):
            node, starts = node.args[0], [at + window.start for at, window in zip(starts, node.windows, strict=True)]
        return node.op is Op.INPUT and node.name == name and tuple(starts) == self.corner


def _changed(part: Part, into: str) -> list[Part]:
    node = part.node
    if part.lies_in(into):
        return []
    if node.op is not Op.CONCATENATE or len(node.args) > _MOST_PARTS or len(part.joins) == _MOST_JOINS:
        return [part]
    operands = [Part(arg, ((node, number), *part.joins)) for number, arg in enumerate(node.args)]
    found = [inner for operand in operands for inner in _changed(operand, into)]
    return [part] if found == operands or len(found) > _MOST_PARTS else found


def written_parts(result: Node, into: str | None) -> list[Part]:
    """They do not overlap, and there is at least one. Those with `joins` are yet to be cast to the output's type."""
    parts = _changed(Part(result.args[0] if result.op is Op.CAST else result), into) if into else []
    return parts if parts and parts[0].joins else [Part(result)]
