"""Mutants of kernels' text, which are judged as foreign kernels, and of their schedules."""

import atexit
import re
from dataclasses import dataclass
from functools import cache, cached_property, partial
from random import Random
from unittest.mock import patch

from cotensor_agents import moves
from cotensor_tools.kernels import KERNEL_TOOLCHAINS, KernelToolchain
from cotensor_tools.runner.client import Runner
from cotensor_verifiers.admission import KernelJudge
from cotensor_verifiers.workspaces import WORKSPACES
from cotensor_world.campaign_file.kernel import for_verifying
from cotensor_world.contract import Contract
from cotensor_world.foreign import Foreign
from cotensor_world.records import Proposal, Status
from cotensor_world.targets import design_space
from cotensor_world.values import digest
from mutant_oracle import ROWS, SUBJECTS, TUNED, WRITTEN, Oracle
from mutant_trials import UNBUILT, Kept, proposal, verdict
from support import cases, kernel_mutants, schedule_mutants
from support.regions import campaign, read

_MAY_LOOP = ("wrong loop bound", "wrong step", "wrong split count")
"""These are never run on a GPU. Nor are clusters or products, whose threads could wait for each other for ever."""


class Tools:
    """What every verdict on one target shares."""

    def __init__(self, target):
        self.target, self.toolchain, self.oracle = target, KERNEL_TOOLCHAINS[target], Oracle(target)
        self.toolchain.require_hardware()
        # A runner is replaced whenever it turns from foreign code to ours, so each sort has its own.
        self._runners = [Runner(self.toolchain.rig, timeout=20) for _ in range(2)]
        for runner in self._runners:
            atexit.register(runner.close)
        self.device = self._runners[0].describe()
        self._bandwidth = WORKSPACES[target]().bandwidth(self.device, self._runners[0])

    def judged(self, contract, proposed, kept):
        runner = self._runners[proposed.candidate.foreign]
        with patch.object(KernelJudge, "_bandwidth", self._bandwidth):  # measured once
            ((judgement, blobs),) = KernelJudge("benchmark", contract, runner, kept.archive).judge([proposed])
        if "memory" in verdict(judgement)["objections"]:  # so that the next is not blamed for this one's damage
            runner.close()
        return judgement, blobs

    def any_schedule(self, contract, random, **pins):
        space = design_space(contract, self.device)[1]
        while True:
            drawn = moves.anywhere(space, random) | ({"fusion": "full"} if random.random() < 0.6 else {})
            config = {name: min(value, 4) if name.endswith("split") else value for name, value in drawn.items()}
            config = space.resolve({name: pins.get(name.split(".")[-1], value) for name, value in config.items()})
            if space.violation(config) is None:
                return proposal(contract, self.device, config)

    def as_foreign(self, contract, proposed):
        """None unless it is one plain launch."""
        kernel = self.toolchain.as_foreign(contract.tasks[0].source, proposed.candidate.variants[0], self.device)
        return kernel if kernel.entry != "kernel" else None

    def offered(self, contract, kernel):
        return (wider := for_verifying(contract, kernel)), proposal(wider, self.device, {})


tools_for = cache(Tools)


@dataclass
class Original:
    """A right design, which both the verifier and the oracle must pass before any mutant of it counts."""

    tools: Tools
    name: str
    contract: Contract
    proposed: Proposal

    def examined(self, contract, proposed, judgement, blobs, seed):
        """The oracle's answer about the binary that was judged."""
        variant, tools = proposed.candidate.variants[0], self.tools
        binary = next(blob for blob in blobs if digest(blob) == judgement.builds[variant.id].binary)
        executable = tools.toolchain.executable(contract.tasks[0].source, variant, tools.device, binary)
        return executable, tools.oracle.examine(self.name, executable, seed)

    @cached_property
    def passed(self):
        """The fallback's checks, and the executable."""
        kept = Kept()
        judgement, blobs = self.tools.judged(self.contract, self.proposed, kept)
        executable, seen = self.examined(self.contract, self.proposed, judgement, blobs, 0)
        assert judgement.status is Status.ADMITTED and seen == (None, True), (self.name, judgement.shortfall, seen)
        kept.keep(judgement, blobs, lambda check: check.scope == "fallback")
        return kept, executable

    def trial(self, contract, proposed, seed):
        kept, right = self.passed
        judgement, blobs = self.tools.judged(contract, proposed, kept)
        if proposed.candidate.variants[0].id not in judgement.builds:
            return verdict(judgement) | {"status": UNBUILT}
        executable, seen = self.examined(contract, proposed, judgement, blobs, seed)
        launches = [(built.program.launches, built.program.scratch_bytes) for built in (executable, right)]
        same = executable.binary == right.binary and launches[0] == launches[1]
        return verdict(judgement) | seen._asdict() | {"identical": same}


