"""The verifier's checks of an accelerator, each against a planted fault, and the tools behind them."""

from dataclasses import replace
from pathlib import Path

import pytest

from cotensor_store.home import write_whole
from cotensor_tools.compilers import CompileError
from cotensor_tools.hardware import verilog
from cotensor_tools.hardware.driver import Package
from cotensor_tools.hardware.structure import StructureError, check_structure
from cotensor_tools.hardware.synthesis import synthesise
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.runtime.guard import Guard
from cotensor_verifiers.casebook import Archive
from cotensor_verifiers.hardware.admission import HardwareJudge
from cotensor_verifiers.hardware.checkers import probe_guard
from cotensor_world.accelerator import programs
from cotensor_world.accelerator.architecture import Architecture
from cotensor_world.accelerator.instructions import Execute
from cotensor_world.accelerator.physical import predicted_area
from cotensor_world.device import Library, Technology
from cotensor_world.errors import UnavailableError
from cotensor_world.records import Proposal, Result, Status
from cotensor_world.sizes import Range
from cotensor_world.targets import TARGETS
from cotensor_world.values import digest
from support.builds import BUILDS
from support.hardware import SMALL, layer

pytestmark = pytest.mark.usefixtures("precompiled_verilator")
HARDWARE = Architecture.of(SMALL, Technology())
LIBRARY = Path("/usr/share/qflow/tech/osu018/osu018_stdcells.lib")
SATURATING = {"a": "i8[40, 300]", "b": "i8[300, 30]"}, "y = a @ b", "i8"


def edited(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)


@pytest.fixture
def verdict(monkeypatch):
    def judged(module=None, old="", new="", config=None, **settings):
        if module:
            texts = verilog.modules()
            texts[module] = edited(texts[module], old, new)
            monkeypatch.setattr(verilog, "modules", lambda: dict(texts))
            # Synthesis and the proofs have tests of their own. They would take most of the time of each fault here.
            target = TARGETS["accelerator"]

            def simulated(*arguments):
                return [item for item in target.obligations(*arguments) if item.evidence in ("test", "simulation")]

            monkeypatch.setitem(TARGETS, "accelerator", replace(target, obligations=simulated))
        contract = layer(*SATURATING, space=SMALL, **settings)
        right = SMALL | {"mapping": "latency"}
        candidate = TARGETS["accelerator"].designs(contract, contract.technology).candidate(right)
        proposal = Proposal(config=config or right, candidate=candidate, author="test", rationale="")
        ((judgement, _),) = HardwareJudge("c", contract, BUILDS, Archive()).judge([proposal])
        return judgement

    return judged


def failures(judgement):
    assert judgement.status is Status.REJECTED
    return {claim.obligation.name: claim.detail for claim in judgement.claims if claim.result is Result.FAIL}


def test_right_hardware_is_admitted_and_no_estimate_is_called_a_measurement(verdict):
    judgement = verdict(constraints={"deterministic": True, "area": "1 mm2", "latency": "1 ms"})
    kinds = {name: quantity.evidence for name, quantity in judgement.metrics.items()}
    assert judgement.status is Status.ADMITTED and "measured" not in kinds.values()
    assert [kinds[name] for name in ("cycles", "predicted_cycles", "area", "energy")] == [
        "simulated",
        *["predicted"] * 3,
    ]
    assert judgement.metrics["latency"].value == judgement.metrics["cycles"].value / 500e6
    assert judgement.metrics["area"].value == pytest.approx(predicted_area(HARDWARE, Technology()), rel=0.1)


