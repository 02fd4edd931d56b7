"""What `export` and `audit DIR` do."""

import json
import shlex
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from cotensor.bundles.checking import Checked, check
from cotensor.bundles.loading import runnable
from cotensor.bundles.writing import write
from cotensor_ui.tables import harmless
from cotensor_world.errors import CotensorError, InputError


def export(design: str, folder: Path, server: str | None, as_json: bool) -> None:
    from cotensor.connection import connect  # an audit needs no ledger

    with connect(server) as api:
        bundle = api.export(design)
        write(folder, {name: api.artefact(digest) for name, digest in bundle.files.items()})
    if as_json:
        print(json.dumps({**bundle.model_dump(), "folder": str(folder)}, indent=2))
        return
    print(harmless(f"Wrote design {bundle.design} to {folder}: {len(bundle.files)} files, signed by key {bundle.key}."))
    print(harmless(f"To check it on another machine: cotensor audit {shlex.quote(str(folder))} --trust KEY"))
    print("KEY is a file with what cotensor key show prints on the verifier's machine.")


def _account(checked: Checked) -> str:
    about, when = checked.about, f"{datetime.fromtimestamp(checked.about.approved, UTC):%Y-%m-%d %H:%M} UTC"
    return (
        f"The bundle is intact: {len(checked.files) + 1} files, signed by key {checked.key}.\n"
        f"It is design {about.design} of {about.name}, admitted on {about.device}, "
        f"and approved by {about.reviewer} on {when}."
    )


def audit(folder: Path, trust: str | None, any_device: bool, as_json: bool) -> int:
    checked, problem = None, None
    try:
        checked = check(folder, trust)
        if not any_device:
            runnable(checked)
    except InputError:
        raise
    except CotensorError as error:
        problem = error
    if as_json:
        found = {"ok": not problem, "intact": bool(checked), "problems": [problem.cause] if problem else []}
        print(json.dumps(found | ({"key": checked.key, **asdict(checked.about)} if checked else {}), indent=2))
    elif not checked:
        print(harmless(f"The audit failed: {problem}"))
    elif problem:
        print(
            harmless(f"{_account(checked)}\nIt cannot run here: {problem} To check only its bytes, add --any-device.")
        )
    else:
        print(harmless(_account(checked) + "\nIt can run here." * (not any_device)))
    return problem.exit_code if problem else 0
