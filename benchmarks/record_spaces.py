"""Measures the search experiment's spaces on a GPU, and writes them to benchmarks/spaces as small T4 files.

    python benchmarks/record_spaces.py [--output FOLDER]

Each shape of rows.yaml is a campaign that times every legal point. Each shape of columns.yaml is an ordinary one. They
run side by side in one ledger, so their timings take turns on the device. Use an empty COTENSOR_HOME.
"""

import argparse
import gzip
import json
import subprocess
import sys
from pathlib import Path

from cotensor.connection import connect
from cotensor.reports.evaluations import gather
from cotensor.reports.tables import as_t4

FOLDER = Path(__file__).parent / "spaces"
SHAPES = ((8192, 2048), (2048, 8192), (512, 16384), (128, 65536), (64, 4096))


def slim(document):
    """With each result's time and what the tools spent on it, but not its samples."""
    for result in document["results"]:
        times = result["times"]
        times["framework"] += sum(times.pop("runtimes"))
        result["times"] = {name: round(value, 1) for name, value in times.items()}
        result["measurements"] = [found for found in result["measurements"] if found["name"] != "evidence"]
        del result["timestamp"]
    return document


def write(campaign, path):
    with connect(None) as api:
        document = slim(json.loads(as_t4(gather(api, campaign))))
    path.write_bytes(gzip.compress(json.dumps(document, separators=(",", ":")).encode(), mtime=0))
    print(f"{path.name}: {len(document['results'])} points, from campaign {campaign}", flush=True)


def started(region, rows, width):
    flags = ["--dim", f"rows={rows}", "--dim", f"width={width}", "--json"]
    command = [sys.executable, "-m", "cotensor", "run", FOLDER / f"{region}.yaml", *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=FOLDER, metavar="FOLDER")
    output = parser.parse_args().output
    runs = {(region, *shape): started(region, *shape) for region in ("columns", "rows") for shape in SHAPES}
    for (region, rows, width), process in runs.items():
        result = json.loads(process.communicate()[0])
        if process.returncode:
            sys.exit(f"{region} at {rows} by {width}: {result.get('reason') or result['error']['cause']}")
        write(result["campaign"], output / f"{region}_{rows}x{width}.json.gz")


if __name__ == "__main__":
    main()
