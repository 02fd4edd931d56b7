"""How compilation scales with workers, on real Redis and PostgreSQL, and the append rate that caps a fleet.

python benchmarks/fleet.py [--workers 2] [--variants 96] [--rounds 3] [--sqlite]
"""

import argparse
import itertools
import multiprocessing
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from contextlib import closing, nullcontext
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from cotensor.execution.orders import Compile
from cotensor.execution.run import Reins, Run
from cotensor.fleet.dispatch import Fleet
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.locks import Hold
from cotensor_store.writer import Writer
from cotensor_tools.targets import TOOLCHAINS
from cotensor_tools.worker import Request
from cotensor_world.records import Built, Opened, Role, Started
from cotensor_world.targets import TARGETS, design_space
from support.deployment import Deployment, eventually
from support.regions import read
from support.services import Postgres, Redis

TEXT = (Path(__file__).parent / "suite" / "rmsnorm_backward.yaml").read_text()
DEVICE, NUMBERS = TARGETS["cuda"].assumed_device, itertools.count()


def compile_all(deployment, fleet, variants, batch):
    """The same random CUDA variants each time, in a context of their own so that nothing is reused."""
    name, contract = f"{next(NUMBERS):012x}", read(TEXT, target="cuda")
    device = DEVICE.model_copy(update={"name": name})
    started = Started(device=device, versions=TOOLCHAINS["cuda"].versions())
    Writer(deployment.database, Role.OWNER).append(name, [Opened(contract=contract), started])
    run, (designs, space) = Run(deployment.database, name, Hold(), Reins(), print), design_space(contract, device)
    generator, orders = random.Random(0), {}
    while len(orders) < variants:
        config = space.resolve({v.name: generator.choice(v.domain) for v in space.variables})
        if not space.violation(config):
            variant, context = designs.candidate(config).variants[0], run.history.contexts[0]
            orders[variant.id] = Compile(
                request=Request(source=contract.tasks[0].source, variant=variant, context=context)
            )
    crew, orders, began = fleet.crew(contract), list(orders.values()), time.perf_counter()
    for first in range(0, variants, batch):
        crew.perform(run, orders[first : first + batch])
    seconds, seen = time.perf_counter() - began, list(run.follow().observations.values())
    assert len(seen) == variants and not run.history.reused and all(isinstance(s.outcome, Built) for s in seen)
    return seconds, seen, run.reader


def append_for(home, url, seen, blobs, seconds):
    with closing(Database(Home(home), url)) as database:
        writer, deadline = Writer(database, Role.WORKER), time.monotonic() + seconds
        count = 0
        while time.monotonic() < deadline:
            count += 1
            writer.append("rate", [seen], blobs=[blob + os.urandom(8) for blob in blobs], key=os.urandom(8).hex())
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--variants", type=int, default=96)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sqlite", action="store_true", help="one shared home, in place of PostgreSQL")
    arguments, times = parser.parse_args(), {}
    with (
        tempfile.TemporaryDirectory() as folder,
        nullcontext() if arguments.sqlite else Postgres() as postgres,
        Redis() as redis,
        Deployment(folder, postgres, redis) as deployment,
    ):
        fleet = Fleet(deployment.database, redis.url)
        for _, count in itertools.product(range(arguments.rounds), (1, arguments.workers)):
            workers = [
                deployment.worker(f"w{n}", "--target", "cuda", "--does", "compile", "--concurrency", 1)
                for n in range(count)
            ]
            eventually(lambda count=count: len(fleet.workers()) == count)
            compile_all(deployment, fleet, 2 * count, 2 * count)  # each loads NVRTC
            for batch in (arguments.variants, TARGETS["cuda"].batch):
                seconds, seen, reader = compile_all(deployment, fleet, arguments.variants, batch)
                times.setdefault((batch, count), []).append(seconds)
            for worker in workers:
                worker.stop(signal.SIGTERM)
            eventually(lambda: not fleet.workers())
        for batch in (arguments.variants, TARGETS["cuda"].batch):
            one, many = times[batch, 1], times[batch, arguments.workers]
            gains = sorted(alone / together for alone, together in zip(one, many, strict=True))
            print(
                f"{arguments.variants} variants, {batch} at a time: 1 worker {statistics.median(one):.1f} s, "
                f"{arguments.workers} workers {statistics.median(many):.1f} s: {statistics.median(gains):.2f}× "
                f"({gains[0]:.2f} to {gains[-1]:.2f})"
            )
        each = statistics.median(times[arguments.variants, 1]) / arguments.variants
        blobs = [reader.blob(name) for name in seen[0].outcome.artefacts]
        job = deployment.server.home, deployment.ledger and deployment.ledger.worker, seen[0], blobs, 5
        for writers in (1, 2, 8):
            with multiprocessing.get_context("spawn").Pool(writers) as pool:
                rate = sum(pool.starmap(append_for, [job] * writers, 1)) / job[-1]
            print(
                f"{writers} writers: {rate:.0f} appends a second, each with {sum(map(len, blobs)) >> 10} KiB of "
                f"artefacts: as many as {rate * each:.0f} slots make at {each:.2f} s a job"
            )


if __name__ == "__main__":
    main()
