"""Reductions, softmax and norms."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from cotensor.importers.pytorch import views
from cotensor.importers.pytorch.casts import cast, from_halves, halves
from cotensor.importers.pytorch.rules.table import Site, rule, unsupported
from cotensor.importers.pytorch.terms import Kind, Operand, Term, phrase
from cotensor.importers.pytorch.views import along, reshape
from cotensor_world.dtypes import DType
from cotensor_world.errors import InputError
from cotensor_world.sizes import ONE, product

Axes = Sequence[int] | int | None


def _axes(x: Term, axes: Axes) -> tuple[int, ...]:
    listed = [axes] if isinstance(axes, int) else axes if isinstance(axes, Sequence) and axes else range(x.rank)
    return tuple(sorted(along(x, axis) for axis in listed)) if x.rank else ()


def reduced(function: str, x: Term, axes: Axes) -> Term:
    """It keeps its axes."""
    found = [axis - x.rank for axis in _axes(x, axes)]
    if not found:
        return phrase("i32(0)", dims=x.dims) if function == "argmax" else x
    text = f"{function}({{0}}, axis={{1}}, keepdims=True)"
    return phrase(text, x, found if found[1:] else found[0], kind=Kind.REDUCTION)


def _plain(function: str, site: Site, x: Term, axes: Axes = None, *_: object) -> Term:
    return reshape(reduced(function, x, axes), site.shape)


for _names, _function in {"mean": "mean", "amax max.default": "max", "amin min.default": "min"}.items():
    rule(_names)(partial(_plain, _function))


@rule("sum")
def _sum(site: Site, x: Term, axes: Axes = None, *_: object) -> Term:
    x = x if x.dtype.is_float == site.dtype.is_float else cast(x, site.dtype)
    with suppress(InputError):
        return _plain("sum", site, x, axes)
    return from_halves(*(_plain("sum", site, half, axes) for half in halves(x)))


def _position(greatest: bool, site: Site, x: Term, axis: int | None, *_: object) -> Term:
    return _plain("argmax", site, x if greatest else phrase("-{0}" if x.dtype.is_float else "~{0}", x), axis)


def _extreme(function: str, site: Site, x: Term, axis: int, _: object) -> tuple[Term, Term]:
    return _plain(function, site, x, axis), _position(function == "max", site, x, axis)


rule("argmax")(partial(_position, True))
rule("argmin")(partial(_position, False))
rule("max.dim")(partial(_extreme, "max"))
rule("min.dim")(partial(_extreme, "min"))
rule("any")(lambda site, x, *rest: _plain("max", site, cast(x, DType.BOOL), *rest))
rule("all")(lambda site, x, *rest: _plain("min", site, cast(x, DType.BOOL), *rest))


def _moments(x: Term, axes: Axes, correction: float = 0) -> tuple[Term, Term, Term]:
    """The mean, the differences from it, and the variance."""
    mean = reduced("mean", x, axes)
    centred = phrase("{0} - {1}", x, mean)
    squares = phrase("{0} * {0}", centred)
    if not correction:
        return mean, centred, reduced("mean", squares, axes)
    count = product(x.shape[axis] for axis in _axes(x, axes))
    return mean, centred, phrase("{0} / relu({1} - {2})", reduced("sum", squares, axes), count, correction)


def _spread(root: bool, both: bool, site: Site, x: Term, *settings: object) -> Term | tuple[Term, Term]:
    axes, correction = (None, *settings) if len(settings) == 1 else settings[:2]
    assert isinstance(axes, Sequence | None) and isinstance(correction, int | float | None)
    mean, _, variance = _moments(x, axes, 1 if correction is None else correction + 0)
    spread = reshape(phrase("sqrt({0})", variance) if root else variance, site.shape)
    return (spread, reshape(mean, site.shape)) if both else spread


for _name in ("var", "std", "var_mean", "std_mean"):
    rule(_name)(partial(_spread, _name.startswith("std"), _name.endswith("mean")))


def _shifted(x: Term, axes: Axes, peak: Term) -> tuple[Term, Term]:
    """`x` less its peak, and the logarithm of the sum of the exponentials of that."""
    shifted = phrase("{0} - {1}", x, peak)
    return shifted, phrase("log({0})", reduced("sum", phrase("exp({0})", shifted), axes))


@rule("logsumexp")
def _logsumexp(site: Site, x: Term, axes: Axes, _: object) -> Term:
    peak = reduced("max", x, axes)
    total = phrase("where(abs(f32({0})) == inf, {0}, {0} + {1})", peak, _shifted(x, axes, peak)[1])
    return reshape(total, site.shape)


@rule("log_softmax _log_softmax")
def log_softmax(site: Site, x: Term, axis: int, *_: object) -> Term:
    return phrase("{0} - {1}", *_shifted(x, axis, reduced("max", x, axis)))


@rule("softmax _softmax")
def softmax(site: Site, x: Term, axis: int, *_: object) -> Term:
    rows = x if x.rank else reshape(x, [1])
    return reshape(phrase("softmax({0}, dim={1})", rows, axis, kind=Kind.REDUCTION), x.shape)


@rule("_safe_softmax")
def safe_softmax(site: Site, x: Term, axis: int, *_: object) -> Term:
    return phrase("where({0} == -inf, 0.0, {1})", reduced("max", x, axis), softmax(site, x, axis))


@rule("linalg_vector_norm")
def _vector_norm(site: Site, x: Term, order: float, axes: Axes, *_: object) -> Term:
    if math.isinf(order):
        return _plain("max" if order > 0 else "min", site, phrase("abs({0})", x), axes)
    term, root = {0: ("f32({0} != 0)", ""), 1: ("abs({0})", ""), 2: ("{0} * {0}", "sqrt({0})")}.get(
        int(order) if order == int(order) else -1, ("abs({0}) ** {1}", "{0} ** (1 / {1})")
    )
    total = _plain("sum", site, phrase(term, x, order), axes)
    return phrase(root, total, order) if root else total


@rule("cdist _cdist_forward")
def _distances(site: Site, left: Term, right: Term, order: float, _: object) -> Term:
    pairs = views.unsqueeze(left, left.rank - 1), views.unsqueeze(right, right.rank - 2)
    return _vector_norm(site, phrase("{0} - {1}", *pairs), order, -1)


def _affine(x: Term, weight: Term | None, bias: Term | None, trailing: int = 0) -> Term:
    """`trailing` axes of `x` follow those of the weight."""
    for text, operand in (("{0} * {1}", weight), ("{0} + {1}", bias)):
        x = phrase(text, x, reshape(operand, (*operand.shape, *[ONE] * trailing))) if operand else x
    return x


def _standardised(x: Term, axes: Axes, eps: Operand) -> tuple[Term, Term, Term]:
    mean, centred, variance = _moments(x, axes)
    scale = phrase("rsqrt({0} + {1})", variance, eps)
    return phrase("{0} * {1}", centred, scale), mean, scale


@rule("native_layer_norm")
def _layer_norm(
    site: Site, x: Term, shape: Sequence[object], weight: Term | None, bias: Term | None, eps: Operand, *_: object
) -> tuple[Term, Term, Term]:
    standard, mean, scale = _standardised(x, range(-len(shape), 0), eps)
    return _affine(standard, weight, bias), mean, scale


rule("layer_norm")(lambda *arguments: _layer_norm(*arguments)[0])


@rule("_fused_rms_norm")
def _rms_norm(site: Site, x: Term, shape: Sequence[object], weight: Term | None, eps: Operand) -> tuple[Term, Term]:
    scale = phrase("rsqrt({0} + {1})", reduced("mean", phrase("{0} * {0}", x), range(-len(shape), 0)), eps)
    return _affine(phrase("{0} * {1}", x, scale), weight, None), scale


rule("rms_norm")(lambda *arguments: _rms_norm(*arguments)[0])


@rule("group_norm")
def _group_norm(
    site: Site, x: Term, groups: int, weight: Term | None, bias: Term | None, eps: Operand, *_: object
) -> Term:
    grouped = reshape(x, (x.shape[0], groups, product(x.shape[1:]) // groups))
    return _affine(reshape(_standardised(grouped, -1, eps)[0], x.shape), weight, bias, x.rank - 2)


@rule("native_group_norm")
def _native_group_norm(
    site: Site, x: Term, weight: Term | None, bias: Term | None, *settings: int
) -> tuple[Term, None, None]:
    return _group_norm(site, x, settings[3], weight, bias, settings[4]), None, None


def _channel_norm(
    first: int,
    site: Site,
    x: Term,
    weight: Term | None,
    bias: Term | None,
    mean: Term | None,
    variance: Term | None,
    training: bool,
    _: object,
    eps: Operand,
    *__: object,
) -> Term:
    """Its own statistics are taken over the batch too if `first` is 0."""
    if training and mean:
        raise unsupported("it updates running statistics: call .eval() on the module first")
    if training or not (mean and variance):
        return _affine(_standardised(x, [*range(first, 1), *range(2, x.rank)], eps)[0], weight, bias, x.rank - 2)
    scale = _affine(phrase("rsqrt({0} + {1})", variance, eps), weight, None)
    centred = phrase("{0} - {1}", x, reshape(mean, (*mean.shape, *[ONE] * (x.rank - 2))))
    return _affine(centred, scale, bias, x.rank - 2)


rule("batch_norm")(partial(_channel_norm, 0))
rule("instance_norm")(partial(_channel_norm, 1))


@rule("native_batch_norm _native_batch_norm_legit.default _native_batch_norm_legit_functional cudnn_batch_norm")
def _native_batch_norm(site: Site, *arguments: object) -> list[Term | None]:
    return [_channel_norm(0, site, *arguments), *[None] * (len(site.shapes) - 1)]  # type: ignore[arg-type]


rule("_native_batch_norm_legit_no_training _batch_norm_no_update")(
    lambda site, *given: _native_batch_norm(site, *given[:5], False, *given[5:])
)
rule("_native_batch_norm_legit.no_stats")(
    lambda site, *given: _native_batch_norm(site, *given[:3], None, None, *given[3:])
)


@rule("glu")
def _glu(site: Site, x: Term, axis: int) -> Term:
    half = site.shape[axis]
    return phrase("{0} * sigmoid({1})", views.window(x, axis, 0, half), views.window(x, axis, half, half))
