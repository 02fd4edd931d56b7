"""A contract's kernel choices as a design space, and a point of that space as a candidate."""

import math
from dataclasses import replace
from functools import cached_property, lru_cache, partial

from cotensor_world.contract import Choice, Contract, Objective
from cotensor_world.device import Cpu, Device, Gpu
from cotensor_world.lowering.plan import Plan, Planner
from cotensor_world.lowering.schedules import Schedules
from cotensor_world.quantities import Evidence, Quantity, format_amount
from cotensor_world.records import Candidate, Variant
from cotensor_world.space import (
    Condition,
    Config,
    Constraint,
    CostRelation,
    DesignLayer,
    DesignSpace,
    Point,
    Prediction,
    Variable,
)

_MODEL_UNCERTAINTY = 0.3


class _TaskSpace:
    """The choices for one task. Where there are several, its variables' names start with the task's label."""

    def __init__(self, contract: Contract, task: int, planner: Planner) -> None:
        self.contract, self.task, self.planner = contract, task, planner
        self.prefix = contract.prefix(task)
        # A plan serves one configuration's constraints and its prediction. Keeping more only burdens the collector.
        self._judged = lru_cache(maxsize=1)(self._judge)
        self.variant = lru_cache(maxsize=1024)(self._variant)

    @cached_property
    def _local(self) -> tuple[list[Variable], dict[str, Choice]]:
        """The variables of all fusions, joined by name, and a starting value for each."""
        planner = self.planner
        offered: dict[str, list[tuple[str, Variable]]] = {}
        start: dict[str, Choice] = {"fusion": planner.offered[0].name}
        for fusion in planner.offered:
            for stage in filter(planner.searched.__contains__, fusion.stages):
                prefix, plain = planner.prefixes[stage], planner.plain(stage)
                values = planner.modelled(stage) if fusion.name in (start["fusion"], fusion.way) else plain.config
                for variable in plain.variables():
                    under = tuple(replace(c, variable=prefix + c.variable) for c in variable.under)
                    offered.setdefault(prefix + variable.name, []).append((fusion.name, replace(variable, under=under)))
                    start.setdefault(prefix + variable.name, values[variable.name])
        names = tuple(fusion.name for fusion in planner.offered)
        variables = [Variable("fusion", DesignLayer.COMPILER, names, "where the region is cut into kernels")]
        for name, forms in offered.items():
            domain = tuple(dict.fromkeys(value for _, form in forms for value in form.domain))
            under = max((form.under for _, form in forms), key=len)
            if len(forms) < len(names):
                under += (Condition("fusion", tuple(fusion for fusion, _ in forms)),)
            variables.append(replace(forms[0][1], name=name, domain=domain, under=under))
        variables = [replace(v, under=tuple(c for c in v.under if c.variable in start)) for v in variables]
        conditional = {v.name for v in variables for c in v.under if c.variable != "fusion"}
        return sorted(variables, key=lambda variable: variable.name in conditional), start

    @cached_property
    def _names(self) -> list[tuple[str, str]]:
        return [(variable.name, self.prefix + variable.name) for variable in self._local[0]]

    def choices(self, config: Config) -> Point:
        return tuple((local, config[name]) for local, name in self._names if name in config)

    def _variant(self, choices: Point) -> Variant:
        task, config = self.contract.tasks[self.task], self.planner.completed(dict(choices))
        envelope, target = self.planner.envelope(config), self.contract.target
        return Variant(
            region=task.source.id, target=target, config=config, envelope=envelope, tuned_for=dict(task.shape)
        )

    def _judge(self, choices: Point) -> tuple[dict[str, str], Plan]:
        plan = self.planner.plan(dict(choices))
        broken = dict(plan.violations())
        if (limit := self.planner.scratch_limit) < math.inf and plan.most_scratch > limit:
            broken["scratch"] = (
                f"it takes {format_amount(plan.most_scratch, 'B')}, over the limit of {format_amount(limit, 'B')}"
            )
        return broken, plan

    def _violation(self, rule: str, config: Config) -> str | None:
        return self._judged(self.choices(config))[0].get(rule)

    def _predict(self, config: Config) -> Prediction:
        estimates = [kernel.estimate for kernel in self._judged(self.choices(config))[1].kernels]
        seconds = sum(estimate.seconds for estimate in estimates)
        time = Quantity(value=seconds, unit="s", evidence=Evidence.PREDICTED, uncertainty=_MODEL_UNCERTAINTY * seconds)
        return Prediction(time, max(estimates, key=lambda estimate: estimate.seconds).limited_by)

    def space(self) -> DesignSpace:
        local, start = self._local
        prefix, planner = self.prefix, self.planner
        kinds = dict.fromkeys(planner.schedules.kind(stage) for fusion in planner.offered for stage in fusion.stages)
        variables = tuple(
            replace(
                v,
                name=prefix + v.name,
                tasks=(self.task,),
                under=tuple(replace(c, variable=prefix + c.variable) for c in v.under),
            )
            for v in local
        )
        names = tuple(variable.name for variable in variables)
        rules = {name: rule for kind in kinds for name, rule in kind.RULES.items()}
        rules["scratch"] = "memory between kernels is within any declared limit"
        couplings = []
        for stage_prefix in sorted(set(planner.prefixes.values())):
            for coupling in dict.fromkeys(coupling for kind in kinds for coupling in kind.COUPLINGS):
                joined = (prefix + stage_prefix * (name != "fusion") + name for name in coupling.variables)
                if len(present := tuple(name for name in joined if name in names)) > 1:
                    couplings.append(replace(coupling, variables=present))
        return DesignSpace(
            variables,
            tuple(Constraint(name, names, partial(self._violation, name), rule) for name, rule in rules.items()),
            tuple(couplings),
            (CostRelation(Objective.LATENCY, names, self._predict, "cold caches, this shape"),),
            {prefix + name: value for name, value in start.items()},
        )


class KernelSpace:
    """Every task of a contract has its own variant, so the space falls into one group for each."""

    def __init__(self, schedules: Schedules, contract: Contract, device: Device) -> None:
        assert isinstance(device, Gpu | Cpu)
        self.contract = contract
        limit = contract.limits["scratch"].value if "scratch" in contract.limits else math.inf
        self._tasks = [
            _TaskSpace(contract, number, Planner(task.region, schedules, device, task.shape, limit))
            for number, task in enumerate(contract.tasks)
        ]
        self._fallbacks = {
            name: Planner(s.region, schedules, device.least, None, limit) for name, s in contract.sources.items()
        }

    @cached_property
    def space(self) -> DesignSpace:
        return DesignSpace.join([task.space() for task in self._tasks])

    @cached_property
    def _fallback_variants(self) -> tuple[Variant, ...]:
        return tuple(
            Variant(
                region=region, target=self.contract.target, config=p.fallback(), envelope=dict(p.home), tuned_for=None
            )
            for region, p in self._fallbacks.items()
        )

    def candidate(self, config: Config) -> Candidate:
        variants = tuple(task.variant(task.choices(config)) for task in self._tasks)
        return Candidate(shared={}, variants=variants, fallbacks=self._fallback_variants)
