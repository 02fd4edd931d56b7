"""What the loop may ask for, as orders to a crew."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice

from cotensor.execution.orders import Baseline, Compile, Measure, Order, Profile, Synthesise
from cotensor.execution.run import Run, turn
from cotensor.execution.site import Crew
from cotensor_store.writer import Writer
from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.targets import TOOLCHAINS
from cotensor_tools.worker import Request, Shared
from cotensor_ui.reasoning import notice
from cotensor_ui.terminal import progress
from cotensor_world.foreign import Foreign
from cotensor_world.history import History, Precedent
from cotensor_world.policies import ProposalPolicy
from cotensor_world.quantities import plural
from cotensor_world.reasoning import Answer, Minutes, Reasoning
from cotensor_world.records import Built, Measured, Proposal, Role, Tool, Variant, Widening
from cotensor_world.targets import TARGETS


class LedgerWorkshop:
    def __init__(self, run: Run, crew: Crew, versions: Mapping[str, str]) -> None:
        self._run, self._crew, self.versions = run, crew, versions
        self._agent, self._tasks = Writer(run.database, Role.AGENT), run.history.contract.tasks

    def history(self) -> History:
        return self._run.follow()

    def cancelled(self) -> bool:
        return self._run.cancelled()

    def policy(self) -> ProposalPolicy:
        return self._run.reader.lineage(self._run.history.journal[0].sequence).serving

    def precedents(self, until: int | None) -> Sequence[Precedent]:
        return self._run.reader.precedents(self._run.history.provenance, but=self._run.campaign, until=until)

    def minutes(self) -> Minutes:
        return self.history().minutes

    def note(self, records: Sequence[Reasoning]) -> None:
        self._agent.append(self._run.campaign, records)
        for record in records:
            if line := notice(record, self._run.history.minutes):
                self._run.report(line)

    def propose(self, proposals: Sequence[Proposal], answer: Callable[[list[str]], Answer] | None = None) -> None:
        self._agent.authorise(proposals)
        if proposals or answer:
            with turn(self._run.database, self._run.campaign):
                kept = self.history().affordable(proposals)
                answers = [answer([proposal.candidate.id for proposal in kept])] if answer else []
                self._agent.append(self._run.campaign, [*kept, *answers])

    def template(self, task: int, variant: Variant) -> Foreign:
        history = self.history()
        toolchain = KERNEL_TOOLCHAINS[history.contract.target]
        return toolchain.as_foreign(self._tasks[task].source, variant, history.contexts[task].device)

    def widen(self, widening: Widening) -> None:
        self._agent.append(self._run.campaign, [widening])
        self._run.report(f"the {widening.author} role wrote {widening.kernel.name}: {widening.rationale}")

    def wait(self) -> bool:
        self._run.report("waiting for proposals")
        return self._run.outlast_idleness(self._crew.rest)

    def _request(self, task: int, variant: Variant) -> Request:
        return Request(source=self._tasks[task].source, variant=variant, context=self._run.history.contexts[task])

    def _perform(self, orders: Sequence[Order]) -> None:
        if orders:
            self._crew.perform(self._run, list({order.key: order for order in orders}.values()))

    def compile(self) -> None:
        """One batch, however many outsiders have queued, so that time and cancellation are looked at in between."""
        history = self.history()
        batch = TARGETS[history.contract.target].batch
        hardware = {candidate.hardware: candidate.shared for candidate in islice(history.pending(), batch)}
        orders: list[Order] = [
            Synthesise(request=Shared(hardware=name, config=shared, context=history.hardware_context))
            for name, shared in hardware.items()
            if name and not history.synthesis(name)
        ]
        if orders:
            self._run.report(f"synthesising and building {plural(len(orders), 'architecture')}")
        unbuilt = (item for item in history.unsettled(batch) if not history.seen(Tool.COMPILE, *item))
        self._perform(orders + [Compile(request=self._request(*item)) for item in unbuilt])

    def _measure_baselines(self) -> None:
        history = self.history()
        missing = [] if TOOLCHAINS[history.contract.target].simulated else history.missing_baselines()
        self._perform([Baseline(source=self._tasks[task].source, context=history.contexts[task]) for task in missing])

    def measure(self) -> None:
        if self._crew.baseline_due():
            self._measure_baselines()
        history, orders = self.history(), []
        for task, variant in history.unsettled(TARGETS[history.contract.target].batch):
            # An outsider's proposal may have come since the others were compiled.
            if (compiled := history.seen(Tool.COMPILE, task, variant)) and isinstance(compiled.outcome, Built):
                orders.append(Measure(request=self._request(task, variant), task=task, built=compiled.outcome))
        self._perform([] if history.cancel_requested else orders)
        self._run.report(progress(self.history()))

    def profile(self, task: int, candidate: str) -> None:
        history = self.history()
        variant = history.proposals[candidate].candidate.variants[task]
        compiled, timed = (history.seen(tool, task, variant) for tool in (Tool.COMPILE, Tool.MEASURE))
        assert compiled and isinstance(compiled.outcome, Built) and timed and isinstance(timed.outcome, Measured)
        self._run.report(f"profiling {candidate[:8]} at {self._tasks[task].label}")
        self._perform([Profile(request=self._request(task, variant), built=compiled.outcome, measured=timed.outcome)])

    def verify(self, candidates: Sequence[str]) -> None:
        self._measure_baselines()
        self._run.report(f"verifying {plural(len(candidates), 'finalist')}")
        self._crew.judge(self._run, candidates)
