"""Locks, the board and tokens, on both back ends."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cotensor_store.jobs import Board
from cotensor_store.locks import TakenError
from cotensor_store.tokens import Tokens

HOLDER = """
import sys
from cotensor_store.database import Database
with Database.default().locks.hold("name"):
    print(flush=True)
    sys.stdin.read()
"""


def test_a_lock_excludes_this_process_and_others_until_it_is_left(empty, connect):
    other = connect(empty.url)
    with empty.locks.hold("a") as hold, empty.locks.hold("b", wait=False):
        for database in (empty, other):
            assert database.locks.held(["a", "b", "c"]) == {"a", "b"}
            with pytest.raises(TakenError), database.locks.hold("a", wait=False):
                pass
        assert not hold.lost and other.locks.held(["a"]) == {"a"}
    assert other.locks.held(["a", "b"]) == other.locks.held([]) == set()


def test_threads_take_turns(empty):
    inside = threading.Lock()

    def turn(_):
        with empty.locks.hold("device"):
            assert inside.acquire(blocking=False) and empty.locks.held(["device"])
            time.sleep(0.005)
            inside.release()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(turn, range(16)))


def test_a_lock_is_taken_back_from_a_killed_process(empty, monkeypatch):
    monkeypatch.setenv("COTENSOR_DATABASE_URL", empty.url or "")
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert empty.locks.held(["name"])
        threading.Timer(0.1, holder.kill).start()
        with empty.locks.hold("name"):
            assert holder.wait(5) == -9


def test_a_job_goes_to_one_living_slot_at_a_time(empty):
    board = Board(empty)
    board.post("c", {"j": b"\0", "gone": b""})
    job, slots = board.job("j"), [f"slot{number}" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        (winner,) = (slot for slot, won in zip(slots, pool.map(board.claim, [job] * 8, slots), strict=True) if won)
    with empty.locks.hold(winner):
        board.announce(winner, b"can")
        board.post("c", {"j": b"\0"})
        assert [row.body for row in board.slots()] == [b"can"] and not board.claim(board.job("j"), "heir")
    assert not board.slots() and board.claim(board.job("j"), "heir")
    board.finish("j", winner)
    board.release("j", "heir", counted=False, error="a\0b")
    assert (board.job("j").tries, board.job("j").done, board.job("gone")) == (1, False, None)
    assert board.claim(board.job("j"), "heir")
    board.finish("j", "heir", "failed")
    assert [(state.id, state.done, state.error) for state in board.states("c")] == [("j", True, "failed")]


def test_a_token_is_found_by_its_secret_until_it_is_revoked(empty):
    tokens = Tokens(empty)
    row, secret = tokens.create("ada", ["viewer", "owner"])
    assert tokens.find(secret).user == "ada" and tokens.find(secret + "\0") is None
    assert tokens.revoke("\0") is None and tokens.revoke(row.id)
    assert tokens.find(secret) is None and [row.revoked for row in tokens.all()] == [True]
