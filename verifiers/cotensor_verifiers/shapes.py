"""The shapes that a variant is tested on, and how many draws each gets."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from numpy.random import Generator

from cotensor_verifiers.distributions import NORMAL, Distribution, distributions_for, foreign_distributions, windows
from cotensor_world.contract import Contract
from cotensor_world.records import Variant
from cotensor_world.region import VIEWS, Node, Op, Region
from cotensor_world.sizes import Range, Ranges, Shape, largest_shape

_RAGGED = (7, 33, 257, 1031)
_FEW_ROWS, MAX_WINDOWS, MAX_EDGES = 8, 64, 16
_SECRET_SHAPES, _INT_ELEMENTS = 32, 1 << 31
_HUGE = 18
"""A shape of up to so many times `Allowance.large` is checked whole."""
_MOST_WORK = _HUGE << 28
"""None is run beyond what a GPU's allowance checks whole."""


@dataclass(frozen=True)
class Allowance:
    """In elements of the region's largest tensor."""

    small: int
    """A shape up to this size gets every distribution."""
    large: int
    """No shape is larger unless it is a tuning shape, and a tuning shape gets about this much in all."""
    tiled: int
    """Takes the place of `small` for a region with products, whose kernels need more than one tile to go wrong."""
    listed: float = math.inf
    """Of a listed shape that is larger, only about this much is compared."""


@dataclass(frozen=True)
class Test:
    shape: Shape
    distributions: tuple[Distribution, ...]
    skewed: bool = False
    """Its tensors have the least alignment that the guard lets through."""
    ends_only: bool = False
    """It is too large to check whole, so only the ends of its tensors are drawn and compared."""
    share: float = 1.0
    """Of its outputs, what is compared."""


def work(region: Region, shape: Shape) -> int:
    def cost(node: Node) -> int:
        return node.elements.at(shape) * max(node.terms.at(shape) // 64, 1)

    return max(cost(node) for node in region.nodes if node.op not in VIEWS or node in region.results)


def _within(region: Region, fits_memory: Callable[[Shape], bool], limit: int) -> Callable[[Shape], bool]:
    return lambda shape: work(region, shape) <= limit and fits_memory(shape)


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


def _least(shape: Shape, envelope: Ranges, enough: Callable[[Shape], bool]) -> dict[str, int]:
    """Cuts the largest dimension as far as the shape stays `enough`."""
    name = max(shape, key=lambda n: shape[n])
    sizes = range(envelope[name].min, shape[name], envelope[name].multiple_of)
    at = bisect_left(sizes, True, key=lambda size: enough({**shape, name: size}))
    return {**shape, name: sizes[at] if at < len(sizes) else shape[name]}


def tests_for(
    region: Region, envelope: Ranges, tuned: Shape | None, allowance: Allowance, fits_memory: Callable[[Shape], bool]
) -> list[Test]:
    distributions = distributions_for(region)
    within = partial(_within, region, fits_memory)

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


def listed_shapes(contract: Contract, variant: Variant) -> list[Shape]:
    """Those that any layer of its region lists, and its envelope covers. Each comes once, in a fixed order."""
    envelope = dict(sorted(variant.envelope.items()))
    listed = (shape for layer in contract.workload if layer.source.id == variant.region for shape in layer.listed)
    covered = (shape for shape in listed if all(known.holds(shape[name]) for name, known in envelope.items()))
    distinct = {tuple((name, shape[name]) for name in envelope) for shape in covered}
    return [dict(shape) for shape in sorted(distinct)]


def listed_test(region: Region, shape: Shape, allowance: Allowance) -> Test:
    return Test(shape, (NORMAL,), share=min(allowance.listed / work(region, shape), 1.0))


def _any_size(known: Range, generator: Generator) -> int:
    """Small ones are as likely as large ones. Half are at a multiple of a likely tile, or next to one."""
    value = int(math.exp(generator.uniform(math.log(known.min), math.log(known.max + 1))))
    if generator.random() < 0.5:
        tile = 1 << int(generator.integers(value.bit_length() // 2, value.bit_length()))
        value = value // tile * tile + int(generator.choice((-1, 0, 0, 1))) * known.multiple_of
    return _nearest(known, value)


def _secret_shapes(
    region: Region, envelope: Ranges, allowance: Allowance, fits_memory: Callable[[Shape], bool], generator: Generator
) -> Iterator[Shape]:
    names, left = list(envelope), 4 * allowance.large
    within = partial(_within, region, fits_memory)

    for number in range(_SECRET_SHAPES if names else 0):
        fits = within(allowance.small if number % 8 else allowance.large)
        shape = {name: _any_size(known, generator) for name, known in envelope.items()}
        shape = _shrunk(shape, envelope, fits, keep=names[number % len(names)])
        shape = shape if within(allowance.large)(shape) else _shrunk(shape, envelope, fits)
        if within(min(left, allowance.large))(shape):
            left -= work(region, shape)
            yield shape


def foreign_tests(
    region: Region,
    envelope: Ranges,
    tuned: Shape | None,
    allowance: Allowance,
    fits_memory: Callable[[Shape], bool],
    generator: Generator,
) -> list[Test]:
    """More, since nothing is proved of a foreign kernel. Its author can read this file, so some are left to chance."""
    normal, *stresses = foreign_distributions(region)

    def some(count: int) -> tuple[Distribution, ...]:
        return tuple(stresses[number] for number in sorted(generator.permutation(len(stresses))[:count]))

    # The tuning shape is the one that is scored, and so the one that is worth a shortcut.
    tests = tests_for(region, envelope, tuned, allowance, fits_memory)
    for number, test in enumerate(tuple(tests)):
        if number == 0 or test.shape == tuned:
            draws = 32 * allowance.large // work(region, test.shape)
            tests[number] = replace(test, distributions=tuple(dict.fromkeys(test.distributions + some(draws))))
            tests += [Test(test.shape, (normal, *some(draws // 32)), skewed=True)] * (draws > 1)
    for shape in _secret_shapes(region, envelope, allowance, fits_memory, generator):
        drawn = (normal, *some(work(region, shape) <= allowance.small))
        tests.append(Test(shape, drawn, skewed=generator.random() < 0.5))

    def elements(shape: Shape) -> int:
        signature = region.signature
        return max(math.prod(tensor.extents(shape)) for tensor in (*signature.inputs, *signature.outputs))

    # Where an index of 32 bits wraps round.
    huge = _shrunk(largest_shape(envelope), envelope, lambda shape: work(region, shape) <= _MOST_WORK)
    if elements(huge) > _INT_ELEMENTS >= max(elements(test.shape) for test in tests):
        ends_only = work(region, huge) > _HUGE * allowance.large
        if ends_only or not fits_memory(huge):
            huge = _least(huge, envelope, lambda shape: elements(shape) > _INT_ELEMENTS + (1 << 16))
        if work(region, huge) <= _MOST_WORK and fits_memory(huge):
            tests.append(Test(huge, (normal,), ends_only=ends_only))
    return tests
