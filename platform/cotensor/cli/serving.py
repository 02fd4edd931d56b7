"""The commands that serve the API, and give access to it."""

import gc
from contextlib import suppress
from typing import Annotated

import typer

from cotensor.cli.options import Json

_YOUNG_OBJECTS = 50_000
"""With Python's 700, a third of a large campaign's page goes to searching what was just read for garbage."""

app = typer.Typer()
token = typer.Typer(help="Make, list and revoke the tokens that a server accepts.")
app.add_typer(token, name="token")


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    foreign: Annotated[bool, typer.Option("--foreign", help="Run CUDA kernels that users and models write.")] = False,
    as_json: Json = False,
) -> None:
    """Serve the web pages, the HTTP API and MCP, and run the campaigns that they create."""
    with suppress(KeyboardInterrupt):
        gc.disable()  # what imports make lives for ever, and searching it for garbage is a tenth of the start
        from cotensor.http import server

        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS)
        gc.enable()
        server.serve(host, port, foreign, as_json)


@token.command()
def create(
    user: Annotated[str, typer.Argument(metavar="USER", help="The name that its work is recorded under.")],
    roles: Annotated[
        list[str], typer.Option("--role", metavar="ROLE", help="viewer, agent, owner or reviewer. Repeatable.")
    ],
    as_json: Json = False,
) -> None:
    """Make a token, and print its secret this once."""
    from cotensor.http import tokens

    tokens.create(user, roles, as_json)


@token.command("list")
def show_all(as_json: Json = False) -> None:
    """List the tokens, without their secrets."""
    from cotensor.http import tokens

    tokens.show_all(as_json)


@token.command()
def revoke(
    name: Annotated[str, typer.Argument(metavar="ID", help="From cotensor token list.")], as_json: Json = False
) -> None:
    """Revoke a token. Running servers refuse it at once."""
    from cotensor.http import tokens

    tokens.revoke(name, as_json)
