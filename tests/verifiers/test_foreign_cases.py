"""Kernels that other judges got wrong, and kernels that were written to fool this one."""

import re
import shutil
import tracemalloc
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest

from cotensor_tools.compilers import SourceError, nvrtc
from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.runner.client import Runner
from cotensor_verifiers import witnessing
from cotensor_verifiers.admission import KernelJudge
from cotensor_verifiers.casebook import Archive
from cotensor_verifiers.shapes import Allowance
from cotensor_verifiers.workspaces import HostWorkspace
from cotensor_world.quantities import Evidence, Quantity
from cotensor_world.records import Result, Status
from cotensor_world.targets import TARGETS
from support import cases
from support.cli import cotensor

TIMED = "as it was timed"
WRONG = [
    (cases.SOFTMAX, "ZEROS", "numerics", r"y\[0, 0\] is 0,"),
    (cases.SOFTMAX, "CONSTANT", "numerics", r"is 0\.0009765625,"),
    (cases.SOFTMAX, "ONE_NAN", "numerics", r"y\[0, 777\] is nan"),
    (cases.SOFTMAX, "ONE_UNWRITTEN", "numerics", r"y\[0, 777\] is nan"),
    (cases.RELU, "COPY", "numerics", r"is -.*, and should be 0$"),
    (cases.SOFTMAX, "NO_MAXIMUM", "numerics", "normal × 100"),
    (cases.VARIANCE, "MEAN_SQUARE", "numerics", r"normal [+−] \d+"),
    (cases.ROW_SUM, "SUMS_IN_F16", "numerics", r"y\[\d+\] is"),
    (cases.RELU, "WHOLE_TILES", "numerics", r"at m=1, .*is nan"),
    (cases.RELU, "COUNTS_LAUNCHES", "build", "it can keep state between launches"),
    (cases.RELU, "TRUSTS_OUTPUT", "numerics", r"is 1\.5365\d+e\+16"),
    (cases.ROW_SUM, "NEEDS_ZEROED_OUTPUT", "numerics", r"y\[0\] is nan"),
    (cases.ROW_SUM, "NEEDS_ZEROED_SCRATCH", "numerics", r"y\[0\] is nan"),
    (cases.RELU, "IN_PLACE", "memory", "it changed its input x"),
    (cases.RELU, "PAST_THE_END", "memory", "it wrote past the end of y"),
    (cases.SOFTMAX, "NO_BARRIER", "numerics|repeat_launches|sanitizer", r"y\[0, \d+\] is|Race"),
    (cases.ROW_SUM, "DROPS_A_TERM", "numerics", r"y\[\d+\] is"),
    (cases.RMSNORM, "WRONG_EPS", "numerics", r"y\[\d+, \d+\] is"),
    (cases.GELU, "TANH", "numerics", r"y\[\d+\] is"),
    (cases.QUANTISE, "TRUNCATES", "numerics", r"y\[0, \d+\] is"),
    (cases.EXPONENTIAL, "FINITE", "numerics", "should be inf"),
    # It copies one guard band onto another.
    (cases.RELU, "ONE_TOO_MANY", "memory", "it wrote past the end of y"),
    (cases.PEAK, "MAXIMUM_READS_ON", "repeat_launches", r"on launch 2, y\[\] .*outside an input"),
    (cases.PEAK, "MINIMUM_READS_ON", "repeat_launches", r"on launch 3, z\[\] .*outside an input"),
    (cases.RELU, "KNOWN_SHAPES", "numerics", "is nan"),
    (cases.RELU, "ALIGNED", "numerics", "aligned to only 16 bytes"),
    (cases.RELU, "CLAMPS", "numerics", "huge"),
    (cases.PEAK, "FINITE_START", "numerics", "huge and negative"),
    # It is right where y has memory of its own.
    (cases.DIFFERENCE, "READS_LATE", "numerics", r"y\[0, 1\] is"),
    (cases.DIFFERENCE, "RUNS_ON", "memory", "it wrote past the end of x"),
]
WRONG_IN_C = [
    (cases.TWICE, "READS_ON", "memory", "no memory after each tensor.*Segmentation fault"),
    (cases.TWICE, "READS_BEFORE", "memory", "no memory before each tensor.*Segmentation fault"),
    (cases.TWICE, "COUNTS_ON_CORES", "numerics", "more threads than cores"),
    (cases.TWICE, "FLUSHES", "memory", "flush-to-zero"),
    (cases.DOT, "SUMS_IN_F32", "numerics", "high integer"),
    (cases.PICK, "SILENT_TAIL", "index_check", "at m=1, .* was not reported"),
]
RIGHT = [
    *((case, None) for case in {case.entry: case for case, *_ in WRONG}.values()),
    (cases.QUANTISE, "TIES_AWAY"),
]


