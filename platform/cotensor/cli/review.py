"""The commands that review a design."""

from typing import Annotated

import typer

from cotensor.cli.options import Json, Server

app = typer.Typer()

Design = Annotated[str, typer.Argument(metavar="ID", help="A design's id, or that of a campaign with one design.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. It is kept in the ledger with your name.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation. Only a terminal is asked.")]


@app.command()
def approve(design: Design, reason: Reason, yes: Yes = False, server: Server = None, as_json: Json = False) -> None:
    """Show what an admitted design rests on, and approve it."""
    from cotensor import reviewing

    reviewing.decide("approve", design, reason, yes, server, as_json)


@app.command()
def reject(design: Design, reason: Reason, yes: Yes = False, server: Server = None, as_json: Json = False) -> None:
    """Show what a design rests on, and decide against it."""
    from cotensor import reviewing

    reviewing.decide("reject", design, reason, yes, server, as_json)


@app.command()
def revoke(design: Design, reason: Reason, yes: Yes = False, server: Server = None, as_json: Json = False) -> None:
    """Withdraw a design's approval."""
    from cotensor import reviewing

    reviewing.decide("revoke", design, reason, yes, server, as_json)
