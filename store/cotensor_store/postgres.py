"""The shared back end."""

import psycopg
from sqlalchemy import Connection, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlmodel import Session

from cotensor_store.address import SILENCE_SECONDS, Address
from cotensor_store.advisory import AdvisoryLocks, number_of
from cotensor_world.errors import CotensorError, OutageError

_CONNECTIONS = 10
_SETTINGS = {
    "search_path": "public",
    "jit": "off",
    "lock_timeout": "60s",
    # Or a writer that froze in the middle of an append would stop every other.
    "idle_in_transaction_session_timeout": f"{SILENCE_SECONDS}s",
}
_TRANSIENT = ("08", "25", "40", "53", "55", "57", "58")
"""The classes of SQLSTATE that say nothing of the request."""


def _begin(connection: Connection) -> None:
    # A writer must see what was committed while it waited for its turn.
    writes, levels = connection.get_execution_options().get("writes"), psycopg.IsolationLevel
    driver = connection.connection.driver_connection
    assert driver
    driver.isolation_level = levels.READ_COMMITTED if writes else levels.REPEATABLE_READ


class Postgres:
    def __init__(self, url: str) -> None:
        self._address = Address(url)
        self.place = self._address.place
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=lambda: self._address.connect(autocommit=False, **_SETTINGS),
            pool_size=_CONNECTIONS,
            max_overflow=0,
            pool_timeout=60,
            pool_pre_ping=True,
            use_native_hstore=False,
        )
        event.listen(self.engine, "begin", _begin)
        self.locks = AdvisoryLocks(self._address, self.engine)

    def serialise(self, session: Session, name: str) -> None:
        # Locks with two numbers are apart from those of `Locks`, which have one.
        session.connection().exec_driver_sql(f"SELECT pg_advisory_xact_lock(1, {number_of(name) >> 32})")

    def allow_pauses(self, session: Session) -> None:
        session.connection().exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")

    def may_migrate(self, session: Session) -> bool:
        query = "SELECT pg_has_role(datdba, 'USAGE') FROM pg_database WHERE datname = current_database()"
        return bool(session.connection().exec_driver_sql(query).scalar())

    def explain(self, error: DBAPIError) -> CotensorError:
        failure = error.orig
        assert isinstance(failure, psycopg.Error)
        state, said = failure.sqlstate, failure.diag.message_primary or str(failure)
        if error.connection_invalidated or (state is None and isinstance(failure, psycopg.OperationalError)):
            return self._address.outage(failure)
        if state and state.startswith(_TRANSIENT):
            return OutageError(f"the ledger cannot be used: {said}", "See PostgreSQL's log", file=self.place)
        if isinstance(failure, psycopg.errors.InsufficientPrivilege):
            remedy = (
                "Put the URL of the right role in COTENSOR_DATABASE_URL; after an upgrade, run cotensor ledger init"
            )
            return CotensorError(f"this login may not do that: {said}", remedy, file=self.place)
        return CotensorError(f"the database refused: {said}", "Run cotensor audit", file=self.place)

    def close(self) -> None:
        self.locks.close()
        self.engine.dispose()
