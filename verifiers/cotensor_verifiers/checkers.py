"""The checks of one variant, each giving claims."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from numpy.random import Generator

from cotensor_tools.runner.client import RunError, Runner
from cotensor_tools.sanitizer import sanitize
from cotensor_verifiers.arena import Arena, Layout
from cotensor_verifiers.distributions import NORMAL, Distribution, distributions_for
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.indexing import Undrawn, probe_indices
from cotensor_verifiers.shapes import Test, foreign_tests, listed_test, tests_for, work
from cotensor_verifiers.trial import Examiner, Fault
from cotensor_verifiers.workspaces import Workspace
from cotensor_world.analysis import constant_outputs
from cotensor_world.errors import UnavailableError
from cotensor_world.obligations.kernels import DETERMINISM, MEMORY, NUMERICS
from cotensor_world.program import ALIGNMENT, Executable, Program
from cotensor_world.quantities import plural
from cotensor_world.records import Result
from cotensor_world.region import Region
from cotensor_world.sizes import Shape, describe_shape

_QUICK, _MOST_RACED, _MOST_SANITIZED = 1 << 18, 1 << 22, 1 << 27
_UNRACED = "Races in shared memory that left no trace: dims allows no shape small enough for racecheck"


@dataclass
class Examination:
    """What the tests of one variant showed."""

    failures: dict[str, Finding] = field(default_factory=dict)
    """By obligation, what did not pass."""
    complete: bool = False
    shapes: list[Shape] = field(default_factory=list)
    distributions: set[Distribution] = field(default_factory=set)
    draws: int = 0
    elements: int = 0
    refusals: int = 0
    loose: set[str] = field(default_factory=set)
    """Outputs for which the normal draw, at the tuning shape, was no evidence."""
    glimpses: list[str] = field(default_factory=list)
    """What was left unchecked at shapes that are too large to check whole."""


def failed_run(error: RunError, where: str) -> Finding:
    """A crash is the kernel's fault. A timeout might not be, and proves nothing either way."""
    result = Result.INCONCLUSIVE if error.transient else Result.FAIL
    return Finding(result, f"{where}: {error}")


def _fits(program: Program, room: int, shape: Shape) -> bool:
    return Layout(program.signature, shape, program.scratch_bytes.at(shape)).size < room


