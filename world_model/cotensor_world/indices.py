"""Finds values for a region's inputs that keep the indices of its takes in range, by interval arithmetic."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from cotensor_world.dtypes import DType
from cotensor_world.language.integers import limits_of
from cotensor_world.region import REDUCTIONS, VIEWS, Node, Op, Signature, Take, Tensor, ordered
from cotensor_world.sizes import Shape

Ends = tuple[float, float]
"""The least and the greatest value. Both are ints where the type is not floating."""
_DIGITS = {DType.F8E4M3: 4, DType.BF16: 8, DType.F16: 11, DType.F32: 24}
_FIXED: dict[Op, Ends] = {Op.SIGMOID: (0, 1), **dict.fromkeys((Op.TANH, Op.ERF, Op.SIN, Op.COS), (-1, 1))}
_SHARED = frozenset({Op.NEG, Op.ABS, Op.ADD, Op.SUB, Op.MUL, Op.MAXIMUM, Op.MINIMUM, Op.WHERE})
_UNKNOWN = -DType.F32.largest, DType.F32.largest
_STEPS = [2**bit for bit in range(-12, 64)]


def _operands(node: Node) -> tuple[Node, ...]:
    """Those whose values bear on its range."""
    if node.dtype is DType.BOOL or node.op is Op.ARGMAX or node.op in _FIXED:
        return ()
    return node.args[1:] if node.op is Op.WHERE else node.sources


def _divisor(node: Node) -> Node | None:
    """`d`, if it is the remainder `x - x // d * d`."""
    if node.op is Op.SUB and node.args[1].op is Op.MUL:
        for quotient, divisor in (node.args[1].args, node.args[1].args[::-1]):
            if quotient.op is Op.FLOORDIV and quotient.args == (node.args[0], divisor):
                return divisor
    return None


def _hull(operands: Sequence[Ends]) -> Ends:
    return min(low for low, _ in operands), max(high for _, high in operands)


def _exact(node: Node, operands: Sequence[Ends], shape: Shape) -> Ends:
    """Before any rounding."""
    op, real = node.op, node.dtype.is_float
    if op is Op.SUM or node.terms.terms:
        count = node.terms.at(shape) or node.args[0].elements.at(shape) // node.elements.at(shape)
        low, high = operands[0] if op is Op.SUM else _hull([(a * b, a * b) for a, b in product(*operands)])
        return (low * count, high * count) if op is not Op.CONV2D else (min(low * count, 0), max(high * count, 0))
    if op is Op.CAST and real and not node.dtype.has_infinity:
        low, high = (min(max(end, -node.dtype.largest), node.dtype.largest) for end in operands[0])
        return low, high
    if op in VIEWS | REDUCTIONS | {Op.TAKE, Op.WHERE} or (op is Op.CAST and real):
        return _hull(operands)
    if op in (Op.CAST, Op.ROUND):
        least, most = node.dtype.finite_range
        low, high = (round(min(max(end, least), most)) for end in operands[0])
        return low, high
    if op in (Op.DIV, Op.FLOORDIV) and real and not operands[1][0] <= 0 <= operands[1][1]:
        low, high = _hull([(a / b, a / b) for a, b in product(*operands)])
        return low - (op is Op.FLOORDIV), high
    return limits_of(op, operands) if op in _SHARED or not real else _UNKNOWN  # type: ignore[arg-type]


def ends_of(roots: Sequence[Node], shape: Shape, inputs: Mapping[str, Ends], clips: bool = True) -> dict[Node, Ends]:
    """Of `roots` and what they are made of. Without `clips`, a maximum or minimum may be either operand."""
    ends: dict[Node, Ends] = {}
    for node in ordered(roots, _operands):
        operands = [ends[arg] for arg in _operands(node)]
        if node.dtype is DType.BOOL or node.op in _FIXED:
            ends[node] = _FIXED.get(node.op, (0, 1))
        elif node.op is Op.INPUT:
            ends[node] = inputs[node.name]
        elif node.op in (Op.CONSTANT, Op.SIZE):
            ends[node] = (node.value + node.size.at(shape),) * 2
        elif node.op in (Op.ARANGE, Op.ARGMAX):
            count = node.args[0].elements.at(shape) // node.elements.at(shape) if node.args else node.elements.at(shape)
            ends[node] = 0, count - 1
        elif not node.dtype.is_float and (divisor := _divisor(node)) and ends[divisor][0] > 0:
            ends[node] = 0, ends[divisor][1] - 1
        elif node.op in (Op.MAXIMUM, Op.MINIMUM) and not clips:
            ends[node] = _hull(operands)
        else:
            ends[node] = _exact(node, operands, shape)
        if node.dtype.is_float:
            rounding = 2.0 ** (1 - _DIGITS[node.dtype]) * (bool(operands) and node.op not in VIEWS | {Op.TAKE})
            low, high = (min(max(end, _UNKNOWN[0]), _UNKNOWN[1]) if end == end else 0.0 for end in ends[node])
            ends[node] = low - abs(low) * rounding, high + abs(high) * rounding
    return ends


def declared(tensor: Tensor) -> Ends:
    low, high = (
        limit if end is None else end if tensor.dtype.is_float else int(end)
        for end, limit in zip((tensor.min, tensor.max), tensor.dtype.finite_range, strict=True)
    )
    return low, high


def deciding(signature: Signature, takes: Sequence[Take]) -> list[Tensor]:
    """The inputs whose values can move an index out of range."""
    names = {node.name for node in ordered([take.indices for take in takes], _operands) if node.dtype is not DType.BOOL}
    return [tensor for tensor in signature.inputs if tensor.name in names]


class _Search:
    def __init__(self, signature: Signature, takes: Sequence[Take], shape: Shape, wraps: bool, clips: bool) -> None:
        self._takes, self._shape, self._wraps, self._clips = takes, shape, wraps, clips
        self._tensors = deciding(signature, takes)
        self.ranges = {tensor.name: declared(tensor) for tensor in self._tensors}

    def _excess(self, ranges: Mapping[str, Ends]) -> float:
        ends, total = ends_of([take.indices for take in self._takes], self._shape, ranges, self._clips), 0.0
        for take in self._takes:
            (low, high), extent = ends[take.indices], take.extent.at(self._shape)
            total += max(-extent * self._wraps - low, 0) + max(high - extent + 1, 0)
        return total

    def _moves(self, steps: Sequence[float]) -> Iterator[tuple[str, int, float]]:
        """An input, one of its ends, and a value of its type to which that end could move outwards."""
        for step, tensor, side in product(steps, self._tensors, (0, 1)):
            if step >= 1 or tensor.dtype.is_float:
                (least, most), end = declared(tensor), self.ranges[tensor.name][side]
                moved = min(max(end + (step if side else -step), least), most)
                if moved != end and math.ldexp(math.frexp(moved)[0], _DIGITS.get(tensor.dtype, 53)).is_integer():
                    yield tensor.name, side, moved

    def run(self) -> bool:
        """Walks to the best value for each input, then widens them in turn. False if they are not sure to be valid."""
        if not self._excess(self.ranges):
            return True
        self.ranges = {name: (min(max(0, low), high),) * 2 for name, (low, high) in self.ranges.items()}
        excess = self._excess(self.ranges)
        for name, _, moved in self._moves(_STEPS[::-1] * 2 if excess else ()):
            if (nearer := self._excess(self.ranges | {name: (moved, moved)})) < excess:
                self.ranges[name], excess = (moved, moved), nearer
        for name, side, moved in self._moves(_STEPS + _STEPS[::-1]):
            wider = (self.ranges[name][0], moved) if side else (moved, self.ranges[name][1])
            if self._excess(self.ranges | {name: wider}) <= excess:
                self.ranges[name] = wider
        return not excess


def can_be_valid(signature: Signature, takes: Sequence[Take], shape: Shape) -> bool:
    """Whether inputs were found that are sure to keep every index in range."""
    return _Search(signature, takes, shape, wraps=True, clips=True).run()


def valid_ranges(signature: Signature, takes: Sequence[Take], shape: Shape, *, usual: bool = False) -> dict[str, Ends]:
    """For each deciding input, values that keep every index in range, or else that come nearest to it.

    With `usual`, the indices are also not negative and not clipped, as far as that is possible.
    """
    takes = [take for take in takes if deciding(signature, [take])]
    for wraps, clips in ((False, False), (False, True), (True, True))[0 if usual else 2 :]:
        if (search := _Search(signature, takes, shape, wraps, clips)).run():
            break
    return search.ranges


def within(tensor: Tensor, ranges: Mapping[str, Ends]) -> Tensor:
    """As if it had been declared with its range, if it has one that is narrower."""
    low, high = ends = ranges.get(tensor.name, declared(tensor))
    return tensor if ends == declared(tensor) else replace(tensor, min=low, max=high)
