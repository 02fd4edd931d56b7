"""Rearrangements of terms. A repeat is kept outermost, where a product can make a broadcast of it."""

from collections.abc import Sequence

from cotensor.importers.pytorch.terms import Kind, Operand, Term, phrase, spelled
from cotensor_world.errors import InputError
from cotensor_world.sizes import ONE, Size, product

Extents = Sequence[Size | int]


def sizes(extents: Extents) -> tuple[Size, ...]:
    return tuple(map(Size.of, extents))


def along(term: Term, axis: int) -> int:
    return axis % max(term.rank, 1)


def reshape(term: Term, extents: Extents) -> Term:
    shape = sizes(extents)
    if shape == term.shape:
        return term
    if term.kind is Kind.RESHAPE:
        return reshape(term.args[0], shape)
    if repeated := _repetition(term):
        source, axis, count = repeated
        after, at = term.shape[axis + 1 :], len(shape) - term.rank + axis
        if at >= 0 and shape[at + 1 :] == after and shape[at].multiple(term.dims) % count == 0:
            return repeat(reshape(source, (*shape[:at], shape[at] // count, *after)), at, count)
    return phrase("reshape({0}, {1})", term, shape, kind=Kind.RESHAPE)


def _repetition(term: Term) -> tuple[Term, int, int] | None:
    if term.kind is Kind.REPEAT:
        return term.args[0], term.detail[0], term.detail[1]
    if term.kind is Kind.EXPAND:
        grown = [axis for axis, size in enumerate(term.shape) if size != term.args[0].shape[axis]]
        if len(grown) == 1 and (count := term.shape[grown[0]].constant):
            return term.args[0], grown[0], count
    return None


def unsqueeze(term: Term, axis: int) -> Term:
    return reshape(term, (*term.shape[:axis], ONE, *term.shape[axis:]))


def _ramp(size: Size, after: int) -> str:
    return f"arange({size})" + (f"[:{', None' * after}]" if after else "")


def expand(term: Term, extents: Extents) -> Term:
    """The language broadcasts only the operands of an operation, so this is one that changes nothing."""
    shape = sizes(extents)
    source = term.args[0] if term.kind is Kind.EXPAND else term
    source = reshape(source, (ONE,) * (len(shape) - source.rank) + source.shape)
    ramps = [_ramp(size, len(shape) - axis - 1) for axis, size in enumerate(shape) if size != source.shape[axis]]
    return phrase(f"where({' + '.join(ramps)} < 0, {{0}}, {{0}})", source, kind=Kind.EXPAND) if ramps else source


def unexpanded(value: Operand) -> Operand:
    return value.args[0] if isinstance(value, Term) and value.kind is Kind.EXPAND else value


def repeat(term: Term, axis: int, count: int) -> Term:
    if count == 1:
        return term
    before, extent, after = term.shape[:axis], term.shape[axis], term.shape[axis + 1 :]
    if extent == ONE:
        return expand(term, (*before, count, *after))
    apart = f"reshape({{0}}, {spelled((*before, extent, ONE, *after))})"
    text = f"reshape(where({_ramp(Size.of(count), len(after))} < 0, {apart}, {apart}), {{1}})"
    return phrase(text, term, (*before, extent * count, *after), kind=Kind.REPEAT, detail=(axis, count))


def transpose(term: Term, order: Sequence[int]) -> Term:
    order = tuple(along(term, axis) for axis in order)
    moved = [axis for axis in order if term.shape[axis] != ONE]
    if term.kind is Kind.TRANSPOSE:
        return transpose(term.args[0], [term.detail[axis] for axis in order])
    if term.kind is Kind.REPEAT:
        return repeat(transpose(term.args[0], order), order.index(term.detail[0]), term.detail[1])
    if term.kind is Kind.EXPAND:
        return expand(transpose(term.args[0], order), [term.shape[axis] for axis in order])
    if moved == sorted(moved):
        return reshape(term, [term.shape[axis] for axis in order])
    last_two = order == (*range(term.rank - 2), term.rank - 1, term.rank - 2)
    text = "transpose({0}, {1})" if not last_two else "{0}.T" if term.rank == 2 else "{0}.mT"
    return phrase(text, term, order, kind=Kind.TRANSPOSE, detail=order)


def swap(term: Term, first: int = -2, second: int = -1) -> Term:
    order = list(range(term.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return transpose(term, order)


def window(term: Term, axis: int, start: Size | int, length: Size | int, step: int = 1) -> Term:
    """`length` elements from `start`, which must all exist."""
    axis, start, length = along(term, axis), Size.of(start), Size.of(length)
    if length == term.shape[axis] and step == 1:
        return term
    stop = start + (length - 1) * step + 1
    span = f"{start if start.terms else ''}:{'' if stop == term.shape[axis] else stop}" + f":{step}" * (step != 1)
    return _subscript(term, axis, span)


def flip(term: Term, axis: int) -> Term:
    return _subscript(term, along(term, axis), "::-1") if term.rank else term


def _subscript(term: Term, axis: int, span: str) -> Term:
    lead = "..., " if 0 < axis == term.rank - 1 else ":, " * axis
    return phrase(f"{{0}}[{lead}{span}]", term, kind=Kind.SLICE, detail=(axis,))


def join(parts: Sequence[Term], axis: int) -> Term:
    if len(parts) == 1:
        return parts[0]
    axis, listed = along(parts[0], axis), ", ".join(f"{{{number}}}" for number in range(len(parts)))
    return phrase(f"concatenate([{listed}], axis={axis})", *parts, kind=Kind.JOIN, detail=(axis,))


def ramp(like: Term, axis: int) -> Term:
    """Each element's position along an axis, in a shape that broadcasts against `like`."""
    axis = along(like, axis)
    return phrase(_ramp(like.shape[axis], like.rank - axis - 1), dims=like.dims)


def flatten(term: Term, first: int = 0) -> Term:
    return reshape(term, (*term.shape[:first], product(term.shape[first:])))


def fixed(size: Size | int, what: str) -> int:
    if (number := Size.of(size).constant) is None:
        raise InputError(f"{what} is {size}, which varies", "Give that dimension one size")
    return number
