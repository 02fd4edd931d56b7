"""What the server refuses, and how. No campaign runs here."""

import json
import logging
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from cotensor.http import gate, streams
from cotensor.http.rates import Rates
from cotensor.service import limits
from cotensor.service.messages import Page
from cotensor.service.session import Session
from cotensor_store.database import Database
from cotensor_world.errors import OutageError
from support.server import serving

API, JSON = "/api/v1", {"Content-Type": "application/json"}
PROPOSE = f"{API}/campaigns/abc/candidates"
WORKLOAD = "inputs: {x: 'f32[64]'}\ncompute: y = x + 1\noutputs: {y: f32}\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("home")) as server:
        yield server


@pytest.fixture
def connect(server):
    """Each client has an address of its own, as a proxy on this machine would report it."""
    with ExitStack() as stack:

        def connect(*roles):
            headers = {"X-Forwarded-For": f"client-{time.monotonic_ns()}"}
            headers |= {"Authorization": f"Bearer {server.token('ada', *roles)}"} if roles else {}
            return stack.enter_context(httpx2.Client(base_url=server.url, headers=headers, verify=False, timeout=30))

        yield connect


@pytest.fixture
def owner(connect):
    return connect("owner", "reviewer")


def problem(response, status):
    assert response.status_code == status, response.text
    assert response.json().keys() == {"error"}
    error = response.json()["error"]
    assert error.keys() == {"code", "path", "cause", "remedy", "file", "line"} and error["cause"] and error["remedy"]
    return error


def status_without_body(server, path, secret, length):
    """Announces a body, and never sends it."""
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=10) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {secret}\r\nContent-Length: {length}\r\n\r\n"
        connection.sendall(head.encode())
        return int(connection.recv(100).split()[1])


def test_token_role_and_declared_size_are_checked_before_a_body_is_read(server):
    owner, create = server.token("ada", "owner"), f"{API}/campaigns"
    assert status_without_body(server, create, "cotensor_wrong", 10) == 401
    assert status_without_body(server, "/mcp", "cotensor_wrong", 10) == 401
    assert status_without_body(server, create, server.token("ada", "agent"), 10) == 403
    assert status_without_body(server, create, owner, limits.BODY_BYTES + 1) == 413
    assert status_without_body(server, "/mcp", owner, limits.BODY_BYTES + 1) == 413
    assert status_without_body(server, "/mcp", server.token("ada", "agent"), limits.SMALL_BODY_BYTES + 1) == 413


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("path", "most"), [(f"{API}/campaigns", limits.BODY_BYTES), (PROPOSE, limits.SMALL_BODY_BYTES)]
)
def test_a_body_may_reach_its_limit_and_not_pass_it(owner, path, most, chunked):
    def post(size):
        body = b'{"nonsense": 1}'.ljust(size)
        return owner.post(path, content=iter([body[:100], body[100:]]) if chunked else body, headers=JSON)

    assert problem(post(most), 422)["path"] == "nonsense"
    assert problem(post(most + 1), 413)["code"] == "too_large"


def test_a_budget_over_the_limit_is_refused_at_its_line(owner):
    text = (
        f"workload:\n  {WORKLOAD.replace(chr(10), chr(10) + '  ')}\nbudget: {{evaluations: {limits.EVALUATIONS + 1}}}"
    )
    error = problem(owner.post(f"{API}/campaigns", json={"campaign": text, "target": "cpu"}), 422)
    assert (error["code"], error["path"], error["file"], error["line"]) == (
        "limit",
        "budget.evaluations",
        "campaign",
        6,
    )


def test_a_campaign_cannot_name_a_file_of_the_server(owner, tmp_path):
    (path := tmp_path / "workload.yaml").write_text(WORKLOAD)
    error = problem(owner.post(f"{API}/campaigns", json={"campaign": f"workload: {path}", "target": "cpu"}), 422)
    assert "opens no path" in error["cause"]


