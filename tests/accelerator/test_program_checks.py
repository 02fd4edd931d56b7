"""The static checks of a program: they pass what the writer makes, and fail whatever the RTL gets wrong."""

import random
from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest

from cotensor_verifiers.hardware.programs import CHECKS, check_program, checks, coverage
from cotensor_verifiers.hardware.programs.deadlock import check_deadlock
from cotensor_verifiers.hardware.programs.decoding import ProgramError, decode
from cotensor_verifiers.hardware.self_test import self_test
from cotensor_world.accelerator.architecture import DATAFLOWS, TABLE_ENTRIES, Architecture
from cotensor_world.accelerator.instructions import Buffer, Execute, Load, Store, Ties, encode
from cotensor_world.accelerator.mapping import FOLDS, ORDERS, Mapping, a_layout, b_layout, c_layout
from cotensor_world.accelerator.memory_map import MemoryMap
from cotensor_world.accelerator.recognition import contraction_of
from cotensor_world.device import Technology
from cotensor_world.errors import CotensorError
from cotensor_world.records import Result
from support.hardware import SMALL, architecture, layer, random_convolution, random_product
from support.program_mutants import MUTATIONS, Bench, Case, changed, mutants

SMALLEST = architecture(2, 2, scratchpad_kib=1, accumulator_kib=1, bus_bits=32)
SIX_WIDE = architecture(3, 6, DATAFLOWS[1], scratchpad_kib=4, accumulator_kib=2, bus_bits=128)


def objections(findings):
    assert tuple(findings) == CHECKS
    return {check: finding.detail for check, finding in findings.items() if finding.result is not Result.PASS}


def failures(findings):
    return {check: finding.detail for check, finding in findings.items() if finding.result is Result.FAIL}


def random_architecture(generator):
    sides = (generator.choice([generator.randint(2, 11), generator.randint(2, 64)]) for _ in range(2))
    buffers = (generator.randint(1, 24), generator.randint(1, 8))
    return architecture(*sides, generator.choice(DATAFLOWS), *buffers, generator.choice([32, 64, 128, 256, 512]))


