"""The table of rules. Each takes its site, then every argument of the operator in the order of its schema."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from cotensor.importers.pytorch.terms import Term
from cotensor_world.dtypes import DType
from cotensor_world.errors import InputError
from cotensor_world.sizes import Ranges, Size

Result = Term | Sequence[Term | None]
"""An operator's result, or its several, with None for one that the language cannot give."""
Rule = TypeVar("Rule", bound=Callable[..., Result])
RULES: dict[str, Callable[..., Result]] = {}
"""By the operator's name, alone or with an overload's."""
POINTWISE: set[str] = set()
"""Those that broadcast their operands."""


@dataclass(frozen=True)
class Site:
    """What PyTorch says of an operator's results."""

    shapes: tuple[tuple[Size, ...], ...]
    dtype: DType
    """Of the first."""
    dims: Ranges

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.shapes[0]


def rule(names: str, *, pointwise: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        POINTWISE.update(names.split() if pointwise else ())
        return function

    return register


def unsupported(reason: str) -> InputError:
    return InputError(reason, "Keep that step outside the function, or use torch.compile, which leaves it to PyTorch")
