"""Whole campaigns, through the command line and the Python API."""

import json
import os
import random
import signal
import sqlite3
import stat
import time
from contextlib import closing
from importlib.util import find_spec

import numpy as np
import pytest

import cotensor as api
from cotensor_store.home import Home
from cotensor_tools import kernels
from cotensor_tools.targets import TOOLCHAINS
from support.cli import cotensor, cotensor_json, start, timings, wait_for_timings
from support.regions import campaign

SOFTMAX = {
    "inputs": {"x": "f32[rows, n]"},
    "compute": "y = softmax(x, -1)",
    "dims": {"rows": 4, "n": {"max": 5000}},
    "shapes": [{"n": 64}],
}
ONLY_VECTOR = {
    "fusion": "full",
    "threads": 1,
    "split": 1,
    "streaming": False,
    "one_pass": False,
    "keep": "reread",
    "prefetch": False,
}


@pytest.fixture
def write(tmp_path):
    def written(name="softmax", **settings):
        (path := tmp_path / f"{name}.json").write_text(campaign(**SOFTMAX | {"target": "cpu"} | settings))
        return path

    return written


@pytest.mark.usefixtures("with_torch")
def test_a_campaign_ends_with_an_admitted_design_that_every_command_agrees_on(write, target, home):
    done = cotensor("run", write("[bold]soft max"), "--target", target, "--evaluations", 3, "--json")
    result = json.loads(done.stdout)
    (design,) = result["designs"]
    assert (result["status"], result["evaluations"]) == ("admitted", 3) and "n=64: 3/3, best" in done.stderr
    assert result["baseline"].split()[0] in (("PyTorch",) if find_spec("torch") else ("CuPy", "NumPy"))
    metrics = design["metrics"]
    assert (metrics["latency"]["unit"], metrics["latency"]["evidence"]) == ("s", "measured")
    assert metrics["speedup"]["value"] == pytest.approx(
        metrics["baseline_latency"]["value"] / metrics["latency"]["value"]
    )
    assert 0 < metrics["share_of_limit"]["value"] < 1
    assert {(o["result"], o["evidence"]) for o in design["obligations"]} == {("pass", "proof"), ("pass", "test")}
    assert {"n": 1} in design["tested_shapes"] and any(
        shape["n"] % 2 and shape["n"] > 1000 for shape in design["tested_shapes"]
    )

    for identifier in (result["campaign"][:6], design["id"][:8]):
        assert cotensor_json("show", identifier) == result
    assert cotensor_json("resume", result["campaign"]) == result
    text = cotensor("show", result["campaign"], cold=True).stdout
    assert all(
        words in text for words in ("[bold]soft max", "admitted", "share of limit", result["baseline"], "Not checked")
    )
    assert "x_in" in cotensor("show", design["id"], "--source").stdout
    assert [(row["campaign"], row["status"]) for row in cotensor_json("list", cold=True)["campaigns"]] == [
        (result["campaign"], "admitted")
    ]
    assert "already ended" in cotensor("cancel", result["campaign"], code=1).stderr
    report = cotensor_json("audit", cold=True)
    assert report["ok"] and report["signed"] == report["events"] and report["verdicts"] == 1
    assert stat.S_IMODE(Home(home).signing_key.stat().st_mode) == 0o600

    # Without the trusted key, the same ledger admits nothing.
    for key in Home(home).trusted_keys.iterdir():
        key.unlink()
    assert cotensor_json("show", result["campaign"])["designs"] == []
    assert "not signed by a trusted key" in cotensor("audit", code=1).stdout


def test_optimize_returns_a_function_that_is_right_over_all_of_dims(write, target):
    kernel = api.optimize(write(dims={"rows": 4, "n": {"max": 10**6}}), target=target, evaluations=2)
    for n in (64, 1, 63, 10**6):
        x = np.random.default_rng(n).standard_normal((4, n)).astype(np.float32)
        np.testing.assert_allclose(kernel(x), np.exp(x) / np.exp(x.astype(float)).sum(-1, keepdims=True), rtol=2e-5)
    with pytest.raises(api.GuardError, match="n is 1000001"):
        kernel(np.zeros((4, 10**6 + 1), np.float32))


def test_widening_the_space_by_one_point_costs_one_measurement(write):
    assert cotensor_json("run", write(space=ONLY_VECTOR | {"vector": [8, 16]}))["evaluations"] == 2
    wider = cotensor_json("run", write(space=ONLY_VECTOR | {"vector": [8, 16, 32]}))
    assert (wider["evaluations"], wider["reused"], len(timings())) == (1, 2, 3)


def test_a_killed_campaign_resumes_with_only_what_is_left(write):
    with start("run", write(), "--evaluations", 10) as process:
        identifier = wait_for_timings(5, process)
        process.kill()
    before = len(timings())
    assert 5 <= before < 10
    shown = cotensor_json("show", identifier)
    assert (shown["status"], shown["evaluations"]) == ("interrupted", before)
    assert cotensor_json("resume", identifier)["status"] == "admitted"
    assert len({seen.key for _, seen in timings()}) == len(timings()) == 10


def test_a_campaign_killed_again_and_again_loses_nothing_and_finishes(write):
    generator, command, kept = random.Random(0), ["run", write(), "--evaluations", 12], []
    for _ in range(5):
        with start(*command) as process:
            if first := process.stderr.readline():
                command = ["resume", first.split("campaign ")[1][:12]]
            time.sleep(generator.uniform(0, 5))
            process.kill()
        assert timings()[: len(kept)] == kept
        kept = timings()
    assert cotensor_json(*command)["evaluations"] == len(timings()) == 12
    assert cotensor_json("audit")["ok"]


