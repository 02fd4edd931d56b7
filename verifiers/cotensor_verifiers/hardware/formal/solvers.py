"""Three ways to ask whether a bit of a circuit can be true."""

import re
from pathlib import Path
from typing import NamedTuple

from cotensor_tools.compilers import CompileError
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.hardware.yosys import run_abc
from cotensor_verifiers.hardware.formal.circuit import FALSE, TRUE, Circuit, Register

EXHAUSTIVE_BITS = 16
SOLVER_SECONDS = 300.0
_CONFLICTS = 20_000


class Search(NamedTuple):
    cycles: int
    """How many from power-on were searched in full."""
    trace: list[dict[int, int]] | None
    """The value of every leaf in each cycle, up to the first in which the bit is true."""


def by_trying_all(circuit: Circuit, bit: int) -> bool | None:
    """None if it depends on too many leaves. This suits a small multiplier, which a SAT solver finds hard."""
    leaves = circuit.leaves([bit])
    if len(leaves) > EXHAUSTIVE_BITS:
        return None
    columns, trials = list[int](), 1
    for _ in leaves:
        columns = [column | column << trials for column in columns] + [((1 << trials) - 1) << trials]
        trials *= 2
    return circuit.evaluate([bit], dict(zip(leaves, columns, strict=True)))[0] != 0


def by_sat(workbench: Workbench, folder: Path, circuit: Circuit, bit: int) -> bool:
    """In one cycle, from any state."""
    if bit in (FALSE, TRUE):
        return bit == TRUE
    (folder / "question.aig").write_bytes(circuit.write([bit], clocked=False)[0])
    printed = run_abc(workbench, folder, "&read question.aig; &kissat", SOLVER_SECONDS)
    if not (answer := re.search(r"Result: (Uns|S)atisfiable", printed)):
        raise CompileError(f"ABC gave no answer: {printed.strip()[-200:]}")
    return answer[1] == "S"


def from_power_on(workbench: Workbench, folder: Path, circuit: Circuit, bit: int, assumed: int, cycles: int) -> Search:
    """In a run that has kept to `assumed` so far. The search stops early if a cycle is too hard."""
    # ABC's registers start at zero. Ours become a choice, in the first cycle, of their own starting value.
    begun, broken = circuit.free(), circuit.free()
    starts = {old: circuit.free() if r.initial is None else r.initial for old, r in circuit.registers.items()}
    copies = {old: circuit.free() for old in starts}
    seen = {old: circuit.choose(begun, copies[old], starts[old]) for old in starts}
    nexts = [circuit.registers[old].next for old in starts]
    wanted, assumed, *nexts = circuit.replaced([bit, assumed, *nexts], lambda leaf: seen.get(leaf, leaf))
    kept = circuit.both(assumed, broken ^ 1)
    registers = dict(zip(copies.values(), nexts, strict=True)) | {begun: TRUE, broken: kept ^ 1}
    if (wanted := circuit.both(wanted, kept)) == FALSE:
        return Search(cycles, None)
    ours, circuit.registers = circuit.registers, {new: Register(after, FALSE) for new, after in registers.items()}
    content, inputs = circuit.write([wanted], clocked=True)
    circuit.registers = ours

    (folder / "question.aig").write_bytes(content)
    script = f"read question.aig; bmc3 -g -F {cycles} -C {_CONFLICTS}; write_cex -a answer.txt"
    printed = run_abc(workbench, folder, script, SOLVER_SECONDS)
    if none := re.search(r"No output asserted in (\d+) frames", printed):
        return Search(int(none[1]), None)
    if not (found := re.search(r"was asserted in frame +(\d+)", printed)):
        raise CompileError(f"ABC gave no answer: {printed.strip()[-200:]}")
    rows = (folder / "answer.txt").read_text().partition("#")[0].splitlines()[1:] + [""] * cycles
    given = [dict(zip(inputs, map(int, row), strict=False)) for row in rows[: int(found[1]) + 1]]
    trace, state = [], circuit.evaluate([*starts.values()], given[0])
    for values in given:
        trace.append(values | {old: value & 1 for old, value in zip(ours, state, strict=True)})
        state = circuit.evaluate([register.next for register in ours.values()], trace[-1])
    return Search(int(found[1]), trace)
