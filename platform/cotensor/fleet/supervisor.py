"""`cotensor worker` and `cotensor verifier`: one process for each slot, replaced whenever it dies."""

import ctypes
import json
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from functools import partial
from multiprocessing.process import BaseProcess

import celery.worker.consumer  # noqa: F401  # before the forks, so that a slot starts at once

from cotensor import logs
from cotensor.campaigns import BROKER_VARIABLE
from cotensor.execution.verifier_process import VerifierProcess
from cotensor.fleet.broker import Broker
from cotensor.fleet.duty import Verifying, Working
from cotensor.fleet.needs import Work
from cotensor.fleet.slot import Slot
from cotensor.fleet.survey import Plan, survey
from cotensor_store.database import Database
from cotensor_store.trust import own_key
from cotensor_tools.runtime.host import usable_cores
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.errors import CotensorError, InputError, UnavailableError, excerpt, suggest
from cotensor_world.records import Role

_TICK_SECONDS, _RESTART_SECONDS, _GRACE_SECONDS = 0.1, 1.0, 8.0
_SET_PARENT_DEATH_SIGNAL = 1
_log = logging.getLogger(__name__)


def _child(name: str, parent: int, body: Callable[[], None]) -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    os.setpgid(0, 0)  # Ctrl-C must not reach a compiler, whose death would be taken for the candidate's fault
    try:
        if os.getppid() == parent:
            body()
    except CotensorError as error:
        _log.error("a slot cannot go on", extra={"slot": name, "cause": str(error)})
    except Exception:
        _log.exception("a slot failed", extra={"slot": name})
    else:
        return
    sys.exit(1)


def _serve(name: str, plan: Plan, url: str) -> None:
    os.environ.update(plan.environment)
    database, broker = Database.default(), Broker(url)
    duty = Verifying(database) if plan.needs[0].work is Work.VERIFY else Working(database)
    slot = Slot(database, name, plan.needs, duty)

    def stop(*_: object) -> None:
        slot.stopping = True
        broker.stop_consuming()

    def attend() -> None:
        try:
            slot.attend()
        except Exception:
            _log.exception("a slot lost its pulse", extra={"slot": name})
        os._exit(1)

    signal.signal(signal.SIGTERM, stop)
    threading.Thread(target=attend, daemon=True).start()
    with closing(duty):
        broker.consume(name, [need.queue for need in plan.needs], slot.take)


def _seal() -> None:
    ended = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: ended.set())
    with closing(Database.default()) as database, closing(VerifierProcess(database)) as signer:
        while signer.alive and not ended.wait(_TICK_SECONDS):
            pass


def _keep(bodies: dict[str, Callable[[], None]]) -> None:
    """Until SIGTERM or Ctrl-C. Then each process may finish its job, or give it back."""
    ended: list[object] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *received: ended.append(received))
    running: dict[str, tuple[BaseProcess, float]] = {}
    while not ended:
        for name, body in bodies.items():
            process, born = running.get(name, (None, -_RESTART_SECONDS))
            if not (process and process.is_alive()) and time.monotonic() - born >= _RESTART_SECONDS:
                if process:
                    _log.warning("a slot died", extra={"slot": name, "status": process.exitcode})
                process = multiprocessing.get_context("fork").Process(target=_child, args=(name, os.getpid(), body))
                process.start()
                running[name] = process, time.monotonic()
        time.sleep(_TICK_SECONDS)
    deadline = time.monotonic() + _GRACE_SECONDS
    for process, _ in running.values():
        process.terminate()
    for process, _ in running.values():
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
    _log.info("stopped")


def _chosen(given: Sequence[str], known: Collection[str], what: str) -> list[str]:
    for word in given:
        if word not in known:
            raise InputError(f"unknown {what} {excerpt(word)}", suggest(word, known))
    return list(dict.fromkeys(given or known))


def supervise(
    verifier: bool, targets: Sequence[str], does: Sequence[str], concurrency: int | None, as_json: bool
) -> None:
    known = [work.value for work in Work if (work is Work.VERIFY) == verifier]
    kinds, targets = [Work(word) for word in _chosen(does, known, "work")], _chosen(targets, TOOLCHAINS, "target")
    if not (url := os.environ.get(BROKER_VARIABLE)):
        remedy = "Set it to the Redis that the server uses. Without one, the server does the work itself"
        raise InputError(f"{BROKER_VARIABLE} is not set", remedy)
    logs.configure()
    found = survey(targets, kinds, concurrency or (1 if verifier else usable_cores()))
    if not found.plans:
        cause = "; ".join(found.lacking) or "those targets have no such work"
        raise UnavailableError(f"this machine can do none of what was asked: {cause}", "Run cotensor doctor")
    Broker(url).check()
    with closing(Database.default()) as database:  # no connection may cross a fork
        database.require([Role.VERIFIER if verifier else Role.WORKER])
        if verifier and not own_key(database.home):
            VerifierProcess(database).close()
    host = f"{socket.gethostname()}:{os.getpid()}"
    slots = {f"{host}/{plan.label}": plan for plan in found.plans}
    report = {
        "slots": {name: list(map(str, plan.needs)) for name, plan in slots.items()},
        "lacking": found.lacking,
        "key": own_key(database.home) if verifier else None,
    }
    _log.info("started", extra=report)
    if as_json:
        print(json.dumps(report), flush=True)
    bodies: dict[str, Callable[[], None]] = {name: partial(_serve, name, plan, url) for name, plan in slots.items()}
    _keep(bodies | ({f"{host}/checkpoints": _seal} if verifier else {}))
