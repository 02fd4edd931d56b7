"""The schedule of a product on a processor, and its cost.

A task is one tile of the result. A thread packs the rights of a tile's columns over the whole depth, and keeps them
while it goes down the rows. It packs the lefts a block of the depth at a time, and multiplies the two in patches of
sums that stay in registers. Everything is packed as f32, in which a block of i8 products is still exact.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property

from cotensor_world.contract import Choice
from cotensor_world.device import Cpu, Gpu
from cotensor_world.lowering.cpu import CLOCK, CORE_BANDWIDTH, FORK, MEMORY_BANDWIDTH, threads_of
from cotensor_world.lowering.kernel import (
    Domains,
    Estimate,
    Kernel,
    Locate,
    choice,
    instructions,
    powers_of_two,
    slowest,
)
from cotensor_world.lowering.lanes import Sized
from cotensor_world.lowering.matrix.planes import SizedProduct, covering
from cotensor_world.lowering.matrix.stage import ProductStage
from cotensor_world.program import Launch
from cotensor_world.region import ordered
from cotensor_world.sizes import ONE, Shape, Size
from cotensor_world.space import Config, Coupling, CouplingKind, DesignLayer, Variable

_FIRST_CACHE = 32 << 10


class CpuProduct(Kernel):
    RULES = {  # noqa: RUF012
        "registers": "a patch of sums fits the vector registers",
        "accuracy": "no thread adds up too long a chain",
    }
    COUPLINGS = (
        Coupling(("patch_rows", "patch_vectors"), CouplingKind.STRUCTURAL, "they share the vector registers"),
        Coupling(
            ("patches_down", "patches_across", "threads"), CouplingKind.STRUCTURAL, "they set each thread's tasks"
        ),
        Coupling(("patches_down", "block_depth"), CouplingKind.ASSUMED, "together they set what the cache must hold"),
    )
    PLAIN = {  # noqa: RUF012
        "threads": 1,
        "patch_rows": 4,
        "patch_vectors": 1,
        "patches_down": 1,
        "patches_across": 1,
        "block_depth": 256,
    }
    PORTABLE = {}  # noqa: RUF012
    NARROW = 0
    COSTS_SCRATCH = ("patches_across",)
    stage: ProductStage
    sized: SizedProduct

    def __init__(self, device: Cpu, sized: SizedProduct, config: Config) -> None:
        super().__init__(sized.stage, sized, config)
        self.device, self.threads, self.lanes = device, int(self.config["threads"]), device.simd_bytes // 4
        self.patch_rows, self.vectors = int(self.config["patch_rows"]), int(self.config["patch_vectors"])
        self.patch_cols, self.deep = self.vectors * self.lanes, int(self.config["block_depth"])
        self.rows = self.patch_rows * int(self.config["patches_down"])
        self.cols = self.patch_cols * int(self.config["patches_across"])
        self.left_pitch = self.deep + 16
        """Rows of packed lefts are a cache line more than a power of two apart, so that they fall in different sets."""

    @classmethod
    def on(cls, device: Gpu | Cpu, sized: Sized, config: Config) -> CpuProduct:
        assert isinstance(device, Cpu) and isinstance(sized, SizedProduct)
        return cls(device, sized, config)

    def variables(self) -> list[Variable]:
        layer, sized = DesignLayer.KERNEL, self.sized
        down = covering(powers_of_two(1, 128), -(-sized.rows // 4))
        across = covering((1, 2, 3, 4, 6, 8, 12, 16, 24, 32), -(-sized.cols // self.lanes))
        return [
            threads_of(self.device),
            choice("patch_rows", layer, (1, 2, 3, 4, 5, 6, 8, 12, 14), "rows of sums in registers"),
            choice("patch_vectors", layer, (1, 2, 3, 4), "vectors of sums in each of those rows"),
            choice("patches_down", layer, down, "patches down a tile"),
            choice("patches_across", layer, across, "patches across a tile"),
            choice("block_depth", layer, (64, 128, 192, 256), "terms that are summed in registers"),
        ]

    def starts(self, domains: Domains) -> list[dict[str, Choice]]:
        return [{"patch_rows": rows, "patch_vectors": vectors} for rows, vectors in ((4, 1), (6, 2), (6, 4))]

    @cached_property
    def own_floats(self) -> tuple[Size, Size, Size]:
        """What each thread has in scratch: its sums, its lefts and its rights."""
        stage = self.stage
        sums, lefts = len(stage.sums) * self.rows * self.cols, len(stage.lefts) * self.rows * self.left_pitch
        return (
            Size.of(-(-sums // 16) * 16),
            Size.of(lefts),
            stage.depth.ceil_div(16) * 16 * len(stage.rights) * self.cols,
        )

    @property
    def scratch(self) -> Mapping[Hashable, Size]:
        """With room to start on a cache line."""
        return {self.stage: sum(self.own_floats, Size.of(0)) * 4 * self.threads + 64}

    def launches(self, name: str, locate: Locate) -> list[Launch]:
        return [Launch(name, ONE, 1, self.threads, 0)]

    def violations(self) -> Iterator[tuple[str, str]]:
        have = 32 if self.device.simd_bytes == 64 else 16
        if (needed := (self.patch_rows + 1) * self.vectors + 1) > have:
            yield "registers", f"the patch takes {needed} vector registers, and there are {have}"
        if min(self.deep, self.sized.depth) + self.sized.depth // self.deep > 16 * math.sqrt(self.sized.depth) + 1:
            yield "accuracy", f"{self.sized.depth} terms in blocks of {self.deep} would round too often"

    def character(self) -> Hashable:
        return ()

    def operations(self, shape: Shape) -> int:
        return (self.stage.macs + self.stage.elements * instructions(self.stage.epilogue)).at(shape)

    @cached_property
    def estimate(self) -> Estimate:
        sized, stage, cache = self.sized, self.stage, self.device.core_cache_bytes
        down, across = -(-sized.rows // self.rows), sized.batches * -(-sized.cols // self.cols)
        each = -(-down * across // self.threads)
        rows, cols = (
            -(-extent // patch) * patch / -(-extent // tile)
            for extent, patch, tile in (
                (sized.rows, self.patch_rows, self.rows),
                (sized.cols, self.patch_cols, self.cols),
            )
        )
        products, loads = self.patch_rows * self.vectors, self.patch_rows + self.vectors
        step = (
            max(products / 2, 4) + 0.1 * loads + 0.3 * self.vectors * (4 * self.deep * self.patch_cols > _FIRST_CACHE)
        )
        step += (2 * products + 20) / self.deep
        held = 4 * (len(stage.sums) * rows * cols + self.deep * (rows + cols))
        step *= (
            1
            + 0.15 * min(max(2 * held / cache - 1, 0), 2)
            + 0.5 * self.patch_rows / rows * (4 * cols * sized.depth > cache / 2)
        )
        left, right = (instructions(ordered(side, lambda value: value.args)) for side in (stage.lefts, stage.rights))
        task = len(stage.sums) * rows * cols / self.patch_rows / self.patch_cols * sized.depth * step + 200
        task += rows * (sized.depth * (3 + left) + cols * (6 + 2 * instructions(stage.epilogue))) / self.lanes
        packing = (each / down + (each % down > 0)) * cols * sized.depth * (0.5 + right / self.lanes)
        busy = down * across / each
        times = {
            "instructions": (each * task + packing) / CLOCK,
            "memory": sized.traffic / min(busy * CORE_BANDWIDTH, MEMORY_BANDWIDTH),
        }
        return slowest(times, FORK * (1 if self.threads > 1 else 0.1))
