"""The search experiment: `cotensor compare` on the spaces that record_spaces.py measured. It needs no GPU.

    python benchmarks/search_experiment.py [PART ...] [--seeds N]

Each shape is held out in turn. `roles` needs a model, and runs only if it is named. Use an empty COTENSOR_HOME.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

FOLDER = Path(__file__).parent / "spaces"
ROWS, COLUMNS = sorted(FOLDER.glob("rows_*.json.gz")), sorted(FOLDER.glob("columns_*.json.gz"))
SEARCHERS = ("guided", "guided:cold", "tpe", "evolution", "random")
FILTERS = ("guided", "guided:unfiltered", "guided:cold")
COMPILER = ("one_pass", "split")


def read(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def interaction(times):
    """The most that is lost by keeping the kernel choices that were best under other compiler choices."""
    tables = defaultdict(dict)
    for point, time in times:
        kernel = tuple((name, value) for name, value in point.items() if name not in COMPILER)
        tables[tuple(point[name] for name in COMPILER)][kernel] = time
    favourites = [min(table, key=table.get) for table in tables.values()]
    return max(table[kept] / min(table.values()) for table in tables.values() for kept in favourites if kept in table)


def describe_spaces():
    print("| Shape | Points | Best, µs | Median over best | Within 3% of it | Interaction |\n|---|--:|--:|--:|--:|--:|")
    for path in ROWS:
        points = [(found["configuration"], found["measurements"][0]["value"] * 1e3) for found in read(path)["results"]]
        times, shape = sorted(time for _, time in points), path.name.split(".")[0].removeprefix("rows_")
        near, median = sum(time <= 1.03 * times[0] for time in times), statistics.median(times) / times[0]
        print(f"| {shape} | {len(times)} | {times[0]:.1f} | {median:.1f}× | {near} | {interaction(points):.2f}× |")


def without_provenance(path, folder):
    """A copy that has only its points and times, so that no cost model applies."""
    document = read(path)
    del document["metadata"]["provenance"]
    (copy := folder / path.stem).write_text(json.dumps(document))
    return copy


def flags(spaces, priors, arms, seeds, *others):
    named = [*(f"--prior={prior}" for prior in priors), *(f"--search={arm}" for arm in arms)]
    return [*map(str, spaces), *named, f"--seeds={seeds}", *others]


def parts(folder, seeds):
    bare = [without_provenance(path, folder) for path in ROWS]
    return {
        "searchers": flags(ROWS, ROWS, SEARCHERS, seeds or 20),
        "bare": flags(bare, bare, SEARCHERS, seeds or 20),
        "planted": flags(ROWS, [*ROWS, *COLUMNS], FILTERS, seeds or 20),
        "planted-only": flags(ROWS, COLUMNS, FILTERS, seeds or 20),
        "roles": flags(ROWS, ROWS, ("agents", "single-agent", "guided"), seeds or 1, "--evaluations=12", "--batch=4"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="searchers, bare, planted, planted-only or roles")
    parser.add_argument("--seeds", type=int, metavar="N", help="Default: 20, or 1 for roles")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        known = parts(Path(folder), options.seeds)
        for name in set(options.parts) - known.keys():
            parser.error(f"there is no part {name}")
        describe_spaces()
        for name in options.parts or [name for name in known if name != "roles"]:
            print(f"\n## {name}\n", flush=True)
            if status := subprocess.call([sys.executable, "-m", "cotensor", "compare", *known[name]]):
                sys.exit(status)


if __name__ == "__main__":
    main()
