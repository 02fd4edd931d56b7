"""Timing, power, temperature and cost: the tools, the models, the checks, and the search over clocks."""

import re
import secrets

import pytest

from cotensor.doctor import examine
from cotensor.importers.liberty import identify_liberty
from cotensor_agents.frontier import Frontier
from cotensor_agents.searchers import Problem, Progress
from cotensor_agents.trials import Trial
from cotensor_store.home import write_whole
from cotensor_tools.compilers import CompileError
from cotensor_tools.hardware import timer, verilog
from cotensor_tools.hardware.driver import Driver, Package
from cotensor_tools.hardware.synthesis import netlist, synthesise
from cotensor_tools.hardware.toolchain import HardwareBench
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.worker import Request, Shared
from cotensor_verifiers.hardware.physical import check_clock, check_cost, check_power, check_temperature
from cotensor_world.accelerator.architecture import DATAFLOWS, Architecture
from cotensor_world.accelerator.clocking import Boundary
from cotensor_world.accelerator.thermal import Block, rises
from cotensor_world.device import Corner, Technology, at_clock
from cotensor_world.errors import InputError, UnavailableError
from cotensor_world.liberty import for_tools
from cotensor_world.quantities import Evidence
from cotensor_world.records import Context, Result
from cotensor_world.targets import design_space
from support.builds import BUILDS
from support.hardware import SMALL, layer
from support.libraries import LIBRARY, needs_timer

HARDWARE, BENCH = Architecture.of(SMALL, Technology()), Workbench(BUILDS)
PAIR = {"a": "i8[24, 40]", "b": "i8[40, 24]"}, "y = a @ b"
# One register enables 512 others in four modules. The longest path runs from an SRAM through a multiplier.
TOY = """
module cotensor_bank (input clk, input enable, input [127:0] in, output reg [127:0] out);
    always @(posedge clk) if (enable) out <= in;
endmodule
module cotensor_accelerator (input clk, input go, input [7:0] a, input [511:0] in, output [511:0] out,
                             output reg signed [15:0] product);
    reg enable;
    wire signed [7:0] word;
    always @(posedge clk) {enable, product} <= {go, 16'd0} | {1'b0, word * $signed(in[7:0]) + 16'sd0};
    cotensor_sram memory (.clk(clk), .write(go), .write_address(a), .write_data(a), .read(go), .read_address(a),
                          .read_data(word));
    genvar n;
    for (n = 0; n < 4; n = n + 1) cotensor_bank bank (clk, enable, in[n*128 +: 128], out[n*128 +: 128]);
endmodule
"""


def built_in(content=None, name=LIBRARY.name, **settings):
    library = identify_liberty(name, content := content or LIBRARY.read_bytes())
    write_whole(BUILDS / library.digest, content)
    return Technology(**{"node_nm": 180, "clock_hz": 100e6, "liberty": library} | settings)


def toy(technology, effort="area"):
    return netlist(BENCH, TOY + verilog.modules()[verilog.SRAM], technology, effort)


def values(finding):
    assert {quantity.evidence for quantity in finding.metrics.values()} == {Evidence.PREDICTED}
    return {name: quantity.value for name, quantity in finding.metrics.items()}


@needs_timer
def test_a_clock_passes_up_to_the_critical_path_and_fails_beyond_it():
    gates = toy(technology := built_in())
    fastest = values(check_clock(BENCH, gates, technology))["fastest_clock"]
    met, missed = (check_clock(BENCH, gates, built_in(clock_hz=fastest * share)) for share in (0.99, 1.01))
    assert (met.result, missed.result) == (Result.PASS, Result.FAIL)
    assert values(missed)["slack"] == pytest.approx(-0.0099 / fastest, rel=0.01)
    assert re.search(r"slack of -0\.0\d+ ns before layout: the critical path, from memory to product\[", missed.detail)
    assert "osu018_stdcells in osu018_stdcells.lib (typical, 1.8 V, 25 °C)" in met.detail
    slow = built_in(clock_hz=fastest * 0.99, corner=Corner(name="worn", derate=1.02))
    assert check_clock(BENCH, toy(slow), slow).result is Result.FAIL and toy(slow) == gates


