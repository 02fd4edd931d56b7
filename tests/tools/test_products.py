"""Products and attention against float64, in both GPU families and on the processor."""

import importlib.metadata
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from cotensor_tools.targets import TOOLCHAINS
from cotensor_verifiers.distributions import DISTRIBUTIONS, NORMAL
from cotensor_world.targets import TARGETS
from support.executors import EXECUTORS
from support.products import ATTENTION, CASES, PINNED, contract_of, schedules
from support.regions import campaign, draw, judge, plans, read

ON_GPU = ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)]


def check(executor, variant, plan):
    """At the tuned shape, and at both ends of the envelope."""
    run, known = executor.function(plan), variant.envelope["m"]
    sizes = (variant.tuned_for or {"m": 37})["m"], known.min, known.max
    for m, distribution in zip(sizes[: 2 + (executor is not EXECUTORS["emulated"])], DISTRIBUTIONS, strict=False):
        arguments = draw(plan.region, {"m": m}, distribution)
        found = judge(plan.region, {"m": m}, arguments, run(*arguments), random=distribution is NORMAL)
        assert found.mismatch is None, (variant.config, m)
        assert distribution is not NORMAL or all(weight.is_evidence for weight in found.weights.values())


@pytest.mark.parametrize("name", ON_GPU)
@pytest.mark.parametrize(("case", "pins"), PINNED, ids=[f"{case}-{pins['family']}" for case, pins in PINNED])
def test_each_family_is_right_on_edge_shapes(name, case, pins):
    executor = EXECUTORS[name]
    found = schedules(contract_of(case, "cuda"), executor, 1 if name == "emulated" else 2, **pins)
    assert found
    for variant, plan in found:
        check(executor, variant, plan)


@pytest.mark.parametrize("name", ON_GPU)
@pytest.mark.parametrize(
    ("narrow", "wide", "compute"),
    [
        ("i8", "bf16", "y = x @ w"),
        ("i8", "f16", "y = (w.T @ x.T).T"),
        ("f8e4m3", "f16", "y = x @ w.T"),
        ("f8e4m3", "bf16", "y = (w @ x.T).T"),
    ],
)
def test_every_finite_value_of_one_byte_is_widened_exactly(name, narrow, wide, compute):
    contract = read(campaign({"x": f"{wide}[128, 128]", "w": f"{narrow}[128, 128]"}, compute), target="cuda")
    ((_, plan),) = schedules(contract, EXECUTORS[name], 1, fusion="full", tile_rows=128, tile_cols=128)
    assert sorted(side.dtype.bytes for side in plan.kernels[0].sides) == [1, 2]
    x, w = draw(plan.region, {})
    w = np.random.default_rng(0).permutation(128 * 128).astype(np.uint8).view(w.dtype).reshape(w.shape)
    w[np.isnan(w.astype(np.float32))] = 0
    (y,) = EXECUTORS[name].function(plan)(np.eye(128).astype(x.dtype), w)
    np.testing.assert_array_equal(y, (w if narrow == "i8" else w.T).astype(np.float32))


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_the_fallback_is_right(case):
    check(EXECUTORS["gpu"], *plans(contract_of(case, "cuda"), EXECUTORS["gpu"], fallback=True)[0])


@pytest.mark.parametrize("case", [*(name for name in CASES if name not in ATTENTION), "causal_grouped"])
def test_the_processors_product_is_right_on_edge_shapes(case):
    executor = EXECUTORS["cpu"]
    ((variant, plan),) = schedules(contract_of(case, "cpu"), executor, 1, seed=len(case), fusion="full")
    check(executor, variant, plan)


@pytest.mark.parametrize(
    ("name", "family", "dtype"),
    [
        pytest.param(name, family, dtype, marks=[pytest.mark.gpu] * (name == "gpu"))
        for name in ("emulated", "gpu")
        for family, dtype in (("hopper", "bf16"), ("portable", "f16"), ("portable", "f32"), ("hopper", "tf32"))
    ],
)
def test_a_long_product_of_equal_terms_stays_within_the_bound(name, family, dtype):
    executor, stored, depth = EXECUTORS[name], dtype.replace("tf", "f"), 1 << (18 if name == "gpu" else 14)
    inputs = {"x": f"{stored}[16, {depth}]", "w": f"{stored}[16, {depth}]"}
    contract = read(campaign(inputs, "y = x @ w.T", tf32=dtype == "tf32"), target="cuda")
    ((_, plan),) = schedules(contract, executor, 1, fusion="full", family=family, split_k=1, tile_rows=16, tile_cols=16)
    kind = {"bf16": ml_dtypes.bfloat16, "f16": np.float16}.get(dtype, np.float32)
    x, w = (np.repeat(np.linspace(low, 2 * low, 16)[:, None], depth, 1).astype(kind) for low in (0.71, 0.53))
    assert plan.kernels[0].chain
    assert judge(plan.region, {}, [x, w], executor.function(plan)(x, w)).mismatch is None


