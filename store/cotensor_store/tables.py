"""The database's tables. `migrations` creates them; a test holds the two together."""

from sqlalchemy import Index
from sqlmodel import Field, SQLModel

GENESIS = "0" * 64
"""What the first event's hash is chained to."""


class EventRow(SQLModel, table=True):
    """The database refuses to update or delete one. Every other column can be checked against `body`."""

    __tablename__ = "events"
    __table_args__ = (Index("ix_events_campaign", "campaign", "sequence"),)

    sequence: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    campaign: str
    key: str = Field(unique=True, index=True)
    body: bytes
    hash: str
    """SHA-256 of the previous hash, then `body`."""


class BlobRow(SQLModel, table=True):
    __tablename__ = "blobs"

    digest: str = Field(primary_key=True)
    content: bytes
    """Compressed with zlib. The digest is of the original."""


class CampaignRow(SQLModel, table=True):
    """A projection: one line for each campaign."""

    __tablename__ = "campaigns"

    id: str = Field(primary_key=True)
    sequence: int = Field(index=True)
    name: str
    target: str
    opened: float
    status: str = Field(index=True)
    owner: str = Field(index=True)
    served: bool
    basis: str
    """The JSON of what its admission rests on, if it ended with one."""


class LookupRow(SQLModel, table=True):
    """A projection: finds an event by what it is about, as `observation:KEY`, `design:ID` or `search:KIND`."""

    __tablename__ = "lookups"

    subject: str = Field(primary_key=True)
    sequence: int = Field(primary_key=True)


class JobRow(SQLModel, table=True):
    """Work that a campaign is waiting for. It can always be worked out again from the events."""

    __tablename__ = "jobs"

    id: str = Field(primary_key=True)
    campaign: str = Field(index=True)
    body: bytes
    tries: int = 0
    holder: str = ""
    """The slot that took it last, unless that gave it back."""
    done: bool = False
    error: str = ""


class SlotRow(SQLModel, table=True):
    """What one process of a worker or a verifier can do. It is alive while it holds the lock named `id`."""

    __tablename__ = "slots"

    id: str = Field(primary_key=True)
    body: bytes


class TokenRow(SQLModel, table=True):
    __tablename__ = "tokens"

    id: str = Field(primary_key=True)
    digest: str = Field(unique=True, index=True)
    """The SHA-256 of the secret, which is not kept."""
    user: str
    roles: str
    """Separated by spaces."""
    created: float
    revoked: bool = False
