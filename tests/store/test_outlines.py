"""Outlines, which stand in for proposals and observations, and the list of campaigns that wait for a reviewer."""

import dataclasses
import json

import psycopg
import pytest
from sqlalchemy import event

from cotensor.execution.embedded import local_versions
from cotensor_store import archive, copying
from cotensor_store.audit import audit
from cotensor_store.reader import Reader
from cotensor_store.writer import Writer, rebuild_projections
from cotensor_ui.summary import summarise
from cotensor_world.errors import CotensorError
from cotensor_world.records import CancelRequested, Opened, Resumed, Reuse, Role, Started, Status, Stopped
from cotensor_world.review import Binding, Decision, Review
from support.ledgers import CONTRACT, execute, fill, observation
from support.staged import stage

MISMATCH = "the projections do not match the events (cotensor audit --rebuild remakes them)"


def skim(database, campaign):
    return Reader(database).skim(Reader(database).opening(campaign))


def state(history):
    fields = (field.name for field in dataclasses.fields(history) if field.name not in ("fetch", "_records"))
    found = {name: getattr(history, name) for name in fields}
    return found | {"records": [*history.all_proposals.items(), *history.observations.items()]}


def outlines(database):
    with database.session() as session:
        return session.connection().exec_driver_sql("SELECT sequence, body FROM outlines ORDER BY sequence").all()


def replace_outline(database, sequence, body):
    content = f"'\\x{body.hex()}'" if database.url else f"x'{body.hex()}'"
    execute(database, f"UPDATE outlines SET body = {content} WHERE sequence = {sequence}")


def test_skimming_gives_what_the_events_give_at_once_and_in_steps(empty, monkeypatch):
    monkeypatch.setattr("cotensor_store.reader._SKIMMED", 7)
    monkeypatch.setattr("cotensor_store.reader._PAGE", 5)
    reader, owner, versions = Reader(empty), Writer(empty, Role.OWNER), local_versions("cuda")

    def agreed(followed):
        whole, views = reader.history(followed.campaign), (skim(empty, followed.campaign), reader.skim(followed))
        for view in views:
            assert summarise(view, versions, running=False) == summarise(whole, versions, running=False)
            assert state(view) == state(whole)
        return whole

    with stage(empty, candidates=7, roles=True, objectives=("latency", "energy"), ended=False) as staged:
        agreed(followed := reader.opening(staged.campaign))
        staged.add()
        staged.end()
    first = agreed(followed)
    assert list(first.entries) == staged.candidates and first.search_seconds > 0 and first.designs(versions)

    owner.append("abc123", [Opened(contract=first.contract), first.started])
    Writer(empty, Role.AGENT).append("abc123", list(first.proposals.values()))
    Writer(empty, Role.WORKER).append("abc123", [Reuse(event=seen.sequence) for seen in first.sightings.values()])
    second = agreed(reader.opening("abc123"))
    assert (first.spent(0), second.spent(0), len(second.evaluations(0))) == (8, 0, 8)

    device = first.started.device.model_copy(update={"name": "another GPU"})
    owner.append(staged.campaign, [Resumed(), Started(device=device, versions=first.started.versions)])
    Writer(empty, Role.AGENT).append(staged.campaign, [first.proposals[staged.candidates[0]]])
    moved = agreed(followed)
    assert (len(moved.entries), len(moved.earlier_entries), moved.evaluations(0)) == (1, 8, [])

    execute(empty, "DELETE FROM outlines WHERE sequence & 1 = 0")
    agreed(reader.opening(staged.campaign))
    agreed(reader.opening("abc123"))


def test_audit_finds_a_changed_missing_or_added_outline_and_a_rebuild_mends_it(database):
    before = outlines(database)
    for damage in (
        lambda: replace_outline(database, 7, before[0].body.replace(b"0.1]", b"0.2]")),
        lambda: execute(database, "DELETE FROM outlines"),
        lambda: execute(database, "INSERT INTO outlines SELECT 3, body FROM outlines"),
    ):
        damage()
        assert audit(database).problems == [MISMATCH]
        rebuild_projections(database)
        assert outlines(database) == before and audit(database).problems == []