@needs_timer
def test_paths_start_inside_the_srams_and_wide_enables_are_buffered():
    gates = toy(built_in())
    old, new = (timer.analyse(BENCH, gates, built_in(node_nm=node)) for node in (180, 90))
    assert old.path - new.path == pytest.approx(Boundary(90).access(8), rel=0.1)
    assert old.path < 6e-9  # unbuffered, the enable alone takes over 10 ns


@needs_timer
def test_effort_buys_speed_with_area():
    technology, text = built_in(), TOY + verilog.modules()[verilog.SRAM]
    paths = [timer.analyse(BENCH, toy(technology, effort), technology).path for effort in ("area", "speed")]
    areas = [synthesise(BENCH, text, HARDWARE, technology, e).metrics["logic_area"].value for e in ("area", "speed")]
    assert paths[1] < paths[0] and areas[1] > areas[0]


def in_other_units(text):
    """Picoseconds, femtofarads and picowatts."""

    def thousandfold(found):
        return found[1] + re.sub(r"[-\d.]+(e-?\d+)?", lambda number: f"{float(number[0]) * 1000:.6g}", found[2])

    text = re.sub(r"((?:index_\d|values) \()([^)]*)", thousandfold, text)
    text = re.sub(r"((?:capacitance|cell_leakage_power|min_pulse_width_\w+) : )([\d.e-]+)", thousandfold, text)
    return text.replace('"1ns"', '"1ps"').replace("(1,pf)", "(1,ff)").replace('"1nW"', '"1pW"')


@needs_timer
def test_a_library_means_the_same_in_other_units_with_any_name_comments_and_line_ends():
    text = in_other_units(LIBRARY.read_text()).replace("library(osu018_stdcells)", 'library ("a [exit] $b")')
    text = '/* no include_file, no " */\n' + text.replace('$b") {', '$b") /* { */\n{ // time_unit : "1s";', 1)
    assert "1s" in text
    usual, other = built_in(), built_in(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(), "x; [exit] {.lib")
    first, second = (timer.analyse(BENCH, toy(technology), technology) for technology in (usual, other))
    assert [second.path, second.joules, second.leakage] == pytest.approx(
        [first.path, first.joules, first.leakage], rel=0.01, abs=0
    )
    assert other.liberty.gate_delay == pytest.approx(usual.liberty.gate_delay, rel=1e-6, abs=0)
    assert (other.liberty.title, other.liberty.conditions) == ("a [exit] $b", usual.liberty.conditions)


def test_a_librarys_conditions_are_its_default_ones_and_it_may_include_no_file():
    text = """library (l) { voltage_unit : 1mV; nom_voltage : 900; nom_temperature : 25; /* nom_voltage : 5; */
        operating_conditions (ff) { voltage : 990; temperature : -40; }
        operating_conditions ("ss") { voltage : 810; temperature : 125.0; } %s cell (c) { } }"""
    default, nominal = (
        identify_liberty("l", (text % more).encode()) for more in ('default_operating_conditions : "ss";', "")
    )
    assert (str(default.conditions), str(nominal.conditions)) == ("ss, 0.81 V, 125 °C", "0.9 V, 25 °C")
    assert Technology(liberty=default).ambient == 398.15
    with pytest.raises(InputError, match="include_file"):
        identify_liberty("l", (text % "include_file (more.lib);").encode())
    quoting = (text % 'comment : "no include_file (x); /* {";').encode()
    assert identify_liberty("l", quoting).conditions == nominal.conditions and b"include_file" not in for_tools(quoting)


