"""Makes a proposal policy from the ledger's older campaigns, and tries it on the newer ones before it may serve."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cotensor.campaigns import Campaigns
from cotensor.execution.run import Report
from cotensor.experiments.arms import read_arm
from cotensor.experiments.comparing import Runner, begin, require_ready
from cotensor.experiments.materials import Materials, of_campaign
from cotensor_agents import corrections
from cotensor_agents.trajectories import trajectories
from cotensor_store.tables import CampaignRow
from cotensor_store.writer import Writer
from cotensor_ui.experiments.summary import ArmSummary, ComparisonSummary, summarise_comparison
from cotensor_world.comparisons import Allotment, Comparison, Material
from cotensor_world.contract import Budget
from cotensor_world.errors import CotensorError
from cotensor_world.history import changes
from cotensor_world.policies import POLICIES, Correction, Fate, Lineage, ProposalPolicy, Ruling
from cotensor_world.quantities import plural
from cotensor_world.reasoning import Message
from cotensor_world.recorded import Provenance, RecordedSpace
from cotensor_world.records import Role, Status

MOST_CAMPAIGNS, LEAST_POINTS, _HELD_OUT_OF, _LEAST_HELD_OUT = 200, 16, 3, 2
_GATE, _SEEDS = Allotment(evaluations=LEAST_POINTS // 2, tokens=Budget.model_fields["tokens"].default, batch=2), 3
_MEAN_LOSS, _WORST_LOSS = 0.005, 0.05
"""Of the score, over all the held-out spaces and on any one."""
_LEAST_LEGAL = 0.5
"""Of the parent's share of legal moves. The searcher makes up for a broken prompt, so the score would hide one."""


@dataclass(frozen=True)
class _Evidence:
    row: CampaignRow
    material: Material
    spaces: Sequence[RecordedSpace]

    @property
    def searchable(self) -> list[RecordedSpace]:
        return [some for some in self.spaces if len(some.recordings) >= LEAST_POINTS]


def _places(evidence: Sequence[_Evidence]) -> list[Provenance]:
    return [space.provenance for some in evidence for space in some.searchable if space.provenance]


def _testable(
    training: Sequence[_Evidence], held_out: Sequence[_Evidence], parent: ProposalPolicy
) -> Iterator[Correction]:
    """What the gate cannot try must not serve, so on any other device the parent's correction stays."""
    spaces = [space for some in training for space in some.spaces]
    for correction in corrections.learn(spaces):
        if any(map(correction.applies, _places(held_out))):
            yield correction
        elif kept := parent.correction(next(filter(correction.applies, filter(None, (s.provenance for s in spaces))))):
            yield kept


def _asks_alike(parent: ProposalPolicy, policy: ProposalPolicy) -> bool:
    return (policy.prompt, policy.model) == (parent.prompt, parent.model)