@pytest.mark.parametrize(
    ("module", "old", "new", "obligation", "words"),
    [
        # Wrong only for -128 × -128, and only in the lowest bit.
        (
            "cotensor_mac",
            "= a * b;",
            "= a * b - (a == -8'sd128 && b == -8'sd128 ? 16'sd1 : 16'sd0);",
            "self_test",
            "y[",
        ),
        # Right unless the memory holds up a write.
        ("cotensor_store", "!wvalid || wready;", "1'b1;", "self_test", "back-pressure"),
        # Right unless the memory takes no address before it sees the data.
        ("cotensor_store", "!wvalid || wready;", "wvalid ? wready : !awvalid || awready;", "self_test", "does not end"),
        ("cotensor_store", "<< size) << position;", "<< size + 1) << position;", "self_test", "a byte"),
        ("cotensor_accelerator", "run[1], busy})", "run[1], run[1]})", "timing", "the testbench"),
        ("cotensor_counters", "{40'd0, BUS_BYTES[7:0]}", "48'd0", "timing", "the testbench"),
        ("cotensor_requantiser", "ties[1] && shifted", "1'b0 && shifted", "self_test", "rounding of ties"),
        ("cotensor_queue", "< first_needed;", "< {10'd0, first_needed[9:0]};", "self_test", "a long program"),
        (
            "cotensor_sram",
            "if (write)",
            "if (write && (WIDTH != 32 || DEPTH < 256 || write_address < 200))",
            "self_test",
            "a full",
        ),
        ("cotensor_accelerator", "error <= 1'b1;", "error <= 1'b0;", "self_test", "error flag"),
        ("cotensor_walker", "chip_plane + outer_chip", "chip_plane", "self_test", "a scattered convolution"),
        ("cotensor_store", "2'd0 ? count : 8'd1", "2'd0 && wide ? count : 8'd1", "self_test", "in bytes"),
    ],
    ids=[
        "multiplier",
        "handshake",
        "waiting",
        "strobes",
        "cycles",
        "bytes",
        "ties",
        "tokens",
        "addresses",
        "error",
        "loops",
        "lanes",
    ],
)
def test_a_fault_in_the_rtl_is_rejected(verdict, module, old, new, obligation, words):
    assert words in failures(verdict(module, old, new))[obligation]


def with_programs(monkeypatch, change):
    """Alters the workload's programs, and not those of the self-test."""
    write = programs._Writer.write
    monkeypatch.setattr(
        programs._Writer, "write", lambda self: change(write(self)) if self.problem.k.extent == 300 else write(self)
    )


def test_a_lost_term_is_found_though_full_range_inputs_saturate(verdict, monkeypatch):
    def shallower(program):
        at = next(number for number, item in enumerate(program) if isinstance(item, Execute))
        return [*program[:at], program[at]._replace(depth=program[at].depth - 1), *program[at + 1 :]]

    with_programs(monkeypatch, shallower)
    assert "y[" in failures(verdict())["numerics"]


def test_a_missing_token_is_rejected(verdict, monkeypatch):
    with_programs(monkeypatch, lambda p: [i._replace(after_loads=0) if isinstance(i, Execute) else i for i in p])
    assert "numerics" in failures(verdict())


def test_a_program_that_deadlocks_gets_a_verdict(verdict, monkeypatch):
    def stuck(package, shape, scalars, written=Package.instructions):
        *rest, store = written(package, shape, scalars)
        return [*rest, store._replace(after_executes=len(rest)) if "300" in package.source.inputs[0].type else store]

    monkeypatch.setattr(Package, "instructions", stuck)
    assert "deadlock" in failures(verdict())


def test_a_store_to_the_wrong_place_is_rejected(verdict, monkeypatch):
    with_programs(monkeypatch, lambda program: [*program[:-1], program[-1]._replace(memory=program[-1].memory + 1)])
    assert "a byte" in failures(verdict())["memory"]


def test_a_guard_that_lets_a_wrong_call_through_is_rejected(verdict, monkeypatch):
    check = Guard.accept
    monkeypatch.setattr(Guard, "accept", lambda self, call: check(self, call[: len(self._names)]))
    assert "an extra argument" in failures(verdict())["guard"]


def test_a_guard_that_takes_a_size_outside_dims_is_rejected(monkeypatch):
    dims = {"m": {"min": 4, "max": 64, "multiple_of": 4}}
    contract = layer({"a": "i8[m, 8]", "b": "i8[8, 8]"}, "y = a @ b", dims=dims, shapes=[{"m": 8}], space=SMALL)
    candidate = TARGETS["accelerator"].designs(contract, contract.technology).candidate(SMALL | {"mapping": "latency"})
    package = Package.of(contract.tasks[0].source, candidate.fallbacks[0], contract.technology)
    assert probe_guard(package, {"m": 8}, Workbench(BUILDS)).detail.startswith("9 wrong")  # with m=68 and m=5
    monkeypatch.setattr(Range, "holds", lambda *_: True)
    found = probe_guard(package, {"m": 8}, Workbench(BUILDS))
    assert found.result is Result.FAIL and "m=68" in found.detail


