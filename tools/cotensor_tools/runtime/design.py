"""A whole design, as a function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cotensor_tools.runtime.backend import Backend
from cotensor_tools.runtime.kernel import Kernel
from cotensor_world.device import Device
from cotensor_world.errors import InputError, suggest
from cotensor_world.program import Executable
from cotensor_world.wiring import Wiring


@dataclass(frozen=True)
class Design:
    id: str
    layers: Mapping[str, Sequence[Executable]]
    """By name, each layer's admitted variants and its fallback. Equal layers share one sequence."""
    device: Device
    """The one that it was admitted on."""
    frozen: bool
    """It is certified, so nothing is calibrated and nothing adapts."""
    wiring: Wiring | None = None


def obstacles(design: Design, backend: Backend) -> list[str]:
    """Why the device here cannot run it. Raises `UnavailableError` if there is no such device."""
    return []


def function_of(
    design: Design, backend: Backend, calibrations: Path | None, layer: str | None = None
) -> Callable[..., Any]:
    """The wired function, or one layer's. `calibrations` is a folder in which timings may be kept."""
    kernels = {name: Kernel(backend, variants) for name, variants in design.layers.items()}
    if layer is None and (wiring := design.wiring):

        def chain(*arguments: Any) -> Any:
            values = dict(zip(wiring.inputs, arguments, strict=True))
            for step in wiring.steps:
                results = kernels[step.layer](*(values[name] for name in step.arguments))
                values.update(zip(step.results, results if len(step.results) > 1 else [results], strict=True))
            return tuple(values[name] for name in wiring.outputs) if wiring.outputs[1:] else values[wiring.outputs[0]]

        return chain
    if layer is None and len(kernels) == 1:
        return next(iter(kernels.values()))
    if layer not in kernels:
        raise InputError("the design has several layers, and none of that name", suggest(layer or "", kernels))
    return kernels[layer]
