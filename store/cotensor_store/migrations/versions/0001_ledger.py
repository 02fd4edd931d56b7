"""Events, blobs and their projections."""

from pathlib import Path

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_TEXT = sa.String().with_variant(sa.String(collation="C"), "postgresql")
_SEQUENCE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _column(
    name: str, kind: type[sa.types.TypeEngine[object]] | object = _TEXT, *, key: bool = False
) -> sa.Column[object]:
    return sa.Column(name, kind, nullable=False, primary_key=key, autoincrement=False)  # type: ignore[arg-type]


def upgrade() -> None:
    op.create_table(
        "events",
        _column("sequence", _SEQUENCE, key=True),
        _column("campaign"),
        _column("key"),
        _column("body", sa.LargeBinary),
        _column("hash"),
    )
    op.create_index("ix_events_campaign", "events", ["campaign", "sequence"])
    op.create_index("ix_events_key", "events", ["key"], unique=True)
    op.create_table("blobs", _column("digest", key=True), _column("content", sa.LargeBinary))
    op.create_table(
        "campaigns",
        _column("id", key=True),
        _column("sequence", _SEQUENCE),
        _column("name"),
        _column("target"),
        _column("opened", sa.Float),
        _column("status"),
        _column("owner"),
        _column("served", sa.Boolean),
        _column("basis"),
        _column("undecided"),
    )
    op.create_index("ix_campaigns_status", "campaigns", ["status", "sequence"])
    for name in ("sequence", "owner"):
        op.create_index(f"ix_campaigns_{name}", "campaigns", [name])
    op.create_table("lookups", _column("subject", key=True), _column("sequence", _SEQUENCE, key=True))
    op.create_table("outlines", _column("sequence", _SEQUENCE, key=True), _column("body", sa.LargeBinary))
    op.create_table(
        "jobs",
        _column("id", key=True),
        _column("campaign"),
        _column("body", sa.LargeBinary),
        _column("tries", sa.Integer),
        _column("holder"),
        _column("done", sa.Boolean),
        _column("error"),
    )
    op.create_index("ix_jobs_campaign", "jobs", ["campaign"])
    op.create_table("slots", _column("id", key=True), _column("body", sa.LargeBinary))
    op.create_table(
        "tokens",
        _column("id", key=True),
        _column("digest"),
        _column("user"),
        _column("roles"),
        _column("created", sa.Float),
        _column("revoked", sa.Boolean),
    )
    op.create_index("ix_tokens_digest", "tokens", ["digest"], unique=True)
    if op.get_bind().dialect.name == "sqlite":
        _guard_sqlite()
    else:
        guards = Path(__file__).with_name("0001_guards.sql").read_text()
        op.get_bind().exec_driver_sql(guards, execution_options={"no_parameters": True})


def _guard_sqlite() -> None:
    refusal = "BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
    for table, clash in (("events", "sequence = NEW.sequence OR key = NEW.key"), ("blobs", "digest = NEW.digest")):
        op.execute(f"CREATE TRIGGER {table}_no_update BEFORE UPDATE ON {table} {refusal}")
        op.execute(f"CREATE TRIGGER {table}_no_delete BEFORE DELETE ON {table} {refusal}")
        # REPLACE deletes without firing a delete trigger.
        op.execute(
            f"CREATE TRIGGER {table}_no_replace BEFORE INSERT ON {table} "
            f"WHEN EXISTS (SELECT 1 FROM {table} WHERE {clash}) {refusal}"
        )
