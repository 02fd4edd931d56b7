"""What the matrix headers are trusted to do: with which arguments they call back, given their constants."""

from collections.abc import Iterator
from contextlib import contextmanager

from cotensor_world.dtypes import DType
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.expressions import BLOCK, EXTENTS, Cast, Name
from cotensor_world.lowering.nests.statements import Role
from cotensor_world.lowering.scalars import BATCH, COL, DEPTH, ROW
from cotensor_world.program import Launch

LINE, STRIP, GROUP, WARP, JOINING_WARPS = 128, 16, 64, 32, 4
SLOT = STRIP * LINE
I32 = DType.I32
batches, rows, cols, depth = (EXTENTS[loop] for loop in (BATCH, ROW, COL, DEPTH))


class Calls(nest.Builder):
    """A nest with each callback inside the loops of its template."""

    def __init__(self, template: nest.Template, launch: Launch, callbacks: tuple[nest.Statement, ...]) -> None:
        super().__init__()
        self.name, self.count, self.s, self.launch = template.name, template.count, dict(template.constants), launch
        self.hopper, self.attends = self.name.startswith("hopper"), self.name.endswith("attention")
        self.types = dict(template.types)
        self.warps = 4 * self.s["groups"] if self.hopper else launch.threads // WARP
        for extent in (batches, rows, cols, depth):
            self.let("extent", I32, extent)
        self.let("to", I32, 0)
        for callback in callbacks:
            assert isinstance(callback, nest.Callback)
            calls = self._attention if self.attends else self._join if self.name == "join" else self._product
            with self.loop("batch", I32, 0, batches), calls(callback.role):
                self.add(callback)

    @property
    def cluster(self) -> int:
        return 1 if self.attends or self.name == "join" else self.s["cluster_rows"] * self.s["cluster_cols"]

    @property
    def threads(self) -> int:
        """That it must be launched with."""
        return (self.warps + 4 * self.hopper if self.name != "join" else JOINING_WARPS) * WARP

    @property
    def shared_bytes(self) -> int:
        s = self.s
        if self.name == "join":
            return JOINING_WARPS * SLOT
        each = s["key_bytes"] + s["value_bytes"] if self.attends else s["stage_bytes"]
        tiles = s.get("query_bytes", 0) + s["stages"] * each
        barriers = 16 + 16 * s["stages"] * (1 + self.attends)
        return tiles + self.warps * s["slots"] * SLOT + barriers if self.hopper else max(tiles, self.warps * SLOT)

    @contextmanager
    def _product(self, role: Role) -> Iterator[None]:
        s, batch = self.s, Name("batch")
        high, wide = s["cluster_rows"], s["cluster_cols"]
        down = self.let("tiles_down", I32, (rows - 1) // (s["rows"] * high) + 1)
        along = self.let("tiles_along", I32, (cols - 1) // (s["cols"] * wide) + 1)
        steps = self.let("steps", I32, (depth - 1) // (s["deep"] * s["split"]) + 1)
        self.let("tiles", self.count, Cast(self.count, batches) * s["split"] * down * along)
        with (
            self.loop("tile_row", I32, 0, down) as i,
            self.loop("tile_col", I32, 0, along) as j,
            self.loop(BLOCK.text, I32, 0, self.cluster) as rank,
            self.loop("part", I32, 0, s["split"]) as part,
        ):
            self.let("tile.batch", I32, batch)
            top = self.let("tile.top", I32, (i * high + rank % high) * s["rows"])
            left = self.let("tile.left", I32, (j * wide + rank // high) * s["cols"])
            with (
                self.loop("step", I32, part * steps, (part + 1) * steps)
                if role is Role.LOAD
                else self._strips(top, left)
            ):
                yield

    @contextmanager
    def _strips(self, top: Name, left: Name) -> Iterator[None]:
        s, turns = self.s, self.s.get("overlap", False)
        width = self.let("strip_cols", I32, s["cols"] if self.hopper else s["strip_cols"])
        with (
            self.loop("warp", I32, 0, 4 if turns else self.warps) as warp,
            self.loop("strip", I32, 0, s["strips"]) as n,
        ):
            if self.hopper:
                down = self.let("down", I32, (warp // 4 * s["strips"] + n) * GROUP + warp % 4 * STRIP)
                self.let("left", I32, left)
            else:
                along = max(s["cols"] // s["strip_cols"], 1)
                down = self.let("down", I32, (warp // along * s["strips"] + n) * STRIP)
                self.let("left", I32, left + warp % along * width)
            self.let("top", I32, top + down)
            with self.when(down < s["rows"]):
                yield

    @contextmanager
    def _join(self, _: Role) -> Iterator[None]:
        self.let("strip_cols", I32, STRIP)
        with self.loop("top", I32, 0, rows, STRIP), self.loop("left", I32, 0, cols, STRIP):
            yield

    @contextmanager
    def _attention(self, role: Role) -> Iterator[None]:
        s = self.s
        down = self.let("tiles_down", I32, (rows - 1) // s["rows"] + 1)
        self.let("tiles", self.count, Cast(self.count, batches) * down * s["band"])
        self.let("left", I32, 0)
        self.let("strip_cols", I32, s["cols"])
        if role is Role.SPAN:
            with self.loop("top", I32, 0, down * s["rows"]) as top, self.loop("bottom", I32, top, top + s["rows"]):
                yield
        elif role in (Role.FINISH, Role.CHANGE):
            with self.loop("tile_row", I32, 0, down) as i, self.loop("warp", I32, 0, self.warps) as warp:
                self.let("top", I32, i * s["rows"] + warp * STRIP)
                with self.loop("key", I32, 0, depth if role is Role.CHANGE else 1, s["keys"]):
                    yield
        else:
            extent, lines = (rows, s["rows"]) if role is Role.QUERIES else (depth, s["keys"])
            with self.loop("line", I32, 0, extent, lines):
                yield
