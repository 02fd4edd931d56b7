"""`cotensor learn`."""

import json
import os
from contextlib import closing
from itertools import count

import pytest

from cotensor.execution.run import Reins, Run
from cotensor.execution.workshop import LedgerWorkshop
from cotensor.experiments import commands
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.reader import Reader
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.errors import InputError
from support.cli import cotensor, cotensor_json, timings
from support.llm_server import failure, serving
from support.recorded import record, text_of
from support.roles import reply
from support.simulated import DEVICE, Simulated, true_time

SMALLER = DEVICE.model_copy(update={"multiprocessors": 64})


def contrary(config):
    """The quickest is the cost model's own choice, so the other campaigns mislead."""
    return 2e-4 * (true_time(config, threads=256, rows=1) / 2e-4) ** 3


def older():
    record("a1", "rms"), record("a2", "centre"), record("a3", "centre", rows=3584), record("a4", "centre", rows=3072)


def ledger(held_out=true_time):
    older()
    record("a5", "peak", times=held_out), record("a6", "peak", rows=3584, times=held_out)


def lineage():
    with closing(Database(Home.default())) as database:
        return Reader(database).lineage()


def under(policy, **options):
    """A campaign on a region that the ledger has never seen."""
    kind = type("Following", (Simulated,), {"policy": lambda _: policy})
    return kind(text_of("unit", 4096), **{"versions": TOOLCHAINS["cuda"].versions(), "evaluations": 4} | options)


def first_time(run):
    return true_time(run.proposals[0].config)


def test_a_policy_that_passes_serves_and_a_rollback_loses_nothing():
    ledger()
    before, built_in = timings(), lineage().serving
    result = cotensor_json("learn")
    new, _ = result["policies"]
    assert (result["serving"], new["parent"], len(new["trained_on"]), new["held_out"]) == (1, 0, 4, ["a5", "a6"])
    old, learnt = cotensor_json("compare", new["rulings"][0]["gate"])["arms"]
    assert learnt["score"]["value"] > old["score"]["value"] and (old["policy"], learnt["policy"]) == (0, 1)

    following = under(lineage().serving)
    assert first_time(following) < first_time(under(built_in))
    assert "follows proposal policy 1" in following.minutes().remarks[0].text
    other_tools = [under(policy, versions={"compiler": "2"}) for policy in (lineage().serving, built_in)]
    assert other_tools[0].proposals == other_tools[1].proposals

    assert cotensor_json("learn")["policies"][0]["parent"] == 1
    assert [cotensor_json("learn", "--rollback", "--reason", "why not")["serving"] for _ in "12"] == [1, 0]
    assert "has no parent" in cotensor("learn", "--rollback", code=1).stderr
    assert timings() == before and "Policy 1, rolled back" in cotensor("learn", "--list").stdout


def test_a_policy_that_does_worse_on_the_held_out_campaign_never_serves():
    ledger(held_out=contrary)
    result = cotensor_json("learn", code=1)
    assert result["serving"] == 0 and result["policies"][0]["status"] == "refused"
    assert "lower than its parent" in result["policies"][0]["rulings"][0]["reason"]


def test_a_campaign_keeps_the_policy_of_its_opening_and_retrieves_from_its_snapshot():
    ledger()
    cotensor("learn")
    record("b1", "rms", rows=512), record("b2", "rms", rows=256)
    cotensor("learn", "--rollback")
    record("b3", "rms", rows=128)
    with closing(Database(Home.default())) as database, database.locks.hold("test") as lease:

        def retrieved(name):
            workshop = LedgerWorkshop(Run(database, name, lease, Reins(), print), None, {})
            horizon = workshop.policy().horizon(workshop.history().provenance)
            return workshop.policy().version, [found.history().campaign for found in workshop.precedents(horizon)]

        assert retrieved("b2") == (1, ["a1"]) and retrieved("b3") == (0, ["b2", "b1", "a1"])


def test_nothing_is_learnt_from_a_held_out_context_or_from_other_tools():
    record("b1", "rms", compiler="older"), record("b2", "peak"), ledger()
    assert cotensor_json("learn")["policies"][0]["trained_on"] == ["a1", "a2", "a3", "a4"]


