"""Cuts a function into regions: about one contraction or attention each, with the cheap work around it.

A **root** is a term that is stored. Its **cone** is what lies between it and the inputs and other roots.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from cotensor.importers.pytorch.terms import VIEWS, Kind, Term
from cotensor_world.region import ordered

_MOST_STEPS, _MOST_DEPTH, _MOST_TENSORS, _MOST_LEVELS = 400, 80, 12, 4
"""Of a cone: operations, their longest chain, tensors read, and reductions that each need the last."""
_HEAVY = frozenset({Kind.REDUCTION, Kind.PRODUCT})
_KEEP_ELEMENTS = frozenset({Kind.RESHAPE, Kind.TRANSPOSE, Kind.WIDEN, Kind.POINTWISE})


def everything(roots: Sequence[Term]) -> tuple[Term, ...]:
    return ordered(roots, lambda term: term.args)


def cone(roots: Sequence[Term], stored: Collection[Term]) -> tuple[list[Term], list[Term]]:
    """What is computed for them, and what is read."""
    terms = ordered(roots, lambda term: term.args if term in roots or term not in stored else ())
    read = [term for term in terms if term.kind is Kind.INPUT or (term in stored and term not in roots)]
    return [term for term in terms if term not in read], read


class _Graph:
    def __init__(self, outputs: Sequence[Term]) -> None:
        self.outputs, self.terms = set(outputs), everything(outputs)
        self.place = {term: number for number, term in enumerate(self.terms)}
        self.users: dict[Term, list[Term]] = defaultdict(list)
        for term in self.terms:
            for arg in term.args:
                self.users[arg].append(term)

    def attention(self, scores: Term) -> list[Term]:
        """The terms from a product to the next, if all that it goes into is a softmax that is that one's left."""
        between = ordered(
            [scores], lambda term: self.users[term] if term is scores or term.kind is not Kind.PRODUCT else ()
        )
        ends = [term for term in between if term.kind is Kind.PRODUCT and term is not scores]
        inner = [term for term in between if term not in ends]
        if len(ends) != 1 or self.outputs.intersection(inner) or ends[0].args[-1] in inner or "@" not in scores.text:
            return []
        soft = any(term.text.startswith(("softmax(", "exp(")) for term in inner)
        weighs = ends[0].args[0].shape[-2:] == scores.shape[-2:] and any(t.kind is Kind.REDUCTION for t in inner)
        return inner if soft and weighs else []

    def _columns(self, term: Term, product: Term) -> bool:
        """Whether it takes some of the product's columns, which an epilogue can do."""
        return (
            term.kind is Kind.SLICE
            and term.detail[0] == term.rank - 1
            and term.args[0].shape[-1:] == product.shape[-1:]
        )

    def exit(self, product: Term) -> Term:
        """Where its epilogue ends: the narrowest term that all of its uses pass through, and of those the last."""
        front, chain = {product}, []
        while True:
            term = min(front, key=self.place.__getitem__)
            if front == {term} and term.kind is not Kind.SLICE:
                chain.append(term)
            users = self.users[term]
            follows = all(
                (user.kind in _KEEP_ELEMENTS and user.elements == term.elements) or self._columns(user, product)
                for user in users
            )
            if term in self.outputs or not follows:
                break
            front = front - {term} | set(users)
        if chain[-1] in self.outputs:
            return chain[-1]
        last = min((term for term in reversed(chain) if term.kind not in VIEWS), key=lambda term: term.dtype.bytes)
        return _gathered(last, chain[chain.index(last) + 1 :])


def _gathered(term: Term, after: Sequence[Term]) -> Term:
    """Past a transpose and a reshape that follow it, since its reader could not take those as they lie."""
    turned = False
    for view in after:
        if view.kind is Kind.RESHAPE and turned and view.rank < view.args[0].rank:
            return view
        if view.kind not in (Kind.RESHAPE, Kind.TRANSPOSE):
            break
        turned = turned or (view.kind is Kind.TRANSPOSE and view.detail[-1] == view.rank - 1)
    return term


def _operand_root(operand: Term, stored: Collection[Term]) -> Term | None:
    """What to store of an operand, unless the product's own region can make it from the inputs alone."""
    sliced = None
    while operand.kind in VIEWS and operand not in stored:
        sliced, operand = operand if operand.kind is Kind.SLICE else sliced, operand.args[0]
    if operand in stored or operand.kind is Kind.INPUT:
        return None
    computed, read = cone([operand], stored)
    rounds = operand.dtype.bytes > 2 and operand.dtype.is_float and any(t.dtype.bytes <= 2 for t in computed + read)
    if not (rounds or any(term.kind in _HEAVY for term in computed) or any(term in stored for term in read)):
        return None
    return sliced if sliced and sliced.args[0] is operand and operand.text.startswith("softmax(") else operand


