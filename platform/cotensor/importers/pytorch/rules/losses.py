"""Losses."""

from functools import partial

from cotensor.importers.pytorch.rules.pointwise import log1p, softplus
from cotensor.importers.pytorch.rules.reductions import log_softmax, reduced
from cotensor.importers.pytorch.rules.shapes import gather
from cotensor.importers.pytorch.rules.table import Site, rule
from cotensor.importers.pytorch.terms import Kind, Operand, Term, phrase
from cotensor.importers.pytorch.views import reshape, unsqueeze
from cotensor_world.sizes import ONE

_NONE, _MEAN = 0, 1
_OF_DIFFERENCE = {
    "mse_loss": "{0} * {0}",
    "l1_loss": "abs({0})",
    "huber_loss": "where(abs({0}) < {1}, 0.5 * {0} * {0}, {1} * (abs({0}) - 0.5 * {1}))",
    "smooth_l1_loss": "where(abs({0}) < {1}, 0.5 * {0} * {0} / {1}, abs({0}) - 0.5 * {1})",
}


def _total(losses: Term, reduction: int, weight: Term | None = None) -> Term:
    losses = phrase("{0} * {1}", losses, weight) if weight else losses
    return losses if reduction == _NONE else reshape(reduced("mean" if reduction == _MEAN else "sum", losses, None), ())


def _of_difference(text: str, site: Site, x: Term, target: Term, reduction: int, *settings: Operand) -> Term:
    return _total(phrase(text, phrase("{0} - {1}", x, target), *settings), reduction)


for _name, _text in _OF_DIFFERENCE.items():
    rule(_name)(partial(_of_difference, _text))


@rule("kl_div")
def _kl_div(site: Site, x: Term, target: Term, reduction: int, logarithmic: bool) -> Term:
    text = "exp({1}) * ({1} - {0})" if logarithmic else "where({1} == 0, 0.0, {1} * log({1})) - {1} * {0}"
    return _total(phrase(text, x, target), reduction)


@rule("binary_cross_entropy")
def _binary(site: Site, x: Term, target: Term, weight: Term | None, reduction: int) -> Term:
    text = "({1} - 1) * maximum({2}, -100) - {1} * maximum(log({0}), -100)"
    return _total(phrase(text, x, target, log1p(phrase("-{0}", x))), reduction, weight)


@rule("binary_cross_entropy_with_logits")
def _logits(site: Site, x: Term, target: Term, weight: Term | None, positive: Term | None, reduction: int) -> Term:
    text = "(1 - {1}) * {0} + " + ("(({3} - 1) * {1} + 1) * {2}" if positive else "{2}")
    return _total(phrase(text, x, target, softplus(phrase("-{0}", x)), positive), reduction, weight)


def _by_class(weight: Term, scores: Term) -> Term:
    return reshape(weight, (*weight.shape, *[ONE] * (scores.rank - 2)))


def _likelihood(
    site: Site, scores: Term, labels: Term, weight: Term | None, reduction: int, ignored: int, smoothing: float = 0
) -> tuple[Term, Term]:
    """The loss, and the total weight of the labels that count."""
    axis, counts = int(scores.rank > 1), phrase("{0} != {1}", labels, ignored)
    classes = phrase("where({0}, {1}, 0)", counts, labels)
    weighted = phrase("{0} * {1}", scores, _by_class(weight, scores)) if weight else scores
    chosen = reshape(gather(site, weighted, axis, unsqueeze(classes, axis)), labels.shape)
    if smoothing:
        spread = reshape(reduced("mean", weighted, axis), labels.shape)
        chosen = phrase("(1 - {2}) * {0} + {2} * {1}", chosen, spread, smoothing)
    losses = phrase("where({0}, -{1}, 0.0)", counts, chosen)
    text = "where({0}, take({1}, {2}), 0.0)" if weight else "f32({0})"
    shares = phrase(text, counts, *([weight, classes] if weight else []), kind=Kind.TAKE if weight else Kind.POINTWISE)
    mass = reshape(reduced("sum", shares, None), ())
    if reduction == _NONE:
        return losses, mass
    total = reshape(reduced("sum", losses, None), ())
    return (phrase("{0} / {1}", total, mass) if reduction == _MEAN else total), mass


rule("nll_loss_forward nll_loss2d_forward")(_likelihood)
rule("nll_loss nll_loss_nd nll_loss2d")(lambda *arguments: _likelihood(*arguments)[0])


@rule("cross_entropy_loss")
def _cross_entropy(
    site: Site, logits: Term, target: Term, weight: Term | None, reduction: int, ignored: int, smoothing: float
) -> Term:
    axis = int(logits.rank > 1)
    scores = log_softmax(site, logits, axis)
    if not target.dtype.is_float:
        return _likelihood(site, scores, target, weight, reduction, ignored, smoothing)[0]
    if smoothing:
        target = phrase("{0} * (1 - {1}) + {1} / {2}", target, smoothing, logits.shape[axis])
    target = phrase("{0} * {1}", target, _by_class(weight, scores)) if weight else target
    losses = phrase("-{0}", reduced("sum", phrase("{0} * {1}", scores, target), axis))
    return _total(reshape(losses, logits.shape[:axis] + logits.shape[axis + 1 :]), reduction)
