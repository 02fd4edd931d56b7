"""The hardware itself: programs from the mapper, run in RTL simulation and compared with the reference."""

import random
import shutil
import subprocess

import numpy as np
import pytest

from cotensor_tools.hardware.verilog import TOP, modules, print_verilog
from cotensor_world.accelerator import mapper
from cotensor_world.accelerator.architecture import DATAFLOWS, Architecture
from cotensor_world.accelerator.recognition import contraction_of
from cotensor_world.device import Technology
from cotensor_world.errors import GuardError
from support.hardware import SMALL, architecture, layer, random_convolution, random_inputs, random_product, run_on
from support.regions import judge

pytestmark = pytest.mark.usefixtures("precompiled_verilator")
needs_verilator = pytest.mark.skipif(not shutil.which("verilator"), reason="Verilator is not installed")
SMALLEST = architecture(2, 2, scratchpad_kib=1, accumulator_kib=1, bus_bits=32)
SIX_WIDE = architecture(3, 6, DATAFLOWS[1], scratchpad_kib=4, accumulator_kib=2, bus_bits=128)


def random_architecture(seed):
    generator = random.Random(f"architecture {seed}")
    sides = (generator.randint(2, 11) for _ in range(2))
    buffers = (generator.randint(1, 24), generator.randint(1, 8))
    return architecture(*sides, DATAFLOWS[seed % 2], *buffers, generator.choice([32, 64, 128, 256, 512]))


def any_mapping(config, contract, generator):
    """One that fits, however poor."""
    hardware, contraction = Architecture.of(config, contract.technology), contraction_of(contract.tasks[0].region, {})
    ranking = generator.choice(mapper._rankings(contraction, hardware, contract.technology))
    return ranking.mapping(generator.randrange(2), generator.choice(list(np.flatnonzero(ranking.fits))))


def exact(config, contract, inputs=None, shape=None, **options):
    region = contract.tasks[0].region
    inputs = inputs or random_inputs(region, shape or {}, options.get("seed", 0))
    output, run = run_on(config, contract, inputs, **options)
    assert judge(region, shape or {}, inputs, [output]).mismatch is None
    return output, run


