"""A PostgreSQL login for each kind of process, which can write only what that kind should."""

import secrets
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import psycopg
from psycopg.sql import SQL, Composed, Identifier, Literal

from cotensor_store.address import Address
from cotensor_store.database import URL_VARIABLE, Database
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.records import AUTHORITY, Role

_LONGEST_NAME = 63
_EVERYONE = (
    "USAGE ON SCHEMA public",
    "SELECT ON alembic_version, events, blobs, campaigns, lookups, outlines, jobs, slots",
    "INSERT ON events, blobs, lookups, outlines",
)
_FLEET = ("UPDATE (tries, holder, done, error) ON jobs", "INSERT, DELETE ON slots")


@dataclass(frozen=True)
class _Rights:
    roles: tuple[Role, ...]
    subjects: tuple[str, ...]
    """How the lookups that it may add begin."""
    grants: tuple[str, ...]


PROCESSES = {
    "server": _Rights(
        (Role.OWNER, Role.AGENT, Role.REVIEWER),
        ("",),
        ("SELECT, INSERT, UPDATE, DELETE ON campaigns, lookups, outlines, jobs", "SELECT, INSERT, UPDATE ON tokens"),
    ),
    "worker": _Rights((Role.WORKER,), ("observation:",), _FLEET),
    "verifier": _Rights((Role.VERIFIER,), ("design:", "check:"), _FLEET),
}


class Login(NamedTuple):
    user: str
    url: str
    """With the password only if that was generated just now."""
    generated: bool


def prepare(database: Database, passwords: Mapping[str, str]) -> dict[str, Login]:
    """By kind of process. A role that is given no password keeps the one it has, or gets a random one."""
    assert database.url
    address, logins = Address(database.url), {}
    with database.session(writes=True) as session:
        database.serialise(session, "roles")
        connection = session.connection().connection.driver_connection
        assert isinstance(connection, psycopg.Connection)
        name = connection.info.dbname
        users = {process: f"{name}_{process}" for process in PROCESSES}
        if max(len(user.encode()) for user in users.values()) > _LONGEST_NAME:
            raise InputError("the database's name is too long to name roles after", "Use at most 54 bytes")
        try:
            for statement in _rules(name, users):
                connection.execute(statement)
            for process, user in users.items():
                generated = _make(connection, user, passwords.get(process))
                for statement in _grants(name, user, PROCESSES[process]):
                    connection.execute(statement)
                logins[process] = Login(user, address.login(user, generated, name), generated is not None)
        except psycopg.OperationalError as error:
            raise address.outage(error) from None
        except psycopg.Error as error:
            cause = f"the roles cannot be made: {error.diag.message_primary}"
            remedy = "Use the URL of the database's owner, who must have CREATEROLE"
            raise CotensorError(cause, remedy, file=address.place) from None
    return logins


def require(database: Database, roles: Collection[Role]) -> None:
    """Refuses one of our logins that could not write these records. A process would learn of that too late."""
    with database.session() as session:
        user, name = session.connection().exec_driver_sql("SELECT current_user, current_database()").one()
    allowed = {f"{name}_{process}": set(rights.roles) for process, rights in PROCESSES.items()}
    if user in allowed and not allowed[user].issuperset(roles):
        right = next((login for login, some in allowed.items() if some.issuperset(roles)), None)
        remedy = (
            f"Put the URL of {right}" if right else "Set COTENSOR_BROKER_URL, or put the URL of the database's owner"
        )
        cause = f"the login {user} may not write what this process must"
        raise InputError(cause, f"{remedy} in {URL_VARIABLE}", file=database.place)


def _make(connection: psycopg.Connection, user: str, password: str | None) -> str | None:
    generated = None
    if not connection.execute("SELECT 1 FROM pg_roles WHERE rolname = %s", [user]).fetchone():
        connection.execute(SQL("CREATE ROLE {} LOGIN").format(Identifier(user)))
        if not password:
            password = generated = secrets.token_hex(24)
    if password:
        # Hashed here, so that it is in no server's log.
        hashed = connection.pgconn.encrypt_password(password.encode(errors="replace"), user.encode(), b"scram-sha-256")
        connection.execute(SQL("ALTER ROLE {} PASSWORD {}").format(Identifier(user), Literal(hashed.decode())))
    return generated


def _grants(database: str, user: str, rights: _Rights) -> Iterator[SQL | Composed]:
    yield SQL("REVOKE ALL ON ALL TABLES IN SCHEMA public FROM {}").format(Identifier(user))
    yield SQL("GRANT CONNECT ON DATABASE {} TO {}").format(Identifier(database), Identifier(user))
    for grant in (*_EVERYONE, *rights.grants):
        yield SQL("GRANT {} TO {}").format(SQL(grant), Identifier(user))


def _rules(database: str, users: Mapping[str, str]) -> Iterator[SQL | Composed]:
    """Replaces the two functions that the migration's triggers ask about everyone but the owner."""
    may_write, may_index = [], []
    for process, rights in PROCESSES.items():
        kinds = SQL(", ").join(Literal(kind) for kind, role in AUTHORITY.items() if role in rights.roles)
        may_write.append(SQL("WHEN {} THEN kind IN ({})").format(users[process], kinds))
        starts = SQL(" OR ").join(SQL("starts_with(subject, {})").format(start) for start in rights.subjects)
        may_index.append(SQL("WHEN {} THEN {}").format(users[process], starts))
    for function, cases in (("may_write(kind text)", may_write), ("may_index(subject text)", may_index)):
        yield SQL(
            "CREATE OR REPLACE FUNCTION {} RETURNS boolean LANGUAGE sql STABLE RETURN CASE current_user {} END"
        ).format(SQL(function), SQL(" ").join(cases))
    yield SQL("REVOKE ALL ON DATABASE {} FROM PUBLIC").format(Identifier(database))
    yield SQL("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
