"""The commands that serve MCP."""

import typer

app = typer.Typer()
