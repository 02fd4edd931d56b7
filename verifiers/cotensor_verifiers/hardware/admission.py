"""Judges accelerator candidates. It prints, builds, synthesises and simulates each again, in a cache of its own."""

import secrets
import statistics
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cotensor_tools.compilers import CompileError
from cotensor_tools.hardware.driver import Driver, Package
from cotensor_tools.hardware.simulators import default_simulator
from cotensor_tools.hardware.structure import StructureError, check_structure
from cotensor_tools.hardware.synthesis import synthesise
from cotensor_tools.hardware.toolchain import compiled, measured, side_by_side
from cotensor_tools.hardware.verilog import print_verilog
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.runner.client import RunError
from cotensor_tools.targets import TOOLCHAINS
from cotensor_verifiers import verifier_version
from cotensor_verifiers.claims import illegality, limit_claims, passed, settled
from cotensor_verifiers.hardware.checkers import PRESSURE, Trial, probe_guard
from cotensor_verifiers.hardware.self_test import self_test
from cotensor_verifiers.hardware.stimuli import extremes, full_range, lowest, unsaturated
from cotensor_verifiers.shapes import Allowance, tests_for, work
from cotensor_world.accelerator.architecture import Architecture
from cotensor_world.accelerator.physical import ENERGY_TABLE
from cotensor_world.accelerator.refusals import CannotRunError
from cotensor_world.analysis import compulsory_bytes, multiply_accumulates
from cotensor_world.contract import Contract, Task
from cotensor_world.obligations import (
    BUILD,
    RTL_DETERMINISM,
    RTL_MEMORY,
    RTL_NUMERICS,
    RTL_TIMING,
    SELF_TEST,
    STRUCTURE,
    SYNTHESIS,
    Obligation,
    rtl_limit_obligation,
)
from cotensor_world.quantities import Evidence, Quantity, format_amount, plural, total
from cotensor_world.records import (
    Built,
    Candidate,
    Claim,
    Judgement,
    Proposal,
    Result,
    Status,
    Synthesised,
    TaskResult,
    Variant,
)
from cotensor_world.region import Op
from cotensor_world.sizes import Shape, describe_shape, largest_shape
from cotensor_world.targets import TARGETS, narrowed

_CHEAP_MACS = 1 << 23
"""A layer up to this size is also run on extreme values."""
_LARGEST_MACS = 1 << 27
"""Up to this size, the largest shape in dims is run."""
_FALLBACK_SHAPES, _FALLBACK_WORK = 8, 1 << 12
_SUMMED = ("latency", "energy", "cycles", "predicted_cycles", "read_bytes", "written_bytes")


@dataclass
class _Findings:
    claims: list[Claim] = field(default_factory=list)
    builds: dict[str, Built] = field(default_factory=dict)
    blobs: list[bytes] = field(default_factory=list)
    hardware: Synthesised | None = None
    tasks: tuple[TaskResult, ...] = ()
    trials: list[Trial] = field(default_factory=list)
    seed: int = 0

    @property
    def sound(self) -> bool:
        return all(claim.result is Result.PASS for claim in self.claims)

    def attempt(self, obligation: Obligation, check: Callable[[], str]) -> None:
        try:
            self.claims.append(passed(obligation, check()))
        except (CompileError, StructureError, CannotRunError, RunError) as error:
            result = Result.INCONCLUSIVE if isinstance(error, RunError) else Result.FAIL
            self.claims.append(Claim(obligation=obligation, result=result, detail=str(error)[:2000]))


