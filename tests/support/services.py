"""Throw-away PostgreSQL and Redis servers on free loopback ports, for tests and benchmarks."""

import glob
import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import psycopg

from cotensor_store.database import Database
from cotensor_store.home import Home
from cotensor_store.roles import PROCESSES, prepare


def require(*services):
    """Skips the test if one of these classes' programs is not installed."""
    import pytest

    for service in services:
        if not service.program():
            pytest.skip(f"{service.__name__} is not installed (apt install {service.package})")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class _Server:
    _parent = None

    def __enter__(self):
        if not self.program():
            raise RuntimeError(f"{type(self).__name__} is not installed (apt install {self.package})")
        self.folder = Path(tempfile.mkdtemp(prefix="cotensor-service-", dir=self._parent))
        self.process, self._account = None, {}
        try:
            self._install()
            self.port = free_port()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def _install(self):
        pass

    def start(self):
        """Returns once it answers."""
        deadline, log = time.monotonic() + 60, self.folder / "log"
        while time.monotonic() < deadline:
            if self.process is None or self.process.poll() is not None:  # the port may be a moment in coming free
                with log.open("a") as output:
                    self.process = subprocess.Popen(
                        self._command(), stdout=output, stderr=output, cwd=self.folder, **self._account
                    )
            time.sleep(0.05)
            if self._answers():
                return
        raise RuntimeError(log.read_text()[-2000:])

    def stop(self):
        """As a crash would."""
        if self.process:
            self.process.send_signal(self._crash)
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()


class Ledger(NamedTuple):
    admin: str
    server: str
    worker: str
    verifier: str


class Postgres(_Server):
    package, _crash = "postgresql", signal.SIGQUIT

    def __init__(self, *, fsync=True):
        """Without `fsync` it is quicker, and still loses nothing in a `restart`."""
        self._fsync, self._password, self._numbers = fsync, secrets.token_hex(8), itertools.count()
        with suppress(OSError):  # deleting a cluster's thousands of files from a disk can take most of a minute
            if not fsync and shutil.disk_usage("/dev/shm").free > 2**31:
                self._parent = "/dev/shm"

    @staticmethod
    def program():
        found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
        return found and Path(found).resolve().with_name("postgres")

    def _install(self):
        (secret := self.folder / "password").write_text(self._password)
        if os.geteuid() == 0:  # which PostgreSQL refuses to run as
            accounts = {account.pw_name: account for account in pwd.getpwall()}
            account = accounts.get("postgres") or accounts["nobody"]
            self._account = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            for path in (self.folder, secret):
                os.chown(path, account.pw_uid, account.pw_gid)
        options = ["-D", "data", "-U", "admin", f"--pwfile={secret}", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        command = [self.program().with_name("initdb"), *options, "--no-locale"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self.folder, **self._account)

    def _command(self):
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", *([] if self._fsync else ["-F"])]
        return [self.program(), "-D", "data", *options]

    def _url(self, database, user="admin"):
        return f"postgresql://{user}:{self._password}@127.0.0.1:{self.port}/{database}"

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres"), connect_timeout=5):
            return True

    def database(self, options=""):
        """The admin's URL of a new, empty database."""
        name = f"ledger{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self._url(name)

    def ledger(self):
        """A new database, as `cotensor ledger init` leaves it."""
        admin = self.database()
        with closing(Database(Home(self.folder / "home"), admin)) as database:
            logins = prepare(database, dict.fromkeys(PROCESSES, self._password))
        name = admin.rpartition("/")[2]
        return Ledger(admin, **{process: self._url(name, login.user) for process, login in logins.items()})


class Redis(_Server):
    """It keeps nothing, so it comes back empty."""

    package, _crash = "redis-server", signal.SIGKILL

    @staticmethod
    def program():
        return shutil.which("redis-server")

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def _command(self):
        return [self.program(), "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--appendonly", "no"]

    def _answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(16).startswith(b"+PONG")
