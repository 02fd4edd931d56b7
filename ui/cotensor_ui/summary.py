"""A campaign's results as plain values. Their JSON is what `run --json` and `show --json` print."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from cotensor_ui.assurance import ObligationSummary, summarise_obligations
from cotensor_ui.reasoning import ReasoningSummary, summarise_reasoning
from cotensor_world.analysis import multiply_accumulates, warnings_for
from cotensor_world.contract import Choice, Contract, Mode, Objective, Unsupported
from cotensor_world.history import History
from cotensor_world.quantities import Evidence, Quantity, total
from cotensor_world.records import (
    Built,
    Candidate,
    Failed,
    Judgement,
    KernelResources,
    Measured,
    Status,
    Synthesised,
    Tool,
)
from cotensor_world.review import Binding, Decision
from cotensor_world.standing import Standing, binding, criterion, decisions, standing, verdicts_in_force
from cotensor_world.values import Value


class ShapeSummary(Value):
    label: str
    shape: dict[str, int]
    layers: tuple[str, ...]
    """All that are this region at this shape. The metrics here are for one."""
    config: dict[str, Choice]
    serves: dict[str, str]
    """The variant's envelope."""
    metrics: dict[str, Quantity]
    resources: KernelResources | None
    limited_by: str | None


class DecisionSummary(Value):
    decision: Decision
    reviewer: str
    time: float
    reason: str
    own: bool
    """The reviewer owns the campaign or proposed the design."""
    binding: Binding


class ReviewSummary(Value):
    standing: Standing
    why_lapsed: tuple[str, ...]
    last: DecisionSummary | None


class Certification(Value):
    certified: bool
    criterion: dict[str, bool]
    """Each part, and whether it is met."""


class DesignSummary(Value):
    id: str
    candidate: str
    status: str
    shortfall: str
    """Why the verifier did not admit it. Empty if it did."""
    config: dict[str, Choice]
    foreign: dict[str, dict[str, Choice]]
    """By tuning shape, the name and the parameters of each foreign kernel in it."""
    metrics: dict[str, Quantity]
    obligations: tuple[ObligationSummary, ...]
    shapes: tuple[ShapeSummary, ...]
    sources: dict[str, str]
    """The digest of each variant's generated source, and of the Verilog."""
    area_method: str | None
    """None for a design with no hardware of its own."""
    bandwidth: Quantity | None
    tested_shapes: tuple[dict[str, int], ...]
    not_checked: tuple[str, ...]
    cautions: tuple[str, ...]
    """Why its times should not be taken at their face value."""
    stale: tuple[str, ...]
    """Why this verdict no longer supports anything."""
    review: ReviewSummary
    certification: Certification | None
    """None unless the policy's mode is certified."""


class CampaignListing(Value):
    campaign: str
    name: str
    owner: str
    target: str
    opened: float
    status: str


class WorkerSummary(Value):
    """One slot of a worker or a verifier."""

    name: str
    does: tuple[str, ...]
    device: str | None
    busy: bool


class CampaignSummary(Value):
    campaign: str
    name: str
    owner: str
    target: str
    device: str | None
    search: str
    status: str
    reason: str
    """Why it ended, or what it is waiting for."""
    idle: bool
    """It is left to outside proposers, and has done all that they asked."""
    unavailable: bool
    """It ended for want of a device or a tool."""
    evaluations: int
    """The most that any one tuning shape has spent, which is what the budget bounds."""
    budget: int
    rechecked: bool
    """Its verdicts were redone after a change, and nothing has been searched since that change."""
    reused: int
    failed: int
    reasoning: ReasoningSummary
    baseline: str | None
    warnings: tuple[str, ...]
    imports: tuple[str, ...] = ()
    """If it was made from code, how its regions compared with that."""
    layers: int
    """That the figures are for."""
    macs: int
    unsupported: tuple[Unsupported, ...]
    """What they leave out."""
    designs: tuple[DesignSummary, ...]
    """Admitted and current, the best first."""
    not_admitted: tuple[DesignSummary, ...]
    """Rejected, inconclusive or stale."""
    awaiting_recheck: tuple[str, ...]
    """The designs that were once admitted, and now have only stale verdicts."""
    reviews: dict[str, ReviewSummary]
    """By design, for all that were ever reviewed: also one that a better has displaced, or whose key is not trusted."""


STALE, VERILOG = "stale", "verilog"
_NOISY = 0.5
_UNTRUSTED = "its verdict is not signed by a trusted key"


