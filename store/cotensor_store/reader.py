"""The ledger's read side."""

import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from sqlalchemy import BigInteger, Integer, Row, String, bindparam, or_, tuple_
from sqlmodel import Session, col, func, select

from cotensor_store.database import Database
from cotensor_store.home import write_whole
from cotensor_store.projections import read_outline, search_subjects
from cotensor_store.tables import GENESIS, BlobRow, CampaignRow, EventRow, LookupRow, OutlineRow, storable
from cotensor_store.trust import ACCEPTED, Checkpoint, trusted, verified
from cotensor_world.analysis import structure
from cotensor_world.contract import Contract
from cotensor_world.errors import CotensorError, InputError, excerpt
from cotensor_world.history import History, Precedent
from cotensor_world.outlines import Outline, Sighting, outline
from cotensor_world.policies import POLICIES, Lineage
from cotensor_world.recorded import Provenance
from cotensor_world.records import Event, Judgement, Opened, Origin, Record, Reuse, Signed, Started, Status, Verdict
from cotensor_world.values import digest

_PAGE, _SKIMMED, _PRECEDENTS, _VOUCHERS = 512, 8192, 100, 8
_FETCHED = 128
"""Rows. One at a time is slow, and thousands would live long enough to burden the garbage collector."""
# Built once, as a running campaign asks for its news many times a second.
_CAMPAIGN, _SEQUENCE, _START = col(EventRow.campaign), col(EventRow.sequence), bindparam("after", type_=BigInteger)
_NAMED, _SOME = bindparam("campaign", type_=String), select(EventRow).limit(bindparam("limit", type_=Integer))
_AFTER = _SOME.where(_START < _SEQUENCE).order_by(_SEQUENCE)
# Asked for equality, PostgreSQL may walk every later event in search of a large campaign's.
_LATER = {
    "sqlite": _AFTER.where(_CAMPAIGN == _NAMED),
    "postgresql": _SOME.where(tuple_(_CAMPAIGN, _SEQUENCE) > tuple_(_NAMED, _START), _CAMPAIGN <= _NAMED).order_by(
        _CAMPAIGN, _SEQUENCE
    ),
}
# Not a join, for which a planner might read every campaign's outlines.
_OUTLINE = select(OutlineRow.body).where(OutlineRow.sequence == _SEQUENCE).scalar_subquery()
_LATER_OUTLINES = {backend: query.with_only_columns(_SEQUENCE, _OUTLINE) for backend, query in _LATER.items()}
_EVENTS = select(EventRow).where(_SEQUENCE.in_(bindparam("sequences", expanding=True)))
_OUTLINES = select(OutlineRow).where(col(OutlineRow.sequence).in_(bindparam("sequences", expanding=True)))
# Not a join, which a planner might begin from the side of the events.
_CAMPAIGN_OF_LOOKUP = select(EventRow.campaign).where(EventRow.sequence == LookupRow.sequence).scalar_subquery()
_Sources = dict[int, tuple[Outline | None, Record | None]]
"""The events that reuses name: the outline of each, and its record if that has been read."""


def decode(row: EventRow | Row[*tuple[Any, ...]]) -> Event:
    try:
        return Event.model_validate_json(row.body)
    except ValueError:
        raise CotensorError(
            f"event {row.sequence} cannot be read", "Upgrade Cotensor if a newer one wrote it; else run cotensor audit"
        ) from None


def inflate(row: BlobRow) -> bytes | None:
    """None if the content is not what the digest names."""
    with suppress(zlib.error, TypeError):
        if digest(content := zlib.decompress(row.content)) == row.digest:
            return content
    return None


def pages(session: Session, table: type[EventRow | OutlineRow] = EventRow) -> Iterator[Sequence[Row[*tuple[Any, ...]]]]:
    """Every row, in order, with the fields of a `table` and at a small part of the cost."""
    query = select(table).order_by(col(table.sequence)).execution_options(yield_per=_PAGE)
    return session.connection().execute(query).partitions()


