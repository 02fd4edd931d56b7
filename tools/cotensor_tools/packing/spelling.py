"""Names, sizes and parameters in C. No text of a user's reaches the header but through `identifier`."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from cotensor_tools.runtime.guard import describe_ends
from cotensor_world.region import Signature, Tensor
from cotensor_world.sizes import Size

_LONGEST_NAME, _WIDTH = 60, 116


def identifier(text: str) -> str:
    """It may begin with a digit, and is a safe part of a file's name too."""
    return "_".join(re.findall("[A-Za-z0-9]+", text))[:_LONGEST_NAME].rstrip("_") or "x"


def identifiers(texts: Iterable[str]) -> dict[str, str]:
    """A different one for each, even where case is ignored."""
    found, taken = dict[str, str](), set[str]()
    for text in dict.fromkeys(texts):
        name, number = identifier(text), 1
        while name.lower() in taken:
            name = f"{identifier(text)}_{(number := number + 1)}"
        found[text] = name
        taken.add(name.lower())
    return found


def integer(value: int) -> str:
    return f"({value + 1}LL - 1)" if value == -(2**63) else f"{value}LL" if abs(value) >= 2**31 else str(value)


def function(head: str, parameters: Iterable[str], body: Iterable[str]) -> list[str]:
    start = f"static inline {head}("
    joined = ", ".join(parameter.replace(" ", "\0") for parameter in parameters) or "void"
    lines = textwrap.wrap(f"{start}{joined}) {{", _WIDTH, subsequent_indent=" " * 8, break_long_words=False)
    return [*(line.replace("\0", " ") for line in lines), *indented(body), "}", ""]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def tried(call: str) -> str:
    return f"if ((status = {call})) return status;"


@dataclass(frozen=True)
class Interface:
    """A signature, as the parameters of a C function. An output that is written in place has its input's."""

    signature: Signature

    @cached_property
    def _names(self) -> Mapping[str, str]:
        signature = self.signature
        found = identifiers([*(tensor.name for tensor in signature.inputs + signature.outputs), *signature.dims])
        return {
            text: f"v{name}" if name[0].isdigit() or name.startswith("ct_") else name for text, name in found.items()
        }

    def input(self, name: str) -> str:
        return f"{self._names[name]}_in"

    def output(self, tensor: Tensor) -> str:
        return self.input(tensor.into) if tensor.into else f"{self._names[tensor.name]}_out"

    def dim(self, name: str) -> str:
        return f"{self._names[name]}_dim"

    def size(self, size: Size) -> str:
        return size.render(self.dim, lambda numerator, divisor, _: f"ct_floor({numerator}, {divisor})")

    def overwritten(self, tensor: Tensor) -> bool:
        return tensor.name in self.signature.overwritten

    def kind(self, tensor: Tensor) -> str:
        """Of an input."""
        if tensor.shape:
            return "void *" if self.overwritten(tensor) else "const void *"
        return "float " if tensor.dtype.is_float else "long long "

    @property
    def fresh_outputs(self) -> list[Tensor]:
        return [tensor for tensor in self.signature.outputs if not tensor.into]

    @property
    def dims(self) -> list[str]:
        return [self.dim(name) for name in self.signature.dims]

    @property
    def dim_parameters(self) -> list[str]:
        return [f"long long {name}" for name in self.dims]

    @property
    def parameters(self) -> list[str]:
        return [
            *(self.kind(tensor) + self.input(tensor.name) for tensor in self.signature.inputs),
            *(f"void *{self.output(tensor)}" for tensor in self.fresh_outputs),
            *("void *scratch", "long long scratch_bytes", *self.dim_parameters),
        ]

    @property
    def arguments(self) -> list[str]:
        return [re.split("[ *]", parameter)[-1] for parameter in self.parameters]

    def described(self) -> list[str]:
        """The lines of a comment."""

        def line(name: str, tensor: Tensor, note: str = "") -> str:
            shape = f"[{', '.join(map(self.size, tensor.shape))}]" * bool(tensor.shape)
            return ", ".join([f"{name}: {tensor.dtype}{shape}", *describe_ends(tensor.min, tensor.max)]) + note

        signature = self.signature
        return [
            *(line(self.input(t.name), t, ", overwritten" * self.overwritten(t)) for t in signature.inputs),
            *(line(self.output(tensor), tensor) for tensor in self.fresh_outputs),
            *(f"{self.dim(name)}: {known}" for name, known in signature.dims.items()),
        ]
