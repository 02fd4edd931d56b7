"""Elaborates Verilog from pyverilog's syntax tree, and compares what it finds with the candidate."""

import operator
import tempfile
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from cotensor_tools.hardware.verilog import SRAM, TOP
from cotensor_world.accelerator.architecture import Architecture

Tree = Any
Parameters = tuple[tuple[str, int], ...]
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "Plus": operator.add,
    "Minus": operator.sub,
    "Times": operator.mul,
    "Divide": operator.floordiv,
    "Sll": operator.lshift,
    "LessThan": operator.lt,
    "GreaterThan": operator.gt,
    "Eq": operator.eq,
    "NotEq": operator.ne,
}
_PARSING = threading.Lock()


class StructureError(Exception):
    """The Verilog is not what the candidate describes."""


class Port(NamedTuple):
    direction: str
    width: int


class Module(NamedTuple):
    ports: dict[str, Port]
    instances: Counter[tuple[str, Parameters]]
    """All that lie beneath it, by module and the parameters that were set."""


@cache
def _parser() -> Any:
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory(prefix="cotensor-") as folder:
        from pyverilog.vparser.parser import VerilogParser

        return VerilogParser(outputdir=folder, debug=False)


def _kind(node: Tree) -> str:
    return type(node).__name__


def _value(node: Tree, names: Mapping[str, int]) -> int:
    match _kind(node):
        case "Rvalue":
            return _value(node.var, names)
        case "IntConst":
            digits = node.value.rpartition("'")[2].lstrip("s")
            return int(digits) if digits.isdigit() else int(digits[1:], {"b": 2, "d": 10, "h": 16}[digits[0]])
        case "Identifier" if node.name in names:
            return names[node.name]
        case "Partselect":
            high, low = _value(node.msb, names), _value(node.lsb, names)
            return _value(node.var, names) % (2 << high) >> low
        case "Cond":
            return _value(node.true_value if _value(node.cond, names) else node.false_value, names)
        case "SystemCall" if node.syscall == "clog2":
            return (_value(node.args[0], names) - 1).bit_length()
        case kind if kind in _OPERATORS:
            return int(_OPERATORS[kind](_value(node.left, names), _value(node.right, names)))
    raise StructureError(f"a {_kind(node)} stands where a constant is needed")


class _Elaborator:
    def __init__(self, verilog: str) -> None:
        from pyverilog.vparser.parser import ParseError

        try:
            with _PARSING:
                _parser().lexer.reset_lineno()
                tree = _parser().parse(verilog)
        except ParseError as error:
            raise StructureError(f"it does not parse: {str(error).strip()}") from None
        self._definitions = {definition.name: definition for definition in tree.description.definitions}
        self.module = cache(self._module)

    def _module(self, name: str, given: Parameters) -> Module:
        if name not in self._definitions:
            raise StructureError(f"there is no module {name}")
        definition, names = self._definitions[name], dict(given)
        for parameter in (item for declaration in definition.paramlist.params for item in declaration.list):
            names.setdefault(parameter.name, _value(parameter.value, names))
        ports = {}
        for port in (item.first for item in definition.portlist.ports):
            width = _value(port.width.msb, names) - _value(port.width.lsb, names) + 1 if port.width else 1
            ports[port.name] = Port(_kind(port).lower(), width)
        instances = Counter[tuple[str, Parameters]]()
        for instance, count in Counter(self._instances(definition.items, names)).items():
            instances.update(
                {inner: count * n for inner, n in (self.module(*instance).instances + Counter([instance])).items()}
            )
        return Module(ports, instances)

    def _instances(self, items: Tree, outer: Mapping[str, int]) -> Iterator[tuple[str, Parameters]]:
        names = dict(outer)
        for item in items:
            match _kind(item):
                case "Decl":
                    for constant in (part for part in item.list if _kind(part) == "Localparam"):
                        if constant.width is None:  # a sized one is data, and shapes nothing
                            names[constant.name] = _value(constant.value, names)
                case "GenerateStatement":
                    yield from self._instances(item.items, names)
                case "Block":
                    yield from self._instances(item.statements, names)
                case "IfStatement":
                    branch = item.true_statement if _value(item.cond, names) else item.false_statement
                    yield from self._instances([branch] * (branch is not None), names)
                case "ForStatement":
                    counter = item.pre.left.var.name
                    scope = names | {counter: _value(item.pre.right, names)}
                    while _value(item.cond, scope):
                        yield from self._instances([item.statement], scope)
                        scope[counter] = _value(item.post.right, scope)
                case "InstanceList":
                    yield from (self._instance(instance, names) for instance in item.instances)

    def _instance(self, instance: Tree, names: Mapping[str, int]) -> tuple[str, Parameters]:
        given = tuple((argument.paramname, _value(argument.argname, names)) for argument in instance.parameterlist)
        connected = {argument.portname for argument in instance.portlist if argument.argname is not None}
        if odd := sorted(connected ^ self.module(instance.module, given).ports.keys()):
            raise StructureError(f"port {odd[0]} of instance {instance.name} is unconnected, or does not exist")
        return instance.module, given


