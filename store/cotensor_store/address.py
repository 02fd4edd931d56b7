"""Where a PostgreSQL ledger is, how to connect to it, and what a failure to means."""

from urllib.parse import quote, urlsplit

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from cotensor_world.errors import InputError, OutageError, UnavailableError

SILENCE_SECONDS = 15
"""A process that is silent for so long, frozen or cut off, loses its locks and its open transaction."""

_NETWORK = {
    "application_name": "cotensor",
    "connect_timeout": "4",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": str(SILENCE_SECONDS * 1000),
}
_REMEDIES = (
    (
        ("password", "role "),
        "Check the user and the password in COTENSOR_DATABASE_URL; cotensor ledger init makes the roles",
    ),
    (("does not exist",), "Create the database, then run cotensor ledger init"),
    (("permission denied", "pg_hba"), "Use a login that may connect to this database from this machine"),
    (("too many clients", "connection slots"), "Raise max_connections in PostgreSQL, or run fewer processes"),
)


class Address:
    def __init__(self, url: str) -> None:
        try:
            parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
            self._split = urlsplit(url)
        except (psycopg.Error, ValueError):
            parts = {}
        host, port, name = (parts.get(part, "") for part in ("host", "port", "dbname"))
        # An unescaped @ or / would move part of the password into what messages show.
        if not url.startswith(("postgresql://", "postgres://")) or not parts or "@" in host + port + name:
            remedy = "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded"
            raise InputError("COTENSOR_DATABASE_URL is not a PostgreSQL URL", remedy)
        self._parts = _NETWORK | parts | {"client_encoding": "UTF8"}
        self.place = f"postgresql://{host}{':' if port else ''}{port}/{name}"

    def connect(self, *, autocommit: bool = False, **settings: str) -> psycopg.Connection:
        options = [self._parts.get("options", ""), *(f"-c {name}={value}" for name, value in settings.items())]
        try:
            connection = psycopg.connect(
                make_conninfo("", **self._parts | {"options": " ".join(options)}), autocommit=autocommit
            )
        except psycopg.Error as error:
            raise self.outage(error) from None
        if connection.info.server_version < 140000 or connection.info.parameter_status("server_encoding") != "UTF8":
            connection.close()
            remedy = "Make one with createdb --encoding UTF8 --template template0"
            raise UnavailableError(
                "the ledger needs a UTF-8 database on PostgreSQL 14 or later", remedy, file=self.place
            )
        return connection

    def outage(self, error: BaseException) -> OutageError:
        said = str(error).partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
        remedies = (remedy for signs, remedy in _REMEDIES if any(sign in said for sign in signs))
        remedy = next(remedies, "Check that PostgreSQL is running there, and try again")
        return OutageError(f"the ledger cannot be reached: {said}", remedy, file=self.place)

    def login(self, user: str, password: str | None, database: str) -> str:
        """The URL of another user of the same server."""
        who = quote(user, safe="") + (f":{quote(password, safe='')}" if password else "")
        others = ("user", "password", "dbname", "sslpassword", "")
        query = "&".join(pair for pair in self._split.query.split("&") if pair.partition("=")[0] not in others)
        server = self._split.netloc.rpartition("@")[2]
        return f"postgresql://{who}@{server}/{quote(database, safe='')}{'?' if query else ''}{query}"