def test_random_layers_are_bit_exact_on_random_architectures_under_back_pressure(seed):
    generator = random.Random(seed)
    config = [SMALLEST, SIX_WIDE][seed // 5] if seed < 10 else random_architecture(seed // 5)
    for make in (random_product, random_convolution) * 3:
        contract = layer(*make(generator))
        mapping = any_mapping(config, contract, generator) if generator.random() < 0.6 else None
        _, calm = exact(config, contract, mapping=mapping, seed=seed)
        _, pressed = exact(config, contract, mapping=mapping, seed=seed + 1, pressure=generator.choice([20, 50, 80]))
        counters, expected = calm.counters, calm.expected
        assert pressed.counters != counters and (counters.cycles, *counters[-2:]) == calm.witnessed
        assert (counters.read_bytes, counters.written_bytes) == (expected.read_bytes, expected.written_bytes)
        assert counters.array_cycles == expected.activity.array_cycles
        assert expected.cycles == pytest.approx(counters.cycles, rel=0.1)


@pytest.mark.parametrize(
    "memory", [{"memory_latency": 1}, {"memory_latency": 55}, {"memory_latency": 40, "memory_bandwidth": 3}]
)
def test_the_memory_has_its_latency_and_bandwidth_and_the_model_follows(memory):
    contract = layer({"a": "i8[2, 512]", "b": "i8[512, 64]"}, "y = a @ b", technology=memory)
    _, run = exact(SMALLEST, contract)
    floor = run.counters.read_bytes / min(4, contract.technology.memory_bandwidth) + 3 * memory["memory_latency"]
    assert floor <= run.counters.cycles == pytest.approx(run.expected.cycles, rel=0.03)


@needs_verilator
@pytest.mark.parametrize("config", [SMALLEST, SIX_WIDE], ids=DATAFLOWS)
def test_both_simulators_give_the_same_outputs_and_counters(config):
    for seed, make in enumerate((random_product, random_convolution) * 4):
        contract = layer(*make(random.Random(seed)))
        first, second = (
            exact(config, contract, simulator=name, seed=seed, pressure=30 * (seed > 3))
            for name in ("verilator", "cxxrtl")
        )
        assert np.array_equal(first[0], second[0]) and first[1] == second[1]


@needs_verilator
@pytest.mark.parametrize(
    "config",
    [
        SMALLEST,
        SIX_WIDE,
        architecture(16, 16, bus_bits=128),
        architecture(64, 5, DATAFLOWS[1], 4096, 2048, 512),
        architecture(3, 64, bus_bits=512),
    ],
    ids=lambda config: f"{config['rows']}x{config['cols']}",
)
def test_the_verilog_is_clean_2005(config, tmp_path):
    (tmp_path / "design.v").write_text(print_verilog(Architecture.of(config, Technology())))
    # The one warning that is off asks for a file for each module, which is how the sources are kept.
    options = ["--lint-only", "-Wall", "-Wno-DECLFILENAME", "--default-language", "1364-2005", "--top-module", TOP]
    done = subprocess.run(["verilator", *options, tmp_path / "design.v"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(f"module {name} " in text for name, text in modules().items())


def constant(value, *extents):
    return np.full(extents, value, np.int8)


@pytest.mark.parametrize("config", [SMALLEST, SIX_WIDE], ids=DATAFLOWS)
@pytest.mark.parametrize(
    ("a", "b", "output", "expected"),
    [
        (constant(1, 17, 16), constant(1, 16, 16), "i32", 16),
        (constant(127, 1, 2), constant(127, 2, 1), "i32", 32_258),
        (constant(-128, 1, 32), constant(-128, 32, 1), "i32", 524_288),
        (constant(10, 3, 2), constant(10, 2, 3), "i8", 127),
        (constant(-10, 3, 2), constant(10, 2, 3), "i8", -128),
        (constant(1, 256, 3), constant(2, 3, 128), "i8", 6),
    ],
)
def test_products_with_known_results(config, a, b, output, expected):
    contract = layer({"a": f"i8{list(a.shape)}", "b": f"i8{list(b.shape)}"}, "y = a @ b", output)
    result, _ = exact(config, contract, [a, b])
    assert result.shape == (len(a), b.shape[1]) and (result == expected).all()


@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        ("sums >> 2", [-3, -2, -2, -1, 0, 1, 1, 2]),
        ("(sums + 2) // 4", [-2, -2, -1, 0, 1, 1, 2, 3]),
        ("sums / 4", [-2, -2, -2, 0, 0, 1, 2, 2]),
        ("round(sums * 0.31) + 2", [-1, 0, 0, 1, 3, 4, 4, 5]),
        ("round(sums / 4) + 1", [-1, -1, -1, 1, 1, 2, 3, 3]),
        ("clip(-sums, -5, 6)", [6, 6, 6, 2, -2, -5, -5, -5]),
        ("relu(sums) * -3 - 1", [-1, -1, -1, -1, -7, -16, -19, -31]),
    ],
)
def test_rounding_is_as_the_region_states(tail, expected):
    contract = layer({"a": "i8[1]", "b": "i8[1, 8]"}, f"sums = a @ b\ny = {tail}", "i8")
    sums = np.array([[-10, -7, -6, -2, 2, 5, 6, 10]], np.int8)
    assert exact(SMALL, contract, [constant(1, 1), sums])[0].tolist() == expected


@pytest.mark.parametrize(
    ("inputs", "compute"),
    [
        ({"a": "i8[9, 14]", "b": "i8[30, 7]"}, "y = a[::-1, 1::2] @ b[3:24:3, ::-2]"),
        ({"a": "i8[9, 14]"}, "y = i32(a) @ i32(a).T"),
        (
            {"q": "i8[5, 24]", "k": "i8[7, 24]"},
            "y = transpose(q.reshape(5, 3, 8), (1, 0, 2)) @ transpose(k.reshape(7, 3, 8), (1, 2, 0))",
        ),
        ({"a": "i8[2, 1, 5, 6]", "b": "i8[3, 6, 4]"}, "y = reshape(transpose(a @ b, (2, 0, 1, 3)), (5, -1))"),
        ({"a": "i8[9, 14]", "b": "i8[14, 5]", "c": "i32[5]"}, "y = (f32(a) @ f32(b) + 7 + c) / sqrt(20)"),
        (
            {"a": "i8[9, 14]", "b": "i8[14, 5]", "s": {"type": "i32", "min": 1, "max": 9}},
            "y = 5 - a @ b + i32(2 ** (s - 1)) >> s",
        ),
        ({"x": "i8[1, 8, 65, 65]", "w": "i8[2, 8, 3, 3]"}, "y = conv2d(x, w, padding=48, dilation=48, stride=8)"),
        ({"a": "i8[40]", "b": "i8[40]"}, "y = a @ b"),
        ({"x": "i8[1, 6, 9, 9]", "w": "i8[6, 1, 3, 3]", "b": "i32[6]"}, "y = conv2d(x, w, b, padding=1, groups=6)"),
        ({"x": "i8[3, 2, 3, 3]", "w": "i8[5, 2, 3, 3]"}, "y = conv2d(x, w)"),
        ({"x": "i8[1, 1, 9, 33]", "w": "i8[5, 1, 1, 33]"}, "y = conv2d(x, w)"),
        ({"x": "i8[2, 4, 4]", "w": "i8[3, 2, 1, 1]"}, "y = conv2d(x, w, padding=((5, 0), (0, 7)), stride=2)"),
        (
            {"x": "i8[1, 4, 12, 12]", "w": "i8[6, 8, 6, 6]"},
            "y = conv2d(x[..., ::2, ::2], w[::2, ::2, ::2, ::2], padding=1)",
        ),
        (
            {
                "a": "i8[9, 14]",
                "b": "i8[14, 5]",
                "m": {"type": "i32", "min": -900, "max": 900},
                "s": {"type": "i32", "min": 0, "max": 20},
            },
            "y = (a @ b) * m >> s",
        ),
        (
            {"a": "i8[9, 14]", "b": "i8[14, 5]", "scale": {"type": "f32", "min": 1e-4, "max": 0.5}},
            "y = (a @ b) * scale",
        ),
    ],
)
def test_views_and_scalars_need_no_work_on_the_host(inputs, compute):
    output, _ = exact(SMALL, layer(inputs, compute), pressure=30)
    assert output.any()


def test_one_build_runs_any_shape_and_the_guard_refuses_others():
    contract = layer({"a": "i8[m, k]", "b": "i8[k, 9]"}, "y = a @ b", dims={"m": {"max": 300}, "k": {"max": 70}})
    for shape in ({"m": 1, "k": 1}, {"m": 300, "k": 70}, {"m": 37, "k": 5}):
        exact(SMALL, contract, shape=shape)
    with pytest.raises(GuardError, match="m is 301"):
        run_on(SMALL, contract, [constant(1, 301, 4), constant(1, 4, 9)])


@needs_verilator
def test_a_large_product_keeps_the_array_busy():
    contract = layer({"a": "i8[256, 256]", "b": "i8[256, 256]"}, "y = a @ b")
    _, run = exact(architecture(16, 16, DATAFLOWS[0], 256, 64, 128), contract)
    assert 65_536 == run.counters.array_cycles < run.counters.cycles <= 71_000
