"""Accelerator campaigns, run as a user would."""

import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import cotensor as api
from cotensor_tools.hardware import driver
from support.builds import share_builds
from support.cli import cotensor, cotensor_json, start
from support.hardware import SMALL
from support.libraries import LIBRARY, needs_timer
from support.regions import campaign

TABLE = """Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,
first, 12, 12, 3, 3, 3, 8, 1,
second, 6, 6, 3, 3, 8, 8, 1,
again, 6, 6, 3, 3, 8, 8, 1,
too deep, 1, 1, 1, 1, 200000, 2, 1,
"""
LINEAR = {"x": "i8[tokens, 20]", "w": "i8[9, 20]", "bias": "i32[9]"}, "y = relu(x @ w.T + bias) >> 7", {"y": "i8"}


@pytest.fixture
def shared_builds(home, precompiled_verilator):
    share_builds(home)


@pytest.fixture
def linear(tmp_path):
    def write(**settings):
        settings = {"target": "accelerator", "space": SMALL | {"mapping": "latency"}, **settings}
        (path := tmp_path / "linear.json").write_text(campaign(*LINEAR, {"tokens": {"max": 50}}, **settings))
        return path

    return write


def test_a_network_gets_an_accelerator_and_says_what_it_leaves_out(tmp_path, shared_builds):
    (tmp_path / "net.csv").write_text(TABLE)
    pins = ", ".join(f"{name}: {value}" for name, value in (SMALL | {"mapping": "latency"}).items())
    (file := tmp_path / "net.yaml").write_text(f"workload: net.csv\nspace: {{{pins}}}\nbudget: {{evaluations: 1}}\n")
    result = cotensor_json("run", file)
    assert (result["target"], result["evaluations"], result["layers"]) == ("accelerator", 1, 3)
    assert [(layer["name"], layer["macs"]) for layer in result["unsupported"]] == [("too deep", 400_000)]
    (design,) = result["designs"]
    first, second = (shape["metrics"]["cycles"]["value"] for shape in design["shapes"])
    cycles, cells = design["metrics"]["cycles"]["value"], design["config"]["rows"] * design["config"]["cols"]
    assert cycles == first + 2 * second == pytest.approx(design["metrics"]["predicted_cycles"]["value"], rel=0.03)
    assert design["metrics"]["utilisation"]["value"] == pytest.approx(result["macs"] / cells / cycles)
    assert {item["result"] for item in design["obligations"]} == {"pass"}

    text = cotensor("show", result["campaign"]).stdout
    assert "3 layers (40,032 MACs); 1 more (400,000 MACs) cannot run" in text and "second ×2" in text
    source = cotensor("show", design["id"], "--source").stdout
    assert f"parameter ROWS = {SMALL['rows']}," in source and "// EXECUTE " in source
    assert cotensor_json("audit")["ok"]
    again = cotensor_json("run", file)
    assert again["reused"] >= 2 and again["designs"][0]["metrics"]["cycles"]["value"] == cycles
    with pytest.raises(api.InputError, match="has 4 layers"):
        api.optimize(file)


