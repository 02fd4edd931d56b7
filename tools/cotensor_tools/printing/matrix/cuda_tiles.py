"""What the printers of products and of attention share: reading operands, and the epilogue on a warp's strip."""

from abc import abstractmethod
from typing import NamedTuple

from cotensor_tools.printing.cuda_nests import CudaNestPrinter
from cotensor_tools.printing.source import Lines, buffer_name, held, stored
from cotensor_world.dtypes import DType, Factor
from cotensor_world.lowering.matrix.cuda_tiles import TiledKernel
from cotensor_world.lowering.matrix.planes import Plane
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.expressions import Point
from cotensor_world.lowering.nests.statements import Role
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.scalars import BATCH, COL, DEPTH, ROW, Access, Scalar
from cotensor_world.region import PRODUCTS

_SLOTS = {Role.FINISH: ("[next % 2]", "[piece & 1]"), Role.CHANGE: ("", "")}
"""Which half of its registers a callback that works on pairs fetches into, and which it computes from."""


class Wgmma(NamedTuple):
    """One form of the instruction. Its operands are a list of registers, so each is spelled out."""

    factor: Factor
    cols: int
    turned_left: bool
    turned_right: bool
    left_in_registers: bool = False

    def __str__(self) -> str:
        count, whole, size = self.cols // 2, self.factor is Factor.I8, self.factor.dtype.bytes
        lefts = [f'"r"(a[{number}])' for number in range(4)] if self.left_in_registers else ['"l"(a)']
        numbers = [f"%{number}" for number in range(count + len(lefts) + 2)]
        left = ", ".join(numbers[count:-2])
        turns = [self.turned_left] * (not self.left_in_registers) + [self.turned_right]
        options = [] if whole else [1, 1, *(map(int, turns) if size == 2 else ())]
        operands = [f"{{{', '.join(numbers[:count])}}}", f"{{{left}}}" if self.left_in_registers else left, numbers[-2]]
        types = "s32.s8.s8" if whole else f"f32.{self.factor}.{self.factor}"
        sums = ", ".join(f'"+{"r" if whole else "f"}"(d[{number}])' for number in range(count))
        return (
            f"template <> CT_METHOD void ct::wgmma<ct::{self.factor}, {self.cols}, {literal(self.turned_left)}, "
            f"{literal(self.turned_right)}>({'int' if whole else 'float'} *d, "
            f"{'const unsigned *' if self.left_in_registers else 'unsigned long long '}a, "
            f"unsigned long long b, int adds) {{\n"
            f'    asm volatile("{{ .reg .pred p; setp.ne.b32 p, {numbers[-1]}, 0; "\n'
            f'        "wgmma.mma_async.sync.aligned.m64n{self.cols}k{32 // size}.{types} "\n'
            f'        "{", ".join([*operands, "p", *map(str, options)])}; }}"\n'
            f'        : {sums}\n        : {", ".join(lefts)}, "l"(b), "r"(adds));\n}}'
        )


def literal(value: int | bool) -> str:
    return str(value).lower()


