"""What takes ask of the inputs that a region is timed on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cotensor_tools.runtime.arrays import Array
from cotensor_world.indices import Ends, valid_ranges
from cotensor_world.region import Op, Signature, Take, unviewed
from cotensor_world.sizes import Shape


@dataclass(frozen=True)
class Lookups:
    ranges: Mapping[str, Ends]
    """Of the inputs that indices are made from."""
    tables: Mapping[str, int]
    """The inputs that a take reads a part of, with the bytes of that part."""

    @staticmethod
    def of(signature: Signature, takes: Sequence[Take], shape: Shape) -> "Lookups":
        tables = {
            table.name: take.node.elements.at(shape) * table.dtype.bytes
            for take in takes
            if (table := unviewed(take.node.args[0])).op is Op.INPUT
            and table.name not in signature.overwritten
            and take.node.elements.at(shape) < table.elements.at(shape)
        }
        return Lookups(valid_ranges(signature, takes, shape, usual=True), tables)


def spread_indices(ends: Ends, generator: np.random.Generator, count: int) -> Array:
    """The first, the last and one repeat; then none again until all have been used, so that no cache serves them."""
    low, high = map(int, ends)
    if high - low >= 1 << 62:
        return generator.integers(low, high, count, endpoint=True)
    span = high - low + 1
    rounds = [generator.choice(span, min(span, count), replace=False) for _ in range(min(-(-count // span), 64))]
    values = low + np.resize(np.concatenate(rounds), count)
    if count >= 4:
        values[:3] = high, low, values[3]
    return values
