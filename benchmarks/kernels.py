"""The memory-bound suite: Cotensor's admitted kernels beside eager PyTorch and torch.compile.

    python benchmarks/kernels.py tune    [--target cuda|cpu] [REGION ...]
    python benchmarks/kernels.py compare [--target cuda|cpu] [REGION ...]

`tune` runs `cotensor run` on each region, as a user would, and times the whole command. `compare` loads those designs
and times them and the peers in one process, on the same tensors, by the product's own timing method, in turns.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cotensor.campaigns import Campaigns
from cotensor.files import default_target
from cotensor_store.home import Home
from cotensor_tools.timing.rig import MAX_SETS
from cotensor_world.analysis import compulsory_bytes

SUITE = Path(__file__).parent / "suite"
TURNS, SAMPLES_A_TURN = 5, 5
MODES = ("max-autotune-no-cudagraphs", "default")
"""Autotuning sometimes chooses worse than the default does, so both are peers."""


@dataclass(frozen=True)
class Case:
    region: str
    tokens: dict[str, int]
    large: bool = True


CASES = {
    "rmsnorm": Case("rmsnorm", {"cuda": 16384, "cpu": 1024}),
    "add_rmsnorm": Case("add_rmsnorm", {"cuda": 16384, "cpu": 1024}),
    "add_rmsnorm_decode": Case("add_rmsnorm", {"cuda": 64, "cpu": 64}, large=False),
    "layernorm": Case("layernorm", {"cuda": 65536, "cpu": 4096}),
    "rmsnorm_quant": Case("rmsnorm_quant", {"cuda": 16384, "cpu": 1024}),
    "rmsnorm_backward": Case("rmsnorm_backward", {"cuda": 16384, "cpu": 1024}),
    "softmax_vocab": Case("softmax_vocab", {"cuda": 2048, "cpu": 48}),
    "softmax_vocab_decode": Case("softmax_vocab", {"cuda": 16, "cpu": 4}, large=False),
    "swiglu": Case("swiglu", {"cuda": 8192, "cpu": 256}),
    "rope": Case("rope", {"cuda": 16384, "cpu": 1024}),
    "column_sum": Case("column_sum", {"cuda": 16384, "cpu": 2048}),
}


def record_of(folder, target, name):
    return folder / f"{target}-{name}.json"


def tune(names, target, folder):
    failed = False
    for name in names:
        case = CASES[name]
        text = (SUITE / f"{case.region}.yaml").read_text()
        (file := folder / f"{name}.yaml").write_text(text.replace("bf16", "f32") if target == "cpu" else text)
        command = ["run", str(file), "--target", target, "--dim", f"tokens={case.tokens[target]}", "--json"]
        began = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "cotensor", *command], capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if done.returncode:
            print(f"{name:22} exit {done.returncode}: {done.stderr.strip()[-500:]}")
            failed = True
            continue
        result = json.loads(done.stdout)
        record_of(folder, target, name).write_text(json.dumps({"campaign": result["campaign"], "seconds": seconds}))
        design = result["designs"][0]
        schedule = " ".join(f"{key}={value}" for key, value in design["config"].items())
        print(
            f"{name:22} {seconds:5.1f} s  {design['metrics']['latency']['value'] * 1e6:8.1f} µs  "
            f"{result['reused']} reused  {schedule}",
            flush=True,
        )
    return failed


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


def compare(names, target, folder):
    import torch

    from peers import PEERS

    if target == "cpu":
        from cotensor_tools.timing.cpu import CpuRig as Rig
    else:
        from cotensor_tools.timing.gpu import GpuRig as Rig
    rig, rows = Rig(), {}
    with Campaigns() as campaigns, rig.shared_with_torch(), torch.no_grad():
        bandwidth = copy_bandwidth(torch, rig, target)
        print(
            f"{rig.describe().name}, PyTorch {torch.__version__}; "
            f"a copy moves {bandwidth / 1e9:.0f} GB/s. Times in µs.\n"
        )
        print(
            "| Region | Floor | Eager | Max-autotune | Compiled | Cotensor | Speed-up | Over floor | To admitted |\n"
            "|---|--:|--:|--:|--:|--:|--:|--:|--:|"
        )
        for name in names:
            if not (path := record_of(folder, target, name)).exists():
                sys.exit(f"{name} has not been tuned for {target}: run the tune step first")
            record, peer = json.loads(path.read_text()), PEERS[CASES[name].region]
            kernel, (task,) = (
                campaigns.kernel(record["campaign"]),
                campaigns.reader.history(record["campaign"]).contract.tasks,
            )
            signature = task.region.signature
            count = min(MAX_SETS, math.ceil(rig.rotation_bytes() / signature.bytes(task.shape)))
            sets = [
                [
                    torch.randn(t.extents(task.shape), dtype=getattr(torch, t.dtype.array_name), device=target)
                    for t in signature.inputs
                ]
                for _ in range(count)
            ]
            torch.compiler.reset()
            functions = {"eager": peer.eager, "ours": kernel}
            for mode in MODES:
                functions[mode] = torch.compile(peer.plain, mode=mode, dynamic=False, fullgraph=True)
                if not (distance := disagreement(torch, kernel(*sets[0]), functions[mode](*sets[0]))) < 0.01:
                    sys.exit(f"{name}: the kernel and its peer differ by {distance:.3g}")
            times = in_turns(
                rig, {key: [partial(function, *inputs) for inputs in sets] for key, function in functions.items()}
            )
            ours = times.pop("ours")
            floor = compulsory_bytes(task.region, task.shape) / bandwidth
            rows[name] = min(times.values()) / ours
            cells = " | ".join(
                f"{seconds * 1e6:.{1 if seconds > 2e-5 else 2}f}" for seconds in (floor, *times.values(), ours)
            )
            print(
                f"| {name} | {cells} | {rows[name]:.2f}× | {ours / floor:.2f}× | {record['seconds']:.0f} s |",
                flush=True,
            )
    print()
    for label, chosen in (
        ("large regions", [rows[name] for name in rows if CASES[name].large]),
        ("regions", list(rows.values())),
    ):
        if chosen:
            print(
                f"Geometric mean speed-up over the best peer, {len(chosen)} {label}: "
                f"{statistics.geometric_mean(chosen):.2f}×"
            )
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["tune", "compare"])
    parser.add_argument("regions", nargs="*", metavar="REGION", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--target", choices=["cuda", "cpu"])
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.regions) - set(CASES):
        parser.error(f"unknown region {', '.join(sorted(unknown))}")
    (folder := Home.default().root / "benchmarks").mkdir(parents=True, exist_ok=True)
    step = tune if arguments.step == "tune" else compare
    sys.exit(step(arguments.regions or list(CASES), arguments.target or default_target(), folder))


if __name__ == "__main__":
    main()
