"""Writes terms as regions, and wires those into one function."""

import ast
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from cotensor.importers.pytorch.cutting import cone, cut, everything
from cotensor.importers.pytorch.names import Names
from cotensor.importers.pytorch.terms import VIEWS, Kind, Term, spelled
from cotensor_world.campaign_file.workload import MAX_DIMS, MAX_TENSORS
from cotensor_world.contract import Declaration, Layer, RegionSource
from cotensor_world.dtypes import DType
from cotensor_world.errors import InputError
from cotensor_world.network import Network, check_layer_count, printable
from cotensor_world.region import Signature
from cotensor_world.sizes import ONE, Range, Ranges, Shape, Size, describe
from cotensor_world.wiring import Step, Wiring

ROUNDINGS = "imported from PyTorch: values are rounded to 16 bits only at casts, products' operands and between regions"
_LONGEST_PHRASE = 60


@dataclass(frozen=True)
class Function:
    name: str
    dims: Ranges
    inputs: tuple[Term, ...]
    outputs: Mapping[str, Term]
    returned: tuple[str, ...]
    """The names of the wired function's results. One may stand twice."""
    into: Mapping[str, Term]
    """By an output's name, the input that it is written over."""


def _storage(term: Term) -> tuple[Size, ...]:
    """The shape in which it passes between regions: one that reveals each dimension, and is not a scalar's."""
    shape: list[Size] = []
    for size in term.shape:
        factors = [Size.symbol(name, term.dims[name].multiple_of) for name in sorted(size.symbols)]
        rest = size
        for factor in factors:
            rest //= factor
        shape += [*factors, *[rest] * (rest != ONE)] if len(factors) > 1 and rest.constant else [size]
    return tuple(shape) or (ONE,)


def _rounded(terms: Sequence[Term]) -> set[Term]:
    """The products' operands that PyTorch would have held in 16 bits."""
    cores = {operand.core for term in terms if term.kind is Kind.PRODUCT for operand in term.args}
    return {core for core in cores if core.dtype.is_float and core.dtype.bytes == 2}


class _Printer:
    """One region. Names depend only on what it computes, if `generic`, so that equal regions have equal text."""

    def __init__(self, function: Function, generic: bool, stored: Collection[Term]) -> None:
        self._function, self._generic, self._stored = function, generic, stored
        self._names = Names(function.dims)
        self._texts: dict[Term, str] = {}
        self._lines: list[str] = []
        self.inputs: dict[Term, Declaration] = {}
        self._extents: list[Size] = []

    def _assign(self, name: str, text: str) -> str:
        self._lines.append(f"{name} = {ast.unparse(ast.parse(text))}")
        return name

    def read(self, term: Term) -> None:
        given = term.kind is Kind.INPUT
        shape = term.shape if given else _storage(term)
        name = self._texts[term] = self._names.new(
            term.text if given and not self._generic else term.label if given else "x"
        )
        low, high = (None, None) if term.dtype.is_float or term.limits == term.dtype.limits else term.limits
        kind = f"{term.dtype}{describe(shape) if shape else ''}"
        self.inputs[term] = Declaration(name=name, type=kind, min=low, max=high)
        self._extents += shape
        if shape != term.shape:
            self._texts[term] = f"reshape({name}, {spelled(term.shape)})"

    def compute(self, terms: Sequence[Term], results: Sequence[tuple[str, Term]]) -> None:
        uses = Counter([term for _, term in results])
        for term in terms:
            uses.update({arg: term.text.count(f"{{{number}}}") for number, arg in enumerate(term.args)})
        rounded = _rounded(terms) | {term for term in terms if term in self._stored and term.dtype.bytes == 2}
        named = {
            term: name for name, term in reversed(results) if term not in self._stored or _storage(term) == term.shape
        }
        for term in terms:
            text = term.text.format(*(f"({self._texts[arg]})" for arg in term.args))
            again = uses[term] > (term in named) or term not in named
            if term in rounded and again and not term.text.startswith(f"{term.dtype}("):
                text = f"{term.dtype}({text})"
            if term in named:
                text = self._assign(named[term], text)
            elif uses[term] > 1 or len(ast.unparse(ast.parse(text))) > _LONGEST_PHRASE:
                text = self._assign(self._names.new(term.core.label if term.kind in VIEWS else term.label), text)
            self._texts[term] = text

    def source(self, computed: Sequence[Term], results: Sequence[tuple[str, Term]]) -> RegionSource:
        """Each result has the name of one of the function's outputs, or none if it is only for later regions."""
        own = [(self._names.new(name if name and not self._generic else "y"), term) for name, term in results]
        self.compute(
            computed,
            [pair for pair, (name, term) in zip(own, results, strict=True) if name or _storage(term) == term.shape],
        )
        outputs = []
        for (local, term), (name, _) in zip(own, results, strict=True):
            if not name and _storage(term) != term.shape:
                self._assign(local, f"reshape({self._texts[term]}, {spelled(_storage(term))})")
            elif self._texts[term] != local:
                self._assign(local, self._texts[term])
            target = self._function.into.get(name)
            outputs.append(Declaration(name=local, type=term.dtype, into=self.inputs[target].name if target else None))
        compute = "".join(f"{line}\n" for line in self._lines)
        dims = self._dims(compute)
        return RegionSource(dims=dims, inputs=tuple(self.inputs.values()), compute=compute, outputs=tuple(outputs))

    def _dims(self, compute: str) -> dict[str, Range]:
        """Those that it uses. If its tensors do not reveal one, or where to run, it also takes an input that does."""
        every = self._function.dims
        mentioned = {node.id for node in ast.walk(ast.parse(compute)) if isinstance(node, ast.Name)} & every.keys()
        least = {name: known.min for name, known in every.items()}

        def revealed(extents: Sequence[Size]) -> set[str]:
            return set(Signature(every, (), ()).bind((size, size.at(least)) for size in extents))

        for term in sorted(self._function.inputs, key=lambda term: term.elements.bounds(every)[1]):
            missing = mentioned.union(*(size.symbols for size in self._extents)) - revealed(self._extents)
            if missing & revealed(term.shape) or (term.shape and not self._extents):
                self.read(term)
        used = mentioned.union(*(size.symbols for size in self._extents))
        return {name: known for name, known in every.items() if name in used}


