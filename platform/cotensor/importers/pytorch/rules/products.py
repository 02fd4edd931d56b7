"""Matrix products and attention."""

from collections.abc import Sequence
from string import ascii_letters

from cotensor.importers.pytorch import views
from cotensor.importers.pytorch.casts import cast
from cotensor.importers.pytorch.cutting import everything
from cotensor.importers.pytorch.rules.pointwise import scaled
from cotensor.importers.pytorch.rules.reductions import reduced, softmax
from cotensor.importers.pytorch.rules.table import Site, rule, unsupported
from cotensor.importers.pytorch.terms import Kind, Operand, Term, constant, phrase, stored_as
from cotensor.importers.pytorch.views import expand, ramp, reshape, swap, transpose, unsqueeze
from cotensor_world.dtypes import DType
from cotensor_world.sizes import ONE, product


def multiply(left: Term, right: Term) -> Term:
    """`left @ right`, with no copy of an operand whose heads are repeated."""
    if min(left.rank, right.rank) < 2:
        return phrase("{0} @ {1}", left, right, kind=Kind.PRODUCT)
    if right.kind is Kind.REPEAT and left.rank == right.rank:
        axis, count = right.detail
        if axis < right.rank - 2 and left.shape[axis] == right.shape[axis]:
            grouped = reshape(left, (*left.shape[:axis], left.shape[axis] // count, count, *left.shape[axis + 1 :]))
            result = multiply(grouped, unsqueeze(right.args[0], axis + 1))
            return reshape(result, (*result.shape[:axis], left.shape[axis], *result.shape[axis + 2 :]))
    if right.rank == 2 and left.kind is Kind.TRANSPOSE and left.detail[-1] == left.rank - 1:
        return transpose(multiply(left.args[0], right), left.detail)  # as they lie, its batches are one run of rows
    cores = [_unbatched(side) for side in (left, right)]
    result = phrase("{0} @ {1}", *cores, kind=Kind.PRODUCT)
    batch = phrase("{0} @ {1}", left, right).shape
    return expand(result, batch)


def _unbatched(x: Term) -> Term:
    return x.args[0] if x.kind is Kind.EXPAND and x.args[0].shape[-2:] == x.shape[-2:] else x


@rule("matmul mm.default bmm.default mv dot _int_mm")
def _matmul(site: Site, left: Term, right: Term) -> Term:
    return multiply(left, right)


@rule("linear")
def _linear(site: Site, x: Term, weight: Term, bias: Term | None) -> Term:
    result = multiply(x, swap(weight) if weight.rank > 1 else weight)
    return phrase("{0} + {1}", result, bias) if bias else result


@rule("addmm.default baddbmm.default addmv")
def _addmm(site: Site, bias: Term, left: Term, right: Term, beta: Operand, alpha: Operand) -> Term:
    result = constant(scaled(multiply(left, right), alpha), site.dims)
    return result if beta == 0 else phrase("{0} + {1}", result, scaled(views.unexpanded(bias), beta))


@rule("_scaled_mm.default")
def _scaled_mm(
    site: Site, left: Term, right: Term, first: Term, second: Term, bias: Term | None, *rest: object
) -> Term:
    if rest[0] is not None:
        raise unsupported("it scales its result")
    result = phrase("{0} * {1} * {2}", multiply(left, right), first, second)
    return phrase("{0} + {1}", result, bias) if bias else result


def _subscripts(equation: str, operands: Sequence[Term]) -> tuple[list[str], str]:
    """A letter for every axis of each operand, and of the result."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    written = given.split(",")
    hidden = [x.rank - len(text.replace("...", "")) for text, x in zip(written, operands, strict=True)]
    spare = "".join(letter for letter in ascii_letters if letter not in equation)[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in ascii_letters if given.count(letter) == 1))
    names = [text.replace("...", spare[len(spare) - count :]) for text, count in zip(written, hidden, strict=True)]
    if any(len(set(name)) < len(name) for name in names):
        raise unsupported("a letter stands twice in one operand")
    return names, result.replace("...", spare)


def _arranged(x: Term, names: str, groups: Sequence[str]) -> Term:
    """With one axis for each group of letters. A letter that it lacks has extent 1."""
    extents = dict(zip(names, x.shape, strict=True))
    x = transpose(x, [names.index(letter) for letter in "".join(groups) if letter in names])
    return reshape(x, [product(extents.get(letter, ONE) for letter in group) for group in groups])


def _summed(x: Term, names: str, wanted: str) -> tuple[Term, str]:
    """Without the axes that nothing else has, nor those of extent 1."""
    if lone := [axis for axis, letter in enumerate(names) if letter not in wanted and x.shape[axis] != ONE]:
        x = reduced("sum", x, lone)
    kept = [axis for axis, size in enumerate(x.shape) if size != ONE]
    return reshape(x, [x.shape[axis] for axis in kept]), "".join(names[axis] for axis in kept)


def _contracted(left: Term, first: str, right: Term, second: str, wanted: str) -> tuple[Term, str]:
    (left, first), (right, second) = _summed(left, first, second + wanted), _summed(right, second, first + wanted)
    # Again, as a letter is now alone if it had extent 1 on the other side.
    (left, first), (right, second) = _summed(left, first, second + wanted), _summed(right, second, first + wanted)
    depth = "".join(letter for letter in first if letter in second and letter not in wanted)
    names = "".join(dict.fromkeys(letter for letter in wanted if letter in first + second))
    if not depth:
        return phrase("{0} * {1}", _arranged(left, first, names), _arranged(right, second, names)), names
    batch = "".join(letter for letter in names if letter in first and letter in second)
    rows, cols = ("".join(letter for letter in own if letter not in batch + depth) for own in (first, second))
    extents = dict(zip(first + second, left.shape + right.shape, strict=True))
    outer, row = rows[:-1], rows[-1:]
    result = multiply(
        _arranged(left, first, [*batch, *outer, row, depth]), _arranged(right, second, [*batch, *outer, depth, cols])
    )
    return reshape(result, [extents[letter] for letter in batch + rows + cols]), batch + rows + cols


@rule("einsum")
def _einsum(site: Site, equation: str, operands: Sequence[Term], *_: object) -> Term:
    names, wanted = _subscripts(equation, operands)
    x, own = operands[0], names[0]
    for number in range(1, len(operands)):
        x, own = _contracted(x, own, operands[number], names[number], wanted + "".join(names[number + 1 :]))
    return _arranged(*_summed(x, own, wanted), wanted)


@rule("bilinear")
def _bilinear(site: Site, left: Term, right: Term, weight: Term, bias: Term | None) -> Term:
    result = _einsum(site, "...i,oij,...j->...o", [left, weight, right])
    return phrase("{0} + {1}", result, bias) if bias else result


def _hides_rows(mask: Term) -> bool:
    """Whether it could hide every key from some query. Without data in it, the comparison would have found that."""
    return any(part.kind is Kind.INPUT for part in everything([mask]))


@rule("scaled_dot_product_attention")
def _attention(
    site: Site,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None,
    chance: float,
    causal: bool,
    scale: Operand | None,
    *_: object,
) -> Term:
    if chance:
        raise unsupported("its dropout draws random numbers")
    if q.rank > 2 and k.rank > 2:
        k, v = (x if x.shape[-3] == ONE else _heads(x, q) for x in (k, v))
    text = "{0} / sqrt({2})" if scale is None else "{0} * {1}"
    scores, seen = phrase(text, multiply(q, swap(k)), scale, q.shape[-1]), None
    if causal:
        scores = phrase("where({0} >= {1}, {2}, -inf)", ramp(scores, -2), ramp(scores, -1), scores)
    if mask:
        mask = constant(views.unexpanded(mask), site.dims)
        seen = mask if mask.dtype is DType.BOOL else phrase("{0} != -inf", mask)
        scores = phrase("where({1}, {0}, -inf)" if mask.dtype is DType.BOOL else "{0} + {1}", scores, mask)
    result = multiply(stored_as(softmax(site, scores, -1), q.dtype, "weights"), v)
    if mask and seen and _hides_rows(mask):
        return phrase("where({0}, {1}, 0.0)", cast(reduced("max", seen, -1), DType.BOOL), result)
    return result


def _heads(x: Term, queries: Term) -> Term:
    count = (queries.shape[-3] // x.shape[-3]).constant
    return views.repeat(x, x.rank - 3, count) if count else x


def _fused(site: Site, *arguments: object) -> list[Term | None]:
    return [_attention(site, *arguments), *[None] * (len(site.shapes) - 1)]  # type: ignore[arg-type]


rule("_scaled_dot_product_flash_attention_for_cpu")(
    lambda site, q, k, v, chance, causal, mask, scale: _fused(site, q, k, v, mask, chance, causal, scale)
)
rule("_scaled_dot_product_flash_attention.default")(
    lambda site, q, k, v, chance, causal, _, scale: _fused(site, q, k, v, None, chance, causal, scale)
)
rule("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")(
    lambda site, q, k, v, mask, _, chance, causal, *rest: _fused(site, q, k, v, mask, chance, causal, rest[-1])
)
