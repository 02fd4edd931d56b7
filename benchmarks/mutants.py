"""Plants faults in kernels, schedules, programs and RTL, and has the verifier judge each. Then right designs.

python benchmarks/mutants.py [KIND[=COUNT] ...] [--target cpu] [--seed 0] [--minutes 5] [--results mutants.jsonl]

The kinds are kernels (generated text) and written (hand-written C), both judged as foreign; schedules; programs; rtl;
right; and proofs, which times those of the suite's schedules.

Whether a mutant breaks its contract is decided by an oracle that is not told the verdict. Each result is added to the
file at once, and a second run goes on from there. The kinds take turns, so a run that is cut short has some of each.
It exits with 1 if a mutant that breaks its contract was admitted, a right design was rejected, or a trial crashed.
"""

import argparse
import importlib
import json
import os
import statistics
import sys
import time
import traceback
from collections import Counter
from itertools import islice
from pathlib import Path

from mutant_trials import UNBUILT
from support.builds import verilator_compiler

KINDS = {
    "kernels": ("mutant_kernels", 70),
    "written": ("mutant_kernels", 32),
    "schedules": ("mutant_kernels", 60),
    "programs": ("mutant_hardware", 140),
    "rtl": ("mutant_hardware", 28),
    "right": ("mutant_controls", 200),
    "proofs": ("mutant_controls", 1000),
}
"""The module with the generator of that name, and how many trials it gets."""
MUTATED = ("kernels", "written", "schedules", "programs", "rtl")
CRASHED = "crashed"


def wanted(text):
    kind, _, number = text.partition("=")
    if kind not in KINDS or not (number or "0").isdigit():
        raise argparse.ArgumentTypeError(f"{text} is no KIND or KIND=COUNT. The kinds are {', '.join(KINDS)}")
    return kind, int(number or KINDS[kind][1])


def in_turn(counts, seed, target):
    """Each kind's trials, spread evenly through the run."""
    trials = {
        kind: enumerate(islice(getattr(importlib.import_module(KINDS[kind][0]), kind)(seed, target), count))
        for kind, count in counts.items()
        if count
    }
    progress = dict.fromkeys(trials, 0.0)
    while progress:
        kind = min(progress, key=progress.get)
        progress[kind] += 1 / counts[kind]
        if found := next(trials[kind], None):
            yield kind, found[0], *found[1]
        else:
            del progress[kind]


def run(counts, seed, target, path, deadline):
    lines = path.read_text().splitlines() if path.exists() else []
    results = [result for result in map(json.loads, lines) if (result["seed"], result["target"]) == (seed, target)]
    done = {(result["kind"], result["number"]) for result in results}
    for kind, number, label, trial in in_turn(counts, seed, target):
        if time.monotonic() > deadline:
            break
        if (kind, number) not in done:
            result = {"kind": kind, "number": number, "seed": seed, "target": target, "label": label}
            try:
                result |= trial()
            except Exception:  # it is not kept, so the next run tries it again
                results.append(result | {"kind": CRASHED, "objections": {kind: traceback.format_exc(-3)}})
                print(f"{kind} {number}: {traceback.format_exc()}", file=sys.stderr)
                continue
            results.append(result)
            with path.open("a") as file:
                print(json.dumps(result), file=file)
            print(f"{time.strftime('%T')} {kind} {number}: {result['status']}", file=sys.stderr)
    return results


def table(heading, rows):
    for row in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


def listed(title, results):
    if results:
        print(f"{title}:")
        for result in results:
            said = filter(None, [result.get("fault"), *map(": ".join, result["objections"].items())])
            print(f"- {result['kind']} {result['number']}, {' '.join(result['label'].split())}", *said, sep="\n    ")
        print()


def having(results, *statuses):
    return [result for result in results if result["status"] in statuses]