def test_two_campaigns_run_at_once(write):
    processes = [
        start("run", write(str(rows), dims=SOFTMAX["dims"] | {"rows": rows}), "--evaluations", 4, "--json")
        for rows in (3, 5)
    ]
    results = [json.loads(process.communicate()[0]) for process in processes]
    assert [(result["status"], result["evaluations"]) for result in results] == [("admitted", 4)] * 2
    assert cotensor_json("audit")["ok"]


@pytest.mark.parametrize(("how", "code", "status"), [("cancel", 1, "cancelled"), ("interrupt", 130, "interrupted")])
def test_a_running_campaign_can_be_stopped(write, how, code, status):
    with start("run", write(), "--evaluations", 500) as process:
        identifier = wait_for_timings(1, process)
        assert "already running" in cotensor("resume", identifier, code=1).stderr
        if how == "cancel":
            assert cotensor_json("cancel", identifier)["status"] == "cancelled"
        else:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1] and process.returncode == code
    assert cotensor_json("show", identifier)["status"] == status
    report = cotensor_json("audit")
    assert report["ok"] and report["signed"] == report["events"]


def test_evidence_from_another_compiler_is_kept_but_supports_nothing(write, tmp_path, monkeypatch):
    first = cotensor_json("run", write(), "--evaluations", 2)
    (newer := tmp_path / "newer-cc").write_text('#!/bin/sh\n[ "$1" = --version ] && exec echo newer 99\nexec cc "$@"\n')
    newer.chmod(0o755)
    monkeypatch.setenv("CC", str(newer))
    shown = cotensor_json("show", first["campaign"])
    assert (shown["status"], shown["designs"]) == ("stale", [])
    assert "the compiler changed" in shown["not_admitted"][0]["stale"][0]
    resumed = cotensor_json("resume", first["campaign"])
    assert (resumed["status"], resumed["evaluations"], resumed["reused"], len(timings())) == ("admitted", 2, 0, 4)


def test_a_changed_generator_or_region_reuses_nothing(write, monkeypatch):
    pins = {"space": ONLY_VECTOR | {"vector": 8}}
    identifier = cotensor_json("run", write(**pins))["campaign"]
    assert cotensor_json("run", write(compute="y = softmax(x * 2, -1)", **pins))["reused"] == 0
    from cotensor.campaigns import Campaigns
    from cotensor.designs import function_in

    monkeypatch.setitem(kernels._code_versions(), "generator", "next")
    assert TOOLCHAINS["cpu"].versions()["generator"] == "next"
    with Campaigns() as campaigns, pytest.raises(api.CotensorError, match="the generator changed"):
        function_in(campaigns, identifier)


def test_without_a_gpu_a_cuda_campaign_compiles_and_is_inconclusive(write):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = cotensor_json("run", write(), "--target", "cuda", code=3, env=hidden)
    assert (result["status"], result["designs"], timings()) == ("inconclusive", [], [])
    assert "compiles" in result["reason"] and "no GPU" in result["reason"]
    results = {o["name"]: o["result"] for o in result["not_admitted"][0]["obligations"]}
    needs_no_gpu = {"build", "coverage", "reductions", "bounds", "overflow", "races"}
    assert {name for name, result in results.items() if result != "inconclusive"} == needs_no_gpu
    assert "__global__" in cotensor("show", result["campaign"], "--source").stdout


def test_without_a_compiler_the_exit_code_says_so(write):
    assert "no C compiler" in cotensor("run", write(), code=3, env=os.environ | {"CC": "no-such-compiler"}).stderr


def test_a_constraint_that_nothing_meets_admits_nothing(write):
    result = cotensor_json("run", write(constraints={"latency": "1 ns"}), "--evaluations", 2, code=1)
    assert (result["status"], result["designs"]) == ("rejected", []) and "over the limit of 1 ns" in result["reason"]


def test_an_output_that_ignores_its_input_is_admitted_with_a_warning(write):
    done = cotensor("run", write(compute="y = x - mean(x, -1, keepdims=True)", shapes=[{"n": 1}]), "--evaluations", 1)
    assert "output 'y' does not depend on the input" in done.stderr and "does not depend" in done.stdout
    assert "The baseline is NumPy" in done.stdout


def test_audit_fails_when_the_tail_is_cut_off(write, home):
    cotensor("run", write(), "--evaluations", 1)
    with closing(sqlite3.connect(Home(home).ledger)) as connection:
        connection.executescript(
            "DROP TRIGGER events_no_delete; DELETE FROM events WHERE sequence = (SELECT max(sequence) FROM events)"
        )
    assert "cut off" in cotensor("audit", "--rebuild", code=1).stdout


@pytest.mark.gpu
def test_two_objectives_give_a_pareto_set(write):
    settings = {
        "dims": {"rows": 8192, "n": 4096},
        "shapes": None,
        "objectives": ["latency", "energy"],
        "target": "cuda",
    }
    designs = cotensor_json("run", write(**settings), "--evaluations", 3)["designs"]
    points = [(design["metrics"]["latency"]["value"], design["metrics"]["energy"]["value"]) for design in designs]
    assert points and points == sorted(points) == sorted(points, key=lambda point: -point[1])


def test_a_tuning_shape_that_cannot_fit_is_refused_with_a_remedy(write):
    done = cotensor("run", write(dims={"rows": 1 << 24, "n": 1 << 20}, shapes=None), code=3)
    assert "of memory is free. Tune for a smaller size" in done.stderr
