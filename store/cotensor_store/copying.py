"""Move, backup and restore. Each streams a ledger's rows, byte for byte, from one place to another."""

import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from sqlalchemy import LargeBinary, Table, select
from sqlmodel import Session, SQLModel

from cotensor_store import archive
from cotensor_store.archive import Entry
from cotensor_store.database import Database
from cotensor_store.home import Home, replace, write_whole
from cotensor_store.reader import Reader
from cotensor_store.trust import ACCEPTED, Checkpoint, key_id, parse_key, pem, read_checkpoint, trust, trusted, verified
from cotensor_store.writer import APPENDS
from cotensor_world.errors import CotensorError
from cotensor_world.records import Signed

_TABLES = {
    name: SQLModel.metadata.tables[name] for name in ("blobs", "events", "campaigns", "lookups", "outlines", "tokens")
}
"""Jobs and slots belong to running processes, which make them again."""
_BATCH_ROWS, _BATCH_BYTES = 500, 4 << 20


class Restored(NamedTuple):
    keys: list[str]
    """The ids of the backup's keys, all of them now trusted."""
    new_keys: list[str]
    behind: bool
    """The home has a checkpoint of events that the backup lacks. It was kept."""


def _bytes_column(table: Table) -> str | None:
    return next((column.name for column in table.columns if isinstance(column.type, LargeBinary)), None)


def _dump(session: Session) -> Iterator[Entry]:
    for name, table in _TABLES.items():
        query, binary = select(table).order_by(*table.primary_key), _bytes_column(table)
        rows = session.connection().execute(query.execution_options(yield_per=8 if name == "blobs" else _BATCH_ROWS))
        names = list(rows.keys())
        for row in rows:
            fields = dict(zip(names, row, strict=True))
            if not isinstance(content := fields.pop(binary) if binary else b"", bytes):
                raise CotensorError(f"a row of {name} was changed", "Run cotensor audit")
            yield Entry(name, fields, content)


def _batches(entries: Iterable[Entry]) -> Iterator[tuple[Table, list[dict[str, object]]]]:
    for name, group in itertools.groupby(entries, lambda entry: entry.kind):
        table, size = _TABLES[name], 0
        rows: list[dict[str, object]] = []
        binary = _bytes_column(table)
        for entry in group:
            rows.append({**entry.fields, binary: entry.content} if binary else dict(entry.fields))
            if (size := size + len(entry.content)) > _BATCH_BYTES or len(rows) == _BATCH_ROWS:
                yield table, rows
                rows, size = [], 0
        if rows:
            yield table, rows


def _load(database: Database, session: Session, entries: Iterable[Entry]) -> None:
    database.serialise(session, APPENDS)
    database.allow_pauses(session)
    connection = session.connection()
    if any(connection.execute(select(*_TABLES[name].primary_key).limit(1)).first() for name in ("events", "blobs")):
        remedy = "Name a new database in COTENSOR_DATABASE_URL" if database.url else "Set COTENSOR_HOME to a new folder"
        raise CotensorError("the ledger is not empty", remedy, file=database.place)
    tokens = set(connection.execute(select(_TABLES["tokens"].c.id)).scalars())
    for table, rows in _batches(e for e in entries if e.kind != "tokens" or e.fields["id"] not in tokens):
        connection.execute(table.insert(), rows)
    if database.url:
        connection.exec_driver_sql(f"ANALYZE {', '.join(_TABLES)}")


def move(source: Database, target: Database) -> None:
    """From SQLite. All or nothing, and nothing can be appended to the source meanwhile."""
    with source.session(writes=True) as reading:
        reading.connection()
        if source.locks.held(path.name for path in source.home.locks.iterdir()):
            raise CotensorError("the ledger is in use", "Stop its campaigns and its server first", file=source.place)
        with target.session(writes=True) as writing:
            _load(target, writing, _dump(reading))


def backup(database: Database, path: Path) -> int:
    """Returns how many events it holds."""
    home, events = database.home, 0

    def entries() -> Iterator[Entry]:
        nonlocal events
        with suppress(FileNotFoundError):  # before the snapshot, which it therefore cannot be ahead of
            yield Entry("checkpoint", {}, home.checkpoint.read_bytes())
        with database.snapshot() as session:
            for entry in _dump(session):
                events += entry.kind == "events"
                yield entry
        yield from (Entry("key", {}, pem(key)) for key in trusted(home).values())  # after it, so that none is lacking

    archive.write(path, entries())
    return events


def restore(database: Database, path: Path, entries: Iterable[Entry]) -> Restored:
    """All or nothing. `entries` are those that `archive.read` gives for `path`."""
    home, checkpoints = database.home, []
    keys: dict[str, Ed25519PublicKey] = {}

    def rows() -> Iterator[Entry]:
        columns = {name: {*table.columns.keys()} - {_bytes_column(table)} for name, table in _TABLES.items()}
        for entry in entries:
            if entry.kind == "checkpoint":
                checkpoints.append(entry.content)
            elif entry.kind == "key" and (key := parse_key(entry.content)):
                keys[key_id(key)] = key
            elif entry.fields.keys() == columns.get(entry.kind):
                yield entry
            else:
                raise archive.damaged(path)

    with home.locked("checkpoint"):
        with database.session(writes=True) as session:
            _load(database, session, rows())
            new = [name for name, key in keys.items() if trust(home, key)]
        own = read_checkpoint(home)
        behind = own is not None and not Reader(database).extends(own)
        if not home.checkpoint.exists() and not checkpoints:
            write_whole(home.unsigned, ACCEPTED)
        elif checkpoints and not behind and (not home.checkpoint.exists() or _is_later(home, checkpoints[0], own)):
            write_whole(home.checkpoint, checkpoints[0])
            home.unsigned.unlink(missing_ok=True)
    return Restored(sorted(keys), sorted(new), behind)


def _is_later(home: Home, content: bytes, own: Checkpoint | None) -> bool:
    with suppress(ValueError):
        other = verified(home, Signed.model_validate_json(content), Checkpoint)
        return bool(own and other and other.size > own.size)
    return False


def accept_loss(database: Database) -> Path | None:
    """Has this home's verifier start signing afresh. Returns where the checkpoint was put, if there was one."""
    home, aside = database.home, None
    with home.locked("checkpoint"):
        if (checkpoint := read_checkpoint(home)) and Reader(database).extends(checkpoint):
            raise CotensorError("the ledger has every event that was signed here", "There is nothing to accept")
        write_whole(home.unsigned, ACCEPTED)
        if home.checkpoint.exists():
            replace(home.checkpoint, aside := home.root / f"checkpoint-before-{time.time_ns() // 10**6}.json")
    return aside
