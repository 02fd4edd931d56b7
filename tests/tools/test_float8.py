"""f8e4m3: every code, every rounding boundary, and its use in norms and products."""

from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import cotensor
from cotensor_tools.baseline.interpreter import Interpreter
from cotensor_tools.baseline.libraries import Eager, TorchEager
from cotensor_tools.runtime.arrays import CUPY, cupy_type
from cotensor_tools.runtime.gpu import GpuBackend
from cotensor_verifiers.arena import Arena, Layout
from cotensor_verifiers.distributions import DISTRIBUTIONS
from cotensor_verifiers.enclosure import rounded
from cotensor_world.dtypes import DType, Factor
from cotensor_world.errors import InputError
from cotensor_world.lowering.matrix.hoisting import factors
from support.executors import EXECUTORS
from support.in_place import mismatch
from support.regions import campaign, draw, judge, plans, read, region_of

F8 = ml_dtypes.float8_e4m3fn
CODES = np.arange(256, dtype=np.uint8).view(F8)
VALUES = CODES.astype(np.float32)
QUANTISED_NORM = (
    {"x": "bf16[m, n]", "w": "bf16[n]", "s": "f32"},
    "y = x * rsqrt(mean(x * x, -1, keepdims=True) + 1e-6) * w / s",
    {"y": "f8e4m3"},
    {"m": {"max": 9}, "n": {"max": 600}},
)
RESIDUAL_NORM = (Path(__file__).parents[2] / "examples" / "quantised_residual.yaml").read_text()
SCALED_PRODUCT = campaign(
    {"x": "f8e4m3[tokens, 256]", "w": "f8e4m3[192, 256]", "s": "f32[192]", "r": "bf16[tokens, 192]"},
    "h = r + x @ (w * s[:, None]).T\ny = h / 8",
    {"h": {"type": "bf16", "into": "r"}, "y": "f8e4m3"},
    {"tokens": {"max": 512}},
)


def boundaries():
    """Each value, each midpoint, their neighbours in f32, and all that lies beyond."""
    sizes = np.append(VALUES[:127], np.float32(480))
    marks = np.concatenate([sizes, (sizes[1:] + sizes[:-1]) / 2])
    near = [marks, np.nextafter(marks, np.float32(0)), np.nextafter(marks, np.float32(np.inf))]
    sizes = np.concatenate([*near, np.array([512, 1e5, 3e38, np.inf, np.nan, 1e-30], np.float32)])
    return np.concatenate([sizes, -sizes])


def nearest(x):
    return np.clip(x, -448, 448).astype(F8).astype(np.float32)


def assert_same(actual, expected):
    """Zeros' signs too."""
    actual, known = np.asarray(actual).astype(np.float32), ~np.isnan(expected)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[known]), np.signbit(expected[known]))


def conversions(target):
    inputs = {"c": "f8e4m3[256]", "x": f"f32[{boundaries().size}]"}
    compute = "wide = c\nsame = c[::-1]\nstored = x\ncast = f32(f8e4m3(x)) * 2"
    outputs = {"wide": "f32", "same": "f8e4m3", "stored": "f8e4m3", "cast": "f32"}
    return read(campaign(inputs, compute, outputs), target=target)


def assert_converted(results):
    x = boundaries()
    for actual, expected in zip(results, (VALUES, VALUES[::-1], nearest(x), 2 * nearest(x)), strict=True):
        assert_same(actual, expected)


def test_every_code_is_read_and_every_boundary_rounds_to_even_or_saturates(executor):
    for _, plan in plans(conversions(executor.target), executor, pins=[{}], count=1):
        assert_converted(executor.function(plan)(CODES, boundaries()))


@pytest.mark.parametrize(
    "name", ["numpy", "without f8", "cpu", *(pytest.param(n, marks=pytest.mark.gpu) for n in ("cupy", "cuda"))]
)
def test_the_baseline_converts_alike(name):
    library = TorchEager(name) if name in ("cpu", "cuda") else Eager("cupy" if name == "cupy" else "numpy")
    library.has_f8 = name == "numpy"
    given = [CODES.copy(), boundaries()]
    if name in ("cupy", "cuda"):
        given = [GpuBackend().upload(array) for array in given]
    results = Interpreter(conversions("cpu").tasks[0].region, {}, library, given)(list(map(library.adopt, given)))
    assert_converted(library.convert(result, DType.F32).tolist() for result in results)


def test_the_verifier_reads_writes_and_rounds_alike():
    layout = Layout(conversions("cpu").tasks[0].region.signature, {}, 0)
    memory, place = np.zeros(layout.size, np.int8), layout.inputs["c"]
    arena = Arena(np, memory, layout, np.ones(8, np.int64))
    arena.write(place, range(256), VALUES.astype(np.float64))
    assert memory[place.offset :][:256].tobytes() == CODES.tobytes()
    assert_same(arena.reader(place)((range(256),)), VALUES)
    np.testing.assert_array_equal(rounded(np, boundaries().astype(np.float64), DType.F8E4M3), nearest(boundaries()))


@pytest.mark.parametrize(
    "wrong", [lambda x: x.astype(F8), lambda x: nearest(x.astype(ml_dtypes.bfloat16)), lambda x: nearest(x * 0.97)]
)
def test_the_verifier_rejects_a_cast_that_overflows_rounds_twice_or_rounds_down(wrong):
    x = boundaries()
    region = region_of({"x": f"f32[{x.size}]"}, "y = x", {"y": "f8e4m3"})
    assert judge(region, {}, [x], [nearest(x)]).mismatch is None
    with np.errstate(all="ignore"):
        assert judge(region, {}, [x], [wrong(x)]).mismatch