@lru_cache(maxsize=16)
def elaborate(verilog: str) -> Callable[[str, Parameters], Module]:
    """A function from a module's name and parameters to what it is. Either may raise `StructureError`."""
    return _Elaborator(verilog).module


def _expected_ports(bus_bits: int) -> dict[str, Port]:
    inputs = dict.fromkeys(
        ("clk", "reset", "start", "arready", "rvalid", "rid", "rlast", "awready", "wready", "bvalid"), 1
    )
    inputs |= {"program_address": 32, "counter_select": 3, "rdata": bus_bits, "rresp": 2, "bresp": 2}
    inputs |= {f"{unit}_count": 20 for unit in ("load", "execute", "store")}
    outputs = dict.fromkeys(("busy", "error", "arid", "rready", "wvalid", "wlast", "bready"), 1)
    outputs |= {"counter_value": 48, "wdata": bus_bits, "wstrb": bus_bits // 8}
    address = {"valid": 1, "addr": 32, "len": 8, "size": 3, "burst": 2}
    outputs |= {channel + name: width for channel in ("ar", "aw") for name, width in address.items()}
    return {n: Port(way, w) for way, widths in (("input", inputs), ("output", outputs)) for n, w in widths.items()}


@lru_cache(maxsize=16)
def check_structure(verilog: str, hardware: Architecture) -> str:
    """What was found. It raises `StructureError` at the first difference."""
    top, wanted = elaborate(verilog)(TOP, ()), _expected_ports(hardware.bus_bits)
    for name in sorted(top.ports.keys() | wanted.keys()):
        if top.ports.get(name) != wanted.get(name):
            found, right = (
                f"an {p.direction} of {p.width} bits" if (p := side.get(name)) else "absent"
                for side in (top.ports, wanted)
            )
            raise StructureError(f"port {name} is {found}, and should be {right}")
    counts, memories, expected = Counter[str](), Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    for (module, given), count in top.instances.items():
        counts[module] += count
        if module == SRAM:
            memories[dict(given)["WIDTH"], dict(given)["DEPTH"]] += count
    cell = "cotensor_os_cell" if hardware.output_stationary else "cotensor_ws_cell"
    for module, count in (
        (cell, hardware.cells),
        ("cotensor_mac", hardware.cells),
        ("cotensor_requantiser", hardware.store_lanes),
    ):
        if counts[module] != count:
            raise StructureError(f"it has {counts[module]} of {module}, and should have {count}")
    for macros in hardware.memories:
        expected[macros.width, macros.depth] += macros.instances
    for width, depth in sorted((memories - expected) + (expected - memories)):
        raise StructureError(
            f"it has {memories[width, depth]} SRAMs of {depth} × {width} bits, and should have {expected[width, depth]}"
        )
    return f"{len(wanted)} ports, {hardware.cells} cells and {memories.total()} SRAMs, as the candidate says"
