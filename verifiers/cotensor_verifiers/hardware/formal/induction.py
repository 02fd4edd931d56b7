"""Proves a harness by induction over one cycle.

A harness instantiates the RTL, and marks wires of its own with attributes:

- `rule`: it is true in every cycle. This is the specification.
- `lemma`: so is this, which the induction needs. If one is false the proof is lost, but the RTL may still be right.
- `assumption`: only runs in which it is always true are considered.
- `goal`: some such run must make it true, or the assumptions leave too little to prove.
- `shown`: a counterexample gives its value.

It reads a wire within the RTL by declaring that one's full name with the attribute `hierconn`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.hardware.yosys import run_yosys
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.hardware.formal.circuit import TRUE, Circuit
from cotensor_verifiers.hardware.formal.solvers import Solver, example, never
from cotensor_world.records import Result

HARNESSES = Path(__file__).parent / "harnesses"
_MARKS = ("rule", "lemma", "assumption", "goal", "shown")
_DIRECT = ("add", "sub", "eq", "ne", "lt", "le", "gt", "ge", "mux", "logic_and", "logic_or", "logic_not", "reduce_bool")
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
techmap {direct}
aigmap
setundef -undriven -anyseq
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
    solver: Solver
    marked: dict[str, dict[str, list[int]]]

    @property
    def circuit(self) -> Circuit:
        return self.solver.circuit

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
        direct=" ".join(f"-dont_map ${kind}" for kind in _DIRECT),
    )
    run_yosys(workbench, folder, script)
    circuit = Circuit()
    ports = circuit.read((folder / "circuit.aag").read_text())
    names = {mark: [n.partition("/")[2] for n in (folder / f"{mark}.txt").read_text().split()] for mark in _MARKS}
    marked = {mark: {name: ports[name] for name in sorted(names[mark])} for mark in _MARKS}
    return _Model(Solver(workbench, folder, circuit), marked)


def _unsettled(model: _Model, *marks: str) -> dict[str, int]:
    return {name: bit for name, bit in model.bits(*marks).items() if not never(model.circuit, bit ^ 1)}


def _not_inductive(model: _Model) -> list[str]:
    """The claims that can be false at power-on, or a cycle after all were true. No other can be the first to fail."""
    circuit, registers, claims = model.circuit, model.circuit.registers, _unsettled(model, "rule", "lemma")
    bits = [model.assumed, *claims.values()]

    def at_first(leaf: int) -> int:
        return initial if leaf in registers and (initial := registers[leaf].initial) is not None else leaf

    def a_cycle_later(leaf: int) -> int:
        return registers[leaf].next if leaf in registers else circuit.free()

    names, failures = [], []
    for moment, before in ((at_first, TRUE), (a_cycle_later, circuit.all(bits))):
        assumed, *held = circuit.replaced(bits, moment)
        for name, bit in sorted(zip(claims, held, strict=True), key=lambda claim: len(circuit.cone([claim[1]]))):
            names.append(name)
            failures.append(circuit.all([before, assumed, bit ^ 1]))
    return sorted({names[position] for position in model.solver.possible(failures)})


def _first_false(model: _Model, claims: Mapping[str, int], leaves: Mapping[int, int]) -> str | None:
    values = model.circuit.evaluate([*claims.values()], leaves)
    return next((name for name, value in zip(claims, values, strict=True) if not value & 1), None)


def _counterexample(model: _Model, rule: str, trace: list[dict[int, int]]) -> str:
    def shown(leaves: dict[int, int]) -> dict[str, int]:
        return {
            name.rpartition(".")[2]: sum((v & 1) << i for i, v in enumerate(model.circuit.evaluate(bits, leaves)))
            for name, bits in model.marked["shown"].items()
        }

    before, last = shown(trace[-2:][0]), shown(trace[-1])
    changes = (f"{name}={f'{before[name]:x}→' * (before[name] != value)}{value:x}" for name, value in last.items())
    return f'"{_words(rule)}" is false in cycle {len(trace) - 1}, with (in hex) {" ".join(changes)}'


def _broken_at_once(model: _Model) -> str | None:
    for name, rule in model.bits("rule").items():
        if (values := example(model.circuit, model.circuit.both(model.assumed, rule ^ 1))) is not None:
            return _counterexample(model, name, [values])
    return None


def _refutation(model: _Model, suspects: list[str]) -> Finding:
    """Runs to the first claim that fails. If that is only a lemma, a broken rule is likely to be near."""
    rules, claims = _unsettled(model, "rule"), model.bits("rule", "lemma")
    cycles, trace = model.solver.search([claims[name] ^ 1 for name in suspects], model.assumed)
    unproved = (trace and _first_false(model, claims, trace[-1])) or suspects[0]
    if trace and not _first_false(model, rules, trace[-1]):
        rest = model.solver.search([bit ^ 1 for bit in rules.values()], model.assumed, trace[-1]).trace
        trace = rest and trace[:-1] + rest
    if trace and (rule := _first_false(model, rules, trace[-1])):
        return Finding(Result.FAIL, _counterexample(model, rule, trace))
    detail = f'"{_words(unproved)}" could not be proved, though no rule is broken in the first {cycles} cycles'
    return Finding(Result.INCONCLUSIVE, detail, cycles=cycles)


def prove(workbench: Workbench, harness: Harness, verilog: str, folder: Path) -> Finding:
    """`folder` must be empty. It raises `CompileError` or `RunError` if a tool refuses or gives up."""
    (folder / "blocks.v").write_text(verilog)
    for path in HARNESSES.glob("*.v"):
        (folder / path.name).write_bytes(path.read_bytes())
    model = _model(workbench, folder, harness, cut=harness.cuts_products)
    if not model.circuit.registers and (counterexample := _broken_at_once(model)):
        return Finding(Result.FAIL, counterexample)
    if suspects := _not_inductive(model):
        # A cut point could make up a counterexample.
        return _refutation(_model(workbench, folder, harness, cut=False) if harness.cuts_products else model, suspects)
    goals = model.bits("goal")
    reached = model.solver.reached([*goals.values()], model.assumed)
    for position, name in enumerate(goals):
        if position not in reached:
            return Finding(Result.INCONCLUSIVE, f'the rules may hold vacuously: no run was found with "{_words(name)}"')
    assumptions = tuple(f"assumed: {_words(name)}" for name in model.marked["assumption"])
    return Finding(Result.PASS, f"{len(model.marked['rule'])} rules hold in every cycle, by induction", assumptions)