class Reader:
    def __init__(self, database: Database) -> None:
        self._database, self.home = database, database.home
        self._backend = "postgresql" if database.url else "sqlite"

    def page(self, campaign: str | None, after: int, limit: int) -> Sequence[EventRow]:
        query = _AFTER if campaign is None else _LATER[self._backend]
        values = {"campaign": storable(campaign or ""), "after": after, "limit": limit}
        with self._database.session() as session:
            return session.exec(query, params=values).all()

    def rows(self, campaign: str | None = None, after: int = 0) -> Iterator[EventRow]:
        """In order, a page at a time."""
        while True:
            yield from (page := self.page(campaign, after, _PAGE))
            if len(page) < _PAGE:
                return
            after = page[-1].sequence

    def row(self, sequence: int) -> EventRow | None:
        with self._database.session() as session:
            return session.get(EventRow, sequence)

    def keyed(self, campaign: str, start: str) -> list[Event]:
        """Those that were appended with a key that has this start."""
        key, stem = col(EventRow.key), f"{campaign}:{start}"
        with self._database.session() as session:
            rows = session.exec(select(EventRow).where(key >= stem, key < f"{stem}\U0010ffff")).all()
        return [decode(row) for row in sorted(rows, key=lambda row: row.sequence)]

    def head(self) -> Checkpoint:
        with self._database.session() as session:
            last = session.exec(select(EventRow).order_by(col(EventRow.sequence).desc()).limit(1)).first()
        return Checkpoint(size=last.sequence, head=last.hash) if last else Checkpoint(size=0, head=GENESIS)

    def extends(self, checkpoint: Checkpoint) -> bool:
        row = self.row(checkpoint.size)
        return checkpoint.head == (row.hash if row else GENESIS)

    def has_verdicts(self) -> bool:
        subject = col(LookupRow.subject)
        query = select(LookupRow.sequence).where(subject > "design:", subject < "design;").order_by(subject).limit(1)
        with self._database.session() as session:
            return bool(session.exec(query).first())

    def has_blob(self, name: str) -> bool:
        with self._database.session() as session:
            return session.exec(select(BlobRow.digest).where(BlobRow.digest == name)).first() is not None

    def may_lack_checkpoint(self) -> bool:
        """A new key may begin on a shared ledger's verdicts. On SQLite they were signed here, under a checkpoint."""
        try:
            accepted = self.home.unsigned.read_bytes() == ACCEPTED
        except OSError:
            return False
        return accepted or self._database.url is not None or not self.has_verdicts()

    def blob(self, name: str) -> bytes:
        with self._database.session() as session:
            row = session.get(BlobRow, name)
        if row is None or (content := inflate(row)) is None:
            raise CotensorError(f"artefact {name[:12]} is missing or changed", "Run cotensor audit")
        return content

    def stage(self, contract: Contract, cache: Path) -> None:
        """Puts a contract's attachments where this machine's tools look for them."""
        for name in contract.attachments:
            if not (path := cache / name).is_file() or digest(path.read_bytes()) != name:
                write_whole(path, self.blob(name))

    def campaigns(
        self, *, before: int | None = None, limit: int | None = None, status: Status | None = None, named: str = ""
    ) -> Sequence[CampaignRow]:
        """The newest first. `before` is an event, and `named` a part of a name or an owner, or the start of an id."""
        query = select(CampaignRow).order_by(col(CampaignRow.sequence).desc()).limit(limit)
        query = query if before is None else query.where(CampaignRow.sequence < before)
        if named:
            texts = (col(text).icontains(named, autoescape=True) for text in (CampaignRow.name, CampaignRow.owner))
            query = query.where(or_(*texts, col(CampaignRow.id).startswith(named.lower(), autoescape=True)))
        with self._database.session() as session:
            return session.exec(query if status is None else query.where(CampaignRow.status == status.value)).all()

    def undecided(self, *, before: int | None, limit: int) -> Sequence[CampaignRow]:
        """Likewise, those that may have a design that waits for a reviewer."""
        unfinished = col(CampaignRow.status).in_([Status.RUNNING.value, Status.INTERRUPTED.value])
        query = select(CampaignRow).where(or_(col(CampaignRow.undecided) != "", unfinished))
        query = query if before is None else query.where(CampaignRow.sequence < before)
        with self._database.session() as session:
            return session.exec(query.order_by(col(CampaignRow.sequence).desc()).limit(limit)).all()

    def census(self) -> dict[str, int]:
        """How many campaigns have each status, as they were left."""
        with self._database.session() as session:
            return dict(session.exec(select(CampaignRow.status, func.count()).group_by(col(CampaignRow.status))).all())

    def owners(self) -> set[str]:
        with self._database.session() as session:
            return set(session.exec(select(CampaignRow.owner).distinct()))

    def find_observations(self, keys: Iterable[str]) -> dict[str, int]:
        """For each key that has one, the first event of any campaign that observed it and can be reused."""
        subjects = {f"observation:{key}": key for key in keys}
        query = select(LookupRow).where(col(LookupRow.subject).in_(subjects)).order_by(col(LookupRow.sequence).desc())
        with self._database.session() as session:
            return {subjects[row.subject]: row.sequence for row in session.exec(query)}

    def _looked_up(self, start: str) -> list[Event]:
        """In order, those whose subject begins so."""
        subject = col(LookupRow.subject)
        with self._database.session() as session:
            sequences = session.exec(select(LookupRow.sequence).where(subject >= start, subject < f"{start}~")).all()
        return [event for _, event in sorted(self._events(sequences).items())]

    def deployments(self, purpose: str | None = None) -> list[Event]:
        """With their rollbacks, in order."""
        return self._looked_up(f"deployment:{purpose or ''}")

    def comparisons(self, prefix: str = "") -> list[Event]:
        """The first event of each whose id starts so, in order."""
        return self._looked_up(f"comparison:{prefix}") if re.fullmatch("[0-9a-f]{0,64}", prefix) else []

    def records(self, stream: str) -> list[Record]:
        """All of a comparison's, or of the policies'."""
        return [decode(row).record for row in self.rows(stream)]

    def lineage(self, until: int | None = None) -> Lineage:
        """As of that event."""
        return Lineage.of(decode(row).record for row in self.rows(POLICIES) if until is None or row.sequence <= until)

    def precedents(self, here: Provenance, *, but: str = "", until: int | None = None) -> list[Precedent]:
        """The latest campaigns that searched a region of the same structure with the same tools, up to that event."""
        subjects = search_subjects((structure(s.region) for s in here.contract.sources.values()), here.versions)
        starts = select(LookupRow.sequence).where(col(LookupRow.subject).in_(subjects), but != _CAMPAIGN_OF_LOOKUP)
        starts = starts if until is None else starts.where(LookupRow.sequence <= until)
        found: dict[str, Precedent] = {}
        with self._database.session() as session:
            latest = session.exec(starts.distinct().order_by(col(LookupRow.sequence).desc()).limit(_PRECEDENTS)).all()
            for row in filter(None, (session.get(EventRow, sequence) for sequence in latest)):
                listed = session.get(CampaignRow, row.campaign)
                if row.campaign not in found and listed and (first := session.get(EventRow, listed.sequence)):
                    opened, started = decode(first).record, decode(row).record
                    if isinstance(opened, Opened) and isinstance(started, Started):
                        there = Provenance(contract=opened.contract, device=started.device, versions=started.versions)
                        found[row.campaign] = Precedent(there, cache(partial(self.history, row.campaign)))
        return list(found.values())

    def resolve(self, prefix: str) -> str:
        """The campaign that an id, or the start of one, belongs to. It may be a campaign's id or a design's."""
        cause = f"no campaign or design has an id that starts with {excerpt(prefix)}"
        missing = InputError(cause, "See cotensor list", code="not_found")
        if not re.fullmatch("[0-9a-f]{1,64}", wanted := prefix.strip().lower()):
            raise missing
        subject = col(LookupRow.subject)
        designs = select(_CAMPAIGN_OF_LOOKUP).select_from(LookupRow).distinct()
        with self._database.session() as session:
            found = set(
                session.exec(select(CampaignRow.id).where(CampaignRow.id >= wanted, CampaignRow.id < f"{wanted}~"))
            )
            designs = designs.where(subject >= f"design:{wanted}", subject < f"design:{wanted}~")
            found.update(filter(None, session.exec(designs)))
        if not found:
            raise missing
        if len(found) > 1:
            raise InputError(
                f"{excerpt(prefix)} fits several campaigns: {', '.join(sorted(found)[:5])}", "Give more of the id"
            )
        return found.pop()

    def opening(self, campaign: str) -> History:
        """As of its first event."""
        first = next(map(decode, self.page(campaign, 0, 1)), None)
        if first is None or not isinstance(first.record, Opened):
            raise CotensorError(f"campaign {campaign} has no contract in the ledger", "Run cotensor audit")
        history = History(campaign, first.record.contract, first.time, first.sequence, self._events)
        history.apply(first)
        return history

    def history(self, campaign: str, until: int | None = None) -> History:
        return self.follow(self.opening(campaign), until)

    def follow(self, history: History, until: int | None = None) -> History:
        """Brings `history` up to date, or up to that event, from the events alone."""
        page = partial(self.page, history.campaign, limit=_PAGE)
        while events := [decode(row) for row in page(history.position) if until is None or row.sequence <= until]:
            self._fold(history, events, self._sources(_reused(events)))
            if len(events) < _PAGE:
                break
        return history

    def skim(self, history: History) -> History:
        """Likewise, from outlines where there are any. Nothing that searches or judges may rely on those."""
        while True:
            values = {"campaign": storable(history.campaign), "after": history.position, "limit": _SKIMMED}
            query = _LATER_OUTLINES[self._backend]
            # Closed even after an error, as an open cursor would keep its SQLite connection on an old snapshot.
            with self._database.session() as session, session.connection().execute(query, values) as result:
                rows = chain.from_iterable(result.partitions(_FETCHED))
                found = [sequence if body is None else read_outline(sequence, body) for sequence, body in rows]
            events = self._events([item for item in found if isinstance(item, int)])
            news = (events[item] if isinstance(item, int) else item for item in found)
            self._fold(history, news, self._outlined_sources(_reused(events.values())))
            if len(found) < _SKIMMED:
                return history

    def _fold(self, history: History, news: Iterable[Event | Outline], reused: _Sources) -> None:
        for event in news:
            if isinstance(event, tuple):
                history.add(event)
                continue
            history.apply(event)
            match event.record:
                case Reuse(event=sequence) if sequence in reused and isinstance(seen := reused[sequence][0], Sighting):
                    history.reuse(seen, reused[sequence][1])
                case Verdict(signed=signed) if judgement := self._vouched(signed):
                    history.judge(judgement, signed.key, event.sequence)

    def _vouched(self, signed: Signed) -> Judgement | None:
        """A verdict counts only while its own key is trusted, and that of every check that it reused."""
        judgement = verified(self.home, signed, Judgement)
        others = {check.origin.key for check in judgement.checks if check.origin} - {signed.key} if judgement else None
        return None if others and not others <= trusted(self.home).keys() else judgement

    def verdict_with(self, check: str) -> tuple[Judgement, Origin] | None:
        """The latest of any campaign that made the lasting check with this key, and counts."""
        query = select(LookupRow.sequence).where(LookupRow.subject == f"check:{check}")
        with self._database.session() as session:
            sequences = session.exec(query.order_by(col(LookupRow.sequence).desc()).limit(_VOUCHERS)).all()
        for record, sequence in ((decode(row).record, row.sequence) for row in filter(None, map(self.row, sequences))):
            if isinstance(record, Verdict) and (judgement := self._vouched(record.signed)):
                return judgement, Origin(event=sequence, key=record.signed.key)
        return None

    def _events(self, sequences: Collection[int]) -> dict[int, Event]:
        wanted, rows = list(sequences), list[Row[*tuple[Any, ...]]]()
        for start in range(0, len(wanted), _SKIMMED):
            with self._database.session() as session:
                rows += session.connection().execute(_EVENTS, {"sequences": wanted[start : start + _SKIMMED]})
        return {row.sequence: decode(row) for row in rows}

    def _sources(self, sequences: set[int]) -> _Sources:
        return {sequence: (outline(event), event.record) for sequence, event in self._events(sequences).items()}

    def _outlined_sources(self, sequences: set[int]) -> _Sources:
        if not sequences:
            return {}
        with self._database.session() as session:
            rows = session.connection().execute(_OUTLINES, {"sequences": list(sequences)}).all()
        found: _Sources = {row.sequence: (read_outline(row.sequence, row.body), None) for row in rows}
        return found | self._sources(sequences - found.keys())


def _reused(events: Iterable[Event]) -> set[int]:
    return {event.record.event for event in events if isinstance(event.record, Reuse)}
