"""The assurance graph: its layout, its drawing in a browser, and a recheck from its page."""

import re

import pytest
from playwright.sync_api import expect

from cotensor_ui.assurance import AssuranceGraph
from cotensor_ui.findings.claims import Claims, claims_of
from cotensor_ui.findings.layout import lay_out
from cotensor_ui.findings.view import View
from cotensor_world.assurance import BLOCK
from support.browser import TABS, show, window
from support.cli import cotensor_json
from support.regions import campaign
from support.staged import stage

LONG = {"timeout": 120_000}


@pytest.fixture(scope="module")
def network(database):
    return stage(database, "network", 1, network=True)


def claims(server, staged, change=lambda judgement: judgement, **versions):
    with server.service.local().desk.view(staged.campaign) as view:
        judgement, now = view.designs[0], View(view.history, view.versions | versions, running=False)
    now.event_of = lambda _: 1
    return claims_of(now, judgement.candidate, change(judgement))


def row(page, name):
    return page.locator(f".graph a[href$='claim-{name}']")


def test_the_layout_has_each_artefact_once_and_a_stop_for_just_what_each_row_rests_on(server, network):
    layout = lay_out(found := claims(server, network))
    assert sorted(node.id for group in layout.groups for node in group.members) == sorted(found.nodes)
    assert len(found.graph.edges) > 200 and len(layout.groups) < 20
    assert {"RTL block × 22", "mapping × 21", "package × 21", "Verilog"} <= {group.label for group in layout.groups}
    rows = [row for layer in layout.artefacts + layout.horizons for row in layer.rows]
    top = {row.it: row.y for row in rows}
    assert [row.y for row in rows] == sorted(set(top.values()))
    for one in rows:
        checks = one.it.makers if one.it in layout.groups else one.it.checks
        inputs = {name for check in checks for name in check.inputs}
        assert sum(stop.used for stop in one.stops) == len(inputs)
        assert inputs <= {node.id for stop in one.stops for node in stop.group.members}
        assert all(top[stop.group] < one.y <= layout.ends[stop.group.column] for stop in one.stops)


def test_a_changed_block_leaves_its_group_and_reaches_only_the_proof_that_rests_on_it(server, network):
    block = f"{BLOCK}unit_0"
    found = claims(server, network, lambda j: j.model_copy(update={"versions": {block: "1"}}), **{block: "2"})
    states = {group.label: group.state for group in lay_out(found).groups}
    assert [states[name] for name in ("RTL block × 21", block, "gates", "mapping × 21")] == ["", "changed", "stale", ""]
    assert [found.entries[name].stale for name in ("mac", "requantiser", "numerics", "hazards")] == [1, 0, 21, 0]


def test_an_assumption_that_no_claim_meets_is_marked(server, network):
    def unguarded(judgement):
        return judgement.model_copy(update={"claims": [c for c in judgement.claims if c.obligation.name != "guard"]})

    whole, found = claims(server, network), claims(server, network, unguarded)
    assert not any(map(whole.unmet, whole.entries.values()))
    assert found.unmet(found.entries["numerics"]) and not found.unmet(found.entries["mac"])
    assert found.entries["guard"].outcome == "not judged"


def test_many_names_of_one_kind_share_a_row_and_a_check_may_make_what_it_took(server, network):
    graph = claims(server, network).graph
    nodes = [node.model_copy(update={"name": node.id}) if node.kind == "design" else node for node in graph.nodes]
    edges = [edge.model_copy(update={"inputs": edge.inputs + edge.makes}) for edge in graph.edges]
    layout = lay_out(Claims({}, {}, AssuranceGraph(nodes=nodes, edges=edges), None))
    assert {"design × 22", "gates"} <= {group.label for group in layout.groups}


