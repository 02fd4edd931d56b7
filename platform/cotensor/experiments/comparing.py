"""Runs every arm on every space, with every seed. Each run is one event, so a comparison resumes where it stopped."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cotensor.campaigns import Campaigns
from cotensor.execution.run import Report
from cotensor.experiments.arms import endpoint_of
from cotensor.experiments.bench import Bench, on_bench
from cotensor.experiments.caches import forgetter
from cotensor.experiments.materials import Materials, of_campaign, parts_of
from cotensor_agents import corrections
from cotensor_agents.coordinator import Coordinator
from cotensor_agents.methods import method
from cotensor_agents.ranking import ranked
from cotensor_agents.recordings import as_source
from cotensor_agents.replay import Evaluate, Replay, looking_up, recorded_prior, same_times, subject_of
from cotensor_agents.retrieval import Memory, Source
from cotensor_agents.searchers import Prior, Problem
from cotensor_agents.subject import Subject, subject
from cotensor_store.writer import Writer
from cotensor_ui.reasoning import notice
from cotensor_world.comparisons import Arm, ArmRun, Comparison, Recall, Recalled
from cotensor_world.errors import CotensorError, UnavailableError
from cotensor_world.quantities import plural
from cotensor_world.reasoning import Minutes, Reasoning
from cotensor_world.recorded import Provenance, RecordedSpace
from cotensor_world.records import Role
from cotensor_world.space import DesignSpace


@dataclass(frozen=True)
class _Ground:
    """One space, ready to be searched. It is either recorded or on a bench."""

    number: int
    space: DesignSpace
    subject: Subject
    provenance: Provenance | None
    recorded: RecordedSpace | None = None
    bench: Bench | None = None

    def evaluator(self, arm: Arm) -> Evaluate:
        if self.bench:
            return partial(self.bench.evaluate, arm.name)
        assert self.recorded
        return looking_up(self.recorded)


def require_ready(campaigns: Campaigns, comparison: Comparison) -> None:
    """Before anything is recorded, which would stay in the ledger unfinished."""
    campaigns.database.require(campaigns.site.roles)
    for arm in comparison.arms:
        method(arm.search), endpoint_of(arm)


def begin(campaigns: Campaigns, comparison: Comparison, materials: Materials) -> str:
    """Records it, and returns its id."""
    require_ready(campaigns, comparison)
    name, blobs = secrets.token_hex(6), [materials.blobs[name] for name in materials.blobs.keys() & comparison.files]
    Writer(campaigns.database, Role.OWNER).append(name, [comparison], blobs=blobs)
    return name


class Runner:
    def __init__(self, campaigns: Campaigns, name: str, materials: Materials, report: Report) -> None:
        self._campaigns, self._name, self._materials, self._report = campaigns, name, materials, report
        self._reader, self._told, self._loaded = campaigns.reader, Minutes(), set[str]()
        comparison = self._reader.comparisons(name)[0].record
        assert isinstance(comparison, Comparison)
        self._comparison, self._policies = comparison, self._reader.lineage().policies

    def _runs(self) -> list[ArmRun]:
        return [record for record in self._reader.records(self._name) if isinstance(record, ArmRun)]

    def _missing(self) -> list[tuple[int, int, int]]:
        """By space, seed and arm, so that what is done at any time is matched."""
        done = {(run.space, run.seed, run.arm) for run in self._runs()}
        spaces, seeds, arms = map(
            range, (len(self._comparison.spaces), self._comparison.seeds, len(self._comparison.arms))
        )
        return [cell for space in spaces for seed in seeds for arm in arms if (cell := (space, seed, arm)) not in done]

    def finish(self, advice: str) -> None:
        """`advice` is for the user who interrupts it."""
        if not self._missing():
            return
        with self._campaigns.lease(self._name):
            missing = self._missing()
            self._report(f"comparison {self._name}: {plural(len(missing), 'run')} to make")
            try:
                for number in dict.fromkeys(space for space, _, _ in missing):
                    self._on(number, partial(self._search, [cell[1:] for cell in missing if cell[0] == number]))
            except KeyboardInterrupt:
                self._report(f"comparison {self._name} is interrupted; {advice}")
                raise

    def _on(self, number: int, use: Callable[[_Ground], None]) -> None:
        frozen = self._comparison.spaces[number]
        if whole := (material := self._comparison.materials[frozen.material]).contract:
            contract = parts_of(whole)[frozen.part].model_copy(update={"name": f"{whole.name}, for {self._name}"})

            def measured(bench: Bench) -> None:
                self._require_unchanged(number, bench.provenance)
                about = subject(whole.name, contract.tasks, bench.provenance.device)
                use(_Ground(number, bench.space, about, bench.provenance, bench=bench))

            on_bench(self._campaigns, contract, list(map(self._materials.content, contract.attachments)), measured)
            return
        recorded = next(iter(self._materials.recorded(material)[frozen.part :]), None)
        if recorded is None or len(recorded.recordings) != frozen.points:
            cause = f"{frozen.label} no longer has the {frozen.points} points that it was compared on"
            raise CotensorError(cause, f"Start a new comparison of {material.name}")
        use(_Ground(number, recorded.space, subject_of(recorded), recorded.provenance, recorded))

    def _require_unchanged(self, number: int, here: Provenance) -> None:
        """Arms that ran before an interruption must have met the same times as those that run after it."""
        for bench in {run.bench for run in self._runs() if run.space == number and run.bench}:
            then = self._reader.skim(self._reader.opening(bench)).provenance
            if (then.device, then.versions) != (here.device, here.versions):
                cause = f"comparison {self._name} began on another device, or with other tools"
                raise UnavailableError(cause, "Run it anew with --again, or go back to those")

    def _remembered(self, ground: _Ground, arm: Arm) -> tuple[DesignSpace, Sequence[Prior]]:
        """The space under the arm's policy, and its priors. Neither has learnt from this very workload."""
        given = [some for material in self._comparison.priors for some in self._materials.recorded(material)]
        given, policy = given * (arm.recall is not Recall.COLD), self._policies[arm.policy]
        if (here := ground.provenance) is None:
            assert ground.recorded
            others = (some for some in given if not (some.provenance or same_times(some, ground.recorded)))
            return ground.space, [
                found for some in others if (found := recorded_prior(some.name, some, ground.recorded))
            ]
        until = min(self._comparison.position, policy.horizon(here) or self._comparison.position)
        earlier = self._reader.precedents(here, until=until) if arm.recall is not Recall.COLD else []
        sources = [*(as_source(some) for some in given if some.provenance), *map(Source.of, earlier)]
        workload, correction = here.workload(ground.space.tasks), policy.correction(here)
        trained_on = (of_campaign(name, policy.snapshot) for name in policy.trained_on)
        lessons = (some for material in trained_on for some in self._materials.recorded(material))
        correction = correction and corrections.without(workload, correction, lessons)
        memory = Memory(here, sources, correction, arm.recall is not Recall.UNFILTERED, workload)
        return memory.corrected(ground.space), memory.priors(ground.space)

    def _search(self, cells: Sequence[tuple[int, int]], ground: _Ground) -> None:
        comparison, known = self._comparison, dict[tuple[Recall, int], tuple[DesignSpace, Sequence[Prior], float]]()
        frozen, forget = comparison.spaces[ground.number], forgetter()
        for seed, number in cells:
            arm, began = comparison.arms[number], time.perf_counter()
            if (key := (arm.recall, arm.policy)) not in known:
                known[key] = *self._remembered(ground, arm), time.perf_counter() - began
            space, priors, retrieving = known[key]
            evaluations = comparison.allotment.evaluations
            problem = Problem(space, frozen.objectives, frozen.limits, seed, evaluations, tuple(priors))
            if arm.search not in self._loaded:  # so that no run pays for its imports
                Coordinator(method(arm.search), [(problem, ground.subject)], Replay(self._notice), endpoint_of(arm))
                self._loaded.add(arm.search)
            forget()
            run = self._run(ground, number, problem, retrieving)
            Writer(self._campaigns.database, Role.OWNER).append(self._name, [run], key=f"{run.space}-{seed}-{number}")
            if ground.bench or arm.model or (seed, number) == cells[-1]:
                self._report(f"{frozen.label}: {arm.name} with seed {seed} is done")

    def _notice(self, record: Reasoning) -> None:
        if line := notice(record, self._told):
            self._report(line)
        self._told.add(record)

    def _run(self, ground: _Ground, number: int, problem: Problem, retrieving: float) -> ArmRun:
        arm, replay = self._comparison.arms[number], Replay(self._notice)
        searcher = replace(method(arm.search), prompt=self._policies[arm.policy].prompt)
        coordinator = replay.run(
            (problem, ground.subject), ground.evaluator(arm), searcher, endpoint_of(arm), self._comparison.allotment
        )
        minutes, steps = replay.minutes(), replay.steps
        weights = {found.source: found.weight for found in minutes.retrievals.values()}
        if steps and weights:  # it pays for a retrieval that it used, as if it had been the only run
            steps[0] = steps[0].model_copy(update={"deciding_seconds": steps[0].deciding_seconds + retrieving})
        best = ranked(replay.tried, replace(problem, objectives=problem.objectives[:1]))[:1]
        return ArmRun(
            space=ground.number,
            arm=number,
            seed=problem.seed,
            steps=tuple(steps),
            priors=tuple(
                Recalled(
                    source=p.source,
                    applies=p.applies if ground.provenance else None,
                    closeness=p.closeness,
                    weight=weights[p.source],
                )
                for p in problem.priors
                if p.source in weights
            ),
            moves=coordinator.moves,
            refusals=tuple(minutes.refusals),
            exchanges=tuple(minutes.exchanges),
            remarks=tuple(minutes.remarks),
            model_seconds=coordinator.waited,
            admitted=any(ground.bench.admits(trial.config) for trial in best) if ground.bench else None,
            bench=ground.bench.campaign if ground.bench else None,
        )
