"""The commands that review a design."""

import typer

app = typer.Typer()
