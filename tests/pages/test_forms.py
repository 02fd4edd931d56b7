"""Cookies, forms and uploads, without a browser."""

import html
import json
import re

import httpx2
import numpy as np
import onnx
import pytest

from cotensor.browser.routes import PageRoute
from cotensor.service import limits
from cotensor.service.desk import FrontDesk
from cotensor_store.writer import Writer
from cotensor_ui.summary import WorkerSummary, summarise_design
from cotensor_world.records import Role
from support import problems
from support.cli import cotensor, cotensor_json
from support.comparisons import COMPARISON
from support.staged import stage

WORKLOAD = "inputs: {x: 'f32[64, 64]'}\ncompute: y = x + 1\noutputs: {y: f32}\n"
TABLE = b"Layer, M, N, K,\nfirst, 8, 4, 16,\n"
SHAPE = """problem:
  shape:
    dimensions: [M, N, K]
    data-spaces:
      - {name: A, projection: [[[M]], [[K]]]}
      - {name: B, projection: [[[K]], [[N]]]}
      - {name: Z, projection: [[[M]], [[N]]], read-write: true}
"""
PARTS = ("candidates", "reasoning", "events", "candidates/{}")
PROBLEM = b"{{include_text('../shape.yaml')}}\n  instance: {M: 8, N: 4, K: 16}\n"


@pytest.fixture
def connect(server):
    clients = []

    def connect(user=None, *roles):
        clients.append(client := httpx2.Client(base_url=server.url, follow_redirects=True, timeout=60))
        if user:
            client.get(f"/sign-in?token={server.token(user, *roles)}")
        return client

    yield connect
    for client in clients:
        client.close()


@pytest.fixture(scope="module")
def staged(database):
    return stage(database)


def fields(page):
    """What a browser would send, of hidden fields and text areas."""
    found = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page.text)
    found += re.findall(r'(?s)<textarea [^>]*?name="(\w+)"[^>]*>\n(.*?)</textarea>', page.text)
    return {name: html.unescape(value) for name, value in found}


