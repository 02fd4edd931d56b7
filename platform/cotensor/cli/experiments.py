"""The commands that test the search itself, and improve it."""

from pathlib import Path
from typing import Annotated

import typer

from cotensor.cli.options import Dims, Json, Target, TrustCode
from cotensor.importers.problems.recognition import Permit
from cotensor_world.errors import InputError

app = typer.Typer()


@app.command()
def compare(
    spaces: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SPACE]...",
            help="Campaign files, recorded spaces or campaigns' ids. Or a comparison's id, to finish and show it. "
            "With none, the comparisons are listed.",
        ),
    ] = None,
    search: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ARM",
            help="A searcher, then any of :cold, :unfiltered, :adapted and :policy=N. Repeatable; the others are "
            "measured against the first. Default: guided, tpe, evolution and random, after agents if there is a model.",
        ),
    ] = None,
    prior: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A recorded space or a campaign to learn from. Repeatable.")
    ] = None,
    adapted: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Without --search, the arms are both models, with and without retrieval."),
    ] = None,
    evaluations: Annotated[int | None, typer.Option(help="For each run. Default: 25.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Runs of each arm on each space. Default: 5.")] = None,
    tokens: Annotated[int | None, typer.Option(help="Of a language model, for each run. Default: 200000.")] = None,
    batch: Annotated[int | None, typer.Option(help="Evaluations that an arm asks for at once. Default: 1.")] = None,
    target: Target = None,
    dim: Dims = None,
    trust_code: TrustCode = False,
    again: Annotated[bool, typer.Option("--again", help="Run that comparison anew, from the ledger alone.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write it, with its plots, as HTML.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run searchers on the same spaces with the same budgets, and say which did better."""
    from cotensor.experiments import commands
    from cotensor_world.campaign_file.campaign import Overrides, read_sizes

    overrides = Overrides(target, dims=read_sizes(dim or [], "--dim "))
    request = commands.Request(
        tuple(search or ()),
        tuple(prior or ()),
        adapted,
        evaluations,
        seeds,
        tokens,
        batch,
        overrides,
        Permit(trust_code, None),
    )
    commands.compare(spaces or (), request, again, output, as_json)


@app.command()
def learn(
    prompt: Annotated[Path | None, typer.Option(metavar="FILE", help="A new opening for the roles' prompts.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="A new model, on the configured server.")] = None,
    listing: Annotated[bool, typer.Option("--list", help="Only list the policies.")] = False,
    rollback: Annotated[bool, typer.Option("--rollback", help="Only put the serving policy's parent back.")] = False,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why it is rolled back.")] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Only write the searches' improvements as fine-tuning JSONL.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a proposal policy from the ledger. It serves if it does no worse on held-out campaigns."""
    if sum([listing, rollback, export is not None, (prompt, model) != (None, None)]) > 1:
        raise InputError(
            "--list, --rollback, --export and a new policy's flags exclude each other", "Give one at a time"
        )
    if reason is not None and not rollback:
        raise InputError("--reason is for --rollback", "Leave it out")
    from cotensor.experiments import commands

    if listing:
        commands.list_policies(as_json)
    elif rollback:
        commands.roll_back(reason, as_json)
    elif export:
        commands.export(export, as_json)
    else:
        raise typer.Exit(commands.learn(prompt, model, as_json))
