"""The proofs of schedules: right ones pass, and planted faults fail with a counterexample."""

import itertools
import random
import re
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest

from cotensor_tools.targets import TOOLCHAINS
from cotensor_verifiers.schedules import proof, prove, solver
from cotensor_verifiers.schedules.algebra import Algebra
from cotensor_verifiers.schedules.polynomials import Poly
from cotensor_world.dtypes import DType
from cotensor_world.lowering.cuda import MAX_BLOCKS
from cotensor_world.lowering.nests import statements as nest
from cotensor_world.lowering.scalars import COL, ROW, Access
from cotensor_world.lowering.schedules import sized_over
from cotensor_world.records import Result
from cotensor_world.sizes import Range, Size
from cotensor_world.targets import TARGETS
from support import products, takes
from support.executors import EXECUTORS
from support.random_regions import random_region
from support.regions import campaign, draw, judge, plans, read
from support.schedule_mutants import changed, every_mutant, mutants

ON = {"cuda": EXECUTORS["emulated"], "cpu": EXECUTORS["cpu"]}
SOFTMAX, BACKWARD = "y = softmax(x, 1) * w", "p = softmax(x, 1)\ny = p * w\ns = sum(p * x, 0)"
GPU = {"fusion": "full", "threads": 128, "rows": 2, "vector": 4}
ROWS = {
    "shared": ("cuda", SOFTMAX, GPU | {"keep": "shared", "cluster": 1, "one_pass": False}),
    "cluster": ("cuda", SOFTMAX, GPU | {"keep": "registers", "cluster": 2}),
    "split": ("cuda", SOFTMAX, GPU | {"keep": "reread", "cluster": 1, "split": 4}),
    "tally": ("cuda", "t = max(x, 1, keepdims=True)\ny = x - t\ns = sum(x * t, 0)", GPU | {"resident": 1}),
    "cpu split": ("cpu", SOFTMAX, {"fusion": "full", "keep": "reread", "split": 4, "vector": 8}),
    "cpu tally": ("cpu", BACKWARD, {"fusion": "full", "partials": 4}),
}
MATRICES = {
    "split-k": ("cuda", "few_rows", {"family": "hopper", "tile_rows": 16, "split_k": 3}),
    "gathered": ("cuda", "odd", {"family": "portable", "fusion": "full"}),
    "widened": ("cuda", "turned_i8_weights", {"fusion": "full", "tile_cols": 256}),
    "attention": ("cuda", "window", {"family": "portable", "fusion": "full"}),
    "cpu product": ("cpu", "bias_gelu", {"fusion": "full"}),
}


@cache
def plan_of(name, most=40):
    if name in MATRICES:
        target, case, pins = MATRICES[name]
        return products.schedules(products.contract_of(case, target), ON[target], 1, **pins)[0][1]
    target, compute, pins = ROWS[name]
    outputs, dims = dict.fromkeys("ys" if "s =" in compute else "y", "f32"), {"m": {"max": most}, "n": {"max": 1500}}
    text = campaign({"x": "bf16[m, n]", "w": "f32[n]"}, compute, outputs, dims, [{"m": 19, "n": 1031}])
    return plans(read(text, target=target), ON[target], pins=[pins])[0][1]


def unproved(plan):
    return {name: finding for name, finding in prove(plan).items() if finding.result is not Result.PASS}


def printed(plan, target):
    return TOOLCHAINS[target].print(plan), plan.program


@pytest.mark.parametrize("name", [*ROWS, *MATRICES])
def test_each_kind_of_schedule_is_proved(name):
    findings = prove(plan_of(name))
    assert list(findings) == ["coverage", "reductions", "bounds", "overflow", "races"]
    assert all(
        found.result is Result.PASS and "For every shape where m is" in found.detail for found in findings.values()
    )
    trusts_templates = any("matrix/" in part for part in findings["races"].trusted)
    assert trusts_templates == (name in MATRICES and not name.startswith("cpu"))


