"""The command that serves MCP."""

import typer

from cotensor.cli.options import Json, Server

app = typer.Typer()


@app.command()
def mcp(server: Server = None, as_json: Json = False) -> None:
    """Serve the tools for a coding agent, over MCP on stdin and stdout. Without --server, campaigns run here."""
    from cotensor.mcp import stdio

    stdio.serve(server)
