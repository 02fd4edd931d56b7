"""The commands that look after the ledger and the keys."""

from pathlib import Path
from typing import Annotated

import typer

from cotensor.cli.options import Json
from cotensor_world.errors import InputError

app = typer.Typer()
ledger = typer.Typer(help="Prepare, move, back up and restore the ledger.")
key = typer.Typer(help="Show, trust and rotate verifiers' keys.")
app.add_typer(ledger, name="ledger")
app.add_typer(key, name="key")


@app.command()
def audit(
    bundle: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="A bundle to check, offline.")] = None,
    trust: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="A file with its signer's public key. Default: the keys trusted here."),
    ] = None,
    any_device: Annotated[bool, typer.Option("--any-device", help="Do not ask whether it can run here.")] = False,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="First remake the projections from the events.")] = False,
    as_json: Json = False,
) -> None:
    """Check the ledger for a changed, missing or cut-off event; or a bundle for a changed byte."""
    if rebuild if bundle else trust is not None or any_device:
        cause = "--rebuild is for the ledger, and --trust and --any-device are for a bundle"
        raise InputError(cause, "See cotensor audit --help")
    if bundle:
        from cotensor.bundles import commands

        raise typer.Exit(commands.audit(bundle, trust, any_device, as_json))
    from cotensor import upkeep

    raise typer.Exit(upkeep.audit(rebuild, as_json))


@ledger.command()
def init(as_json: Json = False) -> None:
    """Make the tables and the three roles in the PostgreSQL database that COTENSOR_DATABASE_URL names.

    Use its owner's URL. Passwords come from COTENSOR_SERVER_PASSWORD, COTENSOR_WORKER_PASSWORD and
    COTENSOR_VERIFIER_PASSWORD, or are generated and printed once. It can be run again at any time.
    """
    from cotensor import upkeep

    upkeep.init(as_json)


@ledger.command()
def move(as_json: Json = False) -> None:
    """Copy this home's SQLite ledger into an empty PostgreSQL one, and audit that."""
    from cotensor import upkeep

    raise typer.Exit(upkeep.move(as_json))


@ledger.command()
def backup(file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.")], as_json: Json = False) -> None:
    """Write the ledger, the trusted keys and the checkpoint to one file. Campaigns may be running."""
    from cotensor import upkeep

    upkeep.backup(file, as_json)


@ledger.command()
def restore(file: Annotated[Path, typer.Argument(metavar="FILE", help="A backup.")], as_json: Json = False) -> None:
    """Fill an empty ledger from a backup, trust the backup's keys, and audit it."""
    from cotensor import upkeep

    raise typer.Exit(upkeep.restore(file, as_json))


@ledger.command()
def accept_loss(as_json: Json = False) -> None:
    """After an older backup was restored, set this home's checkpoint aside so that its verifier signs again."""
    from cotensor import upkeep

    upkeep.accept_loss(as_json)


@key.command()
def show(as_json: Json = False) -> None:
    """Print the public key of this home's verifier. The key is made if there is none."""
    from cotensor import keys

    keys.show(as_json)


@key.command()
def trust(
    file: Annotated[str, typer.Argument(metavar="FILE", help="What cotensor key show printed; - is stdin.")],
    as_json: Json = False,
) -> None:
    """Count the verdicts that a verifier's key signs."""
    from cotensor import keys

    keys.trust(file, as_json)


@key.command("list")
def list_keys(as_json: Json = False) -> None:
    """List the trusted keys."""
    from cotensor import keys

    keys.list_trusted(as_json)


@key.command()
def rotate(as_json: Json = False) -> None:
    """Replace this home's signing key, and print the new public key. Old verdicts stay valid."""
    from cotensor import keys

    keys.rotate(as_json)
