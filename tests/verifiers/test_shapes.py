from cotensor_verifiers.distributions import DISTRIBUTIONS
from cotensor_verifiers.shapes import Allowance, work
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
