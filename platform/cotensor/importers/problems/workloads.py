"""The workloads of a definition: where they are kept, what they say, and which to tune for."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue, StrictBool

from cotensor.importers.problems.definitions import Definition, Extent, Lenient, decoded, validated
from cotensor.importers.problems.recognition import text_of
from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.sizes import Shape

MAX_BYTES, MAX_WORKLOADS, MAX_TUNED = 32 << 20, 10_000, 4
_NEXT = re.compile(r"[^\s,\[\]\ufeff\x1a]")


class Source(Lenient):
    """Where one input's values come from."""

    type: Literal["random", "scalar", "safetensors", "custom"]
    value: StrictBool | int | float | None = None
    path: str | None = None
    tensor_key: str | None = None


class Tolerance(Lenient):
    """The defaults are FlashInfer-Bench's. Only SOL-ExecBench states others."""

    max_atol: float = Field(default=1e-2, ge=0)
    max_rtol: float = Field(default=1e-2, ge=0)
    required_matched_ratio: float = Field(default=1.0, ge=0, le=1)


class Workload(Lenient):
    uuid: str | None = None
    axes: dict[str, Extent]
    inputs: dict[str, Source] = Field(default_factory=dict)
    tolerance: Tolerance | None = None


class Origin(Lenient):
    """What is kept with a campaign, so that its results can be reported when the files have moved."""

    version: Literal[1] = 1
    definition: str
    workloads: tuple[dict[str, JsonValue], ...]
    """As they were written."""
    root: str
    """The folder from which the paths in them count."""
    positions: tuple[int, ...]
    """Among the definition's inputs, of those that the design takes."""
    fixed: dict[int, StrictBool | int | float]
    """By position, the values that it assumes for the others."""
    constants: tuple[str, ...]
    """In base 64, the tensors that the reference holds, which the design takes last."""


def places(definition: Definition, path: Path) -> list[Path]:
    """Where the datasets keep the workloads of the definition at `path`."""
    path = Path(os.path.abspath(path))
    names = [f"{name}.jsonl" for name in (path.stem, definition.name) if "/" not in name and "\0" not in name]
    folders = [
        above.parent / "workloads" / path.parent.relative_to(above)
        for above in path.parents
        if above.name == "definitions"
    ]
    folders += [path.parent.parent.parent / "workloads" / path.parent.name, path.parent]
    found = [folder / name for folder in folders for name in names]
    return list(dict.fromkeys([*found, path.with_name("workload.jsonl"), path.with_name("workloads.jsonl")]))


def root_of(path: Path) -> Path:
    path = Path(os.path.abspath(path))
    return next((above.parent for above in path.parents[:3] if above.name == "workloads"), path.parent)


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = f"the workloads cannot be read: {getattr(error, 'strerror', None) or error}"
        raise InputError(cause, "Give --workloads the path of a .jsonl file") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"the file passes the limit of {MAX_BYTES >> 20} MiB", "Keep the workloads that matter")
    if content.startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not the workloads", "Fetch the file with 'git lfs pull'", line=1)
    return content


def _records(text: str) -> Iterator[tuple[int, Any]]:
    """With their lines. One may span several, and they may be in a list."""
    position, line = 0, 1
    while found := _NEXT.search(text, position):
        line += text.count("\n", position, found.start())
        try:
            record, position = decoded(text, found.start())
        except InputError as error:
            error.line = error.line or line
            raise
        yield line, record
        line += text.count("\n", found.start(), position)


def read_workloads(definition: Definition, path: Path) -> list[dict[str, JsonValue]]:
    """A line is a trace, or a bare workload. Those of other definitions are passed over."""
    found: dict[object, dict[str, JsonValue]] = {}
    others: set[str] = set()
    line = None
    try:
        for number, (line, record) in enumerate(_records(text_of(_content(path)))):  # noqa: B007
            if isinstance(record, dict) and "workload" in record:
                if (owner := record.get("definition") or definition.name) != definition.name:
                    others.add(str(owner))
                    continue
                record = record["workload"]
            check(definition, workload := validated(Workload, record))
            found.setdefault((workload.uuid or number, workload.model_dump_json()), record)
            if len(found) > MAX_WORKLOADS:
                raise InputError(f"there are over {MAX_WORKLOADS:,} workloads", "Keep the ones that matter")
        if not found:
            line = None
            only = f", only of {excerpt(min(others), 100)}" if others else ""
            raise InputError(f"there is no workload of {excerpt(definition.name, 100)}{only}", "Give its own file")
    except InputError as error:
        error.file, error.line, error.key = str(path), error.line or line, ()
        raise
    return list(found.values())


def check(definition: Definition, workload: Workload) -> None:
    for name in definition.needs(definition.used_axes):
        if name not in workload.axes:
            raise InputError(f"the workload gives no size for the axis {excerpt(name)}", "Add it to 'axes'")
    sizes = definition.sizes(workload.axes)
    for name, size in workload.axes.items():
        if sizes.get(name, size) != size:
            cause = f"the workload has {name}={size}, where the definition makes it {sizes[name]}"
            raise InputError(cause, "Check that these are this definition's workloads")
    for name, source in workload.inputs.items():
        if name not in definition.inputs:
            raise InputError(f"the definition has no input {excerpt(name)}", suggest(name, definition.inputs))
        wanted = {"scalar": ("value",), "safetensors": ("path", "tensor_key")}.get(source.type, ())
        for key in (key for key in wanted if getattr(source, key) is None):
            raise InputError(f"the input {excerpt(name)} has no '{key}'", "Add it")
        if source.type == "custom" and not definition.custom_inputs_entrypoint:
            cause = f"the input {excerpt(name)} is custom, and the definition has no function that makes it"
            raise InputError(cause, "Name one in its 'custom_inputs_entrypoint'")


def representatives(shapes: Sequence[Shape]) -> list[Shape]:
    """The smallest and the largest, and between them those that lie nearest to even steps in ratio."""
    ordered = sorted(shapes, key=lambda shape: (_size(shape), *shape.values()))
    if len(ordered) <= MAX_TUNED:
        return ordered
    (smallest, *rest, largest), middle = ordered, []
    for step in range(1, MAX_TUNED - 1):
        aim = _size(smallest) + (_size(largest) - _size(smallest)) * step / (MAX_TUNED - 1)
        distances = [abs(_size(shape) - aim) for shape in rest]
        middle.append(rest.pop(distances.index(min(distances))))
    return [smallest, *sorted(middle, key=_size), largest]


def _size(shape: Mapping[str, int]) -> float:
    return math.log(math.prod(shape.values()))
