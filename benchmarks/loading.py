"""What `import cotensor` and `cotensor.load` cost a fresh process that has no ledger.

python benchmarks/loading.py [--target cuda|cpu] [--runs N] [CAMPAIGN_FILE]

For `cuda`, CuPy is first imported and made to start the driver, as any use of it would. Both times are given apart.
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
steps = {}
if sys.argv[1] == "cuda":
    steps = {"import cupy": "import cupy", "start the driver": "cupy.cuda.runtime.getDevice()"}
steps["import cotensor and load"] = "import cotensor; cotensor.load(*sys.argv[2:])"
seconds = {}
for name, code in steps.items():
    began, used = time.perf_counter(), time.process_time()
    exec(code)
    seconds[name] = time.perf_counter() - began, time.process_time() - used
print(json.dumps(seconds))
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
    for what in runs[0]:
        wall, used = zip(*(run[what] for run in runs), strict=True)
        spread = f"from {min(wall):.3f} to {max(wall):.3f}"
        print(
            f"{what:<26}median {statistics.median(wall):.3f} s, {spread}; {statistics.median(used):.3f} s of processor"
        )


if __name__ == "__main__":
    main()
