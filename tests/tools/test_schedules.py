"""Each schedule choice on the kind of region that it is for, at sizes that are ragged, unaligned and extreme."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from cotensor_tools.targets import TOOLCHAINS
from cotensor_verifiers.distributions import DISTRIBUTIONS
from cotensor_world.targets import TARGETS
from support.executors import EXECUTORS
from support.regions import campaign, draw, judge, plans, read

SUITE = sorted((Path(__file__).parents[2] / "benchmarks" / "suite").glob("*.yaml"))
SOFTMAX, LAYERNORM = (
    "y = softmax(x, {})",
    "c = x - mean(x, {0}, keepdims=True)\ny = c * rsqrt(mean(c * c, {0}, keepdims=True) + 1e-5) + w",
)
BACKWARD = "p = softmax(x, 1)\ny = p * w\ns = sum(p * x, 0)\nt = max(x, 0)"
GPU = {"fusion": "full", "threads": 128, "rows": 1, "vector": 8}
CASES = {
    "cuda": [
        (SOFTMAX.format(1), GPU | {"keep": "registers", "cluster": 4, "one_pass": True}),
        (SOFTMAX.format(1), GPU | {"keep": "shared", "cluster": 2, "rows": 2, "unroll": 2, "one_pass": False}),
        (SOFTMAX.format(1), GPU | {"keep": "reread", "cluster": 1, "split": 4, "rows": 8, "one_pass": True}),
        (
            SOFTMAX.format(0),
            GPU | {"keep": "reread", "cluster": 1, "split": 2, "rows": 8, "vector": 4, "one_pass": False},
        ),
        (LAYERNORM.format(1), GPU | {"keep": "registers", "cluster": 1, "prefetch": True, "one_pass": True}),
        (LAYERNORM.format(1), GPU | {"keep": "reread", "cluster": 1, "split": 1, "rows": 128, "one_pass": True}),
        (SOFTMAX.format(0), GPU | {"keep": "registers", "cluster": 2, "rows": 64, "vector": 2, "one_pass": True}),
        (LAYERNORM.format(0), GPU | {"keep": "shared", "cluster": 4, "rows": 32, "streaming": True, "one_pass": True}),
        (BACKWARD, GPU | {"rows": 2, "resident": 1, "vector": 4, "prefetch": True}),
    ],
    "cpu": [
        (SOFTMAX.format(1), {"keep": "cache", "one_pass": False, "prefetch": True, "streaming": True, "vector": 32}),
        (SOFTMAX.format(1), {"keep": "reread", "one_pass": True, "split": 4}),
        (SOFTMAX.format(0), {"one_pass": True, "split": 2, "vector": 256}),
        (LAYERNORM.format(1), {"one_pass": True, "split": 1, "vector": 4}),
        (LAYERNORM.format(0), {"one_pass": True, "split": 1, "vector": 16, "streaming": True}),
        (BACKWARD, {"fusion": "full", "partials": 4}),
    ],
}


@pytest.mark.parametrize("width", [1280, 1031])
@pytest.mark.parametrize(
    ("name", "compute", "pins"),
    [
        pytest.param(name, *case, marks=[pytest.mark.gpu] * (name == "gpu"), id=f"{name}{number}")
        for name, executor in EXECUTORS.items()
        for number, case in enumerate(CASES[executor.target])
    ],
)
def test_a_schedule_is_right_across_its_envelope(name, compute, pins, width):
    executor, outputs = EXECUTORS[name], dict.fromkeys("yst" if compute == BACKWARD else "y", "f32")
    dims, shapes = {"m": {"max": 40}, "n": {"max": 1500}}, [{"m": 19, "n": width}]
    contract = read(
        campaign({"x": "bf16[m, n]", "w": "f32[n]"}, compute, outputs, dims, shapes), target=executor.target
    )
    ((variant, plan),) = plans(contract, executor, pins=[pins])
    run, known = executor.function(plan), variant.envelope["n"]
    for number, (m, n) in enumerate([(19, width), (1, known.min), (3, known.max), (2, known.min * 37), (19, width)]):
        shape = {"m": m, "n": min(n, known.max)}
        arguments = draw(plan.region, shape, DISTRIBUTIONS[number])
        if number == 0:  # masked, wholly masked and spoiled rows
            arguments[0][1, :700], arguments[0][2], arguments[0][3, 5], arguments[0][4, 9] = (
                -np.inf,
                -np.inf,
                np.nan,
                np.inf,
            )
        assert judge(plan.region, shape, arguments, run(*arguments)).mismatch is None, shape


FUNCTIONS = [f"{name}(x)" for name in ("exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sigmoid", "sin", "cos", "round")]
FUNCTIONS += [f"{name}(x)" for name in ("f16", "bf16", "i8", "i32", "i64", "bool")] + [
    "x[::-1] / x",
    "abs(x) ** 1.7",
    "x // 3",
    "gelu(x, approximate='tanh')",
    "gelu(x / 64, approximate='tanh')",
]


def test_each_function_keeps_to_its_bound_over_all_of_f32(executor):
    count = 1 << (12 if executor is EXECUTORS["emulated"] else 19)
    generator = np.random.default_rng(0)
    special = [
        0,
        -0.0,
        np.inf,
        -np.inf,
        np.nan,
        0.5,
        1.5,
        2.5,
        -128.5,
        127.5,
        65504,
        65519.9,
        65520,
        2**31,
        -(2**63),
        88.7,
        -87.3,
        1e-45,
    ]
    parts = [
        special,
        generator.integers(0, 2**32, count, np.uint32).view(np.float32),
        generator.uniform(-100, 100, count),
        generator.uniform(-4, 4, count),
    ]
    with np.errstate(all="ignore"):
        x = np.concatenate([np.asarray(part, np.float32) for part in parts])
    outputs = {f"y{number}": text[:3] if text[0] == "i" else "f32" for number, text in enumerate(FUNCTIONS)}
    compute = "\n".join(f"{name} = {text}" for name, text in zip(outputs, FUNCTIONS, strict=True))
    contract = read(
        campaign({"x": f"f32[{x.size}]"}, compute, {k: v.rstrip("(") for k, v in outputs.items()}),
        target=executor.target,
    )
    ((_, plan),) = plans(contract, executor, pins=[{}])
    assert judge(plan.region, {}, [x], executor.function(plan)(x)).mismatch is None


def test_casts_round_half_to_even_and_saturate(executor):
    x = np.array([0.5, 1.5, 2.5, -0.5, 200, -1e9, np.nan, 257, 259], np.float32)
    contract = read(campaign({"x": "f32[9]"}, "y = x\nb = x", {"y": "i8", "b": "bf16"}), target=executor.target)
    y, b = executor.function(plans(contract, executor, pins=[{}])[0][1])(x)
    assert y.tolist() == [0, 2, 2, 0, 127, -128, 0, 127, 127]
    assert b[-2:].astype(float).tolist() == [256, 260]


def test_integer_arithmetic_widens(executor):
    contract = read(campaign({"a": "i8[2, 32]"}, "y = a @ a.T", {"y": "i32"}), target=executor.target)
    a = np.array([[127, 127] + [0] * 30, [-128] * 32], np.int8)
    (y,) = executor.function(plans(contract, executor, pins=[{}])[0][1])(a)
    assert y.diagonal().tolist() == [32_258, 524_288]


def test_a_long_sum_of_equal_terms_stays_within_the_bound(executor):
    pins = {"cpu": {"vector": 4}, "cuda": {"threads": 32, "cluster": 1}}[executor.target] | {"split": 1}
    contract = read(campaign({"x": "f32[4000000]"}, "y = sum(x)"), target=executor.target)
    ((_, plan),) = plans(contract, executor, pins=[pins])
    x = np.full(4_000_000, 0.1, np.float32)
    assert judge(plan.region, {}, [x], executor.function(plan)(x)).mismatch is None
    assert judge(plan.region, {}, [x], [np.cumsum(x)[-1]]).mismatch  # one chain of additions would not


def test_names_that_mean_something_in_c_are_only_names(executor):
    inputs = {"int": "bf16[rows]", "scratch": "f32", "__global__": "f32[rows]"}
    text = campaign(inputs, "größe = int * scratch\nint = größe + __global__", {"int": "f32"}, {"rows": {"max": 9}})
    run = executor.function(plans(read(text, target=executor.target), executor, pins=[{}])[0][1])
    assert run(np.ones(2, ml_dtypes.bfloat16), 3.0, np.array([1, 2], np.float32))[0].tolist() == [4, 5]


def test_the_emulator_notices_a_missing_barrier():
    executor = EXECUTORS["emulated"]
    contract = read(campaign({"x": "f32[4, 512]"}, "y = softmax(x, 1)"), target="cuda")
    ((_, plan),) = plans(contract, executor, pins=[{"threads": 128, "rows": 1, "cluster": 1}])
    arguments = draw(plan.region, {})
    assert judge(
        plan.region, {}, arguments, executor.function(plan, lambda s: s.replace("__syncthreads();", ""))(*arguments)
    ).mismatch


@pytest.mark.parametrize("path", SUITE, ids=lambda path: path.stem)
def test_the_suite_compiles_for_the_gpu_with_its_registers_on_record(path):
    contract, toolchain, device = (
        read(path.read_text(), target="cuda"),
        TOOLCHAINS["cuda"],
        TARGETS["cuda"].assumed_device,
    )
    designs = TARGETS["cuda"].designs(contract, device)
    candidate = designs.candidate(designs.space.resolve({}))
    for variant in candidate.variants + candidate.fallbacks:
        build = toolchain.build(toolchain.plan(contract.tasks[0].source, variant, device), device)
        assert build.binary.resources.registers > 0 and "__global__" in build.source
