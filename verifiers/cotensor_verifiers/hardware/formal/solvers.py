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
_CONFLICTS = 10_000
"""Unlike a limit on time, this gives the same answer on a busy machine."""
_FOUND = r"Output +(\d+) .*?was asserted"


class Search(NamedTuple):
    cycles: int
    """How many were searched in full, with nothing found."""
    trace: list[dict[int, int]] | None
    """The value of every leaf in those cycles, and in the next, in which the bit is true."""


def _truth_table(circuit: Circuit, bit: int) -> tuple[list[int], int] | None:
    """Its leaves, and its value for each number that they spell, if they are few. This suits a small multiplier."""
    leaves = circuit.leaves([bit])
    if len(leaves) > EXHAUSTIVE_BITS:
        return None
    columns, trials = list[int](), 1
    for _ in leaves:
        columns = [column | column << trials for column in columns] + [((1 << trials) - 1) << trials]
        trials *= 2
    return leaves, circuit.evaluate([bit], dict(zip(leaves, columns, strict=True)))[0] & (1 << trials) - 1


def never(circuit: Circuit, bit: int) -> bool:
    """It is false for all values of its few leaves."""
    return (table := _truth_table(circuit, bit)) is not None and table[1] == 0


def example(circuit: Circuit, bit: int) -> dict[int, int] | None:
    """Values of its few leaves that make it true."""
    leaves, column = _truth_table(circuit, bit) or ([], 0)
    return {leaf: column.bit_length() - 1 >> place & 1 for place, leaf in enumerate(leaves)} if column else None


class _PoweredOn(NamedTuple):
    bits: list[int]
    registers: dict[int, int]
    starts: list[int]


@dataclass(frozen=True)
class Solver:
    workbench: Workbench
    folder: Path
    circuit: Circuit

    def _ask(self, script: str, answers: str, bits: Sequence[int], nexts: Mapping[int, int]) -> tuple[str, list[int]]:
        content, inputs = self.circuit.write(bits, nexts)
        (self.folder / "question.aig").write_bytes(content)
        printed = run_abc(self.workbench, self.folder, script, SOLVER_SECONDS)
        if not re.search(answers, printed):
            raise CompileError(f"ABC gave no answer: {' '.join(printed.split())[-200:]}")
        return printed, inputs

    def _values(self, inputs: Sequence[int]) -> list[dict[int, int]]:
        rows = (self.folder / "answer.txt").read_text().partition("#")[0].splitlines()[1:]
        return [dict(zip(inputs, map(int, row), strict=True)) for row in rows]

    def possible(self, bits: Sequence[int]) -> list[int]:
        """The positions of those that can be true in one cycle, from any state. Each helps the solver with the next."""
        idle = self.circuit.free()  # the command wants a register
        script, answers = "read question.aig; bmc3 -g -F 1", f"No output asserted in 1 frames|{_FOUND}"
        found, start = [], 0
        while hit := re.search(_FOUND, self._ask(script, answers, [*bits[start:], idle], {idle: FALSE})[0]):
            found.append(start + int(hit[1]))
            start = found[-1] + 1
        return found

    def sweep(self, bits: Sequence[int]) -> dict[int, int] | None:
        """Values of the leaves that make a bit true, if any do. It merges equal nodes, which suits a comparison."""
        if not any(bits):
            return None
        if any(value & 1 for value in self.circuit.evaluate(bits, {})):
            return {}
        printed, _ = self._ask("&read question.aig; &cec -m", "are equivalent|are NOT EQUIVALENT", bits, {})
        if "are equivalent" in printed:
            return None
        script = "read question.aig; orpos; iprove; write_cex -a answer.txt"
        return self._values(self._ask(script, r"\bSATISFIABLE", bits, {})[1])[0]

    def _powered_on(self, bits: Sequence[int], assumed: int, state: Mapping[int, int] | None = None) -> _PoweredOn:
        """ABC's registers start at zero, so each of ours becomes a choice of its own starting value at first."""
        circuit, ours = self.circuit, self.circuit.registers
        begun, broken = circuit.free(), circuit.free()
        known = state or {old: register.initial for old, register in ours.items() if register.initial is not None}
        starts = {old: known[old] if old in known else circuit.free() for old in ours}
        copies = {old: circuit.free() for old in ours}
        seen = {old: circuit.choose(begun, copies[old], starts[old]) for old in ours}
        assumed, *new = circuit.replaced([assumed, *(r.next for r in ours.values()), *bits], lambda b: seen.get(b, b))
        kept = circuit.both(assumed, broken ^ 1)
        registers = dict(zip(copies.values(), new, strict=False)) | {begun: TRUE, broken: kept ^ 1}
        return _PoweredOn([circuit.both(bit, kept) for bit in new[len(ours) :]], registers, [*starts.values()])

    def _search(self, ending: str, question: _PoweredOn) -> tuple[str, list[int]]:
        script = f"read question.aig; bmc3 -F {SEARCH_CYCLES} {ending}"
        answers = f"No output asserted in|Explored all reachable states|{_FOUND}"
        return self._ask(script, answers, question.bits, question.registers)

    def reached(self, bits: Sequence[int], assumed: int) -> list[int]:
        """The positions of those that some run from power-on was found to make true, while keeping to `assumed`."""
        printed, _ = self._search("-a", self._powered_on(bits, assumed))  # ABC can crash if -g goes with this
        return [int(position) for position in re.findall(_FOUND, printed)]

    def search(self, bits: Sequence[int], assumed: int, state: Mapping[int, int] | None = None) -> Search:
        """For the shortest such run to any of them, or one from `state`. It stops at a cycle that is too hard."""
        question, registers = self._powered_on(bits, assumed, state), self.circuit.registers
        printed, inputs = self._search(f"-g -C {_CONFLICTS}; write_cex -a answer.txt", question)
        if not re.search(_FOUND, printed):
            searched = re.search(r"No output asserted in (\d+) frames", printed)
            return Search(int(searched[1]) if searched else SEARCH_CYCLES, None)
        given = self._values(inputs)
        trace, held = [], self.circuit.evaluate(question.starts, given[0])
        for values in given:
            trace.append(values | {old: value & 1 for old, value in zip(registers, held, strict=True)})
            held = self.circuit.evaluate([register.next for register in registers.values()], trace[-1])
        return Search(len(trace) - 1, trace)
