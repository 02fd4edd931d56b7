"""The command line: its commands, flags and exit codes. Imports wait until a command runs, so that --help is quick."""

import io
import json
import os
import signal
import sys

import typer

from cotensor.cli import campaigns, experiments, fleet, ledger, mcp, review, serving, shipping
from cotensor_world.errors import CotensorError, InputError

app = typer.Typer(
    help="Find the best kernel or accelerator for a tensor computation that an independent verifier admits.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _part in (campaigns, experiments, review, shipping, serving, fleet, mcp, ledger):
    app.add_typer(_part.app)


def _dispatch(arguments: list[str]) -> int:
    """Runs one command, and returns its exit code."""
    try:
        return app(arguments, prog_name="cotensor", standalone_mode=False) or 0
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "cotensor")
        raise InputError(error.format_message().rstrip(".?"), f"See {command} --help") from None


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The search's matrices are tiny, and idle BLAS threads spin on the cores that are being timed.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that lacks µ or × should not end a campaign
        sys.stdout.reconfigure(errors="replace", encoding="utf-8" if "--json" in sys.argv[1:] else None)
    try:
        sys.exit(_dispatch(sys.argv[1:] or ["--help"]))
    except CotensorError as error:
        from cotensor_ui.tables import harmless

        print(harmless(f"error: {error}"), file=sys.stderr)
        if "--json" in sys.argv[1:]:
            place = {"code": error.code, "path": ".".join(error.key), "file": error.file, "line": error.line}
            print(json.dumps({"error": {**place, "cause": error.cause, "remedy": error.remedy}}))
        sys.exit(error.exit_code)
