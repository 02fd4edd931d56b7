"""Access tokens. Only a digest of each is kept; the secrets are random, so a slow hash would add nothing."""

import secrets
import time
from collections.abc import Iterable, Sequence

from sqlmodel import col, select

from cotensor_store.database import Database
from cotensor_store.tables import TokenRow
from cotensor_world.values import digest

PREFIX = "cotensor_"


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, user: str, roles: Iterable[str]) -> tuple[TokenRow, str]:
        """The row and its secret."""
        secret = PREFIX + secrets.token_urlsafe(32)
        row = TokenRow(
            id=secrets.token_hex(4),
            digest=digest(secret),
            user=user,
            roles=" ".join(sorted({*roles})),
            created=time.time(),
        )
        with self._database.session(writes=True) as session:
            session.add(row)
        return row, secret

    def find(self, secret: str) -> TokenRow | None:
        """None for a revoked one, too."""
        wanted = digest(secret.encode(errors="replace"))
        with self._database.session() as session:
            return session.exec(select(TokenRow).where(TokenRow.digest == wanted, ~col(TokenRow.revoked))).first()

    def all(self) -> Sequence[TokenRow]:
        with self._database.session() as session:
            return session.exec(select(TokenRow).order_by(col(TokenRow.created))).all()

    def revoke(self, name: str) -> TokenRow | None:
        with self._database.session(writes=True) as session:
            if row := session.get(TokenRow, name):
                row.revoked = True
            return row
