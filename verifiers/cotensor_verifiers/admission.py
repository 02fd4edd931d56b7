"""Judges a campaign's kernels."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

from cotensor_tools.compilers import CompileError
from cotensor_tools.kernels import KERNEL_TOOLCHAINS, Build
from cotensor_tools.runner.client import RunError, Runner
from cotensor_tools.runtime.host import usable_cores
from cotensor_tools.timing.rig import THOROUGH
from cotensor_verifiers import claims
from cotensor_verifiers.casebook import Archive, Casebook, Question, artefact
from cotensor_verifiers.checkers import examine_indices, examine_sanitized, examine_variant, failed_run
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.graph import Graph
from cotensor_verifiers.judge import Judge
from cotensor_verifiers.schedules import prove
from cotensor_verifiers.shapes import listed_shapes, tests_for, work
from cotensor_verifiers.trial import Examiner, Fault
from cotensor_verifiers.witnessing import witnessed_timing
from cotensor_verifiers.workspaces import WORKSPACES, Workspace
from cotensor_world.analysis import impossible
from cotensor_world.assurance import DEVICE
from cotensor_world.contract import Contract, Objective, Task
from cotensor_world.errors import UnavailableError
from cotensor_world.lowering.plan import Plan
from cotensor_world.obligations.kernels import (
    BUILD,
    DETERMINISM,
    GUARD,
    INDEX_BOUNDS,
    INDEX_CHECK,
    MEMORY,
    NUMERICS,
    PINNED_TOOLS,
    REPEATS,
    SANITIZER,
    SCHEDULE,
    TIMING,
)
from cotensor_world.program import Executable, Program
from cotensor_world.quantities import Evidence, Quantity, plural, total
from cotensor_world.records import (
    Artefact,
    Candidate,
    Check,
    Judgement,
    Kind,
    Proposal,
    Result,
    Status,
    TaskResult,
    Variant,
)
from cotensor_world.sizes import describe_shape
from cotensor_world.targets import TARGETS

_TESTED = (NUMERICS, MEMORY, REPEATS, DETERMINISM, GUARD)


def _all(candidate: Candidate) -> tuple[Variant, ...]:
    return candidate.variants + candidate.fallbacks


class KernelJudge(Judge):
    """What it finds out about a variant serves every candidate that has it."""

    GENERATORS = ("generator", "layout")

    def __init__(self, campaign: str, contract: Contract, runner: Runner, archive: Archive) -> None:
        self._runner, self._toolchain = runner, KERNEL_TOOLCHAINS[contract.target]
        self._unavailable: str | None = None
        self._wording = claims.wording(contract)
        self._built: dict[str, Check] = {}
        """By variant."""
        try:
            self._toolchain.require_hardware()
            device = runner.describe()
        except UnavailableError as error:
            device, self._unavailable = TARGETS[contract.target].assumed_device, error.cause
        super().__init__(campaign, contract, device, archive)

    @cached_property
    def _workspace(self) -> Workspace:
        return WORKSPACES[self.contract.target]()

    @cached_property
    def _bandwidth(self) -> Quantity:
        return self._workspace.bandwidth(self._device, self._runner)

    def prepare(self) -> None:
        if not self._unavailable and self._workspace.compiles_on_first_use:
            designs, space = self._space
            designs.candidate(space.resolve({}))
            examiner = Examiner(self._workspace, self._runner, self.contract.tolerance, 0)
            for task in {task.source.id: task for task in self.contract.tasks}.values():
                region, allowance = task.region, self._workspace.allowance
                shape = tests_for(region, region.signature.dims, task.shape, allowance, lambda _: True)[0].shape
                if work(region, shape) <= allowance.large:
                    examiner.rehearse(region, shape)

    def close(self) -> None:
        """Its runner ends with this process."""

    def judge(self, proposals: Sequence[Proposal]) -> Iterator[tuple[Judgement, list[bytes]]]:
        casebook, candidates = Casebook(self._archive), [proposal.candidate for proposal in proposals]
        graphs = {candidate.id: self._graph(casebook, candidate) for candidate in candidates}
        for proposal in proposals:
            graphs[proposal.candidate.id].ask([self._legality(proposal)])
        legal = [candidate for candidate in candidates if graphs[candidate.id].sound]
        builds = {variant.id: self._building(variant) for candidate in legal for variant in _all(candidate)}
        with ThreadPoolExecutor(usable_cores()) as pool:
            answers = pool.map(casebook.answer, builds.values())
            self._built |= {variant: checks[BUILD.name] for variant, checks in zip(builds, answers, strict=True)}
        for candidate in legal:
            graphs[candidate.id].ask(builds[variant.id] for variant in _all(candidate))

        self._seed = secrets.randbits(63)  # only now, so that no build can depend on it
        if not self._unavailable:
            self._examiner = Examiner(self._workspace, self._runner, self.contract.tolerance, self._seed)
            built = [candidate for candidate in legal if graphs[candidate.id].sound]
            for number, task in enumerate(self.contract.tasks):  # shape by shape, as the runner keeps its operands
                for candidate in built:
                    graphs[candidate.id].ask([self._timing(task, candidate.variants[number])])

        objective = self.contract.objectives[0]
        scores = {name: found for name, graph in graphs.items() if (found := self._metrics(graph).get(objective))}
        # Failures first, so that they are recorded.
        for candidate in sorted(candidates, key=lambda c: scores[c.id].value if c.id in scores else 0.0):
            rivals = {name: found for name, found in scores.items() if name != candidate.id}
            judgement, blobs = self._finish(candidate, graphs[candidate.id], rivals)
            yield judgement, blobs
            if judgement.status is Status.ADMITTED and len(self.contract.objectives) == 1:
                return

    def _finish(
        self, candidate: Candidate, graph: Graph, rivals: Mapping[str, Quantity]
    ) -> tuple[Judgement, list[bytes]]:
        metrics, variants = self._metrics(graph), _all(candidate)
        indexed = [variant for variant in variants if self.contract.sources[variant.region].region.takes]
        graph.hold_to_limits(metrics, lambda name: graph.checks(BUILD.name if name == "scratch" else TIMING.name))
        if graph.sound:
            graph.ask(map(self._rebuilding, variants))
            graph.ask([*map(self._proving, variants), *map(self._bounding, indexed)])
        unsanitized: list[str] = []
        if graph.sound and not self._unavailable:
            graph.ask_while_sound([*map(self._testing, variants), *map(self._straying, indexed)])
            graph.ask_while_sound([self._sanitizing(variants, unsanitized)])
        legal = graph.checks(BUILD.name)[0].result is Result.PASS
        builds = {variant.id: self._built[variant.id] for variant in variants if legal}
        tested = sum(bool(check.shapes) for check in graph.checks(NUMERICS.name)) == len(variants)
        particular = [*graph.not_checked(), *unsanitized, *[claims.FOREIGN] * candidate.foreign]
        left_out = claims.not_checked(self.contract, graph.tested_shapes(), particular) if tested else ()
        why = (graph.sound and self._unavailable) or "an earlier check did not pass"
        return self._verdict(candidate, graph, builds, metrics, self._results(graph), [*left_out], why, rivals)

    def _plan(self, variant: Variant) -> Plan:
        return self._toolchain.plan(self.contract.sources[variant.region], variant, self._device)

    def _schedule(self, variant: Variant) -> Artefact:
        """The shape that it was tuned for is no part of it, so a proof of it serves other shapes too."""
        if variant.foreign:
            return artefact(Kind.SOURCE, variant.foreign.name, variant.foreign.content_hash(), variant.config)
        plan, envelope = self._plan(variant), {name: str(known) for name, known in variant.envelope.items()}
        choices = [plan.fusion.name, *(kernel.config for kernel in plan.kernels)]
        return artefact(Kind.DESIGN, f"schedule of {self._label(variant)}", choices, envelope)

    def _proving(self, variant: Variant) -> Question:
        inputs = (*self._lowered(variant), *self._tools("prover", "verifier"))
        return Question(SCHEDULE, self._label(variant), inputs, lambda: prove(self._plan(variant)), variant.id)

    def _lowered(self, variant: Variant) -> tuple[Artefact, ...]:
        return self._schedule(variant), self._region(variant), self._around[DEVICE], *self._tools(*self.GENERATORS)

    def _runnable(self, variant: Variant) -> tuple[Artefact, ...]:
        """All that a run depends on. So a change that leaves the binary and its launches alone costs no run."""
        made = (node for node in self._built[variant.id].makes if node.kind is Kind.BINARY)
        tools = self._tools("harness", "verifier")
        return *made, self._region(variant), self._terms(variant), self._around[DEVICE], *tools

    def _compile(self, variant: Variant) -> Build:
        return self._toolchain.build_variant(self.contract.sources[variant.region], variant, self._device)

    def _building(self, variant: Variant) -> Question:
        label = self._label(variant)

        def ask() -> Finding:
            try:
                build = self._compile(variant)
            except CompileError as error:
                return Finding(Result.FAIL, str(error))
            record, program = build.record, build.executable.program
            self._made |= {record.source: build.source.encode(), record.binary: build.binary.content}
            makes = (
                Artefact(kind=Kind.SOURCE, name=f"source of {label}", digest=record.source),
                Artefact(kind=Kind.BINARY, name=f"binary of {label}", digest=record.binary),
                artefact(Kind.BINARY, f"launches of {label}", _spelled(program)),
            )
            most = program.scratch_bytes.bounds(program.envelope)[1]
            scratch = {"scratch": Quantity(value=most, unit="B", evidence=Evidence.DECLARED)}
            return Finding(Result.PASS, metrics=scratch, makes=makes, counts={"variant": 1}, built=record)

        inputs = (*self._lowered(variant), *self._tools("compiler"))
        return Question((BUILD,), label, inputs, ask, variant.id, self._wording)

    def _rebuilding(self, variant: Variant) -> Question:
        def ask() -> Finding:
            try:
                return claims.same_build(self._compile(variant).record == first.built, self._versions["compiler"])
            except CompileError as error:
                return Finding(Result.INCONCLUSIVE, str(error))

        first = self._built[variant.id]
        inputs = (*first.makes, *self._tools(*self.GENERATORS, "compiler"))
        return Question((PINNED_TOOLS,), self._label(variant), inputs, ask)

    def _executable(self, variant: Variant) -> Executable:
        record = self._built[variant.id].built
        assert record
        source, binary = self.contract.sources[variant.region], self._blob(record.artefacts[-1])
        return self._toolchain.executable(source, variant, self._device, binary)

    def _timing(self, task: Task, variant: Variant) -> Question:
        ask = partial(self._time, task, variant)
        return Question((TIMING,), task.label, self._runnable(variant), ask, variant.id, self._wording, _TESTED)

    def _time(self, task: Task, variant: Variant) -> Finding | dict[str, Finding]:
        energy = Objective.ENERGY in self.contract.measured
        executable, tools = self._executable(variant), (self._workspace, self._runner, self._examiner)
        try:
            if variant.foreign:
                measured = witnessed_timing(*tools, task.region, executable, task.shape)
            else:
                measured = self._runner.measure(executable, task.shape, THOROUGH, energy=energy)
        except Fault as fault:
            where = f"at {describe_shape(task.shape) or 'its shape'}, as it was timed"
            return {fault.obligation.name: Finding(Result.FAIL, f"{where}: {fault}")}
        except RunError as error:
            return {MEMORY.name: failed_run(error, f"at {task.label}")}
        if reason := impossible(measured.metrics[Objective.LATENCY], task.region, task.shape, self._device):
            return Finding(Result.FAIL, reason)
        floor = self._target.least_time(task, self._bandwidth, self._target.peaks(self._device, {}, [task.region]))
        samples = measured.samples[Objective.LATENCY]
        return Finding(
            Result.PASS,
            makes=(artefact(Kind.FIGURES, f"times at {task.label}", samples),),
            counts={"samples": len(samples)},
            shapes=(task.shape,),
            timed=TaskResult(measured=measured, floor=floor, bandwidth=self._bandwidth),
        )

    def _testing(self, variant: Variant) -> Question:
        def ask() -> dict[str, Finding]:
            region = self.contract.sources[variant.region].region
            tools = self._workspace, self._runner, self._examiner
            return claims.test_findings(examine_variant(*tools, region, self._executable(variant), listed))

        listed = listed_shapes(self.contract, variant)
        terms = [artefact(Kind.TERMS, plural(len(listed), "listed shape"), listed)] * bool(listed)
        inputs = (*self._runnable(variant), *terms)
        return Question(_TESTED, self._label(variant), inputs, ask, variant.id, self._wording)

    def _bounding(self, variant: Variant) -> Question:
        takes = " and ".join(take.label for take in self.contract.sources[variant.region].region.takes)
        finding = Finding(Result.INCONCLUSIVE, f"the index of {takes} is data, of which a schedule says nothing")
        return Question((INDEX_BOUNDS,), self._label(variant), self._lowered(variant), lambda: finding)

    def _straying(self, variant: Variant) -> Question:
        def ask() -> Finding:
            region = self.contract.sources[variant.region].region
            return examine_indices(self._workspace, self._runner, self._examiner, region, self._executable(variant))

        return Question((INDEX_CHECK,), self._label(variant), self._runnable(variant), ask, variant.id)

    def _sanitizing(self, variants: Sequence[Variant], why_not: list[str]) -> Question:
        def ask() -> Finding | dict[str, Finding]:
            pairs = [(self.contract.sources[variant.region].region, self._executable(variant)) for variant in variants]
            try:
                return examine_sanitized(self._workspace, self._runner, pairs)
            except UnavailableError as error:
                why_not.append(f"Invalid reads and races that left no trace: {error.cause}")
                return {}

        inputs = tuple(dict.fromkeys(node for variant in variants for node in self._runnable(variant)))
        return Question((SANITIZER,), "every variant", inputs, ask)

    def _results(self, graph: Graph) -> tuple[TaskResult, ...]:
        """All of them, or none."""
        found = tuple(check.timed for check in graph.checks(TIMING.name) if check.timed)
        return found if len(found) == len(self.contract.tasks) else ()

    def _metrics(self, graph: Graph) -> dict[str, Quantity]:
        metrics: dict[str, Quantity] = {}
        if results := self._results(graph):
            counted = list(zip(results, (task.count for task in self.contract.tasks), strict=True))
            metrics |= {
                name.value: total(result.measured.metrics[name].times(count) for result, count in counted)
                for name in self.contract.measured
            }
        if all(check.result is Result.PASS for check in graph.checks(BUILD.name)):
            sizes = [check.metrics["scratch"] for check in graph.checks(BUILD.name) if check.metrics]
            metrics["scratch"] = max(sizes, key=lambda size: size.value)
        return metrics


def _spelled(program: Program) -> list[str]:
    envelope = (f"{name} {known}" for name, known in sorted(program.envelope.items()))
    return [*envelope, str(program.scratch_bytes), *map(repr, program.launches)]