def test_random_regions_are_proved_under_random_schedules(seed):
    target = ("cuda", "cpu")[seed % 2]
    contract = read(text := random_region(seed, takes=seed % 5 == 3), target=target)
    for variant, plan in plans(contract, ON[target], count=1, seed=seed):
        assert not unproved(plan), (text, variant.config)


@pytest.mark.parametrize("target", ON)
@pytest.mark.parametrize(
    "compute",
    [
        "y = transpose(reshape(x.T, (b, a, -1)), (1, 0, 2))[::-1, 1::3]",
        "t = reshape(x, (-1, a))\ny = reshape(stack([t, t * 2], axis=1), (c, -1))",
        "y = softmax(concatenate([x[..., ::2], x[..., 1:]], axis=-1), 1)",
        "t = x[:, 1::3, 1:]\ny = t @ t.mT",
        "y = conv2d(x[:, None], w, stride=(2, 1), padding=1)",
    ],
)
def test_views_of_several_variable_dimensions_are_proved(target, compute):
    dims = {name: {"min": 4, "max": most} for name, most in zip("abc", (3000, 500, 900), strict=True)}
    text = campaign({"x": "f32[a, b, c]", "w": "f32[8, 1, 3, 3]"}, compute, dims=dims, shapes=[dict.fromkeys(dims, 24)])
    ((_, plan),) = plans(read(text, target=target), ON[target], fallback=True)
    assert not unproved(plan)


@pytest.mark.parametrize("case", ["embedding and norm", "rows off the vector", "nested"])
def test_an_index_from_data_is_any_value_in_its_range(case):
    ((_, plan),) = plans(read(takes.text_of(case), target="cuda"), ON["cuda"], fallback=True)
    assert not unproved(plan) and any("take.h" in part for part in prove(plan)["races"].trusted)


@pytest.mark.parametrize(
    ("name", "kind", "change", "broken", "says"),
    [
        ("shared", "wrong step", "Let row", "coverage", r"`y` is written (never|more than once) for row=\d+, col=\d+"),
        (
            "shared",
            "dropped guard",
            "When",
            "bounds",
            r"touches `x` for row \d+ of \d+ \(at block=\d+, threadIdx.x=\d+",
        ),
        ("shared", "dropped barrier", "threads", "races", r"`board` that thread \d+ reads, with no barrier between"),
        ("shared", "dropped barrier", "copies", "races", "before its copies have landed"),
        ("shared", "overlapping shared offsets", "board", "races", "lays `kept` at bytes 0 to"),
        ("shared", "short memory", "shared", "bounds", "of shared memory, and has"),
        ("shared", "shifted access", "Load", "bounds", "takes a lane of `x` from -4 elements off"),
        ("shared", "dropped merge", "Shuffle", "reductions", r"the max of lane 0 of thread \d+ is never merged"),
        ("shared", "repeated term", "Add", "reductions", "a term of the max is taken more than once"),
        ("shared", "wrong grid", "fewer", "coverage", "`y` is written never"),
        ("cluster", "dropped barrier", "started", "races", "a block that may not have started"),
        ("cluster", "wrong slot", "Get", "reductions", "merge"),
        ("split", "wrong split count", "other", "reductions", "a part of the max is gathered never"),
        ("split", "overlapping scratch", "", "bounds", "scratch"),
        ("tally", "dropped barrier", "Persist", "races", "no barrier between"),
        ("tally", "repeated term", "Count", "reductions", "the sum down the rows is taken more than once"),
        ("cpu split", "dropped barrier", "threads", "races", r"`parts` that task \d+ reads"),
        ("cpu split", "dropped tail", "", "reductions", "is taken never"),
        ("cpu split", "dropped merge", "Fold", "reductions", r"the max of lane \d is never merged"),
        ("cpu split", "wrong stride", "Compute", "bounds", "takes a lane of `x`"),
        ("cpu tally", "wrong loop bound", "Loop row", "reductions", "is taken never"),
        ("split-k", "wrong split count", "constant", "reductions", "parts that are not all joined"),
        ("split-k", "shifted access", "Copy", "reductions", "which is not its place"),
        ("gathered", "dropped clamp", "Fetch", "bounds", "touches `x` for"),
        ("gathered", "dropped guard", "Pack", "reductions", "past the depth"),
        ("gathered", "dropped guard", "Leave", "races", "writes `y` outside its stage"),
        ("attention", "wrong mask", "", "reductions", "masks for the wrong rows"),
        ("cpu product", "wrong loop bound", "Patch", "reductions", "a term of the product is taken never"),
        ("cpu product", "wrong slot", "Keep", "reductions", "where a patch does not have it"),
        ("cpu product", "wrong step", "Let top", "coverage", "`y` is written never"),
    ],
)
def test_a_planted_fault_changes_the_code_and_fails_its_proof(name, kind, change, broken, says):
    plan, target = plan_of(name), (ROWS | MATRICES)[name][0]
    mutant = next(mutant for mutant in every_mutant(plan) if mutant.kind == kind and change in mutant.change)
    assert printed(mutant.plan, target) != printed(plan, target)
    finding = prove(mutant.plan)[broken]
    assert finding.result is Result.FAIL and re.match(r"With m=\d+", finding.detail), finding.detail
    assert re.search(says, finding.detail), finding.detail


