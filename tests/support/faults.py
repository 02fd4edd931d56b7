"""Kills the processes of a deployment at random while an outside program uses it, then counts what went wrong."""

import json
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count

from cotensor import CotensorError
from cotensor.client import BottleneckClaim, NewAgentRun, NewCampaign, NewHypothesis, NewProposal, NewVerdictRequest
from cotensor_world.records import Judgement, Observation, Proposal, Reuse, Status, Verdict
from support.cli import cotensor
from support.deployment import eventually
from support.regions import campaign

PATIENCE = 300
"""The seconds, once the faults have ended, after which a campaign counts as stuck."""


@dataclass
class Outcome:
    faults: Counter = field(default_factory=Counter)
    campaigns: Counter = field(default_factory=Counter)
    """By how they ended."""
    resumed: int = 0
    """Times that the outsider resumed one whose verification had been killed three times."""
    events: int = 0
    acknowledged: int = 0
    lost: list = field(default_factory=list)
    doubled: list = field(default_factory=list)
    stuck: list = field(default_factory=list)
    audit: list = field(default_factory=list)
    reruns: dict = field(default_factory=dict)
    """For each job that a kill cut short: the seconds until a slot took it again."""


def scaling(number, **settings):
    """Each is a region of its own, so none can reuse another's work."""
    return campaign({"x": f"f32[{8 + number}, 256]"}, "y = x * rsqrt(mean(x * x, -1, keepdims=True) + 1)", **settings)


class Outsider:
    """It notes every write that the server acknowledges, and every event that it is shown."""

    def __init__(self, deployment, outcome, proposals):
        self._deployment, self._outcome, self._proposals = deployment, outcome, proposals
        self.calm, self.deadline, self._numbers = threading.Event(), float("inf"), count()
        self.written, self.shown = [], []

    def follow(self):
        with suppress(CotensorError), self._deployment.client(patience=PATIENCE) as client:
            self.shown.extend(client.follow())

    def work(self):
        with self._deployment.client(patience=PATIENCE) as client:
            while True:
                self._one(client, next(self._numbers))
                if self.calm.is_set():
                    return

    def _wait(self, client, name):
        while (summary := client.wait(name, 5)).status == Status.RUNNING and not summary.idle:
            if time.monotonic() > self.deadline:
                raise TimeoutError(f"{name}: {summary.reason}")
        return summary

    def _one(self, client, number):
        search, budget = "guided" if number % 3 == 2 else "external", {"evaluations": self._proposals + 3}
        text = scaling(number, target="cpu", search=search, budget=budget | {"time": "1 h", "idle": "1 h"})
        name = client.create(NewCampaign(campaign=text)).campaign
        self.written.append((name, "opened", None))
        try:
            if search == "external":
                self._propose(client, name, random.Random(number))
            while (summary := self._wait(client, name)).unavailable:
                self._outcome.resumed += 1
                client.resume(name)
                self.written.append((name, "resumed", None))
                if self._wait(client, name).idle:
                    self.written.append((name, "verdict_request", client.request_verdict(name, NewVerdictRequest()).id))
            self._outcome.campaigns[summary.status] += 1
        except TimeoutError as error:
            self._outcome.stuck.append(str(error))

    def _propose(self, client, name, generator):
        self._wait(client, name)
        variables, made = [v for group in client.space(name).groups for v in group.variables], [None]
        while len(made) <= self._proposals:
            variable = generator.choice(variables)
            proposal = NewProposal(config={variable.name: generator.choice(variable.domain)}, parent=made[-1])
            if client.check(name, proposal).acceptable:
                made.append(client.propose(name, proposal).id)
                self.written.append((name, "proposal", made[-1]))
        self.written.append((name, "agent_request", client.run_agent(name, NewAgentRun(agent="guided", count=2)).id))
        self._wait(client, name)
        claim = BottleneckClaim(kind="bottleneck", resource="memory")
        receipt = client.hypothesise(name, NewHypothesis(conjecture=claim, confidence=0.5, candidates=made[1:2]))
        self.written.append((name, "hypothesis", receipt.event))
        self.written.append((name, "verdict_request", client.request_verdict(name, NewVerdictRequest()).id))