def _ratio(numerator: Quantity, denominator: Quantity) -> Quantity:
    value = numerator.value / denominator.value
    spread = sum(part.uncertainty / part.value for part in (numerator, denominator) if part.value)
    weaker = min(numerator.evidence, denominator.evidence, key=list(Evidence).index)
    return Quantity(value=value, unit="x", evidence=weaker, uncertainty=value * spread)


def _against(metrics: Mapping[str, Quantity], floor: Quantity, baseline: Mapping[str, Quantity]) -> dict[str, Quantity]:
    time = metrics[Objective.LATENCY]
    found = {**metrics, "floor": floor, "share_of_limit": _ratio(floor, time)}
    if baseline:
        found |= {f"baseline_{name}": value for name, value in baseline.items()} | {
            "speedup": _ratio(baseline[Objective.LATENCY], time)
        }
    return found


def summarise_decisions(history: History, design: str) -> tuple[DecisionSummary, ...]:
    return tuple(
        DecisionSummary(time=time, **review.model_dump(exclude={"kind", "design", "stale"}))
        for time, review in decisions(history, design)
    )


def _review(history: History, design: str, judgement: Judgement | None, stale: Sequence[str]) -> ReviewSummary:
    if not (made := decisions(history, design)):
        return ReviewSummary(standing=Standing.UNREVIEWED, why_lapsed=(), last=None)
    _, last = made[-1]
    found, causes = standing(last, binding(history, judgement) if judgement else last.binding, stale)
    return ReviewSummary(standing=found, why_lapsed=tuple(causes), last=summarise_decisions(history, design)[-1])


def _reviews(history: History, versions: Mapping[str, str]) -> dict[str, ReviewSummary]:
    judgements, found = verdicts_in_force(history, versions), {}
    for design in dict.fromkeys(review.design for _, review in history.reviews):
        judgement = judgements.get(design)
        stale = history.why_stale(judgement, versions) if judgement else [_UNTRUSTED]
        found[design] = _review(history, design, judgement, stale)
    return found


def _cautions(shapes: Iterable[ShapeSummary]) -> Iterator[str]:
    for shape in shapes:
        time, share = shape.metrics[Objective.LATENCY], shape.metrics["share_of_limit"].value
        if time.uncertainty > _NOISY * time.value:
            yield f"At {shape.label} its samples spread by {time.uncertainty / time.value:.0%}, as on a busy machine"
        if share > 1:
            yield f"At {shape.label} it reaches {share:.0%} of the limit, so the limit or the time is off"


def source_labels(contract: Contract, candidate: Candidate) -> dict[str, str]:
    """The ids of its hardware and its variants, by what their sources are called."""
    labelled = [*zip((task.label for task in contract.tasks), candidate.variants, strict=True)]
    names = {task.source.id: f"{task.layers[0]}:" * (len(contract.workload) > 1) for task in contract.tasks}
    labelled += [(f"{names[variant.region]}fallback", variant) for variant in candidate.fallbacks]
    found = {VERILOG: candidate.hardware} if candidate.hardware else {}
    for label, variant in labelled:
        found[label + "'" * (label in found)] = variant.id
    return found


def summarise_design(history: History, judgement: Judgement, versions: Mapping[str, str]) -> DesignSummary:
    stale = history.why_stale(judgement, versions) + [_UNTRUSTED] * (judgement not in history.judgements)
    proposal = history.earlier_proposals.get(judgement.candidate) or history.proposals[judgement.candidate]
    contract, shapes, baselines = history.contract, [], []
    comparable = history.started and not history.why_stale(judgement, history.started.versions)
    review = _review(history, judgement.design, judgement, stale)
    obligations = summarise_obligations(judgement, history.changed(judgement, versions))
    outdated = {item.name for item in obligations if item.stale or _UNTRUSTED in stale}
    met = criterion(judgement, outdated, review.standing) if contract.policy.mode is Mode.CERTIFIED else None
    for number, (task, result) in enumerate(zip(contract.tasks, judgement.tasks, strict=False)):
        seen = history.baseline(number) if comparable else None
        baselines.append(seen.outcome.metrics if seen and isinstance(seen.outcome, Measured) else {})
        variant = proposal.candidate.variants[number]
        build = judgement.builds[variant.id]
        shapes.append(
            ShapeSummary(
                label=task.label,
                shape=dict(task.shape),
                layers=task.layers,
                config=variant.config,
                serves={name: str(known) for name, known in variant.envelope.items()},
                metrics=_against(result.measured.metrics, result.floor, baselines[-1]),
                resources=build.resources,
                limited_by=result.measured.limited_by,
            )
        )
    builds: dict[str, Built | Synthesised] = {**judgement.builds}
    builds |= {proposal.candidate.hardware or "": judgement.hardware} if judgement.hardware else {}
    labels = source_labels(contract, proposal.candidate)
    sources = {label: builds[subject].source for label, subject in labels.items() if subject in builds}
    metrics = judgement.metrics
    if shapes:

        def summed(parts: Iterable[Quantity]) -> Quantity:
            return total(part.times(task.count) for part, task in zip(parts, contract.tasks, strict=True))

        baseline = {name: summed(part[name] for part in baselines) for name in baselines[0]} if all(baselines) else {}
        metrics = _against(metrics, summed(result.floor for result in judgement.tasks), baseline)
    return DesignSummary(
        id=judgement.design,
        candidate=judgement.candidate,
        status=STALE if stale else judgement.status,
        shortfall=judgement.shortfall,
        config=proposal.config,
        foreign={
            task.label: variant.config
            for task, variant in zip(contract.tasks, proposal.candidate.variants, strict=True)
            if variant.foreign
        },
        metrics=metrics,
        obligations=obligations,
        shapes=tuple(shapes),
        sources=sources,
        area_method=judgement.hardware.method if judgement.hardware else None,
        bandwidth=judgement.tasks[0].bandwidth if judgement.tasks else None,
        tested_shapes=judgement.tested_shapes,
        not_checked=judgement.not_checked,
        cautions=tuple(_cautions(shapes)),
        stale=tuple(stale),
        review=review,
        certification=Certification(certified=all(met.values()), criterion=met) if met else None,
    )


