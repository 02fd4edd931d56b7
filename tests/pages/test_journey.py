"""A newcomer's way from `cotensor serve` to an approved design, on real campaigns."""

import json
import re
import signal

import pytest
from playwright.sync_api import expect

from support.browser import DRAWN, TABS, show, traces, window
from support.builds import share_builds
from support.cli import cotensor_json, start
from support.hardware import SMALL

LONG = {"timeout": 240_000}
ACCELERATOR = json.dumps({"workload": "tiny.csv", "space": SMALL, "budget": {"evaluations": 1}})
FILES = {"tiny.json": ACCELERATOR, "tiny.csv": "Layer, M, N, K,\nfirst, 8, 4, 16,\nsecond, 4, 8, 4,\n"}


@pytest.fixture
def served(home, precompiled_verilator):
    share_builds(home)
    process = start("serve", "--port", 0, "--json")
    try:
        yield json.loads(process.stdout.readline())
    finally:
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate(timeout=30)[1]


@pytest.fixture
def page(browser, served):
    with window(browser, served["url"]) as page:
        page.goto(served["sign_in"])
        yield page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click(**LONG)


def decide(page, decision, reason, standing):
    page.get_by_label("Reason").fill(reason)
    press(page, decision)
    expect(page.locator("#standing")).to_have_text(standing)


def test_a_newcomer_starts_a_campaign_watches_it_and_approves_its_winner(page, browser, tmp_path):
    page.get_by_role("link", name="demo-layernorm-gelu").click()
    expect(page.locator("#space")).to_contain_text(re.compile("Compiler layer.*Kernel layer.*Couplings", re.S))
    editor = page.get_by_label("The campaign, in YAML")
    text = editor.input_value().replace("8192", "64").replace("2048", "32").replace("24, time: 30", "16, time: 200")
    text += "target: cpu\nsearch: evolution\n"
    editor.fill(text.replace("gelu(", "gleu("))
    expect(page.locator("#fault")).to_contain_text(re.compile("Line 12.*gleu.*gelu", re.S))
    press(page, "Start campaign")
    expect(editor).to_be_focused()
    assert "gleu(" in editor.evaluate("text => text.value.slice(text.selectionStart, text.selectionEnd)")
    editor.fill(text)
    expect(page.locator("#regions")).to_contain_text("tuned for tokens=32")
    press(page, "Start campaign")

    state = page.locator("#state")
    press(page, "Cancel")
    expect(state).to_contain_text("It was cancelled: on request")
    press(page, "Resume")
    expect(page.locator("#cancel")).to_be_visible()
    page.evaluate("window.sameDocument = true")
    expect(state).to_contain_text("The evaluations are spent, and the verifier admitted 1 design", **LONG)
    assert page.evaluate("window.sameDocument")
    campaign = page.url.rpartition("/")[2]
    design = cotensor_json("show", campaign)["designs"][0]
    assert float(page.locator("#headline data").first.get_attribute("value")) == design["metrics"]["latency"]["value"]
    expect(page.locator("#winner")).to_contain_text("a finalist; by the verifier's figures")
    expect(page.locator("#roofline")).to_contain_text(re.compile("Memory.*f32 multiply-add", re.S))
    expect(page.locator("#importance tbody tr").first).to_be_visible()
    expect(page.locator("#progress-2 .legendtext")).to_contain_text(["best so far", "baseline", "limit", "verified"])
    assert max(traces(page, "progress-1")["candidate"]["x"]) <= 16

    page.get_by_role("link", name="See the winner").click()
    expect(page.locator("#obligations summary .badge.pass")).to_have_count(len(design["obligations"]))
    expect(page.locator("#source .k").last).to_be_attached()
    assert {"verifier", "search"} <= traces(page, "samples-1").keys()
    page.get_by_label("Compare with").fill("#2" if "#1 " in page.inner_text("h1") else "#1")
    page.keyboard.press("Enter")
    expect(page.locator("#diff .added, #diff .removed").first).to_be_attached()
    page.locator("summary:has(+ #claim-numerics)").click()
    page.locator("#claim-numerics .verdict a").click()
    expect(page.locator("main")).to_contain_text(re.compile("verifies against the trusted key.*against float64", re.S))

    page.get_by_role("link", name="Reviews").click()
    page.get_by_role("link", name=design["id"]).click()
    expect(page.locator("#worst")).to_contain_text("tokens=32")
    expect(page.locator("#not-checked")).to_contain_text("NaN and infinite inputs")
    decide(page, "Approve", "It is right.\nAnd fast.", "approved")
    last = cotensor_json("show", campaign)["designs"][0]["review"]["last"]
    assert (last["decision"], last["reason"], last["own"]) == ("approve", "It is right.\nAnd fast.", True)
    assert "No design is waiting" in show(page, "/")
    show(page, f"/designs/{design['id']}")
    decide(page, "Revoke", "Second thoughts", "revoked")
    expect(page.locator("#decisions li")).to_contain_text(["Second thoughts", "It is right."])
    for tab in TABS:
        show(page, f"/campaigns/{campaign}{tab}")

    report = cotensor_json("report", campaign[:6], "--output", tmp_path / "report.html")["output"]
    with window(browser, offline=True) as offline:
        assert "Second thoughts" in show(offline, f"file://{report}")
        assert "verified" in traces(offline, "roofline-plot")
        offline.locator("#table th", has_text="Candidate").get_by_role("button").click()
        expect(offline.locator("#table tbody td").first).to_contain_text("#1 ")
        assert offline.evaluate("[...document.links].every(a => document.getElementById(a.hash.slice(1)))")


def test_an_uploaded_network_gets_an_accelerator_with_a_diagram_and_its_stalls(page):
    page.get_by_role("link", name="bring your own workload").click()
    files = [{"name": name, "mimeType": "text/plain", "buffer": text.encode()} for name, text in FILES.items()]
    page.get_by_label("Upload a workload").set_input_files(files)
    expect(page.locator("#regions summary")).to_contain_text(["first", "second"])
    press(page, "Start campaign")
    page.get_by_role("link", name="See the winner").click(**LONG)
    page.wait_for_function(DRAWN)
    expect(page.locator(".diagram")).to_contain_text("4×4 int8 array")
    shares = traces(page, "layers-plot")
    assert [sum(trace["x"][layer] for trace in shares.values()) for layer in (0, 1)] == pytest.approx([1, 1])
    assert min(shares["useful work"]["x"] + shares["stalled on loads"]["x"]) > 0
    expect(page.locator("#obligations h3")).to_contain_text(["Design", "Compile", "Runtime"])
    assert page.locator("main data.measured").count() == 0, "nothing here was measured"
    look = "e => [getComputedStyle(e).color, getComputedStyle(e, '::before').content].map(String)"
    looks = [page.locator(f"footer .{kind}").evaluate(look) for kind in ("measured", "simulated", "predicted")]
    assert all(len(set(trait)) == 3 for trait in zip(*looks, strict=True))
    expect(page.locator(".tile data")).to_contain_class(["simulated", *["predicted"] * 4])
    page.go_back()
    assert {"64-bit bus", "4×4 array"} <= traces(page, "roofline-plot").keys()
