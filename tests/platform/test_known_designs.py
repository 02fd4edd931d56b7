"""`optimize` finds a design that the ledger has, builds it on demand, and runs only bytes that a verdict names."""

import os
import shutil

import numpy as np
import pytest

import cotensor as api
from cotensor_tools import kernels
from support.cli import cotensor, cotensor_json, timings
from support.regions import campaign

X = np.arange(64, dtype=np.float32)


@pytest.fixture
def file(tmp_path):
    def written(**settings):
        text = campaign({"x": "f32[64]"}, "y = 2 * x", target="cpu", budget={"evaluations": 2}, **settings)
        (path := tmp_path / "twice.json").write_text(text)
        return path

    return written


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """One that logs its runs, and whose flags can change behind its version."""
    (script := tmp_path / "cc").write_text(
        f'#!/bin/sh\necho >> {tmp_path}/runs\nexec {shutil.which("cc")} "$@" $(cat {tmp_path}/flags)\n'
    )
    script.chmod(0o755)
    (tmp_path / "flags").write_text("")
    monkeypatch.setenv("CC", str(script))
    caches = (kernels.cc._compiler, kernels.cc.command, kernels.cc.version)
    for cached in caches:
        cached.cache_clear()
    yield lambda: os.path.getsize(tmp_path / "runs")
    for cached in caches:
        cached.cache_clear()


def verdicts():
    from cotensor.campaigns import Campaigns

    with Campaigns() as campaigns:
        return [j for row in campaigns.reader.campaigns() for j in campaigns.reader.history(row.id).judgements]


def test_a_known_design_is_rebuilt_and_if_need_be_rechecked_but_never_searched_again(file, compiler, tmp_path):
    first = api.optimize(file())
    timed, judged = timings(), len(verdicts())
    kernel, runs = api.optimize(file(), evaluations=1), compiler()
    assert kernel.design == first.design and (kernel(X) == 2 * X).all() and len(verdicts()) == judged
    assert compiler() > runs

    (tmp_path / "flags").write_text("-O0")
    assert (api.optimize(file())(X) == 2 * X).all()
    *_, before, after = (verdict for verdict in verdicts() if verdict.design == kernel.design)
    assert after.builds != before.builds and all(c.origin is None for c in after.checks if c.counts.get("draws"))
    assert (api.optimize(file())(X) == 2 * X).all() and len(verdicts()) == judged + 1
    assert timings() == timed and len(cotensor_json("list")["campaigns"]) == 1

    assert cotensor("reject", kernel.design, "--reason", "too slow").returncode == 0
    with pytest.raises(api.CotensorError, match="decided to reject"):
        api.optimize(file())


def test_a_certified_design_runs_the_admitted_bytes_and_never_adapts(file, compiler):
    kernel, runs = api.optimize(file(policy={"mode": "certified"})), compiler()
    assert (kernel(X) == 2 * X).all() and compiler() == runs
    assert kernel.calibration == "off" and "frozen" in str(kernel.explain(X))
    with pytest.raises(api.CotensorError, match="frozen"):
        kernel.calibration = "on"
