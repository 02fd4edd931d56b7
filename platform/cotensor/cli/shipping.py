"""The commands that take an approved design into production."""

from pathlib import Path
from typing import Annotated

import typer

from cotensor.cli.options import Json, Server
from cotensor.cli.review import Design, Reason

app = typer.Typer()


@app.command()
def export(
    design: Design,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Write an approved design as a signed bundle, which runs without a ledger."""
    from cotensor.bundles import commands

    commands.export(design, folder, server, as_json)


@app.command()
def deploy(
    design: Design,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="A host name or a label. Default: the kind it was admitted on.")
    ] = None,
    reason: Reason = "",
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Record that an approved design serves on a device, in place of any other that computes the same."""
    from cotensor import reviewing

    reviewing.move("deploy", design, device, reason, server, as_json)


@app.command()
def rollback(
    design: Design,
    device: Annotated[str | None, typer.Option(metavar="NAME", help="Needed if it serves on several.")] = None,
    reason: Reason = "",
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Take a deployed design back, and restore the last before it that is still approved."""
    from cotensor import reviewing

    reviewing.move("rollback", design, device, reason, server, as_json)


@app.command()
def deployments(
    design: Annotated[str | None, typer.Argument(metavar="[ID]", help="Only a design's, or a campaign's.")] = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """List what serves on each device, and whether it is still approved."""
    from cotensor import reviewing

    reviewing.list_deployments(design, server, as_json)
