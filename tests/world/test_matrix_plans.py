"""Which kernels a region with products is cut into, and which choices they offer."""

from pathlib import Path

import pytest

from cotensor_world.dtypes import Factor
from cotensor_world.lowering.fusion import fusions
from cotensor_world.lowering.matrix.rewriting import Units
from cotensor_world.lowering.matrix.stage import AttentionStage, ProductStage
from cotensor_world.lowering.plan import Planner
from cotensor_world.lowering.schedules import CUDA
from cotensor_world.region import Op
from cotensor_world.targets import TARGETS
from support.products import contract_of
from support.regions import campaign, read, region_of

H100 = TARGETS["cuda"].assumed_device
QKV = dict.fromkeys("qkv", "bf16[4, 256, 64]")


def kinds(region, name="full"):
    (fusion,) = (fusion for fusion in fusions(region, Units.MATRIX) if fusion.name == name)
    names = {AttentionStage: "attention", ProductStage: "product"}
    return [names.get(type(stage), "rows") for stage in fusion.stages]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        *((case, ["product"]) for case in ("bias_gelu", "gated", "halves", "two_lefts", "int8", "dequantised", "conv")),
        *((case, ["attention"]) for case in ("causal_grouped", "capped_bias", "window", "one_query")),
        ("norm_product_softmax", ["rows", "product", "rows"]),
    ],
)
def test_the_work_around_a_product_is_fused_into_it(case, expected):
    assert kinds(contract_of(case, "cuda").tasks[0].region) == expected


@pytest.mark.parametrize(
    ("compute", "fused"),
    [
        ("s = q @ k.mT\ne = exp(s - max(s, -1, keepdims=True))\ny = (e / sum(e, -1, keepdims=True)) @ v", True),
        ("s = q @ k.mT\ne = exp(s - max(s, -1, keepdims=True))\ny = (e @ v) / sum(e, -1, keepdims=True)", True),
        ("s = q @ k.mT\ne = exp(s - max(s, -1, keepdims=True))\ny = (1 / sum(e, -1, keepdims=True) * e) @ v", True),
        ("s = q @ k.mT\ne = exp(s - max(s, -1, keepdims=True))\ny = (2 / sum(e, -1, keepdims=True) * e) @ v", False),
        ("y = softmax(q @ k.mT, -2) @ v", False),
        ("y = relu(softmax(q @ k.mT, -1) - 0.01) @ v", False),
    ],
)
def test_attention_is_found_by_its_structure(compute, fused):
    assert ("attention" in kinds(region_of(QKV, compute))) == fused


@pytest.mark.parametrize(
    ("scores", "keys"),
    [
        ("where(j <= i, s / 8, -inf)", range(101)),
        ("where(j > i, -inf, s) * 0.1 - abs(i - j) / 4", range(101)),
        ("s + where(j < i, 0, -inf) + i", range(100)),
        ("where(abs(i - j) <= 16, s, -inf)", range(84, 117)),
        ("where(abs(i - j) >= 16, -inf, s)", range(85, 116)),
        ("where(abs(i - j) >= 16, s, -inf)", range(256)),
        ("where(j <= i, s, -1e9)", range(256)),
        ("tanh(where(j <= i, s, -inf))", range(256)),
        ("1 - where(j <= i, s, -inf)", range(256)),
    ],
)
def test_a_row_skips_just_the_keys_that_its_mask_hides(scores, keys):
    compute = f"i = arange(256)[:, None]\nj = arange(256)\ns = q @ k.mT\ny = softmax({scores}, -1) @ v"
    (stage,) = fusions(region_of(QKV, compute), Units.MATRIX)[0].stages
    assert stage.keys({}, 100, 100) == keys


def test_a_mask_that_is_cast_and_added_costs_no_work_on_the_scores():
    compute = "y = softmax(q @ k.mT + bf16(where(arange(256) > arange(256)[:, None], -inf, 0)), -1) @ v"
    (stage,) = fusions(region_of(QKV, compute), Units.MATRIX)[0].stages
    assert stage.scores.value is stage.similarity and stage.keys({}, 100, 100) == range(101)


@pytest.mark.parametrize(
    ("left", "compute", "factor"),
    [
        ("i8", "y = (x - 3) @ w", Factor.I8),
        ("i8", "y = (x * s[:, None]) @ (s * (w + 1))", Factor.I8),
        ("bf16", "y = x @ ((w - 5) * s)", Factor.BF16),
        ("bf16", "y = x @ (w * s[:, None])", Factor.F32),
        ("bf16", "y = x @ (s / w)", Factor.F32),
        ("bf16", "y = exp(x) @ (w * s)", Factor.F32),
    ],
)
def test_scales_and_zero_points_leave_operands_that_are_then_exact(left, compute, factor):
    region = region_of({"x": f"{left}[32, 32]", "w": "i8[32, 32]", "s": "f32[32]"}, compute)
    assert fusions(region, Units.MATRIX)[0].stages[-1].factor is factor
    assert TARGETS["cuda"].peaks(H100, {}, [region]).arithmetic.name.startswith(factor)


