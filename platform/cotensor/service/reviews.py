"""Records a reviewer's decision."""

from collections.abc import Mapping
from contextlib import suppress

from cotensor.campaigns import Campaigns
from cotensor.service.access import Principal
from cotensor.service.histories import Histories
from cotensor.service.messages import NewReview
from cotensor.service.retries import Retry
from cotensor_store.reader import Reader, decode
from cotensor_store.tokens import Tokens
from cotensor_store.writer import Writer
from cotensor_ui.dossier import Dossier, compile_dossier
from cotensor_world.errors import CotensorError, InputError, excerpt
from cotensor_world.history import History
from cotensor_world.records import Judgement, Role, Verdict
from cotensor_world.review import Decision, Review
from cotensor_world.standing import decisions, verdicts_in_force


def dossier(campaigns: Campaigns, histories: Histories, design: str) -> Dossier:
    with histories.read(campaigns.reader.resolve(design)) as history:
        return _dossier(campaigns, history, design)


def review(
    campaigns: Campaigns, histories: Histories, principal: Principal, design: str, request: NewReview, key: str | None
) -> Dossier:
    if not any(letter.isprintable() and not letter.isspace() for letter in request.reason):
        raise InputError("the reason is blank", "Say why, for whoever reads this decision later", key=("reason",))
    campaign = campaigns.reader.resolve(design)
    with campaigns.turn(campaign):
        with histories.read(campaign) as history:
            found = _dossier(campaigns, history, design)
            own = _is_own(history, found.design.candidate, principal)
        retry = Retry(principal.user, key, f"review {found.design.id}", request)
        if retry.earlier(campaigns.reader, campaign):
            return found
        _require_possible(found, request)
        if own and request.decision is Decision.APPROVE and _others(campaigns, principal.user):
            cause = f"design {found.design.id} is your own, and others use this ledger"
            raise CotensorError(cause, "Ask another reviewer to approve it", code="forbidden")
        record = Review(
            design=found.design.id,
            decision=request.decision,
            reviewer=principal.user,
            reason=request.reason,
            binding=found.binding,
            own=own,
            stale=bool(found.design.stale),
        )
        Writer(campaigns.database, Role.REVIEWER).append(campaign, [record], key=retry.key)
        with histories.read(campaign) as history:
            return _dossier(campaigns, history, record.design)


def _require_possible(found: Dossier, request: NewReview) -> None:
    name, last = found.design.id, found.design.review.last
    if request.binding not in (None, found.binding):
        cause = f"design {name}, its evidence or the policy has changed since you read it"
        raise CotensorError(cause, "Read it again, then decide", code="changed", key=("binding",))
    if request.decision is Decision.APPROVE and found.obstacles:
        remedy = f"To have it judged again: cotensor recheck {name}"
        raise CotensorError(
            f"design {name} cannot be approved: {'; '.join(found.obstacles)}",
            remedy if found.design.stale else "Approve a design that is admitted",
        )
    if request.decision is Decision.REVOKE and not (last and last.decision is Decision.APPROVE):
        raise CotensorError(f"design {name} has no approval to revoke", "To decide against it, reject it")


def _is_own(history: History, candidate: str, principal: Principal) -> bool:
    proposals = (history.proposals.get(candidate), history.earlier_proposals.get(candidate))
    return history.owner == principal.user or any(made and made.author == principal.author for made in proposals)


def _others(campaigns: Campaigns, user: str) -> set[str]:
    holders = {row.user for row in Tokens(campaigns.database).all() if not row.revoked}
    return (holders | campaigns.reader.owners()) - {user, ""}


def _dossier(campaigns: Campaigns, history: History, identifier: str) -> Dossier:
    versions = campaigns.versions(history)
    design = named_design(history, versions, identifier)
    judgement = verdicts_in_force(history, versions).get(design) or _once_trusted(campaigns.reader, history, design)
    if judgement is None:
        raise InputError(f"design {design} has no verdict", "Run cotensor audit", code="not_found")
    return compile_dossier(history, judgement, versions)


def named_design(history: History, versions: Mapping[str, str], identifier: str) -> str:
    prefix, see = identifier.strip().lower(), f"See cotensor show {history.campaign}"
    known = {j.design for j in history.judgements} | {review.design for _, review in history.reviews}
    if history.campaign.startswith(prefix):
        found = {j.design for j in history.designs(versions)} or known
    else:
        found = {design for design in known if design.startswith(prefix)}
    if not found:
        raise InputError(f"{excerpt(identifier)} has no verdict that a trusted key signed", see, code="not_found")
    if len(found) > 1:
        cause = f"{excerpt(identifier)} fits several designs: {', '.join(sorted(found)[:8])}"
        raise InputError(cause, "Give the id of one")
    return found.pop()


def _once_trusted(reader: Reader, history: History, design: str) -> Judgement | None:
    """The verdict behind a decision, now that its signature counts no more. The decision's digest vouches for it."""
    _, last = decisions(history, design)[-1]
    for event in map(decode, reader.rows(history.campaign)):
        if isinstance(event.record, Verdict):
            with suppress(ValueError):
                judgement = Judgement.model_validate_json(event.record.signed.payload)
                if (judgement.design, judgement.content_hash()) == (design, last.binding.evidence):
                    return judgement
    return None
