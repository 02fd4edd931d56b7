"""Results as CSV, as T4, and as FlashInfer-Bench solutions and traces."""

import csv
import json
import math
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from cotensor.campaigns import Campaigns
from cotensor.files import CampaignFile
from cotensor.importers.problems.definitions import read_definition
from cotensor.importers.problems.recognition import Permit
from cotensor.importers.problems.workloads import Origin, Tolerance
from cotensor.reports.command import report
from cotensor.reports.evaluations import Evaluation, Results, Standing
from cotensor.reports.solution import solution_of
from cotensor.reports.tables import as_csv, as_t4
from cotensor.reports.traces import compare
from cotensor_store.home import Home
from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.runtime.design import Design
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.errors import InputError
from cotensor_world.records import Tool
from cotensor_world.targets import TARGETS, design_space
from support import cli
from support.problems import REFERENCE, dataset, definition, leaving, tensor, workload
from support.regions import campaign, read

ROWS = (1, 5)
PRODUCT = definition(
    name="gemm_n64_k128",
    op_type="gemm",
    axes={"M": {"type": "var"}, "N": {"type": "const", "value": 64}, "K": {"type": "expr", "expression": "2 * N"}},
    inputs={"A": tensor("M", "K", dtype="float16"), "B": tensor("N", "K", dtype="float16")},
    outputs={"C": tensor("M", "64", dtype="float16")},
    reference="def run(A, B):\n    return A @ B.T\n",
)
PRODUCTS = [{"axes": {"M": rows}} for rows in (3, 300)]


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """A folder, and the campaign on the definition in it, whose reference leaves a mark when it is loaded."""
    folder = tmp_path_factory.mktemp("searched")
    path = dataset(folder, definition(reference=leaving(folder / "ran") + REFERENCE), list(map(workload, ROWS)))
    with Campaigns(Home(folder / "home")) as campaigns:
        return folder, campaigns.run(CampaignFile(path, Overrides("cpu", evaluations=2), permit=Permit(True)))


@pytest.fixture
def name(searched, monkeypatch):
    monkeypatch.setenv("COTENSOR_HOME", str(searched[0] / "home"))
    return searched[1]


def lines(folder, part):
    (path,) = folder.glob(f"{part}/*/*.jsonl")
    return list(map(json.loads, path.read_text().splitlines()))


def unpacked(sources, folder):
    for source in sources:
        (folder / source["path"]).write_text(source["content"])
    return runpy.run_path(str(folder / "main.py"))


def test_csv_and_t4_hold_every_timing_and_replay_reads_t4_back(name, tmp_path):
    timed = sorted(seen.outcome.metrics["latency"].value for _, seen in cli.timings())
    cli.cotensor("report", name, "--output", table := tmp_path / "out.CSV")
    rows = list(csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines()))
    assert len(timed) >= 3 and sorted(float(row["latency (s)"]) for row in rows) == timed
    assert sorted(row["task"] for row in rows if row["verdict"] == "admitted") == ["rows=1", "rows=5"]
    cli.cotensor("report", name, "--output", t4 := tmp_path / "out.json")
    results = json.loads(t4.read_text())["results"]
    assert sorted(result["measurements"][0]["value"] for result in results) == [1e3 * seconds for seconds in timed]
    assert sum(result["correctness"] for result in results) == len(ROWS)
    (replayed,) = cli.cotensor_json("replay", t4, "--search", "random")["runs"]
    assert len(set(replayed["evaluated"])) == len(timed)


def test_a_failure_holds_no_time_and_text_is_no_formula():
    text = '=HYPERLINK("x");+1\n@cmd'
    settings = {"metrics": {}, "samples": (), "compile_seconds": None, "reused": False, "superseded": False}
    settings["timing_seconds"] = 0.0
    failed = Evaluation("", "c", "-me", text, "d", {"k": -1}, Tool.COMPILE, Standing.UNCHECKED, "\t=1+1", **settings)
    results = Results("c", read(campaign({"x": "f32[4]"}, "y = x + 1")), [failed], None)
    (row,) = csv.DictReader(as_csv(results).splitlines())
    assert (row["task"], row["author"], row["failure"]) == ("'=HYPERLINK(\"x\");'+1 @cmd", "'-me", "'=1+1")
    assert (row["config.k"], row["latency (s)"], row["status"]) == ("-1", "", "failed")
    (result,) = json.loads(as_t4(results))["results"]
    assert (result["invalidity"], result["times"]) == ("compile", {"framework": 0.0, "runtimes": []})


