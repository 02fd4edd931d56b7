"""take: its values, its check of bounds, the inputs that it is timed and tested on, and the verifier's probe."""

import re
from contextlib import closing

import numpy as np
import pytest

from cotensor_tools.baseline.interpreter import Interpreter
from cotensor_tools.baseline.libraries import Eager, TorchEager
from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.runner.client import Runner
from cotensor_tools.runtime.kernel import Kernel
from cotensor_tools.timing.cpu import CpuRig
from cotensor_tools.timing.rig import QUICK
from cotensor_verifiers.distributions import DISTRIBUTIONS
from cotensor_verifiers.indexing import probe_indices
from cotensor_verifiers.trial import Examiner
from cotensor_verifiers.workspaces import WORKSPACES
from cotensor_world.accelerator.recognition import refusal
from cotensor_world.analysis import compulsory_bytes, impossible, warnings_for
from cotensor_world.errors import GuardError
from cotensor_world.indices import valid_ranges
from cotensor_world.program import Executable
from cotensor_world.records import Result
from support.executors import EXECUTORS, Compiled
from support.random_regions import random_region
from support.regions import campaign, draw, judge, plans, read, region_of
from support.takes import CASES, TUNED, text_of


def task_of(name):
    return read(text_of(name)).tasks[0]


def by_numpy(name, arguments):
    tensors = task_of(name).region.signature.inputs
    wide = (np.asarray(a).astype(float if t.dtype.is_float else int) for t, a in zip(tensors, arguments, strict=True))
    return CASES[name][2](*wide)


def plan_of(name, executor):
    return plans(read(text_of(name), target=executor.target), executor, pins=[{}])[0][1]


@pytest.mark.parametrize("name", CASES)
def test_the_reference_and_the_baseline_agree_with_numpy(name):
    region = task_of(name).region
    for number, distribution in enumerate(DISTRIBUTIONS[:1] + DISTRIBUTIONS[-1:]):
        arguments = draw(region, TUNED, distribution, number)
        expected = by_numpy(name, arguments).astype(np.float32)
        (found,) = Interpreter(region, TUNED, Eager("numpy"), arguments)(arguments)
        assert judge(region, TUNED, arguments, [found]).mismatch is None
        assert judge(region, TUNED, arguments, [expected], piece=(700, 1 << 15)[number]).mismatch is None
        assert number or judge(region, TUNED, arguments, [np.roll(expected, 1, 0)]).mismatch


@pytest.mark.parametrize("name", ["nested", "columns, summed down", "scalar", "argmax"])
def test_pytorch_takes_as_numpy_does(name):
    pytest.importorskip("torch", reason="PyTorch is optional")
    region, eager = task_of(name).region, TorchEager("cpu")
    arguments = draw(region, TUNED)
    adopted = [eager.adopt(value) if isinstance(value, np.ndarray) else value for value in arguments]
    (found,) = Interpreter(region, TUNED, eager, arguments)(adopted)
    assert judge(region, TUNED, arguments, [found.float().numpy()]).mismatch is None


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_computes_its_takes_and_reports_an_index_out_of_range(executor, name):
    contract = read(text_of(name), target=executor.target)
    region, ((_, plan),) = contract.tasks[0].region, plans(contract, executor, count=1, seed=len(name))
    run, arguments = executor.function(plan), draw(region, TUNED)
    if ranges := valid_ranges(region.signature, region.takes, TUNED):
        low, high = ranges[region.signature.inputs[-1].name]
        for at, value in ((0, low - 1), (-1, high + 1)):
            spoiled = np.array(arguments[-1])
            spoiled.reshape(-1)[at] = value
            with pytest.raises(GuardError, match="an index is out of range in the take from"):
                run(*arguments[:-1], spoiled)
    assert judge(region, TUNED, arguments, run(*arguments)).mismatch is None


@pytest.mark.parametrize("number", range(6))
def test_random_regions_with_takes_are_computed(executor, number):
    contract = read(text := random_region(number, takes=True), target=executor.target)
    (task,), ((_, plan),) = contract.tasks, plans(contract, executor, count=1, seed=number)
    arguments = draw(task.region, task.shape, seed=number)
    assert judge(task.region, task.shape, arguments, executor.function(plan)(*arguments)).mismatch is None, text


