"""What both back ends must do."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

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
from cotensor_world.analysis import structure
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.records import CancelRequested, Judgement, Opened, Role, Signed, Started, Status, Stopped, Verdict
from cotensor_world.values import digest
from support.ledgers import CONTRACT, DEVICE, execute, fill, observation

KILLER = """
import os, random, signal, sys, time
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.writer import Writer
from cotensor_world.records import Role, Status, Stopped

def append(name, count, started=None):
    database = Database(Home.default(), sys.argv[1] or None)
    for number in range(count):
        reason = f"{name}-{number}"
        records = [Stopped(status=Status.INTERRUPTED, reason=reason)] * 2
        last = Writer(database, Role.OWNER).append("c", records, blobs=[reason.encode()])[1]
        os.write(1, f"{last} {reason}\\n".encode())
        if started and not number:
            os.write(started, b".")
    database.close()

append("warm", 1)
generator = random.Random(0)
for turn in range(5):
    writers, (waiting, started) = [], os.pipe()
    for number in range(3):
        if not (writer := os.fork()):
            append(f"{turn}.{number}", 5000, started)
            os._exit(0)
        writers.append(writer)
    os.read(waiting, 1)
    for writer in writers:
        time.sleep(generator.uniform(0, 0.1))
        os.kill(writer, signal.SIGKILL)
        os.waitpid(writer, 0)
