"""What a change of workload, RTL block, library or corner costs an accelerator's verdict."""

import shutil
from functools import cache
from pathlib import Path

import pytest

from cotensor_tools.hardware import toolchain, verilog, yosys
from cotensor_tools.hardware.workbench import Workbench
from cotensor_verifiers import verifier_versions
from cotensor_verifiers.casebook import Archive, artefact
from cotensor_verifiers.hardware.admission import HardwareJudge
from cotensor_verifiers.hardware.gates import Gates
from cotensor_world.accelerator.architecture import DATAFLOWS, Architecture
from cotensor_world.assurance import changed_artefacts, dependants, surroundings
from cotensor_world.device import Technology
from cotensor_world.records import Kind, Origin, Proposal, Result, Status
from cotensor_world.targets import TARGETS
from support.builds import BUILDS, share_builds
from support.cli import cotensor, cotensor_json
from support.hardware import SMALL, layer
from support.regions import campaign

pytestmark = pytest.mark.usefixtures("precompiled_verilator")
LIBRARY = Path("/usr/share/qflow/tech/osu018/osu018_stdcells.lib")
PRODUCT = {"a": "i8[8, 12]", "b": "i8[12, 8]"}, "y = a @ b"
PINS = SMALL | {"mapping": "latency"}
RUNS = {"self_test", "numerics", "memory", "guard", "timing"}
PROGRAMS = {"capacity", "hazards", "deadlock", "coverage"}


def judged(contract, archive):
    candidate = TARGETS["accelerator"].designs(contract, contract.technology).candidate(PINS)
    proposal = Proposal(config=PINS, candidate=candidate, author="test", rationale="")
    ((judgement, _),) = HardwareJudge("c", contract, BUILDS, archive).judge([proposal])
    return judgement


def redone(judgement):
    return {claim.obligation.name for claim in judgement.claims if any(not check.origin for check in claim.checks)}


@cache
def first_verdict():
    return judged(layer(*PRODUCT, space=SMALL), Archive())


def reached(judgement, versions):
    stale = dependants(judgement, changed_artefacts(judgement, versions, judgement.device))[0]
    return {claim.obligation.name for claim in judgement.claims if any(check.key in stale for check in claim.checks)}


@pytest.mark.xdist_group("first_verdict")
def test_hardware_is_proved_once_for_all_workloads_and_again_only_where_a_block_changes(monkeypatch):
    contract, origin = layer(*PRODUCT, space=SMALL), Origin(event=1, key="k")
    first = first_verdict()
    assert first.status is Status.ADMITTED and not any(check.cycles for check in first.checks)
    other = layer({"a": "i8[5, 9]", "b": "i8[7, 9]"}, "y = a @ b.T", space=SMALL)
    second = judged(other, Archive(verdict_with=lambda _: (first, origin)))
    assert second.status is Status.ADMITTED and redone(second) == {"build", *PROGRAMS, *RUNS} - {"self_test"}

    texts = verilog.modules()
    texts["cotensor_requantiser"] = texts["cotensor_requantiser"].replace("ties[1] && shifted", "1'b0 && shifted")
    monkeypatch.setattr(verilog, "modules", lambda: dict(texts))
    changed = changed_artefacts(first, verifier_versions("accelerator"), first.device)
    stale = dependants(first, changed)[0]
    kept = {claim.obligation.name for claim in first.claims if stale.isdisjoint(c.key for c in claim.checks)}
    assert "RTL block requantiser changed" in next(iter(changed.values()))
    assert kept == {"mac", "fifos", "axi", *PROGRAMS}
    third = judged(contract, Archive(verdicts=lambda: [(first, origin)]))
    assert third.status is Status.REJECTED and third.shortfall.startswith("requantiser")
    assert redone(third).isdisjoint(kept)


@pytest.mark.xdist_group("first_verdict")
def test_a_change_of_code_reaches_the_checks_that_rest_on_it(monkeypatch):
    mapped, gates = {"build", *PROGRAMS, *RUNS}, {"synthesis", "equivalence", "power", "temperature", "cost"}
    expected = dict.fromkeys(("sizes", "region", "indices", "analysis", "dtypes", "mapper"), mapped) | {
        "guard": RUNS,
        "device": mapped | gates,
        "wafers": {"build", "cost"},
        "thermal": {"build", "temperature"},
        "power": {"build", "power", "temperature"},
        "buffers": gates,
        "timer": set(),
    }
    first, read = first_verdict(), Path.read_bytes
    for name, obligations in expected.items():
        monkeypatch.setattr(Path, "read_bytes", lambda path, name=name: read(path) + b"#" * (path.stem == name))
        assert reached(first, toolchain._code_versions.__wrapped__()) == obligations, name
    assert reached(first, {"simulator's compiler": "another"}) == RUNS


