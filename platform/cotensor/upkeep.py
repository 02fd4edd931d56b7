"""What the commands that look after the ledger do."""

import json
from contextlib import closing
from dataclasses import asdict

from cotensor_store.audit import audit as audit_ledger
from cotensor_store.database import Database
from cotensor_store.writer import rebuild_projections
from cotensor_world.errors import CotensorError


def audit(rebuild: bool, as_json: bool) -> int:
    with closing(Database.default()) as database:
        if rebuild:
            rebuild_projections(database)
        report = audit_ledger(database)
    if as_json:
        print(json.dumps({"ok": not report.problems, **asdict(report)}, indent=2))
    elif report.problems:
        print("The audit failed:", *report.problems, sep="\n  ")
    else:
        print(
            f"The ledger is intact: {report.events} events, {report.blobs} artefacts "
            f"and {report.verdicts} signed verdicts."
        )
        if unsigned := report.events - report.signed:
            print(
                f"The last {unsigned} events are newer than the signed checkpoint, so cutting those off would not show."
            )
    return CotensorError.exit_code if report.problems else 0
