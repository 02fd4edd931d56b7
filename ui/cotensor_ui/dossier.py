"""All that a reviewer needs to decide on one design."""

from collections.abc import Iterator, Mapping

from cotensor_ui.assurance import AssuranceGraph, assurance_graph
from cotensor_ui.summary import DecisionSummary, DesignSummary, ShapeSummary, summarise_decisions, summarise_design
from cotensor_world.analysis import warnings_for
from cotensor_world.assurance import BLOCK
from cotensor_world.contract import Contract, RegionSource, Tolerance
from cotensor_world.history import History
from cotensor_world.obligations import Assurance
from cotensor_world.records import Judgement, Result
from cotensor_world.region import Op, Region, Tensor
from cotensor_world.review import Binding
from cotensor_world.sizes import describe_shape
from cotensor_world.standing import binding, obstacles
from cotensor_world.values import Value


class Dossier(Value):
    campaign: str
    name: str
    owner: str
    author: str
    """Of the proposal."""
    design: DesignSummary
    """Its `review` gives the standing."""
    tolerances: dict[str, str]
    """For each output, in words."""
    tested_shapes: tuple[str, ...]
    assumptions: tuple[str, ...]
    trusted: tuple[str, ...]
    """What must be right for its checkers to be."""
    not_checked: tuple[str, ...]
    baseline: str | None
    worst_shape: ShapeSummary | None
    """The one with the least speed-up. None if no baseline was timed."""
    obstacles: tuple[str, ...]
    """Why nobody can approve it."""
    binding: Binding
    decisions: tuple[DecisionSummary, ...]
    """The oldest first."""
    graph: AssuranceGraph


def _tolerance(region: Region, output: Tensor, declared: Tolerance | None) -> str:
    if declared:
        return (
            f"declared by the owner: |actual - exact| <= {declared.atol:g} + {declared.rtol:g} * |exact|, "
            f"rounded to {output.dtype}. On inputs made to magnify rounding, the derived bound may be met instead"
        )
    if not any(node.dtype.is_float and node.op is not Op.INPUT for node in region.nodes) and not output.dtype.is_float:
        return "exact: every element equals the region's value"
    return (
        "derived from the region: each element lies within the rounding error that f32 arithmetic "
        f"could make in computing it, rounded to {output.dtype}"
    )


def _tolerances(contract: Contract) -> dict[str, str]:
    """Layers whose outputs of one name are held to the same share a line."""
    layers: dict[str, dict[str, list[str]]] = {}
    for task in contract.tasks:
        for output in task.region.signature.outputs:
            words = _tolerance(task.region, output, contract.tolerance.get(output.name))
            layers.setdefault(output.name, {}).setdefault(words, []).extend(task.layers)
    return {
        name + f" of {', '.join(dict.fromkeys(names))}" * (len(kinds) > 1): words
        for name, kinds in layers.items()
        for words, names in kinds.items()
    }


def _domain(source: RegionSource) -> Iterator[str]:
    yield from (f"{name} is {known}" for name, known in source.dims.items())
    for given in source.inputs:
        if ends := [f"at {side} {end}" for side, end in (("least", given.min), ("most", given.max)) if end is not None]:
            yield f"{given.name} is {' and '.join(ends)}"


def _assumptions(history: History, judgement: Judgement) -> Iterator[str]:
    contract = history.contract
    for check in history.imports:
        yield f"The regions mean what the imported code does. Only the owner tested that: {check.description}"
    for layer in contract.workload:
        if layer.source.id in contract.sources and (domain := "; ".join(_domain(layer.source))):
            yield f"In {layer.name if len(contract.workload) > 1 else 'every call'}, {domain}"
    yield f"It runs on {judgement.device.name}"
    named = (f"{name} {version}" for name, version in judgement.versions.items() if not name.startswith(BLOCK))
    yield f"The tools are {', '.join(named)}"
    yield from warnings_for(contract)
    yield from (f"Something else runs {layer.name}: {layer.reason}" for layer in contract.unsupported)
    if any(claim.evidence is Assurance.PROOF and claim.result is Result.PASS for claim in judgement.claims):
        yield "No proof covers the values of its outputs: they rest on tests of sampled inputs"
    else:
        yield "Admission rests on tests of sampled inputs, and on no proof"


def _tested_shapes(judgement: Judgement) -> tuple[str, ...]:
    return tuple(dict.fromkeys(describe_shape(shape) or "the declared sizes" for shape in judgement.tested_shapes))


def compile_dossier(history: History, judgement: Judgement, versions: Mapping[str, str]) -> Dossier:
    contract, design = history.contract, summarise_design(history, judgement, versions)
    compared = [shape for shape in design.shapes if "speedup" in shape.metrics]
    baselines = (seen.subject for task in range(len(contract.tasks)) if (seen := history.baseline(task)))
    graph = assurance_graph(judgement, history.changed(judgement, versions))
    return Dossier(
        campaign=history.campaign,
        name=contract.name,
        owner=history.owner,
        author=history.all_proposals[judgement.candidate].author,
        design=design,
        tolerances=_tolerances(contract),
        tested_shapes=_tested_shapes(judgement),
        assumptions=tuple(_assumptions(history, judgement)),
        trusted=tuple(dict.fromkeys(part for edge in graph.edges for part in edge.trusted)),
        not_checked=judgement.not_checked or ("Whatever follows the obligation at which judging stopped",),
        baseline=next(baselines, None),
        worst_shape=min(compared, key=lambda shape: shape.metrics["speedup"].value, default=None),
        obstacles=tuple(obstacles(history, judgement, design.stale)),
        binding=binding(history, judgement),
        decisions=summarise_decisions(history, design.id),
        graph=graph,
    )
