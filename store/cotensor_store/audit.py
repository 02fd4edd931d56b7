"""Checks the ledger against itself and against the verifier's signed checkpoint, in constant memory."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

from sqlmodel import Session, col, func, select

from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.projections import project
from cotensor_store.reader import Reader, inflate, pages
from cotensor_store.tables import GENESIS, BlobRow, CampaignRow, EventRow, LookupRow, OutlineRow
from cotensor_store.trust import Checkpoint, own_key, read_checkpoint, verified
from cotensor_world.comparisons import Comparison
from cotensor_world.records import Built, Event, Judgement, Observation, Release, Synthesised, Verdict
from cotensor_world.values import digest

MAX_PROBLEMS, _BATCH = 100, 500


@dataclass
class Audit:
    events: int = 0
    signed: int = 0
    """How many of them the checkpoint covers. Later ones could be cut off unnoticed."""
    blobs: int = 0
    verdicts: int = 0
    problems: list[str] = field(default_factory=list)


def audit(database: Database) -> Audit:
    report, home = Audit(), database.home
    # Each is read before the next, as they are written in the opposite order.
    signs, awaited = own_key(home) is not None, Reader(database).may_lack_checkpoint()
    present, checkpoint = home.checkpoint.exists(), read_checkpoint(home)
    with database.snapshot() as session, closing(_Projections()) as projections:
        report.problems += islice(_problems(home, session, projections, report), MAX_PROBLEMS)
        if checkpoint and (cut := _cut(session, checkpoint)):
            report.problems.append(cut)
        elif checkpoint:
            report.signed = checkpoint.size
        elif present:
            report.problems.append("the checkpoint does not verify against a trusted key")
        elif not awaited and (signs or (report.verdicts and database.url is None)):
            report.problems.append("the checkpoint is missing, so a cut-off tail could not be seen")
    return report


def _cut(session: Session, checkpoint: Checkpoint) -> str | None:
    row = session.get(EventRow, checkpoint.size)
    last = session.exec(select(func.max(EventRow.sequence))).one() or 0
    if last < checkpoint.size:
        return f"the ledger is cut off: it ends at event {last}, and {checkpoint.size} were signed"
    if checkpoint.head != (row.hash if row else GENESIS):
        return f"events up to {checkpoint.size} are not the ones that were signed: rewritten, or cut off"
    return None


def _fingerprint(rows: Iterable[Iterable[object]]) -> int:
    """Of a set, in whatever order and however many parts it comes."""
    return sum(int(digest(f"{first!r}:{second!r}"), 16) for first, second in rows)


class _Projections:
    """What the events say that they should be. The campaigns are kept in a temporary file."""

    def __init__(self) -> None:
        self._others, self._scratch = 0, sqlite3.connect("")
        self._scratch.execute("CREATE TABLE campaigns (id TEXT PRIMARY KEY, row TEXT)")

    def _campaign(self, name: str) -> CampaignRow | None:
        found = self._scratch.execute("SELECT row FROM campaigns WHERE id = ?", [name]).fetchone()
        return CampaignRow(**json.loads(found[0])) if found else None

    def apply(self, event: Event) -> None:
        for row in project(event, self._campaign):
            if isinstance(row, CampaignRow):
                self._scratch.execute("REPLACE INTO campaigns VALUES (?, ?)", [row.id, json.dumps(row.model_dump())])
            else:
                self._others += _fingerprint([row])

    def match(self, session: Session) -> bool:
        (unmatched,) = self._scratch.execute("SELECT count(*) FROM campaigns").fetchone()
        wrong = False
        for row in session.exec(select(CampaignRow).execution_options(yield_per=_BATCH)):
            expected, unmatched = self._campaign(row.id), unmatched - 1
            wrong |= expected is None or expected.model_dump() != row.model_dump()
        lookups = session.exec(select(LookupRow.subject, LookupRow.sequence).execution_options(yield_per=_BATCH))
        # An outline can be nearly as large as its event, so no more of them are held at once.
        others = _fingerprint(lookups) + sum(map(_fingerprint, pages(session, OutlineRow)))
        return others == self._others and not wrong and not unmatched

    def close(self) -> None:
        self._scratch.close()


def _problems(home: Home, session: Session, projections: _Projections, report: Audit) -> Iterator[str]:
    expected, chain = 1, GENESIS
    for page in pages(session):
        named: dict[str, int] = {}
        for sequence, campaign, key, stored, link in page:
            report.events += 1
            body = stored if isinstance(stored, bytes) else str(stored).encode()
            if sequence == expected + 1:
                yield f"event {expected} is missing"
            elif sequence != expected:
                yield f"events {expected} to {sequence - 1} are missing"
            elif digest(chain.encode() + body) != link:
                yield f"event {sequence} was changed: its bytes do not give its hash"
            expected, chain = sequence + 1, str(link)
            try:
                projections.apply(event := Event.model_validate_json(body))
            except ValueError:
                yield f"event {sequence} cannot be read"
                continue
            if (event.sequence, event.campaign, event.key) != (sequence, campaign, key):
                yield f"event {sequence} was changed: its columns do not match its bytes"
            report.verdicts += isinstance(event.record, Verdict)
            if (artefacts := _artefacts(home, event)) is None:
                yield f"the verdict in event {sequence} is not signed by a trusted key"
            else:
                named.update(dict.fromkeys(artefacts, sequence))
        for name in _absent(session, list(named)):
            yield f"artefact {name[:12]}, named by event {named[name]}, is missing"
    for blob in session.exec(select(BlobRow).execution_options(yield_per=8)):
        report.blobs += 1
        if inflate(blob) is None:
            yield f"artefact {blob.digest[:12]} was changed"
    if not projections.match(session):
        yield "the projections do not match the events (cotensor audit --rebuild remakes them)"


def _artefacts(home: Home, event: Event) -> list[str] | None:
    """Those that it names. None for a verdict that does not count."""
    builds: list[Built | Synthesised | None] = []
    match event.record:
        case Observation(outcome=Built() | Synthesised() as built):
            builds = [built]
        case Release(envelope=envelope):
            return [envelope]
        case Comparison() as comparison:
            return comparison.files
        case Verdict(signed=signed):
            if (judgement := verified(home, signed, Judgement)) is None:
                return None
            builds = [*judgement.builds.values(), judgement.hardware]
    return [name for built in builds if built for name in built.artefacts]


def _absent(session: Session, names: list[str]) -> Iterator[str]:
    for start in range(0, len(names), _BATCH):
        some = names[start : start + _BATCH]
        stored = set(session.exec(select(BlobRow.digest).where(col(BlobRow.digest).in_(some))))
        yield from (name for name in some if name not in stored)