def random_mapping(config, contract, generator):
    """Any that fits, whether or not the mapper would try it. Tiles shrink until one does."""
    hardware, contraction = Architecture.of(config, contract.technology), contraction_of(contract.tasks[0].region, {})
    for attempt in range(1, 1000):
        swap = bool(contraction.swapped()) and generator.random() < 0.5
        problem = contraction.swapped() if swap else contraction
        fold = generator.choice(FOLDS) if problem.y.taps * problem.x.taps > 1 else FOLDS[0]
        extents = [axis.extent for axis in (problem.y, problem.x, problem.n, problem.k)]
        y, x, n, k = (-(-extent // generator.randint(1, 3 + attempt // 4)) for extent in extents)
        a_slots = hardware.a_bytes // a_layout(problem, fold, y, x, k, hardware.rows).size
        b_slots = hardware.b_bytes // b_layout(problem, fold, n, k, hardware.cols).size
        sums = c_layout(problem, y, x, n, hardware.cols).size
        if a_slots and b_slots and sums <= hardware.half_words and max(x, n) <= TABLE_ENTRIES:
            slots = (min(most, generator.choice([1, 2, 3, most])) for most in (a_slots, b_slots))
            return Mapping(swap, fold, generator.choice(ORDERS), y, x, n, k, *slots)
    raise AssertionError("no tile fits")


def test_right_programs_pass_for_any_architecture_layer_and_mapping(seed):
    generator = random.Random(seed)
    for make in (random_product, random_convolution) * 2:
        config = SMALLEST if generator.random() < 0.15 else random_architecture(generator)
        contract = layer(*make(generator, 12))
        case = Case.of(config, contract, random_mapping(config, contract, generator))
        assert not objections(check_program(case.package, {}))


@pytest.mark.parametrize(
    ("inputs", "compute"),
    [
        ({"a": "i8[9, 14]", "b": "i8[30, 7]"}, "y = a[::-1, 1::2] @ b[3:24:3, ::-2]"),
        ({"a": "i8[9, 14]"}, "y = i32(a) @ i32(a).T"),
        ({"a": "i8[9, 9]"}, "y = a @ a"),
        ({"a": "i8[9, 9]"}, "y = ((a @ a) * 0 + 0.5) / 3"),
        ({"a": "i8[40]", "b": "i8[40]"}, "y = a @ b"),
        (
            {"q": "i8[5, 24]", "k": "i8[7, 24]"},
            "y = transpose(q.reshape(5, 3, 8), (1, 0, 2)) @ transpose(k.reshape(7, 3, 8), (1, 2, 0))",
        ),
        ({"a": "i8[2, 1, 5, 6]", "b": "i8[3, 6, 4]"}, "y = reshape(transpose(a @ b, (2, 0, 1, 3)), (5, -1))"),
        ({"a": "i8[9, 14]", "b": "i8[14, 5]", "c": "i32[10]"}, "y = (a @ b).T + c[::-2, None]"),
        ({"a": "i8[9, 14]", "b": "i8[14, 5]", "c": "i32[1]"}, "y = a @ b + c"),
        ({"a": "i8[3, 9, 4]", "b": "i8[4, 5]", "c": "i32[3, 1, 5]"}, "y = a @ b + c"),
        ({"a": "i8[9, 14]", "b": "i8[14, 5]", "c": "i32[5]"}, "y = (f32(a) @ f32(b) + 7 + c) / sqrt(20)"),
        (
            {"a": "i8[9, 14]", "b": "i8[14, 5]", "s": {"type": "i32", "min": 1, "max": 9}},
            "y = 5 - a @ b + i32(2 ** (s - 1)) >> s",
        ),
        ({"a": "i8[9, 4]", "b": "i8[4, 5]", "s": {"type": "f32", "min": 1e-4, "max": 0.3}}, "y = (a @ b) * s"),
        ({"x": "i8[1, 8, 65, 65]", "w": "i8[2, 8, 3, 3]"}, "y = conv2d(x, w, padding=48, dilation=48, stride=8)"),
        ({"x": "i8[1, 6, 9, 9]", "w": "i8[6, 1, 3, 3]", "b": "i32[6]"}, "y = conv2d(x, w, b, padding=1, groups=6)"),
        ({"x": "i8[3, 2, 3, 3]", "w": "i8[5, 2, 3, 3]"}, "y = conv2d(x, w)"),
        ({"x": "i8[1, 1, 9, 33]", "w": "i8[5, 1, 1, 33]"}, "y = conv2d(x, w)"),
        ({"x": "i8[2, 4, 4]", "w": "i8[3, 2, 1, 1]"}, "y = conv2d(x, w, padding=((5, 0), (0, 7)), stride=2)"),
        (
            {"x": "i8[1, 4, 12, 12]", "w": "i8[6, 8, 6, 6]"},
            "y = conv2d(x[..., ::-2, ::2], w[::2, ::2, ::2, ::-2], padding=1)",
        ),
    ],
)
def test_views_and_scalars_are_read_from_the_region(inputs, compute):
    contract, generator = layer(inputs, compute), random.Random(compute)
    for mapping in (None, *(random_mapping(SMALL, contract, generator) for _ in range(3))):
        assert not objections(check_program(Case.of(SMALL, contract, mapping).package, {}))


def random_tail(generator):
    steps = ["({}) + 3", "({}) - 1000", "7 - ({})", "-({})", "({}) * 23171", "({}) * -3", "({}) >> 4", "({}) >> 40"]
    steps += ["({}) // 8", "({}) / 4", "({}) / 3", "({}) * 0.0031", "({}) * 1e-20", "({}) * 0", "({}) + 0.5"]
    steps += ["round({})", "relu({})", "clip({}, -90, 4000)", "minimum({}, 2.5)", "i8({})", "i32({})", "f32({})"]
    text = generator.choice(["a @ b", "a @ b + bias", "(a @ b + bias) * scale", "relu(a @ b) * scale"])
    for _ in range(generator.randint(1, 4)):
        text = generator.choice(steps).format(text)
    tables = {name: {"type": "i32[3]", "min": -9000, "max": 9000} for name in ("bias", "scale") if name in text}
    return {"a": "i8[2, 5]", "b": "i8[5, 3]"} | tables, f"y = {text}", generator.choice(["i8", "i32"])


def test_any_requantisation_that_the_hardware_runs_passes(seed):
    generator, checked = random.Random(seed), 0
    while checked < 4:
        try:
            contract = layer(*(written := random_tail(generator)))
        except CotensorError:
            continue
        if contract.tasks:
            case = Case.of(SMALL, contract, Mapping(False, FOLDS[0], ORDERS[0], 1, 2, 3, 5, 1, 1))
            assert not objections(check_program(case.package, {})), written
            checked += 1


def test_programs_that_fill_every_buffer_pass():
    for trial in self_test(SIX_WIDE, Technology()):
        assert not objections(check_program(trial.package, trial.shape)), trial.label


def test_a_ranged_layer_is_checked_at_the_shape_that_is_asked_for():
    contract = layer({"a": "i8[m, k]", "b": "i8[k, 9]"}, "y = a @ b", dims={"m": {"max": 300}, "k": {"max": 70}})
    findings = check_program(Case.of(SMALL, contract).package, {"m": 37, "k": 5})
    assert not objections(findings)
    assert findings["coverage"].detail.startswith("333 outputs written once, each from its own 5 products")


@pytest.fixture(scope="module")
def case():
    """Eight tiles of two executes each, in rings so small that every slot is used again."""
    tables = {name: {"type": "i32[6]", "min": -9000, "max": 9000} for name in ("bias", "scale")}
    compute = "y = (conv2d(x, w, bias, padding=1) * scale[:, None, None] >> 20) - 3"
    contract = layer({"x": "i8[1, 4, 8, 5]", "w": "i8[6, 4, 3, 3]"} | tables, compute, "i8")
    return Case.of(SMALL, contract, Mapping(False, FOLDS[0], ORDERS[0], 2, 5, 3, 2, 2, 2))


def altered(program, unit, number, path, by):
    """`number` counts from 1 within the unit. A `by` that is no function is added."""
    at = [index for index, instruction in enumerate(program) if isinstance(instruction, unit)][number - 1]
    path = [int(part) if part.isdigit() else part for part in path.split(".")]
    change = by if callable(by) else lambda value: value + by
    return [*program[:at], changed(program[at], path, change), *program[at + 1 :]]


def to(value):
    return lambda _: value


PLANTED = [
    (Load, 1, "chip", 8190, "capacity", "load 1 writes 8190 to "),
    (Load, 2, "memory", 200, "capacity", "of w, which holds 216"),
    (Load, 2, "memory", -1, "capacity", "load 2 reads the address 8191, which is in no input"),
    (Load, 5, "memory", 2, "capacity", "load 5 writes part of a word near 0 of the bias table"),
    (Load, 1, "loops.2.trips", to(0), "capacity", "load 1 has a count of 0"),
    (Execute, 2, "depth", to(1 << 16), "capacity", "execute 2: 65536 does not fit its 16 bits"),
    (Execute, 1, "b_base", 8180, "capacity", "of scratchpad B, which holds 8192"),
    (Execute, 1, "c_base", 1020, "capacity", "of an accumulator half, which holds 1024"),
    (Store, 1, "table", to(510), "capacity", "store 1 reads bytes 2040 to 2048 of the bias table"),
    (Store, 1, "requantisation.least", to(200), "capacity", "store 1 clamps from 200 up to"),
    (Store, 8, "memory", 1, "capacity", "of the output, which holds 240"),
    (Load, 1, "after_executes", 1, "deadlock", "load 1 waits for execute 1; execute 1 waits for load 2"),
    (Store, 8, "after_executes", 1, "deadlock", "store 8 waits for execute 17, and the program has 16 executes"),
    (Execute, 1, "after_loads", -1, "hazards", "execute 1 reads 0 of scratchpad B, which load 2 writes, and neither"),
    (Load, 7, "after_executes", -1, "hazards", "execute 1 reads 0 of scratchpad A, which load 7 writes, and neither"),
    (Store, 1, "after_executes", -1, "hazards", "store 1 reads half 0, which execute 2 writes, and neither"),
    (Store, 1, "after_loads", -1, "hazards", "store 1 reads 0 of the scale table, which load 6 writes, and neither"),
    (Execute, 1, "a_base", 1000, "hazards", "execute 1 reads 1000 of scratchpad A before any load writes it"),
    (Execute, 1, "accumulate", to(True), "hazards", "execute 1 adds to 0 of half 0, which holds no sums"),
    (Execute, 2, "c_base", 1, "hazards", "execute 2 adds to other places of half 0 than execute 1 began"),
    (Execute, 1, "c_pixel", to(0), "hazards", "execute 1 puts two sums in one place"),
    (Load, 2, "loops.0.chip", to(1), "hazards", "load 2 overwrites its own bytes"),
    (Store, 1, "half", to(1), "hazards", "store 1 reads half 1, which execute 4 writes"),
    (Store, 1, "chip", 1, "hazards", "store 1 reads 10 of half 0, which execute 1 did not write"),
    (
        Execute,
        2,
        "accumulate",
        to(False),
        "coverage",
        "store 1 stores sums of 18 products from execute 2, and each needs 36",
    ),
    (Execute, 5, "accumulate", to(True), "coverage", "store 3 stores sums of 72 products from executes 1 to 6"),
    (Load, 4, "memory", to(8192), "coverage", "execute 2 adds padding × w[0, 0, 0, 0]"),
    (
        Load,
        7,
        "memory",
        1,
        "coverage",
        "to what store 2 writes to y[0, 0, 2, 0], which lacks x[0, 0, 1, 0] × w[0, 0, 0, 1]",
    ),
    (
        Load,
        1,
        "windows.0.0",
        1,
        "coverage",
        "execute 1 adds padding × w[0, 0, 1, 1] to what store 1 writes to y[0, 0, 0, 0]",
    ),
    (
        Load,
        5,
        "memory",
        4,
        "coverage",
        "store 1 takes bias[1] from the bias table for y[0, 0, 0, 0], which needs bias[0]",
    ),
    (Store, 1, "channel_loop", to(3), "coverage", "takes bias[0] from the bias table for y[0, 1, 0, 0]"),
    (Store, 2, "scaled", to(False), "coverage", "store 2 leaves out the scale table"),
    (Store, 1, "length", -1, "coverage", "store 1 stores 27 sums, and executes 1 to 2 made 30"),
    (Store, 1, "loops.0.chip", to(0), "coverage", "store 1 reads a sum twice"),
    (Store, 3, "memory", -10, "coverage", "y[0, 0, 2, 0] is written twice: by store 2 and by store 3"),
    (Store, 4, "requantisation.shift", 1, "coverage", "store 4 multiplies by 4.76837158203e-07"),
    (Store, 4, "requantisation.offset", 1, "coverage", "and the region needs 9.53674316406e-07 and -3"),
    (Store, 4, "requantisation.most", -1, "coverage", "store 4 clamps from -128 to 126"),
    (Store, 4, "requantisation.relu", to(True), "coverage", "store 4 should not have a ReLU"),
    (Store, 4, "requantisation.ties", to(Ties.EVEN), "coverage", "store 4 sends ties to even"),
]


@pytest.mark.parametrize(("unit", "number", "path", "by", "check", "says"), PLANTED)
def test_a_planted_fault_fails_its_own_check_and_is_named(case, unit, number, path, by, check, says):
    findings = case.check(altered(case.program, unit, number, path, by))
    assert list(failures(findings)) == [check] and says in findings[check].detail
    assert findings["coverage"].result is not Result.PASS


def test_a_real_scale_must_be_kept_to_its_last_bit_and_that_bit_be_small():
    case = Case.of(SMALL, layer({"a": "i8[2, 5]", "b": "i8[5, 3]"}, "y = round((a @ b) * 0.0031) + 1", "i8"))
    *rest, store = case.program
    right = store.requantisation
    assert not objections(case.check(case.program))
    coarse = right._replace(multiplier=round(0.0031 * 2**20), offset=3 << 19, shift=20)
    for wrong in (right._replace(multiplier=right.multiplier + 1), right._replace(ties=Ties.EVEN), coarse):
        assert list(failures(case.check([*rest, store._replace(requantisation=wrong)]))) == ["coverage"]


def test_an_output_that_no_store_writes_is_named(case):
    assert failures(case.check(case.program[:-1])) == {"coverage": "no store writes y[0, 3, 6, 0]"}


def test_a_wait_that_follows_from_others_is_not_needed(case):
    """An execute that waits for a load that waits for a store need not wait for that store itself."""
    program = altered(case.program, Execute, 5, "after_stores", to(0))
    assert "store 1 reads half 0, which execute 5 writes" in failures(case.check(program))["hazards"]
    number = [instruction for instruction in program if isinstance(instruction, Execute)][4].after_loads
    assert not objections(case.check(altered(program, Load, number, "after_stores", to(1))))


def test_a_table_may_be_loaded_again_only_after_its_last_store(case):
    bias = next(load for load in case.program if isinstance(load, Load) and load.buffer is Buffer.BIAS)
    assert not objections(case.check([*case.program, bias._replace(after_stores=4)]))
    last = [load for load in case.program if isinstance(load, Load) and load.buffer is Buffer.BIAS][-1]
    found = failures(case.check([*case.program, last._replace(after_stores=7)]))
    assert found["hazards"].startswith("store 8 reads 12 of the bias table, which load ")


def test_a_load_that_nothing_reads_is_checked_too(case):
    endless = changed(case.program[0]._replace(after_executes=16), ("loops", 2, "trips"), to(65535))
    assert "overwrites its own bytes" in failures(case.check([*case.program, endless]))["hazards"]


def test_a_unit_may_not_have_more_instructions_than_it_can_count(case):
    program = decode(encode(case.program[0]), b"", b"", 4, 4)
    with pytest.raises(ProgramError, match="load 1048576 is beyond what 20 bits can count"):
        check_deadlock(program._replace(loads=program.loads * (1 << 20)))


def test_a_shape_with_no_program_is_inconclusive():
    contract = layer({"a": "i8[m, m]", "b": "i8[m, m]"}, "y = a @ b", dims={"m": {"max": 4096}})
    findings = check_program(Case.of(SMALLEST, contract).package, {"m": 4096})
    assert {finding.result for finding in findings.values()} == {Result.INCONCLUSIVE}


def test_it_is_the_bytes_that_are_checked(case, monkeypatch):
    def with_flipped(bit):
        def faulty(instruction):
            word = int.from_bytes(encode(instruction), "little")
            return (word ^ isinstance(instruction, Store) << bit).to_bytes(64, "little")

        monkeypatch.setattr(checks, "encode", faulty)
        return failures(check_program(case.package, {}))

    assert with_flipped(0) == {"deadlock": "store 1 has the opcode 2, so it never reaches its queue"}
    assert with_flipped(480) == {"coverage": "store 1 clamps from -128 to 126, and the region from -128 to 127"}
    assert with_flipped(511) == {"capacity": "store 1 clamps from -128 up to -2147483521, which is less"}


def test_a_program_over_a_tensor_fails(case, monkeypatch):
    right = MemoryMap.of(case.package.source.region.signature, {})
    monkeypatch.setattr(MemoryMap, "of", lambda *_: right._replace(program=right.output.start + 64))
    assert "the output and the program overlap" in failures(check_program(case.package, {}))["capacity"]


def test_a_layer_that_was_recognised_wrongly_fails(case, monkeypatch):
    right = contraction_of(case.package.source.region, {})
    wrong = replace(right, x=right.x._replace(pad=0))
    monkeypatch.setattr("cotensor_tools.hardware.driver.contraction_of", lambda *_: wrong)
    assert list(failures(check_program(case.package, {}))) == ["coverage"]


def test_a_tile_too_large_to_compare_at_once_is_compared_whole(case, monkeypatch):
    monkeypatch.setattr(coverage, "_PIECE", 40)
    assert not objections(case.check(case.program))
    last = sum(isinstance(instruction, Load) for instruction in case.program)
    assert list(failures(case.check(altered(case.program, Load, last, "windows.0.1", -1)))) == ["coverage"]


@pytest.mark.usefixtures("precompiled_verilator")
@pytest.mark.parametrize("config", [SMALLEST, SIX_WIDE], ids=DATAFLOWS)
def test_no_mutant_that_the_rtl_gets_wrong_passes(config):
    generator, caught, passed = random.Random(config["rows"]), Counter(), 0
    for make in (lambda: random_product(generator, 12), lambda: random_convolution(generator, 4, 4)) * 4:
        contract = layer(*make())
        case = Case.of(config, contract, random_mapping(config, contract, generator))
        bench = Bench(case)
        for mutant in islice(mutants(case.program, generator), 30):
            if objections(findings := case.check(mutant.program)):
                assert failures(findings)
                caught[mutant.kind] += 1
            else:
                assert bench.outcome(mutant.program).fault is None, mutant[:2]
                passed += 1
        assert bench.outcome(case.program[:-1]).fault
    assert set(caught) == set(MUTATIONS) and passed
