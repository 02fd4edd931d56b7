"""The proofs that an architecture needs: one for each distinct block, at the parameters that elaboration gives it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from cotensor_tools.hardware.structure import Parameters, StructureError, elaborate
from cotensor_tools.hardware.verilog import TOP, print_verilog
from cotensor_tools.hardware.workbench import Workbench
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.hardware.formal.induction import Harness, prove
from cotensor_verifiers.hardware.formal.keeping import kept
from cotensor_world.accelerator.architecture import Architecture
from cotensor_world.records import Result

OBLIGATIONS = ("mac", "requantiser", "fifos", "axi")
_SRAM = "that an SRAM macro returns the word last written, and holds it until the next read"
_PRODUCT = "the requantiser's 33 × 32-bit multiplier, which is a cut point"


@dataclass(frozen=True)
class Proof:
    obligation: str
    scope: str
    blocks: tuple[str, ...]
    """The RTL modules that it reads."""
    parameters: Mapping[str, int]
    """All that it depends on, besides their text."""
    _verilog: str = field(repr=False)
    _harness: Harness | None = field(repr=False)
    """None if the design could not be elaborated, and `scope` says why."""

    def run(self, workbench: Workbench) -> Finding:
        if not (harness := self._harness):
            return Finding(Result.INCONCLUSIVE, self.scope)

        found = kept(workbench, [repr(harness), self._verilog], partial(prove, workbench, harness, self._verilog))
        trusted = (*[_PRODUCT] * harness.cuts_products, *[_SRAM] * ("sram" in harness.parts), *found.trusted)
        return replace(found, detail=f"{self.scope}: {found.detail}", trusted=trusted)


def _needed(hardware: Architecture, modules: Mapping[str, str]) -> Iterator[Proof]:
    module = elaborate(print_verilog(hardware, modules))
    instances = module(TOP, ()).instances

    def each(name: str, among: Counter[tuple[str, Parameters]] = instances) -> list[Parameters]:
        if not (found := sorted(given for kind, given in among if kind == f"cotensor_{name}")):
            raise StructureError(f"it has no cotensor_{name}")
        return found

    def proof(obligation: str, what: str, harness: Harness, names: str, given: Parameters | None = None) -> Proof:
        parameters = dict(harness.parameters if given is None else given)
        blocks = tuple(f"cotensor_{name}" for name in names.split())
        scope = ", ".join([what, *(f"{name}={value}" for name, value in parameters.items())])
        return Proof(obligation, scope, blocks, parameters, "\n".join(modules[name] for name in blocks), harness)

    for given in each("mac"):
        yield proof("mac", "the MAC", Harness("mac", dict(given)), "mac")
    cell = "os_cell" if hardware.output_stationary else "ws_cell"
    for given in each(cell):
        yield proof("mac", f"the {hardware.dataflow.replace('_', '-')} cell", Harness(cell, dict(given)), f"{cell} mac")
    for given in each("requantiser"):
        harness = Harness("requantiser", dict(given), cuts_products=True)
        yield proof("requantiser", "the requantiser", harness, "requantiser")

    alone = instances.copy()
    for given in each("queue"):
        (fifo,) = each("fifo", module("cotensor_queue", given).instances)
        alone -= Counter({("cotensor_fifo", fifo): instances["cotensor_queue", given]})
        harness = Harness("queue", dict(given) | {"DEPTH": dict(fifo)["DEPTH"]}, ("follower", "sram"))
        yield proof("fifos", "an instruction queue", harness, "queue fifo")
    for given in each("fifo", alone):
        yield proof("fifos", "a FIFO", Harness("fifo", dict(given), ("follower", "sram")), "fifo")
    (load,), (execute,), (reader,), (store,) = map(each, ("load", "execute", "reader", "store"))
    yield proof("fifos", "the load unit's pushes and pops", Harness("load", dict(load), ("sram",)), "load fifo")
    yield proof("fifos", "the execute unit's pops", Harness("execute", dict(execute)), "execute sequencer")

    # The top's other parameters reach only blocks that this proof leaves out.
    units = {"reader": reader, "load": load, "store": store}
    given = tuple((f"{unit}.{name}", value) for unit, values in units.items() for name, value in values)
    harness, names = Harness("axi", hardware.parameters, ("sram",)), "accelerator reader queue fifo load store walker"
    yield proof("axi", "the AXI4 master", harness, names, (("BUS_BITS", hardware.bus_bits), *given))


def proofs(hardware: Architecture, modules: Mapping[str, str]) -> list[Proof]:
    """At least one for each of `OBLIGATIONS`. It runs no tool."""
    try:
        return list(_needed(hardware, modules))
    except StructureError as error:
        scope = f"the design could not be elaborated: {error}"
        return [Proof(name, scope, tuple(modules), hardware.parameters, "", None) for name in OBLIGATIONS]
