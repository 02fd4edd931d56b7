import json
import subprocess
import sys
from pathlib import Path

from support import kernel_mutants
from support.cli import cotensor_json

FOLDER = Path(__file__).parents[2] / "benchmarks"


def test_every_benchmark_can_be_imported():
    names = [path.stem for path in FOLDER.glob("*.py") if "\nimport torch" not in path.read_text()]
    assert "kernels" in names
    subprocess.run([sys.executable, "-c", f"import {', '.join(names)}"], cwd=FOLDER, check=True)


def test_a_failed_simulation_ends_the_accelerator_benchmark_with_its_reason():
    script = """
import accelerator
from cotensor_verifiers.findings import Finding
from cotensor_world.records import Result

accelerator.Trial.run = lambda trial, *_: setattr(trial, "failure", ("numerics", Finding(Result.FAIL, "y is wrong")))
accelerator.simulate([(accelerator.REFERENCE, accelerator.product_layer("p", (8, 8), (8, 8)).source, "latency")])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=FOLDER, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "y is wrong\n")


def test_mutants_are_judged_and_a_recorded_escape_fails_the_run(tmp_path):
    escape = {"kind": "kernels", "number": 1, "seed": 0, "target": "cpu", "label": "planted", "status": "admitted"}
    escape |= {"objections": {}, "fault": "y is wrong", "allclose": True}
    (results := tmp_path / "results.jsonl").write_text(json.dumps(escape) + "\n")
    command = [sys.executable, FOLDER / "mutants.py", "kernels=2", "schedules=1", "proofs=1", "--results", results]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "Escapes:\n- kernels 1, planted" in done.stdout, done.stderr
    _, kernel, schedule, proof = map(json.loads, results.read_text().splitlines())
    assert all(mutant["fault"] and mutant["status"] == "rejected" for mutant in (kernel, schedule))
    assert proof["status"] == "proved"


def test_no_mutant_for_a_gpu_changes_what_a_loop_or_a_barrier_depends_on():
    lines = [
        "const int half = threads / 2;",
        "const int step = half + 1;",
        "const int warp = lane / 32;",
        "for (int i = 0; i < 9; i += step) {",
        "    if (warp < 3) {",
        "        __syncthreads();",
        "    }",
        "    if (i < 5) {",
        "        y[i] = x[i] + 1.0f;",
        "    }",
        "}",
    ]
    free, ending = ({m.line for m in kernel_mutants.mutants("\n".join(lines), ending=flag)} for flag in (False, True))
    assert ending == {6, 8, 9} and free == ending | {1, 2, 3, 4, 5}


def test_the_search_experiment_holds_each_shape_out_and_only_its_unfiltered_arm_takes_the_planted_records():
    command = [sys.executable, FOLDER / "search_experiment.py", "planted", "--seeds", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "| 8192x2048 | 288 |" in done.stdout, done.stderr
    (listed,) = cotensor_json("compare")["comparisons"]
    filtered, unfiltered, _ = (arm["transfer"] for arm in cotensor_json("compare", listed["comparison"])["arms"])
    assert (filtered["priors"]["value"], filtered["false_transfer"]["value"]) == (4, 0)
    assert unfiltered["false_transfer"]["value"] > 0.25
