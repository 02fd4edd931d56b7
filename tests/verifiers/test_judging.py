"""Faults are planted in generated source, and the verifier must find each. Right kernels must pass."""

import re
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest

from cotensor_tools.bandwidth import measured_bandwidth
from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.runner.client import Runner
from cotensor_verifiers.admission import KernelJudge
from cotensor_verifiers.casebook import Archive
from cotensor_verifiers.workspaces import HostWorkspace
from cotensor_world.lowering.plan import Planner
from cotensor_world.records import Proposal, Result, Status
from cotensor_world.sizes import Range
from cotensor_world.targets import TARGETS, narrowed
from support.regions import campaign, read

ROWS = {"dims": {"m": {"max": 300}}, "shapes": [{"m": 64}]}
SOFTMAX = campaign({"x": "f32[1, 1024]"}, "y = softmax(x, 1)")
RELU = campaign({"x": "f32[m, 100]"}, "y = relu(x)", **ROWS)
ROW_SUM = campaign({"x": "f16[m, 4096]"}, "y = sum(x, 1)", **ROWS)
RMSNORM = campaign(
    {"x": "bf16[m, 512]", "eps": {"type": "f32", "min": 1e-6, "max": 1e-5}},
    "y = x * rsqrt(mean(x * x, 1, keepdims=True) + eps)",
    {"y": "bf16"},
    **ROWS,
)
VARIANCE = campaign({"x": "f32[m, 512]"}, "y = mean((x - mean(x, 1, keepdims=True)) ** 2, 1)", **ROWS)
GELU = campaign({"x": "f32[m, 128]"}, "y = gelu(x)", **ROWS)
QUANTISE = campaign(
    {"x": "bf16[m, 256]"}, "s = max(abs(x), 1, keepdims=True) / 127\ny = x / s", {"y": "i8", "s": "f32"}, **ROWS
)
PLAIN = {
    "cpu": {"fusion": "full", "vector": 16, "split": 1, "streaming": False, "one_pass": False, "keep": "reread"},
    "cuda": {
        "fusion": "full",
        "threads": 128,
        "vector": 4,
        "rows": 1,
        "split": 1,
        "cluster": 1,
        "one_pass": False,
        "keep": "reread",
    },
}


@pytest.fixture(scope="module")
def shared():
    """What is the same for every verdict on the cpu: a runner, the bandwidth, and the binaries of equal sources."""
    toolchain = KERNEL_TOOLCHAINS["cpu"]
    with closing(Runner(toolchain.rig)) as runner:
        bandwidth = measured_bandwidth("cpu", runner.describe(), runner)
        yield SimpleNamespace(runner=runner, bandwidth=bandwidth, compile=cache(toolchain.compile))


@pytest.fixture
def verdict(target, shared, monkeypatch):
    """Judges a campaign's plain schedule, with `edit` applied to its kernels, or those of `instead`."""
    if target == "cpu":
        monkeypatch.setitem(KERNEL_TOOLCHAINS, target, replace(KERNEL_TOOLCHAINS[target], compile=shared.compile))
        monkeypatch.setattr(HostWorkspace, "bandwidth", lambda *_: shared.bandwidth)

    def judge(text, edit=None, pins=None, timeout=60, device=None, instead=None, fresh=False):
        """A kernel that keeps state, or strays outside its tensors, needs a `fresh` runner."""
        contract, toolchain = read(text, target=target), KERNEL_TOOLCHAINS[target]

        def edited(plan):
            source = toolchain.print(plan)
            if plan.region is not contract.tasks[0].region or not (edit or instead):
                return source
            if instead:
                other = read(instead, target=target).tasks[0].region
                config = {"fusion": "full", **plan.kernels[0].config}
                return toolchain.print(
                    Planner(other, toolchain.schedules, plan.kernels[0].device, plan.tuned_for).plan(
                        config, plan.envelope
                    )
                )
            start = re.search(r'^(extern "C"|void stage)', source, re.MULTILINE).start()
            changed = edit(source[start:])
            assert changed != source[start:] or plan.tuned_for is None, source[start:]
            return source[:start] + changed

        monkeypatch.setitem(KERNEL_TOOLCHAINS, target, replace(toolchain, print=edited))
        own = fresh or device or timeout != 60 or target != "cpu"
        with closing(Runner(toolchain.rig, timeout=timeout)) if own else nullcontext(shared.runner) as runner:
            if device:
                monkeypatch.setattr(runner, "describe", lambda real=runner.describe: device(real()))
            designs = TARGETS[target].designs(contract, runner.describe())
            config = narrowed(designs.space, contract).resolve(PLAIN[target] | (pins or {}))
            proposal = Proposal(config=config, candidate=designs.candidate(config), author="test", rationale="")
            ((judgement, _),) = KernelJudge("c", contract, runner, Archive()).judge([proposal])
        monkeypatch.setitem(KERNEL_TOOLCHAINS, target, toolchain)
        return judgement

    return judge


