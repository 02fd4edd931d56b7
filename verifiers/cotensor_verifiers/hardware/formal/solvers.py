"""Ways to ask whether bits of a circuit can be true."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cotensor_tools.compilers import CompileError
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.hardware.yosys import run_abc
from cotensor_verifiers.hardware.formal.circuit import FALSE, TRUE, Circuit

EXHAUSTIVE_BITS = 16
SEARCH_CYCLES = 40
SOLVER_SECONDS = 300.0
# A limit on conflicts, unlike one on time, gives the same answer on a busy machine.
_SEARCH = f"bmc3 -g -F {SEARCH_CYCLES} -C 20000"


class Search(NamedTuple):
    cycles: int
    """How many from power-on were searched in full, with nothing found."""
    trace: list[dict[int, int]] | None
    """The value of every leaf in those cycles, and in the next, in which the bit is true."""


def never(circuit: Circuit, bit: int) -> bool:
    """It has few leaves, and is false for all their values. This suits a small multiplier, which SAT finds hard."""
    leaves = circuit.leaves([bit])
    if len(leaves) > EXHAUSTIVE_BITS:
        return False
    columns, trials = list[int](), 1
    for _ in leaves:
        columns = [column | column << trials for column in columns] + [((1 << trials) - 1) << trials]
        trials *= 2
    return circuit.evaluate([bit], dict(zip(leaves, columns, strict=True)))[0] == 0


class _PoweredOn(NamedTuple):
    bits: list[int]
    registers: dict[int, int]
    starts: list[int]


@dataclass(frozen=True)
class Solver:
    workbench: Workbench
    folder: Path
    circuit: Circuit

    def _ask(self, script: str, bits: Sequence[int], registers: Mapping[int, int]) -> tuple[str, list[int]]:
        content, inputs = self.circuit.write(bits, registers)
        (self.folder / "question.aig").write_bytes(content)
        printed = run_abc(self.workbench, self.folder, f"read question.aig; {script}", SOLVER_SECONDS)
        if not re.search(r"No output asserted in \d+ frames|was asserted in frame", printed):
            raise CompileError(f"ABC gave no answer: {printed.strip()[-200:]}")
        return printed, inputs

    def none_can_be_true(self, bits: Sequence[int]) -> bool:
        """In one cycle, from any state. What is learnt from each bit helps with the next."""
        idle = self.circuit.free()  # the command wants a register
        printed, _ = self._ask("bmc3 -g -F 1", [idle, *bits], {idle: FALSE})
        return "No output asserted in 1 frames" in printed

    def _powered_on(self, bits: Sequence[int], assumed: int) -> _PoweredOn:
        """ABC's registers start at zero, so each of ours becomes a choice of its own starting value at first."""
        circuit, ours = self.circuit, self.circuit.registers
        begun, broken = circuit.free(), circuit.free()
        starts = {old: circuit.free() if r.initial is None else r.initial for old, r in ours.items()}
        copies = {old: circuit.free() for old in ours}
        seen = {old: circuit.choose(begun, copies[old], starts[old]) for old in ours}
        assumed, *new = circuit.replaced([assumed, *(r.next for r in ours.values()), *bits], lambda b: seen.get(b, b))
        kept = circuit.both(assumed, broken ^ 1)
        registers = dict(zip(copies.values(), new, strict=False)) | {begun: TRUE, broken: kept ^ 1}
        return _PoweredOn([circuit.both(bit, kept) for bit in new[len(ours) :]], registers, [*starts.values()])

    def reached(self, bits: Sequence[int], assumed: int) -> list[bool]:
        """For each bit, whether a run was found that keeps to `assumed` and makes it true."""
        question = self._powered_on(bits, assumed)
        printed, _ = self._ask(f"{_SEARCH} -a", question.bits, question.registers)
        found = {int(number) for number in re.findall(r"Output +(\d+) was asserted", printed)}
        return [number in found for number in range(len(bits))]

    def search(self, bit: int, assumed: int) -> Search:
        """For the shortest run that keeps to `assumed` and makes the bit true. It stops at a cycle that is too hard."""
        question, registers = self._powered_on([bit], assumed), self.circuit.registers
        printed, inputs = self._ask(f"{_SEARCH}; write_cex -a answer.txt", question.bits, question.registers)
        if none := re.search(r"No output asserted in (\d+) frames", printed):
            return Search(int(none[1]), None)
        rows = (self.folder / "answer.txt").read_text().partition("#")[0].splitlines()[1:]
        given = [dict(zip(inputs, map(int, row), strict=True)) for row in rows]
        trace, state = [], self.circuit.evaluate(question.starts, given[0])
        for values in given:
            trace.append(values | {old: value & 1 for old, value in zip(registers, state, strict=True)})
            state = self.circuit.evaluate([register.next for register in registers.values()], trace[-1])
        return Search(len(trace) - 1, trace)