def said(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", page.text)).split())


def upload(client, files, page=None, **changes):
    form = fields(page or client.get("/new")) | changes
    return client.post("/new", data=form, files=[("files", item) for item in files.items()])


def test_every_page_needs_a_token_and_every_form_its_role_and_its_csrf_field(server, connect, staged):
    names = {"campaign": staged.campaign, "candidate": staged.candidates[0], "design": staged.design, "event": 1}
    Writer(server.service.campaigns.database, Role.OWNER).append(names.setdefault("comparison", "c0ffee"), [COMPARISON])
    nobody, viewer, ada = connect(), connect("vic", "viewer"), connect("ada", "owner", "reviewer")
    own, size = fields(ada.get("/"))["csrf"], server.service.campaigns.reader.head().size
    for route in [route for route in server.app.routes if isinstance(route, PageRoute)]:
        path, others = route.path.format(**names), fields(viewer.get("/"))
        if "GET" in route.methods:
            assert (nobody.get(path).status_code, (page := viewer.get(path)).status_code) == (401, 200)
            assert "script-src 'self';" in page.headers["Content-Security-Policy"]
            assert page.headers["Cache-Control"] == "no-store" and "<script>" not in page.text
            continue
        form = fields(ada.get(f"/designs/{staged.design}")) | {"decision": "reject", "reason": "no"}
        form |= {"action": "start", "campaign": WORKLOAD}
        assert nobody.post(path, data=form).status_code == 401
        assert viewer.post(path, data=form | others).status_code == 403
        for wrong in ("", others["csrf"], own[:-1], "é"):
            assert ada.post(path, data=form | {"csrf": wrong}).status_code == 403, path
        for site in ("cross-site", "same-site"):
            assert ada.post(path, data=form, headers={"Sec-Fetch-Site": site}).status_code == 403
    assert server.service.campaigns.reader.head().size == size


def test_signing_in_by_the_form_leads_back_to_the_page_and_never_to_another_site(server, connect):
    client, secret = connect(), server.token("ada", "viewer")
    form = fields(client.get("/reviews?before=7"))
    assert connect().post("/sign-in", data=form | {"token": secret}).status_code == 403
    assert "unknown or revoked" in client.post("/sign-in", data=form | {"token": "cotensor_wrong"}).text
    for to, landing in (
        (form["next"], "/reviews?before=7"),
        ("//elsewhere", "/"),
        ("/\\elsewhere", "/"),
        ("/\t/x", "/"),
    ):
        answer = client.post("/sign-in", data=form | {"token": f" {secret}\n", "next": to}, follow_redirects=False)
        assert answer.headers["Location"] == landing
    assert {"HttpOnly", "SameSite=lax"} <= set(answer.headers["Set-Cookie"].split("; "))
    assert client.post("/sign-out", data={}).status_code == 403
    assert client.post("/sign-out", data=fields(client.get("/"))).status_code == 401


def test_a_refused_decision_keeps_its_reason_and_a_second_click_adds_nothing(connect, staged):
    ada, bob, path = connect("ada", "owner", "reviewer"), connect("bob", "reviewer"), f"/designs/{staged.design}"
    decision = {"decision": "approve", "reason": "Fine <by> me"}
    page = ada.post(f"{path}/reviews", data=fields(ada.get(path)) | decision)
    assert "is your own" in said(page) and fields(page)["reason"] == decision["reason"]
    form = fields(bob.get(path)) | decision
    assert "has changed since you read it" in said(bob.post(f"{path}/reviews", data=form | {"evidence": "other"}))
    assert "the reason is blank" in said(bob.post(f"{path}/reviews", data=form | {"reason": " "})).lower()
    pages = [bob.post(f"{path}/reviews", data=form) for _ in range(2)]
    assert [said(page).count("Fine <by> me") for page in pages] == [1, 1]
    assert staged.design not in bob.get("/reviews").text


def test_an_approval_that_has_lapsed_says_why_and_cannot_be_given_again(server, connect, database, monkeypatch):
    bob, path = connect("bob", "reviewer"), f"/designs/{stage(database).design}"
    bob.post(f"{path}/reviews", data=fields(bob.get(path)) | {"decision": "approve", "reason": "Fine"})
    site = server.service.campaigns.site
    monkeypatch.setattr(site, "versions", lambda _, then: then | {"generator": "newer"})
    assert re.search(r"Fine lapsed the generator changed from \w+ to newer", said(page := bob.get(path)))
    assert re.search(r'value="approve"[^>]* disabled', page.text)


def test_a_second_click_starts_no_second_campaign_and_only_its_owner_may_cancel(connect):
    ada, bob = connect("ada", "owner"), connect("bob", "owner")
    form = fields(ada.get("/new")) | {"action": "start", "campaign": WORKLOAD, "target": "cpu"}
    form["campaign"] = "search: external\nworkload:\n" + "".join(f"  {line}\n" for line in WORKLOAD.splitlines())
    (path,) = {ada.post("/new", data=form).url.path for _ in range(2)}
    assert "Cancel" not in bob.get(path).text
    assert bob.post(f"{path}/cancel", data=fields(bob.get("/"))).status_code == 403
    assert "It was cancelled" in said(ada.post(f"{path}/cancel", data=form))


def model():
    weights = onnx.numpy_helper.from_array(np.ones((16, 4), np.float32), "w")
    ends = [
        [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["batch", k])] for n, k in (("x", 16), ("y", 4))
    ]
    graph = onnx.helper.make_graph([onnx.helper.make_node("MatMul", ["x", "w"], ["y"], "first")], "g", *ends, [weights])
    return onnx.helper.make_model(graph).SerializeToString()


@pytest.mark.parametrize(
    ("files", "dims"),
    [
        ({"net.csv": TABLE}, ""),
        ({"C:\\nets\\net.onnx": model()}, "batch = 8"),
        ({"layer.yaml": PROBLEM, "shape.yaml": SHAPE.encode()}, ""),
        ({"net.csv": TABLE, "c.yaml": "workload: sub/net.csv\r\n".encode("utf-16")}, ""),
    ],
    ids=["table", "onnx", "timeloop", "campaign"],
)
def test_an_uploaded_network_is_previewed_and_stays_with_the_form(connect, files, dims):
    page = upload(ada := connect("ada", "owner"), files, dims=dims)
    for shown in (page, upload(ada, {}, page, dims=dims)):
        assert "512 multiply-accumulates" in said(shown) and "Architecture layer" in said(shown)


def test_an_upload_keeps_the_settings_or_shows_the_text_that_it_replaced(connect):
    page = upload(ada := connect("ada", "owner"), {"a.csv": TABLE}, campaign="# my own words")
    assert "The text that the upload replaced# my own words" in said(page)
    page = upload(ada, {"b.csv": TABLE, "cells.lib": b"library"}, page, campaign=fields(page)["campaign"] + "# mine")
    assert fields(page)["campaign"] == 'workload: "b.csv"\nbudget: {evaluations: 8}\n# mine'
    assert "cells.lib is uploaded, but not used" in said(page)
    assert "sized as it is uploaded" in said(upload(ada, {}, page, dims="batch=2"))


