"""Timeloop problems. What a problem computes is read from its projections; its names decide nothing."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cotensor_world.campaign_file.document import MAX_BYTES, Entry, decode, load
from cotensor_world.contract import Layer
from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.network import STAND_IN, Network, assemble, convolution_layer, product_layer
from cotensor_world.region import Convolution

MAX_SIZE, MAX_INCLUDES = 1 << 32, 16
_INCLUDE = re.compile(r"""^[ \t]*\{\{\s*include_text\(\s*(['"])(.+?)\1\s*\)\s*\}\}[ \t]*(?:#.*)?$""", re.MULTILINE)
_PROBLEM = re.compile(r"""^["']?problem["']?[ \t]*:|\A\s*\{\s*["']?problem["']?\s*:""", re.MULTILINE)
_CNN_LAYER = b"""
dimensions: [R, S, P, Q, C, K, N]
coefficients: [{name: Wstride}, {name: Hstride}, {name: Wdilation}, {name: Hdilation}]
data_spaces:
- {projection: [[[C]], [[K]], [[R]], [[S]]]}
- {projection: [[[N]], [[C]], [[R, Wdilation], [P, Wstride]], [[S, Hdilation], [Q, Hstride]]]}
- {projection: [[[N]], [[K]], [[Q]], [[P]]], read_write: true}
"""
_NEITHER = "Describe a matrix product, or a convolution over one or two axes"
Fields = dict[str, list[Entry]]
"""Each key's value, followed by those that it overrides and is merged with."""


@dataclass(frozen=True)
class _Space:
    """A tensor. Its index along each axis is a sum of dimensions, each with a coefficient."""

    axes: tuple[Mapping[str, int], ...]

    @property
    def dimensions(self) -> list[str]:
        return [name for axis in self.axes for name in axis]

    @property
    def windows(self) -> list[Mapping[str, int]]:
        return [axis for axis in self.axes if len(axis) > 1]


def is_problem(content: bytes) -> bool:
    text = decode(content)
    return bool(_PROBLEM.search(text) or _INCLUDE.search(text))


def read_problem(content: bytes, path: Path, read: Callable[[Path], bytes]) -> Network:
    """`read` gives the bytes of an included file."""
    lines = list(_included(content, path, read))
    try:
        for number, (text, _, _) in enumerate(lines, 1):
            if re.search(r"\{\{|\{%", text.partition("#")[0]):
                remedy = "Write the value out: only include_text('PATH') on a line of its own is understood"
                raise InputError("this line needs a template engine", remedy, line=number)
        root = load("\n".join(text for text, _, _ in lines).encode(errors="replace"), str(path))
        return _network(_required(_fields([root]), "problem", root), path.stem)
    except InputError as error:
        _, error.file, error.line = lines[min(error.line or 1, len(lines)) - 1]
        raise


def _included(content: bytes, path: Path, read: Callable[[Path], bytes]) -> Iterator[tuple[str, str, int]]:
    """Each line, with the file and the line that it comes from."""
    includes = 0
    for number, text in enumerate(decode(content).split("\n"), 1):
        if not (found := _INCLUDE.match(text)):
            yield text, str(path), number
            continue
        other, includes = path.parent / found[2].replace("\\", "/"), includes + 1
        try:
            if includes > MAX_INCLUDES:
                raise InputError(f"there are over {MAX_INCLUDES} inclusions", "Merge some")
            if len(body := read(other)) > MAX_BYTES:
                raise InputError(f"it passes the limit of {MAX_BYTES >> 10} KiB", "Check that it is the right file")
        except InputError as error:
            cause = f"cannot include {excerpt(str(other), 200)}: {error.cause}"
            raise InputError(cause, "Give a YAML file's path, from this file's folder", line=number) from None
        yield from ((line, str(other), at) for at, line in enumerate(decode(body).split("\n"), 1))


def _fields(entries: Sequence[Entry], spelling: Callable[[str], str] = lambda key: key.replace("-", "_")) -> Fields:
    """`<<` is YAML's merge, of the keys that are absent. `<<<` also merges the mappings under those that are not."""
    found: Fields = {}
    pending, seen = [(entry, True) for entry in reversed(entries)], set()
    while pending:
        entry, deep = pending.pop()
        if id(entry.node) in seen or entry.is_empty:
            continue
        seen.add(id(entry.node))
        bases = []
        for key, value in entry.mapping().items():
            if key in ("<<", "<<<"):
                bases += [(base, deep and key == "<<<") for base in value.items()]
            elif deep or spelling(key) not in found:
                found.setdefault(spelling(key), []).append(value)
        pending += reversed(bases)
    return found


def _required(fields: Fields, key: str, parent: Entry) -> list[Entry]:
    if key not in fields:
        raise parent.error(f"{parent.path or 'the file'} has no '{key}'", "Add it")
    return fields[key]


def _network(entries: Sequence[Entry], name: str) -> Network:
    problem = _fields(entries)
    described = _required(problem, "shape", entries[0])
    if not described[0].is_mapping:
        if described[0].text().lower().replace("_", "-") != "cnn-layer":
            cause = f"the shape {excerpt(described[0].text())} is not described here"
            raise described[0].error(cause, "Give its dimensions and data_spaces, or use cnn-layer")
        described = [load(_CNN_LAYER, entries[0].file or "cnn-layer")]
    shape = _fields(described)
    dimensions = [item.text() for item in _required(shape, "dimensions", described[0])[0].items()]
    defaults = dict(_coefficient(item) for listed in shape.get("coefficients", [])[:1] for item in _items(listed))

    names = [*dimensions, *defaults]
    by_lower_case = {name.lower(): name for name in names}
    # Older files give the sizes beside the shape, with no `instance`.
    instance = _fields(
        problem.get("instance", entries), lambda key: key if key in names else by_lower_case.get(key.lower(), key)
    )
    if instance.keys().isdisjoint(dimensions):
        raise entries[0].error("the problem gives no sizes", "Add them, as in instance: {M: 64, N: 64, K: 64}")
    values = dict.fromkeys(dimensions, 1) | defaults
    values |= {key: given[0].integer(1, MAX_SIZE) for key, given in instance.items() if key in names}

    notes = [f"the problem is {STAND_IN}"]
    if absent := [key for key in dimensions if key not in instance]:
        notes.append(f"the problem gives no size for {', '.join(map(excerpt, absent))}, so 1 is used")
    for key, (given, *_) in instance.items():
        if key.lower() in ("densities", "density", "commondensity"):
            notes.append("densities are ignored, and the work counted as dense")
        elif key not in (*names, "shape", "version") and given.node.value != "1":
            notes.append(f"{excerpt(key)} is neither a dimension nor a coefficient of the shape, and is ignored")

    listed = _required(shape, "data_spaces", described[0])[0]
    operands: list[_Space] = []
    results: list[_Space] = []
    for item in listed.items():
        fields = _fields([item])
        space = _space(_required(fields, "projection", item)[0], dimensions, {key: values[key] for key in defaults})
        (results if "read_write" in fields and fields["read_write"][0].flag() else operands).append(space)
    if (len(operands), len(results)) != (2, 1):
        cause = f"{len(operands)} data spaces are read and {len(results)} written"
        raise listed.error(cause, "Give two operands, and one result with read_write: true")
    try:
        return assemble([_layer(name, operands, results[0], {key: values[key] for key in dimensions})], notes)
    except InputError as error:
        raise (entries[0] if listed.path == "data_spaces" else listed).error(error.cause, error.remedy) from None


def _items(entry: Entry) -> list[Entry]:
    return entry.items() if entry.node.value and not entry.is_empty else []


def _coefficient(entry: Entry) -> tuple[str, int]:
    fields = _fields([entry])
    default = fields["default"][0].integer(1, MAX_SIZE) if "default" in fields else 1
    return _required(fields, "name", entry)[0].text(), default


def _space(projection: Entry, dimensions: Sequence[str], coefficients: Mapping[str, int]) -> _Space:
    axes: list[dict[str, int]] = []
    for axis in projection.items():
        axes.append({})
        for term in axis.items():
            name, *scales = (item.text() for item in term.items())
            if name not in dimensions:
                raise term.error(f"unknown dimension {excerpt(name)}", suggest(name, dimensions))
            if any(name in earlier for earlier in axes):
                raise term.error(f"dimension {excerpt(name)} indexes this data space twice", _NEITHER)
            for scale in scales:
                if scale not in coefficients:
                    raise term.error(f"unknown coefficient {excerpt(scale)}", suggest(scale, coefficients))
            axes[-1][name] = math.prod(coefficients[scale] for scale in scales)
    return _Space(tuple(axes))


def _layer(name: str, operands: Sequence[_Space], result: _Space, sizes: Mapping[str, int]) -> Layer:
    x, w = sorted(operands, key=lambda space: not space.windows)
    slid = {dimension for axis in x.windows for dimension in axis}
    for dimension, size in sizes.items():
        if size > 1 and sum(dimension in space.dimensions for space in (x, w, result)) < 2:
            raise InputError(f"dimension {excerpt(dimension)} indexes fewer than two data spaces", _NEITHER)
    plain = [axis for axis in x.axes if len(axis) == 1] + [*w.axes, *result.axes]
    if len(x.windows) > 2 or any(list(axis.values()) != [1] for axis in plain):
        raise InputError("the projections are neither a product's nor a convolution's", _NEITHER)

    def shared(first: _Space, second: _Space, third: _Space, by_all: bool = False) -> list[str]:
        both = (key for key in first.dimensions if key in second.dimensions and key not in slid)
        return [key for key in both if (key in third.dimensions) == by_all]

    roles = shared(x, result, w), shared(w, result, x), shared(x, w, result), shared(x, w, result, by_all=True)
    rows, columns, inner, groups = (math.prod(sizes[key] for key in role) for role in roles)
    if not x.windows:

        def ends_with(space: _Space, last: Sequence[str], other: Sequence[str]) -> bool:
            return [key in last for key in space.dimensions if key in (*last, *other)][-1:] == [True]

        if ends_with(result, roles[0], roles[1]) and roles[1]:
            return _layer(name, [w, x], result, sizes)
        transposed = ends_with(x, roles[0], roles[2]), ends_with(w, roles[2], roles[1])
        batch = (groups,) * (groups > 1)
        left = (inner, rows) if transposed[0] else (rows, inner)
        right = (columns, inner) if transposed[1] else (inner, columns)
        return product_layer(name, batch + left, batch + right, transposed)

    spans = [(1, 1, 1, 1)] * (2 - len(x.windows)) + [_window(axis, w, result, sizes) for axis in x.windows]
    lengths, taps, strides, dilations = zip(*spans, strict=True)
    convolution = Convolution(stride=strides, dilation=dilations, groups=groups)
    return convolution_layer(name, (rows, groups * inner, *lengths), (groups * columns, inner, *taps), convolution)


def _window(
    axis: Mapping[str, int], weights: _Space, result: _Space, sizes: Mapping[str, int]
) -> tuple[int, int, int, int]:
    """The input's length, the filter's, the stride and the dilation."""
    outputs, taps = ([key for key in axis if key in space.dimensions] for space in (result, weights))
    if (len(axis), len(outputs), len(taps)) != (2, 1, 1) or outputs == taps:
        raise InputError(f"the index {' + '.join(axis)} is not an output's position plus a filter's", _NEITHER)
    length = 1 + sum((sizes[key] - 1) * step for key, step in axis.items())
    return length, sizes[taps[0]], axis[outputs[0]], axis[taps[0]]
