"""What the judges of all targets share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from cotensor_tools.targets import TOOLCHAINS
from cotensor_verifiers import verifier_versions
from cotensor_verifiers.casebook import Archive, Casebook, Question, artefact
from cotensor_verifiers.findings import Finding
from cotensor_verifiers.graph import Graph
from cotensor_verifiers.stopwatch import cpu_seconds
from cotensor_world.assurance import DEVICE, surroundings, tool
from cotensor_world.contract import Contract
from cotensor_world.device import Device
from cotensor_world.obligations.kernels import BUILD
from cotensor_world.quantities import Quantity
from cotensor_world.records import (
    Artefact,
    Built,
    Candidate,
    Check,
    Judgement,
    Kind,
    Proposal,
    Result,
    Synthesised,
    TaskResult,
    Variant,
)
from cotensor_world.sizes import describe_shape
from cotensor_world.space import DesignSpace
from cotensor_world.targets import TARGETS, Designs, design_space


class Judge(ABC):
    """Judges candidates under one contract. It takes that and the proposals from the ledger, and no worker's word."""

    GENERATORS: tuple[str, ...]
    """The tools that make a candidate of a configuration."""

    def __init__(self, campaign: str, contract: Contract, device: Device, archive: Archive) -> None:
        self._campaign, self.contract, self._device, self._archive = campaign, contract, device, archive
        self._target, self._around = TARGETS[contract.target], surroundings(device)
        self._spaces: dict[int, tuple[Designs, DesignSpace]] = {}
        self._seed, self._made = 0, dict[str, bytes]()
        """The artefacts that it has made itself, by digest."""
        self._spent = 0.0
        """The processor time that its verdicts have accounted for."""

    @abstractmethod
    def prepare(self) -> None:
        """Work that can be done while the search runs."""

    @abstractmethod
    def judge(self, proposals: Sequence[Proposal]) -> Iterator[tuple[Judgement, list[bytes]]]:
        """Each judgement, with the new artefacts that it names. With one objective it stops at the first admitted."""

    @abstractmethod
    def close(self) -> None: ...

    @cached_property
    def _versions(self) -> dict[str, str]:
        return TOOLCHAINS[self.contract.target].versions() | verifier_versions(self.contract.target)

    @property
    def _space(self) -> tuple[Designs, DesignSpace]:
        """Foreign kernels may widen the contract between two rounds."""
        if (width := len(self.contract.kernels)) not in self._spaces:
            self._spaces = {width: design_space(self.contract, self._device)}
        return self._spaces[width]

    def _tools(self, *names: str) -> tuple[Artefact, ...]:
        return tuple(tool(name, self._versions[name]) for name in names if name in self._versions)

    def _graph(self, casebook: Casebook, candidate: Candidate) -> Graph:
        return Graph(casebook, self.contract, self._target.obligations(self.contract, candidate.foreign))

    def _label(self, variant: Variant) -> str:
        tasks = [task for task in self.contract.tasks if task.source.id == variant.region]
        if variant.tuned_for is None:
            return f"{tasks[0].layers[0]}:" * (len(self.contract.workload) > 1) + "fallback"
        return next((task.label for task in tasks if task.shape == variant.tuned_for), "a variant")

    def _region(self, variant: Variant) -> Artefact:
        name = next(task.layers[0] for task in self.contract.tasks if task.source.id == variant.region)
        return Artefact(kind=Kind.REGION, name=name, digest=variant.region)

    def _terms(self, variant: Variant) -> Artefact:
        """What it is tested on and held to."""
        tolerance = {name: given.model_dump() for name, given in self.contract.tolerance.items()}
        name = describe_shape(variant.tuned_for or {}) or "dims"
        return artefact(Kind.TERMS, f"{name}, and the tolerance", variant.tuned_for, tolerance)

    def _legality(self, proposal: Proposal) -> Question:
        def ask() -> Finding:
            designs, space = self._space
            if not (reason := space.violation(config := space.resolve(proposal.config))):
                if designs.candidate(config) == proposal.candidate:
                    return Finding(Result.PASS, "legal, and what its configuration gives")
                reason = "it is not what its configuration gives on this device, with these tools"
            return Finding(Result.FAIL, reason)

        chosen = artefact(Kind.DESIGN, "configuration", proposal.config, proposal.candidate.id)
        inputs = (chosen, self._around[DEVICE], *self._tools(*self.GENERATORS, "verifier"))
        return Question((BUILD,), "the configuration", inputs, ask)

    def _blob(self, name: str) -> bytes:
        return self._made[name] if name in self._made else self._archive.blob(name)

    def _verdict(
        self,
        candidate: Candidate,
        graph: Graph,
        builds: Mapping[str, Check],
        metrics: Mapping[str, Quantity],
        tasks: Sequence[TaskResult],
        not_checked: Sequence[str],
        why_not_run: str = "an earlier check did not pass",
        rivals: Mapping[str, Quantity] | None = None,
    ) -> tuple[Judgement, list[bytes]]:
        """`builds` are by variant."""
        records = [check.built for check in graph.checks() if check.built]
        before, self._spent = self._spent, cpu_seconds()
        judgement = Judgement(
            campaign=self._campaign,
            contract=self.contract.terms,
            candidate=candidate.id,
            device=self._device,
            versions=graph.used(self._versions),
            claims=graph.claims(why_not_run),
            builds={variant: check.built for variant, check in builds.items() if isinstance(check.built, Built)},
            metrics=dict(metrics),
            tasks=tuple(tasks),
            seed=self._seed,
            tested_shapes=graph.tested_shapes(),
            not_checked=tuple(not_checked),
            hardware=next((record for record in records if isinstance(record, Synthesised)), None),
            rivals=dict(rivals or {}),
            artefacts=graph.artefacts(),
            cpu_seconds=round(self._spent - before, 4),
        )
        return judgement, [self._made[name] for record in records for name in record.artefacts if name in self._made]