class TilePrinter(CudaNestPrinter):
    def __init__(self, plan: Plan, kernel: TiledKernel, out: Lines) -> None:
        super().__init__(plan, kernel, out)
        self.tiled, self.schedule = kernel, f"{plan.name(kernel)}_schedule"
        self.role = Role.LOAD
        self._fetches: dict[Scalar, nest.Fetch] = {}
        self._pairs = 0
        """How many pairs of a piece a thread holds."""

    @abstractmethod
    def takes(self, role: Role) -> str:
        """The parameters of a callback."""

    @abstractmethod
    def call(self, template: nest.Template) -> None: ...

    def print(self) -> None:
        kernel = self.tiled
        for number, (launch, own) in enumerate(zip(self.plan.launches(kernel), self.plan.nests[kernel], strict=True)):
            assert own.template
            self.schedule = f"{launch.entry}_schedule"
            self._constants(own.template)
            with self.entry(launch, resident=0 if number else kernel.resident):
                with self.out.when("threadIdx.x == 32" * bool(launch.maps)):
                    self.out.add(*(f"ct::prefetch_map(map{number});" for number in range(len(launch.maps))))
                self.statements(own.body)
                self.call(own.template)

    def _constants(self, template: nest.Template) -> None:
        """The struct `S` that the headers' loops are specialised by."""
        stage = self.tiled.stage
        with self.out.block(f"struct {self.schedule}", ";"):
            self.out.add(
                f"using Count = {'unsigned' if template.count is DType.I32 else 'unsigned long long'};",
                f"using Sum = {held(stage.sums[0].dtype)};",
                *(f"using {name} = {stored(dtype)};" for name, dtype in template.types),
                f"static constexpr ct::Factor factor = ct::{stage.factor};",
                *(f"static constexpr {type(v).__name__} {name} = {literal(v)};" for name, v in template.constants),
            )

    def statement(self, statement: nest.Statement) -> None:
        out = self.out
        match statement:
            case nest.Callback():
                self._callback(statement)
            case nest.Copy():
                self._copy(statement)
            case nest.Declare(vectors, _, stores):
                shape = {Role.FINISH: f"[2][{self._pairs}]", Role.CHANGE: f"[{self._pairs}]"}.get(self.role, "")
                for fetch in map(self._fetches.__getitem__, vectors):
                    kind = f"ct::Vector<{stored(fetch.value.dtype)}, {fetch.run}>"
                    out.add(f"{kind} {self.name(fetch.value)}_v{shape}[{fetch.count}];")
                out.add(*(f"{held(s.value.dtype)} {self.staged(s)}[{2 * self._pairs}];" for s in stores))
            case nest.Fetch():
                self._fetch(statement)
            case nest.Compute():
                self._compute(statement)
            case nest.Assign(stores):
                out.add(*(f"{self.staged(store)}[2 * i + l] = {self.use(store.value)};" for store in stores))
            case nest.LeaveBox(store, cols, number, plane, unit):
                form, place = f"{stored(store.access.buffer.dtype)}, {cols}", f"start, top, {self._number(plane, unit)}"
                out.add(f"slots.template as_box<{form}>({self.staged(store)}, map{number}, {place});")
            case nest.Leave(store, cols, run, across, inside):
                place = self.address(store.access, {BATCH: "batch", ROW: "(top + row)", COL: "(start + col)"})
                form = f"{stored(store.access.buffer.dtype)}, {cols}, {run}, {literal(across)}"
                out.add(
                    f"slots.template as_runs<{form}>({self.staged(store)},",
                    f"    [&](int row, int col) CT_INLINE {{ return {self.guard(inside) or 'true'}; }},",
                    f"    [&](int row, int col) CT_INLINE {{ return {place}; }});",
                )
            case _:
                super().statement(statement)

    def _callback(self, callback: nest.Callback) -> None:
        self.role, inner = callback.role, list(nest.within(callback.body))
        self._fetches = {fetch.value: fetch for fetch in inner if isinstance(fetch, nest.Fetch)}
        pairs = (loop.stop for loop in inner if isinstance(loop, nest.Loop) and loop.name == "i")
        self._pairs = max((count for count in pairs if isinstance(count, int)), default=0)
        kind = held(self.tiled.stage.sums[0].dtype)
        finishing = f"int batch, int part, int top, int left, const {kind} *first, const {kind} *second, auto &slots"
        takes = finishing if self.role is Role.FINISH else self.takes(self.role)
        with self.out.block(f"const auto {self.role} = [&]({takes}) CT_INLINE", ";"):
            self.statements(callback.body)

    def _number(self, plane: Plane, unit: int) -> str:
        return f"(int)(({self.index(plane.start)}) / {unit})"

    def _copy(self, copy: nest.Copy) -> None:
        plane, (to, x, y) = copy.plane, map(self.spell, (copy.to, copy.x, copy.y))
        if self.tiled.hopper:
            place = f"{to}, map{copy.operand}, {x}, {y}, {self._number(plane, copy.unit)}"
            self.out.add(f"ct::load_box<{literal(copy.shares)}>({place}, barrier);")
        else:
            start, extents = f"{buffer_name(plane.buffer)} + ({self.index(plane.start)})", self.extent_names
            shape = f"{self.index(plane.pitch)}, {extents[plane.along]}, {extents[plane.across]}"
            form = f"{copy.lines}, {self.tiled.threads}, {literal(copy.whole)}"
            self.out.add(f"ct::copy_lines<{form}>({to}, {start}, {shape}, {x}, {y});")

    def held_back(self, limits: Point, along: str, lane: str) -> dict[str, str]:
        names = self.first_lane | {along: f"({self.first_lane[along]} + {lane})"}
        return names | {loop: f"ct_minimum_i32({names[loop]}, {self.spell(limit)})" for loop, limit in limits}

    @staticmethod
    def _pair(fetch: nest.Fetch) -> str:
        """The first pair of a strip's piece that has the same value as pair `i`."""
        loops = fetch.value.loops
        return {0: "0", 1: "i % 2", 2: "i / 2 * 2", 3: "i"}[(ROW in loops) + 2 * (fetch.along in loops)]

    def _fetch(self, fetch: nest.Fetch) -> None:
        assert fetch.value.load
        paired = self.role in _SLOTS
        target = f"{self.name(fetch.value)}_v{f'{_SLOTS[self.role][0]}[i]' if paired else ''}[n]"
        address = self.address(fetch.value.load, self.held_back(fetch.limits, fetch.along, f"n * {fetch.run}"))
        with self.out.when(f"i == {self._pair(fetch)}" * paired), self.unrolled("n", fetch.count):
            self.out.add(f"{target} = {self.loader(fetch.value.load, fetch.run)}({address});")

    def _fetched(self, value: Scalar, _: Access) -> str:
        fetch = self._fetches[value]
        slot = f"{_SLOTS[self.role][1]}[{self._pair(fetch)}]" if self.role in _SLOTS else ""
        lane = f"[l / {fetch.run}][l % {fetch.run}]" if fetch.along in value.loops else "[0][0]"
        return f"{self.name(value)}_v{slot}{lane}"

    def _compute(self, compute: nest.Compute) -> None:
        self.each_lane = self.held_back(compute.limits, COL if self.role is Role.FINISH else DEPTH, "l")
        sums = [f"{name}[piece * {2 * self._pairs} + 2 * i + l]" for name in ("first", "second")]
        totals = (value for value in compute.values if value.op in PRODUCTS)
        for total, text in zip(totals, sums if self.role is Role.FINISH else ["scores[2 * i + l]"], strict=False):
            self.out.add(f"const {held(total.dtype)} {self.name(total)} = {text};")
        self.define((value for value in compute.values if value.op not in PRODUCTS), self._fetched)
