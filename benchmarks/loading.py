"""What `import cotensor` and `cotensor.load` cost a fresh process that has no ledger.

python benchmarks/loading.py [--target cuda|cpu] [--runs N] [CAMPAIGN_FILE]

For `cuda`, CuPy is imported first and its time is given apart. The driver starts inside `load`, and counts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

CHILD = """
import json, sys, time
marks = [time.perf_counter()]
if sys.argv[1] == "cuda":
    import cupy
marks.append(time.perf_counter())
import cotensor
marks.append(time.perf_counter())
cotensor.load(*sys.argv[2:])
marks.append(time.perf_counter())
print(json.dumps([b - a for a, b in zip(marks, marks[1:])]))
"""


def python(home, *arguments):
    environment = os.environ | {"COTENSOR_HOME": str(home)}
    return subprocess.check_output([sys.executable, *map(str, arguments)], env=environment, text=True)


def exported(file, target, folder):
    """The bundle, and its signer's key."""
    command = (folder / "home", "-m", "cotensor")
    campaign = json.loads(python(*command, "run", file, "--target", target, "--evaluations", 1, "--json"))["campaign"]
    python(*command, "approve", campaign, "--reason", "for a benchmark", "--yes")
    python(*command, "export", campaign, folder / "bundle")
    (folder / "key.pem").write_text(python(*command, "key", "show"))
    return folder / "bundle", folder / "key.pem"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", default=Path(__file__).parents[1] / "platform/cotensor/examples/demo.yaml")
    parser.add_argument("--target", choices=("cuda", "cpu"), default="cpu")
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        places = exported(options.file, options.target, folder := Path(name))
        runs = [json.loads(python(folder / "empty", "-c", CHILD, options.target, *places)) for _ in range(options.runs)]
    samples = dict(zip(("import cupy", "import cotensor", "load"), zip(*runs, strict=True), strict=True))
    samples["import cotensor and load"] = [ours + loading for _, ours, loading in runs]
    for what, seconds in list(samples.items())[options.target == "cpu" :]:
        print(f"{what:<26}median {statistics.median(seconds):.3f} s, from {min(seconds):.3f} to {max(seconds):.3f}")


if __name__ == "__main__":
    main()
