"""The real loop on a deterministic device, whose true times the cost model gets wrong."""

import math
import time
from pathlib import Path

from cotensor_agents.loop import run_campaign
from cotensor_world.history import History, Precedent
from cotensor_world.policies import BUILT_IN
from cotensor_world.quantities import Evidence, Quantity
from cotensor_world.records import Built, Event, Failed, Measured, Observation, Profiled, Started, Tool
from cotensor_world.targets import TARGETS, narrowed
from support.regions import read

EXAMPLE = (Path(__file__).parents[2] / "examples" / "add_rmsnorm.yaml").read_text()
DEVICE = TARGETS["cuda"].assumed_device


def true_time(config, threads=512, vector=4, rows=2):
    best = {"threads": threads, "vector": vector, "rows": rows}
    distance = sum(abs(math.log2(config.get(name, 1) / value)) for name, value in best.items())
    return 2e-4 * (
        1
        + 0.08 * distance
        + 0.1 * (config.get("keep") != "registers")
        + (config["fusion"] != "full")
        + 0.1 * (config.get("cluster", 1) > 1)
    )


class Simulated:
    """Every event takes `tick` seconds, and a wait for a model takes what it really does."""

    def __init__(
        self,
        text=EXAMPLE,
        fails=lambda config: False,
        *,
        times=true_time,
        endpoint=None,
        earlier=(),
        device=DEVICE,
        versions=None,
        cancel=lambda: False,
        tick=0.01,
        **overrides,
    ):
        self.contract, self.fails, self.times = read(text, target="cuda", **overrides), fails, times
        self.earlier, self.endpoint, self.cancelled, self.asked = earlier, endpoint, cancel, []
        self.state, self.clock = History(f"c{id(self):x}", self.contract, 0, 0), 0.0
        self.tick = tick
        self.start(device, versions or {"compiler": "1"})

    def start(self, device, versions):
        self.versions, self.last = versions, time.monotonic()
        self.add(Started(device=device, versions=versions))
        self.designs = TARGETS["cuda"].designs(self.contract, device)
        self.space = narrowed(self.designs.space, self.contract)
        run_campaign(self, self.designs, self.space, self.endpoint)

    def add(self, record):
        self.clock += time.monotonic() - self.last if record.kind == "exchange" else self.tick
        self.last = time.monotonic()
        event = Event(version=1, sequence=self.state.position + 1, time=self.clock, campaign="c", key="", record=record)
        self.state.apply(Event.model_validate_json(event.model_dump_json()))

    def _observe(self, tool, task, variant, outcome):
        context = self.state.contexts[task]
        self.add(Observation(tool=tool, subject=variant.id, context=context, outcome=outcome, seconds=0))

    def history(self):
        return self.state

    def minutes(self):
        return self.state.minutes

    def policy(self):
        return BUILT_IN

    def precedents(self, until):
        return [Precedent(run.state.provenance, run.history) for run in self.earlier]

    def note(self, records):
        for record in records:
            self.add(record)

    def propose(self, proposals):
        for proposal in self.state.affordable(proposals):
            assert self.space.violation(proposal.config) is None
            self.add(proposal)

    def compile(self):
        for task, variant in self.state.unsettled():
            outcome = (
                Failed(reason="it does not compile") if self.fails(variant.config) else Built(source="", binary="")
            )
            self._observe(Tool.COMPILE, task, variant, outcome)

    def measure(self):
        for task, variant in self.state.unsettled():
            latency = Quantity(value=self.times(variant.config), unit="s", evidence=Evidence.MEASURED)
            self._observe(Tool.MEASURE, task, variant, Measured(metrics={"latency": latency}, samples={}, method=""))

    def profile(self, task, candidate):
        counters = {"occupancy": Quantity(value=0.25, unit="", evidence=Evidence.MEASURED)}
        variant = self.state.proposals[candidate].candidate.variants[task]
        self._observe(Tool.PROFILE, task, variant, Profiled(counters=counters, limited_by="latency", method=""))

    def verify(self, candidates):
        self.asked.append(candidates)

    @property
    def proposals(self):
        return list(self.state.proposals.values())

    @property
    def winner(self):
        return self.state.proposals[self.asked[0][0]].candidate
