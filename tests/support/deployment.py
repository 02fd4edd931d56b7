"""A whole shared installation on this machine: real processes, each with a home of its own and no disk in common."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

from cotensor.client import Client
from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.reader import Reader, decode
from cotensor_store.tokens import Tokens
from support.cli import COMMAND, WITHOUT_TORCH, cotensor
from support.services import free_port


def eventually(find, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.05)
    return found


class Process:
    """One command, which can be killed and started again. Its log runs on through that."""

    def __init__(self, folder, arguments, environment, prefix=()):
        self.home, self._log = folder / "home", folder / "log"
        self.environment = os.environ | environment | {"COTENSOR_HOME": str(self.home)}
        self._command, self._process = [*prefix, *COMMAND, *map(str, arguments)], None
        folder.mkdir(parents=True, exist_ok=True)

    def start(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=log, env=self.environment)
        return self

    @property
    def pid(self):
        return self._process.pid

    @property
    def alive(self):
        return self._process.poll() is None

    def children(self):
        return [int(pid) for pid in Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()]

    def stop(self, how=signal.SIGKILL):
        """Its exit code."""
        if self._process:
            self._process.send_signal(how)
        return self._process and self._process.wait()

    def logged(self, message=None):
        lines = (json.loads(line) for line in self._log.read_text().splitlines() if line[:1] + line[-1:] == "{}")
        return [line for line in lines if message in (None, line["message"])]


class Deployment:
    """Without `postgres`, all share one SQLite home."""

    def __init__(self, folder, postgres, redis):
        self.folder, self.postgres, self.redis = Path(folder), postgres, redis
        self.ledger, self._port, self._stack = postgres and postgres.ledger(), free_port(), ExitStack()
        (site := self.folder / "site").mkdir(parents=True)
        (site / "sitecustomize.py").write_text(WITHOUT_TORCH)
        self._path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
        self.url = f"http://127.0.0.1:{self._port}"

    def __enter__(self):
        self.server = self.process("server", "server", ["serve", "--port", self._port])
        self.database = self._stack.enter_context(
            closing(Database(Home(self.server.home), self.ledger and self.ledger.server))
        )
        self.token = Tokens(self.database).create("outsider", ["owner"])[1]
        self.server.start()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def process(self, name, login, arguments, prefix=()):
        environment = {"COTENSOR_BROKER_URL": self.redis.url, "PYTHONPATH": self._path}
        environment["COTENSOR_DATABASE_URL"] = getattr(self.ledger, login, "")
        made = Process(self.folder / name, arguments, environment, prefix)
        if not self.ledger:
            made.home = self.folder / "home"
            made.environment["COTENSOR_HOME"] = str(made.home)
        self._stack.callback(made.stop)
        return made

    def worker(self, name, *flags, prefix=()):
        return self.process(name, "worker", ["worker", *flags], prefix).start()

    def verifier(self, name, *flags):
        return self.process(name, "verifier", ["verifier", *flags]).start()

    def trust(self, verifier):
        eventually(Home(verifier.home).public_key.exists)
        cotensor("key", "trust", Home(verifier.home).public_key, env=self.server.environment)

    def client(self, **options):
        eventually(self._listening)
        return Client(self.url, self.token, **options)

    def _listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def events(self):
        return [decode(row) for row in Reader(self.database).rows()]
