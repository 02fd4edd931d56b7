"""The board of jobs, and the slots that take them. Leases and counts of tries live here, and not in the broker."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sqlmodel import col, delete, select, update
from sqlmodel.sql.expression import Select

from cotensor_store.database import Database
from cotensor_store.tables import JobRow, SlotRow


class JobState(NamedTuple):
    id: str
    holder: str
    tries: int
    done: bool
    error: str


class Board:
    def __init__(self, database: Database) -> None:
        self._database = database

    def post(self, campaign: str, bodies: Mapping[str, bytes]) -> None:
        """Makes these, by id, the campaign's only jobs. One that is already there keeps its holder and its tries."""
        with self._database.session(writes=True) as session:
            self._database.serialise(session, f"jobs:{campaign}")
            there = set(session.exec(select(JobRow.id).where(JobRow.campaign == campaign)))
            if unwanted := there - bodies.keys():
                session.exec(delete(JobRow).where(col(JobRow.id).in_(unwanted)))
            session.add_all(JobRow(id=name, campaign=campaign, body=bodies[name]) for name in bodies.keys() - there)

    def withdraw(self, jobs: Collection[str]) -> None:
        with self._database.session(writes=True) as session:
            session.exec(delete(JobRow).where(col(JobRow.id).in_(jobs)))

    def states(self, campaign: str | None = None) -> list[JobState]:
        query = Select[str, str, int, bool, str](*(getattr(JobRow, name) for name in JobState._fields))
        with self._database.session() as session:
            return [
                JobState(*row) for row in session.exec(query.where(JobRow.campaign == campaign) if campaign else query)
            ]

    def job(self, name: str) -> JobRow | None:
        with self._database.session() as session:
            return session.get(JobRow, name)

    def claim(self, job: JobRow, slot: str) -> bool:
        """Takes a job that no living slot has, at the cost of one try. Of two that race, one gets it."""
        if job.done or (job.holder not in ("", slot) and self._database.locks.held([job.holder])):
            return False
        return self._change(job.id, job.holder, JobRow.tries == job.tries, holder=slot, tries=job.tries + 1)

    def finish(self, job: str, slot: str, error: str = "") -> None:
        self._change(job, slot, done=True, error=error)

    def release(self, job: str, slot: str, *, counted: bool, error: str = "") -> None:
        """Gives a job back. A try that ended through no fault of the job's is not counted."""
        self._change(job, slot, holder="", tries=JobRow.tries - int(not counted), error=error)

    def _change(self, job: str, holder_now: str, *conditions: bool, **values: object) -> bool:
        still = (JobRow.id == job, JobRow.holder == holder_now, ~col(JobRow.done), *conditions)
        with self._database.session(writes=True) as session:
            return bool(session.exec(update(JobRow).where(*still).values(**values)).rowcount)  # type: ignore[arg-type]

    def announce(self, slot: str, body: bytes) -> None:
        """The slot must hold the lock of its name. The rows of dead slots go."""
        with self._database.session() as session:
            known = set(session.exec(select(SlotRow.id)))
        dead = known - self._database.locks.held(known)
        with self._database.session(writes=True) as session:
            session.exec(delete(SlotRow).where(col(SlotRow.id).in_({*dead, slot})))
            session.add(SlotRow(id=slot, body=body))

    def slots(self) -> Sequence[SlotRow]:
        """The living."""
        with self._database.session() as session:
            rows = session.exec(select(SlotRow).order_by(col(SlotRow.id))).all()
        alive = self._database.locks.held(row.id for row in rows)
        return [row for row in rows if row.id in alive]
