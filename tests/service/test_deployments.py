"""Deployments and rollbacks, of staged designs that compute the same."""

import html
import re

import httpx2
import pytest

from cotensor.client import Client, NewDeployment, NewReview
from cotensor_store.audit import audit
from cotensor_store.writer import rebuild_projections
from cotensor_world.deployment import Deployment
from cotensor_world.errors import CotensorError, InputError
from support.cli import cotensor, cotensor_json
from support.server import serving
from support.staged import stage


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("deployments")) as served:
        yield served


@pytest.fixture
def rita(server):
    with Client(server.url, server.token("rita", "reviewer")) as client:
        yield client


@pytest.fixture
def approved(server, rita):
    def approved():
        design = stage(server.service.campaigns.database, candidates=4).design
        return rita.review(design, NewReview(decision="approve", reason="fine")).design.id

    return approved


def test_a_rollback_restores_the_last_design_that_is_still_approved(server, rita, approved):
    first, second, third, on = approved(), approved(), approved(), NewDeployment(device="edge-1", reason="faster")
    for design in (first, second, third, third):
        found = rita.deploy(design[:8], on)
    assert (found.design, found.state, [move.design for move in found.moves]) == (
        third,
        "approved",
        [first, second, third],
    )
    with pytest.raises(CotensorError, match="is not deployed"):
        rita.rollback(first, NewDeployment())
    rita.review(second, NewReview(decision="revoke", reason="NaNs"))
    back = rita.rollback(third, NewDeployment(reason="slow"), key="once")
    assert (back.design, back.moves[-1].restores, back.moves[-1].reviewer) == (first, first, "rita")
    assert rita.rollback(third, NewDeployment(reason="slow"), key="once") == back

    rita.deploy(first, NewDeployment(device="edge-2"))
    with pytest.raises(InputError, match="serves on 'edge-1', 'edge-2'"):
        rita.rollback(first, NewDeployment())
    assert rita.rollback(first, on).state == "vacant"
    listed = rita.deployments(first).items
    assert [(item.device, item.design) for item in listed] == [("edge-1", None), ("edge-2", first)]
    assert rita.deployments(third).items == listed[:1]

    events = [event.record for event in rita.events(limit=500).items if isinstance(event.record, Deployment)]
    assert [e.action for e in events if e.device == "edge-1"] == ["deploy"] * 3 + ["rollback"] * 2
    rebuild_projections(database := server.service.campaigns.database)
    assert rita.deployments(first).items == listed and not audit(database).problems


def test_it_takes_a_reviewer_and_an_approval_and_shows_when_that_is_gone(server, rita, approved, monkeypatch):
    design, campaigns = approved(), server.service.campaigns
    with Client(server.url, server.token("ada", "owner")) as ada, pytest.raises(CotensorError, match="role reviewer"):
        ada.deploy(design, NewDeployment())
    with pytest.raises(CotensorError, match="has not been approved"):
        rita.deploy(stage(campaigns.database, candidates=4).design, NewDeployment())
    with pytest.raises(InputError, match="not one line"):
        rita.deploy(design, NewDeployment(device="a\nb"))

    monkeypatch.setenv("COTENSOR_HOME", str(campaigns.home.root))
    monkeypatch.setenv("COTENSOR_TOKEN", server.token("rita", "reviewer"))
    remote = ("--server", server.url)
    assert cotensor_json("deploy", design, *remote)["device"] == rita.campaign(design).device
    with monkeypatch.context() as patch:
        patch.setattr(campaigns, "versions", lambda _: {"compiler": "a newer one"})
        (found,) = rita.deployments(design).items
        assert found.state == "stale" and "the compiler changed" in found.problem
    assert (
        f"To take it back: cotensor rollback {design}" in cotensor("revoke", design, "--reason", "NaNs", *remote).stdout
    )
    assert f"design {design}, revoked" in cotensor("show", design).stdout
    assert cotensor_json("deployments", design)["deployments"][0]["state"] == "revoked"
    assert "was revoked by rita" in cotensor("deploy", design, "--device", "other", *remote, code=1).stderr
    assert f"rolled {design} back to nothing" in cotensor("rollback", design, *remote).stdout


def test_the_designs_page_deploys_and_rolls_back(server, rita, approved):
    design = approved()
    with httpx2.Client(base_url=server.url, follow_redirects=True, trust_env=False, timeout=60) as browser:
        browser.get(f"/sign-in?token={server.token('rita', 'reviewer')}")

        def send(path, **typed):
            hidden = re.findall(r'name="(csrf|key)" value="([^"]*)"', browser.get(f"/designs/{design}").text)
            return browser.post(f"/designs/{design}/{path}", data=dict(hidden) | typed)

        refused = send("deployments", device="x" * 301, why="kept for me")
        assert refused.status_code == 422 and 'value="kept for me"' in refused.text
        page = send("deployments", device="<i>rack</i>", why="<b>go</b>").text
        assert f"<b>{html.escape('<i>rack</i>')}</b>" in page and "runs this design" in page and "<b>go" not in page
        rita.review(design, NewReview(decision="revoke", reason="NaNs"))
        assert f"Design {design} was revoked by rita" in browser.get(f"/designs/{design}").text
        assert "now runs nothing" in send("rollbacks", device="<i>rack</i>").text
        assert "back to nothing" in browser.get(f"/campaigns/{rita.campaign(design).campaign}/events").text
