"""Makes this version's ledger and bundles, which every later version must open: python tests/formats/make.py

It takes a few minutes, and replaces the file of this version alone. It names the kinds of record that it left out.
"""

# ruff: noqa: E402
import json
import os
import shutil
import socket
import sqlite3
import sys
import tarfile
import tempfile
import zlib
from collections import Counter
from contextlib import chdir, closing, redirect_stdout, suppress
from importlib.metadata import version
from pathlib import Path
from unittest import mock

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import cotensor as api
from cotensor import client
from cotensor.campaigns import Campaigns
from cotensor.experiments import commands
from cotensor.service.api import settle
from cotensor.service.service import Service
from cotensor_store.home import Home
from cotensor_store.reader import decode
from cotensor_world.records import AUTHORITY
from support.builds import share_builds
from support.cli import cotensor, cotensor_json
from support.hardware import SMALL
from support.llm_server import serving
from support.regions import campaign
from support.roles import reply

MOST_BYTES = 320_000
SQUARES = "y = sum(x * x, -1)"
TWICE = "void twice(const float *x, float *y, char *scratch) { for (int i = 0; i < 256; ++i) y[i] = x[i] * 3; }"


def written(name, *workload, **settings):
    Path(name).write_text(campaign(*workload, **settings))
    return name


def ship(result, folder):
    design = result["designs"][0]["id"]
    cotensor("approve", design, "--reason", "It is a fixture")
    cotensor("export", design, f"kept/{folder}")
    cotensor("deploy", design, "--device", "edge-7", "--reason", "To try it")
    return design


def kernels():
    """One that a scripted model advises and that ships, a wrong foreign one, and one from PyTorch."""
    file = written("squares.json", {"x": "f32[n, 64]"}, SQUARES, dims={"n": {"max": 8}}, target="cpu")

    def advise(request):
        best = next(iter(json.loads(request["messages"][1]["content"])["candidates"]))
        return reply(request, {"vector": 4}, {"vector": 3}, profile=best, missing_variable="a tile")

    with serving(advise) as server:
        model = {"COTENSOR_LLM_MODEL": "scripted", "OPENAI_BASE_URL": server.url}
        first = cotensor_json("run", file, "--evaluations", 9, env=os.environ | model)
    cotensor("rollback", ship(first, "cpu"))
    cotensor("compare", first["campaign"], "--search", "guided", "--search", "random", "--evaluations", 2, "--seeds", 2)

    Path("twice.c").write_text(TWICE)
    file = written("twice.json", {"x": "f32[256]"}, "y = x * 2", target="cpu", policy={"foreign": True})
    (wrong,) = cotensor_json("verify", file, "twice.c", code=1)["not_admitted"]
    cotensor("reject", wrong["id"], "--reason", "It triples")

    import torch

    api.optimize(torch.nn.ReLU(), (torch.ones(4, 8),), evaluations=1)


def outside_campaigns():
    """Enough of them to learn a policy from, though far shorter than `learn` asks, as each evaluation takes 4 kB."""
    with Campaigns() as campaigns, (service := Service(campaigns)).conducting():
        session = service.local()
        for number, size in enumerate((1, 1, 2, 3, 4, 5)):  # the second reuses the first's timings
            text = campaign({"x": f"f32[{size}, 64]"}, SQUARES, target="cpu", search="external")
            settle(session, name := session.create(client.NewCampaign(campaign=text)).campaign, 600)
            session.run_agent(name, client.NewAgentRun(agent="random", count=2))
            settle(session, name, 600)
            if number == 0:
                first = session.candidates(name).items[0].id
                claim = client.BottleneckClaim(kind="bottleneck", resource="memory")
                session.hypothesise(name, client.NewHypothesis(conjecture=claim, confidence=0.9, candidates=(first,)))
                with suppress(api.CotensorError):  # a repeat, which is recorded as refused
                    session.propose(name, client.NewProposal(parent=first))
                session.request_verdict(name, client.NewVerdictRequest(candidate=first))
                settle(session, name, 600)
                session.cancel(name)
                session.resume(name)
                settle(session, name, 600)
            session.cancel(name)
    with mock.patch("cotensor.experiments.learning.LEAST_POINTS", 2), redirect_stdout(None):
        refused = commands.learn(None, None, as_json=True)
    if not refused:
        cotensor("learn", "--rollback", "--reason", "To try it")


def accelerator():
    layer = {"x": "i8[tokens, 20]", "w": "i8[9, 20]"}, "y = relu(x @ w.T) >> 7", {"y": "i8"}, {"tokens": {"max": 8}}
    file = written("linear.json", *layer, target="accelerator", space=SMALL | {"mapping": "latency"})
    ship(cotensor_json("run", file, "--evaluations", 1), "accelerator")


def keep(home, kept):
    """Only the ledger, the checkpoint and the public key, with what a reader must find in them."""
    assert cotensor_json("audit")["ok"]
    with Campaigns() as campaigns:
        kinds = Counter(decode(row).record.kind for row in campaigns.reader.rows())
    shown = [cotensor_json("show", item["campaign"]) for item in cotensor_json("list")["campaigns"]]
    designs = {item["campaign"]: [design["id"] for design in item["designs"]] for item in shown}
    (kept / "contents.json").write_text(json.dumps({"kinds": kinds, "designs": designs}, indent=1))
    with closing(sqlite3.connect(home.ledger)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copytree(home.trusted_keys, kept / "home" / home.trusted_keys.name)
    for path in (home.ledger, home.checkpoint):
        shutil.copy(path, kept / "home")
    print("Left out:", ", ".join(sorted(AUTHORITY.keys() - kinds)) or "nothing")


def pack(kept, archive):
    private = ["PRIVATE KEY", str(kept.parent), str(HERE.parents[1]), sys.prefix, f"{Path.home()}/", "/tmp/"]
    private += [name for name in [socket.gethostname()] if len(name) > 5]
    files = sorted(path for path in kept.rglob("*") if path.is_file())
    with closing(sqlite3.connect(f"file:{kept}/home/ledger.sqlite?immutable=1", uri=True)) as database:
        artefacts = [zlib.decompress(content) for _, content in database.execute("SELECT * FROM blobs")]
    whole = b"".join([*artefacts, *(path.read_bytes() for path in files)])
    assert not (found := [text for text in private if text.encode() in whole]), found
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        for path in files:
            (entry := tarfile.TarInfo(str(path.relative_to(kept)))).size = path.stat().st_size
            with path.open("rb") as file:
                tar.addfile(entry, file)
    print(f"{archive.name}: {archive.stat().st_size:,} bytes")
    assert archive.stat().st_size < MOST_BYTES


def main():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in [name for name in os.environ if name.startswith(("COTENSOR_", "OPENAI_"))]:
            del os.environ[name]
        home, kept = Home(Path(folder, "home")), Path(folder, "kept")
        os.environ.update(COTENSOR_HOME=str(home.root), LOGNAME="owner")
        share_builds(home.root)
        kept.mkdir()
        for step in (outside_campaigns, kernels, accelerator):
            print(step.__name__, flush=True)
            step()
        keep(home, kept)
        pack(kept, HERE / f"{version('cotensor')}.tar.xz")


if __name__ == "__main__":
    main()