@pytest.mark.parametrize("name", ON_GPU)
@pytest.mark.parametrize("family", ["hopper", "portable"])
def test_attention_treats_masked_and_spoiled_rows_as_the_region_does(name, family):
    inputs = {"q": "bf16[20, 64]", "k": "bf16[150, 64]", "v": "bf16[150, 64]", "b": "f32[20, 150]"}
    contract = read(campaign(inputs, "y = softmax(q @ k.T / 8 + b, -1) @ v"), target="cuda")
    ((_, plan),) = schedules(contract, EXECUTORS[name], 1, fusion="full", family=family, tile_keys=64)
    q, k, v, b = draw(plan.region, {})
    b[0, :130], b[1], b[2, 7], b[3] = -np.inf, -np.inf, np.nan, np.finfo(np.float32).min
    (y,) = EXECUTORS[name].function(plan)(q, k, v, b)
    assert judge(plan.region, {}, [q, k, v, b], [y]).mismatch is None
    assert np.isnan(y).all(1).nonzero()[0].tolist() == [1, 2]
    np.testing.assert_allclose(y[3], v.astype(float).mean(0), atol=1e-5)


@pytest.mark.parametrize(
    ("case", "pins", "old", "new"),
    [
        ("bias_gelu", {"family": "hopper", "stages": 2}, "if (step) ring.release(previous);", "ring.release(stage);"),
        (
            "bias_gelu",
            {"family": "portable", "stages": 2},
            "wait_for_commits<S::stages - 2>",
            "wait_for_commits<S::stages - 1>",
        ),
    ],
)
def test_the_emulator_notices_a_stage_that_is_used_at_the_wrong_time(case, pins, old, new):
    executor = EXECUTORS["emulated"]
    ((_, plan),) = schedules(contract_of(case, "cuda"), executor, 1, fusion="full", split_k=1, **pins)
    arguments = draw(plan.region, shape := {"m": 150})
    run = executor.function(plan, lambda source: source.replace(old, new))
    with pytest.raises(AssertionError):
        assert judge(plan.region, shape, arguments, run(*arguments)).mismatch is None


def machine_code(binary, folder):
    files = importlib.metadata.files("nvidia-cuda-nvdisasm") if not shutil.which("nvdisasm") else ()
    program = next((file.locate() for file in files if file.name == "nvdisasm"), "nvdisasm")
    (cubin := folder / "kernel.cubin").write_bytes(binary.content)
    return subprocess.check_output([program, "-c", cubin], text=True)


@pytest.mark.parametrize(
    ("capability", "case", "family", "wanted"),
    [
        (80, "bias_gelu", "portable", ["HMMA.16816.F32.BF16", "LDGSTS", "LDSM"]),
        (80, "tf32", "portable", ["HMMA.1688.F32.TF32"]),
        (80, "conv", "portable", ["HMMA.16816.F32.BF16"]),
        (80, "i8_weights", "portable", ["HMMA.16816.F32.BF16", "LDGSTS"]),
        (89, "int8", "portable", ["IMMA.16832.S8.S8"]),
        (89, "capped_bias", "portable", ["HMMA.16816.F32 ", "MUFU.EX2"]),
        (90, "gated", "portable", ["HMMA.16816.F32 "]),
        (90, "bias_gelu", "hopper", ["HGMMA", ".F32.BF16", "UTMALDG", "UTMASTG"]),
        (90, "int8", "hopper", ["IGMMA"]),
        (90, "tf32", "hopper", ["HGMMA", ".F32.TF32"]),
        (90, "causal_grouped", "hopper", ["HGMMA", "USETMAXREG"]),
        (90, "f32", "portable", ["FFMA"]),
    ],
)
def test_the_matrix_instructions_are_in_the_machine_code(capability, case, family, wanted, tmp_path):
    shared = {80: 163, 89: 99, 90: 227}[capability] << 10
    changes = {"capability": capability, "shared_per_block": shared, "shared_per_multiprocessor": shared + 1024}
    device, toolchain = TARGETS["cuda"].assumed_device.model_copy(update=changes), TOOLCHAINS["cuda"]
    executor = SimpleNamespace(target="cuda", toolchain=toolchain, device=device)
    pins = (
        {"tile_rows": 128, "tile_keys": 64} if case in ATTENTION else {"tile_rows": 64, "tile_cols": 64, "split_k": 1}
    )
    ((_, plan),) = schedules(contract_of(case, "cuda"), executor, 1, family=family, **pins)
    code = machine_code(toolchain.build(plan, device).binary, tmp_path)
    assert re.search(rf"\.target\s+sm_{capability}{'a' * (capability == 90)}\b", code)
    assert [text for text in wanted if text not in code] == []
    assert ("MMA" in code.replace("HFMA2.MMA", "")) == (case != "f32")


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_both_families_are_clean_under_compute_sanitizer(tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", sys.executable, "-m", "support.products"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=240)
    if "Device not supported" in done.stdout:
        pytest.skip("compute-sanitizer does not work on this machine")
    assert done.returncode == 0 and f"ran {len(PINNED)} plans" in done.stdout, done.stdout[-3000:] + done.stderr[-1000:]
