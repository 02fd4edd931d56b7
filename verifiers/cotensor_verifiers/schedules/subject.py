"""A plan over some shapes, with all that the checks share."""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property

from cotensor_verifiers.schedules.algebra import Algebra
from cotensor_verifiers.schedules.boxes import Box
from cotensor_verifiers.schedules.launches import Launched
from cotensor_verifiers.schedules.polynomials import ONE, ZERO, Poly
from cotensor_verifiers.schedules.solver import Solver
from cotensor_verifiers.schedules.touches import Touch, Use, touches, uses
from cotensor_world.lowering.cpu import CpuKernel
from cotensor_world.lowering.matrix.cpu import CpuProduct
from cotensor_world.lowering.nests.statements import store_for
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.scalars import BATCH, COL, PARTIALS, ROW, Access, Buffer, Home, Store
from cotensor_world.lowering.stage import AnyStage, Stage
from cotensor_world.sizes import Range, Ranges, Size
from cotensor_world.updates import written_parts


class Subject:
    def __init__(self, plan: Plan, shapes: Ranges, deadline: float = math.inf) -> None:
        self.plan = plan
        self.algebra = Algebra({**shapes, PARTIALS: Range(min=plan.partials, max=plan.partials)}, deadline)
        self.solver = Solver(self.algebra)
        self._boxes: dict[object, Box] = {}

    @cached_property
    def launches(self) -> list[Launched]:
        plan = self.plan
        return [
            Launched(self.solver, kernel, launch, nest, on_gpu=not isinstance(kernel, CpuKernel | CpuProduct))
            for kernel in plan.kernels
            for launch, nest in zip(plan.launches(kernel), plan.nests[kernel], strict=True)
        ]

    @cached_property
    def touches(self) -> dict[Launched, list[Touch]]:
        return {launched: touches(launched) for launched in self.launches}

    @cached_property
    def uses(self) -> dict[Launched, list[Use]]:
        return {launched: uses(launched) for launched in self.launches}

    def extents(self, stage: AnyStage, access: Access | None = None) -> dict[str, Poly]:
        """Of the stage's loop variables. For the buffer of a tally, the rows are its partial results."""
        extents = {loop: self.algebra.size(extent) for loop, extent in stage.extents.items()}
        if access and isinstance(stage, Stage) and any(tally.buffer == access.buffer for tally in stage.tallies):
            extents[ROW] = self.algebra.dims[PARTIALS]
        return extents

    def stores(self, stage: AnyStage) -> dict[Store, dict[str, Poly]]:
        """Each with the extents of the loops that it is made for every point of."""
        loops: dict[Store, tuple[str, ...]] = dict.fromkeys(stage.stores, (BATCH, ROW, COL))
        if isinstance(stage, Stage):
            loops |= {store_for(tally): (ROW, COL) for tally in stage.tallies} | dict.fromkeys(stage.row_stores, (ROW,))
        return {
            store: {loop: extent for loop, extent in self.extents(stage, store.access).items() if loop in own}
            for store, own in loops.items()
        }

    def box(self, extents: dict[str, Poly], sizes: Sequence[Size], tag: Hashable = None) -> Box:
        if (key := (tuple(extents.items()), tuple(sizes), tag)) not in self._boxes:
            self._boxes[key] = Box(self.solver, f"box{len(self._boxes)}", extents, sizes)
        return self._boxes[key]

    def over(self, stage: AnyStage, sizes: Sequence[Size], access: Access | None = None) -> Box:
        """The box of just those loops that the sizes depend on."""
        used = frozenset().union(*(size.symbols for size in sizes))
        return self.box({loop: n for loop, n in self.extents(stage, access).items() if loop in used}, sizes)

    @cached_property
    def writers(self) -> dict[Buffer, list[tuple[AnyStage, Store, dict[str, Poly]]]]:
        signature = self.plan.region.signature
        outputs = [Buffer(tensor.name, Home.OUTPUT, tensor.dtype, tensor.shape) for tensor in signature.outputs]
        found: dict[Buffer, list[tuple[AnyStage, Store, dict[str, Poly]]]] = {buffer: [] for buffer in outputs}
        for stage in (kernel.stage for kernel in self.plan.kernels):
            for store, extents in self.stores(stage).items():
                found.setdefault(store.access.buffer, []).append((stage, store, extents))
        return found

    def filled(self, buffer: Buffer) -> tuple[Poly, ...]:
        """The corner of a buffer that is meant to be written: all of it, unless it is scratch with padded lines."""
        shape = tuple(map(self.algebra.size, buffer.shape))
        if buffer.home is not Home.SCRATCH or len(self.writers.get(buffer, ())) != 1:
            return shape
        ((_, store, extents),) = self.writers[buffer]
        if math.prod(extents.values(), start=ONE) == math.prod(shape, start=ONE):
            return shape
        ends = map(self.algebra.most, self.box(extents, (*store.access.index, store.access.offset)).values)
        return tuple(extent if end is None else end + 1 for extent, end in zip(shape, ends, strict=False))

    def parts(self, buffer: Buffer) -> list[tuple[tuple[Poly, ...], tuple[Poly, ...]]]:
        """The corner and the sides of each part that is to be written. The region says which stay in place."""
        region, size = self.plan.region, self.algebra.size
        for tensor, result in zip(region.signature.outputs, region.results, strict=True):
            if tensor.into and (buffer.home, buffer.name) == (Home.OUTPUT, tensor.name):
                parts = written_parts(result, tensor.into)
                return [(tuple(map(size, part.corner)), tuple(map(size, part.node.shape))) for part in parts]
        return [((ZERO,) * len(buffer.shape), self.filled(buffer))]

    def room(self, key: Hashable) -> Poly:
        """The bytes from a place in scratch to the next."""
        offsets = self.plan.scratch
        following = list(offsets.values())[list(offsets).index(key) + 1]
        return self.algebra.size(following) - self.algebra.size(offsets[key])