@pytest.mark.parametrize(
    ("types", "says"),
    [
        ({"Right": DType.F8E4M3}, "in a way that its template does not expect"),
        ({"Right": DType.F16}, "not one line of the narrowest operand"),
        ({"Left": DType.BF16}, "cannot widen"),
    ],
)
def test_an_operand_that_its_template_takes_for_another_type_fails(types, says):
    plan = plan_of("widened")
    ((kernel, (own, *rest)),) = plan.nests.items()
    own = replace(own, template=replace(own.template, types=tuple((dict(own.template.types) | types).items())))
    finding = prove(changed(plan, nests={kernel: (own, *rest)}))["reductions"]
    assert finding.result is Result.FAIL and says in finding.detail


def test_slabs_of_an_operand_that_change_places_fail():
    plan = plan_of("widened")
    ((kernel, (own, *rest)),) = plan.nests.items()
    load, *others = own.body
    first, second = (statement for statement in load.body if isinstance(statement, nest.Fill))
    swapped = {first: replace(first, to=second.to), second: replace(second, to=first.to)}
    own = replace(own, body=(replace(load, body=tuple(swapped.get(s, s) for s in load.body)), *others))
    assert "the terms of another" in prove(changed(plan, nests={kernel: (own, *rest)}))["reductions"].detail


@pytest.mark.parametrize(("name", "change"), [("shared", "every index"), ("cpu split", "Let row")])
def test_a_narrow_index_fails_only_where_the_tensor_is_large(name, change):
    def narrow(most):
        return next(
            m.plan for m in every_mutant(plan_of(name, most)) if m.kind == "narrow index" and change in m.change
        )

    assert not unproved(narrow(40)) and not unproved(plan_of(name, 1 << 24))
    (finding,) = unproved(narrow(1 << 24)).values()
    assert (
        finding.result is Result.FAIL and int(re.search(r"has (\d+) in an index of type int", finding.detail)[1]) >> 31
    )


def test_a_mutant_that_is_proved_still_computes_the_region():
    plan, shape = plan_of("cpu split"), {"m": 19, "n": 1031}
    proved = [mutant for mutant in mutants(plan, 16) if not unproved(mutant.plan)]
    assert 0 < len(proved) < 8
    for mutant in proved[:2]:
        arguments = draw(plan.region, shape)
        assert judge(plan.region, shape, arguments, ON["cpu"].function(mutant.plan)(*arguments)).mismatch is None


