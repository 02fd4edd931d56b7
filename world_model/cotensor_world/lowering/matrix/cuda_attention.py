"""The schedule of attention on a GPU. A block takes a tile of queries through their keys, with a running softmax."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import product

from cotensor_world.contract import Choice
from cotensor_world.device import Gpu
from cotensor_world.lowering.cuda import WARP
from cotensor_world.lowering.kernel import Domains, Estimate, Locate, choice, instructions
from cotensor_world.lowering.matrix.cuda_cost import attention_estimate
from cotensor_world.lowering.matrix.cuda_tiles import GROUP, LINE, STRIP, Boxes, Family, TiledKernel
from cotensor_world.lowering.matrix.planes import Plane, SizedProduct, covering
from cotensor_world.lowering.matrix.stage import AttentionStage
from cotensor_world.program import Launch
from cotensor_world.sizes import Shape, Size
from cotensor_world.space import Config, Coupling, CouplingKind, DesignLayer, Variable

PANEL = LINE // 2
"""Elements in a line."""
_MOST_STAGES = 8
_SOFTMAX_INSTRUCTIONS = 5


class CudaAttention(TiledKernel):
    COUPLINGS = (
        Coupling(("tile_rows", "tile_keys", "stages"), CouplingKind.STRUCTURAL, "they share one shared memory"),
        Coupling(("tile_rows", "tile_order"), CouplingKind.ASSUMED, "they set how evenly the blocks share the work"),
    )
    PLAIN = {  # noqa: RUF012
        "family": Family.PORTABLE.value,
        "tile_rows": 64,
        "tile_keys": 32,
        "stages": 2,
        "overlap": False,
        "tile_order": 1,
    }
    stage: AttentionStage

    def __init__(self, device: Gpu, sized: SizedProduct, config: Config) -> None:
        super().__init__(device, sized, config)
        self.keys, self.groups = int(self.config["tile_keys"]), -(-self.rows // GROUP)
        self.threads = (self.groups + 1) * 4 * WARP if self.hopper else self.rows // STRIP * WARP
        self.head, self.strip_cols = (-(-size // 16) * 16 for size in (self.stage.head.offset, sized.cols))
        self.lines = (self.rows, self.keys, self.keys)
        self.panels = tuple(-(-size // PANEL) for size in (self.head, self.head, self.strip_cols))
        self.operand_bytes = tuple(lines * panels * LINE for lines, panels in zip(self.lines, self.panels, strict=True))
        """Like the lines and the panels: of the queries, the keys and the values."""

    @property
    def planes(self) -> list[Plane | None]:
        return [
            self.sized.plane(o.load, *order) if o.load else None
            for o, order in zip(self.stage.operands, self.stage.ORDERS, strict=True)
        ]

    @property
    def loaded_boxes(self) -> list[Boxes]:
        return [Boxes(plane, (PANEL, lines)) for plane, lines in zip(self.planes, self.lines, strict=True) if plane]

    @property
    def tile_bytes(self) -> int:
        return self.operand_bytes[0] + self.stages * sum(self.operand_bytes[1:])

    @property
    def registers(self) -> int:
        return self.strip_cols // 2 + self.keys // 2 + (self.keys // 4 + 28 if self.hopper else 56)

    @property
    def widest(self) -> int:
        return max(self.keys, self.strip_cols)

    @property
    def changes(self) -> bool:
        """Whether more is done to the scores than a scale and a mask."""
        return self.stage.scores.value is not self.stage.similarity

    @property
    def weighing(self) -> int:
        """Roughly, the instructions for one score."""
        return _SOFTMAX_INSTRUCTIONS + self.changes * instructions(self.stage.change)

    def operations(self, shape: Shape) -> int:
        stage = self.stage
        return super().operations(shape) + (stage.batches * stage.rows * stage.depth).at(shape) * self.weighing

    def variables(self) -> list[Variable]:
        keys = covering((32, 64, 80, 96, 112, 128, 144, 160, 176, 192, 256), self.sized.depth)
        return [
            *self.tile_variables(
                "warpgroups take turns at the matrix units", "heads whose tiles are taken together", self.sized.batches
            ),
            choice("tile_keys", DesignLayer.KERNEL, keys, "keys in one step"),
        ]

    def starts(self, domains: Domains) -> list[dict[str, Choice]]:
        families = domains.get("family", (Family.PORTABLE.value,))
        keys = dict.fromkeys(max(n for n in map(int, domains["tile_keys"]) if n <= most) for most in (64, 128))
        tiles = product(families, [rows for rows in domains["tile_rows"] if int(rows) % GROUP == 0], keys)
        return [dict(zip(("family", "tile_rows", "tile_keys"), values, strict=True)) for values in tiles]

    @cached_property
    def tiles(self) -> Size:
        return self.stage.batches * self.stage.rows.ceil_div(self.rows)

    def launches(self, name: str, locate: Locate) -> list[Launch]:
        return [self.launch(name, locate, self.tiles)]

    def violations(self) -> Iterator[tuple[str, str]]:
        if self.hopper and self.rows % GROUP:
            yield "tiling", f"a warpgroup takes {GROUP} queries"
        if self.overlap and self.groups < 2:
            yield "tiling", "one warpgroup has none to take turns with"
        if self.stages > _MOST_STAGES:
            yield "shared_memory", f"attention has barriers for {_MOST_STAGES} stages"
        yield from super().violations()

    @cached_property
    def estimate(self) -> Estimate:
        return attention_estimate(self)