def test_an_upload_goes_into_the_editor_or_beside_it_and_a_bad_one_loses_nothing(connect):
    ada = connect("ada", "owner")
    assert fields(upload(ada, {"mine.yaml": b"\xef\xbb\xbf" + WORKLOAD.encode()}))["campaign"] == WORKLOAD
    page = upload(ada, {}, campaign="name: n\nworkload: w.yaml\n")
    assert "Line 2: 'w.yaml' has not been uploaded" in said(page)
    page = upload(ada, {"w.yaml": WORKLOAD.replace("x + 1", "z").encode()}, page)
    assert "w.yaml:2:" in said(page) and fields(page)["campaign"] == "name: n\nworkload: w.yaml\n"
    page = upload(ada, {"net.csv": b"Layer, M, N, K,\nfirst, 8, four, 16,\n"}, campaign="# mine")
    assert "net.csv:2:" in said(page) and fields(page)["campaign"] == "# mine"
    page = upload(ada, {"broken.yaml": b"name: a\nname: b\n"})
    assert "Line 2:" in said(page) and fields(page)["campaign"] == "name: a\nname: b\n"


def test_an_upload_opens_no_file_of_the_server_and_has_a_limit(connect, tmp_path, monkeypatch):
    (secret := tmp_path / "secret.yaml").write_text(WORKLOAD)
    ada = connect("ada", "owner")
    assert "has not been uploaded" in said(upload(ada, {"c.yaml": f"workload: {secret}".encode()}))
    page = upload(ada, {"layer.yaml": PROBLEM.replace(b"../shape.yaml", bytes(secret))})
    assert "was not uploaded" in said(page)
    monkeypatch.setattr(limits, "FORM_BYTES", 1000)
    assert upload(ada, {"net.csv": TABLE * 100}).status_code == 413


def test_an_upload_that_holds_python_is_refused(connect):
    ada = connect("ada", "owner")
    for name, text in (("problem.py", problems.MODEL), ("norm.json", json.dumps(problems.definition()))):
        assert "a server never runs" in said(upload(ada, {name: text.encode()}))


def test_nonsense_in_a_url_is_ignored_or_refused_in_words(connect, staged):
    client, campaign = connect("vic", "viewer"), f"/campaigns/{staged.campaign}"
    keys = "page shape objective sort x y x0 x1 q status pick about candidate author against source before example"
    for value in ("", "-1", "1e999", "9" * 5000, "nan", "#" + "9" * 5000, "#²", "%", "\u202e=é"):
        for path in ("/", "/reviews", "/new", campaign, *(f"{campaign}/{tab}" for tab in PARTS)):
            path = path.format(staged.candidates[0])
            given = dict.fromkeys(keys.split() if len(value) < 99 else ("page", "against", "before"), value)
            assert client.get(path, params=given).status_code == 200, (path, value)
    for path in (
        "/campaigns/zz",
        f"{campaign}/candidates/zz",
        "/designs/000000",
        "/events/0",
        "/events/²",
        "/static/x",
        "/x",
    ):
        page = client.get(path, headers={"Accept": "text/html"})
        assert page.status_code == 404 and "<h1>Not found" in page.text, path


def test_report_works_through_a_server_and_says_where_it_cannot_write(server, token, staged, tmp_path, monkeypatch):
    monkeypatch.setenv("COTENSOR_TOKEN", token)
    wanted = ("report", staged.design, "--server", server.url, "--output")
    assert cotensor_json(*wanted, tmp_path / "r.html")["campaign"] == staged.campaign
    assert staged.design in (tmp_path / "r.html").read_text()
    assert cotensor_json(*wanted, tmp_path / "r.csv")["format"] == "csv"
    assert ",measured,admitted," in (tmp_path / "r.csv").read_text()
    assert "cannot be written" in cotensor(*wanted, tmp_path / "no" / "r.html", code=2).stderr


def test_a_time_that_is_noisy_or_past_the_limit_comes_with_a_caution(server, staged):
    with server.service.local().desk.view(staged.campaign) as view:
        history, sound = view.history, view.designs[0]
    task = sound.tasks[0]
    time = task.floor.model_copy(update={"value": task.floor.value / 2, "uncertainty": task.floor.value})
    odd = task.model_copy(update={"measured": task.measured.model_copy(update={"metrics": {"latency": time}})})
    assert summarise_design(history, sound, view.versions).cautions == ()
    noisy, impossible = summarise_design(history, sound.model_copy(update={"tasks": (odd,)}), view.versions).cautions
    assert "spread by 200%" in noisy and "200% of the limit" in impossible


def test_home_lists_a_fleets_workers_or_says_that_it_has_none(connect, monkeypatch):
    client, slots = connect("vic", "viewer"), []
    assert "needs no workers" in said(client.get("/"))
    monkeypatch.setattr(FrontDesk, "staff", lambda _: slots)
    assert "No worker is alive" in said(client.get("/"))
    slots.append(WorkerSummary(name="<host>/1", does=("compile cuda", "measure cuda"), device="H200", busy=True))
    assert "<host>/1busycompile cuda, measure cudaH200" in said(client.get("/"))
