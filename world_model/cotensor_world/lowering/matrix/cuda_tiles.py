"""What the GPU's schedules of products and of attention share: the two families, and how results leave."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import cached_property
from typing import Self

from cotensor_world.device import Cpu, Gpu
from cotensor_world.dtypes import Factor
from cotensor_world.lowering.cuda import MAX_BLOCKS, MAX_REGISTERS, WARP, CudaKernel
from cotensor_world.lowering.kernel import Kernel, Locate, choice, instructions, powers_of_two
from cotensor_world.lowering.lanes import Sized
from cotensor_world.lowering.matrix.planes import Plane, SizedProduct, covering
from cotensor_world.lowering.matrix.stage import ProductStage
from cotensor_world.lowering.scalars import COL, ROW, Store
from cotensor_world.program import ALIGNMENT, Launch, TensorMap
from cotensor_world.sizes import Shape, Size
from cotensor_world.space import Condition, Config, DesignLayer, Variable

LINE, STRIP, GROUP = 128, 16, 64
"""Bytes in a line of a tile, rows that a warp takes at once, and rows that a warpgroup does."""
SLOT, BARRIERS = STRIP * LINE, 512
"""Bytes of shared memory."""
_GROUP_REGISTERS = {1: MAX_REGISTERS, 2: 232, 3: 160}
_WIDEST = {1: 256, 2: 256, 3: 192}
"""Columns in one wgmma, which must fit the registers that a thread starts with."""
_MOST_PLANES, _MOST_PITCH = 1 << 31, 1 << 40


class Family(StrEnum):
    PORTABLE = auto()  # mma.sync and cp.async
    HOPPER = auto()  # wgmma and the copy engine, with a warpgroup that only loads, in persistent blocks


ON_HOPPER, ON_PORTABLE = ((Condition("family", values),) for values in (("hopper",), (None, "portable")))


@dataclass(frozen=True)
class Boxes:
    """A plane that the copy engine moves, a box at a time."""

    plane: Plane
    box: tuple[int, int]
    rounds_to_tf32: bool = False


class TiledKernel(Kernel):
    RULES = {  # noqa: RUF012
        "family": "the hopper family needs capability 9.0, and operands that it can multiply as they are copied",
        "tiling": "the tile divides among its warps, and suits the layout of its operands",
        "registers": "a thread's sums fit its registers",
        "shared_memory": "the stages fit a block's shared memory",
    }
    PORTABLE = {"family": Family.PORTABLE.value}  # noqa: RUF012
    ANCHORS = ("family",)
    stage: ProductStage
    sized: SizedProduct
    groups: int
    """Warpgroups that multiply, in the hopper family."""
    strip_cols: int
    """Columns of the result that a warp holds."""

    def __init__(self, device: Gpu, sized: SizedProduct, config: Config) -> None:
        super().__init__(sized.stage, sized, config)
        self.device, self.family = device, Family(str(self.config["family"]))
        self.hopper = self.family is Family.HOPPER
        self.rows, self.stages = int(self.config["tile_rows"]), int(self.config["stages"])
        self.band, self.overlap = int(self.config["tile_order"]), self.hopper and bool(self.config["overlap"])

    @classmethod
    def on(cls, device: Gpu | Cpu, sized: Sized, config: Config) -> Self:
        assert isinstance(device, Gpu) and isinstance(sized, SizedProduct)
        return cls(device, sized, config)

    @property
    @abstractmethod
    def planes(self) -> list[Plane | None]:
        """For each operand; None if it is made as it is loaded."""

    @property
    @abstractmethod
    def loaded_boxes(self) -> list[Boxes]:
        """For each operand, in the hopper family."""

    @property
    @abstractmethod
    def tile_bytes(self) -> int:
        """Of shared memory, for all the stages."""

    @property
    @abstractmethod
    def registers(self) -> int:
        """An estimate; the compiler's report has the truth."""

    @property
    @abstractmethod
    def widest(self) -> int:
        """The most columns that a warpgroup multiplies at once."""

    @property
    def can_be_hopper(self) -> bool:
        """Later GPUs have other instructions in the place of wgmma."""
        held = self.stage.factor.dtype
        movable = all(plane and plane.buffer.dtype is held and self._is_mappable(plane) for plane in self.planes)
        return self.device.capability == 90 and self.stage.factor is not Factor.F32 and movable

    def tile_variables(self, overlap: str, order: str, bands: int) -> list[Variable]:
        layer = DesignLayer.KERNEL
        families = tuple(family.value for family in Family)
        found = [
            choice("family", layer, families[: 1 + self.can_be_hopper], "the instructions that multiply and copy"),
            choice("tile_rows", layer, covering((16, 32, 64, 128, 192, 256), max(self.sized.rows, GROUP)), "tile rows"),
            choice("stages", layer, (2, 3, 4, 5, 6, 8, 12, 16, 24), "steps of the depth that shared memory holds"),
            choice("tile_order", layer, covering(powers_of_two(1, 128), bands), order),
        ]
        return found + [replace(choice("overlap", layer, (False, True), overlap), under=ON_HOPPER)] * self.can_be_hopper

    def plane_unit(self, plane: Plane) -> int:
        """Elements between the places where a plane may start. Its start over this is its number."""
        return plane.start.multiple(self.sized.ranges) or ALIGNMENT

    def _is_mappable(self, plane: Plane) -> bool:
        ranges, size = self.sized.ranges, plane.buffer.dtype.bytes
        counted = plane.start.bounds(ranges)[1] // self.plane_unit(plane) < _MOST_PLANES - 1
        return counted and max(plane.pitch.bounds(ranges)[1], self.plane_unit(plane)) * size < _MOST_PITCH

    def piece(self, cols: int) -> int:
        """Of a strip with `cols` columns, those that are finished together."""
        most = GROUP if self.registers + GROUP // 2 <= self.available_registers else GROUP // 2
        return math.gcd(cols, most, *(LINE // store.access.buffer.dtype.bytes for store in self.stage.stores))

    @cached_property
    def stored_boxes(self) -> dict[Store, Boxes]:
        """The copy engine writes whole 16-byte pieces."""
        found = {}
        for store in self.stage.stores if self.hopper else ():
            plane = self.sized.plane(store.access, COL, ROW)
            whole = self.stage.cols.multiple(self.sized.dims) * store.access.buffer.dtype.bytes % ALIGNMENT == 0
            if plane and whole and self._is_mappable(plane):
                found[store] = Boxes(plane, (self.piece(self.strip_cols), STRIP))
        return found

    @property
    def boxes(self) -> list[Boxes]:
        """In the order that the entry takes their maps."""
        return [*self.loaded_boxes, *self.stored_boxes.values()] if self.hopper else []

    def _map(self, boxes: Boxes, locate: Locate) -> TensorMap:
        plane, extents = boxes.plane, self.stage.extents
        size, unit = plane.buffer.dtype.bytes, self.plane_unit(plane)
        planes = Size.of(plane.start.bounds(self.sized.ranges)[1] // unit + 1)
        shape, strides = (
            (extents[plane.along], extents[plane.across], planes),
            (plane.pitch * size, Size.of(unit * size)),
        )
        return TensorMap(*locate(plane.buffer), size, shape, strides, boxes.box, boxes.rounds_to_tf32)

    @cached_property
    def slots(self) -> int:
        """For each warp. With two, it fills one while the other leaves."""
        return 2 if self.tile_bytes + 8 * self.groups * SLOT + BARRIERS <= self.device.shared_per_block else 1

    @property
    def shared_bytes(self) -> int:
        if self.hopper:
            return self.tile_bytes + 4 * self.groups * self.slots * SLOT + BARRIERS
        return max(self.tile_bytes, self.threads // WARP * SLOT)

    @property
    def available_registers(self) -> int:
        if self.hopper:
            return _GROUP_REGISTERS.get(self.groups, 0)
        return min(MAX_REGISTERS, CudaKernel.REGISTER_FILE // self.threads)

    @property
    def resident(self) -> int:
        """Blocks on a multiprocessor."""
        by_memory = self.device.shared_per_multiprocessor // (self.shared_bytes + 1024)
        by_registers = CudaKernel.REGISTER_FILE // (self.threads * (self.registers + 24))
        return 1 if self.hopper else max(min(by_memory, by_registers), 1)

    def launch(self, name: str, locate: Locate, blocks: Size, cluster: int = 1) -> Launch:
        most = self.device.multiprocessors // cluster * cluster if self.hopper else MAX_BLOCKS
        maps = tuple(self._map(boxes, locate) for boxes in self.boxes)
        return Launch(name, blocks, most, self.threads, self.shared_bytes, maps, cluster)

    def violations(self) -> Iterator[tuple[str, str]]:
        if self.hopper and not self.can_be_hopper:
            yield "family", "this stage, on this GPU, has only the portable family"
        if self.hopper and self.widest > (most := _WIDEST.get(self.groups, 0)):
            yield "tiling", f"each of {self.groups} warpgroups multiplies at most {most} columns"
        if self.registers > (available := self.available_registers):
            yield "registers", f"the sums take about {self.registers} registers, and a thread has {available}"
        if self.shared_bytes > self.device.shared_per_block:
            yield "shared_memory", f"it takes {self.shared_bytes} bytes, and a block has {self.device.shared_per_block}"

    def character(self) -> Hashable:
        stage, piece = self.stage, self.piece(self.strip_cols)
        runs = tuple(self.sized.run(access, COL, ALIGNMENT // access.buffer.dtype.bytes) for access in stage.accesses)
        whole = stage.cols.multiple(self.sized.dims) % piece == 0
        return tuple(plane and plane.along for plane in self.planes), tuple(self.stored_boxes), runs, whole

    @cached_property
    def finishing(self) -> int:
        """Roughly, the instructions for one element of the result."""
        return instructions(self.stage.epilogue) + sum(1 if s in self.stored_boxes else 3 for s in self.stage.stores)

    def operations(self, shape: Shape) -> int:
        return self.stage.elements.at(shape) * self.finishing
