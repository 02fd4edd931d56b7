"""Does a chain of claims cost less than checking every instance afresh? See docs/benchmarks.md.

python benchmarks/assurance.py [FOLDER] [--quick] [--builds CACHE]

It runs the experiment on one core, into ledgers in FOLDER, and prints tables that it reads from those ledgers. If
FOLDER holds them already, it runs nothing. It needs Debian's opensta and qflow-tech-osu018.
"""

import argparse
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command line does

import assurance_calls as calls
import assurance_tables as tables
from assurance_changes import CHANGES, UNCHECKED, Tree
from assurance_ledgers import AFRESH, AGAIN, CHAIN, CHANGE, REFUSAL, REUSE, TAKE, Ledger
from cotensor_world.errors import CotensorError

LIBRARY = Path("/usr/share/qflow/tech/osu018/osu018_stdcells.lib")
FINISHED = "finished"
LAYER = "y = relu(((x @ w.T + bias) * 29 + 32768) >> 16)"


@dataclass(frozen=True)
class Plan:
    side: int
    """Of the array."""
    width: int
    tuned: int
    most: int
    instances: tuple[int, ...]
    """Like the two before, in tokens."""
    calls: int
    whole: bool
    """Otherwise only the last change is rechecked, and there are no controls."""

    def layer(self, tokens=None, taken=False):
        """Without `tokens`, for any number up to the most."""
        x = {"table": f"i8[1000, {self.width}]", "ids": "i32[tokens]"} if taken else {"x": f"i8[tokens, {self.width}]"}
        bias = {"type": f"i32[{self.width}]", "min": -100_000, "max": 100_000}
        return {
            "dims": {"tokens": tokens or {"min": 1, "max": self.most}},
            "inputs": x | {"w": f"i8[{self.width}, {self.width}]", "bias": bias},
            "compute": "x = take(table, ids, axis=0)\n" * taken + LAYER,
            "outputs": {"y": "i8"},
        } | ({} if tokens else {"shapes": [{"tokens": self.tuned}]})

    def gather(self):
        """The worst case for the check of an index: there is nothing else to do."""
        inputs = {"table": "f32[1000]", "ids": f"i32[{self.most * 16}]"}
        return {"inputs": inputs, "compute": "y = take(table, ids, axis=0)", "outputs": {"y": "f32"}}

    def on_accelerator(self, workload, corner="nominal"):
        array = {"rows": self.side, "cols": self.side, "dataflow": "weight_stationary", "bus_bits": 64}
        buffers = {"scratchpad_kib": 4 * self.side, "accumulator_kib": 2 * self.side}
        return {
            "workload": workload,
            "target": "accelerator",
            "space": array | buffers | {"mapping": "latency", "effort": "area"},
            "technology": {"liberty": str(LIBRARY), "node": "180 nm", "clock": "50 MHz", "corner": corner},
        }


FULL = Plan(side=8, width=128, tuned=256, most=4096, instances=(7, 60, 500, 4000), calls=50_000, whole=True)
QUICK = Plan(side=4, width=16, tuned=8, most=16, instances=(11,), calls=200, whole=False)


def instances(plan, ledger):
    """The first campaign in a ledger has nothing to reuse, so the first instance serves two arms."""
    for number, tokens in enumerate(plan.instances):
        for name in (REUSE, f"{AFRESH}-{number}") if number else (REUSE,):
            ledger(name).run(f"tokens={tokens}", plan.on_accelerator(plan.layer(tokens)))


def changes(plan, ledger, history):
    """Each is made on top of those that were rechecked before it."""
    chain, corner = ledger(CHAIN), "nominal"
    with Tree() as tree:
        for change in CHANGES:
            rechecked = plan.whole or change is CHANGES[-1]
            with tree.changed(change, keep=rechecked):
                settings = plan.on_accelerator(plan.layer(), change.corner or corner)
                now = {"versions": tree.versions(), "device": chain.contract(settings).technology}
                chain.note(history, CHANGE + change.name, change.summary, **now)
                if rechecked:
                    chain.recheck(history, settings, tree)
                    corner = change.corner or corner
        if plan.whole:
            ledger(AGAIN).run("after the changes", settings, tree)


def takes(plan, ledger):
    kept, workloads = ledger(TAKE), {"layer": plan.layer(taken=True), "gather": plan.gather()}
    for name, workload in list(workloads.items())[: None if plan.whole else 1]:
        history = kept.run(name, settings := {"workload": workload, "target": "cpu"})
        if plan.whole:
            with Tree() as tree, tree.changed(UNCHECKED):
                calls.time_takes(kept, history, kept.run(f"{name}, unchecked", settings, tree, admitted=False))
    try:
        kept.run("on the accelerator", plan.on_accelerator(workloads["layer"]))
    except CotensorError as error:
        kept.note(history, REFUSAL, error.cause)
    kept.seal()


def experiment(plan, folder, builds):
    def ledger(name):
        return Ledger.made(folder / name, builds or folder / "builds", builds)

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # so each check runs alone, and has its processor time
    history = (chain := ledger(CHAIN)).run("any tokens", plan.on_accelerator(plan.layer()))
    calls.time_guard(chain, history, plan.instances, plan.calls)
    calls.simulate(chain, history, plan.instances, history.judgements[0].cpu_seconds * plan.whole)
    instances(plan, ledger)
    changes(plan, ledger, history)
    takes(plan, ledger)
    (folder / FINISHED).touch()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, help="by default a new one, which is kept")
    parser.add_argument("--quick", action="store_true", help="a small array, one instance and one recheck")
    parser.add_argument("--builds", type=Path, help="one cache for all verifiers; their times then mean nothing")
    arguments = parser.parse_args()
    folder = (arguments.folder or Path(tempfile.mkdtemp(prefix="cotensor-assurance-"))).absolute()
    for name in ("COTENSOR_DATABASE_URL", "COTENSOR_BROKER_URL", "COTENSOR_LLM_MODEL"):
        os.environ.pop(name, None)
    try:
        if not (folder / CHAIN).exists():
            print(f"The ledgers go to {folder}", file=sys.stderr)
            experiment(QUICK if arguments.quick else FULL, folder, arguments.builds and arguments.builds.absolute())
        if not (folder / FINISHED).exists():
            sys.exit(f"The run in {folder} did not finish. Name a new folder")
        print(*tables.report(folder), sep="\n\n")
    except CotensorError as error:
        sys.exit(f"{error.cause}. {error.remedy}")


if __name__ == "__main__":
    main()