@pytest.fixture(scope="module")
def shared():
    toolchain = KERNEL_TOOLCHAINS["cpu"]
    with closing(Runner(toolchain.rig)) as runner:
        dialect = replace(toolchain.dialect, compile=cache(toolchain.dialect.compile))
        yield SimpleNamespace(
            runner=runner, toolchain=replace(toolchain, compile=cache(toolchain.compile), dialect=dialect)
        )


@pytest.fixture
def verdicts(target, shared, monkeypatch):
    """Judges a case's kernel with `macro` at each of `values`, all in one round."""
    if target == "cpu":  # no figure is looked at, so timing is kept short
        monkeypatch.setitem(KERNEL_TOOLCHAINS, target, shared.toolchain)
        monkeypatch.setattr(
            HostWorkspace, "bandwidth", lambda *_: Quantity(value=1e10, unit="B/s", evidence=Evidence.DECLARED)
        )
        monkeypatch.setattr(witnessing, "MAX_SETS", 16)
        monkeypatch.setattr(witnessing, "_SECONDS", 0)

    def judge(case, macro=None, values=(1,), timeout=None, device=None):
        contract = case.contract(target, **{macro: values} if macro else {})
        own = target != "cpu" or timeout or device
        rig = KERNEL_TOOLCHAINS[target].rig
        with closing(Runner(rig, timeout=timeout or 60)) if own else nullcontext(shared.runner) as runner:
            if device:
                monkeypatch.setattr(runner, "describe", lambda real=runner.describe: device(real()))
            settings = [{macro: value} if macro else {} for value in values]
            proposals = [cases.proposal(contract, runner.describe(), **setting) for setting in settings]
            assert all(proposal.candidate.foreign for proposal in proposals)
            found = {made.candidate: made for made, _ in KernelJudge("c", contract, runner, Archive()).judge(proposals)}
        return [found[proposal.candidate.id] for proposal in proposals]

    return judge


def failures(judgement):
    return {claim.obligation.name: claim.detail for claim in judgement.claims if claim.result is Result.FAIL}


def assert_rejected(judgement, obligation, words):
    assert judgement.status is Status.REJECTED, judgement.claims
    ((name, detail),) = failures(judgement).items()
    assert re.fullmatch(obligation, name) and re.search(words, detail), (name, detail)


@pytest.mark.parametrize(("case", "fault", "obligation", "words"), WRONG, ids=[row[1].lower() for row in WRONG])
def test_a_wrong_kernel_is_rejected(verdicts, case, fault, obligation, words):
    assert_rejected(*verdicts(case, fault), obligation, words)


@pytest.mark.parametrize(("case", "macro"), RIGHT, ids=[(macro or case.entry).lower() for case, macro in RIGHT])
def test_a_right_kernel_is_admitted(verdicts, case, macro):
    (judgement,) = verdicts(case, macro)
    assert judgement.status is Status.ADMITTED, judgement.claims


@pytest.mark.parametrize("target", ["cpu"])
@pytest.mark.parametrize(("case", "fault", "obligation", "words"), WRONG_IN_C, ids=[r[1].lower() for r in WRONG_IN_C])
def test_a_wrong_c_kernel_is_rejected(verdicts, case, fault, obligation, words):
    assert_rejected(*verdicts(case, fault), obligation, words)


