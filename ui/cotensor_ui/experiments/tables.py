"""A comparison as tables of text, which the terminal and the pages both show."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cotensor_ui.experiments.intervals import Estimate, Units
from cotensor_ui.experiments.summary import HARM, ArmSummary, ComparisonSummary
from cotensor_world.quantities import format_amount, plural

Cell = Callable[[ArmSummary], str]
_INTERVALS = {
    Units.SPACES: "Brackets are 95% intervals over the spaces, for others like them.",
    Units.SEEDS: "Brackets are 95% intervals over the seeds. They say nothing of any other space.",
}


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()


def spoken(estimate: Estimate | None, form: Callable[[float], str] | str = ".3f") -> str:
    if estimate is None:
        return ""
    words = (lambda value: format(value, form)) if isinstance(form, str) else form
    value, low, high = (
        words(estimate.value if end is None else end) for end in (estimate.value, estimate.low, estimate.high)
    )
    return value if value == low == high else f"{value} ({low} to {high})"


def _seconds(value: float) -> str:
    return format_amount(value, "s") if value else "0"


def _by_arm(summary: ComparisonSummary, title: str, columns: dict[str, Cell], *notes: str) -> Iterator[Table]:
    """Without the columns and the rows that say nothing."""
    filled = {heading: cell for heading, cell in columns.items() if any(map(cell, summary.arms))}
    rows = [[arm.name, *(cell(arm) for cell in filled.values())] for arm in summary.arms]
    if filled:
        yield Table(title, ["arm", *filled], [row for row in rows if any(row[1:])], notes)


def _milestones(summary: ComparisonSummary, curve: str) -> dict[str, Cell]:
    counts = summary.arms[0].by_evaluations.at
    places = dict.fromkeys(max(round(share * len(counts)) - 1, 0) for share in (0, 0.2, 0.4, 1))

    def cell(at: int) -> Cell:
        return lambda arm: spoken(getattr(arm.by_evaluations, curve)[at])

    return {f"after {counts[at]:.0f}": cell(at) for at in places}


def _of(part: str, form: Callable[[float], str] | str, **fields: str) -> dict[str, Cell]:
    def cell(field: str) -> Cell:
        return lambda arm: spoken(getattr(getattr(arm, part), field, None), form)

    return {heading: cell(field) for field, heading in fields.items()}


def verdicts(summary: ComparisonSummary) -> Iterator[str]:
    """Each arm against the first, in words."""
    for arm in summary.arms[1:]:
        first, lead = summary.arms[0].name, arm.lead
        if lead is None or lead.low is None or lead.high is None:
            yield f"One run cannot tell {arm.name} from {first}."
        elif lead.low > 0 or lead.high < 0:
            yield f"{arm.name} did {'better' if lead.low > 0 else 'worse'} than {first}, by {abs(lead.value):.3f}."
        else:
            yield f"These runs do not tell {arm.name} from {first}."


def _model(arm: ArmSummary) -> Iterator[str]:
    if use := arm.model:
        part = f"had a part in {plural(use.evaluated, 'evaluation')}" if use.evaluated else "had no part in any result"
        yield (
            f"{arm.name}: {use.name} {part}. Of {plural(use.requests, 'request')}, {use.failed} failed; "
            f"of its moves, {use.moves} were legal and new, and {use.refused} refused."
        )
        yield from (f"{arm.name}: in some runs {remark}." for remark in use.remarks)


def heading(summary: ComparisonSummary) -> str:
    budget, done = summary.budget, f"{summary.runs} of " * (summary.runs < summary.planned)
    tokens = f" and {budget.tokens:,} tokens" * any(arm.model for arm in summary.arms)
    return (
        f"{done}{plural(summary.planned, 'run')}, with {plural(summary.seeds, 'seed')}. Each may spend "
        f"{plural(budget.evaluations, 'evaluation')}{tokens}, {budget.batch} at a time."
        + f" It repeats {summary.repeats}."
        * bool(summary.repeats)
    )


def tables(summary: ComparisonSummary) -> Iterator[Table]:
    if not summary.arms:
        return
    transferred = any(arm.transfer for arm in summary.arms)
    scores: dict[str, Cell] = {
        "score": lambda arm: spoken(arm.score),
        f"less {summary.arms[0].name}'s": lambda arm: spoken(arm.lead, "+.3f"),
    }
    yield from _by_arm(
        summary,
        "Best so far",
        _milestones(summary, "best") | scores,
        "The best value that is known over the best found. A score is its mean over the whole budget.",
        _INTERVALS[summary.intervals_over],
        *verdicts(summary),
        *["No arm used any of the priors that were given."] * (bool(summary.priors) and not transferred),
        *(line for arm in summary.arms for line in _model(arm)),
    )
    if summary.several_objectives:
        note = "As a share of that of the best front that is known."
        yield from _by_arm(summary, "Hypervolume", _milestones(summary, "hypervolume"), note)
    gates = {name: name.replace("_", "-") for name in ("well_formed", "legal", "compiled", "passing", "admitted")}
    modelled = any(arm.model for arm in summary.arms)
    judged = any(arm.rates.admitted for arm in summary.arms)
    yield from _by_arm(
        summary,
        "Proposals",
        _of("rates", ".0%", **gates),
        "Each is a share of those that passed the gate before. To pass is to give a result within the limits.",
        *["Where an arm has a model, the first two are of its moves alone."] * modelled,
        "The verifier judged the best point of each run." if judged else "No verifier can judge a recorded point.",
    )
    counts = _of(
        "costs", ",.1f", evaluations="evaluations", duplicates="duplicates", stale_references="stale references"
    )
    times = _of("costs", _seconds, tool_seconds="tools", coordination_seconds="coordination")
    if modelled:
        times |= _of("costs", _seconds, model_seconds="model") | _of("costs", ",.0f", tokens="tokens")
    note = "A run pays for each result as if it were the first to ask, in evaluations and in the tools' time."
    if not any(arm.costs.tool_seconds.value for arm in summary.arms):
        note = "These recordings do not say how long their tools took, so any time shown is without that."
    yield from _by_arm(summary, "Costs of a run", counts | times, note)
    shares = {"false_transfer": "false transfer", "harmed": "harmed"}
    weights = {"applicable_weight": "weight kept: true", "inapplicable_weight": "weight kept: false"}
    yield from _by_arm(
        summary,
        "Retrieval",
        _of("transfer", ".1f", priors="priors") | _of("transfer", ".0%", **shares, **weights),
        "False transfer is the share of priors from a region of another structure, or from other tools.",
        f"A run is harmed if it scores over {HARM} less than the same arm with :cold, where there is one.",
    )
    labels = [space.label for space in summary.spaces]
    rows = [
        [
            space.label + f" ({space.source})" * (labels.count(space.label) > 1),
            f"{space.points:,} recorded" if space.points else f"measured by {', '.join(space.benches)}",
            *(f"{score:.3f}" for score in space.scores),
        ]
        for space in summary.spaces
    ]
    yield Table("Scores by space", ["space", "points", *(arm.name for arm in summary.arms)], rows)
