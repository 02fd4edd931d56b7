"""The accelerator's figures, from RTL simulation.

    python benchmarks/accelerator.py gemm
    python benchmarks/accelerator.py layers NETWORK [--first N]
    python benchmarks/accelerator.py model [--cases N] [--seed N] [--scalesim PYTHON]
    python benchmarks/accelerator.py search NETWORK [--area MM2 ...] [--evaluations N]

Every simulation is on random full-range inputs, and is compared with the reference before its cycles count.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import scalesim_peer
from cotensor.files import CampaignFile
from cotensor_store.home import Home
from cotensor_tools.hardware.driver import Package
from cotensor_tools.hardware.toolchain import side_by_side
from cotensor_tools.hardware.workbench import Workbench
from cotensor_verifiers.hardware.checkers import Trial
from cotensor_verifiers.hardware.stimuli import full_range
from cotensor_world.accelerator import replay
from cotensor_world.accelerator.architecture import DATAFLOWS, VARIABLES, Architecture
from cotensor_world.accelerator.mapper import choose, program_for, ratings
from cotensor_world.accelerator.recognition import contraction_of
from cotensor_world.analysis import multiply_accumulates
from cotensor_world.campaign_file.campaign import Overrides
from cotensor_world.contract import Declaration, RegionSource
from cotensor_world.device import Technology
from cotensor_world.network import convolution_layer, product_layer
from cotensor_world.records import Variant
from cotensor_world.region import Convolution

REFERENCE = dict(zip(VARIABLES, (16, 16, DATAFLOWS[0], 256, 64, 128), strict=True))
TECHNOLOGY = Technology(memory_latency=40)
SCALESIM_CASES = 20


def simulate(cases):
    """The `Run` of each (architecture, source, goal)."""
    trials, workbench = [], Workbench(Home.default().builds)
    for config, source, goal in cases:
        variant = Variant(
            region=source.id, target="accelerator", config={**config, "mapping": goal}, envelope={}, tuned_for=None
        )
        trials.append(Trial(source.compute, Package.of(source, variant, TECHNOLOGY), {}, full_range))
    side_by_side([partial(trial.run, workbench, seed) for seed, trial in enumerate(trials)], workbench)
    for trial in trials:
        if trial.failure:
            sys.exit(trial.failure[1].detail)
    return [trial.result for trial in trials]


def gemm(arguments):
    inputs = tuple(Declaration(name=name, type="i8[256, 256]") for name in "ab")
    exact = RegionSource(dims={}, inputs=inputs, compute="y = a @ b", outputs=(Declaration(name="y", type="i32"),))
    outputs = {"i32": exact, "requantised i8": product_layer("gemm", (256, 256), (256, 256), bias=True).source}
    for dataflow in DATAFLOWS:
        runs = simulate([(REFERENCE | {"dataflow": dataflow}, source, "latency") for source in outputs.values()])
        for name, run in zip(outputs, runs, strict=True):
            print(f"256³ to {name}, {dataflow}: {run.counters.cycles:,} cycles")


def layers(arguments):
    chosen = CampaignFile(arguments.network, Overrides(target="accelerator")).contract.workload[: arguments.first]
    runs, shares = simulate([(REFERENCE, layer.source, "latency") for layer in chosen]), []
    print("| Layer | Cycles | Predicted | Utilisation | Bottleneck |\n|---|--:|--:|--:|---|")
    for layer, run in zip(chosen, runs, strict=True):
        cycles, expected = run.counters.cycles, run.expected
        shares.append(multiply_accumulates(layer.source.region, {}) / cycles / (REFERENCE["rows"] * REFERENCE["cols"]))
        print(f"| {layer.name} | {cycles:,} | {expected.cycles:,} | {shares[-1]:.1%} | {expected.bottleneck} |")
    print(f"\nMean utilisation over {len(shares)} layers: {statistics.fmean(shares):.1%}")


def random_case(generator):
    """An architecture from the default ranges, at any size within them, and a layer of 0.1 to 30 million MACs."""

    def between(low, high):
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    sizes = between(8, 32), between(8, 32), generator.choice(DATAFLOWS), between(32, 512), between(16, 128)
    config = dict(zip(VARIABLES, (*sizes, generator.choice((64, 128, 256))), strict=True))
    while True:
        bias = generator.random() < 0.5
        if generator.random() < 0.4:
            m, n, k = between(1, 1024), between(8, 1024), between(8, 2048)
            batch, turned = (generator.choice((2, 4)),) * (generator.random() < 0.2), generator.random() < 0.5
            right = (n, k) if turned else (k, n)
            layer = product_layer("", (*batch, m, k), (*batch, *right), (False, turned), bias=bias)
        else:
            taps, stride, dilation = (generator.choice(v) for v in ((1, 3, 3, 5, 7), (1, 1, 2), (1, 1, 1, 2)))
            side, pad = between(2, 112) + (taps - 1) * dilation, generator.choice((0, taps // 2))
            groups = generator.choice((1, 1, 1, 1, 2, 16))
            channels, filters = (max(between(3, 512) // groups, 1) for _ in range(2))
            settings = Convolution((stride, stride), ((pad, pad),) * 2, (dilation, dilation), groups)
            image, weights = (1, channels * groups, side, side), (filters * groups, channels, taps, taps)
            layer = convolution_layer("", image, weights, settings, bias=bias)
        if 1e5 <= multiply_accumulates(layer.source.region, {}) <= 3e7:
            return config, layer.source, generator.choice(("latency", "energy"))


def model_seconds(config, source, goal):
    """To choose a mapping, and to write and replay its program with no cost remembered from the choosing."""
    hardware, began = Architecture.of(config, TECHNOLOGY), time.perf_counter()
    mapping = choose(source.region, {}, hardware, TECHNOLOGY, goal)
    chosen = time.perf_counter()
    for function in vars(replay).values():
        getattr(function, "cache_clear", bool)()
    replay.forecast(program_for(source.region, {}, mapping, hardware), hardware, TECHNOLOGY)
    return chosen - began, time.perf_counter() - chosen


def model(arguments):
    generator = random.Random(arguments.seed)
    cases = [random_case(generator) for _ in range(arguments.cases)]
    if arguments.scalesim:
        # Its tables cannot state groups, dilation or a batch.
        problems = [(case, contraction_of(case[1].region, {})) for case in cases]
        plain = [(case, p) for case, p in problems if not p.outers and p.x.dilation == 1][:SCALESIM_CASES]
        mapping, predicting = map(sum, zip(*(model_seconds(*case) for case, _ in plain), strict=True))
        theirs = sum(scalesim_peer.seconds(arguments.scalesim, case[0], case[1].region) for case, _ in plain)
        print(
            f"{len(plain)} layers: SCALE-Sim {theirs:.1f} s; the model {predicting * 1e3:.1f} ms, "
            f"{theirs / predicting:.0f}× faster; with the search for a mapping {theirs / (mapping + predicting):.0f}×"
        )
        return
    errors = {"replay": [], "the closed form's best": []}
    for (config, source, goal), run in zip(cases, simulate(cases), strict=True):
        rated = ratings(contraction_of(source.region, {}), Architecture.of(config, TECHNOLOGY), TECHNOLOGY, [goal])
        for name, cycles in (("replay", run.expected.cycles), ("the closed form's best", rated[goal].cycles)):
            errors[name].append(abs(cycles / run.counters.cycles - 1))
    for name, found in errors.items():
        print(f"{name}, over {len(found)} cases: mean error {statistics.fmean(found):.2%}, worst {max(found):.2%}")


def fastest_within(network, area, evaluations, space):
    """Each campaign has a ledger of its own, so none gets evaluations for free. Builds are shared."""
    with tempfile.TemporaryDirectory() as folder:
        home, shared = Home(Path(folder)), Home.default()
        for link, kept in ((home.builds, shared.builds), (home.verifier_builds, shared.verifier_builds)):
            for path in (kept, link.parent):
                path.mkdir(parents=True, exist_ok=True)
            link.symlink_to(kept)
        campaign = {
            "workload": str(network.absolute()),
            "objectives": ["latency"],
            "constraints": {"area": f"{area} mm2"},
            "budget": {"evaluations": evaluations},
            "space": space,
        }
        (file := Path(folder, "campaign.json")).write_text(json.dumps(campaign))
        command = ["env", f"COTENSOR_HOME={folder}", sys.executable, "-m", "cotensor", "run", file, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)["designs"][0]


def search(arguments):
    print("| Area limit | Search | Latency | Area | Energy | Architecture |\n|--:|---|--:|--:|--:|---|")
    for area in arguments.area:
        run = partial(fastest_within, arguments.network, area)
        unmapped = run(arguments.evaluations - 1, {"mapping": "plain"})
        designs = {
            "architecture, under the plain mapping": unmapped,
            "then its mapping": run(1, {name: unmapped["config"][name] for name in VARIABLES}),
            "joint": run(arguments.evaluations, {}),
        }
        for name, design in designs.items():
            seconds, size, joules = (design["metrics"][key]["value"] for key in ("latency", "area", "energy"))
            hardware = Architecture.of(design["config"], TECHNOLOGY)
            cells = f"{seconds * 1e3:.2f} ms | {size:.3f} mm² | {joules * 1e3:.2f} mJ | {hardware}"
            print(f"| {area} mm² | {name} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    steps = parser.add_subparsers(required=True)
    options = {step: steps.add_parser(step.__name__) for step in (gemm, layers, model, search)}
    for step, inner in options.items():
        inner.set_defaults(step=step)
        if step in (layers, search):
            inner.add_argument("network", type=Path)
    options[layers].add_argument("--first", type=int)
    options[model].add_argument("--cases", type=int, default=200)
    options[model].add_argument("--seed", type=int, default=2026)
    options[model].add_argument("--scalesim", metavar="PYTHON", help="time the model beside this one's SCALE-Sim")
    options[search].add_argument("--area", type=float, nargs="+", default=[0.5, 1.0])
    options[search].add_argument("--evaluations", type=int, default=4)
    arguments = parser.parse_args()
    arguments.step(arguments)


if __name__ == "__main__":
    main()
