"""The commands that look after the ledger and the keys. The store's own tests go deeper."""

import json
import sys
from contextlib import closing

import pytest

from cotensor.cli import main
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.tokens import Tokens
from support.cli import cotensor
from support.ledgers import contents, fill
from support.services import Postgres, require


@pytest.fixture
def run(monkeypatch, capsys):
    """In this process, which spares each command a second of imports."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")

    def command(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["cotensor", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == code, printed
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return command


def test_a_ledger_is_moved_to_postgres_backed_up_and_restored(run, home, tmp_path, monkeypatch):
    require(Postgres)
    assert "no ledger here" in run("ledger", "backup", tmp_path / "backup", code=2)
    assert "COTENSOR_DATABASE_URL is not set" in run("ledger", "init", code=2)
    with closing(fill(Database(Home(home)))) as source:
        events, secret = contents(source), Tokens(source).create("ada", ["owner"])[1]
    with Postgres(fsync=False) as postgres:
        monkeypatch.setenv("COTENSOR_DATABASE_URL", postgres.database())
        monkeypatch.setenv("COTENSOR_WORKER_PASSWORD", "it's given")
        roles = run("ledger", "init", "--json")["roles"]
        assert [role["generated"] for role in roles.values()] == [True, False, True] and "given" not in str(roles)
        assert roles["server"]["url"] not in run("ledger", "init")
        assert "intact: 8 events" in run("ledger", "move") and Home(home).ledger.exists()
        assert "not empty" in run("ledger", "move", code=1)

        monkeypatch.setenv("COTENSOR_DATABASE_URL", roles["worker"]["url"].replace("@", ":it%27s%20given@"))
        assert "may not" in run("ledger", "backup", tmp_path / "backup", code=1)
        monkeypatch.setenv("COTENSOR_DATABASE_URL", roles["server"]["url"])
        assert "database's owner" in run("ledger", "init", code=1)
        monkeypatch.setenv("COTENSOR_HOME", str(tmp_path / "server"))
        assert "not signed by a trusted key" in run("audit", code=1)
        cotensor("key", "trust", "-", input=Home(home).public_key.read_text())
        assert "only by an audit on a verifier's machine" in run("audit", "--rebuild")
        assert run("ledger", "backup", tmp_path / "backup", "--json")["events"] == 8

    monkeypatch.delenv("COTENSOR_DATABASE_URL")
    monkeypatch.setenv("COTENSOR_HOME", str(new := tmp_path / "new"))
    (tmp_path / "cut").write_bytes((tmp_path / "backup").read_bytes()[:-9])
    assert "cut short" in run("ledger", "restore", tmp_path / "cut", code=2) and not new.exists()
    assert "is now trusted" in run("ledger", "restore", tmp_path / "backup")
    with closing(Database(Home(new))) as restored:
        assert contents(restored) == events and Tokens(restored).find(secret)


def test_a_key_is_shown_rotated_and_trusted_elsewhere(run, home, tmp_path, monkeypatch):
    assert "no signing key" in run("key", "rotate", code=1)
    old, new = run("key", "show", "--json"), run("key", "rotate", "--json")
    listed = {key["key"]: key["signs_here"] for key in run("key", "list", "--json")["keys"]}
    assert listed == {old["key"]: False, new["key"]: True}

    monkeypatch.setenv("COTENSOR_HOME", str(tmp_path / "server"))
    (file := tmp_path / "key.pem").write_text(new["pem"])
    assert "is now trusted" in run("key", "trust", file) and "already" in run("key", "trust", file)
    assert "private key" in run("key", "trust", Home(home).signing_key, code=2)
    file.write_text(old["pem"][:-40])
    assert "not an Ed25519" in run("key", "trust", file, code=2)
    assert run("key", "list").split() == [new["key"]]
