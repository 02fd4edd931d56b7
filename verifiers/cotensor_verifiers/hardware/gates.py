"""The questions about one candidate's gates: synthesis, and all that is worked out from the netlist."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cotensor_tools.hardware import yosys
from cotensor_tools.hardware.synthesis import fresh_netlist, netlist, synthesise
from cotensor_tools.hardware.workbench import Workbench
from cotensor_verifiers.casebook import Question, artefact
from cotensor_verifiers.claims import same_build
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.hardware import physical
from cotensor_verifiers.hardware.checkers import attempted
from cotensor_verifiers.hardware.formal import equivalence
from cotensor_world.accelerator.architecture import Architecture
from cotensor_world.assurance import CORNER, DEVICE, LIBRARY
from cotensor_world.device import Technology
from cotensor_world.obligations import Obligation
from cotensor_world.obligations.hardware import CLOCK, COST, EQUIVALENCE, PINNED_TOOLS, POWER, SYNTHESIS, TEMPERATURE
from cotensor_world.quantities import format_amount
from cotensor_world.records import Artefact, Check, Kind, Result
from cotensor_world.values import digest


def _with_figures(name: str, finding: Finding) -> Finding:
    figures = artefact(Kind.FIGURES, name, {key: found.value for key, found in finding.metrics.items()})
    return replace(finding, makes=(*finding.makes, figures)) if finding.metrics else finding


@dataclass(frozen=True)
class Gates:
    workbench: Workbench
    verilog: str
    source: Artefact
    hardware: Architecture
    technology: Technology
    """At the candidate's clock."""
    effort: str
    around: Mapping[str, Artefact]
    tools: Callable[..., tuple[Artefact, ...]]

    def _netlist(self) -> Path:
        return netlist(self.workbench, self.verilog, self.technology, self.effort)

    def _question(self, obligation: Obligation, ask: Callable[[], Finding], *inputs: Artefact) -> Question:
        def answer() -> Finding:
            return _with_figures("area" if obligation is SYNTHESIS else obligation.name, attempted(ask))

        return Question((obligation,), "the gates", inputs, answer)

    def synthesis(self) -> Question:
        def ask() -> Finding:
            record = synthesise(self.workbench, self.verilog, self.hardware, self.technology, self.effort)
            gates = Artefact(kind=Kind.NETLIST, name="netlist", digest=digest(self._netlist().read_bytes()))
            return Finding(Result.PASS, record.method, metrics=record.metrics, makes=(gates,), built=record)

        return self._question(SYNTHESIS, ask, *self._synthesised, self.around[DEVICE], *self.tools("area model"))

    @property
    def _synthesised(self) -> tuple[Artefact, ...]:
        """What the netlist is made from."""
        effort = artefact(Kind.DESIGN, f"effort: {self.effort}", self.effort)
        return self.source, effort, self.around[LIBRARY], *self.tools("synthesiser", "synthesis script", "harness")

    @property
    def _running(self) -> tuple[Artefact, ...]:
        hertz = self.technology.clock_hz
        clock = artefact(Kind.DESIGN, f"clock: {format_amount(hertz, 'Hz')}", hertz)
        return clock, self.around[DEVICE], *self.tools("area model", "clock and power model", "verifier")

    def after_synthesis(self, synthesis: Check) -> Iterator[Question]:
        (gates, area), technology = synthesis.makes, self.technology

        def on_netlist(check: Callable[[Path], Finding]) -> Callable[[], Finding]:
            def ask() -> Finding:
                if digest((path := self._netlist()).read_bytes()) != gates.digest:
                    return Finding(Result.INCONCLUSIVE, "synthesis gave another netlist than the one on record")
                return check(path)

            return ask

        def repeated() -> Finding:
            again = fresh_netlist(self.workbench, self.verilog, technology, self.effort)
            return same_build(digest(again) == gates.digest, yosys.version())

        yield self._question(PINNED_TOOLS, repeated, gates, *self._synthesised)
        cells = (gates, self.around[LIBRARY], *self.tools("synthesis script", "harness"))
        same = on_netlist(lambda path: equivalence(self.workbench, self.verilog, path, technology.liberty))
        yield self._question(EQUIVALENCE, same, self.source, *cells, *self.tools("synthesiser", "verifier"))
        analysed = (*cells, *self._running, *self.tools("timer", "timing script") * bool(technology.liberty))
        clock = on_netlist(lambda path: physical.check_clock(self.workbench, path, technology))
        yield self._question(CLOCK, clock, *analysed, self.around[CORNER])
        power = on_netlist(lambda path: physical.check_power(self.workbench, path, self.hardware, technology))
        yield self._question(POWER, power, *analysed)
        size, priced = synthesis.metrics["area"].value, (self.around[DEVICE], *self.tools("cost model", "verifier"))
        yield self._question(COST, lambda: physical.check_cost(size, technology.node_nm), area, *priced)

    def temperature(self, synthesis: Check, power: Check) -> Question:
        def ask() -> Finding:
            area, watts = synthesis.metrics["logic_area"].value, power.metrics["logic_power"].value
            return physical.check_temperature(self.hardware, self.technology, area, watts)

        around = (self.around[LIBRARY], self.around[CORNER], *self.tools("thermal model"))
        return self._question(TEMPERATURE, ask, *synthesis.makes, *power.makes, *around, *self._running)
