import json
import os
import signal
import socket
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import pytest

from cotensor import cli
from cotensor.client import Client, NewCampaign, NewProposal, NewVerdictRequest, every
from cotensor_world.errors import CotensorError, InputError, OutageError, UnavailableError
from support.cli import start
from support.proxy import lossy, scripted
from support.server import serving

ROOT = Path(__file__).parents[2]
WORKLOAD = "inputs:\n  x: f32[64]\ncompute: y = x * 2\noutputs: {y: f32}\n"
EXTERNAL = NewCampaign(campaign=WORKLOAD, target="cpu", search="external")
NOBODY = (200, {}, '{"items": [], "next": null}')
STEERING = "\x1b]0;title\x07\x1b[2J\x9b1m\r\u202e"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "twice.yaml").write_text(WORKLOAD)
    (folder / "cpu.yaml").write_text("workload: twice.yaml\ntarget: cpu\n")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("COTENSOR_DATABASE_URL", "COTENSOR_BROKER_URL", "COTENSOR_LLM_MODEL"):
            patch.delenv(name, raising=False)
        with serving(folder / "home") as server:
            yield server


@pytest.fixture(scope="module")
def file(served):
    return served.service.campaigns.home.root.parent / "cpu.yaml"


@pytest.fixture
def token(served, monkeypatch):
    monkeypatch.setenv("COTENSOR_TOKEN", secret := served.token("ada", "owner", "agent"))
    return secret


@pytest.fixture
def client(served, token):
    with Client(served.url, token) as client:
        yield client


@pytest.fixture
def command(monkeypatch, capsys):
    """The command line, in this process."""

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["cotensor", *map(str, arguments)])
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        with pytest.raises(SystemExit) as ended:
            cli.main()
        printed = capsys.readouterr()
        assert ended.value.code == code, printed
        return printed

    return run


