"""Writes at indices from data. The language only reads at those, so each element looks for the index that names it."""

from collections.abc import Sequence

from cotensor.importers.pytorch.rules.pointwise import scaled
from cotensor.importers.pytorch.rules.reductions import reduced
from cotensor.importers.pytorch.rules.shapes import checked, gather, take
from cotensor.importers.pytorch.rules.table import Site, rule, unsupported
from cotensor.importers.pytorch.terms import Operand, Term, constant, phrase
from cotensor.importers.pytorch.views import along, expand, flatten, ramp, reshape, unexpanded, unsqueeze, window
from cotensor_world.dtypes import DType
from cotensor_world.sizes import ONE

_MOST_LOOKS = 64
"""For each element of the larger of the tensor and the values."""


def _written(site: Site, x: Term, axis: int, index: Term, values: Term, adds: bool) -> Term:
    """`index` broadcasts against `values`, which differ from `x` only along the axis. The last write wins."""
    hit = phrase("{0} == {1}", unsqueeze(checked(index, x.shape[axis]), axis + 1), ramp(x, axis))
    places = (*index.shape[:axis], x.shape[axis], *index.shape[axis + 1 :])
    if values.shape[axis] == ONE:
        return phrase("where({0}, {1}" + " + {2}" * adds + ", {2})", reshape(hit, places), unexpanded(values), x)
    looks = phrase("where({0}, {1}, 0)", hit, unsqueeze(values, axis + 1)) if adds else hit
    work, *held = (term.elements.bounds(site.dims)[1] for term in (looks, x, values))
    if work > _MOST_LOOKS * max(held):
        raise unsupported(f"each element would have to look through over {_MOST_LOOKS} indices")
    if adds:
        return phrase("{0} + {1}", x, reshape(reduced("sum", looks, axis), x.shape))
    last = reshape(reduced("max", phrase("where({0}, {1}, -1)", hit, ramp(hit, axis)), axis), places)
    source = phrase("maximum({0}, 0)", last)
    if (single := constant(unexpanded(values), site.dims)).elements == ONE:
        picked = single
    elif last.elements == x.shape[axis]:
        picked = take(values, flatten(source), axis)
    else:
        picked = gather(site, values, axis, source)
    return phrase("where({0} >= 0, {1}, {2})", last, picked, x)


def _slices(site: Site, x: Term, axis: int, index: Term, values: Term, adds: bool) -> Term:
    axis, count = along(x, axis), index.elements
    lined = reshape(index, [count if other == axis else ONE for other in range(x.rank)])
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    spread = reshape(expand(values, shape), (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    return _written(site, x, axis, lined, spread, adds)


@rule("index_put _unsafe_index_put")
def _index_put(site: Site, x: Term, indices: Sequence[Term | None], values: Term, adds: bool) -> Term:
    (axis, index), *others = ((axis, index) for axis, index in enumerate(indices) if index)
    if others or values.rank > x.rank - 1 + index.rank:
        raise unsupported("it writes at indices along more than one axis")
    if index.dtype is not DType.BOOL:
        return _slices(site, x, axis, index, values, adds)
    if values.elements != ONE:
        raise unsupported("a mask as an index gives a shape that depends on data")
    mask = reshape(index, (*index.shape, *[ONE] * (x.rank - axis - index.rank)))
    return phrase("where({0}, {1}" + " + {2}" * adds + ", {2})", mask, reshape(values, ()), x)


@rule("index_copy index_fill")
def _index_copy(site: Site, x: Term, axis: int, index: Term, values: Operand) -> Term:
    return _slices(site, x, axis, flatten(index), constant(values, site.dims), False)


@rule("index_add")
def _index_add(site: Site, x: Term, axis: int, index: Term, values: Term, alpha: Operand) -> Term:
    return _slices(site, x, axis, flatten(index), constant(scaled(values, alpha), site.dims), True)


def _scatter(site: Site, x: Term, axis: int, index: Term, values: Operand, adds: bool = False) -> Term:
    axis, source = along(x, axis), constant(values, site.dims)
    if any(size != x.shape[other] for other, size in enumerate(index.shape) if other != axis):
        raise unsupported("its indices cover only a part of another axis")
    for other in range(source.rank):
        source = window(source, other, 0, index.shape[other])
    return _written(site, x, axis, index, expand(source, index.shape), adds)


rule("scatter.src scatter.value")(_scatter)
rule("scatter_add")(lambda *arguments: _scatter(*arguments, adds=True))  # type: ignore[misc]
