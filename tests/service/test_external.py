"""Campaigns that are left to outside proposers, on the embedded service with real tools."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cotensor import CotensorError
from cotensor.campaigns import Campaigns
from cotensor.client import (
    InteractionClaim,
    NewAgentRun,
    NewCampaign,
    NewHypothesis,
    NewProposal,
    NewVerdictRequest,
)
from cotensor.service import limits
from cotensor.service.access import AccessRole, Principal
from cotensor.service.api import settle
from cotensor.service.service import Service
from cotensor_store.writer import Writer
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.targets import TOOLCHAINS
from cotensor_tools.timing.cpu import describe_cpu
from cotensor_world.records import CancelRequested, Role, Started
from cotensor_world.space import DesignSpace
from support.deployment import eventually
from support.llm_server import serving
from support.regions import campaign
from support.roles import reply, role_of

SHAPES = {"dims": {"n": {"min": 64, "max": 96, "multiple_of": 32}}, "shapes": [{"n": 64}, {"n": 96}]}


@pytest.fixture
def service():
    with Campaigns() as campaigns:
        yield Service(campaigns)


def create(api, size=64, **settings):
    text = campaign({"x": f"f32[4, {size}]"}, "y = x * 2", **{"target": "cpu", "search": "external"} | settings)
    return api.create(NewCampaign(campaign=text)).campaign


def refusal(call, *arguments, **keywords):
    with pytest.raises(CotensorError) as caught:
        call(*arguments, **keywords)
    return caught.value.code, ".".join(caught.value.key)


def test_only_new_and_legal_proposals_cost_budget_and_spending_it_ends_the_search(service):
    api = service.local()
    with service.conducting():
        name = create(api, "n", budget={"evaluations": 3}, **SHAPES)
        first = api.propose(name, NewProposal(config={"vector": 4, "n=96/vector": 8}, rationale="<b>why</b>"), key="k")
        assert (first.config["n=64/vector"], first.config["n=96/vector"], first.rationale) == (4, 8, "<b>why</b>")
        assert (
            api.propose(name, NewProposal(config={"vector": 4, "n=96/vector": 8}, rationale="<b>why</b>"), key="k").id
            == first.id
        )
        for config, parent, expected in [
            ({}, first.id, ("repeated", "config")),
            ({"vector": 5}, None, ("illegal", "config.vector")),
            ({"threads": True}, None, ("illegal", "config.threads")),
            ({"vectr": 4}, None, ("illegal", "config.vectr")),
            ({}, "ffffffff", ("invalid", "parent")),
        ]:
            assert refusal(api.propose, name, NewProposal(config=config, parent=parent)) == expected
            assert api.check(name, NewProposal(config=config, parent=parent)).code == expected[0]
        assert refusal(api.propose, name, NewProposal(), key="k")[0] == "key_reused"
        summary = settle(api, name, 60)
        assert (summary.idle, summary.evaluations, summary.reason) == (True, 1, "waiting for proposals")
        assert [seen.tool for seen in api.evidence(name, first.id[:8]).items] == ["compile"] * 2 + ["measure"] * 2

        claim = InteractionClaim(kind="interaction", variables=("vector", "threads"), strength=0.2)
        api.hypothesise(name, NewHypothesis(conjecture=claim, confidence=0.9, candidates=[first.id], group=1))
        (held,) = api.campaign(name).reasoning.hypotheses
        assert (held.scope, held.stale, held.conjecture.strength.evidence) == ("n=96", (), "declared")
        wrong = NewHypothesis(
            conjecture=claim.model_copy(update={"variables": ("vector", "x")}), confidence=1, candidates=[first.id]
        )
        assert refusal(api.hypothesise, name, wrong) == ("invalid", "conjecture")

        for vector in (8, 16):
            child = api.propose(name, NewProposal(config={"n=64/vector": vector}, parent=first.id[:10]))
            assert child.parent == first.id and child.config == first.config | {"n=64/vector": vector}
        assert refusal(api.propose, name, NewProposal(config={"vector": 32}))[0] == "budget_spent"
        api.run_agent(name, NewAgentRun(agent="random", count=9))
        summary = settle(api, name, 120)
        assert (summary.status, summary.evaluations) == ("admitted", 3)
        (errand,) = api.errands(name).items
        assert errand.done and [api.candidate(name, made).author for made in errand.candidates] == ["random"] * 2
        assert refusal(api.propose, name, NewProposal(config={"vector": 32}))[0] == "ended"
        assert api.candidate(name, summary.designs[0].candidate).design == summary.designs[0].id
        pages = [api.candidates(name, limit=3), api.candidates(name, cursor="3", limit=500)]
        assert [c.id for page in pages for c in page.items] == [c.id for c in api.candidates(name).items]
        assert (pages[0].next, pages[1].next) == ("3", None)


def test_one_role_runs_on_demand_and_one_candidate_is_judged_while_the_campaign_goes_on(service, monkeypatch):
    api = service.local()
    with serving(lambda request: reply(request, {"vector": 4}, {"vector": 64})) as model, service.conducting():
        assert refusal(api.run_agent, bare := create(api, 32), NewAgentRun(agent="kernel")) == ("refused", "agent")
        assert refusal(api.request_verdict, bare, NewVerdictRequest())[0] == "refused"
        monkeypatch.setenv("COTENSOR_LLM_MODEL", "m")
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        name = create(api)
        for agent in ("external", "physical"):
            assert refusal(api.run_agent, name, NewAgentRun(agent=agent)) == ("invalid", "agent")
        first = api.propose(name, NewProposal(config={"vector": 8}))
        api.run_agent(name, NewAgentRun(agent="kernel", count=1))
        api.request_verdict(name, NewVerdictRequest(candidate=first.id))
        summary = settle(api, name, 120)
        assert summary.idle and [design.candidate for design in summary.designs] == [first.id]
        assert list(map(role_of, model.requests)) == ["kernel"]
        (_, advised) = api.candidates(name).items
        assert (advised.author, advised.parent, advised.status) == ("kernel", first.id, "measured")
        assert [errand.candidates for errand in api.errands(name).items] == [(advised.id,), (first.id,)]
        assert api.cancel(name).status == "admitted"
        assert api.resume(name).status == "running" and settle(api, name, 60).idle


def test_an_idle_campaign_expires_and_only_its_owner_can_resume_it(service):
    api, other = (service.session(Principal(user, frozenset({AccessRole.OWNER}))) for user in ("ada", "bo"))
    with service.conducting():
        name = create(api, budget={"idle": "1 s"})
        eventually(lambda: api.campaign(name).status == "expired")
        assert [row.status for row in api.campaigns().items] == ["expired"]
        assert refusal(other.resume, name)[0] == "forbidden"
        api.resume(name)
        other.propose(name, NewProposal())
        eventually(lambda: api.campaign(name).status == "expired")
    history = service.campaigns.reader.history(name)
    assert history.spent(0) == 1
    assert history.search_seconds == pytest.approx(sum(seen.seconds for seen in history.observations.values()))


def test_what_was_acknowledged_while_no_server_ran_is_done_by_the_next(service):
    api = service.local()
    kept, dropped = create(api), create(api, 32)
    assert api.campaign(kept).reason == "queued for a server"
    Writer(service.campaigns.database, Role.OWNER).append(dropped, [CancelRequested()])  # and then its server died
    with service.conducting():
        assert settle(api, kept, 60).idle and settle(api, dropped, 60).status == "cancelled"
    candidate = api.propose(kept, NewProposal()).id
    assert (api.campaign(kept).status, api.candidate(kept, candidate).status) == ("running", "pending")
    with service.conducting():
        assert settle(api, kept, 60).idle and api.candidate(kept, candidate).status == "measured"
        assert api.cancel(kept).status == "cancelled"
    kinds = [event.record.kind for event in api.events(kept).items]
    assert kinds.count("stopped") == 1


def test_a_server_with_another_device_leaves_a_campaign_as_it_is(service):
    api, database = service.local(), service.campaigns.database
    name, elsewhere = create(api), describe_cpu().model_copy(update={"name": "another processor"})
    Writer(database, Role.OWNER).append(name, [Started(device=elsewhere, versions=TOOLCHAINS["cpu"].versions())])
    candidate = api.propose(name, NewProposal()).id
    with service.conducting():
        eventually(lambda: "the very device (another processor)" in api.campaign(name).reason)
        assert api.candidate(name, candidate).status == "pending"
        assert api.cancel(name).status == "cancelled" and api.candidate(name, candidate).status == "skipped"


def test_idle_campaigns_hold_no_place(service, monkeypatch):
    monkeypatch.setattr(service.campaigns.site, "places", 1)
    api = service.local()
    with service.conducting():
        assert all(settle(api, name, 60).idle for name in [create(api, 32), create(api, 64)])


def test_what_outsiders_write_costs_a_search_no_time_and_a_refusal_is_recorded_once(service):
    api, database = service.local(), service.campaigns.database
    name = create(api, search="random")
    Writer(database, Role.OWNER).append(name, [Started(device=describe_cpu(), versions=TOOLCHAINS["cpu"].versions())])
    api.propose(name, NewProposal())
    for _ in range(3):
        assert refusal(api.propose, name, NewProposal(), key="again")[0] == "repeated"
    history = service.campaigns.reader.history(name)
    assert (history.search_seconds, len(history.minutes.refusals)) == (0, 1)


def test_a_slow_check_holds_up_no_reader_and_its_user_s_queue_is_bounded(service, monkeypatch):
    api, database = service.local(), service.campaigns.database
    name, entered, go = create(api), threading.Event(), threading.Event()
    Writer(database, Role.OWNER).append(name, [Started(device=describe_cpu(), versions=TOOLCHAINS["cpu"].versions())])
    monkeypatch.setattr(limits, "QUEUED_LOWERINGS", 1)
    monkeypatch.setattr(DesignSpace, "violation", lambda *_: entered.set() or (go.wait(60) and None))
    with ThreadPoolExecutor() as pool:
        checking = pool.submit(api.check, name, NewProposal())
        assert entered.wait(60) and api.candidates(name).items == () and not checking.done()
        assert refusal(api.check, name, NewProposal())[0] == "rate_limited"
        go.set()
        assert checking.result().acceptable


def test_a_cell_library_reaches_another_machine_s_tools_through_the_ledger(service, tmp_path):
    cells = 'library (tiny) {\n  cell ("INV") {\n    area : 1;\n  }\n}\n'
    settings = {"target": "accelerator", "technology": {"liberty": "nowhere/cells.lib"}}
    text = campaign({"x": "i8[4, 4]", "w": "i8[4, 4]"}, "y = x @ w", {"y": "i32"}, **settings)
    name, reader = service.local().create(NewCampaign(campaign=text, liberty=cells)).campaign, service.campaigns.reader
    reader.stage(contract := reader.history(name).contract, tmp_path / "builds")
    assert Workbench(tmp_path / "builds").attachment(contract.technology.liberty.digest) == cells.encode()
