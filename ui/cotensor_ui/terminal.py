"""Draws summaries as text. The console must have markup off: names and compiler output are shown as they are."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from datetime import datetime

from rich.console import Console
from rich.text import Text

from cotensor_ui import accelerators
from cotensor_ui.assurance import ObligationSummary
from cotensor_ui.dossier import Dossier
from cotensor_ui.inspection import Inspection
from cotensor_ui.reasoning import show_reasoning
from cotensor_ui.summary import (
    STALE,
    CampaignListing,
    CampaignSummary,
    DecisionSummary,
    DesignSummary,
    ReviewSummary,
    ShapeSummary,
)
from cotensor_ui.tables import inert, marked, settings, table
from cotensor_world.contract import Objective
from cotensor_world.device import Technology
from cotensor_world.history import History
from cotensor_world.quantities import Evidence, format_amount
from cotensor_world.sizes import describe, describe_shape
from cotensor_world.space import listed

_LISTED_TASKS, _REASON_WIDTH = 4, 200


def progress(history: History) -> str:
    """One line: how far each tuning shape has come, or the whole workload if it shares hardware or has many."""
    parts, bests = [], []
    for number, task in enumerate(history.contract.tasks):
        times = [seen.objectives[Objective.LATENCY] for seen in history.evaluations(number) if seen.objectives]
        best = f", best {format_amount(min(times), 's')}" if times else ""
        parts.append(f"{task.label}: {history.spent(number)}/{history.contract.budget.evaluations}{best}")
        bests.append(min(times, default=math.inf) * task.count)
    candidates = [proposal.candidate for proposal in history.proposals.values()]
    if any(candidate.hardware for candidate in candidates):
        found = ([history.metrics(*item) for item in enumerate(c.variants)] for c in candidates)
        fastest = min(
            (sum(p[Objective.LATENCY] for p in parts if p) for parts in found if all(parts)), default=math.inf
        )
    elif len(parts) > _LISTED_TASKS:
        fastest = sum(bests)
    else:
        return "   ".join(parts)
    spent = f"{history.most_spent}/{history.contract.budget.evaluations} evaluated"
    return spent + (f", the fastest {format_amount(fastest, 's')}" if fastest < math.inf else "")


def _shape_row(shape: ShapeSummary) -> list[str]:
    metrics = shape.metrics
    time, speedup = metrics["latency"], metrics.get("speedup")
    row = [
        shape.label,
        f"{time} ± {time.uncertainty / time.value:.1%}",
        f"{metrics['share_of_limit'].value:.0%} of {metrics['floor']}",
    ]
    row += (
        [str(metrics["baseline_latency"]), f"{speedup.value:.2f}×{' (slower)' * (speedup.value < 1)}"]
        if speedup
        else ["", ""]
    )
    return row + (
        [f"{metrics['energy']} (baseline {metrics.get('baseline_energy', 'unknown')})"] if "energy" in metrics else []
    )


def _design(console: Console, summary: CampaignSummary, design: DesignSummary) -> None:
    console.print(Text.assemble("\nDesign ", (design.id, "bold"), ": ", marked(design.status)))
    for cause in (*design.stale, *design.cautions):
        console.print(f"  {cause}")
    if design.shapes and design.area_method:
        accelerators.show_design(console, summary, design)
    elif design.shapes and design.bandwidth:
        headings = [
            "shape",
            "time",
            "share of limit",
            "baseline",
            "speed-up",
            *["energy"] * ("energy" in design.metrics),
        ]
        table(console, headings, map(_shape_row, design.shapes))
        origin = "the device's peak" if design.bandwidth.evidence is Evidence.DECLARED else "the measured bandwidth"
        console.print(
            f"  Times are the verifier's own. The limit is the compulsory bytes at {origin}, {design.bandwidth}, "
            "or the products at the peak rate of arithmetic if they take longer."
        )
        if "speedup" in design.metrics:
            console.print(f"  The baseline is {summary.baseline}, one operation at a time.")
        console.print("\nSchedule")
        schedules = []
        for shape in design.shapes:
            used = shape.resources
            resources = f"; {used.registers} registers, {used.spill_bytes} bytes spilled" if used else ""
            serves = "".join(f"; serves {name} {known}" for name, known in shape.serves.items())
            schedules.append([shape.label, settings(shape.config) + resources + serves])
        table(console, ["", ""], schedules)
    console.print("\nChecked")
    table(console, [""] * 4, ([marked(o.result), o.name, _evidence(o), _finding(o)] for o in design.obligations))
    if design.not_checked:
        console.print("\nNot checked")
        table(console, [""], ([line] for line in design.not_checked))
    console.print()
    show_standing(console, design.id, design.review)
    for line in _certification(design):
        console.print(line)


def _evidence(obligation: ObligationSummary) -> str:
    return obligation.evidence.replace("_", " ")


def _finding(obligation: ObligationSummary) -> str:
    shares = (("stale", obligation.stale), ("reused", obligation.reused))
    notes = [word if n == obligation.checks else f"{n} of {obligation.checks} {word}" for word, n in shares if n][:1]
    notes += [f"{obligation.moved_to} holds in its place"] * bool(obligation.moved_to)
    return obligation.detail + "".join(f" ({note})" for note in notes)


def _certification(design: DesignSummary) -> Iterator[str]:
    if found := design.certification:
        yield f"{'Certified' if found.certified else 'Not certified'}. The criterion: " + "; ".join(
            part + " (lacking)" * (not met) for part, met in found.criterion.items()
        )


def _decision(made: DecisionSummary) -> str:
    when = f"{datetime.fromtimestamp(made.time):%Y-%m-%d %H:%M}"
    return inert(f"{when}, {made.decision} by {made.reviewer}{' (their own design)' * made.own}: {made.reason}")


def show_standing(console: Console, design: str, review: ReviewSummary) -> None:
    causes = inert("; ".join(review.why_lapsed))
    console.print(Text.assemble(f"Review of {design}: ", marked(review.standing), f" ({causes})" * bool(causes)))
    if review.last:
        table(console, [""], [[_decision(review.last)]])


def _performance(dossier: Dossier) -> list[str]:
    metrics = dossier.design.metrics
    lines = [f"{name} {found} ({found.evidence})" for name in Objective if (found := metrics.get(name))]
    if worst := dossier.worst_shape:
        time, speedup = worst.metrics["latency"], worst.metrics["speedup"].value
        lines.append(
            f"At its worst shape, {worst.label}: {time} against {worst.metrics['baseline_latency']} "
            f"for {dossier.baseline}, {speedup:.2f}×{' (slower)' * (speedup < 1)}"
        )
    return lines


def show_dossier(console: Console, dossier: Dossier) -> None:
    design, origin = dossier.design, f", of {inert(dossier.name)} (campaign {dossier.campaign}): "
    console.print(Text.assemble("Design ", (design.id, "bold"), origin, marked(design.status)))
    sections = {
        "Cannot be approved": dossier.obstacles,
        "Performance": [*_performance(dossier), *design.cautions],
        "Checked": [f"{o.result}: {o.name}, by {_evidence(o)}; {_finding(o)}" for o in design.obligations],
        "Certification": list(_certification(design)),
        "Tolerance": [f"{name}: {words}" for name, words in dossier.tolerances.items()],
        "Tested shapes": ["; ".join(dossier.tested_shapes) or "None"],
        "Assumptions": dossier.assumptions,
        "Trusted": ["; ".join(dossier.trusted)] * bool(dossier.trusted),
        "Not checked": dossier.not_checked,
        f"Earlier decisions; it stands {design.review.standing}": [
            *map(_decision, dossier.decisions),
            *(f"Lapsed: {cause}" for cause in design.review.why_lapsed),
        ],
    }
    for heading, lines in sections.items():
        if lines:
            console.print(f"\n{heading}")
            table(console, [""], ([inert(line)] for line in lines))


def _foreign_refusals(console: Console, designs: Iterable[DesignSummary]) -> None:
    """Whoever wrote a kernel must hear of its wrong settings, even if others are right."""
    rows: list[list[str | Text]] = []
    for design in designs:
        kernels = "; ".join(dict.fromkeys(map(settings, design.foreign.values())))
        reason = textwrap.shorten(design.shortfall, _REASON_WIDTH, placeholder=" ...")
        rows.append([marked(design.status), design.id, kernels, reason])
    if rows:
        console.print("\nOther finalists with a foreign kernel")
        table(console, [""] * 4, rows)


def _next_steps(summary: CampaignSummary, shown: Iterable[DesignSummary]) -> Iterator[tuple[str, str]]:
    """Each as its purpose and its command."""
    if others := len(set(summary.awaiting_recheck) - {design.id for design in shown}):
        which = "1 other design is" if others == 1 else f"{others} other designs are"
        yield f"{which} only stale. To redo the stale checks", "recheck"
    elif summary.status == STALE:
        yield "To redo the stale checks", "recheck"
    if summary.status == STALE:
        yield "To search again", "resume"
    elif summary.status in ("interrupted", "cancelled", "expired"):
        yield "To carry on", "resume"


def show_campaign(console: Console, summary: CampaignSummary, about: str = "", flags: str = "") -> None:
    """`about` is the design whose status and reason `summary` has, if any. `flags` end each command that it gives."""
    reason = f" ({summary.reason.splitlines()[0]})" if summary.reason else ""
    subject = f", {f'design {about} of ' * bool(about)}campaign {summary.campaign}: "
    console.print(Text.assemble((summary.name, "bold"), subject, marked(summary.status), reason))
    extras = "".join(
        f", {count} {word}" for count, word in ((summary.reused, "reused"), (summary.failed, "failed")) if count
    )
    place = f"{summary.target} on {summary.device}" if summary.device else summary.target
    search = f"{summary.search} search{' with no proposal by a model' * summary.reasoning.unadvised}"
    effort = f"{search}, {summary.evaluations} of {summary.budget} evaluations{extras}"
    console.print(f"{place}; {'rechecked, with no new search' if summary.rechecked else effort}")
    for finding in summary.imports:
        console.print(inert(f"Import (a test by its owner): {finding}"))
    for warning in summary.warnings:
        console.print(f"warning: {warning}", style="yellow")
    accelerators.show_unsupported(console, summary.unsupported)
    shown = summary.designs or summary.not_admitted[-1:]
    steps = [f"{why}: cotensor {command} {summary.campaign}{flags}" for why, command in _next_steps(summary, shown)]
    refused = [d for d in summary.not_admitted if d.foreign and d.status != STALE and d not in shown]
    if len(shown) > 1 and shown[0].area_method:
        accelerators.show_front(console, summary)
        shown = shown[:1]
    for design in shown:
        _design(console, summary, design)
    _foreign_refusals(console, refused)
    for name, review in summary.reviews.items():
        if name not in (design.id for design in shown):
            show_standing(console, name, review)
    show_reasoning(console, summary.reasoning)
    if steps:
        console.print("", *steps, sep="\n")


def show_campaigns(console: Console, campaigns: Iterable[CampaignListing]) -> None:
    rows = (
        (row.campaign, f"{datetime.fromtimestamp(row.opened):%Y-%m-%d %H:%M}", row.target, marked(row.status), row.name)
        for row in campaigns
    )
    table(console, ["campaign", "opened", "target", "status", "name"], rows, indent=0)


def _technology(technology: Technology) -> list[list[str]]:
    library = str(technology.liberty or "none, so the clock is not checked")
    return [["technology", technology.name], ["library", library], ["corner", str(technology.corner)]]


def show_inspection(console: Console, found: Inspection) -> None:
    contract = found.contract
    limits = [f"{name} <= {limit}" for name, limit in contract.limits.items()] + [
        "deterministic"
    ] * contract.deterministic
    tolerances = [f"{name}: rtol {t.rtol:g}, atol {t.atol:g}" for name, t in contract.tolerance.items()]
    console.print(Text(contract.name, style="bold"))
    facts = [
        ["target", contract.target],
        *(_technology(contract.technology) if contract.technology else ()),
        ["objectives", ", ".join(contract.objectives)],
        ["constraints", ", ".join(limits) or "none"],
        [
            "budget",
            f"{contract.budget.evaluations} evaluations, {contract.budget.seconds:g} s of {contract.search} search",
        ],
        [
            "tolerance",
            "; ".join([*tolerances, f"{'otherwise ' * bool(tolerances)}the error bound derived from the region"]),
        ],
        ["obligations", ", ".join(obligation.name for obligation in found.obligations)],
    ]
    table(console, ["", ""], facts)
    network = len(contract.workload) > 1
    if network:
        accelerators.show_layers(console, found.regions)
    for layer, region in zip(contract.workload, () if network else found.regions, strict=False):
        console.print(
            f"\nRegion {region.name}: {format_amount(region.bytes, 'B')} to move, "
            f"{region.macs:,} matrix multiply-accumulates"
        )
        rows = [["dim", name, str(known)] for name, known in layer.source.dims.items()]
        for role, tensors in (("input", region.inputs), ("output", region.outputs)):
            rows += [[role, name, t.dtype + describe(t.shape) * bool(t.shape)] for name, t in tensors.items()]
        table(console, [""] * 3, rows + [["tuned for", "", describe_shape(shape)] for shape in layer.shapes if shape])
    accelerators.show_unsupported(console, found.unsupported, in_full=True)
    for group in found.space:
        console.print(f"\nVariables, under the constraints {', '.join(group.constraints)}")
        rows = [
            [
                v.name,
                v.layer,
                listed(v.domain) + f" (if pinned: {v.possible})" * bool(v.possible),
                "; only if ".join([v.meaning, *v.exists_when]),
            ]
            for v in group.variables
        ]
        table(console, ["name", "layer", "values", "meaning"], rows)
    for warning in found.warnings:
        console.print(f"warning: {warning}", style="yellow")