def test_a_candidate_that_is_not_its_configuration_is_rejected(verdict):
    assert "not what its configuration" in failures(verdict(config=SMALL | {"mapping": "energy"}))["build"]


def test_limits_are_enforced(verdict):
    found = failures(verdict(constraints={"area": "0.01 mm2", "latency": "1 us", "energy": "1 nJ"}))
    assert found.keys() == {"area_limit", "latency_limit", "energy_limit"}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[BUS_BITS/8-1:0] wstrb", "[BUS_BITS/4-1:0] wstrb", "port wstrb is an output of 16 bits"),
        ("    output reg                   error,\n", "", "port error is absent"),
        (
            "c < COLS; c = c + 1) begin : at\n                cotensor_ws",
            "c < COLS - 1; c = c + 1) begin : at\n cotensor_ws",
            "cotensor_ws_cell",
        ),
        ("ACCUMULATOR_KIB * 128", "ACCUMULATOR_KIB * 64", "SRAMs of"),
        (".swap(wave[r+c+1]), ", "", "port swap"),
        ("cotensor_counters #(.BUS", "cotensor_tallies #(.BUS", "no module cotensor_tallies"),
        ("wire halt = reset", "wire halt = = reset", "does not parse"),
    ],
)
def test_verilog_that_is_not_the_candidate_is_found(old, new, words):
    text = verilog.print_verilog(HARDWARE)
    assert f"{HARDWARE.cells} cells" in check_structure(text, HARDWARE)
    with pytest.raises(StructureError) as error:
        check_structure(edited(text, old, new), HARDWARE)
    assert words in str(error.value)
    with pytest.raises(StructureError, match="cotensor_os_cell"):
        check_structure(text, replace(HARDWARE, dataflow="output_stationary"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("always @(posedge clk) stages <= in;", "always @* if (clk) stages = in;"),
        ("assign full = stored[ADDRESS];", ""),
    ],
    ids=["a latch", "an undriven wire"],
)
def test_synthesis_refuses(old, new):
    with pytest.raises(CompileError, match=r"^Yosys: ERROR"):
        synthesise(Workbench(BUILDS), edited(verilog.print_verilog(HARDWARE), old, new), HARDWARE, Technology())


def test_counted_transistors_scale_with_the_node_and_are_labelled_an_estimate():
    text = verilog.print_verilog(HARDWARE)
    old, new = (synthesise(Workbench(BUILDS), text, HARDWARE, Technology(node_nm=node)) for node in (28, 14))
    areas = {name: quantity.value for name, quantity in old.metrics.items()}
    assert areas["area"] == areas["logic_area"] + areas["sram_area"] == pytest.approx(4 * new.metrics["area"].value)
    assert "estimate" in old.method and "cotensor-f2" in old.method


@pytest.mark.skipif(not LIBRARY.exists(), reason="Debian's qflow-tech-osu018 is not installed")
def test_a_liberty_file_gives_the_logic_its_area(tmp_path):
    library = Library(name="my cells; v1.lib", digest=digest(content := LIBRARY.read_bytes()))
    write_whole(BUILDS / library.digest, content)
    text, technology = verilog.print_verilog(HARDWARE), Technology(node_nm=180)
    with_cells = technology.model_copy(update={"liberty": library})
    mapped, counted = (synthesise(Workbench(BUILDS), text, HARDWARE, known) for known in (with_cells, technology))
    ratio = mapped.metrics["logic_area"].value / counted.metrics["logic_area"].value
    assert library.name in mapped.method and 0.5 < ratio < 2 and ratio != 1
    write_whole(tmp_path / "empty" / library.digest, content + b" ")
    with pytest.raises(UnavailableError, match="has changed"):
        synthesise(Workbench(tmp_path / "empty"), text, HARDWARE, with_cells)


def test_builds_are_kept_by_content(tmp_path):
    made = []

    def make(folder):
        made.append(folder / "thing")
        made[-1].write_text("built")
        return made[-1]

    paths = [Workbench(tmp_path).made([recipe], make) for recipe in ("a", "b", "a")]
    assert len(made) == 2 and paths[0] == paths[2] != paths[1] and paths[2].read_text() == "built"