@pytest.mark.parametrize("end", ["", 'function : "} }', "/* } }"])
def test_a_library_that_is_cut_short_is_refused_at_its_last_line(end):
    with pytest.raises(InputError, match=r"^cut\.lib:4: the library ends with 2 groups still open\. Copy"):
        identify_liberty("cut.lib", f"/* two\r\nlines */ library (l) {{\ncell (c) {{\narea : 1; {end}\n".encode())


@needs_timer
def test_what_the_timer_cannot_link_is_inconclusive(tmp_path):
    (broken := tmp_path / "unknown-cell").write_text(toy(built_in()).read_text().replace("NAND2X1 ", "NAND9 ", 1))
    for finding in check_clock(BENCH, broken, built_in()), check_power(BENCH, broken, HARDWARE, built_in()):
        assert finding.result is Result.INCONCLUSIVE and "NAND9" in finding.detail
    assert check_clock(BENCH, broken, Technology()).result is Result.INCONCLUSIVE


@needs_timer
@pytest.mark.parametrize(
    ("old", "new", "pin"), [("setup_rising", "hold_rising", "D of DFFPOSX1"), ('pin : "B"', 'pin : "A"', "B of ")]
)
def test_a_clock_with_untimed_paths_is_inconclusive(old, new, pin):
    found = check_clock(BENCH, toy(built_in()), built_in(LIBRARY.read_text().replace(old, new).encode()))
    assert found.result is Result.INCONCLUSIVE and re.search(f"no delay or setup time for .*pin {pin}", found.detail)


@needs_timer
def test_a_librarys_own_wire_load_is_not_used():
    model = "wire_load (long) { capacitance : 0.002; resistance : 0.001; slope : 10; fanout_length (1, 20); }"
    added = f"{model} default_wire_load : long; default_wire_load_mode : enclosed; cell (AND2X1)"
    loaded, gates = built_in(LIBRARY.read_text().replace("cell (AND2X1)", added).encode()), toy(built_in())
    assert loaded != built_in() and timer.analyse(BENCH, gates, loaded) == timer.analyse(BENCH, gates, built_in())


@needs_timer
def test_a_library_without_buffers_is_refused_with_what_it_needs():
    kept = [cell for cell in re.split(r"(?m)^(?=cell \()", LIBRARY.read_text()) if "BUF" not in cell[:16]]
    with pytest.raises(CompileError, match=r"could not map to .*needs a buffer"):
        toy(built_in("".join(kept).encode()))


@needs_timer
def test_the_power_of_gates_is_their_leakage_and_a_part_that_follows_the_clock():
    gates = toy(built_in())
    idle, slow, fast = (values(check_power(BENCH, gates, HARDWARE, built_in(clock_hz=hz))) for hz in (1e-9, 1e8, 2e8))
    assert fast["power"] - slow["power"] == pytest.approx(slow["power"] - idle["power"])
    assert 1e-8 < idle["power"] < 1e-6 and slow["power"] == pytest.approx(slow["logic_power"] + slow["sram_power"])
    assert 0.1e-12 < slow["logic_power"] / 1e8 / 529 < 1e-12  # for each register in a cycle


def test_without_a_library_power_is_from_the_table_and_needs_no_timer(monkeypatch, tmp_path, home):
    monkeypatch.setenv("PATH", str(tmp_path))
    found = values(check_power(BENCH, tmp_path / "no netlist", HARDWARE, Technology(node_nm=40, clock_hz=1e9)))
    assert found["logic_power"] == pytest.approx(16 * (0.56 + 0.49) * 1e-3)
    assert found["sram_power"] == pytest.approx((16 * (0.49 + 0.025 * 16) + 8 * (1.94 + 0.2)) * 1e-3)
    (check,) = examine(home, ["OpenSTA"])
    assert not check.present and "opensta" in check.detail


