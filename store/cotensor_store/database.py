"""Opens the SQLite database, and brings its tables up to date."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event, inspect
from sqlalchemy.exc import DatabaseError, OperationalError
from sqlmodel import Session

from cotensor_store.home import Home
from cotensor_store.locks import FileLocks, Locks
from cotensor_world.errors import CotensorError, OutageError

REVISION, URL_VARIABLE = "0001", "COTENSOR_DATABASE_URL"


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # transactions are begun below, not by the driver
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")


def _begin(connection: Connection) -> None:
    # A writer takes the lock before it reads the head. With a plain BEGIN, two could read the same one.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")


class Database:
    def __init__(self, home: Home, url: str | None = None) -> None:
        """Without a `url`, it is the SQLite file in `home`."""
        self.home, self.url = home, url
        self.locks: Locks = FileLocks(home.locks)
        self._engine = create_engine(URL.create("sqlite", database=str(home.ledger)), connect_args={"timeout": 60})
        event.listen(self._engine, "connect", _configure)
        event.listen(self._engine, "begin", _begin)
        self._writing = self._engine.execution_options(writes=True)
        with home.locked("schema"):
            if (found := self._revision()) != REVISION:
                self._upgrade(found)

    @staticmethod
    def default(home: Home | None = None) -> "Database":
        return Database(home or Home.default(), os.environ.get(URL_VARIABLE) or None)

    @contextmanager
    def session(self, *, writes: bool = False) -> Iterator[Session]:
        """One transaction. When it returns, what it wrote is on disk."""
        try:
            with Session(self._writing if writes else self._engine, expire_on_commit=False) as session, session.begin():
                yield session
        except OperationalError as error:
            remedy = "Check the disk's free space and the folder's permissions, then run cotensor audit"
            raise OutageError(f"the ledger cannot be used: {error.orig}", remedy, file=str(self.home.ledger)) from None
        except DatabaseError as error:
            remedy = "Restore it from a backup, or set COTENSOR_HOME to a new folder"
            raise CotensorError(f"the ledger is damaged: {error.orig}", remedy, file=str(self.home.ledger)) from None

    def _revision(self) -> str | None:
        with self.session() as session:
            connection = session.connection()
            if not inspect(connection).has_table("alembic_version"):
                return None
            return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()

    def _upgrade(self, found: str | None) -> None:
        if found is not None and found > REVISION:
            cause = f"the ledger has format {found}, and this version reads up to {REVISION}"
            raise CotensorError(cause, "Upgrade Cotensor", file=str(self.home.ledger))
        from alembic import command, config  # slow to import, and seldom needed

        settings = config.Config()
        settings.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
        with self.session(writes=True) as session:
            settings.attributes["connection"] = session.connection()
            command.upgrade(settings, "head")

    def close(self) -> None:
        self._engine.dispose()
