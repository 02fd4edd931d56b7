"""The commands that start workers and verifiers."""

from typing import Annotated

import typer

from cotensor.cli.options import Json

app = typer.Typer()

Targets = Annotated[
    list[str] | None, typer.Option("--target", help="cuda, cpu or accelerator. Repeatable. Default: all that it can.")
]


@app.command()
def worker(
    target: Targets = None,
    does: Annotated[
        list[str] | None,
        typer.Option(metavar="WORK", help="compile, measure, simulate or synthesise. Repeatable. Default: all."),
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(min=1, max=1024, help="Jobs at once, besides one timing a device. Default: one a core."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compile, time, simulate and synthesise for a shared server."""
    from cotensor.fleet.supervisor import supervise

    supervise(False, target or [], does or [], concurrency, as_json)


@app.command()
def verifier(
    target: Targets = None,
    concurrency: Annotated[
        int, typer.Option(min=1, max=1024, help="Accelerators judged at once, besides one kernel a device.")
    ] = 1,
    as_json: Json = False,
) -> None:
    """Judge candidates for a shared server, and sign the ledger's head."""
    from cotensor.fleet.supervisor import supervise

    supervise(True, target or [], [], concurrency, as_json)
