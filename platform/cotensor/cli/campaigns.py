"""The commands that run and show campaigns."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cotensor.cli.options import Dims, Evaluations, File, Id, Json, Search, Seed, Server, Target, TrustCode, Workloads
from cotensor.importers.problems.recognition import Permit

if TYPE_CHECKING:
    from cotensor_world.campaign_file.campaign import Overrides

app = typer.Typer()


def _overrides(target: Target, search: Search, evaluations: Evaluations, seed: Seed, dims: Dims) -> "Overrides":
    from cotensor_world.campaign_file.campaign import Overrides, read_sizes

    return Overrides(target, search, evaluations, seed, read_sizes(dims or [], "--dim "))


@app.command()
def run(
    file: File,
    target: Target = None,
    search: Search = None,
    evaluations: Evaluations = None,
    seed: Seed = 0,
    dim: Dims = None,
    trust_code: TrustCode = False,
    workloads: Workloads = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Search for a design, and have the best one verified."""
    overrides = _overrides(target, search, evaluations, seed, dim)
    if server is not None:
        from cotensor import api_commands

        raise typer.Exit(api_commands.run(server, file, overrides, as_json))
    from cotensor import commands

    raise typer.Exit(commands.run(file, overrides, Permit(trust_code, workloads), as_json))


@app.command()
def verify(
    campaign: Annotated[Path, typer.Argument(metavar="CAMPAIGN", help="A campaign file, or a campaign's id.")],
    kernel: Annotated[
        Path, typer.Argument(metavar="KERNEL", help="A kernel's description in YAML or JSON, or a C file.")
    ],
    target: Target = None,
    evaluations: Evaluations = None,
    seed: Seed = 0,
    dim: Dims = None,
    trust_code: TrustCode = False,
    workloads: Workloads = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Judge a kernel that a person or a model wrote, and search its parameters."""
    from cotensor import verifying

    overrides = _overrides(target, None, evaluations, seed, dim)
    raise typer.Exit(verifying.verify(campaign, kernel, overrides, Permit(trust_code, workloads), server, as_json))


@app.command()
def inspect(
    file: File,
    target: Target = None,
    search: Search = None,
    evaluations: Evaluations = None,
    seed: Seed = 0,
    dim: Dims = None,
    trust_code: TrustCode = False,
    workloads: Workloads = None,
    as_json: Json = False,
) -> None:
    """Show the resolved contract and its design space, running no kernel."""
    from cotensor import commands

    commands.inspect(file, _overrides(target, search, evaluations, seed, dim), Permit(trust_code, workloads), as_json)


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
def list_campaigns(server: Server = None, as_json: Json = False) -> None:
    """List campaigns, the newest first."""
    from cotensor import api_commands

    api_commands.list_campaigns(server, as_json)


@app.command()
def show(
    identifier: Id,
    source: Annotated[bool, typer.Option("--source", help="Print the generated source instead.")] = False,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Show a campaign and its designs."""
    from cotensor import api_commands

    api_commands.show(server, identifier, source, as_json)


@app.command()
def report(
    identifier: Id,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Default: cotensor-CAMPAIGN and the format's suffix, here."
        ),
    ] = None,
    form: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="html, csv, t4, or flashinfer, which is a folder. Default: csv for .csv, t4 for .json, else html.",
        ),
    ] = None,
    trust_code: TrustCode = False,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Write a campaign as one HTML file that opens offline, or its results in another tool's format."""
    from cotensor.reports import command

    command.report(server, identifier, output, form, trust_code, as_json)


@app.command()
def resume(identifier: Id, server: Server = None, as_json: Json = False) -> None:
    """Carry on with a campaign that was interrupted, cancelled or made stale."""
    if server is not None:
        from cotensor import api_commands

        raise typer.Exit(api_commands.resume(server, identifier, as_json))
    from cotensor import commands

    raise typer.Exit(commands.resume(identifier, as_json))


@app.command()
def recheck(
    identifier: Id,
    technology: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A campaign file, whose library and corner are now to hold.")
    ] = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Redo the checks of a design that have gone stale, and no others."""
    if server is not None:
        from cotensor import api_commands

        raise typer.Exit(api_commands.recheck(server, identifier, technology, as_json))
    from cotensor import commands

    raise typer.Exit(commands.recheck(identifier, technology, as_json))


@app.command()
def cancel(identifier: Id, server: Server = None, as_json: Json = False) -> None:
    """Stop a campaign. What it has measured is kept."""
    from cotensor import api_commands

    api_commands.cancel(server, identifier, as_json)


@app.command()
def workers(server: Server = None, as_json: Json = False) -> None:
    """List the workers and verifiers that are alive, and what each can do."""
    from cotensor import api_commands

    api_commands.workers(server, as_json)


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
