"""What only PostgreSQL has: roles, a network, and a server that restarts."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from cotensor_store.audit import audit
from cotensor_store.jobs import Board
from cotensor_store.reader import Reader
from cotensor_store.roles import prepare
from cotensor_store.writer import APPENDS, Writer
from cotensor_verifiers.signing import Signer
from cotensor_world.errors import CotensorError, InputError, OutageError, UnavailableError
from cotensor_world.records import AUTHORITY, CancelRequested, Opened, Role
from cotensor_world.values import digest
from support.ledgers import CONTRACT, observation, verdict

FREEZER = """
import os, signal, sys
from cotensor_store import address
address.SILENCE_SECONDS = 2
from cotensor_store.database import Database
from cotensor_store.writer import APPENDS
from cotensor_world.errors import OutageError
database = Database.default()
with database.locks.hold("name") as hold:
    try:
        with database.session(writes=True) as session:
            database.serialise(session, APPENDS)
            print(flush=True)
            os.kill(os.getpid(), signal.SIGSTOP)
            print(hold.lost)
    except OutageError:
        print("outage")
"""


@pytest.fixture(scope="module")
def ledger(postgres):
    """For tests that leave no event in it."""
    return postgres.ledger()


def insert(url, record, *, sequence=1, chain="0" * 64, campaign="c", more=""):
    """As a program that does not use `Writer` could. It is rolled back."""
    body = f'{{"sequence":{sequence},"campaign":"c","key":"k","record":{record}{more}}}'.encode()
    with psycopg.connect(url) as connection:
        row = [sequence, campaign, body, digest(chain.encode() + body)]
        connection.execute("INSERT INTO events VALUES (%s, %s, 'k', %s, %s)", row)
        connection.rollback()


def test_each_role_can_do_its_part(postgres, connect):
    server, worker, verifier = map(connect, postgres.ledger()[1:])
    Writer(server, Role.OWNER).append("abc123", [Opened(contract=CONTRACT)])
    Board(server).post("abc123", {"j": b""})
    for database, role, record in (
        (worker, Role.WORKER, observation()),
        (verifier, Role.VERIFIER, verdict(Signer(verifier.home))),
    ):
        Board(database).announce(role, b"")
        assert Board(database).claim(Board(database).job("j"), role)
        Writer(database, role).append("abc123", [record], blobs=[b"source", role.encode()])
    assert audit(worker).problems == [] and audit(worker).events == 3
    with pytest.raises(CotensorError, match="may not write a record of kind verdict"):
        Writer(worker, Role.VERIFIER).append("abc123", [record])


def test_the_database_lets_each_role_write_only_its_own_kinds(ledger):
    logins = {Role.WORKER: ledger.worker, Role.VERIFIER: ledger.verifier}
    for url in ledger:
        allowed = set()
        with psycopg.connect(url) as connection:
            for kind in (*AUTHORITY, "unknown"):
                body = json.dumps({"sequence": 1, "campaign": "c", "key": "k", "record": {"kind": kind}}).encode()
                try:
                    connection.execute(
                        "INSERT INTO events VALUES (1, 'c', 'k', %s, %s)", [body, digest(b"0" * 64 + body)]
                    )
                    allowed.add(kind)
                except psycopg.errors.InsufficientPrivilege:
                    pass
                connection.rollback()
        own = {kind for kind, role in AUTHORITY.items() if logins.get(role, ledger.server) == url}
        assert allowed == ({*AUTHORITY, "unknown"} if url == ledger.admin else own)


def test_the_kind_is_read_as_a_reader_would_read_it(ledger):
    insert(ledger.worker, r'{"note":"\u0000 \\u0000","kind":"reuse"}')
    for record, more in (
        ('{"kind":"reuse","kind":"verdict"}', ""),
        ('{"kind":"verdict","kind":"reuse"}', ""),
        (r'{"kind":"reuse","\u006bind":"verdict"}', ""),
        (r'{"kind":"verdict","kind\u0000":"reuse"}', ""),
        ('{"inner":{"kind":"reuse"},"kind":"verdict"}', ""),
        ('{"kind":"reuse"}', ',"record":{"kind":"verdict"}'),
        ('{"kind":null}', ""),
        ("{}", ""),
    ):
        with pytest.raises(psycopg.Error, match=r"ambiguous|may not write"):
            insert(ledger.worker, record, more=more)


def test_the_database_refuses_a_gap_a_broken_chain_and_a_misfiled_event(ledger):
    for fault, words in (({"sequence": 2}, "gap"), ({"chain": "1" * 64}, "chain"), ({"campaign": "d"}, "columns")):
        with pytest.raises(psycopg.IntegrityError, match=words):
            insert(ledger.admin, '{"kind":"reuse"}', **fault)


def test_roles_are_kept_from_what_is_not_theirs(ledger):
    everyone = ["TRUNCATE events", "DELETE FROM blobs", "ALTER TABLE events DISABLE TRIGGER USER"]
    everyone += ["CREATE TEMP TABLE events (hash text)", "CREATE TABLE other ()", "DROP FUNCTION may_write"]
    fleet = ["SELECT * FROM tokens", "UPDATE tokens SET revoked = false", "UPDATE campaigns SET status = 'admitted'"]
    fleet += ["INSERT INTO lookups VALUES ('search:x', 1)", "DELETE FROM lookups", "UPDATE jobs SET body = ''"]
    for url, statements in (
        (ledger.server, everyone),
        (
            ledger.worker,
            [*everyone, *fleet, *(f"INSERT INTO lookups VALUES ('{s}:x', 1)" for s in ("design", "check"))],
        ),
        (ledger.verifier, [*everyone, *fleet, "INSERT INTO lookups VALUES ('observation:x', 1)"]),
    ):
        with psycopg.connect(url, autocommit=True) as connection:
            for statement in statements:
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(statement)


def test_preparing_again_picks_up_a_new_kind_and_keeps_the_passwords(postgres, connect, monkeypatch):
    ledger = postgres.ledger()
    monkeypatch.setitem(AUTHORITY, "novel", Role.WORKER)
    assert not any(login.generated for login in prepare(connect(ledger.admin), {}).values())
    insert(ledger.worker, '{"kind":"novel"}')


def test_an_owner_who_is_no_superuser_needs_only_to_be_able_to_make_roles(ledger, postgres, connect):
    with psycopg.connect(ledger.admin, autocommit=True) as connection:
        connection.execute("CREATE ROLE ada LOGIN PASSWORD 'secret'")
        owner = connect("postgresql://ada:secret@" + postgres.database("OWNER ada").split("@")[1])
        Writer(owner, Role.WORKER).append("c", [observation()])
        with pytest.raises(CotensorError, match="CREATEROLE"):
            prepare(owner, {})
        connection.execute("ALTER ROLE ada CREATEROLE")
    assert Writer(connect(prepare(owner, {})["worker"].url), Role.WORKER).append("c", [observation()]) == [2]


def test_each_failure_to_connect_has_its_remedy_and_hides_the_password(ledger, postgres, connect):
    server, own = ledger.worker.rpartition("/")[0], ledger.worker.split("@")[1]
    unprepared = postgres.database().rpartition("/")[2]
    for url, kind, words in (
        (f"postgres://admin:hunter2@{own}", OutageError, "Check the user and the password"),
        (f"{server}/absent", OutageError, "Create the database"),
        (f"{server}/{unprepared}", OutageError, "no ledger yet. Have the database's owner run cotensor ledger init"),
        (postgres.database("TEMPLATE template0 ENCODING SQL_ASCII"), UnavailableError, "UTF-8"),
        (f"postgresql://admin:a@hunter2@{own}", InputError, "percent-encoded"),
        (f"postgresql://admin:a/hunter2@{own}", InputError, "percent-encoded"),
        (f"postgresql://admin:%hunter2@{own}", InputError, "percent-encoded"),
        (f"mysql://admin:hunter2@{own}", InputError, "not a PostgreSQL URL"),
    ):
        with pytest.raises(kind, match=words) as raised:
            connect(url)
        assert "hunter2" not in str(raised.value)


def test_prefixes_are_found_whatever_the_collation_of_the_database(postgres, connect):
    database = connect(postgres.database("TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'"))
    Writer(database, Role.OWNER).append("abc123", [Opened(contract=CONTRACT)], key="a-b")
    assert Reader(database).resolve("ab") == "abc123" and Reader(database).keyed("abc123", "a")


def test_jobs_do_not_wait_for_appends_and_locks_are_per_database(ledger, postgres, connect):
    server = connect(ledger.server)
    with server.session(writes=True) as session, ExitStack() as holds:
        server.serialise(session, APPENDS)
        Board(server).post("c", {"j": b""})
        for number in range(150):  # more than max_connections
            holds.enter_context(server.locks.hold(str(number)))
        assert server.locks.held(["7"]) and not connect(postgres.database()).locks.held(["7"])


def test_a_restart_is_an_outage_that_takes_the_locks_and_no_event(postgres, connect):
    database = connect(postgres.database())
    owner, idle = Writer(database, Role.OWNER), connect(database.url)
    owner.append("c", [CancelRequested()])
    with idle.locks.hold("other"):
        pass
    with database.locks.hold("name") as hold:
        postgres.stop()
        try:
            for attempt in (
                Reader(database).head,
                lambda: database.locks.held(["name"]),
                lambda: connect(database.url),
            ):
                with pytest.raises(OutageError, match="PostgreSQL is running"):
                    attempt()
        finally:
            postgres.start()
        with idle.locks.hold("name", wait=False) as heir:
            deadline = time.monotonic() + 5
            while not hold.lost:
                assert time.monotonic() < deadline
                time.sleep(0.05)
            assert not heir.lost
    assert Reader(idle).head().size == 1 and owner.append("c", [CancelRequested()]) == [2]


def test_a_frozen_process_loses_its_locks_and_its_turn_to_append(postgres, connect, monkeypatch):
    database = connect(postgres.database())
    monkeypatch.setenv("COTENSOR_DATABASE_URL", database.url)
    monkeypatch.setattr("cotensor_store.advisory.SILENCE_SECONDS", 2)
    monkeypatch.setattr("cotensor_store.advisory._BEAT_SECONDS", 0.1)
    with subprocess.Popen([sys.executable, "-c", FREEZER], stdout=subprocess.PIPE, text=True) as frozen:
        try:
            with database.locks.hold("kept") as kept:
                frozen.stdout.readline()
                assert Writer(database, Role.OWNER).append("c", [CancelRequested()]) == [1]
                with database.locks.hold("name"):
                    assert not kept.lost and database.locks.held(["kept"])
        finally:
            frozen.send_signal(signal.SIGCONT)
        assert frozen.stdout.read().split() == ["True", "outage"]


def test_threads_that_wait_for_one_lock_share_a_connection(ledger, connect):
    database = connect(ledger.admin)

    def take_a_turn():
        with database.locks.hold("turn"):
            return True

    with ThreadPoolExecutor(120) as pool, connect(ledger.admin).locks.hold("turn"):
        turns = [pool.submit(take_a_turn) for _ in range(120)]  # more than max_connections
        time.sleep(1)
    assert all(turn.result() for turn in turns)


def test_a_process_learns_at_once_that_it_has_the_wrong_login(ledger, connect):
    connect(ledger.admin).require(Role)
    connect(ledger.worker).require([Role.WORKER])
    with pytest.raises(InputError, match=r"Put the URL of ledger\d+_worker"):
        connect(ledger.verifier).require([Role.WORKER])
    with pytest.raises(InputError, match="Set COTENSOR_BROKER_URL"):
        connect(ledger.server).require(Role)