"""


def tamper(database, script):
    if database.url:
        disarm = [f"ALTER TABLE {table} DISABLE TRIGGER USER" for table in ("events", "blobs")]
        script = script.format(text="encode(body, 'escape')", bytes="bytea")
    else:
        disarm = [f"DROP TRIGGER {table}_no_{what}" for table in ("events", "blobs") for what in ("update", "delete")]
        script = script.format(text="CAST(body AS TEXT)", bytes="BLOB")
    execute(database, *disarm, *script.split(";"))


def test_an_untouched_ledger_audits(database):
    report = audit(database)
    assert (report.problems, report.events, report.signed, report.blobs) == ([], 8, 8, 1)
    assert Reader(database).blob(digest(b"source")) == b"source"


def test_the_migrations_make_the_tables_that_the_code_declares(database):
    with database.session() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), SQLModel.metadata) == []


def test_the_database_itself_refuses_to_change_history(database):
    statements = ["UPDATE events SET campaign = 'x'", "UPDATE blobs SET digest = 'x'"]
    statements += ["DELETE FROM events", "DELETE FROM blobs"]
    if database.url:
        upsert = "INSERT INTO blobs SELECT * FROM blobs ON CONFLICT (digest) DO UPDATE SET content = 'x'"
        statements += ["TRUNCATE events", "TRUNCATE blobs", upsert]
    else:
        statements += ["REPLACE INTO events SELECT * FROM events"]
    for statement in statements:
        with pytest.raises(CotensorError, match="append-only"):
            execute(database, statement)


@pytest.mark.parametrize(
    ("script", "finding"),
    [
        ("UPDATE events SET body = CAST(replace({text}, 'reason 1', 'reason 9') AS {bytes})", "event 4 was changed"),
        ("UPDATE events SET campaign = 'abd456' WHERE sequence = 5", "event 5 was changed"),
        ("DELETE FROM events WHERE sequence = 4", "event 4 is missing"),
        ("DELETE FROM events WHERE sequence > 4", "cut off: it ends at event 4, and 8 were signed"),
        ("DELETE FROM events; DELETE FROM campaigns", "cut off: it ends at event 0"),
        ("UPDATE blobs SET content = CAST('x' AS {bytes})", "was changed"),
        ("DELETE FROM blobs", "named by event 8, is missing"),
        ("UPDATE campaigns SET status = 'admitted'", "projections do not match"),
        ("DELETE FROM campaigns WHERE id = 'abd456'", "projections do not match"),
        ("UPDATE lookups SET sequence = 15 - sequence", "projections do not match"),
    ],
)
def test_audit_finds_tampering(database, script, finding):
    tamper(database, script)
    assert any(finding in problem for problem in audit(database).problems)


def test_audit_finds_a_body_that_sqlite_holds_as_text(connect):
    tamper(database := fill(connect()), "UPDATE events SET body = replace({text}, ':', ': ') WHERE sequence = 3")
    assert any("event 3 was changed" in problem for problem in audit(database).problems)


def test_audit_and_rebuild_take_no_more_memory_for_a_longer_ledger(empty, monkeypatch):
    monkeypatch.setattr("cotensor_store.reader._PAGE", 50)

    def peak_after(start, stop):
        for number in range(start, stop):
            records = [observation(f"{number}.{n}" + " " * 10_000) for n in range(100)]
            Writer(empty, Role.WORKER).append(f"{number}", records, blobs=[b"source"])
        tracemalloc.start()
        try:
            rebuild_projections(empty)
            assert audit(empty).problems == []
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    short = peak_after(0, 2)
    assert peak_after(2, 6) < 1.25 * short


def test_a_cut_cannot_be_hidden_by_carrying_on(database):
    tamper(database, "DELETE FROM events WHERE sequence > 4")
    Writer(database, Role.OWNER).append("abc123", [CancelRequested()] * 5)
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
        == [9]
    )
    assert Reader(database).head().size == 9


@pytest.mark.parametrize("role", [Role.AGENT, Role.WORKER, Role.OWNER])
def test_only_a_verifier_may_write_a_verdict(connect, role):
    with pytest.raises(PermissionError, match="only the verifier"):
        Writer(connect(), role).append("abc123", [Verdict(signed=Signed(payload="", key="", signature=""))])


def test_ids_may_be_shortened_while_they_are_unambiguous(database):
    assert Reader(database).resolve("ABC") == "abc123"
    for prefix, words in (("ab", "several campaigns"), ("%", "no campaign"), ("", "no campaign")):
        with pytest.raises(InputError, match=words):
            Reader(database).resolve(prefix)


def test_a_design_finds_its_campaign_and_a_search_its_precedents(database):
    reader, owner = Reader(database), Writer(database, Role.OWNER)
    (judged,) = reader.keyed("abc123", reader.row(8).key.removeprefix("abc123:"))
    design = Judgement.model_validate_json(judged.record.signed.payload).design
    assert reader.has_verdicts() and reader.resolve(design[:8]) == "abc123"
    assert reader.find_observations([observation().key, "other"]) == {observation().key: 7}
    started = Started(device=DEVICE, versions={}, structures=(structure(CONTRACT.tasks[0].region), "another"))
    (first,), _ = (owner.append(name, [started]) for name in ("abc123", "abd456"))
    here = reader.history("abd456").provenance
    assert [found.history().campaign for found in reader.precedents(here, but="abd456")] == ["abc123"]
    assert [len(reader.precedents(here, until=until)) for until in (first - 1, first, None)] == [0, 1, 2]
    assert [row.sequence for row in reader.page("abc123", 1, 2)] == [3, 4]
    assert [row.sequence for row in reader.page("abc123", 8, 9)] == [9]


def test_any_text_can_be_a_name_or_a_key(empty):
    owner, reader, odd = Writer(empty, Role.OWNER), Reader(empty), 'a\0 \\u0000 \\\0 "kind": "verdict" é~%'
    opened = Opened(contract=CONTRACT.model_copy(update={"name": odd}), owner=odd)
    assert owner.append("abc", [opened], key=f"é{odd}") == owner.append("abc", [opened], key=f"é{odd}") == [1]
    assert [event.record for event in reader.keyed("abc", "")] == [opened]
    assert reader.campaigns()[0].name == odd.replace("\0", "\ufffd")
    assert not reader.page(odd, 0, 1) and not reader.page("abc", 2**62, 1) and reader.row(2**62) is None
    assert audit(empty).problems == []


def test_a_ledger_from_a_later_version_is_refused(empty):
    execute(empty, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(CotensorError, match="Upgrade Cotensor"):
        Database(empty.home, empty.url)


def test_a_damaged_file_is_refused(tmp_path):
    (tmp_path / "ledger.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(CotensorError, match="damaged"):
        Database(Home(tmp_path))


def test_a_snapshot_does_not_see_later_events(database):
    with database.snapshot() as session:
        count = lambda: session.connection().exec_driver_sql("SELECT count(*) FROM events").scalar()  # noqa: E731
        before = count()
        Writer(database, Role.OWNER).append("abc123", [CancelRequested()])
        assert count() == before


def test_a_follower_misses_no_event_of_concurrent_writers(empty):
    def write(number):
        records = [Stopped(status=Status.CANCELLED, reason="")] * 2
        return [
            Writer(empty, Role.OWNER).append("c", records, blobs=[b"a", b"b"], key=f"{number % 25}.{n}")
            for n in range(3)
        ]

    seen, reader = [0], Reader(empty)
    with ThreadPoolExecutor(50) as pool:
        writers = [pool.submit(write, number) for number in range(50)]
        while not all(writer.done() for writer in writers):
            seen += [row.sequence for row in reader.rows(after=seen[-1])]
    seen += [row.sequence for row in reader.rows(after=seen[-1])]
    answers = [writer.result() for writer in writers]
    assert seen == list(range(151)) and answers[:25] == answers[25:]


def test_writers_that_are_killed_at_random_moments_lose_no_acknowledged_event(empty):
    done = subprocess.run([sys.executable, "-c", KILLER, empty.url or ""], capture_output=True, text=True, check=True)
    acknowledged, stored = done.stdout.splitlines(), {row.sequence: row.body for row in Reader(empty).rows()}
    assert len(acknowledged) > 5 and len(stored) % 2 == 0 and not done.stderr
    for sequence, reason in map(str.split, acknowledged):
        assert f'"{reason}"'.encode() in stored[int(sequence)]
    assert audit(empty).problems == []