class Learner:
    def __init__(self, campaigns: Campaigns, report: Report) -> None:
        self._campaigns, self._reader, self._report = campaigns, campaigns.reader, report
        self._materials = Materials(campaigns.reader, campaigns.site.default_target)
        self._writer = Writer(campaigns.database, Role.OWNER)
        self._head = self._reader.head().size
        """Nothing later is learnt from."""

    def _evidence(self) -> Iterator[_Evidence]:
        """The oldest first. Stale results support nothing."""
        for row in reversed(self._reader.campaigns(before=self._head + 1, limit=MOST_CAMPAIGNS)):
            history = self._reader.skim(self._reader.opening(row.id))
            current = history.started and not changes(history.started.versions, self._campaigns.versions(history))
            if current and not (row.status == Status.RUNNING and self._campaigns.running(row.id)):
                material = of_campaign(row.id, self._head)
                if spaces := self._materials.recorded(material):
                    yield _Evidence(row, material, spaces)

    def _split(self) -> tuple[list[_Evidence], list[_Evidence]]:
        """To train on, and held out: the newest third of those that can be searched again. They share no workload."""
        evidence = list(self._evidence())
        searchable = [some for some in evidence if some.searchable]
        held_out = searchable[len(searchable) - len(searchable) // _HELD_OUT_OF :]
        unseen = {space.workload for some in held_out for space in some.spaces}
        older = evidence[: evidence.index(held_out[0])] if held_out else evidence
        lessons = (replace(some, spaces=[s for s in some.spaces if s.workload not in unseen]) for some in older)
        return [some for some in lessons if some.spaces], held_out

    def examples(self) -> Iterator[list[Message]]:
        """None are of a workload that the gate would use."""
        prompt = self._reader.lineage().serving.prompt
        for some in self._split()[0]:
            history = self._reader.history(some.row.id, self._head)
            for recorded in some.spaces:
                yield from trajectories(history, recorded.space.tasks, prompt)

    def learn(self, prompt: str | None, model: str | None) -> Ruling:
        with self._campaigns.database.locks.hold(POLICIES):
            lineage, (training, held_out) = self._reader.lineage(), self._split()
            if len(held_out) < _LEAST_HELD_OUT:
                needed = f"{_HELD_OUT_OF * _LEAST_HELD_OUT} current campaigns of {LEAST_POINTS} or more evaluations"
                raise CotensorError(f"too few can be held out: the ledger has fewer than {needed}", "Run more first")
            if not training:
                cause = "every older campaign searched the same regions and shapes as those that are held out"
                raise CotensorError(cause, "Run campaigns on other regions or shapes first")
            parent = lineage.serving
            policy = ProposalPolicy(
                version=max(lineage.policies) + 1,
                parent=parent.version,
                corrections=tuple(_testable(training, held_out, parent)),
                snapshot=self._head,
                prompt=prompt or parent.prompt,
                model=model or parent.model,
                trained_on=tuple(some.row.id for some in training),
                held_out=tuple(some.row.id for some in held_out),
            )
            if _asks_alike(parent, policy) and not any(map(policy.correction, _places(held_out))):
                cause = "the gate could test nothing: no held-out campaign is of a kernel on an older one's device"
                raise CotensorError(cause, "Run more kernel campaigns on one device first")
            gate = self._gate(Lineage({**lineage.policies, policy.version: policy}), parent, policy, held_out)
            require_ready(self._campaigns, gate)
            self._writer.append(POLICIES, [policy])
            name = begin(self._campaigns, gate, self._materials)
            Runner(self._campaigns, name, self._materials, self._report).finish("to begin again: cotensor learn")
            passed, reason = _decision(summarise_comparison(name, self._reader.records(name)))
            fate, author = Fate.ADOPTED if passed else Fate.REFUSED, self._campaigns.user
            ruling = Ruling(version=policy.version, fate=fate, author=author, reason=reason, gate=name)
            self._writer.append(POLICIES, [ruling])
        return ruling

    def _gate(
        self, lineage: Lineage, parent: ProposalPolicy, policy: ProposalPolicy, held_out: Sequence[_Evidence]
    ) -> Comparison:
        """A model is asked only if the two would ask it differently."""
        search = "guided" if _asks_alike(parent, policy) else "agents"
        arms = tuple(read_arm(f"{search}:policy={some.version}", lineage) for some in (parent, policy))
        spaces = (space for at, some in enumerate(held_out) for space in self._materials.spaces(at, some.material))
        return Comparison(
            owner=self._campaigns.user,
            materials=tuple(some.material for some in held_out),
            spaces=tuple(space for space in spaces if (space.points or 0) >= LEAST_POINTS),
            priors=(),
            position=held_out[0].row.sequence,
            arms=arms,
            seeds=_SEEDS,
            allotment=_GATE,
        )

    def roll_back(self, reason: str) -> Ruling:
        with self._campaigns.database.locks.hold(POLICIES):
            if (serving := self._reader.lineage().serving).parent is None:
                raise CotensorError("the built-in policy serves, and it has no parent", "See cotensor learn --list")
            ruling = Ruling(version=serving.version, fate=Fate.ROLLED_BACK, author=self._campaigns.user, reason=reason)
            self._writer.append(POLICIES, [ruling])
        return ruling


def _legal(arm: ArmSummary) -> float:
    return math.prod(rate.value if rate else 0 for rate in (arm.rates.well_formed, arm.rates.legal))


def _decision(gate: ComparisonSummary) -> tuple[bool, str]:
    old, new = gate.arms
    for arm in gate.arms[::-1]:
        if arm.model and not (arm.model.moves if arm is new else arm.model.requests - arm.model.failed):
            return False, f"the gate says nothing of {arm.name}, whose model gave no usable answer"
    if _legal(new) < _LEAST_LEGAL * _legal(old):
        return False, f"{_legal(new):.0%} of its moves were well-formed and legal, against {_legal(old):.0%}"
    loss, label = max((space.scores[0] - space.scores[1], space.label) for space in gate.spaces)
    figures = f"{new.score.value:.3f} against {old.score.value:.3f}, on {plural(len(gate.spaces), 'held-out space')}"
    if old.score.value - new.score.value > _MEAN_LOSS:
        return False, f"it scores lower than its parent: {figures}"
    if loss > _WORST_LOSS:
        return False, f"it scores {loss:.3f} lower than its parent on {label}; in all, {figures}"
    return True, f"it scores {figures}"
