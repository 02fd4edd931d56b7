"""The commands that serve the API, and give access to it."""

import typer

app = typer.Typer()