@pytest.fixture(scope="module")
def finished(served, file):
    """The example's campaign."""
    environment = os.environ | {"COTENSOR_SERVER": served.url, "COTENSOR_TOKEN": served.token("ada", "owner", "agent")}
    example = [sys.executable, ROOT / "examples" / "outside_agent.py", file, "2"]
    done = subprocess.run(example, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and done.stdout.split()[1] == "admitted", done.stdout + done.stderr
    return done.stdout.split()[0]


def problem(status, code, headers=None):
    return status, headers or {}, json.dumps({"error": {"code": code, "path": "", "cause": "no", "remedy": "Wait"}})


def test_the_example_proposes_until_the_budget_is_spent_and_gets_a_design(client, finished):
    first, second = every(client.candidates, finished)
    assert second.parent == first.id and client.candidate(finished[:8], first.id[:8]) == first
    (design,) = client.campaign(finished).designs
    assert design in client.verdicts(finished).items and client.dossier(design.id)
    assert all(client.artefact(digest) for digest in design.sources.values())
    assert client.evidence(finished, first.id).items and client.workers().items == ()


def test_every_goes_through_all_pages(client, finished, monkeypatch):
    whole = client.events(finished, limit=500).items
    monkeypatch.setattr("cotensor.service.limits.PAGE", 3)
    assert len(whole) > 6 and tuple(every(client.events, finished)) == whole


def test_a_write_whose_answer_is_lost_is_done_once(served, token, client):
    before, losses, lost = len(list(every(client.campaigns))), [], []

    def passing(piece):
        if losses and piece.startswith(b"HTTP/1.1 2"):
            lost.append(losses.pop())
            return b""
        return piece

    with lossy(served.url, passing) as url, Client(url, token) as unlucky:
        unlucky.workers()
        losses += ["create"] * 2
        campaign = unlucky.create(EXTERNAL).campaign
        assert client.wait(campaign, 60).idle
        losses += ["propose"]
        candidate = unlucky.propose(campaign, NewProposal())
        losses += ["cancel"]
        unlucky.cancel(campaign)
    assert len(lost) == 4 and len(list(every(client.campaigns))) == before + 1
    kinds = [event.record.kind for event in client.follow(campaign)]
    assert [kinds.count(kind) for kind in ("opened", "proposal", "refusal", "cancel_requested")] == [1, 1, 0, 1]
    assert [found.id for found in every(client.candidates, campaign)] == [candidate.id]


def test_a_stream_that_is_cut_in_an_event_resumes_with_no_gap_or_repeat(served, token, client, finished):
    cuts = []

    def passing(piece):
        if len(cuts) < 3 and piece.count(b"\ndata: {") > 2:
            cuts.append(piece.index(b"\ndata: {", piece.index(b"\ndata: {") + 1) + 20)
            return piece[: cuts[-1]]
        return piece

    whole = list(every(client.events, finished))
    with lossy(served.url, passing) as url, Client(url, token) as unlucky:
        assert list(unlucky.follow(finished)) == whole and len(cuts) == 3
    assert list(islice(client.follow(after=whole[0].sequence), 1)) == whole[1:2]


def test_errors_come_back_as_they_were_raised(served, client, finished):
    with pytest.raises(InputError) as raised:
        client.create(NewCampaign(campaign="workload: w\nbudget:\n  tokens: 999999999", workload=WORKLOAD))
    error = raised.value
    assert (error.code, error.key, error.file, error.line) == ("limit", ("budget", "tokens"), "campaign", 3)
    for request in (NewCampaign(campaign="a: \ud800"), NewCampaign(campaign="a: \0")):
        with pytest.raises(InputError):
            client.create(request)
    with pytest.raises(CotensorError) as raised, Client(served.url, served.token("bo", "viewer")) as viewer:
        viewer.request_verdict(finished, NewVerdictRequest())
    assert (raised.value.code, raised.value.exit_code) == ("forbidden", 1)


@pytest.mark.parametrize("spelling", ["", "..", "{}/space", "{}?x", "{}#x", "{}%2Fspace", "é\ud800\n"])
def test_an_id_cannot_reach_another_route(client, finished, spelling):
    with pytest.raises(InputError):
        client.campaign(spelling.format(finished))


def test_a_write_keeps_its_key_through_failures_that_may_pass():
    busy = [problem(429, "rate_limited", {"Retry-After": "1"}), (502, {}, "<html>"), (504, {}, "")]
    busy.append(problem(503, "unavailable", {"Retry-After": "0"}))
    with scripted(*busy, problem(409, "refused")) as (url, requests), Client(url) as client:
        began = time.monotonic()
        for _ in range(2):
            with pytest.raises(CotensorError, match="Wait"):
                client.cancel("a")
    keys = [request.headers["Idempotency-Key"] for request in requests]
    assert len(keys) == 6 and len(set(keys[:5])) == 1 and keys[5] != keys[0] and time.monotonic() - began > 1


def test_a_missing_tool_is_not_waited_for_and_an_outage_only_for_so_long():
    with scripted(problem(503, "unavailable")) as (url, requests), Client(url) as client:
        with pytest.raises(UnavailableError) as raised:
            client.workers()
        assert len(requests) == 1 and not isinstance(raised.value, OutageError)
    with scripted(problem(503, "unavailable", {"Retry-After": "0"})) as (url, requests):
        with pytest.raises(OutageError), Client(url, patience=0.3) as client:
            client.workers()
        assert len(requests) > 1


def test_only_a_server_that_has_answered_is_waited_for(served, token):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        began = time.monotonic()
        with pytest.raises(UnavailableError, match="does not answer"):
            Client(f"http://127.0.0.1:{closed.getsockname()[1]}").workers()
        assert time.monotonic() - began < 10
    back = 0
    with lossy(served.url, lambda piece: piece * (time.monotonic() > back)) as url, Client(url, token) as client:
        client.workers()
        back = time.monotonic() + 2
        assert client.workers().items == ()


@pytest.mark.parametrize("answer", [(200, {}, "<html>"), (200, {}, "{}"), (404, {}, "Not Found"), (500, {}, "[]")])
def test_another_kind_of_server_gets_a_clear_error(answer):
    with scripted(answer) as (url, _), Client(url) as client:
        for call in (client.workers, lambda: next(client.follow()), lambda: client.artefact("0" * 64)):
            with pytest.raises(UnavailableError, match="not how this version of Cotensor answers"):
                call()


def test_a_redirect_is_not_followed():
    with scripted(NOBODY) as (elsewhere, reached), scripted((307, {"Location": elsewhere}, "")) as (url, _):
        with pytest.raises(UnavailableError, match="redirects"), Client(url, "secret") as client:
            client.workers()
        assert not reached


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("127.0.0.1:8000", None),
        ("", None),
        ("http://", None),
        ("http://127.0.0.1:99999", None),
        ("http://[::1", None),
        ("http://a..b", None),
        ("http://me:secret@127.0.0.1", None),
        ("http://127.0.0.1/sign-in?token=secret", None),
        ("http://127.0.0.1", "secret\nHeader: é"),
    ],
)
def test_a_bad_url_or_token_is_refused_without_being_quoted(url, token):
    with pytest.raises(InputError) as raised:
        Client(url, token)
    assert "secret" not in str(raised.value)


def test_a_later_servers_keys_and_records_are_passed_over():
    def event(sequence, kind):
        record = {"kind": kind, "reason": "why", "new": 1}
        return {"version": 9, "sequence": sequence, "time": 0, "campaign": "a", "key": "", "record": record, "new": 1}

    events = [event(1, "waiting"), event(2, "prophecy"), event(3, "waiting")]
    frames = [f"id: {each['sequence']}\ndata: {json.dumps(each)}\n\n" for each in events]
    stream = {"Content-Type": "text/event-stream"}
    with (
        scripted(
            (200, {}, json.dumps({"items": events, "next": None, "new": 1})),
            (200, stream, "".join(frames[:2])),
            (200, stream, frames[2] + "event: end\ndata: {}\n\n"),
        ) as (url, requests),
        Client(f"{url}/under/") as client,
    ):
        assert [each.sequence for each in (*client.events().items, *client.follow("a"))] == [1, 3, 1, 3]
    assert requests[-1].path == "/under/api/v1/events/stream?campaign=a&cursor=2"


