"""Runs the command line as a user would."""

import json
import os
import subprocess
import sys
import time

from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.reader import Reader, decode
from cotensor_world.records import Observation, Tool

COMMAND = [sys.executable, "-m", "cotensor"]
WITHOUT_TORCH = "import sys\nsys.modules['torch'] = None\n"
"""For a sitecustomize.py."""
PARENTS = None
"""Under pytest, the `warm.Parents` that spare a command its imports."""


def cotensor(*arguments, code=0, cold=False, **options):
    """With `cold`, it runs in a new interpreter even under pytest."""
    arguments, done = list(map(str, arguments)), None
    if PARENTS and not cold and options.keys() <= {"env"}:
        done = PARENTS.run(arguments, options.get("env") or os.environ)
    done = done or subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)
    assert code in (None, done.returncode) and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


def cotensor_json(*arguments, **options):
    return json.loads(cotensor(*arguments, "--json", **options).stdout)


def start(*arguments):
    """With Ctrl-C as a terminal has it, even if the tests run as a background job, which ignores it."""
    command = ["env", "--default-signal=INT", *COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def timings():
    """Every search timing in the ledger, as (campaign, observation)."""
    database = Database(Home.default())
    events = [decode(row) for row in Reader(database).rows()]
    database.close()
    return [
        (e.campaign, e.record) for e in events if isinstance(e.record, Observation) and e.record.tool is Tool.MEASURE
    ]


def wait_for_timings(count, process):
    """The campaign that has reached `count` timings."""
    while len(found := timings()) < count:
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    return found[-1][0]
