"""The commands that run no campaign, and installation."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from cotensor.examples import ACCELERATOR_DEMO
from cotensor_world.history import dominates
from support.builds import share_builds
from support.cli import cotensor, cotensor_json
from support.regions import campaign

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "add_rmsnorm.yaml"


def test_help_lists_every_command_and_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cotensor", "--help"], capture_output=True, text=True
    )
    assert {"run", "inspect", "demo", "doctor", "list", "show", "resume", "cancel", "audit"} <= set(done.stdout.split())
    assert not re.search(r"\| +(numpy|pydantic|sqlalchemy|langgraph)$", done.stderr, re.MULTILINE)


def test_inspect_gives_the_regions_and_writes_nothing(home):
    result = cotensor_json("inspect", EXAMPLE, "--dim", "tokens=7", cold=True)
    (region,) = result["regions"]
    assert (region["name"], region["macs"], result["unsupported"]) == ("add-rmsnorm", 0, [])
    assert region["inputs"]["eps"] == {"dtype": "f32", "shape": []} and region["outputs"]["h"] == {
        "dtype": "bf16",
        "shape": [7, 4096],
    }
    assert "threads" in cotensor("inspect", EXAMPLE).stdout
    assert not home.exists()


def test_inspect_names_an_accelerators_library_and_corner(tmp_path):
    (path := tmp_path / "a.yaml").write_text(ACCELERATOR_DEMO.read_text() + "technology: {corner: slow}\n")
    assert re.search(r"library +none.*\n +corner +slow \(delays", cotensor("inspect", path).stdout)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.stem)
def test_every_example_resolves(path):
    found = cotensor_json("inspect", path, *["--target", "cuda"] * ("target:" not in path.read_text()))
    assert found["space"] and not found["unsupported"]


@pytest.mark.parametrize("command", ["run", "inspect"])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("budget:", "budgte:", "unknown key 'budgte'. Did you mean 'budget'"),
        ("mean(", "maen(", "unknown function 'maen'. Did you mean 'mean'"),
        ("x + residual", "x + residual.T", "mismatched shapes"),
        (", max: 65536", "", "dimension 'tokens' is unbounded. Give it a max"),
        ("objectives: [latency]", "space: {vector: 3}", "vector cannot be 3. Choose from"),
        ("objectives: [latency]", "space: {vectr: 4}", "Did you mean 'vector'"),
        ("objectives: [latency]", "#" * 200_000, "too large"),
    ],
    ids=lambda text: text[:16],
)
def test_bad_input_exits_2_with_line_cause_and_remedy(tmp_path, command, old, new, words):
    text = EXAMPLE.read_text()
    (path := tmp_path / "bad.yaml").write_text(text.replace(old, new))
    line = text[: text.index(old)].count("\n") + 1
    done = cotensor(command, path, "--json", code=2)
    assert f"{path}:{line}: " in done.stderr and words in done.stderr
    assert json.loads(done.stdout)["error"]["line"] == line


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "absent.yaml"], "No such file"),
        (["run", ROOT], "Is a directory"),
        (["run", "/dev/zero"], "too large"),
        (["run", EXAMPLE, "--dim", "tokens"], "NAME=N"),
        (["run", EXAMPLE, "--dim", "token=4"], "Did you mean 'tokens'"),
        (["run", EXAMPLE, "--target", "tpu"], "unknown target"),
        (["run", EXAMPLE, "--search", "magic"], "guided"),
        (["run", EXAMPLE, "--evaluations", "0"], "from 1"),
        (["show", "feed"], "cotensor list"),
        (["run", EXAMPLE, "--evalutions", "3"], "--evaluations"),
        (["run", EXAMPLE, "--seed", "many"], "See cotensor run --help"),
        (["run"], "Missing argument"),
        (["rnu"], "See cotensor --help"),
    ],
)
def test_a_bad_argument_exits_2(arguments, words):
    done = cotensor(*arguments, "--json", code=2)
    error = json.loads(done.stdout)["error"]
    assert words in done.stderr and words in f"{error['cause']}. {error['remedy']}"


def test_a_workload_may_be_another_file_whose_errors_name_that_file(tmp_path):
    (tmp_path / "campaign.yaml").write_text("workload: parts/double.yaml\n")
    (workload := tmp_path / "parts" / "double.yaml").parent.mkdir()
    workload.write_text("inputs: {x: 'f32[8]'}\ncompute: y = x * 2\noutputs: {y: f32}\n")
    assert cotensor_json("inspect", tmp_path / "campaign.yaml")["regions"][0]["outputs"]["y"]["shape"] == [8]
    workload.write_text(workload.read_text().replace("x * 2", "z * 2"))
    assert f"{workload}:2: unknown name 'z'" in cotensor("inspect", tmp_path / "campaign.yaml", code=2).stderr


def test_doctor_says_what_a_missing_tool_would_add(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    checks = {check["name"]: check for check in cotensor_json("doctor")["checks"]}
    assert checks["processor"]["present"] and not checks["C compiler"]["present"]
    assert "It would add the cpu target" in cotensor("doctor", cold=True).stdout


@pytest.mark.usefixtures("precompiled_verilator")
def test_the_demo_admits_a_kernel_and_an_accelerator_and_ends_with_what_to_try_next(home):
    share_builds(home)
    text = cotensor("demo", cold=True).stdout
    assert "share of limit" in text and "Pareto set, for 1 layer (903,168 MACs)" in text
    assert "cotensor audit" in text.partition("Try next:")[2]
    designs = cotensor_json("show", cotensor_json("list")["campaigns"][0]["campaign"])["designs"]
    scores = [[d["metrics"][name]["value"] for name in ("latency", "area", "energy")] for d in designs]
    assert len(scores) == 2 and scores == sorted(scores) and not dominates(*scores)


def test_the_wheel_runs_a_campaign_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
    hardware = Path("cotensor_tools", "hardware")
    for folder in (hardware / "rtl", hardware / "testbench"):
        assert sorted(os.listdir(tmp_path / "installed" / folder)) == sorted(os.listdir(ROOT / "tools" / folder))
    pages = ("ui/*/web/static/*", "ui/*/web/templates/**/*.html")
    for pattern in (*pages, "platform/cotensor/examples/*.yaml", "tools/*/printing/**/*.*h"):
        for path in ROOT.glob(pattern):  # some of the examples are links
            assert (tmp_path / "installed").joinpath(
                *path.relative_to(ROOT).parts[1:]
            ).read_bytes() == path.read_bytes()
    # A new environment that can see the dependencies, but does not run the link that an editable install leaves.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    (packages / "paths.pth").write_text(f"{tmp_path / 'installed'}\n{sysconfig.get_path('purelib')}\n")
    (tmp_path / "sum.json").write_text(campaign({"x": "f32[64, 64]"}, "y = sum(x, 0)"))
    python = tmp_path / "venv" / "bin" / "python"
    located = subprocess.run(
        [python, "-c", "import cotensor_tools as t; print(t.__file__)"], capture_output=True, text=True, cwd=tmp_path
    )
    assert located.stdout.startswith(str(tmp_path))
    done = subprocess.run(
        [python, "-m", "cotensor", "run", "sum.json", "--evaluations", "1", "--json"], capture_output=True, cwd=tmp_path
    )
    result = json.loads(done.stdout)
    assert result["status"] == "admitted"
    subprocess.run([python, "-m", "cotensor", "report", result["campaign"]], check=True, cwd=tmp_path)
    assert "Why the winner won" in (tmp_path / f"cotensor-{result['campaign']}.html").read_text()
