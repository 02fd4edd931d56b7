"""The commands that run and show campaigns."""

from pathlib import Path
from typing import Annotated

import typer

from cotensor.cli.options import Dims, Evaluations, File, Id, Json, Search, Seed, Target

app = typer.Typer()


@app.command()
def run(
    file: File,
    target: Target = None,
    search: Search = None,
    evaluations: Evaluations = None,
    seed: Seed = 0,
    dim: Dims = None,
    as_json: Json = False,
) -> None:
    """Search for a design, and have the best one verified."""
    from cotensor import commands

    raise typer.Exit(commands.run(commands.read(file, target, search, evaluations, seed, dim or []), as_json))


@app.command()
def inspect(
    file: File,
    target: Target = None,
    search: Search = None,
    evaluations: Evaluations = None,
    seed: Seed = 0,
    dim: Dims = None,
    as_json: Json = False,
) -> None:
    """Show the resolved contract and its design space, running nothing."""
    from cotensor import commands

    commands.inspect(commands.read(file, target, search, evaluations, seed, dim or []), as_json)


@app.command()
def demo(as_json: Json = False) -> None:
    """Run two small campaigns that fit this machine: a kernel, then an accelerator."""
    from cotensor import commands

    raise typer.Exit(commands.demo(as_json))


@app.command()
def doctor(as_json: Json = False) -> None:
    """Show what is installed, and what each missing tool would add."""
    from cotensor import commands

    commands.doctor(as_json)


@app.command("list")
def list_campaigns(as_json: Json = False) -> None:
    """List campaigns, the newest first."""
    from cotensor import commands

    commands.list_campaigns(as_json)


@app.command()
def show(
    identifier: Id,
    source: Annotated[bool, typer.Option("--source", help="Print the generated source instead.")] = False,
    as_json: Json = False,
) -> None:
    """Show a campaign and its designs."""
    from cotensor import commands

    commands.show(identifier, source, as_json)


@app.command()
def resume(identifier: Id, as_json: Json = False) -> None:
    """Carry on with a campaign that was interrupted, cancelled or made stale."""
    from cotensor import commands

    raise typer.Exit(commands.resume(identifier, as_json))


@app.command()
def cancel(identifier: Id, as_json: Json = False) -> None:
    """Stop a campaign. What it has measured is kept."""
    from cotensor import commands

    commands.cancel(identifier, as_json)


@app.command()
def replay(
    space: Annotated[Path, typer.Argument(metavar="SPACE", help="A Kernel Tuner cache or a T4 file, gzipped or not.")],
    search: Search = None,
    evaluations: Annotated[int, typer.Option(help="Distinct configurations that each run may look up.")] = 100,
    seeds: Annotated[int, typer.Option(help="How many runs, with seeds from 0.")] = 1,
    prior: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A related space to learn from. Repeatable.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a searcher on a space that has already been measured."""
    from cotensor import replays

    replays.replay(space, search, evaluations, seeds, prior or [], as_json)