def test_the_error_names_the_take_and_its_range(executor):
    run, (t, p, i) = executor.function(plan_of("nested", executor)), draw(task_of("nested").region, TUNED)
    with pytest.raises(GuardError, match=r"the take from t at .*p\. Pass indices from -101 to 100"):
        run(t, np.full_like(p, -(2**31)), i)
    with pytest.raises(GuardError, match=r" at i\. Pass indices from -9 to 8"):
        run(t, p, i + 2**32)


@pytest.mark.parametrize("name", ["embedding", "embedding and norm", "cross-entropy"])
def test_a_row_is_looked_up_once_in_one_kernel_and_moves_in_whole_vectors(name):
    executor = EXECUTORS["emulated"]
    contract = read(text_of(name), target="cuda")
    ((_, plan),) = plans(contract, executor, pins=[{"vector": 8}])
    build = executor.toolchain.build(plan, executor.device)
    body = build.source[build.source.index('extern "C"') :]
    assert len(plan.program.launches) == 1 and not plan.fusion.scratch
    assert body.count("ct_position(") == body.count("(i_in + ") == 1
    assert re.search(r"ct::(load<8.*|stash.*)[tz]_in", body)


def test_a_region_without_a_take_has_no_flag():
    contract = read(campaign({"x": "f32[64]"}, "y = x * 2"), target="cpu")
    ((_, plan),) = plans(contract, EXECUTORS["cpu"], pins=[{}])
    assert not bool(plan.region.takes) and not plan.program.scratch_bytes.terms
    assert "ct_position" not in EXECUTORS["cpu"].toolchain.print(plan)


@pytest.mark.gpu
def test_a_graph_clears_the_flag_on_each_replay():
    import cupy

    executor = Compiled("cuda")
    plan = plan_of("each element", executor)
    kernel = Kernel(executor.toolchain.backend, [executor.toolchain.build(plan, executor.device).executable])
    with cupy.cuda.Stream() as stream:
        t, i = map(cupy.asarray, draw(plan.region, TUNED))
        launch = kernel.bind([t, i], [cupy.empty(i.shape, "float32")], cupy.full(256, -1, "int8"))
        stream.begin_capture()
        launch()
        graph = stream.end_capture()
        i += 1000
        graph.launch(stream)
        with pytest.raises(GuardError, match="out of range"):
            launch.check()
        i -= 1000
        graph.launch(stream)
        launch.check()


@pytest.mark.parametrize(
    ("index", "usual", "valid"),
    [
        ("i", (0, 49), (-50, 49)),
        ("3 * i - 1000", (334, 349), (317, 349)),
        ("i + (arange(n) - arange(n) // 4 * 4)", (0, 46), (-50, 46)),
        ("clip(i, 0, v - 1)", (0, 49), (-(2**31), 2**31 - 1)),
        ("where(i == -100, 0, i >> 2)", (0, 199), (-200, 199)),
    ],
)
def test_valid_inputs_are_found_through_an_expression(index, usual, valid):
    dims = {"n": {"max": 99}, "v": {"max": 99}}
    region = region_of({"t": "f32[v]", "i": "i32[n]"}, f"y = take(t, {index})", dims=dims)
    found = (valid_ranges(region.signature, region.takes, {"n": 60, "v": 50}, usual=flag) for flag in (True, False))
    assert [ranges["i"] for ranges in found] == [usual, valid]


def test_draws_have_both_ends_a_repeat_and_negative_indices():
    region = task_of("embedding").region
    ids = np.concatenate([draw(region, TUNED, DISTRIBUTIONS[number], number)[1] for number in (0, 1)])
    assert {-101, 0, 100} <= set(ids) <= set(range(-101, 101)) and 30 < len(set(ids)) < len(ids)


def test_timing_reads_different_rows_in_each_set():
    region = region_of({"t": "f32[4096, 1024]", "i": "i64[64]"}, "y = take(t, i, 0)")
    sets = CpuRig().operands(region.signature, {}, region.takes)[:8]
    ids = np.concatenate([one.inputs[1] for one in sets])
    assert (ids.min(), ids.max(), len(sets)) == (0, 4095, 8) and len(ids) - 3 <= len(set(ids)) < len(ids)


