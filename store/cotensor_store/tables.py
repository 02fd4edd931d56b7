"""The database's tables. `migrations` creates them; a test holds the two together."""

from sqlalchemy import BigInteger, Dialect, Index, Integer, String, TypeDecorator
from sqlmodel import Field, SQLModel

GENESIS = "0" * 64
"""What the first event's hash is chained to."""


def storable(text: str) -> str:
    """PostgreSQL holds no NUL in text, and neither database holds half a surrogate pair."""
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


class _Text(TypeDecorator[str]):
    impl = String
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and storable(value)


class _Sequence(TypeDecorator[int]):
    impl = BigInteger
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> Integer:
        return Integer() if dialect.name == "sqlite" else BigInteger()  # only an INTEGER key is SQLite's row id


class EventRow(SQLModel, table=True):
    """The database refuses to update or delete one. Every other column can be checked against `body`."""

    __tablename__ = "events"
    __table_args__ = (Index("ix_events_campaign", "campaign", "sequence"),)

    sequence: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False}, sa_type=_Sequence)
    campaign: str = Field(sa_type=_Text)
    key: str = Field(unique=True, index=True, sa_type=_Text)
    body: bytes
    hash: str = Field(sa_type=_Text)
    """SHA-256 of the previous hash, then `body`."""


class BlobRow(SQLModel, table=True):
    __tablename__ = "blobs"

    digest: str = Field(primary_key=True, sa_type=_Text)
    content: bytes
    """Compressed with zlib. The digest is of the original."""


class CampaignRow(SQLModel, table=True):
    """A projection: one line for each campaign."""

    __tablename__ = "campaigns"
    __table_args__ = (Index("ix_campaigns_status", "status", "sequence"),)

    id: str = Field(primary_key=True, sa_type=_Text)
    sequence: int = Field(index=True, sa_type=_Sequence)
    name: str = Field(sa_type=_Text)
    target: str = Field(sa_type=_Text)
    opened: float
    status: str = Field(sa_type=_Text)
    owner: str = Field(index=True, sa_type=_Text)
    served: bool
    basis: str = Field(sa_type=_Text)
    """The JSON of what its admission rests on, if it ended with one."""
    undecided: str = Field(sa_type=_Text)
    """The designs that it ended with, less those reviewed since. Separated by spaces."""


class LookupRow(SQLModel, table=True):
    """A projection: finds an event by what it is about, as `observation:KEY`, `check:KEY`, `design:ID` and so on."""

    __tablename__ = "lookups"

    subject: str = Field(primary_key=True, sa_type=_Text)
    sequence: int = Field(primary_key=True, sa_type=_Sequence)


class OutlineRow(SQLModel, table=True):
    """A projection: the outline of a proposal or an observation, as a JSON array that starts with its kind."""

    __tablename__ = "outlines"

    sequence: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False}, sa_type=_Sequence)
    body: bytes


class JobRow(SQLModel, table=True):
    """Work that a campaign is waiting for. It can always be worked out again from the events."""

    __tablename__ = "jobs"

    id: str = Field(primary_key=True, sa_type=_Text)
    campaign: str = Field(index=True, sa_type=_Text)
    body: bytes
    tries: int = 0
    holder: str = Field(default="", sa_type=_Text)
    """The slot that took it last, unless that gave it back."""
    done: bool = False
    error: str = Field(default="", sa_type=_Text)


class SlotRow(SQLModel, table=True):
    """What one process of a worker or a verifier can do. It is alive while it holds the lock named `id`."""

    __tablename__ = "slots"

    id: str = Field(primary_key=True, sa_type=_Text)
    body: bytes


class TokenRow(SQLModel, table=True):
    __tablename__ = "tokens"

    id: str = Field(primary_key=True, sa_type=_Text)
    digest: str = Field(unique=True, index=True, sa_type=_Text)
    """The SHA-256 of the secret, which is not kept."""
    user: str = Field(sa_type=_Text)
    roles: str = Field(sa_type=_Text)
    """Separated by spaces."""
    created: float
    revoked: bool = False