def test_a_large_graph_is_read_without_javascript_on_a_phone_and_in_a_report(browser, server, token, network, tmp_path):
    (report := tmp_path / "report.html").write_text(server.service.local().report(network.campaign))
    options = {"viewport": {"width": 360, "height": 740}, "java_script_enabled": False}
    for url, secret, path in ((server.url, token, f"/designs/{network.design}"), (None, None, report.as_uri())):
        with window(browser, url, secret, **options) as page:
            page.goto(path)
            expect(row(page, "mac")).to_contain_text(re.compile(r"pass\s+proof\s+1 check"))
            expect(row(page, "axi")).to_contain_text(re.compile(r"bounded check\s+20 cycles, no proof"))
            expect(row(page, "index_bounds")).to_contain_text(re.compile(r"moved\s+no proof\s+to index_check"))
            expect(page.locator("[id$=trusted]")).to_contain_text("a wide multiplier for axi")
            expect(opened := page.locator("[id$=claim-coverage]")).to_be_hidden()
            row(page, "coverage").click()
            expect(opened.locator("tbody tr:visible")).to_have_count(21)
            assert "envelope: met by guard (test, at runtime)" in opened.inner_text()
            page.locator(".graph a", has_text="RTL block × 22").click()
            expect(page.locator("[id$=artefacts] li:visible")).to_have_count(22)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            clashes = """() => [...document.querySelectorAll('.graph a')].filter(a => {
                const boxes = [...a.querySelectorAll('text')].map(text => text.getBBox()).filter(box => box.width)
                return boxes.some((box, at) => at && box.x < boxes[at - 1].x + boxes[at - 1].width)
            }).map(a => a.textContent)"""
            assert page.evaluate(clashes) == []


def test_the_owner_of_a_stale_design_rechecks_it_and_sees_what_was_reused(browser, server, tmp_path, monkeypatch):
    space = {"fusion": "full", "threads": 1, "vector": 8, "streaming": False}
    settings = {"target": "cpu", "space": space, "budget": {"evaluations": 1}, "policy": {"mode": "certified"}}
    text = campaign({"table": "f32[50, 8]", "ids": "i32[16]"}, "y = take(table, ids, 0)", **settings)
    (path := tmp_path / "take.json").write_text(text)
    (compiler := tmp_path / "cc").write_text('#!/bin/sh\n[ "$1" = --version ] && echo "cc 98" || exec cc "$@"\n')
    compiler.chmod(0o755)
    with monkeypatch.context() as earlier:
        earlier.setenv("COTENSOR_HOME", str(server.service.campaigns.home.root))
        earlier.setenv("CC", str(compiler))
        made = cotensor_json("run", path)
    design = f"/designs/{made['designs'][0]['id']}"
    with window(browser, server.url, server.token("bob", "owner")) as other:
        assert "Its owner can ask for one" in show(other, design)
        form = {"csrf": other.locator("[name=csrf]").first.input_value()}
        assert other.request.post(f"{design}/recheck", form=form).status == 403

    with window(browser, server.url, server.token(made["owner"], "owner")) as page:
        show(page, design)
        first = page.text_content("#claim-numerics .verdict a")
        expect(page.locator("#certification li:not(:has(.unmet))")).to_contain_text(["The proofs"])
        expect(page.locator("#certification li:has(.unmet)")).to_have_count(4)
        expect(page.locator(".graph a:has(.changed)")).to_contain_text([re.compile(r"compiler\s+\w{8}\s+◀ changed")])
        expect(row(page, "numerics")).to_contain_text("stale")
        expect(row(page, "index_bounds")).not_to_contain_text("stale")
        row(page, "build").hover()
        expect(page.locator(".graph .rail.changed")).to_have_css("stroke-width", "3px")
        row(page, "numerics").hover()
        expect(page.locator(".graph .rail.changed")).not_to_have_css("stroke-width", "3px")
        page.get_by_role("button", name="Recheck").click()
        expect(page.locator("#progress")).to_contain_text("was rechecked", **LONG)
        expect(page.locator("#state .badge")).to_have_text("admitted")
        expect(page.locator("#winner")).to_contain_text(re.compile(r"of its .*runtime check index_check", re.S))
        for tab in reversed(TABS):
            show(page, f"/campaigns/{made['campaign']}{tab}")

        page.get_by_role("link", name="See the winner").click()
        page.get_by_role("link", name="Their graph").click()
        expect(page.locator("#certification li:has(.unmet)")).to_have_text(["unmet An approval"])
        expect(page.locator("#recheck, .graph .stale")).to_have_count(0)
        row(page, "numerics").click()
        page.locator("#claim-numerics .checks").get_by_role("link", name=first).first.click()
        expect(page.locator("h1")).to_have_text(f"{first.capitalize()}: verdict")
        expect(page.locator("#claim-numerics")).to_be_visible()
        expect(page.locator(".graph .box.changed")).to_have_count(1)
