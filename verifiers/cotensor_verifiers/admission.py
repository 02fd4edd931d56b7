"""Judges a campaign's finalists. It takes the contract and the proposals from the ledger, and no worker's word."""

import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from cotensor_tools.compilers import CompileError
from cotensor_tools.runner.client import RunError, Runner
from cotensor_tools.targets import TOOLCHAINS, Build
from cotensor_tools.timing.cpu import usable_cores
from cotensor_tools.timing.rig import THOROUGH
from cotensor_verifiers import verifier_version
from cotensor_verifiers.checkers import Examination, examine_variant, failed_run
from cotensor_verifiers.shapes import tests_for, work
from cotensor_verifiers.targets import WORKSPACES, Workspace
from cotensor_verifiers.trial import LAUNCHES, Examiner
from cotensor_world.analysis import compulsory_bytes, impossible
from cotensor_world.contract import Contract, Objective
from cotensor_world.device import Device
from cotensor_world.errors import UnavailableError
from cotensor_world.obligations import BUILD, DETERMINISM, GUARD, MEMORY, NUMERICS, REPEATS, TIMING, limit_obligation
from cotensor_world.quantities import Evidence, Quantity, total
from cotensor_world.records import Candidate, Claim, Judgement, Proposal, Result, Status, TaskResult, Variant
from cotensor_world.sizes import describe_shape
from cotensor_world.space import DesignSpace
from cotensor_world.targets import TARGETS, Designs, narrowed

_ALWAYS_UNCHECKED = (
    "Inputs were sampled: these are tests, not proofs, and other shapes in dims were not run",
    "NaN and infinite inputs, and errors within the tolerance, such as one lost term of a million",
    "That a caller's tensors keep to their declared min and max (scalars are checked on each call)",
)


