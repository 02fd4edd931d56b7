"""A Llama 3 8B decoder block in plain PyTorch: `cotensor.optimize` beside torch.compile, at prefill and decode sizes.

    python benchmarks/decoder.py all     [--target cuda|cpu] [--evaluations N] [PHASE ...]
    python benchmarks/decoder.py tune    ...
    python benchmarks/decoder.py peers   ...
    python benchmarks/decoder.py compare ...

`tune` searches, and `peers` fills Inductor's cache. `all` runs those side by side, a process for each phase, and then
`compare`, which finds the designs in the ledger. On `cpu` the block is tiny, and only shows that the steps work.
"""

import argparse
import copy
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial

import torch

import cotensor
from cotensor.campaigns import Campaigns
from cotensor_tools.targets import local_target, turn_on
from kernels import TURNS, disagreement, in_turns
from llama import Block, Sizes, rotary_tables

GRAPHED = ("max-autotune-no-cudagraphs", "default")
"""Autotuning sometimes chooses worse than the default does, so both are peers."""
MODES = (*GRAPHED, "max-autotune")
"""The last makes graphs of its own, so it is timed only in plain calls."""
OURS, PROFILED, ERROR_MARGIN = "cotensor", 5, 1.25


@dataclass(frozen=True)
class Phase:
    sequences: int
    tokens: int
    cached: int
    calls: int
    """In one graph. A plain round has four times as many."""


SIZES = {"cuda": Sizes(), "cpu": Sizes(hidden=128, heads=4, kv_heads=2, intermediate=256)}
PHASES = {
    "cuda": {"prefill": Phase(1, 2048, 0, 2), "decode": Phase(16, 1, 1024, 4)},
    "cpu": {"prefill": Phase(1, 32, 0, 2), "decode": Phase(4, 1, 16, 4)},
}


def problem(name, target):
    """The block and its arguments, in bf16, with weights that keep every value near unit size."""
    sizes, phase = SIZES[target], PHASES[target][name]
    torch.manual_seed(0)
    with torch.device(target):
        block = Block(sizes).eval().requires_grad_(False)
        for weight in block.parameters():
            weight.normal_(*((1, 0.1) if weight.dim() == 1 else (0, weight.shape[1] ** -0.5)))
        tables = rotary_tables(torch.arange(phase.cached, phase.cached + phase.tokens), sizes.head)
        arguments = [t.bfloat16() for t in (torch.randn(phase.sequences, phase.tokens, sizes.hidden), *tables)]
        if phase.cached:
            shape = (phase.sequences, sizes.kv_heads, phase.cached, sizes.head)
            arguments.append((torch.randn(shape).bfloat16(), torch.randn(shape).bfloat16()))
    return block.bfloat16(), tuple(arguments)


def tune(name, options):
    block, arguments = problem(name, options.target)
    fast = cotensor.optimize(block, arguments, evaluations=options.evaluations)
    shown = subprocess.run([sys.executable, "-m", "cotensor", "show", fast.design], capture_output=True, text=True)
    print(name, re.sub(r" +\n", "\n", shown.stdout.partition("\nChecked")[0]), shown.stderr)  # its times and schedules
    return shown.returncode


def compiled(block, arguments, modes):
    """With its inputs at fixed addresses, so that a mode's own graphs need not copy them."""
    torch.compiler.reset()
    for tensor in torch.utils._pytree.tree_leaves(arguments):
        torch._dynamo.mark_static_address(tensor)
    functions = {mode: torch.compile(block, mode=mode, dynamic=False, fullgraph=True) for mode in modes}
    for function in functions.values():
        for _ in range(3):
            function(*arguments)
    return functions


def modes_on(target):
    return MODES if target == "cuda" else GRAPHED


def peers(name, options):
    """Inductor's timings take turns on the device with those of the campaigns, so that neither disturbs the other."""
    from torch._inductor.runtime.benchmarking import benchmarker

    with Campaigns() as campaigns:
        turn, measure = turn_on(options.target, campaigns.database.locks.hold), benchmarker.benchmark_gpu

        def in_turn(*args, **kwargs):
            with turn():
                return measure(*args, **kwargs)

        benchmarker.benchmark_gpu = in_turn
        compiled(*problem(name, options.target), modes_on(options.target))
    return 0


def errors_of(functions, block, arguments):
    """For each, the relative distance of its worst output from what the block gives in f32."""
    exact = copy.deepcopy(block).float()(*torch.utils._pytree.tree_map(torch.Tensor.float, arguments))
    return {key: disagreement(torch, function(*arguments), exact) for key, function in functions.items()}


