"""What a comparison's figures mean, and its pages."""

from itertools import product

import numpy as np
import pytest

from cotensor_store.writer import Writer
from cotensor_ui.experiments.curves import hypervolume
from cotensor_ui.experiments.intervals import Sample
from cotensor_ui.experiments.summary import summarise_comparison
from cotensor_ui.experiments.tables import verdicts
from cotensor_ui.web.experiments import report
from cotensor_world.comparisons import ArmRun, Step
from cotensor_world.policies import POLICIES, Fate, ProposalPolicy, Ruling
from cotensor_world.records import Role
from support.browser import show, traces, window
from support.comparisons import COMPARISON, MARKUP


def run(arm, seed, *results):
    same = {"key": "", "config": {}, "built": True, "advisers": (), "tool_seconds": 1.5, "deciding_seconds": 0.5}
    steps = tuple(Step(metrics={"latency": latency, "area": area}, **same) for latency, area in results)
    nothing = dict.fromkeys(("priors", "refusals", "exchanges", "remarks"), ())
    return ArmRun(
        space=0, arm=arm, seed=seed, steps=steps, moves=0, model_seconds=0, admitted=True, bench="b", **nothing
    )


RUNS = [run(0, 0, (2, 1), (0.1, 9), (1, 2)), run(1, 0, (4, 4)), run(0, 1, (1, 2), (2, 1)), run(1, 1, (2, 2))]


@pytest.mark.parametrize("axes", [1, 2, 3, 4])
def test_a_hypervolume_is_the_share_of_a_grid_that_is_dominated(axes):
    points = np.random.default_rng(axes).integers(1, 9, (12, axes))
    covered = sum((points >= corner).all(axis=1).any() for corner in product(range(1, 9), repeat=axes))
    assert hypervolume(map(tuple, (points / 8).tolist())) == pytest.approx(covered / 8**axes)


@pytest.mark.parametrize(("spaces", "seeds"), [(1, 2), (1, 3), (1, 10), (2, 5), (3, 1), (5, 5)])
def test_an_interval_holds_the_true_mean_about_as_often_as_it_says(spaces, seeds):
    random, sample = np.random.default_rng(0), Sample(list(product(range(spaces), range(seeds))))
    levels = random.normal(size=(1000, spaces, 1))
    values = levels + random.normal(size=(1000, spaces, seeds))
    truths = levels.mean(axis=(1, 2)) * (sample.units == "seeds")
    found = [sample.mean(some.ravel(), (-np.inf, np.inf)) for some in values]
    assert 0.93 < np.mean([some.low < truth < some.high for some, truth in zip(found, truths, strict=True)]) < 0.97


def test_a_result_beyond_a_limit_counts_for_nothing_and_only_matched_runs_count():
    first, second = summarise_comparison("c", [COMPARISON, *RUNS[:3]]).arms
    assert [found.value for found in first.by_evaluations.best] == [0.5, 0.5, 1]
    assert [found.value for found in first.by_evaluations.hypervolume] == pytest.approx([2 / 3, 2 / 3, 1])
    assert first.rates.passing.value == pytest.approx(2 / 3) and first.score.low is None
    assert second.score.value == 0.25 and (first.by_seconds.at[0], first.by_seconds.best[0].value) == (2, 0.5)


@pytest.mark.parametrize(("seeds", "words"), [(2, "do not tell"), (6, "did worse than first, by 0.625")])
def test_two_seeds_that_agree_are_not_yet_a_verdict(seeds, words):
    runs = [run(arm, seed, ((2 + 2 * (seed % 2)) ** arm, 1)) for seed in range(seeds) for arm in (0, 1)]
    assert words in next(verdicts(summarise_comparison("c", [COMPARISON, *runs])))


def test_the_pages_follow_a_comparison_and_its_file_opens_offline(browser, server, database, token, tmp_path):
    owner = Writer(database, Role.OWNER)
    (event,) = owner.append("c0ffee", [COMPARISON])
    ruling = Ruling(version=1, fate=Fate.REFUSED, author="", reason=MARKUP, gate="c0ffee")
    owner.append(POLICIES, [ProposalPolicy(version=1, parent=0, model=MARKUP), ruling])
    with window(browser, server.url, token, expected=("404",)) as page:
        assert show(page, "/experiments").count(MARKUP) == 4
        page.get_by_role("link", name="Refused").click()
        page.get_by_text("No seed has been run").wait_for()
        owner.append("c0ffee", RUNS)
        page.get_by_role("heading", name="Hypervolume").wait_for()
        assert traces(page, "curve-1")["first"]["y"] == [0.75, 0.75, 1] and page.locator("figure").count() == 4
        modes = page.eval_on_selector("#curve-1 .canvas", "canvas => canvas.data.map(trace => trace.mode)")
        assert modes == ["none", "none", "lines", "lines"]
        assert [page.goto(path).status for path in ("/comparisons/dead", f"/events/{event}")] == [404, 404]
    (path := tmp_path / "comparison.html").write_text(report(summarise_comparison("c", [COMPARISON, *RUNS])))
    with window(browser, viewport={"width": 360, "height": 740}) as page:
        assert f"These runs do not tell {MARKUP} from first" in show(page, path.as_uri())
