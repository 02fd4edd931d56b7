"""The proof that an input is read before it is written over."""

import re
from dataclasses import replace

import pytest

from cotensor_verifiers.schedules import prove
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.records import Result
from support.executors import EXECUTORS
from support.in_place import CASES, aliased, contract_of
from support.regions import plans
from support.schedule_mutants import changed

ON = {"cuda": EXECUTORS["emulated"], "cpu": EXECUTORS["cpu"]}
REREAD = {"fusion": "full", "threads": 64, "rows": 1, "vector": 4, "cluster": 1, "keep": "reread", "split": 1}
PRODUCT = {"fusion": "full", "family": "portable", "split_k": 1}


def plan_of(case, target, pins, width=128, in_place=True):
    return plans(contract_of(case, target, width, in_place), ON[target], pins=[pins])[0][1]


def assert_races(plan, says):
    finding = prove(plan)["races"]
    assert finding.result is Result.FAIL and re.search(says, finding.detail), finding.detail


@pytest.mark.parametrize(("number", "case"), list(enumerate(CASES)), ids=list(CASES))
def test_a_random_schedule_in_place_is_proved(number, case):
    target = list(ON)[number % 2]
    ((variant, plan),) = plans(contract_of(case, target), ON[target], count=1, seed=number)
    findings = prove(plan)
    assert all(found.result is Result.PASS for found in findings.values()), (variant.config, findings)
    assert "read before an output is written over it" in findings["races"].detail


@pytest.mark.parametrize(
    ("case", "target", "pins", "says"),
    [
        ("reversed", "cpu", {}, r"reads `r` at element \d+ while it writes `y` over it, at element \d+"),
        ("product", "cuda", PRODUCT, "reads `r` at element"),
        ("gathered", "cpu", {}, "at indices from data"),
        ("another reads first", "cpu", {}, "stage1 reads `r` after an earlier stage has written `y` over it"),
        ("add and norm", "cuda", REREAD, "stage0 reads `r` after it has written over it"),
        ("add and norm", "cuda", REREAD | {"split": 2}, "phase1 reads `r` after stage0_phase0 has written over it"),
        ("add and norm", "cpu", {"fusion": "full", "split": 2}, "reads `r` after it has written over it"),
        (
            "running peak",
            "cuda",
            {"fusion": "full", "threads": 64, "rows": 1},
            "another thread, or an earlier step, may write over",
        ),
    ],
)
def test_a_plan_that_ignores_the_sharing_fails(case, target, pins, says):
    plan = plan_of(case, target, pins, in_place=False)
    assert prove(plan)["races"].result is Result.PASS
    assert_races(aliased(plan, contract_of(case, target).tasks[0].region), says)


@pytest.mark.parametrize(
    ("planned", "says"),
    [("in part", "or where it should stay as it is"), ("two blocks", "elements of `y` are written, and it has")],
)
def test_a_plan_that_writes_another_part_or_leaves_one_out_fails(planned, says):
    plan = plan_of(planned, "cpu", {})
    if planned == "in part":
        plan = replace(plan, region=contract_of("one column", "cpu").tasks[0].region)
    else:
        plan = replace(plan, kernels=plan.kernels[1:])
    finding = prove(plan)["coverage"]
    assert finding.result is Result.FAIL and says in finding.detail


def test_a_copy_that_does_not_come_last_fails():
    plan = plan_of("reversed", "cpu", {})
    assert_races(replace(plan, kernels=plan.kernels[::-1]), "after an earlier stage has written")


def edited(plan, edit):
    """With `edit` applied to every statement."""

    def rebuilt(body):
        inner = (replace(s, body=rebuilt(s.body)) if isinstance(s, nest.Block) else s for s in body)
        return tuple(map(edit, inner))

    nests = {
        kernel: tuple(replace(own, body=rebuilt(own.body)) for own in found) for kernel, found in plan.nests.items()
    }
    return changed(plan, nests=nests)


def test_a_first_pass_that_reads_a_neighbours_columns_fails():
    def turned(statement):
        if isinstance(statement, nest.Chains) and any(isinstance(s, nest.Add) for s in nest.within(statement.body)):
            other = nest.Let("member", member.dtype, (member.value + 1) % 64)
            return replace(statement, body=(other, *statement.body))
        return statement

    plan = plan_of("add and norm", "cuda", REREAD, width=256)
    member = plan.nests[plan.kernels[0]][0].body[0]
    assert_races(edited(plan, turned), "another thread, or an earlier step, may write over")


def test_an_epilogue_that_fetches_a_piece_too_late_fails():
    def behind(statement):
        if isinstance(statement, nest.Loop) and any(isinstance(s, nest.Fetch) for s in statement.body):
            row, col, *fetches = statement.body
            return replace(statement, body=(row, replace(col, value=col.value - 16), *fetches))
        return statement

    plan = plan_of("residual product", "cuda", PRODUCT)
    assert_races(edited(plan, behind), "another warp, or an earlier piece, may write over")
