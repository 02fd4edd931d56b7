"""What each released version stored still opens whole. `make.py` made the archives, and none may be made again."""

import json
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import cotensor as api
from cotensor.campaigns import Campaigns
from cotensor.service.service import Service
from cotensor_store.reader import decode
from support.builds import share_builds
from support.cli import cotensor, cotensor_json

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        for entry in archive:
            (path := tmp_path / "stored" / entry.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(entry).read())
    return tmp_path / "stored"


@pytest.fixture
def contents(stored, home):
    """Of the ledger, which becomes this test's own."""
    shutil.copytree(stored / "home", home)
    return json.loads((stored / "contents.json").read_text())


def test_the_first_release_is_among_them():
    assert "0.1.0.tar.xz" in [path.name for path in ARCHIVES]


def test_every_event_reads_and_the_audit_passes_before_and_after_a_rebuild(contents):
    with Campaigns() as campaigns:
        assert Counter(decode(row).record.kind for row in campaigns.reader.rows()) == contents["kinds"]
    for flags in ([], ["--rebuild"]):
        audit = cotensor_json("audit", *flags)
        assert audit["ok"] and audit["events"] == sum(contents["kinds"].values()) and audit["signed"]


def test_every_campaign_and_design_is_shown_under_its_own_id(contents):
    """They may well be stale by now."""
    assert {item["campaign"] for item in cotensor_json("list")["campaigns"]} == contents["designs"].keys()
    with Campaigns() as campaigns:
        session = Service(campaigns).local()
        for campaign, designs in contents["designs"].items():
            assert session.campaign(campaign).campaign == campaign and campaign in session.report(campaign)
            for design in designs:
                found = session.dossier(design).design
                assert found.id == design and all(map(session.artefact, found.sources.values()))
    deployments = cotensor_json("deployments")["deployments"]
    assert sorted(len(item["moves"]) for item in deployments) == [1, 2]
    for design in (item["moves"][0]["design"] for item in deployments):
        assert design in cotensor("show", design).stdout and "It is a fixture" in cotensor("show", design).stdout
    (comparison, *_) = cotensor_json("compare")["comparisons"]
    assert cotensor_json("compare", comparison["comparison"])["arms"] and cotensor_json("learn", "--list")["policies"]


@pytest.mark.parametrize("target", ["cpu", "accelerator"])
def test_a_bundle_passes_its_audit(stored, target):
    (key,) = stored.glob("home/trusted/*.pub")
    found = cotensor_json("audit", stored / target, "--trust", key, "--any-device")
    assert found["ok"] and found["target"] == target


@pytest.mark.usefixtures("precompiled_verilator")
def test_the_accelerators_bundle_runs_whatever_verilog_is_installed(stored, home, monkeypatch):
    monkeypatch.setattr("cotensor_tools.hardware.driver.print_verilog", lambda _: "module other; endmodule")
    share_builds(home)
    run = api.load(stored / "accelerator", trust=next(stored.glob("home/trusted/*.pub")))
    x, w = np.split(np.random.default_rng(0).integers(-128, 128, (14, 20), np.int8), [5])
    assert np.array_equal(run(x, w), np.clip(x.astype(int) @ w.T >> 7, 0, 127))


def test_the_processors_bundle_runs_or_says_what_this_one_lacks(stored):
    try:
        squares = api.load(stored / "cpu", trust=next(stored.glob("home/trusted/*.pub")))
    except api.UnavailableError as error:
        assert "was admitted on" in error.cause
    else:
        assert squares(np.full((3, 64), 2, np.float32)).tolist() == [256] * 3
