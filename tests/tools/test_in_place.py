"""Outputs that are written over an input: their plans, their kernels, and their timing."""

import numpy as np
import pytest

from cotensor_tools.runtime.kernel import Kernel
from cotensor_tools.targets import TOOLCHAINS
from cotensor_tools.timing.cpu import CpuRig
from cotensor_tools.timing.rig import Effort
from cotensor_world.accelerator.recognition import refusal
from cotensor_world.analysis import compulsory_bytes
from cotensor_world.errors import InputError
from cotensor_world.lowering.fusion import fusions
from cotensor_world.lowering.matrix.rewriting import Units
from support.executors import EXECUTORS
from support.in_place import CASES, DETOURED, DIRECT, aliased, contract_of, mismatch
from support.regions import campaign, plans, read, region_of

INTO_X = {"y": {"type": "f32", "into": "x"}}
GPU = {"fusion": "full", "threads": 64, "rows": 1, "vector": 8, "cluster": 1, "split": 1}
NORMS = {
    "cuda": [
        GPU | {"keep": "reread", "streaming": False},
        GPU | {"keep": "reread", "split": 2, "streaming": True},
        {**GPU, "keep": "shared", "cluster": 2, "vector": 4},
        GPU | {"keep": "registers", "prefetch": True},
    ],
    "cpu": [{"fusion": "full", "split": 4, "streaming": True}, {"fusion": "full", "split": 1, "prefetch": True}],
}


@pytest.mark.parametrize("case", DIRECT | DETOURED)
@pytest.mark.parametrize("units", [Units.VECTOR, Units.MATRIX])
def test_an_output_takes_a_detour_only_where_it_must(case, units):
    apart, in_place = (
        fusions(contract_of(case, "cpu", aliased=flag).tasks[0].region, units)[0] for flag in (False, True)
    )
    extra = case not in DIRECT
    assert (len(in_place.stages), len(in_place.scratch)) == (len(apart.stages) + extra, len(apart.scratch) + extra)


@pytest.mark.parametrize(
    ("case", "written", "read"),
    [("in part", 37 * 32, 37 * 32), ("one column", 37, 37), ("two blocks", 9 * 125 + 128, 9 * 125 + 128)],
)
def test_slices_that_stay_where_they_are_cost_nothing(case, written, read):
    region = contract_of(case, "cpu").tasks[0].region
    stages = fusions(region, Units.MATRIX)[0].stages
    assert sum(stage.elements.at({"m": 37}) * len(stage.stores) for stage in stages) == written
    assert compulsory_bytes(region, {"m": 37}) == 2 * (written + read)


def test_only_the_part_that_changes_takes_a_detour():
    (buffer,) = fusions(contract_of("shifted in part", "cpu").tasks[0].region, Units.MATRIX)[0].scratch
    assert buffer.elements.at({"m": 37}) == 37 * 40


@pytest.mark.parametrize("case", CASES)
def test_the_result_is_that_of_the_old_values(executor, case):
    count = 3 if executor is EXECUTORS["gpu"] else 0
    for variant, plan in plans(contract_of(case, executor.target), executor, pins=[{"fusion": "full"}], count=count):
        run = executor.function(plan)
        for m in (37, variant.envelope["m"].min):
            assert mismatch(run, plan.region, {"m": m}) is None, (variant.config, m)


def test_a_row_that_is_read_again_or_split_or_shifted_is_still_the_old_one(executor):
    contract = contract_of("add and norm over both", executor.target, width=1031)
    pins = [
        {k: v for k, v in pin.items() if k != "split" or pin.get("keep", "reread") == "reread"}
        for pin in NORMS[executor.target]
    ]
    for variant, plan in plans(contract, executor, pins=pins):
        assert mismatch(executor.function(plan), plan.region, {"m": 37}) is None, variant.config