def contract_of(name, target):
    subject, sizes = SUBJECTS[name], {"dims": {"m": {"max": ROWS}}, "shapes": [{"m": TUNED}]}
    text = campaign(subject.inputs, subject.compute, subject.outputs, policy={"foreign": True}, **sizes)
    return read(text, target=target)


def _subjects(target):
    return [name for name in SUBJECTS if target == "cpu" or name != "product"]


def _lazily(generators):
    """One from each in turn. None is started before it is needed."""
    while generators:
        for generator in list(generators):
            if found := next(generator, None):
                yield found
            else:
                generators.remove(generator)


def _kernel_trial(original, kernel, mutant, seed):
    mutated = _with_source(kernel, mutant.applied(kernel.source))
    return original.trial(*original.tools.offered(original.contract, mutated), seed)


def _mutants_of(kernel, name, contract, seed, order, tools):
    original = Original(tools, name, *tools.offered(contract, kernel))
    for mutant in kernel_mutants.mutants(kernel.source, order, ending=tools.target == "cuda"):
        yield f"{name}, {mutant.described(kernel.source)}", partial(_kernel_trial, original, kernel, mutant, seed)


def _kernel_trials(name, seed, tools):
    contract, random = contract_of(name, tools.target), Random(f"kernel {name} {seed}")
    pins = {"fusion": "full", "split": 1, "cluster": 1}
    if kernel := tools.as_foreign(contract, tools.any_schedule(contract, random, **pins)):
        yield from _mutants_of(kernel, name, contract, seed, random.random(), tools)


def kernels(seed, target):
    return _lazily([_kernel_trials(name, seed, tools_for(target)) for name in _subjects(target)])


def _with_source(kernel, source):
    return Foreign.model_validate(kernel.model_dump() | {"source": source})


def _written_trials(name, seed, tools):
    contract = getattr(cases, name).contract(tools.target)
    (kernel,) = contract.kernels
    # Its own planted faults go, each of which is under a macro.
    source = re.sub(r"(?ms)^#if !\w+\n(.*?)^#endif\n", r"\1", kernel.source)
    source = re.sub(
        r"(?ms)^#if .*?^#endif\n", lambda found: found[0].partition("#else\n")[2][: -len("#endif\n")], source
    )
    yield from _mutants_of(_with_source(kernel, source), name, contract, seed, f"{name} {seed}", tools)


def written(seed, target):
    """Hand-written C. In hand-written CUDA the generator could not tell which calls make threads wait."""
    return _lazily([_written_trials(name, seed, tools_for(target)) for name in WRITTEN if target == "cpu"])


def _schedule_trial(original, mutant, seed):
    assert original.passed  # before its plan is changed
    lowered, tuned = KernelToolchain.plan, original.proposed.candidate.variants[0]

    def plan(toolchain, source, variant, device):
        return mutant.plan if variant == tuned else lowered(toolchain, source, variant, device)

    with patch.object(KernelToolchain, "plan", plan):
        return original.trial(original.contract, original.proposed, seed)


def _schedule_trials(name, seed, tools):
    contract, random = contract_of(name, tools.target), Random(f"schedule {name} {seed}")
    original = Original(tools, name, contract, tools.any_schedule(contract, random, cluster=1))
    plan = tools.toolchain.plan(contract.tasks[0].source, original.proposed.candidate.variants[0], tools.device)
    for mutant in schedule_mutants.mutants(plan, None, random.random()):
        if tools.target == "cpu" or mutant.kind not in _MAY_LOOP:
            yield f"{name}, {mutant.kind}: {mutant.change}", partial(_schedule_trial, original, mutant, seed)


def schedules(seed, target):
    return _lazily([_schedule_trials(name, seed, tools_for(target)) for name in _subjects(target)])
