"""A design in production: failures, pins, threads, streams, graphs, outputs in place, and PyTorch's compiler."""

import copy
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
import pytest

from cotensor_tools.runtime.backend import LaunchError
from cotensor_tools.runtime.design import Design, function_of, obstacles
from cotensor_tools.runtime.host import HostBackend
from cotensor_tools.runtime.kernel import Kernel
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.errors import CotensorError, GuardError, InputError
from cotensor_world.wiring import Step, Wiring
from support.executors import executables, real_device
from support.regions import campaign

SIZES = {"dims": {"n": {"max": 4096}}, "shapes": [{"n": 64}]}
SCALE = campaign({"x": "f32[n, 64]", "a": {"type": "f32", "min": 0, "max": 100}}, "y = x * a", **SIZES)
ADD = campaign(
    {"x": "f32[n, 64]", "total": "f32[n, 64]"},
    "t = total + x\ns = sum(total, -1)",
    {"t": {"type": "f32", "into": "total"}, "s": "f32"},
    **SIZES,
)
PICK = campaign({"table": "f32[50, 64]", "ids": "i32[n]"}, "y = take(table, ids, 0)", **SIZES)
WIRING = Wiring(
    inputs=("x", "total", "a"),
    steps=(
        Step(layer="add", arguments=("x", "total"), results=("t", "s")),
        Step(layer="scale", arguments=("t", "a"), results=("u",)),
        Step(layer="again", arguments=("u", "a"), results=("y",)),
    ),
    outputs=("y", "s"),
)


def function(text, target="cpu", backend=None, variants=None, frozen=False, folder=None):
    design = Design("d", {"only": variants or executables(text, target)}, real_device(target), frozen)
    return function_of(design, backend or TOOLCHAINS[target].backend, folder)


def chain(target="cpu", wiring=WIRING, backend=None):
    layers = {"add": executables(ADD, target)} | dict.fromkeys(("scale", "again"), executables(SCALE, target))
    layers |= {"pick": executables(PICK, target)}
    layers = {step.layer: layers[step.layer] for step in wiring.steps}
    design = Design("d", layers, real_device(target), False, wiring)
    return function_of(design, backend or TOOLCHAINS[target].backend, None)


@cache
def numbers(n=64):
    return np.arange(n * 64, dtype=np.float32).reshape(n, 64) % 251


class Faulty(HostBackend):
    """It runs `before` ahead of each launch of a tuned variant."""

    def __init__(self, before):
        self.before = before

    def load(self, executable):
        loaded = super().load(executable)
        if executable.program.tuned_for is None:
            return loaded
        return lambda shape: lambda words, stream: (self.before(), loaded(shape)(words, stream))


def refusing(queued):
    def refuse():
        raise LaunchError("out of resources", queued)

    return Faulty(refuse)


def test_a_variant_that_will_not_load_gives_way_to_the_fallback(target):
    tuned, fallback = executables(SCALE, target)
    kernel = function(SCALE, target, variants=[replace(tuned, binary=b"no binary" * 99), fallback])
    with pytest.warns(RuntimeWarning, match="variant n=64 failed"):
        assert (kernel(numbers(), 2.0) == 2 * numbers()).all()
    plan = kernel.explain(n=64)
    assert plan.variant == "fallback" and "n=64 failed here" in plan.reasons[1]


def test_a_launch_that_is_refused_falls_back_unless_it_is_frozen_or_may_have_written():
    total = numbers().copy()
    with pytest.warns(RuntimeWarning, match="out of resources"):
        function(ADD, backend=refusing(0))(numbers(), total)
    assert (total == 2 * numbers()).all()
    with pytest.raises(LaunchError):
        function(ADD, backend=refusing(0), frozen=True)(numbers(), total)
    kernel = function(ADD, backend=refusing(1))
    with pytest.raises(LaunchError), pytest.warns(RuntimeWarning, match="out of resources"):
        kernel(numbers(), total)
    assert (kernel(numbers(), total)[0] == 3 * numbers()).all()


def test_calibration_moves_a_class_to_a_quicker_variant_and_leaves_the_callers_arrays_alone(tmp_path, monkeypatch):
    def slowed():
        return function(ADD, backend=Faulty(lambda: time.sleep(0.005)), folder=tmp_path / "kept")

    monkeypatch.setattr("cotensor_tools.runtime.calibration.SECONDS", 5)
    kernel, total = slowed(), numbers(100).copy()
    assert kernel.explain(n=100).variant == "n=64" and not (tmp_path / "kept").exists()
    kernel(numbers(100), total)
    assert (total == 2 * numbers(100)).all()
    assert kernel.explain(n=100).variant == slowed().explain(n=120).variant == "fallback"
    kernel.calibration = "observe"
    assert kernel.explain(n=100).variant == "n=64" and "timed here" in str(kernel.explain(numbers(100), total))
    monkeypatch.setenv("COTENSOR_CALIBRATION", "of")
    with pytest.raises(InputError, match="Did you mean 'off'"):
        slowed()


