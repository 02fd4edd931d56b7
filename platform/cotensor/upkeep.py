"""What the commands that look after the ledger do."""

import json
import os
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from cotensor_store import archive, copying
from cotensor_store.audit import audit as audit_ledger
from cotensor_store.database import URL_VARIABLE, Database
from cotensor_store.home import Home
from cotensor_store.trust import own_key
from cotensor_store.writer import rebuild_projections
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.quantities import plural


def _audit(database: Database, as_json: bool, **more: object) -> int:
    report = audit_ledger(database)
    unsigned, note = report.events - report.signed, None
    if unsigned and database.url and own_key(database.home) is None:
        note = "This home has no signing key, so a cut-off tail can be seen only by an audit on a verifier's machine."
    elif unsigned:
        note = f"The last {unsigned} events are newer than the signed checkpoint, so cutting those off would not show."
    if as_json:
        print(json.dumps({"ok": not report.problems, **asdict(report), "note": note, **more}, indent=2))
    elif report.problems:
        print("The audit failed:", *report.problems, sep="\n  ")
    else:
        print(
            f"The ledger is intact: {plural(report.events, 'event')}, {plural(report.blobs, 'artefact')} "
            f"and {plural(report.verdicts, 'signed verdict')}."
        )
        if note:
            print(note)
    return CotensorError.exit_code if report.problems else 0


def audit(rebuild: bool, as_json: bool) -> int:
    with closing(Database.default()) as database:
        if rebuild:
            rebuild_projections(database)
        return _audit(database, as_json)


def _postgres() -> Database:
    if not os.environ.get(URL_VARIABLE):
        raise InputError(f"{URL_VARIABLE} is not set", "Set it to the URL of the PostgreSQL database's owner")
    return Database.default()


def _require_sqlite(home: Home) -> None:
    if not os.path.exists(home.ledger):
        raise InputError("there is no ledger here", "Check COTENSOR_HOME", file=str(home.root))


def init(as_json: bool) -> None:
    from cotensor_store.roles import PROCESSES, prepare  # its driver is slow to import

    passwords = {process: os.environ.get(f"COTENSOR_{process.upper()}_PASSWORD", "") for process in PROCESSES}
    with closing(_postgres()) as database:
        logins = prepare(database, passwords)
    if as_json:
        print(json.dumps({"roles": {process: login._asdict() for process, login in logins.items()}}, indent=2))
        return
    print(f"The ledger at {database.place} is ready. Give each kind of process its own {URL_VARIABLE}:")
    for process, login in logins.items():
        print(f"  {process:<9}{login.url}{'' if login.generated else '  (add its password)'}")
    if any(login.generated for login in logins.values()):
        print("Keep these passwords: they are not shown again.")


def move(as_json: bool) -> int:
    _require_sqlite(home := Home.default())
    with closing(_postgres()) as target, closing(Database(home)) as source:
        copying.move(source, target)
        print(f"Copied to {target.place}. {source.place} stays as it was. Auditing the copy.", file=sys.stderr)
        return _audit(target, as_json)


def backup(path: Path, as_json: bool) -> None:
    if not os.environ.get(URL_VARIABLE):
        _require_sqlite(Home.default())
    with closing(Database.default()) as database:
        events = copying.backup(database, path)
    if as_json:
        print(json.dumps({"file": str(path), "events": events}, indent=2))
    else:
        print(f"Wrote {events} events to {path}. It does not hold the signing key.")


def restore(path: Path, as_json: bool) -> int:
    entries = archive.read(path)
    with closing(Database.default()) as database:
        restored = copying.restore(database, path, entries)
        print(f"Restored to {database.place}. Auditing it.", file=sys.stderr)
        if restored.behind:
            print(
                "This home's checkpoint covers events that the backup lacks, so the audit will fail and its verifier "
                "will not sign. If there is no later backup, run cotensor ledger accept-loss.",
                file=sys.stderr,
            )
        if not as_json:
            for name in restored.keys:
                print(f"Key {name} {'is now' if name in restored.new_keys else 'was already'} trusted.")
        keys = [{"key": name, "new": name in restored.new_keys} for name in restored.keys]
        return _audit(database, as_json, keys=keys)


def accept_loss(as_json: bool) -> None:
    with closing(Database.default()) as database:
        aside = copying.accept_loss(database)
    if as_json:
        print(json.dumps({"old_checkpoint": aside and str(aside)}, indent=2))
    else:
        print(
            "A verifier here will sign the ledger as it now is." + (f" The old checkpoint is {aside}." if aside else "")
        )
