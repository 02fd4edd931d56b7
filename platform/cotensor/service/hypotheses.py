"""Holds an outsider's hypothesis to the space, and ties it to observations."""

from collections.abc import Sequence

from cotensor.service.messages import BottleneckClaim, InteractionClaim, NewHypothesis
from cotensor_ui.candidates import find_proposal
from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.history import History
from cotensor_world.network import printable
from cotensor_world.quantities import Evidence, Quantity
from cotensor_world.reasoning import Bottleneck, Conjecture, Hypothesis, Interaction, Separable
from cotensor_world.space import DesignSpace


def _variables(group: DesignSpace, names: Sequence[str]) -> list[str]:
    known = {group.shortened(v.name): v.name for v in group.variables} | {v.name: v.name for v in group.variables}
    for name in names:
        if name not in known:
            remedy = suggest(name, dict.fromkeys(map(group.shortened, known)))
            raise InputError(f"this group has no variable {excerpt(name)}", remedy, key=("conjecture",))
    if len({known[name] for name in names}) < len(names):
        raise InputError("a variable is named twice", "Name each once", key=("conjecture",))
    return [known[name] for name in names]


def _conjecture(group: DesignSpace, request: NewHypothesis) -> Conjecture:
    claim = request.conjecture
    if isinstance(claim, BottleneckClaim):
        return Bottleneck(resource=printable(claim.resource))
    if isinstance(claim, InteractionClaim):
        first, second = _variables(group, claim.variables)
        strength = Quantity(value=claim.strength, unit="", evidence=Evidence.DECLARED)
        return Interaction(variables=(first, second), strength=strength)
    _variables(group, [name for part in claim.parts for name in part])
    return Separable(parts=tuple(tuple(_variables(group, part)) for part in claim.parts))


def hypothesis(space: DesignSpace, request: NewHypothesis, author: str, history: History) -> Hypothesis:
    if request.group >= len(groups := space.groups()):
        raise InputError(f"there is no group {request.group}", f"Give one from 0 to {len(groups) - 1}", key=("group",))
    group, evidence = groups[request.group], []
    for prefix in request.candidates:
        candidate = find_proposal(history.proposals, prefix, ("candidates",)).candidate
        for task in group.tasks:
            if (seen := history.evaluation(task, candidate.variants[task])) is None:
                cause = f"candidate {candidate.id[:12]} has not been evaluated"
                raise InputError(cause, "Wait for it, or cite another", key=("candidates",))
            evidence.append(seen.key)
    return Hypothesis(
        author=author,
        conjecture=_conjecture(group, request),
        tasks=group.tasks,
        confidence=request.confidence,
        evidence=tuple(dict.fromkeys(evidence)),
    )