def test_a_pin_decides_which_variant_runs():
    launches = []
    kernel = function(SCALE, backend=Faulty(lambda: launches.append(1)))
    kernel.calibration = "off"

    def tuned_ran(n):
        launches.clear()
        assert (kernel(numbers(n), 3.0) == 3 * numbers(n)).all()
        return bool(launches)

    assert tuned_ran(100)
    kernel.pin("fallback")
    plan = kernel.explain(n=100)
    assert not tuned_ran(100) and not tuned_ran(64) and plan.reasons == ("fallback is pinned",)
    kernel.pin(None)
    kernel.pin(plan)
    assert not tuned_ran(120) and tuned_ran(64)
    with pytest.raises(InputError, match="no variant 'n=65'"):
        kernel.pin("n=65")
    with pytest.raises(CotensorError, match="frozen"):
        function(SCALE, frozen=True).pin("fallback")
    assert copy.deepcopy(kernel) is kernel


def test_a_processor_that_lacks_an_extension_is_an_obstacle():
    here = real_device("cpu")
    for features, expected in ((here.features, 0), (here.features.split()[0], 0), (f"{here.features} avx99", 1)):
        design = Design("d", {"only": executables(SCALE, "cpu")}, here.model_copy(update={"features": features}), False)
        assert ["avx99" in lack for lack in obstacles(design, HostBackend())] == [True] * expected


def test_explain_takes_any_whole_number_and_names_a_size_that_is_none():
    kernel = function(SCALE)
    assert kernel.explain(n=np.int64(100)) == kernel.explain(n=100)
    for sizes, words in (({}, "n is not given"), ({"n": "64"}, "n is '64'"), ({"n": 1.5}, "n is 1.5")):
        with pytest.raises(InputError, match=words):
            kernel.explain(**sizes)


def test_threads_do_not_mix_their_calls(target):
    kernel, xp = function(SCALE, target), pytest.importorskip("cupy" if target == "cuda" else "numpy")

    def work(a):
        x = xp.asarray(numbers(64 + a % 2))
        return all(bool((kernel(x, float(a)) == x * a).all()) for _ in range(100))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(12)))


@pytest.mark.parametrize("step", [1, 2])
def test_an_output_in_place_is_the_callers_own_array(target, step):
    whole = np.ones((64 * step, 64), np.float32)
    t, s = function(ADD, target)(numbers(), total := whole[::step])
    assert t is total and (total == numbers() + 1).all() and (s == 64).all()
    assert whole.sum() == numbers().sum() + whole.size


def test_what_cannot_be_written_in_place_is_refused_untouched():
    kernel, memory = function(ADD), np.ones((128, 64), np.float32)
    kernel(memory[:64], memory[64:])
    before, locked = memory.copy(), np.ones((64, 64), np.float32)
    locked.flags.writeable = False
    for x, total, words in ((memory[:64], memory[63:127], "overlaps x"), (memory[:64], locked, "read-only")):
        with pytest.raises(GuardError, match=words):
            kernel(x, total)
    assert (memory == before).all()


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_strided_arrays_may_interleave_but_not_overlap(library):
    kernel, memory = function(ADD), pytest.importorskip(library).asarray(np.ones((130, 64), np.float32))
    for x in (memory[2::2], memory[1:65]):
        with pytest.raises(GuardError, match="total is written in place, and overlaps x"):
            kernel(x, memory[:128:2])
    assert (memory == 1).all()
    kernel(memory[1:129:2], memory[:128:2])
    assert (memory[:128:2] == 2).all() and (memory[1::2] == 1).all()


def test_autograd_learns_of_a_write_in_place():
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    total, weight = torch.ones(64, 64), torch.ones(64, requires_grad=True)
    loss = (total * weight).sum()
    function(ADD)(torch.ones(64, 64), total)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_chain_checks_its_last_step_before_its_first_writes():
    wired, total = chain(), np.ones((64, 64), np.float32)
    with pytest.raises(GuardError, match="outside its declared range"):
        wired(numbers(), total, 1000.0)
    y, s = wired(numbers(), total, 2.0)
    assert (y == 4 * (numbers() + 1)).all() and (s == 64).all() and (total == numbers() + 1).all()
    wired.pin({"add": "fallback"})
    for plans in (wired.explain(numbers(), total, 2.0), wired.explain(n=64)):
        assert [plan.variant for plan in plans.values()] == ["fallback", "n=64", "n=64"]