@pytest.mark.parametrize("name", ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_product_adds_to_its_residual_in_both_families(name):
    pins = [
        {"fusion": "full", "family": "hopper", "split_k": 1},
        {
            "fusion": "full",
            "family": "portable",
            "split_k": 2,
            "tile_rows": 32,
            "tile_cols": 64,
            "warps": 4,
            "stages": 3,
        },
    ]
    for variant, plan in plans(contract_of("residual product", "cuda", 528), EXECUTORS[name], pins=pins):
        assert mismatch(EXECUTORS[name].function(plan), plan.region, {"m": 37}) is None, variant.config


def test_a_plan_for_separate_outputs_is_wrong_in_place():
    executor, region = EXECUTORS["cpu"], contract_of("reversed", "cpu").tasks[0].region
    ((_, plan),) = plans(contract_of("reversed", "cpu", aliased=False), executor, pins=[{}])
    assert mismatch(executor.function(aliased(plan, region)), region, {"m": 37})


def test_overwritten_memory_is_neither_restricted_nor_read_as_constant():
    executor = EXECUTORS["emulated"]
    ((_, plan),) = plans(contract_of("update", "cuda"), executor, pins=[{"streaming": False}])
    source = executor.toolchain.build(plan, executor.device).source
    assert "__restrict__ x_in" in source and "* r_in" in source and "* r_out" in source
    with pytest.raises(AssertionError, match="not coherent"):
        mismatch(executor.function(plan, lambda text: text.replace("__ldca(", "__ldg(")), plan.region, {"m": 37})


@pytest.mark.parametrize(
    ("outputs", "says"),
    [
        ({"y": {"type": "f32", "into": "xx"}}, "goes into 'xx', which is not an input"),
        ({"y": {"type": "f32", "into": "s"}}, "a scalar that is passed by value"),
        ({"y": {"type": "bf16", "into": "x"}}, r"is bf16\[4, 8\] where that is f32\[4, 8\]"),
        ({"t": {"type": "f32", "into": "x"}}, r"is f32\[8, 4\] where that is f32\[4, 8\]"),
        (INTO_X | {"z": {"type": "f32", "into": "x"}}, "and so does 'y'"),
    ],
)
def test_an_output_that_cannot_go_into_its_input_is_refused_at_its_line(outputs, says):
    with pytest.raises(InputError, match=says) as caught:
        region_of({"x": "f32[4, 8]", "s": "f32"}, "y = x * s\nz = -x\nt = x.T", outputs)
    assert caught.value.line > 9


@pytest.mark.parametrize(
    ("compute", "output", "says"),
    [("y = x @ w", {"type": "i8", "into": "x"}, "writes y over x"), ("y = f8e4m3(x @ w)", "i8", "uses f8e4m3")],
)
def test_the_accelerator_gives_its_reason(compute, output, says):
    (layer,) = read(campaign({"x": "i8[8, 8]", "w": "i8[8, 8]"}, compute, {"y": output})).workload
    assert says in refusal(layer)


def test_the_floor_counts_the_read_and_the_write_but_the_limit_lets_elements_stay():
    inputs = {"x": "f32[100]", "k": "bool[100]"}
    changes, chooses = (region_of(inputs, text, INTO_X) for text in ("y = x * 2", "y = where(k, 0, x)"))
    assert (compulsory_bytes(changes, {}), compulsory_bytes(changes, {}, masked=False)) == (800, 800)
    assert (compulsory_bytes(chooses, {}), compulsory_bytes(chooses, {}, masked=False)) == (900, 0)
    assert changes.signature.bytes({}) == 500


def test_each_timed_round_starts_from_the_first_values(target):
    if target == "cuda":
        from cotensor_tools.timing.gpu import GpuRig
    rig, executor = GpuRig() if target == "cuda" else CpuRig(), EXECUTORS["gpu" if target == "cuda" else "cpu"]
    rig.rotation_bytes = lambda: 1 << 14
    ((_, plan),) = plans(read(campaign({"x": "f32[1024]"}, "y = x * 1e20", INTO_X), target=target), executor, pins=[{}])
    executable = TOOLCHAINS[target].build(plan, executor.device).executable
    kernel, sets = Kernel(rig.backend, [executable]), rig.operands(plan.region.signature, {})
    calls = [kernel.bind(one.inputs, one.outputs, rig.allocate(0)) for one in sets]

    def largest_after(restore):
        rig.measure(calls, Effort(3, 1), restore=restore)
        return np.abs([one.inputs[0].tolist() for one in sets]).max()

    assert len(sets) == 4 and 1e20 < largest_after(sets[0].restore) < 1e21
    assert largest_after(None) == np.inf
