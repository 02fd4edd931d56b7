"""The platform's own costs: `cotensor --help`, and the time for each candidate that is not spent in a tool.

python benchmarks/overhead.py [--target cuda|cpu] [CAMPAIGN_FILE]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command line does

from cotensor.campaigns import Campaigns
from cotensor.execution.verifier_process import VerifierProcess
from cotensor.execution.workshop import LedgerWorkshop
from cotensor.files import CampaignFile
from cotensor_agents import loop
from cotensor_store.home import Home
from cotensor_tools.kernels import KernelBench
from cotensor_tools.runner.client import Runner
from cotensor_world.campaign_file.campaign import Overrides


def help_seconds():
    samples = []
    for _ in range(11):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "cotensor", "--help"], check=True, capture_output=True)
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)


def candidate_seconds(path, target):
    """The whole loop, less the compiler, the device and the verifier: search, lowering, the graph and the ledger."""
    spent = {"loop": 0.0, "tools": 0.0}

    def timed(owner, name, account):
        function = getattr(owner, name)

        def wrapper(*arguments, **keywords):
            began = time.perf_counter()
            try:
                return function(*arguments, **keywords)
            finally:
                spent[account] += time.perf_counter() - began

        return patch.object(owner, name, wrapper)

    with (
        tempfile.TemporaryDirectory() as folder,
        Campaigns(Home(Path(folder))) as campaigns,
        timed(loop, "run_campaign", "loop"),
        timed(KernelBench, "compile", "tools"),
        timed(Runner, "measure", "tools"),
        timed(LedgerWorkshop, "_measure_baselines", "tools"),
        timed(VerifierProcess, "judge", "tools"),
    ):
        history = campaigns.reader.history(campaigns.run(CampaignFile(path, Overrides(target=target))))
    return (spent["loop"] - spent["tools"]) / len(history.proposals), len(history.proposals)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("campaign", nargs="?", default=Path(__file__).parent / "suite" / "add_rmsnorm.yaml")
    parser.add_argument("--target", choices=["cuda", "cpu"])
    arguments = parser.parse_args()
    print(f"cotensor --help: {help_seconds():.2f} s")
    seconds, count = candidate_seconds(arguments.campaign, arguments.target)
    print(f"overhead: {seconds * 1e3:.1f} ms a candidate, over {count} candidates")


if __name__ == "__main__":
    main()
