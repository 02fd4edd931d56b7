"""A circuit of two-input ANDs and inverters, read from Yosys and written for ABC in the AIGER format.

A bit is twice its node's number, plus one if it is inverted. Node 0 is false.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

FALSE, TRUE = 0, 1
_SYMBOL = re.compile(r"([io])(\d+) (.*?)(?:\[(\d+)\])?$")


class Register(NamedTuple):
    next: int
    initial: int | None
    """None if it may start as anything."""


class Circuit:
    def __init__(self) -> None:
        self._gates: list[tuple[int, int] | None] = [None]
        self._known: dict[tuple[int, int], int] = {}
        self.registers: dict[int, Register] = {}
        """By the bit that each drives."""

    def free(self) -> int:
        self._gates.append(None)
        return 2 * len(self._gates) - 2

    def both(self, a: int, b: int) -> int:
        a, b = pair = (a, b) if a < b else (b, a)
        if a == FALSE or a == b ^ 1:
            return FALSE
        if a in (TRUE, b):
            return b
        if (bit := self._known.get(pair)) is None:
            bit = self._known[pair] = 2 * len(self._gates)
            self._gates.append(pair)
        return bit

    def all(self, bits: Iterable[int]) -> int:
        return reduce(self.both, bits, TRUE)

    def choose(self, condition: int, then: int, otherwise: int) -> int:
        return self.both(self.both(condition, then) ^ 1, self.both(condition ^ 1, otherwise) ^ 1) ^ 1

    def read(self, text: str) -> dict[str, list[int]]:
        """Adds an ASCII file's gates. It gives the bits of each input and output, lowest first."""
        header, *lines = text.splitlines()
        nodes, *counts = map(int, header.split()[1:6])
        rows = iter(lines)
        inputs, registers, outputs, gates = ([[*map(int, next(rows).split())] for _ in range(n)] for n in counts)
        new = [FALSE] * (nodes + 1)
        for row in inputs + registers:
            new[row[0] >> 1] = self.free()
        for bit, a, b in gates:
            new[bit >> 1] = self.both(new[a >> 1] ^ a & 1, new[b >> 1] ^ b & 1)
        for bit, after, *initial in registers:
            start = None if initial == [bit] else sum(initial)
            self.registers[new[bit >> 1]] = Register(new[after >> 1] ^ after & 1, start)
        ports: dict[str, dict[int, int]] = {}
        for way, position, name, index in (found.groups() for row in rows if (found := _SYMBOL.match(row))):
            (bit,) = (inputs if way == "i" else outputs)[int(position)]
            ports.setdefault(name, {})[int(index or 0)] = new[bit >> 1] ^ bit & 1
        return {name: [bits[index] for index in sorted(bits)] for name, bits in ports.items()}

    def cone(self, bits: Iterable[int], through: Mapping[int, int] | None = None) -> list[int]:
        """The nodes that these depend on, each after those that feed it. `through` leads on from some leaves."""
        seen, waiting = {0}, [bit >> 1 for bit in bits]
        while waiting:
            if (node := waiting.pop()) in seen:
                continue
            seen.add(node)
            if gate := self._gates[node]:
                waiting += gate[0] >> 1, gate[1] >> 1
            elif through and 2 * node in through:
                waiting.append(through[2 * node] >> 1)
        return sorted(seen)[1:]

    def leaves(self, bits: Iterable[int]) -> list[int]:
        return [2 * node for node in self.cone(bits) if not self._gates[node]]

    def replaced(self, bits: Sequence[int], leaf: Callable[[int], int]) -> list[int]:
        """The same logic, on what `leaf` gives for each input and register."""
        new = {0: FALSE}
        for node in self.cone(bits):
            gate = self._gates[node]
            new[node] = self.both(*(new[bit >> 1] ^ bit & 1 for bit in gate)) if gate else leaf(2 * node)
        return [new[bit >> 1] ^ bit & 1 for bit in bits]

    def evaluate(self, bits: Sequence[int], leaves: Mapping[int, int]) -> list[int]:
        """Each binary digit of the values is a separate trial. A leaf that is not given is false."""
        values = {0: 0}
        for node in self.cone(bits):
            if gate := self._gates[node]:
                a, b = gate
                values[node] = (values[a >> 1] ^ -(a & 1)) & (values[b >> 1] ^ -(b & 1))
            else:
                values[node] = leaves.get(2 * node, 0)
        return [values[bit >> 1] ^ -(bit & 1) for bit in bits]

    def write(self, outputs: Sequence[int], nexts: Mapping[int, int]) -> tuple[bytes, list[int]]:
        """A binary file, and its inputs: every leaf but those in `nexts`, which are registers that start at zero."""
        nodes = self.cone(outputs, nexts)
        registers = [node for node in nodes if 2 * node in nexts]
        gates = {node: gate for node in nodes if (gate := self._gates[node])}
        inputs = sorted(set(nodes).difference(registers, gates))
        new = {node: 2 * number for number, node in enumerate([0, *inputs, *registers, *gates])}
        listed = [*(nexts[2 * node] for node in registers), *outputs]
        text = f"aig {len(nodes)} {len(inputs)} {len(registers)} {len(outputs)} {len(gates)}\n"
        content = bytearray((text + "".join(f"{new[bit >> 1] ^ bit & 1}\n" for bit in listed)).encode())
        for node, gate in gates.items():
            low, high = sorted(new[bit >> 1] ^ bit & 1 for bit in gate)
            for step in (new[node] - high, high - low):
                while step > 127:
                    content.append(step & 127 | 128)
                    step >>= 7
                content.append(step)
        return bytes(content), [2 * node for node in inputs]
