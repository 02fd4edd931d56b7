"""The pages in a browser, on staged campaigns: empty, huge, failed, stale, hostile and live."""

import re
import threading
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from cotensor_store.reader import Reader
from support.browser import pages_of, show, traces, window
from support.proxy import lossy
from support.staged import stage

MARKUP = """<img src=x onerror=alert(1)><a href="/x" class=injected>a</a></textarea></script><!--"'&lt;{{7*7}}%{x}"""
PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}


@pytest.fixture
def page(browser, server, token):
    with window(browser, server.url, token) as page:
        yield page


@pytest.fixture(scope="module")
def usual(database):
    return stage(database, "usual", 60, roles=True, objectives=("latency", "energy"))


def filters(page):
    return {name: value for name, (value,) in parse_qs(urlsplit(page.url).query).items()}


def column(page, number):
    cells = page.locator(f"#table tbody td:nth-child({number}) data")
    return cells.evaluate_all("cells => cells.map(cell => Number(cell.value))")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"candidates": 0}, ["no legal configuration", "Nothing has been proposed"]),
        ({"candidates": 1}, ["also the first candidate", "1 candidate", "It has no parent"]),
        ({"failing": True}, ["every evaluation has failed", "24 failed", "It failed."]),
        (
            {"versions": {"generator": "old"}},
            ["Stale verdicts", "supports nothing now: the generator changed from old"],
        ),
    ],
    ids=["none", "one", "all failed", "stale"],
)
def test_every_page_explains_an_unusual_campaign(page, database, options, said):
    staged = stage(database, **options)
    text = "".join(show(page, path) for path in ("/", *pages_of(staged)))
    assert [words for words in said if words not in text] == []
    assert not re.search(r"\b(None(?! has)|nan|undefined)\b", text)


def test_markup_is_text_on_every_page_and_in_the_report_and_all_fit_a_phone(browser, server, token, database, tmp_path):
    staged = stage(database, text=MARKUP)
    kinds = {row.body.partition(b'"record"')[2][:44]: row.sequence for row in Reader(database).rows(staged.campaign)}
    paths = ["/", "/reviews", *pages_of(staged), f"/designs/{staged.rejected}"]
    paths.append(f"/campaigns/{staged.campaign}/candidates/{staged.candidates[1]}?against={staged.candidates[0]}")
    harmless = "() => !document.querySelector('main img, .injected, main [onerror], .canvas a')"
    with window(browser, server.url, token, **PHONE) as page:
        for path in paths + [f"/events/{sequence}" for sequence in kinds.values()]:
            assert MARKUP in show(page, path) and page.evaluate(harmless), path
        show(page, f"/designs/{staged.design}")
        page.get_by_label("Reason").fill(MARKUP)
        page.get_by_role("button", name="Reject").click()
        expect(page.locator("#decisions .why")).to_have_text(MARKUP)
        show(page, "/new")
        page.get_by_label("The campaign, in YAML").fill(MARKUP.replace("'", ""))
        page.get_by_label("Sizes to tune for").fill(MARKUP)
        page.get_by_label("Upload a workload").set_input_files(
            {"name": "<b>.csv", "mimeType": "text/csv", "buffer": b"<"}
        )
        expect(page.locator("#fault")).to_contain_text("<img")
        expect(page.get_by_label("Sizes to tune for")).to_have_value(MARKUP)
        assert page.input_value("#campaign") == MARKUP.replace("'", "") and page.evaluate(harmless)
    (report := tmp_path / "report.html").write_text(server.service.local().report(staged.campaign))
    with window(browser, offline=True) as page:
        assert show(page, report.as_uri()).count(MARKUP) > 20
        page.locator("#pareto-plot .point").first.hover(force=True)
        expect(page.locator("#pareto-plot .hovertext")).to_contain_text("<img src=x")
        assert page.evaluate(harmless)


