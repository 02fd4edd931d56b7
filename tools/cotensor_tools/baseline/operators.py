"""Finds the parts of a region that PyTorch runs as one operator: activations, and a product with its addend."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import permutations

from cotensor_tools.baseline.libraries import TorchEager
from cotensor_tools.runtime.arrays import Array
from cotensor_world.region import Node, Op, Region, unviewed

Pattern = tuple["Op | Pattern", ...] | float | None
"""An operation and its operands, a constant, or None for the activation's argument."""

_X = None
_CUBIC: Pattern = (Op.ADD, _X, (Op.MUL, 0.044715, (Op.MUL, (Op.MUL, _X, _X), _X)))
_GATES: dict[str, Pattern] = {
    "none": (Op.ERF, (Op.MUL, _X, math.sqrt(0.5))),
    "tanh": (Op.TANH, (Op.MUL, math.sqrt(2 / math.pi), _CUBIC)),
}
_ACTIVATIONS: list[tuple[str, dict[str, str], Pattern]] = [
    ("relu", {}, (Op.MAXIMUM, _X, 0.0)),
    ("silu", {}, (Op.MUL, _X, (Op.SIGMOID, _X))),
    *(("gelu", {"approximate": name}, (Op.MUL, (Op.MUL, 0.5, _X), (Op.ADD, 1.0, g))) for name, g in _GATES.items()),
]


@dataclass(frozen=True)
class Operator:
    """One call that gives a node from `args`, at their full extents, in place of every step between them."""

    args: tuple[Node, ...]
    run: Callable[..., Array]


def _matches(node: Node, pattern: "Op | Pattern", arguments: set[Node]) -> bool:
    if pattern is None:
        arguments.add(node)
        return len(arguments) == 1
    if isinstance(pattern, tuple):
        return node.op is pattern[0] and all(map(partial(_matches, arguments=arguments), node.args, pattern[1:]))
    return unviewed(node).op is Op.CONSTANT and math.isclose(unviewed(node).value, float(pattern), rel_tol=1e-6)


def _activation(node: Node, library: TorchEager) -> Operator | None:
    for name, options, pattern in _ACTIVATIONS:
        arguments: set[Node] = set()
        if _matches(node, pattern, arguments):
            return Operator(tuple(arguments), partial(library.activation, name, **options))
    return None


def _linear(node: Node, library: TorchEager, uses: Counter[Node]) -> Operator | None:
    for product, addend in permutations(node.args) if node.op is Op.ADD else ():
        if product.op is Op.MATMUL and uses[product] == 1:
            return Operator((*product.args, addend), partial(library.matmul, product))
    return None


def operators(region: Region, library: TorchEager) -> Iterator[tuple[Node, Operator]]:
    uses = Counter([*region.results, *(arg for node in region.nodes for arg in node.args)])
    for node in region.nodes:
        if node.dtype.is_float and (found := _activation(node, library) or _linear(node, library, uses)):
            yield node, found