def plain_times(rig, calls, count):
    """The median seconds a call, by the wall clock and with all its Python, in turns."""
    samples = {key: [] for key in calls}
    for _ in range(3 * TURNS):
        for key, call in calls.items():
            call()
            rig.finish()
            began = time.perf_counter()
            for _ in range(count):
                call()
            rig.finish()
            samples[key].append((seconds := time.perf_counter() - began) / count)
            time.sleep(2 * seconds)  # as between graphs, so that no contender inherits a clock that has sagged
    return {key: statistics.median(values) for key, values in samples.items()}


def kernels_of(rig, call):
    """Each launch of one call in order, with its median microseconds. None, if the profiler cannot see the device."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(PROFILED):
            call()
        rig.finish()
    events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    events.sort(key=lambda event: event.time_range.start)
    count = len(events) // PROFILED
    return [
        (events[at].name, statistics.median(event.time_range.elapsed_us() for event in events[at::count]))
        for at in range(count)
    ]


def breakdown(rig, calls, plans):
    regions = [f"{layer} {launch.entry}" for layer, plan in plans.items() for launch in plan.launches]
    for key, call in calls.items():
        found = kernels_of(rig, call)
        names = regions if key == OURS and len(regions) == len(found) else [name for name, _ in found]
        print(f"\n{key}: {len(found)} launches, {sum(spent for _, spent in found):.1f} µs in all, under the profiler")
        for name, (_, spent) in zip(names, found, strict=True):
            print(f"{spent:9.1f}  {name[:70]}")


def compare(name, options):
    if options.target == "cpu":
        from cotensor_tools.timing.cpu import CpuRig as Rig
    else:
        from cotensor_tools.timing.gpu import GpuRig as Rig
    rig, phase = Rig(), PHASES[options.target][name]
    block, arguments = problem(name, options.target)
    fast = cotensor.optimize(block, arguments, evaluations=options.evaluations)
    functions = {"eager": block, **compiled(block, arguments, modes_on(options.target)), OURS: fast}
    errors = errors_of(functions, block, arguments)
    calls = {key: partial(function, *arguments) for key, function in functions.items()}
    plain = plain_times(rig, calls, 4 * phase.calls)
    with rig.shared_with_torch():
        graphed = in_turns(rig, {key: [calls[key]] * phase.calls for key in ("eager", *GRAPHED, OURS)})
    print(f"\n{name}, {phase}: {rig.describe().name}, PyTorch {torch.__version__}, design {fast.design}\n")
    print("| | In a graph, µs | Plain calls, µs | Error against f32 |\n|---|--:|--:|--:|")
    for key in functions:
        replayed = f"{graphed[key] * 1e6:.1f}" if key in graphed else ""
        print(f"| {key} | {replayed} | {plain[key] * 1e6:.1f} | {errors[key]:.1e} |")
    gains = [min(t for key, t in times.items() if key != OURS) / times[OURS] for times in (graphed, plain)]
    print(f"| Speed-up over the best peer | {gains[0]:.3f}× | {gains[1]:.3f}× | |", flush=True)
    if not errors.pop(OURS) <= ERROR_MARGIN * max(errors.values()):
        print("The outputs do not match: ours are further from f32 than any peer's")
        return 1
    if options.target == "cuda":
        best = min(GRAPHED, key=graphed.get)
        breakdown(rig, {key: calls[key] for key in (OURS, best)}, fast.explain(*arguments))
    return 0


def everything(names, options):
    """A process for each comparison too, since the profiler slows the launches that follow it."""

    def started(step, name):
        flags = [f"--target={options.target}", f"--evaluations={options.evaluations}"]
        return subprocess.Popen([sys.executable, __file__, step, name, *flags])

    failed = [process.wait() for process in [started(step, name) for step in ("tune", "peers") for name in names]]
    ready = [name for name, code in zip(names, failed, strict=False) if not code]
    return any([*failed, *(started("compare", name).wait() for name in ready)])


def main():
    steps, known = {"tune": tune, "peers": peers, "compare": compare}, list(PHASES["cuda"])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["all", *steps])
    parser.add_argument("phases", nargs="*", metavar="PHASE", help=f"{' or '.join(known)}; default: both")
    parser.add_argument("--target", choices=list(PHASES))
    parser.add_argument("--evaluations", type=int, default=24, help="for each region")
    options = parser.parse_intermixed_args()
    if unknown := set(options.phases) - set(known):
        parser.error(f"unknown phase {', '.join(sorted(unknown))}")
    options.target, names = options.target or local_target(), options.phases or known
    if options.step == "all":
        sys.exit(everything(names, options))
    failed = False
    for name in names:
        began = time.perf_counter()
        with torch.no_grad():
            failed |= bool(steps[options.step](name, options))
        print(f"{options.step} {name}: {time.perf_counter() - began:.0f} s", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
