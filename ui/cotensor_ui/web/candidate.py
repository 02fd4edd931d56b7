"""One candidate's page: what it chose, where it came from, its source, its timings and its evidence."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from cotensor_ui.candidates import find_proposal, summarise_candidate, summarise_evidence
from cotensor_ui.findings.claims import claims_of
from cotensor_ui.findings.outcome import against_parent, differences
from cotensor_ui.findings.view import Point, View
from cotensor_ui.rows import Row
from cotensor_ui.summary import VERILOG, source_labels, summarise_design
from cotensor_ui.web import sources
from cotensor_ui.web.design_plots import layers_plot, samples_plot
from cotensor_ui.web.desk import Visit
from cotensor_ui.web.query import Query
from cotensor_ui.web.rendering import Links, page
from cotensor_world.accelerator.architecture import Architecture
from cotensor_world.contract import Choice, Objective
from cotensor_world.errors import InputError
from cotensor_world.quantities import Quantity
from cotensor_world.records import Built, Judgement, Measured, Synthesised, Tool
from cotensor_world.space import DesignLayer, Prediction
from cotensor_world.targets import TARGETS

_KIN, _PLOTTED, _NEAR = 8, 6, 1.5


@dataclass(frozen=True)
class Setting:
    name: str
    meaning: str
    values: list[tuple[Choice | None, Choice | None]]
    """For each group, its value and its parent's."""


def _choices(view: View, row: Row) -> dict[str, list[Setting]]:
    """By layer."""
    config, parent = row.entry.config, view.row(row.entry.parent)
    before, groups = parent.entry.config if parent else config, view.space.groups() if view.space else ()
    found: dict[str, dict[str, Setting]] = {layer: {} for layer in DesignLayer}
    for number, group in enumerate(groups):
        for variable in (variable for variable in group.variables if variable.name in config):
            blank = Setting(variable.local_name, variable.meaning, [(None, None)] * len(groups))
            setting = found[variable.layer].setdefault(variable.local_name, blank)
            setting.values[number] = config[variable.name], before.get(variable.name)
    known = {variable.name for group in groups for variable in group.variables}
    lost = [Setting(name, "", [(value, before.get(name))]) for name, value in config.items() if name not in known]
    layers = {layer: list(settings.values()) for layer, settings in found.items()} | {"no longer in the space": lost}
    return {layer: settings for layer, settings in layers.items() if settings}


def _lineage(view: View, row: Row) -> dict[str, object]:
    def described(one: Row) -> tuple[Point, list[tuple[str, Choice | None, Choice]]]:
        return view.point(one), against_parent(view, one)

    line = [row]
    while len(line) <= _KIN and (parent := view.row(line[-1].entry.parent)) and parent not in line:
        line.append(parent)
    children = [name for name, entry in view.history.all_entries.items() if entry.parent == row.id]
    entries, borrowed = view.history.all_entries.values(), []
    for group in view.groups[:_KIN] if len(view.groups) > 1 else ():
        task = group.tasks[0]
        first = next(entry.candidate for entry in entries if entry.variants[task] == row.entry.variants[task])
        borrowed += [(group.label, first)] * (first != row.id)
    return {
        "borrowed": borrowed,
        "line": list(map(described, reversed(line))),
        "older": view.row(line[-1].entry.parent),
        "children": [described(child) for name in children[:_KIN] if (child := view.row(name))],
        "more": max(len(children) - _KIN, 0),
    }


def verdict_on(view: View, row: Row) -> Judgement | None:
    """The one in force, else the latest."""
    return row.judgement or next((j for j in reversed(view.history.judgements) if j.candidate == row.id), None)


def digests(view: View, row: Row) -> dict[str, str]:
    """Of its sources, by label: the verifier's builds, else a worker's."""
    history, judgement = view.history, verdict_on(view, row)
    candidate = history.all_proposals[row.id].candidate
    labels = source_labels(view.contract, candidate)
    subjects = set(labels.values())
    built: dict[str, Built | Synthesised] = {}
    for seen in history.sightings.values():
        if seen.subject in subjects and seen.tool in (Tool.COMPILE, Tool.SYNTHESISE):
            outcome = history.observations[seen.key].outcome
            built |= {seen.subject: outcome} if isinstance(outcome, Built | Synthesised) else {}
    if judgement:
        built |= judgement.builds | ({candidate.hardware or "": judgement.hardware} if judgement.hardware else {})
    return {label: built[subject].source for label, subject in labels.items() if subject in built}


def listing(view: View, read: Callable[[str], bytes], label: str, digest: str) -> sources.Listing:
    hardware = view.contract.technology and label == VERILOG
    language = TARGETS[view.contract.target].language.lower() or "text"
    return sources.listing(read(digest), "verilog" if hardware else language)