class Judge:
    """Judges candidates under one contract. What it finds out about a variant serves every candidate that has it."""

    def __init__(self, campaign: str, contract: Contract, runner: Runner) -> None:
        self._campaign, self._contract, self._runner = campaign, contract, runner
        self._toolchain, self._target = TOOLCHAINS[contract.target], TARGETS[contract.target]
        self._sources = {layer.source.id: layer.source for layer in contract.workload}
        self._builds: dict[str, Build | Claim] = {}
        self._timings: dict[str, TaskResult | Claim] = {}
        self._examinations: dict[str, Examination] = {}
        self._seed = 0
        self._unavailable: str | None = None
        try:
            self._toolchain.require_hardware()
            self._device: Device = runner.describe()
        except UnavailableError as error:
            self._device, self._unavailable = self._target.assumed_device, error.cause

    @cached_property
    def _workspace(self) -> Workspace:
        return WORKSPACES[self._contract.target]()

    @cached_property
    def _designs(self) -> Designs:
        return self._target.designs(self._contract, self._device)

    @cached_property
    def _space(self) -> DesignSpace:
        return narrowed(self._designs.space, self._contract)

    @cached_property
    def _bandwidth(self) -> Quantity:
        return self._workspace.bandwidth(self._device, self._runner)

    def prepare(self) -> None:
        """Work that can be done while the search runs."""
        if not self._unavailable and self._workspace.compiles_on_first_use:
            self._designs.candidate(self._space.resolve({}))
            examiner = Examiner(self._workspace, self._runner, self._contract.tolerance, 0)
            for task in {task.source.id: task for task in self._contract.tasks}.values():
                region, allowance = task.region, self._workspace.allowance
                shape = tests_for(region, region.signature.dims, task.shape, allowance, lambda _: True)[0].shape
                if work(region, shape) <= allowance.large:
                    examiner.rehearse(region, shape)

    def judge(self, proposals: Sequence[Proposal]) -> Iterator[tuple[Judgement, list[bytes]]]:
        """Each judgement, with the artefacts that it names. With one objective it stops at the first admitted."""
        illegal = {proposal.candidate.id: self._illegality(proposal) for proposal in proposals}
        candidates = [proposal.candidate for proposal in proposals]
        fresh = {
            v.id: v
            for c in candidates
            if not illegal[c.id]
            for v in c.variants + c.fallbacks
            if v.id not in self._builds
        }
        with ThreadPoolExecutor(usable_cores()) as pool:
            self._builds |= dict(zip(fresh, pool.map(self._build, fresh.values()), strict=True))
        self._seed = secrets.randbits(63)  # only now, so that no build can depend on it
        self._examinations.clear()
        self.__dict__.pop("_examiner", None)
        for task in range(len(self._contract.tasks)):
            for candidate in candidates:
                if not illegal[candidate.id]:
                    self._time(task, candidate.variants[task])

        def score(candidate: Candidate) -> float:
            metric = self._metrics(candidate).get(self._contract.objectives[0])
            return metric.value if metric else 0.0  # failures first, so that they are recorded

        for candidate in sorted(candidates, key=score):
            judgement = self._judgement(candidate, illegal[candidate.id])
            builds = [b for variant in judgement.builds if isinstance(b := self._builds[variant], Build)]
            yield judgement, [content for build in builds for content in (build.source.encode(), build.binary.content)]
            if judgement.status is Status.ADMITTED and len(self._contract.objectives) == 1:
                return

    @cached_property
    def _examiner(self) -> Examiner:
        return Examiner(self._workspace, self._runner, self._contract.tolerance, self._seed)

    def _illegality(self, proposal: Proposal) -> str | None:
        config = self._space.resolve(proposal.config)
        if reason := self._space.violation(config):
            return reason
        return (
            None
            if self._designs.candidate(config) == proposal.candidate
            else "it is not what its configuration gives on this device"
        )

    def _build(self, variant: Variant) -> Build | Claim:
        plan = self._toolchain.plan(self._sources[variant.region], variant, self._device)
        try:
            if broken := next(plan.violations(), None):
                raise CompileError(": ".join(broken))
            return self._toolchain.build(plan, self._device)
        except CompileError as error:
            return Claim(obligation=BUILD, result=Result.FAIL, detail=str(error)[:2000], variant=variant.id)

    def _time(self, number: int, variant: Variant) -> None:
        build, task = self._builds[variant.id], self._contract.tasks[number]
        if variant.id in self._timings or self._unavailable or not isinstance(build, Build):
            return
        try:
            measured = self._runner.measure(
                build.executable, task.shape, THOROUGH, energy=Objective.ENERGY in self._contract.measured
            )
        except RunError as error:
            self._timings[variant.id] = failed_run(error, f"at {task.label}").model_copy(update={"variant": variant.id})
            return
        if reason := impossible(measured.metrics[Objective.LATENCY], task.region, task.shape, self._device):
            self._timings[variant.id] = Claim(obligation=TIMING, result=Result.FAIL, detail=reason, variant=variant.id)
            return
        floor = Quantity(
            value=compulsory_bytes(task.region, task.shape) / self._bandwidth.value,
            unit="s",
            evidence=Evidence.PREDICTED,
        )
        self._timings[variant.id] = TaskResult(measured=measured, floor=floor, bandwidth=self._bandwidth)

    def _results(self, candidate: Candidate) -> tuple[TaskResult, ...]:
        """All of them, or none."""
        found = tuple(timing for v in candidate.variants if isinstance(timing := self._timings.get(v.id), TaskResult))
        return found if len(found) == len(self._contract.tasks) else ()

    def _metrics(self, candidate: Candidate) -> dict[str, Quantity]:
        metrics: dict[str, Quantity] = {}
        if results := self._results(candidate):
            metrics |= {
                name.value: total(result.measured.metrics[name] for result in results)
                for name in self._contract.measured
            }
        builds = [self._builds.get(variant.id) for variant in candidate.variants + candidate.fallbacks]
        programs = [build.executable.program for build in builds if isinstance(build, Build)]
        if len(programs) == len(builds):
            most = max(program.scratch_bytes.bounds(program.envelope)[1] for program in programs)
            metrics["scratch"] = Quantity(value=most, unit="B", evidence=Evidence.DECLARED)
        return metrics

    def _judgement(self, candidate: Candidate, illegality: str | None) -> Judgement:
        variants, metrics = candidate.variants + candidate.fallbacks, self._metrics(candidate)
        claims = [Claim(obligation=BUILD, result=Result.FAIL, detail=illegality)] if illegality else []
        claims += [
            c for v in variants for c in (self._builds.get(v.id), self._timings.get(v.id)) if isinstance(c, Claim)
        ]
        claims += self._limit_claims(metrics)
        builds = {v.id: build for v in variants if isinstance(build := self._builds.get(v.id), Build)}
        required = self._target.obligations(self._contract)
        examinations: list[Examination] = []
        for variant in variants:
            if self._unavailable or any(claim.result is not Result.PASS for claim in claims):
                break
            if variant.id not in self._examinations:
                region, executable = self._sources[variant.region].region, builds[variant.id].executable
                self._examinations[variant.id] = examine_variant(
                    self._workspace, self._runner, self._examiner, region, executable
                )
            examinations.append(self._examinations[variant.id])
            claims += [
                c.model_copy(update={"variant": variant.id})
                for c in examinations[-1].failures
                if c.obligation in required
            ]

        passed = {}
        if len(builds) == len({variant.id for variant in variants}):
            passed[BUILD] = f"{len(builds)} variants rebuilt, the fallback over all of dims"
        if results := self._results(candidate):
            passed[TIMING] = (
                f"{min(len(r.measured.samples[Objective.LATENCY]) for r in results)} or more samples a shape"
            )
        complete = len(examinations) == len(variants) and all(found.complete for found in examinations)
        if complete:
            draws, shapes = (
                sum(e.draws for e in examinations),
                {describe_shape(s) for e in examinations for s in e.shapes},
            )
            declared = f"; declared tolerance on {', '.join(self._contract.tolerance)}" * bool(self._contract.tolerance)
            elements = sum(found.elements for found in examinations)
            passed |= {
                NUMERICS: f"{elements:,} elements against float64, "
                f"in {draws} draws on {len(shapes)} shape{'s' * (len(shapes) > 1)}{declared}",
                MEMORY: "guard bands and input fingerprints intact after every launch",
                REPEATS: f"{LAUNCHES} launches a draw, into poisoned outputs",
                DETERMINISM: f"the same bits from all {LAUNCHES * draws} launches, draw by draw",
                GUARD: f"{sum(found.refusals for found in examinations)} wrong calls refused, nothing written",
            }
        claims += [
            Claim(obligation=obligation, result=Result.PASS, detail=detail) for obligation, detail in passed.items()
        ]
        skipped = f"not run: {self._unavailable or 'an earlier check did not pass'}"
        return Judgement(
            campaign=self._campaign,
            contract=self._contract.content_hash(),
            candidate=candidate.id,
            device=self._device,
            versions=self._toolchain.versions() | {"verifier": verifier_version()},
            claims=tuple(
                next(
                    (c for c in claims if c.obligation == o),
                    Claim(obligation=o, result=Result.INCONCLUSIVE, detail=skipped),
                )
                for o in required
            ),
            builds={variant: build.record for variant, build in builds.items()},
            metrics=metrics,
            tasks=results,
            seed=self._seed,
            tested_shapes=tuple({describe_shape(s): dict(s) for e in examinations for s in e.shapes}.values()),
            not_checked=(*_ALWAYS_UNCHECKED, *self._unreached(examinations)) if complete else (),
        )

    def _limit_claims(self, metrics: dict[str, Quantity]) -> Iterator[Claim]:
        for name, limit in self._contract.limits.items():
            if found := metrics.get(name):
                within = found.value <= limit.value
                detail = f"{found} is {'within' if within else 'over'} the limit of {limit}"
                yield Claim(
                    obligation=limit_obligation(name), result=Result.PASS if within else Result.FAIL, detail=detail
                )

    def _unreached(self, examinations: Sequence[Examination]) -> Iterator[str]:
        for source in self._sources.values():
            for name, known in source.region.signature.dims.items():
                if (most := max(shape.get(name, 0) for found in examinations for shape in found.shapes)) < known.max:
                    yield f"{name} above {most}"
