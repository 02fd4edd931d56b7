"""`cotensor compare`."""

import gzip
import json
import os
import time
from contextlib import closing
from importlib.metadata import EntryPoint
from itertools import product

import pytest

from cotensor.experiments import comparing
from cotensor.experiments.commands import Request, compare
from cotensor.experiments.materials import Materials
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.reader import Reader
from cotensor_store.writer import Writer
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.comparisons import ArmRun
from cotensor_world.lowering import plan
from cotensor_world.records import Role
from support.cli import cotensor, cotensor_json, timings
from support.llm_server import failure, serving
from support.recorded import POINTS, append, record
from support.regions import campaign
from support.roles import reply
from support.simulated import true_time

DOMAINS = {"block": [16, 32, 64, 128], "tile": [1, 2, 3, 4], "pad": [0, 1, 2]}


def elsewhere(config):
    return true_time(config, threads=128, vector=8, rows=1) ** 2


@pytest.fixture
def space(tmp_path):
    def entry(block, tile, pad):
        taken = "CompilationFailedConfig" if pad == 2 else 1 + abs(block - 64) / 32 + abs(tile - 3) + pad
        return {"block": block, "tile": tile, "pad": pad, "time": taken, "compile_time": 700, "benchmark_time": 300}

    cache = {",".join(map(str, values)): entry(*values) for values in product(*DOMAINS.values())}
    (path := tmp_path / "space.json").write_text(json.dumps({"tune_params_keys": list(DOMAINS), "cache": cache}))
    return path


def arms(*names):
    return [word for name in names for word in ("--search", name)]


def runs_of(result):
    with closing(Database(Home.default())) as database:
        return [found for found in Reader(database).records(result["comparison"]) if isinstance(found, ArmRun)]


def keys(runs):
    return [[step.key for step in run.steps] for run in runs]


def test_every_arm_has_the_same_budget_and_the_figures_follow_from_the_runs(space):
    result = cotensor_json("compare", space, *arms("guided", "random"), "--evaluations", 12, "--seeds", 3)
    runs, (guided, chance) = runs_of(result), result["arms"]
    assert [len(set(some)) for some in keys(runs)] == [12] * 6
    for number, arm in enumerate(result["arms"]):
        own = [run.steps for run in runs if run.arm == number]
        found = [[1e-3 / step.metrics["latency"] if step.metrics else 0 for step in steps] for steps in own]
        score = sum(max(shares[: at + 1]) for shares in found for at in range(12)) / 36
        assert arm["score"]["value"] == pytest.approx(score) and arm["score"]["low"] < score < arm["score"]["high"]
        assert arm["rates"]["compiled"]["value"] == pytest.approx(sum(s.config["pad"] < 2 for r in own for s in r) / 36)
        assert arm["costs"]["tool_seconds"]["value"] == pytest.approx(12) and arm["rates"]["admitted"] is None
        assert arm["by_seconds"]["best"][-1]["value"] == pytest.approx(arm["by_evaluations"]["best"][-1]["value"])
    assert chance["lead"]["value"] == pytest.approx(chance["score"]["value"] - guided["score"]["value"])


def test_an_arm_searches_alike_whoever_runs_beside_it(space):
    alone = cotensor_json("compare", space, *arms("guided"), "--evaluations", 10, "--seeds", 2)
    among = cotensor_json("compare", space, *arms("evolution", "guided"), "--evaluations", 10, "--seeds", 2)
    assert keys(runs_of(alone)) == keys(run for run in runs_of(among) if run.arm == 1)


def test_no_run_finds_its_schedules_lowered_by_another(monkeypatch):
    def watched(*arguments):
        before = plan._scheduled.cache_info().currsize
        run = real(*arguments)
        lowered.append((before, plan._scheduled.cache_info().currsize > 0))
        return run

    lowered, real = [], comparing.Runner._run
    monkeypatch.setattr(comparing.Runner, "_run", watched)
    compare([record("aa", "rms")], Request(("guided",), (), None, 2, 2, None, None, Overrides()), False, None, True)
    assert lowered == [(0, True)] * 2


