"""Cotensor: finds the best kernel or accelerator for a tensor computation that an independent verifier admits.

The public Python surface is `optimize`, `load`, the four errors below, `cotensor.client` and `cotensor.search`.
Everything else may change.
"""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from cotensor.torch_backend import announce
from cotensor_world.errors import CotensorError, GuardError, InputError, UnavailableError

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

__all__ = ["CotensorError", "GuardError", "InputError", "UnavailableError", "load", "optimize"]
announce()


def optimize(
    workload: str | os.PathLike[str] | Callable[..., Any],
    /,
    example_inputs: Any = None,
    *,
    target: str | None = None,
    search: str | None = None,
    evaluations: int | None = None,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
    dynamic_shapes: Any = None,
    mode: str | None = None,
    trust_code: bool = False,
    workloads: str | os.PathLike[str] | None = None,
) -> Callable[..., Any]:
    """Returns the best admitted design for a campaign or workload file, or for PyTorch code, as a function.

    For a file, the function takes the region's inputs in their declared order, as NumPy, CuPy or PyTorch arrays, and
    returns the outputs in the same kind: a tuple, or a single output bare. The keywords are the flags of
    `cotensor run`. A KernelBench problem or a FlashInfer-Bench definition holds Python, and needs `trust_code=True`.

    A PyTorch function or module needs `example_inputs`: its arguments as a tuple, or by name as a dictionary. The
    result is called as the original is. `dynamic_shapes` is `torch.export`'s, with a `max` on each dimension, and
    `mode` is `adaptive` or `certified`.

    Raises `InputError` for a wrong file or for code that cannot be imported, `UnavailableError` for a missing device
    or tool, and `CotensorError` if nothing is admitted. The function raises `GuardError` for arguments outside the
    contract.
    """
    from cotensor.designs import function_for
    from cotensor.files import CampaignFile
    from cotensor.importers.problems.recognition import Permit
    from cotensor_world.campaign_file.campaign import Overrides

    overrides = Overrides(target, search, evaluations, seed, dims or {})
    if not isinstance(trust_code, bool):
        raise InputError(f"trust_code is a {type(trust_code).__name__}", "Give True or False")
    if workloads is not None and (callable(workload) or not isinstance(workloads, str | os.PathLike)):
        raise InputError("workloads is the path of a FlashInfer-Bench definition's workloads", "Give that, or none")
    if callable(workload):
        if find_spec("torch") is None:
            raise UnavailableError("only PyTorch code can be optimized, and PyTorch is missing", "Install torch")
        from cotensor.importers.pytorch.draft import Settings
        from cotensor.importers.pytorch.optimized import optimized

        return optimized(workload, example_inputs, dynamic_shapes, Settings(overrides, mode))
    if not isinstance(workload, str | os.PathLike):
        raise InputError(f"the workload is a {type(workload).__name__}", "Give a file's path, a function or a module")
    if any(given is not None for given in (example_inputs, dynamic_shapes, mode)):
        raise InputError("example_inputs, dynamic_shapes and mode are for PyTorch code", "Say those in the file")
    file = CampaignFile(workload, overrides, permit=Permit(trust_code, workloads))
    if (layers := len(file.contract.workload)) > 1 and not file.contract.wiring:
        cause = f"the workload has {layers} layers, and optimize returns the function of one"
        raise InputError(cause, "Use cotensor run for a network", file=str(workload))
    return function_for(file)


def load(
    bundle: str | os.PathLike[str], /, trust: str | os.PathLike[str] | None = None, layer: str | None = None
) -> Callable[..., Any]:
    """Checks a folder that `cotensor export` wrote, and returns its design as a function. It needs no ledger.

    `trust` is a file with a verifier's public key, or that text; by default, the keys that this installation trusts.
    `layer` names one layer of a network.

    Raises `CotensorError` if a byte has changed or the signer is not trusted, `UnavailableError` if this device cannot
    run the design, and `InputError` for a wrong argument.
    """
    from cotensor.bundles import loading

    return loading.load(bundle, trust, layer)
