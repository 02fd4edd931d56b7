"""The commands that look after the ledger and the keys."""

from typing import Annotated

import typer

from cotensor.cli.options import Json

app = typer.Typer()


@app.command()
def audit(
    rebuild: Annotated[bool, typer.Option("--rebuild", help="First remake the projections from the events.")] = False,
    as_json: Json = False,
) -> None:
    """Check the ledger for a changed, missing or cut-off event."""
    from cotensor import upkeep

    raise typer.Exit(upkeep.audit(rebuild, as_json))
