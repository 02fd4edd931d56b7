"""A design in production: failures, pins, threads, streams, graphs, outputs in place, and PyTorch's compiler."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from cotensor_tools.runtime.backend import LaunchError
from cotensor_tools.runtime.design import Design, function_of, obstacles
from cotensor_tools.runtime.host import HostBackend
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


def chain(target="cpu"):
    layers = {"add": executables(ADD, target)} | dict.fromkeys(("scale", "again"), executables(SCALE, target))
    return function_of(Design("d", layers, real_device(target), False, WIRING), TOOLCHAINS[target].backend, None)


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
    for kernel in (function(ADD, backend=refusing(1)), function(ADD, backend=refusing(0), frozen=True)):
        with pytest.raises(LaunchError):
            kernel(numbers(), total)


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
def test_a_cupy_graph_keeps_the_memory_between_its_steps():
    import cupy

    wired = chain("cuda")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, total = cupy.asarray(numbers()), cupy.zeros((64, 64), np.float32)
        stream.begin_capture()
        y, _ = wired(x, total, 2.0)
        graph = stream.end_capture()
        later = [cupy.ones_like(x) for _ in range(8)]
        graph.launch(stream)
        assert bool((y == 4 * x).all()) and all(bool((array == 1).all()) for array in later)
