"""Works out what `cotensor recheck` has to have judged again."""

from collections.abc import Mapping
from dataclasses import replace

from cotensor_world.assurance import CORNER, DEVICE, LIBRARY, surroundings
from cotensor_world.contract import Contract
from cotensor_world.device import Technology
from cotensor_world.errors import CotensorError, InputError
from cotensor_world.history import History
from cotensor_world.records import Resumed, Status
from cotensor_world.standing import verdicts_in_force


def _replacement(contract: Contract, other: Contract) -> Technology | None:
    old, new, key = contract.technology, other.technology, ("technology",)
    if old is None or new is None:
        target = other.target if old else contract.target
        raise InputError(f"the {target} target has no library or corner", "Leave out --technology", key=key)
    then, now = surroundings(old), surroundings(new)
    if then[DEVICE].id != now[DEVICE].id or bool(old.liberty) != bool(new.liberty):
        cause = "a recheck can only exchange the library or the corner, and this technology differs in more"
        raise InputError(cause, "Start a campaign with cotensor run, which reuses the proofs", key=key)
    return new if any(then[part].id != now[part].id for part in (LIBRARY, CORNER)) else None


def recheck_order(
    history: History, versions: Mapping[str, str], identifier: str, other: Contract | None = None
) -> Resumed | None:
    """None if nothing is stale. The library and the corner of `other` replace the campaign's."""
    technology = _replacement(history.contract, other) if other else None
    if technology:
        history = replace(history, contract=history.contract.model_copy(update={"technology": technology}))
    verdicts, prefix = verdicts_in_force(history, versions), identifier.strip().lower()
    if history.campaign.startswith(prefix):
        once = {j.design for j in history.judgements if j.status is Status.ADMITTED} or verdicts.keys()
        chosen = [judgement for design, judgement in verdicts.items() if design in once]
    else:
        chosen = [judgement for design, judgement in verdicts.items() if design.startswith(prefix)]
    if not chosen:
        cause = f"campaign {history.campaign} has no such verdict that a trusted key signed"
        raise CotensorError(cause, f"Run cotensor resume {history.campaign}")
    due = tuple(j.candidate for j in chosen if j.status is Status.INCONCLUSIVE or history.why_stale(j, versions))
    return Resumed(recheck=due or (chosen[0].candidate,), technology=technology) if due or technology else None