def report_mutants(results):
    """Returns the escapes."""

    def parts(some):
        built = [result for result in some if result["status"] != UNBUILT]
        return [r for r in built if r["fault"]], [r for r in built if not r["fault"]]

    def row(name, some):
        breaking, harmless = parts(some)
        admitted, undecided = (len(having(breaking, status)) for status in ("admitted", "inconclusive"))
        close, passed = sum(result["allclose"] for result in breaking), len(having(harmless, "admitted"))
        figures = (len(breaking), admitted, undecided, close, passed, len(harmless) - passed)
        return name, len(some), len(having(some, UNBUILT)), *figures

    kinds = {kind: some for kind in MUTATED if (some := [result for result in results if result["kind"] == kind])}
    if not (every := [result for some in kinds.values() for result in some]):
        return []
    heading = ["Kind", "Generated", "Not compiling", "Breaking", "Of those, admitted", "inconclusive", "allclose"]
    table(
        [*heading, "No fault seen: admitted", "refused"], [*(row(*pair) for pair in kinds.items()), row("all", every)]
    )
    caught = {kind: Counter(name for r in parts(some)[0] for name in r["objections"]) for kind, some in kinds.items()}
    rows = [(kind, ", ".join(f"{name} {n}" for name, n in names.most_common())) for kind, names in caught.items()]
    table(["Kind", "Obligations that objected to the breaking ones"], rows)
    breaking, harmless = parts(every)
    listed("Escapes", having(breaking, "admitted"))
    listed("Admitted, with no fault seen", having(harmless, "admitted"))
    listed("Refused, with no fault seen", having(harmless, "rejected", "inconclusive"))
    return having(breaking, "admitted")


def report_right(results):
    """Returns those that were rejected."""
    statuses, right = ("admitted", "rejected", "inconclusive"), [r for r in results if r["kind"] == "right"]
    groups = {}
    for result in right:
        groups.setdefault(result["label"].split()[0], []).append(result)
    rows = [
        (name, len(some), *(len(having(some, s)) for s in statuses)) for name, some in (groups | {"all": right}).items()
    ]
    if right:
        table(["Right designs", "Judged", *statuses], rows)
    listed("Right, and rejected", having(right, "rejected"))
    listed("Right, and inconclusive", having(right, "inconclusive"))
    return having(right, "rejected")


def report_proofs(results):
    groups, proofs = {}, [result for result in results if result["kind"] == "proofs"]
    for result in proofs:
        groups.setdefault(result["group"], []).append(result)
    rows = []
    for name, some in sorted(groups.items()):
        worst, median = max(some, key=lambda r: r["seconds"]), statistics.median(r["seconds"] for r in some)
        rows.append(
            (name, len(some), len(having(some, "proved")), f"{median:.2f}", f"{worst['seconds']:.2f}", worst["label"])
        )
    if rows:
        table(["Schedule proofs", "Plans", "Proved", "Median CPU s", "Worst", "Of"], rows)
    listed("Not proved", having(proofs, "unproved"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", type=wanted, metavar="KIND[=COUNT]", help="by default, all")
    parser.add_argument("--target", choices=("cpu", "cuda"), default="cpu", help="of kernels and schedules")
    parser.add_argument("--seed", type=int, default=0, help="of the mutants. The verifier draws its own")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="after which no trial is begun")
    parser.add_argument("--results", type=Path, default=Path("mutants.jsonl"))
    arguments = parser.parse_args()
    counts = dict(arguments.kinds or map(wanted, KINDS))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # no time that is taken here is reported
    if (
        counts.keys() & {"programs", "rtl", "right"}
        and not os.environ.get("CXX")
        and (compiler := verilator_compiler())
    ):
        os.environ["CXX"] = compiler
    deadline = time.monotonic() + 60 * arguments.minutes
    results = run(counts, arguments.seed, arguments.target, arguments.results, deadline)
    wrong = report_mutants(results) + report_right(results)
    report_proofs(results)
    listed("With no result", crashed := [result for result in results if result["kind"] == CRASHED])
    sys.exit(bool(wrong or crashed))


if __name__ == "__main__":
    main()
