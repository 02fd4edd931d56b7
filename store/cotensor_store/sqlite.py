"""The embedded back end: one file in the home."""

import sqlite3

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlmodel import Session

from cotensor_store.home import Home
from cotensor_store.locks import FileLocks
from cotensor_world.errors import CotensorError, OutageError


def _begin(connection: Connection) -> None:
    # A writer takes the lock before it reads the head. With a plain BEGIN, two could read the same one.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")


class Sqlite:
    def __init__(self, home: Home) -> None:
        self.locks, self.place = FileLocks(home.locks), str(home.ledger)
        self.engine = create_engine(URL.create("sqlite", database=self.place), connect_args={"timeout": 60})
        event.listen(self.engine, "connect", self._configure)
        event.listen(self.engine, "begin", _begin)

    def _configure(self, connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # transactions are begun above, not by the driver
        if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            with self.locks.hold("journal"):  # two that convert a new file at once fail without waiting
                connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")

    def serialise(self, session: Session, name: str) -> None:
        """There is only ever one writer."""

    def allow_pauses(self, session: Session) -> None:
        """No transaction has a time limit."""

    def may_migrate(self, session: Session) -> bool:
        return True

    def explain(self, error: DBAPIError) -> CotensorError:
        if isinstance(error, OperationalError):
            remedy = "Check the disk's free space and the folder's permissions, then run cotensor audit"
            return OutageError(f"the ledger cannot be used: {error.orig}", remedy, file=self.place)
        remedy = "Restore it from a backup, or set COTENSOR_HOME to a new folder"
        return CotensorError(f"the ledger is damaged: {error.orig}", remedy, file=self.place)

    def close(self) -> None:
        self.engine.dispose()
