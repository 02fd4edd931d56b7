"""Which slot gets which job. The board, the slots and the dispatcher are real; the GPUs and the broker are played."""

import queue
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from cotensor.execution.orders import Baseline
from cotensor.execution.run import Reins, Run
from cotensor.fleet import dispatch
from cotensor.fleet.needs import Need, Work
from cotensor.fleet.roster import Roster
from cotensor.fleet.slot import Slot
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.jobs import Board
from cotensor_store.locks import Hold
from cotensor_store.writer import Writer
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.errors import OutageError, UnavailableError
from cotensor_world.records import CancelRequested, Opened, Resumed, Role, Started
from cotensor_world.targets import TARGETS
from support.deployment import eventually
from support.regions import campaign, read

CONTRACT = read(campaign({"x": "f32[n]"}, "y = x", dims={"n": {"max": 9}}, shapes=[{"n": 2}, {"n": 9}]), target="cuda")
BIG = TARGETS["cuda"].assumed_device.model_copy(update={"name": "GPU"})
SMALL = BIG.model_copy(update={"multiprocessors": 114})
VERSIONS = TOOLCHAINS["cuda"].code_versions() | {"compiler": "13.0"}


class Played:
    """A broker, and the slots that listen to it."""

    def __init__(self, database):
        self.database, self.queues, self.done, self.abandoned = database, defaultdict(queue.Queue), [], []
        self.lose, self.board, self.slots = 0, Board(database), []
        self.crew = dispatch.FleetCrew(CONTRACT, self.board, Roster(self.board), self)
        self.owner = Writer(database, Role.OWNER)
        self.owner.append("c", [Opened(contract=CONTRACT)])
        self.run = Run(database, "c", Hold(), Reins(), lambda _: None)

    def send(self, name, job, urgent):
        self.lose -= 1
        if self.lose < 0:
            self.queues[name].put(job)
            self.queues[name].put(job)

    def backlog(self, name):
        return self.queues[name].qsize()

    def add(self, name, device, act=lambda: None, versions=VERSIONS):
        played, need = self, Need.on(device, Work.MEASURE, "cuda", versions)

        class Duty:
            key = close = staticmethod(lambda: None)

            def do(self, job, give_up):
                act()
                played.done.append(name)

            def abandon(self, job, reason):
                played.abandoned.append(reason)

        def listen():
            while not slot.stopping:
                with suppress(queue.Empty):
                    slot.take(self.queues[need.queue].get(timeout=0.1))

        self.slots.append(slot := Slot(self.database, name, (need,), Duty()))
        for target in (slot.attend, listen):
            threading.Thread(target=target, daemon=True).start()
        eventually(lambda: any(name.encode() in row.body for row in self.board.slots()))

    def perform(self, count=2):
        """On the big GPU."""
        self.owner.append("c", [Started(device=BIG, versions=VERSIONS)])
        contexts = self.run.follow().contexts[:count]
        self.crew.perform(self.run, [Baseline(source=CONTRACT.tasks[0].source, context=c) for c in contexts])

    def waiting(self):
        return eventually(lambda: self.run.reader.history("c").waiting, 20)


@pytest.fixture
def played(home, monkeypatch):
    monkeypatch.setattr(dispatch, "_REPEAT_SECONDS", 0.1)
    monkeypatch.setattr("cotensor.execution.run._IDLE_POLL_SECONDS", 0.05)
    monkeypatch.setattr("cotensor.fleet.roster._FRESH_SECONDS", 0)
    with closing(Database(Home(home))) as database:
        yield (made := Played(database))
        for slot in made.slots:
            slot.stopping = True


def test_like_gpus_work_side_by_side_and_an_unlike_one_gets_nothing(played):
    both = threading.Barrier(2, timeout=20)
    played.add("small", SMALL)
    played.add("first", BIG, both.wait)
    played.add("second", BIG, both.wait)
    assert played.crew.device() == BIG
    played.perform()
    assert sorted(played.done) == ["first", "second"] and played.board.states() == []


@pytest.mark.parametrize(
    ("device", "versions", "words"),
    [
        (SMALL, VERSIONS, "differs in multiprocessors"),
        (BIG, VERSIONS | {"compiler": "13.1"}, "the compiler changed from 13.0 to 13.1"),
    ],
)
def test_a_campaign_says_why_the_nearest_worker_will_not_do_and_the_wait_is_free(played, device, versions, words):
    played.add("other", device, versions=versions)
    with ThreadPoolExecutor() as pool:
        performing = pool.submit(played.perform)
        assert "waiting for a worker that can measure cuda on GPU" in played.waiting() and words in played.waiting()
        played.add("right", BIG, lambda: time.sleep(0.1))
        performing.result()
    assert played.done == ["right"] * 2 and (played.run.follow().waiting, played.run.history.search_seconds) == ("", 0)


def test_a_campaign_keeps_its_device_until_its_owner_resumes_it(played):
    played.add("small", SMALL)
    played.owner.append("c", [Started(device=BIG, versions=VERSIONS)])
    played.run.follow()
    assert played.crew.start(played.run).device == BIG
    played.owner.append("c", [Resumed()])
    played.run.follow()
    assert played.crew.start(played.run).device == SMALL


def test_a_lost_message_is_sent_again_and_a_repeated_one_does_nothing(played):
    played.lose = 3
    played.add("only", BIG)
    played.perform()
    assert played.done == ["only"] * 2


def test_a_job_that_always_raises_gets_three_tries_and_an_outage_costs_none(played):
    errors = [OutageError("down", "Wait")] * 2 + [ZeroDivisionError("oops")] * 9

    def fail():
        raise errors.pop(0)

    played.add("only", BIG, fail)
    played.perform(1)
    assert (len(errors), played.abandoned) == (6, ["it was tried 3 times, and it raised ZeroDivisionError: oops"])


def test_a_worker_that_lacks_something_says_so_through_the_campaign(played):
    def fail():
        raise UnavailableError("no memory", "Free some")

    played.add("only", BIG, fail)
    with pytest.raises(UnavailableError, match="on only, no memory"):
        played.perform(1)


def test_cancelling_a_waiting_campaign_clears_its_jobs(played):
    with ThreadPoolExecutor() as pool:
        performing = pool.submit(played.perform)
        assert "start one with cotensor worker" in played.waiting() and len(played.board.states()) == 2
        played.owner.append("c", [CancelRequested()])
        performing.result()
    assert played.board.states() == []
