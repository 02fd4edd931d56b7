"""From a contract to a function."""

from collections.abc import Callable
from typing import Any

from cotensor.campaigns import Campaigns, Draft
from cotensor_tools.runtime.design import Design, function_of
from cotensor_tools.targets import TOOLCHAINS
from cotensor_world.contract import Mode
from cotensor_world.errors import CotensorError, UnavailableError
from cotensor_world.history import History
from cotensor_world.program import Executable
from cotensor_world.records import Judgement


def stored_design(campaigns: Campaigns, history: History, judgement: Judgement) -> Design:
    """With the very binaries that its verdict names."""
    contract, candidate = history.contract, history.all_proposals[judgement.candidate].candidate
    by_region: dict[str, list[Executable]] = {}
    for variant in candidate.variants + candidate.fallbacks:
        binary = campaigns.reader.blob(judgement.builds[variant.id].binary)
        built = TOOLCHAINS[contract.target].executable(
            contract.sources[variant.region], variant, judgement.device, binary
        )
        by_region.setdefault(variant.region, []).append(built)
    layers = {layer.name: by_region[layer.source.id] for layer in contract.workload if layer.source.id in by_region}
    return Design(judgement.design, layers, judgement.device, contract.policy.mode is Mode.CERTIFIED, contract.wiring)


def function_for(draft: Draft) -> Callable[..., Any]:
    with Campaigns() as campaigns:
        history = campaigns.reader.history(campaign := campaigns.run(draft))
        if not (designs := history.designs(campaigns.versions(history))):
            summary = campaigns.summary(campaign)
            error = UnavailableError if summary.unavailable else CotensorError
            raise error(f"no design was admitted: {summary.reason}", f"See cotensor show {campaign}")
        backend = TOOLCHAINS[history.contract.target].driver(campaigns.home.builds)
        return function_of(stored_design(campaigns, history, designs[0]), backend, None)
