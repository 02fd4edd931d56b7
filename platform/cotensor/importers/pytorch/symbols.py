"""PyTorch's types, sizes and symbolic numbers, as ours."""

import operator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import torch

from cotensor.importers.pytorch.rules import unsupported
from cotensor.importers.pytorch.terms import Operand, Term, constant, phrase
from cotensor_world.dtypes import DType
from cotensor_world.sizes import Ranges, Size

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_BY_NAME = {f"torch.{dtype.array_name}": dtype for dtype in DType}
_OF_SIZES = {"Add": operator.add, "Mul": operator.mul, "FloorDiv": operator.floordiv, "CleanDiv": operator.floordiv}
_OF_NUMBERS = {
    "Add": "{0} + {1}",
    "Mul": "{0} * {1}",
    "Max": "maximum({0}, {1})",
    "Min": "minimum({0}, {1})",
    "Abs": "abs({0})",
    "ToFloat": "f32({0})",
    "Identity": "{0}",
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "{0} // {1}"),
    **dict.fromkeys(("FloatTrueDiv", "IntTrueDiv"), "{0} / {1}"),
    **dict.fromkeys(("Pow", "FloatPow", "PowByNatural"), "{0} ** {1}"),
    **{f"OpaqueUnaryFn_{name}": f"{name}({{0}})" for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
}


def dtype_of(dtype: Any) -> DType:
    if str(dtype) not in _BY_NAME:
        raise unsupported(f"{dtype} is not one of the types of a region ({', '.join(t.array_name for t in DType)})")
    return _BY_NAME[str(dtype)]


def is_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor)


def is_complex(value: object) -> bool:
    return getattr(value, "dtype", None) is torch.complex64 and isinstance(value, torch.Tensor)


@dataclass
class Symbols:
    """What each of PyTorch's symbols, or a mark, stands for: an extent, or a number that is read from a tensor."""

    dims: Ranges
    known: dict[Any, Size | Term] = field(default_factory=dict)

    def number(self, value: Any) -> Operand:
        if isinstance(value, SYMBOLIC):
            return self._read(value.node.expr)
        return self.known.get(value, value) if isinstance(value, float) else value

    def size(self, value: Any) -> Size:
        if not isinstance(found := self.number(value), Size | int):
            raise unsupported(f"an extent, {value}, depends on data or is no polynomial of the dimensions")
        return Size.of(found)

    def shape(self, tensor: Any) -> tuple[Size, ...]:
        return tuple(map(self.size, tensor.shape))

    def learn(self, extent: Any, size: Size) -> None:
        """From an extent that is a linear function of one symbol."""
        if isinstance(extent, SYMBOLIC) and len(unknown := extent.node.expr.free_symbols - self.known.keys()) == 1:
            (symbol,), expression = unknown, extent.node.expr
            base = int(expression.subs(symbol, 0))
            self.known[symbol] = (size - base) // (int(expression.subs(symbol, 1)) - base)

    def _read(self, expression: Any) -> Operand:
        if expression in self.known:
            return self.known[expression]
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        name, parts = type(expression).__name__, [self._read(part) for part in expression.args]
        if parts and all(isinstance(part, Size | int) for part in parts):
            exact = _exact(name, [Size.of(part) for part in parts], self.dims)  # type: ignore[arg-type]
            if exact is not None:
                return exact if exact.constant is None else exact.constant
        if name not in _OF_NUMBERS:
            raise unsupported(f"the number {expression} cannot be computed in a region")
        text = _OF_NUMBERS[name]
        if len(parts) == 1:
            return phrase(text, constant(parts[0], self.dims))
        return reduce(lambda first, second: phrase(text, first, second, dims=self.dims), parts)


def _exact(name: str, sizes: list[Size], dims: Ranges) -> Size | None:
    if name in _OF_SIZES:
        return reduce(_OF_SIZES[name], sizes)
    if name in ("Mod", "PythonMod"):
        return sizes[0] - sizes[0] // sizes[1] * sizes[1]
    if name in ("Pow", "PowByNatural") and (power := sizes[1].constant) and power > 0:
        return reduce(operator.mul, [sizes[0]] * power)
    if name in ("Max", "Min"):
        sign = 1 if name == "Max" else -1
        return next((a for a in sizes if all(((a - b) * sign).bounds(dims)[0] >= 0 for b in sizes)), None)
    return None