def test_a_solution_needs_no_trust_and_builds_and_runs_from_its_own_files(searched, name, tmp_path):
    import torch

    (mark := searched[0] / "ran").unlink(missing_ok=True)
    done = cli.cotensor("report", name, "--format", "flashinfer", "--output", folder := tmp_path / "set")
    assert "add --trust-code" in done.stderr and not mark.exists() and not (folder / "traces").exists()
    (solution,) = (json.loads(path.read_text()) for path in folder.glob("solutions/rmsnorm/norm_h16/*.json"))
    assert (solution["definition"], solution["spec"]["entry_point"]) == ("norm_h16", "main.py::run")
    assert "import cotensor" not in json.dumps(solution) and "from cotensor" not in json.dumps(solution)
    run = unpacked(solution["sources"], tmp_path)["run"]
    x, weight, y, scale = torch.randn(16, 3).T, torch.randn(16), torch.zeros(3, 16), torch.zeros(3, 2)[:, 0]
    with pytest.raises(ValueError, match="scalar is outside"):
        run(x, weight, 1.0, y, scale)
    with pytest.raises(ValueError, match="dimension is outside"):
        run(torch.ones(6, 16), weight, 2e-5, torch.zeros(6, 16), torch.zeros(6))
    with pytest.raises(ValueError, match="argument 2 must be"):
        run(x, weight.half(), 2e-5, y, scale)
    assert not y.any()
    run(x, weight, 2e-5, y, scale)
    torch.testing.assert_close(scale, torch.rsqrt(x.square().mean(1) + 2e-5))
    torch.testing.assert_close(y, x * scale[:, None] * weight)


def test_traces_are_of_every_workload_and_are_added_to_a_dataset_that_is_there(name, tmp_path):
    before = (path := dataset(tmp_path)).read_text()
    (earlier := tmp_path / "traces/rmsnorm/norm_h16.jsonl").parent.mkdir(parents=True)
    earlier.write_text('{"solution": "theirs"}')
    report(None, name, tmp_path, "flashinfer", True, False)
    theirs, *ours = lines(tmp_path, "traces")
    assert theirs == {"solution": "theirs"} and path.read_text() == before
    assert [trace["workload"] for trace in ours] == list(map(workload, ROWS))
    for trace in ours:
        found, times = trace["evaluation"], trace["evaluation"]["performance"]
        assert (tmp_path / f"solutions/rmsnorm/norm_h16/{trace['solution']}.json").exists()
        assert found["status"] == "PASSED" and found["correctness"]["max_absolute_error"] < 1e-4
        assert times["speedup_factor"] == times["reference_latency_ms"] / times["latency_ms"]


@pytest.mark.parametrize(
    ("value", "ratio", "passes"), [(1.009, 1, True), (1.02, 1, False), (9, 0.5, True), (math.nan, 0, False)]
)
def test_a_trace_compares_as_the_benchmarks_do(value, ratio, passes):
    import torch

    errors, passed = compare([torch.tensor([1, value])], [torch.ones(2)], Tolerance(required_matched_ratio=ratio))
    assert passed is passes
    written = json.loads(errors.model_dump_json())["max_absolute_error"]
    assert written == ("NaN" if math.isnan(value) else pytest.approx(value - 1, rel=1e-3))


def test_a_report_that_cannot_be_made_says_why(name, tmp_path):
    (file := tmp_path / "file").write_text("kept")
    for server, output, form, said in (
        (None, None, "cvs", "csv"),
        (None, file, "flashinfer", "the format is a folder"),
        (None, file / "below", "flashinfer", "cannot be written"),
        ("a server", None, "flashinfer", "a server never runs"),
    ):
        with pytest.raises(InputError, match=said):
            report(server, name, output, form, False, False)
    assert file.read_text() == "kept"


def test_the_solution_for_a_gpu_builds_the_admitted_cubins_and_its_launcher(tmp_path):
    file = CampaignFile(dataset(tmp_path, PRODUCT, PRODUCTS), Overrides("cuda"), permit=Permit(True))
    contract, device, toolchain = file.contract, TARGETS["cuda"].assumed_device, KERNEL_TOOLCHAINS["cuda"]
    designs, space = design_space(contract, device)
    candidate, (layer,) = designs.candidate(space.resolve({})), contract.workload
    builds = [toolchain.build_variant(layer.source, v, device) for v in (candidate.variants[0], *candidate.fallbacks)]
    design = Design("d", {layer.name: [build.executable for build in builds]}, device, False, contract.wiring)
    origin = Origin.model_validate_json(file.attachments[0])
    texts = {build.record.binary: build.source for build in builds}
    solution = solution_of(design, "cuda", read_definition(origin.definition), origin, texts)
    assert unpacked(solution.model_dump()["sources"], tmp_path)["DESIGN"].build(tmp_path).exists()
    assert [path.read_bytes() for path in sorted(tmp_path.glob("*.bin"))] == [build.binary.content for build in builds]


@pytest.mark.gpu
def test_a_product_is_admitted_and_its_solution_passes_on_a_gpu(tmp_path, with_torch):
    dataset(tmp_path, PRODUCT, PRODUCTS)
    script = Path(__file__).parents[2] / "benchmarks/flashinfer.py"
    command = [sys.executable, script, tmp_path, "--target", "cuda", "--evaluations", "1", "--traces", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "tested at 2 of its 2" in done.stdout, done.stdout + done.stderr
    assert [trace["evaluation"]["status"] for trace in lines(tmp_path / "out", "traces")] == ["PASSED"] * 2
