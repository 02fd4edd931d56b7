"""Shapes that a layer lists are tested, though nothing is tuned for them."""

from contextlib import closing
from dataclasses import replace

import pytest

from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_tools.runner.client import Runner
from cotensor_tools.timing.cpu import describe_cpu
from cotensor_verifiers.admission import KernelJudge
from cotensor_verifiers.casebook import Archive
from cotensor_verifiers.shapes import listed_shapes
from cotensor_verifiers.workspaces import HostWorkspace
from cotensor_world.quantities import Evidence, Quantity
from cotensor_world.records import Origin, Proposal, Status
from cotensor_world.sizes import Range
from cotensor_world.targets import design_space
from cotensor_world.values import digest
from support.in_place import text_of
from support.regions import read

LISTED = ({"m": 53}, {"m": 20})
ORIGIN = Origin(event=1, key="k")


def contract_with(listed):
    contract = read(text_of("add and norm over both"), target="cpu")
    layer = contract.workload[0].model_copy(update={"listed": listed})
    return type(contract).model_validate(dict(contract) | {"workload": (layer,)})


@pytest.fixture(scope="module")
def judge():
    toolchain = KERNEL_TOOLCHAINS["cpu"]

    def wrong_at_53(plan):
        """Only the fallback, which is the variant that no timing runs."""
        source = toolchain.print(plan)
        return source if plan.tuned_for else source.replace("m_n = m_dim;", "m_n = m_dim - (m_dim == 53);")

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
        patch.setitem(KERNEL_TOOLCHAINS, "cpu", replace(toolchain, print=wrong_at_53))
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


def test_a_variant_gets_only_those_that_it_covers():
    contract = contract_with((*LISTED, *LISTED))
    designs, space = design_space(contract, describe_cpu())
    (fallback,) = designs.candidate(space.resolve({})).fallbacks
    assert listed_shapes(contract, fallback) == [{"m": 20}, {"m": 53}]
    even = fallback.model_copy(update={"envelope": {"m": Range(min=2, max=70, multiple_of=2)}})
    assert listed_shapes(contract, even) == [{"m": 20}]