def test_the_pareto_plot_and_the_table_are_linked_and_their_filters_live_in_the_url(page, usual):
    show(page, f"/campaigns/{usual.campaign}/candidates")
    assert column(page, 3) == sorted(column(page, 3))
    page.locator("#table th", has_text="energy").get_by_role("link").click()
    page.locator("#table th[aria-sort=ascending]", has_text="energy").get_by_role("link").press("Enter")
    expect(page.locator("th[aria-sort=descending] a")).to_be_focused()
    assert filters(page) == {"sort": "-energy"} and column(page, 4) == sorted(column(page, 4), reverse=True)
    page.locator("#table tbody tr").first.hover()
    expect(page.locator("#pareto-plot .ringed")).to_have_count(1)

    page.locator("#pareto-plot .trace").last.locator(".point").first.click(force=True)
    expect(page.locator("tr.picked")).to_contain_text("admitted")
    assert page.get_attribute("tr.picked", "id") == f"row-{filters(page)['pick']}"
    page.evaluate("scrollTo(0, 0)")
    box = page.locator("#pareto-plot .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 30, box["y"] + box["height"] - 25)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 3, box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()
    expect(page.locator("#table h2")).to_contain_text("in the box")
    ends, boxed = filters(page), column(page, 3)
    assert 0 < len(boxed) < 50 and all(float(ends["y0"]) <= time <= float(ends["y1"]) for time in boxed)
    show(page, page.url)
    assert column(page, 3) == boxed

    page.get_by_label("Status").select_option("failed")
    expect(page.locator("#table .badge")).to_have_text(["failed"] * 2)
    page.go_back()
    expect(page.get_by_label("Status")).to_have_value("")
    assert column(page, 3) == boxed


def test_roles_hypotheses_and_events_can_be_filtered(page, usual):
    assert "a role of" in show(page, f"/campaigns/{usual.campaign}/reasoning")
    expect(page.locator("#hypotheses li").first).to_contain_text("Confidence")
    page.locator("#authors").get_by_role("link", name="kernel").click()
    expect(page.locator("#proposals h2")).to_contain_text("What kernel proposed")
    assert all("kernel role" in text for text in page.locator("#proposals li").all_inner_texts())
    show(page, f"/campaigns/{usual.campaign}/events?candidate={usual.candidates[0][:8]}")
    expect(page.locator(".threads > li")).to_have_count(1)
    expect(page.locator(".threads ol a")).to_contain_text(["proposed", "compiled", "measured"])


def test_the_theme_reaches_the_plots_and_the_keyboard_reaches_a_decision(page, usual):
    show(page, f"/campaigns/{usual.campaign}")
    point = page.locator("#progress-1 .point").first
    light = point.evaluate("point => point.style.fill"), page.evaluate("getComputedStyle(document.body).color")
    page.get_by_label("Switch between light and dark").press("Enter")
    expect(point).not_to_have_css("fill", light[0])
    show(page, f"/designs/{usual.design}")
    expect(page.locator("body")).not_to_have_css("color", light[1])
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.name") == "reason":
            break
    page.keyboard.type("Read it all")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#standing")).to_have_text("approved")


def test_ten_thousand_candidates_make_small_quick_pages_that_follow_new_events(page, database):
    """The limits here are loose, as tests share the machine. benchmarks/pages.py gives the figures."""
    with stage(database, "large", 10_000, ended=False) as staged:
        show(page, f"/campaigns/{staged.campaign}/events")
        began, added = time.monotonic(), staged.add()
        expect(page.locator(".threads > li").first).to_contain_text(added[:8])
        assert time.monotonic() - began < 3
        staged.end()
    for path in ("/", "/reviews", *pages_of(staged)):
        show(page, path)
        timing = page.evaluate("performance.getEntriesByType('navigation')[0].toJSON()")
        assert timing["domContentLoadedEventEnd"] < 3000 and timing["decodedBodySize"] < 400_000, path
    assert "1–50 of 10,001" in show(page, f"/campaigns/{staged.campaign}/candidates")
    assert sum(len(trace["x"]) for trace in traces(page, "pareto-plot").values()) < 700
    page.get_by_role("link", name="Last").click()
    expect(page.locator("#table tbody tr")).to_have_count(1)


def test_a_live_page_keeps_what_is_being_typed_and_says_when_the_process_dies(page, database):
    with stage(database, "live", 8, ended=False) as staged:
        assert "Choosing what to try next" in show(page, f"/campaigns/{staged.campaign}/candidates")
        page.get_by_label("Find").fill("half a wor")
        expect(page.locator(f"#row-{staged.add()[:16]}")).to_be_attached()
        expect(page.get_by_label("Find")).to_be_focused()
        expect(page.get_by_label("Find")).to_have_value("half a wor")
    expect(page.locator("#state")).to_contain_text("It was cut short: its process ended")


def test_a_dropped_connection_is_shown_and_nothing_is_missed_when_it_is_back(browser, server, token, database):
    down = threading.Event()
    with (
        lossy(server.url, lambda piece: b"" if down.is_set() else piece) as url,
        window(browser, url, token, expected=["net::ERR_"]) as page,
        stage(database, "dropped", 8, ended=False) as staged,
    ):
        show(page, f"/campaigns/{staged.campaign}")
        down.set()
        staged.add(3)
        expect(page.locator("#connection")).to_contain_text("connection to the server is lost")
        expect(page.locator("#state")).to_contain_text("8 of")
        page.wait_for_timeout(1500)  # a first attempt fails too
        down.clear()
        expect(page.locator("#state")).to_contain_text("11 of")
        expect(page.locator("#connection")).to_be_empty()
        staged.end()
        expect(page.locator("#winner")).to_be_visible()
        expect(page.locator("#progress-1 .legendtext").last).to_have_text("verified")


def test_what_is_typed_outlives_a_verdict_and_the_back_button(page, database):
    with stage(database, "typing", 1, ended=False) as staged:
        show(page, f"/campaigns/{staged.campaign}/candidates/{staged.candidates[0]}")
        page.get_by_label("Compare with").fill("#1")
        staged.end()
    expect(page.locator("#obligations")).to_contain_text("pass")
    expect(page.get_by_label("Compare with")).to_be_focused()
    expect(page.get_by_label("Compare with")).to_have_value("#1")
    show(page, "/new")
    page.get_by_label("The campaign, in YAML").fill("name: [mine")
    page.get_by_role("link", name="Reviews").click()
    page.go_back()
    expect(page.get_by_label("The campaign, in YAML")).to_have_value("name: [mine")
    expect(page.locator("#fault")).to_contain_text("Line 1")
