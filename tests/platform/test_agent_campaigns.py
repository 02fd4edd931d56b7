"""Campaigns with a language model, on real tools and a real ledger."""

import os
from contextlib import closing
from itertools import product
from types import SimpleNamespace

import pytest

from cotensor.execution.run import Reins, Run
from cotensor.execution.workshop import LedgerWorkshop
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.reader import Reader, decode
from cotensor_store.writer import Writer
from cotensor_world.reasoning import Ending, Exchange, Fault, Refusal
from cotensor_world.records import Opened, Role, Signed, Verdict
from support.cli import cotensor, cotensor_json, timings
from support.llama import MODEL, llama_server
from support.llm_server import failure, serving
from support.regions import campaign
from support.roles import reply, role_of
from support.simulated import Simulated

KEY = "sk-proj-0123456789abcdefghij"


@pytest.fixture
def write(tmp_path):
    def written(**settings):
        text = campaign({"x": "f32[4, n]"}, "y = softmax(x, -1)", dims={"n": 64}, target="cpu", **settings)
        (path := tmp_path / "softmax.json").write_text(text)
        return path

    return written


def records(kind):
    with closing(Database(Home.default())) as database:
        return [event.record for event in map(decode, Reader(database).rows()) if isinstance(event.record, kind)]


def test_roles_drive_a_campaign_and_the_next_one_starts_from_it(write, home):
    def respond(request):
        if role_of(request) == "compiler":
            return failure(401, f"Incorrect API key provided: {KEY}")
        return reply(request, {"vector": 4}, {"vector": 64}, missing_variable=f"[bold]{KEY}")

    with serving(respond) as server:
        model = {"COTENSOR_LLM_MODEL": "m", "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY, "OPENAI_LOG": "debug"}
        done = cotensor("run", write(budget={"evaluations": 10}), env=os.environ | model)
    assert set(server.authorizations) == {f"Bearer {KEY}"} and len(records(Exchange)) == len(server.requests)
    for words in (
        "admitted",
        "agents search, 10 of 10",
        "m had a part in",
        "Check OPENAI_API_KEY",
        "[bold][redacted]",
        "limited by",
    ):
        assert words in done.stdout
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert KEY not in done.stdout + done.stderr and KEY.encode() not in stored and b"[redacted]" in stored

    first = timings()[0][0]
    second = cotensor_json("run", write(), "--dim", "n=96", "--evaluations", 1)
    (prior,) = second["reasoning"]["priors"]
    assert first in prior["source"] and prior["observations"] == 10
    assert (second["search"], second["reasoning"]["model"], second["evaluations"], second["reused"]) == (
        "guided",
        None,
        1,
        0,
    )
    assert cotensor_json("audit")["ok"]


def test_a_real_llama_server_proposes_within_the_schema(write):
    space = {"fusion": "full", "threads": 1, "split": 1, "streaming": False, "one_pass": False}
    with llama_server() as url:
        model = {"COTENSOR_LLM_MODEL": MODEL, "OPENAI_BASE_URL": url, "COTENSOR_LLM_TIMEOUT": "300"}
        result = cotensor_json(
            "run", write(space=space, budget={"evaluations": 4, "time": "1 h"}), env=os.environ | model
        )
    assert (result["status"], result["search"], result["evaluations"]) == ("admitted", "agents", 4)
    exchanges, told = records(Exchange), result["reasoning"]["model"]
    endings, faults = [e.ending for e in exchanges], [refusal.fault for refusal in records(Refusal)]
    assert Ending.COMPLETE in endings and set(endings) <= {Ending.COMPLETE, Ending.TRUNCATED} and not told["estimated"]
    # So small a model often repeats what it was shown, but the server holds it to the schema.
    assert faults.count(Fault.MALFORMED) == endings.count(Ending.TRUNCATED) and (told["proposals"] or faults)
    assert told["tokens"] == sum(exchange.tokens.total for exchange in exchanges) > 500


def test_agents_that_write_a_verdict_or_an_observation_are_refused():
    run = Simulated(evaluations=1)
    forged = [next(iter(run.state.observations.values())), Verdict(signed=Signed(payload="{}", key="", signature=""))]
    with closing(Database(Home.default())) as database:
        Writer(database, Role.OWNER).append("c", [Opened(contract=run.contract), run.state.started])
        workshop = LedgerWorkshop(Run(database, "c", SimpleNamespace(lost=False), Reins(), print), None, {})
        for write, record in product((workshop.note, workshop.propose), forged):
            with pytest.raises(PermissionError, match=r"only the (worker|verifier) may write"):
                write([run.proposals[0], record])
        assert Reader(database).head().size == 2
