"""Runs the command line's real `main` in a fork of a process that has done its imports, which take two seconds."""

import gc
import importlib
import json
import os
import queue
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress

_IMPORTED = (
    "cotensor.cli",
    "cotensor.commands",
    "cotensor.service.service",
    "cotensor_agents.loop",
    "alembic.command",
    "alembic.config",
)


def _read_at_start(environment):
    prefixes = ("PYTHON", "LANG", "LC_", "LD_", "OPENBLAS_", "OPENAI_LOG", "TZ")
    return {name: value for name, value in environment.items() if name.startswith(prefixes)}


class Parents:
    """Two take turns, so that successive commands hash strings differently, as separate interpreters do."""

    def __init__(self):
        self._environment, self._idle = dict(os.environ), queue.Queue()
        for _ in range(2):
            self._idle.put(_Parent(self._environment))

    def run(self, arguments, environment):
        """None, if only a new interpreter would do."""
        if _read_at_start(environment) != _read_at_start(self._environment):
            return None
        try:
            parent = self._idle.get_nowait()
        except queue.Empty:
            return None
        try:
            return parent.run(arguments, dict(environment))
        finally:
            self._idle.put(parent)

    def close(self):
        while not self._idle.empty():
            self._idle.get().close()


class _Parent:
    def __init__(self, environment):
        self._environment, self._process, self._socket = environment, None, None

    def _start(self):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=self._environment,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    def run(self, arguments, environment):
        if not self._process:
            self._start()
        request = json.dumps([arguments, environment, os.getcwd()]).encode()
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            try:
                socket.send_fds(self._socket, [request], [output.fileno(), errors.fileno()])
                code = int(self._socket.recv(16))
            except BaseException:
                os.killpg(self._process.pid, signal.SIGKILL)
                self.close()
                raise
            output.seek(0)
            errors.seek(0)
            return subprocess.CompletedProcess(arguments, code, output.read(), errors.read())

    def close(self):
        if self._process:
            self._socket.close()
            self._process.wait()
            self._process = None


def _await_fork(connection):
    """Returns only in a child, with its request."""
    while True:
        request, files, _, _ = socket.recv_fds(connection, 1 << 20, 2)
        if not request:
            os._exit(0)
        if not (child := os.fork()):
            for number, file in enumerate(files, 1):
                os.dup2(file, number)
        for file in files:
            os.close(file)
        if not child:
            return json.loads(request)
        with suppress(BrokenPipeError):
            connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _serve():
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as `main` does before NumPy is imported
    gc.disable()
    for name in _IMPORTED:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        sys.argv[1:], environment, folder = _await_fork(connection)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    tempfile.tempdir = None
    runpy.run_module("cotensor", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _serve()