def _deferred(function: Function, regions: list[list[Term]], stored: set[Term]) -> list[list[tuple[str, Term]]]:
    """Each region's results. An input that a later region still reads is written over by a last one."""
    reads = [set(cone(roots, stored)[1]) for roots in regions]
    results: list[list[tuple[str, Term]]] = [[] for _ in range(len(regions) + 1)]
    for name, term in function.outputs.items():
        number = next(number for number, roots in enumerate(regions) if term in roots)
        if any(function.into.get(name) in later for later in reads[number + 1 :]):
            stored.add(term)
            number = len(regions)
        results[number].append((name, term))
    for roots, own in zip(regions, results, strict=False):
        passed = {term for _, term in own if _storage(term) == term.shape}
        own += [("", root) for root in roots if root in stored and root not in passed]
    return results


def _anonymous(source: RegionSource) -> str:
    """Its text, with each name replaced by a number."""
    numbers = {declared.name: number for number, declared in enumerate((*source.inputs, *source.outputs))}
    tree = ast.parse(source.compute)
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node not in called and node.id not in (*source.dims, "inf"):
            node.id = f"_{numbers.setdefault(node.id, len(numbers))}"
    kinds = [(d.type, d.min, d.max, numbers.get(d.into or "")) for d in (*source.inputs, *source.outputs)]
    return f"{kinds}{ast.unparse(tree)}"


def _title(computed: Sequence[Term], read: Sequence[Term]) -> str:
    """After the parameter that it uses, or else its heaviest operator."""
    heavy = [term for term in computed if term.kind is Kind.PRODUCT]
    owners = [t.text.removesuffix("_weight") for t in read if t.kind is Kind.INPUT and t.text.endswith("_weight")]
    if owners:
        return owners[0]
    soft = any(term.text.startswith("softmax(") for term in computed)
    return "attention" if soft and heavy else "product" if heavy else computed[-1].core.label if computed else "copy"


def network_of(function: Function, shapes: Sequence[Shape], whole: bool) -> Network:
    regions, stored = cut(list(function.outputs.values()), whole)
    results = _deferred(function, regions, stored)
    several = sum(map(bool, results)) > 1
    check_layer_count(len(regions))
    values = {term: term.text for term in function.inputs}
    names, titles = Names([*values.values(), *function.outputs]), Names()
    layers, steps, known = [], [], dict[str, RegionSource]()
    for roots, own in zip([*regions, []], results, strict=True):
        if not own:
            continue
        computed, read = cone(roots, stored) if roots else ([], [term for _, term in own])
        read += [function.into[name] for name, _ in own if name in function.into]
        printer = _Printer(function, several, stored)
        given = [term for term in function.inputs if whole or term in read]
        for term in dict.fromkeys(read if several else given):
            printer.read(term)
        source = _checked(printer.source(computed, own))
        source = known.setdefault(_anonymous(source), source)
        title = titles.new(_title(computed, read)) if several else printable(function.name)
        tuned = {tuple((name, shape[name]) for name in source.dims) for shape in shapes}
        layers.append(Layer(name=title, source=source, shapes=tuple(map(dict, sorted(tuned, reverse=True)))))
        written = [name or names.new(title) for name, _ in own]
        steps.append(
            Step(layer=title, arguments=tuple(values[term] for term in printer.inputs), results=tuple(written))
        )
        for value, (name, term) in zip(written, own, strict=True):
            if not name or _storage(term) == term.shape:
                values[term] = value
    wiring = Wiring(inputs=tuple(term.text for term in function.inputs), steps=tuple(steps), outputs=function.returned)
    halves = any(term.dtype in (DType.BF16, DType.F16) for term in everything(list(function.outputs.values())))
    return Network(layers=tuple(layers), notes=(ROUNDINGS,) * halves, wiring=wiring)


def _checked(source: RegionSource) -> RegionSource:
    if max(len(source.inputs), len(source.outputs)) > MAX_TENSORS or len(source.dims) > MAX_DIMS:
        cause = f"a region would have over {MAX_TENSORS} inputs or outputs, or over {MAX_DIMS} dimensions"
        raise InputError(cause, "Split the function")
    try:
        _ = source.region
    except InputError as error:
        raise InputError(error.cause, error.remedy) from None
    return source