def _comparison(view: View, row: Row, wanted: str, label: str, read: Callable[[str], bytes]) -> dict[str, object]:
    """`wanted` is the start of an id, or # and a number."""
    try:
        proposal = find_proposal(view.history.all_proposals, view.spelled_out(wanted))
    except InputError as error:
        return {"problem": error.cause}
    other = view.row(proposal.candidate.id)
    assert other
    digest = digests(view, other).get(label)
    return {
        "problem": None,
        "point": view.point(other),
        "changed": list(differences(other.entry.config, row.entry.config)),
        "listing": digest and listing(view, read, label, digest),
    }


def _runs(view: View, row: Row, judgement: Judgement | None) -> Iterator[dict[str, Measured]]:
    """For each task, by who made them."""
    for task, seen in enumerate(row.settled):
        outcomes = {
            "verifier": judgement.tasks[task].measured if judgement and judgement.tasks else None,
            "search": found.outcome if (found := view.history.whole(seen)) else None,
            "baseline": base.outcome if (base := view.history.baseline(task)) else None,
        }
        yield {who: outcome for who, outcome in outcomes.items() if isinstance(outcome, Measured)}


def _hardware(view: View, row: Row, runs: Sequence[Mapping[str, Measured]]) -> dict[str, object] | None:
    if not (technology := view.contract.technology):
        return None
    variants = view.history.all_proposals[row.id].candidate.variants
    layers = [
        (task, measured, variant.config)
        for task, run, variant in zip(view.contract.tasks, runs, variants, strict=True)
        if (measured := run.get("verifier") or run.get("search"))
    ]
    plot = layers and layers_plot({task.label: measured.metrics for task, measured, _ in layers})
    return {
        "it": Architecture.of(row.entry.config, technology),
        "technology": technology,
        "layers": layers,
        "plot": plot,
    }


def _timings(view: View, runs: Sequence[Mapping[str, Measured]], name: Objective) -> Iterator[tuple[str, object]]:
    for task, run in zip(view.contract.tasks[:_PLOTTED], runs, strict=False):
        series: dict[str, tuple[Quantity, Sequence[float]]] = {
            who: (found.metrics[name], found.samples[name]) for who, found in run.items() if name in found.samples
        }
        own = [found.value for who, (found, _) in series.items() if who != "baseline"]
        if own and "baseline" in series and series["baseline"][0].value > _NEAR * max(own):
            del series["baseline"]  # it would squeeze the others into a line
        if own and (plot := samples_plot(name, series)):
            yield task.label, plot


def details(view: View, row: Row, known: Mapping[str, str], predictions: Mapping[int, Prediction]) -> dict[str, object]:
    """All but the text of its sources, whose `digests` are `known`."""
    history, proposal, judgement = view.history, view.history.all_proposals[row.id], verdict_on(view, row)
    evidence = summarise_evidence(history, proposal, view.versions)  # first, as it reads all its records together
    runs = list(_runs(view, row, judgement))
    return {
        "row": row,
        "proposal": proposal,
        "summary": summarise_candidate(history, proposal, view.versions),
        "design": judgement and summarise_design(history, judgement, view.versions),
        "choices": _choices(view, row),
        "lineage": _lineage(view, row),
        "runs": runs,
        "predictions": predictions,
        "timings": [plot for name in view.contract.measured for plot in _timings(view, runs, name)],
        "hardware": _hardware(view, row, runs),
        "claims": claims_of(view, row.id, judgement),
        "evidence": evidence,
        "sources": known,
    }


def _source(
    view: View, row: Row, known: Mapping[str, str], query: Query, read: Callable[[str], bytes]
) -> dict[str, object]:
    label = query.choice("source", known, next(iter(known), ""))
    shown = listing(view, read, label, known[label]) if known else None
    other = _comparison(view, row, wanted, label, read) if (wanted := query.text("against")) else None
    before = other and other.get("listing")
    changes = sources.changes(before, shown) if shown and isinstance(before, sources.Listing) else None
    return {"label": label, "listing": shown, "other": other, "changes": changes}


def show(visit: Visit) -> str:
    with visit.campaign(spaced=False) as (view, _):
        proposal = find_proposal(view.history.all_proposals, visit.names["candidate"])
    predictions = {} if proposal.candidate.hardware else visit.desk.predictions(view.id, proposal.config)
    with visit.campaign() as (view, mark):
        row = view.row(proposal.candidate.id)
        assert row
        known = digests(view, row)
        shown = details(view, row, known, predictions)
        source = _source(view, row, known, visit.query, visit.desk.reader.blob)
        return page("candidate", visit, view=view, links=Links(view.id), mark=mark, c=shown, source=source)