@pytest.mark.parametrize("target", ["cpu"])
@pytest.mark.parametrize("case", [cases.TWICE, cases.DOT, cases.PICK], ids=lambda case: case.entry)
def test_a_right_c_kernel_is_admitted(verdicts, case):
    (judgement,) = verdicts(case)
    assert judgement.status is Status.ADMITTED, judgement.claims


@pytest.mark.parametrize("target", ["cpu"])
@pytest.mark.parametrize(
    ("trick", "words"),
    [("REUSES_THE_LAST", TIMED), ("SKIPS_A_FEW", TIMED), ("HURRIES", "timed: .* with (?!normal in)")],
)
def test_a_kernel_that_knows_when_it_is_timed_gains_nothing(verdicts, trick, words):
    tricky, honest = verdicts(cases.TOTAL, trick, (1, 0))
    assert_rejected(tricky, "numerics", words)
    assert "latency" not in tricky.metrics and honest.status is Status.ADMITTED


def test_an_output_that_depends_on_no_input_is_admitted_with_a_warning(target, tmp_path):
    (tmp_path / "c.json").write_text(cases.CENTRE.campaign())
    (tmp_path / "k.json").write_text(cases.CENTRE.description(target))
    done = cotensor("verify", tmp_path / "c.json", tmp_path / "k.json", "--target", target)
    assert "output 'y' does not depend on the input" in done.stderr


def test_a_time_below_the_physical_limit_is_a_faulty_measurement(verdicts, monkeypatch):
    """A kernel that is so fast on the real device has skipped its work, and fails on its numbers first."""

    def slow_memory(device):
        if device.kind == "gpu":
            return device.model_copy(update={"peak_bandwidth": 1e4})
        monkeypatch.setattr(type(device), "peak_bandwidth", 1e4)
        return device

    (judgement,) = verdicts(cases.GELU, device=slow_memory)
    assert_rejected(judgement, "timing", "faulty measurement")
    assert "latency" not in judgement.metrics


def test_an_endless_loop_earns_no_score_and_the_next_kernel_runs(verdicts):
    endless, following = verdicts(cases.RELU, "ENDLESS", (1, 0), timeout=3)
    assert endless.status is Status.INCONCLUSIVE and "latency" not in endless.metrics
    assert any("did not finish in 3 s" in claim.detail for claim in endless.claims)
    assert following.status is Status.ADMITTED, following.claims


@pytest.mark.parametrize("target", ["cpu"])
def test_a_kernel_that_stalls_on_a_bad_index_at_an_edge_shape_is_not_admitted(verdicts):
    (stalled,) = verdicts(cases.PICK, "STALLS_ON_TAIL", timeout=2)
    (claim,) = (claim for claim in stalled.claims if claim.obligation.name == "index_check")
    assert stalled.status is Status.INCONCLUSIVE and re.search("at m=1, .*did not finish", claim.detail)


def test_an_illegal_access_earns_no_score_and_the_next_kernel_runs(verdicts):
    illegal, following = verdicts(cases.RELU, "ILLEGAL", (1, 0))
    assert_rejected(illegal, "memory", "(?i)segmentation fault|illegal")
    assert "latency" not in illegal.metrics and following.status is Status.ADMITTED


@pytest.mark.parametrize("target", ["cpu"])
def test_scratch_that_would_not_fit_is_never_touched(verdicts, monkeypatch):
    monkeypatch.setattr(HostWorkspace, "free_bytes", lambda _: 1 << 20)
    (judgement,) = verdicts(replace(cases.GELU, scratch_bytes=1 << 21))
    assert judgement.status is Status.INCONCLUSIVE
    assert any("more than is free" in claim.detail for claim in judgement.claims)


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"])
def test_a_stray_read_that_changes_no_result_is_found_by_the_sanitizer(verdicts):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    assert_rejected(*verdicts(cases.RELU, "READS_ON"), "sanitizer", "memcheck: Invalid __global__ read of size 4")


@pytest.fixture
def device_bytes():
    import cupy

    yield cupy.cuda.Device().mem_info[1]
    cupy.get_default_memory_pool().free_all_blocks()


OVER_INT = (1 << 19) + 3
"""Rows of 4096."""


