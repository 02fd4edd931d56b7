"""Kills workers, the verifier and the server at random, on real Redis and PostgreSQL, and counts what went wrong.

python benchmarks/faults.py [--kills 200] [--pause 4] [--seed 0] [--keep FOLDER]
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.deployment import Deployment
from support.faults import storm
from support.services import Postgres, Redis


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--pause", type=float, default=4, help="the mean seconds between faults")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a new folder for the homes and logs")
    arguments, began = parser.parse_args(), time.monotonic()
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres() as postgres,
        Redis() as redis,
        Deployment(arguments.keep or folder, postgres, redis) as deployment,
    ):
        workers = [deployment.worker(name, "--target", "cpu", "--concurrency", 1) for name in ("first", "second")]
        deployment.trust(verifier := deployment.verifier("verifier", "--target", "cpu"))
        kills, restarts = arguments.kills, max(arguments.kills // 20, 1)
        found = storm(
            deployment, workers, verifier, kills=kills, pause=arguments.pause, restarts=restarts, seed=arguments.seed
        )
    print(f"in {time.monotonic() - began:.0f} s: {dict(found.faults)}")
    print(f"campaigns: {dict(found.campaigns)}; resumed after three killed verifications: {found.resumed}")
    print(f"{found.events} events, {found.acknowledged} of them an outsider's acknowledged writes")
    print(f"lost: {found.lost}\ndoubled: {found.doubled}\nstuck: {found.stuck}\naudit: {found.audit or 'clean'}")
    for kind, delays in found.reruns.items():
        print(
            f"{kind}: {len(delays)} jobs ran again after {statistics.median(delays):.1f} s, at most {max(delays):.1f} s"
        )
    sys.exit(bool(found.lost or found.doubled or found.stuck or found.audit))


if __name__ == "__main__":
    main()
