"""Judges accelerator candidates. It prints, builds, synthesises and simulates each again, in a cache of its own."""

import secrets
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from cotensor_tools.hardware import verilog
from cotensor_tools.hardware.driver import Driver, Package
from cotensor_tools.hardware.structure import check_structure
from cotensor_tools.hardware.toolchain import compiled
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.runtime.host import usable_cores
from cotensor_verifiers import block_name
from cotensor_verifiers.casebook import Archive, Casebook, Question, artefact
from cotensor_verifiers.claims import RANGES, same_build
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.graph import Graph
from cotensor_verifiers.hardware.checkers import attempted
from cotensor_verifiers.hardware.formal import proofs
from cotensor_verifiers.hardware.gates import Gates
from cotensor_verifiers.hardware.programs import check_program
from cotensor_verifiers.hardware.simulation import Simulations, fallback_shapes
from cotensor_verifiers.judge import Judge
from cotensor_world.accelerator.architecture import Architecture, effort_of
from cotensor_world.accelerator.physical import ENERGY_TABLE
from cotensor_world.analysis import multiply_accumulates
from cotensor_world.assurance import DEVICE
from cotensor_world.contract import Contract, Objective, Task
from cotensor_world.device import at_clock
from cotensor_world.obligations.hardware import (
    BLOCKS,
    BUILD,
    DETERMINISM,
    GUARD,
    MEMORY,
    NUMERICS,
    PINNED_TOOLS,
    POWER,
    PROGRAMS,
    SELF_TEST,
    STRUCTURE,
    SYNTHESIS,
    TIMING,
)
from cotensor_world.quantities import Evidence, Quantity, format_amount, plural, total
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
from cotensor_world.values import digest

_SUMMED = ("latency", "energy", "cycles", "predicted_cycles", "read_bytes", "written_bytes")
_BUILT = {BUILD.name: "the Verilog and {mapping} rebuilt"}
_MAPPER = ("mapper", "layout")
T = TypeVar("T")


@dataclass
class _Case:
    """One candidate."""

    candidate: Candidate
    graph: Graph
    hardware: Architecture
    verilog: str
    builds: dict[str, Check] = field(default_factory=dict)

    @property
    def architecture(self) -> Artefact:
        return artefact(Kind.DESIGN, str(self.hardware), self.hardware.parameters)

    @property
    def source(self) -> Artefact:
        return Artefact(kind=Kind.SOURCE, name="Verilog", digest=digest(self.verilog))

    @property
    def variants(self) -> tuple[Variant, ...]:
        return self.candidate.variants + self.candidate.fallbacks