def test_heat_follows_the_resistances_of_the_package():
    """A die of 20 mm a side, evenly heated, is nearly a problem in one dimension."""
    even = rises([Block(name, 100, 25) for name in "abcd"], 0.1)
    stack, sink = (0.15e-3 / 130 + 0.02e-3 / 4) / 400e-6, 6.9e-3 / 400 / 40e-3**2 + 0.1
    assert even == pytest.approx([even[0]] * 4) and 0 < even[0] / 100 - stack - sink < 1e-3 / 400 / 400e-6
    uneven = rises([Block(name, 100, 100 * (name == "a")) for name in "abcd"], 0.1)
    assert uneven == sorted(uneven, reverse=True) and sum(uneven) == pytest.approx(sum(even))


def test_temperature_follows_the_corner_and_fails_where_silicon_would():
    def found(**corner):
        return check_temperature(HARDWARE, Technology(corner=Corner(**corner)), 0.06, 0.5)

    usual, cold, stuffy = (values(found(**c))["temperature"] for c in ({}, {"ambient": 273.15}, {"cooling": 11.04}))
    assert usual - cold == pytest.approx(45) and stuffy - usual == pytest.approx(10 * 0.51, rel=0.01)
    assert found().result is Result.PASS and "in the array" in found().detail
    assert found(cooling=300).result is Result.FAIL


def test_cost_is_the_published_models_and_says_what_it_does_between_and_beyond_its_nodes():
    found = values(check_cost(100, 7))
    assert (round(found["yield"], 4), round(found["cost"], 2)) == (0.9143, 17.88)
    costs = [values(check_cost(100, node))["cost"] for node in (3, 5, 28, 40, 55, 180)]
    assert costs[0] == costs[1] > costs[2] > costs[3] > costs[4] == costs[5]
    assert "interpolated between 28 and 55 nm" in check_cost(1, 40).detail
    assert "at 55 nm, the nearest" in check_cost(1, 180).detail
    assert check_cost(50_000, 28).result is Result.FAIL


def space_of(technology, **settings):
    contract = layer(*PAIR, **settings).model_copy(update={"technology": technology})
    return contract, *design_space(contract, technology)


def any_library(**settings):
    return Technology(node_nm=180, liberty=identify_liberty("l", b"library (l) { cell (c) { } }"), **settings)


def test_no_candidate_and_no_package_depends_on_the_library_or_the_corner():
    other = identify_liberty("m", b'library (m) { cell (c) { cell_rise (t) { values ("9"); } } }')
    found = []
    for technology in any_library(), any_library(corner=Corner(derate=9)).model_copy(update={"liberty": other}):
        contract, designs, space = space_of(technology)
        config = space.resolve({"clock_mhz": space.variables[-1].domain[-1], "effort": "speed"})
        candidate = designs.candidate(config)
        package = Package.of(contract.tasks[0].source, candidate.variants[0], technology)
        found.append((space.violation(config), candidate.id, package.executable.binary))
        assert (
            package.technology.clock_hz == at_clock(technology, candidate.shared).clock_hz == config["clock_mhz"] * 1e6
        )
    assert found[0] == found[1] and found[0][0] is None


def evaluated(bench, contract, candidate):
    context = Context(region="", shape={}, device=contract.technology, versions={}, measured=())
    request = Request(source=contract.tasks[0].source, variant=candidate.variants[0], context=context)
    (compiled,) = bench.compile([request])
    return bench.measure([(request, compiled.blobs[1])], bool)[0].outcome


