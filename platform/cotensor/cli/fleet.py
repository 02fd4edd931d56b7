"""The commands that start workers and verifiers."""

import typer

app = typer.Typer()
