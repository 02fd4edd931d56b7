"""Spells the parts of a nest that are the same in C and CUDA C++."""

from collections.abc import Hashable, Iterable
from functools import cached_property

from cotensor_tools.printing.source import HELD, StagePrinter, buffer_name
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.nests.expressions import Binary, Call, Cast, Expr, Guard, Name, Of, Operator, Point
from cotensor_world.lowering.scalars import Scalar, Store
from cotensor_world.lowering.stage import Reduction

_SUM, _PRODUCT, _ATOM = range(1, 4)
_BINDING = {Operator.MASK: 0, Operator.ADD: _SUM, Operator.SUB: _SUM}


class NestPrinter(StagePrinter):
    @cached_property
    def areas(self) -> dict[tuple[Hashable, str], nest.Area]:
        return {}

    @cached_property
    def _stores(self) -> dict[Store, int]:
        return {}

    def _spelled(self, expr: Expr) -> tuple[str, int]:
        """With how tightly it binds."""
        match expr:
            case Name(text):
                return text, _ATOM
            case Of(size):
                return (text := self.index(size)), _SUM if " " in text or text[0] == "-" else _ATOM
            case Cast(dtype, value):
                return f"({HELD[dtype]}){self.operand(value)}", _ATOM
            case Call(function, dtype, left, right):
                return f"ct_{function}_{dtype}({self.spell(left)}, {self.spell(right)})", _ATOM
            case Binary(op, left, right):
                binding = _BINDING.get(op, _PRODUCT)
                return f"{self.spell(left, binding or _ATOM)} {op} {self.spell(right, binding + 1)}", binding
        assert isinstance(expr, int)
        return str(expr), _ATOM if expr >= 0 else _SUM

    def spell(self, expr: Expr, binding: int = 0) -> str:
        text, own = self._spelled(expr)
        return text if own >= binding else f"({text})"

    def operand(self, expr: Expr) -> str:
        return self.spell(expr, _ATOM)

    def guard(self, guard: Guard) -> str:
        return " && ".join(f"{self.spell(c.left, _SUM)} {c.relation} {self.spell(c.right, _SUM)}" for c in guard)

    def at(self, point: Point) -> dict[str, str]:
        return self.first_lane | {loop: self.operand(value) for loop, value in point}

    def staged(self, store: Store) -> str:
        """The registers that hold what a store will write."""
        return f"{buffer_name(store.access.buffer)}{self._stores.setdefault(store, len(self._stores))}"

    def area_name(self, area: nest.Area) -> str:
        owner = area.key.result if isinstance(area.key, Reduction) else area.key
        return f"{self.name(owner)}_{area.name}" if isinstance(owner, Scalar) else area.name

    def start(self, area: nest.Area) -> str:
        memory = "ct_shared"
        if area.memory is nest.Memory.SCRATCH:
            memory = f"scratch + {self.index(self.plan.scratch[area.key])}"
        if area.alignment > 1:
            memory = f"ct_aligned({memory}, {area.alignment})"
        return memory if area.start == 0 else f"{memory} + {self.spell(area.start, _PRODUCT)}"

    def declare(self, area: nest.Area, kind: str) -> None:
        self.areas[area.key, area.name] = area
        if area.memory is nest.Memory.STACK:
            self.out.add(f"{kind} {self.area_name(area)}{''.join(f'[{self.spell(n)}]' for n in area.shape)};")
        else:
            self.out.add(f"{kind} *const {self.area_name(area)} = ({kind} *)({self.start(area)});")

    def cell(self, cell: nest.Cell) -> str:
        area = self.areas[cell.key, cell.name]
        index = cell.index if area.memory is nest.Memory.STACK else (area.flat(cell.index),)
        return self.area_name(area) + "".join(f"[{self.spell(position)}]" for position in index)

    def statements(self, body: Iterable[nest.Statement]) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: nest.Statement) -> None:
        out = self.out
        match statement:
            case nest.Comment(text):
                out.add("", f"// {text}")
            case nest.Let(name, dtype, value):
                out.add(f"const {HELD[dtype]} {name} = {self.spell(value)};")
            case nest.When(guard):
                with out.block(f"if ({self.guard(guard)})" if guard else ""):
                    self.statements(statement.body)
            case nest.Loop(name, dtype, start, stop, step, unroll, parallel):
                out.add(*["#pragma omp for schedule(static) nowait"] * parallel)
                out.add(*[f"#pragma unroll {unroll or ''}".strip()] * (unroll is not None))
                head = f"{HELD[dtype]} {name} = {self.spell(start)}; {name} < {self.spell(stop, _SUM)}"
                with out.block(f"for ({head}; {f'++{name}' if step == 1 else f'{name} += {step}'})"):
                    self.statements(statement.body)
            case _:
                assert isinstance(statement, nest.Block) and type(statement) is nest.Block, statement
                with out.block():
                    self.statements(statement.body)
