"""Judges a campaign's kernels. It takes the contract and the proposals from the ledger, and no worker's word."""

import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from cotensor_tools.compilers import CompileError
from cotensor_tools.kernels import KERNEL_TOOLCHAINS, Build
from cotensor_tools.runner.client import RunError, Runner
from cotensor_tools.timing.cpu import usable_cores
from cotensor_tools.timing.rig import THOROUGH
from cotensor_verifiers import verifier_version
from cotensor_verifiers.checkers import Examination, examine_variant, failed_run
from cotensor_verifiers.claims import illegality, limit_claims, not_checked, passed, settled, test_claims, tested_shapes
from cotensor_verifiers.shapes import tests_for, work
from cotensor_verifiers.trial import Examiner
from cotensor_verifiers.workspaces import WORKSPACES, Workspace
from cotensor_world.analysis import impossible
from cotensor_world.contract import Contract, Objective
from cotensor_world.device import Device
from cotensor_world.errors import UnavailableError
from cotensor_world.obligations import BUILD, TIMING
from cotensor_world.quantities import Evidence, Quantity, total
from cotensor_world.records import Candidate, Claim, Judgement, Proposal, Result, Status, TaskResult, Variant
from cotensor_world.space import DesignSpace
from cotensor_world.targets import TARGETS, Designs, narrowed


class KernelJudge:
    """What it finds out about a variant serves every candidate that has it."""

    def __init__(self, campaign: str, contract: Contract, runner: Runner) -> None:
        self._campaign, self._contract, self._runner = campaign, contract, runner
        self._toolchain, self._target = KERNEL_TOOLCHAINS[contract.target], TARGETS[contract.target]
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
        if not self._unavailable and self._workspace.compiles_on_first_use:
            self._designs.candidate(self._space.resolve({}))
            examiner = Examiner(self._workspace, self._runner, self._contract.tolerance, 0)
            for task in {task.source.id: task for task in self._contract.tasks}.values():
                region, allowance = task.region, self._workspace.allowance
                shape = tests_for(region, region.signature.dims, task.shape, allowance, lambda _: True)[0].shape
                if work(region, shape) <= allowance.large:
                    examiner.rehearse(region, shape)

    def judge(self, proposals: Sequence[Proposal]) -> Iterator[tuple[Judgement, list[bytes]]]:
        illegal = {proposal.candidate.id: illegality(self._designs, self._space, proposal) for proposal in proposals}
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
        if not self._unavailable:
            self._examiner = Examiner(self._workspace, self._runner, self._contract.tolerance, self._seed)
        for task in range(len(self._contract.tasks)):
            for candidate in candidates:
                if not illegal[candidate.id]:
                    self._time(task, candidate.variants[task])

        objective = self._contract.objectives[0]
        scores = {c.id: found for c in candidates if (found := self._metrics(c).get(objective))}
        # Failures first, so that they are recorded.
        for candidate in sorted(candidates, key=lambda c: scores[c.id].value if c.id in scores else 0.0):
            rivals = {name: found for name, found in scores.items() if name != candidate.id}
            judgement = self._judgement(candidate, illegal[candidate.id], rivals)
            builds = [b for variant in judgement.builds if isinstance(b := self._builds[variant], Build)]
            yield judgement, [content for build in builds for content in (build.source.encode(), build.binary.content)]
            if judgement.status is Status.ADMITTED and len(self._contract.objectives) == 1:
                return

    def close(self) -> None:
        """Its runner ends with this process."""

    def _build(self, variant: Variant) -> Build | Claim:
        plan = self._toolchain.plan(self._contract.sources[variant.region], variant, self._device)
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
        floor = self._target.least_time(task, self._bandwidth, self._target.peaks(self._device, {}, [task.region]))
        self._timings[variant.id] = TaskResult(measured=measured, floor=floor, bandwidth=self._bandwidth)

    def _results(self, candidate: Candidate) -> tuple[TaskResult, ...]:
        """All of them, or none."""
        found = tuple(timing for v in candidate.variants if isinstance(timing := self._timings.get(v.id), TaskResult))
        return found if len(found) == len(self._contract.tasks) else ()

    def _metrics(self, candidate: Candidate) -> dict[str, Quantity]:
        metrics: dict[str, Quantity] = {}
        if results := self._results(candidate):
            counted = list(zip(results, (task.count for task in self._contract.tasks), strict=True))
            metrics |= {
                name.value: total(result.measured.metrics[name].times(count) for result, count in counted)
                for name in self._contract.measured
            }
        builds = [self._builds.get(variant.id) for variant in candidate.variants + candidate.fallbacks]
        programs = [build.executable.program for build in builds if isinstance(build, Build)]
        if len(programs) == len(builds):
            most = max(program.scratch_bytes.bounds(program.envelope)[1] for program in programs)
            metrics["scratch"] = Quantity(value=most, unit="B", evidence=Evidence.DECLARED)
        return metrics

    def _examination(self, variant: Variant, build: Build) -> Examination:
        if variant.id not in self._examinations:
            region = self._contract.sources[variant.region].region
            found = examine_variant(self._workspace, self._runner, self._examiner, region, build.executable)
            found.failures = [claim.model_copy(update={"variant": variant.id}) for claim in found.failures]
            self._examinations[variant.id] = found
        return self._examinations[variant.id]

    def _judgement(self, candidate: Candidate, illegal: str | None, rivals: dict[str, Quantity]) -> Judgement:
        contract, variants = self._contract, candidate.variants + candidate.fallbacks
        required, metrics, results = (
            self._target.obligations(contract),
            self._metrics(candidate),
            self._results(candidate),
        )
        builds = {v.id: build for v in variants if isinstance(build := self._builds.get(v.id), Build)}
        claims = [Claim(obligation=BUILD, result=Result.FAIL, detail=illegal)] if illegal else []
        for found in (self._builds, self._timings):
            claims += [claim for variant in variants if isinstance(claim := found.get(variant.id), Claim)]
        claims += limit_claims(contract, metrics)
        examinations: list[Examination] = []
        for variant in variants:
            if not self._unavailable and all(claim.result is Result.PASS for claim in claims):
                examinations.append(self._examination(variant, builds[variant.id]))
                claims += [claim for claim in examinations[-1].failures if claim.obligation in required]

        if all(variant.id in builds for variant in variants):
            claims.append(passed(BUILD, f"{len(builds)} variants rebuilt, the fallback over all of dims"))
        if results:
            fewest = min(len(result.measured.samples[Objective.LATENCY]) for result in results)
            claims.append(passed(TIMING, f"{fewest} or more samples a shape"))
        complete = len(examinations) == len(variants) and all(examined.complete for examined in examinations)
        claims += test_claims(contract, examinations) if complete else []
        return Judgement(
            campaign=self._campaign,
            contract=contract.content_hash(),
            candidate=candidate.id,
            device=self._device,
            versions=self._toolchain.versions() | {"verifier": verifier_version()},
            claims=settled(required, claims, self._unavailable or "an earlier check did not pass"),
            builds={variant: build.record for variant, build in builds.items()},
            metrics=metrics,
            tasks=results,
            seed=self._seed,
            tested_shapes=tested_shapes(examinations),
            not_checked=tuple(not_checked(contract, examinations)) if complete else (),
            rivals=rivals,
        )