class HardwareJudge(Judge):
    GENERATORS = (*_MAPPER, "clock and power model", "thermal model", "cost model")
    """The design space is built with the estimates."""

    def __init__(self, campaign: str, contract: Contract, cache: Path, archive: Archive) -> None:
        assert contract.technology
        super().__init__(campaign, contract, contract.technology, archive)
        self._technology, self._workbench = contract.technology, Workbench(cache)
        self._pool, self._simulations = ThreadPoolExecutor(usable_cores()), Simulations(contract, self._workbench)

    def prepare(self) -> None:
        """The search needs the cores."""

    def close(self) -> None:
        self._workbench.close()

    def judge(self, proposals: Sequence[Proposal]) -> Iterator[tuple[Judgement, list[bytes]]]:
        casebook = Casebook(self._archive)
        for proposal in proposals:
            graph = self._graph(casebook, candidate := proposal.candidate)
            graph.ask([self._legality(proposal)])
            judgement, blobs = self._examine(candidate, graph) if graph.sound else self._conclude(candidate, graph, {})
            yield judgement, blobs
            if judgement.status is Status.ADMITTED and len(self.contract.objectives) == 1:
                return

    def _examine(self, candidate: Candidate, graph: Graph) -> tuple[Judgement, list[bytes]]:
        hardware = Architecture.of(candidate.shared, self._technology)
        case = _Case(candidate, graph, hardware, verilog.print_verilog(hardware))
        builds = [self._printing(case), *(self._mapping(case, variant) for variant in case.variants)]
        technology, effort = at_clock(self._technology, candidate.shared), effort_of(candidate.shared)
        gates = Gates(
            self._workbench, case.verilog, case.source, hardware, technology, effort, self._around, self._tools
        )
        self._made[case.source.digest] = case.verilog.encode()
        graph.ask([*builds, gates.synthesis(), self._structure(case)], self._pool.map)
        case.builds |= {v.id: check for v, check in zip(case.variants, graph.checks(BUILD.name)[2:], strict=True)}
        self._seed = secrets.randbits(62)  # only now, so that no build can depend on it
        self._simulations.reseed(self._seed)
        if graph.sound:
            physical = (question for made in graph.checks(SYNTHESIS.name) for question in gates.after_synthesis(made))
            graph.ask([*physical, *self._self_test(case), *self._proofs(case), *self._pinning(case)], self._pool.map)
        if graph.sound:
            heat = map(gates.temperature, graph.checks(SYNTHESIS.name), graph.checks(POWER.name))
            graph.ask([*heat, *self._layers(case), *self._programs(case)], self._longest_first)
        return self._conclude(candidate, graph, case.builds)

    def _longest_first(self, answer: Callable[[Question], T], questions: Sequence[Question]) -> list[T]:
        """So that the cores finish together."""
        sizes = {task.label: multiply_accumulates(task.region, task.shape) for task in self.contract.tasks}
        order = sorted(range(len(questions)), key=lambda at: -sizes.get(questions[at].scope, 0))
        futures = {at: self._pool.submit(answer, questions[at]) for at in order}
        return [futures[at].result() for at in range(len(questions))]

    def _package(self, variant: Variant) -> Package:
        return Package.of(self.contract.sources[variant.region], variant, self._technology)

    def _blocks(self, names: Sequence[str]) -> tuple[Artefact, ...]:
        return self._tools(*map(block_name, names))

    def _printing(self, case: _Case) -> Question:
        def ask() -> Finding:
            Driver(self._workbench).build(case.hardware)
            return Finding(Result.PASS, "the Verilog printed, and its simulator built", makes=(case.source,))

        inputs = (case.architecture, *self._blocks(list(verilog.modules_of(case.hardware))))
        return Question((BUILD,), "the Verilog", inputs, partial(attempted, ask))

    def _mapped(self, variant: Variant) -> tuple[Artefact, ...]:
        """What its programs are written from."""
        mapping = Artefact(kind=Kind.DESIGN, name=f"mapping of {self._label(variant)}", digest=variant.id)
        return mapping, self._region(variant), self._around[DEVICE], *self._tools(*_MAPPER)

    def _mapping(self, case: _Case, variant: Variant) -> Question:
        label = self._label(variant)

        def ask() -> Finding:
            record, contents = compiled(self._package(variant))
            self._made |= dict(zip(record.artefacts, contents, strict=True))
            package = Artefact(kind=Kind.BINARY, name=f"package of {label}", digest=record.binary)
            return Finding(Result.PASS, f"{label} mapped", makes=(package,), counts={"mapping": 1}, built=record)

        inputs = (*self._mapped(variant), case.source, *self._tools("harness"))
        return Question((BUILD,), label, inputs, partial(attempted, ask), variant.id, _BUILT)

    def _structure(self, case: _Case) -> Question:
        def ask() -> Finding:
            return Finding(Result.PASS, check_structure(case.verilog, case.hardware))

        inputs = (case.source, case.architecture, *self._tools("harness"))
        return Question((STRUCTURE,), "the Verilog", inputs, partial(attempted, ask))

    def _proofs(self, case: _Case) -> Iterator[Question]:
        """Each rests on its own blocks and parameters alone, so it serves every design that has those."""
        obligations = {obligation.name: obligation for obligation in BLOCKS}
        for proof in proofs(case.hardware, verilog.modules()):
            given = artefact(Kind.DESIGN, proof.scope, proof.scope, dict(proof.parameters))
            inputs = (given, *self._blocks(proof.blocks), *self._tools("synthesiser", "verifier"))
            yield Question((obligations[proof.obligation],), proof.scope, inputs, partial(proof.run, self._workbench))

    def _programs(self, case: _Case) -> Iterator[Question]:
        def ask(package: Package) -> dict[str, Finding]:
            if package.variant.tuned_for is not None:
                return check_program(package, package.variant.tuned_for)
            shapes, found = list(fallback_shapes(package)), {}
            for shape in shapes:
                found = check_program(package, shape)
                if any(finding.result is not Result.PASS for finding in found.values()):
                    at = f"at {describe_shape(shape)}: "
                    return {name: replace(finding, detail=at + finding.detail) for name, finding in found.items()}
            others = ("The programs for shapes in dims that were not run, which are written at each call",)
            return {
                name: replace(f, detail=plural(len(shapes), "program"), not_checked=others) for name, f in found.items()
            }

        for variant in case.variants:
            inputs = (*self._mapped(variant), *self._tools("harness", "verifier"))
            yield Question(PROGRAMS, self._label(variant), inputs, partial(ask, self._package(variant)), variant.id)

    def _pinning(self, case: _Case) -> Iterator[Question]:
        def ask(variant: Variant) -> Finding:
            return same_build(compiled(self._package(variant))[0] == case.builds[variant.id].built, "the mapper")

        for variant in case.variants:
            inputs = (*case.builds[variant.id].makes, *self._tools(*_MAPPER))
            yield Question((PINNED_TOOLS,), self._label(variant), inputs, partial(ask, variant))

    def _simulated(self, case: _Case) -> tuple[Artefact, ...]:
        """A program is written at each call, so a run depends on the mapper too."""
        tools = self._tools(*_MAPPER, "simulator", "simulator's compiler", "launcher", "harness", "verifier")
        return case.source, self._around[DEVICE], *tools

    def _self_test(self, case: _Case) -> Iterator[Question]:
        ask = partial(self._simulations.self_test, case.candidate.shared, self._technology)
        yield Question((SELF_TEST,), "the hardware", self._simulated(case), ask)

    def _layers(self, case: _Case) -> Iterator[Question]:
        def question(variant: Variant, task: Task | None) -> Question:
            package = self._package(variant)
            ask = (
                partial(self._simulations.layer, package, task) if task else partial(self._simulations.ranged, package)
            )
            obligations = (NUMERICS, MEMORY, *(TIMING, DETERMINISM) * bool(task))
            inputs = (*case.builds[variant.id].makes, self._terms(variant), *self._simulated(case))
            return Question(obligations, self._label(variant), inputs, ask, variant.id, self._simulations.wording)

        tasks = self.contract.tasks
        yield from map(question, case.variants, [*tasks, *[None] * len(case.candidate.fallbacks)])
        widest = (case.candidate.fallbacks or case.variants)[0]
        task = next(task for task in tasks if task.source.id == widest.region)
        probe = partial(self._simulations.guard, self._package(widest), task.shape)
        yield replace(question(widest, task), obligations=(GUARD,), ask=probe, variant=None)

    def _metrics(self, graph: Graph, results: Sequence[TaskResult]) -> dict[str, Quantity]:
        metrics = {name: quantity for check in graph.checks() for name, quantity in check.metrics.items()}
        if results:
            counts = (task.count for task in self.contract.tasks)
            layers = [(result.measured.metrics, count) for result, count in zip(results, counts, strict=True)]
            metrics |= {name: total(layer[name].times(count) for layer, count in layers) for name in _SUMMED}
            busy = sum(layer["utilisation"].value * layer["cycles"].value * count for layer, count in layers)
            errors = [abs(layer["predicted_cycles"].value / layer["cycles"].value - 1) for layer, _ in layers]
            shares = {
                "utilisation": busy / metrics["cycles"].value,
                "model_error": statistics.fmean(errors),
                "worst_model_error": max(errors),
            }
            metrics |= {name: Quantity(value=v, unit="", evidence=Evidence.SIMULATED) for name, v in shares.items()}
        return metrics

    def _not_checked(self, graph: Graph) -> Iterator[str]:
        yield "That the units carry out every instruction rightly: beyond the blocks that are proved, that is simulated"
        if not self._technology.liberty:
            clock = format_amount(self._technology.clock_hz, "Hz")
            yield f"That the logic meets the declared clock, {clock}. A liberty file would have it checked"
        yield f"Any physical figure against a layout. Energy is activity priced by the table {ENERGY_TABLE}, no leakage"
        yield RANGES
        yield from graph.not_checked()
        for source in self.contract.sources.values():
            for name, known in source.region.signature.dims.items():
                most = max(shape.get(name, 0) for shape in graph.tested_shapes())
                yield f"{name} at sizes other than the few that were run, of which the largest is {most} of {known.max}"
        if skipped := len(self.contract.unsupported):
            yield f"The {plural(skipped, 'layer')} that the hardware cannot run"

    def _conclude(self, candidate: Candidate, graph: Graph, builds: dict[str, Check]) -> tuple[Judgement, list[bytes]]:
        def sources(metric: str) -> list[Check]:
            own = [check for check in graph.checks() if metric in check.metrics]
            return graph.checks(TIMING.name) if metric in (Objective.LATENCY, Objective.ENERGY) else own

        timed = [check.timed for check in graph.checks(TIMING.name) if check.timed]
        results = timed if len(timed) == len(self.contract.tasks) else []
        left_out = list(self._not_checked(graph)) if graph.sound else []
        graph.hold_to_limits(metrics := self._metrics(graph, results), sources)
        return self._verdict(candidate, graph, builds, metrics, results, left_out)
