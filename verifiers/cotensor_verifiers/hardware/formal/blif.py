"""Reads hierarchical gates from the BLIF that Yosys writes, and builds one module of them into a circuit."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cotensor_tools.compilers import CompileError
from cotensor_verifiers.hardware.formal.circuit import Circuit


class Table(NamedTuple):
    inputs: list[str]
    rows: list[str]
    """Where it is true. Each has a 0, a 1 or a dash for every input."""


class Flop(NamedTuple):
    data: str
    clock: str
    falling: bool


@dataclass
class Instance:
    kind: str
    pins: dict[str, str]
    name: str = ""


@dataclass
class Model:
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    drivers: list[tuple[str, Table | Flop]] = field(default_factory=list)
    instances: list[Instance] = field(default_factory=list)
    opaque: bool = False


def read(lines: Iterable[str]) -> dict[str, Model]:
    models, model, rows = {}, Model(), list[str]()
    for line in lines:
        match line.split():
            case [".names", "$undef"]:
                pass  # so it is undriven
            case [".names", *inputs, output]:
                model.drivers.append((output, Table(inputs, rows := [])))
            case [".subckt", kind, *pins]:
                model.instances.append(Instance(kind.removeprefix("\\"), dict(pin.split("=", 1) for pin in pins)))
            case [".cname", name]:
                if model.instances and not model.instances[-1].name:
                    model.instances[-1].name = name
            case [".latch", data, output, "re" | "fe" as edge, clock, _]:
                model.drivers.append((output, Flop(data, clock, edge == "fe")))
            case [".model", name]:
                model = models[name.removeprefix("\\")] = Model()
            case [".inputs", *names]:
                model.inputs += names
            case [".outputs", *names]:
                model.outputs += names
            case [".blackbox"]:
                model.opaque = True
            case [*row, "1"] if len(row) < 2:
                rows.append("".join(row))
            case [] | [".end"] | ["#", *_]:
                pass
            case _:
                raise CompileError(f"this is neither logic nor a flip-flop: {line.strip()[:80]}")
    return models


class Flattened:
    """One module, with all beneath it merged in but for the instances of `kept` modules."""

    def __init__(self, models: Mapping[str, Model], name: str, kept: Container[str]) -> None:
        self.instances: dict[str, Instance] = {}
        self.flops: dict[str, Flop] = {}
        self._tables: dict[str, Table] = {}
        self.sources: dict[str, str] = {net: net for net in models[name].inputs}
        """The nets that are driven from outside, each with the input or the instance's pin that drives it."""
        self._models, self._kept = models, kept
        self._merge(models[name], lambda net: net)

    def drives(self, net: str) -> bool:
        return net in self._tables or net in self.flops or net in self.sources

    def _unused(self, net: str) -> str:
        if self.drives(net):
            raise CompileError(f"{net} has two drivers")
        return net

    def _merge(self, model: Model, named: Callable[[str], str]) -> None:
        for net, driver in model.drivers:
            if isinstance(driver, Table):
                self._tables[self._unused(named(net))] = Table([*map(named, driver.inputs)], driver.rows)
            else:
                self.flops[self._unused(named(net))] = Flop(named(driver.data), named(driver.clock), driver.falling)
        for instance in model.instances:
            place, inner = named(instance.name), self._models.get(instance.kind)
            pins = {pin: named(net) for pin, net in instance.pins.items()}
            if inner and instance.kind in self._kept:
                self.instances[place] = Instance(instance.kind, pins)
                self.sources |= {self._unused(pins[pin]): f"{place}.{pin}" for pin in inner.outputs if pin in pins}
            elif inner and not inner.opaque:
                self._merge(inner, _within(place, pins))
            else:
                raise CompileError(f"nothing says what {instance.kind} does")

    def build(self, circuit: Circuit, leaf: Callable[[str], int]) -> Callable[[str], int]:
        """A function from a net to its bit. `leaf` gives that of a net which no logic drives."""
        bits: dict[str, int] = {}

        def row_holds(row: str, inputs: list[str]) -> int:
            return circuit.all(
                bits[net] ^ (digit == "0") for digit, net in zip(row, inputs, strict=True) if digit != "-"
            )

        def bit(wanted: str) -> int:
            path = {wanted: None}
            while wanted not in bits:
                net = next(reversed(path))
                table = self._tables.get(net)
                if table and (first := next((n for n in table.inputs if n not in bits), None)):
                    if first in path:
                        raise CompileError(f"{first} is on a loop with no flip-flop")
                    path[first] = None
                else:
                    rows = table and circuit.all(row_holds(row, table.inputs) ^ 1 for row in table.rows)
                    bits[path.popitem()[0]] = leaf(net) if rows is None else rows ^ 1
            return bits[wanted]

        return bit


def _within(place: str, pins: Mapping[str, str]) -> Callable[[str], str]:
    return lambda net: pins.get(net) or f"{place}.{net}"
