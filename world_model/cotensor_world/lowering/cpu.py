"""The schedule of a stage on a processor, and its cost.

Threads share out rows, or vectors of rows where the stage works across them. Each pass walks its columns a vector
at a time, with one accumulator for each lane.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from functools import cached_property

from cotensor_world.device import Cpu, Gpu
from cotensor_world.lowering.kernel import Estimate, Locate, choice, powers_of_two, slowest
from cotensor_world.lowering.lanes import Sized, SizedStage
from cotensor_world.lowering.rows import Keep, RowKernel, operations, shared_variables
from cotensor_world.lowering.scalars import COL, Access, Scalar
from cotensor_world.program import Launch
from cotensor_world.region import TRANSCENDENTALS
from cotensor_world.sizes import ONE, Size
from cotensor_world.space import Config, Coupling, CouplingKind, DesignLayer, Variable

TILE = 16384
"""Columns in one task of an elementwise stage."""
MAX_STACK_BYTES, CACHE_LINE = 1 << 20, 64
FORK, CLOCK, CORE_BANDWIDTH, MEMORY_BANDWIDTH = 2e-6, 3e9, 20e9, 150e9


def threads_of(device: Cpu) -> Variable:
    counts = sorted({*powers_of_two(1, device.cores), device.cores})
    return choice("threads", DesignLayer.KERNEL, tuple(counts), "threads")


class CpuKernel(RowKernel):
    RULES = {  # noqa: RUF012
        "stack": "what is kept between passes fits the stack",
        "splitting": "a split needs keep=reread",
        "accuracy": "no thread adds up too long a chain",
    }
    COUPLINGS = (
        Coupling(("threads", "split", "vector"), CouplingKind.STRUCTURAL, "they set the tasks for each thread"),
        Coupling(("prefetch", "streaming"), CouplingKind.ASSUMED, "both use the core's fill buffers"),
        Coupling(("fusion", "keep", "one_pass"), CouplingKind.UNRESOLVED, "each changes how often a row is read"),
    )
    PLAIN = {  # noqa: RUF012
        "threads": 1,
        "vector": 16,
        "keep": Keep.REREAD.value,
        "one_pass": False,
        "split": 1,
        "partials": 256,
        "prefetch": False,
        "streaming": False,
    }
    PORTABLE = {"streaming": False}  # noqa: RUF012
    NARROW = 0

    def __init__(self, device: Cpu, sized: SizedStage, config: Config) -> None:
        super().__init__(sized, config)
        self.device = device
        self.row_lanes, self.col_lanes = (self.vector, 1) if self.stage.across else (1, self.vector)

    @classmethod
    def on(cls, device: Gpu | Cpu, sized: Sized, config: Config) -> CpuKernel:
        assert isinstance(device, Cpu) and isinstance(sized, SizedStage)
        return cls(device, sized, config)

    def variables(self) -> list[Variable]:
        stage, layer = self.stage, DesignLayer.KERNEL
        found = [
            threads_of(self.device),
            choice("vector", layer, powers_of_two(4, 4096 if stage.across else 64), "elements in one step of a loop"),
            *shared_variables(self, splits=64),
        ]
        if stage.tallies:
            found.append(
                choice("partials", layer, powers_of_two(2, 256), "running sums that the rows are shared among")
            )
        if len(stage.body(False).passes) > 1 and not stage.across and stage.rows != ONE:
            found.append(choice("prefetch", layer, (False, True), "fetch the next row during the last pass"))
        if self._repeated(one_pass=False) and not stage.across:
            places = (Keep.REREAD.value, Keep.CACHE.value)
            found.append(choice("keep", layer, places, "whether a costly value is kept between passes"))
        return found

    def _repeated(self, one_pass: bool) -> list[Scalar]:
        return [value for value, n in self.stage.body(one_pass).uses.items() if n > 1 and value.op in TRANSCENDENTALS]

    @cached_property
    def kept(self) -> list[Scalar]:
        """Values that the first pass to need them leaves in a row-long buffer."""
        return self._repeated(bool(self.config["one_pass"])) if self.keep is Keep.CACHE else []

    @property
    def partials(self) -> int:
        return int(self.config["partials"])

    @cached_property
    def parts(self) -> Size:
        """Tasks that share a row."""
        return Size.of(self.split) if self.stage.reduces else self.stage.cols.ceil_div(TILE)

    def stride(self, access: Access) -> int | None:
        pattern = self.sized.pattern(access, self.vector)
        return pattern.stride if pattern else None

    def launches(self, name: str, locate: Locate) -> list[Launch]:
        return [Launch(name, ONE, 1, self.threads, 0)]

    def violations(self) -> Iterator[tuple[str, str]]:
        per_row = sum(len(sweep.before) + 6 * len(sweep.reductions) for sweep in self.body.passes) + len(
            self.body.after
        )
        if (stack := 4 * len(self.kept) * self.sized.cols + 8 * per_row * self.row_lanes) > MAX_STACK_BYTES:
            yield "stack", f"it takes {stack} bytes of stack, and {MAX_STACK_BYTES} are allowed"
        if self.split > 1 and self.keep is not Keep.REREAD:
            yield "splitting", "a split reduction cannot keep values between passes"
        yield from self.tally_violations()

    def character(self) -> Hashable:
        return tuple(map(self.stride, self.stage.accesses))

    @cached_property
    def estimate(self) -> Estimate:
        device, sized, stage, passes = self.device, self.sized, self.stage, self.body.passes
        groups = -(-sized.rows // self.row_lanes)
        parts = self.split if stage.reduces else -(-sized.cols // TILE)
        tasks = min(self.partials, groups) if stage.tallies else groups * parts
        busy = tasks / math.ceil(tasks / self.threads)

        row_bytes = sized.cols * min(self.row_lanes, sized.rows) * sized.main_bytes
        cached = self.split == 1 and row_bytes < device.core_cache_bytes
        # A store first fetches its line, unless it streams or a load has just done so.
        written = sum(
            store.access.buffer.dtype.bytes * (0.1 if self.streaming else 0 if stage.overwrites(store) else 0.5)
            for store in stage.stores
        )
        extra = self.reread_bytes * (0.1 if cached else 0.7) + written * sized.rows * sized.cols
        run = sized.main_bytes * min(self.vector, sized.rows) if stage.across else row_bytes
        moved = sized.traffic * (1 + 256 / (run + 64)) + extra
        overlap = 0.9 if self.prefetch else 1.0

        scattered = sum(self.stride(a) not in (0, 1) for a in stage.accesses if COL in a.offset.symbols)
        work = sum(map(operations, passes)) + 10 * (
            sum(value.op in TRANSCENDENTALS for s in passes for value in s.values) - len(self.kept)
        )
        width = min(self.vector, device.simd_bytes // 4)
        cycles = (work / 2 / width + 2 * scattered + 2 * len(passes) / self.vector) * sized.rows * sized.cols
        cycles += groups * parts * (20 + self.vector * len(self.body.reductions))
        times = {
            "memory": overlap * moved / min(busy * CORE_BANDWIDTH, MEMORY_BANDWIDTH),
            "instructions": cycles / CLOCK / busy,
        }
        return slowest(times, FORK * len(self.phases) * (1 if self.threads > 1 else 0.1))
