"""Layers that are made to stress one architecture.

A network's outputs keep only the top bits of each sum, and its shapes may leave cells, addresses and modes unused.
"""

import math
from collections.abc import Iterator

from cotensor_tools.hardware.driver import Package
from cotensor_verifiers.hardware.checkers import PRESSURE, Trial
from cotensor_verifiers.hardware.stimuli import Draw, extremes, full_range, lowest, unsaturated
from cotensor_world.accelerator.architecture import TABLE_ENTRIES, Architecture
from cotensor_world.accelerator.mapper import choose
from cotensor_world.accelerator.mapping import FOLDS, ORDERS, Mapping
from cotensor_world.contract import Declaration, RegionSource, Tolerance
from cotensor_world.device import Technology
from cotensor_world.records import Variant
from cotensor_world.space import Config

_STEPS = 2100
"""Execute instructions in the long program."""


def _layer(compute: str, output: str = "i32", **inputs: str) -> RegionSource:
    reach = {name: 1 << 20 for name, text in inputs.items() if text.startswith("i32")}
    declared = (
        Declaration(name=name, type=text, min=-reach[name] if name in reach else None, max=reach.get(name))
        for name, text in inputs.items()
    )
    return RegionSource(dims={}, inputs=tuple(declared), compute=compute, outputs=(Declaration(name="y", type=output),))


def _product(m: int, n: int, k: int, compute: str = "y = a @ b", **more: str) -> RegionSource:
    return _layer(compute, a=f"i8[{m}, {k}]", b=f"i8[{k}, {n}]", **more)


def _tiled(m: int, n: int, k: int, hardware: Architecture) -> Mapping:
    """For a product of row-major operands, with as many buffers as there is room for."""
    return Mapping(False, FOLDS[0], ORDERS[0], 1, m, n, k, hardware.a_bytes // (m * k), hardware.b_bytes // (k * n))


def _stresses(hardware: Architecture) -> Iterator[tuple[str, RegionSource, Draw, Mapping | None]]:
    rows, cols = hardware.rows, hardware.cols
    m, n, k = 2 * rows + 3, 2 * cols + 1, 3 * rows + 1
    ragged = _product(m, n, k, "y = a @ b + bias", bias=f"i32[{n}]")
    yield "a ragged product", ragged, full_range, None
    yield "a ragged product", ragged, extremes, None
    # Only bytes leave through all of the store's lanes at once, each with its own entry of each table.
    wide = 2 * hardware.bus_bytes + 3
    tables = {"bias": f"i32[{wide}]", "scale": f"i32[{wide}]"}
    narrow = _layer("y = (a @ b + bias) * scale >> 33", "i8", a="i8[3, 4]", b=f"i8[4, {wide}]", **tables)
    yield "a product in bytes", narrow, full_range, None
    yield "a deep product", _layer("y = a @ b.T", a=f"i8[{rows}, 2200]", b=f"i8[{cols}, 2200]"), lowest, None
    for zero_point in (0, 1):
        yield "rounding of ties", _product(m, 4 * n, 2, f"y = round(a @ b / 4) + {zero_point}"), full_range, None
    convolution = _layer(
        "y = relu(conv2d(x, w, bias, stride=(2, 1), padding=1)) * scale[:, None, None] + 536870912 >> 30",
        "i8",
        x=f"i8[1, {rows + 1}, 7, 9]",
        w=f"i8[{n}, {rows + 1}, 3, 3]",
        bias=f"i32[{n}]",
        scale=f"i32[{n}]",
    )
    yield "a padded convolution", convolution, unsaturated, None
    # With the batch innermost, no axis of a tile is a run of bytes, so each takes one of a transfer's three loops.
    scattered = _layer(
        "y = transpose(conv2d(transpose(x, (3, 0, 1, 2)), w, bias, padding=1), (1, 2, 3, 0))",
        x="i8[4, 5, 6, 2]",
        w="i8[4, 4, 2, 2]",
        bias="i32[4]",
    )
    outputs = min(3, hardware.half_words // (cols + 9))
    yield "a scattered convolution", scattered, full_range, Mapping(False, FOLDS[0], ORDERS[0], 3, 3, outputs, 3, 1, 1)

    held = max(hardware.a_bytes, hardware.b_bytes)
    side = max(2, -(-held // 100_000))
    depth, tile = max(-(-held // side), _STEPS), min(side, math.isqrt(hardware.half_words))
    steps = _tiled(tile, tile, depth // _STEPS, hardware)
    yield "a long program through the whole scratchpad", _product(side, side, depth), full_range, steps
    n = min(math.isqrt(hardware.half_words), hardware.b_bytes)
    m = min(hardware.half_words // n, hardware.a_bytes)
    yield "a full accumulator", _product(2 * m, n, 2), full_range, _tiled(m, n, 1, hardware)
    n = TABLE_ENTRIES + 8
    entries = _product(1, n, 2, "y = (a @ b + bias) * scale >> 12", bias=f"i32[{n}]", scale=f"i32[{n}]")
    yield "every table entry", entries, full_range, _tiled(1, 1, 2, hardware)


def self_test(architecture: Config, technology: Technology) -> Iterator[Trial]:
    hardware = Architecture.of(architecture, technology)
    for number, (label, source, draw, mapping) in enumerate(_stresses(hardware)):
        # The plain mapping never exchanges the operands, so every cell has a share of the work.
        config = {**architecture, **(mapping or choose(source.region, {}, hardware, technology, "plain")).config}
        variant = Variant(region=source.id, target="accelerator", config=config, envelope={}, tuned_for={})
        package = Package.of(source, variant, technology)
        yield Trial(label, package, {}, draw, PRESSURE, rehearse=number < 2, tolerances={"y": Tolerance()})