def _state(history: History, running: bool) -> tuple[str, str]:
    if history.stopped:
        return history.stopped.status.value, history.stopped.reason
    if running:
        return Status.RUNNING.value, history.waiting or "waiting for proposals" * history.idle
    if history.served:
        return Status.RUNNING.value, history.waiting or "queued for a server"
    return Status.INTERRUPTED.value, "its process ended"


def summarise(history: History, versions: Mapping[str, str], *, running: bool) -> CampaignSummary:
    """`versions` are the tools' as they are now; `running` says whether a process holds the campaign."""
    contract, started = history.contract, history.started
    designs = history.designs(versions)
    others = [
        summarise_design(history, judgement, versions)
        for judgement in {(j.candidate, str(j.versions), j.device): j for j in history.judgements}.values()
        if judgement.status is not Status.ADMITTED or history.why_stale(judgement, versions)
    ]
    status, reason = _state(history, running)
    if status == Status.ADMITTED and not designs:
        why = [cause for other in others for cause in other.stale]
        status, reason = (STALE, why[-1]) if why else (Status.INCONCLUSIVE.value, _UNTRUSTED)
    tasks = range(len(contract.tasks)) if started else range(0)
    by_task = [history.evaluations(task) for task in tasks]
    evaluations = [seen for some in by_task for seen in some]
    history.prefetch(history.sighting(Tool.BASELINE, task, name) for task in tasks for name in history.baselines)
    baselines = [seen for task in tasks if (seen := history.baseline(task))]
    unmeasured = [seen.outcome for seen in baselines if isinstance(seen.outcome, Failed)]
    admitted = dict.fromkeys(j.design for j in history.judgements if j.status is Status.ADMITTED)
    current = {judgement.design for judgement in history.fresh_judgements(versions)}
    return CampaignSummary(
        campaign=history.campaign,
        name=contract.name,
        owner=history.owner,
        target=contract.target,
        device=started.device.name if started else None,
        search=contract.search,
        status=status,
        reason=reason,
        idle=history.idle,
        unavailable=bool(history.stopped and history.stopped.unavailable),
        evaluations=max((sum(seen.key not in history.reused for seen in some) for some in by_task), default=0),
        budget=contract.budget.evaluations,
        rechecked=bool(history.rechecking) and not evaluations,
        reused=sum(seen.key in history.reused for seen in evaluations),
        failed=sum(seen.failure is not None for seen in evaluations),
        reasoning=summarise_reasoning(history, versions),
        baseline=baselines[0].subject if baselines else None,
        warnings=(
            *warnings_for(contract),
            *(f"the baseline could not be timed: {why.reason}" for why in unmeasured[:1]),
        ),
        imports=tuple(check.description for check in history.imports),
        layers=len({name for task in contract.tasks for name in task.layers}),
        macs=sum(task.count * multiply_accumulates(task.region, task.shape) for task in contract.tasks),
        unsupported=contract.unsupported,
        designs=tuple(summarise_design(history, judgement, versions) for judgement in designs),
        not_admitted=tuple(others),
        awaiting_recheck=tuple(design for design in admitted if design not in current),
        reviews=_reviews(history, versions),
    )
