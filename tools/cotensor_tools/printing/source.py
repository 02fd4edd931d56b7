"""What the CUDA and C printers share: indentation, names, and scalar and index expressions."""

import math
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import ClassVar

from cotensor_world.dtypes import DType
from cotensor_world.lowering.kernel import Kernel
from cotensor_world.lowering.nests.expressions import EXTENTS, PLACES
from cotensor_world.lowering.plan import Plan
from cotensor_world.lowering.scalars import Access, Buffer, Home, Scalar
from cotensor_world.lowering.stage import Stage
from cotensor_world.region import Op, Signature, Tensor
from cotensor_world.sizes import Quotient, Size

HELD = {DType.F32: "float", DType.I32: "int", DType.I64: "long long", DType.BOOL: "int"}
CODED = (DType.F16, DType.BF16, DType.F8E4M3)
"""The types that C does not have. They lie in memory as their bits."""
_STORED = HELD | {dtype: f"ct_{dtype}" for dtype in CODED} | {DType.I8: "signed char", DType.BOOL: "unsigned char"}
_SUFFIX = {Home.INPUT: "_in", Home.OUTPUT: "_out", Home.SCRATCH: "_tmp"}
_INFIX = {
    Op.ADD: "+",
    Op.SUB: "-",
    Op.MUL: "*",
    Op.SHIFT: ">>",
    Op.AND: "&",
    Op.OR: "|",
    Op.LT: "<",
    Op.LE: "<=",
    Op.EQ: "==",
}
_LOOP_NAMES = {loop: name.text for loop, name in PLACES.items()}
_EXTENT_NAMES = {loop: name.text for loop, name in EXTENTS.items()}


@cache
def header(name: str) -> str:
    return files(__package__).joinpath(name).read_text()


def held(dtype: DType) -> str:
    return HELD[dtype.arithmetic]


def stored(dtype: DType) -> str:
    return _STORED[dtype]


def identifier(label: str) -> str:
    """A user's name, made safe. Every use adds a suffix, so it cannot be a keyword or one of ours."""
    return re.sub(r"[^A-Za-z0-9_]", "", label).lstrip("0123456789")[:80] or "t"


def buffer_name(buffer: Buffer) -> str:
    return identifier(buffer.name) + _SUFFIX[buffer.home]


def parameters(signature: Signature, restrict: str) -> list[tuple[str, str]]:
    """The type and name of each argument of an entry. An output in place and its input are not restricted."""

    def declared(tensor: Tensor) -> str:
        scalar = "float" if tensor.dtype.is_float else "long long"
        alone = restrict * (tensor.name not in signature.overwritten)
        return f"const {stored(tensor.dtype)} *{alone}" if tensor.shape else f"const {scalar}"

    return [
        *((declared(tensor), f"{tensor.name}_in") for tensor in signature.inputs),
        *((f"{stored(t.dtype)} *{restrict * (not t.into)}", f"{t.name}_out") for t in signature.outputs),
        (f"char *{restrict}", "scratch"),
        *(("const long long", f"{name}_dim") for name in signature.dims),
    ]


def _literal(value: float, dtype: DType) -> str:
    if not dtype.is_float:
        if dtype is not DType.I64 and abs(value) < 1 << 31:
            return f"({value})" if value < 0 else str(value)
        return f"({value + 1}LL - 1)" if value < 0 else f"{value}LL"
    if math.isnan(value):
        return "CT_NAN"
    try:
        (rounded,) = struct.unpack("f", struct.pack("f", value))
    except OverflowError:
        rounded = math.copysign(math.inf, value)
    text = "CT_INF" if math.isinf(rounded) else f"{float(f'{abs(rounded):.9g}')!r}f"
    return f"(-{text})" if math.copysign(1, rounded) < 0 else text


def _conversion(text: str, source: DType, target: DType) -> str:
    if target is DType.BOOL:
        return f"{text} != 0"
    if target.is_float:
        real = text if source.is_float else f"(float){text}"
        return real if target is DType.F32 else f"ct_round_{target}({real})"
    if source.is_float:
        return f"ct_saturate_{target}({text})"
    if source.bytes <= target.bytes:
        return text
    low, high = (_literal(end, source) for end in target.limits)
    return f"({held(target)})({text} < {low} ? {low} : {text} > {high} ? {high} : {text})"


def operation(scalar: Scalar, operands: list[str]) -> str:
    """An elementwise operation on operands that are names or literals."""
    op, args = scalar.op, scalar.args
    if op is Op.CAST:
        return _conversion(operands[0], args[0].dtype, scalar.dtype)
    if op is Op.WHERE:
        return "{} ? {} : {}".format(*operands)
    floating = args[0].dtype.is_float
    wide = DType.I64 in (scalar.dtype, *(arg.dtype for arg in args))
    if wide:
        operands = [
            text if arg.dtype is DType.I64 else f"(long long){text}" for text, arg in zip(operands, args, strict=True)
        ]
    if op in _INFIX:
        return f" {_INFIX[op]} ".join(operands)
    if op in (Op.NEG, Op.NOT):
        return ("-" if op is Op.NEG else "!" if scalar.dtype is DType.BOOL else "~") + operands[0]
    return f"ct_{op}{'' if floating else '_i64' if wide else '_i32'}({', '.join(operands)})"


