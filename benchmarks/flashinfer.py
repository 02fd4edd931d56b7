"""Runs each definition of a FlashInfer-Bench folder, and checks that its design was tested at every workload's shape.

    python benchmarks/flashinfer.py DIR [--target cuda|cpu] [--evaluations N] [--jobs N] [--traces OUT] [NAME ...]

It runs `cotensor run --trust-code` as a user would, so read the definitions first. Every norm and GEMM must be
admitted, and any other admitted or refused with a reason. With `--traces`, each design is also written to OUT as a
solution, which is built from its own files and must pass the benchmark's comparison on every workload.

Each definition has a ledger of its own, in COTENSOR_HOME/benchmarks/flashinfer. So with `--jobs` they do not take turns
on the device, and no time that they measure is a figure.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cotensor.campaigns import Campaigns
from cotensor_store.home import Home
from cotensor_tools.targets import local_target

BAD_INPUT = 2


@dataclass(frozen=True)
class Case:
    path: Path
    required: bool
    shapes: list[dict[str, int]]
    """One for each workload. They are read here, so that one which the importer drops is missed."""

    @property
    def home(self):
        return Home.default().root / "benchmarks" / "flashinfer" / self.path.stem

    @property
    def environment(self):
        return os.environ | {"COTENSOR_HOME": str(self.home)}


def cases_in(folder):
    for path in sorted((folder / "definitions").rglob("*.json")):
        kind = json.loads(path.read_bytes())["op_type"]
        listed = folder / "workloads" / path.relative_to(folder / "definitions").with_suffix(".jsonl")
        if listed.exists():
            shapes = [json.loads(line)["workload"]["axes"] for line in listed.read_text().splitlines() if line.strip()]
            yield Case(path, kind == "gemm" or "norm" in kind, shapes)
        else:
            print(f"{path.stem} has no workloads, and is left out", file=sys.stderr)


def cotensor(case, *arguments):
    """The exit status, and what it printed."""
    command = [sys.executable, "-m", "cotensor", *map(str, arguments), "--trust-code", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=case.environment)
    try:
        return done.returncode, json.loads(done.stdout)
    except ValueError:
        return done.returncode or 1, {"error": {"cause": done.stderr.strip()[-2000:]}}


def verdict_on(case, result):
    with Campaigns(Home(case.home)) as campaigns:
        history = campaigns.reader.history(result["campaign"])
        designs = history.designs(campaigns.versions(history))
    return next(found for found in designs if found.design == result["designs"][0]["id"])


def judged(flags, case):
    """The campaign if it admitted a design, and whether the case went as it must."""
    began, name = time.perf_counter(), case.path.stem
    status, result = cotensor(case, "run", case.path, *flags)
    if status:
        cause = result.get("error", {}).get("cause") or result["reason"]
        print(f"{name}: {'refused' if status == BAD_INPUT else 'NOT ADMITTED'}: {cause}", flush=True)
        if "campaign" in result:
            show = [sys.executable, "-m", "cotensor", "show", result["campaign"]]
            subprocess.run(show, env=case.environment)
        return None, status == BAD_INPUT and not case.required
    verdict = verdict_on(case, result)
    varying = {axis for shape in case.shapes for axis in shape if shape[axis] != case.shapes[0][axis]}
    wanted = [{axis: shape[axis] for axis in varying} for shape in case.shapes]
    missed = [shape for shape in wanted if shape and shape not in verdict.tested_shapes]
    lines = [
        f"{name}: admitted, and tested at {len(wanted) - len(missed)} of its {len(wanted)} workloads' shapes "
        f"(campaign {result['campaign']} on {verdict.device.name}, done after {time.perf_counter() - began:.0f} s)",
        *(f"    MISSED {shape}" for shape in missed),
        *(f"    not checked: {line}" for line in verdict.not_checked),
    ]
    print("\n".join(lines), flush=True)
    return result["campaign"], not missed


def traced(case, campaign, folder):
    status, result = cotensor(case, "report", campaign, "--format", "flashinfer", "--output", folder)
    print(f"{case.path.stem}: traces: {result['error']['cause'] if status else result['traces']}", flush=True)
    for path in folder.glob(f"traces/*/{case.path.stem}.jsonl"):
        traces = map(json.loads, path.read_text().splitlines())
        for trace in [found for found in traces if found["evaluation"]["status"] != "PASSED"][:3]:
            print(f"    {trace['workload']['axes']}: {trace['evaluation']}", flush=True)
    return not status and result["traces"] == {"PASSED": len(case.shapes)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR", help="it holds definitions/ and workloads/")
    parser.add_argument("names", nargs="*", metavar="NAME", help="of definitions; default: all")
    parser.add_argument("--target", choices=["cuda", "cpu"])
    parser.add_argument("--evaluations", type=int, default=6, help="for each tuning shape; default: 6")
    parser.add_argument("--jobs", type=int, default=1, help="definitions at once")
    parser.add_argument("--traces", type=Path, metavar="OUT")
    arguments = parser.parse_intermixed_args()
    cases = [case for case in cases_in(arguments.folder) if not arguments.names or case.path.stem in arguments.names]
    if not cases or set(arguments.names) - {case.path.stem for case in cases}:
        parser.error(f"{arguments.folder} has no such definitions with workloads")
    if arguments.jobs > 1:
        print("The jobs disturb each other, so no time in their ledgers or traces is a figure", flush=True)
    flags = ["--target", arguments.target or local_target(), "--evaluations", arguments.evaluations]
    with ThreadPoolExecutor(max(arguments.jobs, 1)) as pool:
        outcomes = list(pool.map(partial(judged, flags), cases))
        print(f"{sum(good for _, good in outcomes)} of {len(cases)} definitions went as they must", flush=True)
        admitted = [(case, campaign) for case, (campaign, _) in zip(cases, outcomes, strict=True) if campaign]
        passed = list(pool.map(lambda pair: traced(*pair, arguments.traces), admitted if arguments.traces else ()))
    sys.exit(not all([*(good for _, good in outcomes), *passed]))


if __name__ == "__main__":
    main()
