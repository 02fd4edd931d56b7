import random
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel

from cotensor_store.audit import audit
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.reader import Reader
from cotensor_store.writer import Writer, rebuild_projections
from cotensor_verifiers.signing import Signer
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.records import CancelRequested, Opened, Role, Signed, Status, Stopped, Verdict
from cotensor_world.values import digest
from support.regions import campaign, read

CONTRACT = read(campaign({"x": "f32[4]"}, "y = x"))
APPENDER = """
import sys
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.writer import Writer
from cotensor_world.records import Role, Status, Stopped
writer = Writer(Database(Home.default()), Role.OWNER)
for number in range(int(sys.argv[2])):
    reason = f"{sys.argv[1]}-{number}"
    records = [Stopped(status=Status.INTERRUPTED, reason=reason)] * 2
    print(writer.append("c", records, blobs=[reason.encode()])[1], reason, flush=True)
"""


@pytest.fixture
def database(home):
    """Six events and a blob, under a signed checkpoint."""
    with closing(Database(Home(home))) as opened:
        owner = Writer(opened, Role.OWNER)
        owner.append("abc123", [Opened(contract=CONTRACT)], blobs=[b"source"])
        owner.append("abd456", [Opened(contract=CONTRACT)])
        owner.append("abc123", [Stopped(status=Status.CANCELLED, reason=f"reason {n}") for n in range(4)])
        Signer(opened.home).checkpoint(Reader(opened))
        yield opened


def tamper(database, script):
    with closing(sqlite3.connect(database.home.ledger)) as connection:
        for (trigger,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            connection.execute(f"DROP TRIGGER {trigger}")
        connection.executescript(script)


def test_an_untouched_ledger_audits(database):
    report = audit(database)
    assert (report.problems, report.events, report.signed, report.blobs) == ([], 6, 6, 1)
    assert Reader(database).blob(digest(b"source")) == b"source"


def test_the_migrations_make_the_tables_that_the_code_declares(database):
    with database.session() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), SQLModel.metadata) == []


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE events SET campaign = 'x'",
        "DELETE FROM events",
        "DELETE FROM blobs",
        "REPLACE INTO events SELECT * FROM events",
    ],
)
def test_the_database_itself_refuses_to_change_history(database, statement):
    with (
        closing(sqlite3.connect(database.home.ledger)) as connection,
        pytest.raises(sqlite3.IntegrityError, match="append-only"),
    ):
        connection.execute(statement)


@pytest.mark.parametrize(
    ("script", "finding"),
    [
        (
            "UPDATE events SET body = CAST(replace(CAST(body AS TEXT), 'reason 1', 'reason 9') AS BLOB)",
            "event 4 was changed",
        ),
        ("UPDATE events SET body = replace(CAST(body AS TEXT), '{', '{ ') WHERE sequence = 3", "event 3 was changed"),
        ("UPDATE events SET campaign = 'abd456' WHERE sequence = 5", "event 5 was changed"),
        ("DELETE FROM events WHERE sequence = 4", "event 4 is missing"),
        ("DELETE FROM events WHERE sequence > 4", "cut off: it ends at event 4, and 6 were signed"),
        ("DELETE FROM events; DELETE FROM campaigns", "cut off: it ends at event 0"),
        ("UPDATE blobs SET content = x'00'", "was changed"),
        ("UPDATE campaigns SET status = 'admitted'", "projections do not match"),
    ],
)
def test_audit_finds_tampering(database, script, finding):
    tamper(database, script)
    assert any(finding in problem for problem in audit(database).problems)


def test_a_cut_cannot_be_hidden_by_carrying_on(database):
    tamper(database, "DELETE FROM events WHERE sequence > 4")
    Writer(database, Role.OWNER).append("abc123", [CancelRequested()] * 3)
    Signer(database.home).checkpoint(Reader(database))
    assert any("not the ones that were signed" in problem for problem in audit(database).problems)


def test_a_checkpoint_from_another_key_counts_for_nothing(database, tmp_path):
    database.home.checkpoint.write_text(
        Signer(Home(tmp_path / "other")).sign(Reader(database).head()).model_dump_json()
    )
    assert audit(database).problems == ["the checkpoint does not verify against a trusted key"]


def test_projections_can_be_rebuilt(database):
    before = [row.model_dump() for row in Reader(database).campaigns()]
    tamper(database, "DELETE FROM campaigns WHERE id = 'abc123'; INSERT INTO lookups VALUES ('design:x', 1)")
    rebuild_projections(database)
    assert [row.model_dump() for row in Reader(database).campaigns()] == before
    assert audit(database).problems == []


def test_an_append_with_a_known_key_adds_nothing(database):
    owner = Writer(database, Role.OWNER)
    assert (
        owner.append("abc123", [CancelRequested()], key="k")
        == owner.append("abc123", [CancelRequested()], key="k")
        == [7]
    )
    assert Reader(database).head().size == 7


@pytest.mark.parametrize("role", [Role.AGENT, Role.WORKER, Role.OWNER])
def test_only_a_verifier_may_write_a_verdict(database, role):
    with pytest.raises(PermissionError, match="only the verifier"):
        Writer(database, role).append("abc123", [Verdict(signed=Signed(payload="", key="", signature=""))])


def test_ids_may_be_shortened_while_they_are_unambiguous(database):
    assert Reader(database).resolve("ABC") == "abc123"
    for prefix, words in (("ab", "several campaigns"), ("%", "no campaign"), ("", "no campaign")):
        with pytest.raises(InputError, match=words):
            Reader(database).resolve(prefix)


def test_a_ledger_from_a_later_version_or_a_damaged_one_is_refused(database, tmp_path):
    tamper(database, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(CotensorError, match="Upgrade Cotensor"):
        Database(database.home)
    (tmp_path / "ledger.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(CotensorError, match="damaged"):
        Database(Home(tmp_path))


def test_writers_that_are_killed_at_random_moments_lose_no_acknowledged_event(home):
    generator, acknowledged = random.Random(0), []
    for turn in range(5):
        writers = [
            subprocess.Popen(
                [sys.executable, "-c", APPENDER, f"{turn}.{n}", "100000"], stdout=subprocess.PIPE, text=True
            )
            for n in range(3)
        ]
        acknowledged += [writers[0].stdout.readline()]
        for writer in writers:
            time.sleep(generator.uniform(0, 0.3))
            writer.send_signal(signal.SIGKILL)
        for writer in writers:
            with writer:
                acknowledged += [line for line in writer.stdout if line.endswith("\n")]
    database = Database(Home(home))
    stored = {row.sequence: row.body for row in Reader(database).rows()}
    assert len(acknowledged) > 20 and len(stored) % 2 == 0
    for sequence, reason in map(str.split, acknowledged):
        assert f'"{reason}"'.encode() in stored[int(sequence)]
    assert audit(database).problems == []