class Lines:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0

    def add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line if line else "" for line in lines]

    @contextmanager
    def block(self, opening: str = "", closing: str = "") -> Iterator[None]:
        self.add(f"{opening} {{" if opening else "{")
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}" + closing)

    @contextmanager
    def when(self, *conditions: str) -> Iterator[None]:
        """A block that is guarded by the conditions that are not empty; no block if all are."""
        if any(conditions):
            with self.block(f"if ({' && '.join(filter(None, conditions))})"):
                yield
        else:
            yield

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"


class StagePrinter(ABC):
    """Names one kernel's values, and spells its expressions. `l` is always the lane."""

    HEADERS: ClassVar[tuple[str, ...]]
    """Those that it needs beyond its language's own."""

    def __init__(self, plan: Plan, kernel: Kernel, out: Lines) -> None:
        self.plan, self.out, self.widths = plan, out, kernel.widths
        self.stage, self.sized, self.extent_names = kernel.stage, kernel.sized, _EXTENT_NAMES
        self.across = isinstance(self.stage, Stage) and self.stage.across
        self._names = {s: f"{identifier(s.label)}_{number}" for number, s in enumerate(self.stage.scalars)}
        self.first_lane = _LOOP_NAMES
        self.each_lane = self.first_lane | {self.sized.variable: f"({self.first_lane[self.sized.variable]} + l)"}

    @abstractmethod
    def print(self) -> None: ...

    def name(self, scalar: Scalar) -> str:
        return self._names[scalar]

    def per_lane(self, scalar: Scalar) -> bool:
        """Whether it is a per-row value that is kept in an array, one for each lane."""
        return self.across and scalar.on_row and not scalar.on_col

    def use(self, scalar: Scalar) -> str:
        if scalar.op is Op.CONSTANT:
            return _literal(scalar.value, scalar.dtype)
        return self.name(scalar) + "[l]" * self.per_lane(scalar)

    def index_type(self, size: Size) -> str:
        return HELD[self.widths.of(self.plan.fixed(size))]

    def index(self, size: Size, loops: Mapping[str, str] | None = None) -> str:
        """In 64 bits only where 32 might not do."""
        size, names = self.plan.fixed(size), loops or self.first_lane
        widen = "(long long)" if self.widths.narrow and self.index_type(size) != "int" else ""

        def quotient(numerator: str, divisor: str, atom: Quotient | None) -> str:
            if atom is None:
                return f"({numerator} / {divisor})"
            kind = "quotient" if self.widths.is_natural(atom.numerator) else "floordiv"
            width = "i32" if self.index_type(atom.numerator) == self.index_type(atom.divisor) == "int" else "i64"
            return f"{widen}ct_{kind}_{width}({self.index(atom.numerator, names)}, {self.index(atom.divisor, names)})"

        return size.render(lambda name: widen + names.get(name, f"{name}_n"), quotient)

    def address(self, access: Access, loops: Mapping[str, str] | None = None, shift: int = 0) -> str:
        offset = self.index(access.offset + shift, loops)
        return buffer_name(access.buffer) + (f" + ({offset})" if offset != "0" else "")

    def expression(self, scalar: Scalar, load: Callable[[Scalar, Access], str]) -> str:
        if scalar.read:
            return load(scalar, scalar.read)
        if scalar.access:
            return buffer_name(scalar.access.buffer)
        if scalar.op is Op.SIZE:
            return self.index(scalar.size, self.each_lane)
        return operation(scalar, [self.use(arg) for arg in scalar.args])

    def define(self, values: Iterable[Scalar], load: Callable[[Scalar, Access], str]) -> None:
        for scalar in values:
            if scalar.op is not Op.CONSTANT:
                target = (
                    self.use(scalar) if self.per_lane(scalar) else f"const {held(scalar.dtype)} {self.name(scalar)}"
                )
                self.out.add(f"{target} = {self.expression(scalar, load)};")

    @contextmanager
    def definition(self, head: str, declared: Sequence[tuple[str, str]]) -> Iterator[None]:
        """An entry's body."""
        *leading, last = (f"    {kind} {name}" for kind, name in declared)
        self.out.add(f"{head}(", *(line + "," for line in leading))
        with self.out.block(last + ")"):
            self._opening()
            yield
        self.out.add("")

    def _opening(self) -> None:
        """The dimensions, the extents of the stage, and its buffers in scratch."""
        out = self.out
        for name in self.plan.region.signature.dims:
            out.add(f"const {self.index_type(Size.symbol(name))} {name}_n = {name}_dim;")
        for loop, extent in self.stage.extents.items():
            out.add(f"const {self.index_type(extent)} {self.extent_names[loop]} = {self.index(extent)};")
        for buffer in filter(self.stage.buffers.__contains__, self.plan.fusion.scratch):
            pointer = f"{stored(buffer.dtype)} *"
            out.add(
                f"{pointer}const {buffer_name(buffer)} = "
                f"({pointer})(scratch + {self.index(self.plan.scratch[buffer])});"
            )