def test_optimize_returns_a_call_that_runs_the_rtl_and_its_bundle_runs_in_plain_verilator(
    linear, shared_builds, tmp_path, monkeypatch
):
    run, generator = api.optimize(linear(), evaluations=1), np.random.default_rng(0)
    w, bias = generator.integers(-128, 128, (9, 20), np.int8), generator.integers(-9999, 9999, 9, np.int32)
    for tokens in (50, 1, 13):
        x = generator.integers(-128, 128, (20, tokens), np.int8).T
        expected = np.clip((x.astype(int) @ w.T + bias) >> 7, 0, 127)
        assert (result := run(x, w, bias)).dtype == np.int8 and np.array_equal(result, expected)
    with pytest.raises(api.GuardError, match="not i8"):
        run(x.astype(np.uint8), w, bias)

    cotensor("approve", run.design, "--reason", "fine")
    cotensor("export", run.design, bundle := tmp_path / "the bundle")
    assert np.array_equal(api.load(bundle)(x, w, bias), expected)
    with monkeypatch.context() as patch, pytest.raises(api.UnavailableError, match="other programs"):
        patch.setattr(driver, "encode", lambda instruction: bytes(64))
        api.load(bundle)
    assert "no C++ compiler" in cotensor("audit", bundle, code=3, env=os.environ | {"CXX": "no-such"}).stdout
    if not shutil.which("verilator"):
        pytest.skip("Verilator is not installed")
    # Two cases that must fail go beside the real one, so that one build serves all three.
    cases = bundle / "testbench"
    name, cycles, rest = (cases / "cases.txt").read_text().split(" ", 2)
    (cases / "cases.txt").write_text(f"{name} {cycles} {rest}{name} {int(cycles) + 1} {rest}wrong {cycles} {rest}")
    shutil.copy(cases / f"{name}.image", cases / "wrong.image")
    output = (cases / f"{name}.expected").read_bytes()
    assert len(set(output)) > 20
    (cases / "wrong.expected").write_bytes(output[:-1] + bytes([output[-1] ^ 1]))
    unoptimised = ["-MAKEFLAGS", "OPT_FAST=-O0 OPT_GLOBAL=-O0"]
    done = subprocess.run(
        ["sh", cases / "run.sh", *unoptimised], capture_output=True, text=True, env={"PATH": os.environ["PATH"]}
    )
    right, late, wrong = done.stdout.splitlines()
    assert (done.returncode, right) == (1, f"PASS {name}: 450 bytes of output in {cycles} cycles"), done.stderr
    assert late.startswith(f"FAIL {name}: it should end after") and wrong == "FAIL wrong: the output differs"


def test_when_nothing_fits_the_nearest_miss_is_shown(linear, shared_builds):
    done = cotensor("run", linear(constraints={"area": "0.001 mm2"}), code=1)
    assert "the nearest miss fails area_limit" in done.stderr
    assert f"rows={SMALL['rows']}" in done.stdout and "over the limit of 0.001 mm²" in done.stdout


@needs_timer
def test_a_pinned_clock_that_is_missed_names_the_slack_and_the_path(linear, shared_builds):
    technology = {"liberty": str(LIBRARY), "node": "180 nm", "clock": "500 MHz", "corner": "slow"}
    result = cotensor_json("run", linear(technology=technology, space=SMALL | {"effort": "area"}), code=1)
    assert (result["status"], result["evaluations"]) == ("rejected", 1)
    assert re.search(r"500 MHz is missed, with a slack of -\d.* from \S+ to \S*requantiser\S*, takes", result["reason"])
    assert "(typical, 1.8 V, 25 °C), corner slow" in result["reason"]


def test_a_float_region_is_refused_at_its_line(tmp_path):
    (path := tmp_path / "float.json").write_text(campaign({"x": "f32[4, 4]"}, "y = x @ x"))
    assert (
        "float.json:2: the accelerator target can run nothing"
        in cotensor("run", path, "--target", "accelerator", code=2).stderr
    )


def test_without_a_compiler_it_is_inconclusive(linear, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "no C++ compiler" in cotensor_json("run", linear(), code=3)["reason"]


def tools_at_work(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found += [process] * os.readlink(process / "cwd").startswith(str(folder))
    return found


@pytest.mark.parametrize("how", ["cancel", "interrupt"])
def test_a_build_stops_at_once_and_leaves_no_process(linear, tmp_path, monkeypatch, how):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    process = start("run", linear(space={"rows": 48, "cols": 48, "bus_bits": 256}))
    identifier = process.stderr.readline().partition("campaign ")[2][:12]
    while not tools_at_work(scratch):
        assert process.poll() is None
        time.sleep(0.05)
    cotensor("cancel", identifier) if how == "cancel" else process.send_signal(signal.SIGINT)
    process.communicate(timeout=15)
    assert cotensor_json("show", identifier)["status"] == {"cancel": "cancelled", "interrupt": "interrupted"}[how]
    assert not tools_at_work(scratch) and not list(scratch.iterdir())
