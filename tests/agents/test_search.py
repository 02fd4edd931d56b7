"""The loop and the searcher, against a deterministic device whose true times the cost model gets wrong."""

import statistics
from random import Random

import pytest

from cotensor_agents import moves
from cotensor_agents.finalists import finalists
from cotensor_agents.trials import Trial
from cotensor_world.contract import Objective
from support.regions import campaign, read
from support.simulated import EXAMPLE, Simulated, true_time


def test_the_same_file_and_seed_give_the_same_candidates_and_winner():
    first, again, other = (Simulated(EXAMPLE, seed=seed, evaluations=24) for seed in (1, 1, 2))
    assert list(first.state.proposals) == list(again.state.proposals) != list(other.state.proposals)
    assert first.winner == again.winner


def test_the_cost_model_goes_first_and_the_surrogate_corrects_it():
    run = Simulated(EXAMPLE, dims={"tokens": 16384})
    proposals = list(run.state.proposals.values())
    assert proposals[0].rationale.startswith("the cost model predicts") and proposals[8].rationale.startswith(
        "the surrogate expects"
    )
    assert any(proposal.parent in run.state.proposals for proposal in proposals)
    found, best_of_first_batch = (
        true_time(run.winner.variants[0].config),
        min(true_time(p.config) for p in proposals[:8]),
    )
    generator = Random(0)
    legal = [
        config
        for config in (moves.anywhere(run.space, generator) for _ in range(3000))
        if not run.space.violation(config)
    ]
    by_chance = statistics.mean(min(map(true_time, generator.sample(legal, 40))) for _ in range(20))
    assert found <= 2e-4 * 1.085 and found < best_of_first_batch and found < 0.9 * by_chance


def test_each_shape_spends_its_own_budget_and_failures_count():
    run = Simulated(EXAMPLE, fails=lambda config: config["streaming"], evaluations=13)
    assert [run.state.spent(task) for task in (0, 1)] == [13, 13]
    assert any(seen.failure == "it does not compile" for seen in run.state.evaluations(0))
    assert not any(variant.config["streaming"] for variant in run.winner.variants)


def test_search_stops_when_the_space_or_the_time_runs_out():
    pins = {"threads": [128, 256], "vector": 4, "unroll": [1, 2], "streaming": False}
    assert Simulated(campaign({"x": "f32[65536]"}, "y = x", space=pins)).state.spent(0) == 4
    assert Simulated(campaign({"x": "f32[65536]"}, "y = x", budget={"time": "350 ms"})).state.spent(0) == 16


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"objectives": ["latency", "energy"]}, ["fast", "even", "frugal"]),
        ({"objectives": ["energy"], "constraints": {"latency": "2.2 s"}}, ["even", "fast"]),
        ({"constraints": {"latency": "0.5 s"}}, ["fast"]),
    ],
)
def test_finalists_are_the_pareto_front_within_the_limits(settings, expected):
    points = {"fast": (1, 9), "even": (2, 4), "frugal": (5, 2), "beaten": (2.5, 5)}
    tried = [
        Trial({"name": name}, name, dict(zip((Objective.LATENCY, Objective.ENERGY), values, strict=True)))
        for name, values in points.items()
    ]
    contract = read(campaign({"x": "f32[4]"}, "y = x", **settings), target="cuda")
    assert [config["name"] for config in finalists(contract, [tried])] == expected