def random_wiring(random):
    """With NumPy's version of it. A sum in place takes over its second argument's memory, and so ends that name."""
    live, steps = ["x", "total"], []
    for number in range(9):
        first, second = random.sample(live, 2)
        if random.random() < 0.35 and len(live) > 2:
            steps.append(Step(layer="add", arguments=(first, second), results=(f"v{number}", f"s{number}")))
            live.remove(second)
        else:
            steps.append(Step(layer="scale", arguments=(first, "a"), results=(f"v{number}",)))
        live.append(f"v{number}")
    wiring = Wiring(inputs=("x", "total", "a"), steps=tuple(steps), outputs=(live[-1], *random.sample(live, 2)))

    def expected(*arguments):
        values = dict(zip(wiring.inputs, arguments, strict=True))
        for step in steps:
            first, second = (values[name] for name in step.arguments)
            values[step.results[0]] = np.add(first, second, out=second) if step.layer == "add" else first * second
        return [values[name] for name in wiring.outputs]

    return wiring, expected


def test_later_calls_of_a_chain_skip_its_kernels_guards_and_give_the_same(seed, monkeypatch):
    wiring, expected = random_wiring(Random(seed))
    wired, earlier = chain(wiring=wiring), []
    for a in map(np.float32 if seed % 2 else float, (2, 3, 0.5)):
        ours, theirs = ([numbers() + a, numbers()[::-1] * a, a] for _ in range(2))
        earlier += zip([*wired(*ours), *ours[:2]], [*expected(*theirs), *theirs[:2]], strict=True)
        assert all((found == wanted).all() for found, wanted in earlier)
        monkeypatch.setattr(Kernel, "__call__", None)
    with pytest.raises(GuardError, match="outside its declared range"):
        wired(*ours[:2], 1000.0)


def test_a_chain_that_has_run_still_follows_pins_strides_overlaps_and_threads():
    launches = []
    wired = chain(backend=Faulty(lambda: launches.append(1)))

    def tuned_launches(x):
        launches.clear()
        assert (wired(x, np.ones((64, 64), np.float32), 2.0)[0] == 4 * (x + 1)).all()
        return len(launches)

    unaligned = np.arange(64 * 64 + 1, dtype=np.float32)[1:].reshape(64, 64)
    assert [tuned_launches(x) for x in (numbers(), numbers(), numbers().T, numbers().T, unaligned)] == [3] * 5
    with pytest.raises(GuardError, match="overlaps"):
        wired(same := numbers().copy(), same, 2.0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(tuned_launches, [numbers() + n for n in range(40)]))
    wired.pin({"add": "fallback"})
    assert [tuned_launches(numbers()) for _ in range(2)] == [2, 2]


@pytest.mark.parametrize("failing", [0, 1])
def test_a_chain_that_fails_on_a_later_call_falls_back_unless_it_has_written(failing):
    def before():
        if next(count) >= 3 + failing:
            raise LaunchError("out of resources", 0)

    count, total = itertools.count(), np.zeros((64, 64), np.float32)
    (wired := chain(backend=Faulty(before)))(numbers(), total, 1.0)
    with pytest.raises(LaunchError) if failing else pytest.warns(RuntimeWarning, match="out of resources"):
        assert (wired(numbers(), total, 1.0)[0] == 2 * numbers()).all()
    assert (total == 2 * numbers()).all()


def test_a_chain_that_failed_after_a_write_falls_back_on_its_next_call():
    def before():
        if broken:
            raise LaunchError("out of resources", 0)

    wired, broken = chain(backend=Faulty(before)), False
    wired.pin({"add": "fallback"})
    wired(numbers(), numbers().copy(), 2.0)
    broken = True
    with pytest.raises(LaunchError):
        wired(numbers(), numbers().copy(), 2.0)
    with pytest.warns(RuntimeWarning, match="out of resources"):
        assert (wired(numbers(), numbers().copy(), 2.0)[0] == 8 * numbers()).all()


def test_a_tensor_with_no_memory_is_refused_after_one_like_it_that_had_some():
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    kernel, x = function(SCALE), torch.ones(64, 64)
    kernel(x, 2.0)
    with pytest.raises(GuardError, match=r"x is under a torch\.func transform"):
        torch.func.functionalize(lambda x: kernel(x[1:], 2.0))(torch.ones(65, 64))
    x.untyped_storage().resize_(0)
    with pytest.raises(GuardError, match="x has no memory"):
        kernel(x, 2.0)