def test_the_ledger_alone_finishes_shows_and_repeats_it(space, monkeypatch, tmp_path):
    def interrupted(self, ground, number, problem, retrieving):
        if (problem.seed, number) == (1, 1):
            raise KeyboardInterrupt
        return real(self, ground, number, problem, retrieving)

    real = comparing.Runner._run
    monkeypatch.setattr(comparing.Runner, "_run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        compare([str(space)], Request(("guided", "random"), (), None, 8, 2, None, None, Overrides()), False, None, True)
    space.unlink()
    (listed,) = cotensor_json("compare")["comparisons"]
    assert len(runs_of(listed)) == 3
    whole = cotensor_json("compare", listed["comparison"][:6], "--output", tmp_path / "plots.html")
    assert whole == cotensor_json("compare", listed["comparison"]) and len(runs_of(whole)) == 4
    again = cotensor_json("compare", listed["comparison"], "--again")
    assert again["repeats"] == whole["comparison"] != again["comparison"]
    assert keys(runs_of(again)) == keys(runs_of(whole))
    assert "Best so far against evaluations" in (tmp_path / "plots.html").read_text()
    assert cotensor_json("audit", "--rebuild")["ok"] and len(cotensor_json("compare")["comparisons"]) == 2


def test_it_runs_again_on_the_same_points_after_their_campaign_has_measured_more():
    with closing(Database(Home.default())) as database:
        whole = Reader(database).records(record("aa", "rms"))
        append("ab", whole[: len(whole) // 2])
        first = cotensor_json("compare", "ab", *arms("random"), "--evaluations", 2, "--seeds", 1)
        append("ab", whole[len(whole) // 2 :])
    again = cotensor_json("compare", first["comparison"], "--again")
    assert again["spaces"] == first["spaces"] and first["spaces"][0]["points"] < POINTS


def test_a_point_is_measured_once_and_every_arm_that_asks_pays_for_it(tmp_path):
    pins = {"fusion": "full", "threads": 1, "vector": [4, 8, 16], "streaming": False}
    text = campaign({"x": "f32[4096]"}, "y = x * 2", target="cpu", space=pins)
    (path := tmp_path / "double.json").write_text(text)
    result = cotensor_json("compare", path, *arms("guided", "random"), "--evaluations", 3, "--seeds", 2)
    spent = sum(seen.seconds for _, seen in timings())
    assert len(timings()) == 3 and [len(run.steps) for run in runs_of(result)] == [3] * 4
    for arm in result["arms"]:
        assert arm["costs"]["tool_seconds"]["value"] == pytest.approx(
            result["arms"][0]["costs"]["tool_seconds"]["value"]
        )
        assert arm["costs"]["tool_seconds"]["value"] > spent and arm["rates"]["admitted"]["value"] == 1
    (bench,) = result["spaces"][0]["benches"]
    assert cotensor_json("show", bench)["status"] == "admitted"

    with closing(Database(Home.default())) as database:
        opening, first, *_ = Reader(database).records(result["comparison"])
        Writer(database, Role.OWNER).append(
            "c0ffee", [opening, first.model_copy(update={"bench": record("aa", "rms")})]
        )
    assert "began on another device" in cotensor("compare", "c0ffee", code=3).stderr


def test_the_filter_keeps_out_close_records_that_do_not_apply():
    held_out, same_context = record("aa", "rms"), record("ab", "rms")
    record("ad", "rms-again")
    record("ac", "rms", rows=3584)
    planted = record("ba", "centre", times=elsewhere), record("bb", "rms", times=elsewhere, compiler="older")
    priors = [word for name in (same_context, *planted) for word in ("--prior", name)]
    chosen = arms("guided", "guided:cold", "guided:unfiltered")
    result = cotensor_json("compare", held_out, *priors, *chosen, "--evaluations", 6, "--seeds", 1)
    sources = [sorted(prior.source.split()[1] for prior in run.priors) for run in runs_of(result)]
    assert sources == [["ac"], [], ["ac", "ba"]]
    filtered, cold, unfiltered = result["arms"]
    assert filtered["transfer"]["false_transfer"]["value"] == 0 and cold["transfer"] is None
    assert unfiltered["transfer"]["false_transfer"]["value"] == 0.5
    assert filtered["score"]["value"] > unfiltered["score"]["value"]


def test_a_rounded_part_of_a_file_is_no_prior_for_it(space):
    entries = [entry for entry in json.loads(space.read_text())["cache"].values() if entry["pad"] < 2][::2]
    cache = {str(at): entry | {"time": entry["time"] * 1.0001} for at, entry in enumerate(entries)}
    (part := space.with_name("part.json")).write_text(
        json.dumps({"tune_params_keys": [*DOMAINS][::-1], "cache": cache})
    )
    result = cotensor_json("compare", space, "--prior", part, *arms("guided"), "--evaluations", 2, "--seeds", 1)
    assert result["arms"][0]["transfer"] is None
    assert "No arm used any of the priors" in cotensor("compare", result["comparison"]).stdout


def test_no_run_pays_for_loading_its_searcher(space, monkeypatch):
    def slow_at_first(entry):
        time.sleep(0.5 * (not loads))
        loads.append(entry)
        return real(entry)

    loads, real = [], EntryPoint.load
    monkeypatch.setattr(EntryPoint, "load", slow_at_first)
    compare([str(space)], Request(("random",), (), None, 1, 1, None, None, Overrides()), False, None, True)
    with closing(Database(Home.default())) as database:
        (opening,) = Reader(database).comparisons()
    assert loads and runs_of({"comparison": opening.campaign})[0].steps[0].deciding_seconds < 0.5


def test_records_of_other_tools_apply_only_without_the_filter():
    record("aa", "rms")
    record("bb", "rms", rows=2048, compiler="older")
    result = cotensor_json("compare", "aa", "--prior", "bb", *arms("guided", "guided:unfiltered"), "--seeds", 1)
    assert [[prior.applies for prior in run.priors] for run in runs_of(result)] == [[], [False]]


def test_a_campaigns_own_file_keeps_its_cost_model_and_its_provenance(tmp_path, monkeypatch):
    flags = [*arms("guided", "solver"), "--evaluations", 5, "--seeds", 1]
    files = [tmp_path / f"{name}.t4" for name in (record("aa", "rms"), record("ab", "rms", rows=512))]
    direct = cotensor_json("compare", "aa", *flags)
    configs = [[step.config for step in run.steps] for run in runs_of(direct)]
    for path in files:
        cotensor("report", path.stem, "--output", path)
    monkeypatch.setenv("COTENSOR_HOME", str(tmp_path / "another"))
    result = cotensor_json("compare", files[0], "--prior", files[0], "--prior", files[1], *flags)
    assert [[step.config for step in run.steps] for run in runs_of(result)] == configs
    assert result["spaces"][0]["points"] == POINTS and result["arms"][0]["transfer"]["priors"]["value"] == 1


def test_the_four_arms_ask_their_own_models_and_count_what_was_refused():
    def sloppy(request):
        moves = json.loads(reply(request, {"threads": 3}, {"vector": 4, "threads": 512}, {}))
        moves["moves"][2]["parent"] = "c999"
        return json.dumps(moves) if len(request["messages"]) == 2 else "no JSON"

    record("aa", "rms"), record("ab", "rms", rows=512, times=elsewhere)
    with serving(sloppy) as base, serving(lambda _: failure(404, "no such model")) as adapted:
        environment = {"COTENSOR_LLM_MODEL": "base", "OPENAI_BASE_URL": base.url, "OPENAI_API_KEY": "sk-0123456789"}
        environment |= {**os.environ, "COTENSOR_ADAPTED_BASE_URL": adapted.url}
        flags = ["--adapted", "tuned", "--evaluations", 6, "--batch", 2, "--seeds", 1]
        result = cotensor_json("compare", "aa", *flags, env=environment)
    by_name = {arm["name"]: arm for arm in result["arms"]}
    assert [bool(arm["transfer"]) for arm in by_name.values()] == [True, False, True, False]
    assert [{request["model"] for request in server.requests} for server in (base, adapted)] == [{"base"}, {"tuned"}]
    assert "Bearer sk-0123456789" not in adapted.authorizations
    asked = by_name["agents:cold"]
    assert asked["model"]["evaluated"] > 0 and asked["costs"]["tokens"]["value"] > 0
    assert 0 < asked["rates"]["legal"]["value"] <= 1 / 3 and asked["rates"]["well_formed"]["value"] == 3 / 4
    assert by_name["agents:adapted"]["rates"]["well_formed"] is None
    assert asked["costs"]["stale_references"]["value"] == asked["model"]["requests"] / 2
    assert "agents:adapted: tuned had no part in any result" in cotensor("compare", result["comparison"]).stdout


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (arms("guide"), 2, "Did you mean 'guided'"),
        (arms("guided:colt"), 2, "Did you mean 'cold'"),
        (arms("guided:policy=3"), 2, "has no option"),
        (arms("guided:cold:unfiltered"), 2, "contradict"),
        (arms("external"), 2, "unknown search"),
        (arms("agents"), 3, "Set COTENSOR_LLM_MODEL"),
        (["--adapted", "m", *arms("guided")], 2, "no arm uses"),
        (["--evaluations", 0], 2, "from 1 to"),
        (["--evaluations", 100_000, "--seeds", 1000], 2, "evaluations in all"),
        (["--dim", "n=4"], 2, "these spaces are recorded"),
        (["--prior", "missing.json"], 2, "missing.json: the file cannot be read"),
        (["--again"], 2, "the id of a comparison"),
    ],
)
def test_a_wrong_request_is_refused_and_leaves_nothing(space, flags, code, words):
    assert words in cotensor("compare", space, *flags, code=code).stderr
    assert cotensor_json("compare") == {"comparisons": []}


def test_a_file_is_told_from_a_campaign_by_more_than_its_first_letter_or_a_tensors_name(space):
    space.write_text("// tuned on Monday\n" + space.read_text())
    assert "space.json:1: this is not JSON" in cotensor("compare", space, code=2).stderr
    space.write_text(campaign({"cache": {"type": "f32[64]"}}, "y = cache * 2", target="cpu"))
    assert Materials(None, str).find(str(space), Overrides()).contract


@pytest.mark.parametrize("damage", [(b"rsqrt", b"rsqr"), (b'"multiprocessors"', b'"processors"')])
def test_a_provenance_that_cannot_be_used_is_blamed_on_its_file(tmp_path, damage):
    cotensor("report", record("aa", "rms"), "--output", path := tmp_path / "space.t4")
    path.write_bytes(gzip.compress(path.read_bytes().replace(*damage)))
    assert f"{path}: its provenance cannot be used" in cotensor("compare", path, code=2).stderr
