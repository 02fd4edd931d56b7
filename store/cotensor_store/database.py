"""Opens the database, SQLite or PostgreSQL, and brings its tables up to date."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from sqlalchemy import Engine, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlmodel import Session

from cotensor_store.home import Home
from cotensor_store.locks import Locks
from cotensor_store.sqlite import Sqlite
from cotensor_world.errors import CotensorError, OutageError
from cotensor_world.records import Role

REVISION, URL_VARIABLE = "0001", "COTENSOR_DATABASE_URL"


class Backend(Protocol):
    engine: Engine
    place: str
    """Where the ledger is, without any password."""

    @property
    def locks(self) -> Locks: ...

    def serialise(self, session: Session, name: str) -> None: ...

    def allow_pauses(self, session: Session) -> None: ...

    def may_migrate(self, session: Session) -> bool: ...

    def explain(self, error: DBAPIError) -> CotensorError: ...

    def close(self) -> None: ...


def _backend(home: Home, url: str | None) -> Backend:
    if url is None:
        return Sqlite(home)
    from cotensor_store.postgres import Postgres  # its driver is slow to import

    return Postgres(url)


class Database:
    def __init__(self, home: Home, url: str | None = None) -> None:
        """Without a `url`, it is the SQLite file in `home`."""
        self.home, self.url = home, url
        self._backend = _backend(home, url)
        self.locks, self.place = self._backend.locks, self._backend.place
        self._writing = self._backend.engine.execution_options(writes=True)
        try:
            if (found := self._revision()) != REVISION:
                self._upgrade(found)
        except BaseException:
            self.close()
            raise

    @staticmethod
    def default(home: Home | None = None) -> "Database":
        return Database(home or Home.default(), os.environ.get(URL_VARIABLE) or None)

    @contextmanager
    def session(self, *, writes: bool = False) -> Iterator[Session]:
        """One transaction. When it returns, what it wrote is on disk. One that only reads sees one snapshot."""
        engine = self._writing if writes else self._backend.engine
        try:
            with Session(engine, expire_on_commit=False) as session, session.begin():
                yield session
        except DBAPIError as error:
            raise self._backend.explain(error) from None
        except PoolTimeoutError:
            raise OutageError("no connection to the ledger came free", "Try again", file=self.place) from None

    @contextmanager
    def snapshot(self) -> Iterator[Session]:
        """For reading the whole ledger, however slowly."""
        with self.session() as session:
            self.allow_pauses(session)
            yield session

    def require(self, roles: Collection[Role]) -> None:
        """That this login may write their records."""
        if self.url:
            from cotensor_store.roles import require

            require(self, roles)

    def allow_pauses(self, session: Session) -> None:
        """Lifts the limit on how long the session may be silent."""
        self._backend.allow_pauses(session)

    def serialise(self, session: Session, name: str) -> None:
        """Writing sessions that give the same name take turns, from here to their ends."""
        self._backend.serialise(session, name)

    def _revision(self) -> str | None:
        with self.session() as session:
            connection = session.connection()
            if not inspect(connection).has_table("alembic_version"):
                return None
            return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()

    def _upgrade(self, found: str | None) -> None:
        if found is not None and found > REVISION:
            cause = f"the ledger has format {found}, and this version reads up to {REVISION}"
            raise CotensorError(cause, "Upgrade Cotensor", file=self.place)
        with self.session() as session:
            if not self._backend.may_migrate(session):
                cause = f"the ledger has the older format {found}" if found else "the database holds no ledger yet"
                remedy = f"Have the database's owner run cotensor ledger init, with the owner's URL in {URL_VARIABLE}"
                raise OutageError(cause, remedy, file=self.place)
        from alembic import command, config  # slow to import, and seldom needed

        settings = config.Config()
        settings.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
        with self.locks.hold("schema"), self.session(writes=True) as session:
            settings.attributes["connection"] = session.connection()
            command.upgrade(settings, "head")

    def close(self) -> None:
        self._backend.close()