def test_a_damaged_outline_is_a_clear_error_and_a_history_ignores_it(database):
    ((_, body),), before = outlines(database), state(Reader(database).history("abc123"))
    kind, _, *rest = fields = json.loads(body)
    wrong = [fields[:-1], [*fields[:-1], "long"], [kind, 9, *rest], ["proposal", 7, *rest], ["verdict", 7, *rest], {}]
    for damaged in (b"", b"\xff", body[:-1], body + b"," + body, *(json.dumps(item).encode() for item in wrong)):
        replace_outline(database, 7, damaged)
        with pytest.raises(CotensorError, match=r"outline of event 7 cannot be read.*audit --rebuild"):
            skim(database, "abc123")
    for other in () if database.url else ("0", "'text'"):
        execute(database, f"UPDATE outlines SET body = {other}")
        with pytest.raises(CotensorError, match="outline of event 7"):
            skim(database, "abc123")
    assert state(Reader(database).history("abc123")) == before


def test_an_outline_that_stands_for_another_kind_of_record_is_a_clear_error(connect):
    ((_, body),) = outlines(database := fill(connect()))
    execute(database, "UPDATE outlines SET sequence = 8")
    replace_outline(database, 8, body.replace(b",7,", b",8,"))
    with pytest.raises(CotensorError, match="event 8 does not match its outline"):
        skim(database, "abc123").observations[observation().key]


def test_skimming_reads_no_other_campaigns_rows(database):
    Writer(database, Role.WORKER).append("other", [observation()] * 1000)
    Writer(database, Role.WORKER).append("abc123", [Reuse(event=9)])
    execute(database, "ANALYZE")
    history, queries = Reader(database).opening("abc123"), []
    with database.session() as session:
        engine = session.get_bind()
    event.listen(engine, "before_cursor_execute", lambda _, __, query, values, *___: queries.append((query, values)))
    Reader(database).skim(history)
    explain = "EXPLAIN" if database.url else "EXPLAIN QUERY PLAN"
    with database.session() as session:
        asked = [(f"{explain} {query}", values) for query, values in queries if query.startswith("SELECT")]
        plans = "\n".join(row[-1] for item in asked for row in session.connection().exec_driver_sql(*item))
    assert "ix_events_campaign" in plans and not any(word in plans for word in ("Seq Scan", "SCAN", "Sort", "B-TREE"))


def test_a_worker_may_outline_only_what_it_is_appending_and_a_server_may_rebuild(postgres, connect):
    ledger = postgres.ledger()
    server = connect(ledger.server)
    Writer(server, Role.OWNER).append("abc123", [Opened(contract=CONTRACT), CancelRequested()])
    Writer(connect(ledger.worker), Role.WORKER).append("abc123", [observation()])
    before = outlines(server)
    execute(server, "DELETE FROM outlines")
    statements = [f"INSERT INTO outlines VALUES ({sequence}, '')" for sequence in (2, 3, 4)]
    for url in (ledger.worker, ledger.verifier):
        with psycopg.connect(url, autocommit=True) as connection:
            for statement in (*statements, "UPDATE outlines SET body = ''", "DELETE FROM outlines"):
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(statement)
    rebuild_projections(server)
    assert outlines(server) == before and len(before) == 1


def test_a_move_a_backup_and_a_restore_keep_the_outlines(connect, postgres, tmp_path):
    source, moved, restored = fill(connect()), connect(postgres.database()), connect(None, tmp_path / "new")
    copying.move(source, moved)
    copying.backup(moved, path := tmp_path / "backup")
    copying.restore(restored, path, archive.read(path))
    assert outlines(source) == outlines(moved) == outlines(restored) != []


def test_a_campaign_is_undecided_while_it_runs_and_until_each_design_is_reviewed(database):
    reader, owner = Reader(database), Writer(database, Role.OWNER)

    def listed(before=None, limit=9):
        return [(row.id, row.undecided) for row in reader.undecided(before=before, limit=limit)]

    def review(design):
        said = {"decision": Decision.APPROVE, "reviewer": "grace", "reason": "fine", "own": False}
        record = Review(design=design, binding=Binding(design="", evidence="", policy=""), **said)
        Writer(database, Role.REVIEWER).append("abc123", [record])

    assert listed() == [("abd456", "")]
    owner.append("abc123", [Stopped(status=Status.ADMITTED, reason="", designs=("a", "b"))])
    assert listed(limit=1) + listed(before=2) == listed() == [("abd456", ""), ("abc123", "a b")]
    owner.append("abd456", [Stopped(status=Status.REJECTED, reason="")])
    review("a")
    assert listed() == [("abc123", "b")]
    review("b")
    assert listed() == [] and audit(database).problems == []
    owner.append("abc123", [Resumed()])
    assert listed() == [("abc123", "")]
