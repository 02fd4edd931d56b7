"""Decides where an output can be written straight over its input, and in which order the stages then run.

A load is `own` if its stage overwrites that very element, for the same row and column. Nobody else writes there, so
only the order within one thread matters, and `Stage.body` sees to that. Any other load of an overwritten input must
be in a stage that ends before the first write.
"""

from collections.abc import Mapping, Sequence

from cotensor_world.lowering.scalars import COL, Buffer, Home, Scalar
from cotensor_world.lowering.stage import AnyStage
from cotensor_world.region import PRODUCTS, ordered

Needs = Mapping[AnyStage, Sequence[AnyStage]]
"""For each stage, those that must run before it."""


class HazardError(Exception):
    """No order of the stages keeps the old values of an output's input for as long as they are read."""

    def __init__(self, output: str) -> None:
        super().__init__(output)
        self.output = output


def _own_loads(stage: AnyStage, output: Buffer) -> set[Scalar]:
    """A value of a whole row, or an operand of a product, is read by many threads, wherever it lies."""
    offsets = [store.access.offset for store in stage.stores if store.access.buffer == output]
    products = [scalar for scalar in stage.scalars if scalar.op in PRODUCTS]
    if products and len(offsets) > 1:  # one store could leave while another's load is still on its way
        return set()
    loads = set(stage.scalars).difference(ordered(products, lambda scalar: scalar.args))
    return {s for s in loads if s.load and COL in s.load.offset.symbols and s.load.offset in offsets}


def _reads_elsewhere(stage: AnyStage, output: Buffer) -> bool:
    loads = (
        s for s in stage.scalars if s.read and (s.read.buffer.home, s.read.buffer.name) == (Home.INPUT, output.into)
    )
    return not _own_loads(stage, output).issuperset(loads)


def with_readers_first(needs: Needs) -> Needs:
    """`needs`, and what writing in place adds to them. Raises `HazardError`."""
    found = {stage: list(before) for stage, before in needs.items()}
    for writer in needs:
        for output in dict.fromkeys(buffer for buffer in writer.written if buffer.into):
            readers = [stage for stage in needs if _reads_elsewhere(stage, output)]
            if writer in ordered(readers, found.__getitem__):
                raise HazardError(output.name)
            found[writer] += readers
    return found