def test_only_the_rows_that_can_be_read_are_compulsory():
    region, row = region_of({"t": "f32[1000, 16]", "i": "i32[n]"}, "y = take(t, i, 0)", dims={"n": {"max": 9999}}), 64
    assert compulsory_bytes(region, {"n": 10}) == 10 * (4 + row) + 10 * row
    assert compulsory_bytes(region, {"n": 5000}) == 5000 * (4 + row) + 1000 * row
    assert compulsory_bytes(region, {"n": 10}, masked=False) == 10 * (4 + row) + row


def test_a_take_that_no_input_keeps_in_range_gets_a_warning():
    text = campaign({"t": "f32[8]", "i": "i32[40]"}, "y = take(t, i + arange(40))")
    assert warnings_for(read(text)) == ["no inputs were found that keep the take from t at an expression of i in range"]
    assert not warnings_for(read(text_of("cross-entropy")))


def test_the_accelerator_refuses_a_take():
    inputs = {"t": "i8[99, 16]", "i": "i32[8]", "w": "i8[16, 16]"}
    (layer,) = read(campaign(inputs, "y = take(t, i, 0) @ w", {"y": "i32"})).workload
    assert refusal(layer) == "it has the take from t at i, and the DMA cannot read at indices that come from data"


@pytest.fixture(scope="module")
def runners():
    with closing(Runner(KERNEL_TOOLCHAINS["cpu"].rig)) as cpu, closing(Runner(KERNEL_TOOLCHAINS["cuda"].rig)) as cuda:
        yield {"cpu": cpu, "cuda": cuda}


def built(target, name, old="", new=""):
    executor = Compiled(target)
    source = executor.toolchain.print(plan := plan_of(name, executor))
    assert old in source
    binary = executor.toolchain.compile(source.replace(old, new), executor.device)
    return plan.region, Executable(plan.program, binary.content)


def probed(runner, target, region, executable):
    examiner = Examiner(WORKSPACES[target](), runner, {}, 0)
    runner.load([executable])
    with examiner.arena(region, TUNED, executable.program.scratch_bytes.at(TUNED)) as arena:
        return probe_indices(examiner, arena, region, TUNED)


@pytest.mark.parametrize("name", ["cross-entropy", "nested", "sliced", "scalar", "from reals", "argmax"])
def test_a_checked_kernel_passes_the_probe_and_is_timed(runners, target, name):
    region, executable = built(target, name)
    finding = probed(runners[target], target, region, executable)
    assert finding.result is Result.PASS, finding.detail
    assert ("no input drove" in finding.detail) == finding.detail.startswith("0 calls") == (name == "argmax")
    if name == "cross-entropy":
        measured = runners[target].measure(executable, TUNED, QUICK)
        assert not impossible(measured.metrics["latency"], region, TUNED, runners[target].describe())


_REPORT, _INSIDE = "*(volatile int *)scratch = take;", "(unsigned long long)position < (unsigned long long)extent"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (_INSIDE, "1", "set to -102, .* not reported"),
        (_INSIDE, "position >= 0 && position <= extent", "set to 101, .* not reported"),
        (_INSIDE, "position < extent", "set to -102, .* not reported"),
        ("const long long position =", "index = (int)index; const long long position =", "set to -429.* not reported"),
        (_REPORT, "{ " + _REPORT + " scratch[300] = 1; }", "wrote past the end of the scratch"),
        ("if (live && !inside)", "if (live)", "on a valid call .* was refused"),
        ("return inside ? position : 0;", "return position;", "its process ended|illegal|ILLEGAL"),
    ],
    ids=["no check", "one too many", "no lower end", "32 bits", "stray write", "always reports", "no clamp"],
)
def test_the_probe_finds_a_planted_fault(runners, target, old, new, words):
    finding = probed(runners[target], target, *built(target, "embedding", old, new))
    assert finding.result is Result.FAIL and re.search(words, finding.detail), finding.detail