@pytest.mark.parametrize(
    ("types", "compute", "tf32", "factor"),
    [
        (("bf16", "bf16"), "y = x @ w", False, Factor.BF16),
        (("f16", "f16"), "y = (x * 0.3) @ w", False, Factor.F16),
        (("bf16", "i8"), "y = x @ w", False, Factor.BF16),
        (("i8", "i8"), "y = x @ w", False, Factor.I8),
        (("f32", "f32"), "y = x @ w", False, Factor.F32),
        (("f32", "f32"), "y = x @ w", True, Factor.TF32),
        (("bf16", "f16"), "y = x @ w", False, Factor.F32),
        (("bf16", "f32"), "y = x @ w", False, Factor.F32),
        (("bf16", "bf16"), "y = f32(x * 0.3) @ w", False, Factor.BF16),
        (("i32", "i8"), "y = x @ w", False, None),
    ],
)
def test_operands_are_rounded_only_as_their_types_or_the_campaign_allow(types, compute, tf32, factor):
    region = region_of({n: f"{t}[32, 32]" for n, t in zip("xw", types, strict=True)}, compute, tf32=tf32)
    assert [node.factor for node in region.nodes if node.op is Op.MATMUL] == [factor]


@pytest.mark.parametrize(("capability", "families"), [(80, 1), (89, 1), (90, 2), (100, 1), (120, 1)])
def test_families_follow_the_capability_whatever_the_name(capability, families):
    device = H100.model_copy(
        update={"capability": capability, "name": "NVIDIA H100" if families == 1 else "Unheard of"}
    )
    designs = TARGETS["cuda"].designs(contract_of("bias_gelu", "cuda"), device)
    domains = {variable.name: variable.domain for variable in designs.space.variables}
    assert domains["family"] == ("portable", "hopper")[:families]
    assert {"tile_rows", "tile_cols", "stages", "tile_order", "split_k"} <= domains.keys()
    assert ("cluster_shape" in domains) == (families == 2)
    assert designs.candidate(designs.space.resolve({})).fallbacks[0].config["family"] == "portable"


def test_a_gpu_without_these_matrix_units_runs_products_as_sums():
    space = TARGETS["cuda"].designs(contract_of("bias_gelu", "cuda"), H100.model_copy(update={"capability": 75})).space
    assert "family" not in space.start and space.violation(space.resolve({})) is None


def test_a_convolution_of_a_real_size_starts_as_an_implicit_product():
    inputs = {"x": "bf16[32, 128, 28, 28]", "w": "bf16[128, 128, 3, 3]"}
    (task,) = read(campaign(inputs, "y = conv2d(x, w, padding=1)"), target="cuda").tasks
    planner = Planner(task.region, CUDA, H100, task.shape)
    plan = planner.plan({"fusion": planner.offered[0].name})
    assert plan.kernels[-1].right.runs
    assert plan.most_scratch < 1.1 * 2 * 32 * 128 * 28 * 28


def test_decoding_reads_each_key_once_and_does_not_leave_a_multiprocessor_to_one_warp():
    (task,) = read((Path(__file__).parents[2] / "examples" / "decode_attention.yaml").read_text(), target="cuda").tasks
    planner = Planner(task.region, CUDA, H100, task.shape)
    (kernel,) = planner.plan({"fusion": planner.offered[0].name}).kernels
    assert (kernel.sized.batches, kernel.sized.rows) == (16 * 8, 4)
    assert kernel.threads >= 128 and kernel.estimate.limited_by == "memory"


def test_widened_operands_are_read_as_they_lie():
    (task,) = read(campaign(dict.fromkeys("xw", "i8[512, 512]"), "y = i32(x) @ i32(w).T"), target="cuda").tasks
    assert all(Planner(task.region, CUDA, H100, task.shape).plan({"fusion": "full"}).kernels[0].planes)


@pytest.mark.parametrize("compute", ["y = x @ (w * s[:, None]).T", "y = (x @ bf16(w).T) * s", "y = x @ w"])
def test_few_rows_start_with_their_i8_weights_copied_as_they_lie(compute):
    inputs = {"x": "bf16[16, 8192]", "w": "i8[8192, 8192]", "s": "f32[8192]"}
    (task,) = read(campaign({n: t for n, t in inputs.items() if n in compute}, compute), target="cuda").tasks
    planner = Planner(task.region, CUDA, H100, task.shape)
    (kernel,) = planner.plan({"fusion": planner.offered[0].name}).kernels
    assert [plane.buffer.name for plane in kernel.planes] == ["x", "w"] and not kernel.can_be_hopper


@pytest.mark.parametrize("compute", ["y = x @ w.T", "y = x @ bf16(w.T)", "y = x @ bf16(w).T"])
def test_packing_widens_weights_in_the_order_that_they_lie_in(compute):
    region = region_of({"x": "bf16[512, 256]", "w": "i8[128, 256]"}, compute)
    (packing, _), *_ = (fusion.stages for fusion in fusions(region, Units.MATRIX) if fusion.name == "packed")
    assert len({access.offset for access in packing.accesses}) == 1


def test_the_fallback_leaves_the_matrix_units_where_they_are_hopeless():
    region = region_of(dict.fromkeys("xw", "bf16[1000000, 4, 4]"), "y = x @ w")
    assert Planner(region, CUDA, H100, None).fallback()["fusion"] == "sums"


def test_a_product_with_few_results_and_a_long_depth_is_split():
    (task,) = read(campaign({"x": "bf16[64, 65536]", "w": "bf16[64, 65536]"}, "y = x @ w.T"), target="cuda").tasks
    assert Planner(task.region, CUDA, H100, task.shape).completed({"fusion": "full"})["split_k"] >= 32