def test_a_quantising_norm_is_right_on_whole_and_ragged_rows(executor):
    for width in (512, 333):
        contract = read(campaign(*QUANTISED_NORM, [{"m": 5, "n": width}]), target=executor.target)
        ((_, plan),) = plans(contract, executor, pins=[{}])
        run, shape = executor.function(plan), {"m": 5, "n": width}
        for seed, distribution in enumerate(DISTRIBUTIONS[:4]):
            arguments = draw(plan.region, shape, distribution, seed)
            assert judge(plan.region, shape, arguments, run(*arguments)).mismatch is None


@pytest.mark.parametrize("capability", [75, 80, 89, 90])
def test_conversions_and_a_product_in_place_compile_with_and_without_the_instruction(capability):
    toolchain = EXECUTORS["emulated"].toolchain
    device = EXECUTORS["emulated"].device.model_copy(update={"capability": capability})
    contract = conversions("cuda") if capability in (75, 89) else read(SCALED_PRODUCT, target="cuda")
    ((_, plan),) = plans(contract, SimpleNamespace(target="cuda", toolchain=toolchain, device=device), pins=[{}])
    assert toolchain.build(plan, device).binary.content.startswith(b"\x7fELF")


def test_a_cupy_array_of_bytes_is_seen_as_f8():
    memory, flags = SimpleNamespace(device_id=0, ptr=256), SimpleNamespace(c_contiguous=True)
    for dtype in DType:
        array = SimpleNamespace(dtype=cupy_type(dtype), shape=(4,), strides=(dtype.bytes,), data=memory, flags=flags)
        assert CUPY.view(array).dtype is dtype and array.dtype != F8


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_arrays_on_the_gpu_go_in_and_come_out_as_f8(library):
    executor, given = EXECUTORS["gpu"], [GpuBackend().upload(array) for array in (CODES, boundaries())]
    ((_, plan),) = plans(conversions("cuda"), executor, pins=[{}])
    if library == "torch":
        import torch

        given = [torch.from_dlpack(given[0]).view(torch.float8_e4m3fn), torch.from_dlpack(given[1])]
    results = executor.function(plan)(*given)
    assert results[2].dtype == given[0].dtype
    assert_converted(r.cpu().float().numpy() if library == "torch" else GpuBackend().download(r) for r in results)


@pytest.mark.gpu
@pytest.mark.parametrize("text", [RESIDUAL_NORM, SCALED_PRODUCT], ids=["norm", "product"])
def test_a_campaign_with_f8_and_an_output_in_place_is_admitted_on_the_gpu(text, tmp_path):
    (path := tmp_path / "campaign.yaml").write_text(text)
    kernel = cotensor.optimize(path, target="cuda", evaluations=2)
    assert mismatch(kernel, read(text).tasks[0].region, {"tokens": 77}) is None


@pytest.mark.parametrize(
    ("left", "compute", "factor"),
    [
        ("f8e4m3", "y = x @ w.T", Factor.BF16),
        ("f16", "y = x @ w.T", Factor.F16),
        ("f8e4m3", "y = (x * s[0, 0]) @ (w * s[:, :1]).T", Factor.BF16),
        ("f8e4m3", "y = x @ (w * s).T", Factor.BF16),
        ("f32", "y = f8e4m3(x * 3) @ w.T", Factor.BF16),
        ("f32", "y = x @ w.T", Factor.F32),
    ],
)
def test_products_of_f8_use_sixteen_bit_matrix_units(left, compute, factor):
    inputs = {"x": f"{left}[8, 32]", "w": "f8e4m3[16, 32]", "s": "f32[16, 32]"}
    assert factors(region_of(inputs, compute)) == {factor}


def test_a_product_of_f8_is_right(executor):
    inputs = {"x": "f8e4m3[37, 96]", "w": "f8e4m3[48, 96]", "s": "f32[48]"}
    contract = read(campaign(inputs, "y = x @ (w * s[:, None]).T", {"y": "f8e4m3"}), target=executor.target)
    pins = [{"fusion": "full"}, {"fusion": "packed", "family": "hopper"}][: 1 + (executor.target == "cuda")]
    for _, plan in plans(contract, executor, pins=pins):
        arguments = draw(plan.region, {})
        found = judge(plan.region, {}, arguments, executor.function(plan)(*arguments))
        assert found.mismatch is None and found.weights["y"].is_evidence


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_pytorch_multiplies_f8_as_it_lies(name):
    region = region_of({"x": "f8e4m3[32, 64]", "w": "f8e4m3[16, 64]", "b": "f8e4m3[16]"}, "y = x @ w.T + b")
    library, arguments = TorchEager(name), draw(region, {})
    library.on_gpu, x, w, b = True, *(array.astype(float) for array in arguments)
    given = [library.adopt(array).to(name) for array in arguments]
    (y,) = Interpreter(region, {}, library, given)(given)
    np.testing.assert_allclose(y.tolist(), x @ w.T + b, atol=0.3)


def test_the_libraries_name_for_it_is_answered_with_ours():
    with pytest.raises(InputError, match="unknown type") as caught:
        region_of({"x": "float8_e4m3fn[4]"}, "y = x")
    assert caught.value.remedy == "Write f8e4m3"
