"""A server, workers and a verifier as real processes, on real Redis and PostgreSQL."""

import json
import os
import signal
import time
from base64 import b64decode

import pytest
import redis

from cotensor import UnavailableError, load
from cotensor.client import Client, NewCampaign, NewDeployment, NewProposal, NewReview, NewVerdictRequest
from cotensor.fleet.broker import Broker
from cotensor_store.home import Home
from cotensor_store.tokens import Tokens
from cotensor_tools.units import processors
from cotensor_world.records import Observation, Tool
from support.cli import cotensor
from support.deployment import Deployment, eventually
from support.faults import scaling, storm
from support.regions import campaign
from support.services import Postgres, Redis, require

# A compiler that takes its caller down with it, on any source that names the tensor `poison`.
COMPILER = """#!/bin/sh
case " $* " in *" - "*) source=$(cat);; *) exec cc "$@";; esac
case $source in *poison*) kill -9 $PPID; exit;; esac
printf '%s\\n' "$source" | cc "$@"
"""
FLAGS = ("--target", "cpu", "--concurrency", 1)


@pytest.fixture(scope="module")
def services():
    require(Postgres, Redis)
    with Postgres(fsync=False) as postgres, Redis() as broker:
        yield postgres, broker


def waiting(client, name, words):
    return eventually(lambda: words in client.campaign(name).reason, 60)


def test_a_fleet_grows_as_campaigns_ask_for_it_and_then_outlives_random_kills(services, tmp_path, monkeypatch):
    """One story, as each start of a process costs seconds."""
    (compiler := tmp_path / "cc").write_text(COMPILER)
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    with Deployment(tmp_path, *services) as deployment, deployment.client() as client:
        name = client.create(NewCampaign(campaign=scaling(100), target="cpu", search="external")).campaign
        waiting(client, name, "a worker that can measure cpu")
        first = deployment.worker("first", *FLAGS)
        assert client.wait(name, 60).idle
        eventually(lambda: len(client.workers().items) == 2)
        assert sorted(worker.does for worker in client.workers().items) == [("compile cpu",), ("measure cpu",)]

        text = campaign({"poison": "f32[64]"}, "y = poison * 2")
        doomed = client.create(NewCampaign(campaign=text, target="cpu", search="external")).campaign
        verifier, second = deployment.verifier("verifier", "--target", "cpu"), deployment.worker("second", *FLAGS)
        crashing = client.propose(doomed, NewProposal()).id

        with deployment.database.locks.hold(processors()[0].name):  # as a timing on any other worker would
            candidate = client.propose(name, NewProposal(rationale="the start")).id
            eventually(lambda: any("measure" in str(worker.does) for worker in client.workers().items if worker.busy))
            time.sleep(1)
            assert {e.record.tool for e in deployment.events() if isinstance(e.record, Observation)} == {Tool.COMPILE}
        client.request_verdict(name, NewVerdictRequest())
        waiting(client, name, "is not trusted here")
        deployment.trust(verifier)
        (design,) = client.wait(name, 120).designs
        assert design.candidate == candidate and b"x_in" in client.artefact(next(iter(design.sources.values())))
        with Client(deployment.url, (reviewer := Tokens(deployment.database).create("rita", ["reviewer"]))[1]) as rita:
            rita.review(design.id, NewReview(decision="approve", reason="fine"))
            assert rita.deploy(design.id, NewDeployment()).state == "approved"
        cotensor(
            "export",
            design.id,
            tmp_path / "bundle",
            "--server",
            deployment.url,
            env=os.environ | {"COTENSOR_TOKEN": reviewer[1]},
        )
        assert load(tmp_path / "bundle", Home(verifier.home).public_key).design == design.id

        assert client.wait(doomed, 60).idle
        assert "tried 3 times, and its process died" in client.candidate(doomed, crashing).failure
        deaths = [line for worker in (first, second) for line in worker.logged("a slot died")]
        assert [line["status"] for line in deaths] == [-signal.SIGKILL] * 3
        client.cancel(doomed)

        found = storm(deployment, [first, second], verifier, kills=4, pause=1.5, restarts=1, proposals=3, outsiders=1)
        assert (found.lost, found.doubled, found.stuck, found.audit) == ([], [], [], [])
        assert set(found.campaigns) == {"admitted"} and found.acknowledged >= 7
        assert all(max(delays) < 30 for delays in found.reruns.values())

        eventually(lambda: len(client.workers().items) == 5)
        assert [process.stop(signal.SIGTERM) for process in (first, second, verifier)] == [0] * 3
        eventually(lambda: not client.workers().items, 5)
        assert client.export(design.id).design == design.id  # the ledger has that bundle, but not the next approval's
        with Client(deployment.url, reviewer[1]) as rita, pytest.raises(UnavailableError, match="cotensor verifier"):
            rita.export(rita.review(design.id, NewReview(decision="approve", reason="still fine")).design.id)
        assert not (deployment.server.home / "verifier").exists() and not (first.home / "verifier").exists()


@pytest.mark.gpu
def test_two_workers_and_a_verifier_share_one_gpu_while_a_worker_is_killed(services, tmp_path):
    with Deployment(tmp_path, *services) as deployment, deployment.client() as client:
        workers = [deployment.worker(name, "--target", "cuda", "--concurrency", 2) for name in ("first", "second")]
        deployment.trust(deployment.verifier("verifier", "--target", "cuda"))
        eventually(lambda: sum(worker.device is not None for worker in client.workers().items) >= 3)
        name = client.create(NewCampaign(campaign=scaling(8184), evaluations=24)).campaign
        eventually(lambda: client.campaign(name).evaluations >= 8)
        workers[0].stop()
        summary = client.wait(name, 300)
        assert (summary.target, summary.status, summary.evaluations, summary.failed) == ("cuda", "admitted", 24, 0)
        assert all(any(line["work"] == "measure cuda" for line in worker.logged("job done")) for worker in workers)
        (design,) = summary.designs
        timed = client.candidate(name, design.candidate).metrics["latency"].value
        assert timed == pytest.approx(design.metrics["latency"].value, rel=0.25)


def test_a_message_is_json_and_holds_only_an_id(services):
    (broker := Broker(services[1].url)).send("somewhere", "the job", urgent=True)
    assert broker.backlog("somewhere") == 1
    with redis.from_url(services[1].url) as raw:
        message = json.loads(raw.lpop("somewhere"))
    assert message["content-type"] == "application/json" and json.loads(b64decode(message["body"]))[0] == ["the job"]


def test_a_worker_says_what_is_wrong_with_its_settings(monkeypatch):
    assert "COTENSOR_BROKER_URL is not set" in cotensor("worker", code=2).stderr
    monkeypatch.setenv("COTENSOR_BROKER_URL", "redis+socket://:secret@/no/such.sock")
    failed = cotensor("worker", "--target", "cpu", code=3).stderr
    assert "the broker cannot be reached" in failed and "secret" not in failed
