"""The planner, on real CUDA programs and the profiles of devices that are not here."""

import json
import time
from dataclasses import FrozenInstanceError, replace
from functools import cache
from types import SimpleNamespace

import pytest

from cotensor_tools.runtime import calibration
from cotensor_tools.runtime.calibration import Calibration, race
from cotensor_tools.runtime.capabilities import GPU_DEFAULTS
from cotensor_tools.runtime.planner import Planner, Terms, Wishes
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.errors import UnavailableError
from cotensor_world.program import Executable
from cotensor_world.targets import TARGETS
from support.profiles import A100, A100_PARTITION, H100, RTX_3090
from support.regions import campaign, plans, read

TUNED, NEAR = {"m": 4096}, {"m": 3000}
PRODUCT = campaign({"x": "bf16[m, 8192]", "w": "bf16[8192, 8192]"}, "y = x @ w.T", None, {"m": {"max": 65536}}, [TUNED])
DEEP = (("tile_rows", 128), ("tile_cols", 256), ("stages", 3), ("split_k", 1))
SPLIT = (("tile_rows", 128), ("tile_cols", 128), ("stages", 3), ("split_k", 8))


@cache
def design(profile, pins):
    known = {"capability": profile.capability, "multiprocessors": profile.multiprocessors}
    device = TARGETS["cuda"].assumed_device.model_copy(update=known | {"shared_per_block": profile.shared_per_block})
    executor = SimpleNamespace(target="cuda", device=device, toolchain=TOOLCHAINS["cuda"])
    planned = plans(read(PRODUCT, target="cuda"), executor, pins=[dict(pins)], fallback=True)
    return device, [Executable(plan.program, variant.id.encode()) for variant, plan in planned]


def planner(here, pins=DEEP, admitted_on=A100, frozen=False, folder=None, setting="on", variants=None):
    device, own = design(admitted_on, pins)
    wishes = Wishes(Calibration.OFF if frozen else Calibration(setting))
    return Planner(variants or own, Terms("d", device, frozen, folder), here, wishes)


def free(profile):
    return lambda: profile.mebibytes << 20


def test_the_card_that_it_was_admitted_on_gets_the_tuned_variant_untimed():
    chooser = planner(A100.capabilities())
    plan = chooser.plan(TUNED, free(A100))
    assert (plan.variant, plan.launches[0].block, plan.scratch_bytes) == ("m=4096", (256,), 0)
    assert plan.reasons == ("m=4096 was tuned for this shape",) and "grid" in str(plan)
    assert not chooser.contenders(TUNED, free(A100)) and chooser.contenders(NEAR, free(A100)) == ["m=4096", "fallback"]
    with pytest.raises(FrozenInstanceError):
        plan.variant = "fallback"


def test_a_consumer_card_with_less_shared_memory_gets_the_fallback():
    plan = planner(RTX_3090.capabilities()).plan(TUNED, free(RTX_3090))
    assert plan.variant == "fallback" and plan.launches[0].shared_bytes <= RTX_3090.shared_per_block
    assert "bytes of shared memory in a block, and this device has 101376" in plan.reasons[1]


def test_a_small_partition_is_timed_afresh_and_spared_scratch_that_does_not_fit():
    chooser, large = planner(A100_PARTITION.capabilities(), SPLIT), {"m": 32768}
    assert chooser.contenders(TUNED, free(A100_PARTITION)) == ["m=4096", "fallback"]
    assert planner(A100.capabilities(), SPLIT).plan(large, free(A100)).scratch_bytes > A100_PARTITION.mebibytes << 20
    plan = chooser.plan(large, free(A100_PARTITION))
    assert plan.variant == "fallback" and "not known to be free" in plan.reasons[1]
    assert chooser.plan(TUNED, lambda: None).variant == "fallback"
    assert chooser.plan(TUNED, free(A100_PARTITION)).variant == "m=4096"