@pytest.mark.parametrize(("dataflow", "own", "other"), [(DATAFLOWS[0], "ws", "os"), (DATAFLOWS[1], "os", "ws")])
def test_the_verilog_leaves_out_the_other_dataflow(dataflow, own, other, tmp_path):
    text = verilog.print_verilog(Architecture.of(SMALL | {"dataflow": dataflow}, Technology()))
    assert f"module cotensor_{own}_cell" in text and f"module cotensor_{other}_" not in text
    (tmp_path / "design.v").write_text(text)
    yosys.run_yosys(Workbench(tmp_path), tmp_path, f"read_verilog design.v; hierarchy -check -top {verilog.TOP}")


def test_certified_mode_synthesises_again_and_compares_the_netlists(monkeypatch):
    hardware, technology, workbench = Architecture.of(SMALL, Technology()), Technology(), Workbench(BUILDS)
    text = f"module {verilog.TOP} (input a, b, output y); assign y = a ^ b; endmodule"
    source = artefact(Kind.SOURCE, "Verilog", text)
    gates = Gates(workbench, text, source, hardware, technology, "area", surroundings(technology), lambda *_: ())
    made = gates.synthesis().ask()
    (again,) = (question for question in gates.after_synthesis(made) if question.obligations[0].name == "pinned_tools")
    assert again.ask().detail == f"the same bytes twice, from {yosys.version()}"
    run = yosys.run_yosys
    monkeypatch.setattr(yosys, "run_yosys", lambda at, folder, script: run(at, folder, script.replace("-noattr", "")))
    assert again.ask().result is Result.INCONCLUSIVE


@pytest.mark.skipif(not (LIBRARY.exists() and shutil.which("sta")), reason="OpenSTA or its library is not installed")
def test_a_new_corner_or_library_redoes_only_the_physical_claims_and_lapses_the_approval(tmp_path, home):
    def written(corner="nominal", library=LIBRARY, **more):
        technology = {"liberty": str(library), "node": "180 nm", "clock": "60 MHz", "corner": corner, **more}
        settings = {"objectives": ["power", "cost"], "constraints": {"temperature": "80 C"}, "technology": technology}
        text = campaign(*PRODUCT, {"y": "i32"}, target="accelerator", space=PINS | {"effort": "area"}, **settings)
        (path := tmp_path / "campaign.json").write_text(text)
        return path

    def again(design):
        return {item["name"] for item in design["obligations"] if item["reused"] < item["checks"]}

    share_builds(home)
    result = cotensor_json("run", written())
    name, (design,) = result["campaign"], result["designs"]
    assert {design["metrics"][key]["evidence"] for key in ("slack", "power", "temperature", "cost")} == {"predicted"}
    cotensor("approve", name, "--reason", "it meets its clock")

    (warm,) = cotensor_json("recheck", name, "--technology", written({"name": "warm", "ambient": "50 C"}))["designs"]
    assert (warm["id"], again(warm)) == (design["id"], {"clock", "temperature", "temperature_limit"})
    assert warm["review"]["standing"] == "lapsed"

    slow = cotensor_json("recheck", name, "--technology", written({"name": "slow", "derate": 2}), code=1)
    assert slow["status"] == "rejected" and slow["reason"].startswith("clock")

    (other := tmp_path / "other.lib").write_bytes(LIBRARY.read_bytes() + b"/* revised */\n")
    (revised,) = cotensor_json("recheck", name, "--technology", written(library=other))["designs"]
    assert {"synthesis", "equivalence", "clock", "power"} <= again(revised)
    assert again(revised).isdisjoint({"mac", "axi", "build", *RUNS, *PROGRAMS})
    assert "only the library and the corner" in cotensor("recheck", name, "--technology", written(library=other)).stderr
    assert "differs in more" in cotensor("recheck", name, "--technology", written(memory_latency=9), code=2).stderr
    cotensor("audit")
