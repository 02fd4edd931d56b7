"""Comparisons and policies in a terminal."""

from datetime import datetime

from rich.console import Console

from cotensor_ui.experiments.policies import Policies
from cotensor_ui.experiments.summary import ComparisonSummary, Listing
from cotensor_ui.experiments.tables import heading, tables
from cotensor_ui.tables import table
from cotensor_world.quantities import plural


def show_comparison(console: Console, summary: ComparisonSummary) -> None:
    console.print(f"Comparison {summary.comparison}: {heading(summary)}")
    for found in tables(summary):
        console.print(f"\n{found.title}")
        table(console, found.headings, found.rows)
        for note in found.notes:
            console.print(f"  {note}")
    console.print(f"\nFor its plots: cotensor compare {summary.comparison} --output FILE.html, or cotensor serve")


def show_listing(console: Console, listing: Listing) -> None:
    rows = [
        [
            row.comparison,
            f"{datetime.fromtimestamp(row.opened):%Y-%m-%d %H:%M}",
            row.spaces[0] + f", and {len(row.spaces) - 1} more" * (len(row.spaces) > 1),
            " ".join(row.arms),
        ]
        for row in listing.comparisons
    ]
    if rows:
        table(console, ["comparison", "opened", "spaces", "arms"], rows, indent=0)
    else:
        console.print("There are no comparisons yet. See cotensor compare --help.")


def show_policies(console: Console, policies: Policies) -> None:
    for policy in policies.policies:
        console.print(f"Policy {policy.version}, {policy.status}: {policy.contents}")
        if policy.parent is not None:
            trained, held = (plural(len(some), "campaign") for some in (policy.trained_on, policy.held_out))
            console.print(f"  From policy {policy.parent}; trained on {trained}, with {held} held out")
        for ruling in policy.rulings:
            why = f": {ruling.reason}" * bool(ruling.reason) + f" (cotensor compare {ruling.gate})" * bool(ruling.gate)
            console.print(f"  {ruling.fate.capitalize()}{f' by {ruling.author}' * (not ruling.gate)}{why}")