def test_a_policy_is_never_compared_on_what_it_has_learnt_from_that_very_space():
    for name in ("a1", "a2", "a3", "a4"):
        record(name, "rms")
    record("a5", "peak"), record("a6", "peak", rows=3584)
    assert cotensor_json("learn")["serving"] == 1
    flags = ["--search", "guided:cold:policy=0", "--search", "guided:cold", "--evaluations", 4, "--seeds", 1]
    seen, unseen = (space["scores"] for space in cotensor_json("compare", "a1", "a5", *flags)["spaces"])
    assert seen[0] == seen[1] < 1 and unseen[0] < unseen[1]


def test_too_few_campaigns_leave_no_policy():
    older(), record("a5", "peak"), record("a6", "peak", evaluations=8)
    assert "too few can be held out" in cotensor("learn", code=1).stderr and list(lineage().policies) == [0]


def test_what_the_gate_cannot_try_never_serves():
    older(), record("a5", "peak", device=SMALLER), record("a6", "peak", rows=3584, device=SMALLER)
    assert "could test nothing" in cotensor("learn", code=1).stderr and list(lineage().policies) == [0]
    for name, rows in (("a7", 512), ("a8", 256), ("a9", 128)):
        record(name, "centre", rows, device=SMALLER)
    cotensor("learn", code=None)
    assert [correction.device for correction in lineage().policies[1].corrections] == [SMALLER]


@pytest.mark.parametrize("fault", [None, "gave no usable answer", "well-formed and legal"])
def test_a_new_prompt_and_model_are_gated_by_asking_that_model(tmp_path, fault):
    works, asked = fault is None, count()

    def respond(request):
        if request["model"] == "tuned" and fault == "gave no usable answer":
            return failure(404, "no such model")
        if request["model"] == "tuned" and fault and next(asked):
            return "no JSON"
        return reply(request, {"threads": 512, "vector": 4, "rows": 2}, {"threads": 512, "vector": 4, "rows": 1})

    ledger()
    (prompt := tmp_path / "prompt.txt").write_text("\ufeffBe the $role.\r\nIt costs $5 {or so}.\r\n", "utf-16-le")
    assert "Set COTENSOR_LLM_MODEL" in cotensor("learn", "--model", "tuned", code=3).stderr
    with serving(respond) as server:
        environment = os.environ | {"COTENSOR_LLM_MODEL": "base", "OPENAI_BASE_URL": server.url}
        result = cotensor_json("learn", "--model", "tuned", "--prompt", prompt, env=environment, code=1 - works)
    openings = {
        (r["model"], r["messages"][0]["content"].startswith("Be the kernel.\nIt costs $5 {or so}.\n"))
        for r in server.requests
    }
    assert openings == {("base", False), ("tuned", True)} and result["serving"] == works
    assert works or fault in result["policies"][0]["rulings"][0]["reason"]


def test_each_exported_example_is_a_move_that_was_measured_to_be_better(tmp_path):
    record("b1", "peak"), ledger()
    cotensor("learn", "--export", path := tmp_path / "moves.jsonl")
    examples = [json.loads(line)["messages"] for line in path.read_text().splitlines()]
    assert len(examples) > 2
    for system, user, assistant in examples:
        assert [message["role"] for message in (system, user, assistant)] == ["system", "user", "assistant"]
        view, (move,) = json.loads(user["content"]), json.loads(assistant["content"])["moves"]
        changes = {name: value for name, value in move["changes"].items() if value is not None}
        moved = view["candidates"][move["parent"]]["config"] | changes
        assert true_time(moved) < min(true_time(shown["config"]) for shown in view["candidates"].values())
        assert view["subject"]["name"] != "peak" and changes.keys() <= view["your_variables"].keys()


def test_a_login_that_could_not_run_the_gate_records_no_policy(monkeypatch):
    def refuse(self, roles):
        raise InputError("this login may not write that", "Use another")

    ledger()
    monkeypatch.setattr(Database, "require", refuse)
    with pytest.raises(InputError, match="may not write"):
        commands.learn(None, None, False)
    assert list(lineage().policies) == [0]
