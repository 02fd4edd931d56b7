"""The kernel suite: Cotensor's admitted kernels beside eager PyTorch, the vendor's fused kernels and torch.compile.

    python benchmarks/kernels.py tune    [--target cuda|cpu] [REGION or GROUP ...]
    python benchmarks/kernels.py compare [--target cuda|cpu] [--energy] [REGION or GROUP ...]
    python benchmarks/kernels.py spread  [--target cuda|cpu] [REGION or GROUP ...]

`tune` runs `cotensor run` on each region, as a user would, and times the whole command. `compare` loads those designs
and times them and the peers in one process, on the same tensors, by the product's own timing method, in turns.
`spread` has `cotensor run` time legal candidates drawn at random, to show how much the choice among them matters.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from functools import partial

from cases import CASES, GROUPS
from cotensor.campaigns import Campaigns
from cotensor.designs import function_in
from cotensor_store.home import Home
from cotensor_tools.targets import local_target
from cotensor_tools.timing.rig import MAX_SETS
from cotensor_world.analysis import compulsory_bytes
from cotensor_world.lowering.matrix.work import needed_macs
from cotensor_world.records import Measured, Tool
from cotensor_world.targets import TARGETS

TURNS, SAMPLES_A_TURN, DRAWN = 5, 5, 40
MODES = ("max-autotune-no-cudagraphs", "default")
"""Autotuning sometimes chooses worse than the default does, so both are peers."""


def record_of(folder, target, name):
    return folder / f"{target}-{name}.json"


def tuned(folder, target, name):
    if not (path := record_of(folder, target, name)).exists():
        sys.exit(f"{name} has not been tuned for {target}: run the tune step first")
    return json.loads(path.read_text())


def run(name, target, folder, *options):
    """What `cotensor run` prints, or None if it admitted nothing."""
    (file := folder / f"{name}.yaml").write_text(CASES[name].campaign(target))
    dims = [f"--dim={dim}={size}" for dim, size in CASES[name].dims(target).items()]
    command = [sys.executable, "-m", "cotensor", "run", str(file), "--target", target, *dims, *options, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"{name:22} exit {done.returncode}: {done.stderr.strip()[-500:]} {done.stdout.strip()[-500:]}")
    return None if done.returncode else json.loads(done.stdout)


def tune(names, target, folder):
    failed = False
    for name in names:
        began = time.perf_counter()
        if not (result := run(name, target, folder)):
            failed = True
            continue
        seconds = time.perf_counter() - began
        record_of(folder, target, name).write_text(json.dumps({"campaign": result["campaign"]}))
        design = result["designs"][0]
        schedule = " ".join(f"{key}={value}" for key, value in design["config"].items())
        metrics = {key: metric["value"] for key, metric in design["metrics"].items()}
        print(
            f"{name:22} {seconds:5.1f} s  {metrics['latency'] * 1e6:8.1f} µs  "
            f"{metrics.get('speedup', math.nan):.2f}× eager  {result['reused']} reused  {schedule}",
            flush=True,
        )
    return failed


def spread(names, target, folder):
    print("| Region | Timed | Fastest | Median | Slowest | Spread |\n|---|--:|--:|--:|--:|--:|")
    for name in names:
        search = tuned(folder, target, name)["campaign"]
        if not (result := run(name, target, folder, "--search", "random", "--evaluations", str(DRAWN))):
            return True
        with Campaigns() as opened:
            searched, drawn = (
                [
                    seen.outcome.metrics["latency"].value * 1e6
                    for seen in opened.reader.history(campaign).observations.values()
                    if seen.tool is Tool.MEASURE and isinstance(seen.outcome, Measured)
                ]
                for campaign in (search, result["campaign"])
            )
        fastest, slowest = min(searched + drawn), max(searched + drawn)
        cells = " | ".join(f"{value:.1f}" for value in (fastest, statistics.median(drawn), slowest))
        print(f"| {name} | {len(searched)} + {len(drawn)} | {cells} | {slowest / fastest:.0f}× |", flush=True)
    return False


def in_turns(rig, contenders):
    """The median seconds a call of each. Taking turns spreads any drift of the machine over all of them."""
    samplers = {name: rig.sampler(calls) for name, calls in contenders.items()}
    samples = {name: [] for name in samplers}
    for _ in range(TURNS):
        for name, sample in samplers.items():
            samples[name] += [sample() for _ in range(SAMPLES_A_TURN)]
    return {name: statistics.median(values) for name, values in samples.items()}


def copy_bandwidth(torch, rig, target):
    """Bytes read and written a second by the faster of two elementwise kernels."""
    size = rig.rotation_bytes() // 2
    contenders = {}
    for dtype in (torch.float32, torch.bfloat16):
        first = torch.randn(size // dtype.itemsize, dtype=dtype, device=target)
        second = first.clone()
        contenders[dtype] = [partial(torch.neg, first, out=second), partial(torch.neg, second, out=first)] * 2
    return 2 * size / min(in_turns(rig, contenders).values())


def disagreement(torch, ours, theirs):
    """A sanity check that both sides compute the same region: the relative distance between their outputs."""
    pairs = zip(*((result,) if torch.is_tensor(result) else result for result in (ours, theirs)), strict=True)
    return max(float((a.float() - b.float()).norm() / b.float().norm()) for a, b in pairs)


def random_input(torch, tensor, shape, target):
    draw = torch.randn if tensor.dtype.is_float else partial(torch.randint, -128, 128)
    return draw(tensor.extents(shape), dtype=getattr(torch, tensor.dtype.array_name), device=target)


def contenders_for(torch, rig, name, kernel, task, target):
    """Calls of the kernel and of each peer, on the same sets of inputs."""
    from peers import PEERS

    peer, signature = PEERS[CASES[name].region], task.region.signature
    count = min(MAX_SETS, math.ceil(rig.rotation_bytes() / signature.bytes(task.shape)))
    sets = [[random_input(torch, tensor, task.shape, target) for tensor in signature.inputs] for _ in range(count)]
    torch.compiler.reset()
    functions = {"eager": peer.eager, "vendor": peer.vendor if target == "cuda" else None, "ours": kernel}
    for mode in MODES:
        functions[mode] = torch.compile(peer.plain, mode=mode, dynamic=False, fullgraph=True)
        if not (distance := disagreement(torch, kernel(*sets[0]), functions[mode](*sets[0]))) < 0.01:
            sys.exit(f"{name}: the kernel and its peer differ by {distance:.3g}")
    return {key: [partial(function, *inputs) for inputs in sets] for key, function in functions.items() if function}


def sustained(rig, calls):
    """Microseconds and millijoules a call, when it runs without a pause."""
    watts, seconds = rig.watts(calls)
    return f"{seconds * 1e6:.1f} | {statistics.median(watts) * seconds * 1e3:.1f}"


def compare(names, target, folder, energy=False):
    import torch

    if target == "cpu":
        from cotensor_tools.timing.cpu import CpuRig as Rig
    else:
        from cotensor_tools.timing.gpu import GpuRig as Rig
    rig, speedups, energies = Rig(), {}, []
    with Campaigns() as campaigns, rig.shared_with_torch(), torch.no_grad():
        bandwidth, device = copy_bandwidth(torch, rig, target), rig.describe()
        print(
            f"{device.name}, PyTorch {torch.__version__}; a copy moves {bandwidth / 1e9:.0f} GB/s. Times in µs.\n\n"
            "| Region | Floor | Eager | Vendor | Max-autotune | Compiled | Cotensor | Speed-up | Over floor |\n"
            "|---|--:|--:|--:|--:|--:|--:|--:|--:|"
        )
        for name in names:
            record = tuned(folder, target, name)
            (task,) = campaigns.reader.history(record["campaign"]).contract.tasks
            contenders = contenders_for(torch, rig, name, function_in(campaigns, record["campaign"]), task, target)
            times = in_turns(rig, contenders)
            ours, best = times.pop("ours"), min(times, key=times.get)
            arithmetic = TARGETS[target].peaks(device, {}, [task.region]).arithmetic.rate.value
            floor = max(
                compulsory_bytes(task.region, task.shape) / bandwidth,
                2 * needed_macs(task.region, task.shape) / arithmetic,
            )
            speedups[name] = times[best] / ours
            cells = " | ".join(
                f"{seconds * 1e6:.{1 if seconds > 2e-5 else 2}f}" if seconds else ""
                for seconds in (floor, *map(times.get, ("eager", "vendor", *MODES)), ours)
            )
            print(f"| {name} | {cells} | {speedups[name]:.2f}× | {ours / floor:.2f}× |", flush=True)
            if energy:
                energies.append(
                    f"| {name} | {sustained(rig, contenders[best])} | {sustained(rig, contenders['ours'])} |"
                )
    print()
    for label, groups in GROUPS.items():
        members = [name for name, case in CASES.items() if case.group in groups and target in case.tokens]
        if len(members) > 1 and speedups.keys() >= set(members):
            mean = statistics.geometric_mean(speedups[name] for name in members)
            print(f"Geometric mean speed-up over the best peer, {label} ({len(members)} regions): {mean:.2f}×")
    if energy:
        print("\n| Region | Best peer, µs | mJ | Cotensor, µs | mJ |\n|---|--:|--:|--:|--:|", *energies, sep="\n")
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["tune", "compare", "spread"])
    parser.add_argument(
        "regions", nargs="*", metavar="REGION", help=f"any of {', '.join([*GROUPS, *CASES])}; default: all"
    )
    parser.add_argument("--target", choices=["cuda", "cpu"])
    parser.add_argument("--energy", action="store_true", help="compare: also the joules of sustained running, on a GPU")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.regions) - {*CASES, *GROUPS}:
        parser.error(f"unknown region {', '.join(sorted(unknown))}")
    target, wanted = arguments.target or local_target(), arguments.regions or list(CASES)
    if arguments.energy and target != "cuda":
        parser.error("--energy needs a GPU")
    groups = {group for name in wanted for group in GROUPS.get(name, ())}
    names = [name for name, case in CASES.items() if (name in wanted or case.group in groups) and target in case.tokens]
    if not names:
        parser.error(f"none of these regions is measured on {target}")
    (folder := Home.default().root / "benchmarks").mkdir(parents=True, exist_ok=True)
    step = {"tune": tune, "compare": partial(compare, energy=arguments.energy), "spread": spread}[arguments.step]
    sys.exit(step(names, target, folder))


if __name__ == "__main__":
    main()
