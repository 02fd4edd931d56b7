"""The schedule of a product on a GPU.

A block takes a tile of the result, and walks its depth in steps, through a ring of stages in shared memory. A step is
one 128-byte line of the narrowest operand, so a wider one may take two slabs of lines. The depth can be split among
blocks, whose sums a second launch adds up and finishes.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from cotensor_world.contract import Choice
from cotensor_world.device import Gpu
from cotensor_world.dtypes import DType, Factor
from cotensor_world.lowering.cuda import MAX_BLOCKS, WARP
from cotensor_world.lowering.kernel import Domains, Estimate, Locate, choice
from cotensor_world.lowering.matrix.cuda_cost import product_estimate
from cotensor_world.lowering.matrix.cuda_tiles import (
    GROUP,
    LINE,
    ON_HOPPER,
    ON_PORTABLE,
    SLOT,
    STRIP,
    Boxes,
    Family,
    TiledKernel,
)
from cotensor_world.lowering.matrix.planes import Plane, Runs, SizedProduct, covering
from cotensor_world.lowering.scalars import COL, DEPTH, ROW, Scalar
from cotensor_world.program import Launch
from cotensor_world.region import Op
from cotensor_world.sizes import Size
from cotensor_world.space import Config, Coupling, CouplingKind, DesignLayer, Variable

JOINING_WARPS = 4
_CLUSTERS = {"1x1": (1, 1), "2x1": (2, 1), "1x2": (1, 2)}
_STARTS = 3
_CHAINS = {Family.HOPPER: 72, Family.PORTABLE: 32}
_SHORT_CHAIN = 12
"""A running sum takes this many times the square root of the depth in terms, and stays within the tolerance."""
_WIDENED = (DType.I8, DType.F8E4M3)
"""For a 16-bit product these are copied as they lie, and widened in registers."""


@dataclass(frozen=True)
class Side:
    """The lefts, or the rights."""

    operands: tuple[Scalar, ...]
    loop: str
    lines: int
    """Of a tile."""
    planes: tuple[Plane, ...]
    runs: tuple[Runs, ...]
    """If there are no planes. With neither, the operands are made as they are loaded."""
    sharers: int
    """Blocks of a cluster that use the same tile, and each load a share of it."""
    dtype: DType
    """In shared memory."""

    @property
    def slab(self) -> int:
        """Terms in a slab, which is as deep as a line is long."""
        return LINE // self.dtype.bytes

    @property
    def turned(self) -> bool:
        return bool(self.planes) and self.planes[0].along == self.loop


def _unwidened(operand: Scalar) -> Scalar:
    """The load of one byte that `operand` only widens, or else `operand`."""
    core = operand
    while core.op is Op.CAST and core.dtype.is_float and core.dtype.bytes > 1:
        (core,) = core.args
    return core if core.load and core.dtype in _WIDENED else operand


class CudaProduct(TiledKernel):
    COUPLINGS = (
        Coupling(("tile_rows", "tile_cols", "stages"), CouplingKind.STRUCTURAL, "they share one shared memory"),
        Coupling(("tile_cols", "split_k"), CouplingKind.STRUCTURAL, "together they set how many blocks have work"),
        Coupling(("tile_rows", "overlap", "warps"), CouplingKind.STRUCTURAL, "they set the sums that a thread holds"),
        Coupling(("cluster_shape", "tile_order"), CouplingKind.ASSUMED, "both set what the cache must deliver"),
    )
    PLAIN = {  # noqa: RUF012
        "family": Family.PORTABLE.value,
        "tile_rows": 64,
        "tile_cols": 64,
        "stages": 2,
        "warps": 4,
        "cluster_shape": "1x1",
        "overlap": False,
        "tile_order": 1,
        "split_k": 1,
    }
    COSTS_SCRATCH = ("split_k",)

    def __init__(self, device: Gpu, sized: SizedProduct, config: Config) -> None:
        super().__init__(device, sized, config)
        stage = self.stage
        self.cols, self.split = int(self.config["tile_cols"]), int(self.config["split_k"])
        self.cluster_rows, self.cluster_cols = _CLUSTERS[str(self.config["cluster_shape"]) if self.hopper else "1x1"]
        self.left = self._side(stage.lefts, ROW, self.rows, self.cluster_cols)
        self.right = self._side(stage.rights, COL, self.cols, self.cluster_rows)
        self.sides = (self.left, self.right)
        self.cluster, self.deep = self.cluster_rows * self.cluster_cols, max(side.slab for side in self.sides)
        self.stage_bytes = sum(len(side.operands) * side.lines * self.deep * side.dtype.bytes for side in self.sides)
        blocks = -(-self.rows // GROUP)
        self.groups = 2 if self.overlap or blocks > 3 else blocks
        if self.hopper:
            self.threads = (self.groups + 1) * 4 * WARP
            self.strips, self.strip_cols = blocks if self.overlap else blocks // self.groups, self.cols
        else:
            self.threads = int(self.config["warps"]) * WARP
            self.strips, self.strip_cols = self._warp_tile()

    def _side(self, operands: tuple[Scalar, ...], loop: str, lines: int, sharers: int) -> Side:
        factor, sources = self.stage.factor.dtype, [_unwidened(operand) for operand in operands]
        dtype = sources[0].dtype if factor.bytes == 2 and sources[0].dtype in _WIDENED else factor
        turns = factor.bytes == 2 and (dtype is factor or lines % LINE == 0)
        loads = [source.load for source in sources if source.load and source.dtype is dtype]
        for order in ((DEPTH, loop), (loop, DEPTH))[: 1 + turns]:
            planes = tuple(plane for load in loads if (plane := self.sized.plane(load, *order)))
            if len(planes) == len(operands):
                return Side(operands, loop, lines, planes, (), sharers, dtype)
        runs = tuple(filter(None, map(self.sized.runs, operands)))
        return Side(operands, loop, lines, (), runs * (len(runs) == len(operands)), sharers, factor)

    def _warp_tile(self) -> tuple[int, int]:
        """The strips and columns of each warp, for the fewest loads. No strips if the tile does not divide."""
        warps, stage = self.threads // WARP, self.stage
        shapes = [
            (self.rows // down // STRIP, self.cols * down // warps)
            for down in range(1, warps + 1)
            if warps % down == 0 and self.rows % (STRIP * down) == 0 and self.cols % (STRIP * warps // down) == 0
        ]
        return min(shapes, key=lambda s: len(stage.lefts) * s[0] * STRIP + len(stage.rights) * s[1], default=(0, STRIP))

    @property
    def planes(self) -> list[Plane | None]:
        return [plane for side in self.sides for plane in side.planes or [None] * len(side.operands)]

    @property
    def loaded_boxes(self) -> list[Boxes]:
        return [
            Boxes(
                plane,
                (self.deep, (GROUP if side.turned else side.lines) // side.sharers),
                self.stage.factor is Factor.TF32,
            )
            for side in self.sides
            for plane in side.planes
        ]

    @property
    def tile_bytes(self) -> int:
        return self.stages * self.stage_bytes

    @property
    def registers(self) -> int:
        """With less to spare while it sets several strips aside, the compiler waits for each wgmma before the next."""
        spare = 56 if not self.hopper else 80 if self.chain and len(self.stage.lefts) * self.strips > 1 else 32
        return len(self.stage.sums) * self.strips * self.strip_cols // 2 + spare

    @property
    def widest(self) -> int:
        return len(self.stage.rights) * self.cols

    @cached_property
    def steps(self) -> int:
        """For each part of the depth."""
        return -(-self.sized.depth // (self.deep * self.split))

    @cached_property
    def chain(self) -> int:
        """How long a running sum may grow, in square roots of the depth; 0 if none needs to be cut short."""
        factor = self.stage.factor
        allowed = _SHORT_CHAIN if factor is Factor.F32 else _CHAINS[self.family] * 2 // factor.dtype.bytes
        return (
            0
            if factor is Factor.I8 or self.sized.depth / self.split <= allowed * math.sqrt(self.sized.depth)
            else allowed
        )

    def variables(self) -> list[Variable]:
        layer, sized = DesignLayer.KERNEL, self.sized
        widths = covering(tuple(range(16, 257, 16)), -(-sized.cols // GROUP) * GROUP)
        splits = covering((1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128), sized.depth // (4 * self.deep) or 1)
        cluster = choice("cluster_shape", layer, tuple(_CLUSTERS), "tiles, down by across, that share what they load")
        return [
            *self.tile_variables(
                "two warpgroups take tiles in turn, so that epilogues are hidden",
                "rows of tiles in a band that is taken a column at a time",
                -(-sized.rows // GROUP),
            ),
            choice("tile_cols", layer, widths, "tile columns"),
            choice("split_k", DesignLayer.COMPILER, splits, "parts of the depth, joined through scratch"),
            replace(choice("warps", layer, (1, 2, 4, 8), "warps in a block"), under=ON_PORTABLE),
            *[replace(cluster, under=ON_HOPPER)] * self.can_be_hopper,
        ]

    def starts(self, domains: Domains) -> list[dict[str, Choice]]:
        """The best few tiles of each family, each with as many stages as fit."""
        found = []
        for family in domains.get("family", (Family.PORTABLE.value,)):
            other = "overlap" if family == Family.HOPPER else "warps"
            wide = [width for width in domains["tile_cols"] if int(width) % 32 == 0]
            kernels = []
            for rows, cols, value in product(domains["tile_rows"], wide, domains[other]):
                start = {"family": family, "tile_rows": rows, "tile_cols": cols, other: value}
                room = (self.device.shared_per_block - 8 * SLOT) // CudaProduct(
                    self.device, self.sized, start
                ).stage_bytes
                start["stages"] = max((n for n in domains["stages"] if int(n) <= room), default=2, key=int)
                if (kernel := CudaProduct(self.device, self.sized, start)).legal:
                    kernels.append((kernel.estimate.seconds, start))
            found += [start for _, start in sorted(kernels, key=lambda pair: pair[0])[:_STARTS]]
        return found or [{}]

    @cached_property
    def tiles(self) -> Size:
        stage = self.stage
        down, along = (
            stage.rows.ceil_div(self.rows * self.cluster_rows),
            stage.cols.ceil_div(self.cols * self.cluster_cols),
        )
        return stage.batches * down * along * self.split * self.cluster

    @property
    def _squares(self) -> Size:
        return self.stage.batches * self.stage.rows.ceil_div(STRIP) * self.stage.cols.ceil_div(STRIP)

    @property
    def scratch(self) -> Mapping[Hashable, Size]:
        each = self.split * len(self.stage.sums) * STRIP * STRIP * 4
        return {self.stage: self._squares * each} if self.split > 1 else {}

    @property
    def boxes(self) -> list[Boxes]:
        return self.loaded_boxes if self.hopper and self.split > 1 else super().boxes

    @property
    def phases(self) -> range:
        return range(1 + (self.split > 1))

    def launches(self, name: str, locate: Locate) -> list[Launch]:
        blocks = self._squares.ceil_div(JOINING_WARPS)
        joining = Launch(f"{name}_join", blocks, MAX_BLOCKS, JOINING_WARPS * WARP, JOINING_WARPS * SLOT)
        return [self.launch(name, locate, self.tiles, self.cluster), *[joining] * (self.split > 1)]

    def violations(self) -> Iterator[tuple[str, str]]:
        if not self.strips:
            yield "tiling", f"a tile of {self.rows} by {self.cols} does not divide among {self.threads // WARP} warps"
        if any(side.turned and side.lines % GROUP for side in self.sides):
            yield "tiling", f"an operand that does not lie along the depth is loaded {GROUP} rows or columns at a time"
        if self.cluster > self.device.multiprocessors:
            yield "tiling", "a cluster takes two multiprocessors"
        yield from super().violations()

    def character(self) -> Hashable:
        return super().character(), self.left.runs, self.right.runs, self.chain

    @cached_property
    def estimate(self) -> Estimate:
        return product_estimate(self)
