"""Complex numbers as pairs of real terms, as far as rotary embeddings use them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cotensor.importers.pytorch.rules import RULES, Site, unsupported
from cotensor.importers.pytorch.terms import Operand, Term, phrase
from cotensor.importers.pytorch.views import expand, join, reshape, unexpanded, unsqueeze, window

_MOVES = "alias clone view.default _unsafe_view reshape squeeze unsqueeze expand permute transpose.int slice select"
_LOOK_UPS = "index.Tensor index_select"


@dataclass(frozen=True)
class Pair:
    real: Term
    imaginary: Term

    @staticmethod
    def of(both: Term) -> "Pair":
        """From a last axis of extent 2."""
        return Pair(*(reshape(window(both, -1, at, 1), both.shape[:-1]) for at in (0, 1)))

    def each(self, change: Callable[[Term], Any]) -> "Pair":
        return Pair(change(self.real), change(self.imaginary))


def _product(left: Pair | Operand, right: Pair | Operand) -> Pair:
    if isinstance(left, Pair) and isinstance(right, Pair):
        parts = [unexpanded(part) for side in (left, right) for part in (side.real, side.imaginary)]
        return Pair(phrase("{0} * {2} - {1} * {3}", *parts), phrase("{0} * {3} + {1} * {2}", *parts))
    pair, factor = (left, right) if isinstance(left, Pair) else (right, left)
    if not isinstance(pair, Pair) or isinstance(factor, complex):
        raise unsupported("it multiplies by a complex number that is no tensor")
    return pair.each(lambda part: phrase("{0} * {1}", part, factor))


_MAKERS: dict[str, Callable[..., Pair]] = {
    "view_as_complex": Pair.of,
    "complex": Pair,
    "polar": lambda size, angle: Pair(
        *(phrase(f"{{0}} * {f}({{1}})", unexpanded(size), angle) for f in ("cos", "sin"))
    ),
    "_conj": lambda x: Pair(x.real, phrase("-{0}", x.imaginary)),
    "mul": _product,
}


def applied(name: str, key: str | None, site: Site, operands: Sequence[Any]) -> Pair | Term:
    """An operator that takes or gives complex numbers. `key` is that of its rule for reals."""
    x, *rest = operands
    if name == "view_as_real":
        return join([unsqueeze(part, part.rank) for part in (x.real, x.imaginary)], -1)
    if name in _MAKERS:
        return _MAKERS[name](*operands).each(lambda part: expand(part, site.shape))
    if key is None or key not in f"{_MOVES} {_LOOK_UPS}".split() or not isinstance(x, Pair):
        raise unsupported("complex numbers can only be made, rearranged and multiplied")
    return x.each(lambda part: RULES[key](site, part, *rest))
