"""From a contract to a function: by the design that the ledger already has for it, or else by a campaign."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from cotensor.campaigns import Campaigns, Draft
from cotensor.deployments import deployed_here
from cotensor_store.home import Home
from cotensor_tools.runtime.arrays import HOST
from cotensor_tools.runtime.backend import Backend
from cotensor_tools.runtime.design import Design, Function, function_of, obstacles
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.contract import Contract
from cotensor_world.errors import CotensorError, UnavailableError
from cotensor_world.history import History
from cotensor_world.program import Admitted, Program
from cotensor_world.records import Judgement, Status, Variant
from cotensor_world.review import Decision
from cotensor_world.standing import decisions
from cotensor_world.values import digest

_MOST_LOOKED_AT = 1000


@dataclass(frozen=True)
class _OnDemand:
    program: Program
    digest: str
    build: Callable[[], bytes]

    @property
    def binary(self) -> bytes:
        return self.build()


def _current(campaigns: Campaigns, history: History, candidate: str | None = None) -> Judgement:
    """The best design's verdict, or that candidate's."""
    versions = campaigns.versions(history)
    for judgement in history.fresh_judgements(versions) if candidate else history.designs(versions):
        if judgement.status is Status.ADMITTED and candidate in (None, judgement.candidate):
            return judgement
    summary = campaigns.summary(history.campaign)
    error = UnavailableError if summary.unavailable else CotensorError
    raise error(f"no design was admitted: {summary.reason}", f"See cotensor show {history.campaign}")


def _build(home: Home, contract: Contract, judgement: Judgement, variant: Variant) -> bytes:
    """Bytes that no verdict names never run: the verifier first builds the design again, and checks what is new."""
    made = None
    with suppress(UnavailableError):  # without a compiler, the ledger's copy serves
        made = TOOLCHAINS[contract.target].binary(contract.sources[variant.region], variant, judgement.device)
    if made is not None and digest(made) == judgement.builds[variant.id].binary:
        return made
    with Campaigns(home) as campaigns:
        judgement = _current(campaigns, campaigns.reader.history(judgement.campaign), judgement.candidate)
        if made is not None and digest(made) != judgement.builds[variant.id].binary:
            campaigns.rebuild(judgement)
            judgement = _current(campaigns, campaigns.reader.history(judgement.campaign), judgement.candidate)
        return campaigns.reader.blob(judgement.builds[variant.id].binary)


def stored_design(campaigns: Campaigns, history: History, judgement: Judgement, *, on_demand: bool = False) -> Design:
    """With the very binaries that its verdict names, or else a way to make each when it is first called."""
    contract, candidate = history.contract, history.all_proposals[judgement.candidate].candidate
    by_region: dict[str, list[Admitted]] = {}
    for variant in candidate.variants + candidate.fallbacks:
        source, name = contract.sources[variant.region], judgement.builds[variant.id].binary
        kept = TOOLCHAINS[contract.target].executable(source, variant, judgement.device, campaigns.reader.blob(name))
        made = _OnDemand(kept.program, name, partial(_build, campaigns.home, contract, judgement, variant))
        by_region.setdefault(variant.region, []).append(made if on_demand else kept)
    layers = {layer.name: by_region[layer.source.id] for layer in contract.workload if layer.source.id in by_region}
    return Design(judgement.design, layers, judgement.device, contract.frozen, contract.wiring)


def _backend(campaigns: Campaigns, contract: Contract) -> Backend:
    return TOOLCHAINS[contract.target].driver(campaigns.home.builds)


def function_in(campaigns: Campaigns, campaign: str, candidate: str | None = None, *, kept: bool = False) -> Function:
    """That of a campaign's best design, or of this one. With `kept`, it runs the ledger's binaries and builds none."""
    history = campaigns.reader.history(campaign)
    judgement = _current(campaigns, history, candidate)
    design = stored_design(campaigns, history, judgement, on_demand=not (kept or history.contract.frozen))
    backend = _backend(campaigns, history.contract)
    if lacks := obstacles(design, backend):
        cause = f"the design was admitted on {design.device.name}, and {lacks[0]}"
        raise UnavailableError(cause, "Run the campaign on this machine")
    return function_of(design, backend, campaigns.home.calibrations)


def _answers(earlier: Contract, asked: Contract) -> bool:
    """It is the same question, and was given no fewer evaluations."""
    enough = earlier.budget.evaluations >= asked.budget.evaluations
    return enough and earlier.model_copy(update={"budget": asked.budget}) == asked


def _known(campaigns: Campaigns, contract: Contract) -> tuple[History, Judgement] | None:
    """The latest design for this contract on a device like this one. It may be stale."""
    backend = _backend(campaigns, contract)
    here = backend.capabilities(backend.serving(HOST))
    for row in campaigns.reader.campaigns(named=contract.name, status=Status.ADMITTED, limit=_MOST_LOOKED_AT):
        if _answers(campaigns.reader.opening(row.id).contract, contract):
            history = campaigns.reader.history(row.id)
            cut_short = history.stopped and history.stopped.reason
            for judgement in [] if cut_short else history.designs(campaigns.versions(history)) or history.designs({}):
                if here.resembles(judgement.device):
                    return history, judgement
    return None


def function_for(draft: Draft) -> Function:
    with Campaigns() as campaigns:
        known = None
        with suppress(UnavailableError):  # the campaign says what is missing
            if deployed := deployed_here(campaigns, draft.contract, _backend(campaigns, draft.contract)):
                return function_in(campaigns, deployed.campaign, deployed.candidate, kept=True)
            known = _known(campaigns, draft.contract)
        if known:
            history, judgement = known
            _require_standing(history, judgement)
            with suppress(CotensorError):  # then it is known no longer
                if history.why_stale(judgement, campaigns.versions(history)):
                    campaigns.recheck(judgement.design)
                return function_in(campaigns, history.campaign, judgement.candidate)
        return function_in(campaigns, campaigns.run(draft))


def _require_standing(history: History, judgement: Judgement) -> None:
    for _, last in decisions(history, judgement.design)[-1:]:
        if last.decision is not Decision.APPROVE:
            cause = f"{last.reviewer} decided to {last.decision} design {judgement.design}, which is this contract's"
            raise CotensorError(cause, "Change the contract, or search again with cotensor run")
