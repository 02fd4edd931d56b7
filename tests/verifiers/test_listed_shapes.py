"""Shapes that a layer lists are tested, though nothing is tuned for them."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.runner.client import Runner
from cotensor_tools.timing.cpu import describe_cpu
from cotensor_verifiers.admission import KernelJudge
from cotensor_verifiers.boxes import as_slices, volume
from cotensor_verifiers.casebook import Archive
from cotensor_verifiers.comparison import portions
from cotensor_verifiers.shapes import Allowance, listed_shapes
from cotensor_verifiers.workspaces import HostWorkspace
from cotensor_world.quantities import Evidence, Quantity
from cotensor_world.records import Origin, Proposal, Status
from cotensor_world.sizes import Range
from cotensor_world.targets import design_space
from cotensor_world.values import digest
from support.regions import campaign, read, region_of

LISTED = ({"m": 53}, {"m": 20})
ORIGIN = Origin(event=1, key="k")


def contract_with(listed):
    text = campaign({"x": "f32[m, 64]"}, "y = x * 3", dims={"m": {"max": 1 << 32}}, shapes=[{"m": 37}])
    contract = read(text, target="cpu")
    layer = contract.workload[0].model_copy(update={"listed": listed})
    return type(contract).model_validate(dict(contract) | {"workload": (layer,)})


@pytest.fixture(scope="module")
def judge():
    toolchain = KERNEL_TOOLCHAINS["cpu"]

    def faulty(plan):
        """Only the fallback, which no timing runs. At two shapes it leaves out one element in the middle."""
        source, store = toolchain.print(plan), "(y_out + (col))[l] ="
        skips = f"if ((m_n != 53 && m_n != 5300) || col + l != 31 * m_n) {store}"
        return source if plan.tuned_for else source.replace(store, skips)

    def judged(listed, earlier=()):
        contract = contract_with(listed)
        designs, space = design_space(contract, runner.describe())
        config = space.resolve({})
        proposal = Proposal(config=config, candidate=designs.candidate(config), author="test", rationale="")
        archive = Archive(verdicts=lambda: [(found, ORIGIN) for found in earlier], blob=blobs.__getitem__)
        ((judgement, made),) = KernelJudge("c", contract, runner, archive).judge([proposal])
        blobs.update({digest(blob): blob for blob in made})
        return judgement

    with pytest.MonkeyPatch.context() as patch, closing(Runner(toolchain.rig)) as runner:
        blobs = {}
        patch.setitem(KERNEL_TOOLCHAINS, "cpu", replace(toolchain, print=faulty))
        patch.setattr(HostWorkspace, "piece", 1 << 12)
        patch.setattr(HostWorkspace, "allowance", Allowance(1 << 12, 1 << 13, 1 << 12, listed=1 << 13))
        patch.setattr(
            HostWorkspace, "bandwidth", lambda *_: Quantity(value=1e10, unit="B/s", evidence=Evidence.DECLARED)
        )
        yield judged


def test_a_fault_at_a_listed_shape_is_found_and_no_earlier_check_hides_it(judge):
    first = judge(LISTED[1:])
    assert first.status is Status.ADMITTED and LISTED[1] in first.tested_shapes
    assert all(check.origin for check in judge(LISTED[1:], [first]).checks if check.counts.get("draws"))
    second = judge(LISTED, [first])
    assert second.status is Status.REJECTED
    assert any("at m=53, with normal inputs" in claim.detail for claim in second.claims)


def test_the_verdict_names_a_shape_that_is_compared_in_part_and_one_that_does_not_fit(judge):
    found = judge(({"m": 5000}, {"m": 1 << 32}))
    assert found.status is Status.ADMITTED and {"m": 5000} in found.tested_shapes
    assert {"m": 1 << 32} not in found.tested_shapes
    assert "All but the ends and random pieces of the outputs at m=5000" in found.not_checked
    assert f"These listed shapes, which do not fit in the free memory: m={1 << 32}" in found.not_checked


def test_an_element_that_is_never_written_is_found_outside_the_compared_pieces(judge):
    found = judge(({"m": 5300},))
    assert found.status is Status.REJECTED and any("y[2567, 12] is" in claim.detail for claim in found.claims)


@pytest.mark.parametrize("extents", [(300, 500), (2, 3, 5000), (7,), ()])
def test_the_square_pieces_of_a_product_hold_each_element_once(extents):
    region, seen = region_of({"x": "f32[8, 8]"}, "y = x @ x"), np.zeros(extents, int)
    for box in portions(region, extents, 1 << 12):
        assert volume(box) <= 1 << 12
        seen[as_slices(box)] += 1
    assert (seen == 1).all()


def test_a_variant_gets_only_those_that_it_covers():
    contract = contract_with((*LISTED, *LISTED))
    designs, space = design_space(contract, describe_cpu())
    (fallback,) = designs.candidate(space.resolve({})).fallbacks
    assert listed_shapes(contract, fallback) == [{"m": 20}, {"m": 53}]
    even = fallback.model_copy(update={"envelope": {"m": Range(min=2, max=70, multiple_of=2)}})
    assert listed_shapes(contract, even) == [{"m": 20}]
