import numpy as np

from cotensor_verifiers.distributions import DISTRIBUTIONS
from cotensor_verifiers.shapes import Allowance, foreign_tests, work
from cotensor_verifiers.shapes import tests_for as planned
from support.regions import region_of

ALLOWANCE = Allowance(small=1 << 18, large=1 << 22, tiled=1 << 21)


def test_a_ranged_dimension_gets_edge_shapes_and_every_distribution_on_a_small_one():
    region = region_of({"x": "f32[m, 4096]"}, "y = relu(x)", dims={"m": {"max": 65536}})
    tests = planned(region, region.signature.dims, {"m": 16384}, ALLOWANCE, lambda shape: True)
    assert tests[0].distributions == DISTRIBUTIONS and work(region, tests[0].shape) <= ALLOWANCE.small
    assert {1, 2, 7, 33, 16384} <= {test.shape["m"] for test in tests}


def test_a_large_fixed_shape_gets_fewer_distributions():
    counts = []
    for rows in (1024, 16384, 1 << 20):
        (test,) = planned(region_of({"x": f"f32[{rows}, 4096]"}, "y = relu(x)"), {}, {}, ALLOWANCE, lambda shape: True)
        counts.append(len(test.distributions))
    assert counts == [len(DISTRIBUTIONS), 6, 2]


def test_a_product_gets_every_distribution_on_more_rows():
    region = region_of({"x": "f32[m, 512]", "w": "f32[512, 512]"}, "y = x @ w", dims={"m": {"max": 65536}})
    first, *_ = planned(region, region.signature.dims, {"m": 4096}, ALLOWANCE, lambda shape: True)
    assert first.distributions == DISTRIBUTIONS and first.shape["m"] > 256


def for_foreign(region, tuned, allowance=ALLOWANCE, chance=0):
    dims = region.signature.dims
    return foreign_tests(region, dims, tuned, allowance, lambda shape: True, np.random.default_rng(chance))


def test_a_foreign_kernel_gets_every_distribution_at_the_shape_that_is_scored():
    region = region_of({"x": "f32[m, 4096]"}, "y = relu(x)", dims={"m": {"max": 65536}})
    aligned, skewed = (test for test in for_foreign(region, {"m": 1500}) if test.shape == {"m": 1500})
    assert set(aligned.distributions) > set(DISTRIBUTIONS) and skewed.skewed


def test_a_foreign_kernel_cannot_know_its_shapes_and_all_are_within_its_dims():
    dims = {"m": {"min": 3, "max": 5000}, "n": {"min": 16, "max": 4096, "multiple_of": 8}}
    region = region_of({"x": "f32[m, n]"}, "y = relu(x)", dims=dims)
    first, second = (
        {(test.shape["m"], test.shape["n"]) for test in for_foreign(region, {"m": 64, "n": 64}, chance=chance)}
        for chance in (1, 2)
    )
    assert len(first - second) > 20
    assert all(3 <= m <= 5000 and 16 <= n <= 4096 and n % 8 == 0 for m, n in first | second)


def test_a_foreign_kernel_is_run_beyond_32_bit_indices_whole_where_that_is_affordable():
    region = region_of({"x": "i8[m, 4096]"}, "y = maximum(x, 3)", dims={"m": {"max": 1 << 24}})
    on_gpu = Allowance(small=1 << 22, large=1 << 28, tiled=1 << 26)
    whole = for_foreign(region, {"m": 64}, on_gpu)[-1]
    assert work(region, whole.shape) > 1 << 31 and not whole.ends_only
    *others, glimpse = for_foreign(region, {"m": 64})
    assert glimpse.ends_only and 1 < work(region, glimpse.shape) / 2**31 < 1.001
    assert max(work(region, test.shape) for test in others) <= ALLOWANCE.large
