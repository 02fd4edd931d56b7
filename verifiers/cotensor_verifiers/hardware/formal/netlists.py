"""Proves that a hierarchical netlist does what its RTL does, one distinct module at a time.

Synthesis keeps the names of registers and instances, so what is left to compare is combinational: from equal inputs,
registers and outputs of instances, both must give equal outputs, next states, clocks and inputs of instances.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from cotensor_tools.hardware.synthesis import cells
from cotensor_tools.hardware.verilog import SRAM, TOP
from cotensor_tools.hardware.workbench import Workbench
from cotensor_tools.hardware.yosys import run_yosys
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.hardware.formal import blif
from cotensor_verifiers.hardware.formal.circuit import FALSE, TRUE, Circuit
from cotensor_verifiers.hardware.formal.keeping import kept
from cotensor_verifiers.hardware.formal.solvers import Solver
from cotensor_world.device import Library
from cotensor_world.records import Result
from cotensor_world.values import digest

_TRUSTED = ("Yosys's reading of the RTL and its expansion of arithmetic, which both sides share", "the SRAM macros")
_LISTED = 12
# A solver cannot match two multipliers of unlike structure, so products are expanded as synthesis expands them.
_RTL = f"""
read_verilog -defer design.v
hierarchy -check -top {TOP}
blackbox *{SRAM}*
proc
opt_expr -fine
opt_clean
wreduce
alumacc
opt_clean
techmap
opt_expr
opt_clean
write_blif -blackbox -cname rtl.blif
design -reset
"""
_LIBRARY = "read_liberty -ignore_miss_func -ignore_miss_dir -ignore_miss_data_latch cells.lib"
# Some libraries have only flip-flops with a set or a reset, which synthesis ties off.
_GATES = f"""
read_verilog netlist.v
hierarchy -check -top {TOP}
proc -noopt
async2sync t:$_DFFSR* t:$_DFF_???_
simplemap
write_blif -blackbox -cname gates.blif
"""
Models = Mapping[str, blif.Model]


class _Comparison:
    """One module from both sides, in one circuit."""

    def __init__(self, rtl: Models, gates: Models, name: str) -> None:
        self._rtl, self._gates, self._name, self.circuit = rtl, gates, name, Circuit()
        self._ours, self._theirs = (blif.Flattened(side, name, rtl.keys() & gates.keys()) for side in (rtl, gates))
        self._shared = defaultdict[str, int](self.circuit.free)
        self._states = {net: self.circuit.free() for net in self._theirs.flops}
        self._flops = {bit: self._theirs.flops[net] for net, bit in self._states.items()}
        self._their_bit = self._build(self._theirs, self._states)
        # Synthesis may merge equal registers, or make one a constant. Either way the name survives.
        named = {net: self._their_bit(net) for net in self._ours.flops if self._theirs.drives(net)}
        self._matched = {net: bit for net, bit in named.items() if bit in (FALSE, TRUE) or bit & ~1 in self._flops}
        self._our_bit = self._build(self._ours, self._matched)
        self.beneath = sorted({instance.kind for instance in self._ours.instances.values()})

    def _build(self, side: blif.Flattened, states: Mapping[str, int]) -> Callable[[str], int]:
        def leaf(net: str) -> int:
            if net in side.sources:
                return self._shared[side.sources[net]]
            return states[net] if net in states else self.circuit.free()

        return side.build(self.circuit, leaf)

    def _structural_difference(self) -> str | None:
        ours, theirs = self._rtl[self._name], self._gates[self._name]
        if (set(ours.inputs), set(ours.outputs)) != (set(theirs.inputs), set(theirs.outputs)):
            return "the ports differ"
        a, b = ({(place, it.kind) for place, it in side.instances.items()} for side in (self._ours, self._theirs))
        return f"instance {min(a ^ b)[0]} is not the same in both" if a != b else None

    def _pairs(self) -> Iterator[tuple[str, int, int]]:
        ours, theirs = self._our_bit, self._their_bit
        for net in self._rtl[self._name].outputs:
            yield f"output {net}", ours(net), theirs(net)
        for place, instance in self._ours.instances.items():
            for pin in self._rtl[instance.kind].inputs:
                a, b = (it.pins.get(pin, f"{place} {pin}") for it in (instance, self._theirs.instances[place]))
                yield f"input {pin} of {place}", ours(a), theirs(b)
        for net, bit in self._matched.items():
            mine, flop = self._ours.flops[net], self._flops.get(bit & ~1)
            yield f"the next {net}", ours(mine.data), theirs(flop.data) ^ bit & 1 if flop else bit
            if flop:
                yield f"the clock of {net}", ours(mine.clock) ^ mine.falling, theirs(flop.clock) ^ flop.falling

    def difference(self, workbench: Workbench, folder: Path) -> tuple[Result, str] | None:
        if found := self._structural_difference():
            return Result.FAIL, found
        circuit, pairs = self.circuit, [pair for pair in self._pairs() if pair[1] != pair[2]]
        differences = [circuit.choose(ours, theirs ^ 1, theirs) for _, ours, theirs in pairs]
        if (values := Solver(workbench, folder, circuit).sweep(differences)) is None:
            return None
        what, ours, theirs = pairs[[value & 1 for value in circuit.evaluate(differences, values)].index(1)]
        leaves = set(circuit.leaves([ours, theirs]))
        for net in self._ours.flops.keys() - self._matched.keys():
            if self._our_bit(net) in leaves:
                return Result.INCONCLUSIVE, f"no register of the gates has the name {net}"
        read = {name: bit for name, bit in (self._shared | self._matched).items() if bit & ~1 in leaves}
        value, *given = (value & 1 for value in circuit.evaluate([ours, *read.values()], values))
        high = [name for name, one in zip(read, given, strict=True) if one]
        listed = ", ".join(high[:_LISTED]) + f" and {len(high) - _LISTED} more" * (len(high) > _LISTED)
        when = f"just these are 1: {listed}" if high else "all that it depends on is 0"
        return Result.FAIL, f"{what} is {value} in the RTL and {1 - value} in the gates, when {when}"


def _compare(workbench: Workbench, folder: Path, rtl: Models, gates: Models) -> Finding:
    names = [TOP]
    for name in names:
        comparison = _Comparison(rtl, gates, name)
        if difference := comparison.difference(workbench, folder):
            return Finding(difference[0], f"in {re.findall(r'cotensor_[a-z_]+', name)[0]}, {difference[1]}")
        names += [kind for kind in comparison.beneath if kind not in names and not rtl[kind].opaque]
    detail = f"the gates of all {len(names)} distinct modules equal their RTL, in every state"
    return Finding(Result.PASS, detail, _TRUSTED)


def equivalence(workbench: Workbench, verilog: str, netlist: Path, library: Library | None) -> Finding:
    """`netlist` is what synthesis made of `verilog`, in the cells of `library` if there is one."""
    content = netlist.read_bytes()

    def find(folder: Path) -> Finding:
        (folder / "design.v").write_text(verilog)
        (folder / "netlist.v").write_bytes(content)
        if library:
            (folder / "cells.lib").write_bytes(cells(workbench, library))
        run_yosys(workbench, folder, _RTL + _LIBRARY * bool(library) + _GATES)
        with (folder / "rtl.blif").open() as rtl, (folder / "gates.blif").open() as gates:
            return _compare(workbench, folder, blif.read(rtl), blif.read(gates))

    return kept(workbench, [verilog, digest(content), library.digest if library else ""], find)