def _limit(graph: _Graph, stored: set[Term], fused: Collection[Term]) -> None:
    """Stores more, where a cone would pass the language's limits or leave the verifier's bound too wide."""
    depth, levels = defaultdict[Term, int](int), defaultdict[Term, int](int)
    for term in graph.terms:
        inner = [arg for arg in term.args if arg not in stored]
        depth[term] = min(term.steps, 8) + max((depth[arg] for arg in inner), default=0)
        levels[term] = (term.kind is Kind.REDUCTION) + max((levels[arg] for arg in inner), default=0)
        if term.kind in VIEWS or term in fused or term.kind is Kind.INPUT:
            continue
        computed, read = cone([term], stored)
        full = sum(part.steps for part in computed) > _MOST_STEPS or len(read) > _MOST_TENSORS
        whole = all(term.elements == part.elements for part in computed if part.shape == term.shape) and term.rank
        widest = whole and all(term.elements.bounds(term.dims)[1] >= p.elements.bounds(term.dims)[1] for p in read)
        if (
            full
            or depth[term] > _MOST_DEPTH
            or (levels[term] >= _MOST_LEVELS and widest and len(graph.users[term]) > 1)
        ):
            stored.add(term)


def _roots(graph: _Graph) -> set[Term]:
    products = [term for term in graph.terms if term.kind is Kind.PRODUCT]
    fused: set[Term] = set()
    for product in products:
        if not fused.intersection(product.args):
            fused.update(graph.attention(product))
    stored = {graph.exit(product) for product in products if product not in fused}
    for product in products:
        # What is written anyway, as a cache is, is read back instead of being made again.
        stored |= {arg.core for arg in product.args if arg.core.kind is not Kind.INPUT} & graph.outputs
        for operand in product.args:
            if operand not in fused and (root := _operand_root(operand, stored)):
                stored.add(root)
    _limit(graph, stored, fused)
    return stored


@dataclass
class Part:
    """The roots of one region."""

    roots: list[Term] = field(default_factory=list)
    computed: set[Term] = field(default_factory=set)
    read: set[Term] = field(default_factory=set)

    @property
    def products(self) -> list[Term]:
        return [term for term in self.computed if term.kind is Kind.PRODUCT]

    def admits(self, other: "Part") -> bool:
        """Whether the two are better as one. What `other` reads is ready by the time that this runs."""
        steps = sum(term.steps for term in self.computed | other.computed)
        if steps > _MOST_STEPS or len(self.read | other.read) + len(self.roots) > 2 * _MOST_TENSORS:
            return False
        mine, theirs, needs = self.products, other.products, other.read.intersection(self.roots)
        if theirs:
            return not needs and len(mine) == len(theirs) == 1 and _share_a_kernel(mine[0], theirs[0])
        if not mine:
            return not needs or all(term.kind in VIEWS for term in other.computed)
        sizes = {term.elements for term in (*needs, other.roots[0])}
        cheap = all(term.kind in _KEEP_ELEMENTS or term.kind is Kind.EXPAND for term in other.computed)
        return cheap and len(sizes) == 1 and bool(needs or other.computed & self.computed)


def _share_a_kernel(first: Term, second: Term) -> bool:
    shared = any(a.core is b.core for a, b in zip(first.args, second.args, strict=False))
    return shared and (first.shape, first.text) == (second.shape, second.text)


def _in_waves(graph: _Graph, stored: Collection[Term]) -> list[Part]:
    """A part for each root. Those that are ready together come together, with products first, so that the rest meet."""
    waves, parts = dict[Term, int](), list[Part]()
    for root in (term for term in graph.terms if term in stored or term in graph.outputs):
        computed, read = cone([root], stored)
        waves[root] = 1 + max((waves.get(term, 0) for term in read), default=0)
        parts.append(Part([root], set(computed), set(read)))
    return sorted(parts, key=lambda part: (waves[part.roots[0]], not part.products))


def cut(outputs: Sequence[Term], whole: bool) -> tuple[list[list[Term]], set[Term]]:
    """The roots of each region, in an order that can run, and those that later regions read from memory."""
    if whole:
        return [list(dict.fromkeys(outputs))], set()
    graph = _Graph(outputs)
    stored = _roots(graph)
    parts: list[Part] = []
    for own in _in_waves(graph, stored):
        ready = max((number for number, part in enumerate(parts) if own.read.intersection(part.roots)), default=0)
        if host := next((part for part in parts[ready:] if part.admits(own)), None):
            host.roots += own.roots
            host.computed |= own.computed
            host.read |= own.read - {*host.roots}
        else:
            parts.append(own)
    read_later = {term for part in parts for term in part.read if term.kind is not Kind.INPUT}
    return [part.roots for part in parts], read_later