def planned_tests(
    workspace: Workspace, region: Region, executable: Executable, generator: Generator | None = None
) -> list[Test]:
    """Given a generator, they include those that only foreign kernels get."""
    program = executable.program
    fits = partial(_fits, program, workspace.free_bytes() // 2)
    if generator and program.foreign:
        return foreign_tests(region, program.envelope, program.tuned_for, workspace.allowance, fits, generator)
    return tests_for(region, program.envelope, program.tuned_for, workspace.allowance, fits)


def _glimpse(examiner: Examiner, arena: Arena, region: Region, shape: Shape) -> str:
    try:
        compared = examiner.examine_ends(arena, region, shape)
    except RunError as error:
        if not error.transient:
            raise
        return f"Tensors of over 2³¹ elements: at {describe_shape(shape)}, {error}"
    return f"At {describe_shape(shape)}, all but {compared:,} elements at the ends of the outputs"


def _listed_tests(
    workspace: Workspace, region: Region, program: Program, shapes: Sequence[Shape], report: Examination
) -> list[Test]:
    """The report gets what they leave out."""
    room = workspace.free_bytes() * 3 // 4
    tests = [listed_test(region, shape, workspace.allowance) for shape in shapes if _fits(program, room, shape)]
    if sampled := [describe_shape(test.shape) for test in tests if test.share < 1]:
        report.glimpses.append(f"All but the ends and random pieces of the outputs at {'; '.join(sampled)}")
    if unrun := [describe_shape(shape) for shape in shapes if not _fits(program, room, shape)]:
        report.glimpses.append(f"These listed shapes, which do not fit in the free memory: {'; '.join(unrun)}")
    return tests


def examine_variant(
    workspace: Workspace,
    runner: Runner,
    examiner: Examiner,
    region: Region,
    executable: Executable,
    listed: Sequence[Shape],
) -> Examination:
    """Each of the `listed` shapes that fits in memory gets at least a normal draw."""
    report, program = Examination(), executable.program
    outputs = {tensor.name for tensor in region.signature.outputs}
    where, shown = "on loading", set[str]()
    try:
        runner.load([executable])
        tests = planned_tests(workspace, region, executable, examiner.generator)
        whole = [test.shape for test in tests if not test.ends_only]
        tests += _listed_tests(workspace, region, program, [shape for shape in listed if shape not in whole], report)
        for test in tests:
            aligned = f", on tensors aligned to only {ALIGNMENT} bytes" * test.skewed
            where = at = f"at {describe_shape(test.shape) or 'its shape'}{aligned}"
            # An output that depends on no input has no scale for its bound to be judged against.
            informed = set(constant_outputs(region, test.shape))
            must_inform = test.shape == program.tuned_for
            with examiner.arena(region, test.shape, program.scratch_bytes.at(test.shape), test.skewed) as arena:
                if not report.shapes:
                    report.refusals = examiner.probe_guard(arena, region, test.shape, executable)
                if test.ends_only:
                    report.glimpses.append(_glimpse(examiner, arena, region, test.shape))
                    continue
                for number, distribution in enumerate(_in_order(test, region)):
                    if number >= len(test.distributions) and (informed == outputs or not must_inform):
                        break
                    where = f"{at}, with {distribution.name} inputs"
                    findings = examiner.examine(arena, region, test.shape, distribution, test.share)
                    informed |= findings.evidence_for
                    if must_inform and distribution is NORMAL:
                        report.loose = outputs - informed
                    report.distributions.add(distribution)
                    report.draws += 1
                    report.elements += findings.elements
                    if not findings.repeatable and not report.failures:
                        detail = f"{where}: launches on equal inputs gave different bits"
                        report.failures[DETERMINISM.name] = Finding(Result.FAIL, detail)
                if program.foreign and work(region, test.shape) <= workspace.allowance.large:
                    for setting in workspace.settings:
                        where = f"{at}, {setting.value}"
                        examiner.examine_in(setting, arena, region, test.shape)
            report.shapes += [test.shape] * (test.shape not in report.shapes)
            shown |= informed if must_inform or program.tuned_for is None else set()
    except Fault as fault:
        report.failures[fault.obligation.name] = Finding(Result.FAIL, f"{where}: {fault}")
    except RunError as error:
        report.failures[MEMORY.name] = failed_run(error, where)
    except MemoryError:
        report.failures[NUMERICS.name] = Finding(Result.INCONCLUSIVE, f"{where}: the verifier ran out of memory")
    else:
        report.complete = True
        if blind := sorted(outputs - shown):
            tuned = describe_shape(program.tuned_for or {})
            detail = (
                f"no draw is evidence for {', '.join(blind)}{f' at {tuned}' * bool(tuned)}: the reference is "
                "mostly NaN or zero, or its error bound is wider than its values. Narrow the inputs with min and max"
            )
            report.failures[NUMERICS.name] = Finding(Result.INCONCLUSIVE, detail)
    return report


def examine_indices(
    workspace: Workspace, runner: Runner, examiner: Examiner, region: Region, executable: Executable
) -> Finding:
    """A foreign kernel may check its indices on one path and not on another, so it is tried at the edge shapes too."""
    first, *edges = (test.shape for test in planned_tests(workspace, region, executable))
    edges = [
        shape for shape in edges if executable.program.foreign and work(region, shape) <= workspace.allowance.small
    ]

    def probe(shape: Shape) -> Finding:
        with examiner.arena(region, shape, executable.program.scratch_bytes.at(shape)) as arena:
            found = probe_indices(examiner, arena, region, shape)
        return replace(found, detail=f"at {describe_shape(shape) or 'its shape'}, {found.detail}")

    try:
        runner.load([executable])
        if (found := probe(first)).result is not Result.PASS or not edges:
            return found
        passed = 0
        for shape in edges:
            if (other := probe(shape)).result is not Result.PASS and not isinstance(other, Undrawn):
                return other
            passed += other.result is Result.PASS
        return replace(found, detail=f"{found.detail}; likewise at {plural(passed, 'other shape')}")
    except RunError as error:
        return failed_run(error, "on loading")


def examine_sanitized(workspace: Workspace, runner: Runner, kernels: Sequence[tuple[Region, Executable]]) -> Finding:
    """Each at its largest test shape that is quick, or its smallest. It raises if the sanitizer cannot be used."""
    runs, races = [], True
    for region, executable in kernels:
        shapes = sorted(
            (test.shape for test in planned_tests(workspace, region, executable)), key=partial(work, region)
        )
        if work(region, shapes[0]) > _MOST_SANITIZED:
            raise UnavailableError("dims allows no shape small enough for compute-sanitizer", "Widen dims")
        races &= work(region, shapes[0]) <= _MOST_RACED
        runs.append((executable, [shapes[0], *(shape for shape in shapes if work(region, shape) <= _QUICK)][-1]))
    tools = ["memcheck", *["racecheck"] * races]
    with runner.exclusive():
        fault = sanitize(runs, tools)
    where = "; ".join(dict.fromkeys(describe_shape(shape) or "its shape" for _, shape in runs))
    if fault:
        return Finding(Result.FAIL, f"at {where}: {fault}")
    return Finding(
        Result.PASS, f"clean under {' and '.join(tools)} at {where}", not_checked=() if races else (_UNRACED,)
    )


def _in_order(test: Test, region: Region) -> Iterator[Distribution]:
    """The planned distributions, then the others in case those show nothing."""
    yield from test.distributions
    yield from (distribution for distribution in distributions_for(region) if distribution not in test.distributions)
