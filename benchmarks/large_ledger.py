"""The server and the audit on a large ledger, first in SQLite and then moved into PostgreSQL.

python benchmarks/large_ledger.py [--events 1000000] [--calls 300] [--folder FOLDER]

One real campaign is run, then copied under new ids, with its verdicts signed again. It needs about 6 GB of disk.
"""

import argparse
import itertools
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import httpx2

from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.reader import Reader, decode
from cotensor_store.tokens import Tokens
from cotensor_store.writer import Writer
from cotensor_verifiers.signing import Signer
from cotensor_world.records import AUTHORITY, Judgement, Proposal, Verdict
from cotensor_world.values import digest
from support.cli import COMMAND, cotensor
from support.deployment import Process
from support.faults import scaling
from support.services import Postgres, Redis, free_port


def grow(database, records, size):
    """It returns each copy's campaign and design."""
    signer, reader, copies = Signer(database.home), Reader(database), []
    while (head := reader.head().size) < size:
        name = digest(str(head))[:12]
        for role, run in itertools.groupby(records, lambda record: AUTHORITY[record.kind]):
            for at, record in enumerate(batch := list(run)):
                if isinstance(record, Verdict):
                    judgement = Judgement.model_validate_json(record.signed.payload).model_copy(
                        update={"campaign": name}
                    )
                    batch[at] = Verdict(signed=signer.sign(judgement))
            Writer(database, role).append(name, batch)
        copies.append((name, judgement.design))
    signer.checkpoint(reader)
    return copies


def measured(*arguments, env):
    began = time.perf_counter()
    process = subprocess.Popen([*COMMAND, *arguments], env=os.environ | env, stdout=subprocess.PIPE, text=True)
    peak = 0
    while process.poll() is None:  # its resource usage would count this process's memory, from before the exec
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = int(found[1])
        time.sleep(0.05)
    said = process.communicate()[0].strip()
    assert process.returncode == 0, said
    print(f"  {' '.join(arguments)}: {time.perf_counter() - began:.0f} s, {peak >> 10} MiB. {said}", flush=True)


def serve(folder, env, token, copies, candidate, events, calls):
    port, generator, starts = free_port(), random.Random(0), []
    server = Process(folder, ["serve", "--port", port], env)
    with httpx2.Client(
        base_url=f"http://127.0.0.1:{port}/api/v1", headers={"Authorization": f"Bearer {token}"}
    ) as http:
        try:
            for turn in range(5):
                server.stop(signal.SIGTERM)
                began = time.perf_counter()
                server.start()
                while len(starts) <= turn:
                    try:
                        http.get("/campaigns").raise_for_status()
                        starts.append(time.perf_counter() - began)
                    except httpx2.TransportError:
                        assert server.alive
                        time.sleep(0.02)
            print(f"  start-up, to the first list: {statistics.median(starts):.2f} s, at most {max(starts):.2f} s")
            for route in (
                "/campaigns?cursor={event}",
                "/campaigns/{campaign}",
                "/campaigns/{campaign}/candidates",
                "/campaigns/{campaign}/candidates/{candidate}",
                "/campaigns/{campaign}/candidates/{candidate}/evidence",
                "/campaigns/{campaign}/verdicts",
                "/designs/{design}",
                "/events?cursor={event}",
                "/events?campaign={campaign}",
            ):
                seconds = []
                for _ in range(calls):  # at random, so that almost none is of a campaign that the server has read
                    (campaign, design), event = generator.choice(copies), generator.randrange(events)
                    path = route.format(campaign=campaign, design=design, candidate=candidate, event=event)
                    began = time.perf_counter()
                    http.get(path).raise_for_status()
                    seconds.append(time.perf_counter() - began)
                    time.sleep(max(0.021 - seconds[-1], 0))  # under the rate limit
                median, tail = (1e3 * statistics.quantiles(seconds, n=20)[at] for at in (9, 18))
                print(f"  {route}: median {median:.0f} ms, 95th percentile {tail:.0f} ms", flush=True)
        finally:
            server.stop(signal.SIGTERM)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--folder", type=Path, help="where the temporary files go")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        env = {"COTENSOR_HOME": str((folder := Path(name)) / "home"), "COTENSOR_DATABASE_URL": ""}
        (file := folder / "campaign.json").write_text(scaling(0, target="cpu"))
        cotensor("run", file, env=os.environ | env)
        with closing(Database(Home(folder / "home"))) as database:
            records, copies = [decode(row).record for row in Reader(database).rows()], []
            token = Tokens(database).create("reader", ["viewer"])[1]
            print(f"SQLite, in campaigns of {len(records)} events")
            for size in (arguments.events // 10, arguments.events):
                copies += grow(database, records, size)
                measured("audit", env=env)
        candidate = next(record.candidate.id for record in records if isinstance(record, Proposal))
        serve(folder, env, token, copies, candidate, arguments.events, arguments.calls)
        with Postgres() as postgres, Redis() as redis:
            print("PostgreSQL")
            ledger = postgres.ledger()
            measured("ledger", "move", env=env | {"COTENSOR_DATABASE_URL": ledger.admin})
            measured("audit", env=env | {"COTENSOR_DATABASE_URL": ledger.verifier})
            env |= {"COTENSOR_DATABASE_URL": ledger.server, "COTENSOR_BROKER_URL": redis.url}
            serve(folder, env, token, copies, candidate, arguments.events, arguments.calls)


if __name__ == "__main__":
    main()