@needs_timer
def test_a_worker_simulates_nothing_that_misses_its_clock_and_nothing_twice(monkeypatch, precompiled_verilator):
    runs, launch = [], Driver._launch
    monkeypatch.setattr(Driver, "_launch", lambda *arguments: runs.append(launch(*arguments)))
    unseen = {"harness": secrets.token_hex()}  # so that no earlier test's simulation is found
    monkeypatch.setattr("cotensor_tools.hardware.toolchain._code_versions", lambda: unseen)
    contract, designs, space = space_of(built_in(), space=SMALL)
    bench = HardwareBench(contract.technology, 1, BUILDS)
    at = [designs.candidate(space.resolve({"clock_mhz": clock})) for clock in (200, 20, 40)]
    missed = evaluated(bench, contract, at[0])
    assert "200 MHz is missed, with a slack of -" in missed.reason and not missed.transient and not runs
    slow, fast = (evaluated(bench, contract, candidate).metrics for candidate in at[1:])
    assert len(runs) == 1 and slow["latency"].value == 2 * fast["latency"].value == slow["cycles"].value / 20e6


def test_a_library_without_a_timer_is_unavailable(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    context = Context(region="", shape={}, device=any_library(), versions={}, measured=())
    with pytest.raises(UnavailableError, match="the package opensta"):
        HardwareBench(any_library(), 1, tmp_path).synthesise(
            [Shared(hardware="h", config=SMALL, context=context)], bool
        )


def searched(technology, slower=1.0, hungrier=1.0, evaluations=8, **settings):
    """Against tools that find what was predicted, but for constant errors in the path and in power."""
    pins = {"dataflow": DATAFLOWS[0], "accumulator_kib": 16, "scratchpad_kib": 32, "bus_bits": 64, "cols": [8, 16]}
    contract, _, space = space_of(technology, space=pins | settings.pop("space", {}), **settings)
    search, tried = Frontier(Problem(space, contract.objectives, contract.bounds)), []
    while batch := search.suggest(Progress(tried), min(4, evaluations - len(tried))):
        for config in (suggestion.config for suggestion in batch):
            assert not space.violation(config)
            metrics = {relation.objective: relation.predict(config).quantity.value for relation in space.relations}
            for name, origin in (("power", 0), ("temperature", technology.ambient)):
                if name in metrics:
                    metrics[name] = origin + (metrics[name] - origin) * hungrier
            share = slower * space.constraints[-1].share(config) if technology.liberty else None
            tried.append(Trial(config, str(config), None if share and share > 1 else metrics, path_share=share))
        if len(tried) >= evaluations:
            break
    return tried


@pytest.mark.parametrize("slower", [0.6, 1.2, 6])
def test_the_search_finds_the_clock_from_one_trial_whatever_the_library(slower):
    first, *others = searched(any_library(), slower)
    assert bool(first.metrics) == (slower < 2) and len(others) == 7
    assert all(0.8 < trial.path_share <= 1 for trial in others)
    assert {trial.config["effort"] for trial in others} == {"area", "speed"}


def test_a_pinned_clock_gets_the_effort_that_meets_it_and_a_hopeless_one_a_single_trial():
    tight = searched(any_library(clock_hz=90e6, pinned=True), objectives=["area"])
    assert all(trial.metrics and trial.config["effort"] == "speed" for trial in tight)
    assert "clock_mhz" not in tight[0].config
    assert [trial.metrics for trial in searched(any_library(clock_hz=2e9, pinned=True))] == [None]


@pytest.mark.parametrize(("name", "limit", "most"), [("power", "0.15 W", 0.15), ("temperature", "45.5 C", 318.65)])
def test_the_search_slows_the_clock_to_keep_within_a_limit(name, limit, most):
    _, *others = searched(any_library(), hungrier=2, objectives=["latency"], constraints={name: limit})
    assert others and all(trial.metrics[name] <= most and trial.path_share < 0.8 for trial in others)


@pytest.mark.parametrize("library", [True, False])
@pytest.mark.parametrize("name", ["power", "temperature", "cost"])
def test_each_estimate_trades_against_latency(name, library):
    tried = searched(any_library() if library else Technology(), objectives=["latency", name])
    fastest, frugal = (min(tried, key=lambda trial: trial.metrics[key]).metrics for key in ("latency", name))
    assert fastest["latency"] < frugal["latency"] and frugal[name] < fastest[name]
