"""Applies a variant's choices to its region, and finds the shapes that those choices are good for."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import combinations, product

from cotensor_world.contract import Choice
from cotensor_world.device import Cpu, Gpu
from cotensor_world.lowering.fusion import Fusion, fusions
from cotensor_world.lowering.kernel import Kernel
from cotensor_world.lowering.lanes import Sized
from cotensor_world.lowering.nests import nests_of
from cotensor_world.lowering.nests.statements import Nest
from cotensor_world.lowering.scalars import PARTIALS, Buffer, Home
from cotensor_world.lowering.schedules import Schedules, sized_over
from cotensor_world.lowering.stage import AnyStage
from cotensor_world.program import Launch, Program
from cotensor_world.records import Variant
from cotensor_world.region import Region
from cotensor_world.sizes import ZERO, Range, Ranges, Shape, Size
from cotensor_world.space import Config, Point

SCRATCH_ALIGNMENT = 256
MINOR_SHARE = 0.05
"""A stage with less of the work than this is scheduled by the cost model, not by search."""
HOPELESS = 4
"""A way to run the products that is predicted to take this many times as long as another is not offered."""
_TYPICAL_PARTIALS = 64


@dataclass(frozen=True)
class Plan:
    """A region's kernels, in order: what the printers consume."""

    region: Region
    fusion: Fusion
    kernels: tuple[Kernel, ...]
    envelope: Ranges
    tuned_for: Shape | None

    @cached_property
    def partials(self) -> int:
        return next((kernel.tallied for kernel in self.kernels if kernel.tallied), 1)

    def fixed(self, size: Size) -> Size:
        """`size`, in the region's dimensions alone."""
        return size.substitute(PARTIALS, Size.of(self.partials))

    def sizes(self, shape: Shape) -> Shape:
        """`shape`, with the one size that the schedule fixes."""
        return {**shape, PARTIALS: self.partials}

    @cached_property
    def scratch(self) -> dict[Hashable, Size]:
        """Where each buffer starts, and each part of a kernel's own scratch, in bytes. Under None is the end."""
        sizes: list[tuple[Hashable, Size]] = [(b, b.elements * b.dtype.bytes) for b in self.fusion.scratch]
        sizes += [item for kernel in self.kernels for item in kernel.scratch.items()]
        offsets: dict[Hashable, Size] = {}
        end = Size.of(SCRATCH_ALIGNMENT if self.region.takes else 0)  # the flag comes first
        for key, size in sizes:
            offsets[key], end = end, end + self.fixed(size).ceil_div(SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT
        return offsets | {None: end}

    @property
    def most_scratch(self) -> int:
        return self.scratch[None].bounds(self.envelope)[1]

    def name(self, kernel: Kernel) -> str:
        return f"stage{self.kernels.index(kernel)}"

    def _locate(self, buffer: Buffer) -> tuple[int, Size]:
        signature = self.region.signature
        names = [(Home.INPUT, t.name) for t in signature.inputs] + [(Home.OUTPUT, t.name) for t in signature.outputs]
        if buffer.home is Home.SCRATCH:
            return len(names), self.scratch[buffer]
        return names.index((buffer.home, buffer.name)), ZERO

    def launches(self, kernel: Kernel) -> list[Launch]:
        return kernel.launches(self.name(kernel), self._locate)

    @cached_property
    def nests(self) -> dict[Kernel, tuple[Nest, ...]]:
        """For each launch of each kernel: what is printed, and what is proved."""
        return {kernel: nests_of(kernel) for kernel in self.kernels}

    @cached_property
    def program(self) -> Program:
        launches = tuple(launch for kernel in self.kernels for launch in self.launches(kernel))
        signature, takes = self.region.signature, self.region.takes
        return Program(signature, self.envelope, self.tuned_for, self.scratch[None], launches, takes)

    def violations(self) -> Iterator[tuple[str, str]]:
        for kernel in self.kernels:
            yield from kernel.violations()


@lru_cache(maxsize=2048)
def _sized(stage: AnyStage, dims: tuple[tuple[str, Range], ...], partials: int) -> Sized:
    return sized_over(stage, {**dict(dims), PARTIALS: Range(min=partials, max=partials)})


@lru_cache(maxsize=64)
def _scheduled(kind: type[Kernel], device: Gpu | Cpu, sized: Sized, choices: Point) -> Kernel:
    """Neighbouring plans differ in one stage, and share the others with all that is known of them."""
    return kind.on(device, sized, dict(choices))


@dataclass
class Planner:
    """Plans one region for one device, tuned for one shape or, as a fallback, for none."""

    region: Region
    schedules: Schedules
    device: Gpu | Cpu
    tuned_for: Shape | None
    scratch_limit: float = math.inf
    _modelled: dict[Sized, Config] = field(default_factory=dict)

    @cached_property
    def fusions(self) -> dict[str, Fusion]:
        return {fusion.name: fusion for fusion in fusions(self.region, self.schedules.units(self.device))}

    @cached_property
    def offered(self) -> list[Fusion]:
        """The fusions worth searching, from the most promising way to run the products."""
        ways = [fusion for fusion in self.fusions.values() if fusion.way == fusion.name]
        if len(ways) <= 1:
            return list(self.fusions.values())
        plans = {fusion.name: self.plan({"fusion": fusion.name}) for fusion in ways}
        times = {name: sum(k.estimate.seconds if k.legal else math.inf for k in p.kernels) for name, p in plans.items()}
        hopeful = (fusion for fusion in self.fusions.values() if times[fusion.way] <= HOPELESS * min(times.values()))
        return sorted(hopeful, key=lambda fusion: times[fusion.way])

    @cached_property
    def home(self) -> Ranges:
        """The ranges that schedules are chosen for."""
        dims, tuned = self.region.signature.dims, self.tuned_for
        return (
            dims
            if tuned is None
            else {n: r.model_copy(update={"min": tuned[n], "max": tuned[n]}) for n, r in dims.items()}
        )

    def sized(self, stage: AnyStage, partials: int = _TYPICAL_PARTIALS) -> Sized:
        return _sized(stage, tuple(self.home.items()), partials)

    def plain(self, stage: AnyStage) -> Kernel:
        return self.schedules.kind(stage).on(self.device, self.sized(stage), {})

    @cached_property
    def prefixes(self) -> dict[AnyStage, str]:
        """What each stage's variables start with: nothing for a fusion's heaviest stage, then `k2.`, `k3.`."""
        ranked = (sorted(fusion.stages, key=lambda s: -self.sized(s).weight) for fusion in self.fusions.values())
        return {stage: f"k{rank}." * (rank > 1) for stages in ranked for rank, stage in enumerate(stages, 1)}

    @cached_property
    def searched(self) -> set[AnyStage]:
        found = set()
        for fusion in self.fusions.values():
            work = {stage: self.sized(stage).weight for stage in fusion.stages}
            least = min(MINOR_SHARE * sum(work.values()), max(work.values()))
            found |= {s for s in fusion.stages if work[s] >= least and PARTIALS not in s.cols.symbols}
        return found

    @cached_property
    def _names(self) -> dict[AnyStage, list[tuple[str, str]]]:
        return {
            stage: [(v.name, prefix + v.name) for v in self.plain(stage).variables()]
            for stage, prefix in self.prefixes.items()
        }

    def modelled(self, stage: AnyStage, partials: int = _TYPICAL_PARTIALS) -> Config:
        """The cost model's best schedule, found by changing one variable, or two coupled ones, at a time."""
        kind, sized = self.schedules.kind(stage), self.sized(stage, partials)
        if sized not in self._modelled:
            first = kind.on(self.device, sized, {})
            variables = first.variables()
            pinned = [*kind.PORTABLE] * (self.tuned_for is None) + [*kind.COSTS_SCRATCH] * (
                self.scratch_limit < math.inf
            )
            domains = {variable.name: variable.domain for variable in variables if variable.name not in pinned}
            coupled = [
                pair for c in kind.COUPLINGS for pair in combinations([n for n in c.variables if n in domains], 2)
            ]

            @cache
            def cost(choices: Point) -> tuple[int, float]:
                kernel = kind.on(self.device, sized, dict(choices))
                return (0, kernel.estimate.seconds) if kernel.legal else (1, kernel.threads)

            def best_of(configs: Iterable[dict[str, Choice]]) -> dict[str, Choice]:
                return min(configs, key=lambda config: cost(tuple(config.items())))

            def descend(best: dict[str, Choice]) -> dict[str, Choice]:
                previous = None
                while best != previous:
                    previous = best
                    for name in (name for name in domains if name not in kind.ANCHORS):
                        best = best_of([best, *(best | {name: value} for value in domains[name])])
                    for pair in coupled:
                        places = [(domains[name], domains[name].index(best[name])) for name in pair]
                        nearby = (domain[max(at - 1, 0) : at + 2] for domain, at in places)
                        best = best_of([best, *(best | dict(zip(pair, v, strict=True)) for v in product(*nearby))])
                return best

            plain = {variable.name: kind.PLAIN[variable.name] for variable in variables}
            self._modelled[sized] = best_of(descend(plain | start) for start in first.starts(domains))
        return self._modelled[sized]

    def plan(self, config: Config, envelope: Ranges | None = None) -> Plan:
        """A stage for which `config` has no values gets the cost model's."""
        envelope = self.home if envelope is None else envelope
        fusion, dims = self.fusions[str(config["fusion"])], tuple(envelope.items())
        kernels, partials = [], _TYPICAL_PARTIALS
        for stage in fusion.stages:
            own: Config = {local: config[name] for local, name in self._names[stage] if name in config}
            # Counts of partial results within a factor of four want much the same schedule.
            own = own or self.modelled(stage, 16 ** round(math.log(partials, 16)))
            kind, choices = self.schedules.kind(stage), tuple(own.items())
            kernels.append(_scheduled(kind, self.device, _sized(stage, dims, partials), choices))
            if kernels[-1].tallied:
                partials = kernels[-1].tallied
                kernels[-1] = _scheduled(kind, self.device, _sized(stage, dims, partials), choices)
        return Plan(self.region, fusion, tuple(kernels), envelope, self.tuned_for)

    def completed(self, config: Config) -> dict[str, Choice]:
        """`config` with the schedule of every stage spelled out, which is how a variant records it."""
        chosen = {"fusion": config["fusion"]}
        for kernel in self.plan(config).kernels:
            existing = (variable.name for variable in kernel.variables() if variable.exists(kernel.config))
            chosen |= {self.prefixes[kernel.stage] + name: kernel.config[name] for name in existing}
        return chosen

    def envelope(self, config: Config) -> dict[str, Range]:
        """The widest ranges, one dimension at a time, over which the kernels stay legal and keep their character."""
        tuned = self.plan(config)
        character = [kernel.character() for kernel in tuned.kernels]
        envelope = dict(self.home)
        for name, declared in self.region.signature.dims.items():
            for wider in _widenings(declared, envelope[name].max):
                plan = self.plan(config, envelope | {name: wider})
                fits = all(kernel.legal for kernel in plan.kernels) and plan.most_scratch <= self.scratch_limit
                if fits and [kernel.character() for kernel in plan.kernels] == character:
                    envelope[name] = wider
                    break
        return envelope

    def fallback(self) -> dict[str, Choice]:
        """The most fused that is legal and offered, or the one with the least scratch if none is within the limit."""
        ranks = {}
        for name, fusion in self.fusions.items():
            plan = self.plan({"fusion": name})
            excess = max(plan.most_scratch - self.scratch_limit, 0)
            ranks[name] = any(plan.violations()), excess, fusion not in self.offered
            if not any(ranks[name]):
                break
        return self.completed({"fusion": min(ranks, key=ranks.__getitem__)})


def _widenings(declared: Range, tuned: int) -> Iterator[Range]:
    multiples = dict.fromkeys(math.lcm(declared.multiple_of, math.gcd(tuned, step)) for step in (1, 4, 8, 16, 64))
    for most, multiple in product(dict.fromkeys((declared.max, tuned)), multiples):
        yield Range(min=-(-declared.min // multiple) * multiple, max=most // multiple * multiple, multiple_of=multiple)


@lru_cache(maxsize=64)
def _planner(
    region: Region, schedules: Schedules, device: Gpu | Cpu, tuned: tuple[tuple[str, int], ...] | None
) -> Planner:
    return Planner(region, schedules, device, None if tuned is None else dict(tuned))


def lower(schedules: Schedules, region: Region, variant: Variant, device: Gpu | Cpu) -> Plan:
    tuned = None if variant.tuned_for is None else tuple(variant.tuned_for.items())
    return _planner(region, schedules, device, tuned).plan(variant.config, variant.envelope)
