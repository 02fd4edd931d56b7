"""Proves a harness by induction over one cycle.

A harness instantiates the RTL, and marks wires of its own with attributes:

- `rule`: it is true in every cycle. This is the specification.
- `lemma`: so is this, which the induction needs. If one is false the proof is lost, but the RTL may still be right.
- `assumption`: only runs in which it is always true are considered.
- `goal`: one such run must make each of these true at some time, or the assumptions leave too little to prove.
- `shown`: a counterexample gives its value.

It reads a wire within the RTL by declaring that one's full name with the attribute `hierconn`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.hardware.yosys import run_yosys
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.hardware.formal import solvers
from cotensor_verifiers.hardware.formal.circuit import FALSE, Circuit, Register
from cotensor_world.records import Result

HARNESSES = Path(__file__).parent / "harnesses"
SEARCH_CYCLES = 40
_MARKS = ("rule", "lemma", "assumption", "goal", "shown")
_DIRECT = ("add", "sub", "eq", "ne", "lt", "le", "gt", "ge", "mux", "logic_and", "logic_or", "logic_not", "reduce_bool")
TO_AND_GATES = f"techmap {' '.join(f'-dont_map ${kind}' for kind in _DIRECT)}\naigmap"
# No step here may choose a value for what is undefined. A block that was not read is deleted, which leaves its outputs
# undriven, and so free. The format has no clocks, so every register must be on the rising edge of `clk`.
_SCRIPT = """
read_verilog -defer blocks.v {files}
hierarchy -top {name}_rules {parameters}
proc -noopt
flatten -noscopeinfo
select -assert-none a:hierconn
delete t:cotensor_*
{listings}
expose {marked} %% i:* %d
opt_expr -keepdc
wreduce -keepdc
opt_clean -purge
opt_merge -keepdc
select -assert-none t:$dff w:clk %co1:+[CLK] %d r:CLK_POLARITY<1
{cut}
{to_and_gates}
setundef -anyseq
write_aiger -ascii -symbols circuit.aag
"""


@dataclass(frozen=True)
class Harness:
    name: str
    parameters: Mapping[str, int]
    parts: tuple[str, ...] = ()
    """Other files of `HARNESSES` whose modules it uses."""
    cuts_products: bool = False
    """Products may be anything, except that the RTL's and the harness's agree if their operands are the same wires."""


@dataclass(frozen=True)
class _Model:
    circuit: Circuit
    marked: dict[str, dict[str, list[int]]]

    def bits(self, *marks: str) -> dict[str, int]:
        return {name: self.circuit.all(bits) for mark in marks for name, bits in self.marked[mark].items()}

    @property
    def assumed(self) -> int:
        return self.circuit.all(self.bits("assumption").values())


def _words(name: str) -> str:
    *place, last = name.split(".")
    return last.replace("_", " ") + "".join(f" ({part})" for part in place)


def _model(workbench: Workbench, folder: Path, harness: Harness, *, cut: bool) -> _Model:
    script = _SCRIPT.format(
        files=" ".join(f"{name}.v" for name in (harness.name, *harness.parts)),
        name=harness.name,
        parameters=" ".join(f"-chparam {name} {value}" for name, value in harness.parameters.items()),
        listings="\n".join(f"tee -q -o {mark}.txt select -list a:{mark}" for mark in _MARKS),
        marked=" ".join(f"a:{mark}" for mark in _MARKS),
        cut="cutpoint -noscopeinfo t:$mul" * cut,
        to_and_gates=TO_AND_GATES,
    )
    run_yosys(workbench, folder, script)
    circuit = Circuit()
    ports = circuit.read((folder / "circuit.aag").read_text())
    names = {mark: [n.partition("/")[2] for n in (folder / f"{mark}.txt").read_text().split()] for mark in _MARKS}
    return _Model(circuit, {mark: {name: ports[name] for name in sorted(names[mark])} for mark in _MARKS})


def _is_inductive(workbench: Workbench, folder: Path, model: _Model) -> bool:
    circuit, registers, assumed = model.circuit, model.circuit.registers, model.assumed
    claims = model.bits("rule", "lemma").values()
    held = circuit.all(bit for bit in claims if solvers.by_trying_all(circuit, bit ^ 1) is not False)

    def at_first(leaf: int) -> int:
        return initial if leaf in registers and (initial := registers[leaf].initial) is not None else leaf

    def a_cycle_later(leaf: int) -> int:
        return registers[leaf].next if leaf in registers else circuit.free()

    broken = circuit.both(assumed, held ^ 1)
    (base,), (later,) = (circuit.replaced([broken], leaf) for leaf in (at_first, a_cycle_later))
    step = circuit.all([assumed, held, later])
    return not solvers.by_sat(workbench, folder, circuit, circuit.both(base ^ 1, step ^ 1) ^ 1)


def _reaches_its_goals(workbench: Workbench, folder: Path, model: _Model) -> bool:
    circuit, reached = model.circuit, []
    for goal in model.bits("goal").values():
        before = circuit.free()
        reached.append(circuit.both(before ^ 1, goal ^ 1) ^ 1)
        circuit.registers[before] = Register(reached[-1], FALSE)
    search = solvers.from_power_on(workbench, folder, circuit, circuit.all(reached), model.assumed, SEARCH_CYCLES)
    return bool(reached and search.trace)


def _refutation(workbench: Workbench, folder: Path, model: _Model) -> Finding:
    circuit = model.circuit
    rules = {n: bit for n, bit in model.bits("rule").items() if solvers.by_trying_all(circuit, bit ^ 1) is not False}
    broken = circuit.all(rules.values()) ^ 1
    cycles, trace = solvers.from_power_on(workbench, folder, circuit, broken, model.assumed, SEARCH_CYCLES)
    if not trace:
        detail = f"the induction fails, though no rule is broken in the first {cycles} cycles"
        return Finding(Result.INCONCLUSIVE, detail, cycles=cycles)
    kept = circuit.evaluate([*rules.values()], trace[-1])
    name = next(name for name, value in zip(rules, kept, strict=True) if not value & 1)

    def values(leaves: dict[int, int]) -> dict[str, int]:
        return {
            shown.rpartition(".")[2]: sum((v & 1) << i for i, v in enumerate(circuit.evaluate(bits, leaves)))
            for shown, bits in model.marked["shown"].items()
        }

    last, before = values(trace[-1]), values(trace[max(cycles - 1, 0)])
    changes = (f"{n}={f'{before[n]:x}→' * (before[n] != value)}{value:x}" for n, value in last.items())
    return Finding(Result.FAIL, f'"{_words(name)}" is false in cycle {cycles}, with (in hex) {" ".join(changes)}')


def prove(workbench: Workbench, folder: Path, harness: Harness, verilog: str) -> Finding:
    """`folder` must be empty. It raises `CompileError` or `RunError` if a tool refuses or gives up."""
    (folder / "blocks.v").write_text(verilog)
    for path in HARNESSES.glob("*.v"):
        (folder / path.name).write_bytes(path.read_bytes())
    model = _model(workbench, folder, harness, cut=harness.cuts_products)
    if not _is_inductive(workbench, folder, model):
        # A cut point could make up a counterexample.
        exact = _model(workbench, folder, harness, cut=False) if harness.cuts_products else model
        return _refutation(workbench, folder, exact)
    if not _reaches_its_goals(workbench, folder, model):
        goals = "; ".join(map(_words, model.marked["goal"]))
        return Finding(Result.INCONCLUSIVE, f"the rules may hold vacuously, as no run was found with all of: {goals}")
    assumptions = tuple(f"assumed: {_words(name)}" for name in model.marked["assumption"])
    return Finding(Result.PASS, f"{len(model.marked['rule'])} rules hold in every cycle, by induction", assumptions)
