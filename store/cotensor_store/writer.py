"""The ledger's write side. A writer holds one role, and appends only that role's records."""

import time
import uuid
import zlib
from collections.abc import Iterable, Sequence
from functools import partial

from sqlalchemy import Connection, bindparam, insert, text
from sqlmodel import Session, col, delete, select

from cotensor_store.database import Database
from cotensor_store.projections import Lookup, Outlined, project
from cotensor_store.reader import decode, pages
from cotensor_store.tables import GENESIS, BlobRow, CampaignRow, EventRow, LookupRow, OutlineRow, storable
from cotensor_world.records import AUTHORITY, SCHEMA_VERSION, Event, Record, Role
from cotensor_world.values import digest

APPENDS = "appends"
"""Whoever adds events takes this turn first, so that they are committed in the order of their numbers."""

# Built once: appends take turns, so the time that one takes caps the rate of all.
_HEAD = text(
    "SELECT sequence, hash, EXISTS (SELECT 1 FROM events WHERE key = :key) FROM events ORDER BY sequence DESC LIMIT 1"
)
_STORED = select(BlobRow.digest).where(col(BlobRow.digest).in_(bindparam("digests", expanding=True)))
_ADD_BLOB = text("INSERT INTO blobs (digest, content) VALUES (:digest, :content) ON CONFLICT DO NOTHING")
_ADD_EVENT, _ADD = insert(EventRow), {Lookup: insert(LookupRow), Outlined: insert(OutlineRow)}


def _project(session: Session, events: Iterable[Event]) -> None:
    added: dict[type, list[dict[str, object]]] = {}
    for event in events:
        for row in project(event, partial(session.get, CampaignRow)):
            if isinstance(row, CampaignRow):
                session.add(row)
            else:
                added.setdefault(type(row), []).append(row._asdict())
    for kind, rows in added.items():
        session.connection().execute(_ADD[kind], rows)


def _store(connection: Connection, blobs: dict[str, bytes]) -> None:
    stored = set(connection.execute(_STORED, {"digests": list(blobs)}).scalars())
    for name in sorted(blobs.keys() - stored):  # in one order, so that two writers cannot wait for each other
        connection.execute(_ADD_BLOB, {"digest": name, "content": zlib.compress(blobs[name], 1)})


class Writer:
    def __init__(self, database: Database, role: Role) -> None:
        self._database, self._role = database, role

    def authorise(self, records: Sequence[Record]) -> None:
        for record in records:
            if AUTHORITY[record.kind] is not self._role:
                raise PermissionError(f"only the {AUTHORITY[record.kind]} may write a record of kind {record.kind}")

    def append(
        self, campaign: str, records: Sequence[Record], *, blobs: Iterable[bytes] = (), key: str | None = None
    ) -> list[int]:
        """All or nothing, and on disk when it returns. Repeating a call with the same `key` adds nothing."""
        self.authorise(records)
        if not records:
            return []
        stem = storable(f"{campaign}:{key or uuid.uuid4().hex}")
        keys = [f"{stem}:{number}" for number in range(len(records))]
        named = {digest(content): content for content in blobs}
        with self._database.session(writes=True) as session:
            connection = session.connection()
            if named:
                _store(connection, named)
            self._database.serialise(session, APPENDS)
            last, chain, repeated = connection.execute(_HEAD, {"key": keys[0]}).first() or (0, GENESIS, False)
            if repeated:
                earlier = sorted(session.exec(select(EventRow.sequence).where(col(EventRow.key).in_(keys))))
                session.rollback()
                return earlier
            events, rows = [], []
            for sequence, (record, name) in enumerate(zip(records, keys, strict=True), last + 1):
                event = Event(
                    version=SCHEMA_VERSION,
                    sequence=sequence,
                    time=time.time(),
                    campaign=campaign,
                    key=name,
                    record=record,
                )
                body = event.model_dump_json().encode()
                chain = digest(chain.encode() + body)
                events.append(event)
                rows.append({"sequence": sequence, "campaign": campaign, "key": name, "body": body, "hash": chain})
            connection.execute(_ADD_EVENT, rows)
            _project(session, events)
        return [event.sequence for event in events]


def rebuild_projections(database: Database) -> None:
    """Appends wait for it."""
    with database.session(writes=True) as session:
        database.serialise(session, APPENDS)
        for table in (CampaignRow, LookupRow, OutlineRow):
            session.exec(delete(table))
        for page in pages(session):
            _project(session, map(decode, page))
            session.flush()