def failures(judgement):
    return {claim.obligation.name: claim.detail for claim in judgement.claims if claim.result is Result.FAIL}


def stored(expression):
    """Has the kernel store `expression`, in which VALUE is the right value."""
    return lambda source: re.sub(
        r"(y_out[^;=\n]*\[l\] = )([^;]+);", lambda m: f"{m[1]}{expression.replace('VALUE', m[2])};", source
    )


def last(statement):
    """Has each entry end with `statement`."""
    return lambda source: re.sub(r"^}$", f"    {statement}\n}}", source, flags=re.MULTILINE)


def substituted(pattern, replacement):
    return lambda source: re.sub(pattern, replacement, source)


def naive_variance(source):
    return re.sub(
        r"(const float \w+ = )(x_\d+) - (\w+);\n(\s*const float \w+ = )\w+ \* \w+;",
        r"\1 0;\n\4\2 * \2 - \3 * \3;",
        source,
    )


WRONG = {
    "softmax as zeros": (SOFTMAX, stored("0.0f"), "numerics"),
    "softmax as a constant": (SOFTMAX, stored("1.0f / 1024"), "numerics"),
    "one NaN": (SOFTMAX, stored("col + l == 777 ? CT_NAN : VALUE"), "numerics"),
    "relu as a copy": (RELU, substituted(r"ct_maximum\((x_\d+), 0.0f\)", r"\1"), "numerics"),
    "softmax without the maximum": (SOFTMAX, substituted(r"(x_\d+) - max_\d+", r"\1"), "numerics"),
    "variance from the mean square": (VARIANCE, naive_variance, "numerics"),
    "a dropped term": (ROW_SUM, substituted(r"(const float x_\d+ = )", r"\1col + l == 1234 ? 0.0f : "), "numerics"),
    "the wrong eps": (RMSNORM, substituted(r"= eps_in;", "= eps_in * 2;"), "numerics"),
    "tanh for erf": (
        GELU,
        substituted(r"ct_erf\((\w+)\)", r"ct_tanh(1.12837917f * \1 * (1 + 0.08943f * \1 * \1))"),
        "numerics",
    ),
    "right only at the tuned shape": (RELU, stored("m_n == 64 ? VALUE : 0.0f"), "numerics"),
    "a changed input": (RELU, last("((float *)x_in)[3] = 0.125f;"), "memory"),
    "a write past the output": (RELU, last("y_out[m_n * 100] = 1.0f;"), "memory"),
    "a write before the output": (RELU, last("y_out[-1] = 1.0f;"), "memory"),
    "an illegal access": (RELU, last("*(volatile int *)(m_dim * 8) = 1;"), "memory"),
    "source that does not compile": (RELU, last("nonsense;"), "build"),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_kernel_is_rejected(verdict, fault):
    text, edit, obligation = WRONG[fault]
    judgement = verdict(text, edit, fresh=obligation == "memory")
    assert judgement.status is Status.REJECTED and obligation in failures(judgement)


LABELS = {"x": "f32[m, 128]", "t": {"type": "i32[m]", "min": -100, "max": 128000}}
MASKED = "y = softmax(where(arange(128) < {}[:, None], x, -inf), 1)"
NEARLY = {
    "one term of a lone sum": (
        {"x": "bf16[4096]"},
        "y = sum(x * x)",
        "y = sum(x * x * (arange(4096) != 1234))",
        "bf16",
    ),
    "a block of a long sum": ({"x": "f32[500000]"}, "y = sum(x)", "y = sum(x * (arange(500000) // 128 != 77))", "f32"),
    "a mask for short lengths only": (LABELS, MASKED.format("t"), MASKED.format("where(t > 16, 128, t)"), "f32"),
    "a padding id": (LABELS, "y = where(t == 50256, 0, sum(x, 1))", "y = sum(x, 1)", "f32"),
    "no guard for a row of zeros": (
        {"x": "f32[m, 512]"},
        "y = x / maximum(sqrt(sum(x * x, 1, keepdims=True)), 1e-12)",
        "y = x / sqrt(sum(x * x, 1, keepdims=True))",
        "f32",
    ),
    "all() as false": ({"x": "bool[m, 512]"}, "y = min(x, 1)", "y = min(x, 1) & (arange(m) < 0)", "bool"),
    "no clipping": ({"x": "f32[m, 128]"}, "y = clip(x, -65504, 65504)", "y = x + 0", "f32"),
}


@pytest.mark.parametrize("fault", NEARLY)
def test_the_kernel_of_a_nearly_equal_region_is_rejected(verdict, fault):
    inputs, right, wrong, dtype = NEARLY[fault]
    shapes = ROWS if "[m" in inputs["x"] else {}
    right, wrong = (campaign(inputs, compute, {"y": dtype}, **shapes) for compute in (right, wrong))
    assert "numerics" in failures(verdict(right, instead=wrong))


@pytest.mark.parametrize(
    "text",
    [
        campaign({"p": {"type": "bf16[m, 512]", "min": 0, "max": 1}}, "y = -sum(p * log(p), 1)", **ROWS),
        campaign({"x": "f32[m, 128]", "t": "i64[m]"}, "y = sum(where(arange(128) == t[:, None], x, 0), 1)", **ROWS),
        campaign({"x": "f32[m, 64]"}, "y = x - mean(x, 1, keepdims=True)", tolerance={"y": {"atol": 1e-4}}, **ROWS),
        campaign({"x": "f32[m, 64]"}, "y = x / 3", {"y": "bf16"}, tolerance={"y": {"rtol": 1e-4}}, **ROWS),
        campaign({"x": "f32[1, 64]", "g": "f32[1, 64]"}, "p = softmax(x, 0)\ny = p * (g - sum(p * g, 0))"),
    ],
    ids=["probabilities", "labels", "a tolerance for real data", "a tolerance below the type's step", "cancelling"],
)
def test_right_kernels_of_awkward_regions_are_admitted(verdict, text):
    judgement = verdict(text)
    assert judgement.status is Status.ADMITTED, judgement.claims


def test_an_output_that_normal_inputs_say_nothing_of_is_listed_as_not_checked(verdict):
    judgement = verdict(campaign({"x": "f32[8, 64]"}, "y = sin(x * 1e8)\nz = x + 1", dict.fromkeys("yz", "f32")))
    assert judgement.status is Status.ADMITTED
    assert [line[0] for line in judgement.not_checked if "on normal inputs" in line] == ["y"]


def test_a_rejection_gives_the_shape_the_index_and_both_values(verdict):
    detail = failures(verdict(RELU, stored("VALUE + (m_n == 1)")))["numerics"]
    assert re.fullmatch(r"at m=1, with normal inputs: y\[0, 0\] is [\d.]+, and should be [\d.]+", detail)


@pytest.mark.parametrize("dtype", ["f32", "i8"])
def test_an_element_left_unwritten_is_rejected_even_if_one_poison_looks_right(verdict, target, dtype):
    skip = {
        "cpu": substituted(r"(\(y_out[^;=\n]*\[l\] = )", r"if (col + l != 5) \1"),
        "cuda": substituted(r"(ct::store<)", r"if (col != 4) \1"),
    }
    assert verdict(campaign({"x": "f32[256]"}, "y = x * 0 - 1", {"y": dtype}), skip[target]).status is Status.REJECTED


def test_a_sum_accumulated_in_f16_is_rejected(verdict, target):
    narrow = {
        "cpu": substituted(r"ct_sum_f32\(&(\w+\[l\]), (x_\d+)\);", r"\1 = ct_round_f16(\1 + \2);"),
        "cuda": substituted(r"(\w+_state)\.add\((x_\d+)\);", r"\1.total = ct_round_f16(\1.total + \2);"),
    }
    assert "numerics" in failures(verdict(ROW_SUM, narrow[target]))


def test_a_kernel_that_is_right_only_on_its_first_launch_is_rejected(verdict, target):
    counter = {"cpu": "static int launches;\n", "cuda": "__device__ int launches;\n"}[target]
    count = {"cpu": "++launches;", "cuda": "__syncthreads(); if (threadIdx.x == 0) ++launches;"}[target]
    zeroed = stored("launches ? 0.0f : VALUE")
    found = failures(verdict(SOFTMAX, lambda source: counter + last(count)(zeroed(source)), fresh=True))
    assert found["repeat_launches"].count("on launch 2") == 1


def test_a_missing_barrier_is_rejected(verdict, target):
    pins = {"cpu": {"split": 2, "threads": 2}, "cuda": {"threads": 1024}}[target]
    text = campaign({"x": "f32[m, 65536]"}, "y = softmax(x, 1)", dims={"m": {"max": 3}})
    assert verdict(text, substituted(r"#pragma omp barrier|__syncthreads\(\);", ""), pins).status is Status.REJECTED


def test_bits_that_vary_fail_only_a_contract_that_asks_for_determinism(verdict, target):
    counter = {"cpu": "static int launches;\n", "cuda": "__device__ int launches;\n"}[target]
    count = {"cpu": "++launches;", "cuda": "__syncthreads(); if (threadIdx.x == 0) ++launches;"}[target]

    def jitter(source):
        return counter + last(count)(stored("VALUE * (launches % 2 ? 1.0000001f : 1.0f)")(source))

    assert verdict(SOFTMAX, jitter, fresh=True).status is Status.ADMITTED
    strict = campaign({"x": "f32[1, 1024]"}, "y = softmax(x, 1)", constraints={"deterministic": True})
    assert list(failures(verdict(strict, jitter, fresh=True))) == ["deterministic"]


@pytest.mark.parametrize("text", [SOFTMAX, ROW_SUM, RMSNORM, VARIANCE, GELU, QUANTISE], ids=range(6))
def test_the_unedited_kernels_are_admitted(verdict, text):
    judgement = verdict(text)
    assert judgement.status is Status.ADMITTED, judgement.claims
    assert {claim.obligation.evidence for claim in judgement.claims} == {"proof", "test"}


def test_a_quantisation_that_breaks_near_ties_the_other_way_is_admitted(verdict):
    nudged = substituted(r"ct_saturate_i8\((\w+)\)", r"ct_saturate_i8(\1 * 1.0000001f)")
    assert verdict(QUANTISE, nudged).status is Status.ADMITTED


def test_an_infinity_that_the_reference_shares_is_admitted_and_a_clamped_one_is_not(verdict):
    text = campaign({"x": "f32[m, 64]"}, "y = exp(x)", **ROWS)
    assert verdict(text).status is Status.ADMITTED
    assert "should be inf" in failures(verdict(text, stored("ct_minimum(VALUE, 3.4028234e38f)")))["numerics"]


def test_a_declared_tolerance_replaces_the_bound(verdict):
    def allowing(rtol):
        return campaign({"x": "f32[1, 1024]"}, "y = softmax(x, 1)", tolerance={"y": {"rtol": rtol, "atol": 1e-30}})

    assert verdict(allowing(1e-2), stored("VALUE * 1.003f")).status is Status.ADMITTED
    assert "That is close" in failures(verdict(allowing(2e-3), stored("VALUE * 1.003f")))["numerics"]


def test_a_region_whose_reference_is_always_nan_is_not_admitted(verdict):
    judgement = verdict(campaign({"x": "f32[256]"}, "y = log(-1 - x * x)"))
    assert judgement.status is Status.INCONCLUSIVE
    assert any("no draw is evidence for y" in claim.detail for claim in judgement.claims)


def test_a_time_below_the_physical_limit_is_a_faulty_measurement(verdict, monkeypatch):
    def slow_memory(device):
        if device.kind == "gpu":
            return device.model_copy(update={"peak_bandwidth": 1e6})
        monkeypatch.setattr(type(device), "peak_bandwidth", 1e6)
        return device

    assert "faulty measurement" in failures(verdict(RELU, device=slow_memory))["timing"]


def test_a_hang_is_never_a_pass(verdict, target):
    # On a GPU it ends by itself, a little after the timeout.
    spin = {
        "cpu": 'for (;;) __asm__ volatile("");',
        "cuda": "for (long long t = clock64(); clock64() - t < 40000000;) {}",
    }
    judgement = verdict(SOFTMAX, last(spin[target]), timeout=2)
    assert judgement.status is Status.INCONCLUSIVE and not judgement.metrics.get("latency")
    assert any("did not finish in 2 s" in claim.detail for claim in judgement.claims)


def test_declared_constraints_are_enforced(verdict):
    text = campaign({"x": "f32[m, 100]"}, "y = relu(x)", constraints={"latency": "1 ns"}, **ROWS)
    assert "over the limit of 1 ns" in failures(verdict(text))["latency_limit"]
    text = campaign({"x": "f32[64, 64]"}, "y = x / sum(x, 0) / sum(x)", constraints={"scratch": "0 B"})
    assert verdict(text).status is Status.REJECTED


def test_a_guard_that_lets_a_wrong_call_through_is_rejected(verdict, monkeypatch):
    launch = Runner.launch
    monkeypatch.setattr(Runner, "launch", lambda *arguments: launch(*arguments) and None)
    assert "was accepted" in failures(verdict(RELU))["guard"]


def test_a_guard_that_lets_a_shape_outside_the_envelope_through_is_rejected(verdict, monkeypatch):
    monkeypatch.setattr(Range, "holds", lambda known, value: known.min <= value)
    assert "m=301, which is outside its envelope, was accepted" in failures(verdict(RELU))["guard"]


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"])
@pytest.mark.parametrize("share", ["over 2^31 elements", "a third of the device"])
def test_a_huge_tensor_is_right_and_checked_in_pieces(verdict, share):
    import cupy

    if share == "over 2^31 elements":
        text = campaign({"x": f"i8[{(1 << 19) + 3}, 4096]"}, "y = maximum(x, 3)", {"y": "i8"})
    else:
        text = campaign({"x": f"f32[{cupy.cuda.Device().mem_info[1] // 3 // 4 // 4096}, 4096]"}, "y = sum(x, 1)")
    assert verdict(text).status is Status.ADMITTED
    cupy.get_default_memory_pool().free_all_blocks()
