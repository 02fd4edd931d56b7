"""The commands `serve` and `token`."""

import json
import signal
from contextlib import contextmanager

import httpx2
import pytest
from typer.testing import CliRunner

from cotensor.cli import app
from cotensor.http import tokens
from cotensor.http.server import listen
from cotensor_world.errors import InputError, UnavailableError
from support.cli import start


@contextmanager
def served():
    with start("serve", "--port", 0, "--json") as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.kill()


def token(*arguments):
    result = CliRunner().invoke(app, ["token", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_first_start_signs_its_user_in_and_a_signal_stops_it_cleanly(home):
    with served() as (process, first), httpx2.Client(base_url=first["url"], verify=False, timeout=30) as browser:
        assert first["url"].startswith("http://127.0.0.1:")
        assert browser.get("/api/v1/campaigns").status_code == 401
        assert "(owner, reviewer)" in browser.get(first["sign_in"], follow_redirects=True).text
        with browser.stream("GET", "/api/v1/events/stream") as stream:
            process.send_signal(signal.SIGTERM)
            assert stream.read() == b": keep-alive\n\n"
        output, log = process.communicate(timeout=10)
    lines = [json.loads(line) for line in log.splitlines()]
    assert (process.returncode, output) == (0, "") and first["token"] not in log
    assert [line["status"] for line in lines if "route" in line] == [401, 303, 200, 200]
    assert not any(first["token"].encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())

    with served() as (process, second), httpx2.Client(base_url=second["url"], verify=False, timeout=30) as client:
        assert second["token"] is second["sign_in"] is None
        made = json.loads(token("create", "bob", "--role", "agent", "--role", "reviewer", "--json"))
        assert "(agent, reviewer)" in client.get(made["sign_in"], follow_redirects=True).text
        token("revoke", made["id"])
        assert client.get("/api/v1/campaigns").status_code == 401
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 0
    listed = token("list")
    assert "agent, reviewer  (revoked)" in listed and made["token"] not in listed


def test_a_port_in_use_is_named():
    with listen("127.0.0.1", 0) as taken, pytest.raises(UnavailableError, match=r"port \d+ is in use"):
        listen(*taken.getsockname())


@pytest.mark.parametrize("user", ["", "a b", "a\u00a0b", "a\x1b[2J", "a\udcff", "a" * 65], ids=ascii)
def test_a_users_name_is_short_and_plain(user):
    with pytest.raises(InputError, match="cannot be a user's name"):
        tokens.create(user, ["viewer"], as_json=False)


def test_a_misspelt_role_is_corrected():
    with pytest.raises(InputError, match="Did you mean 'reviewer'"):
        tokens.create("ada", ["reviwer"], as_json=False)


def test_a_secret_given_for_an_id_is_not_repeated():
    with pytest.raises(InputError, match="no token has this id") as raised:
        tokens.revoke("cotensor_secret", as_json=False)
    assert "cotensor_secret" not in str(raised.value)