def test_one_token_that_asks_too_often_waits_and_no_other_does(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS_A_SECOND", 0.1)
    monkeypatch.setattr(limits, "BURST", 3)
    with serving(tmp_path / "home") as server, httpx2.Client(base_url=server.url, verify=False) as client:
        first, second = ({"Authorization": f"Bearer {server.token('ada', 'viewer')}"} for _ in range(2))
        assert [client.get(f"{API}/campaigns", headers=first).status_code for _ in range(3)] == [200] * 3
        for refused in (client.get(f"{API}/campaigns", headers=first), client.post("/mcp", headers=first, json={})):
            assert problem(refused, 429)["code"] == "rate_limited" and 1 <= int(refused.headers["Retry-After"]) <= 10
        assert client.get(f"{API}/campaigns", headers=second).status_code == 200


def test_an_allowance_returns_after_the_wait_that_was_named():
    rates = Rates(10, 1)
    first, wait = rates.take("a"), rates.take("a")
    assert first == 0 and 0 < wait <= 0.1
    time.sleep(wait + 0.001)
    assert rates.take("a") == 0


def test_an_address_that_keeps_failing_is_slowed_but_its_valid_tokens_work(server, connect):
    client, wrong = connect("viewer"), {"Authorization": "Bearer cotensor_wrong"}
    statuses = [client.get(f"{API}/campaigns", headers=wrong).status_code for _ in range(2 * gate.FAILURE_BURST)]
    assert statuses[: gate.FAILURE_BURST] == [401] * gate.FAILURE_BURST and 429 in statuses
    assert client.get(f"{API}/campaigns").status_code == 200
    assert connect().get(f"{API}/campaigns", headers=wrong).headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("body", "path", "words"),
    [
        (b"", "", "not valid JSON"),
        (b"[" * 100_000, "", "not valid JSON"),
        (b'{"config": ' + b'{"a":' * 150 + b"1" + b"}" * 151, "config.a", "a valid boolean or a valid integer or"),
        (b'{"config": {"a": NaN}}', "", "not valid JSON"),
        (b'{"config": {"a": 1e999}}', "config.a", "not finite"),
        (b'{"config": {"a": 9223372036854775808}}', "config.a", "64 bits"),
        (b'{"config": {"a": ' + b"9" * 100_000 + b"}}", "", "not valid JSON"),
        (b'{"rationale": "\\ud800"}', "", "not valid JSON"),
        (b'{"rationale": "\xff"}', "", "not valid JSON"),
        (b'{"rationale": "a\\u0000"}', "rationale", "NUL"),
        (b'{"config": {"\\u0000": 1}}', "config", "NUL"),
        (b'{"rationale": "' + b"a" * (limits.TEXT + 1) + b'"}', "rationale", f"at most {limits.TEXT}"),
        (b'{"parnet": "a"}', "parnet", "Did you mean 'parent'"),
        (b"null", "", "an object"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_body_is_refused_with_the_path_of_its_fault(owner, body, path, words):
    error = problem(owner.post(PROPOSE, content=body, headers=JSON), 422)
    assert (error["code"], error["path"]) == ("invalid", path) and words in error["cause"] + error["remedy"]


def test_a_path_leaves_out_the_names_of_a_unions_members(owner):
    body = {"conjecture": {"kind": "bottleneck"}, "confidence": 1, "candidates": ["a"]}
    assert problem(owner.post(f"{API}/campaigns/abc/hypotheses", json=body), 422)["path"] == "conjecture.resource"


@pytest.mark.parametrize(
    ("method", "url", "status", "code", "path"),
    [
        ("GET", "/campaigns/abc", 404, "not_found", ""),
        ("GET", "/campaigns/%ed%a0%80", 404, "not_found", ""),
        ("GET", "/campaigns/a%00", 422, "invalid", "campaign"),
        ("GET", "/artefacts/" + "0" * 64, 404, "not_found", ""),
        ("GET", "/campaigns?limit=0", 422, "invalid", "limit"),
        ("GET", f"/campaigns?limit={limits.PAGE + 1}", 422, "invalid", "limit"),
        ("GET", "/campaigns?cursor=" + "9" * 60, 422, "invalid", "cursor"),
        ("GET", "/events?cursor=%C2%B2", 422, "invalid", "cursor"),
        ("GET", "/events/stream?cursor=x", 422, "invalid", "cursor"),
        ("GET", "/events/stream?campaign=abc", 404, "not_found", ""),
        ("GET", "/observations", 404, "not_found", ""),
        ("POST", "/campaigns", 422, "invalid", ""),
        ("POST", "/campaigns/abc/verdicts", 405, "method_not_allowed", ""),
    ],
    ids=lambda value: str(value)[:30],
)
def test_every_refusal_has_the_one_shape(owner, method, url, status, code, path):
    error = problem(owner.request(method, API + url), status)
    assert (error["code"], error["path"]) == (code, path)


def test_a_wrong_method_is_told_all_the_right_ones(owner):
    assert owner.delete(f"{API}/campaigns").headers["Allow"] == "GET, POST"


def test_odd_bytes_in_headers_are_no_fault_of_the_server(owner):
    odd = b"\xed\xa0\x80\xff"
    problem(owner.get(f"{API}/campaigns", headers={b"Authorization": b"Bearer " + odd}), 401)
    problem(owner.get(f"{API}/events/stream", headers={b"Last-Event-ID": odd}), 422)
    problem(owner.post(f"{API}/campaigns/abc/cancel", headers={b"Idempotency-Key": odd}), 404)


def test_a_bug_is_logged_and_the_caller_learns_nothing_of_it(owner, monkeypatch, caplog):
    monkeypatch.setattr(Session, "workers", lambda *_, **__: open("/no/such/secret"))  # noqa: SIM115
    response = owner.get(f"{API}/workers")
    assert problem(response, 500)["code"] == "internal" and "secret" not in response.text
    assert "/no/such/secret" in caplog.text


def test_a_revoked_token_is_refused_and_its_stream_ends(server, connect):
    client = connect("viewer")
    with client.stream("GET", f"{API}/events/stream") as stream:
        assert next(lines := stream.iter_lines()) == ": keep-alive"
        server.service.tokens.revoke(server.service.tokens.all()[-1].id)
        assert problem(client.get(f"{API}/campaigns"), 401)["code"] == "unauthenticated"
        assert list(lines) == [""]


def test_open_streams_are_capped_for_each_token_and_hold_no_thread(connect):
    clients, url = [connect("viewer") for _ in range(3)], f"{API}/events/stream"
    threads = threading.active_count()
    with ExitStack() as stack:
        opened = [stack.enter_context(client.stream("GET", url)) for client in clients for _ in range(streams.STREAMS)]
        assert {stream.status_code for stream in opened} == {200}
        assert "streams open" in problem(clients[0].get(url), 429)["cause"]
        assert threading.active_count() < threads + len(opened)
        opened[0].close()
        time.sleep(0.2)
        assert stack.enter_context(clients[0].stream("GET", url)).status_code == 200


def test_the_cookie_of_a_sign_in_link_reads_but_does_not_write(server, connect, caplog):
    caplog.set_level(logging.INFO, "cotensor.http")
    browser, secret = connect(), server.token("<b>ada", "owner")
    assert browser.get("/").status_code == browser.get("/sign-in?token=cotensor_wrong").status_code == 401
    page = browser.get(f"/sign-in?token={secret}", follow_redirects=True)
    assert "&lt;b&gt;ada" in page.text and secret not in f"{page.url}{page.text}"
    headers = page.history[0].headers
    assert "HttpOnly" in headers["Set-Cookie"] and "SameSite=lax" in headers["Set-Cookie"]
    assert headers["Referrer-Policy"] == "no-referrer"
    assert browser.get(f"{API}/campaigns").status_code == 200
    problem(browser.post(f"{API}/campaigns", json={"campaign": WORKLOAD}), 401)
    logged = [vars(record) for record in caplog.records if record.name.startswith("cotensor.")]
    assert ("/sign-in", 303, "<b>ada") in [(line["route"], line["status"], line["user"]) for line in logged]
    assert secret not in str(logged)


def test_an_outage_shows_in_health_and_names_nothing(connect, monkeypatch):
    def away(*_, **__):
        raise OutageError("db.internal does not answer", "Wait", file="/srv/ledger")

    anyone, viewer = connect(), connect("viewer")
    assert anyone.get("/health").json() == {"status": "ok"}
    with monkeypatch.context() as patch:
        patch.setattr(Database, "session", away)
        time.sleep(0.5)
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(anyone.get, ["/health"] * 4))
        assert [(answer.status_code, answer.json()) for answer in answers] == [(503, {"status": "down"})] * 4
        error = problem(viewer.get(f"{API}/campaigns"), 503)
        assert "db.internal" not in json.dumps(error) and error["file"] is None
    time.sleep(0.5)
    assert anyone.get("/health").status_code == 200


def test_a_missing_broker_degrades_health_without_failing_it(server, connect, monkeypatch):
    monkeypatch.setattr(server.service.campaigns.site, "problem", lambda: "redis://broker does not answer")
    time.sleep(0.5)
    answer = connect().get("/health")
    assert (answer.status_code, answer.json()) == (200, {"status": "degraded"})


def test_metrics_count_requests_by_route_and_never_by_url(owner):
    def samples():
        families = text_string_to_metric_families(owner.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    name, before = ("cotensor_http_requests_total", "GET", f"{API}/campaigns/{{campaign}}/space", "404"), samples()
    owner.get(f"{API}/campaigns/feedbeef/space")
    owner.request("FEEDBEEF", "/feedbeef")
    after = samples()
    assert after[name] == before.get(name, 0) + 1 and "feedbeef" not in str(after).lower()
    assert after["cotensor_jobs", "waiting"] == after["cotensor_workers", "idle"] == 0


def test_operations_that_wait_do_not_hold_up_others(connect, monkeypatch):
    waiting = threading.Barrier(60)

    def wait(*_, **__):
        waiting.wait(20)
        return Page(items=(), next=None)

    monkeypatch.setattr(Session, "workers", wait)
    with ThreadPoolExecutor(waiting.parties) as pool:
        answers = pool.map(connect("viewer").get, [f"{API}/workers"] * waiting.parties)
        assert {answer.status_code for answer in answers} == {200}
