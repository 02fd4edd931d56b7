"""The routes, on a real campaign that was created and proposed to over HTTP."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from hashlib import sha256
from types import SimpleNamespace

import httpx2
import pytest

from cotensor.browser.routes import PageRoute
from cotensor.service import limits
from cotensor_store.database import Database
from cotensor_store.reader import decode
from cotensor_store.writer import Writer
from cotensor_world.errors import OutageError
from cotensor_world.records import AUTHORITY, CancelRequested, Role
from support.server import serving

API = "/api/v1"
NEW = {
    "campaign": "inputs: {x: 'f32[64, 64]'}\ncompute: y = x + 1\noutputs: {y: f32}\n",
    "target": "cpu",
    "search": "external",
    "evaluations": 4,
}
RATIONALE = "the start \u2028 as it stands \x85"
READERS = {"viewer", "agent", "owner", "reviewer"}
ANYONE, AGENTS = READERS | {None}, {"agent", "owner"}
ONE = f"{API}/campaigns/{{campaign}}"
ACCESS = {
    ("POST", f"{API}/campaigns"): {"owner"},
    ("GET", f"{API}/campaigns"): READERS,
    ("GET", ONE): READERS,
    ("POST", f"{ONE}/cancel"): {"owner"},
    ("POST", f"{ONE}/resume"): {"owner"},
    ("GET", f"{ONE}/space"): READERS,
    ("POST", f"{ONE}/checks"): READERS,
    ("POST", f"{ONE}/candidates"): AGENTS,
    ("POST", f"{ONE}/kernels"): AGENTS,
    ("GET", f"{ONE}/candidates"): READERS,
    ("GET", f"{ONE}/candidates/{{candidate}}"): READERS,
    ("GET", f"{ONE}/candidates/{{candidate}}/evidence"): READERS,
    ("POST", f"{ONE}/hypotheses"): AGENTS,
    ("POST", f"{ONE}/agent-runs"): AGENTS,
    ("POST", f"{ONE}/verdict-requests"): AGENTS,
    ("GET", f"{ONE}/errands"): READERS,
    ("GET", f"{ONE}/verdicts"): READERS,
    ("GET", f"{ONE}/report"): READERS,
    ("GET", f"{API}/artefacts/{{digest}}"): READERS,
    ("GET", f"{API}/designs/{{design}}"): READERS,
    ("POST", f"{API}/designs/{{design}}/reviews"): {"reviewer"},
    ("POST", f"{API}/designs/{{design}}/rechecks"): {"owner"},
    ("POST", f"{API}/designs/{{design}}/bundles"): READERS,
    ("POST", f"{API}/designs/{{design}}/deployments"): {"reviewer"},
    ("POST", f"{API}/designs/{{design}}/rollbacks"): {"reviewer"},
    ("GET", f"{API}/deployments"): READERS,
    ("GET", f"{API}/events"): READERS,
    ("GET", f"{API}/events/stream"): READERS,
    ("GET", f"{API}/workers"): READERS,
    ("GET", f"{API}/openapi.json"): ANYONE,
    ("GET", "/health"): ANYONE,
    ("GET", "/metrics"): READERS,
    ("GET", "/live"): READERS,
    ("POST", "/mcp"): READERS,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "BURST", 10**9)
        with serving(folder / "home") as server:
            yield server


def connect(server, user, *roles):
    headers = {"Authorization": f"Bearer {server.token(user, *roles)}"} if roles else {}
    return httpx2.Client(base_url=server.url, headers=headers, verify=False, timeout=120)


@pytest.fixture(scope="module")
def ada(server):
    with connect(server, "ada", "owner", "reviewer") as client:
        yield client


def answer(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def settled(client, campaign):
    while (summary := answer(client.get(f"{API}/campaigns/{campaign}")))["status"] == "running" and not summary["idle"]:
        time.sleep(0.05)
    return summary


def messages(stream):
    fields = {}
    for line in stream.iter_lines():
        if line and not line.startswith(":"):
            name, value = line.split(": ", 1)
            fields[name] = value
        elif fields:
            yield fields
            fields = {}


@contextmanager
def following(client, headers=None, **query):
    with client.stream("GET", f"{API}/events/stream", params=query, headers=headers) as stream:
        assert stream.status_code == 200 and stream.headers["Content-Type"].startswith("text/event-stream")
        yield messages(stream)


@pytest.fixture(scope="module")
def done(server, ada):
    """Every write is sent twice, with one key."""

    def twice(path, body, status):
        answers = [answer(ada.post(path, json=body, headers={"Idempotency-Key": path}), status) for _ in range(2)]
        repeats.append(answers)
        return answers[0]

    repeats = []
    campaign = twice(f"{API}/campaigns", NEW, 201)["campaign"]
    at = f"{API}/campaigns/{campaign}"
    with following(ada, campaign=campaign) as live:
        settled(ada, campaign)
        candidate = twice(f"{at}/candidates", {"rationale": RATIONALE}, 201)["id"]
        again = ada.post(f"{at}/candidates", json={})
        settled(ada, campaign)
        claim = {"conjecture": {"kind": "bottleneck", "resource": "memory"}, "confidence": 0.5}
        twice(f"{at}/hypotheses", claim | {"candidates": [candidate]}, 201)
        twice(f"{at}/agent-runs", {"agent": "random", "count": 1}, 202)
        settled(ada, campaign)
        twice(f"{at}/verdict-requests", {}, 202)
        streamed = list(live)
    summary = settled(ada, campaign)
    assert summary["status"] == "admitted", summary["reason"]
    design = summary["designs"][0]["id"]
    twice(f"{API}/designs/{design}/reviews", {"decision": "reject", "reason": "too plain"}, 201)
    builds = server.service.campaigns.reader.history(campaign).judgements[0].builds
    ids = {"campaign": campaign, "candidate": candidate, "design": design, "digest": next(iter(builds.values())).binary}
    return SimpleNamespace(**ids, ids=ids, at=at, repeats=repeats, again=again, streamed=streamed)


def ledger(server, campaign=None, after=0):
    return [decode(row) for row in server.service.campaigns.reader.rows(campaign, after)]


def test_the_table_of_access_has_every_route(server):
    """But for the pages, which tests/pages tries one by one."""
    others = [route for route in server.app.routes if not isinstance(route, PageRoute)]
    routes = {(method, route.path) for route in others for method in route.methods or ["POST"]}
    assert {path for _, path in routes ^ ACCESS.keys()} == {"/sign-in", "/sign-out", "/static/{name}"}


@pytest.mark.parametrize("role", sorted(ANYONE, key=str))
def test_each_role_reaches_its_routes_and_no_others(server, done, role):
    with connect(server, "ada", *filter(None, [role])) as client:
        for (method, path), allowed in ACCESS.items():
            body = {} if method == "POST" else None
            with client.stream(method, path.format(**done.ids), json=body) as response:
                status = response.status_code
            if role not in allowed:
                assert status == (403 if role and allowed else 401), path
            else:
                assert status == 200 if method == "GET" else status not in (401, 403, 404) and status < 500, path


def test_an_owner_cannot_cancel_or_resume_anothers_campaign(server, done):
    with connect(server, "bob", "owner") as bob:
        assert [bob.post(f"{done.at}/{verb}").status_code for verb in ("cancel", "resume")] == [403, 403]


def test_no_route_writes_an_observation_or_a_verdict(server, ada, done):
    guarded = [e for e in ledger(server) if AUTHORITY[e.record.kind] in (Role.WORKER, Role.VERIFIER)]
    forged = {e.record.kind: e.record.model_dump(mode="json") for e in guarded}
    assert {"observation", "verdict"} <= forged.keys()
    size = server.service.campaigns.reader.head().size
    for path in {path for _, path in ACCESS} - {
        "/mcp",
        f"{ONE}/cancel",
        f"{ONE}/resume",
        f"{API}/designs/{{design}}/bundles",
    }:
        for method in ("POST", "PUT", "PATCH"):
            for body in (forged["observation"], forged["verdict"]):
                assert ada.request(method, path.format(**done.ids), json=body).status_code in (405, 422), path
    assert ledger(server, after=size) == []

    document = answer(ada.get(f"{API}/openapi.json"))
    schemas, taken = document["components"]["schemas"], set()
    text = json.dumps(
        [operation.get("requestBody") for item in document["paths"].values() for operation in item.values()]
    )
    while found := {name for name in schemas if f'/{name}"' in text} - taken:
        taken |= found
        text = json.dumps([schemas[name] for name in found])
    results = {"Observation", "Verdict", "Signed", "Quantity", "Measured"}
    assert "NewProposal" in taken and results <= schemas.keys() and not results & {n.split("-")[0] for n in taken}


def test_a_write_that_repeats_its_key_is_done_once(server, ada, done):
    for first, second in done.repeats:
        name = next(name for name in ("id", "event", "campaign") if name in first)
        assert first[name] == second[name]
    written = [event.record for event in ledger(server, done.campaign)]
    kinds = [record.kind for record in written if getattr(record, "author", None) == "user:ada"]
    assert len(kinds) == len(set(kinds)) >= 4
    assert [record.kind for record in written].count("review") == 1
    reused = ada.post(f"{API}/campaigns", json=NEW | {"seed": 1}, headers={"Idempotency-Key": f"{API}/campaigns"})
    assert answer(reused, 409)["error"]["code"] == "key_reused"
    assert answer(done.again, 409)["error"]["code"] == "repeated"


@pytest.mark.parametrize("path", ["/events", "/campaigns/{campaign}/candidates", "/campaigns/{campaign}/errands"])
def test_pages_join_into_the_whole_list(ada, done, path):
    url, items, query = API + path.format(**done.ids), [], {"limit": 1}
    while (page := answer(ada.get(url, params=query)))["next"]:
        items, query["cursor"] = items + page["items"], page["next"]
    assert items and items + page["items"] == answer(ada.get(url, params={"limit": limits.PAGE}))["items"]


def test_an_artefact_is_bytes_that_no_browser_will_run(ada, done):
    response = ada.get(f"{API}/artefacts/{done.digest}")
    assert sha256(response.content).hexdigest() == done.digest
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_a_live_stream_gives_the_campaigns_events_and_then_ends(server, done):
    *sent, end = done.streamed
    events = ledger(server, done.campaign)[: len(sent)]
    assert end == {"event": "end", "data": "{}"} and "stopped" in [event.record.kind for event in events]
    assert [(int(m["id"]), json.loads(m["data"])) for m in sent] == [
        (event.sequence, json.loads(event.model_dump_json())) for event in events
    ]


def test_a_stream_resumes_with_no_gap_and_no_repeat(server, ada, done):
    seen = ["0"]
    while seen[-1]:
        with following(ada, {"Last-Event-ID": seen[-1]}, campaign=done.campaign[:6], cursor=1) as stream:
            seen += [message.get("id") for _, message in zip(range(4), stream, strict=False)]
    assert seen[1:-1] == [str(event.sequence) for event in ledger(server, done.campaign)]


def test_a_stream_rides_out_an_outage_and_misses_nothing(server, ada, done, monkeypatch):
    def away(*_, **__):
        refused.append(1)
        raise OutageError("the ledger is away", "Wait")

    database, refused = server.service.campaigns.database, []
    with following(ada, cursor=server.service.campaigns.reader.head().size) as stream:
        with monkeypatch.context() as patch:
            patch.setattr(Database, "session", away)
            time.sleep(0.4)
        written = Writer(database, Role.OWNER).append(done.campaign, [CancelRequested()] * 250)
        assert refused and [int(next(stream)["id"]) for _ in written] == written


def test_metrics_give_the_ledgers_size_and_its_campaigns(server, ada, done):
    lines = ada.get("/metrics").text.splitlines()
    assert 'cotensor_campaigns{status="admitted"} 1.0' in lines
    assert f"cotensor_ledger_events {len(ledger(server))}.0" in lines


def test_the_document_describes_every_operation(ada):
    document = answer(ada.get(f"{API}/openapi.json"))
    operations = {(m.upper(), path): item[m] for path, item in document["paths"].items() for m in item}
    assert {path for _, path in ACCESS.keys() - operations.keys()} == {"/live", "/mcp", f"{API}/openapi.json"}
    assert len({operation["operationId"] for operation in operations.values()}) == len(operations)
    for route, operation in operations.items():
        assert operation["summary"] and bool(operation["security"]) == (None not in ACCESS[route])
    assert "HTTPValidationError" not in document["components"]["schemas"]


def test_schemathesis_finds_no_fault_and_no_answer_that_the_document_denies(server, ada, done, tmp_path):
    """COTENSOR_TEST_EXAMPLES=200 runs it for longer, with its systematic phase and a new seed."""
    campaign = answer(ada.post(f"{API}/campaigns", json=NEW), 201)["campaign"]
    settled(ada, campaign)
    candidate = answer(ada.post(f"{API}/campaigns/{campaign}/candidates", json={}), 201)["id"]
    ids = done.ids | {"campaign": campaign, "candidate": candidate}
    (tmp_path / "schemathesis.toml").write_text(
        "[parameters]\n"
        + "".join(f'"path.{name}" = "{value}"\n' for name, value in ids.items())
        # These would end the campaign that the others are aimed at.
        + '[[operations]]\ninclude-operation-id = ["cancel_campaign", "resume_campaign", "request_verdict"]\n'
        + f'parameters = {{"path.campaign" = "{done.campaign}"}}\n'
    )
    examples = os.environ.get("COTENSOR_TEST_EXAMPLES")
    effort = f"--phases coverage,fuzzing -n {examples}" if examples else "--phases fuzzing -n 4 --seed 5"
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = f"{effort} --checks {checks} --exclude-operation-id follow_events --suppress-health-check all --no-shrink"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}{API}/openapi.json", *options.split()]
    header = f"Authorization: {ada.headers['Authorization']}"
    run = subprocess.run([*command, "-H", header], cwd=tmp_path, capture_output=True, text=True)
    print(run.stdout, run.stderr)
    operations = sum(map(len, answer(ada.get(f"{API}/openapi.json"))["paths"].values()))
    assert run.returncode == 0 and f"Tested: {operations - 1}\n" in run.stdout
    assert answer(ada.post(f"{API}/campaigns/{campaign}/cancel"))["status"] == "cancelled"