def _strike(deployment, victims, generator, outcome, kills, pause, restarts):
    """It returns the time and the victim of each."""
    times, services = [], {"Redis": deployment.redis, "PostgreSQL": deployment.postgres}
    plan = [*(list(victims) * kills)[:kills], *list(services) * restarts]
    generator.shuffle(plan)
    for name in plan:
        time.sleep(generator.uniform(0, 2 * pause))
        times.append((time.time(), victims.get(name)))
        if name in services:
            services[name].restart()
        elif name != "server" and generator.random() < 0.25 and (slots := victims[name].children()):
            with suppress(ProcessLookupError):
                os.kill(generator.choice(slots), signal.SIGKILL)
        else:
            victims[name].stop()
            victims[name].start()
        outcome.faults[name.rstrip("12")] += 1
        for process in victims.values():  # as systemd or Compose would, for one that started during an outage
            if not process.alive:
                process.start()
    return times


def _reruns(processes, kills):
    """A job that is taken twice with no word in between lost its slot, to that command's next kill."""
    lines = [(line["time"], line, process) for process in processes for line in process.logged() if "job" in line]
    taken, found = {}, []
    for stamp, line, process in sorted(lines, key=lambda item: item[0]):
        at, before = datetime.fromisoformat(stamp).timestamp(), taken.pop(line["job"], None)
        if line["message"] == "job taken":
            taken[line["job"]] = at, process
            found += [
                at - kill for kill, victim in kills if before and victim is before[1] and before[0] <= kill <= at
            ][:1]
    return found


def _identity(event, events):
    """Two events of one campaign with the same identity say the same thing twice."""
    record = events[event.record.event].record if isinstance(event.record, Reuse) else event.record
    if isinstance(record, Verdict):
        judgement = Judgement.model_validate_json(record.signed.payload)
        return None if judgement.status is Status.INCONCLUSIVE else ("verdict", judgement.candidate)
    if record.kind == "answer":
        return "answer", record.errand
    return (
        record.key if isinstance(record, Observation) else record.candidate.id if isinstance(record, Proposal) else None
    )


def _reckon(outcome, outsider, events, before):
    theirs = Counter(
        (
            e.campaign,
            kind,
            e.record.candidate.id if kind == "proposal" else e.sequence if hasattr(e.record, "author") else None,
        )
        for e in list(events.values())[before:]
        if (kind := e.record.kind) in ("opened", "resumed") or getattr(e.record, "author", "").startswith("user:")
    )
    identities = Counter((event.campaign, _identity(event, events)) for event in events.values())
    shown = [event.sequence for event in outsider.shown]
    outcome.events, outcome.acknowledged = len(events), len(outsider.written)
    outcome.lost = [*(Counter(outsider.written) - theirs), *sorted(events.keys() - set(shown))]
    outcome.lost += [event.sequence for event in outsider.shown if events.get(event.sequence) != event]
    outcome.doubled = [*(theirs - Counter(outsider.written)), *(n for n, times in Counter(shown).items() if times > 1)]
    outcome.doubled += [identity for identity, times in identities.items() if identity[1] and times > 1]


def storm(deployment, workers, verifier, *, kills, pause, restarts, proposals=6, outsiders=2, seed=0):
    outcome, before = Outcome(), len(deployment.events())
    outsider = Outsider(deployment, outcome, proposals)
    victims = {"worker1": workers[0], "worker2": workers[1], "verifier": verifier, "server": deployment.server}
    threading.Thread(target=outsider.follow, daemon=True).start()
    with ThreadPoolExecutor(outsiders) as pool:
        working = [pool.submit(outsider.work) for _ in range(outsiders)]
        try:
            eventually(lambda: len(outsider.written) > outsiders)
            times = _strike(deployment, victims, random.Random(seed), outcome, kills, pause, restarts)
        finally:
            outsider.deadline = time.monotonic() + PATIENCE
            outsider.calm.set()
        while not all(job.done() for job in working):
            time.sleep(0.2)
            for process in victims.values():
                if not process.alive:
                    process.start()
        for job in working:
            job.result()
    events = {event.sequence: event for event in deployment.events()}
    with suppress(AssertionError):
        eventually(lambda: outsider.shown and outsider.shown[-1].sequence >= len(events), 30)
    _reckon(outcome, outsider, events, before)
    reruns = {"workers": _reruns(workers, times), "verifier": _reruns([verifier], times)}
    outcome.reruns = {kind: delays for kind, delays in reruns.items() if delays}
    report = json.loads(cotensor("audit", "--json", env=verifier.environment, code=None).stdout)
    outcome.audit = report["problems"] + ["nothing is signed"] * (not report["signed"])
    return outcome
