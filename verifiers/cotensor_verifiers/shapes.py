"""The shapes that a variant is tested on, and how many draws each gets."""

from collections.abc import Callable
from dataclasses import dataclass

from cotensor_verifiers.distributions import Distribution, distributions_for, windows
from cotensor_world.region import VIEWS, Node, Op, Region
from cotensor_world.sizes import Range, Ranges, Shape, largest_shape

_RAGGED = (7, 33, 257, 1031)
_FEW_ROWS, MAX_WINDOWS, MAX_EDGES = 8, 64, 16


@dataclass(frozen=True)
class Allowance:
    """In elements of the region's largest tensor."""

    small: int
    """A shape up to this size gets every distribution."""
    large: int
    """No shape is larger unless it is a tuning shape, and a tuning shape gets about this much in all."""
    tiled: int
    """Takes the place of `small` for a region with products, whose kernels need more than one tile to go wrong."""


@dataclass(frozen=True)
class Test:
    shape: Shape
    distributions: tuple[Distribution, ...]


def work(region: Region, shape: Shape) -> int:
    def cost(node: Node) -> int:
        return node.elements.at(shape) * max(node.terms.at(shape) // 64, 1)

    return max(cost(node) for node in region.nodes if node.op not in VIEWS or node in region.results)


def _nearest(known: Range, value: int) -> int:
    return min(max(value // known.multiple_of * known.multiple_of, known.min), known.max)


def _shrunk(shape: Shape, envelope: Ranges, fits: Callable[[Shape], bool], keep: str = "") -> dict[str, int]:
    """Cuts the largest dimensions, to odd multiples where it can, until the shape fits or cannot shrink."""
    current = dict(shape)
    while not fits(current) and (free := [n for n in current if n != keep and current[n] > envelope[n].min]):
        name = max(free, key=lambda n: current[n])
        step = envelope[name].multiple_of
        halved = current[name] // step // 2
        current[name] = _nearest(envelope[name], (halved | 1 if halved > 1 else halved) * step)
    return current


def tests_for(
    region: Region, envelope: Ranges, tuned: Shape | None, allowance: Allowance, fits_memory: Callable[[Shape], bool]
) -> list[Test]:
    distributions = distributions_for(region)

    def within(limit: int) -> Callable[[Shape], bool]:
        return lambda shape: work(region, shape) <= limit and fits_memory(shape)

    def affordable(shape: Shape, least: int) -> tuple[Distribution, ...]:
        return distributions[: max(allowance.large * 4 // work(region, shape), least)]

    largest = largest_shape(envelope)
    multiplies = any(node.terms.terms for node in region.nodes)
    broad = _shrunk(tuned or largest, envelope, within(allowance.tiled if multiplies else allowance.small))
    # One-hot rows try every position of a sum only if there are many rows.
    sums = [node for node in region.nodes if node.op in (Op.SUM, Op.MATMUL) and node.elements.at(broad) <= _FEW_ROWS]
    longest = max((node.args[0].elements.at(broad) for node in sums), default=0)
    count = min(MAX_WINDOWS, longest // 64, allowance.large * 8 // work(region, broad))
    # Fixed dimensions cannot be shrunk, so this shape too may be large. Then it gets the first distributions only.
    relative = work(region, broad) / allowance.large
    enough = max(int(len(distributions) / relative), 6 if relative <= 16 else 2)
    tests = [Test(broad, distributions[:enough] + windows(count if count > 1 else 0))]
    if tuned is not None and tuned != broad:
        tests.append(Test(tuned, affordable(tuned, 1)))

    edges = [
        {name: known.min for name, known in envelope.items()},
        _shrunk(largest, envelope, within(allowance.large)),
    ]
    for turn in range(len(_RAGGED) + 3):
        for name, known in envelope.items():
            step = known.multiple_of
            values = (known.max, broad[name] - step, known.min + step, *(count * step for count in _RAGGED))
            edge = _shrunk(broad | {name: _nearest(known, values[turn])}, envelope, within(allowance.small), keep=name)
            edges += [edge] * within(allowance.large)(edge)
    for number, edge in enumerate(edges):
        if len(tests) < MAX_EDGES and all(edge != test.shape for test in tests):
            second = distributions[1 + number % (len(distributions) - 1)]
            tests.append(Test(edge, (distributions[0], second)[: 1 + within(allowance.small)(edge)]))
    return tests