class HardwareJudge:
    def __init__(self, campaign: str, contract: Contract, cache: Path) -> None:
        assert contract.technology
        self._campaign, self._contract, self._technology = campaign, contract, contract.technology
        self._target, self._workbench = TARGETS[contract.target], Workbench(cache)
        self._designs = self._target.designs(contract, self._technology)

    def prepare(self) -> None:
        """The search needs the cores."""

    def close(self) -> None:
        self._workbench.close()

    def judge(self, proposals: Sequence[Proposal]) -> Iterator[tuple[Judgement, list[bytes]]]:
        space = narrowed(self._designs.space, self._contract)
        for proposal in proposals:
            found = _Findings()
            if reason := illegality(self._designs, space, proposal):
                found.claims.append(Claim(obligation=BUILD, result=Result.FAIL, detail=reason))
            else:
                self._build(proposal.candidate, found)
            if found.sound:
                self._simulate(proposal.candidate, found)
            judgement = self._judgement(proposal.candidate, found)
            yield judgement, found.blobs
            if judgement.status is Status.ADMITTED and len(self._contract.objectives) == 1:
                return

    def _package(self, variant: Variant) -> Package:
        return Package.of(self._contract.sources[variant.region], variant, self._technology)

    def _build(self, candidate: Candidate, found: _Findings) -> None:
        hardware = Architecture.of(candidate.shared, self._technology)
        verilog = print_verilog(hardware)

        def build() -> str:
            Driver(self._workbench).build(hardware)
            for variant in candidate.variants + candidate.fallbacks:
                found.builds[variant.id], artefacts = compiled(self._package(variant))
                found.blobs += artefacts
            return f"the Verilog and {plural(len(found.builds), 'mapping')} rebuilt"

        def gates() -> str:
            found.hardware = synthesise(self._workbench, verilog, hardware, self._technology)
            found.blobs.append(verilog.encode())
            return found.hardware.method

        checks: dict[Obligation, Callable[[], str]] = {
            BUILD: build,
            SYNTHESIS: gates,
            STRUCTURE: partial(check_structure, verilog, hardware),
        }
        side_by_side([partial(found.attempt, *item) for item in checks.items()], self._workbench)

    def _layer_trials(self, task: Task, variant: Variant) -> Iterator[Trial]:
        """The first is undisturbed, and gives the layer's cycles."""
        trial = partial(Trial, task.label, self._package(variant), task.shape, tolerances=self._contract.tolerance)
        yield trial(full_range, repeat=self._contract.deterministic)
        yield trial(unsaturated, PRESSURE)
        if multiply_accumulates(task.region, task.shape) <= _CHEAP_MACS:
            yield from (trial(draw, PRESSURE) for draw in (extremes, lowest))

    def _fallback_trials(self, variant: Variant) -> Iterator[Trial]:
        package = self._package(variant)
        region = package.source.region
        least = max(work(region, {name: known.min for name, known in variant.envelope.items()}), _FALLBACK_WORK)
        allowance = Allowance(small=2 * least, large=8 * least, tiled=2 * least)
        tests = tests_for(region, variant.envelope, None, allowance, bool)[:_FALLBACK_SHAPES]
        largest = largest_shape(variant.envelope)
        shapes = [test.shape for test in tests if test.shape != largest]
        for shape in shapes + [largest] * (not shapes or multiply_accumulates(region, largest) <= _LARGEST_MACS):
            label = f"the fallback at {describe_shape(shape)}"
            yield Trial(label, package, shape, unsaturated, PRESSURE, tolerances=self._contract.tolerance)

    def _run(self, trials: Sequence[Trial], seed: int) -> None:
        """The longest first, so that the cores finish together."""
        ordered = sorted(trials, key=lambda trial: -multiply_accumulates(trial.package.source.region, trial.shape))
        jobs = [partial(trial.run, self._workbench, seed + number) for number, trial in enumerate(ordered)]
        side_by_side(jobs, self._workbench)

    def _simulate(self, candidate: Candidate, found: _Findings) -> None:
        contract = self._contract
        found.seed = secrets.randbits(62)  # only now, so that no build can depend on it
        self._run(stresses := list(self_test(candidate.shared, self._technology)), found.seed)
        failures = [trial.failure for trial in stresses if trial.failure]
        found.claims += [claim.model_copy(update={"obligation": SELF_TEST, "variant": None}) for claim in failures]
        if failures:
            return
        found.claims.append(
            passed(SELF_TEST, f"{len(stresses)} runs that reach every cell and fill every buffer, bit-exact")
        )

        layers = [list(self._layer_trials(*pair)) for pair in zip(contract.tasks, candidate.variants, strict=True)]
        found.trials = [
            trial for trials in (*layers, *map(self._fallback_trials, candidate.fallbacks)) for trial in trials
        ]
        self._run(found.trials, found.seed + len(stresses))
        found.claims += [trial.failure for trial in found.trials if trial.failure]
        timed = [self._timed(task, trials[0], found) for task, trials in zip(contract.tasks, layers, strict=True)]
        if all(timed):
            found.tasks = tuple(filter(None, timed))
        if found.sound:
            runs, elements = len(found.trials), sum(trial.elements for trial in found.trials)
            count = plural(len(layers), "distinct layer")
            exactness = "within the region's bound" if self._inexact else "bit-exact"
            found.claims += [
                passed(RTL_NUMERICS, f"{count} {exactness}: {elements:,} outputs in {runs} runs"),
                passed(
                    RTL_MEMORY, f"in {sum(bool(t.pressure) for t in found.trials)} of those runs under back-pressure"
                ),
                passed(RTL_TIMING, f"counted by the RTL and by the testbench, with {default_simulator().version()}"),
                passed(RTL_DETERMINISM, "the same bits under other stalls, on every layer"),
                probe_guard(layers[0][0].package, contract.tasks[0].shape, self._workbench),
            ]

    @property
    def _inexact(self) -> bool:
        """Whether a layer scales by a real number, or has a declared tolerance."""
        nodes = (node for task in self._contract.tasks for node in task.region.nodes)
        return bool(self._contract.tolerance) or any(node.dtype.is_float and node.op is not Op.INPUT for node in nodes)

    def _timed(self, task: Task, trial: Trial, found: _Findings) -> TaskResult | None:
        if (run := trial.result) is None:
            return None
        hardware, clock = trial.package.hardware, self._technology.clock_hz
        rate = 2 * hardware.bus_bytes / hardware.beat_cycles(self._technology)  # reading and writing at once
        working = multiply_accumulates(task.region, task.shape) / hardware.cells
        least = max(working, compulsory_bytes(task.region, task.shape) / rate)
        counters = run.counters
        # The counters give the latency and the energy, so none is taken on trust.
        counted = (counters.cycles, counters.read_bytes, counters.written_bytes, counters.array_cycles)
        witnessed = (*run.witnessed, run.expected.activity.array_cycles)
        if counted != witnessed or counters.cycles < least or counters.array_cycles < working:
            detail = (
                f"{task.label}: the RTL counted {counted} cycles, bytes read, bytes written and cycles of work; "
                f"the testbench and the program give {witnessed}, and the physical limit is {least:,.0f} cycles"
            )
            found.claims.append(Claim(obligation=RTL_TIMING, result=Result.FAIL, detail=detail))
            return None
        return TaskResult(
            measured=measured(run, hardware, self._technology),
            floor=Quantity(value=least / clock, unit="s", evidence=Evidence.PREDICTED),
            bandwidth=Quantity(value=rate * clock, unit="B/s", evidence=Evidence.DECLARED),
        )

    def _metrics(self, found: _Findings) -> dict[str, Quantity]:
        metrics = dict(found.hardware.metrics) if found.hardware else {}
        if found.tasks:
            layers = [
                (result.measured.metrics, task.count)
                for result, task in zip(found.tasks, self._contract.tasks, strict=True)
            ]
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

    def _not_checked(self, shapes: Collection[Shape]) -> Iterator[str]:
        yield "Inputs were sampled: these are simulations, not proofs, and the gates were not simulated"
        yield f"That the logic meets the declared clock, {format_amount(self._technology.clock_hz, 'Hz')}"
        yield f"Area and energy against a layout. Energy is activity priced by the table {ENERGY_TABLE}, no leakage"
        yield "That a caller's tensors keep to their declared min and max (scalars are checked on each call)"
        for source in self._contract.sources.values():
            for name, known in source.region.signature.dims.items():
                most = max(shape.get(name, 0) for shape in shapes)
                yield f"{name} at sizes other than the few that were run, of which the largest is {most} of {known.max}"
        if skipped := len(self._contract.unsupported):
            yield f"The {plural(skipped, 'layer')} that the hardware cannot run"

    def _judgement(self, candidate: Candidate, found: _Findings) -> Judgement:
        contract, metrics = self._contract, self._metrics(found)
        claims = [*found.claims, *limit_claims(contract, metrics, rtl_limit_obligation)]
        shapes = {describe_shape(trial.shape): dict(trial.shape) for trial in found.trials}
        return Judgement(
            campaign=self._campaign,
            contract=contract.content_hash(),
            candidate=candidate.id,
            device=self._technology,
            versions=TOOLCHAINS[contract.target].versions() | {"verifier": verifier_version()},
            claims=settled(self._target.obligations(contract), claims, "another check did not pass"),
            builds=found.builds,
            metrics=metrics,
            tasks=found.tasks,
            seed=found.seed,
            tested_shapes=tuple(shapes.values()),
            not_checked=tuple(self._not_checked(shapes.values())) if found.sound else (),
            hardware=found.hardware,
        )
