"""The campaign for imported code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from cotensor.campaigns import BareDraft
from cotensor.designs import function_for
from cotensor_agents.methods import default_search, methods
from cotensor_world.campaign_file.campaign import Overrides, Surroundings, read_campaign
from cotensor_world.contract import Mode, Policy
from cotensor_world.errors import InputError, excerpt, suggest
from cotensor_world.imports import ImportCheck
from cotensor_world.network import Network, printable


@dataclass(frozen=True)
class Settings:
    overrides: Overrides
    mode: str | None = None

    def __post_init__(self) -> None:
        if self.mode not in (None, *Mode):
            raise InputError(f"unknown mode {excerpt(self.mode)}", suggest(str(self.mode), Mode))


def _no_file(_: object) -> NoReturn:
    raise AssertionError("a network names no file")


def draft_of(network: Network, check: ImportCheck, device: Any, settings: Settings) -> BareDraft:
    """The target is the tensors' device, and each task adds the usual time to the budget."""
    if settings.overrides.target not in (None, device.type):
        cause = f"the target is {excerpt(settings.overrides.target)}, and the tensors are on {device.type}"
        raise InputError(cause, "Leave the target out: it is the tensors' device, cpu or cuda")
    around = Surroundings(
        printable(check.original), lambda: device.type, list(methods()), default_search, _no_file, _no_file
    )
    contract = read_campaign(network, settings.overrides, around)
    budget = contract.budget.model_copy(update={"seconds": contract.budget.seconds * len(contract.tasks)})
    policy = Policy(mode=Mode(settings.mode or Mode.ADAPTIVE))
    return BareDraft(contract.model_copy(update={"budget": budget, "policy": policy}), checks=[check])


def searched(network: Network, check: ImportCheck, device: Any, settings: Settings) -> Callable[..., Any]:
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"the tensors are on {device.type}", "Move them to the processor, or to a CUDA device")
    torch.cuda.empty_cache()  # the comparison's tensors are large, and the campaign's processes need the room
    return function_for(draft_of(network, check, device, settings))