def test_the_client_imports_no_ledger_loop_or_tool():
    heavy = "{'langgraph', 'sqlalchemy', 'cotensor_tools', 'cotensor_store', 'cotensor_agents', 'fastapi'}"
    script = f"import sys, cotensor.api_commands; sys.exit(' '.join({heavy} & set(sys.modules)) or 0)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_commands_print_the_same_with_a_server_as_without(served, token, finished, command, monkeypatch):
    monkeypatch.setenv("COTENSOR_HOME", str(served.service.campaigns.home.root))
    for arguments, code in (
        (["list"], 0),
        (["workers"], 0),
        (["show", finished[:8]], 0),
        (["show", finished, "--source"], 0),
        (["resume", finished], 0),
        (["cancel", finished], 1),
        (["show", "ffffffff"], 2),
    ):
        for flags in ([], ["--json"]):
            local = command(*arguments, *flags, code=code)
            remote = command(*arguments, *flags, "--server", served.url, code=code)
            assert remote.out == local.out and (local.out or remote.err == local.err != "")


def test_a_missing_token_is_asked_for_by_its_variable(served, command):
    assert "COTENSOR_TOKEN" in command("list", "--server", served.url, code=1).err


def test_run_waits_for_the_end_and_leaves_nothing_here(served, token, file, command, home):
    printed = command("run", file, "--evaluations", 1, "--server", served.url, "--json")
    summary = json.loads(printed.out)
    assert summary["status"] == "admitted" and summary["name"] == "cpu" and not home.exists()
    assert f"campaign {summary['campaign']}" in printed.err and "1/1 evaluated" in printed.err


def test_an_external_campaign_is_printed_once_it_is_idle(served, token, file, command, monkeypatch):
    monkeypatch.setenv("COTENSOR_SERVER", served.url)
    printed = command("run", file, "--search", "external", "--json")
    campaign = (summary := json.loads(printed.out))["campaign"]
    assert summary["idle"] and "waiting for proposals" in printed.err
    assert json.loads(command("cancel", campaign, "--json").out)["status"] == "cancelled"
    assert json.loads(command("resume", campaign, "--json").out)["idle"]
    command("cancel", campaign)


def test_run_says_why_it_waits_and_ctrl_c_leaves_the_campaign_running(client, finished, file):
    waiting = client.campaign(finished).model_copy(update={"status": "running", "reason": "no GPU", "idle": False})
    with scripted((200, {}, waiting.model_dump_json())) as (url, requests), start("run", file, "--server", url) as run:
        assert any("no GPU" in line for line in run.stderr)
        run.send_signal(signal.SIGINT)
        assert f"cotensor cancel {finished} --server {url}" in run.stderr.read()
    assert run.returncode == 130 and [request.command for request in requests].count("POST") == 1


@pytest.mark.parametrize(
    ("campaign", "workload", "where"),
    [
        ("space:\n  tiel: 3\n", WORKLOAD, ("a.yaml", 4, "space.tiel")),
        ("", WORKLOAD.replace("x * 2", "z"), ("w.yaml", 3, "compute")),
    ],
)
def test_an_error_names_the_users_own_file(served, token, command, tmp_path, campaign, workload, where):
    (tmp_path / "a.yaml").write_text("workload: w.yaml\ntarget: cpu\n" + campaign)
    (tmp_path / "w.yaml").write_text(workload)
    remote = command("run", tmp_path / "a.yaml", "--json", "--server", served.url, code=2)
    error = json.loads(remote.out)["error"]
    assert (error["file"], error["line"], error["path"]) == (str(tmp_path / where[0]), *where[1:])
    assert error["code"] == "invalid" and remote == command("inspect", tmp_path / "a.yaml", "--json", code=2)


def test_a_servers_words_cannot_steer_the_terminal(client, finished, command):
    words = f"be{STEERING}ware"
    summary = client.campaign(finished).model_copy(update={"name": words, "reason": words, "warnings": (words,)})
    summary = summary.model_copy(update={"designs": ()}).model_dump_json()
    worker = json.dumps({"items": [{"name": words, "does": [words], "device": words, "busy": False}], "next": None})
    refusal = json.dumps({"error": {"code": "refused", "cause": words, "remedy": words}})
    for arguments, status, answer, code in (
        (["resume", "a"], 200, summary, 1),
        (["show", finished, "--json"], 200, summary, 0),
        (["workers"], 200, worker, 0),
        (["list", "--json"], 409, refusal, 1),
    ):
        with scripted((status, {}, answer)) as (url, _):
            printed = command(*arguments, "--server", url, code=code)
        assert "ware" in printed.out and not set("\x1b\x07\x9b\r\u202e") & set(printed.out + printed.err)
        if arguments[0] == "show":
            assert json.loads(printed.out)["name"] == words