@pytest.mark.parametrize(
    ("index", "broken", "says"),
    [
        (lambda row, col: (row, col // 2), "races", "one element of `y` is written for both"),
        (lambda row, col: (row, col + 1), "bounds", "axis 1 of `y` is indexed by"),
    ],
)
def test_a_fault_in_a_stages_own_index_fails(index, broken, says):
    plan = plan_of("cpu split")
    (kernel,) = plan.kernels
    (store,) = kernel.stage.stores
    wrong = replace(store, access=Access(store.access.buffer, index(Size.symbol(ROW), Size.symbol(COL))))
    sized = sized_over(replace(kernel.stage, stores=(wrong,)), kernel.sized.dims)
    findings = unproved(replace(plan, kernels=(kernel.on(kernel.device, sized, kernel.config),)))
    assert findings["coverage"].result is Result.FAIL and says in findings[broken].detail


@pytest.mark.parametrize("rows", [MAX_BLOCKS, MAX_BLOCKS + 1, 2**31 - 1, 2**33])
def test_every_row_has_a_block_around_the_most_that_a_launch_can_have(rows):
    text = campaign({"x": "f32[m, 64]"}, "y = sum(x, 1)", dims={"m": {"max": rows}}, shapes=[{"m": rows}])
    device = SimpleNamespace(target="cuda", toolchain=TOOLCHAINS["cuda"], device=TARGETS["cuda"].assumed_device)
    ((_, plan),) = plans(read(text, target="cuda"), device, pins=[{"rows": 1, "cluster": 1, "split": 1}])
    assert not unproved(plan)


def test_the_teams_past_the_last_row_do_not_overflow_its_start():
    text = campaign({"x": "f32[2, n]"}, "y = sum(x, 1)", dims={"n": {"max": 1 << 25}}, shapes=[{"n": 100001}])
    pins = {"threads": 256, "rows": 256, "vector": 4, "split": 1, "cluster": 1}
    ((_, plan),) = plans(read(text, target="cuda"), ON["cuda"], pins=[pins])
    assert plan.kernels[0].anchor and not unproved(plan)


def test_the_tuning_shape_plays_no_part():
    plan = plan_of("split")
    assert prove(replace(plan, tuned_for=None)) == prove(plan)


@pytest.mark.parametrize(
    ("module", "limit", "says"), [(solver, "OPERATIONS", "isl gave no"), (proof, "PATIENCE", "time")]
)
def test_a_proof_that_runs_out_is_inconclusive(monkeypatch, module, limit, says):
    monkeypatch.setattr(module, limit, 1 if module is solver else -1)
    finding = prove(plan_of("shared"))["coverage"]
    assert finding.result is Result.INCONCLUSIVE and says in finding.detail


def test_the_changes_of_variable_keep_every_value_and_the_bounds_hold(seed):
    generator = random.Random(seed)
    algebra = Algebra({"a": Range(min=1, max=3), "b": Range(min=2, max=4, multiple_of=2)})
    a, b = algebra.dims.values()
    factors = [a, b, a * b, b + 1, *map(Poly.of, (1, 2, 3, 4, 8))]
    steps = [[*generator.choices(factors, k=3), generator.choice((1, -1)), generator.randint(-3, 3)] for _ in range(3)]

    def build():
        x = value = algebra.variable("x", a * b * 4)
        for divisor, high, low, sign, shift in steps:
            value = algebra.quotient(value, divisor) * high * sign + algebra.remainder(value, divisor) * low + shift
        return x, value

    x, value = algebra.with_digits(build)
    digits, most, least = sorted(algebra.variables(x)), algebra.most(value), algebra.least(value)
    for dims in ({"a": i, "b": j} for i in (1, 2, 3) for j in (1, 2)):
        seen = []
        for chosen in itertools.product(*(range(algebra.value(algebra.extents[d], dims)) for d in digits)):
            at = dims | dict(zip(digits, chosen, strict=True))
            seen.append(expected := algebra.value(x, at))
            for *sizes, sign, shift in steps:
                divisor, high, low = (algebra.value(size, dims) for size in sizes)
                expected = expected // divisor * high * sign + expected % divisor * low + shift
            assert algebra.value(value, at) == expected
            assert algebra.interval(value)[0] <= expected <= algebra.interval(value)[1]
            assert algebra.value((most or value) - value, at) >= 0 >= algebra.value((least or value) - value, at)
            simpler = algebra.undivided(value)
            assert simpler is None or (algebra.value(simpler, at) >= 0) == (expected >= 0)
        assert sorted(seen) == list(range(algebra.value(a * b * 4, dims)))
