"""The schedule of a stage on a GPU.

A block holds `rows` teams of threads. A team takes one row, or one vector of rows where the stage works across
them, and its members share out the columns. A row can be shared further among the blocks of a cluster, or among
`split` blocks that meet through scratch memory between launches.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property

from cotensor_world.device import Cpu, Gpu
from cotensor_world.lowering.cuda_cost import estimate
from cotensor_world.lowering.kernel import Estimate, Locate, choice, powers_of_two
from cotensor_world.lowering.lanes import Pieces, Sized, SizedStage
from cotensor_world.lowering.rows import SAFE_CHAIN, Keep, RowKernel, shared_variables
from cotensor_world.lowering.scalars import COL, ROW, Access, Scalar
from cotensor_world.lowering.stage import Reduction
from cotensor_world.lowering.widths import Widths
from cotensor_world.program import ALIGNMENT, Launch
from cotensor_world.sizes import ONE, Range, Size
from cotensor_world.space import Condition, Config, Coupling, CouplingKind, DesignLayer, Variable

WARP, MAX_REGISTERS, MAX_HELD_VECTORS = 32, 255, 32
MAX_BLOCKS = 2**31 - 8
"""In one launch, and a whole number of clusters."""
_COLUMN = Size.symbol(COL)


class CudaKernel(RowKernel):
    REGISTER_FILE = 65536
    RULES = {  # noqa: RUF012
        "geometry": "rows is at most threads, and the resident blocks fit a multiprocessor",
        "registers": "the vectors that a thread holds fit its registers",
        "shared_memory": "the rows that a block keeps fit its shared memory",
        "splitting": "a split needs keep=reread and cluster=1",
        "accuracy": "no thread adds up too long a chain",
    }
    COUPLINGS = (
        Coupling(("threads", "rows"), CouplingKind.STRUCTURAL, "their ratio is the number of threads on a row"),
        Coupling(("threads", "cluster", "keep"), CouplingKind.STRUCTURAL, "they set what each thread holds"),
        Coupling(("vector", "unroll"), CouplingKind.ASSUMED, "together they set the bytes in flight"),
        Coupling(("rows", "split"), CouplingKind.ASSUMED, "together they set how many blocks there are"),
        Coupling(("threads", "resident"), CouplingKind.STRUCTURAL, "they share one register file"),
        Coupling(("fusion", "keep", "one_pass"), CouplingKind.UNRESOLVED, "each changes how often a row is read"),
    )
    PLAIN = {  # noqa: RUF012
        "threads": 256,
        "rows": 1,
        "vector": 1,
        "keep": Keep.REREAD.value,
        "unroll": 1,
        "one_pass": False,
        "split": 1,
        "cluster": 1,
        "resident": 1,
        "prefetch": False,
        "streaming": False,
    }
    PORTABLE = {"cluster": 1}  # noqa: RUF012

    def __init__(self, device: Gpu, sized: SizedStage, config: Config) -> None:
        super().__init__(sized, config)
        self.device = device
        self.teams, self.cluster = int(self.config["rows"]), int(self.config["cluster"])
        self.members = max(self.threads // self.teams, 1)
        self.resident = int(self.config["resident"])
        if self.stage.tallies:
            self.keep = Keep.REGISTERS
        self.prefetch &= self.keep is Keep.REGISTERS
        lanes, across = self.vector, self.stage.across
        self.row_lanes, self.col_lanes = (lanes, 1) if across else (1, lanes)
        self.anchor = self._anchor()
        """An access whose misalignment each row's vectors are shifted by, so that they fall on aligned memory."""
        self.ragged = self.ragged or self.anchor is not None
        self.padding = lanes - 1 if self.anchor else 0
        self.chunks = -(-(sized.cols + self.padding) // self.col_lanes)
        """Vectors in a row, at most."""
        sharing = self.members * self.split * self.cluster
        self.batch = -(-self.chunks // sharing) if self.keep is Keep.REGISTERS else int(self.config["unroll"])
        """Vectors that a thread loads before it uses the first."""
        self.steps = -(-self.chunks // (sharing * self.batch)) if self.stage.reduces else 1

    @classmethod
    def on(cls, device: Gpu | Cpu, sized: Sized, config: Config) -> CudaKernel:
        assert isinstance(device, Gpu) and isinstance(sized, SizedStage)
        return cls(device, sized, config)

    def variables(self) -> list[Variable]:
        stage, layer = self.stage, DesignLayer.KERNEL
        found = [
            choice("threads", layer, powers_of_two(WARP, 1024), "threads in a block"),
            choice("vector", layer, powers_of_two(1, 16), "elements that a thread moves at once"),
            *shared_variables(self, splits=1024),
        ]
        if stage.rows != ONE:
            found.append(choice("rows", layer, powers_of_two(1, 256), "rows, or vectors of rows, in a block"))
        unroll = choice("unroll", layer, powers_of_two(1, 8), "vectors that a thread loads before using one")
        if stage.tallies:
            found.append(choice("resident", layer, (1, 2, 3, 4, 6, 8), "persistent blocks on each multiprocessor"))
            return [*found, choice("prefetch", layer, (False, True), "fetch the next row while working on this one")]
        if not stage.reduces:
            return [*found, unroll]
        if self.device.capability >= 90:
            found.append(choice("cluster", layer, powers_of_two(1, 8), "blocks that share a row within one launch"))
        if len(stage.body(False).passes) == 1:
            return [*found, unroll]
        places = (Keep.REREAD.value, Keep.SHARED.value, Keep.REGISTERS.value)
        early = choice("prefetch", layer, (False, True), "load the weights with the row, not when they are needed")
        return [
            *found,
            choice("keep", layer, places, "where a row waits between passes"),
            replace(unroll, under=(Condition("keep", (None, *places[:2])),)),
            *[replace(early, under=(Condition("keep", (None, places[2])),))] * bool(self._weights),
        ]

    def _anchor(self) -> Access | None:
        if self.stage.across or self.stage.tallies or self.vector == 1:
            return None
        access = self.sized.main_access
        alignment = access and self.sized.alignment(access.offset, _COLUMN)
        return access if alignment and alignment % self.vector else None

    @cached_property
    def widths(self) -> Widths:
        """The teams past the last row also work out where the anchor's row would start."""
        rows = Range(min=0, max=self.sized.rows + self.teams - 2)
        return Widths({**self.sized.ranges, ROW: rows} if self.anchor else self.sized.ranges, self.NARROW)

    def pieces(self, access: Access) -> Pieces | None:
        """How to move a full vector of `access`; None if each lane needs its own address."""
        lanes, sized = self.vector, self.sized
        if self.ragged:
            alignment = sized.alignment(
                access.offset, self.anchor.offset if self.anchor else Size.symbol(sized.variable)
            )
            return Pieces(lanes, 0, tuple(range(lanes))) if alignment is not None and alignment % lanes == 0 else None
        if not (pattern := sized.pattern(access, lanes)):
            return None
        # Pieces that are wider than their lanes would hold elements that other threads are writing.
        return pattern.pieces if pattern.pieces.whole or access.buffer not in self.stage.overwritten else None

    @cached_property
    def _weights(self) -> list[Scalar]:
        return [value for value in self.body.uses if value.load and not self.sized.streams(value.load)]

    @cached_property
    def held(self) -> list[Scalar]:
        """The loads that are made once, before the first pass."""
        streamed = [value for value in self.body.uses if value.load and self.sized.streams(value.load)]
        if self.keep is Keep.SHARED:
            return [value for value in streamed if self.body.uses[value] > 1]
        early = self._weights if self.prefetch and not self.stage.tallies else []
        return streamed + early if self.keep is Keep.REGISTERS else []

    def vector_bytes(self, value: Scalar) -> int:
        return max(self.vector * value.dtype.bytes, 4)

    @property
    def warps_in_team(self) -> int:
        return self.members // (max(WARP // self.teams, 1) if self.stage.across else min(self.members, WARP))

    @cached_property
    def shared(self) -> dict[Scalar | Reduction, int]:
        """Bytes of shared memory for each held load, and for each reduction's exchange between warps."""
        sizes: dict[Scalar | Reduction, int] = {}
        if self.keep is Keep.SHARED:
            sizes |= {value: self.steps * self.batch * self.threads * self.vector_bytes(value) for value in self.held}
        if (slots := self.warps_in_team * self.cluster) > 1:
            slots *= self.teams * self.row_lanes * (2 if self.persistent else 1)
            sizes |= {reduction: slots * reduction.state_bytes for reduction in self.body.reductions}
        return {key: -(-size // ALIGNMENT) * ALIGNMENT for key, size in sizes.items()}

    @cached_property
    def registers(self) -> int:
        """An estimate; the compiler's report has the truth."""
        loads = self.held if self.keep is Keep.REGISTERS else max((sweep.loads for sweep in self.body.passes), key=len)
        words = self.batch * (
            sum(self.vector_bytes(value) for value in loads) // 4 + len(self.stage.tallies) * self.vector
        )
        states = sum(reduction.state_bytes for reduction in self.body.reductions) // 4
        return 16 + self.vector + words + states * self.row_lanes

    @property
    def available_registers(self) -> int:
        return min(MAX_REGISTERS, self.REGISTER_FILE // (self.threads * self.resident))

    @cached_property
    def row_groups(self) -> Size:
        return self.stage.rows.ceil_div(self.teams * self.row_lanes)

    @cached_property
    def parts(self) -> Size:
        """Blocks that share a row."""
        if self.stage.reduces:
            return Size.of(self.split * self.cluster)
        return (self.stage.cols + self.padding).ceil_div(self.vector * self.members * self.batch)

    @property
    def blocks(self) -> int:
        tiles = self.split * self.cluster if self.stage.reduces else -(-self.chunks // (self.members * self.batch))
        return -(-self.sized.rows // (self.teams * self.row_lanes)) * tiles

    @property
    def persistent(self) -> bool:
        """Whether a block loops over its share of the work."""
        return bool(self.stage.tallies) or self.blocks > MAX_BLOCKS

    @property
    def partials(self) -> int:
        return self.device.multiprocessors * self.resident * self.teams

    def phase_parts(self, phase: int) -> Size:
        return ONE if phase == len(self.body.passes) else self.parts

    def launches(self, name: str, locate: Locate) -> list[Launch]:
        found = []
        for phase in self.phases:
            blocks = (
                Size.of(self.partials // self.teams)
                if self.stage.tallies
                else self.row_groups * self.phase_parts(phase)
            )
            entry = f"{name}_phase{phase}" if self.split > 1 else name
            shared = sum(self.shared.values())
            found.append(Launch(entry, blocks, MAX_BLOCKS, self.threads, shared, cluster=self.cluster))
        return found

    def violations(self) -> Iterator[tuple[str, str]]:
        if self.teams > self.threads:
            yield "geometry", f"{self.threads} threads cannot take {self.teams} rows"
        if self.threads * self.resident > self.device.threads_per_multiprocessor:
            yield "geometry", f"{self.resident} blocks of {self.threads} threads do not fit a multiprocessor"
        if self.split > 1 and (self.cluster > 1 or self.keep is not Keep.REREAD):
            yield "splitting", "a reduction split across launches can neither keep its row nor use a cluster"
        if self.cluster > 1 and self.persistent:
            yield "splitting", "there are too many rows to give each a cluster"
        available = self.available_registers
        if self.batch > MAX_HELD_VECTORS or self.registers > available + 8:
            yield (
                "registers",
                f"{self.batch} vectors take about {self.registers} registers, and a thread has {available}",
            )
        if (shared := sum(self.shared.values())) > self.device.shared_per_block:
            yield "shared_memory", f"it takes {shared} bytes, and a block has {self.device.shared_per_block}"
        if max(self.batch * self.col_lanes, self.split // self.members) > SAFE_CHAIN:
            yield "accuracy", f"a thread would add over {SAFE_CHAIN} terms in a row"
        yield from self.tally_violations()

    def character(self) -> Hashable:
        held = self.batch * self.steps if self.keep is not Keep.REREAD else 0
        return held, self.ragged, self.anchor, self.persistent, tuple(map(self.pieces, self.stage.accesses))

    @cached_property
    def estimate(self) -> Estimate:
        return estimate(self)
