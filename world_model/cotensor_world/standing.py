"""Where a design stands with its reviewers. It is worked out on every reading, so a lapse needs no record."""

import json
from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from cotensor_world.errors import CotensorError, excerpt
from cotensor_world.history import History
from cotensor_world.obligations import Assurance, Obligation
from cotensor_world.obligations.kernels import DETERMINISM, PINNED_TOOLS
from cotensor_world.records import Judgement, Status
from cotensor_world.review import Binding, Decision, Review
from cotensor_world.targets import TARGETS
from cotensor_world.values import digest

_RIGOROUS = (Assurance.PROOF, Assurance.TRANSLATION_VALIDATION)


class Standing(StrEnum):
    UNREVIEWED = auto()
    APPROVED = auto()
    REJECTED = auto()
    REVOKED = auto()
    LAPSED = auto()


def verdicts_in_force(history: History, versions: Mapping[str, str]) -> dict[str, Judgement]:
    """By design, the one that a decision is about: the latest that is not stale, else the latest."""
    return {j.design: j for j in (*history.judgements, *history.fresh_judgements(versions))}


def _demanded(history: History, judgement: Judgement) -> tuple[Obligation, ...]:
    return TARGETS[history.contract.target].obligations(history.contract, history.is_foreign(judgement.candidate))


def binding(history: History, judgement: Judgement) -> Binding:
    contract = history.contract
    builds = {variant: build.artefacts for variant, build in judgement.builds.items()}
    design = [judgement.candidate, builds, judgement.hardware and judgement.hardware.source]
    policy = [
        contract.model_dump(mode="json", include={"policy", "tolerance", "limits"}, exclude_defaults=True),
        sorted(obligation.content_hash() for obligation in _demanded(history, judgement)),
    ]
    return Binding(
        design=digest(json.dumps(design, sort_keys=True)),
        evidence=judgement.content_hash(),
        policy=digest(json.dumps(policy, sort_keys=True)),
    )


def decisions(history: History, design: str) -> list[tuple[float, Review]]:
    """Each with its time, the oldest first."""
    return [(time, review) for time, review in history.reviews if review.design == design]


def changed_parts(then: Binding, now: Binding) -> list[str]:
    return [f"the {part} has changed" for part, found in now if found != getattr(then, part)]


def standing(last: Review, now: Binding, stale: Sequence[str]) -> tuple[Standing, list[str]]:
    """After the decision `last`, with why that lapsed. `stale` says why the verdict no longer counts."""
    if last.decision is Decision.REVOKE:
        return Standing.REVOKED, []
    if causes := changed_parts(last.binding, now) + ([] if last.stale else [*stale]):
        return Standing.LAPSED, causes
    return Standing.APPROVED if last.decision is Decision.APPROVE else Standing.REJECTED, []


class Approval(NamedTuple):
    judgement: Judgement
    time: float
    review: Review


def approval_of(history: History, design: str, versions: Mapping[str, str]) -> Approval:
    """The one that lets it ship now. Otherwise the refusal's code is its standing, or `stale`."""
    judgement, made = verdicts_in_force(history, versions).get(design), decisions(history, design)
    last, approve = made[-1][1] if made else None, f"cotensor approve {design} --reason TEXT"
    if last and last.decision is not Decision.APPROVE:
        word = Standing.REVOKED if last.decision is Decision.REVOKE else Standing.REJECTED
        cause = f"design {design} was {word} by {last.reviewer} ({excerpt(last.reason, 200)})"
        raise CotensorError(cause, "Use another design, or have this one approved anew", code=word.value)
    if judgement is None:
        cause = f"the verdict on design {design} is not signed by a trusted key"
        raise CotensorError(cause, "See cotensor key list", code=Standing.LAPSED.value)
    if judgement.status is not Status.ADMITTED:
        cause = f"design {design} is not admitted: {judgement.shortfall}"
        raise CotensorError(cause, "Use another design", code=(Standing.LAPSED if last else Standing.UNREVIEWED).value)
    if stale := history.why_stale(judgement, versions):
        cause = f"design {design} is stale: {'; '.join(stale)}"
        raise CotensorError(cause, f"Run cotensor recheck {design}, then {approve}", code="stale")
    if last is None:
        cause = f"design {design} has not been approved"
        raise CotensorError(cause, f"Have a reviewer run {approve}", code=Standing.UNREVIEWED.value)
    if causes := changed_parts(last.binding, binding(history, judgement)):
        cause = f"the approval of design {design} has lapsed: {'; '.join(causes)}"
        raise CotensorError(cause, f"Have a reviewer run {approve}", code=Standing.LAPSED.value)
    return Approval(judgement, *made[-1])


def obstacles(history: History, judgement: Judgement, stale: Sequence[str]) -> list[str]:
    """Why nobody can approve it."""
    if judgement.status is not Status.ADMITTED:
        return [f"its verdict is {judgement.status}", *stale]
    judged = {claim.obligation.name for claim in judgement.claims}
    demanded = _demanded(history, judgement)
    return [
        *stale,
        *(f"it was not judged on {item.name}" for item in demanded if item.name not in judged and not item.optional),
    ]


def criterion(judgement: Judgement, stale: Collection[str], reviewed: Standing) -> dict[str, bool]:
    """What certified mode demands, each with whether it is met. `stale` are the obligations with a stale check."""
    judged = {claim.obligation.name for claim in judgement.claims}
    held = judged.difference((claim.obligation.name for claim in judgement.open_claims), stale)
    proofs = {claim.obligation.name for claim in judgement.claims if claim.obligation.evidence in _RIGOROUS}
    tests = judged - proofs - {DETERMINISM.name, PINNED_TOOLS.name}
    return {
        "every test and limit": judgement.status is Status.ADMITTED and tests <= held,
        "the proofs, none of them bounded": bool(proofs) and proofs <= held,
        "bitwise repeatability": DETERMINISM.name in held,
        "pinned tools": PINNED_TOOLS.name in held,
        "an approval": reviewed is Standing.APPROVED,
    }
