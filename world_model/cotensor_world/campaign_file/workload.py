"""The `workload` of a campaign file."""

import keyword
import re
import unicodedata
from collections.abc import Mapping

from cotensor_world.campaign_file.document import Entry
from cotensor_world.contract import Declaration, Layer, RegionSource
from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.sizes import Range, Shape

KEYS = ("name", "dims", "inputs", "compute", "outputs", "shapes", "tf32")
MAX_EXTENT, MAX_DIMS, MAX_TENSORS, MAX_SHAPES = 1 << 40, 16, 32, 64
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


def read_workload(entry: Entry, name: str, tuning: Shape) -> Layer:
    """`tuning` overrides dimensions: a fixed one takes the new value, and a ranged one is tuned for it."""
    fields = entry.mapping(KEYS, required=("inputs", "compute", "outputs"))
    declared = named(fields["dims"], MAX_DIMS) if "dims" in fields else {}
    dims = {key: read_range(key, value) for key, value in declared.items()}
    listed = fields["shapes"].items() if "shapes" in fields else []
    if len(listed) > MAX_SHAPES:
        raise fields["shapes"].error(f"there are over {MAX_SHAPES} tuning shapes", "Keep the ones that matter most")
    shapes = [_shape(item, dims) for item in listed] or [{}]
    for key, value in tuning.items():
        if key not in dims:
            cause = f"the workload has no dimension {excerpt(key)}"
            raise InputError(cause, suggest(key, dims), file=entry.file, key=("dims",))
        if dims[key].min == dims[key].max and 1 <= value <= MAX_EXTENT:
            dims[key] = Range(min=value, max=value)
        elif not dims[key].holds(value):
            raise declared[key].error(
                f"{key}={value} is outside its range, {dims[key]}", "Widen the range or change the value"
            )
    variable = {key: known.max for key, known in dims.items() if known.min < known.max}
    complete = [{key: {**shape, **tuning}.get(key, most) for key, most in variable.items()} for shape in shapes]

    inputs, outputs = (named(fields[key], MAX_TENSORS) for key in ("inputs", "outputs"))
    if not outputs:
        raise fields["outputs"].error("there are no outputs", "Name at least one, as in {y: f32}")
    for key, tensor in (inputs | outputs).items():
        if key in dims:
            raise tensor.error(f"'{key}' is both a dimension and a tensor", "Rename one")
    source = RegionSource(
        dims=dims,
        inputs=tuple(_declaration(key, value, ("type", "min", "max")) for key, value in inputs.items()),
        compute=fields["compute"].text(),
        outputs=tuple(_declaration(key, value, ("type", "into")) for key, value in outputs.items()),
        tf32=fields["tf32"].flag() if "tf32" in fields else False,
    )
    source.parse(lambda *path: entry.find(*path).blamed())
    distinct = {tuple(shape.items()): shape for shape in complete}
    return Layer(
        name=read_name(fields["name"]) if "name" in fields else name, source=source, shapes=tuple(distinct.values())
    )


def read_name(entry: Entry) -> str:
    name = entry.text()
    if len(name) > 100 or any(unicodedata.category(character) == "Cc" for character in name) or not name:
        raise entry.error("a name must be one line of 1 to 100 printable characters", "Shorten or retype it")
    return name


def named(entry: Entry, limit: int) -> dict[str, Entry]:
    found = entry.mapping()
    if len(found) > limit:
        raise entry.error(f"{entry.path} has over {limit} entries", "Split the region")
    for name, value in found.items():
        if not _NAME.fullmatch(name) or keyword.iskeyword(name):
            remedy = "Use up to 64 ASCII letters, digits and underscores, and not a Python keyword"
            raise value.error(f"{excerpt(name)} cannot be a name", remedy)
    return found


def read_range(name: str, entry: Entry) -> Range:
    unbounded = entry.error(f"dimension '{name}' is unbounded", f"Give it a max, as in {name}: {{min: 1, max: 65536}}")
    if entry.is_empty:
        raise unbounded
    if not entry.is_mapping:
        value = entry.integer(1, MAX_EXTENT)
        return Range(min=value, max=value)
    fields = entry.mapping(("min", "max", "multiple_of"))
    if "max" not in fields or fields["max"].text().lower().lstrip("+.") in ("inf", "infinity"):
        raise unbounded
    numbers = {"min": 1, "multiple_of": 1} | {key: value.integer(1, MAX_EXTENT) for key, value in fields.items()}
    step = numbers["multiple_of"]
    least, most = -(-numbers["min"] // step) * step, numbers["max"] // step * step
    if least > most:
        raise entry.error(
            f"no value lies in the range of '{name}'", "Make min at most max, with a multiple between them"
        )
    return Range(min=least, max=most, multiple_of=step)


def _shape(entry: Entry, dims: Mapping[str, Range]) -> dict[str, int]:
    shape = {name: value.integer(1, MAX_EXTENT) for name, value in entry.mapping(dims).items()}
    for name, value in shape.items():
        if not dims[name].holds(value):
            raise entry.find(name).error(
                f"{name}={value} is outside its range, {dims[name]}", "Widen the range or change the shape"
            )
    return shape


def _declaration(name: str, entry: Entry, keys: tuple[str, ...]) -> Declaration:
    fields = entry.mapping(keys, required=("type",)) if entry.is_mapping else {"type": entry}
    text = fields["type"].text()
    if text.count("[") > text.count("]"):
        raise entry.error(
            f"the type {excerpt(text)} lacks its closing bracket", "Close it; inside braces, also quote it"
        )
    least, most = (fields[key].number() if key in fields else None for key in ("min", "max"))
    into = fields["into"].text() if "into" in fields else None
    return Declaration(name=name, type=text, min=least, max=most, into=into)
