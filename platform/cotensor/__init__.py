"""Cotensor: finds the best kernel or accelerator for a tensor computation that an independent verifier admits.

The public Python surface is `optimize`, the four errors below, `cotensor.client` and `cotensor.search`. Everything
else may change.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from cotensor_world.errors import CotensorError, GuardError, InputError, UnavailableError

if TYPE_CHECKING:
    import os
    from collections.abc import Callable, Mapping
    from typing import Any

__all__ = ["CotensorError", "GuardError", "InputError", "UnavailableError", "optimize"]


def optimize(
    campaign: str | os.PathLike[str],
    /,
    *,
    target: str | None = None,
    search: str | None = None,
    evaluations: int | None = None,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
) -> Callable[..., Any]:
    """Runs a campaign or workload file, and returns its best admitted design as a function.

    The function takes the region's inputs in their declared order, as NumPy, CuPy or PyTorch arrays, and returns the
    outputs in the same kind: a tuple, or a single output bare. The keywords are the flags of `cotensor run`.

    Raises `InputError` for a wrong file, `UnavailableError` for a missing device or tool, and `CotensorError` if
    nothing is admitted. The function raises `GuardError` for arguments outside the contract.
    """
    from cotensor.designs import function_for
    from cotensor.files import CampaignFile
    from cotensor_world.campaign_file.campaign import Overrides

    file = CampaignFile(campaign, Overrides(target, search, evaluations, seed, dims or {}))
    if (layers := len(file.contract.workload)) > 1:
        cause = f"the workload has {layers} layers, and optimize returns the function of one"
        raise InputError(cause, "Use cotensor run for a network", file=str(campaign))
    return function_for(file)
