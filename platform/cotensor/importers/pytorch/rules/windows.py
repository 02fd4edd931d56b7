"""Convolutions and pools."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cotensor.importers.pytorch import views
from cotensor.importers.pytorch.rules.reductions import reduced
from cotensor.importers.pytorch.rules.shapes import MOST_TAPS, padded
from cotensor.importers.pytorch.rules.table import Site, rule, unsupported
from cotensor.importers.pytorch.terms import Kind, Term, constant, phrase
from cotensor.importers.pytorch.views import fixed, reshape, window
from cotensor_world.sizes import ONE, ZERO, Size

Setting = Sequence[int] | int


def _each(setting: Setting, count: int) -> list[int]:
    listed = [setting] if isinstance(setting, int) else list(setting)
    return listed * count if len(listed) == 1 else listed


@rule("conv1d conv2d conv3d")
def _conv(
    site: Site,
    x: Term,
    weight: Term,
    bias: Term | None,
    stride: Setting,
    padding: Setting | str,
    gaps: Setting,
    groups: int,
) -> Term:
    sides = weight.rank - 2
    if sides > 2:
        return _conv_of_volumes(site, x, weight, bias, stride, padding, gaps, groups)
    if sides == 1:
        x, weight = views.unsqueeze(x, x.rank - 1), views.unsqueeze(weight, 2)

    def pair(setting: Setting, absent: int) -> list[int]:
        return [absent, *_each(setting, sides)][-2:]

    settings = {
        "stride": (pair(stride, 1), [1, 1]),
        "padding": (padding if isinstance(padding, str) else pair(padding, 0), [0, 0]),
        "dilation": (pair(gaps, 1), [1, 1]),
        "groups": (groups, 1),
    }
    named = "".join(f", {name}={value!r}" for name, (value, usual) in settings.items() if value != usual)
    result = phrase(f"conv2d({{0}}, {{1}}{named})", x, weight, kind=Kind.PRODUCT)
    return reshape(phrase("{0} + {1}[:, None, None]", result, bias) if bias else result, site.shape)


def _conv_of_volumes(
    site: Site,
    x: Term,
    weight: Term,
    bias: Term | None,
    stride: Setting,
    padding: Setting | str,
    gaps: Setting,
    groups: int,
) -> Term:
    """Each plane of the result is a convolution of an image whose channels are the planes that it needs."""
    (step, *steps), (gap, *others) = _each(stride, 3), _each(gaps, 3)
    taps, (channels, planes, *sides) = fixed(weight.shape[2], "the filter's depth"), site.shape[-4:]
    if taps > MOST_TAPS:
        raise unsupported(f"its filter is over {MOST_TAPS} deep")
    reach = (taps - 1) * gap
    pad, *pads = [reach // 2 * (padding == "same")] if isinstance(padding, str) else _each(padding, 3)
    x = padded(x if x.rank == 5 else views.unsqueeze(x, 0), 2, pad, reach - pad if padding == "same" else pad, 0)
    stacked = views.join([views.unsqueeze(window(x, 2, tap * gap, planes, step), 2) for tap in range(taps)], 2)
    count = x.shape[0] * planes
    images = reshape(views.transpose(stacked, (0, 3, 1, 2, 4, 5)), (count, x.shape[1] * taps, *x.shape[3:]))
    filters = reshape(weight, (channels, weight.shape[1] * taps, *weight.shape[3:]))
    flat = replace(site, shapes=((count, channels, *sides),))
    result = _conv(flat, images, filters, bias, steps, pads or padding, others, groups)
    return reshape(views.swap(reshape(result, (x.shape[0], planes, channels, *sides)), 1, 2), site.shape)


@rule("conv_transpose1d conv_transpose2d conv_transpose3d")
def _conv_transpose(
    site: Site,
    x: Term,
    weight: Term,
    bias: Term | None,
    stride: Setting,
    padding: Setting,
    _: object,
    groups: int,
    gaps: Setting,
) -> Term:
    """A convolution with the filters reversed, of the input with zeros between its elements."""
    sides = weight.rank - 2
    inputs, outputs, *taps = weight.shape
    for axis, step, pad, gap in zip(range(-sides, 0), *(_each(s, sides) for s in (stride, padding, gaps)), strict=True):
        at, reach = x.rank + axis, (taps[axis] - 1) * gap
        spread = padded(views.unsqueeze(x, at + 1), at + 1, 0, step - 1, 0)
        x = reshape(spread, (*x.shape[:at], x.shape[at] * step, *x.shape[at + 1 :]))
        x, weight = padded(x, at, reach - pad, site.shape[axis] + pad - x.shape[at], 0), views.flip(weight, axis)
    weight = views.swap(reshape(weight, (groups, inputs // groups, outputs, *taps)), 1, 2)
    return _conv(site, x, reshape(weight, (outputs * groups, inputs // groups, *taps)), bias, 1, 0, gaps, groups)


@rule("convolution")
def _convolution(
    site: Site,
    x: Term,
    weight: Term,
    bias: Term | None,
    stride: Setting,
    padding: Setting,
    gaps: Setting,
    transposed: bool,
    extra: Setting,
    groups: int,
) -> Term:
    if transposed:
        return _conv_transpose(site, x, weight, bias, stride, padding, extra, groups, gaps)
    return _conv(site, x, weight, bias, stride, padding, gaps, groups)


def _pooled(function: str, x: Term, axis: int, outputs: Size, taps: int, step: int, pad: int = 0, gap: int = 1) -> Term:
    """The maximum or the sum of each window along one axis."""
    axis, reach = x.rank + axis, (outputs - 1) * step + (taps - 1) * gap + 1
    filler = 0 if function == "sum" else -math.inf if x.dtype.is_float else x.dtype.limits[0]
    spare = reach - pad - x.shape[axis]
    x = padded(x, axis, pad, ZERO if spare.bounds(x.dims)[1] <= 0 else spare, filler)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if step == taps and gap == 1:
        tiles = reshape(window(x, axis, 0, reach), (*before, outputs, taps, *after))
        return reshape(reduced(function, tiles, axis + 1), (*before, outputs, *after))
    if taps > MOST_TAPS:
        raise unsupported(f"its windows overlap, and are over {MOST_TAPS} long")
    parts = [window(x, axis, tap * gap, outputs, step) for tap in range(taps)]
    total = parts[0]
    for part in parts[1:]:
        total = phrase("{0} + {1}" if function == "sum" else "maximum({0}, {1})", total, part)
    return total


def _max_pool(
    sides: int, site: Site, x: Term, taps: Setting, stride: Setting, padding: Setting, gaps: Setting, _: bool
) -> Term:
    for axis, *settings in zip(
        range(-sides, 0), *(_each(setting, sides) for setting in (taps, stride or taps, padding, gaps)), strict=True
    ):
        x = _pooled("max", x, axis, site.shape[axis], *settings)
    return x


def _average_pool(
    sides: int,
    site: Site,
    x: Term,
    taps: Setting,
    stride: Setting,
    padding: Setting,
    ceiling: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Term:
    counts = constant(1, x.dims)
    for axis, size, step, pad in zip(
        range(-sides, 0), *(_each(setting, sides) for setting in (taps, stride or taps, padding)), strict=True
    ):
        extent, margin = x.shape[axis], pad * counts_padding
        x = _pooled("sum", x, axis, site.shape[axis], size, step, pad)
        starts = phrase("{0} * {1} - {2}", views.ramp(x, axis), step, pad)
        inside = phrase("minimum({0} + {1}, {2}) - maximum({0}, {3})", starts, size, extent + margin, -margin)
        counts = phrase("{0} * {1}", counts, inside if ceiling or margin != pad else size)
    return phrase("{0} / {1}", x, divisor or counts)


def _adaptive_pool(function: str, sides: int, site: Site, x: Term, _: object) -> Term:
    shape, axes = list(x.shape[:-sides]), []
    for extent, outputs in zip(x.shape[-sides:], site.shape[-sides:], strict=True):
        if outputs != ONE and extent.multiple(x.dims) % fixed(outputs, "the size of the result"):
            raise unsupported("its windows are not all of one size")
        shape += [outputs, extent // outputs]
        axes.append(len(shape) - 1)
    return reshape(reduced(function, reshape(x, shape), axes), site.shape)


def _without_indices(pool: partial[Term], *arguments: object) -> tuple[Term, None]:
    return pool(*arguments), None


for _sides in (1, 2, 3):
    rule(f"max_pool{_sides}d")(partial(_max_pool, _sides))
    rule(f"max_pool{_sides}d_with_indices")(partial(_without_indices, partial(_max_pool, _sides)))
    rule(f"avg_pool{_sides}d")(partial(_average_pool, _sides))
    rule(f"adaptive_avg_pool{_sides}d _adaptive_avg_pool{_sides}d")(partial(_adaptive_pool, "mean", _sides))
    rule(f"adaptive_max_pool{_sides}d")(partial(_without_indices, partial(_adaptive_pool, "max", _sides)))


@rule("upsample_nearest1d upsample_nearest2d upsample_nearest3d")
def _upsample(site: Site, x: Term, *_: object) -> Term:
    for axis in range(2, x.rank):
        factor = (site.shape[axis] // x.shape[axis]).constant
        if not factor or x.shape[axis] * factor != site.shape[axis]:
            raise unsupported("it scales by other than a whole number")
        x = views.repeat(x, axis, factor)
    return x
