"""How much sooner a new shape of a known region is tuned, on real hardware.

    python benchmarks/transfer.py [--seeds 3] [--jobs 4] [REGION ...]

For each seed, a region of the suite is searched at its usual shape. Two new shapes are then searched from an empty
ledger, and from a copy of that one. These are the product's own searches, without the baseline and the verifier.
A shape's best time is the best over all its searches and a long one, with the leaders timed again.
"""

import argparse
import os
import shutil
import statistics
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command line does

from cases import SUITE
from cotensor.execution.run import Reins, Run
from cotensor.execution.station import Station
from cotensor.execution.workshop import LedgerWorkshop
from cotensor.files import CampaignFile
from cotensor_agents.loop import run_campaign
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.locks import Hold
from cotensor_store.writer import Writer
from cotensor_tools.kernels import KERNEL_TOOLCHAINS, KernelBench
from cotensor_tools.runner.client import Runner
from cotensor_tools.targets import local_target
from cotensor_tools.timing.rig import QUICK
from cotensor_world.analysis import structure
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.records import Opened, Role, Started
from cotensor_world.sizes import describe_shape
from cotensor_world.targets import TARGETS

BUDGET, LONG, NEAR, LEADERS, AGAIN = 40, 120, 1.03, 8, 4
USUAL = ({"tokens": 16384}, {"tokens": 4096}, {"tokens": 12288, "hidden": 3584})
SHAPES = {
    "rmsnorm": USUAL,
    "add_rmsnorm": USUAL,
    "layernorm": ({"tokens": 65536}, {"tokens": 16384}, {"tokens": 49152, "hidden": 1024}),
    "rmsnorm_quant": USUAL,
    "rmsnorm_backward": USUAL,
    "softmax_vocab": ({"tokens": 2048}, {"tokens": 512}, {"tokens": 1536, "vocab": 100352}),
    "swiglu": ({"tokens": 8192}, {"tokens": 2048}, {"tokens": 6144, "inner": 11008}),
    "rope": ({"tokens": 16384}, {"tokens": 4096}, {"tokens": 12288, "heads": 40}),
    "column_sum": USUAL,
}
"""The known shape; a quarter of its rows; and another model's width."""
NAMES = (f"{number:012x}" for number in count())


class OneBench:
    """A crew that keeps its runner from one campaign to the next."""

    def __init__(self, database, bench):
        self._station = Station(database, bench)

    def baseline_due(self):
        return False

    def perform(self, run, orders):
        self._station.perform(run.campaign, orders, run.cancelled, run.wanted)


class SearchOnly(LedgerWorkshop):
    def verify(self, candidates):
        pass


def search(bench, folder, region, dims, seed, evaluations=BUDGET):
    """Its task, and each variant with its time, in order."""
    target, campaign = local_target(), next(NAMES)
    contract = CampaignFile(SUITE / f"{region}.yaml", Overrides(target, "guided", evaluations, seed, dims)).contract
    contract = contract.model_copy(update={"budget": contract.budget.model_copy(update={"seconds": 3600})})
    (task,), versions = contract.tasks, bench.toolchain.versions()
    started = Started(device=bench.describe(), versions=versions, structures=(structure(task.region),))
    with closing(Database(Home(folder))) as database:
        Writer(database, Role.OWNER).append(campaign, [Opened(contract=contract), started])
        workshop = SearchOnly(
            Run(database, campaign, Hold(), Reins(), lambda _: None), OneBench(database, bench), versions
        )
        designs = TARGETS[target].designs(contract, started.device)
        run_campaign(workshop, designs, designs.space)
        history = workshop.history()
    variants = (proposal.candidate.variants[0] for proposal in history.proposals.values())
    return task, [(v, (history.metrics(0, v) or {}).get("latency", float("inf"))) for v in variants]


def settled_times(bench, task, runs):
    """The median of all timings of each variant, so that one lucky timing does not set the best."""
    timings, variants, device = defaultdict(list), {}, bench.describe()
    for variant, seconds in (item for run in runs for item in run):
        timings[variant.id].append(seconds)
        variants[variant.id] = variant
    for name in sorted(timings, key=lambda name: statistics.median(timings[name]))[:LEADERS]:
        executable = bench.toolchain.build(bench.toolchain.plan(task.source, variants[name], device), device).executable
        timings[name] += [
            bench.runner.measure(executable, task.shape, QUICK).metrics["latency"].value for _ in range(AGAIN)
        ]
    return {name: statistics.median(values) for name, values in timings.items()}


def study(root, seeds, region):
    """For each new shape and each seed, the evaluations that were needed without the known shape, and with it."""
    known, *new = SHAPES[region]
    toolchain, homes, rows = KERNEL_TOOLCHAINS[local_target()], (root / f"{region}-{n}" for n in count()), []
    with closing(KernelBench(toolchain, Runner(toolchain.rig))) as bench:
        earlier = [next(homes) for _ in range(seeds)]
        for seed, home in enumerate(earlier):
            search(bench, home, region, known, seed)
        for dims in new:
            cold = [search(bench, next(homes), region, dims, seed)[1] for seed in range(seeds)]
            warm = [
                search(bench, shutil.copytree(h, next(homes)), region, dims, seed)[1] for seed, h in enumerate(earlier)
            ]
            task, long = search(bench, next(homes), region, dims, seeds, LONG)
            times = settled_times(bench, task, [*cold, *warm, long])
            goal = NEAR * min(times.values())
            needed = [
                [next((n for n, (v, _) in enumerate(run, 1) if times[v.id] <= goal), BUDGET + 1) for run in runs]
                for runs in (cold, warm)
            ]
            cells = " | ".join(", ".join(str(n) if n <= BUDGET else "never" for n in some) for some in needed)
            print(f"| {region} | {describe_shape(dims)} | {min(times.values()) * 1e6:.1f} | {cells} |", flush=True)
            rows.append(needed)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("regions", nargs="*", metavar="REGION", help=f"default: all of {', '.join(SHAPES)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="regions at once; they take turns on the device")
    arguments = parser.parse_args()
    print("| Region | New shape | Best, µs | From nothing | With the known shape |\n|---|---|--:|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(arguments.jobs) as pool:
        studies = pool.map(partial(study, Path(folder), arguments.seeds), arguments.regions or SHAPES)
        rows = [row for rows in studies for row in rows]
    for label, runs in zip(("From nothing", "With the known shape"), zip(*rows, strict=True), strict=True):
        needed = [n for some in runs for n in some]
        print(
            f"\n{label}: mean {statistics.mean(needed):.1f} evaluations (never counts as {BUDGET + 1}), "
            f"median {statistics.median(needed):g}; {sum(n <= BUDGET / 3 for n in needed)} of {len(needed)} runs "
            f"within a third of the budget; {sum(n > BUDGET for n in needed)} never"
        )


if __name__ == "__main__":
    main()