@pytest.mark.parametrize(
    ("admitted_on", "here", "words"),
    [
        (H100, RTX_3090.capabilities(), "built for sm_90a"),
        (RTX_3090, A100.capabilities(), "built for sm_86"),
        (A100, H100.capabilities(), "built for sm_80"),
        (A100, A100.capabilities(DriverVersion=12080), "a driver for CUDA 13, and this one is for 12"),
        (A100, A100.capabilities(without=GPU_DEFAULTS), "built for sm_80"),
    ],
)
def test_a_device_that_cannot_run_the_fallback_is_refused(admitted_on, here, words):
    with pytest.raises(UnavailableError, match=words):
        planner(here, (), admitted_on).plan(TUNED, free(A100))


def test_a_missing_attribute_takes_its_default_and_the_plan_says_so():
    plan = planner(A100.capabilities(without=["MaxSharedMemoryPerBlockOptin"])).plan(TUNED, free(A100))
    assert plan.variant == "fallback" and "did not give MaxSharedMemoryPerBlockOptin" in plan.reasons[-1]


@pytest.mark.parametrize(
    ("setting", "rival", "variant", "words"),
    [
        ("on", 0.95, "m=4096", "none is 10% quicker"),
        ("on", 0.8, "fallback", "over 10% quicker"),
        ("observe", 0.8, "m=4096", "only observes"),
    ],
)
def test_a_plan_changes_only_past_the_margin_and_for_its_class(setting, rival, variant, words):
    chooser = planner(A100.capabilities(), setting=setting)
    chooser.learn(NEAR, {"m=4096": 1.0, "fallback": rival})
    for shape in (NEAR, {"m": 2100}):
        plan = chooser.plan(shape, free(A100))
        assert plan.variant == variant and words in " ".join(plan.reasons)
        assert not chooser.contenders(shape, free(A100))
    assert chooser.plan({"m": 1000}, free(A100)).variant == chooser.plan(TUNED, free(A100)).variant == "m=4096"


def test_a_stored_timing_serves_only_its_device_driver_and_binaries_and_not_for_ever(tmp_path):
    def variant(here=None, **changed):
        return planner(here or A100.capabilities(), folder=tmp_path, **changed).plan(NEAR, free(A100)).variant

    planner(A100.capabilities(), folder=tmp_path).learn(NEAR, {"m=4096": 2.0, "fallback": 1.0})
    assert variant() == "fallback"
    tuned, fallback = design(A100, DEEP)[1]
    others = [variant(A100.capabilities("another card")), variant(A100.capabilities(DriverVersion=13010))]
    others += [
        variant(variants=[replace(tuned, binary=b"new"), fallback]),
        variant(setting="off"),
        variant(frozen=True),
    ]
    (file,) = tmp_path.iterdir()
    kept = json.loads(file.read_text())
    old = kept | {"time": time.time() - calibration.FRESH_SECONDS - 1}
    for text in (json.dumps(old), json.dumps(kept | {"seconds": {"m=4096": 1, "fallback": "0"}}), "[", "[]"):
        file.write_text(text)
        others.append(variant())
    assert set(others) == {"m=4096"}


def test_a_frozen_design_minds_neither_memory_nor_failures():
    chooser = planner(A100_PARTITION.capabilities(), SPLIT, frozen=True)
    assert not chooser.contenders(NEAR, free(A100)) and not chooser.give_up("m=4096", MemoryError())
    assert chooser.plan(TUNED, lambda: 0).variant == "m=4096"


def test_calibration_is_bounded_in_launches_and_in_time(monkeypatch):
    def counted(seconds):
        clock, counts = [0.0], []
        monkeypatch.setattr(calibration, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
        launches = {name: lambda s=s: (counts.append(s), clock.append(clock.pop() + s)) for name, s in seconds.items()}
        return race(launches, lambda: None), len(counts)

    assert counted({"a": 2**-12, "b": 2**-11}) == ({"a": 2**-12, "b": 2**-11}, 26)
    assert counted({"a": 1.0, "b": 1.0}) == ({}, 1)
