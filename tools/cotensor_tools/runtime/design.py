"""A whole design, as a function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cotensor_tools.runtime.arrays import HOST
from cotensor_tools.runtime.backend import Backend
from cotensor_tools.runtime.chain import Chain
from cotensor_tools.runtime.kernel import Kernel
from cotensor_tools.runtime.planner import Terms
from cotensor_world.device import Device
from cotensor_world.errors import InputError, suggest
from cotensor_world.program import Admitted
from cotensor_world.wiring import Wiring

Function = Kernel | Chain


@dataclass(frozen=True)
class Design:
    id: str
    layers: Mapping[str, Sequence[Admitted]]
    """By name, each layer's admitted variants and its fallback. Equal layers share one sequence."""
    device: Device
    """The one that it was admitted on."""
    frozen: bool
    """Nothing is calibrated, and nothing adapts."""
    wiring: Wiring | None = None


def obstacles(design: Design, backend: Backend) -> list[str]:
    """Why the current device cannot run its fallbacks. Raises `UnavailableError` if there is no device."""
    here = backend.capabilities(backend.serving(HOST))
    fallbacks = (variants[-1].program for variants in design.layers.values())
    return list(dict.fromkeys(lack for program in fallbacks for lack in here.lacks(design.device, program)))


def function_of(design: Design, backend: Backend, calibrations: Path | None, layer: str | None = None) -> Function:
    """The wired function, or one layer's. `calibrations` is a folder in which timings may be kept."""
    terms = Terms(design.id, design.device, design.frozen, calibrations)
    distinct = {id(variants): variants for variants in design.layers.values()}
    shared = {key: Kernel(backend, variants, terms) for key, variants in distinct.items()}
    kernels = {name: shared[id(variants)] for name, variants in design.layers.items()}
    if layer is None and design.wiring and not design.wiring.is_one_call:
        return Chain(backend, kernels, design.wiring)
    if layer is None and len(kernels) == 1:
        return next(iter(kernels.values()))
    if not isinstance(layer, str) or layer not in kernels:
        cause = f"the design has no layer {layer!r}" if layer else "the design has several layers, and none was named"
        raise InputError(cause, suggest(str(layer or ""), kernels))
    return kernels[layer]