def test_make_fx_records_a_call_on_real_tensors(target):
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    from torch.fx.experimental.proxy_tensor import make_fx

    wired, ones = chain(target), torch.ones(64, 64, device=target)
    for _ in range(2):
        wired(ones, ones.clone(), 2.0)
    graph, total = make_fx(lambda x, total: wired(x, total, 2.0)[0])(ones, ones.clone()), ones.clone()
    assert torch.equal(graph(3 * ones, total), 16 * ones) and torch.equal(total, 4 * ones)


def test_a_chain_checks_its_indices_on_every_call():
    steps = (
        Step(layer="pick", arguments=("table", "ids"), results=("x",)),
        WIRING.steps[1].model_copy(update={"arguments": ("x", "a")}),
    )
    wired = chain(wiring=Wiring(inputs=("table", "ids", "a"), steps=steps, outputs=("u",)))
    ids = np.arange(8, dtype=np.int32)
    assert all((wired(numbers(50), ids, 2.0) == 2 * numbers(8)).all() for _ in range(2))
    with pytest.raises(GuardError, match="out of range"):
        wired(numbers(50), ids + 45, 2.0)


def test_torch_compile_and_export_keep_kernels_in_one_graph(target):
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    wired = chain(target)

    class Model(torch.nn.Module):
        def forward(self, x, total, a=2.0):
            y, s = wired(x + 1, total, a)
            return y - s[:, None]

    backend = "inductor" if target == "cuda" else "aot_eager"
    compiled = torch.compile(Model(), backend=backend, fullgraph=True)
    exported = torch.export.export(Model(), tuple(torch.ones(64, 64, device=target) for _ in range(2))).module()
    for run, n, scalars in ((compiled, 64, [2.0]), (compiled, 9, [3.0]), (compiled, 10, [5.0]), (exported, 64, [])):
        x, total = torch.tensor(numbers(n), device=target), torch.ones(n, 64, device=target)
        assert torch.equal(run(x, total, *scalars), (x + 2) * (scalars or [2])[0] ** 2 - 64)
        assert torch.equal(total, x + 2)
    with pytest.raises(GuardError, match="needs a gradient"):
        torch.compile(Model(), backend="eager")(x.requires_grad_(), total)


@pytest.mark.gpu
def test_a_call_follows_torchs_stream_and_goes_into_its_graphs():
    import torch

    wired, pick = chain("cuda"), function(PICK, "cuda")
    table, ids = torch.randn(50, 64, device="cuda"), torch.zeros(100, dtype=torch.int32, device="cuda")
    total, graph = torch.zeros(100, 64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        y, _ = wired(torch.ones(64, 64, device="cuda"), torch.ones(64, 64, device="cuda"), 2.0)
        assert bool((y == 8).all())
    with torch.cuda.graph(graph):
        y, _ = wired(pick(table, ids), total, 2.0)
    ids.fill_(7)
    graph.replay()
    pick.check()
    assert torch.equal(y, 4 * table[ids.long()]) and torch.equal(total, y / 4)
    ids[5] = 50
    graph.replay()
    with pytest.raises(GuardError, match="out of range"):
        pick.check()


@pytest.mark.gpu
def test_a_graph_that_was_never_replayed_reports_no_index_whatever_its_memory_holds():
    import torch

    pick, first, second = function(PICK, "cuda"), torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    table, ids = torch.randn(50, 64, device="cuda"), torch.zeros(100, dtype=torch.int32, device="cuda")
    with torch.cuda.graph(first):
        torch.full((1 << 16,), -1, device="cuda")
    with torch.cuda.graph(second, pool=first.pool()):
        pick(table, ids)
    first.replay()
    pick.check()
    ids[5] = 50
    second.replay()
    with pytest.raises(GuardError, match="out of range"):
        pick.check()


@pytest.mark.gpu
@pytest.mark.parametrize("earlier_calls", [0, 1])
def test_a_cupy_graph_keeps_the_memory_between_its_steps(earlier_calls):
    import cupy

    wired = chain("cuda")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, total = cupy.asarray(numbers()), cupy.zeros((64, 64), np.float32)
        for _ in range(earlier_calls):
            wired(x, total.copy(), 2.0)
        stream.begin_capture()
        y, _ = wired(x, total, 2.0)
        graph = stream.end_capture()
        later = [cupy.ones_like(x) for _ in range(8)]
        graph.launch(stream)
        assert bool((y == 4 * x).all()) and all(bool((array == 1).all()) for array in later)
