"""The baseline of a product computes it, and by the calls that a PyTorch user would make."""

import re

import numpy as np
import pytest

from cotensor_tools.baseline.interpreter import Interpreter
from cotensor_tools.baseline.libraries import Eager, TorchEager
from cotensor_tools.runtime.gpu import GpuBackend
from cotensor_world.dtypes import DType
from support.executors import EXECUTORS
from support.products import CASES, M, contract_of
from support.regions import campaign, draw, plans, read

AS_ON_A_GPU = "as on a GPU"
"""PyTorch on the processor, taking the steps that it would on a GPU."""


def library_named(name):
    if name in ("numpy", "cupy"):
        return Eager(name)
    pytest.importorskip("torch", reason="PyTorch is optional")
    library = TorchEager("cuda" if name == "cuda" else "cpu")
    library.on_gpu = name != "cpu"
    return library


def prepared(contract, name):
    """A call of the baseline, and a check of its results against our own kernel's."""
    library, (task,) = library_named(name), contract.tasks
    arguments = draw(task.region, task.shape)
    moved = [library.adopt(GpuBackend().upload(a) if name in ("cupy", "cuda") else a) for a in arguments]
    run = Interpreter(task.region, task.shape, library, arguments)

    def check(results):
        ((_, plan),) = plans(contract, EXECUTORS["cpu"], pins=[{}])
        for result, expected in zip(results, EXECUTORS["cpu"].function(plan)(*arguments), strict=True):
            actual, expected = np.array(library.convert(result, DType.F32).tolist()), expected.astype(float)
            assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)

    return lambda: run(moved), check


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "name", ["numpy", "cpu", AS_ON_A_GPU, *(pytest.param(n, marks=pytest.mark.gpu) for n in ("cupy", "cuda"))]
)
def test_the_baseline_computes_the_region(name, case):
    run, check = prepared(contract_of(case, "cpu"), name)
    check(run())


def kernels_of(run):
    """The results, and the operators that made a tensor on the way, each with its type."""
    from torch.utils._python_dispatch import TorchDispatchMode

    made = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if not function.is_view:
                made.append((function.overloadpacket.__name__, str(result.dtype)))
            return result

    with Recorder():
        return run(), made


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        ("y = x @ w.T", ["mm"]),
        ("y = gelu(x @ w.T + b)", ["addmm", "gelu"]),
        ("y = gelu(b + x @ w.T, approximate='tanh')", ["addmm", "gelu"]),
        ("y = relu(x @ w.T + r) * 0.5", ["addmm", "relu", "mul"]),
        ("y = silu(x @ w.T) * (x @ u.T)", ["mm", "silu", "mm", "mul"]),
        ("h = x @ w.T\ny = (h + b) * h", ["mm", "add", "mul"]),
        ("y = (x @ w.T) * sigmoid(x @ u.T)", ["mm", "mm", "sigmoid", "mul"]),
    ],
)
@pytest.mark.parametrize("rows", ["m", "3, m"])
@pytest.mark.parametrize("name", [AS_ON_A_GPU, pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_layer_takes_no_more_passes_than_in_plain_pytorch(name, rows, compute, expected):
    shapes = {"x": f"{rows}, 64", "w": "48, 64", "u": "48, 64", "b": "48", "r": f"{rows}, 48"}
    inputs = {key: f"bf16[{shape}]" for key, shape in shapes.items() if key in re.findall(r"\w+", compute)}
    run, check = prepared(read(campaign(inputs, compute, {"y": "bf16"}, M, [{"m": 24}]), target="cpu"), name)
    results, made = kernels_of(run)
    assert made == [(operator, "torch.bfloat16") for operator in expected]
    check(results)
