"""The induction proofs and the netlist's equivalence, on the real RTL and with faults planted in it."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from cotensor_tools.hardware import yosys
from cotensor_tools.hardware.structure import elaborate
from cotensor_tools.hardware.synthesis import netlist
from cotensor_tools.hardware.verilog import TOP, modules, print_verilog
from cotensor_tools.hardware.workbench import Workbench
from cotensor_verifiers.hardware.formal import OBLIGATIONS, equivalence, induction, proofs, solvers
from cotensor_world.accelerator.architecture import DATAFLOWS, Architecture
from cotensor_world.device import Library, Technology
from cotensor_world.records import Result
from cotensor_world.values import digest
from support import rtl_mutants
from support.builds import BUILDS
from support.hardware import SMALL

HARDWARE = Architecture.of(SMALL, Technology())
OTHER = replace(HARDWARE, dataflow=DATAFLOWS[1])
LIBRARY = Path("/usr/share/qflow/tech/osu018/osu018_stdcells.lib")


def edited(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)


def altered(block, old, new):
    texts = modules()
    return texts | {f"cotensor_{block}": edited(texts[f"cotensor_{block}"], old, new)}


def the_proof(scope, texts=None):
    found = (proof for hardware in (HARDWARE, OTHER) for proof in proofs(hardware, texts or modules()))
    return next(proof for proof in found if proof.scope.startswith(scope))


def test_every_proof_of_the_real_blocks_passes_without_a_bound():
    needed = [*proofs(HARDWARE, modules()), the_proof("the output-stationary cell")]
    assert {proof.obligation for proof in needed} == set(OBLIGATIONS)
    for proof in needed:
        found = proof.run(Workbench(BUILDS))
        assert (found.result, found.cycles) == (Result.PASS, None), found.detail
        assert any("multiplier" in item for item in found.trusted) == (proof.obligation == "requantiser")
        assert any("memory answers only" in item for item in found.trusted) == (proof.obligation == "axi")


def test_a_block_longer_than_the_search_does_not_look_vacuous():
    tall = proofs(replace(OTHER, rows=64), modules())
    assert next(p for p in tall if "execute" in p.scope).run(Workbench(BUILDS)).result is Result.PASS


def test_parameters_come_from_the_elaborated_design():
    def of(hardware, texts):
        return {proof.scope.partition(",")[0]: proof.parameters for proof in proofs(hardware, texts)}

    small, large = of(HARDWARE, modules()), of(replace(HARDWARE, rows=33, bus_bits=256, in_flight=512), modules())
    assert (small["the MAC"], large["the MAC"]) == ({"BITS": 18}, {"BITS": 22})
    assert (small["a FIFO"], large["a FIFO"]) == ({"WIDTH": 94, "DEPTH": 64}, {"WIDTH": 96, "DEPTH": 512})
    assert small["the requantiser"] == large["the requantiser"] and small["the AXI4 master"] != large["the AXI4 master"]
    assert of(replace(HARDWARE, scratchpad_kib=64), modules()) == small
    assert of(HARDWARE, altered("ws_array", "16 + $clog2", "17 + $clog2"))["the MAC"] == {"BITS": 19}
    assert of(HARDWARE, altered("queue", "DEPTH = 4", "DEPTH = 8"))["an instruction queue"]["DEPTH"] == 8


@pytest.mark.parametrize(
    ("scope", "block", "old", "new", "rule"),
    [
        ("the MAC", "mac", "= a * b", "= a == -128 && b == -128 ? 0 : a * b", "product is exact.* a=80 b=80"),
        ("the weight", "ws_cell", "weight <= shadow", "weight <= next_weight", "last loaded before the last swap"),
        ("the output", "os_cell", "restart ? 32'd0 : sum", "sum", "the sum since the restart"),
        ("the requantiser", "requantiser", "scaled >>> shift", "scaled >> shift", "shifted rounded and clamped"),
        ("a FIFO", "fifo", "address(fetched[", "address(pushed[", "in order and unchanged"),
        ("an instruction", "queue", " && held != DEPTH[2:0]", "", "just when it has room"),
        ("the load", "load", "valid && (beat_valid || !copying)", "beat_valid || !copying", "no pop while empty"),
        ("the execute", "sequencer", "finishing = run && ", "finishing = ", "only a running instruction"),
        ("the AXI4", "store", "tag, ends_burst}", "tag, ends_beat}", "wlast marks just the last beat"),
    ],
)
def test_a_planted_fault_gets_a_counterexample(scope, block, old, new, rule):
    found = the_proof(scope, altered(block, old, new)).run(Workbench(BUILDS))
    assert found.result is Result.FAIL and re.search(rule, found.detail) and "\n" not in found.detail, found.detail


def test_a_master_whose_data_waits_for_awready_is_not_proved(monkeypatch, tmp_path):
    monkeypatch.setattr(solvers, "SEARCH_CYCLES", 1)  # its counterexample takes seconds more
    texts = altered("store", "!wvalid || wready;", "wvalid ? wready : !awvalid || awready;")
    found = proofs(replace(HARDWARE, bus_bits=32, in_flight=32), texts)[-1].run(Workbench(tmp_path))
    assert found.result is not Result.PASS and "write data does not wait for awready" in found.detail


def test_a_fault_too_deep_to_find_is_a_bounded_check_and_no_pass(monkeypatch, tmp_path):
    monkeypatch.setattr(solvers, "SEARCH_CYCLES", 6)
    found = the_proof("a FIFO", altered("fifo", "stored[ADDRESS]", "1'b0")).run(Workbench(tmp_path))
    assert (found.result, found.cycles) == (Result.INCONCLUSIVE, 6)


@pytest.mark.parametrize(
    ("old", "new"),
    [("posedge clk", "negedge clk"), ("posedge clk", "posedge load"), ("shadow", "hidden"), ("endmodule", "")],
)
def test_what_the_proof_cannot_model_is_inconclusive(old, new):
    texts = modules()
    texts["cotensor_ws_cell"] = texts["cotensor_ws_cell"].replace(old, new)
    (proof,) = [proof for proof in proofs(HARDWARE, texts) if proof.obligation == "mac"][-1:]
    assert proof.run(Workbench(BUILDS)).result is Result.INCONCLUSIVE


def test_contradictory_assumptions_prove_nothing(monkeypatch, tmp_path):
    (harnesses := tmp_path / "harnesses").mkdir()
    text = (induction.HARNESSES / "mac.v").read_text()
    contradiction = "(* assumption *) wire high = a > 9;\n(* assumption *) wire low = a < 5;\nendmodule"
    (harnesses / "mac.v").write_text(edited(text, "endmodule", contradiction))
    monkeypatch.setattr(induction, "HARNESSES", harnesses)
    found = the_proof("the MAC").run(Workbench(tmp_path))
    assert found.result is Result.INCONCLUSIVE and "vacuously" in found.detail


def test_a_solver_that_is_stopped_or_missing_gives_no_answer(monkeypatch, tmp_path):
    monkeypatch.setattr(solvers, "SOLVER_SECONDS", 0)
    found = the_proof("the MAC").run(Workbench(tmp_path))
    assert found.result is Result.INCONCLUSIVE and "did not finish" in found.detail
    monkeypatch.setattr(yosys.importlib.util, "find_spec", lambda name: None)
    assert "not installed" in the_proof("the MAC").run(Workbench(tmp_path)).detail


def test_mutants_cover_the_blocks_and_still_elaborate():
    texts = modules()
    every = rtl_mutants.mutants(texts)
    assert {mutant.block for mutant in every} == texts.keys() and len(set(every)) == len(every) > 500
    for kind in rtl_mutants.KINDS:
        mutant = next(mutant for mutant in rtl_mutants.sample(texts, 100) if mutant.kind == kind)
        assert (changed := mutant.applied(texts)) != texts
        assert elaborate(print_verilog(HARDWARE, changed))(TOP, ()).instances


# Real blocks under a small top, with registers that synthesis merges, makes constant and drops.
PART = f"""
module {TOP} (input wire clk, reset, push, pop, input wire [7:0] a, output wire [17:0] sum, output wire [3:0] flags);
    wire [7:0] weight;
    reg once, again, never, unread;
    always @(posedge clk) {{once, again, never, unread}} <= {{push, push, 1'b0, pop}};
    assign flags[3:2] = {{once ^ pop, again | never}};
    cotensor_fifo fifo (
        .clk(clk), .reset(reset), .push(push), .entry(a), .full(flags[0]), .pop(pop), .valid(flags[1]), .head(weight)
    );
    cotensor_ws_cell #(.BITS(18)) pe (
        .clk(clk), .load(pop), .swap(push), .next_weight(weight), .a_in(a), .a_out(), .sum_in(sum), .sum_out(sum)
    );
endmodule
""" + "".join(modules()[f"cotensor_{name}"] for name in ("fifo", "sram", "ws_cell", "mac"))


def compared(tmp_path, effort=None, change=None, rtl=PART):
    library = None
    if effort:
        if not LIBRARY.exists():
            pytest.skip("Debian's qflow-tech-osu018 is not installed")
        library = Library(name=LIBRARY.name, digest=digest(content := LIBRARY.read_bytes()))
        (tmp_path / library.digest).write_bytes(content)
    workbench = Workbench(tmp_path if effort else BUILDS)
    gates = netlist(workbench, PART, Technology(liberty=library), *[effort] * bool(effort))
    if change:
        text, count = re.subn(*change, gates.read_text(), count=1)
        assert count
        (gates := tmp_path / "changed.v").write_text(text)
    return equivalence(workbench, rtl, gates, library)


@pytest.mark.parametrize("effort", [None, "area", "speed"])
def test_the_gates_equal_their_rtl(tmp_path, effort):
    found = compared(tmp_path, effort)
    assert found.result is Result.PASS and "all 3 distinct modules" in found.detail, found.detail


@pytest.mark.parametrize(
    ("effort", "change", "result", "detail"),
    [
        ("area", (" NOR2X1 ", " NAND2X1 "), Result.FAIL, r"is [01] in the RTL and [01] in the gates"),
        (None, ("posedge clk", "negedge clk"), Result.FAIL, "the clock of"),
        (None, (r"\.swap\(push\)", ".swap(pop)"), Result.FAIL, "input swap of pe"),
        (None, (r" pe \(", " other ("), Result.FAIL, "instance other is not the same"),
        (None, (r"(assign (_\d+_) = )~", r"\1\2 & ~"), Result.INCONCLUSIVE, "on a loop"),
    ],
)
def test_changed_gates_are_caught(tmp_path, effort, change, result, detail):
    found = compared(tmp_path, effort, change)
    assert found.result is result and re.search(detail, found.detail), found.detail


def test_gates_that_differ_for_one_input_in_billions_are_caught(tmp_path):
    rtl = edited(PART, "assign total = ", "assign total = (sum == 18'h2a5c3 && a == 77 && b == 91) + ")
    found = compared(tmp_path, rtl=rtl)
    assert found.result is Result.FAIL and "in cotensor_ws_cell, the next sum_out" in found.detail