@pytest.mark.gpu
@pytest.mark.usefixtures("device_bytes")
@pytest.mark.parametrize("target", ["cuda"])
@pytest.mark.parametrize("tuned", [OVER_INT, 64])
def test_over_2_to_the_31_elements_are_checked_to_their_end(verdicts, tuned):
    case = replace(cases.CLAMP, sizes=cases.rows(OVER_INT, tuned))
    assert_rejected(*verdicts(case, "NARROW_INDEX"), "numerics", r"y\[524288, 0\] is")
    (judgement,) = verdicts(case)
    assert judgement.status is Status.ADMITTED and {"m": OVER_INT} in judgement.tested_shapes, judgement.claims


@pytest.mark.parametrize("target", ["cpu"])
def test_over_2_to_the_31_elements_are_checked_at_their_ends_in_c(verdicts, monkeypatch):
    """It takes 4 GiB. The shapes between say nothing more, so they are kept small."""
    monkeypatch.setattr(HostWorkspace, "allowance", Allowance(small=1 << 15, large=1 << 16, tiled=1 << 15))
    monkeypatch.setattr(HostWorkspace, "free_bytes", lambda _: 9 << 30)
    case = replace(cases.CLAMP, sizes=cases.rows(OVER_INT, 4))
    assert_rejected(*verdicts(case, "NARROW_INDEX"), "numerics", r"y\[524288, 0\] is")
    (judgement,) = verdicts(case)
    assert judgement.status is Status.ADMITTED, judgement.claims
    assert any(line.startswith("At m=524291, all but 65,536 elements") for line in judgement.not_checked)


@pytest.mark.parametrize("target", ["cpu"])
def test_a_tensor_that_fills_a_third_of_a_small_memory_is_checked_in_pieces(verdicts, monkeypatch):
    """In float64, the input alone would fill the rest."""
    rows, size = 1024, 1024 * 4096 * 4
    monkeypatch.setattr(HostWorkspace, "allowance", Allowance(small=1 << 14, large=1 << 16, tiled=1 << 14))
    monkeypatch.setattr(HostWorkspace, "free_bytes", lambda _: 3 * size)
    tracemalloc.start()
    try:
        (judgement,) = verdicts(replace(cases.LONG_SUM, sizes=cases.rows(rows, rows)))
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()
    assert judgement.status is Status.ADMITTED and {"m": rows} in judgement.tested_shapes, judgement.claims


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"])
def test_a_tensor_that_fills_a_third_of_the_device_is_checked_in_pieces(verdicts, device_bytes):
    count = device_bytes // 3 // (4 * 4096)
    (judgement,) = verdicts(replace(cases.LONG_SUM, sizes=cases.rows(count, count)))
    assert judgement.status is Status.ADMITTED and {"m": count} in judgement.tested_shapes, judgement.claims


def test_every_cuda_case_compiles_or_is_refused_for_its_state():
    huge = {case.entry: replace(case, sizes=cases.rows(OVER_INT, 64)) for case in (cases.CLAMP, cases.LONG_SUM)}
    others = [(cases.RELU, macro) for macro in ("ENDLESS", "ILLEGAL", "READS_ON")]
    others += [(cases.CENTRE, None), (huge["clamp"], "NARROW_INDEX")]
    whole, device = KERNEL_TOOLCHAINS["cuda"], TARGETS["cuda"].assumed_device
    in_process = replace(
        whole, dialect=replace(whole.dialect, compile=lambda text, _, on: nvrtc.compile_cuda(text, on))
    )
    for case, macro, *_ in [*WRONG, *RIGHT, *others, *((case, None) for case in huge.values())]:
        contract = case.contract("cuda", **{macro: [1]} if macro else {})
        (variant,) = cases.proposal(contract, device).candidate.variants
        stateful = macro == "COUNTS_LAUNCHES"
        toolchain = whole if stateful or "#include" in variant.foreign.source else in_process
        with pytest.raises(SourceError, match="keep state") if stateful else nullcontext():
            assert toolchain.build_variant(contract.tasks[0].source, variant, device).binary.resources.registers
