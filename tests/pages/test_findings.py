"""What the pages work out, against what is known of a simulated device."""

import zlib
from itertools import accumulate
from random import Random

import pytest

from cotensor_ui.findings.funnel import funnel
from cotensor_ui.findings.importance import importance
from cotensor_ui.findings.outcome import state
from cotensor_ui.findings.progress import progress
from cotensor_ui.findings.roofline import roofline
from cotensor_ui.findings.table import front
from cotensor_ui.findings.view import WHOLE, Point, View
from cotensor_ui.web.drawing import thinned
from cotensor_world.history import dominates
from cotensor_world.records import Waiting
from support.simulated import EXAMPLE, Simulated


def view_of(run, **options):
    return View(run.state, run.versions, running=True, space=run.space, **options)


def times(config):
    return 2e-4 * (1 + (config["threads"] != 256)) * (1.1 if config["streaming"] else 1)


@pytest.fixture(scope="module")
def run():
    return Simulated(fails=lambda config: config["vector"] == 1, times=times, search="random", evaluations=48)


def test_importance_finds_the_planted_effects_and_admits_that_noise_explains_nothing(run):
    view = view_of(run)
    found = importance(view, view.groups[0], "latency")
    first, second, *_ = found.influences
    assert (first.variable.local_name, second.variable.local_name) == ("threads", "streaming") and not found.weak
    assert {level.value: round(level.cost.value) for level in first.levels}.items() >= {256: 0, 512: 1}.items()
    noisy = Simulated(times=lambda config: 2e-4 + zlib.crc32(str(config).encode()) / 2**45, search="random")
    view = view_of(noisy)
    assert importance(view, view.groups[0], "latency").weak


def test_the_best_so_far_adds_up_the_best_of_each_shape(run):
    view = view_of(run)
    found = progress(view, view.scopes[WHOLE], "latency")
    results = [[seen.objectives.get("latency", 1) for seen in run.state.evaluations(task)] for task in (0, 1)]
    expected = [sum(pair) for pair in zip(*(accumulate(some, min) for some in results), strict=True)]
    assert [step.evaluations for step in found.steps] == list(range(1, 49)) and len(found.best) > 1
    assert [best for _, best in found.best] == pytest.approx(sorted({e for e in expected if e < 1}, reverse=True))
    assert all(best == pytest.approx(expected[step.evaluations - 1]) for step, best in found.best)
    assert found.limit.value == pytest.approx(((16384 + 64) * 4 + 2) * 4096 * 2 / 3.35e12)


def test_a_candidate_over_a_limit_never_leads():
    view = view_of(Simulated(EXAMPLE.replace("scratch: 64 MiB", "latency: 1 us"), evaluations=8))
    assert view.leader is None and progress(view, view.scopes[WHOLE], "latency").best == []
    gate = next(gate for gate in funnel(view) if gate.name == "within the limits")
    assert roofline(view).best == "fastest, but not eligible"
    assert gate.passed == 0 and gate.losses[0].reason == "latency is over 1 µs"


def test_the_funnel_accounts_for_every_candidate(run):
    gates = funnel(view_of(run))
    failing = sum(any(v.config["vector"] == 1 for v in p.candidate.variants) for p in run.proposals)
    assert [(loss.reason, loss.count) for loss in gates[2].losses] == [("it does not compile", failing)]
    assert gates[0].passed == len(run.proposals) == sum(loss.count for gate in gates for loss in gate.losses)


def test_the_roofline_counts_the_regions_own_operations_and_bytes(run):
    placed = roofline(view_of(run)).tasks[1]
    # For each element: the residual's add, a square, a term of the mean and two scalings. For each row, three more.
    assert (placed.operations, placed.bytes) == (64 * (5 * 4096 + 3), (64 * 4 + 1) * 4096 * 2)


def test_the_front_is_exactly_what_nothing_dominates_and_thinning_keeps_outliers():
    random = Random(0)
    points = [Point(None, {name: random.random() for name in "abc"}, number > 0) for number in range(300)]
    scores = [list(point.values.values()) for point in points[1:]]
    undominated = [own for own in scores if not any(dominates(other, own) for other in scores)]
    assert [list(point.values.values()) for point in front(points, "abc")] == sorted(undominated)
    heights = [random.random() + 50 * (at == 777) for at in range(5000)]
    assert 777 in (kept := thinned(range(5000), range(5000), heights)) and 200 < len(kept) <= 600


def test_a_view_that_takes_over_from_an_earlier_one_notices_new_tools_and_a_wait():
    earlier = view_of(run := Simulated(evaluations=8))
    assert {row.stage for row in earlier.rows} == {"measured"}
    assert {row.stage for row in View(run.state, {"compiler": "2"}, running=True, earlier=earlier).rows} == {"stale"}
    run.add(Waiting(reason="waiting for a verifier"))
    found = state(view_of(run, earlier=earlier))
    assert (found.word, found.why) == ("waiting", "It is waiting for a verifier")
