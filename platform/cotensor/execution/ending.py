"""Says how a campaign ended, and why."""

from collections.abc import Mapping

from cotensor_world.history import History
from cotensor_world.quantities import format_amount
from cotensor_world.records import Basis, Failed, Result, Status, Stopped, Tool
from cotensor_world.space import DesignSpace

CANCELLED = Stopped(status=Status.CANCELLED, reason="on request")


def ending(history: History, versions: Mapping[str, str], space: DesignSpace) -> Stopped:
    assert history.started
    expiry = f"nothing happened for {format_amount(history.contract.budget.idle, 's')}" * history.idle
    if designs := history.designs(versions):
        basis = Basis(versions=designs[0].versions, key=history.signers[history.judgements.index(designs[0])])
        reason = expiry or "cancelled on request" * history.cancel_requested
        return Stopped(status=Status.ADMITTED, reason=reason, basis=basis, designs=tuple(j.design for j in designs))
    if expiry:
        return Stopped(status=Status.EXPIRED, reason=expiry)
    if history.cancel_requested:
        return CANCELLED
    if not (history.proposals or history.rechecking):
        refused = [f"the last that was refused: {refusal.reason}" for refusal in history.minutes.refusals[-1:]]
        causes = filter(None, ["no legal configuration was found", space.violation(space.resolve({})), *refused])
        return Stopped(status=Status.REJECTED, reason="; ".join(causes))
    judgements = history.fresh_judgements(versions)
    if history.started.unavailable and not any(judgement.status is Status.REJECTED for judgement in judgements):
        return Stopped(
            status=Status.INCONCLUSIVE, reason=f"it compiles, but {history.started.unavailable}", unavailable=True
        )
    if judgements:
        last = judgements[-1]
        limits = {claim.obligation.name.endswith("_limit") for claim in last.claims if claim.result is Result.FAIL}
        missed = "nothing fits; the nearest miss fails " * (limits == {True})
        return Stopped(status=last.status, reason=missed + last.shortfall)
    settled = [seen for task in range(len(history.contract.tasks)) for seen in history.evaluations(task)]
    settled += [seen for seen in history.sightings.values() if seen.tool == Tool.SYNTHESISE]
    last_failed = history.whole(next((seen for seen in reversed(settled) if seen.failure is not None), None))
    if not (last_failed and isinstance(failure := last_failed.outcome, Failed)):
        return Stopped(status=Status.INCONCLUSIVE, reason="no verdict is signed by a key that is trusted here")
    status = Status.INCONCLUSIVE if failure.transient else Status.REJECTED
    return Stopped(status=status, reason=f"every candidate failed; the last: {failure.reason.strip()}")
