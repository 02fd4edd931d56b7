"""A FlashInfer-Bench definition, in its own dialect or SOL-ExecBench's, as data."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cotensor.importers.problems import axes
from cotensor_world.campaign_file.workload import MAX_EXTENT
from cotensor_world.errors import InputError, excerpt, suggest

MAX_AXES, MAX_TENSORS = 256, 256
Extent = Annotated[int, Field(ge=0, le=MAX_EXTENT)]


class Lenient(BaseModel):
    """Real files have keys that no schema lists."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)


class Axis(Lenient):
    type: Literal["const", "var", "expr"]
    value: Extent | None = None
    expression: str | None = None


class TensorSpec(Lenient):
    shape: tuple[str | Extent, ...] | None
    """None for a Python scalar."""
    dtype: str


class Definition(Lenient):
    name: str = Field(min_length=1)
    op_type: str | None = None
    axes: dict[str, Axis] = Field(max_length=MAX_AXES)
    inputs: dict[str, TensorSpec] = Field(max_length=MAX_TENSORS)
    outputs: dict[str, TensorSpec] = Field(min_length=1, max_length=MAX_TENSORS)
    reference: str
    constraints: tuple[str, ...] | None = None
    custom_inputs_entrypoint: str | None = None

    @cached_property
    def variables(self) -> list[str]:
        return [name for name, axis in self.axes.items() if axis.type == "var"]

    @cached_property
    def expressions(self) -> dict[str, ast.expr]:
        """Each after those that it uses."""
        trees = {name: axes.parse(axis.expression or "") for name, axis in self.axes.items() if axis.type == "expr"}
        found = {name: tree for name, tree in trees.items() if tree}
        for name in sorted(trees.keys() - found.keys()):
            cause = f"axis {excerpt(name)} has no expression of axes, numbers and + - * / // % **"
            raise InputError(cause, f"Write one of up to {axes.MAX_CHARACTERS} characters", key=("axes", name))
        try:
            order = list(TopologicalSorter({name: axes.names(tree) for name, tree in found.items()}).static_order())
        except CycleError as error:
            name = error.args[1][0]
            raise InputError(f"axis {excerpt(name)} depends on itself", "Correct it", key=("axes", name)) from None
        return {name: found[name] for name in order if name in found}

    def sizes(self, given: Mapping[str, int]) -> dict[str, int]:
        """The constant and expression axes too."""
        known = {name: axis.value or 0 for name, axis in self.axes.items() if axis.type == "const"}
        known |= {name: given[name] for name in self.variables if name in given}
        for name, tree in self.expressions.items():
            if all(used in known or used not in self.axes for used in axes.names(tree)):
                try:
                    known[name] = axes.evaluate(tree, known)
                except InputError as error:
                    error.key = ("axes", name)
                    raise
        return known

    def needs(self, used: Sequence[str | int]) -> list[str]:
        """The variable axes on which these depend."""
        found = set(used)
        for name, tree in reversed(self.expressions.items()):
            found |= axes.names(tree) if name in found else set()
        return [name for name in self.variables if name in found]

    @cached_property
    def used_axes(self) -> list[str]:
        shapes = (tensor.shape or () for tensor in (*self.inputs.values(), *self.outputs.values()))
        return list(
            dict.fromkeys(axis for shape in shapes for axis in shape if isinstance(axis, str) and axis in self.axes)
        )


def extents(tensor: TensorSpec, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(sizes[axis] if isinstance(axis, str) and axis in sizes else int(axis) for axis in tensor.shape or ())


M = TypeVar("M", bound=Lenient)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise InputError(
                f"the key {excerpt(key)} is given twice, with different values", "Keep one", key=(key, key)
            )
    return found


DECODER = json.JSONDecoder(object_pairs_hook=_unique)


def decoded(text: str, start: int = 0) -> tuple[Any, int]:
    """The JSON value that begins there, and where it ends."""
    try:
        return DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        cause = f"this is not JSON: {error.msg.removesuffix(' at').lower()} at column {error.colno}"
        raise InputError(cause, "Correct it, or fetch the file again", line=error.lineno) from None
    except InputError:
        raise
    except (ValueError, RecursionError):
        raise InputError("the JSON is nested too deeply, or has a huge number", "Check the file") from None


def validated(kind: type[M], document: object) -> M:
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        key = tuple(
            str(part) for part in first["loc"] if not re.fullmatch(r"str|(constrained-)?int|float|bool", str(part))
        )
        where = excerpt(".".join(key), 100) if key else f"the {kind.__name__.lower()}"
        if first["type"] == "missing":
            raise InputError(f"{where} is missing", "Add it", key=key) from None
        wanted = "be an object" if first["type"] == "model_type" else first["msg"].partition("should ")[2] or "differ"
        raise InputError(f"{where} should {wanted}, not {excerpt(first['input'])}", "Correct it", key=key) from None


def line_of(text: str, *key: str) -> int:
    """Of the value at that path of keys, or of the nearest above it."""
    position = start = 0
    for part in key:
        if found := re.compile(rf"{re.escape(json.dumps(part, ensure_ascii=False))}\s*:").search(text, start):
            position, start = found.span()
    return text.count("\n", 0, position) + 1


def read_definition(text: str) -> Definition:
    document, end = decoded(text, len(text) - len(text.lstrip()))
    if text[end:].strip("\x1a \t\r\n"):
        line = text.count("\n", 0, len(text) - len(text[end:].lstrip())) + 1
        raise InputError("there is more after the definition", "Keep one definition in a file", line=line)
    definition = validated(Definition, document)
    for name, axis in definition.axes.items():
        if axis.type == "const" and axis.value is None:
            raise InputError(f"the constant axis {excerpt(name)} has no value", "Add it", key=("axes", name))
    for side, tensors in (("inputs", definition.inputs), ("outputs", definition.outputs)):
        for name, tensor in tensors.items():
            for extent in map(str, tensor.shape or ()):
                if extent not in definition.axes and not re.fullmatch("[0-9]{1,12}", extent):
                    cause = f"{excerpt(name)} has the axis {excerpt(extent)}, which is not declared"
                    raise InputError(cause, suggest(extent, definition.axes), key=(side, name))
    definition.sizes({})
    return definition
