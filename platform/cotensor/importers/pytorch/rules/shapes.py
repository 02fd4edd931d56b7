"""Views, joins, new tensors and look-ups."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate

from cotensor.importers.pytorch import views
from cotensor.importers.pytorch.casts import cast
from cotensor.importers.pytorch.rules.table import Site, rule, unsupported
from cotensor.importers.pytorch.terms import Kind, Operand, Term, constant, phrase
from cotensor.importers.pytorch.views import along, expand, fixed, join, ramp, reshape, transpose, window
from cotensor_world.dtypes import DType
from cotensor_world.sizes import ONE, ZERO, Size, product

Extent = Size | int
MOST_TAPS = 32
"""Of a window that is written out, element by element."""


@rule("alias clone contiguous detach detach_ lift_fresh lift_fresh_copy resolve_conj resolve_neg view_of positive")
@rule("view.default _unsafe_view reshape flatten unflatten squeeze unsqueeze view_as reshape_as")
def _reshape(site: Site, x: Term, *_: object) -> Term:
    return reshape(x, site.shape)


@rule("expand expand_as broadcast_to")
def _expand(site: Site, x: Term, *_: object) -> Term:
    return expand(x, site.shape)


@rule("broadcast_in_dim")
def _broadcast_in_dim(site: Site, x: Term, _: object, axes: Sequence[int]) -> Term:
    spread = [x.shape[axes.index(axis)] if axis in axes else ONE for axis in range(len(site.shape))]
    return expand(reshape(x, spread), site.shape)


@rule("permute")
def _permute(site: Site, x: Term, order: Sequence[int]) -> Term:
    return transpose(x, order)


@rule("transpose.int t")
def _transpose(site: Site, x: Term, first: int = 0, second: int = -1) -> Term:
    return views.swap(x, first, second)


def _from_start(x: Term, axis: int, position: Extent | None) -> Size:
    if isinstance(position, Term):
        raise unsupported("a position comes from data")
    start = Size.of(position or 0)
    start = start + x.shape[axis] if start.bounds(x.dims)[1] < 0 else start
    return ZERO if start.bounds(x.dims)[1] < 0 else start


@rule("slice")
def _slice(site: Site, x: Term, axis: int, start: Extent | None, _: object, step: int) -> Term:
    return window(x, axis, _from_start(x, axis, start), site.shape[axis], step)


@rule("select")
def _select(site: Site, x: Term, axis: int, index: Extent) -> Term:
    return reshape(window(x, axis, _from_start(x, axis, index), 1), site.shape)


@rule("split split_with_sizes unsafe_split unsafe_split_with_sizes chunk")
def _split(site: Site, x: Term, _: object, axis: int) -> list[Term]:
    lengths = [shape[axis] for shape in site.shapes]
    return [window(x, axis, *span) for span in zip(accumulate(lengths, initial=ZERO), lengths, strict=False)]


@rule("unbind")
def _unbind(site: Site, x: Term, axis: int) -> list[Term]:
    return [_select(site, x, axis, index) for index in range(len(site.shapes))]


@rule("unfold")
def _unfold(site: Site, x: Term, axis: int, length: int, step: int) -> Term:
    if length > MOST_TAPS:
        raise unsupported(f"its windows are over {MOST_TAPS} long")
    taps = [window(x, axis, tap, site.shape[along(x, axis)], step) for tap in range(length)]
    return _stack(site, taps, -1)


@rule("flip")
def _flip(site: Site, x: Term, axes: Sequence[int]) -> Term:
    return reduce(views.flip, axes, x)


@rule("roll")
def _roll(site: Site, x: Term, shifts: Sequence[int], axes: Sequence[int]) -> Term:
    x = x if axes else views.flatten(x)
    for shift, axis in zip(shifts, axes or [0], strict=True):
        extent = x.shape[axis]
        moved = Size.of(shift % extent.offset) if extent.constant else Size.of(shift) if shift >= 0 else extent + shift
        if moved != ZERO:
            x = join([window(x, axis, extent - moved, moved), window(x, axis, 0, extent - moved)], axis)
    return reshape(x, site.shape)


@rule("cat concat concatenate")
def _cat(site: Site, parts: Sequence[Term | None], axis: int) -> Term:
    return join([part for part in parts if part], axis)


@rule("stack")
def _stack(site: Site, parts: Sequence[Term], axis: int) -> Term:
    return join([views.unsqueeze(part, axis % len(site.shape)) for part in parts], axis)


@rule("repeat")
def _repeat(site: Site, x: Term, counts: Sequence[Extent]) -> Term:
    for axis, count in enumerate(views.sizes(counts)):
        x = reshape(x, (ONE,) * (len(counts) - x.rank) + x.shape)
        before, rest = x.shape[:axis], x.shape[axis:]
        x = reshape(expand(views.unsqueeze(x, axis), (*before, count, *rest)), (*before, count * rest[0], *rest[1:]))
    return x


@rule("repeat_interleave.self_int")
def _repeat_interleave(site: Site, x: Term, count: Extent, axis: int | None, _: object) -> Term:
    x = views.flatten(x) if axis is None else x
    return views.repeat(x, along(x, axis or 0), fixed(count, "the number of repeats"))


@rule("copy")
def _copy(site: Site, _: Term, source: Term, *__: object) -> Term:
    return expand(cast(source, site.dtype), site.shape)


@rule("slice_scatter")
def _slice_scatter(site: Site, x: Term, part: Term, axis: int, start: Extent | None, _: object, step: int) -> Term:
    first, length = _from_start(x, axis, start), part.shape[axis]
    if step != 1:
        offset = phrase("{0} - {1}", ramp(x, axis), first)
        inside = phrase("({0} >= 0) & ({0} < {1}) & ({0} // {2} * {2} == {0})", offset, length * step, step)
        spread = views.repeat(part, along(x, axis), step)
        spread = padded(spread, axis, first, x.shape[axis] - first - length * step, 0)
        return phrase("where({0}, {1}, {2})", inside, spread, x)
    before, after = ((ZERO, first),), ((first + length, x.shape[axis] - first - length),)
    kept = [[window(x, axis, *span) for span in side if span[1] != ZERO] for side in (before, after)]
    return join([*kept[0], part, *kept[1]], axis)


@rule("select_scatter")
def _select_scatter(site: Site, x: Term, part: Term, axis: int, index: Extent) -> Term:
    return _slice_scatter(site, x, views.unsqueeze(part, along(x, axis)), axis, index, None, 1)


def padded(x: Term, axis: int, before: Extent, after: Extent, value: Operand) -> Term:
    """A negative amount crops."""
    axis, ends = along(x, axis), views.sizes((before, after))
    cropped = [-end if end.bounds(x.dims)[1] < 0 else ZERO for end in ends]
    x = window(x, axis, cropped[0], x.shape[axis] - cropped[0] - cropped[1])
    filler = constant(value, x.dims)
    sides = [
        [expand(filler, (*x.shape[:axis], end, *x.shape[axis + 1 :]))] if end.bounds(x.dims)[1] > 0 else []
        for end in ends
    ]
    return join([*sides[0], x, *sides[1]], axis)


def _bordered(x: Term, axis: int, before: int, after: int, mode: str) -> Term:
    extent = x.shape[axis]

    def side(count: int, last: bool) -> Term:
        if mode == "replicate":
            return views.repeat(window(x, axis, extent - 1 if last else 0, 1), axis, count)
        if mode == "reflect":
            return views.flip(window(x, axis, extent - 1 - count if last else 1, count), axis)
        return window(x, axis, 0 if last else extent - count, count)

    return join([*([side(before, False)] if before else []), x, *([side(after, True)] if after else [])], axis)


@rule("pad")
def _pad(site: Site, x: Term, amounts: Sequence[int], mode: str, value: float | None) -> Term:
    for axis, before, after in zip(reversed(range(x.rank)), amounts[::2], amounts[1::2], strict=False):
        if mode == "constant":
            x = padded(x, axis, before, after, (value or 0) if x.dtype.is_float else int(value or 0))
        else:
            x = _bordered(x, axis, before, after, mode)
    return x


@rule("constant_pad_nd")
def _constant_pad(site: Site, x: Term, amounts: Sequence[int], value: float) -> Term:
    return _pad(site, x, amounts, "constant", value)


def _triangle(relation: str, site: Site, x: Term, diagonal: Extent) -> Term:
    rows = ramp(x, -2) if diagonal == 0 else phrase("{0} + {1}", ramp(x, -2), diagonal)
    zero = False if x.dtype is DType.BOOL else 0
    kept = phrase(f"where({{0}} {relation} {{1}}, {{2}}, {{3}})", ramp(x, -1), rows, views.unexpanded(x), zero)
    return expand(kept, site.shape)


rule("tril")(partial(_triangle, "<="))
rule("triu")(partial(_triangle, ">="))


@rule("diagonal")
def _diagonal(site: Site, x: Term, offset: int, first: int, second: int) -> Term:
    pair = along(x, first), along(x, second)
    x = transpose(x, [*(axis for axis in range(x.rank) if axis not in pair), *pair])
    width = fixed(x.shape[-1], "the width")
    return window(views.flatten(x, x.rank - 2), -1, max(offset, -offset * width), site.shape[-1], width + 1)


def _filled(site: Site, value: Operand) -> Term:
    if isinstance(value, int | float):
        value = float(value) if site.dtype.is_float else bool(value) if site.dtype is DType.BOOL else int(value)
    filler = constant(value, site.dims)
    return expand(filler if filler.dtype.is_float == site.dtype.is_float else cast(filler, site.dtype), site.shape)


rule("zeros zeros_like new_zeros zero")(lambda site, *_: _filled(site, 0))
rule("empty empty_like new_empty empty_strided new_empty_strided empty_permuted")(lambda site, *_: _filled(site, 0))
rule("ones ones_like new_ones")(lambda site, *_: _filled(site, 1))
rule("full full_like fill")(lambda site, _, value, *__: _filled(site, value))
rule("new_full")(lambda site, _, __, value, *___: _filled(site, value))
rule("scalar_tensor")(lambda site, value, *_: _filled(site, value))


@rule("arange.start_step")
def _arange(site: Site, start: Operand, _: object, step: Operand, *__: object) -> Term:
    text = "arange({0})" + " * {1}" * (step != 1) + " + {2}" * (start != 0)
    return phrase(text, site.shape[0], step, start, dims=site.dims)


rule("arange.default")(lambda site, *_: _arange(site, 0, None, 1))
rule("arange.start")(lambda site, start, *_: _arange(site, start, None, 1))


@rule("eye")
def _eye(site: Site, *_: object) -> Term:
    return phrase("arange({0})[:, None] == arange({1})", *site.shape, dims=site.dims)


@rule("one_hot")
def _one_hot(site: Site, labels: Term, _: object) -> Term:
    return phrase("{0}[..., None] == arange({1})", labels, site.shape[-1])


def take(x: Term, indices: Term, axis: int) -> Term:
    return phrase("take({0}, {1}, axis={2})", x, indices, along(x, axis), kind=Kind.TAKE)


@rule("embedding")
def _embedding(site: Site, table: Term, indices: Term, *_: object) -> Term:
    return take(table, indices, 0)


@rule("index_select")
def _index_select(site: Site, x: Term, axis: int, indices: Term) -> Term:
    return reshape(take(x, indices, axis), site.shape)


def checked(index: Term, extent: Size) -> Term:
    """Counted from the start. A take makes the call fail if it is outside, and shows the verifier what to draw."""
    inside = index.limits[0] >= 0 and index.limits[1] < extent.bounds(index.dims)[0]
    return index if inside else take(phrase("arange({0})", extent, dims=index.dims), index, 0)


def _flat_position(indices: Sequence[Term], extents: Sequence[Size]) -> Term:
    position = indices[0]
    for index, extent in zip(indices[1:], extents[1:], strict=True):
        position = phrase("{0} * {1} + {2}", position, extent, index)
    return position


@rule("gather")
def gather(site: Site, x: Term, axis: int, indices: Term, *_: object) -> Term:
    if x.rank < 2:
        return take(x, indices, 0)
    each = [ramp(indices, other) for other in range(x.rank)]
    each[axis] = checked(indices, x.shape[axis])
    return take(views.flatten(x), _flat_position(each, x.shape), 0)


@rule("index.Tensor _unsafe_index")
def _index(site: Site, x: Term, indices: Sequence[Term | None]) -> Term:
    given = {axis: index for axis, index in enumerate(indices) if index}
    if any(index.dtype is DType.BOOL for index in given.values()):
        raise unsupported("a mask as an index gives a shape that depends on data")
    first = min(given)
    if max(given) - first >= len(given):
        x, first = transpose(x, [*given, *(axis for axis in range(x.rank) if axis not in given)]), 0
    extents = x.shape[first : first + len(given)]
    merged = reshape(x, (*x.shape[:first], product(extents), *x.shape[first + len(given) :]))
    each = list(map(checked, given.values(), extents)) if len(given) > 1 else [*given.values()]
    return take(merged, _flat_position(each, extents), first)
