"""The embedded workshop: workers in this process, with candidate code and the verifier each in a child."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from cotensor.verifier_process import VerifierProcess
from cotensor_store.database import Database
from cotensor_store.reader import Reader
from cotensor_store.writer import Writer
from cotensor_tools import worker
from cotensor_tools.runner.client import RunError, Runner
from cotensor_tools.targets import TOOLCHAINS
from cotensor_ui.terminal import progress
from cotensor_world.errors import UnavailableError
from cotensor_world.history import History
from cotensor_world.records import Built, Observation, Proposal, Reuse, Role, Tool, Variant, observation_key

_COMMIT_SECONDS = 0.3
Report = Callable[[str], None]
"""Receives lines of progress."""


class EmbeddedWorkshop:
    def __init__(
        self,
        database: Database,
        history: History,
        versions: Mapping[str, str],
        runner: Runner,
        verifier: VerifierProcess,
        report: Report,
    ) -> None:
        self._reader, self._history, self._runner, self._verifier, self._report = (
            Reader(database),
            history,
            runner,
            verifier,
            report,
        )
        self._agent, self._worker = Writer(database, Role.AGENT), Writer(database, Role.WORKER)
        self.versions = versions
        self._campaign, self._tasks = history.campaign, history.contract.tasks
        assert history.started
        self._can_run = not history.started.unavailable
        # PyTorch takes seconds to import, so the baseline has a runner of its own, which starts while we compile.
        self._baseline_runner = Runner(
            TOOLCHAINS[history.contract.target].rig, database.home.lock(history.contract.target)
        )
        self._baselines = [task for task in range(len(self._tasks)) if self._can_run and not history.baseline(task)]
        self._import = threading.Thread(target=self._import_baseline, daemon=True)
        self._import.start()

    def _import_baseline(self) -> None:
        if self._baselines:
            with suppress(RunError, UnavailableError, OSError, ValueError):  # it is met again, and recorded, when used
                self._baseline_runner.baseline_name()

    def history(self) -> History:
        return self._reader.follow(self._history)

    def propose(self, proposals: Sequence[Proposal]) -> None:
        self._agent.append(self._campaign, proposals)

    def _request(self, task: int, variant: Variant) -> worker.Request:
        return worker.Request(source=self._tasks[task].source, variant=variant, context=self._history.contexts[task])

    def _unobserved(self, tool: Tool) -> list[tuple[int, Variant]]:
        """What `tool` has still to do, once everything that any campaign has already seen is reused."""
        history = self.history()
        wanted = {
            observation_key(tool, v.id, history.contexts[t]): (t, v)
            for t, v in history.unsettled()
            if not history.seen(tool, t, v)
        }
        earlier = self._reader.find_observations(wanted)
        self._worker.append(self._campaign, [Reuse(event=sequence) for sequence in earlier.values()])
        return [item for key, item in wanted.items() if key not in earlier]

    def compile(self) -> None:
        reports = worker.compile_variants([self._request(*item) for item in self._unobserved(Tool.COMPILE)])
        self._worker.append(
            self._campaign, [r.observation for r in reports], blobs=[blob for r in reports for blob in r.blobs]
        )

    def _measure_baselines(self) -> None:
        self._import.join()
        while self._baselines and not self.history().cancel_requested:
            task = self._baselines.pop(0)
            seen = worker.measure_baseline(
                self._tasks[task].source, self._history.contexts[task], self._baseline_runner
            )
            self._worker.append(self._campaign, [seen])
        self._baseline_runner.close()

    def measure(self) -> None:
        if TOOLCHAINS[self._history.contract.target].shares_host or not self._import.is_alive():
            self._measure_baselines()
        waiting = deque(self._unobserved(Tool.MEASURE))
        while waiting and not self.history().cancel_requested:
            seen = list(self._measure_some(waiting))
            self._worker.append(self._campaign, seen, key=seen[0].key if seen else None)
        self._report(progress(self.history()))

    def _measure_some(self, waiting: deque[tuple[int, Variant]]) -> Iterator[Observation]:
        """Quick timings share a commit. A crash repeats only those that had not reached the ledger."""
        history, deadline = self._history, time.monotonic() + _COMMIT_SECONDS
        while waiting and time.monotonic() < deadline:
            task, variant = waiting.popleft()
            if history.search_seconds < history.contract.budget.seconds or not history.evaluations(task):
                compiled = history.seen(Tool.COMPILE, task, variant)
                assert compiled and isinstance(compiled.outcome, Built)
                binary = self._reader.blob(compiled.outcome.binary)
                yield worker.measure_variant(self._request(task, variant), binary, self._runner)

    def verify(self, candidates: Sequence[str]) -> None:
        self._measure_baselines()
        self._runner.close()  # its buffers are memory that the verifier needs
        self._report(f"verifying {len(candidates)} finalist{'s' * (len(candidates) > 1)}")
        self._verifier.judge(candidates, give_up=lambda: self.history().cancel_requested)

    def close(self) -> None:
        self._baseline_runner.close()
